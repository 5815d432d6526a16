//! How a goal becomes assigned tasks. Pure: `run::team` decides when each part is called.

mod auction;
mod htn;
mod outline;
mod plan;
mod prompts;
mod roster;
mod task;

pub use auction::{Standing, assign};
pub use htn::expand;
pub use outline::Outline;
pub use plan::read_plan;
pub use prompts::{adhoc_prompt, frontier_message, plan_schema, system_prompt};
pub use roster::Roster;
pub use task::{Bid, PlannedTask, Task};

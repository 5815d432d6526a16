//! How a goal becomes assigned tasks. Pure: `run::team` decides when each part is called.

mod affinity;
mod auction;
mod htn;
mod judgement;
pub mod learn;
mod outline;
mod patch;
mod plan;
mod plan_file;
pub mod prompts;
mod roster;
mod router;
mod task;

pub use auction::{Standing, assign, best_for_goal};
pub use htn::{Ban, expand, expand_deferred};
pub use judgement::{Opinion, Profile};
pub use outline::{Frontier, Outline};
pub use patch::{Patch, Present, read_patch};
pub use plan::read_plan;
pub use plan_file::{FiledTask, PlanFile};
pub use roster::Roster;
pub use router::why_not_simple;
pub use task::{Bid, PlannedTask, Task};

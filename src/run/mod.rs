//! The run machine. It has no I/O, clock or random source.
//!
//! [`Run::decide`] takes an input and the time, and returns facts. Each fact is folded into the
//! state by `apply` as it is made, and [`Run::replay`] is `apply` alone, so running and resuming are
//! one code path. What remains to be done follows from the state.

mod activity;
mod agenda;
mod apply;
mod brief;
mod budget;
mod calls;
mod cast;
mod context;
mod conversation;
mod decide;
mod decisions;
mod effect;
mod entry;
mod fact;
mod flow;
mod fold;
mod fold_flow;
mod fold_team;
mod glance;
mod grants;
mod hooks;
mod legacy;
mod loops;
mod message;
mod notice;
mod past;
mod planning;
mod recovery;
mod remember;
mod routing;
mod schedule;
mod simulation;
mod soundness;
mod state;
mod team;
mod tools;
mod verify;
mod view;

pub use activity::{Callee, ModelUse};
pub use decide::Input;
pub use effect::*;
pub use fact::*;
pub use glance::Spans;
pub use notice::Notice;
pub use remember::{Deed, Mind};
pub use simulation::{Report, try_out};
pub use state::Run;
pub use view::{Detail, RunView};

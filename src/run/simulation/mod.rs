//! The machine with no engine around it: a journal in memory, a virtual clock, and no real call.
//!
//! One [`Simulator`] serves two worlds. `script` plays a user's test, for `lattice test`. `random`
//! makes up lattices and mishaps, to test the machine itself.

mod expect;
mod names;
#[cfg(test)]
mod random;
mod record;
mod script;
mod simulator;
mod trial;

pub use trial::{Report, try_out};

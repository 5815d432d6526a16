//! Commands and built-in tools.

pub mod command;
mod process;
pub mod search;

//! Lattice runs teams of agents, described in YAML, and checkpoints every step.
//!
//! Open a [`Project`] to fire and watch runs from your own program. Give it [`Plugins`] to write a
//! provider, a tool or a hook in Rust, or pass those to [`main`] for a `lattice` command that has them.
//!
//! ```no_run
//! use latticed::{Plugins, Project};
//!
//! # async fn example() -> Result<(), latticed::Error> {
//! let plugins = Plugins::new().tool("stock", |call| async move {
//!     Ok(format!("12 of {} are left", call.arguments["item"]))
//! });
//! let project = Project::open("shop", plugins).await?;
//! let run = project.fire("clerk", "How many lamps are left?").await?;
//! println!("{}", project.wait(&run.id).await?.output);
//! project.close().await;
//! # Ok(())
//! # }
//! ```

#![warn(missing_docs)]

mod api;
#[doc(hidden)]
pub mod bench;
mod bus;
mod cli;
mod config;
mod coordinator;
mod dashboard;
mod diagram;
mod digest;
mod engine;
mod extract;
mod failure;
#[cfg(test)]
mod fuzz;
mod graph;
mod journal;
mod library;
mod limits;
mod memory;
mod model;
mod plugin;
mod run;
mod telemetry;
mod text;
mod tool;
mod traceparent;
mod trigger;
mod web;

pub use cli::main;
pub use library::{Decision, Error, Fire, Project, Run, Update, Usage, Watch};
pub use plugin::{
    Fault, Message, ModelReply, ModelRequest, Plugins, ToolCall, ToolRequest, ToolSpec, Verdict,
};
pub use run::Status;

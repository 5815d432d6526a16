//! Lattice runs teams of agents, described in YAML, and checkpoints every step.
//!
//! A run is a journal of facts. A pure core decides; a thin engine commits, then acts.

mod api;
#[doc(hidden)]
pub mod bench;
mod bus;
pub mod cli;
mod config;
mod coordinator;
mod digest;
mod engine;
mod extract;
mod failure;
mod graph;
mod journal;
mod limits;
mod memory;
mod model;
mod run;
mod telemetry;
mod text;
mod tool;
mod traceparent;
mod trigger;
mod web;

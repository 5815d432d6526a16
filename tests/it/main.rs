//! Tests of the real binary. One program holds them all, so that it is linked once.

mod agents;
mod commands;
mod config_errors;
mod config_files;
mod coordinator;
mod crashes;
mod events;
mod htn;
mod http;
mod lattice;
mod layout;
mod nats;
mod providers;
mod reload;
mod resume;
mod shipped;
mod support;
mod tools;
mod without_daemon;

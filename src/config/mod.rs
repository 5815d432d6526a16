//! From a folder of YAML to a checked, immutable [`Lattice`].
//!
//! `yaml` and `reader` turn text into the types of `agent`, `sections` and `methods`; `file` checks
//! one file; `link` checks the files against each other; `loader` chooses which version of each
//! file is live; `definition` cuts out what one run needs.

mod agent;
mod coordination;
mod definition;
mod diagnostic;
mod dialect;
mod file;
mod flow;
mod lattice;
mod link;
mod loader;
mod memory;
mod methods;
mod methods_check;
mod operands;
mod overlay;
mod policy;
mod reader;
mod scan;
pub mod schema;
mod scripts;
mod secrets;
mod sections;
mod shorthand;
mod template;
mod test_file;
mod tools;
mod triggers;
mod values;
mod watch;
mod wiring;
mod yaml;

pub use agent::*;
pub use coordination::*;
pub use definition::{Definition, Node};
pub use diagnostic::{Cursor, Diagnostic};
pub use dialect::Dialect;
pub use flow::*;
pub use lattice::Lattice;
pub use loader::{Fallback, Loader};
pub use memory::*;
pub use methods::{Method, Methods, Subtask};
pub use overlay::{Given, refusal};
pub use policy::*;
pub use secrets::{Env, SCRUBBED, Secrets, Setting, with_credentials};
pub use sections::*;
pub use template::{CompiledExpression, CompiledTemplate, Expression, Template, to_template_value};
pub use test_file::*;
pub use tools::*;
pub use triggers::*;
pub use values::*;
pub use watch::Watcher;

#[cfg(test)]
pub use loader::compile_for_test;

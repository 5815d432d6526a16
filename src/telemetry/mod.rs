//! Metrics and traces. Both are read off the journal's records, so the run machine knows of neither.

mod export;
mod metrics;
mod spans;
mod trail;

pub use metrics::{Levels, Metrics};
pub use spans::Tracer;
pub use trail::{Happening, Trail};

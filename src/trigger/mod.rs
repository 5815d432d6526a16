//! The pure parts of schedules and webhooks: when a tick falls, and what a signature must be.

pub mod signature;
pub mod ticks;

use crate::config::Millis;

fn timestamp(at: Millis) -> Option<jiff::Timestamp> {
    jiff::Timestamp::from_millisecond(at.try_into().ok()?).ok()
}

/// As RFC 3339 has it, in UTC.
pub fn date_time(at: Millis) -> String {
    timestamp(at).map(|at| at.to_string()).unwrap_or_default()
}

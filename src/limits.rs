//! The sizes past which input is refused. `docs/limits.md` states them.

use crate::failure::{Code, Result};
use serde_json::Value;

const MIB: usize = 1 << 20;

pub const FILE_BYTES: usize = 8 * MIB;
/// A goal, an input or an event's payload.
pub const PAYLOAD_BYTES: usize = 8 * MIB;
/// Leaves room for a goal and an input at their limits, with JSON's escapes.
pub const BODY_BYTES: usize = 32 * MIB;
pub const OUTPUT_BYTES: usize = 16 * MIB;
/// What a template with a loop may write. A prompt can hold several outputs.
pub const TEMPLATE_BYTES: usize = 64 * MIB;
pub const KEY_BYTES: usize = 1024;
pub const NAME_BYTES: usize = 200;
/// Well under serde_json's 128, so that a value still parses once it is wrapped in a record.
pub const JSON_DEPTH: usize = 64;
pub const STEPS: usize = 100_000;
pub const HTN_DEPTH: usize = 1_000;
pub const WORKFLOW_DEPTH: usize = 16;
pub const QUEUED_RUNS: u64 = 1_000_000;
pub const EVENT_HOPS: u32 = 16;
pub const EVENT_RUNS: usize = 1_000;

pub fn describe(limit: usize) -> String {
    match limit % MIB {
        0 => format!("{} MiB ({limit} bytes)", limit / MIB),
        _ => format!("{limit} bytes"),
    }
}

pub fn check_size(what: &str, size: usize, limit: usize) -> Result<()> {
    if size <= limit {
        return Ok(());
    }
    Err(Code::TooLarge.because(format!("{what} is {size} bytes; the limit is {}", describe(limit))))
}

/// `size` is what had been seen when reading stopped.
pub fn check_output(size: usize) -> Result<()> {
    if size <= OUTPUT_BYTES {
        return Ok(());
    }
    let limit = describe(OUTPUT_BYTES);
    Err(Code::OutputTooLarge
        .because(format!("the output reached {size} bytes; the limit is {limit}")))
}

pub fn check_depth(what: &str, value: &Value) -> Result<()> {
    fn depth(value: &Value) -> usize {
        match value {
            Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
            Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
            _ => 0,
        }
    }
    match depth(value) {
        ..=JSON_DEPTH => Ok(()),
        found => Err(Code::TooLarge
            .because(format!("{what} is nested {found} levels deep; the limit is {JSON_DEPTH}"))),
    }
}

/// A payload as JSON, unless it is not JSON or is nested too deep to be stored.
pub fn read_json(payload: &str) -> Option<Value> {
    serde_json::from_str(payload).ok().filter(|value| check_depth("", value).is_ok())
}

/// Refuses JSON that is sure to be past `limit` once compact. Its tree could take 36 times its size.
pub fn check_before_parsing(what: &str, json: &str, limit: usize) -> Result<()> {
    // An escape is six bytes at most, and stands for one at least.
    let least = json.bytes().map(|byte| match byte {
        b'\\' => -4,
        byte => isize::from(!byte.is_ascii_whitespace()),
    });
    check_size(what, least.sum::<isize>().try_into().unwrap_or(0), limit)
}

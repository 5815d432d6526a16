//! Notices a model that goes round in circles.

use super::state::{Conversation, Turn};
use serde_json::Value;

const REPEATS: usize = 3;
/// In turns. A circle of two is a model that alternates between two calls.
const WIDEST_CIRCLE: usize = 4;

pub(super) fn same_arguments(a: &str, b: &str) -> bool {
    let parsed = |text| serde_json::from_str::<Value>(text).ok();
    a == b || parsed(a).is_some_and(|a| Some(a) == parsed(b))
}

/// The same calls with the same results, whatever their ids, spacing and order of keys.
fn same(a: &Turn, b: &Turn) -> bool {
    let (Turn::Reply(a, a_results), Turn::Reply(b, b_results)) = (a, b) else { return false };
    a_results == b_results
        && a.tool_calls
            .iter()
            .zip(&b.tool_calls)
            .all(|(a, b)| a.name == b.name && same_arguments(&a.arguments, &b.arguments))
}

impl Conversation {
    /// Only this attempt's turns count.
    pub(super) fn is_circling(&self) -> bool {
        let replies = self.turns.iter().rev().filter(|turn| matches!(turn, Turn::Reply(..)));
        let recent: Vec<_> = replies
            .take((self.turns_used as usize).min(REPEATS * WIDEST_CIRCLE))
            .take_while(|turn| turn.used_tools())
            .collect();
        let repeats = |width: usize| {
            recent.len() >= REPEATS * width
                && (width..REPEATS * width).all(|at| same(recent[at], recent[at - width]))
        };
        self.turns.last().is_some_and(Turn::used_tools) && (1..=WIDEST_CIRCLE).any(repeats)
    }
}

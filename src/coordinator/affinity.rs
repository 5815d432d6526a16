//! How well a worker's words match a goal's or a task's.

use crate::config::Agent;
use std::collections::HashSet;

/// Enough to say what a text is about.
const BYTES_READ: usize = 4_000;
const COMMON: &str = "about also and any are but can does for from has have how into its not one our out please should that the their \
    them then there they this was what when where which who why will with you your";

pub(super) fn is_cjk(c: char) -> bool {
    matches!(c, '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}')
}

/// Each word's first letters, so that `reports` meets `reporter`, and each pair of CJK characters.
pub(super) fn keywords(text: &str) -> HashSet<String> {
    let text = crate::text::beginning(text, BYTES_READ).to_lowercase();
    let words = text
        .split(|c: char| !c.is_alphanumeric() || is_cjk(c))
        .filter(|word| word.len() > 2 && !COMMON.split(' ').any(|common| common == *word));
    let stems = words.map(|word| {
        let stem = ["ing", "er", "es", "ed", "s", "e"]
            .iter()
            .find_map(|ending| word.strip_suffix(ending).filter(|stem| stem.len() > 2));
        stem.unwrap_or(word).chars().take(5).collect()
    });
    let pairs = text.chars().zip(text.chars().skip(1)).filter(|(a, b)| is_cjk(*a) && is_cjk(*b));
    stems.chain(pairs.map(|(a, b)| String::from_iter([a, b]))).collect()
}

pub(super) struct Profile {
    capabilities: HashSet<String>,
    described: HashSet<String>,
}

impl Profile {
    pub fn of(worker: &Agent) -> Profile {
        let described = [
            Some(&*worker.id),
            worker.name.as_deref(),
            worker.description.as_deref(),
            worker.system_prompt.as_deref(),
        ];
        Profile {
            capabilities: keywords(&worker.capabilities.join(" ")),
            described: keywords(&described.map(Option::unwrap_or_default).join(" ")),
        }
    }

    /// Two-way: how much of the text the worker covers, and how much of the worker the text. Any
    /// better match of capabilities outranks any match of the description and prompt.
    pub fn affinity(&self, text: &HashSet<String>) -> (u32, u32) {
        let both_ways = |own: &HashSet<String>| {
            let shared = own.intersection(text).count() * 10_000;
            (shared / text.len().max(1) + shared / own.len().max(1)) as u32
        };
        (both_ways(&self.capabilities), both_ways(&self.described))
    }
}

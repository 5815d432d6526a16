//! Small operations on users' text.

use regex::Regex;
use serde::Serialize;
use std::borrow::Cow;
use std::fmt::Display;
use std::sync::{Arc, LazyLock};

/// Shared, since one output is held by its step, its conversation and the calls that it feeds.
pub type Text = Arc<str>;

/// Reads UTF-8, or what a byte-order mark announces.
pub fn decode(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    (!malformed).then_some(text)
}

pub fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("our types have only string keys")
}

/// One line of at most `limit` characters.
pub fn excerpt(text: &str, limit: usize) -> String {
    let words = text.split_whitespace().flat_map(|word| [' '].into_iter().chain(word.chars()));
    let mut line: Vec<char> = words.skip(1).take(limit + 1).collect();
    if line.len() > limit {
        line.truncate(limit - 1);
        line.push('…');
    }
    line.into_iter().collect()
}

/// A control character, or a mark that reorders text.
pub fn is_obeyed(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Spells out the characters that a terminal would obey: what a person approves must read as it runs.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.replace("\r\n", "\n").chars() {
        if is_obeyed(character) && !matches!(character, '\n' | '\t') {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// The words of a server's error page, which may be cut short. Any other text is left as it is.
pub fn without_markup(body: &str) -> Cow<'_, str> {
    static MARKUP: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?s)<(?i-u:style|script).*?(?:</(?i-u:style|script)>|$)|<[^>]*>?|&nbsp;")
            .expect("a fixed pattern")
    });
    let start =
        beginning(body.trim_start_matches(['\u{feff}', ' ', '\r', '\n', '\t']), 16).to_lowercase();
    if !["<!doctype html", "<html", "<head", "<body", "<h1"]
        .iter()
        .any(|tag| start.starts_with(tag))
    {
        return body.into();
    }
    MARKUP.replace_all(body, " ").split_whitespace().collect::<Vec<_>>().join(" ").into()
}

/// Appends `body` under a heading.
pub fn add_section(text: &mut String, heading: &str, body: &str) {
    if !text.is_empty() {
        text.push_str("\n\n");
    }
    text.extend(["## ", heading, "\n\n", without_final_newline(body)]);
}

/// Trims as a shell's `$(…)` does.
pub fn without_final_newline(text: &str) -> &str {
    text.trim_end_matches(['\n', '\r'])
}

/// The names in backquotes, cut short if there are many.
pub fn listing(names: impl IntoIterator<Item = impl Display>) -> String {
    const SHOWN: usize = 40;
    let mut names = names.into_iter();
    let shown: Vec<_> = names.by_ref().take(SHOWN).map(|name| format!("`{name}`")).collect();
    match (shown.len(), names.count()) {
        (0, _) => "none".into(),
        (_, 0) => shown.join(", "),
        (_, more) => format!("{} and {more} more", shown.join(", ")),
    }
}

/// The likeliest intended name, or else the choices.
pub fn suggestion<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.into_iter().collect();
    let wrong = excerpt(wrong, 80).to_lowercase();
    let scored =
        known.iter().map(|name| (strsim::osa_distance(&wrong, &name.to_lowercase()), name));
    match scored.min() {
        Some((distance, name)) if distance <= name.len().div_ceil(3) && distance < wrong.len() => {
            format!("did you mean `{name}`?")
        }
        _ => format!("the choices here are: {}", listing(known)),
    }
}

/// At most the first `limit` bytes.
pub fn beginning(text: &str, limit: usize) -> &str {
    &text[..text.floor_char_boundary(limit)]
}

/// At most the last `limit` bytes, without the white space around them.
pub fn ending(text: &str, limit: usize) -> &str {
    let text = text.trim();
    &text[text.ceil_char_boundary(text.len().saturating_sub(limit))..]
}

/// `text`, or its beginning with a note of how much is left out.
pub fn shortened(text: &str, limit: usize) -> Cow<'_, str> {
    match beginning(text, limit) {
        kept if kept.len() == text.len() => text.into(),
        kept => format!("{kept}\n[{} more bytes are left out.]", text.len() - kept.len()).into(),
    }
}

pub fn estimate_tokens(bytes: usize) -> u64 {
    bytes.div_ceil(4) as u64
}

/// The name that a variant with no fields has in JSON.
pub fn word(variant: &impl Serialize) -> String {
    json(variant).replace('"', "")
}

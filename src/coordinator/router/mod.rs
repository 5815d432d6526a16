//! Whether a goal is simple: short, and with no order for more than one piece of work.

mod languages;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;

use regex::Regex;

use languages::Language;

const TOO_LONG: &str = "is over 200 units long";
const SEQUENCE: &str = "orders steps in sequence";
const PARALLEL: &str = "asks for parallel work";
const COORDINATION: &str = "asks for coordination";
const DELIVERABLES: &str = "asks for several deliverables";

/// Lengths are in quarter units, so that 2.25 is exact.
const UNIT: usize = 4;
const CJK_WIDTH: usize = 9;
const LIMIT: usize = 200 * UNIT;

static QUOTED: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"(?s)```.*?```|`[^`]*`|"[^"]*"|“.*?”|‘.*?’|「.*?」|『.*?』|《.*?》|\B'.*?'\B"#)
});
static COLON: LazyLock<Regex> = LazyLock::new(|| pattern(r":[^/0-9]"));
static SENTENCE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?s).+?([.!?]\s|\n|$)"));
static ITEM: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?m)^([-*]\s|[•・])|[①-⑳]|\b[1-9](\)|\.[^0-9])|(^|[\s:;(])([1-9一二三四],[^0-9\s]|[a-d]\))
        |->|→|=>",
    )
});

/// `None` for a simple goal, or else a reason that completes "the goal …".
pub fn why_not_simple(goal: &str) -> Option<&'static str> {
    let Some(text) = normalized(goal) else { return Some(TOO_LONG) };
    let text = QUOTED.replace_all(&text, "_");
    let languages = languages::used_by(&text);
    let orders = orders(&text, &languages);
    let listed = ITEM.find_iter(&orders).count() >= 2;
    languages.iter().find_map(|l| l.judge(&orders)).or(listed.then_some(SEQUENCE))
}

/// What is left of a goal without its questions and the material that it hands over.
fn orders(text: &str, languages: &[&Language]) -> String {
    let is_talk = |s: &str| {
        languages.iter().any(|l| l.talk.is_match(s))
            && !languages.iter().any(|l| l.request.is_match(s))
    };
    let hands_over = |s: &str| is_talk(s) || languages.iter().any(|l| l.material.is_match(s));
    let head = COLON.find(text).map(|colon| &text[..colon.start()]);
    let text = head.filter(|head| hands_over(head)).unwrap_or(text);
    SENTENCE.find_iter(text).map(|s| s.as_str()).filter(|s| !is_talk(s.trim())).collect()
}

/// The goal in lower case and narrow forms, or `None` as soon as it is too long. White space is
/// free, so it is collapsed: the patterns never see more than a few kilobytes.
fn normalized(goal: &str) -> Option<String> {
    let run_width = |run: usize| UNIT * if run > 32 { run } else { run.min(4) };
    let (mut text, mut width, mut run, mut gap) = (String::new(), 0, 0, None);
    for c in goal.chars().map(narrow) {
        if is_latin(c) {
            run += 1;
        } else {
            width += run_width(std::mem::take(&mut run));
            if c.is_whitespace() {
                gap = if c == '\n' { Some('\n') } else { gap.or(Some(' ')) };
                continue;
            }
            width += if is_han(c) || is_kana(c) || is_hangul(c) { CJK_WIDTH } else { UNIT };
        }
        if width + run_width(run) > LIMIT {
            return None;
        }
        text.extend(gap.take().filter(|_| !text.is_empty()));
        match c {
            '、' | '､' => text.push(','),
            '。' | '｡' => text.push('.'),
            _ => text.extend(c.to_lowercase()),
        }
        // Chinese and Japanese leave no space after a sentence.
        gap = matches!(c, '。' | '｡' | '?' | '!').then_some(' ');
    }
    Some(text)
}

fn narrow(c: char) -> char {
    match c {
        '！'..='～' => char::from((u32::from(c) - 0xFEE0) as u8),
        _ => c,
    }
}

fn is_latin(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, 'À'..='ɏ' | 'Ḁ'..='ỿ') && c.is_alphabetic()
}

fn is_han(c: char) -> bool {
    matches!(c, '々' | '\u{3400}'..='\u{4DBF}' | '\u{4E00}'..='\u{9FFF}' | '\u{F900}'..='\u{FAFF}')
        || matches!(c, '\u{20000}'..='\u{323AF}')
}

fn is_kana(c: char) -> bool {
    matches!(c, 'ぁ'..='ヺ' | 'ー'..='ヿ' | 'ｦ'..='ﾟ')
}

fn is_hangul(c: char) -> bool {
    matches!(c, '가'..='힣' | '\u{1100}'..='\u{11FF}' | '\u{3131}'..='\u{318E}')
}

/// White space in `source` is layout; `\s` matches it.
fn pattern(source: &str) -> Regex {
    Regex::new(&format!("(?x){source}")).expect("the tests build every pattern")
}

//! Writes a model's plan out as a method, with the goal's particulars as parameters.
//!
//! No model is asked. A particular is a run of words that are not the everyday words of a request.

use super::affinity::is_cjk;
use super::outline::Frontier;
use super::task::PlannedTask;
use crate::digest::Digest;
use crate::text::{excerpt, json};
use regex::{Captures, Regex, RegexBuilder};
use std::fmt::Write;

/// A longer goal is mostly particulars, and no other will share its shape.
const MOST_PARAMETERS: usize = 6;

fn is_everyday(word: &str) -> bool {
    include_str!("everyday_words.txt")
        .split_whitespace()
        .any(|known| known.eq_ignore_ascii_case(word))
}

/// The text as words and what lies between them. Scripts without spaces are cut at everyday words.
fn pieces(text: &str) -> Vec<&str> {
    let mut unspaced: Vec<_> = include_str!("everyday_words.txt")
        .split_whitespace()
        .filter(|word| word.starts_with(is_cjk))
        .collect();
    unspaced.sort_by_key(|word| std::cmp::Reverse(word.len()));
    let (mut pieces, mut rest) = (Vec::new(), text);
    while let Some(first) = rest.chars().next() {
        let known = |text: &str| {
            unspaced.iter().find(|word| text.starts_with(**word)).map(|word| word.len())
        };
        let ends_word = |(at, c): &(usize, char)| {
            let joins = "-_.'’/:@+#".contains(*c)
                && rest[at + c.len_utf8()..]
                    .starts_with(|next: char| next.is_alphanumeric() || next == '/');
            !(c.is_alphanumeric() || joins || "+#".contains(*c)) || known(&rest[*at..]).is_some()
        };
        let quoted = || {
            Some(rest[first.len_utf8()..].find(['"', '”', '`', '」'])? + first.len_utf8())
                .filter(|_| "\"“`「".contains(first))
        };
        let length = match quoted() {
            // What is quoted is one particular, whatever its words.
            Some(end) if end > first.len_utf8() => {
                pieces.extend([&rest[..first.len_utf8()], &rest[first.len_utf8()..end]]);
                rest = &rest[end..];
                rest.chars().next().map_or(0, char::len_utf8)
            }
            _ if !first.is_alphanumeric() => first.len_utf8(),
            _ => known(rest).unwrap_or_else(|| {
                rest.char_indices().find(ends_word).map_or(rest.len(), |(at, _)| at)
            }),
        };
        pieces.push(&rest[..length]);
        rest = &rest[length..];
    }
    pieces
}

/// The goal as a pattern, and each parameter with the text that it stands for.
fn generalize(goal: &str) -> (String, Vec<(String, String)>) {
    let goal = goal.split_whitespace().collect::<Vec<_>>().join(" ");
    let pieces = pieces(goal.trim_end_matches(['.', '?', '!', '。', '？', '！']));
    // A request begins with its verb, even one that the list lacks.
    let is_verb = |at: usize| {
        at == 0 && pieces.len() > 2 && pieces[0].chars().all(|c| c.is_ascii_alphabetic())
    };
    let is_particular = |at: usize| {
        pieces.get(at).is_some_and(|piece| {
            piece.contains(|c: char| c.is_alphanumeric() || "{}".contains(c))
                && !is_everyday(piece)
                && !is_verb(at)
// A small number in a task is more often a step's than the goal's.
&& piece.parse::<u8>().is_err()
        })
    };
    let (mut pattern, mut particulars, mut at) = (String::new(), Vec::<String>::new(), 0);
    while at < pieces.len() {
        if !is_particular(at) {
            pattern += pieces[at];
            at += 1;
            continue;
        }
        let start = at;
        while at < pieces.len()
            && (is_particular(at)
                || (pieces[at] == " " && is_particular(at + 1))
                || particulars.len() + 1 == MOST_PARAMETERS)
        {
            at += 1;
        }
        particulars.push(pieces[start..at].concat());
        pattern += &format!("{{{}}}", name(particulars.len()));
    }
    // A pattern that is all parameter would take every goal.
    if pattern == "{subject}" {
        return (particulars.concat(), Vec::new());
    }
    (pattern, (1..).map(name).zip(particulars).collect())
}

fn name(number: usize) -> String {
    if number == 1 { "subject".into() } else { format!("subject{number}") }
}

/// The word, and what it would be in the singular or the plural.
fn forms(word: &str) -> Vec<String> {
    let lower = word.to_lowercase();
    let hisses = |stem: &&str| ["s", "x", "z", "ch", "sh"].iter().any(|end| stem.ends_with(end));
    let others = match lower.as_str() {
        short if short.len() < 3 || !short.ends_with(|c: char| c.is_ascii_alphabetic()) => vec![],
        plural if plural.ends_with('s') => vec![
            plural.strip_suffix('s').map(str::to_owned),
            plural.strip_suffix("es").filter(hisses).map(str::to_owned),
            plural.strip_suffix("ies").map(|stem| format!("{stem}y")),
        ],
        one => vec![
            Some(format!("{one}{}", if hisses(&one) { "es" } else { "s" })),
            one.strip_suffix('y').map(|stem| format!("{stem}ies")),
        ],
    };
    others.into_iter().flatten().chain([word.to_owned()]).map(|form| regex::escape(&form)).collect()
}

/// Finds a whole particular in the model's words. One of its words alone may mean something else.
fn mentions(parameters: &[(String, String)]) -> Option<Regex> {
    let edge = |c: Option<char>| {
        if c.is_some_and(|c| c.is_ascii_alphanumeric()) { r"(?-u:\b)" } else { "" }
    };
    let group = |(_, text): &(String, String)| {
        let words: Vec<_> =
            text.split_whitespace().map(|word| format!("(?:{})", forms(word).join("|"))).collect();
        format!(
            "({}{}{})",
            edge(text.chars().next()),
            words.join(r"[\s-]+"),
            edge(text.chars().last())
        )
    };
    let groups: Vec<_> = parameters.iter().map(group).collect();
    RegexBuilder::new(&groups.join("|"))
        .case_insensitive(true)
        .build()
        .ok()
        .filter(|_| !parameters.is_empty())
}

/// The method for one decomposition, as an item of `methods:`.
pub fn method(goal: &str, frontier: &Frontier, plan: &[PlannedTask]) -> String {
    let mut yaml = String::new();
    let parameters = match &frontier.task {
        Some(task) => {
            if frontier.is_open {
                yaml += "  # Put this in place of the task's `open` method, with its `when`: after it, it is never reached.\n";
            }
            let _ = writeln!(yaml, "  - task: {}", json(task));
            let texts = frontier.parameters.iter().filter_map(|(name, value)| {
                Some((name.clone(), value.as_str()?.trim().to_owned()))
            });
            let described = frontier.description.as_deref().unwrap_or_default();
            let mut texts: Vec<_> =
                texts.filter(|(_, text)| !text.is_empty() && described.contains(text)).collect();
            texts.sort_by_key(|(_, text)| std::cmp::Reverse(text.len()));
            texts
        }
        None => {
            let (pattern, parameters) = generalize(goal);
            let words = pattern
                .split(' ')
                .filter(|word| word.chars().all(|c| c.is_ascii_alphabetic()))
                .take(4);
            let slug: String = words.map(|word| word.to_lowercase() + "-").collect();
            let _ = writeln!(
                yaml,
                "  - task: {slug}{:.4}\n    goal: {}",
                Digest::of([&pattern]).to_string(),
                json(&pattern)
            );
            parameters
        }
    };
    for (name, text) in &parameters {
        let _ = writeln!(yaml, "    # {name} was {}", json(&excerpt(text, 100)));
    }
    let mentions = mentions(&parameters);
    let template = |text: &str| {
        let literal = text.replace('{', "{{ '{' }}");
        let parameter = |found: &Captures| {
            let group = found.iter().skip(1).position(|group| group.is_some()).unwrap_or(0);
            format!("{{{{ {} }}}}", parameters[group].0)
        };
        mentions.as_ref().map_or(literal.clone(), |mentions| {
            mentions.replace_all(&literal, parameter).into_owned()
        })
    };
    yaml += "    subtasks:\n";
    for (at, PlannedTask { task, needs, .. }) in plan.iter().enumerate() {
        let mut instruction = template(&task.description);
        // A worker sees only its task, so each must say what it is about.
        if !parameters.is_empty()
            && mentions.as_ref().is_none_or(|mentions| !mentions.is_match(&task.description))
        {
            let all: Vec<_> =
                parameters.iter().map(|(name, _)| format!("{{{{ {name} }}}}")).collect();
            instruction += &format!(" (This is about {}.)", all.join(", "));
        }
        let needs: Vec<_> = needs.iter().map(|need| format!("t{}", need + 1)).collect();
        let requires = crate::config::Requires { tools: Vec::new(), ..task.requires.clone() };
        let fields = [
            ("title", Some(json(&template(&task.title)))),
            ("do", Some(json(&instruction))),
            ("depends_on", (!needs.is_empty()).then(|| format!("[{}]", needs.join(", ")))),
            ("assignee", task.assignee.as_ref().map(json)),
            ("tools", (!task.requires.tools.is_empty()).then(|| json(&task.requires.tools))),
            ("requires", (requires != Default::default()).then(|| json(&requires))),
            ("priority", (task.priority != Default::default()).then(|| json(&task.priority))),
            ("retries", task.retries.as_ref().map(json)),
            ("verify", task.verify.as_ref().map(json)),
        ];
        let _ = writeln!(yaml, "      - id: t{}", at + 1);
        yaml.extend(
            fields
                .into_iter()
                .filter_map(|(key, value)| Some(format!("        {key}: {}\n", value?))),
        );
    }
    yaml
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_goals_particulars_become_parameters_and_its_shape_stays() {
        for (goal, pattern, particulars) in [
            (
                "Write a short report on solar panels.",
                "Write a short report on {subject}",
                &["solar panels"][..],
            ),
            (
                "Compare Node.js with C++ for our team?",
                "Compare {subject} with {subject2} for our team",
                &["Node.js", "C++"],
            ),
            (
                "Review \"the new plan\" and list risks",
                "Review \"{subject}\" and list risks",
                &["the new plan"],
            ),
            ("写一份关于太阳能的报告。", "写一份关于{subject}的报告", &["太阳能"]),
            ("Explain {x}", "Explain {subject}", &["{x}"]),
            ("List 3 facts about Rust", "List 3 facts about {subject}", &["Rust"]),
            ("Kubernetes", "Kubernetes", &[]),
        ] {
            let (found, parameters) = super::generalize(goal);
            assert_eq!(
                (&*found, &parameters.iter().map(|(_, text)| &**text).collect::<Vec<_>>()[..]),
                (pattern, particulars)
            );
        }
    }

    #[test]
    fn a_particular_is_found_whole_in_either_number() {
        let found = super::mentions(&[("subject".into(), "electric cars".into())]).unwrap();
        let text =
            "Who cares about an Electric-car? Take care of electric cars and electric bills.";
        assert_eq!(
            found.replace_all(text, "X"),
            "Who cares about an X? Take care of X and electric bills."
        );
    }
}

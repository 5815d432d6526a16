//! Finds the JSON in what a model wrote.

use serde_json::Value;

/// The JSON values in `text`, likeliest first. Text that is JSON as it stands is never unwrapped.
pub fn json_values(text: &str) -> Result<Vec<Value>, String> {
    let mut error = match serde_json::from_str(text) {
        Ok(whole) => return Ok(vec![whole]),
        Err(error) => error,
    };
    let (mut rest, mut found, mut longest_attempt) = (text, Vec::new(), 0);
    while !rest.is_empty() {
        let mut values = serde_json::Deserializer::from_str(rest).into_iter::<Value>();
        let skipped = match rest.starts_with(['{', '[']).then(|| values.next()).flatten() {
            Some(Ok(value)) => {
                rest = &rest[values.byte_offset()..];
                // A part of a broken value is no answer.
                if longest_attempt == 0 || !goes_on_as_json(rest) {
                    found.push(value);
                }
                continue;
            }
            // Going on from the fault keeps this linear, and finds no fragment of what came before.
            Some(Err(fault)) => {
                let lines: usize =
                    rest.split_inclusive('\n').take(fault.line() - 1).map(str::len).sum();
                let length =
                    rest.floor_char_boundary((lines + fault.column()).saturating_sub(1)).max(1);
                if length > longest_attempt {
                    (error, longest_attempt) = (fault, length);
                }
                length
            }
            None => rest.find(['{', '[']).unwrap_or(rest.len()),
        };
        // Only outside a value does the tag end the reasoning, with the drafts in it.
        let end_of_reasoning = rest[..skipped].find("</think>").map(|at| at + "</think>".len());
        if end_of_reasoning.is_some() {
            found.clear();
        }
        rest = &rest[end_of_reasoning.unwrap_or(skipped)..];
    }
    // An answer follows its preamble.
    found.reverse();
    if found.is_empty() { Err(format!("the reply is not JSON ({error})")) } else { Ok(found) }
}

fn goes_on_as_json(rest: &str) -> bool {
    let rest = rest.trim_start();
    let next_item = rest.strip_prefix(',').map(str::trim_start);
    rest.starts_with(['}', ']'])
        || next_item.is_some_and(|item| item.starts_with(['"', '{', '[', '}', ']']))
}

/// The answer, less the reasoning that a model wrote before it between `<think>` tags.
pub fn without_reasoning(text: &str) -> &str {
    for (open, close) in [("<think>", "</think>"), ("<thinking>", "</thinking>")] {
        if let Some(reasoning) = text.trim_start().strip_prefix(open) {
            return reasoning.split_once(close).map_or("", |(_, answer)| answer.trim_start());
        }
    }
    // Some chat templates write the opening tag themselves.
    match text.split_once("\n</think>\n") {
        Some((reasoning, answer)) if !reasoning.contains("<think>") => answer.trim_start(),
        _ => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz::{damage_bytes, pick, seeds, text, value};
    use serde_json::json;

    #[test]
    fn any_value_is_found_untouched_after_any_draft_and_in_any_wrapping() {
        for (_, mut rng) in seeds(2_000) {
            let (answer, draft) = (json!({"a": value(&mut rng, 3)}), json!([value(&mut rng, 2)]));
            let written = if rng.bool() { format!("{answer:#}") } else { answer.to_string() };
            let before = pick(
                &mut rng,
                &[
                    "",
                    "\u{feff}",
                    "Voilà [see {below}]:\r\n",
                    "```json\n",
                    "<think>DRAFT</think>",
                    "Not DRAFT, but ",
                ],
            );
            let after = pick(&mut rng, &["", "\n```", "\n\nThat is all {I think}. 😀"]);
            let reply = before.replace("DRAFT", &draft.to_string()) + &written + after;
            assert_eq!(json_values(&reply).unwrap()[0], answer, "{reply}");
        }
    }

    #[test]
    fn damaged_text_gives_values_or_a_reason() {
        for (_, mut rng) in seeds(5_000) {
            let mut bytes = format!(
                "{}<think>{}</think>{:#}",
                text(&mut rng),
                text(&mut rng),
                value(&mut rng, 3)
            )
            .into_bytes();
            (0..3).for_each(|_| damage_bytes(&mut rng, &mut bytes));
            let reply = String::from_utf8_lossy(&bytes);
            assert!(reply.ends_with(without_reasoning(&reply)));
            match json_values(&reply) {
                Ok(values) => assert!(!values.is_empty()),
                Err(reason) => assert!(reason.starts_with("the reply is not JSON (")),
            }
        }
    }
}

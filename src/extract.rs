//! Finds the JSON in what a model wrote.

use serde_json::Value;

/// The JSON values in `text`, likeliest first. Text that is JSON as it stands is never unwrapped.
pub fn json_values(text: &str) -> Result<Vec<Value>, String> {
    let mut error = match serde_json::from_str(text) {
        Ok(whole) => return Ok(vec![whole]),
        Err(error) => error,
    };
    let mut rest = text.rsplit_once("</think>").map_or(text, |(_, answer)| answer);
    let (mut found, mut longest_attempt) = (Vec::new(), 0);
    while let Some(start) = rest.find(['{', '[']) {
        rest = &rest[start..];
        let mut values = serde_json::Deserializer::from_str(rest).into_iter::<Value>();
        let length = match values.next() {
            Some(Ok(value)) => {
                found.push(value);
                values.byte_offset()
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
            None => break,
        };
        rest = &rest[length..];
    }
    // An answer follows its preamble.
    found.reverse();
    if found.is_empty() { Err(format!("the reply is not JSON ({error})")) } else { Ok(found) }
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

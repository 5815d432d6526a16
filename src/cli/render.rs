//! Progress and outcomes, as plain lines.

use super::styled::{Line, PLAIN, Surface};
use super::view::{Notice, Run};
use super::{Exit, note};
use crate::run::{DecisionKind, Status};
use crate::text::{excerpt, printable};
use console::Term;
use serde_json::Value;
use std::borrow::Cow;

pub fn text(value: &Value) -> Cow<'_, str> {
    match value {
        Value::Null => "".into(),
        Value::String(text) => text.into(),
        other => other.to_string().into(),
    }
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// JSON text laid out for reading, without building a tree of it.
pub fn indented(json: &str) -> anyhow::Result<String> {
    let mut out = Vec::with_capacity(2 * json.len());
    serde_transcode::transcode(
        &mut serde_json::Deserializer::from_str(json),
        &mut serde_json::Serializer::pretty(&mut out),
    )?;
    Ok(String::from_utf8(out)?)
}

pub fn opening(run: &Run, existed: bool) -> String {
    let how = match (existed, run.status) {
        (_, Status::Queued) => " (queued)",
        (false, _) => "",
        (true, Status::Completed) if run.key.is_some() => " (already finished)",
        (true, _) if run.resumed => " (resumed)",
        (true, _) => " (joined)",
    };
    let differs = if run.files_differ {
        "\nthe files have changed; this run keeps the definition that it began with"
    } else {
        ""
    };
    format!("run {}{how}{differs}", run.id)
}

pub fn progress(kind: &str, notice: &Notice) -> Option<String> {
    let mut name = notice.node.clone();
    name.extend(notice.title.as_ref().map(|title| format!(" / {}", excerpt(title, 60))));
    name.extend(notice.assignee.as_ref().map(|assignee| format!(" [{assignee}]")));
    let error = notice.error.as_ref();
    let what = match (kind, notice.status) {
        ("warning", _) => return Some(format!("  warning: {}", notice.message)),
        ("route", _) => format!("route {}, as {}", notice.route, notice.reason),
        ("retry", _) => format!(
            "will try again in {:.1}s, after {}",
            notice.wait_ms as f64 / 1e3,
            excerpt(&error?.to_string(), 300)
        ),
        ("node" | "task", Some(status)) => match status {
            Status::Running => (!notice.reused).then(|| "started".into())?,
            Status::Completed => if notice.reused { "kept" } else { "completed" }.into(),
            _ => format!("{status} ({})", excerpt(error.map_or("", |error| &error.message), 200)),
        },
        _ => return None,
    };
    Some(format!("  {name}: {what}"))
}

/// What a decision is about, field by field, without what its `message` has said.
pub fn particulars<'a>(message: &str, content: &'a Value) -> Vec<(&'a str, String)> {
    let fields = match content {
        Value::Object(fields) => fields.iter().map(|(name, value)| (&**name, value)).collect(),
        other => vec![("", other)],
    };
    let shown = |(name, value): (&'a str, &Value)| {
        let text = match value {
            Value::Null => return None,
            // It ties the approval to this version of the node, and says nothing to a person.
            _ if name == "fingerprint" => return None,
            Value::String(text) if text == message => return None,
            Value::String(text) => text.trim_end_matches('\n').to_owned(),
            short if short.to_string().len() < 60 => short.to_string(),
            long => format!("{long:#}"),
        };
        Some((name, text))
    };
    fields.into_iter().filter_map(shown).collect()
}

/// A line for each of the `particulars`, with at most `limit` characters of it.
pub fn gist(message: &str, content: &Value, limit: usize) -> Vec<String> {
    let line = |(name, text): (&str, String)| match name {
        "" => excerpt(&text, limit),
        name => format!("{name}: {}", excerpt(&text, limit)),
    };
    particulars(message, content).into_iter().map(line).collect()
}

/// The commands are never wrapped, so that they can be copied.
pub fn decisions<N>(run: &Run<N>, surface: Surface) -> String {
    let lines = run.decisions.iter().map(|decision| {
        let (run, id, message) = (&run.id, &decision.id, &decision.message);
        let mut about =
            surface.hanging(Line::new(format!("decision {id}: "), PLAIN), message, PLAIN);
        for line in gist(message, &decision.content, 300) {
            about.extend(surface.hanging(Line::new("  ", PLAIN), &line, PLAIN));
        }
        let about = Surface { has_colour: false, ..surface }.text(&about);
        let answer = if decision.kind == DecisionKind::Question { " --answer TEXT" } else { "" };
        format!("{about}  lattice approve {run} {id}{answer}\n  lattice reject {run} {id}")
    });
    lines.collect::<Vec<_>>().join("\n")
}

/// Says what became of a settled run.
pub fn outcome(run: &Run) -> Exit {
    let exit = run.exit().unwrap_or(Exit::Failed);
    match (exit, &run.error) {
        (Exit::Waiting, _) if run.decisions.is_empty() => note("the run is waiting for an event"),
        (Exit::Waiting, _) => {
            note(&format!("the run is waiting\n{}", decisions(run, Surface::of(&Term::stderr()))))
        }
        (Exit::Failed, Some(error)) => note(&format!("{}: {error}", run.status)),
        _ => {}
    }
    run.governance.iter().for_each(|state| note(&format!("governance: {state}")));
    exit
}

pub fn caused(run: &Run) -> String {
    let how = run.event().map_or("an event woke".into(), |event| format!("{event} started"));
    let mut line = format!("{how} {} as run {}: {}", run.target, run.id, run.status);
    line.extend(run.error.as_ref().map(|error| format!(" ({})", excerpt(&error.to_string(), 200))));
    line
}

pub fn message(message: &Value) -> String {
    printable(&format!(
        "{}  {}",
        text(&message["subject"]),
        excerpt(&text(&message["payload"]), 400)
    ))
}

//! Holds a finished simulation against what its test expects.

use super::simulator::{Event, Kept};
use crate::config::{Check, Cursor, Diagnostic, Duration, ExpectedEvent, ExpectedStep, Test};
use crate::failure::Failure;
use crate::run::brief::Backing;
use crate::run::{Output, Run, Status, StepId, Turn};
use crate::text::{excerpt, listing, shortened, suggestion, without_final_newline};
use indexmap::IndexSet;
use serde_json::{Value, json};

const SHOWN_BYTES: usize = 4_000;

/// Line by line, with three lines around each change. `sides` name the two texts.
pub fn difference(sides: [&str; 2], old: &str, new: &str) -> String {
    let (old, new) = (format!("{old}\n"), format!("{new}\n"));
    let (diff, mut lines) = (similar::TextDiff::from_lines(&old, &new), String::new());
    for (at, group) in diff.grouped_ops(3).iter().enumerate() {
        lines.extend((at > 0).then_some("  …\n"));
        for change in group.iter().flat_map(|op| diff.iter_changes(op)) {
            // White space at the end of a line would not show.
            let line = change.value().strip_suffix('\n').unwrap_or(change.value());
            let end = if line.ends_with(char::is_whitespace) { "⏎" } else { "" };
            lines += &format!("{} {}{end}\n", change.tag(), line.replace('\r', "\\r"));
        }
    }
    let lines = shortened(lines.trim_end(), SHOWN_BYTES);
    format!("(- {}, + {})\n{lines}", sides[0], sides[1])
}

fn quoted(text: &str) -> String {
    let shown = shortened(text, SHOWN_BYTES);
    if text.is_empty() {
        "it is empty".into()
    } else {
        format!("it is:\n| {}", shown.replace('\n', "\n| "))
    }
}

fn text_of(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => without_final_newline(text).to_owned(),
        value => value.to_string(),
    }
}

fn pretty(value: &Value) -> String {
    let mut sorted = value.clone();
    sorted.sort_all_objects();
    value.as_str().map_or_else(|| format!("{sorted:#}"), str::to_owned)
}

/// `found`, without the fields that `wanted` does not name.
fn narrowed(found: &Value, wanted: &Value) -> Value {
    match (found, wanted) {
        (Value::Object(found), Value::Object(wanted)) => {
            let field =
                |(name, wanted)| Some((String::clone(name), narrowed(found.get(name)?, wanted)));
            Value::Object(wanted.iter().filter_map(field).collect())
        }
        (Value::Array(found), Value::Array(wanted)) if found.len() == wanted.len() => {
            found.iter().zip(wanted).map(|(found, wanted)| narrowed(found, wanted)).collect()
        }
        _ => found.clone(),
    }
}

/// Each way in which `found` falls short, with the details.
fn faults(check: &Check, found: &Value) -> Vec<(String, String)> {
    let (text, mut faults) = (text_of(found), Vec::new());
    let data = || serde_json::from_str(&text).unwrap_or_else(|_| Value::from(&*text));
    let equals = check.equals.iter().map(|wanted| match wanted {
        Value::String(_) => (text_of(wanted), text.clone()),
        _ => (pretty(wanted), pretty(&data())),
    });
    let has = check.has.iter().map(|wanted| (pretty(wanted), pretty(&narrowed(&data(), wanted))));
    for (wanted, found) in equals.chain(has).filter(|(wanted, found)| wanted != found) {
        faults.push(("differs".into(), difference(["expected", "actual"], &wanted, &found)));
    }
    let missing = check.contains.iter().filter(|part| !text.contains(*part));
    let present = check.lacks.iter().filter(|part| text.contains(*part));
    let unmatched = check.matches.iter().filter(|pattern| !pattern.0.is_match(&text));
    let others = (missing.map(|part| ("does not contain", &**part)))
        .chain(present.map(|part| ("contains", &**part)))
        .chain(unmatched.map(|pattern| ("does not match", pattern.0.as_str())));
    faults.extend(
        others.map(|(how, part)| (format!("{how} {:?}", excerpt(part, 200)), quoted(&text))),
    );
    faults
}

/// `equals` takes the code alone, too.
fn error_as(check: &Option<Check>, error: &Option<Failure>) -> Value {
    let wanted = check.as_ref().and_then(|check| check.equals.as_ref());
    match error {
        Some(error) if wanted == Some(&json!(error.code)) => json!(error.code),
        error => json!(error.as_ref().map(Failure::to_string)),
    }
}

impl Run {
    /// Why it has not simply completed.
    fn explanation(&self) -> String {
        let asked = self.state.decisions.values().map(|decision| {
            let name = self.path(decision.slot.step, false);
            format!("nothing under `decisions.{name}` answers: {}", decision.message)
        });
        let asleep = self.every_step().filter(|&step| self.is_asleep(step)).map(|step| {
            format!("nothing under `events` matches the wait of `{}`", self.path(step, false))
        });
        let error = self.state.error.iter().map(Failure::to_string);
        error.chain(asked).chain(asleep).map(|line| format!("\n{line}")).collect()
    }

    /// The one that has this as its most particular name. A judge sits once for each round.
    fn step_named(&self, name: &str, at: Cursor) -> Result<StepId, Box<Diagnostic>> {
        let mut named: Vec<_> =
            self.every_step().filter(|&step| self.names(step).contains(name)).collect();
        if named.iter().any(|&step| self.path(step, true) == name) {
            named.retain(|&step| self.path(step, true) == name);
        }
        let paths: IndexSet<_> = named.iter().map(|&step| self.path(step, true)).collect();
        Err(Box::new(match named.last() {
            Some(&last) if paths.len() == 1 => return Ok(last),
            Some(_) => at
                .error(format!("`{name}` names several steps"))
                .help(format!("use a title, or one of {}", listing(paths))),
            None => {
                let known: IndexSet<_> =
                    self.every_step().flat_map(|step| self.names(step)).collect();
                at.error(format!("the run had no step `{name}`"))
                    .help(suggestion(name, known.iter().map(String::as_str)))
            }
        }))
    }
}

struct Examiner<'a> {
    run: &'a Run,
    failures: Vec<Diagnostic>,
}

impl Examiner<'_> {
    fn check(&mut self, at: Cursor, whose: &str, key: &str, check: &Option<Check>, found: Value) {
        for (how, mut detail) in check.iter().flat_map(|check| faults(check, &found)) {
            detail.extend((key == "status").then(|| self.run.explanation()));
            self.failures
                .push(at.key(key).error(format!("the {key} of {whose} {how}")).detail(detail));
        }
    }

    fn step(&mut self, at: Cursor, name: &str, wanted: &ExpectedStep) {
        let (run, whose) = (self.run, format!("`{name}`"));
        let id = match run.step_named(name, at) {
            Ok(id) => id,
            Err(failure) => return self.failures.push(*failure),
        };
        let (step, talk) = (&run[id], run[id].conversation.as_deref());
        let brief = talk.and_then(|_| run.make_brief(id).ok());
        let message = talk.and_then(|talk| talk.reworded.as_ref());
        let (system, command) = match brief.as_ref().map(|brief| &brief.backing) {
            Some(Backing::Model { system, .. }) => (json!(system), Value::Null),
            Some(Backing::Command { arguments, .. }) => (Value::Null, json!(arguments.join(" "))),
            _ => (Value::Null, Value::Null),
        };
        let said = talk.iter().flat_map(|talk| &talk.turns).flat_map(|turn| {
            let results = if let Turn::Reply(_, results) = turn { &results[..] } else { &[] };
            [turn.text()].into_iter().chain(results.iter().flatten()).map(|text| &**text)
        });
        let said: Vec<_> = said.filter(|text| !text.is_empty()).collect();
        let tasks = run.all_tasks(id).into_iter().map(|task| run.label(task));
        let route = step.team.as_ref().and_then(|team| Some(team.route.as_ref()?.0));
        for (key, check, found) in [
            ("status", &wanted.status, json!(run.shown_status(id))),
            ("output", &wanted.output, json!(step.output)),
            ("error", &wanted.error, error_as(&wanted.error, &step.error)),
            (
                "prompt",
                &wanted.prompt,
                json!(message.or(brief.as_ref().map(|brief| &brief.message))),
            ),
            ("system", &wanted.system, system),
            ("command", &wanted.command, command),
            ("conversation", &wanted.conversation, said.join("\n").into()),
            ("route", &wanted.route, json!(route)),
            ("assignee", &wanted.assignee, json!(step.task().map(|task| &task.assignee))),
            ("tasks", &wanted.tasks, tasks.collect()),
        ] {
            self.check(at, &whose, key, check, found);
        }
    }

    fn events(&mut self, at: Cursor, wanted: &[ExpectedEvent], found: Vec<&Event>) {
        let names: Vec<_> = wanted.iter().map(|wanted| &*wanted.event).collect();
        let check = Some(Check { equals: Some(json!(names)), ..Check::default() });
        let known = self.failures.len();
        self.check(
            at,
            "the run",
            "emits",
            &check,
            found.iter().map(|event| &*event.name).collect(),
        );
        if self.failures.len() == known {
            for ((wanted, found), at) in wanted.iter().zip(found).zip(at.key("emits").items()) {
                let whose = format!("`{}`", found.name);
                self.check(at, &whose, "payload", &wanted.payload, json!(found.payload));
            }
        }
    }
}

pub fn examine(test: &Test, run: &Run, kept: &Kept) -> Vec<Diagnostic> {
    let (wanted, state, at) = (&test.expect, &run.state, test.place.at().key("expect"));
    let exactly = |text: String| Check { equals: Some(text.into()), ..Check::default() };
    let is_left_unsaid = wanted.status.is_none() && wanted.error.is_none();
    let usual = is_left_unsaid.then(|| exactly(Status::Completed.to_string()));
    let calls = wanted.model_calls.map(|calls| exactly(calls.to_string()));
    let elapsed = wanted.elapsed.map(|elapsed| exactly(elapsed.to_string()));
    let warnings: Vec<_> = state.warnings.iter().map(String::as_str).collect();
    let mut examiner = Examiner { run, failures: Vec::new() };
    for (key, check, found) in [
        ("status", if is_left_unsaid { &usual } else { &wanted.status }, json!(state.status)),
        ("output", &wanted.output, json!(state.output.as_ref().map(Output::text))),
        ("error", &wanted.error, error_as(&wanted.error, &state.error)),
        ("warnings", &wanted.warnings, warnings.join("\n").into()),
        ("model_calls", &calls, state.ledger.usage.model_calls.into()),
        ("elapsed", &elapsed, Duration(kept.now).to_string().into()),
    ] {
        examiner.check(at, "the run", key, check, found);
    }
    for (name, step) in &wanted.nodes {
        examiner.step(at.key("nodes").key(name), name, step);
    }
    if let Some(events) = &wanted.emits {
        examiner.events(at, events, kept.events.iter().filter(|event| event.is_from_run).collect());
    }
    examiner.failures
}

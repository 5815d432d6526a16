//! Runs as text for people.

use super::{Exit, note, print};
use crate::text::{excerpt, printable};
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

fn error(error: &Value) -> String {
    format!("{}: {}", text(&error["code"]), text(&error["message"]))
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `None` while the run goes on.
pub fn exit(run: &Value) -> Option<Exit> {
    match run["status"].as_str()? {
        "queued" | "running" => None,
        "completed" => Some(Exit::Done),
        "waiting" => Some(Exit::Waiting),
        _ => Some(Exit::Failed),
    }
}

pub fn opening(run: &Value, existed: bool) -> String {
    let how = match (existed, run["resumed"] == true, exit(run)) {
        _ if run["status"] == "queued" => " (queued)",
        (false, ..) => "",
        (true, _, Some(Exit::Done)) if run["key"].is_string() => " (already finished)",
        (true, true, _) => " (resumed)",
        (true, false, _) => " (joined)",
    };
    let differs = if run["files_differ"] == true {
        "\nthe files have changed; this run keeps the definition that it began with"
    } else {
        ""
    };
    format!("run {}{how}{differs}", text(&run["id"]))
}

pub fn progress(kind: &str, body: &Value) -> Option<String> {
    let mut name = text(&body["node"]).into_owned();
    name.extend(body["title"].as_str().map(|title| format!(" / {}", excerpt(title, 60))));
    name.extend(body["assignee"].as_str().map(|assignee| format!(" [{assignee}]")));
    match (kind, body["status"].as_str()) {
        ("route", _) => {
            Some(format!("  {name}: route {}, as {}", text(&body["route"]), text(&body["reason"])))
        }
        ("warning", _) => Some(format!("  warning: {}", text(&body["message"]))),
        ("retry", _) => Some(format!(
            "  {name}: will try again in {:.1}s, after {}",
            body["wait_ms"].as_f64().unwrap_or(0.0) / 1e3,
            excerpt(&error(&body["error"]), 300)
        )),
        ("node" | "task", Some("running")) => {
            (body["reused"] != true).then(|| format!("  {name}: started"))
        }
        ("node" | "task", Some("completed")) => {
            Some(format!("  {name}: {}", if body["reused"] == true { "kept" } else { "completed" }))
        }
        ("node" | "task", Some(status)) => {
            Some(format!("  {name}: {status} ({})", excerpt(&text(&body["error"]["message"]), 200)))
        }
        _ => None,
    }
}

pub fn decisions(run: &Value) -> String {
    let lines = items(&run["decisions"]).iter().map(|decision| {
        let (run, id, content) = (text(&run["id"]), text(&decision["id"]), excerpt(&text(&decision["content"]), 300));
        let answer = if decision["kind"] == "question" { " --answer TEXT" } else { "" };
format!("decision {id}: {}\n  {content}\n  lattice approve {run} {id}{answer}\n  lattice reject {run} {id}", text(&decision["message"]))
    });
    lines.collect::<Vec<_>>().join("\n")
}

/// Prints a settled run's answer, and says what became of it.
pub fn outcome(run: &Value, json: bool) -> Exit {
    if json {
        print(&run.to_string());
    } else if !run["output"].is_null() {
        print(&text(&run["output"]));
    }
    match exit(run).unwrap_or(Exit::Failed) {
        Exit::Waiting if items(&run["decisions"]).is_empty() => {
            note("the run is waiting for an event")
        }
        Exit::Waiting => note(&format!("the run is waiting\n{}", decisions(run))),
        Exit::Failed => note(&format!("{}: {}", text(&run["status"]), error(&run["error"]))),
        Exit::Done | Exit::Usage => {}
    }
    run["governance"].as_str().iter().for_each(|state| note(&format!("governance: {state}")));
    exit(run).unwrap_or(Exit::Failed)
}

pub fn caused(run: &Value) -> String {
    let how = run["cause"]["event"]
        .as_str()
        .map_or("an event woke".into(), |event| format!("{event} started"));
    let mut line = format!(
        "{how} {} as run {}: {}",
        text(&run["target"]),
        text(&run["id"]),
        text(&run["status"])
    );
    line.extend(
        run["error"].is_object().then(|| format!(" ({})", excerpt(&error(&run["error"]), 200))),
    );
    line
}

pub fn message(message: &Value) -> String {
    printable(&format!(
        "{}  {}",
        text(&message["subject"]),
        excerpt(&text(&message["payload"]), 400)
    ))
}

pub fn runs(runs: &[Value], json: bool) -> Exit {
    let width = runs.iter().map(|run| text(&run["target"]).chars().count()).max().unwrap_or(0);
    let line = |run: &Value| {
        let (time, goal) = (
            text(&run["created_at"]).chars().take(19).collect::<String>(),
            excerpt(&text(&run["goal"]), 50),
        );
        printable(&format!(
            "{}  {time}Z  {:9}  {:width$}  {goal}",
            text(&run["id"]),
            text(&run["status"]),
            text(&run["target"])
        ))
    };
    match runs {
        _ if json => print(&crate::text::json(&runs)),
        [] => note("no runs"),
        _ => print(&runs.iter().map(line).collect::<Vec<_>>().join("\n")),
    }
    Exit::Done
}

fn usage(usage: &Value) -> Option<String> {
    let calls = usage["model_calls"].as_u64().filter(|&calls| calls > 0)?;
    let cost = usage["cost"].as_f64().map(|cost| format!(", cost {cost:.4}")).unwrap_or_default();
    Some(format!(
        "{}, {} tokens in, {} out{cost}",
        counted(calls, "model call"),
        usage["input_tokens"],
        usage["output_tokens"]
    ))
}

fn took(from: &Value, to: &Value) -> Option<String> {
    let time = |value: &Value| humantime::parse_rfc3339(value.as_str()?).ok();
    Some(format!("{:.2}s", time(to)?.duration_since(time(from)?).ok()?.as_secs_f64()))
}

pub fn run(run: &Value) -> String {
    let mut lines = vec![format!("run {}", text(&run["id"]))];
    let marks = [("resumed", "resumed"), ("files_differ", "on an earlier version of the files")]
        .into_iter()
        .filter(|(flag, _)| run[flag] == true);
    let status: Vec<_> = [text(&run["status"]).into_owned()]
        .into_iter()
        .chain(marks.map(|(_, mark)| mark.to_owned()))
        .collect();
    let fields = [
        ("target", Some(text(&run["target"]).into_owned())),
        ("goal", Some(excerpt(&text(&run["goal"]), 400))),
        ("status", Some(status.join(", "))),
        ("error", run["error"].is_object().then(|| error(&run["error"]))),
        ("event", run["cause"]["event"].as_str().map(str::to_owned)),
        ("began", Some(text(&run["created_at"]).into_owned())),
        ("took", took(&run["created_at"], &run["updated_at"])),
        ("usage", usage(&run["usage"])),
        ("roles", run["governance"].as_str().map(|state| format!("governance {state}"))),
    ];
    lines.extend(
        fields.into_iter().filter_map(|(name, value)| Some(format!("  {name:7} {}", value?))),
    );
    lines.extend(
        items(&run["warnings"]).iter().map(|warning| format!("  warning {}", text(warning))),
    );
    for (id, node) in run["nodes"].as_object().into_iter().flatten() {
        lines.push(String::new());
        step(&mut lines, id, node, 0);
    }
    lines.extend(items(&run["decisions"]).first().map(|_| format!("\n{}", decisions(run))));
    lines.extend((!run["output"].is_null()).then(|| format!("\noutput\n{}", text(&run["output"]))));
    printable(&lines.join("\n"))
}

fn step(lines: &mut Vec<String>, name: &str, view: &Value, indent: usize) {
    let kept = (view["reused"] == true).then(|| "kept from an earlier attempt".to_owned());
    let facts = [
        Some(text(&view["status"]).into_owned()),
        kept.or_else(|| took(&view["started_at"], &view["ended_at"])),
        usage(&view["usage"]),
    ];
    lines.push(format!(
        "{:indent$}{name}: {}",
        "",
        facts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    ));
    let list = |value: &Value, show: fn(&Value) -> String| {
        items(value).iter().map(show).collect::<Vec<_>>().join(", ")
    };
    let mut details = vec![
        (
            "route",
            view["route"]
                .as_str()
                .map(|route| format!("{route}, as {}", text(&view["route_reason"])))
                .unwrap_or_default(),
        ),
        (
            "verdict",
            view["verdict"]["accept"]
                .as_bool()
                .map_or("", |accepts| if accepts { "accepts" } else { "dissents" })
                .to_owned(),
        ),
        ("plan", if view["superseded"] == true { "repaired without it" } else { "" }.to_owned()),
        ("retries", text(&view["retry_at"]).into_owned()),
        ("item", text(&view["item"]).into_owned()),
        ("awaits", text(&view["waits_for"]).into_owned()),
        ("worker", text(&view["assignee"]).into_owned()),
        ("bids", list(&view["bids"], |bid| format!("{} {}", text(&bid["worker"]), bid["score"]))),
        ("after", list(&view["depends_on"], |id| text(id).into_owned())),
        ("command", text(&view["prompt"]["command"]).into_owned()),
        ("system", text(&view["prompt"]["system"]).into_owned()),
        ("prompt", text(&view["prompt"]["message"]).into_owned()),
    ];
    let calls = items(&view["conversation"]).iter().flat_map(|turn| items(&turn["tool_calls"]));
    details.extend(calls.map(|call| {
        (
            "tool",
            format!(
                "{}({}) → {}",
                text(&call["name"]),
                text(&call["arguments"]),
                text(&call["result"])
            ),
        )
    }));
    details.extend(
        view["compactions"].as_u64().map(|count| ("context", counted(count, "compaction"))),
    );
    details.push(("output", text(&view["output"]).into_owned()));
    details.extend(view["error"].is_object().then(|| ("error", error(&view["error"]))));
    let details = details.into_iter().filter(|(_, value)| !value.is_empty());
    lines.extend(
        details.map(|(label, value)| format!("{:indent$}  {label:7} {}", "", excerpt(&value, 300))),
    );

    for (pass, number) in items(&view["passes"]).iter().zip(1..) {
        step(lines, &format!("#{number}"), pass, indent + 2);
    }
    for (id, node) in view["nodes"].as_object().into_iter().flatten() {
        step(lines, id, node, indent + 2);
    }
    for key in ["profile", "decompose", "delegates", "tasks", "replans", "synthesis", "judges"] {
        for child in view[key]
            .as_array()
            .map_or(std::slice::from_ref(&view[key]), Vec::as_slice)
            .iter()
            .filter(|child| child.is_object())
        {
            let name = match key {
                "tasks" => {
                    format!("{} {}", text(&child["id"]), excerpt(&text(&child["title"]), 80))
                }
                "delegates" => format!("delegated to {}", text(&child["agent"])),
                "judges" => format!("judged by {}", text(&child["agent"])),
                "replans" => "replan".to_owned(),
                _ => key.to_owned(),
            };
            step(lines, &name, child, indent + 2);
        }
    }
}

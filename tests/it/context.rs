//! Long conversations: loop detection and compaction.

use crate::providers::{agent, failure, never, output};
use crate::support::*;
use serde_json::{Value, json};

fn nudges(request: &Request) -> usize {
    request.said_by("user").iter().filter(|text| text.contains("same tool calls")).count()
}

/// Goes round `width` different calls.
fn circle(request: &Request, width: usize) -> Reply {
    Reply::calls(&[("echo", json!({"n": request.index % width}))])
}

#[test]
fn the_same_calls_three_times_get_one_nudge_and_then_fail() {
    for width in [1, 2, 3] {
        let model = Model::new(move |request| circle(request, width));
        failure(&agent(&model, "mock", "tools: [echo]").fire("a", "go"), "LOOP_DETECTED");
        let nudged: Vec<_> = model.requests().iter().map(nudges).collect();
        assert_eq!(nudged, [vec![0; 3 * width], vec![1]].concat());
    }
}

#[test]
fn a_model_that_heeds_the_nudge_completes() {
    let model = Model::new(|request| match nudges(request) {
        0 => circle(request, 1),
        _ => Reply::text("done"),
    });
    assert_eq!(output(&agent(&model, "mock", "tools: [echo]").fire("a", "go")), "done");
}

#[test]
fn changing_results_are_no_loop_and_detection_can_be_turned_off() {
    for (command, keys) in [("echo >> log; wc -l < log", ""), ("cat", "loop_detection: off")] {
        let model = Model::new(|request| circle(request, 1));
        let yaml = format!(
            "tools: [{{id: echo, command: '{command}'}}]
agents: [{{id: a, provider: mock, model: m, tools: [echo], max_turns: 7, {keys}}}]"
        );
        failure(&Project::with_model(&model, &yaml).fire("a", "go"), "MAX_TURNS");
        assert_eq!(model.requests().iter().map(nudges).collect::<Vec<_>>(), [0; 7]);
    }
}

const PAGES: u64 = 9;
const WINDOW: &str = "context: {window: 1500}";

fn is_summarizing(request: &Request) -> bool {
    request.system().contains("write a summary")
}

fn size(request: &Request) -> usize {
    request.messages().iter().map(|message| message["content"].as_str().map_or(0, str::len)).sum()
}

/// Reads one page after another. The latest turn tells it how far it has got.
fn reader(request: &Request) -> Reply {
    let latest = request.said_by("tool").pop().map(|page| page[..1].parse::<u64>().unwrap());
    match latest.unwrap_or(0) {
        _ if is_summarizing(request) => Reply::text("Some pages were read."),
        PAGES => Reply::text("done"),
        read => Reply::calls(&[("page", json!({"n": read + 1}))]),
    }
}

/// As `reader`, but refuses a prompt of over `limit` bytes.
fn narrow(limit: usize) -> Model {
    Model::new(move |request| match size(request) {
        size if size > limit => Reply::error(400, "over the maximum context length"),
        _ => reader(request),
    })
}

/// A page is its number and 2,000 more bytes.
fn library(model: &Model, keys: &str) -> Project {
    let project = Project::with_model(
        model,
        &format!(
            "tools: [{{id: page, command: [./page, '{{{{ args.n }}}}']}}]
agents: [{{id: a, provider: mock, model: m, tools: [page], {keys}}}]"
        ),
    );
    project.script("page", "printf $1 >> read; printf '%s%02000d' $1 0");
    project
}

#[track_caller]
fn assert_read_once(project: &Project, run: &Value) {
    assert_eq!((output(run), &*project.read("read")), (&json!("done"), "123456789"));
}

#[test]
fn old_results_shrink_and_then_old_turns_are_summarized_on_record() {
    for (model, keys) in [(Model::new(reader), WINDOW), (narrow(4_500), "")] {
        let project = library(&model, keys);
        let run = project.fire("a", "go");
        assert_read_once(&project, &run);
        let requests = model.requests();
        let is_shrunk = |request: &Request| request.said_by("tool").concat().contains("left out");
        let shrunk = requests.iter().position(is_shrunk).unwrap();
        assert!(shrunk < requests.iter().position(is_summarizing).unwrap());
        let last = requests.last().unwrap();
        assert!(last.user().starts_with("go") && last.user().contains("Some pages were read."));
        assert_eq!(last.said_by("tool").pop().unwrap().len(), 2_001);
        assert!(keys.is_empty() || requests.iter().all(|request| size(request) <= 4 * 1_500));

        assert_eq!(run["usage"]["model_calls"], requests.len());
        let node = &project.json(&["show", "last"], 0)["nodes"]["a"];
        assert!(node["compactions"].as_u64().unwrap() >= 2);
        let first = &node["conversation"][0]["tool_calls"][0]["result"];
        assert_eq!(first.as_str().unwrap().len(), 2_001);
    }
}

#[test]
fn a_compaction_survives_a_kill_during_the_summary_or_after_it() {
    let undisturbed = Model::new(reader);
    output(&library(&undisturbed, WINDOW).fire("a", "go"));
    let summary = undisturbed.requests().iter().position(is_summarizing).unwrap();
    for at in [summary, summary + 1] {
        let model =
            Model::new(move |request| if request.index == at { never() } else { reader(request) });
        let project = library(&model, WINDOW);
        let first = project.start(&["fire", "a", "go"]);
        model.wait_for_calls(at + 1);
        first.kill();
        assert_read_once(&project, &project.fire("a", "go"));
        assert_eq!(model.requests()[at].body, model.requests()[at + 1].body);
        assert_eq!(model.calls(), undisturbed.calls() + 1);
    }
}

#[test]
fn a_prompt_that_cannot_be_made_to_fit_is_a_named_error() {
    for (model, keys, calls) in [
        (narrow(4_500), "context: off", 4),
        (narrow(300), "", 4),
        (Model::new(reader), "context: {window: 100}", 1),
    ] {
        failure(&library(&model, keys).fire("a", "go"), "CONTEXT_EXCEEDED");
        assert_eq!(model.calls(), calls, "{keys}");
    }
}

#[test]
fn an_empty_summary_fails_the_step_and_drops_nothing() {
    let is_first = std::sync::atomic::AtomicBool::new(true);
    let model = Model::new(move |request| {
        let is_empty =
            is_summarizing(request) && is_first.swap(false, std::sync::atomic::Ordering::SeqCst);
        if is_empty { Reply::text(" ") } else { reader(request) }
    });
    let project = library(&model, WINDOW);
    assert_has(failure(&project.fire("a", "go"), "CONTEXT_EXCEEDED"), "summary is empty");
    let calls = model.calls();
    assert_read_once(&project, &project.fire("a", "go"));
    assert_eq!(model.requests()[calls - 1].body, model.requests()[calls].body);
}

#[test]
fn a_hook_is_consulted_before_a_summary_is_asked_for() {
    let model = Model::new(reader);
    let project = library(&model, WINDOW);
    let line = r#"grep -q 'write a summary' && a=deny; printf '{"action": "%s"}' ${a:-allow}"#;
    crate::hooks::set_hooks(&project, json!([{"id": "h", "on": "before_model", "command": line}]));
    failure(&project.fire("a", "go"), "HOOK_DENIED");
    assert!(model.calls() > 1 && model.count(is_summarizing) == 0);
}

#[test]
fn one_huge_result_is_cut_until_the_prompt_fits() {
    for (model, keys) in [(Model::new(reader), WINDOW), (narrow(4_500), "")] {
        let project = library(&model, keys);
        project.script("page", "printf '9%0500000d' 0");
        assert_eq!(output(&project.fire("a", "go")), "done");
        let sent = model.requests().pop().unwrap().said_by("tool").concat();
        assert!(sent.len() > 2_000 && sent.ends_with("left out.]"), "{}", sent.len());
        let node = &project.json(&["show", "last"], 0)["nodes"]["a"];
        let kept = &node["conversation"][0]["tool_calls"][0]["result"];
        assert!(node["compactions"].as_u64() > Some(0) && kept.as_str().unwrap().len() == 500_001);
    }
}

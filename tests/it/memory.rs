//! Who has a memory, and its sessions, daily log, core blocks and consolidation.

use crate::providers::{SECRET, failure, output};
use crate::support::*;
use serde_json::{Value, json};

/// Settings under which nothing is embedded.
const QUIET: &str = "recall: {passive_inject: false}";

fn asked(request: &Request) -> &str {
    request.said_by("user").last().unwrap().lines().next().unwrap()
}

/// A message that is a list of `[tool, arguments]` is answered with their results, and any other with `ok`.
pub fn obey(request: &Request) -> Reply {
    let calls = serde_json::from_str::<Vec<(&str, Value)>>(asked(request));
    match (calls, request.said_by("tool")) {
        (_, results) if !results.is_empty() => Reply::text(results.join("|")),
        (Ok(calls), _) => Reply::calls(&calls),
        _ => Reply::text("ok"),
    }
}

pub fn yaml(memory: &str) -> String {
    format!(
        "agents: [{{id: a, provider: mock, model: m, prompt: '{{{{ goal }}}}', memory: {{{memory}}}}}]"
    )
}

fn quiet(model: &Model, memory: &str) -> Project {
    Project::with_model(model, &yaml(&format!("{QUIET}, {memory}")))
}

#[track_caller]
pub fn tell(daemon: &Daemon, goal: &str, input: Value) -> Value {
    daemon.post("/v1/fire/a?wait=true", json!({"goal": goal, "input": input})).1
}

#[track_caller]
pub fn call(daemon: &Daemon, tool: &str, arguments: Value) -> String {
    output(&daemon.fire("a", &json!([[tool, arguments]]).to_string())).as_str().unwrap().into()
}

pub fn append(label: &str, line: &str) -> String {
    json!([["core_memory_append", {"label": label, "content": line}]]).to_string()
}

pub fn last_chat(model: &Model) -> Request {
    model.requests().into_iter().rfind(|request| !request.messages().is_empty()).unwrap()
}

/// `field` of each item.
#[track_caller]
pub fn each(items: &Value, field: &str) -> Value {
    let all = items.as_array().unwrap_or_else(|| panic!("{items}"));
    all.iter().map(|item| item[field].clone()).collect()
}

fn offered(request: &Request) -> Vec<&str> {
    let tools = request.body["tools"].as_array().into_iter().flatten();
    tools.map(|tool| tool["function"]["name"].as_str().unwrap()).collect()
}

#[test]
fn without_the_key_nothing_is_offered_written_or_downloaded() {
    for (keys, tools) in [("", 0), ("memory: false", 0), ("memory: true", 5)] {
        let (model, hub) = (Model::new(obey), Model::new(|_| Reply::error(404, "no")));
        let agents = format!("agents: [{{id: a, provider: mock, model: m, {keys}}}]");
        let project = Project::with_model(&model, &agents)
            .env("HF_ENDPOINT", hub.url())
            .env("LATTICE_MODELS", "models");
        output(&project.fire("a", "first"));
        assert_eq!(offered(&last_chat(&model)).len(), tools);
        assert_eq!(hub.calls(), 0, "an empty memory needs no embedder either");
        let second = project.fire("a", "second");
        if tools > 0 {
            assert_has(failure(&second, "MEMORY_UNAVAILABLE"), "or set `memory.embedder`");
            continue;
        }
        assert_eq!(last_chat(&model).messages(), [json!({"role": "user", "content": "second"})]);
        assert_eq!((project.json(&["memory"], 0), hub.calls()), (json!([]), 0));
        assert!(!project.path("models").exists());
    }
}

#[test]
fn a_worker_takes_its_coordinators_settings_and_an_adhoc_one_its_memory_too() {
    let saves = append("notes", "kept");
    let own = format!(", memory: {{{QUIET}, core: {{blocks: [{{label: notes}}]}}}}");
    for (pool, keys, memories, keeper) in [
        ("w", "", json!([["a", "c1", 1], ["w", "c1", 1]]), Some("w?scope=c1")),
        ("w", &own, json!([["a", "c1", 1], ["w", "", 1]]), Some("w")),
        ("w", ", memory: false", json!([["a", "c1", 1]]), None),
        ("", "", json!([["a", "c1", 2]]), Some("a?scope=c1")),
    ] {
        let calls: Vec<(String, Value)> = serde_json::from_str(&saves).unwrap();
        let model = Model::new(move |request| match request.said_by("tool").is_empty() {
            _ if request.is_planning() => Reply::text(json!([{"title": "T", "description": "D"}])),
            true if !request.is_synthesis() => Reply::calls(&[(&calls[0].0, calls[0].1.clone())]),
            _ => Reply::text("done"),
        });
        let agents = format!(
            "agents:
  - {{id: w, role: worker{keys}}}
  - {{id: a, role: coordinator, provider: mock, model: m, workers: [{pool}],
     memory: {{{QUIET}, scope: '{{{{ input.c }}}}', core: {{blocks: [{{label: notes}}]}}}}}}"
        );
        let agents = if pool.is_empty() {
            agents.replace("  - {id: w, role: worker}\n", "")
        } else {
            agents
        };
        let project = Project::with_model(&model, &agents);
        let daemon = project.serve(&[]);
        output(&tell(&daemon, "go", json!({"c": "c1"})));
        let all = daemon.get("/v1/memory");
        let rows = all.as_array().unwrap().iter();
        let rows = rows.map(|row| json!([row["agent"], row["scope"], row["entries"]]));
        assert_eq!(rows.collect::<Value>(), memories, "{agents}");
        match keeper {
            Some(path) => {
                assert_eq!(daemon.get(&format!("/v1/memory/{path}"))["blocks"][0]["value"], "kept")
            }
            None => assert_eq!(model.count(|request| !offered(request).is_empty()), 0),
        }
    }
}

#[test]
fn a_scope_with_a_missing_or_empty_value_fails_rather_than_shares() {
    let model = Model::new(obey);
    for scope in ["{{ input.c }}", "shop-{{ input.c }}", "{{ input.shop }}/{{ input.c }}"] {
        let project = quiet(&model, &format!("scope: '{scope}'"));
        let daemon = project.serve(&[]);
        failure(&tell(&daemon, "go", json!({"shop": "s"})), "TEMPLATE_ERROR");
        for empty in [json!(null), json!(""), json!(" "), json!([]), json!({})] {
            let run = tell(&daemon, "go", json!({"shop": "s", "c": empty}));
            assert_has(failure(&run, "TEMPLATE_ERROR"), "memory.scope");
        }
        assert_eq!(daemon.get("/v1/memory"), json!([]));
        output(&tell(&daemon, "go", json!({"shop": "s", "c": 0})));
    }
    assert_eq!(model.calls(), 3);
}

#[test]
fn no_tier_crosses_from_one_scope_to_another() {
    let model = Model::new(obey);
    let memory = "scope: '{{ input.c }}', session: one, core: {blocks: [{label: own}, {label: all, shared: true}]}";
    let project = quiet(&model, memory);
    let daemon = project.serve(&[]);
    for label in ["own", "all"] {
        output(&tell(&daemon, &append(label, "private"), json!({"c": "x"})));
    }
    for (scope, knows) in [("y", false), ("X", false), ("x", true)] {
        output(&tell(
            &daemon,
            r#"[["recall_timeframe", {"start": "yesterday", "end": "today"}]]"#,
            json!({"c": scope}),
        ));
        let request = last_chat(&model);
        let tiers = [request.system(), request.user(), request.said_by("tool")[0]];
        assert_eq!(tiers.map(|text| text.contains("private")), [knows; 3]);
    }
}

#[test]
fn a_session_goes_on_across_runs_and_processes_without_its_failures() {
    let model = Model::new(|request| match asked(request) {
        "bad" => Reply::error(400, "no"),
        message => Reply::text(message.to_uppercase()),
    });
    let project = quiet(&model, "session: '{{ input.t }}'");
    for (thread, goal, expected) in [
        ("1", "a", "a"),
        ("2", "b", "b"),
        ("1", "bad", "a A bad"),
        ("1", "c", "a A c"),
        ("1", "d", "a A c C d"),
        ("", "e", "e"),
        ("", "f", "f"),
    ] {
        project.run(&["fire", "a", goal, "--input", &json!({"t": thread}).to_string()]);
        let request = last_chat(&model);
        let said =
            request.messages()[1..].iter().map(|message| message["content"].as_str().unwrap());
        assert_eq!(said.collect::<Vec<_>>().join(" "), expected);
    }
}

#[test]
fn the_log_holds_messages_calls_answers_and_failures_by_date() {
    let model = Model::new(|request| match asked(request) {
        "bad" => Reply::error(400, "it broke"),
        _ => obey(request),
    });
    let project = quiet(&model, "");
    let daemon = project.serve(&[]);
    daemon.fire("a", &append("human", "tall"));
    daemon.fire("a", "bad");
    let log = call(&daemon, "recall_timeframe", json!({"start": "yesterday", "end": "today"}));
    for part in ["Asked: bad", "Called: core_memory_append(", "Answered: Saved.", "it broke"] {
        assert_has(&*log, part);
    }
    let day = &log[2..12];
    for (days, expected) in [
        (json!({"start": day}), "- "),
        (json!({"start": "", "end": day}), "- "),
        (json!({"start": "2001-01-01", "end": day}), "- "),
        (json!({"start": "2001-01-01"}), "The log has nothing"),
        (json!({"start": "2999-01-01"}), "The log has nothing"),
        (json!({"start": "last week"}), "Error: `last week` is not a day"),
    ] {
        let found = call(&daemon, "recall_timeframe", days);
        assert!(found.starts_with(expected), "{found}");
    }
}

#[test]
fn a_long_log_is_read_in_pages_that_neither_overlap_nor_skip() {
    let model = Model::new(obey);
    let project = quiet(&model, "");
    let daemon = project.serve(&[]);
    (0..35).for_each(|at| drop(daemon.fire("a", &format!("step {at}."))));
    let first = call(&daemon, "recall_timeframe", json!({"start": "yesterday", "end": "today"}));
    let next = first.split_once("To go on, give ").unwrap().1.split(' ').next();
    let second = call(&daemon, "recall_timeframe", json!({"start": next, "end": "today"}));
    let steps = first.lines().chain(second.lines()).filter(|line| line.starts_with("- "));
    let steps =
        steps.filter_map(|line| line.split_once("step ")?.1.strip_suffix('.')?.parse().ok());
    assert_eq!(steps.collect::<Vec<u32>>(), Vec::from_iter(0..35));
}

#[test]
fn an_edit_keeps_within_the_limit_and_is_in_the_very_next_prompt() {
    let model = Model::new(obey);
    let block =
        |limit| format!("core: {{blocks: [{{label: n, description: Notes, limit: {limit}}}]}}");
    let project = quiet(&model, &block(10));
    let edit = |daemon: &Daemon, tool: &str, mut arguments: Value, result, value: &str| {
        arguments.as_object_mut().unwrap().entry("label").or_insert("n".into());
        assert_has(call(daemon, &format!("core_memory_{tool}"), arguments), result);
        let request = last_chat(&model);
        assert!(
            request.system().trim_end().ends_with(&format!("### n (Notes)\n{value}")),
            "{request:?}"
        );
    };
    let daemon = project.serve(&[]);
    for (tool, arguments, result, value) in [
        ("append", json!({"content": "one"}), "Saved", "one"),
        ("append", json!({"content": "two"}), "7 of its 10", "one\ntwo"),
        ("append", json!({"content": "two"}), "7 of its 10", "one\ntwo"),
        ("append", json!({"content": " "}), "7 of its 10", "one\ntwo"),
        ("append", json!({"content": "three"}), "would have 13", "one\ntwo"),
        ("replace", json!({"old": "two", "new": "2"}), "Saved", "one\n2"),
        ("replace", json!({"old": "six", "new": "6"}), "Error", "one\n2"),
        ("set", json!({"label": "other", "value": "x"}), "no block `other`", "one\n2"),
        ("set", json!({"value": ""}), "Saved", "(empty)"),
        ("set", json!({"value": "äöüäöüäöüß"}), "10 of its 10", "äöüäöüäöüß"),
    ] {
        edit(&daemon, tool, arguments, result, value);
    }
    daemon.kill();
    project.write("workflows/main.yaml", yaml(&format!("{QUIET}, {}", block(5))));
    edit(&project.serve(&[]), "replace", json!({"old": "ß", "new": ""}), "Saved", "äöüäöüäöü");
}

#[test]
fn the_usual_blocks_are_persona_human_and_project() {
    let model = Model::new(obey);
    let project = quiet(&model, "");
    project.fire("a", "go");
    let blocks = &project.json(&["memory", "show", "a"], 0)["blocks"];
    assert_eq!(each(blocks, "label"), json!(["persona", "human", "project"]));
    assert_eq!(each(blocks, "limit"), json!([2000, 2000, 2000]));
    assert_has(last_chat(&model).system(), "### human");
}

#[test]
fn parallel_edits_of_a_shared_block_lose_nothing() {
    let gate = Gate::default();
    let held = gate.clone();
    let model = Model::new(move |request| {
        held.wait();
        obey(request)
    });
    let memory =
        format!("{{{QUIET}, core: {{blocks: [{{label: n, shared: true, value: start}}]}}}}");
    let agents =
        ["a", "b"].map(|id| format!("{{id: {id}, provider: mock, model: m, memory: {memory}}}"));
    let project = Project::with_model(&model, &format!("agents: [{}]", agents.join(", ")));
    let daemon = project.serve(&[]);
    let mut expected: Vec<_> = (10..26).map(|at| at.to_string()).collect();
    for (line, agent) in expected.iter().zip(["a", "b"].iter().cycle()) {
        daemon.submit(agent, &append("n", line));
    }
    model.wait_for_calls(16);
    gate.open();
    daemon.settled_runs(16);
    expected.push("start".into());
    for agent in ["a", "b"] {
        let shown = daemon.get(&format!("/v1/memory/{agent}"));
        let mut lines: Vec<_> = shown["blocks"][0]["value"].as_str().unwrap().lines().collect();
        lines.sort();
        assert_eq!(lines, expected);
    }
}

#[test]
fn a_write_happens_once_across_kills_and_refires_for_a_node_and_an_adhoc_worker() {
    for (role, entries) in [("", 1), ("role: coordinator, workers: [],", 2)] {
        let gate = Gate::default();
        let held = gate.clone();
        let model = Model::new(move |request| {
            if request.is_planning() {
                return Reply::text(json!([{"title": "T", "description": "D"}]));
            }
            if request.said_by("tool").is_empty() && !request.is_synthesis() {
                let doubles = json!({"label": "n", "old": "!", "new": "+!"});
                return Reply::calls(&[("core_memory_replace", doubles)]);
            }
            held.wait();
            Reply::text("done")
        });
        let agents = format!(
            "agents:
  - {{id: a, {role} provider: mock, model: m, memory: {{{QUIET}, core: {{blocks: [{{label: n, value: '!'}}]}}}}}}
  - {{id: b, command: [./step, b], depends_on: [a], idempotent: true}}
workflows: [{{id: w, entry_point: a}}]"
        );
        let project = Project::with_model(&model, &agents).with_steps();
        project.hold("b");
        project.spoil("b");
        let daemon = project.serve(&[]);
        let run = daemon.submit("w", "go");
        wait_until("the edit", || model.count(|request| !request.said_by("tool").is_empty()) > 0);
        daemon.kill();
        gate.open();
        let daemon = project.serve(&[]);
        project.wait_for_calls("b", 1);
        daemon.kill();
        project.release("b");
        let daemon = project.serve(&[]);
        assert_ne!(daemon.settled(&run)["status"], "completed");
        project.mend("b");
        let again = project.fire("w", "go");
        assert_eq!((&again["id"], &again["status"]), (&run["id"], &json!("completed")));
        let memory = daemon.get("/v1/memory/a");
        assert_eq!(
            (&memory["blocks"][0]["value"], &memory["count"]),
            (&json!("+!"), &json!(entries))
        );
    }
}

fn is_consolidation(request: &Request) -> bool {
    request.system().contains("tidying your own memory") && request.said_by("tool").is_empty()
}

fn consolidator() -> Model {
    Model::new(|request| match is_consolidation(request) {
        true => {
            Reply::calls(&[("core_memory_append", json!({"label": "human", "content": "lasting"}))])
        }
        false => obey(request),
    })
}

#[test]
fn consolidation_reads_each_entry_once_and_only_when_there_is_a_new_one() {
    let model = consolidator();
    let project = quiet(&model, "scope: '{{ input.c }}', consolidate: 50ms");
    let facts = [("x", "first"), ("y", "second"), ("x", "third")];
    for (at, (scope, fact)) in facts.into_iter().enumerate() {
        let daemon = project.serve(&[]);
        output(&tell(&daemon, fact, json!({"c": scope})));
        daemon.settled_runs(2 * (at + 1));
        assert_eq!(
            daemon.get(&format!("/v1/memory/a?scope={scope}"))["blocks"][1]["value"],
            "lasting"
        );
    }
    let requests = model.requests().into_iter().filter(is_consolidation);
    let read = requests.map(|request| facts.map(|(_, fact)| request.user().contains(fact)));
    assert_eq!(
        read.collect::<Vec<_>>(),
        [[true, false, false], [false, true, false], [false, false, true]]
    );
    assert_eq!(each(&project.json(&["memory"], 0), "entries"), json!([2, 1]));
}

#[test]
fn a_consolidation_that_is_due_survives_a_restart_unless_memory_was_switched_off() {
    let model = consolidator();
    let agents = |first: &str| {
        let memory = format!("{{{QUIET}, consolidate: 1ms}}");
        let first = if first.is_empty() { &memory } else { first };
        format!(
            "defaults: {{provider: mock, model: m}}\nagents: [{{id: a, memory: {first}}}, {{id: b, memory: {memory}}}]"
        )
    };
    let project = Project::with_model(&model, &agents(""));
    ["a", "b"].iter().for_each(|agent| drop(project.fire(agent, &format!("told {agent}"))));
    project.write("workflows/main.yaml", agents("false"));
    project.serve(&[]).settled_runs(3);
    let read: Vec<_> = model.requests().into_iter().filter(is_consolidation).collect();
    assert_eq!(read.len(), 1);
    assert_has(read[0].user(), "told b");
}

#[test]
fn a_secret_in_a_message_a_call_or_an_answer_is_not_logged() {
    let model = Model::new(|request| match request.index {
        // The secret lies across the place where a call's arguments are cut.
        0 => Reply::calls(&[("leak", json!({"x": format!("{}{SECRET}", "-".repeat(182))}))]),
        _ => Reply::text(format!("it is {SECRET}")),
    });
    let agents =
        yaml(&format!("{QUIET}, session: one")).replace("model: m", "model: m, tools: [leak]");
    let tool = "tools: [{id: leak, command: 'echo $API_KEY', env: {API_KEY: '${KEY}'}}]";
    let project = Project::with_model(&model, &format!("{agents}\n{tool}")).env("KEY", SECRET);
    output(&project.fire("a", &format!("my key is {SECRET}")));
    let entry = project.json(&["memory", "show", "a"], 0)["entries"][0].to_string();
    project.fire("a", "again");
    assert_eq!(entry.matches("[secret]").count(), 4, "{entry}");
    assert!(!format!("{entry}{}", last_chat(&model).body).contains(&SECRET[..8]));
}

#[test]
fn the_support_desk_refunds_once_approved_and_remembers_by_customer() {
    let model = Model::new(obey);
    let example = include_str!("../../examples/support-desk/workflows/support.yaml");
    let project = Project::with_model(&model, example);
    let goal = r#"[["refund", {"order": "1042", "amount": 30}]]"#;
    project.run(&["fire", "support", goal, "--input", r#"{"customer": "c-17"}"#]).expect(3);
    assert_eq!(project.read("refunds.jsonl"), "");
    assert_has(project.run(&["approve", "last"]).expect(0).stdout, "on its way");
    assert_eq!(project.read("refunds.jsonl"), "{\"order\":\"1042\",\"amount\":30}\n");
    assert_eq!(project.run(&["memory"]).stdout, "support --scope \"c-17\"  (1 step)\n");
}

#[test]
fn what_a_hook_kept_from_the_model_is_not_remembered() {
    let model = Model::new(obey);
    let project = quiet(&model, "session: one");
    project.script(
        "screen",
        r#"case $(cat) in
*'"message":"card'*) echo '{"action": "replace", "value": "a number"}';;
*'"message":"poison'*) echo '{"action": "deny"}';;
*) echo '{"action": "allow"}';;
esac"#,
    );
    crate::hooks::set_hooks(
        &project,
        json!([{"id": "h", "on": "before_model", "command": ["./screen"]}]),
    );
    output(&project.fire("a", "card 4111"));
    failure(&project.fire("a", "poison"), "HOOK_DENIED");
    output(&project.fire("a", "hello"));
    assert_eq!(last_chat(&model).said_by("user"), ["a number", "hello"]);
    assert_has(project.json(&["memory"], 0), r#""entries":2"#);
}

#[test]
fn a_scope_or_session_without_its_braces_is_an_error() {
    for keys in [
        "scope: input.customer",
        "scope: 'shop-{input.customer}'",
        "scope: '${CUSTOMER}'",
        "session: input.customer",
    ] {
        let errors = Project::new(&yaml(keys).replace("mock", "ollama")).json(&["check"], 2);
        assert_has(errors, "{{ input.customer }}");
    }
    Project::new(&yaml("scope: shop.example").replace("mock", "ollama")).json(&["check"], 0);
}

#[test]
fn a_result_that_has_not_passed_its_hooks_is_not_remembered() {
    let model =
        Model::new(|request| crate::hooks::call_then_report(request, &[("peek", json!({}))]));
    for is_approved in [true, false] {
        let project = Project::with_model(
            &model,
            "tools: [{id: peek, command: printf 4111-4111}]
hooks: [{id: h, on: after_tool, action: ask}]
agents:
  - {id: a, provider: mock, model: m, tools: [peek], memory: {embedder: {provider: mock, model: e}, recall: {passive_inject: false}}}",
        );
        project.json(&["fire", "a", "go"], 3);
        project.run(&[if is_approved { "approve" } else { "cancel" }, "last"]).expect(0);
        let log = project.json(&["memory", "show", "a"], 0).to_string();
        assert_eq!(log.contains("4111-4111"), is_approved, "{log}");
    }
}

//! Hooks: what they are given, what their answers do, whom they reach, and that they fail closed.

use crate::providers::{SECRET, failure, fire_discreetly, never, output};
use crate::support::*;
use serde_json::{Value, json};

const POINTS: [&str; 4] = ["before_model", "after_model", "before_tool", "after_tool"];
const HOOKS: &str = "workflows/hooks.yaml";

/// Notes its arguments in `paid`, and returns them.
pub const PAY: &str = "{id: pay, command: tee -a paid, parameters: {type: object, properties: {sum: {type: integer}}}}";

/// Makes `calls`, and then answers with their results, a `|` between each two.
pub fn call_then_report(request: &Request, calls: &[(&str, Value)]) -> Reply {
    match request.said_by("tool") {
        results if results.is_empty() => Reply::calls(calls),
        results => Reply::text(results.join("|")),
    }
}

pub fn pay(request: &Request) -> Reply {
    call_then_report(request, &[("pay", json!({"sum": 1}))])
}

fn project(model: &Model, hooks: Value) -> Project {
    let yaml = format!(
        "tools: [{PAY}, {{id: other, command: printf other}}]
defaults: {{provider: mock, model: m}}
agents: [{{id: a, tools: [pay, other]}}, {{id: b, tools: [pay, other]}}]"
    );
    let project = Project::with_model(model, &yaml);
    set_hooks(&project, hooks);
    project
}

pub fn set_hooks(project: &Project, hooks: Value) {
    project.write("hooks.new", json!({"hooks": hooks}).to_string());
    std::fs::rename(project.path("hooks.new"), project.path(HOOKS)).unwrap();
}

/// The hook `h`, a command that gives `answer`.
pub fn answering(point: &str, answer: &Value) -> Value {
    json!({"id": "h", "on": point, "command": format!("echo '{answer}'")})
}

fn service(answer: Value) -> Model {
    Model::new(move |_| Reply::json(200, answer.clone()))
}

/// The hook `h` in each form that can give `answer`.
fn forms(point: &str, answer: Value) -> Vec<Value> {
    let url = json!({"id": "h", "on": point, "url": service(answer.clone()).url()});
    let fixed = json!({"id": "h", "on": point, "action": answer["action"]});
    let can_be_fixed = answer["action"] == "deny" || answer["action"] == "ask";
    [answering(point, &answer), url].into_iter().chain(can_be_fixed.then_some(fixed)).collect()
}

/// Asserts that nothing got past `point`, and gives the reason.
#[track_caller]
fn stopped_at<'a>(
    point: &str,
    code: &str,
    run: &'a Value,
    model: &Model,
    project: &Project,
) -> &'a str {
    assert_eq!(project.read("paid").is_empty(), point != "after_tool", "{point}");
    if point.ends_with("model") {
        assert_eq!(model.calls(), usize::from(point == "after_model"));
        return failure(run, code);
    }
    let result = output(run).as_str().unwrap();
    assert_has(result, if point == "before_tool" { "was not made" } else { "is withheld" });
    assert!(!result.contains(r#"{"sum""#), "{result}");
    result
}

/// Returns once the daemon has read the files as they are now.
fn reload(project: &Project) {
    project.run(&["emit", "unheard"]).expect(0);
}

#[test]
fn each_point_sends_the_call_as_json_and_allow_changes_nothing() {
    let (model, hook) = (Model::new(pay), service(json!({"action": "allow"})));
    let hooks = POINTS.map(|on| json!({"id": on, "on": on, "url": hook.url()}));
    let noting = POINTS.map(|on| json!({"id": format!("{on}-2"), "on": on, "command": r#"cat >> seen; echo >> seen; echo '{"action": "allow"}'"#}));
    let project = project(&model, json!([hooks, noting].concat()));
    let run = project.fire("a", "go");
    let paid = r#"{"sum":1}"#;
    assert_eq!(output(&run), paid);

    let calls = |result: Value| json!([{"name": "pay", "arguments": paid, "result": result}]);
    let prompt = |turns: Value| json!({"on": "before_model", "provider": "mock", "model": "m", "system": null, "history": [], "message": "go", "turns": turns});
    let mut expected = [
        prompt(json!([])),
        json!({"on": "after_model", "text": "", "tool_calls": calls(Value::Null)}),
        json!({"on": "before_tool", "tool": "pay", "arguments": {"sum": 1}}),
        json!({"on": "after_tool", "tool": "pay", "arguments": {"sum": 1}, "result": paid}),
        prompt(json!([{"role": "assistant", "text": "", "tool_calls": calls(paid.into())}])),
        json!({"on": "after_model", "text": paid, "tool_calls": []}),
    ];
    for call in &mut expected {
        (call["run"], call["task"]) = (run["id"].clone(), Value::Null);
        (call["node"], call["agent"]) = ("a".into(), "a".into());
    }
    let requests = hook.requests();
    assert_eq!(requests.iter().map(|request| request.body.clone()).collect::<Vec<_>>(), expected);
    let seen = project.read("seen");
    let seen: Vec<Value> = seen.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(seen, expected);

    let lines = requests.iter().flat_map(|request| request.head.lines());
    let keys = lines.filter(|line| line.starts_with("idempotency-key"));
    assert_eq!(keys.collect::<std::collections::HashSet<_>>().len(), expected.len());
}

#[test]
fn a_denial_fails_a_models_step_and_goes_back_as_a_tools_result() {
    for point in POINTS {
        for hook in forms(point, json!({"action": "deny", "reason": "not today"})) {
            let model = Model::new(pay);
            let project = project(&model, json!([hook]));
            let run = project.fire("a", "go");
            let reason = stopped_at(point, "HOOK_DENIED", &run, &model, &project);
            assert_has(reason, "the hook `h` denied it");
            assert_eq!(reason.contains("not today"), hook["action"].is_null());
        }
    }
}

#[test]
fn a_hook_that_asks_holds_the_call_until_a_person_answers() {
    for point in POINTS {
        for hook in forms(point, json!({"action": "ask"})) {
            let model = Model::new(pay);
            let project = project(&model, json!([hook]));
            let decision = &project.json(&["fire", "a", "go"], 3)["decisions"][0];
            assert_eq!([&decision["kind"], &decision["content"]["on"]], ["approval", point]);
            let run = project.run(&["--json", "reject", "last", "--answer", "too much"]).json();
            assert_has(stopped_at(point, "REJECTED", &run, &model, &project), "too much");
        }
        let model = Model::new(pay);
        let project = project(&model, json!([{"id": "h", "on": point, "action": "ask"}]));
        project.json(&["fire", "a", "go"], 3);
        if point.ends_with("model") {
            project.json(&["approve", "last"], 3);
        }
        assert_eq!(output(&project.json(&["approve", "last"], 0)), r#"{"sum":1}"#);
        assert_eq!((model.calls(), &*project.read("paid")), (2, r#"{"sum":1}"#));
    }
}

#[test]
fn replace_changes_the_message_the_text_the_arguments_or_the_result() {
    let (one, two) = (r#"{"sum":1}"#, r#"{"sum":2}"#);
    for (point, value, message, paid, answer) in [
        ("before_model", json!("new"), "new", one, one),
        ("after_model", json!("new"), "go", one, "new"),
        ("before_tool", json!({"sum": 2}), "go", two, two),
        ("after_tool", json!({"sum": 2}), "go", one, two),
    ] {
        for hook in forms(point, json!({"action": "replace", "value": value})) {
            let model = Model::new(pay);
            let project = project(&model, json!([hook]));
            assert_eq!(output(&project.fire("a", "go")), answer);
            assert_eq!(project.read("paid"), paid);
            assert_eq!(model.count(|request| request.user() == message), 2);
        }
    }
}

#[test]
fn a_hook_that_fails_times_out_or_answers_nonsense_denies() {
    let allow = json!({"action": "allow"});
    let (broken, silent) = (Model::new(|_| Reply::error(500, "down")), Model::new(|_| never()));
    let cases = [
        (json!({"command": format!("echo '{allow}'; exit 1")}), "it failed"),
        (json!({"command": "sleep 200", "timeout": "50ms"}), "it failed"),
        (json!({"url": broken.url()}), "HTTP 500"),
        (json!({"url": silent.url(), "timeout": "50ms"}), "it failed"),
        (json!({"command": "true"}), "cannot be read"),
        (json!({"command": r#"echo '["allow", null, null]'"#}), "cannot be read"),
        (json!({"command": r#"echo '{"action": "maybe"}'"#}), "cannot be read"),
        (json!({"command": r#"echo '{"action": "replace"}'"#}), "no `value`"),
    ];
    let everywhere = cases.iter().flat_map(|case| POINTS.map(|point| (point, case.clone())));
    let misfit = json!({"command": r#"echo '{"action": "replace", "value": {"sum": "x"}}'"#});
    let before = ["before_model", "before_tool"].map(|on| (on, (misfit.clone(), "cannot be used")));
    for (point, (mut hook, reason)) in everywhere.chain(before) {
        (hook["id"], hook["on"]) = ("h".into(), point.into());
        let model = Model::new(pay);
        let project = project(&model, json!([hook]));
        let run = project.fire("a", "go");
        assert_has(stopped_at(point, "HOOK_DENIED", &run, &model, &project), reason);
    }
}

#[test]
fn a_hook_that_egress_forbids_denies() {
    let (model, hook) = (Model::new(pay), service(json!({"action": "allow"})));
    let project = project(&model, json!([{"id": "h", "on": "before_tool", "url": hook.url()}]));
    project.write("workflows/egress.yaml", json!({"egress": {"allow": [model.url()]}}).to_string());
    let run = project.fire("a", "go");
    assert_has(stopped_at("before_tool", "", &run, &model, &project), "egress.allow");
    assert_eq!(hook.calls(), 0);
}

#[test]
fn a_secret_that_a_hook_echoes_is_kept_nowhere() {
    for command in [
        "echo bad $API_KEY >&2; exit 1",
        r#"printf '{"action": "deny", "reason": "%s"}' $API_KEY"#,
        r#"printf '{"action": "replace", "value": "%s"}' $API_KEY"#,
    ] {
        let hook =
            json!({"id": "h", "on": "after_tool", "command": command, "env": {"API_KEY": SECRET}});
        let run = fire_discreetly(&project(&Model::new(pay), json!([hook])));
        assert_has(output(&run).clone(), "[secret]");
    }
}

#[test]
fn a_hook_binds_only_the_tools_and_agents_that_it_names() {
    let calls = [("pay", json!({})), ("other", json!({}))];
    let model = Model::new(move |request| call_then_report(request, &calls));
    for point in ["before_tool", "after_tool"] {
        let hook =
            json!({"id": "h", "on": point, "action": "deny", "tools": ["pay"], "agents": ["a"]});
        let project = project(&model, json!([hook]));
        assert_has(output(&project.fire("a", "go")).clone(), "denied it|other");
        assert_eq!(output(&project.fire("b", "go")), "{}|other");
    }
    for point in ["before_model", "after_model"] {
        let hook = json!({"id": "h", "on": point, "action": "deny", "agents": ["a"]});
        let project = project(&model, json!([hook]));
        failure(&project.fire("a", "go"), "HOOK_DENIED");
        assert_eq!(output(&project.fire("b", "go")), "{}|other");
    }
}

#[test]
fn a_call_that_was_never_made_has_no_result_to_screen() {
    let calls = [("pay", json!({})), ("pay", json!({"sum": "x"})), ("absent", json!({}))];
    let model = Model::new(move |request| call_then_report(request, &calls));
    for action in ["deny", "ask"] {
        let hooks = json!([{"id": "h", "on": "before_tool", "action": action}, {"id": "i", "on": "after_tool", "action": "deny"}]);
        let project = project(&model, hooks);
        let mut run = project.fire("a", "go");
        if action == "ask" {
            run = project.json(&["reject", "last"], 0);
        }
        for part in ["was not made", "do not fit", "there is no tool"] {
            assert_has(output(&run).clone(), part);
        }
    }
}

/// Puts a 0 after the sum.
fn tenfold(id: &str) -> Value {
    let line = r#"sed 's/.*"sum":\([0-9]*\).*/{"action": "replace", "value": {"sum": \10}}/'"#;
    json!({"id": id, "on": "before_tool", "command": line})
}

#[test]
fn hooks_build_on_each_other_and_a_person_approves_exactly_what_will_run() {
    let ask = json!({"id": "ask", "on": "before_tool", "action": "ask"});
    let unrelated = json!({"id": "new", "on": "before_model", "action": "deny", "agents": ["b"]});
    let deny = json!({"id": "deny", "on": "before_tool", "action": "deny"});
    for (today, approvals, paid) in [
        (json!([ask, tenfold("x"), tenfold("y"), unrelated]), 1, r#"{"sum":100}"#),
        (json!([ask, tenfold("x")]), 2, r#"{"sum":10}"#),
        (json!([ask]), 2, r#"{"sum":1}"#),
        (json!([ask, deny]), 1, ""),
    ] {
        let project = project(&Model::new(pay), json!([ask, tenfold("x"), tenfold("y")]));
        let run = project.json(&["fire", "a", "go"], 3);
        assert_eq!(run["decisions"][0]["content"]["arguments"], json!({"sum": 100}));
        set_hooks(&project, today);
        for _ in 1..approvals {
            let run = project.json(&["approve", "last"], 3);
            assert_eq!(run["decisions"][0]["content"]["arguments"].to_string(), paid);
        }
        project.json(&["approve", "last"], 0);
        assert_eq!(project.read("paid"), paid);
    }
}

/// As `pay`, but its first reply waits for the gate.
fn held() -> (Model, Gate) {
    let gate = Gate::default();
    let held = gate.clone();
    let model = Model::new(move |request| {
        if request.index == 0 {
            held.wait();
        }
        pay(request)
    });
    (model, gate)
}

#[test]
fn a_run_under_way_obeys_todays_hooks_also_after_a_restart() {
    let deny = json!([{"id": "h", "on": "before_tool", "action": "deny"}]);
    let allow = json!([answering("before_tool", &json!({"action": "allow"}))]);
    for restarts in [false, true] {
        for (before, after) in [(&json!([]), &deny), (&allow, &deny), (&deny, &allow)] {
            let (model, gate) = held();
            let project = project(&model, before.clone());
            let daemon = project.serve(&[]);
            let run = daemon.submit("a", "go");
            model.wait_for_calls(1);
            let survivor = (!restarts).then_some(daemon);
            set_hooks(&project, after.clone());
            let daemon = survivor.unwrap_or_else(|| project.serve(&[]));
            reload(&project);
            gate.open();
            output(&daemon.settled(&run));
            assert_eq!(project.read("paid").is_empty(), *after == deny);
        }
    }
}

#[test]
fn a_broken_file_that_may_hold_hooks_starts_no_call_until_it_is_fixed() {
    let (model, gate) = held();
    let project = project(&model, json!([]));
    let daemon = project.serve(&[]);
    let under_way = daemon.submit("a", "go");
    model.wait_for_calls(1);
    project.write("workflows/new.yaml", "hooks: [{id: h, on: before_tool");
    reload(&project);
    gate.open();
    let queued = daemon.submit("b", "go");
    assert_eq!(queued["status"], "queued");
    let path = format!("/v1/runs/{}", id_of(&under_way));
    wait_until("the reply", || daemon.get(&path)["usage"]["output_tokens"] == 5);
    daemon.kill();

    assert_has(project.run(&["fire", "a", "go"]).expect(2).stderr, "new.yaml");
    let daemon = project.serve(&[]);
    assert_eq!((&daemon.get(&path)["status"], model.calls()), (&json!("running"), 1));
    project.write("workflows/new.yaml", "hooks: [{id: h, on: before_tool, action: deny}]");
    for run in [under_way, queued] {
        assert_has(output(&daemon.settled(&run)).clone(), "denied it");
    }
    assert_eq!(project.read("paid"), "");
}

#[test]
fn without_a_daemon_a_run_under_way_waits_for_a_broken_file_and_then_obeys_it() {
    let (model, gate) = held();
    let allow = answering("before_tool", &json!({"action": "allow"}));
    let project = project(&model, json!([allow])).env("RUST_LOG", "error");
    let fired = project.start(&["--json", "fire", "a", "go"]);
    model.wait_for_calls(1);
    project.write(HOOKS, "hooks: [");
    wait_until("the error", || fired.stderr().contains("no call starts"));
    gate.open();
    wait_until("the reply", || project.json(&["show", "last"], 0)["usage"]["output_tokens"] == 5);
    set_hooks(&project, json!([{"id": "h", "on": "before_tool", "action": "deny"}]));
    assert_has(output(&fired.finish().json()).clone(), "denied it");
    assert_eq!(project.read("paid"), "");
}

#[test]
fn without_a_daemon_an_approval_starts_no_call_while_a_file_is_broken() {
    let project =
        project(&Model::new(pay), json!([{"id": "h", "on": "before_tool", "action": "ask"}]));
    project.json(&["fire", "a", "go"], 3);
    project.write(HOOKS, "hooks: [");
    assert_has(project.run(&["approve", "last"]).expect(2).stderr, "hooks.yaml");
    assert_eq!(project.read("paid"), "");
}

#[test]
fn a_denied_reply_is_asked_for_afresh_when_the_goal_is_fired_again() {
    let model = Model::new(pay);
    let project = project(&model, json!([{"id": "h", "on": "after_model", "action": "deny"}]));
    failure(&project.fire("a", "go"), "HOOK_DENIED");
    set_hooks(&project, json!([]));
    assert_eq!(output(&project.fire("a", "go")), r#"{"sum":1}"#);
    assert_eq!(model.requests()[0].body, model.requests()[1].body);
}

#[test]
fn hooks_reach_the_planner_workers_adhoc_workers_delegates_and_synthesis() {
    let plan = json!([
        {"title": "one", "description": "hand on", "assignee": "w"},
        {"title": "two", "description": "alone", "tools": ["pay"]},
    ]);
    let model = Model::new(move |request| match request.user() {
        _ if request.is_planning() => Reply::text(&plan),
        "hand on" => call_then_report(
            request,
            &[("delegate_to_agent", json!({"agent": "d", "task": "help"}))],
        ),
        _ => Reply::text("done"),
    });
    let (all, chiefs) = (service(json!({"action": "allow"})), service(json!({"action": "allow"})));
    let project = Project::with_model(
        &model,
        &format!(
            "tools: [{PAY}]
agents:
  - {{id: chief, role: coordinator, provider: mock, model: m, workers: [w, d], coordinator: {{mode: team, adhoc_tools: [pay]}}}}
  - {{id: w, role: worker, tools: [delegate_to_agent]}}
  - {{id: d, role: worker}}"
        ),
    );
    set_hooks(
        &project,
        json!([{"id": "all", "on": "before_model", "url": all.url()}, {"id": "chiefs", "on": "after_model", "url": chiefs.url(), "agents": ["chief"]}]),
    );
    output(&project.fire("chief", "go"));
    let agents = |hook: &Model| {
        let mut agents: Vec<_> =
            hook.requests().into_iter().map(|request| request.body["agent"].clone()).collect();
        agents.sort_by_key(Value::to_string);
        agents
    };
    let adhoc = agents(&all)[0].as_str().unwrap().to_owned();
    assert_has(&*adhoc, "adhoc-");
    assert_eq!(agents(&all), [&adhoc, "chief", "chief", "d", "w", "w"]);
    assert_eq!(agents(&chiefs), [&adhoc, "chief", "chief"]);
    assert_eq!(model.calls(), 6);
}

#[test]
fn an_adhoc_worker_obeys_a_global_hook_uses_memory_and_resumes_mid_conversation() {
    let plan =
        json!([{"title": "t", "description": "settle", "tools": ["pay", "core_memory_append"]}]);
    let model = Model::new(move |request| match request.index {
        _ if request.is_planning() => Reply::text(&plan),
        _ if request.is_synthesis() => Reply::text("settled"),
        1 => Reply::calls(&[
            ("core_memory_append", json!({"label": "human", "content": "Likes tea."})),
            ("pay", json!({"sum": 1})),
        ]),
        2 => never(),
        _ => Reply::text("done"),
    });
    let project = Project::with_model(
        &model,
        &format!(
            "tools: [{PAY}]
hooks: [{{id: no-pay, on: before_tool, tools: [pay], action: deny}}]
agents:
  - id: chief
    role: coordinator
    provider: mock
    model: m
    memory: {{recall: {{passive_inject: false}}}}
    coordinator: {{adhoc_tools: [pay, core_memory_append]}}"
        ),
    );
    let daemon = project.serve(&[]);
    let run = daemon.submit("chief", "go");
    model.wait_for_calls(3);
    daemon.kill();
    let run = project.serve(&[]).settled(&run);
    assert_eq!(output(&run), "settled");
    assert_eq!(run["nodes"]["chief"]["tasks"][0]["assignee"], "adhoc-1");
    let requests = model.requests();
    assert_eq!((requests.len(), &requests[2].body), (5, &requests[3].body));
    assert_has(requests[3].said_by("tool")[1], "`no-pay` denied it");
    assert_eq!(project.read("paid"), "");
    for request in &requests[3..] {
        assert_eq!(request.system().matches("Likes tea.").count(), 1);
    }
}

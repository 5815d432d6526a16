//! Declared tools and `web_search`, and the rules that hold for every kind of tool.

use crate::providers::{PROVIDERS, SECRET, failure, fire_discreetly, output};
use crate::support::*;
use serde_json::{Value, json};

/// Makes `calls` in one turn, and answers with their results, a `|` between each two.
pub fn caller(calls: &[(&'static str, Value)]) -> Model {
    let calls = calls.to_vec();
    Model::new(move |request| match request.said_by("tool") {
        results if results.is_empty() => Reply::calls(&calls),
        results => Reply::text(results.join("|")),
    })
}

pub fn project(model: &Model, provider: &str, keys: &str, rest: &str) -> Project {
    Project::with_model(
        model,
        &format!("agents: [{{id: a, provider: {provider}, model: m, {keys}}}]\n{rest}"),
    )
}

#[track_caller]
fn results(run: &Value) -> Vec<&str> {
    output(run).as_str().unwrap().split('|').collect()
}

/// Makes the calls that its goal lists, and answers with their results as JSON. Like a provider, it
/// refuses a request that has not exactly one result for each call.
fn obey(request: &Request) -> Reply {
    let messages = request.messages().iter();
    let calls = messages.clone().filter_map(|message| message["tool_calls"].as_array()).flatten();
    let answered = messages.filter_map(|message| message.get("tool_call_id"));
    if !calls.map(|call| &call["id"]).eq(answered) {
        return Reply::error(400, "each call needs one result");
    }
    match request.said_by("tool") {
        results if results.is_empty() => {
            Reply::calls(&serde_json::from_str::<Vec<_>>(request.user()).unwrap())
        }
        results if results.contains(&"give up") => Reply::error(400, "giving up"),
        results => Reply::text(json!(results)),
    }
}

/// A project whose agent `a` has `keys`, and makes whichever calls its goal lists.
pub fn workshop(keys: &str, rest: &str) -> Project {
    project(&Model::new(obey), "mock", keys, rest)
}

/// A goal for a [`workshop`].
pub fn one_call(tool: &str, arguments: Value) -> String {
    json!([[tool, arguments]]).to_string()
}

/// The results that a [`workshop`]'s model was given.
#[track_caller]
pub fn answers(run: &Value) -> Vec<String> {
    serde_json::from_str(output(run).as_str().unwrap()).unwrap()
}

#[track_caller]
pub fn answer(project: &Project, tool: &str, arguments: Value) -> String {
    answers(&project.fire("a", &one_call(tool, arguments))).remove(0)
}

/// Makes the calls in one turn. A result must equal its text, or hold what follows a leading `…`.
#[track_caller]
pub fn assert_answers(project: &Project, rows: &[(&str, Value, &str)]) {
    let calls: Value = rows.iter().map(|(tool, arguments, _)| json!([tool, arguments])).collect();
    let results = answers(&project.fire("a", &calls.to_string()));
    assert_eq!(results.len(), rows.len());
    let wrong = rows.iter().zip(&results).filter(|((.., expected), result)| {
        !expected.strip_prefix('…').map_or(result == expected, |part| result.contains(part))
    });
    let wrong = wrong.map(|((tool, arguments, expected), result)| {
        format!("{tool} {arguments}: expected {expected:?}, got:\n{result:.1000}\n")
    });
    let wrong: String = wrong.collect();
    assert!(wrong.is_empty(), "{wrong}");
}

/// The call in `goal` must count and be held as the step `t` is.
#[track_caller]
pub fn kill_mid_call(project: &Project, goal: &str) {
    project.write("calls-t", "");
    project.hold("t");
    let firing = project.start(&["fire", "a", goal]);
    project.wait_for_calls("t", 1);
    firing.kill();
    project.release("t");
}

#[track_caller]
pub fn assert_waits(run: &Value, kind: &str) {
    assert_eq!(run["decisions"][0]["kind"], kind, "{run}");
}

#[test]
fn an_agent_is_offered_and_can_call_only_what_it_is_granted() {
    let tools = "tools:
  - {id: granted, description: Says yes., command: printf yes}
  - {id: barred, command: touch ran}
  - {id: other, command: touch ran}";
    for provider in PROVIDERS {
        let model =
            caller(&["granted", "barred", "other", "web_search"].map(|name| (name, json!({}))));
        let project = project(
            &model,
            provider,
            "tools: [granted, barred], disallowed_tools: [barred]",
            tools,
        );
        let run = project.fire("a", "go");
        assert_eq!(results(&run)[0], "yes");
        (1..4).for_each(|at| assert_has(results(&run)[at], "Error: there is no tool"));
        assert!(!project.path("ran").exists());
        let function = json!({"name": "granted", "description": "Says yes.", "parameters": {"type": "object", "properties": {}}});
        assert_eq!(
            model.requests()[0].body["tools"],
            json!([{"type": "function", "function": function}])
        );
    }
}

#[test]
fn arguments_are_checked_and_errors_go_back_to_the_model() {
    let tools = r#"tools:
  - {id: pay, parameters: {type: object, required: [sum], properties: {sum: {type: integer}}}, command: tee -a paid}
  - {id: say, command: [printf, "%s %s", "{{ args.word }}", "{{ goal }}"]}
  - {id: broken, command: "echo ran >> log; echo no funds >&2; exit 3"}"#;
    for provider in PROVIDERS {
        let model = caller(&[
            ("pay", json!({"sum": "ten"})),
            ("pay", json!({"sum": 10})),
            ("say", json!({"word": "$(x) y"})),
            ("say", json!({})),
            ("broken", json!({})),
        ]);
        let project = project(&model, provider, "tools: [pay, say, broken], retries: 2", tools);
        let run = project.fire("a", "go");
        let expected = ["do not fit", r#"{"sum":10}"#, "$(x) y go", "Error: ", "3: no funds"];
        expected.iter().enumerate().for_each(|(at, part)| assert_has(results(&run)[at], part));
        assert_eq!([project.read("paid"), project.read("log")], [r#"{"sum":10}"#, "ran\n"]);
    }
}

#[test]
fn arguments_that_are_not_json_are_an_error_and_are_not_sent_back() {
    let call = json!({"id": "x", "function": {"name": "t", "arguments": "{\"sum\": "}});
    let model = Model::new(move |request| match request.index {
        0 => Reply::json(200, json!({"choices": [{"message": {"tool_calls": [call]}}]})),
        _ => Reply::text(request.said_by("tool")[0]),
    });
    let run =
        project(&model, "mock", "tools: [t]", "tools: [{id: t, command: [cat]}]").fire("a", "go");
    assert_has(results(&run)[0], "not JSON");
    assert_eq!(model.requests()[1].messages()[1]["tool_calls"][0]["function"]["arguments"], "{}");
}

#[test]
fn idempotent_calls_run_together_and_one_that_changes_things_runs_alone_in_its_place() {
    let tools = "tools:
  - {id: meet, idempotent: true, command: [./meet, '{{ args.me }}', '{{ args.other }}']}
  - {id: change, command: [./change, '{{ args.me }}']}";
    let meet = |me, other| ("meet", json!({"me": me, "other": other}));
    let change = |me| ("change", json!({"me": me}));
    let model = caller(&[meet("p", "q"), meet("q", "p"), change("1"), change("2"), meet("r", "r")]);
    let project = project(&model, "mock", "tools: [meet, change]", tools);
    project.script(
        "meet",
        "touch $1; until [ -e $2 ]; do sleep 0.01; done; echo met >> log; printf $1",
    );
    project.script("change", "echo begin $1 >> log; sleep 0.05; echo end $1 >> log; printf $1");
    assert_eq!(output(&project.fire("a", "go")), "p|q|1|2|r");
    assert_eq!(project.read("log"), "met\nmet\nbegin 1\nend 1\nbegin 2\nend 2\nmet\n");
}

#[test]
fn each_call_has_its_own_idempotency_key() {
    let model = caller(&[("t", json!({})), ("t", json!({}))]);
    let tools = "tools: [{id: t, command: printf $LATTICE_IDEMPOTENCY_KEY}]";
    let run = project(&model, "mock", "tools: [t]", tools).fire("a", "go");
    assert_ne!(results(&run)[0], results(&run)[1]);
}

#[test]
fn a_secret_that_a_failing_tool_echoes_reaches_neither_the_model_nor_the_store() {
    let model = caller(&[("t", json!({}))]);
    let tools = format!(
        "tools: [{{id: t, command: 'echo bad $API_KEY >&2; exit 1', env: {{API_KEY: {SECRET}}}}}]"
    );
    fire_discreetly(&project(&model, "mock", "tools: [t]", &tools));
    assert_has(model.requests()[1].said_by("tool")[0], "bad [secret]");
}

fn searcher(provider: &str, engine: &Model) -> Project {
    let model = caller(&[("web_search", json!({"query": "tea & cake"}))]);
    let url = engine.url();
    let section = format!(
        "web_search: {{provider: {provider}, base_url: '{url}', api_key: '${{SEARCH_KEY}}'}}"
    );
    // A key that is read from a file often ends in a line break.
    project(&model, "mock", "tools: [web_search]", &section)
        .env("SEARCH_KEY", format!("{SECRET}\n"))
}

#[test]
fn web_search_speaks_to_each_engine_in_its_own_form() {
    let hits = |field: &str| json!({"results": [{"title": "Tea", "url": "https://tea.example.test", field: "A drink."}]});
    let (bearer, asked) =
        ("authorization: bearer", json!({"query": "tea & cake", "max_results": 8}));
    for (provider, answer, line, header, body) in [
        (
            "searxng",
            hits("content"),
            "get /search?q=tea+%26+cake&format=json ",
            bearer,
            Value::Null,
        ),
        ("tavily", hits("content"), "post /search ", bearer, asked),
        (
            "brave",
            json!({"web": hits("description")}),
            "get /res/v1/web/search?q=tea+%26+cake&count=8&text_decorations=false ",
            "x-subscription-token:",
            Value::Null,
        ),
    ] {
        let engine = Model::new(move |_| Reply::json(200, answer.clone()));
        let run = searcher(provider, &engine).fire("a", "go");
        assert_eq!(output(&run), "Tea\nhttps://tea.example.test\nA drink.");
        let request = &engine.requests()[0];
        assert_has(&*request.head, line);
        assert_has(&*request.head, &format!("{header} {SECRET}\r"));
        assert_eq!(request.body, body);
    }
}

#[test]
fn a_search_that_is_refused_or_finds_nothing_says_so() {
    let engine = Model::new(|_| Reply::error(403, &format!("not for {SECRET}")));
    let run = fire_discreetly(&searcher("searxng", &engine));
    assert_has(results(&run)[0], "HTTP 403");
    assert_has(results(&run)[0], "search.formats");

    let engine = Model::new(|_| Reply::json(200, json!({"type": "search"})));
    assert_eq!(output(&searcher("brave", &engine).fire("a", "go")), "No results.");
}

#[test]
fn unconfigured_web_search_is_a_warning_in_check_and_an_error_for_the_model() {
    let model = caller(&[("web_search", json!({"query": "tea"}))]);
    let project = project(&model, "mock", "tools: [web_search]", "");
    let checked = project.run(&["check"]).expect(0);
    assert_has(checked.stdout + &checked.stderr, "web_search");
    assert_has(results(&project.fire("a", "go"))[0], "Error: web_search is not configured");
}

#[test]
fn an_http_tool_sends_its_arguments_by_its_method_with_its_headers_and_a_key() {
    let arguments = json!({"q": "a & b", "n": 2});
    for (method, line, body) in [
        ("", "post /do?v=1 ", arguments.clone()),
        ("method: put", "put /do?v=1 ", arguments.clone()),
        ("method: GET", "get /do?v=1&q=a+%26+b&n=2 ", Value::Null),
    ] {
        let service = Model::new(|_| Reply::json(201, json!({"ok": true})));
        let url = service.url();
        let tools = format!(
            "tools: [{{id: t, http: {{url: '{url}/do?v=1', headers: {{X-Team: '${{TEAM}}'}}, {method}}}}}]"
        );
        let project = workshop("tools: [t]", &tools).env("TEAM", "blue");
        assert_eq!(answer(&project, "t", arguments.clone()), r#"{"ok":true}"#);
        let request = &service.requests()[0];
        for part in [line, "x-team: blue\r", "idempotency-key: "] {
            assert_has(&*request.head, part);
        }
        assert_eq!(request.body, body);
    }
}

#[test]
fn an_http_refusal_goes_to_the_model_but_a_lost_reply_waits_for_a_person() {
    let elsewhere = Model::new(|_| Reply::text(""));
    let location = format!("location: {}", elsewhere.url());
    let service = Model::new(move |request| {
        let status = request.body["status"].as_u64().unwrap() as u16;
        Reply::Raw(status, vec![location.clone()], vec!["no".into()])
    });
    let tools = format!("tools: [{{id: t, http: {{url: '{}'}}}}]", service.url());
    let project = workshop("tools: [t], retries: 2", &tools);
    for status in [307, 404, 500] {
        let result = answer(&project, "t", json!({"status": status}));
        assert_has(result, &format!("Error: HTTP {status}"));
    }
    for status in [502, 504] {
        let run = project.fire("a", &one_call("t", json!({"status": status})));
        assert_waits(&run, "unknown_outcome");
    }
    assert_eq!([service.calls(), elsewhere.calls()], [5, 0]);
}

/// Each kind of tool that can have a side effect, with a goal that has it run the step `t`.
fn each_kind(keys: &str, tool_keys: &str) -> Vec<(Project, String)> {
    let folder = std::sync::Arc::new(std::sync::OnceLock::new());
    let service = Model::new({
        let folder = folder.clone();
        move |_| {
            let mut step = std::process::Command::new("sh");
            step.args(["step", "t"]).current_dir(folder.get().unwrap());
            Reply::Raw(200, Vec::new(), vec![step.output().unwrap().stdout])
        }
    });
    let declared = |backing: &str| {
        let tools = format!("tools: [{{id: t, {backing}, {tool_keys}}}]");
        (workshop(&format!("tools: [t], {keys}"), &tools).with_steps(), one_call("t", json!({})))
    };
    let http = declared(&format!("http: {{url: '{}'}}", service.url()));
    folder.set(http.0.path("")).unwrap();
    let mut kinds = vec![declared("command: [./step, t]"), http];
    if tool_keys.is_empty() {
        let project = workshop(&format!("tools: [shell], cwd: ., {keys}"), "").with_steps();
        kinds.push((project, one_call("shell", json!({"command": "./step t"}))));
    }
    kinds
}

#[test]
fn a_call_cut_off_by_a_crash_is_made_again_only_when_a_person_says_so() {
    for (verdict, calls, result) in [("approve", 2, "t("), ("reject", 1, "Error: ")] {
        for (project, goal) in each_kind("", "") {
            kill_mid_call(&project, &goal);
            assert_waits(&project.fire("a", &goal), "unknown_outcome");
            assert_eq!(project.calls(["t"]), [1]);
            assert_has(answers(&project.json(&[verdict, "last"], 0)).remove(0), result);
            assert_eq!(project.calls(["t"]), [calls]);
        }
    }
}

#[test]
fn an_idempotent_call_cut_off_by_a_crash_is_made_again_unasked() {
    for (project, goal) in each_kind("", "idempotent: true") {
        kill_mid_call(&project, &goal);
        assert_has(answers(&project.fire("a", &goal)).remove(0), "t(");
        assert_eq!(project.calls(["t"]), [2]);
    }
}

#[test]
fn a_call_that_times_out_waits_for_a_person_and_still_gets_one_result() {
    for (project, goal) in each_kind("call_timeout: 1s, retries: 9", "") {
        project.write("calls-t", "");
        project.hold("t");
        assert_waits(&project.fire("a", &goal), "unknown_outcome");
        project.release("t");
        assert_has(answers(&project.json(&["reject", "last"], 0)).remove(0), "Error: ");
        assert!(project.calls(["t"])[0] <= 1);
    }
}

#[test]
fn a_cancelled_call_is_not_made_again_and_still_gets_one_result() {
    for (project, goal) in each_kind("", "") {
        project.write("calls-t", "");
        project.hold("t");
        let firing = project.start(&["fire", "a", &goal]);
        project.wait_for_calls("t", 1);
        firing.signal(rustix::process::Signal::INT);
        firing.finish();
        project.release("t");
        assert_waits(&project.fire("a", &goal), "unknown_outcome");
        assert_has(answers(&project.json(&["reject", "last"], 0)).remove(0), "Error: ");
        assert_eq!(project.calls(["t"]), [1]);
    }
}

#[test]
fn an_edited_step_that_changed_something_asks_before_it_starts_over() {
    let service = Model::new(|_| Reply::json(200, json!({})));
    let tools = format!(
        "tools: [{{id: stop, command: printf 'give up', idempotent: true}}, {{id: run, command: [cat]}}, {{id: post, http: {{url: '{}'}}}}]",
        service.url()
    );
    for (tool, arguments, asks) in [
        ("run", json!({}), true),
        ("post", json!({}), true),
        ("shell", json!({"command": "true"}), true),
        ("write_file", json!({"path": "f", "content": "b"}), true),
        ("edit_file", json!({"path": "f", "old": "a", "new": "b"}), true),
        ("read_file", json!({"path": "f"}), false),
    ] {
        let keys = "tools: [stop, run, post], tool_preset: full, system_prompt: first";
        let project = workshop(keys, &tools);
        project.write("workspace/f", "a");
        let goal = json!([[tool, arguments], ["stop", {}]]).to_string();
        failure(&project.fire("a", &goal), "PROVIDER_ERROR");
        let edited = project.read("workflows/main.yaml").replace("first", "second");
        project.write("workflows/main.yaml", edited);
        assert_eq!(project.fire("a", &goal)["decisions"][0]["kind"] == "redo", asks, "{tool}");
    }
}

#[test]
fn a_secret_is_scrubbed_whichever_tool_comes_upon_it() {
    let service = Model::new(|request| Reply::error(401, &format!("{} {SECRET}", request.head)));
    let url = service.url();
    let rest = format!(
        "tools: [{{id: t, http: {{url: '{url}', headers: {{Authorization: Bearer {SECRET}}}}}}}]
egress: {{mode: open, allow: ['{url}']}}"
    );
    for call in [
        ("t", json!({})),
        ("http_fetch", json!({"url": url})),
        ("read_file", json!({"path": "f"})),
        ("grep", json!({"pattern": "sk"})),
        ("shell", json!({"command": "cat f >&2; exit 1"})),
    ] {
        let model = caller(&[call]);
        let project = project(&model, "mock", "tools: [t, http_fetch], tool_preset: full", &rest);
        project.write("workspace/f", SECRET);
        assert_has(output(&fire_discreetly(&project)).clone(), "[secret]");
    }
}

#[test]
fn a_wrong_tool_server_or_egress_section_is_one_error_that_names_the_fault() {
    for (keys, rest, message) in [
        ("", "tools: [{id: t}]", "exactly one of `command`, `http`"),
        ("", "tools: [{id: t, command: x, http: {url: 'http://a.test'}}]", "exactly one of"),
        ("", "tools: [{id: t, http: {url: a.test}}]", "not an http://"),
        ("", "tools: [{id: t, http: {method: GET}}]", "missing key `url`"),
        ("", "tools: [{id: t, http: {url: 'http://a.test', method: SEND}}]", "unknown value"),
        ("", "tools: [{id: t, http: {url: 'http://a.test', headers: {a b: c}}}]", "header"),
        ("", "tools: [{id: t, http: {url: 'http://a.test'}, env: {A: b}}]", "no effect"),
        ("", "tools: [{id: t, command: x, parameters: {type: string}}]", "an object"),
        ("", "tools: [{id: shell, command: x}]", "built-in"),
        ("", "mcp_servers: [{command: x}]", "missing key `name`"),
        ("", "mcp_servers: [{name: s}]", "exactly one of `command`, `url`"),
        ("", "mcp_servers: [{name: s, transport: http, command: x}]", "needs `url`"),
        ("", "mcp_servers: [{name: s, command: x, headers: {A: b}}]", "no effect"),
        ("", "mcp_servers: [{name: grep, command: x}]", "built-in"),
        ("", "tools: [{id: s, command: x}]\nmcp_servers: [{name: s, command: x}]", "`s`"),
        ("", "web_search: {provider: brave}", "needs `api_key`"),
        ("", "egress: closed", "unknown value"),
        ("", "egress: {allow: ['ftp://a.test']}", "not an origin"),
        ("", "egress: {mode: offline, allow: ['https://a.test']}", "no effect"),
        ("tools: [s.read]", "", "unknown tool"),
        ("", "tools: [{id: t, http: {url: 'http://a.test/{{ args.id }}'}}]", "not a template"),
        (
            "",
            "tools: [{id: t, http: {url: 'http://a.test', headers: {A: '{{ goal }}'}}}]",
            "not a template",
        ),
        ("disallowed_tools: [shel]", "", "unknown tool"),
        ("tool_preset: all", "", "unknown value"),
        ("cwd: ''", "", "not a folder"),
    ] {
        let errors = workshop(keys, rest).run(&["--json", "check"]).json()["errors"].clone();
        assert_eq!(errors.as_array().unwrap().len(), 1, "{keys}{rest}: {errors}");
        assert_has(errors[0]["message"].clone(), message);
    }
}

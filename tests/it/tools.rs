//! Tools backed by commands, and `web_search`.

use crate::providers::{PROVIDERS, SECRET, fire_discreetly, output};
use crate::support::*;
use serde_json::{Value, json};

/// Makes `calls` in one turn, and answers with their results, a `|` between each two.
fn caller(calls: &[(&'static str, Value)]) -> Model {
    let calls = calls.to_vec();
    Model::new(move |request| match request.said_by("tool") {
        results if results.is_empty() => Reply::calls(&calls),
        results => Reply::text(results.join("|")),
    })
}

fn project(model: &Model, provider: &str, keys: &str, rest: &str) -> Project {
    Project::with_model(
        model,
        &format!("agents: [{{id: a, provider: {provider}, model: m, {keys}}}]\n{rest}"),
    )
}

#[track_caller]
fn results(run: &Value) -> Vec<&str> {
    output(run).as_str().unwrap().split('|').collect()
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

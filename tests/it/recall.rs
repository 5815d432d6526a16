//! Recall by meaning, and the commands and routes that show, search and forget.

use crate::memory::{append, call, each, last_chat, obey, tell, yaml};
use crate::providers::{SECRET, failure, output};
use crate::support::*;
use reqwest::Method;
use serde_json::{Value, json};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

const EMBEDDER: &str = "embedder: {provider: mock, model: e}";

fn texts(request: &Request) -> Vec<&str> {
    let input = request.body["input"].as_array().into_iter().flatten();
    input.map(|text| text.as_str().unwrap()).collect()
}

/// A dimension for each of three words, and `padding` more before them.
fn embed(request: &Request, padding: usize) -> Reply {
    let vectors = texts(request).into_iter().map(|text| {
        let counts = ["tea", "cat", "car"].map(|word| text.matches(word).count());
        [&vec![0; padding][..], &counts].concat()
    });
    let body = match request.head.split(' ').nth(1).unwrap() {
        "/api/embed" => json!({"embeddings": vectors.collect::<Vec<_>>()}),
        "/v1/embeddings" => {
            json!({"data": vectors.map(|vector| json!({"embedding": vector})).collect::<Value>()})
        }
        path => panic!("{path} is in neither protocol"),
    };
    Reply::json(200, body)
}

fn embed_or_obey(request: &Request) -> Reply {
    if texts(request).is_empty() { obey(request) } else { embed(request, 0) }
}

/// The agent's message then holds the run's input.
fn without_prompt(memory: &str) -> String {
    yaml(memory).replace("prompt: '{{ goal }}', ", "")
}

/// What was asked in each of the entries that `text` lists.
fn listed(text: &str) -> Vec<&str> {
    text.lines().filter_map(|line| Some(line.split_once(" Asked: ")?.1)).collect()
}

#[test]
fn recall_gives_the_top_k_above_min_score_best_first_asked_or_not() {
    for (provider, recall, expected) in [
        ("mock", "", &["tea", "tea cat", "tea cat car"][..]),
        ("ollama", "top_k: 2", &["tea", "tea cat"]),
        ("ollama", "min_score: 0.6", &["tea", "tea cat"]),
        ("mock", "min_score: 0.9", &["tea"]),
        ("mock", "passive_inject: false", &["tea", "tea cat", "tea cat car"]),
    ] {
        let model = Model::new(embed_or_obey);
        let memory = format!("embedder: {{provider: {provider}, model: e}}, recall: {{{recall}}}");
        let project = Project::with_model(&model, &yaml(&memory));
        let daemon = project.serve(&[]);
        for fact in ["tea cat", "tea", "car", "tea cat car"] {
            output(&daemon.fire("a", fact));
        }
        assert_eq!(listed(&call(&daemon, "recall_search", json!({"query": "tea"}))), expected);
        let unasked = if recall.contains("false") { &[] } else { expected };
        assert_eq!(listed(last_chat(&model).system()), unasked);
        assert_eq!(
            call(&daemon, "recall_search", json!({"query": "dog"})),
            "Nothing comes to mind."
        );
    }
}

#[test]
fn what_the_session_already_holds_takes_no_place_in_recall() {
    let model = Model::new(embed_or_obey);
    let memory = format!("{EMBEDDER}, session: '{{{{ input.t }}}}', recall: {{top_k: 1}}");
    let project = Project::with_model(&model, &yaml(&memory));
    let daemon = project.serve(&[]);
    for (thread, goal) in [(1, "tea cat"), (2, "tea"), (2, "more tea")] {
        output(&tell(&daemon, goal, json!({"t": thread})));
    }
    assert_eq!(listed(last_chat(&model).system()), ["tea cat"]);
}

#[test]
fn of_a_runs_input_the_prose_is_embedded_and_the_ids_are_not() {
    let model = Model::new(embed_or_obey);
    let project = Project::with_model(&model, &without_prompt(EMBEDDER));
    let daemon = project.serve(&[]);
    output(&tell(&daemon, "first", json!({"cat": "cat-1", "notes": ["green tea"]})));
    for (input, found) in [(json!({"cat": "cat-1"}), 0), (json!({"wish": "some tea"}), 1)] {
        output(&tell(&daemon, "next", input));
        assert_eq!(listed(last_chat(&model).system()).len(), found);
    }
}

#[test]
fn entries_are_embedded_again_when_the_embedder_changes_and_only_then() {
    let padding = Arc::new(AtomicUsize::new(0));
    let current = padding.clone();
    let model = Model::new(move |request| match texts(request).is_empty() {
        true => obey(request),
        false => embed(request, current.load(Ordering::SeqCst)),
    });
    let settings = |name| {
        yaml(&format!(
            "embedder: {{provider: mock, model: {name}}}, recall: {{passive_inject: false}}"
        ))
    };
    let project = Project::with_model(&model, &settings("e"));
    project.fire("a", "green tea");
    for (name, size, has_new_entry, times) in [
        ("e", 0, false, 1),
        ("e", 0, true, 1),
        ("f", 0, false, 2),
        ("f", 0, false, 2),
        ("f", 1, false, 3),
        ("f", 2, true, 4),
        ("f", 2, false, 4),
    ] {
        project.write("workflows/main.yaml", settings(name));
        padding.store(size, Ordering::SeqCst);
        if has_new_entry {
            project.fire("a", "car");
        }
        let found = project.json(&["memory", "search", "a", "tea"], 0);
        assert_eq!(each(&found["entries"], "asked"), json!(["green tea"]));
        assert_eq!(model.count(|request| texts(request).contains(&"green tea")), times);
    }
}

#[test]
fn a_slow_embedder_stalls_no_other_run_even_on_its_own_provider() {
    let gate = Gate::default();
    let held = gate.clone();
    let model = Model::new(move |request| {
        texts(request).iter().take(1).for_each(|_| held.wait());
        embed_or_obey(request)
    });
    let agents = "defaults: {provider: ollama, model: m}
agents: [{id: a, prompt: '{{ goal }}', memory: {scope: '{{ input.c }}', embedder: {provider: ollama, model: e}}}, {id: plain}]";
    let project = Project::with_model(&model, agents);
    let daemon = project.serve(&[]);
    // More memories than Ollama takes calls at once.
    for scope in 0..6 {
        output(&tell(&daemon, "tea", json!({"c": scope})));
    }
    let (_, waiting) = daemon.post("/v1/fire/a", json!({"goal": "tea?", "input": {"c": 0}}));
    wait_until("the query", || model.count(|request| texts(request) == ["tea?"]) == 1);
    assert_eq!(output(&daemon.fire("plain", "go")), "ok");
    assert_eq!(daemon.get("/v1/memory/a?scope=0")["count"], 1);
    gate.open();
    output(&daemon.settled(&waiting));
    assert_eq!(listed(last_chat(&model).system()), ["tea"]);
}

#[test]
fn a_broken_embedder_is_a_named_error_without_its_key() {
    let bodies = [
        (401, json!({"error": {"message": SECRET}})),
        (200, json!({"data": []})),
        (200, json!({"data": [{"embedding": []}]})),
        (200, json!({"data": [{"embedding": SECRET}]})),
    ];
    for (status, body) in bodies {
        let (model, lab) =
            (Model::new(obey), Model::new(move |_| Reply::json(status, body.clone())));
        let agents =
            yaml("embedder: {provider: lab, model: e}").replace("model: m", "model: m, retries: 0");
        let provider = format!(
            "providers: {{lab: {{kind: openai, base_url: '{}', api_key: {SECRET}}}}}",
            lab.url()
        );
        let project = Project::with_model(&model, &format!("{agents}\n{provider}"));
        output(&project.fire("a", "tea"));
        let run = project.fire("a", "tea?");
        assert_has(failure(&run, "MEMORY_UNAVAILABLE"), "cannot embed");
        let search = project.run(&["memory", "search", "a", "tea"]).expect(1);
        assert_has(&*search.stderr, "cannot embed");
        assert!(!format!("{run}{search:?}").contains(SECRET));
        assert_has(&*lab.requests()[0].head, SECRET);
    }
}

#[test]
fn the_command_lists_shows_searches_and_forgets_with_and_without_a_daemon() {
    for has_daemon in [false, true] {
        let model = Model::new(embed_or_obey);
        let project =
            Project::with_model(&model, &yaml(&format!("{EMBEDDER}, scope: '{{{{ input.c }}}}'")));
        let _daemon = has_daemon.then(|| project.serve(&[]));
        assert_has(project.run(&["memory"]).expect(0).stderr, "no agent remembers");
        let saves = append("human", "tall");
        for (scope, goal) in
            [("x&y", "tea\u{1b}[2J"), ("x&y", "tea cat"), ("x&y", &saves), ("z", "tea")]
        {
            project
                .run(&["fire", "a", goal, "--input", &json!({"c": scope}).to_string()])
                .expect(0);
        }
        let memory = |verb, rest: &[&str]| {
            project.run(&[&["memory", verb, "a", "--scope", "x&y"], rest].concat())
        };
        let found = || memory("search", &["tea", "--json"]).json()["entries"].clone();
        assert_eq!(
            project.run(&["memory"]).stdout,
            "a --scope \"x&y\"  (3 steps)\na --scope \"z\"  (1 step)\n"
        );
        let shown = memory("show", &[]).expect(0).stdout;
        assert_has(&*shown, "human (4 of 2000 characters)\ntall");
        assert_has(shown, "asked  tea\\u{1b}[2J");
        assert_eq!(each(&found(), "score"), json!([1.0, 0.707]));
        assert_eq!(memory("search", &["dog"]).stdout, "nothing comes to mind\n");

        let best = found()[0]["id"].as_str().unwrap().to_owned();
        memory("forget", &[]).expect(2);
        memory("forget", &["--entry", &best]).expect(0);
        assert_has(memory("forget", &["--entry", &best]).expect(2).stderr, "no entry");
        assert_eq!(each(&found(), "asked"), json!(["tea cat"]));
        memory("forget", &["--block", "human"]).expect(0);
        assert_has(memory("show", &[]).stdout, "human (0 of");
        memory("forget", &["--all"]).expect(0);
        assert_has(memory("show", &[]).expect(2).stderr, "remembers nothing");
        assert_eq!(each(&project.json(&["memory"], 0), "scope"), json!(["z"]));
        project.run(&["fire", "a", "tea", "--input", r#"{"c": "x&y"}"#]).expect(0);
        assert!(listed(last_chat(&model).system()).is_empty());
        assert_eq!(each(&found(), "asked"), json!(["tea"]));
        assert_eq!(project.json(&["runs"], 0).as_array().unwrap().len(), 5);
    }
}

#[test]
fn a_request_that_is_unclear_forgets_nothing() {
    let model = Model::new(embed_or_obey);
    let project = Project::with_model(&model, &yaml(&format!("{EMBEDDER}, session: one")));
    let daemon = project.serve(&[]);
    daemon.fire("a", "tea");
    let id = daemon.get("/v1/memory/a")["entries"][0]["id"].as_str().unwrap().to_owned();
    let delete = |path: &str| {
        daemon.request(Method::DELETE, &format!("/v1/memory/{path}")).send().unwrap().status()
    };
    for (path, status) in [
        ("a?entyr=1", 400),
        ("a?entry=", 400),
        ("a?query=tea", 400),
        (&format!("a?entry={id}&block=human"), 400),
        ("a?block=", 404),
        ("a?scope=other", 404),
        ("b", 404),
    ] {
        assert_eq!(delete(path), status, "{path}");
    }
    assert_eq!(daemon.get("/v1/memory"), json!([{"agent": "a", "scope": "", "entries": 1}]));
    assert_eq!(delete(&format!("a?entry={id}")), 200);
    daemon.fire("a", "car");
    assert_eq!(last_chat(&model).said_by("user"), ["car"], "it has left its session too");
}

#[cfg(feature = "embedder")]
#[test]
fn the_real_embedder_recalls_by_meaning_and_never_from_another_scope() {
    let model = Model::new(obey);
    let project =
        Project::with_model(&model, &without_prompt("scope: '{{ input.c }}', recall: {top_k: 1}"))
            .env("LATTICE_MODELS", concat!(env!("CARGO_TARGET_TMPDIR"), "/models"));
    let project = std::env::vars()
        .filter(|(name, _)| name.starts_with("SSL_CERT_") || name == "HF_ENDPOINT")
        .fold(project, |project, (name, value)| project.env(&name, value));
    let daemon = project.serve(&[]);
    let recalled = |scope, goal| {
        let body = json!({"goal": goal, "input": {"c": scope}});
        let request = daemon.request(Method::POST, "/v1/fire/a?wait=true").json(&body);
        // The first may have to download the model.
        output(&Daemon::send(request.timeout(20 * PATIENCE)).1);
        listed(last_chat(&model).system()).concat()
    };
    let (allergy, vehicle) = ("I am allergic to peanuts.", "My car is a blue Volvo.");
    for (scope, fact) in [
        ("x", allergy),
        ("x", vehicle),
        ("x", "We meet on Tuesdays."),
        ("y", "We meet on Fridays."),
    ] {
        recalled(scope, fact);
    }
    for (question, fact) in
        [("Which foods must be avoided?", allergy), ("What vehicle do they drive?", vehicle)]
    {
        assert_has(recalled("x", question), fact);
        assert!(!recalled("y", question).contains(fact));
    }
}

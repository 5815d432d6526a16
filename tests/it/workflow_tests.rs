//! `lattice test`.

use crate::support::*;
use serde_json::json;

const PAIR: &str = "defaults: {provider: ollama, model: m}
agents:
  - {id: a}
  - {id: b, depends_on: [a], emits: [done]}
";

fn with_tests(yaml: &str, tests: &str) -> Project {
    let project = Project::new(yaml);
    project.write("workflows/main.test.yaml", tests);
    project
}

#[test]
fn the_manual_s_tests_pass_and_print_what_it_shows() {
    let page = include_str!("../../docs/testing.md");
    let block = |kind: &str, nth| page.split(kind).nth(nth).unwrap().split_once("```").unwrap().0;
    let project = Project::new(block("```yaml\n", 1));
    project.write("workflows/digest.test.yaml", block("```yaml\n", 2));
    let printed = project.run(&["test", "--crash"]).expect(0).stdout;
    assert_has(&*printed, block("```text\n", 1));
    assert_has(printed, "2 tests: 2 passed, 0 failed");
    assert_has(project.run(&["test", "nothing is"]).expect(0).stdout, "1 test: 1 passed");
    assert_has(project.run(&["test", "no such"]).expect(2).stderr, "no test's name or path holds");
}

#[test]
fn nothing_real_is_called_and_no_credential_or_store_is_needed() {
    let model = Model::new(|_| Reply::text("real"));
    let yaml = format!(
        "providers: {{paid: {{kind: openai, base_url: '{}', api_key: '${{UNSET_KEY}}'}}}}
tools: [{{id: pay, command: [./step, pay]}}]
hooks: [{{id: guard, on: before_tool, command: [./step, guard]}}]
agents:
  - {{id: a, provider: paid, model: m, tools: [pay]}}
  - {{id: b, depends_on: [a], command: [./step, b]}}",
        model.url()
    );
    let tests = "\u{feff}tests:\r
  - {name: t, fire: a, goal: go, replies: {a: [{tool: pay, result: 007}, paid], b: 1.50},\r
     expect: {output: '1.50', nodes: {a: {conversation: {contains: '007'}}}}}\r\n";
    let project = with_tests(&yaml, tests).with_steps();
    project.run(&["test", "--crash"]).expect(0);
    assert_eq!((model.calls(), project.calls(["pay", "guard", "b"])), (0, [0; 3]));
    assert!(!project.path(".lattice").exists());
}

#[test]
fn a_failed_expectation_shows_its_place_and_the_difference() {
    let tests = r#"tests:
  - name: wrong
    fire: a
    goal: go
    replies: {a: {json: {n: 1, m: 2}}, b: "one\ntwo\nthree\e[2J"}
    expect:
      output: "one\n2\nthree\e[2J"
      nodes:
        a: {output: {has: {n: 2}}}
        b: {prompt: {contains: absent, lacks: go, matches: "^x"}}
        c: completed
      emits: []
"#;
    let project = with_tests(PAIR, tests);
    let printed = project.run(&["test"]).expect(1).stdout;
    for part in [
        "FAILED workflows/main.test.yaml: wrong",
        "the output of the run differs\n  --> workflows/main.test.yaml:7:15",
        "(- expected, + actual)\n    one\n  - 2\n  + two\n    three\\u{1b}[2J",
        "-   \"n\": 2\n  +   \"n\": 1\n    }",
        "the prompt of `b` does not contain \"absent\"",
        "the prompt of `b` contains \"go\"",
        "does not match \"^x\"",
        "it is:\n  | go",
        "the run had no step `c`",
        "+   \"done\"",
    ] {
        assert_has(&*printed, part);
    }
    let report = project.json(&["test"], 1);
    assert_eq!(
        (&report["failed"], &report["tests"][0]["failures"][0]["line"]),
        (&json!(1), &json!(7))
    );
}

#[test]
fn a_script_that_is_too_short_or_too_long_fails() {
    let tests = "tests:
  - {name: short, fire: a, goal: go, replies: {a: one}}
  - {name: long, fire: a, goal: go, replies: {a: [one, two], b: three, bb: four}}
  - {name: unasked, fire: a, goal: go, replies: {a: {error: PROVIDER_AUTH}}}";
    let printed = with_tests(PAIR, tests).run(&["test"]).expect(1).stdout;
    for part in [
        "there is no reply left for `b`, whose model is asked: go ## a one",
        "the run used 1 of the 2 under `replies.a`",
        "no step has this name; did you mean `b`?",
        "- completed\n  + failed\n  PROVIDER_AUTH",
        "0 passed, 3 failed",
    ] {
        assert_has(&*printed, part);
    }
}

#[test]
fn every_error_in_a_test_file_is_reported_with_its_line_and_column() {
    let tests = "tests:
  - name: t
    fire: a
    goal: go
    replys: {}
    expect: {output: {contians: x}}
  - {name: t, fire: aa, replies: {a: {error: PROVIDER_AUHT}}, hooks: {h: allow}}
  - {name: u, fire: a, goal: go, replies: {a: {text: x, error: y}}}
";
    let project = with_tests(PAIR, tests);
    let printed = project.run(&["test"]).expect(2).stderr;
    for part in [
        "unknown key `replys`\n  --> workflows/main.test.yaml:5:5",
        "unknown key `contians`\n  --> workflows/main.test.yaml:6:23",
        "did you mean `contains`?",
        "two tests have this name",
        "unknown target `aa`\n  --> workflows/main.test.yaml:7:21",
        "did you mean `PROVIDER_AUTH`?",
        "unknown hook `h`",
        "this test has no goal",
        "a reply must be one thing\n  --> workflows/main.test.yaml:8:47",
    ] {
        assert_has(&*printed, part);
    }
    project.run(&["check"]).expect(0);
    assert_has(Project::new(PAIR).run(&["test"]).expect(2).stderr, "there are no tests");
}

#[test]
fn crash_names_each_step_that_would_need_a_person_and_no_other() {
    let test = "tests: [{name: t, fire: a, goal: go, replies: {a: x, b: y, c: z}, expect: {}}]";
    let report = with_tests(CHAIN, test).json(&["test", "--crash"], 0);
    let steps = report["tests"][0]["questions"].as_array().unwrap().iter().map(|it| &it["step"]);
    assert_eq!(steps.collect::<Vec<_>>(), ["a", "c"]);
    let strict = with_tests(CHAIN, &test.replace("{}", "{unattended: true}"));
    assert_has(strict.run(&["test", "--crash"]).expect(1).stdout, "`c` would need a person");
}

#[test]
fn crash_reports_an_outcome_that_it_changes() {
    let yaml = format!("{PAIR}workflows: [{{id: w, entry_point: a, budget: {{model_calls: 2}}}}]");
    let project = with_tests(&yaml, "tests: [{name: t, fire: w, goal: go, replies: {a: x, b: y}}]");
    project.run(&["test"]).expect(0);
    let printed = project.run(&["test", "--crash"]).expect(1).stdout;
    assert_has(&*printed, "during `a`, changes the outcome");
    assert_has(&*printed, "- status: completed");
    assert_has(printed, "+ error: BUDGET_EXCEEDED");
}

#[test]
fn events_loops_inner_workflows_and_questions_run_on_the_virtual_clock() {
    let yaml = "defaults: {provider: ollama, model: m}
agents:
  - {id: paid, wait_for: {event: paid, match: {order: '{{ input.order }}'}, timeout: 7d}}
  - {id: each, depends_on: [paid], for_each: deps.paid.parts, workflow: packing}
  - {id: packer, tools: [ask_human]}
workflows: [{id: packing, entry_point: packer}]";
    let tests = "tests:
  - name: paid
    fire: paid
    input: {order: 7}
    events:
      - {event: paid, payload: {order: 8, parts: []}}
      - {event: paid, payload: {order: 7, parts: [x, y]}, after: 3d}
    replies:
      each/2/packer: [{tool: ask_human, arguments: {question: 'Which box?'}}, big]
      packer: small
    decisions: {packer: {answer: the big one, after: 1h}}
    expect:
      output: [small, big]
      elapsed: 3d 1h
      nodes: {each/2/packer: {conversation: {contains: the big one}}}
  - {name: unpaid, fire: paid, input: {order: 7}, expect: {error: TIMEOUT, elapsed: 7d}}
  - {name: waits, fire: paid, input: {order: 7}, expect: {status: waiting, nodes: {paid: waiting}}}";
    with_tests(yaml, tests).run(&["test", "--crash"]).expect(0);
}

/// The test that is recorded from the last run, which must pass with no warning.
#[track_caller]
fn recorded(project: &Project) -> String {
    let Finished { stdout, stderr, .. } = project.run(&["test", "--record", "last"]).expect(0);
    assert_eq!(stderr, "", "{stdout}");
    project.write("workflows/recorded.test.yaml", &stdout);
    project.run(&["test", "--crash"]).expect(0);
    stdout
}

#[test]
fn a_recorded_run_passes_as_a_test_and_fails_once_the_workflow_differs() {
    let awkward = "no\n  key: [007, 'a'] # \u{1b} \n\n";
    let model = Model::new(move |request| match request.said_by("tool").len() {
        _ if request.is_planning() => Reply::text(json!([
            {"title": "one", "description": "first", "assignee": "w"},
            {"title": "two", "description": "second", "assignee": "w"},
        ])),
        _ if request.is_synthesis() => Reply::text(awkward),
        0 if request.user().contains("second") => Reply::calls(&[("pay", json!({"sum": 2}))]),
        _ => Reply::text(request.user().len()),
    });
    let yaml = "defaults: {provider: mock, model: m}
tools: [{id: pay, command: [./step, pay], approval: true}]
agents:
  - {id: chief, role: coordinator, workers: [w], coordinator: {mode: team}}
  - {id: w, role: worker, tools: [pay]}
  - {id: paid, depends_on: [chief], wait_for: {event: paid}}
  - {id: each, depends_on: [paid, chief], for_each: deps.paid.parts, command: [./step, each], approval: true}
workflows: [{id: all, entry_point: chief, output: '{{ deps.chief }}{{ deps.each | length }}'}]";
    let project = Project::with_model(&model, yaml).with_steps();
    project.run(&["fire", "all", "go"]).expect(3);
    assert_has(recorded(&project), "status: waiting");
    project.run(&["approve", "last"]).expect(3);
    project.run(&["emit", "paid", r#"{"parts": [1, 2]}"#]).expect(0);
    project.run(&["approve", "last"]).expect(0);
    let test = recorded(&project);
    assert_has(&*test, "tool: pay");
    project.run(&["rerun", "last"]).expect(0);
    assert_eq!(recorded(&project), test);
    project.write("workflows/main.yaml", yaml.replace("| length", "| first"));
    assert_has(project.run(&["test"]).expect(1).stdout, "the output of the run differs");
    assert_has(
        project.run(&["test", "--record", "last"]).expect(0).stderr,
        "does not pass as it stands",
    );
}

#[test]
fn a_failed_run_is_recorded_with_its_error() {
    let project = Project::new(CHAIN).with_steps();
    project.spoil("b");
    project.run(&["fire", "a", "go"]).expect(1);
    assert_has(recorded(&project), "error: COMMAND_FAILED");
}

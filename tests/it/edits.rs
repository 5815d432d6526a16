//! What counts as an edit between two fires, and what a value means on its way to a step.

use crate::support::*;
use serde_json::{Value, json};

fn is_asked_to_redo(run: &Value) -> bool {
    run["status"] == "waiting" && run["decisions"][0]["kind"] == "redo"
}

#[test]
fn a_task_that_an_edit_moved_does_not_repeat_its_side_effect_unasked() {
    let project =
        Project::new("agents: [{id: chief, role: coordinator, htn_methods_file: m.yaml}]");
    let methods = |subtasks: &str| {
        project.write(
            "m.yaml",
            format!("methods: [{{task: t, goal: go, ordered: true, subtasks: [{subtasks}]}}]"),
        )
    };
    methods("{command: echo paid >> ledger}, {command: exit 1}");
    assert_eq!(project.fire("chief", "go")["status"], "partial");
    methods(
        "{command: echo ready, idempotent: true}, {command: echo paid  >> ledger}, {command: exit 0}",
    );
    assert!(is_asked_to_redo(&project.fire("chief", "go")));
    assert_eq!(project.read("ledger"), "paid\n");
}

#[test]
fn a_renamed_node_asks_but_one_that_had_only_not_started_does_not() {
    let nodes = |pay: &str, gate: &str| {
        format!(
            "agents: [{{id: {pay}, command: echo paid >> ledger}}, {{id: gate, command: {gate}}}, {{id: mail, depends_on: gate, command: echo sent >> mail}}]\nworkflows: [{{id: w, agents: [{pay}, gate, mail]}}]"
        )
    };
    let project = Project::new(&nodes("pay", "exit 1"));
    assert_eq!(project.fire("w", "go")["status"], "failed");
    project.write("workflows/main.yaml", nodes("charge", "exit 0"));
    let run = project.fire("w", "go");
    assert!(is_asked_to_redo(&run), "{run}");
    assert_eq!((project.read("ledger"), project.read("mail")), ("paid\n".into(), "sent\n".into()));
}

#[test]
fn a_step_is_redone_when_its_address_changes_but_not_when_its_password_does() {
    let nodes = |url: &str| {
        format!(
            "agents: [{{id: a, idempotent: true, command: echo x >> log, env: {{DB: '{url}'}}}}, {{id: b, depends_on: a, command: exit 1}}]"
        )
    };
    let project = Project::new("");
    for (url, runs) in [
        ("db://u:first-password@staging/d", 1),
        ("db://u:other-password@staging/d", 1),
        ("db://u:other-password@prod/d", 2),
    ] {
        project.write("workflows/main.yaml", nodes(url));
        project.fire("a", "go");
        assert_eq!(project.read("log").lines().count(), runs, "{url}");
    }
}

#[test]
fn a_cut_off_run_that_was_too_old_to_resume_is_not_resumed_by_a_later_daemon() {
    let project = Project::new(
        "agents: [{id: a, idempotent: true, command: 'test -e began || { touch began; sleep 60; }'}]\nworkflows: [{id: w, entry_point: a, resume_within: 0s}]",
    );
    let first = project.start(&["fire", "w", "go"]);
    wait_until("the step to begin", || project.path("began").exists());
    first.kill();
    assert_eq!(project.fire("w", "go")["status"], "completed");
    let runs = project.serve(&[]).runs();
    assert_eq!((runs.len(), &runs[1]["error"]["code"]), (2, &json!("INTERRUPTED")));
}

#[test]
fn everyday_words_in_settings_are_not_scrubbed_and_the_usual_keys_are() {
    let project = Project::new(
        r#"agents: [{id: a, command: 'echo postgres created_at $DB $DB_PASS $OPENAI_API_KEY',
                     env: {DB: 'postgres://postgres:postgres@db/x', SORT_KEY: created_at, DB_PASS: typed-in-here}}]"#,
    );
    let run = project.env("OPENAI_API_KEY", "sk-from-the-environment").fire("a", "go");
    assert_eq!(
        run["output"],
        "postgres created_at postgres://postgres[secret]db/x [secret] [secret]\n"
    );
}

#[test]
fn a_structured_value_is_written_into_a_template_as_json() {
    let project = Project::new(
        "agents: [{id: a, command: [cat], prompt: '{{ input }} {{ input.on }} {{ input.off }} {{ input.name }}'}]",
    );
    let run = project.run(&[
        "fire",
        "a",
        "go",
        "--input",
        r#"{"on": true, "off": null, "name": "it's", "list": [1]}"#,
    ]);
    assert_eq!(
        run.expect(0).stdout,
        "{\"on\":true,\"off\":null,\"name\":\"it's\",\"list\":[1]} true null it's\n"
    );
}

#[test]
fn no_json_is_picked_out_of_a_commands_other_output() {
    let project = Project::new(
        "agents: [{id: a, command: 'echo \"warning [1]\"', output_schema: {type: array}}]",
    );
    assert_eq!(project.fire("a", "go")["error"]["code"], "OUTPUT_INVALID");
}

#[test]
fn a_script_beside_its_file_is_found_and_a_mere_word_is_left_alone() {
    let project = Project::new("");
    project.script("workflows/it's here/s.sh", "echo ran");
    for (command, output) in [
        ("./s.sh", "ran\n"),
        ("sh s.sh | cat", "ran\n"),
        ("[./s.sh]", "ran\n"),
        ("[sh, s.sh]", "ran\n"),
        ("[echo, s.sh]", "s.sh\n"),
    ] {
        project
            .write("workflows/it's here/a.yaml", format!("agents:\n- id: a\n  command: {command}"));
        assert_eq!(project.fire("a", "go")["output"], output, "{command}");
    }
}

#[test]
fn check_names_an_unknown_filter_but_not_a_bar_in_text() {
    let project = Project::new(
        "agents: [{id: a, command: [cat], prompt: '{{ goal | uper }} | plain {{ \"a|b\" | upper }}'}]",
    );
    let checked = project.run(&["check"]).expect(2);
    assert_has(checked.stderr, "unknown filter `uper`");
    assert_has(checked.stdout, "1 error");
}

#[test]
fn a_reply_over_per_call_fails_until_the_limit_is_raised() {
    let model = Model::new(|_| Reply::text("ok"));
    let agent = |limit: u32| {
        format!(
            "agents: [{{id: a, provider: mock, model: m, token_budget: {{per_call: {limit}}}}}]"
        )
    };
    let project = Project::with_model(&model, "");
    for (limit, status) in [(12, "failed"), (12, "failed"), (15, "completed")] {
        project.write("workflows/main.yaml", agent(limit));
        assert_eq!(project.fire("a", "go")["status"], status);
    }
    assert_eq!(model.calls(), 1);
}

#[test]
fn a_wait_that_one_account_was_told_does_not_bind_the_next() {
    let model = Model::new(|request| match request.head.contains("first-key") {
        true => Reply::Raw(429, vec!["retry-after: 86400".into()], Vec::new()),
        false => Reply::text("ok"),
    });
    let files = |key: &str| {
        format!(
            "providers: {{p: {{kind: openai, base_url: '{}', api_key: {key}}}}}\nagents: [{{id: a, provider: p, model: m}}]",
            model.url()
        )
    };
    let project = Project::new(&files("first-key"));
    let daemon = project.serve(&[]);
    daemon.submit("a", "one");
    wait_until("the wait to be shown", || daemon.runs()[0]["nodes"]["a"]["retry_at"].is_string());
    project.write("workflows/main.yaml", files("second-key"));
    assert_eq!(project.fire("a", "two")["output"], "ok");
}

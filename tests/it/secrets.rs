//! What counts as a secret, and what an agent can do with one that it is not shown.

use crate::providers::output;
use crate::support::*;
use crate::tools::{answer, assert_answers, workshop};
use serde_json::json;

#[test]
fn every_secret_of_an_address_or_a_header_is_scrubbed_when_it_is_echoed() {
    let server = Model::new(|_| Reply::json(401, json!("first-value second-value")));
    for (query, header) in [
        ("", "Authorization: 'bearer ${ONE}', X-Auth: 'ApiKey second-value'"),
        ("?appid=${UNSET_API_KEY:-first-value}", "X-Shop: 'id=${UNSET_TOKEN:-second-value};'"),
        ("?key=${ONE}&token=${TWO}", ""),
    ] {
        let http = format!("url: '{}/{query}', headers: {{{header}}}", server.url());
        let project = workshop("tools: [t]", &format!("tools: [{{id: t, http: {{{http}}}}}]"));
        let project = project.env("ONE", "first-value").env("TWO", "second-value");
        assert_has(answer(&project, "t", json!({})), "[secret] [secret]");
    }
}

#[test]
fn an_inherited_variable_is_secret_by_the_words_of_its_name() {
    let secret = "X_API_KEY_PROD X_TOKEN_2 X_TOKEN2 X_SECRET_VALUE X_PWD X_AUTH DB_PASS_PROD APIKEY VAULT_SECRET_ID";
    let plain = "MAX_TOKENS SORT_KEY TOKEN_LIMIT X_KEY_FILE X_SECRET_PATH X_AUTH_URL SSH_AUTH_SOCK GIT_AUTHOR KEYBOARD";
    let names: Vec<_> = secret.split(' ').chain(plain.split(' ')).collect();
    let yaml = format!("agents: [{{id: a, command: 'echo ${} $PWD $DB_URL'}}]", names.join(" $"));
    let mut project = Project::new(&yaml).env("DB_URL", "pg://me:open-sesame@db");
    let mut expected = String::new();
    for (at, name) in names.iter().enumerate() {
        let value = format!("value-{at:02}");
        expected += if at < secret.split(' ').count() { "[secret]" } else { &value };
        expected += " ";
        project = project.env(name, value);
    }
    let home = project.path("").canonicalize().unwrap().display().to_string();
    let run = project.env("PWD", &home).env("OLDPWD", &home).fire("a", "go");
    assert_eq!(
        output(&run).as_str().unwrap().trim(),
        format!("{expected}{home} pg://me:[secret]@db")
    );
}

#[test]
fn a_diagnostic_stars_out_a_value_under_any_secret_name() {
    let project =
        Project::new("agents: [{id: a, command: cat, env: {X_KEY_PROD: open-sesame}, oops: 1}]");
    let checked = project.run(&["check"]).expect(2);
    assert_has(checked.stdout + &checked.stderr, "X_KEY_PROD: ***********}");
}

#[test]
fn the_mark_of_a_secret_is_not_written_over_the_secret() {
    let project = workshop("tool_preset: readwrite", "").env("SHOP_TOKEN", "open-sesame");
    project.write("workspace/env", "KEY=open-sesame\nN=1\n");
    let edit = |old: &str, new: &str| json!({"path": "env", "old": old, "new": new});
    assert_answers(
        &project,
        &[
            ("read_file", json!({"path": "env"}), "KEY=[secret]\nN=1\n"),
            (
                "write_file",
                json!({"path": "env", "content": "KEY=[secret]\nN=2\n"}),
                "…would destroy",
            ),
            ("edit_file", edit("[secret]\nN=1", "[secret]\nN=2"), "…would destroy"),
            ("edit_file", edit("N=1", "N=3"), "Edited env."),
            ("write_file", json!({"path": "notes", "content": "[secret]"}), "Wrote notes."),
        ],
    );
    assert_eq!(project.read("workspace/env"), "KEY=open-sesame\nN=3\n");
}

#[test]
fn a_secret_that_a_person_types_reaches_the_agent_but_no_recorded_test_answer_or_log() {
    const KEY: &str = "sesame-\"key\"-of-the-shop";
    let project = Project::new(
        "providers: {shop: {kind: openai, base_url: 'http://127.0.0.1:1', api_key: '${ONE}'}}
agents:
  - {id: a, command: [tee, given], prompt: '{{ goal }}'}
  - {id: b, depends_on: [a], for_each: input.items, workflow: inner}
  - {id: c, command: cat, approval: true}
workflows: [{id: inner, entry_point: c}]",
    );
    let project = project.env("ONE", KEY).env("LATTICE_TOKEN", "sesame-token");
    // A test's name, and the item that a decision quotes, are cut in the middle of a secret.
    let goal = format!("{} {KEY}", "x".repeat(48));
    let item = format!("sesame-token {} sesame-token", "x".repeat(35));
    let input = json!({"items": [item], "key": KEY, "sesame-token": 1}).to_string();
    for has_daemon in [false, true] {
        let daemon = has_daemon.then(|| project.serve(&[]));
        project.run(&["fire", "a", &goal, "--input", &input, "--fresh"]).expect(3);
        assert_has(project.read("given"), KEY);
        let run = project.json(&["reject", "last", "--answer", &format!("{KEY} sesame-token")], 1);
        assert_has(run["error"]["message"].clone(), "[secret] [secret]");
        let test = project.run(&["test", "--record", "last"]).expect(0);
        assert!(
            !test.stdout.contains("sesame") && test.stderr.is_empty(),
            "{}{}",
            test.stdout,
            test.stderr
        );
        if let Some(daemon) = daemon {
            wait_until("the run's end in the log", || {
                daemon.process.stderr().contains("rejected it")
            });
            assert_has(daemon.process.stderr(), &format!("[secret] {} …", "x".repeat(35)));
            assert!(!daemon.process.stderr().contains("sesame"));
        }
    }
}

//! The project folder: what its files mean.

use crate::support::*;
use serde_json::json;
use std::os::unix::fs::PermissionsExt;

#[test]
fn yaml_means_what_its_writer_meant() {
    let plain = "agents:\n- id: a\n  command: [echo, hi]\n";
    let utf16: Vec<u8> =
        format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (yaml, target) in [
        (format!("\u{feff}{plain}").as_bytes(), "a"),
        (&utf16, "a"),
        (b"agents:\r\n- id: a\r\n  command: |\r\n    echo hi\r\n", "a"),
        (b"x-base: &base {id: b, command: echo hi}\nagents: [{<<: *base, id: a}, *base]", "a"),
        (
            format!("---\n---\nworkflows: [{{id: w, entry_point: a}}]\n---\n{plain}...\n")
                .as_bytes(),
            "w",
        ),
        (format!("{plain}  depends_on:\n  env:\ntools:\nproviders:\ndefaults:\n").as_bytes(), "a"),
        (b"agents: [{id: no, command: echo hi}]", "no"),
        (b"agents: [{id: 007, command: echo hi}]", "007"),
        (format!("{plain}- {{id: b, depends_on: a, command: cat}}").as_bytes(), "a"),
    ] {
        let project = Project::new("");
        project.write("workflows/deep/er/FLOW.YML", yaml);
        assert_eq!(
            project.fire(target, "go")["output"],
            "hi\n",
            "{}",
            String::from_utf8_lossy(yaml)
        );
    }
}

#[test]
fn an_argument_keeps_its_spelling_whatever_type_it_looks_like() {
    let words = ["007", "1.10", "0x10", "~", "null", "1e999", ".inf", "nan", "1e3", "yes", "True"];
    let project =
        Project::new(&format!("agents: [{{id: a, command: [echo, {}]}}]", words.join(", ")));
    assert_eq!(project.fire("a", "go")["output"], words.join(" ") + "\n");
}

#[test]
fn hidden_backup_and_test_files_are_not_config() {
    let project = Project::new("agents: [{id: a, command: cat}]");
    for name in
        [".x.yaml", "main.yaml~", "#main.yaml#", "main.yaml.bak", ".git/x.yaml", "a.test.yaml"]
    {
        project.write(&format!("workflows/{name}"), "[");
    }
    assert_has(project.run(&["check"]).expect(0).stdout, "1 agent,");
}

#[test]
fn defaults_reach_only_the_agents_of_their_file_that_they_apply_to() {
    let model = Model::new(|request| Reply::text(request.body["model"].as_str().unwrap()));
    let project = Project::with_model(
        &model,
        "agents: [{id: a}, {id: b, model: 3.10}, {id: c, command: cat}]\n---\ndefaults: {provider: mock, model: 3.5}",
    );
    for (target, output) in [("a", "3.5"), ("b", "3.10"), ("c", "go")] {
        assert_eq!(project.fire(target, "go")["output"], output);
    }
    project.write("workflows/other.yaml", "agents: [{id: d}]");
    assert_has(project.run(&["check"]).expect(2).stderr, "nothing backs the agent `d`");
}

#[test]
fn variables_are_expanded_after_parsing_and_only_in_connection_settings() {
    let project = Project::new(
        r#"
agents:
- id: a
  env: {A: "${SET}", B: "${UNSET:-usual}"}
  prompt: ${SET}
  command: [sh, -c, 'echo "$A|$B|$0|$(cat)"', "${SET}"]
"#,
    )
    .env("SET", "x: [y");
    assert_eq!(project.fire("a", "go")["output"], "x: [y|usual|${SET}|${SET}\n");
}

#[test]
fn an_unset_variable_warns_and_refuses_only_the_fire_that_needs_it() {
    let project = Project::new(
        "agents: [{id: a, command: cat, env: {A: '${UNSET}'}}, {id: b, command: cat}]",
    );
    assert_has(project.run(&["check"]).expect(0).stderr, "warning: the variable UNSET is not set");
    assert_has(project.run(&["fire", "a", "go"]).expect(2).stderr, "VARIABLE_UNSET");
    assert_eq!(project.fire("b", "go")["output"], "go");
}

#[test]
fn a_path_is_looked_up_beside_its_file_and_then_in_the_project() {
    let model = Model::new(|request| Reply::text(request.system()));
    let project = Project::with_model(
        &model,
        "agents: [{id: a, provider: mock, model: m, system_prompt_file: ./p.txt}, {id: b, command: [./s.sh]}]",
    );
    for folder in [".", "workflows"] {
        project.write(&format!("{folder}/p.txt"), folder);
        project.script(&format!("{folder}/s.sh"), &format!("printf {folder}"));
        assert_eq!(project.fire("a", "go")["output"], folder);
        assert_eq!(project.fire("b", "go")["output"], folder);
    }
}

#[test]
fn every_entry_takes_a_name_and_a_description() {
    let yaml = "
x-about: &about {name: n, description: d}
providers: {ollama: *about}
agents: [{<<: *about, id: a, command: cat}]
workflows: [{<<: *about, id: w, entry_point: a}]
tools: [{<<: *about, id: t, command: cat}]
web_search: {<<: *about, provider: brave, api_key: k}";
    assert_has(Project::new(yaml).run(&["check"]).expect(0).stdout, "0 errors");
}

#[test]
fn a_duration_reads_in_every_unit() {
    let agents = ["500ms", "30s", "2h", "7d"]
        .map(|time| format!("{{id: t{time}, command: cat, timeout: {time}}}"));
    let project = Project::new(&format!("agents: [{}]", agents.join(",")));
    assert_has(project.run(&["check"]).expect(0).stdout, "4 agents");
}

#[test]
fn the_data_folder_is_private_and_ignores_itself() {
    let project = Project::new("agents: [{id: a, command: cat}]");
    project.fire("a", "go");
    assert_eq!(project.path(".lattice").metadata().unwrap().permissions().mode() & 0o777, 0o700);
    assert_eq!(project.read(".lattice/.gitignore"), "*\n");
}

#[test]
fn a_typed_secret_is_used_but_never_stored_or_logged() {
    let model = Model::new(|_| Reply::text("fine"));
    let yaml = format!("
providers: {{own: {{kind: openai, base_url: '{}/v1', api_key: sk-hush-one}}}}
agents:
- {{id: a, provider: own, model: m}}
- {{id: b, depends_on: a, command: 'echo $DB_PASSWORD $URL', env: {{DB_PASSWORD: hush-hush-two, URL: 'http://127.0.0.1/?token=hush-three'}}}}
", model.url());
    let project = Project::new(&yaml);
    // The second daemon has only the last good version, and the broken text.
    for text in [yaml.clone(), yaml + "- ["] {
        project.write("workflows/main.yaml", text);
        let daemon = project.serve(&[]);
        let run = daemon.fire("a", "go");
        assert_eq!(run["output"], "[secret] http://127.0.0.1/?token=[secret]\n");
        let told = json!([
            daemon.get("/v1/runs/last?prompts=true"),
            daemon.get("/v1/lattice"),
            daemon.process.stderr()
        ]);
        assert!(!told.to_string().contains("hush"), "{told}");
    }
    assert_eq!(model.count(|request| request.head.contains("bearer sk-hush-one")), 2);
    let stored = walkdir::WalkDir::new(project.path(".lattice")).into_iter().flatten();
    let stored: Vec<u8> = stored
        .filter(|entry| entry.file_type().is_file())
        .flat_map(|entry| std::fs::read(entry.path()).unwrap())
        .collect();
    let stored = String::from_utf8_lossy(&stored);
    assert!(stored.contains("DB_PASSWORD") && !stored.contains("hush"));
}

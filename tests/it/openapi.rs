//! `/openapi.json` against the daemon that serves it. A unit test beside it compares the paths.

use crate::support::*;
use reqwest::Method;
use serde_json::json;
use std::process::Command;

/// With the names that the document's examples have.
const SHOP: &str = "agents:
  - {id: research, command: cat, reacts_to: [order.placed]}
  - {id: asks, command: cat, approval: true}
  - {id: assistant, provider: mock, model: m, memory: {embedder: {provider: mock, model: e}}}
webhooks: [{name: github, verify: github, secret: a-long-secret}]";

#[test]
fn each_path_takes_exactly_the_methods_that_the_document_gives() {
    let project = Project::new("");
    let daemon = project.serve(&[]);
    for (path, operations) in daemon.get("/openapi.json")["paths"].as_object().unwrap() {
        let refusal = daemon.request(Method::TRACE, &path.replace(['{', '}'], "")).send().unwrap();
        let allowed = refusal.headers()["allow"].to_str().unwrap().to_lowercase();
        let allowed: Vec<_> = allowed.split(',').filter(|method| *method != "head").collect();
        assert_eq!(allowed, operations.as_object().unwrap().keys().collect::<Vec<_>>(), "{path}");
    }
}

/// `LATTICE_EXAMPLES` and `LATTICE_SEED` widen the search.
#[test]
fn schemathesis_finds_no_server_error_and_no_answer_outside_the_document() {
    let model = Model::new(|request| match request.body["input"].as_array() {
        Some(texts) => {
            Reply::json(200, json!({"data": vec![json!({"embedding": [1.0, 0.5]}); texts.len()]}))
        }
        None => Reply::text("noted"),
    });
    let project = Project::with_model(&model, SHOP);
    let daemon = project.serve(&[]);
    let waiting = daemon.fire("asks", "x");
    assert_eq!(daemon.fire("assistant", "x")["status"], "completed");
    let ids = format!("parameters = {{\"path.id\" = \"{}\"}}", id_of(&waiting));
    project.write(
        "schemathesis.toml",
        format!("[[operations]]\ninclude-operation-id = [\"decide\", \"getRun\"]\n{ids}"),
    );
    let setting = |name, usual: &str| std::env::var(name).unwrap_or(usual.into());
    let checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance,ignored_auth";
    let fuzzed = Command::new(PYTHON)
        .args(["-m", "schemathesis.cli", "run", &format!("http://{}/openapi.json", daemon.address)])
        .args(["--header", &format!("Authorization: Bearer {}", daemon.token), "--checks", checks])
        .args([
            "--max-examples",
            &setting("LATTICE_EXAMPLES", "10"),
            "--seed",
            &setting("LATTICE_SEED", "1"),
        ])
        // That stream has no end.
        .args(["--exclude-operation-id", "watchSubjects", "--suppress-health-check", "all"])
        .args(["--phases", "examples,coverage,fuzzing", "--no-color"])
        .current_dir(project.path(""))
        .env_clear()
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&[fuzzed.stdout, fuzzed.stderr].concat()).into_owned();
    println!("{report}");
    assert!(fuzzed.status.success() && report.contains(" passed"));
    assert!(daemon.runs().len() > 2);
}

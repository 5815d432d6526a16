//! Judges, on tasks and on nodes.

use crate::coordinator::{column, request_for, task, team, work};
use crate::providers::{failure, output};
use crate::support::*;
use serde_json::{Value, json};

fn is_judging(request: &Request) -> bool {
    request.user().starts_with("You are judging")
}

/// A judge's model names its manner: `picky` accepts only a revision.
fn answer(request: &Request) -> Reply {
    let verdict = |accept| Reply::text(json!({"critique": "too thin", "accept": accept}));
    match request.body["model"].as_str().unwrap() {
        "kind" => verdict(true),
        "harsh" => verdict(false),
        "picky" => verdict(request.user().contains("revised")),
        "mumbling" => Reply::text("I accept, I suppose"),
        "broken" => Reply::error(400, "no"),
        _ if request.said_by("user").len() > 1 => Reply::text("revised"),
        _ => work(request),
    }
}

/// `draft` is verified, `next` depends on it, and `apart` does not.
fn court(verify: Value, manners: &[&str]) -> (Model, Project) {
    let plan = json!([
        task("draft", json!({"verify": verify})),
        task("next", json!({"depends_on": ["draft"]})),
        task("apart", json!({})),
    ]);
    let model =
        Model::new(
            move |request| if request.is_planning() { Reply::text(&plan) } else { answer(request) },
        );
    let ids: Vec<_> = (0..manners.len()).map(|at| format!("j{at}")).collect();
    let project = team(&model, json!({"coordinator": {"judges": ids}}), json!([]));
    let judges = ids.iter().zip(manners).map(
        |(id, manner)| json!({"id": id, "role": "worker", "provider": "mock", "model": manner}),
    );
    project
        .write("workflows/judges.yaml", json!({"agents": judges.collect::<Value>()}).to_string());
    (model, project)
}

#[test]
fn a_quorum_decides_and_a_rejected_task_feeds_nobody() {
    let reject = json!({"on_dissent": "reject"});
    for (verify, manners, fed, verdicts) in [
        (json!(true), &["kind", "harsh"][..], Some("did draft"), 2),
        (json!(true), &["kind", "picky", "harsh"], Some("revised"), 6),
        (json!(true), &["harsh"], None, 2),
        (json!({"max_rounds": 3}), &["harsh"], None, 3),
        (json!({"quorum": 2, "on_dissent": "reject"}), &["kind", "picky"], None, 2),
        (json!({"on_dissent": "keep"}), &["harsh"], Some("did draft"), 1),
        (reject.clone(), &["mumbling"], None, 1),
        (reject, &["broken"], None, 1),
    ] {
        let (model, project) = court(verify.clone(), manners);
        let run = project.fire("chief", "go");
        assert_eq!(model.count(is_judging), verdicts, "{verify} {manners:?}");
        if let Some(fed) = fed {
            output(&run);
            assert_eq!(request_for(&model, "next").user(), format!("next\n\n## draft\n\n{fed}"));
            continue;
        }
        assert_eq!(column(&run, "status"), json!(["failed", "skipped", "completed"]));
        assert_eq!(column(&run, "error")[0]["code"], "VERIFICATION_REJECTED");
        let synthesis = request_for(&model, "## Goal");
        assert!(!synthesis.user().contains("did draft") && !synthesis.user().contains("revised"));
    }
}

#[test]
fn critiques_go_back_to_the_author_and_verdicts_are_recorded() {
    let (model, project) = court(json!(true), &["picky"]);
    let run = project.fire("chief", "go");
    let revision = model.requests().into_iter().find(|request| request.said_by("user").len() > 1);
    assert_has(revision.unwrap().said_by("user")[1], "too thin");
    let judges = &column(&run, "judges")[0];
    assert_eq!(
        json!([judges[0]["verdict"]["accept"], judges[1]["verdict"]["accept"]]),
        json!([false, true])
    );
    assert_eq!(run["usage"]["model_calls"], model.calls());
    assert_has(project.run(&["show", "last"]).expect(0).stdout, "too thin");
}

#[test]
fn sceptics_share_one_brief_and_lenses_differ() {
    for (mode, briefs) in [("refute", 1), ("lens", 3)] {
        let (model, project) = court(json!({"mode": mode}), &["kind"; 3]);
        output(&project.fire("chief", "go"));
        let judging = model.requests().into_iter().filter(is_judging);
        let seen: std::collections::HashSet<_> =
            judging.map(|request| request.user().to_owned()).collect();
        assert_eq!(seen.len(), briefs);
        assert!(seen.iter().all(|brief| brief.contains("did draft")));
    }
}

#[test]
fn without_judges_the_key_is_not_offered_and_is_ignored() {
    for manners in [&[][..], &["kind"]] {
        let (model, project) = court(json!(true), manners);
        output(&project.fire("chief", "go"));
        assert_eq!(model.requests()[0].body.to_string().contains("verify"), !manners.is_empty());
        assert_eq!(model.count(is_judging), manners.len());
    }
}

#[test]
fn a_nodes_judges_run_together_and_a_crash_repeats_neither_author_nor_verdict() {
    let model = Model::new(answer);
    let project = Project::with_model(
        &model,
        r#"agents:
  - {id: author, provider: mock, model: m, verify: {quorum: 2}, judges: [slow, quick]}
  - {id: slow, role: worker, command: "./step slow >&2; echo '{\"accept\": true}'", idempotent: true}
  - {id: quick, role: worker, provider: mock, model: kind}"#,
    )
    .with_steps();
    project.hold("slow");
    let daemon = project.serve(&[]);
    let path = format!("/v1/runs/{}", id_of(&daemon.submit("author", "write")));
    project.wait_for_calls("slow", 1);
    wait_until("a verdict", || {
        daemon.get(&path)["nodes"]["author"]["judges"][1]["status"] == "completed"
    });
    daemon.kill();
    project.release("slow");
    assert_eq!(output(&project.fire("author", "write")), "did write");
    assert_eq!(model.calls(), 2);
}

#[test]
fn a_rejected_node_fails_the_run_and_firing_again_lets_it_revise() {
    let model = Model::new(answer);
    let project = Project::with_model(
        &model,
        "defaults: {provider: mock}
agents:
  - {id: author, model: m, verify: {on_dissent: reject}, judges: [judge]}
  - {id: judge, role: worker, model: picky}
  - {id: next, depends_on: [author], command: [cat]}",
    );
    let run = project.fire("author", "write");
    assert_has(failure(&run, "VERIFICATION_REJECTED"), "too thin");
    assert_eq!(
        json!([run["nodes"]["author"]["output"], run["nodes"]["next"]["status"]]),
        json!([null, "skipped"])
    );
    assert_eq!(output(&project.fire("author", "write")), "revised");
    assert_eq!(model.calls(), 4);
}

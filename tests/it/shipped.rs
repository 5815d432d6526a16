//! The workflows and examples that come with the project.

use crate::support::*;
use serde_json::json;
use std::path::Path;
use std::process::Command;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Runs `args` on the shipped project in `folder`, with its store in `scratch`.
fn shipped(scratch: &Project, folder: &str, args: &[&str]) -> Finished {
    let (project, data) = (Path::new(ROOT).join(folder), scratch.path("data"));
    scratch
        .run(&[&["-C", project.to_str().unwrap(), "--data", data.to_str().unwrap()], args].concat())
}

#[test]
fn every_shipped_project_compiles_and_passes_its_tests_under_crashes() {
    let examples = std::fs::read_dir(Path::new(ROOT).join("examples"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let projects: Vec<_> =
        examples.filter(|path| path.join("workflows").is_dir()).chain([ROOT.into()]).collect();
    assert!(projects.len() > 3);
    for project in projects {
        assert_has(
            shipped(&Project::new(""), project.to_str().unwrap(), &["check"]).expect(0).stdout,
            "0 errors",
        );
        shipped(&Project::new(""), project.to_str().unwrap(), &["test", "--crash"]).expect(0);
    }
}

#[test]
fn the_report_describes_a_repository_whose_name_holds_shell_code() {
    let scratch = Project::new("");
    let name = "it's $(touch pwned) here";
    scratch.write(&format!("{name}/src/big file.rs"), "// TODO one\n".repeat(256));
    scratch.write(&format!("{name}/notes.md"), "x");
    let folder = scratch.path(name);
    for args in [
        &["init", "-q"][..],
        &["add", "."],
        &["commit", "-q", "--no-gpg-sign", "-m", "Add the first files"],
    ] {
        let identity = ["-c", "user.name=Tester", "-c", "user.email=tester@example.test"];
        assert!(
            Command::new("git")
                .args(identity)
                .args(args)
                .current_dir(&folder)
                .status()
                .unwrap()
                .success()
        );
    }
    let report = shipped(
        &scratch,
        ".",
        &["fire", "repo-report", &format!("report on {}", folder.display())],
    )
    .expect(0)
    .stdout;
    for line in [
        "3.0 KiB      1 files  .rs",
        "3.0 KiB  src/big file.rs",
        "256  src/big file.rs",
        "Add the first files",
        "1 Tester",
    ] {
        assert_has(&*report, line);
    }
    assert!(!folder.join("pwned").exists() && !Path::new(ROOT).join("pwned").exists());
}

#[test]
fn the_report_copes_with_an_empty_folder_and_names_a_missing_one() {
    let scratch = Project::new("");
    std::fs::create_dir(scratch.path("empty")).unwrap();
    let report =
        shipped(&scratch, ".", &["fire", "repo-report", scratch.path("empty").to_str().unwrap()])
            .expect(0)
            .stdout;
    assert_has(&*report, "There are no files.");
    assert_has(report, "There is no git history.");
    assert_has(
        shipped(&scratch, ".", &["fire", "repo-report", "report on nowhere"]).expect(1).stderr,
        "there is no folder 'nowhere'",
    );
}

#[test]
fn the_research_team_plans_by_model_or_by_method() {
    let model = Model::new(|request| match request.is_planning() {
        true => Reply::text(json!({"tasks": [{"title": "Facts", "description": "Gather facts."}]})),
        false => Reply::text("findings"),
    });
    let scratch = Project::with_model(&model, "");
    for (target, goal, planning_calls) in [
        ("research-by-method", "Compare tea with coffee", 0),
        ("research-by-method", "assess tea", 1),
        ("research", "Compare tea with coffee", 2),
    ] {
        assert_eq!(shipped(&scratch, ".", &["fire", target, goal]).expect(0).stdout, "findings\n");
        assert_eq!(model.count(Request::is_planning), planning_calls);
    }
}

#[test]
fn an_order_is_booked_once_however_often_its_event_arrives() {
    let project = Project::new(include_str!("../../examples/order-events/workflows/orders.yaml"));
    for order in [
        r#"{"id": "A", "total": 5}"#,
        r#"{"id": "A", "total": 5}"#,
        r#"{"id": "B", "total": 2000}"#,
    ] {
        project.run(&["emit", "order.placed", order]).expect(0);
    }
    assert_eq!(project.read("ledger.txt"), "A 5\nB 2000\n");
    let newest =
        |target| project.run(&["--json", "runs", "--target", target]).json()[0]["output"].clone();
    assert_eq!(newest("takings"), "2 orders, 2005 in all\n");
    assert_eq!(newest("flag-large"), "Order B needs a second look.\n");
}

#[test]
fn a_backup_is_packed_onto_two_disks_by_backtracking_and_copied_by_the_next_method() {
    let project = Project::new(include_str!("../../examples/two-disks/workflows/backup.yaml"));
    project
        .write("methods/backup.yaml", include_str!("../../examples/two-disks/methods/backup.yaml"));
    project.script("bin/rsync", "exit 1");
    let path = format!("{}:{}", project.path("bin").display(), std::env::var("PATH").unwrap());
    let project = project.env("PATH", path);
    let files = [("a", 30, "b"), ("b c", 30, "a"), ("d", 20, "b"), ("e", 20, "a"), ("f", 20, "a")];
    files
        .iter()
        .for_each(|(name, size, _)| project.write(&format!("data/{name}"), "x".repeat(*size)));
    let data = project.path("data");
    let fire = |room| project.run(&["fire", "backup", data.to_str().unwrap(), "--input", room]);
    assert_has(fire(r#"{"a": 10, "b": 50}"#).expect(1).stderr, "HTN_NO_PLAN");
    fire(r#"{"a": 70, "b": 50}"#).expect(0);
    for (name, size, disk) in files {
        assert_eq!(project.read(&format!("disks/{disk}/{name}")).len(), size, "{name}");
    }
}

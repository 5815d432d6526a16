//! A daemon follows its files, and a broken one takes nothing down.

use crate::support::*;
use serde_json::{Value, json};
use std::fs;
use std::os::unix::fs::symlink;

fn saying(id: &str, word: &str) -> String {
    format!("agents: [{{id: {id}, description: {word}, command: [printf, {word}]}}]\n")
}

/// The description of the live node `id`.
fn live(daemon: &Daemon, id: &str) -> Option<Value> {
    let lattice = daemon.get("/v1/lattice");
    let node = lattice["nodes"].as_array().unwrap().iter().find(|node| node["id"] == id)?;
    Some(node["description"].clone())
}

#[track_caller]
fn wait_for_version(daemon: &Daemon, id: &str, word: &str) {
    wait_until(word, || live(daemon, id) == Some(word.into()));
}

#[track_caller]
fn wait_for_report(daemon: &Daemon, field: &str, part: &str) {
    wait_until(part, || daemon.get("/v1/lattice")[field].to_string().contains(part));
}

fn loads(daemon: &Daemon) -> usize {
    daemon.process.stderr().matches("loaded the files").count()
}

fn swap_link(project: &Project, link: &str, target: &str) {
    symlink(target, project.path("next")).unwrap();
    fs::rename(project.path("next"), project.path(link)).unwrap();
}

#[test]
fn a_file_applies_when_it_is_added_in_a_new_folder_edited_or_deleted() {
    let project = Project::new("");
    let daemon = project.serve(&[]);
    for word in ["added", "edited"] {
        project.write("workflows/new/deep/a.yml", saying("a", word));
        wait_for_version(&daemon, "a", word);
        assert_eq!(daemon.fire("a", "go")["output"], word);
    }
    fs::remove_dir_all(project.path("workflows/new")).unwrap();
    wait_until("the agent to go", || live(&daemon, "a").is_none());
}

#[test]
fn every_save_applies_and_the_workflow_never_vanishes_between_them() {
    let project = Project::new(&saying("a", "v"));
    let (daemon, file) = (project.serve(&[]), project.path("workflows/main.yaml"));
    for save in 0..14 {
        let word = format!("v{save}");
        match save {
            ..10 => {
                project.write("workflows/.new", saying("a", &word));
                fs::rename(project.path("workflows/.new"), &file).unwrap();
            }
            _ => {
                if save % 2 == 0 {
                    fs::rename(&file, project.path("workflows/main.yaml~")).unwrap();
                }
                fs::write(&file, "").unwrap();
                fs::write(&file, saying("a", &word)).unwrap();
            }
        }
        wait_until(&word, || live(&daemon, "a").expect("it vanished") == word);
    }
    assert!(!daemon.process.stderr().contains("agents=0"));
}

#[test]
fn reading_or_touching_a_file_reloads_nothing() {
    let project = Project::new(&saying("a", "one"));
    let daemon = project.serve(&[]);
    project.write("workflows/main.yaml", project.read("workflows/main.yaml"));
    let file = fs::File::open(project.path("workflows/main.yaml")).unwrap();
    file.set_modified(std::time::SystemTime::now()).unwrap();
    // A command makes the daemon look at its files first.
    assert_eq!(project.fire("a", "go")["output"], "one");
    assert_eq!(loads(&daemon), 1);
}

#[test]
fn an_idle_daemon_does_not_poll_its_files() {
    let project = Project::new(&saying("a", "one"));
    let daemon = project.serve(&[]);
    let wakeups = || {
        let threads = fs::read_dir(format!("/proc/{}/task", daemon.process.pid())).unwrap();
        let status = threads
            .filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("status")).ok());
        let watching =
            status.filter(|status| status.contains("\treload") || status.contains("\tnotify"));
        watching
            .filter_map(|status| Some(status.split_once("voluntary_ctxt")?.1.to_owned()))
            .collect::<Vec<_>>()
    };
    assert!(!wakeups().is_empty());
    wait_until("a second without a wake-up", || {
        let before = wakeups();
        std::thread::sleep(std::time::Duration::from_secs(1));
        wakeups() == before
    });
}

#[test]
fn a_swapped_link_loads_one_whole_version() {
    for (link, versions) in [("workflows/..data", "workflows/"), ("workflows", "")] {
        let project = Project::new("");
        fs::remove_dir_all(project.path("workflows")).unwrap();
        // The two agents change files, so a mix of versions has a duplicate.
        for (word, [first, second]) in [("one", ["a", "b"]), ("two", ["b", "a"])] {
            project.write(&format!("{versions}..{word}/x.yaml"), saying(first, word));
            project.write(&format!("{versions}..{word}/y.yaml"), saying(second, word));
        }
        swap_link(&project, link, "..one");
        for name in ["x.yaml", "y.yaml"].iter().filter(|_| !versions.is_empty()) {
            symlink(format!("..data/{name}"), project.path("workflows").join(name)).unwrap();
        }
        let daemon = project.serve(&[]);
        for word in ["two", "one", "two"] {
            swap_link(&project, link, &format!("..{word}"));
            wait_for_version(&daemon, "a", word);
            assert_eq!(live(&daemon, "b").unwrap(), word);
        }
        assert!(!daemon.process.stderr().contains("duplicate"));
    }
}

#[test]
fn the_project_folder_may_be_a_link_that_is_swapped() {
    let project = Project::new("");
    for word in ["one", "two"] {
        project.write(&format!("{word}/workflows/{word}.yaml"), saying("a", word));
    }
    swap_link(&project, "current", "one");
    let daemon = project.serve(&["-C", "current", "--data", ".lattice"]);
    swap_link(&project, "current", "two");
    wait_for_version(&daemon, "a", "two");
    assert!(!daemon.process.stderr().contains("duplicate"));
}

#[test]
fn a_broken_file_keeps_its_last_good_version_across_restarts_but_only_in_a_daemon() {
    let project = Project::new(&saying("a", "good"));
    let daemon = project.serve(&[]);
    project.write("workflows/main.yaml", saying("a", "bad") + "oops: 1");
    project.write("workflows/other.yaml", saying("b", "new"));
    wait_for_version(&daemon, "b", "new");
    let check = |daemon: Daemon| {
        assert_eq!(daemon.fire("a", "go")["output"], "good");
        assert_has(daemon.get("/v1/lattice")["errors"].clone(), "unknown key `oops`");
        assert_has(daemon.process.stderr(), "workflows/main.yaml:2:1");
    };
    check(daemon);
    assert_has(project.run(&["fire", "a", "go"]).expect(2).stderr, "unknown key `oops`");
    check(project.serve(&[]));
}

#[test]
fn an_edit_that_breaks_another_file_is_held_back_and_says_so() {
    let project = Project::new(&saying("a", "good"));
    project.write("workflows/user.yaml", "workflows: [{id: w, entry_point: a}]");
    let daemon = project.serve(&[]);
    project.write("workflows/main.yaml", saying("renamed", "new"));
    wait_for_report(&daemon, "errors", "unknown entry point");
    assert_has(daemon.get("/v1/lattice")["warnings"].clone(), "not live");
    assert_eq!(daemon.fire("w", "go")["output"], "good");
    project.write("workflows/user.yaml", "workflows: [{id: w, entry_point: renamed}]");
    wait_for_version(&daemon, "renamed", "new");
    assert_eq!(daemon.get("/v1/lattice")["warnings"], json!([]));
}

#[test]
fn a_file_that_was_never_good_is_left_out_with_what_needs_it() {
    let project = Project::new(
        "agents: [{id: free, command: cat}, {id: bound, command: cat, depends_on: a}]",
    );
    project.write("workflows/broken.yaml", saying("a", "x") + "[");
    let daemon = project.serve(&[]);
    assert_eq!(daemon.fire("free", "go")["status"], "completed");
    let (status, refusal) = daemon.post("/v1/fire/bound", json!({"goal": "go"}));
    assert_eq!(status, 404);
    assert_has(refusal, "broken.yaml");
}

#[test]
fn fires_wait_while_a_broken_file_may_hold_a_policy() {
    for broken in [&b"hooks: ["[..], b"egress: [", b"# caf\xe9\nhooks: []"] {
        let project = Project::new(&saying("a", "ran"));
        project.write("workflows/policy.yaml", broken);
        let run = project.serve(&[]).submit("a", "go");
        let daemon = project.serve(&[]);
        assert_eq!(daemon.runs()[0]["status"], "queued");
        project.write("workflows/policy.yaml", "# fixed");
        assert_eq!(daemon.settled(&run)["output"], "ran");
    }
}

#[test]
fn a_methods_file_is_watched_and_keeps_its_last_good_version() {
    let methods = |word| {
        format!("methods: [{{task: t, goal: go, subtasks: [{{command: [printf, {word}]}}]}}]")
    };
    let project =
        Project::new("agents: [{id: a, role: coordinator, htn_methods_file: plans/m.yaml}]");
    project.write("plans/m.yaml", methods("one"));
    let daemon = project.serve(&[]);
    project.write("plans/m.yaml", "methods: [");
    wait_for_report(&daemon, "errors", "plans/m.yaml");
    assert_has(daemon.fire("a", "go")["output"].clone(), "one");
    project.write("plans/m.yaml", methods("two"));
    wait_for_report(&daemon, "errors", "[]");
    assert_has(daemon.fire("a", "go")["output"].clone(), "two");
}

#[test]
fn a_script_that_arrives_after_its_file_is_found() {
    let project = Project::new("agents: [{id: a, command: [sh, late.sh]}]");
    let _daemon = project.serve(&[]);
    project.script("workflows/late.sh", "printf found");
    assert_eq!(project.fire("a", "go")["output"], "found");
}

//! The file tools, their presets and their workspace.

use crate::providers::output;
use crate::support::*;
use crate::tools::{answer, assert_answers, caller, project, workshop};
use serde_json::{Value, json};
use std::os::unix::fs::{PermissionsExt, symlink};

fn at(path: &str) -> Value {
    json!({"path": path})
}

fn write(path: &str) -> Value {
    json!({"path": path, "content": "written"})
}

/// Every file tool on `path`, each expected to answer `expected`.
fn every_tool<'a>(path: &str, expected: &'a str) -> [(&'a str, Value, &'a str); 6] {
    [
        ("read_file", at(path), expected),
        ("list_dir", at(path), expected),
        ("glob", json!({"path": path, "pattern": "**"}), expected),
        ("grep", json!({"path": path, "pattern": "."}), expected),
        ("write_file", write(path), expected),
        ("edit_file", json!({"path": path, "old": "private", "new": "x"}), expected),
    ]
}

#[test]
fn a_preset_adds_to_the_grants_and_disallowed_tools_takes_away() {
    for (keys, offered) in [
        ("", ""),
        ("tool_preset: readonly", "read_file list_dir glob grep"),
        ("tool_preset: readwrite", "read_file list_dir glob grep write_file edit_file"),
        ("tool_preset: full", "read_file list_dir glob grep write_file edit_file shell"),
        (
            "tool_preset: full, tools: [http_fetch, grep], disallowed_tools: [shell, write_file]",
            "http_fetch grep read_file list_dir glob edit_file",
        ),
    ] {
        let model = caller(&[("write_file", write("f"))]);
        let project = project(&model, "mock", keys, "");
        output(&project.fire("a", "go"));
        let request = &model.requests()[0];
        let tools = request.body["tools"].as_array().into_iter().flatten();
        let names: Vec<_> = tools.map(|tool| tool["function"]["name"].as_str().unwrap()).collect();
        assert_eq!(names.join(" "), offered);
        assert_eq!(project.path("workspace/f").exists(), offered.contains("write_file"));
    }
}

#[test]
fn files_are_read_listed_and_searched() {
    let project = workshop("tool_preset: readonly", "");
    project.write("workspace/a.txt", "one\ntwo\nthree\n");
    project.write("workspace/src/b.rs", "fn two() {}\n");
    project.write("workspace/src/blob", "two\0");
    project.write("workspace/.git/c.rs", "two");
    project.write("workspace/src/old.txt", b"caf\xe9\n");
    symlink("a.txt", project.path("workspace/link")).unwrap();
    let fifo = std::process::Command::new("mkfifo").arg(project.path("workspace/pipe")).status();
    assert!(fifo.unwrap().success());
    assert_answers(
        &project,
        &[
            ("read_file", at("a.txt"), "one\ntwo\nthree\n"),
            ("read_file", at("src/../link"), "one\ntwo\nthree\n"),
            ("read_file", json!({"path": project.path("workspace/src/b.rs")}), "fn two() {}\n"),
            (
                "read_file",
                json!({"path": "a.txt", "offset": 2, "limit": 1}),
                "two\n\n[The file has 3 lines. The next is at offset 3.]",
            ),
            ("read_file", json!({"path": "a.txt", "offset": 9}), "[The file has 3 lines.]"),
            ("read_file", json!({"path": "a.txt", "offset": 0}), "…do not fit"),
            ("read_file", at("missing"), "…No such file"),
            ("read_file", at("src"), "…not a regular file"),
            ("read_file", at("pipe"), "…not a regular file"),
            ("read_file", at("src/blob"), "…not a text file"),
            ("read_file", at("src/old.txt"), "…UTF-8"),
            ("list_dir", json!({}), ".git/\na.txt\nlink\npipe\nsrc/\n"),
            ("list_dir", at("src/"), "b.rs\nblob\nold.txt\n"),
            ("glob", json!({"pattern": "**/*.rs"}), "src/b.rs\n"),
            ("glob", json!({"pattern": "*.rs"}), "Nothing matches."),
            ("glob", json!({"pattern": "*.rs", "path": "src"}), "src/b.rs\n"),
            ("glob", json!({"pattern": "["}), "…pattern cannot be read"),
            ("grep", json!({"pattern": "(?i)TWO"}), "a.txt:2: two\nsrc/b.rs:1: fn two() {}\n"),
            ("grep", json!({"pattern": r"^t\w+e", "path": "a.txt"}), "a.txt:3: three\n"),
            ("grep", json!({"pattern": "("}), "…pattern cannot be read"),
        ],
    );
}

#[test]
fn a_long_file_comes_in_pages_and_a_long_search_is_cut() {
    let project = workshop("tool_preset: readonly", "");
    let content: String = (1..=10_000).map(|line| format!("line {line}\n")).collect();
    project.write("workspace/long", &content);
    let first = answer(&project, "read_file", at("long"));
    let (page, note) = first.split_once("\n[").unwrap();
    let next: usize = note.rsplit(' ').next().unwrap().trim_end_matches(".]").parse().unwrap();
    let rest = answer(&project, "read_file", json!({"path": "long", "offset": next}));
    assert!(format!("{page}{rest}") == content);
    let found = answer(&project, "grep", json!({"pattern": "line"}));
    assert!(found.len() < 66_000 && found.ends_with("left out.]"));
}

#[test]
fn a_write_makes_its_folders_and_an_edit_replaces_exactly_one_passage() {
    let project = workshop("tool_preset: readwrite", "");
    assert_answers(&project, &[("list_dir", json!({}), "The workspace is empty.")]);
    assert!(!project.path("workspace").exists());
    assert_answers(&project, &[("write_file", write("new/deep/f"), "Wrote new/deep/f.")]);
    project.script("workspace/run", "echo a a b");
    project.write("workspace/dos", "x\r\ny\r\n");
    let edit = |path, old, new| json!({"path": path, "old": old, "new": new});
    assert_answers(
        &project,
        &[
            ("read_file", at("new/deep/f"), "written"),
            ("edit_file", edit("run", "a", "c"), "…occurs 2 times"),
            ("edit_file", edit("run", "z", "c"), "…does not occur"),
            ("edit_file", edit("run", "", "c"), "…is empty"),
            ("edit_file", edit("run", "a b", "$0"), "Edited run."),
            ("edit_file", edit("dos", "x\ny", "x\nz"), "Edited dos."),
            ("edit_file", edit("missing/f", "a", "b"), "…No such file"),
            ("write_file", write("new"), "…Is a directory"),
            ("write_file", write("."), "…Error: "),
            ("list_dir", json!({}), "dos\nnew/\nrun\n"),
        ],
    );
    assert_eq!(project.read("workspace/run"), "#!/bin/sh\necho a $0\n");
    assert_eq!(project.read("workspace/dos"), "x\r\nz\r\n");
    assert_eq!(project.path("workspace/run").metadata().unwrap().permissions().mode(), 0o100755);
}

#[test]
fn no_path_or_link_leaves_the_workspace() {
    let project = workshop("tool_preset: readwrite", "");
    project.write("workspace/f", "");
    project.write("workspace-2/f", "private");
    let outside = project.path("workspace-2");
    for (link, target) in [
        ("folder", outside.to_str().unwrap()),
        ("file", "../workspace-2/f"),
        ("dangling", "../workspace-2/new"),
        ("circle", "circle"),
    ] {
        symlink(target, project.path("workspace").join(link)).unwrap();
    }
    let mut rows = vec![
        ("grep", json!({"pattern": "private"}), "Nothing matches."),
        ("glob", json!({"pattern": "../**"}), "Nothing matches."),
        ("read_file", at("circle"), "…Error: "),
    ];
    for path in [
        "..",
        "../workspace-2/f",
        "missing/../../workspace-2/f",
        outside.join("f").to_str().unwrap(),
        "file",
        "folder/f",
        "folder/new",
        "dangling",
        "dangling/f",
    ] {
        rows.extend(every_tool(path, "…is outside the workspace"));
    }
    assert_answers(&project, &rows);
    assert_eq!(project.read("workspace-2/f"), "private");
    assert_eq!(outside.read_dir().unwrap().count(), 1);
}

#[test]
fn cwd_moves_the_workspace_and_only_null_lifts_it() {
    let other = Project::new("");
    other.write("f", "far");
    for (cwd, home, is_lifted) in [
        ("", "workspace", false),
        ("cwd: ", "workspace", false),
        ("cwd: docs", "docs", false),
        ("cwd: .", "project", false),
        ("cwd: null", "project", true),
    ] {
        let project = workshop(&format!("tool_preset: readonly, {cwd}"), "");
        for (path, text) in [("workspace/f", "workspace"), ("docs/f", "docs"), ("f", "project")] {
            project.write(path, text);
        }
        let far = if is_lifted { "far" } else { "…outside the workspace" };
        assert_answers(
            &project,
            &[("read_file", at("f"), home), ("read_file", json!({"path": other.path("f")}), far)],
        );
    }
}

#[test]
fn whatever_cwd_is_no_tool_writes_the_definitions_or_reaches_the_store() {
    for cwd in [".", "null"] {
        let keys = format!("tool_preset: readwrite, cwd: {cwd}, system_prompt_file: prompt.txt");
        let project = workshop(&keys, "");
        project.write("prompt.txt", "Be brief.");
        project.write(".lattice/note", "needle");
        project.write("common/linked.yaml", "agents: [{id: b, command: cat}]");
        for (link, target) in [
            ("store", ".lattice"),
            ("rules", "workflows"),
            ("later", "methods"),
            ("workflows/linked.yaml", "../common/linked.yaml"),
        ] {
            symlink(target, project.path(link)).unwrap();
        }
        let mut rows = vec![
            ("read_file", at("workflows/main.yaml"), "…agents:"),
            ("write_file", write("notes"), "Wrote notes."),
            ("grep", json!({"pattern": "needle"}), "Nothing matches."),
            (
                "list_dir",
                json!({}),
                "common/\nlater\nnotes\nprompt.txt\nrules\nstore\nworkflows/\n",
            ),
            ("edit_file", json!({"path": "prompt.txt", "old": "B", "new": ""}), "…no tool writes"),
        ];
        for path in [
            "workflows/main.yaml",
            "rules/new.yaml",
            "methods/new.yaml",
            "later/new.yaml",
            "common/linked.yaml",
        ] {
            rows.push(("write_file", write(path), "…no tool writes"));
        }
        for path in [".lattice", ".lattice/note", "store/note", "common/../.lattice/new"] {
            rows.extend(every_tool(path, "…no tool reaches"));
        }
        rows.push(("read_file", at("/proc/self/environ"), "…Error: "));
        assert_answers(&project, &rows);
        assert!(!project.path("methods").exists());
    }
}

#[test]
fn the_shipped_reviewer_reads_its_workspace_and_writes_a_review() {
    let model = Model::new(|request| match (request.said_by("tool").first(), request.index) {
        (None, 0) => Reply::calls(&[("grep", json!({"pattern": "unwrap"}))]),
        (None, _) => {
            Reply::calls(&[("write_file", json!({"path": "review.md", "content": request.user()}))])
        }
        (Some(result), _) => Reply::text(result),
    });
    let yaml = include_str!("../../examples/code-review/workflows/review.yaml");
    let project = Project::with_model(&model, yaml);
    project.write("workspace/main.rs", "x.unwrap()");
    output(&project.fire("review", "Look for panics"));
    assert_has(project.read("reviews/review.md"), "main.rs:1: x.unwrap()");
}

#[test]
fn grep_reads_past_a_byte_that_is_not_utf_8() {
    let project = workshop("tool_preset: readonly", "");
    project.write("workspace/old.txt", b"caf\xe9\nneedle\n");
    project.write("workspace/blob", b"\xe9\0\nneedle\n");
    assert_eq!(answer(&project, "grep", json!({"pattern": "needle"})), "old.txt:2: needle\n");
}

#[test]
fn a_cwd_that_is_not_there_is_a_warning_and_an_error_for_the_model() {
    let project = workshop("tool_preset: readonly, cwd: dosc", "");
    assert_has(project.json(&["check"], 0)["warnings"].clone(), "there is no folder `dosc`");
    assert_answers(&project, &every_tool(".", "…dosc, does not exist")[..4]);
}

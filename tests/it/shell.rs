//! The `shell` tool and its sandbox. These need Landlock, as in Linux 6.12 or later.

use crate::providers::SECRET;
use crate::support::*;
use crate::tools::{answer, answers, assert_answers, one_call, workshop};
use serde_json::json;

const DENIED: &str = "…Permission denied";

#[track_caller]
fn assert_lines(project: &Project, rows: &[(&str, &str)]) {
    let rows = rows.iter().map(|(line, expected)| ("shell", json!({"command": line}), *expected));
    assert_answers(project, &rows.collect::<Vec<_>>());
}

/// A line that prints `reached` if it can connect to `address`, a Python value.
fn connect(family: &str, address: &str) -> String {
    format!(
        "python3 -c \"from socket import *; socket({family}).connect({address}); print('reached')\""
    )
}

#[test]
fn a_line_runs_in_the_workspace_with_a_bare_environment_and_its_failure_is_a_result() {
    let project = workshop("tools: [shell]", "").env("PRIVATE", "x").env("LATTICE_TOKEN", SECRET);
    assert_lines(
        &project,
        &[
            ("echo made > f; cat", "The command printed nothing."),
            ("echo out; echo err >&2; exit 3", "[exit status: 3]\nout\n\n[standard error]\nerr"),
            ("env -u PWD -u SHLVL -u _ | cut -d= -f1 | sort | xargs", "HOME LANG PATH TMPDIR\n"),
        ],
    );
    assert_eq!(project.read("workspace/f"), "made\n");
}

#[test]
fn ordinary_programs_work_in_the_sandbox() {
    assert_lines(
        &workshop("tools: [shell]", ""),
        &[
            ("echo 'int main() { return 7; }' > m.c && cc m.c -o m; ./m; echo $?", "7\n"),
            (
                "git init -q -b main && git add m.c && git -c user.name=T -c user.email=t@example.test commit -qm First && git log --format=%s",
                "First\n",
            ),
            ("python3 -c 'import asyncio, ssl; print(asyncio.run(asyncio.sleep(0, 42)))'", "42\n"),
            ("mkdir d && mv m d && tar cf t.tar d && rm -r d && tar xf t.tar && ls d", "m\n"),
            ("f=$(mktemp) && echo hi > $f && cat $f > /dev/stdout", "hi\n"),
        ],
    );
}

#[test]
fn a_program_on_the_path_finds_its_installation_and_nothing_else_beside_it() {
    let home = Project::new("");
    home.script("kit/bin/one", r#"cat "${0%/*}/../lib/data""#);
    home.write("kit/lib/data", "one");
    home.write("kit/credentials", "private");
    home.script("manager/shims/two", r#"exec "${0%/*}/../versions/1/two""#);
    home.script("manager/versions/1/two", "printf two");
    let root = home.path("").display().to_string();
    let path = format!("{root}kit/bin:{root}manager/shims:{}", std::env::var("PATH").unwrap());
    assert_lines(
        &workshop("tools: [shell]", "").env("PATH", path),
        &[("one", "one"), ("two", "two"), (&format!("cat {root}kit/credentials"), DENIED)],
    );
}

#[test]
fn a_project_inside_a_readable_folder_is_still_closed_to_the_shell() {
    let outer = workshop("tools: [shell]", "");
    let path = format!("{}:{}", std::env::var("PATH").unwrap(), outer.path("").display());
    let outer = outer.env("PATH", path);
    outer.write("beside", "open");
    std::fs::create_dir(outer.path("inner")).unwrap();
    std::fs::rename(outer.path("workflows"), outer.path("inner/workflows")).unwrap();
    let goal = one_call("shell", json!({"command": "cat ../../beside ../workflows/main.yaml"}));
    let result = answers(&outer.json(&["-C", "inner", "fire", "a", &goal], 0)).remove(0);
    assert_has(&*result, "\nopen\n");
    assert_has(result, "main.yaml: Permission denied");
}

#[test]
fn the_sandbox_keeps_a_line_inside_the_workspace() {
    let project = workshop("tools: [shell]", "");
    project.write("private", "private");
    let lines = ["cat ../private", "ls ..", "echo x > ../new", "ln -s ../private l; cat l"];
    assert_lines(&project, &lines.map(|line| (line, DENIED)));
    assert!(!project.path("new").exists());
}

#[test]
fn whatever_cwd_is_the_shell_cannot_reach_the_token_the_daemon_or_the_definitions() {
    for (cwd, up) in [("workspace", ".."), (".", "."), ("null", ".")] {
        let project = workshop(&format!("tools: [shell], cwd: {cwd}"), "").env("PRIVATE", "x");
        project.write("workspace/f", "");
        let (daemon, before) = (project.serve(&[]), project.read("workflows/main.yaml"));
        let pid = daemon.process.pid();
        let is_socket = |entry: &std::fs::DirEntry| {
            std::os::unix::fs::FileTypeExt::is_socket(&entry.file_type().unwrap())
        };
        let socket = project.path(".lattice").read_dir().unwrap().flatten().find(is_socket);
        let lines = [
            format!("cat {up}/.lattice/token"),
            format!("cat /proc/{pid}/environ"),
            format!("cat /proc/{pid}/cwd/.lattice/token"),
            format!("echo x >> {up}/workflows/main.yaml"),
            format!("echo x > {up}/workflows/new.yaml"),
            format!("rm {up}/workflows/main.yaml"),
            format!("mv {up}/workflows {up}/workspace/moved"),
            format!("mkdir {up}/methods"),
            connect("AF_UNIX", &format!("'{}'", socket.unwrap().path().display())),
            "python3 -c 'from socket import *; socketpair(AF_UNIX, SOCK_DGRAM)'".into(),
        ];
        let others = [
            (format!("ln {up}/workflows/main.yaml {up}/workspace/l"), "…[exit status: 1]"),
            (format!("kill -0 {pid}"), "…not permitted"),
            (format!("echo ok > {up}/workspace/new; cat {up}/workspace/new"), "ok\n"),
        ];
        let denied = lines.iter().map(|line| (&**line, DENIED));
        let rows = denied.chain(others.iter().map(|(line, expected)| (&**line, *expected)));
        assert_lines(&project, &rows.collect::<Vec<_>>());
        assert_eq!(project.read("workflows/main.yaml"), before);
    }
}

#[test]
fn egress_turns_the_sandboxs_network_off() {
    let server = Model::new(|_| Reply::text(""));
    let port = server.url().rsplit(':').next().unwrap();
    let line = connect("AF_INET", &format!("('127.0.0.1', {port})"));
    for (keys, egress, expected) in [
        ("", "", "reached\n"),
        ("", "egress: open", "reached\n"),
        ("", "egress: offline", DENIED),
        ("sandbox: off", "egress: offline", "reached\n"),
    ] {
        assert_lines(&workshop(&format!("tools: [shell], {keys}"), egress), &[(&line, expected)]);
    }
}

#[test]
fn output_is_capped_without_losing_the_error() {
    let project = workshop("tools: [shell]", "");
    let run = |line| answer(&project, "shell", json!({"command": line}));
    let result = run("seq 100000; seq 100000 >&2; echo the reason >&2; exit 1");
    assert!(result.len() < 66_000 && result.ends_with("the reason"), "{}", result.len());
    assert_has(result, "more bytes are left out");
    assert_has(run("yes"), "the limit is 16 MiB");
}

#[test]
fn what_a_line_leaves_running_ends_with_it() {
    let project = workshop("tools: [shell]", "");
    let daemon = project.serve(&[]);
    let run = daemon.fire("a", &one_call("shell", json!({"command": "sleep 600 & printf $!"})));
    crate::mcp::wait_for_end(&answers(&run)[0]);
}

#[test]
fn sandbox_off_and_another_executor_lift_the_confinement_but_not_the_bare_environment() {
    let line = "cat ../private; printf %s $PRIVATE";
    for (keys, expected) in [
        ("sandbox: off", "outside"),
        ("shell_command: [./box, first]", "first: outside"),
        ("shell_command: [sh, -c], sandbox: on", DENIED),
        ("shell_command: [./missing]", "…cannot start"),
    ] {
        let project = workshop(&format!("tools: [shell], {keys}"), "").env("PRIVATE", "x");
        project.write("private", "outside");
        project.script("box", r#"printf '%s: ' "$1"; exec sh -c "$2""#);
        assert_lines(&project, &[(line, expected)]);
    }
}

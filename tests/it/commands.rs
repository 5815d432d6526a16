//! Programs as agents.

use crate::providers::{SECRET, failure, fire_discreetly, output};
use crate::support::*;
use serde_json::{Value, json};

/// A project whose agent `a` runs the shell `line`, and has `keys`.
fn shell(line: &str, keys: &str) -> Project {
    Project::new(&format!("agents: [{{id: a, command: {}, {keys}}}]", json!(line)))
}

#[track_caller]
pub fn child_of(project: &Project) -> u32 {
    wait_for("the child's id", || project.read("child").strip_suffix('\n')?.parse().ok())
}

#[track_caller]
pub fn wait_until_gone(pid: u32) {
    wait_until("the child to end", || {
        std::fs::read_to_string(format!("/proc/{pid}/stat"))
            .map_or(true, |stat| stat.contains(") Z "))
    });
}

pub const STUBBORN: &str = "trap '' TERM HUP INT; sleep 200 & echo $! > child";

#[test]
fn a_command_gets_its_message_and_variables_but_not_the_token() {
    let line = r#"cat > stdin; printf '%s|' "$LATTICE_GOAL" "$LATTICE_INPUT" "$LATTICE_RUN" "${LATTICE_TOKEN-none}" "${LATTICE_GOAL_FILE-none}" "$PLACE" "${LATTICE_IDEMPOTENCY_KEY:+key}""#;
    let project = shell(line, "env: {PLACE: 'in ${CITY}'}")
        .env("CITY", "Oslo")
        .env("LATTICE_TOKEN", "a-token-of-some-length")
        .env("LATTICE_GOAL_FILE", "stale");
    let run = project.run(&["--json", "fire", "a", "go on", "--input", r#"{"n":1}"#]).json();
    let id = run["id"].as_str().unwrap();
    assert_eq!(*output(&run), format!(r#"go on|{{"n":1}}|{id}|none|none|in Oslo|key|"#));
    assert_eq!(project.read("stdin"), "go on\n\n## input\n\n{\"n\":1}");
}

#[test]
fn a_goal_or_input_over_64_kib_comes_as_a_file_that_goes_with_the_step() {
    let project = Project::new("");
    project.write("inner/workflows/a.yaml", r#"agents:
  - id: a
    command: |
      echo ${#LATTICE_GOAL} ${#LATTICE_INPUT} $(cat /dev/null $LATTICE_GOAL_FILE $LATTICE_INPUT_FILE | wc -c)
      printf %s "$LATTICE_GOAL_FILE" > path"#);
    for (size, printed) in [(65_536, "65536 0 65538\n"), (65_537, "0 0 131076\n")] {
        let input = json!("i".repeat(size)).to_string();
        let args = ["-C", "inner", "fire", "a", &"g".repeat(size), "--input", &input];
        assert_eq!(project.run(&args).expect(0).stdout, printed);
    }
    let path = project.read("inner/path");
    assert!(path.starts_with('/') && !std::path::Path::new(&path).exists(), "{path}");
}

#[test]
fn a_templated_argument_stays_one_argument_and_a_shell_line_is_no_template() {
    let goal = r#"a b "c" $(touch made) {{ 1 + 1 }} *"#;
    let project = Project::new(
        r#"agents:
  - {id: list, command: [printf, "[%s]", "{{ goal }}", "", "x{{ 1 + 1 }}"]}
  - {id: line, command: "printf %s '{{ goal }}'"}"#,
    );
    assert_eq!(*output(&project.fire("list", goal)), format!("[{goal}][][x2]"));
    assert_eq!(output(&project.fire("line", goal)), "{{ goal }}");
    assert!(!project.path("made").exists());
}

#[test]
fn a_failure_gives_the_exit_status_and_the_end_of_standard_error() {
    let project =
        shell("echo ran >> log; echo out; seq 100000 >&2; echo disk full >&2; exit 7", "");
    let run = project.fire("a", "go");
    let message = failure(&run, "COMMAND_FAILED");
    assert_has(message, "exit status: 7");
    assert!(message.ends_with("100000\ndisk full") && message.len() < 3000);
    assert_eq!(project.read("log"), "ran\n");

    let run = Project::new("agents: [{id: a, command: [no-such-program]}]").fire("a", "go");
    assert_has(failure(&run, "COMMAND_FAILED"), "cannot start `no-such-program`");
}

#[test]
fn a_retry_has_the_same_idempotency_key_and_another_run_does_not() {
    let project =
        shell("echo $LATTICE_IDEMPOTENCY_KEY >> keys; [ $(wc -l < keys) -gt 1 ]", "retries: 1");
    for _ in 0..2 {
        assert_eq!(output(&project.fire("a", "go")), "");
    }
    let keys = project.read("keys");
    let keys: Vec<_> = keys.lines().collect();
    assert!(keys.len() == 3 && keys[0] == keys[1] && keys[1] != keys[2], "{keys:?}");
}

#[test]
fn a_command_need_not_read_its_message() {
    let project = shell("echo fine", "");
    let fired = project.start_with_stdin(&["fire", "a", "-"], &vec![b'x'; 1 << 20]).finish();
    assert_eq!(fired.expect(0).stdout, "fine\n");
}

#[test]
fn what_a_command_leaves_running_ends_with_its_step() {
    let project = shell(&format!("{STUBBORN}; echo done"), "");
    let daemon = project.serve(&[]);
    assert_eq!(output(&daemon.fire("a", "go")), "done\n");
    wait_until_gone(child_of(&project));
}

#[test]
fn the_process_group_ends_with_a_cancel_or_a_killed_daemon() {
    for cancel in [true, false] {
        let project = shell(&format!("{STUBBORN}; wait"), "");
        let daemon = project.serve(&[]);
        let run = daemon.submit("a", "go");
        let child = child_of(&project);
        if cancel {
            project.run(&["cancel", "last"]);
            assert_eq!(daemon.settled(&run)["status"], "cancelled");
        } else {
            daemon.kill();
        }
        wait_until_gone(child);
    }
}

#[test]
fn a_timeout_ends_the_group_and_repeats_only_what_is_idempotent() {
    for (keys, status, code, most_starts) in [
        ("timeout: 300ms", "failed", json!("TIMEOUT"), 1),
        ("call_timeout: 300ms, retries: 2", "waiting", Value::Null, 1),
        ("call_timeout: 300ms, idempotent: true", "failed", json!("TIMEOUT"), 2),
    ] {
        let project = shell("sleep 200 & echo $! >> children; wait", keys);
        let daemon = project.serve(&[]);
        let run = daemon.fire("a", "go");
        assert_eq!((&run["status"], &run["error"]["code"]), (&json!(status), &code));
        assert_eq!(run["error"].to_string().contains("tried 2 times"), most_starts == 2);
        let children = project.read("children");
        assert!(children.lines().count() <= most_starts);
        children.lines().for_each(|pid| wait_until_gone(pid.parse().unwrap()));
    }
}

#[test]
fn an_output_may_be_16_mib_and_no_more() {
    let fired = shell("yes | head -c 16777216", "").run(&["fire", "a", "go"]).expect(0);
    assert_eq!(fired.stdout.len(), 16 << 20);
    // A byte that is not UTF-8 becomes three.
    for line in ["yes", r"head -c 6000000 /dev/zero | tr '\0' '\377'"] {
        assert_has(failure(&shell(line, "").fire("a", "go"), "OUTPUT_TOO_LARGE"), "16 MiB");
    }
}

#[test]
fn a_commands_output_is_checked_against_its_schema_without_a_second_run() {
    let project = shell("echo ran >> log; cat", "output_schema: {required: [n]}");
    assert_eq!(*output(&project.fire("a", r#"{"n": 1}"#)), json!({"n": 1}));
    failure(&project.fire("a", "{}"), "OUTPUT_INVALID");
    assert_eq!(project.read("log"), "ran\nran\n");
}

#[test]
fn a_secret_that_a_command_echoes_is_kept_nowhere() {
    for line in ["echo $API_KEY", "echo $API_KEY >&2; exit 1", "echo $API_KEY; exit 1"] {
        for written in [SECRET, "'${HIDDEN}'"] {
            let project =
                shell(line, &format!("env: {{API_KEY: {written}}}")).env("HIDDEN", SECRET);
            assert_has(fire_discreetly(&project), "[secret]");
        }
    }
}

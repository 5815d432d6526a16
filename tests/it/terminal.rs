//! The command line on a terminal.

use crate::support::*;
use serde_json::json;

const WINDOW: (u16, u16) = (24, 80);
const HELD: &str = "'until [ -e go ]; do sleep 0.02; done; echo late'";
const GATED: &str = "agents: [{id: gated, command: [cat], approval: true}]";
const PROMPT: &str = "[y]es, [n]o or [l]ater:";

fn line_with<'a>(screen: &'a str, part: &str) -> &'a str {
    let lines: Vec<_> = screen.lines().filter(|line| line.contains(part)).collect();
    assert_eq!(lines.len(), 1, "{part:?} in:\n{screen}");
    lines[0]
}

#[test]
fn the_tree_is_drawn_in_place_with_tasks_times_and_tokens() {
    let model = Model::new(|request| match request.is_planning() {
        true => Reply::text(json!({"tasks": [{"title": "Facts", "description": "Gather facts."}]})),
        false => Reply::text("findings"),
    });
    let project = Project::with_model(
        &model,
        &format!(
            "agents:
  - {{id: chief, role: coordinator, provider: mock, model: m, workers: [scout], coordinator: {{mode: team}}}}
  - {{id: scout, role: worker}}
  - {{id: slow, depends_on: [chief], command: {HELD}}}
  - {{id: after, depends_on: [slow], command: [cat]}}"
        ),
    );
    let mut terminal = Terminal::start(&project, WINDOW, &["fire", "chief", "x"]);
    let live = terminal.shows("├ ✓ chief");
    let task = line_with(&live, "│ ├ ✓ Facts [scout]");
    assert!(regex::Regex::new(r"\d+m?s +\d+ tok").unwrap().is_match(task), "{task}");
    terminal.shows("└ ○ after");
    project.write("go", "");
    let last = terminal.expect(0);
    assert_has(line_with(&last, "after"), "✓");
    assert!(last.starts_with("run ") && last.trim_end().ends_with("\nlate"), "{last}");
}

#[test]
fn a_crowded_tree_keeps_to_a_small_window_and_shows_what_is_running() {
    let skipped = (0..10_000)
        .map(|n| format!("  - {{id: n{n}, depends_on: [first], when: 'false', command: [cat]}}\n"));
    let project = Project::new(&format!(
        "agents:\n  - {{id: first, command: [cat]}}\n{}  - {{id: the-one-that-is-still-running, depends_on: [first], command: {HELD}}}",
        skipped.collect::<String>()
    ));
    let mut terminal = Terminal::start(&project, (10, 40), &["fire", "first", "x"]);
    terminal.shows("… and 9996 skipped");
    let live = terminal.shows("the-one-that");
    assert!(live.starts_with("run ") && !terminal.has_wrapped(), "{live}");
    project.write("go", "");
    assert_has(terminal.expect(0), "late");
}

#[test]
fn a_decision_is_asked_in_place_while_other_branches_run_and_earlier_typing_does_not_answer_it() {
    let project = Project::new(&format!(
        "agents:
  - {{id: first, command: 'until [ -e typed ]; do sleep 0.02; done; echo to-be-shown'}}
  - {{id: gated, depends_on: [first], command: [tee, approved], approval: true}}
  - {{id: slow, depends_on: [first], command: {HELD}}}"
    ));
    let mut terminal = Terminal::start(&project, WINDOW, &["fire", "first", "x"]);
    terminal.press("no thanks\n");
    wait_until("the echo", || terminal.raw().contains("no thanks"));
    project.write("typed", "");
    assert_has(terminal.shows(PROMPT), "to-be-shown");
    terminal.press("\ny\n");
    wait_until("the approved step", || project.path("approved").exists());
    project.write("go", "");
    terminal.expect(0);
}

#[test]
fn a_decision_can_be_rejected_left_open_or_answered_elsewhere() {
    let project = Project::new(GATED);
    for (keys, code, part) in [
        ("n too risky\n", 1, "too risky"),
        ("later\n", 3, "lattice approve"),
        ("\x04", 3, "lattice approve"),
        ("\x03", 3, "lattice approve"),
    ] {
        let mut terminal = Terminal::start(&project, WINDOW, &["fire", "gated", "x", "--fresh"]);
        terminal.shows(PROMPT);
        terminal.press(keys);
        assert_has(terminal.expect(code), part);
    }
    let mut terminal = Terminal::start(&project, WINDOW, &["fire", "gated", "elsewhere"]);
    terminal.shows(PROMPT);
    project.run(&["approve", "last"]).expect(0);
    assert_has(terminal.expect(0), "answered elsewhere");
    Terminal::start(&project, WINDOW, &["--json", "fire", "gated", "for a script"]).expect(3);
}

#[test]
fn an_agents_question_is_answered_in_place() {
    let model =
        Model::new(|request| match request.said_by("tool").concat().contains("turquoise") {
            true => Reply::text("painted"),
            false => Reply::calls(&[("ask_human", json!({"question": "Which colour?"}))]),
        });
    let project = Project::with_model(
        &model,
        "agents: [{id: a, provider: mock, model: m, tools: [ask_human]}]",
    );
    let mut terminal = Terminal::start(&project, WINDOW, &["fire", "a", "x"]);
    assert_has(terminal.shows("Your answer"), "Which colour?");
    terminal.press("turquoise\n");
    assert_has(terminal.expect(0), "painted");
}

#[test]
fn escapes_in_users_text_stay_text_and_no_color_is_honoured() {
    let goal = "\x1b]0;title\x07 \x1b[35m \u{9b}2J";
    let project = Project::new(
        "agents: [{id: a, for_each: '[goal]', approval: true, command: 'cat >&2; exit 1'}]",
    );
    let session = |project: &Project| {
        let mut fire = Terminal::start(project, WINDOW, &["fire", "a", goal, "--fresh"]);
        fire.shows(PROMPT);
        fire.press("y\n");
        fire.expect(1);
        let looks = [&["show", "last"][..], &["runs"]].map(|args| {
            let mut terminal = Terminal::start(project, WINDOW, args);
            assert_has(terminal.expect(0), "\\u{1b}]0;");
            terminal.raw()
        });
        fire.raw() + &looks.concat()
    };
    let styles = regex::Regex::new("\x1b\\[[0-9;]*m").unwrap();
    let coloured = session(&project);
    assert!(styles.is_match(&coloured));
    assert!(!["\x1b]", "\x07", "\x1b[35m", "\u{9b}"].iter().any(|part| coloured.contains(part)));
    let project = project.env("NO_COLOR", "1");
    assert!(!styles.is_match(&session(&project)));
    assert!(!session(&project.env("TERM", "dumb")).contains('\x1b'));
}

#[test]
fn show_and_runs_fit_80_columns_and_a_pipe_gets_whole_plain_lines() {
    let id = "an-agent-with-a-name-that-is-far-longer-than-any-column-could-be-and-then-some";
    let project = Project::new(&format!("agents: [{{id: {id}, command: [cat]}}]"));
    let goal = "漢字 and words ".repeat(12);
    let run = project.fire(id, &goal);
    for args in [&["show", "last"][..], &["runs"]] {
        let mut terminal = Terminal::start(&project, (60, 80), args);
        assert_has(terminal.expect(0), "completed");
        assert!(!terminal.has_wrapped(), "{}", terminal.screen());
        let piped = project.run(args).expect(0).stdout;
        assert!(piped.contains(id_of(&run)) && piped.contains(id) && !piped.contains('\x1b'));
    }
    let listed = Terminal::start(&project, WINDOW, &["runs"]).expect(0);
    let short_id = listed.lines().nth(1).unwrap().split(' ').next().unwrap();
    assert_has(project.run(&["show", short_id]).expect(0).stdout, goal.trim());
}

#[test]
fn a_decision_left_for_later_is_told_in_words_that_fit() {
    let project = Project::new(GATED);
    let goal = "several plain words ".repeat(8);
    let mut terminal = Terminal::start(&project, (60, 80), &["fire", "gated", &goal]);
    terminal.shows(PROMPT);
    terminal.press("l\n");
    let screen = terminal.expect(3);
    let notice = screen.split_once("the run is waiting").unwrap().1;
    assert_has(notice, ": several plain words");
    assert!(
        !notice.contains("fingerprint") && !notice.contains('{') && !terminal.has_wrapped(),
        "{screen}"
    );
}

#[test]
fn a_mark_that_reorders_text_is_spelled_out_in_notices_and_test_names() {
    let project = Project::new(GATED);
    let notice = project.run(&["fire", "gated", "pay \u{202e}001"]).expect(3).stderr;
    project.write(
        "workflows/a.test.yaml",
        project.run(&["test", "--record", "last"]).expect(0).stdout,
    );
    for said in [notice, project.run(&["test"]).expect(0).stdout] {
        assert!(said.contains("pay \\u{202e}001") && !said.contains('\u{202e}'), "{said}");
    }
}

#[test]
fn an_interrupted_tree_counts_what_completed_and_says_why_once() {
    let project = Project::new(CHAIN).with_steps();
    project.hold("b");
    let mut terminal = Terminal::start(&project, (24, 120), &["fire", "a", "x"]);
    project.wait_for_calls("b", 1);
    terminal.press("\x03");
    let screen = terminal.expect(1);
    assert_has(&*screen, "1/3 steps");
    line_with(&screen, "the run was interrupted");
}

#[test]
fn help_is_wrapped_between_words() {
    for args in [&["--help"][..], &["serve", "--help"], &["fire", "--help"]] {
        let mut terminal = Terminal::start(&Project::new(""), (120, 80), args);
        assert_has(terminal.expect(0), "Usage");
        assert!(!terminal.has_wrapped(), "{}", terminal.screen());
    }
}

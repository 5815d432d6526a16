//! What `lattice check` says of files that are wrong.

use crate::support::*;
use serde_json::Value;

fn errors(project: &Project) -> Vec<Value> {
    let checked = project.run(&["--json", "check"]).expect(2);
    checked.json()["errors"].as_array().unwrap().clone()
}

#[track_caller]
fn only_error(project: &Project) -> Value {
    let mut errors = errors(project);
    assert_eq!(errors.len(), 1, "{errors:#?}");
    errors.remove(0)
}

#[test]
fn each_error_gives_its_place_its_source_line_and_a_fix() {
    const HEAD: &str = "agents:\n- {id: first, command: cat}\n";
    // `§` marks the place.
    for (marked, message, fix) in [
        ("§workflow: []", "unknown key `workflow`", "did you mean `workflows`?"),
        ("- {id: é, command: cat, §depend_on: first}", "unknown key", "`depends_on`?"),
        ("- {id: a, command: cat, retries: §many}", "found `many`", "whole number"),
        ("- {id: a, command: cat, idempotent: §maybe}", "found `maybe`", "`true`"),
        ("- {id: a, command: cat, timeout: §30}", "not a duration", "30s"),
        ("- {id: a, command: cat, role: §wroker}", "unknown value", "`worker`?"),
        ("- {id: §a.b, command: cat}", "not an id", "letters, digits"),
        ("- {id: §a}", "nothing backs", "`command`"),
        ("- {id: a, command: cat, §id: b}", "duplicate key `id`", "keep one"),
        ("- {id: §first, command: cat}", "duplicate id", "rename"),
        ("- {id: a, command: cat, depends_on: [§frist]}", "unknown dependency", "`first`?"),
        ("- {id: a, provider: §olama, model: m}", "unknown provider", "`ollama`?"),
        (
            "- {id: a, provider: ollama, model: m, tools: §websearch}",
            "unknown tool",
            "`web_search`?",
        ),
        ("workflows: [{id: w, entry_point: §frist}]", "unknown entry point", "`first`?"),
        ("schedules: [{id: s, workflow: §frist, every: 1h}]", "unknown target", "`first`?"),
        ("schedules: [§{id: s, workflow: first}]", "exactly one of", "add one"),
        ("schedules: [§{id: s, every: 1h}]", "missing key `workflow`", "agent to run"),
        ("schedules: [{id: s, workflow: first, every: §0s}]", "too short", "100ms"),
        ("schedules: [{id: s, workflow: first, cron: §'61 * * * *'}]", "not a cron", "weekday"),
        ("schedules: [{id: s, workflow: first, cron: §'0 0 30 2 *'}]", "never comes", "day"),
        (
            "schedules: [{id: s, workflow: first, cron: '@daily', timezone: §Berlin}]",
            "unknown time zone",
            "`Europe/Berlin`?",
        ),
        ("schedules: [{id: s, workflow: first, every: 1h, timezone: §UTC}]", "no effect", "remove"),
        ("webhooks: [§{name: w, verify: github}]", "missing key `secret`", "signs with"),
        ("webhooks: [{name: w, verify: standard, secret: §whsec_!}]", "not base64", "openssl"),
        ("webhooks: [{name: w, verify: github, secret: s, events: §e}]", "no effect", "remove"),
        ("webhooks: [{name: w, url: 'https://example.test', events: §[]}]", "is empty", "list"),
        ("skills: [{id: s, reacts_to: e, agents: [§frist]}]", "unknown holder", "`first`?"),
        ("skills: [§{id: s, agents: first}]", "missing key `reacts_to`", "events"),
        ("- {id: a, command: cat, reacts_to: {subject: §a..b}}", "not a NATS subject", "dots"),
        ("- {id: a, command: cat, reacts_to: {subject: §'>'}}", "own traffic", "begin"),
        ("- {id: a, command: cat, reacts_to: {event: e, subject: §s}}", "also set", "two"),
        ("- {id: a, role: worker, §depends_on: first}", "no effect on a worker", "remove"),
        ("- {id: a, command: cat, §model: m}", "no effect on a command", "remove"),
        ("- {id: a, role: coordinator, htn_methods_file: §no.yaml}", "cannot find", "beside"),
        ("- {id: a, command: cat, prompt: §'{{ goal'}", "does not parse", "close each"),
        ("- {id: a, command: cat, prompt: §'{{ gaol }}'}", "unknown template name", "`goal`?"),
        ("- {id: a, command: cat, prompt: §'{{ deps.first }}'}", "not a dependency", "none"),
        (
            "- {id: a, command: cat, depends_on: first}\nworkflows: [{id: w, agents: [§a]}]",
            "does not list",
            "add `first`",
        ),
        ("- id: é\n  prompt: Say§: hello", "cannot read this YAML", "quote text"),
        ("- §*nowhere", "no anchor", "`&name`"),
    ] {
        let before = format!("{HEAD}{}", marked.split_once('§').unwrap().0);
        let yaml = format!("{HEAD}{}\n", marked.replace('§', ""));
        let (line, left) = (before.split('\n').count(), before.rsplit('\n').next().unwrap());
        let error = only_error(&Project::new(&yaml));
        assert_eq!(error["file"], "workflows/main.yaml");
        assert_eq!([&error["line"], &error["column"]], [line, left.chars().count() + 1], "{error}");
        assert_eq!(error["source"], yaml.lines().nth(line - 1).unwrap());
        assert_has(error["message"].clone(), message);
        assert_has(error["help"].clone(), fix);
    }
}

#[test]
fn all_errors_of_all_files_come_in_one_pass() {
    let project = Project::new(
        "agents:\n- {id: a, command: cat, retries: x, timeout: y}\n- {id: b, command: cat, depends_on: zzz}\n- {id: c, role: coordinator, htn_methods_file: methods/m.yaml}",
    );
    project.write("workflows/other.yaml", "agents: [");
    project.write("methods/m.yaml", "methods:\n- {task: t, subtasks: [{task: nope}]}");
    let places: Vec<_> = errors(&project)
        .iter()
        .map(|error| format!("{}:{}", error["file"].as_str().unwrap(), error["line"]))
        .collect();
    assert_eq!(
        places[..4],
        [
            "methods/m.yaml:2",
            "workflows/main.yaml:2",
            "workflows/main.yaml:2",
            "workflows/main.yaml:3"
        ]
    );
    assert_has(&*places[4], "workflows/other.yaml");
}

#[test]
fn a_duplicate_shows_both_places() {
    let project = Project::new("agents: [{id: a, command: cat}]");
    project.write("workflows/more.yaml", "\nagents:\n- id: a\n  command: cat\n  command: wc");
    let said = project.run(&["check"]).expect(2).stderr;
    for part in [
        "main.yaml:1:15",
        "more.yaml:3:7",
        "more.yaml:4:3",
        "more.yaml:5:3",
        "5 |   command: wc\n      |   ^^^^^^^",
    ] {
        assert_has(&*said, part);
    }
}

#[test]
fn a_cycle_shows_its_path() {
    let project = Project::new(
        "defaults: {command: cat}\nagents: [{id: a, depends_on: b}, {id: b, depends_on: c}, {id: c, depends_on: a}]",
    );
    assert_has(only_error(&project), "a → b → c → a");
}

#[test]
fn a_broken_file_causes_no_errors_in_the_files_around_it() {
    let project =
        Project::new("agents: [{id: chief, role: coordinator, htn_methods_file: plan.yaml}");
    project
        .write("workflows/plan.yaml", "methods: [{task: t, goal: go, subtasks: [{command: cat}]}]");
    project.write("workflows/user.yaml", "workflows: [{id: w, entry_point: chief}]");
    assert_eq!(only_error(&project)["file"], "workflows/main.yaml");
}

#[test]
fn a_file_that_is_not_utf8_is_refused_at_its_first_bad_byte() {
    let project = Project::new("");
    project.write("workflows/main.yaml", b"agents:\n- id: caf\xe9\n");
    let error = only_error(&project);
    assert_eq!([&error["line"], &error["column"]], [2, 10]);
    assert_has(error, "save it as UTF-8");
}

#[test]
fn text_pasted_from_a_page_is_refused_by_its_cause() {
    for (yaml, cause) in [
        ("```yaml\nagents: []\n```\n", "remove the ``` lines"),
        ("agents:\n- id:\u{a0}a\n  command: cat\n", "no-break space"),
        ("agents:\n- id: a\n  command:\u{a0}cat\n", "no-break space"),
        ("agents:\n- id: a\n\tcommand: cat\n", "found a tab"),
    ] {
        assert_has(only_error(&Project::new(yaml)), cause);
    }
}

#[test]
fn a_file_past_a_limit_is_refused_by_that_limit() {
    let nested = |depth| format!("x-a: {}{}", "[".repeat(depth), "]".repeat(depth));
    let bomb = |seed: String| {
        let levels =
            (1..12).map(|at| format!("x-{at}: &a{at} [{}]\n", format!("*a{},", at - 1).repeat(9)));
        format!("x-0: &a0 {seed}\n{}", levels.collect::<String>())
    };
    for (yaml, limit) in [
        ("#".repeat((8 << 20) + 1), "8388609 bytes; the limit is 8 MiB"),
        (nested(100), "more than 64 levels"),
        (nested(5000), "more than 64 levels"),
        (bomb("x".into()), "aliases expanded it passes the limit"),
        (bomb("x".repeat(50_000)), "aliases expanded it passes the limit"),
    ] {
        assert_has(only_error(&Project::new(&yaml)), limit);
    }
}

#[test]
fn no_diagnostic_shows_a_typed_secret() {
    let long = format!(
        "agents: [{{id: a, command: cat, env: {{TOKEN: {}}}, oops: 1}}]",
        "HUSH".repeat(100)
    );
    for yaml in [
        "providers: {openai: {api_key: sk-HUSH-HUSH, oops: 1}}",
        "providers: {openai: {api_kye: sk-HUSH-HUSH}}",
        "providers: {openai: {api_key: '${K:-sk-HUSH-HUSH}', oops: 1}}",
        "providers: {openai: {api_key: /HUSH+HUSH=, oops: 1}}",
        "providers: {openai: {base_url: 'http://me:HUSH-HUSH@127.0.0.1', oops: 1}}",
        "providers:\n  openai:\n    api_key:sk-HUSH-HUSH",
        "providers:\n  openai:\n    api_key sk-HUSH-HUSH",
        "providers:\n  openai:\n    api_key: \"sk-HUSH-HUSH",
        "agents: [{id: a, command: cat, env: API_KEY=sk-HUSH-HUSH}]",
        "agents: [{id: a, command: cat, env: {PASSWORD: \"a HUSH, b HUSH\"}, oops: 1}]",
        &long,
    ] {
        let checked = Project::new(yaml).run(&["--json", "check"]).expect(2);
        assert!(!(checked.stdout + &checked.stderr).contains("HUSH"), "{}", checked.stderr);
    }
}

#[test]
fn bad_usage_exits_with_2_and_names_the_cause() {
    let project = Project::new("agents: [{id: echo, command: cat}]");
    for (args, cause) in [
        (&["frie"][..], "fire"),
        (&["fire", "echo"], "<GOAL>"),
        (&["fire", "echo", " "], "the goal is empty"),
        (&["fire", "ecoh", "x"], "did you mean `echo`?"),
        (&["fire", "echo", "x", "--input", "{"], "not JSON"),
        (&["serve", "--listen", "7420"], "HOST:PORT"),
        (&["serve", "--retain", "30"], "not a duration"),
        (&["serve", "--prefix", "a b"], "letters, digits"),
        (&["runs", "--status", "done"], "completed"),
        (&["emit", "a b"], "not an event name"),
        (&["-C", "nowhere", "check"], "does not exist"),
        (&["-C", "workflows", "check"], "no workflows/ folder"),
    ] {
        assert_has(project.run(args).expect(2).stderr, cause);
    }
}

//! Nodes and edges: what runs, when, and with which text.

use crate::support::*;
use reqwest::Method;
use serde_json::{Value, json};

const MODELS: &str = "defaults: {provider: mock, model: m}\n";

/// Repeats its message. An agent with a system prompt first waits for the gate.
fn echo(gate: &Gate) -> Model {
    let gate = gate.clone();
    Model::new(move |request| {
        if !request.system().is_empty() {
            gate.wait();
        }
        Reply::text(request.user())
    })
}

fn statuses(run: &Value) -> String {
    let nodes = run["nodes"].as_object().unwrap().iter();
    nodes
        .map(|(id, node)| format!("{id}:{}", node["status"].as_str().unwrap()))
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn a_target_decides_which_nodes_run() {
    let project = Project::new("
defaults: {command: cat}
agents: [{id: a}, {id: b, depends_on: a}, {id: c, depends_on: b}, {id: x}, {id: y, depends_on: [a, x]}]
workflows:
- {id: listed, entry_point: a, agents: [b]}
- {id: middle, entry_point: b}
- {id: x, agents: [a, x, y]}
");
    for (target, expected) in [
        ("a", "a:completed b:completed c:completed y:skipped"),
        ("listed", "a:completed b:completed"),
        ("middle", "b:completed c:completed"),
        ("x", "a:completed x:completed y:completed"),
    ] {
        let run = project.fire(target, "go");
        assert_eq!((&*statuses(&run), &run["status"]), (expected, &json!("completed")));
    }
    assert_has(
        project.fire("a", "go")["nodes"]["y"]["error"].clone(),
        "needs `x`, outside this run",
    );
}

#[test]
fn a_message_is_the_goal_then_the_input_then_each_dependency() {
    let model = echo(&Gate::default());
    let project = Project::with_model(
        &model,
        &format!(
            "{MODELS}agents: [{{id: a, command: echo A}}, {{id: pipe, depends_on: a, command: cat}}, {{id: z, depends_on: [pipe, a]}}]"
        ),
    );
    let run = project.run(&["--json", "fire", "a", "go", "--input", r#"{"n":1}"#]).json();
    assert_eq!(run["nodes"]["pipe"]["output"], "A\n");
    assert_eq!(run["output"], "go\n\n## input\n\n{\"n\":1}\n\n## pipe\n\nA\n\n## a\n\nA");
}

#[test]
fn a_template_sees_fields_and_none_but_no_undefined_name() {
    let project = Project::new(
        r#"
defaults: {command: cat}
agents:
- {id: a, command: [echo, '{"n": 7}'], output_schema: {type: object}}
- {id: b, depends_on: a, prompt: "{{ goal }} {{ deps.a.n }}"}
- {id: c, depends_on: a, prompt: "{% if deps.a is none %}unset{% endif %}"}
- {id: d, prompt: "{{ input.absent }}"}
"#,
    );
    assert_eq!(project.fire("a", "go")["nodes"]["b"]["output"], "go 7");
    assert_eq!(project.fire("c", "go")["output"], "unset");
    assert_eq!(project.fire("d", "go")["error"]["code"], "TEMPLATE_ERROR");
}

#[test]
fn the_output_is_that_of_the_final_nodes_in_declared_order_or_the_template() {
    let project = Project::new("
agents: [{id: a, command: echo A}, {id: z, depends_on: a, command: echo Z}, {id: b, depends_on: a, command: echo B}]
workflows: [{id: w, entry_point: a, output: '{{ deps.b }}{{ deps.a }} {{ goal }}'}]");
    assert_eq!(project.fire("a", "go")["output"], "## z\n\nZ\n\n## b\n\nB");
    assert_eq!(project.fire("w", "go")["output"], "BA go");
}

#[test]
fn a_failure_skips_its_descendants_and_strands_no_join() {
    let project = Project::new(
        "
defaults: {command: cat, retries: 0}
agents:
- {id: a}
- {id: bad, depends_on: a, command: echo broke >&2; exit 3}
- {id: child, depends_on: bad}
- {id: good, depends_on: a}
- {id: join, depends_on: [child, good]}",
    );
    let run = project.run(&["--json", "fire", "a", "go"]).expect(1).json();
    assert_eq!(statuses(&run), "a:completed bad:failed child:skipped good:completed join:skipped");
    assert_eq!(run["status"], "failed");
    assert_has(run["error"].clone(), "broke");
    assert_has(run["nodes"]["child"]["error"].clone(), "`bad`, which failed");
}

#[test]
fn a_join_starts_once_with_every_input_in_every_order_of_completions() {
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let gates: [Gate; 3] = Default::default();
        let held = gates.clone();
        let model = Model::new(move |request| {
            request.system().parse().into_iter().for_each(|at: usize| held[at].wait());
            Reply::text(format!("said {}", request.system()))
        });
        let project = Project::with_model(&model, &format!("{MODELS}
agents: [{{id: p0, system_prompt: 0}}, {{id: p1, system_prompt: 1}}, {{id: p2, system_prompt: 2}}, {{id: join, depends_on: [p0, p1, p2]}}]
workflows: [{{id: w, agents: [p0, p1, p2, join]}}]"));
        let daemon = project.serve(&[]);
        let run = daemon.submit("w", "go");
        for at in order {
            gates[at].open();
            wait_until("the parent", || {
                statuses(&daemon.runs()[0]).contains(&format!("p{at}:completed"))
            });
        }
        assert_eq!(daemon.settled(&run)["status"], "completed");
        assert_eq!(model.calls(), 4);
        assert_eq!(
            model.requests()[3].user(),
            "go\n\n## p0\n\nsaid 0\n\n## p1\n\nsaid 1\n\n## p2\n\nsaid 2"
        );
    }
}

#[test]
fn a_busy_node_holds_up_no_other_branch() {
    let gate = Gate::default();
    let model = echo(&gate);
    let project = Project::with_model(
        &model,
        &format!(
            "{MODELS}agents: [{{id: a}}, {{id: b, depends_on: a}}, {{id: c, depends_on: a, system_prompt: held}}, {{id: d, depends_on: b}}]"
        ),
    );
    let daemon = project.serve(&[]);
    let run = daemon.submit("a", "go");
    wait_until("d", || statuses(&daemon.runs()[0]).ends_with("c:running d:completed"));
    gate.open();
    assert_eq!(daemon.settled(&run)["status"], "completed");
}

#[test]
fn runs_at_once_never_see_each_others_text() {
    let gate = Gate::default();
    let model = echo(&gate);
    let project = Project::with_model(
        &model,
        &format!("{MODELS}agents: [{{id: a, system_prompt: held}}, {{id: b, depends_on: a}}]"),
    );
    let daemon = project.serve(&[]);
    let runs: Vec<_> = (0..64).map(|at| daemon.submit("a", &format!("goal {at}"))).collect();
    model.wait_for_calls(64);
    gate.open();
    for (at, run) in runs.iter().enumerate() {
        assert_eq!(daemon.settled(run)["output"], format!("goal {at}\n\n## a\n\ngoal {at}"));
    }
}

#[test]
fn runs_past_the_limit_are_queued_durably_and_begin_in_order() {
    let gate = Gate::default();
    let model = echo(&gate);
    let project = Project::with_model(
        &model,
        &format!(
            "{MODELS}agents: [{{id: a, system_prompt: held}}]\nworkflows: [{{id: w, entry_point: a, max_concurrent_runs: 1}}]"
        ),
    );
    let daemon = project.serve(&[]);
    let runs = ["1", "2", "3"].map(|goal| daemon.submit("w", goal));
    assert_eq!(runs.each_ref().map(|run| &run["status"]), ["running", "queued", "queued"]);
    model.wait_for_calls(1);
    daemon.kill();
    let daemon = project.serve(&[]);
    gate.open();
    assert_eq!(daemon.settled(&runs[2])["output"], "3");
    assert_eq!(model.requests().iter().map(Request::user).collect::<String>(), "1123");
}

#[test]
fn a_goal_stays_text_in_templates_commands_replies_and_logs() {
    let goal =
        "$(touch made) `touch made` '\" {{ 7 * 7 }} <script>x</script>\r\nx-made: 1 \u{1b}[2J";
    let project = Project::new(
        r#"
agents:
- {id: template, prompt: "{{ goal }}", command: cat}
- {id: again, depends_on: template, prompt: "{{ deps.template }}", command: cat}
- {id: argument, command: [printf, "%s", "{{ goal }}"]}
- {id: variable, command: 'printf %s "$LATTICE_GOAL"'}
- {id: fails, command: 'cat >&2; exit 1', retries: 0}
"#,
    );
    let daemon = project.serve(&[]);
    for target in ["template", "argument", "variable"] {
        assert_eq!(daemon.fire(target, goal)["output"], goal);
    }
    assert!(!project.path("made").exists());
    let reply = daemon.request(Method::GET, "/v1/runs/last").send().unwrap();
    assert_eq!(reply.headers()["content-type"], "application/json");
    assert_eq!(reply.headers()["x-content-type-options"], "nosniff");
    assert!(!reply.headers().contains_key("x-made"));
    let progress = project.run(&["fire", "fails", goal]).expect(1).stderr;
    assert_has(&*progress, "\\u{1b}[2J");
    assert!(!(progress + &daemon.process.stderr()).contains('\u{1b}'));
}

//! `when`, `join`, `approval`, `for_each`, `repeat`, `wait_for`, inner workflows and `input_schema`.

use crate::support::*;
use serde_json::{Value, json};

fn project(yaml: &str) -> Project {
    Project::new(yaml).with_steps()
}

fn fire_with(project: &Project, target: &str, input: Value, code: i32) -> Value {
    project.json(&["fire", target, "go", "--input", &input.to_string()], code)
}

fn statuses<const N: usize>(run: &Value, nodes: [&str; N]) -> [String; N] {
    nodes.map(|node| run["nodes"][node]["status"].as_str().unwrap().to_owned())
}

fn wait_for_status(daemon: &Daemon, run: &Value, node: &str, status: &str) {
    let path = format!("/v1/runs/{}", id_of(run));
    wait_until(status, || {
        daemon
            .get(&path)
            .pointer(&format!("/nodes/{node}/status"))
            .is_some_and(|found| found == status)
    });
}

const BRANCHES: &str = "defaults: {idempotent: true}
agents:
  - {id: a, command: [./step, a], prompt: go}
  - {id: left, command: [./step, left], depends_on: a, when: input.left}
  - {id: below, command: [./step, below], depends_on: left}
  - {id: right, command: [./step, right], depends_on: a, when: \"input.right and deps.a == 'a(go)'\"}
  - {id: merge, command: [cat], depends_on: [below, right], prompt: '{{ deps.below }} {{ deps.right }}'}
";

#[test]
fn a_branch_that_is_not_taken_never_strands_its_join() {
    let project = project(BRANCHES);
    for (left, right, output) in [
        (true, false, json!("below(left(a(go))) null")),
        (false, true, json!("null right(a(go))")),
        (true, true, json!("below(left(a(go))) right(a(go))")),
        (false, false, Value::Null),
    ] {
        let run = fire_with(&project, "a", json!({"left": left, "right": right}), 0);
        assert_eq!(run["output"], output);
        assert_eq!(run["nodes"]["below"]["error"]["code"] == "CONDITION_FALSE", !left);
        assert_eq!(run["nodes"]["merge"]["status"] == "skipped", !left && !right);
    }
}

#[test]
fn a_failed_branch_skips_the_join_and_a_kill_or_refire_runs_only_that_branch() {
    let (project, input) = (project(BRANCHES), json!({"right": true}));
    project.hold("right");
    let cut_off = project.start(&["fire", "a", "go", "--input", &input.to_string()]);
    project.wait_for_calls("right", 1);
    cut_off.kill();
    project.spoil("right");
    project.release("right");
    let run = fire_with(&project, "a", input.clone(), 1);
    assert_eq!(run["nodes"]["merge"]["error"]["code"], "DEPENDENCY_FAILED");
    project.mend("right");
    assert_eq!(fire_with(&project, "a", input, 0)["output"], "null right(a(go))");
    assert_eq!(project.calls(["a", "left", "right"]), [1, 0, 3]);
}

fn race(join: &str) -> Project {
    project(&format!(
        "defaults: {{idempotent: true}}
agents:
  - {{id: a, command: [./step, a]}}
  - {{id: b, command: [./step, b]}}
  - {{id: c, command: [./step, c]}}
  - {{id: j, command: [./step, j], depends_on: [a, b, c], join: {join}, idempotent: false, prompt: '{{{{ deps.a }}}} {{{{ deps.b }}}} {{{{ deps.c }}}}'}}
  - {{id: end, command: [./step, end], depends_on: j}}
workflows: [{{id: w, agents: [a, b, c, j, end]}}]"
    ))
}

#[test]
fn in_every_order_a_join_starts_once_with_the_first_two_across_a_kill() {
    for order in [
        ["a", "b", "c"],
        ["a", "c", "b"],
        ["b", "a", "c"],
        ["b", "c", "a"],
        ["c", "a", "b"],
        ["c", "b", "a"],
    ] {
        let project = race("2");
        order.iter().for_each(|step| project.hold(step));
        let daemon = project.serve(&[]);
        let run = daemon.submit("w", "go");
        project.release(order[0]);
        wait_for_status(&daemon, &run, order[0], "completed");
        daemon.kill();
        let daemon = project.serve(&[]);
        project.release(order[1]);
        wait_for_status(&daemon, &run, "end", "completed");
        project.release(order[2]);
        let given = ["a", "b", "c"]
            .map(|id| if id == order[2] { "null".into() } else { format!("{id}(go)") });
        let run = daemon.settled(&run);
        assert_eq!(run["output"], format!("end(j({}))", given.join(" ")));
        assert_eq!(
            (project.calls(["j", order[0]]), &run["nodes"][order[2]]["status"]),
            ([1, 1], &json!("completed"))
        );
    }
}

#[test]
fn failures_before_a_join_count_only_when_it_is_out_of_reach() {
    let project = race("2");
    project.spoil("a");
    assert_eq!(project.json(&["fire", "w", "one"], 0)["output"], "end(j(null b(one) c(one)))");
    project.spoil("b");
    let run = project.json(&["fire", "w", "two"], 1);
    assert_eq!(statuses(&run, ["c", "j", "end"]), ["completed", "skipped", "skipped"]);
    assert_eq!(run["error"]["code"], "COMMAND_FAILED");
}

#[test]
fn a_refire_keeps_the_winner_of_a_race() {
    let project = race("any");
    project.hold("a");
    project.hold("b");
    project.spoil("end");
    let daemon = project.serve(&[]);
    let run = daemon.submit("w", "go");
    wait_for_status(&daemon, &run, "end", "failed");
    project.release("a");
    project.release("b");
    assert_eq!(daemon.settled(&run)["status"], "failed");
    project.mend("end");
    assert_eq!(daemon.fire("w", "go")["output"], "end(j(null null c(go)))");
    assert_eq!(project.calls(["a", "b", "c", "j"]), [1; 4]);
}

fn gated(approval: &str) -> Project {
    project(&CHAIN.replace("depends_on: [a]", &format!("depends_on: [a], approval: {approval}")))
}

#[test]
fn an_approval_survives_a_kill_and_holds_for_exactly_what_was_shown() {
    let project = gated("true");
    let run = project.serve(&[]).fire("a", "go");
    let decision = &run["decisions"][0];
    assert_eq!(
        [&run["status"], &decision["kind"], &decision["content"]["message"]],
        ["waiting", "approval", "a(go)"]
    );
    assert_has(
        project.json(&["reject", "last", "--answer", "not yet"], 1)["error"].clone(),
        "rejected it: not yet",
    );
    project.json(&["fire", "a", "go"], 3);
    assert_eq!(project.calls(["a", "b"]), [1, 0]);
    project.spoil("c");
    project.json(&["approve", "last"], 1);
    project.json(&["fire", "a", "go"], 1);
    project.write(
        "workflows/main.yaml",
        project.read("workflows/main.yaml").replace("step, b]", "step, b, more]"),
    );
    project.mend("c");
    project.json(&["fire", "a", "go"], 3);
    assert_eq!(project.calls(["b"]), [1]);
    assert_eq!(project.json(&["approve", "last"], 0)["output"], "c(b more(a(go)))");
}

#[test]
fn an_approval_that_times_out_is_a_rejection_also_after_a_kill() {
    let project = gated("{timeout: 300ms}");
    let run = project.serve(&[]).fire("a", "go");
    let daemon = project.serve(&[]);
    wait_for_status(&daemon, &run, "b", "failed");
    assert_has(daemon.settled(&run)["error"].clone(), "nobody approved it in time");
    assert_eq!(project.calls(["b"]), [0]);
}

const EACH: &str = "agents:
  - {id: each, for_each: input.items, max_parallel: 2, command: [./step, '{{ item }}'], prompt: '{{ index }}', idempotent: true}";

#[test]
fn items_run_a_few_at_once_come_out_in_order_and_are_kept_across_a_kill() {
    let project = project(EACH);
    ["p", "r"].iter().for_each(|item| project.hold(item));
    let daemon = project.serve(&[]);
    let run = daemon.post("/v1/fire/each", json!({"input": {"items": ["p", "q", "r", "s"]}})).1;
    project.wait_for_calls("r", 1);
    project.wait_for_calls("p", 1);
    let passes =
        daemon.get(&format!("/v1/runs/{}", id_of(&run)))["nodes"]["each"]["passes"].clone();
    assert_eq!(
        [0, 1, 2, 3].map(|at| &passes[at]["status"]),
        ["running", "completed", "running", "pending"]
    );
    daemon.kill();
    ["p", "r"].iter().for_each(|item| project.release(item));
    assert_eq!(project.serve(&[]).settled(&run)["output"], json!(["p(0)", "q(1)", "r(2)", "s(3)"]));
    assert_eq!(project.calls(["p", "q", "r", "s"]), [2, 1, 2, 1]);
}

#[test]
fn a_refire_runs_only_the_items_that_failed() {
    let (project, input) =
        (project(&EACH.replace(", idempotent: true", "")), json!({"items": ["p", "q", "p"]}));
    project.spoil("q");
    assert_has(fire_with(&project, "each", input.clone(), 1)["error"].clone(), "each: item 2: ");
    project.mend("q");
    assert_eq!(fire_with(&project, "each", input, 0)["output"], json!(["p(0)", "q(1)", "p(2)"]));
    assert_eq!(project.calls(["p", "q"]), [2, 2]);
    assert_has(project.run(&["show", "last"]).stdout, "#3: completed");
    assert_eq!(fire_with(&project, "each", json!({"items": []}), 0)["output"], json!([]));
    assert_has(fire_with(&project, "each", json!({}), 1)["error"].clone(), "needs a list");
}

#[test]
fn a_model_or_a_team_is_given_one_item_and_one_budget_covers_them_all() {
    let model = Model::new(|_| Reply::text("done"));
    let yaml = "defaults: {provider: mock, model: m}
agents:
  - {id: list, command: [echo, '[\"x\", \"y\"]']}
  - {id: plain, depends_on: list, for_each: deps.list}
  - {id: team, depends_on: plain, for_each: deps.plain, role: coordinator, coordinator: {mode: single}, workers: [hand]}
  - {id: hand, role: worker}
  - {id: outer, workflow: w}
workflows: [{id: w, entry_point: list}, {id: tight, entry_point: outer, budget: {model_calls: 3}}]";
    let project = Project::with_model(&model, yaml);
    let run = project.json(&["fire", "w", "go"], 0);
    assert_eq!((&run["output"], model.calls()), (&json!(["done", "done"]), 4));
    let shown = project.json(&["show", "last"], 0);
    assert_eq!(shown["nodes"]["plain"]["passes"][1]["prompt"]["message"], "go\n\n## item\n\ny");
    assert_eq!(project.json(&["fire", "tight", "go"], 1)["error"]["code"], "BUDGET_EXCEEDED");
    assert_eq!(model.calls(), 7);
}

#[test]
fn a_repeat_feeds_on_its_output_and_keeps_its_rounds_across_a_kill_and_a_raised_limit() {
    let yaml = |max: u32| {
        format!(
            "agents: [{{id: r, command: [./step, 'r{{{{ round }}}}'], idempotent: true, repeat: {{max: {max}, until: \"'r3' in output\"}}}}]"
        )
    };
    let project = project(&yaml(2));
    project.hold("r2");
    let cut_off = project.start(&["fire", "r", "go"]);
    project.wait_for_calls("r2", 1);
    cut_off.kill();
    project.release("r2");
    let run = project.json(&["fire", "r", "go"], 1);
    assert_eq!(
        [&run["status"], &run["error"]["code"], &run["output"]],
        ["partial", "REPEAT_LIMIT", "r2(r1(go))"]
    );
    project.write("workflows/main.yaml", yaml(9));
    assert_eq!(project.json(&["fire", "r", "go"], 0)["output"], "r3(r2(r1(go)))");
    assert_eq!(project.calls(["r1", "r2", "r3", "r4"]), [1, 2, 1, 0]);
}

#[test]
fn a_partial_round_is_not_hidden_by_a_later_one() {
    let project = project(
        "agents:
  - {id: outer, workflow: w, repeat: {max: 2}}
  - {id: inner, command: [./step, i], repeat: {max: 1, until: \"goal != 'go'\"}}
workflows: [{id: w, entry_point: inner}]",
    );
    let run = project.json(&["fire", "outer", "go"], 1);
    assert_eq!([&run["status"], &run["output"]], ["partial", "i(i(go))"]);
    assert_has(run["error"].clone(), "outer: round 1: inner: ");
}

const PAYMENT: &str = "defaults: {idempotent: true}
agents:
  - {id: a, command: [./step, a]}
  - {id: paid, depends_on: a, wait_for: {event: order.paid, match: {order.id: '{{ goal }}'}, timeout: 1h}}
  - {id: ship, depends_on: paid, command: [./step, ship], prompt: '{{ deps.paid.sum }}'}
";

fn pay(daemon: &Daemon, order: u32, sum: u32) {
    assert_eq!(
        daemon.post("/v1/events/order.paid", json!({"order": {"id": order}, "sum": sum})).0,
        202
    );
}

#[test]
fn an_event_wakes_only_its_own_run_after_a_kill_and_is_kept_for_a_refire() {
    let project = project(PAYMENT);
    let daemon = project.serve(&[]);
    let other = daemon.fire("a", "1");
    pay(&daemon, 2, 5);
    std::thread::sleep(std::time::Duration::from_millis(5));
    let run = daemon.fire("a", "2");
    assert_eq!([&run["status"], &run["nodes"]["paid"]["waits_for"]], ["waiting", "order.paid"]);
    daemon.kill();
    project.spoil("ship");
    let daemon = project.serve(&[]);
    pay(&daemon, 2, 20);
    pay(&daemon, 2, 30);
    assert_eq!(
        [&daemon.settled(&run)["status"], &daemon.settled(&other)["status"]],
        ["failed", "waiting"]
    );
    project.mend("ship");
    assert_eq!(daemon.fire("a", "2")["output"], "ship(20)");
}

#[test]
fn an_event_that_comes_before_the_node_starts_counts_across_a_kill() {
    let project = project(PAYMENT);
    project.hold("a");
    let daemon = project.serve(&[]);
    let run = daemon.submit("a", "7");
    pay(&daemon, 7, 70);
    daemon.kill();
    project.release("a");
    assert_eq!(project.serve(&[]).settled(&run)["output"], "ship(70)");
}

#[test]
fn a_wait_times_out_after_a_kill_and_a_late_event_counts_in_a_refire() {
    let project = project(&PAYMENT.replace("1h", "300ms"));
    let run = project.serve(&[]).fire("a", "7");
    let daemon = project.serve(&[]);
    wait_for_status(&daemon, &run, "paid", "failed");
    assert_eq!(daemon.settled(&run)["error"]["code"], "TIMEOUT");
    pay(&daemon, 7, 70);
    assert_eq!(daemon.fire("a", "7")["output"], "ship(70)");
}

#[test]
fn without_a_daemon_emit_carries_the_run_that_it_wakes() {
    let project = project(&format!(
        "{}  - {{id: next, reacts_to: shipped, command: [./step, next]}}",
        PAYMENT.replace("{id: ship,", "{id: ship, emits: shipped,")
    ));
    project.json(&["fire", "a", "7"], 3);
    project.run(&["emit", "order.paid", r#"{"order": {"id": "7"}, "sum": 1}"#]).expect(0);
    let runs = project.json(&["runs"], 0);
    assert_eq!([&runs[0]["status"], &runs[1]["status"]], ["completed"; 2]);
}

#[test]
fn each_round_takes_its_own_event_and_a_redelivery_is_none() {
    let project = project("agents: [{id: votes, wait_for: {event: vote}, repeat: {max: 2}}]");
    let daemon = project.serve(&[]);
    let run = daemon.fire("votes", "go");
    let vote = |receipt: &str| {
        let request = daemon.request(reqwest::Method::POST, "/v1/events/vote");
        Daemon::send(request.header("lattice-receipt", receipt).body(receipt.to_owned()));
        daemon.settled(&run)
    };
    assert_eq!([&vote("one")["status"], &vote("one")["status"]], ["waiting"; 2]);
    assert_eq!(vote("two")["output"], "two");
}

const NESTED: &str = "agents:
  - {id: first, command: [./step, first], idempotent: true}
  - {id: inner, depends_on: first, workflow: w}
  - {id: last, depends_on: inner, command: [./step, last]}
  - {id: many, for_each: input, workflow: w}
workflows: [{id: w, entry_point: a, output: '<{{ deps.c }}>'}]
---
";

#[test]
fn an_inner_workflow_resumes_after_a_kill_and_after_a_failure() {
    let project = project(&[NESTED, CHAIN].concat());
    project.hold("b");
    let daemon = project.serve(&[]);
    let run = daemon.submit("first", "go");
    project.wait_for_calls("b", 1);
    daemon.kill();
    project.spoil("c");
    project.release("b");
    let daemon = project.serve(&[]);
    let failed = daemon.settled(&run);
    assert_eq!(
        statuses(&failed["nodes"]["inner"], ["a", "b", "c"]),
        ["completed", "completed", "failed"]
    );
    assert_has(failed["error"].clone(), "inner: c: ");
    project.mend("c");
    assert_eq!(daemon.fire("first", "go")["output"], "last(<c(b(a(first(go))))>)");
    assert_eq!((project.calls(["first", "a", "b", "c"]), daemon.runs().len()), ([1, 1, 2, 2], 1));
}

#[test]
fn each_item_gets_its_own_inner_workflow_and_a_cancel_ends_them_all() {
    let project = project(&[NESTED, CHAIN].concat());
    assert_eq!(
        fire_with(&project, "many", json!(["x", "y"]), 0)["output"],
        json!(["<c(b(a(x)))>", "<c(b(a(y)))>"])
    );
    project.hold("b");
    let daemon = project.serve(&[]);
    let run = daemon.post("/v1/fire/many", json!({"input": ["p", "q"]})).1;
    project.wait_for_calls("b", 4);
    let run = project.json(&["cancel", id_of(&run)], 0);
    for pass in run["nodes"]["many"]["passes"].as_array().unwrap() {
        assert_eq!(statuses(pass, ["a", "b", "c"]), ["completed", "cancelled", "skipped"]);
    }
}

#[test]
fn input_that_does_not_fit_is_refused_from_a_fire_an_event_or_a_node() {
    let project = project(
        "agents:
  - {id: a, command: [cat], prompt: '{{ input.n }}'}
  - {id: outer, workflow: w, prompt: '{\"n\": {{ goal }}}'}
workflows: [{id: w, entry_point: a, reacts_to: E, input_schema: {type: object, required: [n], properties: {n: {type: integer}}}}]",
    );
    let daemon = project.serve(&[]);
    for (input, cause) in [(json!({"n": "x"}), "/n: "), (Value::Null, "is a required property")] {
        let (status, body) = daemon.post("/v1/fire/w", json!({"goal": "go", "input": input}));
        assert_eq!(status, 400);
        assert_has(body, cause);
    }
    assert!(daemon.runs().is_empty());
    daemon.post("/v1/events/E", json!({"n": 1.5}));
    assert_eq!(daemon.settled_runs(1)[0]["status"], "failed");
    assert_eq!(daemon.fire("outer", "7")["output"], "7");
    assert_has(daemon.fire("outer", "true")["error"].clone(), "`input_schema` of `w`");
}

#[test]
fn mistakes_are_reported_with_their_place() {
    for (node, message) in [
        ("command: cat, when: deps.nobody", "`deps.nobody` is not a dependency"),
        ("command: cat, when: item", "unknown template name `item`"),
        ("command: cat, when: '1 +'", "does not parse"),
        ("command: cat, join: 0", "no kind of join"),
        ("command: cat, depends_on: [x, y], join: 3", "needs 3 dependencies"),
        ("command: cat, max_parallel: 2", "without `for_each`"),
        ("command: cat, for_each: input, repeat: {max: 2}", "both `for_each` and `repeat`"),
        ("command: cat, repeat: {until: output}", "missing key `max`"),
        ("command: cat, repeat: 0", "write a number from 1, or {until"),
        ("command: cat, repeat: output == 'ok'", "write a number from 1, or {until"),
        ("command: cat, for_each: 3", "range(3)"),
        ("command: cat, for_each: {a: 1}", "write one such as [a, b]"),
        ("command: cat, for_each: [input.a, input.b]", "quote the whole list"),
        ("command: cat, for_each: ['{{ goal }}']", "quote the whole list"),
        ("wait_for: [a, b]", "is not one event"),
        ("command: cat, role: worker, approval: true", "no effect on a worker"),
        ("wait_for: {event: e, timeot: 1s}", "unknown key `timeot`"),
        ("wait_for: {event: e}, provider: ollama", "no effect on a node with `wait_for`"),
        ("workflow: v, command: cat", "no effect on a node that is a `workflow`"),
        ("workflow: vv", "unknown workflow `vv`"),
        ("workflow: w", "workflows form a cycle: w → w"),
    ] {
        let project = Project::new(&format!(
            "agents:\n  - {{id: n, {node}}}\n  - {{id: x, command: cat}}\n  - {{id: y, command: cat}}
workflows: [{{id: w, entry_point: n}}, {{id: v, entry_point: x}}]"
        ));
        let checked = project.run(&["check"]);
        assert_ne!(checked.code, Some(0), "{node}");
        let said = checked.stdout + &checked.stderr;
        assert_has(&*said, message);
        assert_has(said, "main.yaml:2:");
    }
}

#[test]
fn a_node_that_gains_or_loses_a_loop_or_workflow_asks_before_repeating_its_side_effect() {
    let (plain, looping) = ("command: [./step, e]", "command: [./step, e], for_each: '[1]'");
    let yaml = |keys| {
        format!(
            "agents:
  - {{id: e, {keys}}}
  - {{id: z, depends_on: e, command: 'false'}}
  - {{id: i, command: [./step, e, inner]}}
workflows: [{{id: inner, entry_point: i}}]"
        )
    };
    for (before, after) in [(plain, looping), (looping, plain), (plain, "workflow: inner")] {
        let project = project(&yaml(before));
        project.json(&["fire", "e", "go"], 1);
        project.write("workflows/main.yaml", yaml(after));
        assert_eq!(project.json(&["fire", "e", "go"], 3)["decisions"][0]["kind"], "redo");
        assert_eq!(project.calls(["e"]), [1]);
    }
}

#[test]
fn each_pass_keeps_its_event_on_a_refire_and_nodes_side_by_side_share_one() {
    let project = project(
        "agents:
  - {id: each, for_each: \"['a', 'b']\", workflow: inner}
  - {id: z, depends_on: each, command: 'false'}
  - {id: pre, command: [./step, '{{ goal }}']}
  - {id: slot, depends_on: pre, wait_for: {event: slot}}
  - {id: left, workflow: waiting}
  - {id: right, workflow: waiting}
  - {id: bell, wait_for: {event: bell}}
workflows:
  - {id: inner, entry_point: pre}
  - {id: waiting, entry_point: bell}
  - {id: both, agents: [left, right]}",
    );
    let daemon = project.serve(&[]);
    project.hold("a");
    let run = daemon.submit("each", "go");
    project.run(&["emit", "slot", "one"]).expect(0);
    let path = format!("/v1/runs/{}", id_of(&run));
    wait_until("the first event", || daemon.get(&path).to_string().contains(r#""output":"one""#));
    project.release("a");
    project.run(&["emit", "slot", "two"]).expect(0);
    wait_for_status(&daemon, &run, "z", "failed");
    assert_eq!(daemon.fire("each", "go")["nodes"]["each"]["output"], json!(["two", "one"]));

    let run = daemon.fire("both", "go");
    project.run(&["emit", "bell", "ding"]).expect(0);
    assert_eq!(daemon.settled(&run)["status"], "completed");
}

#[test]
fn an_inner_workflow_that_is_skipped_whole_skips_its_node() {
    let project = project(
        "agents:
  - {id: w, workflow: inner}
  - {id: ship, depends_on: w, command: [./step, ship]}
  - {id: i, when: input.wanted, command: [cat]}
workflows: [{id: inner, entry_point: i}]",
    );
    assert_eq!(statuses(&fire_with(&project, "w", json!({}), 0), ["w", "ship"]), ["skipped"; 2]);
}

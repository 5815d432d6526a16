//! Planning with a model, the auction, running the tasks, and synthesis.

use crate::providers::{PROVIDERS, failure, never, output};
use crate::support::*;
use serde_json::{Value, json};

/// Plans with `plan`, fails a task whose message begins with `fail`, and otherwise repeats its message.
pub fn planner(plan: impl ToString) -> Model {
    let plan = plan.to_string();
    Model::new(
        move |request| if request.is_planning() { Reply::text(&plan) } else { work(request) },
    )
}

pub fn work(request: &Request) -> Reply {
    match request.user() {
        message if message.starts_with("fail") => Reply::error(400, "it broke"),
        message if message.starts_with("hang") => never(),
        _ if request.is_synthesis() => Reply::text("the answer"),
        message => Reply::text(format!("did {}", message.lines().next().unwrap())),
    }
}

/// The coordinator `chief` with `keys`, over `workers`, which are its pool. Its mode is `team`, unless set.
pub fn team(model: &Model, keys: Value, workers: Value) -> Project {
    let mut workers = workers.as_array().unwrap().clone();
    workers.iter_mut().for_each(|worker| worker["role"] = "worker".into());
    let ids: Vec<_> = workers.iter().map(|worker| &worker["id"]).collect();
    let chief = json!({"id": "chief", "role": "coordinator", "provider": "mock", "model": "big", "workers": ids});
    let mut chief = with(chief, keys);
    if chief["coordinator"]["mode"].is_null() {
        chief["coordinator"]["mode"] = "team".into();
    }
    workers.push(chief);
    let tools = ["saw", "drill", "glue"].map(|id| json!({"id": id, "command": "true"}));
    Project::with_model(model, &json!({"agents": workers, "tools": tools}).to_string())
}

pub fn with(mut object: Value, keys: Value) -> Value {
    object.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    object
}

pub fn task(title: &str, keys: Value) -> Value {
    with(json!({"title": title, "description": title}), keys)
}

pub fn plain(titles: &[&str]) -> Value {
    titles.iter().map(|title| task(title, json!({}))).collect()
}

/// `field` of each of `chief`'s tasks.
#[track_caller]
pub fn column(run: &Value, field: &str) -> Value {
    let tasks = run["nodes"]["chief"]["tasks"].as_array().unwrap_or_else(|| panic!("{run}"));
    tasks.iter().map(|task| task[field].clone()).collect()
}

pub fn request_for(model: &Model, start: &str) -> Request {
    model.requests().into_iter().find(|request| request.user().starts_with(start)).unwrap()
}

#[test]
fn the_pool_is_its_own_list_or_the_fired_workflows_or_that_of_those_it_enters() {
    let model = planner(plain(&["x"]));
    let project = Project::with_model(
        &model,
        "
defaults: {provider: mock, model: m}
agents:
  - {id: chief, role: coordinator}
  - {id: owner, role: coordinator, workers: [c]}
  - {id: a, role: worker}
  - {id: b, role: worker}
  - {id: c, role: worker}
workflows:
  - {id: one, entry_point: chief, agents: [a]}
  - {id: two, entry_point: chief, agents: [b]}
  - {id: three, entry_point: owner, agents: [a]}",
    );
    for (target, node, pool) in
        [("two", "chief", &["b"][..]), ("chief", "chief", &["a", "b"]), ("three", "owner", &["c"])]
    {
        let run = project.json(&["fire", target, "go", "--mode", "team"], 0);
        let bids = run["nodes"][node]["tasks"][0]["bids"].as_array().unwrap();
        assert_eq!(
            bids.iter().map(|bid| bid["worker"].as_str().unwrap()).collect::<Vec<_>>(),
            pool
        );
    }
}

#[test]
fn a_team_plans_once_passes_results_along_and_reports_its_own_usage_apart() {
    let model =
        planner(json!([task("find", json!({})), task("check", json!({"dependsOn": ["find"]}))]));
    let project = team(
        &model,
        json!({}),
        json!([{"id": "a"}, {"id": "b", "provider": "ollama", "model": "small"}]),
    );
    let run = project.fire("chief", "the goal");
    assert_eq!(output(&run), "the answer");
    let requests = model.requests();
    let sent: Vec<_> = requests
        .iter()
        .map(|request| (request.body["model"].as_str().unwrap(), request.user()))
        .collect();
    assert_eq!(
        sent,
        [
            ("big", "the goal"),
            ("big", "find"),
            ("small", "check\n\n## find\n\ndid find"),
            ("big", "## Goal\n\nthe goal\n\n## find\n\ndid find\n\n## check\n\ndid check"),
        ]
    );
    let (chief, one_call) =
        (&run["nodes"]["chief"], json!({"model_calls": 1, "input_tokens": 10, "output_tokens": 5}));
    for part in [&chief["decompose"][0], &chief["synthesis"], &chief["tasks"][0]] {
        assert_eq!(part["usage"], one_call);
    }
    assert_eq!((&chief["route"], &run["usage"]["input_tokens"]), (&json!("team"), &json!(40)));
    assert_eq!(column(&run, "depends_on"), json!([[], ["t1"]]));
}

#[test]
fn a_coordinators_prompt_is_its_goal_and_its_dependencies_reach_the_planner_and_first_tasks() {
    let model =
        planner(json!([task("first", json!({})), task("second", json!({"depends_on": "first"}))]));
    let project =
        team(&model, json!({"depends_on": ["before"], "prompt": "Study {{ goal }}"}), json!([]));
    project.write("workflows/before.yaml", "agents: [{id: before, command: echo figures}]");
    assert_eq!(output(&project.fire("before", "tea")), "the answer");
    assert_eq!(model.requests()[0].user(), "Study tea\n\n## before\n\nfigures");
    assert_has(request_for(&model, "first").user(), "figures");
    assert!(!request_for(&model, "second").user().contains("figures"));
}

#[test]
fn the_planner_gets_a_bounded_roster_its_schema_and_the_users_own_words() {
    let workers = json!([{"id": "a", "tools": ["saw"], "system_prompt": "First line.\nSecond line."}, {"id": "b", "description": "x".repeat(500)}]);
    for (key, keeps_guidance) in [("instructions", true), ("system_prompt", false)] {
        let model = planner(plain(&["x"]));
        let keys =
            json!({"system_prompt": "You run a desk.", "coordinator": {key: "Prefer one task."}});
        output(&team(&model, keys, workers.clone()).fire("chief", "go"));
        let request = &model.requests()[0];
        let system = request.system();
        assert!(system.starts_with("You run a desk."));
        for part in ["Prefer one task.", "## Roster", "excerpts", "First line.", "## Synthesis"] {
            assert_has(system, part);
        }
        assert!(!system.contains("Second line.") && !system.contains(&"x".repeat(141)));
        assert_eq!(system.contains("2 to 5 tasks"), keeps_guidance);
        assert_has(request.body["response_format"].clone(), r#""enum":["a","b"]"#);
        assert_has(request.body["response_format"].clone(), r#""enum":["saw"]"#);
        assert_eq!(request.body.get("tools"), None);
    }
}

#[test]
fn a_plan_is_the_same_however_it_is_wrapped() {
    let description = "Explain ```json\n[{\"title\": \"decoy\", \"description\": \"d\"}]\n```";
    let (list, decoy) = (json!([{"title": "real", "description": description}]), plain(&["decoy"]));
    let object = json!({"tasks": list});
    let replies = [
        list.to_string(),
        object.to_string(),
        json!({"plan": {"steps": list}}).to_string(),
        json!({"tasks": list.to_string()}).to_string(),
        json!(object.to_string()).to_string(),
        format!("```json\n{object:#}\n```"),
        format!("Here is [my] plan {{as asked}}:\n{list}\nSee [1]."),
        format!("<think>Perhaps {decoy}</think>\n{object}"),
        format!("Perhaps {decoy}\n</think>\n{object}"),
    ];
    for (at, reply) in replies.iter().enumerate() {
        let model = planner(reply);
        let run =
            team(&model, json!({"provider": PROVIDERS[at % 2]}), json!([])).fire("chief", "go");
        assert_eq!(column(&run, "description"), json!([description]), "{reply}");
        assert_eq!(model.count(Request::is_planning), 1);
    }
}

#[test]
fn a_plan_that_stays_bad_fails_with_its_code_before_any_task_starts() {
    let beside_good = |keys: Value| json!([task("good", json!({})), task("bad", keys)]);
    let (needs, order, invalid) =
        ("INVALID_TASK_REQUIREMENTS", "INVALID_TASK_DEPENDENCIES", "COORDINATOR_PLAN_INVALID");
    for (plan, code, fault) in [
        (beside_good(json!({"assignee": "ghost"})), "INVALID_ASSIGNEE", "ghost"),
        (beside_good(json!({"depends_on": ["nothing"]})), order, "nothing"),
        (beside_good(json!({"depends_on": ["bad"]})), order, "cycle"),
        (beside_good(json!({"title": "good", "depends_on": ["good"]})), order, "several"),
        (beside_good(json!({"assignee": "a", "tools": ["saw"]})), needs, "`a` lacks"),
        (beside_good(json!({"tools": ["drill"]})), needs, "drill"),
        (beside_good(json!({"requires": {"tools": ["drill"]}})), needs, "drill"),
        (beside_good(json!({"requires": {"capabilities": ["law"]}})), needs, "law"),
        (beside_good(json!({"requires": {"provider": "ollama"}})), needs, "ollama"),
        (beside_good(json!({"command": "true"})), invalid, "command"),
        (beside_good(json!({"description": " "})), invalid, "empty"),
        (plain(&["x"; 13]), invalid, "13 tasks"),
        (json!({"tasks": []}), invalid, "no tasks"),
        (json!("I would rather not."), invalid, "no tasks"),
    ] {
        let model = planner(plan);
        let run = team(&model, json!({}), json!([{"id": "a"}, {"id": "b", "tools": ["saw"]}]))
            .fire("chief", "go");
        assert_has(failure(&run, code), fault);
        assert_eq!((model.calls(), model.count(Request::is_planning)), (2, 2));
        assert_eq!(column(&run, "id"), json!([]));
    }
}

#[test]
fn the_corrective_call_names_every_fault() {
    let bad = json!([
        task("x", json!({"assignee": "ghost", "depends_on": ["nothing"]})),
        task("y", json!({"tools": ["laser", "crane"]}))
    ]);
    let model = Model::new(move |request| match request.index {
        0 => Reply::text(&bad),
        1 => Reply::text(plain(&["fixed"])),
        _ => work(request),
    });
    let run = team(&model, json!({}), json!([{"id": "a"}])).fire("chief", "go");
    assert_eq!(column(&run, "output"), json!(["did fixed"]));
    for fault in ["ghost", "nothing", "laser", "crane"] {
        assert_has(model.requests()[1].said_by("user")[1], fault);
    }
}

#[test]
fn without_strict_assignees_an_unknown_one_is_a_warning_and_the_task_is_auctioned() {
    let model = planner(json!([task("x", json!({"assignee": "ghost", "verify": true}))]));
    let run =
        team(&model, json!({"coordinator": {"strict_assignees": false}}), json!([{"id": "a"}]))
            .fire("chief", "go");
    assert_eq!(column(&run, "assignee"), json!(["a"]));
    assert_has(run["warnings"].clone(), "ghost");
}

#[test]
fn the_auction_follows_its_rules() {
    let (any, sawing) = (task("anything", json!({})), task("cut", json!({"tools": ["saw"]})));
    let budget =
        |id: &str, tokens: u64| json!({"id": id, "token_budget": {"per_execution": tokens}});
    let named = task("named", json!({"assignee": "b"}));
    for (rule, workers, plan, winners) in [
        (
            "an assignee gets its tasks",
            json!([{"id": "a"}, {"id": "b"}]),
            json!([named, named]),
            json!(["b", "b"]),
        ),
        (
            "a specialist is spared",
            json!([{"id": "a", "tools": ["saw"]}, {"id": "b"}]),
            json!([any]),
            json!(["b"]),
        ),
        (
            "the closest fit wins",
            json!([{"id": "a", "tools": ["saw", "glue"]}, {"id": "b", "tools": ["saw"]}]),
            json!([sawing]),
            json!(["b"]),
        ),
        (
            "more budget wins",
            json!([budget("a", 5000), budget("b", 90_000)]),
            json!([any]),
            json!(["b"]),
        ),
        ("no budget is out", json!([budget("a", 0)]), json!([any]), json!(["adhoc-1"])),
        (
            "too little for one call is out",
            json!([budget("a", 2)]),
            json!([any]),
            json!(["adhoc-1"]),
        ),
        (
            "a capability is needed",
            json!([{"id": "a"}, {"id": "b", "capabilities": ["law"]}]),
            json!([task("x", json!({"requires": {"capabilities": ["law"]}}))]),
            json!(["b"]),
        ),
        (
            "a tie goes by affinity",
            json!([{"id": "a"}, {"id": "b", "description": "Checks figures."}]),
            plain(&["check the figures"]),
            json!(["b"]),
        ),
        (
            "then by id, once a pass",
            json!([{"id": "b"}, {"id": "a"}]),
            json!([any, any, any]),
            json!(["a", "b", "adhoc-3"]),
        ),
        (
            "fewest bidders first",
            json!([{"id": "a", "tools": ["saw"]}, {"id": "b", "tools": ["glue"]}]),
            json!([any, sawing]),
            json!(["b", "a"]),
        ),
    ] {
        let run = team(&planner(plan), json!({}), workers).fire("chief", "go");
        assert_eq!(column(&run, "assignee"), winners, "{rule}");
        assert_eq!(output(&run), "the answer", "{rule}");
    }
}

#[test]
fn an_adhoc_worker_has_the_coordinators_model_and_exactly_the_tasks_tools() {
    let model = planner(json!([task("both", json!({"tools": ["saw", "drill"]}))]));
    let keys = json!({"coordinator": {"adhoc_tools": ["drill"]}});
    let run = team(
        &model,
        keys,
        json!([{"id": "a", "provider": "mock", "model": "small", "tools": ["saw", "glue"]}]),
    )
    .fire("chief", "go");
    assert_eq!((column(&run, "assignee"), column(&run, "bids")), (json!(["adhoc-1"]), json!([[]])));
    let body = request_for(&model, "both").body;
    let tools: Value = body["tools"]
        .as_array()
        .unwrap()
        .iter()
        .map(|tool| tool["function"]["name"].clone())
        .collect();
    assert_eq!((&body["model"], tools), (&json!("big"), json!(["saw", "drill"])));
}

#[test]
fn priority_orders_dispatch() {
    let plan =
        [("low", json!("low")), ("usual", json!(null)), ("top", json!(9)), ("high", json!("high"))];
    let model =
        planner(json!(plan.map(|(title, priority)| task(title, json!({"priority": priority})))));
    output(
        &team(&model, json!({"coordinator": {"max_parallel": 1}}), json!([])).fire("chief", "go"),
    );
    assert_eq!(
        model.requests()[1..5].iter().map(Request::user).collect::<Vec<_>>(),
        ["top", "high", "usual", "low"]
    );
}

#[test]
fn no_more_than_max_parallel_tasks_run_and_a_cancel_ends_them_all() {
    let model = planner(plain(&["hang"; 3]));
    let project = team(&model, json!({"coordinator": {"max_parallel": 2}}), json!([]));
    let daemon = project.serve(&[]);
    let run = daemon.submit("chief", "go");
    model.wait_for_calls(3);
    project.run(&["cancel", "last"]);
    assert_eq!(
        column(&daemon.settled(&run), "status"),
        json!(["cancelled", "cancelled", "skipped"])
    );
}

#[test]
fn some_failed_tasks_make_the_run_partial_and_synthesis_is_told() {
    let model = planner(json!([
        task("good", json!({})),
        task("failing", json!({})),
        task("after", json!({"depends_on": ["failing"]}))
    ]));
    let run = team(&model, json!({}), json!([])).fire("chief", "go");
    assert_eq!((&run["status"], &run["output"]), (&json!("partial"), &json!("the answer")));
    assert_has(failure(&run, "TASKS_FAILED"), "`failing`, `after`");
    assert_eq!(column(&run, "status"), json!(["completed", "failed", "skipped"]));
    for part in ["did good", "failing (failed)", "it broke", "after (skipped)"] {
        assert_has(request_for(&model, "## Goal").user(), part);
    }
}

#[test]
fn a_node_that_fails_leaves_no_task_running_and_makes_no_synthesis() {
    for (keys, titles, code) in [
        (json!({}), ["fail 1", "fail 2"], "ALL_WORKERS_FAILED"),
        (json!({"coordinator": {"on_task_failure": "fail"}}), ["hang", "fail"], "PROVIDER_ERROR"),
    ] {
        let model = planner(plain(&titles));
        let run = team(&model, keys, json!([])).fire("chief", "go");
        assert_has(failure(&run, code), "it broke");
        assert_eq!(
            (&run["status"], column(&run, "status")),
            (&json!("failed"), json!(["failed", "failed"]))
        );
        assert_eq!(model.count(Request::is_synthesis), 0);
    }
}

#[test]
fn join_puts_outputs_under_their_titles_with_no_call() {
    let model = planner(json!([
        task("one", json!({"assignee": "shout"})),
        task("two", json!({"assignee": "a"}))
    ]));
    let workers = json!([{"id": "a"}, {"id": "shout", "command": "tr a-z A-Z"}]);
    let run =
        team(&model, json!({"coordinator": {"synthesis": "join"}}), workers).fire("chief", "go");
    assert_eq!(output(&run), "## one\n\nONE\n\n## two\n\ndid two");
    assert_eq!(model.calls(), 2);
}

#[test]
fn a_failed_synthesis_is_all_that_firing_again_repeats() {
    let model = Model::new(|request| match request.index {
        0 => Reply::text(plain(&["x"])),
        2 => Reply::error(400, "not now"),
        _ => work(request),
    });
    let project = team(&model, json!({}), json!([{"id": "a"}]));
    assert_has(failure(&project.fire("chief", "go"), "PROVIDER_ERROR"), "not now");
    assert_eq!(output(&project.fire("chief", "go")), "the answer");
    assert_eq!(model.calls(), 4);
}

#[test]
fn the_other_strategies_assign_by_turn_by_load_and_by_fit() {
    let model = planner(json!([
        task("named", json!({"assignee": "a"})),
        task("sums", json!({})),
        task("more sums", json!({})),
        task("cut", json!({"tools": ["saw"]})),
    ]));
    for (strategy, expected) in [
        ("round_robin", ["a", "a", "b", "c"]),
        ("least_busy", ["a", "b", "c", "c"]),
        ("capability_match", ["a", "b", "b", "c"]),
    ] {
        let workers = json!([{"id": "a"}, {"id": "b", "capabilities": ["sums"]}, {"id": "c", "tools": ["saw"]}]);
        let project = team(&model, json!({"coordinator": {"assignment": strategy}}), workers);
        assert_eq!(column(&project.fire("chief", "go"), "assignee"), json!(expected), "{strategy}");
    }
}

#[test]
fn workers_and_their_delegates_see_the_team_only_with_reveal_context() {
    for reveal in [false, true] {
        let model = Model::new(|request| match request.user() {
            _ if request.is_planning() => {
                Reply::text(json!([task("pass on", json!({"assignee": "a"}))]))
            }
            message if message.ends_with("pass on") && request.index == 1 => {
                Reply::calls(&[("delegate_to_agent", json!({"agent": "b", "task": "handed"}))])
            }
            _ => work(request),
        });
        let workers = json!([{"id": "a", "tools": ["delegate_to_agent"]}, {"id": "b"}]);
        let project = team(&model, json!({"coordinator": {"reveal_context": reveal}}), workers);
        output(&project.fire("chief", "the secret goal"));
        for (request, own) in model.requests()[1..3].iter().zip(["You are a.", "You are b."]) {
            for part in ["the secret goal", "a, b", own] {
                assert_eq!(request.user().contains(part), reveal, "{}", request.user());
            }
        }
    }
}

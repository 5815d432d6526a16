//! What every journal must keep, whether it is in sled or in JetStream.

use crate::support::*;
use reqwest::Method;
use serde_json::{Value, json};

fn chain() -> Project {
    Project::new(CHAIN).with_steps()
}

fn decide(daemon: &Daemon, run: &Value, decision: &str, approve: bool) -> (u16, Value) {
    let path = format!("/v1/runs/{}/decisions/{decision}", id_of(run));
    daemon.post(&path, json!({"approve": approve}))
}

#[test]
fn a_killed_run_ends_on_its_own_definition_and_repeats_only_the_idempotent_call() {
    in_every_mode(|flags| {
        let project = chain();
        project.hold("b");
        let daemon = project.serve(flags);
        let run = daemon.submit("a", "go");
        project.wait_for_calls("b", 1);
        daemon.kill();
        project.release("b");
        project.write("workflows/main.yaml", "agents: [{id: other, command: cat}]");
        let run = project.serve(flags).settled(&run);
        assert_eq!((&run["output"], &run["resumed"]), (&json!("c(b(a(go)))"), &json!(true)));
        assert_eq!(project.calls(["a", "b", "c"]), [1, 2, 1]);
        let keys = project.read("calls-b");
        assert_eq!(keys.lines().next(), keys.lines().last());
    });
}

#[test]
fn a_side_effect_that_was_cut_off_waits_for_a_person() {
    in_every_mode(|flags| {
        let project = chain();
        project.hold("c");
        let daemon = project.serve(flags);
        let run = daemon.submit("a", "go");
        project.wait_for_calls("c", 1);
        daemon.kill();
        project.release("c");
        let daemon = project.serve(flags);
        assert_eq!(daemon.settled(&run)["decisions"][0]["kind"], "unknown_outcome");
        assert_eq!(project.calls(["c"]), [1]);
        assert_eq!(decide(&daemon, &run, "d1", true).0, 200);
        assert_eq!(decide(&daemon, &run, "d1", true).0, 409);
        assert_eq!(daemon.settled(&run)["output"], "c(b(a(go)))");
        assert_eq!(project.calls(["a", "b", "c"]), [1, 1, 2]);
    });
}

#[test]
fn the_same_goal_joins_then_resumes_then_starts_anew_and_a_key_means_one_run() {
    in_every_mode(|flags| {
        let project = chain();
        project.hold("a");
        project.spoil("b");
        let daemon = project.serve(flags);
        let first = daemon.submit("a", "go");
        assert_eq!(daemon.submit("a", " go\n")["id"], first["id"]);
        project.release("a");
        assert_eq!(daemon.settled(&first)["status"], "failed");
        project.mend("b");
        let again = daemon.fire("a", "go");
        assert_eq!((&again["id"], &again["output"]), (&first["id"], &json!("c(b(a(go)))")));
        assert_eq!(project.calls(["a", "c"]), [1, 1]);
        assert_ne!(daemon.fire("a", "go")["id"], first["id"]);

        let keyed = |goal| daemon.post("/v1/fire/a?wait=true", json!({"goal": goal, "key": "k"}));
        assert_eq!(keyed("one").1["id"], keyed("one").1["id"]);
        assert_eq!(keyed("two").1["error"]["code"], "KEY_CONFLICT");
        assert_eq!(daemon.runs().len(), 3);
    });
}

#[test]
fn a_join_starts_once_and_is_not_stranded_by_a_skipped_or_failed_parent() {
    in_every_mode(|flags| {
        let project = Project::new(
            "agents:
- {id: a, command: [./step, a]}
- {id: b, command: [./step, b], depends_on: a}
- {id: c, command: [./step, c], depends_on: a}
- {id: never, command: cat, depends_on: a, when: 'false'}
- {id: join, command: [./step, join], depends_on: [b, c, never]}",
        )
        .with_steps();
        let daemon = project.serve(flags);
        let output = daemon.fire("a", "go")["output"].clone();
        assert_has(output.clone(), "b(a(go))");
        assert_has(output, "c(a(go))");
        project.spoil("c");
        assert_eq!(daemon.fire("a", "again")["nodes"]["join"]["status"], "skipped");
        assert_eq!(project.calls(["join"]), [1]);
    });
}

#[test]
fn five_mebibytes_reach_a_dependent_and_an_event_s_run_also_after_a_restart() {
    in_every_mode(|flags| {
        let project = Project::new(
            "agents:
- {id: big, command: 'head -c 5242880 /dev/zero | tr \"\\0\" x', emits: Big}
- {id: count, command: [wc, -c], depends_on: big, approval: true}
- {id: heard, command: [wc, -c], reacts_to: Big, prompt: '{{ input }}', idempotent: true}",
        );
        let daemon = project.serve(flags);
        let run = daemon.fire("big", "go");
        assert_eq!(daemon.settled_runs(2)[0]["output"].as_str().unwrap().trim(), "5242880");
        daemon.kill();
        let daemon = project.serve(flags);
        decide(&daemon, &run, "d1", true);
        assert_eq!(daemon.settled(&run)["output"].as_str().unwrap().trim(), "5242880");
    });
}

#[test]
fn runs_over_the_limit_are_queued_in_order_and_a_queued_one_can_be_cancelled() {
    in_every_mode(|flags| {
        let limited = "workflows: [{id: w, entry_point: a, max_concurrent_runs: 1}]";
        let project = Project::new(&format!("{CHAIN}{limited}")).with_steps();
        project.hold("a");
        let daemon = project.serve(flags);
        let runs = ["1", "2", "3", "4"].map(|goal| daemon.submit("w", goal));
        project.wait_for_calls("a", 1);
        let cancelled = daemon.post(&format!("/v1/runs/{}/cancel", id_of(&runs[2])), json!({})).1;
        assert_eq!(cancelled["status"], "cancelled");
        assert_eq!(daemon.get("/v1/runs?status=queued")["runs"].as_array().unwrap().len(), 2);
        project.release("a");
        let began = |run| daemon.settled(run)["nodes"]["a"]["started_at"].to_string();
        assert!(began(&runs[0]) < began(&runs[1]) && began(&runs[1]) < began(&runs[3]));
        assert_eq!(project.calls(["a", "c"]), [3, 3]);
    });
}

#[test]
fn an_event_finds_its_run_whether_it_comes_before_the_wait_or_after_and_a_wait_times_out() {
    in_every_mode(|flags| {
        let project = Project::new(
            "agents:
- {id: a, command: [./step, a]}
- {id: paid, depends_on: a, wait_for: {event: Paid, match: {order: '{{ goal }}'}}}
- {id: late, wait_for: {event: Never, timeout: 300ms}}",
        )
        .with_steps();
        let daemon = project.serve(flags);
        let pay = |order: &str| daemon.post("/v1/events/Paid", json!({"order": order}));
        let ended = |run: &Value| {
            wait_for("the end", || Some(daemon.settled(run)).filter(|it| it["status"] != "waiting"))
        };
        let waiting = daemon.fire("a", "after");
        assert_eq!(waiting["status"], "waiting");
        project.hold("a");
        let busy = daemon.submit("a", "before");
        pay("before");
        pay("after");
        assert_eq!(ended(&waiting)["output"], json!({"order": "after"}));
        project.release("a");
        assert_eq!(ended(&busy)["output"], json!({"order": "before"}));
        assert_eq!(ended(&daemon.submit("late", "go"))["error"]["code"], "TIMEOUT");
    });
}

#[test]
fn a_lifecycle_subject_starts_a_run_once() {
    in_every_mode(|flags| {
        let project = Project::new(
            "agents:
- {id: a, command: cat}
- {id: audit, command: cat, reacts_to: {subject: lattice.run.a.completed}, idempotent: true}",
        );
        let daemon = project.serve(flags);
        let ids = ["1", "2"].map(|goal| daemon.fire("a", goal)["id"].clone());
        let audits = daemon.settled_runs(4).into_iter().filter(|run| run["target"] == "audit");
        let mut seen: Vec<_> = audits.map(|run| run["input"]["id"].clone()).collect();
        seen.sort_by_key(Value::to_string);
        assert_eq!(seen, ids);
    });
}

#[test]
fn a_finished_run_is_pruned_and_frees_its_key_while_a_waiting_one_stays() {
    in_every_mode(|flags| {
        let project =
            Project::new("agents: [{id: a, command: cat}, {id: w, command: cat, approval: true}]");
        let daemon = project.serve(&[flags, &["--retain", "1s"]].concat());
        let fire = |goal| daemon.post("/v1/fire/a?wait=true", json!({"goal": goal, "key": "k"})).1;
        let (waiting, done) = (daemon.fire("w", "stays"), fire("goes"));
        let path = format!("/v1/runs/{}", id_of(&done));
        wait_until("the pruning", || Daemon::send(daemon.request(Method::GET, &path)).0 == 404);
        assert_eq!(fire("another")["output"], "another");
        decide(&daemon, &waiting, "d1", true);
        assert_eq!(daemon.settled(&waiting)["output"], "stays");
    });
}

#[test]
fn a_list_is_filtered_by_status_and_target_as_runs_move_and_across_pages() {
    in_every_mode(|flags| {
        let project = Project::new(
            "agents: [{id: a, command: cat, approval: true}, {id: ab, command: cat, approval: true}]",
        );
        let daemon = project.serve(flags);
        let runs = ["a", "ab", "a", "ab", "a"].into_iter().zip(0..);
        let runs: Vec<_> = runs.map(|(target, at)| daemon.fire(target, &at.to_string())).collect();
        for (at, approve) in [(0, true), (1, false), (2, false)] {
            decide(&daemon, &runs[at], "d1", approve);
            daemon.settled(&runs[at]);
        }
        let goals = |query: &str| {
            crate::memory::each(&daemon.get(&format!("/v1/runs?{query}"))["runs"], "goal")
        };
        assert_eq!(goals("status=waiting"), json!(["4", "3"]));
        assert_eq!(goals("status=failed&target=a"), json!(["2"]));
        assert_eq!(goals("status=completed"), json!(["0"]));
        assert_eq!(goals("target=a"), json!(["4", "2", "0"]));
        assert_eq!(goals(&format!("target=a&limit=1&before={}", id_of(&runs[4]))), json!(["2"]));
        assert_eq!(goals("status=running"), json!([]));
    });
}

//! A store that holds very many runs.

use crate::load::{Front, Mode};
use crate::measure::{command_time, median, resident, start_time, timed};
use crate::model::Server;
use crate::support::Project;
use serde_json::json;

pub fn waiting_runs() {
    let wait_for = json!({"event": "Paid", "match": {"order": "{{ goal }}"}, "timeout": "7d"});
    for size in [10_000, 100_000] {
        let project =
            Project::new(&json!({"agents": [{"id": "w", "wait_for": wait_for}]}).to_string());
        let front = Front::open(&project, Mode::Http);
        front.load(("w", "waiting"), 64, |begun| begun < size);
        let filled = resident(&front.daemon);
        drop(front);
        let start = start_time(&project);
        let daemon = project.serve(&[]);
        let idle = resident(&daemon);
        let wake = median((0..101).map(|at| {
            timed(|| {
                let order = json!({"order": format!("g{}", at * size / 101)});
                let woken = daemon.post("/v1/events/Paid", order).1["runs"][0].clone();
                assert_eq!(daemon.settled(&json!({"id": woken}))["status"], "completed");
            })
        }));
        println!(
            "{size} waiting runs: {filled} once they are fired; after a kill, a start of {start:.0?} \
             and {idle}; an event ends its run in {wake:.1?}"
        );
    }
}

pub fn finished_runs() {
    let server = Server::start();
    for size in [100_000, 1_000_000] {
        let project = server.project(json!({"agents": [{"id": "a", "model": "bytes-100"}]}), 256);
        let front = Front::open(&project, Mode::Http);
        let oldest = front.daemon.fire("a", "first")["id"].as_str().unwrap().to_owned();
        let filling = timed(|| drop(front.load(("a", "completed"), 64, |begun| begun < size)));
        let filled = resident(&front.daemon);
        drop(front);
        let start = start_time(&project);
        let daemon = project.serve(&[]);
        let idle = resident(&daemon);
        println!(
            "{size} runs, fired in {filling:.0?} and {filled}; after a kill, a start of {start:.0?} and {idle}"
        );
        for args in [&["runs"][..], &["runs", "--status", "failed"], &["show", &oldest]] {
            let took = median((0..5).map(|_| command_time(&project, args)));
            println!("  `lattice {:.20}`: {took:.0?}", args.join(" "));
        }
    }
}

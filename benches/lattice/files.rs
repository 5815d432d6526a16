//! Many files, and a command with no daemon.

use crate::measure::{command_time, median, timed};
use crate::model::chain;
use crate::support::{Project, wait_until};
use serde_json::json;

pub fn check_and_reload() {
    for files in [100, 1_000] {
        let project = Project::new("");
        let write = |file: usize, name: &str| {
            let agents = chain(name, 10).map(|mut agent| {
                agent["system_prompt"] = "You are one step of a pipeline.".into();
                format!("  - {agent}\n")
            });
            let head = "defaults: {provider: ollama, model: m}\nagents:\n".to_owned();
            project.write(&format!("workflows/{file}.yaml"), head + &agents.collect::<String>());
        };
        (0..files).for_each(|file| write(file, &format!("f{file}-")));
        let check = median((0..5).map(|_| command_time(&project, &["check"])));
        let daemon = project.serve(&[]);
        let loads = || daemon.process.stderr().matches("loaded the files").count();
        let reload = median((0..5).map(|round| {
            let before = loads();
            timed(|| {
                write(0, &format!("renamed{round}-"));
                wait_until("the reload", || loads() > before)
            })
        }));
        println!("{} agents in {files} files: check {check:.0?}, reload {reload:.0?}", files * 10);
    }
}

pub fn fire_without_a_daemon() {
    let project = Project::new(&json!({"agents": [{"id": "a", "command": ["true"]}]}).to_string());
    let fire = || command_time(&project, &["fire", "a", "go"]);
    let (first, later) = (fire(), median((0..21).map(|_| fire())));
    println!("`lattice fire` of one node: {first:.0?} on a new store, then {later:.0?}");
}

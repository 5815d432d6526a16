//! The HTN planner alone, from methods to a list of tasks. `scripts/bench-planner` runs it.
//!
//!     cargo bench --bench planner -- METHODS_FILE GOAL
//!
//! Prints the number of tasks, the median time in seconds, and the peak memory in KB.

use anyhow::Context;
use std::fs;
use std::time::Instant;

const RUNS: usize = 7;

fn main() -> anyhow::Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let [methods, goal] = &arguments[..] else { anyhow::bail!("give a methods file and a goal") };
    let project = tempfile::tempdir()?;
    fs::create_dir(project.path().join("workflows"))?;
    fs::copy(methods, project.path().join("methods.yaml"))?;
    let chief = "agents: [{id: chief, role: coordinator, provider: ollama, model: m, htn_methods_file: methods.yaml}]";
    fs::write(project.path().join("workflows/chief.yaml"), chief)?;
    let plan = latticed::bench::planner(project.path())?;
    let (mut tasks, mut times) = (0, Vec::new());
    for _ in 0..RUNS {
        let began = Instant::now();
        tasks = plan(goal)?;
        times.push(began.elapsed());
    }
    times.sort();
    let status = fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    println!("{tasks} {} {}", times[RUNS / 2].as_secs_f64(), peak.context("no peak")?.trim());
    Ok(())
}

//! Clocks and scales.

use crate::support::{Daemon, Project};
use std::time::{Duration, Instant};

pub fn timed(work: impl FnOnce()) -> Duration {
    let began = Instant::now();
    work();
    began.elapsed()
}

pub fn median(times: impl IntoIterator<Item = Duration>) -> Duration {
    let mut times: Vec<_> = times.into_iter().collect();
    times.sort();
    times[times.len() / 2]
}

fn megabytes(daemon: &Daemon, field: &str) -> String {
    let status = std::fs::read_to_string(format!("/proc/{}/status", daemon.process.pid())).unwrap();
    let kib = status.split_once(field).unwrap().1.split_whitespace().next().unwrap();
    format!("{:.0} MB", kib.parse::<f64>().unwrap() * 1.024e-3)
}

pub fn resident(daemon: &Daemon) -> String {
    megabytes(daemon, "VmRSS:")
}

pub fn peak(daemon: &Daemon) -> String {
    megabytes(daemon, "VmHWM:")
}

/// From the spawn until the daemon listens. It is then killed. `Project::serve` looks too seldom.
pub fn start_time(project: &Project) -> Duration {
    let began = Instant::now();
    let mut process = project.start(&["serve", "--listen", "127.0.0.1:0"]);
    while !process.stderr().contains("listening on") {
        assert!(!process.has_exited(), "the daemon exited");
        std::thread::sleep(Duration::from_micros(200));
    }
    began.elapsed()
}

/// From the spawn to the exit, which must be with status 0.
pub fn command_time(project: &Project, args: &[&str]) -> Duration {
    let began = Instant::now();
    let mut process = project.start(args);
    while !process.has_exited() {
        std::thread::sleep(Duration::from_micros(500));
    }
    let took = began.elapsed();
    process.finish().expect(0);
    took
}

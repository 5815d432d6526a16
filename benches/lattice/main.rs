//! The real binary, timed from outside. `docs/performance.md` has the figures.
//!
//!     cargo bench --bench lattice [-- CASE...]

mod files;
mod load;
mod measure;
mod memory;
mod model;
mod runs;
mod steps;
mod stored;
#[allow(dead_code, unused_imports)]
#[path = "../../tests/it/support/mod.rs"]
mod support;

const CASES: [(&str, fn()); 8] = [
    ("steps", steps::through_each_front),
    ("files", files::check_and_reload),
    ("command", files::fire_without_a_daemon),
    ("runs", runs::large_runs),
    ("flight", runs::calls_in_flight),
    ("waiting", stored::waiting_runs),
    ("stored", stored::finished_runs),
    ("memory", memory::recall),
];

fn main() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let wanted: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let names = CASES.map(|(name, _)| name);
    assert!(wanted.iter().all(|word| names.contains(&&**word)), "the cases are {names:?}");
    // The model server holds a socket for each call in flight.
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
    for (name, case) in CASES {
        if wanted.is_empty() || wanted.iter().any(|word| word == name) {
            println!("\n## {name}");
            case();
        }
    }
}

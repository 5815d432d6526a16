//! Command steps that a test can count, hold open and break.

use super::{Daemon, Project, wait_for, wait_until};
use serde_json::Value;

const STEP: &str = r#"echo "$LATTICE_IDEMPOTENCY_KEY" >> "calls-$1"
while [ -e "hold-$1" ]; do sleep 0.02; done
[ -e "break-$1" ] && exit 1
printf '%s(%s)' "$*" "$(cat)""#;

/// a → b → c, where only b is idempotent. It answers `c(b(a(GOAL)))`.
pub const CHAIN: &str = "agents:
  - {id: a, command: [./step, a]}
  - {id: b, command: [./step, b], depends_on: [a], idempotent: true}
  - {id: c, command: [./step, c], depends_on: [b]}
";

impl Project {
    /// Adds `./step NAME`, which prints `NAME(its input)`.
    pub fn with_steps(self) -> Project {
        self.script("step", STEP);
        self
    }

    pub fn calls<const N: usize>(&self, steps: [&str; N]) -> [usize; N] {
        steps.map(|step| self.read(&format!("calls-{step}")).lines().count())
    }

    #[track_caller]
    pub fn wait_for_calls(&self, step: &str, calls: usize) {
        wait_until(&format!("{calls} calls of {step}"), || self.calls([step])[0] >= calls);
    }

    pub fn hold(&self, step: &str) {
        self.write(&format!("hold-{step}"), "");
    }

    pub fn release(&self, step: &str) {
        std::fs::remove_file(self.path(format!("hold-{step}"))).unwrap();
    }

    pub fn spoil(&self, step: &str) {
        self.write(&format!("break-{step}"), "");
    }

    pub fn mend(&self, step: &str) {
        std::fs::remove_file(self.path(format!("break-{step}"))).unwrap();
    }

    /// What `lattice --json` prints, which must exit with `code`.
    #[track_caller]
    pub fn json(&self, args: &[&str], code: i32) -> Value {
        self.run(&[&["--json"], args].concat()).expect(code).json()
    }
}

impl Daemon {
    /// Every run, newest first, once there are at least `count` and none is under way.
    #[track_caller]
    pub fn settled_runs(&self, count: usize) -> Vec<Value> {
        let busy = |run: &Value| run["status"] == "running" || run["status"] == "queued";
        wait_for(&format!("{count} settled runs"), || {
            Some(self.runs()).filter(|runs| runs.len() >= count && !runs.iter().any(busy))
        })
    }
}

pub fn id_of(run: &Value) -> &str {
    run["id"].as_str().unwrap()
}

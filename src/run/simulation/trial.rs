//! Runs one test: once as it is written and then, if asked, once for each place where it could crash.

use super::expect::{difference, examine};
use super::script::Script;
use super::simulator::Simulator;
use crate::config::{Definition, Diagnostic, Policy, Test};
use crate::run::{Request, Run};
use indexmap::IndexSet;
use serde::Serialize;
use std::sync::Arc;

/// Ten for each step that a run may have. Only a script that answers for ever gets there.
const MOST_MOVES: usize = 1_000_000;

#[derive(Default, Serialize)]
pub struct Report {
    pub failures: Vec<Diagnostic>,
    /// At how many positions the run was cut off.
    pub crashes: usize,
    pub questions: Vec<Question>,
}

/// What a person would be asked after one of those crashes.
#[derive(Serialize)]
pub struct Question {
    pub step: String,
    pub message: String,
}

type Played<'t> = Simulator<Script<'t>>;

/// All that a crash must not change, in lines that can be compared.
fn outcome(played: &Played) -> String {
    let run = &played.run;
    let mut lines = vec![format!("status: {}", run.state.status)];
    lines.extend(run.state.error.iter().map(|error| format!("error: {error}")));
    lines.push(format!("output: {}", run.payload(None)));
    for node in run.nodes() {
        let (id, status) = (run.label(node), run.shown_status(node));
        lines.push(format!("{id}: {status}: {}", run.payload(Some(node))));
    }
    let events = played.kept.events.iter().filter(|event| event.is_from_run);
    lines.extend(events.map(|event| format!("emits {}: {}", event.name, event.payload)));
    lines.extend(played.world.gap.iter().map(|gap| gap.message.clone()));
    lines.iter().map(|line| line.trim_end()).collect::<Vec<_>>().join("\n")
}

fn under_way(run: &Run) -> String {
    let busy = run.every_step().filter(|&step| {
        run[step].conversation.is_some()
            && !run[step].status.has_ended()
            && run[step].open_children == 0
    });
    let names: Vec<_> = busy.map(|step| run.path(step, false)).collect();
    if names.is_empty() {
        "between steps".into()
    } else {
        format!("during {}", crate::text::listing(names))
    }
}

fn crash_everywhere(test: &Test, mut played: Played, calm: &str, report: &mut Report) {
    let (at, mut length) = (test.place.at(), 0);
    let (mut questions, mut outcomes) = (IndexSet::new(), IndexSet::from([calm.to_owned()]));
    loop {
        if std::mem::replace(&mut length, played.kept.journal.len()) < length {
            let mut resumed = played.restarted();
            resumed.finish(MOST_MOVES);
            report.crashes += 1;
            let found = outcome(&resumed);
            if outcomes.insert(found.clone()) {
                let (position, place) = (played.run.state.position, under_way(&played.run));
                let message =
                    format!("a crash at position {position}, {place}, changes the outcome");
                let detail = difference(["without the crash", "after it"], calm, &found);
                report.failures.push(at.key("name").error(message).detail(detail));
            }
            questions.extend(resumed.world.questions);
        }
        if !played.step() {
            break;
        }
    }
    for (step, message) in questions {
        if test.expect.unattended {
            let failure = format!("after a crash, `{step}` would need a person");
            let help = "if it is safe to repeat, give it `idempotent: true`";
            report.failures.push(at.key("expect").key("unattended").error(failure).help(help));
        }
        report.questions.push(Question { step, message });
    }
}

pub fn try_out(
    test: &Test,
    request: Request,
    definition: Arc<Definition>,
    policy: &Arc<Policy>,
    crash: bool,
) -> Report {
    let begin =
        || Simulator::new(request.clone(), definition.clone(), policy.clone(), Script::new(test));
    let mut played = begin();
    let failures = if !played.finish(MOST_MOVES) {
        let message = format!("the run was still going after {MOST_MOVES} calls and timers");
        vec![test.place.at().key("name").error(message).help("look for a reply with `always`")]
    } else if let Some(gap) = played.world.gap.clone() {
        vec![gap]
    } else {
        [examine(test, &played.run, &played.kept), played.world.unused(&played.run)].concat()
    };
    let mut report = Report { failures, ..Report::default() };
    if crash && report.failures.is_empty() {
        crash_everywhere(test, begin(), &outcome(&played), &mut report);
    }
    report
}

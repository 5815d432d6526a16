//! Reads what a replanner wants changed after a failure. It is validated like a plan, as a whole.

use super::plan::{Titles, Written, check_cycles, combined, names};
use super::roster::Roster;
use super::task::Task;
use crate::extract;
use crate::failure::{Code, Failure, Result};
use crate::text::excerpt;
use serde::Deserialize;
use serde_json::{Value, json};

/// A task of the plan as it stands.
pub struct Present<'a> {
    pub id: &'a str,
    pub task: &'a Task,
    pub needs: Vec<usize>,
    pub is_unstarted: bool,
    /// Another has taken its place, so its title is no longer its own.
    pub is_superseded: bool,
}

/// Tasks are named by position: those of the plan, and then those that are added.
#[derive(Default)]
pub struct Patch {
    /// Each changed or added task, with what it waits for.
    pub tasks: Vec<(usize, Task, Vec<usize>)>,
    /// The added task that takes the failed one's place.
    pub stand_in: Option<usize>,
    pub warnings: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Changes {
    #[serde(alias = "tasks")]
    add: Vec<Value>,
    reassign: Vec<Reassignment>,
    /// Each is a task with one more key, `task`, that names what it replaces.
    replace: Vec<Value>,
    #[serde(rename = "reason")]
    _reason: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Reassignment {
    task: String,
    assignee: String,
}

fn invalid(message: String) -> Failure {
    Code::CoordinatorPlanInvalid.because(message)
}

/// `room` is how many tasks may still be added.
pub fn read_patch(
    reply: &str,
    plan: &[Present],
    failed: usize,
    room: usize,
    roster: Roster,
) -> Result<Patch> {
    let value = extract::json_values(reply).map_err(invalid)?.into_iter().find(Value::is_object);
    let changes = value
        .ok_or("it is no JSON object".to_owned())
        .and_then(|value| Changes::deserialize(value).map_err(|error| error.to_string()));
    let changes = changes
        .map_err(|error| invalid(format!("the patch cannot be read: {}", excerpt(&error, 300))))?;
    let named = || {
        plan.iter().map(|present| {
            (Some(present.id), if present.is_superseded { "" } else { present.task.title.as_str() })
        })
    };
    let (before, mut faults, mut patch) = (Titles::new(named()), Vec::new(), Patch::default());

    // Where each change goes. A change to the failed task is a new task that stands in for it.
    let mut next = plan.len();
    let mut place = |name: Option<&str>, faults: &mut Vec<Failure>| {
        let old = name.map(|name| before.resolve(None, [name.to_owned()], faults).first().copied());
        match old {
            Some(None) => None,
            Some(Some(old)) if old != failed && !plan[old].is_unstarted => {
                faults.push(invalid(format!(
                    "task `{}` has already started, and cannot be changed",
                    excerpt(&plan[old].task.title, 80)
                )));
                None
            }
            Some(Some(old)) if old != failed => Some((old, Some(old))),
            _ => {
                next += 1;
                Some((next - 1, old.flatten()))
            }
        }
    };
    let mut drafts = Vec::new();
    for Reassignment { task: name, assignee } in changes.reassign {
        let Some((at, Some(old))) = place(Some(&name), &mut faults) else { continue };
        let mut task = Task { adhoc: false, bids: Vec::new(), ..plan[old].task.clone() };
        task.assignee = roster
            .worker(&assignee)
            .filter(|_| task.needs_worker())
            .map(|worker| worker.id.clone());
        faults.extend(if task.assignee.is_some() {
            roster.fault(&task)
        } else {
            Some(roster.unknown_assignee(&task.title, &assignee))
        });
        drafts.push((at, Some(old), task, None));
    }
    let replacements = changes.replace.into_iter().map(|mut item| {
        (
            Some(
                item.as_object_mut().and_then(|fields| fields.remove("task")).unwrap_or(json!("")),
            ),
            item,
        )
    });
    for (name, item) in replacements.chain(changes.add.into_iter().map(|item| (None, item))) {
        let Some((at, old)) =
            place(name.as_ref().map(|name| name.as_str().unwrap_or_default()), &mut faults)
        else {
            continue;
        };
        match Written::deserialize(item) {
            Ok(mut written) => {
                let depends_on =
                    written.depends_on.take().map(|list| names(Some(list)).collect::<Vec<_>>());
                let mut task = written.task(roster, &mut faults, &mut patch.warnings);
                // Replacing a task gets round neither its judges nor the shape that its dependents expect.
                if let Some(old) = old.map(|old| plan[old].task) {
                    (task.verify, task.output_schema) =
                        (old.verify.clone().or(task.verify), old.output_schema.clone());
                }
                drafts.push((at, old, task, depends_on));
            }
            Err(error) => faults.push(invalid(excerpt(&error.to_string(), 300))),
        }
    }
    drafts.sort_by_key(|draft| draft.0);
    if drafts.windows(2).any(|pair| pair[0].0 == pair[1].0)
        || drafts.iter().filter(|draft| draft.1 == Some(failed)).count() > 1
    {
        faults.push(invalid("the patch changes one task twice".into()));
    }
    if next - plan.len() > room {
        faults.push(invalid(format!(
            "the patch adds {} tasks; `max_added_tasks` leaves room for {room}",
            next - plan.len()
        )));
    }
    combined(&faults)?;

    patch.stand_in = drafts.iter().find(|draft| draft.1 == Some(failed)).map(|draft| draft.0);
    let mut after: Vec<_> = named().chain((plan.len()..next).map(|_| (None, ""))).collect();
    drafts.iter().for_each(|(at, _, task, _)| after[*at].1 = &task.title);
    if drafts
        .iter()
        .any(|draft| Some(draft.0) == patch.stand_in && draft.2.title == plan[failed].task.title)
    {
        after[failed].1 = "";
    }
    let titles = Titles::new(after.into_iter());
    let mut needs: Vec<_> = plan
        .iter()
        .map(|present| present.needs.clone())
        .chain((plan.len()..next).map(|_| Vec::new()))
        .collect();
    for (at, old, task, depends_on) in &drafts {
        let kept = || old.map(|old| plan[old].needs.clone()).unwrap_or_default();
        needs[*at] = depends_on
            .clone()
            .map_or_else(kept, |names| titles.resolve(Some(&task.title), names, &mut faults));
    }
    let mut changed: Vec<_> = drafts.iter().map(|(at, _, task, _)| (*at, task.clone())).collect();
    if let Some(stand_in) = patch.stand_in {
        for at in (0..next).filter(|&at| needs[at].contains(&failed)).collect::<Vec<_>>() {
            needs[at].iter_mut().filter(|need| **need == failed).for_each(|need| *need = stand_in);
            changed.extend(
                (at < plan.len() && changed.iter().all(|other| other.0 != at))
                    .then(|| (at, plan[at].task.clone())),
            );
        }
    }
    check_cycles(&needs, &titles, &mut faults);
    patch.tasks = changed.into_iter().map(|(at, task)| (at, task, needs[at].clone())).collect();
    combined(&faults).map(|()| patch)
}

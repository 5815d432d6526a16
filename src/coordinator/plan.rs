//! Reads a model's plan, and names every fault in it.

use super::roster::Roster;
use super::task::{PlannedTask, Task};
use crate::config::{Priority, Requires, Switch, Verify};
use crate::digest::Digest;
use crate::failure::{Code, Failure, Result};
use crate::text::{excerpt, listing};
use crate::{extract, graph};
use indexmap::IndexSet;
use serde::Deserialize;
use std::collections::HashMap;

use serde_json::Value;

/// A plan cannot ask for more, since retries and rounds of verification are paid for.
const MOST_RETRIES: u32 = 5;
const MOST_ROUNDS: std::num::NonZeroU32 = std::num::NonZeroU32::new(3).unwrap();

#[derive(Debug)]
pub struct Plan {
    pub tasks: Vec<PlannedTask>,
    pub warnings: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Written {
    title: String,
    description: String,
    tools: Option<Names>,
    assignee: Option<String>,
    #[serde(alias = "dependsOn")]
    pub depends_on: Option<Names>,
    requires: Option<Requires>,
    priority: Option<Priority>,
    retries: Option<u32>,
    /// Means nothing without judges.
    verify: Option<Value>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a list of names in quotes")]
pub(super) enum Names {
    One(String),
    Several(Vec<String>),
}

pub(super) fn names(written: Option<Names>) -> impl Iterator<Item = String> {
    let names = match written {
        None => Vec::new(),
        Some(Names::One(name)) => vec![name],
        Some(Names::Several(names)) => names,
    };
    names.into_iter().map(|name| name.trim().to_owned()).filter(|name| !name.is_empty())
}

/// The list of tasks, whether it is bare, inside objects, or written out as a string.
fn task_list(value: Value) -> Option<Vec<Value>> {
    match value {
        Value::Array(items) if items.iter().any(Value::is_object) => Some(items),
        Value::String(text) => extract::json_values(&text).ok()?.into_iter().find_map(task_list),
        Value::Object(mut fields) => match fields.remove("tasks") {
            Some(tasks) => task_list(tasks),
            None => fields.into_iter().find_map(|(_, inner)| task_list(inner)),
        },
        _ => None,
    }
}

/// The error has the code of the first fault, and the text of them all.
pub fn read_plan(reply: &str, roster: Roster) -> Result<Plan> {
    let invalid = |message: String| Code::CoordinatorPlanInvalid.because(message);
    let list = extract::json_values(reply).map_err(invalid)?.into_iter().find_map(task_list);
    let list = list.ok_or_else(|| {
        invalid(
            r#"the reply holds no tasks; write {"tasks": [{"title": …, "description": …}]}"#.into(),
        )
    })?;
    let most = roster.coordinator.coordinator.max_tasks.get() as usize;
    if list.len() > most {
        return Err(invalid(format!(
            "the plan has {} tasks; the most allowed is {most}",
            list.len()
        )));
    }

    let written: Vec<_> =
        list.iter().map(|item| item["title"].as_str().unwrap_or_default().to_owned()).collect();
    let titles = Titles::new(written.iter().map(|title| (None, title.as_str())));
    let (mut plan, mut faults) = (Plan { tasks: Vec::new(), warnings: Vec::new() }, Vec::new());
    for (at, item) in list.into_iter().enumerate() {
        let mut planned = PlannedTask {
            key: Digest::of([at.to_string()]),
            task: Task::default(),
            needs: Vec::new(),
            pass: 0,
        };
        match Written::deserialize(item) {
            Ok(mut written) => {
                planned.needs = titles.resolve(
                    Some(&written.title),
                    names(written.depends_on.take()),
                    &mut faults,
                );
                planned.task = written.task(roster, &mut faults, &mut plan.warnings);
            }
            Err(error) => faults.push(invalid(format!(
                "task {}: {}",
                at + 1,
                excerpt(&error.to_string(), 300)
            ))),
        }
        plan.tasks.push(planned);
    }
    check_cycles(
        &plan.tasks.iter().map(|planned| planned.needs.clone()).collect::<Vec<_>>(),
        &titles,
        &mut faults,
    );
    combined(&faults).map(|()| plan)
}

pub(super) fn check_cycles(needs: &[Vec<usize>], titles: &Titles, faults: &mut Vec<Failure>) {
    for cycle in graph::cycles(needs) {
        let path: Vec<_> =
            cycle.iter().take(40).map(|&at| format!("`{}`", excerpt(titles.all[at], 80))).collect();
        faults.push(
            Code::InvalidTaskDependencies
                .because(format!("the dependencies form a cycle: {}", path.join(" → "))),
        );
    }
}

/// The code of the first fault, and the text of them all.
pub(super) fn combined(faults: &[Failure]) -> Result<()> {
    let text =
        || faults.iter().take(50).map(|fault| &*fault.message).collect::<Vec<_>>().join("; ");
    faults.first().map_or(Ok(()), |first| Err(first.code.because(text())))
}

/// Finds a task by its id, or else its title, or else its title whatever the case.
pub(super) struct Titles<'a> {
    all: Vec<&'a str>,
    by_name: [HashMap<String, Vec<usize>>; 3],
}

impl<'a> Titles<'a> {
    pub fn new(tasks: impl Iterator<Item = (Option<&'a str>, &'a str)>) -> Titles<'a> {
        let mut titles = Titles { all: Vec::new(), by_name: Default::default() };
        for (at, (id, title)) in tasks.enumerate() {
            let names = [
                id.unwrap_or_default().to_owned(),
                title.trim().to_owned(),
                title.trim().to_lowercase(),
            ];
            for (known, name) in
                titles.by_name.iter_mut().zip(names).filter(|(_, name)| !name.is_empty())
            {
                known.entry(name).or_default().push(at);
            }
            titles.all.push(title.trim());
        }
        titles
    }

    /// What the task called `title` means by each of `named`.
    /// `title` is that of the task that names them. Without one, a patch does.
    pub fn resolve(
        &self,
        title: Option<&str>,
        named: impl IntoIterator<Item = String>,
        faults: &mut Vec<Failure>,
    ) -> Vec<usize> {
        let mut needs = IndexSet::new();
        for name in named {
            let found = self
                .by_name
                .iter()
                .zip([&name, &name, &name.to_lowercase()])
                .find_map(|(known, name)| known.get(name));
            let problem = match found.map(Vec::as_slice) {
                Some(&[only]) => {
                    needs.insert(only);
                    continue;
                }
                None => format!(
                    "which is not one of the titles ({})",
                    listing(self.all.iter().take(50).map(|title| excerpt(title, 80)))
                ),
                Some(_) => "which is the title of several tasks".to_owned(),
            };
            let whose = title.map_or("the patch names".into(), |title| {
                format!("task `{}` depends on", excerpt(title, 80))
            });
            faults.push(
                Code::InvalidTaskDependencies
                    .because(format!("{whose} `{}`, {problem}", excerpt(&name, 80))),
            );
        }
        needs.into_iter().collect()
    }
}

impl Written {
    pub fn task(
        self,
        roster: Roster,
        faults: &mut Vec<Failure>,
        warnings: &mut Vec<String>,
    ) -> Task {
        let mut requires = self.requires.unwrap_or_default();
        requires.tools =
            names(self.tools).chain(requires.tools).collect::<IndexSet<_>>().into_iter().collect();
        let mut task = Task {
            title: self.title.trim().to_owned(),
            description: self.description,
            requires,
            priority: self.priority.unwrap_or_default(),
            retries: self.retries.map(|retries| retries.min(MOST_RETRIES)),
            ..Task::default()
        };
        match self
            .verify
            .filter(|_| !roster.coordinator.judges().is_empty())
            .map(Switch::<Verify>::deserialize)
        {
            Some(Ok(Switch(Some(verify)))) => {
                task.verify = Some(Box::new(Verify {
                    max_rounds: verify.max_rounds.min(MOST_ROUNDS),
                    judges: Vec::new(),
                    ..verify
                }))
            }
            Some(Err(error)) => faults.push(
                Code::CoordinatorPlanInvalid
                    .because(format!("`verify`: {}", excerpt(&error.to_string(), 300))),
            ),
            _ => {}
        }
        if task.title.is_empty() || task.description.trim().is_empty() {
            faults.push(
                Code::CoordinatorPlanInvalid.because("a task has an empty title or description"),
            );
        }
        if let Some(name) = self.assignee.as_deref().map(str::trim).filter(|name| !name.is_empty())
        {
            match (roster.worker(name), roster.unknown_assignee(&task.title, name)) {
                (Some(worker), _) => task.assignee = Some(worker.id.clone()),
                (None, fault) if roster.coordinator.coordinator.strict_assignees => {
                    faults.push(fault)
                }
                (None, fault) => {
                    warnings.push(format!("{}; it is auctioned instead", fault.message))
                }
            }
        }
        let allowed = roster.plannable_tools();
        let unknown: Vec<_> =
            task.requires.tools.iter().filter(|tool| !roster.may_plan(tool)).collect();
        if unknown.is_empty() {
            faults.extend(roster.fault(&task));
        } else {
            faults.push(Code::InvalidTaskRequirements.because(format!(
                "task `{}` names {} among its tools, which this team does not have (it has {})",
                excerpt(&task.title, 80),
                listing(unknown.iter().map(|tool| excerpt(tool, 80))),
                listing(&allowed)
            )));
        }
        task
    }
}

#[cfg(test)]
mod tests;

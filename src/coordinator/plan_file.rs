//! A plan as `lattice plan` prints it, `--plan` takes it and a gate shows it. It keeps every field.

use super::plan::{Titles, check_cycles, combined};
use super::roster::Roster;
use super::task::{Bid, Deferred, PlannedTask, Program, Task};
use crate::config::{
    Duration, Env, Id, Method, Methods, Priority, Requires, Schema, Subtask, Switch, Verify,
};
use crate::digest::Digest;
use crate::failure::{Code, Result};
use crate::text::excerpt;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlanFile {
    /// The coordinator that it is for, where a run has several.
    pub node: Option<Id>,
    /// These three say where it came from, and bind nothing.
    pub target: Option<Id>,
    pub goal: Option<String>,
    pub route: Option<String>,
    pub tasks: Vec<FiledTask>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FiledTask {
    id: Option<String>,
    title: String,
    description: String,
    assignee: Option<String>,
    /// Ids, or else titles.
    #[serde(alias = "dependsOn")]
    depends_on: Vec<String>,
    tools: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    requires: Requires,
    #[serde(skip_serializing_if = "is_default")]
    priority: Priority,
    #[serde(skip_serializing_if = "Option::is_none")]
    retries: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timeout: Option<Duration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    verify: Option<Switch<Verify>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    output_schema: Option<Schema>,
    /// Its arguments as they are run: they are not templates.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    command: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub env: Env,
    #[serde(skip_serializing_if = "is_default")]
    idempotent: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    for_each: Option<Box<Deferred>>,
    /// For each sibling that `for_each` reads, the ids of its last tasks.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    reads: BTreeMap<Id, Vec<String>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    bids: Vec<Bid>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl FiledTask {
    pub fn new(id: &str, task: &Task, depends_on: Vec<String>, with_bids: bool) -> FiledTask {
        let Task {
            title,
            description,
            mut requires,
            assignee,
            bids,
            priority,
            program,
            retries,
            timeout,
            output_schema,
            verify,
            mut for_each,
            ..
        } = task.clone();
        let sources =
            for_each.iter_mut().flat_map(|deferred| std::mem::take(&mut deferred.sources));
        let reads = sources
            .map(|(sibling, lasts)| {
                (sibling, lasts.iter().filter_map(|&at| depends_on.get(at).cloned()).collect())
            })
            .collect();
        let (command, env, idempotent) = program
            .map(|program| (program.arguments, program.env, program.idempotent))
            .unwrap_or_default();
        let (id, assignee, tools) = (
            Some(id.to_owned()),
            assignee.map(|id| id.to_string()),
            std::mem::take(&mut requires.tools),
        );
        let (verify, bids) =
            (verify.map(|verify| Switch(Some(*verify))), if with_bids { bids } else { Vec::new() });
        FiledTask {
            id,
            title,
            description,
            assignee,
            depends_on,
            tools,
            requires,
            priority,
            retries,
            timeout,
            verify,
            output_schema,
            command,
            env,
            idempotent,
            for_each,
            reads,
            bids,
        }
    }

    /// A person's plan may name any tool that the run has, those of its methods too.
    fn task(self, roster: Roster, methods: &[Method]) -> Result<Task> {
        let has_tool = |tool: &str| {
            let names = |subtask: &Subtask| {
                subtask.tools.iter().any(|id| **id == *tool)
                    || subtask.requires.tools.iter().any(|name| name == tool)
            };
            roster.may_plan(tool) || methods.iter().flat_map(|method| &method.subtasks).any(names)
        };
        let FiledTask {
            title,
            description,
            mut requires,
            bids,
            priority,
            retries,
            timeout,
            output_schema,
            for_each,
            env,
            idempotent,
            ..
        } = self;
        let shown = excerpt(&title, 80);
        if title.trim().is_empty() || (description.trim().is_empty() && self.command.is_empty()) {
            return Err(Code::CoordinatorPlanInvalid
                .because(format!("task `{shown}` has an empty title or description")));
        }
        let repeated = for_each
            .as_ref()
            .map(|deferred| &deferred.subtask)
            .filter(|subtask| subtask.description.is_none());
        if let Some(task) = repeated
            .and_then(|subtask| subtask.task.as_ref())
            .filter(|task| methods.iter().all(|method| method.task != **task))
        {
            return Err(Code::CoordinatorPlanInvalid.because(format!(
                "task `{shown}` repeats `{task}`, which has no method any more"
            )));
        }
        requires.tools.extend(self.tools);
        if let Some(tool) = requires.tools.iter().find(|tool| !has_tool(tool)) {
            let message = format!(
                "task `{shown}` names the tool `{}`, which this team does not have",
                excerpt(tool, 80)
            );
            return Err(Code::InvalidTaskRequirements.because(message));
        }
        let program = (!self.command.is_empty())
            .then(|| Box::new(Program { arguments: self.command, env, idempotent }));
        let verify = self.verify.and_then(|verify| verify.0).map(Box::new);
        let mut task = Task {
            title,
            description,
            requires,
            bids,
            priority,
            program,
            retries,
            timeout,
            output_schema,
            verify,
            for_each,
            ..Task::default()
        };
        if let Some(name) = self.assignee {
            task.adhoc = name.starts_with("adhoc") && roster.worker(&name).is_none();
            task.assignee = Some(
                Id::try_from(name.clone())
                    .map_err(|_| roster.unknown_assignee(&task.title, &name))?,
            );
        }
        roster.fault(&task).map_or(Ok(task), Err)
    }
}

impl PlanFile {
    /// The error has the code of the first fault, and the text of them all.
    pub fn plan(&self, roster: Roster, methods: Option<&Methods>) -> Result<Vec<PlannedTask>> {
        let titles =
            Titles::new(self.tasks.iter().map(|filed| (filed.id.as_deref(), filed.title.as_str())));
        let mut faults = Vec::from_iter(
            self.tasks
                .is_empty()
                .then(|| Code::CoordinatorPlanInvalid.because("the plan has no tasks")),
        );
        let mut plan = Vec::new();
        for (at, filed) in self.tasks.iter().enumerate() {
            let needs =
                titles.resolve(Some(&filed.title), filed.depends_on.iter().cloned(), &mut faults);
            let mut task = filed
                .clone()
                .task(roster, methods.map_or(&[], |methods| methods))
                .map_err(|fault| faults.push(fault))
                .unwrap_or_default();
            if let Some(deferred) = &mut task.for_each {
                deferred.sources.clear();
                for (sibling, ids) in &filed.reads {
                    let read = titles.resolve(Some(&filed.title), ids.iter().cloned(), &mut faults);
                    match read
                        .iter()
                        .map(|task| needs.iter().position(|need| need == task))
                        .collect()
                    {
                        Some(places) => drop(deferred.sources.insert(sibling.clone(), places)),
                        None => faults.push(Code::InvalidTaskDependencies.because(format!(
                            "task `{}` reads `{sibling}`, and does not depend on it",
                            excerpt(&filed.title, 80)
                        ))),
                    }
                }
            }
            plan.push(PlannedTask { key: Digest::of([at.to_string()]), task, needs, pass: 0 });
        }
        check_cycles(
            &plan.iter().map(|planned| planned.needs.clone()).collect::<Vec<_>>(),
            &titles,
            &mut faults,
        );
        combined(&faults).map(|()| plan)
    }
}

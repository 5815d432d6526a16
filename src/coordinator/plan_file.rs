//! A plan as `lattice plan` prints it, `--plan` takes it and a gate shows it. It keeps every field.

use super::plan::{Titles, check_cycles, combined};
use super::roster::Roster;
use super::task::{Bid, Deferred, PlannedTask, Program, Task};
use crate::config::{Duration, Env, Id, Priority, Requires, Schema, Switch, Verify};
use crate::digest::Digest;
use crate::failure::{Code, Result};
use crate::text::excerpt;
use serde::{Deserialize, Serialize};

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
            for_each,
            ..
        } = task.clone();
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
            bids,
        }
    }

    /// `has_tool` says whether the run has a tool at all: a person's plan may name any that it has.
    fn task(self, roster: Roster, has_tool: &impl Fn(&str) -> bool) -> Result<Task> {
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
    pub fn plan(
        &self,
        roster: Roster,
        has_tool: impl Fn(&str) -> bool,
    ) -> Result<Vec<PlannedTask>> {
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
            let task = filed
                .clone()
                .task(roster, &has_tool)
                .map_err(|fault| faults.push(fault))
                .unwrap_or_default();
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

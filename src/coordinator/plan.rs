//! Reads a model's plan, and names every fault in it.

use super::roster::Roster;
use super::task::{PlannedTask, Task};
use crate::config::Requires;
use crate::digest::Digest;
use crate::failure::{Code, Failure, Result};
use crate::text::{excerpt, listing};
use crate::{extract, graph};
use indexmap::IndexSet;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

/// A plan cannot ask for more, since a model's retries are paid for.
const MOST_RETRIES: u32 = 5;

#[derive(Debug)]
pub struct Plan {
    pub tasks: Vec<PlannedTask>,
    pub warnings: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    title: String,
    description: String,
    tools: Option<Names>,
    assignee: Option<String>,
    #[serde(alias = "dependsOn")]
    depends_on: Option<Names>,
    requires: Option<Requires>,
    priority: Option<Priority>,
    retries: Option<u32>,
    /// Means nothing without judges.
    #[serde(rename = "verify")]
    _verify: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a list of names in quotes")]
enum Names {
    One(String),
    Several(Vec<String>),
}

fn names(written: Option<Names>) -> impl Iterator<Item = String> {
    let names = match written {
        None => Vec::new(),
        Some(Names::One(name)) => vec![name],
        Some(Names::Several(names)) => names,
    };
    names.into_iter().map(|name| name.trim().to_owned()).filter(|name| !name.is_empty())
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`priority` is a whole number, or low, normal, high or critical")]
enum Priority {
    Number(i64),
    Level(Level),
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Low = -1,
    #[serde(alias = "medium")]
    Normal = 0,
    High = 1,
    Critical = 2,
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

    let titles: Vec<_> = list
        .iter()
        .map(|item| item["title"].as_str().unwrap_or_default().trim().to_owned())
        .collect();
    let (mut plan, mut faults) = (Plan { tasks: Vec::new(), warnings: Vec::new() }, Vec::new());
    for (at, item) in list.into_iter().enumerate() {
        let mut planned = PlannedTask {
            key: Digest::of([at.to_string()]),
            task: Task::default(),
            needs: Vec::new(),
        };
        match Written::deserialize(item) {
            Ok(mut written) => {
                planned.needs =
                    needs(&titles[at], names(written.depends_on.take()), &titles, &mut faults);
                planned.task = task(written, roster, &mut faults, &mut plan.warnings);
            }
            Err(error) => faults.push(invalid(format!(
                "task {}: {}",
                at + 1,
                excerpt(&error.to_string(), 300)
            ))),
        }
        plan.tasks.push(planned);
    }
    for cycle in
        graph::cycles(&plan.tasks.iter().map(|planned| planned.needs.clone()).collect::<Vec<_>>())
    {
        let path: Vec<_> =
            cycle.iter().map(|&at| format!("`{}`", excerpt(&titles[at], 80))).collect();
        faults.push(
            Code::InvalidTaskDependencies
                .because(format!("the dependencies form a cycle: {}", path.join(" → "))),
        );
    }
    match faults.first() {
        None => Ok(plan),
        Some(first) => Err(first
            .code
            .because(faults.iter().map(|fault| &*fault.message).collect::<Vec<_>>().join("; "))),
    }
}

fn needs(
    title: &str,
    named: impl Iterator<Item = String>,
    titles: &[String],
    faults: &mut Vec<Failure>,
) -> Vec<usize> {
    let mut needs = IndexSet::new();
    for name in named {
        let matching = |same: &dyn Fn(&str) -> bool| {
            (0..titles.len()).filter(|&at| same(&titles[at])).collect::<Vec<_>>()
        };
        let mut found = matching(&|title| title == name);
        if found.is_empty() {
            found = matching(&|title| title.to_lowercase() == name.to_lowercase());
        }
        let problem = match found[..] {
            [only] => {
                needs.insert(only);
                continue;
            }
            [] => format!(
                "which is not one of the titles ({})",
                listing(titles.iter().map(|title| excerpt(title, 80)))
            ),
            _ => "which is the title of several tasks".to_owned(),
        };
        let (title, name) = (excerpt(title, 80), excerpt(&name, 80));
        faults.push(
            Code::InvalidTaskDependencies
                .because(format!("task `{title}` depends on `{name}`, {problem}")),
        );
    }
    needs.into_iter().collect()
}

fn task(
    written: Written,
    roster: Roster,
    faults: &mut Vec<Failure>,
    warnings: &mut Vec<String>,
) -> Task {
    let mut requires = written.requires.unwrap_or_default();
    requires.tools =
        names(written.tools).chain(requires.tools).collect::<IndexSet<_>>().into_iter().collect();
    let mut task = Task {
        title: written.title.trim().to_owned(),
        description: written.description,
        requires,
        priority: written.priority.map_or(0, |priority| match priority {
            Priority::Number(number) => number,
            Priority::Level(level) => level as i64,
        }),
        retries: written.retries.map(|retries| retries.min(MOST_RETRIES)),
        ..Task::default()
    };
    if task.title.is_empty() || task.description.trim().is_empty() {
        faults
            .push(Code::CoordinatorPlanInvalid.because("a task has an empty title or description"));
    }
    if let Some(name) = written.assignee.as_deref().map(str::trim).filter(|name| !name.is_empty()) {
        match (roster.worker(name), roster.unknown_assignee(&task.title, name)) {
            (Some(worker), _) => task.assignee = Some(worker.id.clone()),
            (None, fault) if roster.coordinator.coordinator.strict_assignees => faults.push(fault),
            (None, fault) => warnings.push(format!("{}; it is auctioned instead", fault.message)),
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

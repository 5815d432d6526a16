//! Methods with their templates compiled, since a search may apply each a great many times.

use super::facts::frozen;
use crate::config::{
    Command, CompiledExpression, CompiledTemplate, Id, Method, Methods, Subtask, to_template_value,
};
use crate::failure::Result;
use minijinja::Value;
use serde_json::{Map, Value as Json};
use std::collections::HashMap;
use std::sync::Arc;

/// A YAML value whose strings are templates.
pub(super) enum Formula<'a> {
    Fixed(Value),
    Text(CompiledTemplate<'a>),
    List(Vec<Formula<'a>>),
    Map(Vec<(CompiledTemplate<'a>, Formula<'a>)>),
}

impl<'a> Formula<'a> {
    fn new(written: &'a Json) -> Result<Formula<'a>> {
        Ok(match written {
            Json::String(text) => Formula::Text(CompiledTemplate::new(text)?),
            Json::Array(items) => {
                Formula::List(items.iter().map(Formula::new).collect::<Result<_>>()?)
            }
            Json::Object(fields) => Formula::of_fields(fields)?,
            other => Formula::Fixed(to_template_value(other)),
        })
    }

    fn of_fields(fields: &'a Map<String, Json>) -> Result<Formula<'a>> {
        let fields = fields
            .iter()
            .map(|(name, field)| Ok((CompiledTemplate::new(name)?, Formula::new(field)?)));
        fields.collect::<Result<_>>().map(Formula::Map)
    }

    pub fn evaluate(&self, scope: &Value) -> Result<Value> {
        match self {
            Formula::Fixed(value) => Ok(value.clone()),
            Formula::Text(text) if text.mentions("state") => text.evaluate(scope).map(frozen),
            Formula::Text(text) => text.evaluate(scope),
            Formula::List(items) => items
                .iter()
                .map(|item| item.evaluate(scope))
                .collect::<Result<Vec<_>>>()
                .map(Value::from),
            Formula::Map(fields) => {
                let fields = fields
                    .iter()
                    .map(|(name, field)| Ok((name.render(scope)?, field.evaluate(scope)?)));
                fields.collect::<Result<Vec<_>>>().map(Value::from_pairs)
            }
        }
    }
}

/// One entry of `sets`: the path to a fact, and its new value.
pub(super) type Effect<'a> = (Vec<CompiledTemplate<'a>>, Formula<'a>);

/// Dots part the path as it is written, so a dot in a parameter's value stays part of one name.
fn effects(sets: &Map<String, Json>) -> Result<Vec<Effect<'_>>> {
    let effects = sets.iter().map(|(path, value)| {
        let mut depth = 0;
        let parts = path.split(|c| {
            depth += i32::from(c == '{') - i32::from(c == '}');
            c == '.' && depth == 0
        });
        Ok((parts.map(CompiledTemplate::new).collect::<Result<_>>()?, Formula::new(value)?))
    });
    effects.collect()
}

pub(super) struct Library<'a> {
    pub state: Formula<'a>,
    pub methods: Vec<MethodCode<'a>>,
    /// 0, 1, 2 and so on, so that any one method can be named by a slice.
    pub positions: Vec<usize>,
}

pub(super) struct MethodCode<'a> {
    pub source: &'a Method,
    /// How many methods of its task come before it.
    pub rank: usize,
    pub when: Option<CompiledExpression<'a>>,
    pub sets: Vec<Effect<'a>>,
    pub subtasks: Vec<SubtaskCode<'a>>,
}

pub(super) struct SubtaskCode<'a> {
    pub source: &'a Subtask,
    /// Its part of a task's key.
    pub name: String,
    pub needs: Vec<usize>,
    /// The siblings whose results its `for_each` waits for.
    pub sources: Vec<(&'a Id, usize)>,
    /// The methods of its `task`, in file order.
    pub methods: Vec<usize>,
    pub when: Option<CompiledExpression<'a>>,
    pub for_each: Option<CompiledExpression<'a>>,
    pub with: Vec<(Arc<str>, Formula<'a>)>,
    pub sets: Vec<Effect<'a>>,
    pub title: Option<CompiledTemplate<'a>>,
    /// Its `do`, or its `description`.
    pub text: Option<CompiledTemplate<'a>>,
    pub arguments: Vec<CompiledTemplate<'a>>,
    /// So it must be rendered before the state changes.
    pub reads_state: bool,
}

impl<'a> Library<'a> {
    /// `extra` comes after the others, and no task leads to it.
    pub fn new(all: &'a Methods, extra: Option<&'a Method>) -> Result<Library<'a>> {
        let mut by_task: HashMap<&Id, Vec<usize>> = HashMap::new();
        for (at, method) in all.iter().enumerate() {
            by_task.entry(&method.task).or_default().push(at);
        }
        let subtask = |method: &'a Method, at: usize, needs| {
            let source = &method.subtasks[at];
            let template =
                |template: &'a crate::config::Template| CompiledTemplate::new(template.source());
            let (title, text) = (
                source.title.as_ref().map(template).transpose()?,
                source
                    .instruction
                    .as_ref()
                    .or(source.description.as_ref())
                    .map(template)
                    .transpose()?,
            );
            let arguments: Vec<_> = source
                .command
                .iter()
                .flat_map(Command::templates)
                .map(template)
                .collect::<Result<_>>()?;
            Ok(SubtaskCode {
                source,
                name: source.id.as_ref().map_or(format!("#{}", at + 1), Id::to_string),
                needs,
                sources: method.sources_of(source).collect(),
                methods: source
                    .task
                    .as_ref()
                    .and_then(|task| by_task.get(task))
                    .cloned()
                    .unwrap_or_default(),
                when: source.when.as_ref().map(|when| when.compile()).transpose()?,
                for_each: source.for_each.as_ref().map(|items| items.compile()).transpose()?,
                with: source
                    .with
                    .iter()
                    .map(|(name, value)| Ok((Arc::from(&**name), Formula::new(value)?)))
                    .collect::<Result<_>>()?,
                sets: effects(&source.sets)?,
                reads_state: title
                    .iter()
                    .chain(&text)
                    .chain(&arguments)
                    .any(|template| template.mentions("state")),
                title,
                text,
                arguments,
            })
        };
        let methods = all.iter().chain(extra).enumerate().map(|(at, source)| {
            Ok(MethodCode {
                source,
                rank: by_task
                    .get(&source.task)
                    .and_then(|own| own.binary_search(&at).ok())
                    .unwrap_or(0),
                when: source.when.as_ref().map(|when| when.compile()).transpose()?,
                sets: effects(&source.sets)?,
                subtasks: source
                    .needs()
                    .into_iter()
                    .enumerate()
                    .map(|(at, needs)| subtask(source, at, needs))
                    .collect::<Result<_>>()?,
            })
        });
        Ok(Library {
            state: Formula::of_fields(&all.state)?,
            positions: (0..=all.len()).collect(),
            methods: methods.collect::<Result<_>>()?,
        })
    }
}

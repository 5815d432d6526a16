//! Breaks a goal down by methods, with no model call.
//!
//! `code` compiles the methods' templates, `search` chooses a method for each task, over the state in
//! `facts`, and `build` turns those choices into an outline.

mod build;
mod code;
mod facts;
mod search;

use super::outline::Outline;
use super::task::Deferred;
use crate::config::{Method, Methods, to_template_value};
use crate::digest::Digest;
use crate::failure::Result;
use code::Library;
use minijinja::Value;
use search::Search;

/// A method that a compound task may not use again, by the task's key and the method's position.
pub type Ban = (Digest, usize);

/// `goal`, `input` and `deps`.
pub type Context<'a> = &'a [(&'static str, Value)];

/// `None` if no root matches the goal.
pub fn expand(
    methods: &Methods,
    goal: &str,
    context: Context,
    bans: &[Ban],
) -> Result<Option<Outline>> {
    let bind = |method: &Method| {
        let bound = method.goal.as_ref()?.bind(goal)?;
        Some(
            bound
                .into_iter()
                .map(|(name, text)| (name.into(), Value::from(text)))
                .collect::<Vec<_>>(),
        )
    };
    let bound: Vec<_> = methods.iter().map(bind).collect();
    let Some(first) = bound.iter().position(Option::is_some) else { return Ok(None) };
    // The first root's task may have methods with no pattern of their own.
    let is_its_task = |method: &Method| method.goal.is_none() && method.task == methods[first].task;
    let roots = methods.iter().enumerate().filter_map(|(at, method)| {
        Some((at, bound[at].clone().or(bound[first].clone().filter(|_| is_its_task(method)))?))
    });
    let library = Library::new(methods, None)?;
    let search = Search::new(&library, context, bans, |scope| library.state.evaluate(scope))?;
    search.run(roots.collect()).map(Some)
}

/// Expands a `for_each` whose items were not known when the plan was made.
pub fn expand_deferred(
    methods: &Methods,
    deferred: &Deferred,
    context: Context,
    bans: &[Ban],
) -> Result<Outline> {
    let root = Method::of(deferred.subtask.clone());
    let library = Library::new(methods, Some(&root))?;
    let parameters = deferred
        .parameters
        .iter()
        .map(|(name, value)| (name.as_str().into(), to_template_value(value)));
    Search::new(&library, context, bans, |_| Ok(to_template_value(&deferred.state)))?
        .run(vec![(methods.len(), parameters.collect())])
}

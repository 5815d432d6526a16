//! Depth-first search with chronological backtracking, on its own stack.

use super::build::{self, Body, Node};
use super::code::{Effect, Library, SubtaskCode};
use super::facts::{Bindings, Facts, Scope, Undo, frozen};
use super::{Ban, Context};
use crate::config::CompiledExpression;
use crate::coordinator::outline::Outline;
use crate::digest::Digest;
use crate::failure::{Code, Failure, Result};
use crate::limits;
use crate::text::excerpt;
use minijinja::Value;
use minijinja::value::ValueKind;
use std::rc::Rc;
use std::sync::Arc;

/// Backtracking can go on for ever in a small plan. This much takes about a second.
const MOST_MOVES: usize = 2_000_000;
/// Bounds the text that is passed down, since a parameter can double at every level.
const MOST_BYTES: usize = 256 << 20;

/// What is left to do, innermost first. It is never changed, so a choice can go back to it.
#[derive(Clone)]
struct Agenda {
    /// The node that the work goes under.
    node: usize,
    method: usize,
    subtask: usize,
    stage: Stage,
    scope: Arc<Scope>,
    depth: usize,
    then: Option<Rc<Agenda>>,
}

#[derive(Clone)]
enum Stage {
    /// The subtask, and those after it.
    Subtasks,
    /// The subtask for this item, and for those after it.
    Items(Rc<[Value]>, usize),
    /// The subtask's effects, once it has been broken down.
    Effects,
}

/// A compound task, and how far its methods have been tried.
struct Choice<'a> {
    node: usize,
    /// For the root, the roots that match.
    methods: &'a [usize],
    tried: usize,
    scope: Arc<Scope>,
    then: Option<Rc<Agenda>>,
    trail: usize,
    primitives: usize,
}

pub(super) struct Search<'a> {
    library: &'a Library<'a>,
    bans: &'a [Ban],
    facts: Arc<Facts>,
    outermost: Arc<Scope>,
    nodes: Vec<Node<'a>>,
    trail: Vec<Undo>,
    /// The items of every list so far. Each is held until its loop ends, and loops nest.
    listed: usize,
    primitives: usize,
    bytes: usize,
    /// By method: the last precondition of its own or of a subtask that failed, and where.
    misses: Vec<Option<(Option<usize>, Arc<Scope>)>>,
}

/// What a move leads to.
enum Next<'a> {
    Go(Option<Agenda>),
    Choose(Choice<'a>),
    Back,
}

fn limit(what: String) -> Failure {
    Code::HtnLimit.because(what)
}

impl<'a> Search<'a> {
    pub fn new(
        library: &'a Library<'a>,
        context: Context,
        bans: &'a [Ban],
        state: impl FnOnce(&Value) -> Result<Value>,
    ) -> Result<Search<'a>> {
        let facts = Facts::of(
            &state(&Value::from_pairs(context.iter().cloned()))
                .map_err(|failure| failure.within("in `state`"))?,
        );
        let context = context
            .iter()
            .cloned()
            .chain([("state", Value::from_dyn_object(facts.clone()))])
            .collect();
        let (outermost, misses) = (
            Arc::new(Scope { parameters: Vec::new(), context }),
            vec![None; library.methods.len()],
        );
        Ok(Search {
            library,
            bans,
            facts,
            outermost,
            nodes: Vec::new(),
            trail: Vec::new(),
            primitives: 0,
            listed: 0,
            bytes: 0,
            misses,
        })
    }

    /// Each root is a method, with what its pattern has bound.
    pub fn run(mut self, roots: Vec<(usize, Bindings)>) -> Result<Outline> {
        let mut moves = 0;
        for (method, bound) in roots {
            self.nodes = vec![Node { parent: 0, origin: None, item: None, body: Body::Items }];
            let methods = &self.library.positions[method..=method];
            let scope = self.outermost.with(bound);
            let (mut choices, mut next) = (
                Vec::new(),
                Next::Choose(Choice {
                    node: 0,
                    methods,
                    tried: 0,
                    scope,
                    then: None,
                    trail: 0,
                    primitives: 0,
                }),
            );
            loop {
                moves += 1;
                if moves > MOST_MOVES {
                    return Err(limit(format!(
                        "the search has made {MOST_MOVES} moves, its limit, without finding a plan; add preconditions that fail earlier"
                    )));
                }
                next = match next {
                    Next::Go(None) => return build::outline(self.library, self.nodes),
                    Next::Go(Some(agenda)) => {
                        let task = &self.library.methods[agenda.method].source.task;
                        self.go(agenda).map_err(|failure| {
                            failure.within(format_args!("in the method for `{task}`"))
                        })?
                    }
                    Next::Choose(choice) => self.choose(choice, &mut choices)?,
                    Next::Back => match choices.pop() {
                        Some(choice) => Next::Choose(choice),
                        None => break,
                    },
                };
            }
        }
        Err(Code::HtnNoPlan.because(format!("no method applies: {}", self.explain())))
    }

    fn holds(
        &mut self,
        when: &Option<CompiledExpression>,
        scope: &Arc<Scope>,
        method: usize,
        subtask: Option<usize>,
    ) -> Result<bool> {
        let holds = when.as_ref().map_or(Ok(true), |when| when.holds(&scope.value()))?;
        if !holds {
            self.misses[method] = Some((subtask, scope.clone()));
        }
        Ok(holds)
    }

    /// Undoes all that followed the choice, and takes its next method that applies.
    fn choose(
        &mut self,
        mut choice: Choice<'a>,
        choices: &mut Vec<Choice<'a>>,
    ) -> Result<Next<'a>> {
        self.trail.drain(choice.trail..).rev().for_each(Undo::apply);
        self.nodes.truncate(choice.node + 1);
        self.primitives = choice.primitives;
        while let Some(&method) = choice.methods.get(choice.tried) {
            choice.tried += 1;
            let code = &self.library.methods[method];
            let is_banned =
                self.bans.iter().any(|ban| ban.1 == method && ban.0 == self.key_of(choice.node));
            let within = |failure: Failure| {
                failure.within(format_args!("in the method for `{}`", code.source.task))
            };
            if is_banned || !self.holds(&code.when, &choice.scope, method, None).map_err(within)? {
                continue;
            }
            let has_next = choice.tried < choice.methods.len();
            self.nodes[choice.node].body = match code.source.open {
                true => build::frontier(
                    self.nodes[choice.node].origin,
                    Some(code.source),
                    &choice.scope,
                )
                .map_err(within)?,
                false => {
                    Body::Method { method, rank: code.rank, has_next: has_next || choice.node == 0 }
                }
            };
            let (scope, then) = (choice.scope.clone(), choice.then.clone());
            let depth = then.as_ref().map_or(0, |then| then.depth) + 1;
            if depth > limits::HTN_DEPTH {
                let task = &code.source.task;
                return Err(limit(format!(
                    "in the method for `{task}`, tasks nest deeper than the limit of {}; does it refer to itself without end?",
                    limits::HTN_DEPTH
                )));
            }
            let agenda = Agenda {
                node: choice.node,
                method,
                subtask: 0,
                stage: Stage::Subtasks,
                scope,
                depth,
                then,
            };
            choices.extend(has_next.then_some(choice));
            return Ok(Next::Go(Some(agenda)));
        }
        Ok(Next::Back)
    }

    fn key_of(&self, node: usize) -> Digest {
        let path: Vec<_> =
            std::iter::successors(Some(node), |&at| (at > 0).then(|| self.nodes[at].parent))
                .collect();
        path.iter().rev().skip(1).fold(Digest::default(), |key, &at| {
            self.nodes[at].key_under(key, &self.nodes[self.nodes[at].parent])
        })
    }

    fn go(&mut self, agenda: Agenda) -> Result<Next<'a>> {
        let method = &self.library.methods[agenda.method];
        let done = |agenda: Agenda| Next::Go(agenda.then.map(Rc::unwrap_or_clone));
        let Some(code) = method.subtasks.get(agenda.subtask) else {
            return self.apply(&method.sets, &agenda.scope).map(|()| done(agenda));
        };
        let after = || Agenda { subtask: agenda.subtask + 1, ..agenda.clone() };
        match (&agenda.stage, &code.for_each) {
            (Stage::Effects, _) => self.apply(&code.sets, &agenda.scope).map(|()| done(agenda)),
            (Stage::Items(items, at), _) if *at == items.len() => Ok(done(agenda)),
            (Stage::Items(items, at), _) => {
                let scope = agenda.scope.with(vec![("item".into(), items[*at].clone())]);
                self.visit(
                    code,
                    Some(*at),
                    scope,
                    agenda.subtask,
                    Agenda { stage: Stage::Items(items.clone(), at + 1), ..agenda.clone() },
                )
            }
            (Stage::Subtasks, None) => {
                self.visit(code, None, agenda.scope.clone(), agenda.subtask, after())
            }
            (Stage::Subtasks, Some(_)) if !code.sources.is_empty() => {
                self.add(
                    agenda.node,
                    code,
                    None,
                    build::deferred(code, &agenda.scope, &self.facts),
                )?;
                Ok(Next::Go(Some(after())))
            }
            (Stage::Subtasks, Some(items)) => {
                let items = list(items.evaluate(&agenda.scope.value())?, items)?;
                self.listed += items.len();
                if self.listed > MOST_MOVES {
                    return Err(limit(format!(
                        "the `for_each` lists pass the limit of {MOST_MOVES} items in all"
                    )));
                }
                let node = self.add(agenda.node, code, None, Body::Items)?;
                Ok(Next::Go(Some(Agenda {
                    node,
                    stage: Stage::Items(items, 0),
                    then: Some(Rc::new(after())),
                    ..agenda
                })))
            }
        }
    }

    /// Plans one subtask, or one item of it. `then` is what follows it.
    fn visit(
        &mut self,
        code: &'a SubtaskCode<'a>,
        item: Option<usize>,
        scope: Arc<Scope>,
        position: usize,
        then: Agenda,
    ) -> Result<Next<'a>> {
        if !self.holds(&code.when, &scope, then.method, Some(position))? {
            return Ok(Next::Back);
        }
        let value = scope.value();
        let passed: Bindings = code
            .with
            .iter()
            .map(|(name, formula)| Ok((name.clone(), formula.evaluate(&value)?)))
            .collect::<Result<_>>()?;
        self.bytes += passed
            .iter()
            .map(|(_, value)| value.as_str().map_or_else(|| value.len().unwrap_or(0), str::len))
            .sum::<usize>();
        let (inner, source) = (scope.with(passed), code.source);
        let body = match source.task {
            Some(_) if code.methods.is_empty() => build::frontier(Some(code), None, &inner)?,
            Some(_) => Body::Items,
            None if source.instruction.is_none() && source.command.is_none() => Body::Items,
            None if code.reads_state => Body::Task(Box::new(build::task(code, &inner)?)),
            None => Body::Unrendered(inner.clone()),
        };
        let node = self.add(then.node, code, item, body)?;
        if code.methods.is_empty() {
            return self.apply(&code.sets, &scope).map(|()| Next::Go(Some(then)));
        }
        let then = match code.sets.is_empty() {
            true => then,
            false => Agenda {
                subtask: position,
                stage: Stage::Effects,
                scope,
                then: Some(Rc::new(then.clone())),
                ..then
            },
        };
        let (trail, primitives) = (self.trail.len(), self.primitives);
        Ok(Next::Choose(Choice {
            node,
            methods: &code.methods,
            tried: 0,
            scope: inner,
            then: Some(Rc::new(then)),
            trail,
            primitives,
        }))
    }

    fn add(
        &mut self,
        parent: usize,
        code: &'a SubtaskCode<'a>,
        item: Option<usize>,
        body: Body,
    ) -> Result<usize> {
        self.primitives += usize::from(!matches!(body, Body::Items));
        self.bytes += body.bytes();
        if self.primitives > limits::STEPS || self.nodes.len() > 4 * limits::STEPS {
            return Err(limit(format!("the plan passes the limit of {} tasks", limits::STEPS)));
        }
        check_bytes(self.bytes)?;
        self.nodes.push(Node { parent, origin: Some(code), item, body });
        Ok(self.nodes.len() - 1)
    }

    /// In the order written, so each effect sees those before it.
    fn apply(&mut self, effects: &[Effect], scope: &Arc<Scope>) -> Result<()> {
        for (path, formula) in effects {
            let (scope, mut facts) = (scope.value(), self.facts.clone());
            let value = formula.evaluate(&scope)?;
            self.bytes += value.as_str().map_or_else(|| value.len().unwrap_or(0), str::len);
            check_bytes(self.bytes)?;
            let Some((name, above)) = path.split_last() else { continue };
            for part in above {
                facts = facts.below(part.render(&scope)?, &mut self.trail);
            }
            facts.set(name.render(&scope)?, value, &mut self.trail);
        }
        Ok(())
    }

    /// Why each method that was tried failed, the last time that it did.
    fn explain(&self) -> String {
        let methods = &self.library.methods;
        let reasons = self.misses.iter().enumerate().filter_map(|(at, miss)| {
            let ((subtask, scope), method) = (miss.as_ref()?, &methods[at]);
            let number = method.rank + 1;
            let (whose, when) = match subtask.map(|at| &method.subtasks[at]) {
                Some(subtask) => (format!("its subtask `{}`", subtask.name), &subtask.when),
                None => ("it".to_owned(), &method.when),
            };
            let values = scope
                .parameters
                .iter()
                .take(8)
                .map(|(name, value)| format!(", {name} = {}", excerpt(&value.to_string(), 40)));
            let values = values.collect::<String>().replacen(",", ", with", 1);
            Some(format!(
                "method {number} of `{}`, as {whose} needs `{}`{values}",
                method.source.task,
                excerpt(when.as_ref()?.source(), 200)
            ))
        });
        let reasons: Vec<_> = reasons.take(30).collect();
        if reasons.is_empty() {
            "each has already failed in this run".into()
        } else {
            reasons.join("; ")
        }
    }
}

pub(super) fn check_bytes(bytes: usize) -> Result<()> {
    if bytes > MOST_BYTES {
        Err(limit(format!("the plan's text passes the limit of {}", limits::describe(MOST_BYTES))))
    } else {
        Ok(())
    }
}

fn list(value: Value, expression: &CompiledExpression) -> Result<Rc<[Value]>> {
    let items = value
        .try_iter()
        .ok()
        .filter(|_| matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable | ValueKind::Map));
    let found = || {
        format!(
            "`for_each: {}` needs a list, and is {}; a task gives one by its `output_schema`",
            expression.source(),
            value.kind()
        )
    };
    Ok(items
        .ok_or_else(|| Code::TemplateError.because(found()))?
        .take(limits::STEPS + 1)
        .map(frozen)
        .collect())
}

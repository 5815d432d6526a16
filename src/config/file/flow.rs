//! Checks a node's control-flow keys against its other keys.

use super::Compiler;
use crate::config::agent::Agent;
use crate::config::diagnostic::Cursor;
use crate::config::template::Scope;

/// What the templates of the node's own work may use.
pub(super) fn names_for(agent: &Agent) -> &'static [&'static str] {
    match (&agent.for_each, &agent.repeat) {
        (Some(_), _) => &["goal", "input", "deps", "item", "index"],
        (_, Some(_)) => &["goal", "input", "deps", "last", "round"],
        _ => &["goal", "input", "deps"],
    }
}

impl Compiler<'_> {
    pub(super) fn check_flow(&mut self, agent: &Agent, scope: &Scope, at: Cursor) {
        let (before, errors) =
            (Scope { names: &["goal", "input", "deps"], ..*scope }, &mut self.out.errors);
        for (key, expression) in [("when", &agent.when), ("for_each", &agent.for_each)] {
            expression.iter().for_each(|code| code.check_in(&before, at.key(key), errors));
        }
        if let Some(until) = agent.repeat.as_ref().and_then(|repeat| repeat.until.as_ref()) {
            let after = Scope { names: &["goal", "input", "deps", "output", "round"], ..*scope };
            until.check_in(&after, at.key("repeat").key("until"), errors);
        }
        for (field, value) in agent.wait_for.iter().flat_map(|wait| &wait.matching) {
            value.check(scope, at.key("wait_for").key("match").key(field), errors);
        }
        if agent.for_each.is_some() && agent.repeat.is_some() {
            self.error(
                at.key("repeat"),
                "a node cannot have both `for_each` and `repeat`",
                "move the inner loop to a workflow of its own, and name that in `workflow:`",
            );
        }
        if let Some((join, deps)) = agent.join.zip(scope.deps)
            && (join.0 > deps.len() || deps.len() < 2)
        {
            self.error(
                at.key("join"),
                format!(
                    "this join needs {} dependencies or more, and `{}` has {}",
                    join.0.max(2),
                    agent.id,
                    deps.len()
                ),
                "add to `depends_on`, or lower or remove `join`",
            );
        }
    }
}

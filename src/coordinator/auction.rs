//! Gives each task a worker.

use super::roster::{Roster, shortfall};
use super::task::{Bid, PlannedTask, Task};
use crate::config::{Agent, Id, Overflow};
use crate::failure::{Code, Result};
use crate::run::estimate_tokens;
use crate::text::excerpt;
use std::collections::HashSet;

/// What the run knows that bears on the auction.
pub trait Standing {
    fn tokens_spent_by(&self, worker: &Id) -> u64;
    /// The task as an earlier attempt at this run assigned it.
    fn earlier(&self, planned: &PlannedTask) -> Option<&Task>;
}

/// Tool fit decides; the budget separates workers that fit about as well.
const FIT_WEIGHT: f64 = 0.7;
/// The remaining tokens that earn half of the budget's weight.
const AMPLE_TOKENS: f64 = 10_000.0;

fn bid(worker: &Agent, task: &Task, standing: &impl Standing) -> Option<Bid> {
    let budget = worker.token_budget.unwrap_or_default();
    let left = budget
        .per_execution
        .map(|limit| limit.saturating_sub(standing.tokens_spent_by(&worker.id)) as f64);
    let prompt = task.description.len() + worker.system_prompt.as_deref().map_or(0, str::len);
    let is_spent = left.is_some_and(|left| left <= estimate_tokens(prompt) as f64);
    if shortfall(worker, task).is_some() || (is_spent && budget.overflow_policy == Overflow::Abort)
    {
        return None;
    }
    let spare_tools = worker
        .granted_tools()
        .filter(|held| task.requires.tools.iter().all(|needed| **needed != ***held));
    let fit = 1.0 / (1.0 + spare_tools.count() as f64);
    let score = FIT_WEIGHT * fit
        + (1.0 - FIT_WEIGHT) * left.map_or(1.0, |left| left / (left + AMPLE_TOKENS));
    Some(Bid { worker: worker.id.clone(), score: (score * 1e4).round() / 1e4 })
}

/// The first letters of each word, so that `reports` meets `reporter`.
fn stems(text: &str) -> HashSet<String> {
    let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| word.len() > 3);
    words.map(|word| word.to_lowercase().chars().take(5).collect()).collect()
}

/// How many of the task's words describe the worker. Capabilities count most.
fn affinity(worker: &Agent, task: &HashSet<String>) -> usize {
    let shared = |text: &str| stems(text).intersection(task).count();
    let described =
        [Some(&*worker.id), worker.description.as_deref(), worker.system_prompt.as_deref()];
    3 * shared(&worker.capabilities.join(" "))
        + shared(&described.map(Option::unwrap_or_default).join(" "))
}

/// Checks that every task can be run, then assigns those that name no worker.
pub fn assign(plan: &mut [PlannedTask], roster: Roster, standing: &impl Standing) -> Result<()> {
    if let Some(fault) = plan.iter().find_map(|planned| roster.fault(&planned.task)) {
        return Err(fault);
    }
    let (mut winners, mut open) = (HashSet::new(), Vec::new());
    for (at, planned) in plan
        .iter_mut()
        .enumerate()
        .filter(|(_, planned)| planned.task.assignee.is_none() && planned.task.program.is_none())
    {
        // Spending changes the bids, and another winner would mean paying for finished work again.
        let still_can =
            |earlier: &&Task| match earlier.assignee.as_ref().and_then(|id| roster.worker(id)) {
                _ if earlier.adhoc => roster.adhoc_can_take(&planned.task),
                worker => worker.is_some_and(|worker| shortfall(worker, &planned.task).is_none()),
            };
        let earlier = standing.earlier(planned).filter(still_can).cloned();
        let task = &mut planned.task;
        if let Some(earlier) = earlier {
            winners.extend(earlier.assignee.clone());
            (task.assignee, task.adhoc, task.bids) =
                (earlier.assignee, earlier.adhoc, earlier.bids);
        } else {
            task.bids =
                roster.pool.iter().filter_map(|worker| bid(worker, task, standing)).collect();
            open.push((at, task));
        }
    }
    open.sort_by_key(|(_, task)| task.bids.len());
    for (at, task) in open {
        if !roster.adhoc_can_take(task) && task.bids.iter().all(|bid| winners.contains(&bid.worker))
        {
            // Nobody else can do it, so its bidders begin another pass.
            winners.retain(|winner| task.bids.iter().all(|bid| bid.worker != *winner));
        }
        task.assignee = best(task, roster, &winners);
        winners.extend(task.assignee.clone());
        if task.assignee.is_none() && !roster.adhoc_can_take(task) {
            let title = excerpt(&task.title, 80);
            return Err(Code::InvalidTaskRequirements.because(format!(
                "no worker that suits task `{title}` has any token budget left"
            )));
        }
        task.adhoc = task.assignee.is_none();
        task.assignee.get_or_insert_with(|| Id::known(&format!("adhoc-{}", at + 1)));
    }
    Ok(())
}

fn best(task: &Task, roster: Roster, winners: &HashSet<Id>) -> Option<Id> {
    let free = || task.bids.iter().filter(|bid| !winners.contains(&bid.worker));
    let top = free().map(|bid| bid.score).max_by(f64::total_cmp)?;
    let words = stems(&format!("{} {}", task.title, task.description));
    let tied = free().filter(|bid| bid.score == top).filter_map(|bid| roster.worker(&bid.worker));
    tied.min_by_key(|worker| (std::cmp::Reverse(affinity(worker, &words)), &worker.id))
        .map(|worker| worker.id.clone())
}

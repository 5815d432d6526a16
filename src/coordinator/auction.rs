//! Gives each task a worker.

use super::affinity::{Profile, keywords};
use super::roster::{Roster, shortfall};
use super::task::{Bid, PlannedTask, Task};
use crate::config::{Agent, Assignment, Id, Overflow};
use crate::failure::{Code, Result};
use crate::text::{estimate_tokens, excerpt};
use std::cmp::Reverse;
use std::collections::HashMap;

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

/// The worker with the best affinity, of those that can take the goal. Ties go by id.
pub fn best_for_goal<'a>(
    task: &Task,
    roster: Roster<'a>,
    standing: &impl Standing,
) -> Option<&'a Id> {
    let words = keywords(&task.description);
    let able = roster.pool.iter().filter(|worker| bid(worker, task, standing).is_some());
    able.min_by_key(|worker| (Reverse(Profile::of(worker).affinity(&words)), &worker.id))
        .map(|worker| &worker.id)
}

/// Checks that every task can be run, then assigns those that name no worker.
pub fn assign(plan: &mut [PlannedTask], roster: Roster, standing: &impl Standing) -> Result<()> {
    if let Some(fault) = plan.iter().find_map(|planned| roster.fault(&planned.task)) {
        return Err(fault);
    }
    let strategy = roster.coordinator.coordinator.assignment;
    let mut board = Board {
        roster,
        profiles: Vec::new(),
        load: HashMap::new(),
        wins: HashMap::new(),
        last_turn: None,
    };
    let mut open = Vec::new();
    for (at, planned) in
        plan.iter_mut().enumerate().filter(|(_, planned)| planned.task.needs_worker())
    {
        if let Some(named) = &planned.task.assignee {
            *board.load.entry(named.clone()).or_default() += 1;
            continue;
        }
        // Spending changes the bids, and another winner would mean paying for finished work again.
        let still_can =
            |earlier: &&Task| match earlier.assignee.as_ref().and_then(|id| roster.worker(id)) {
                _ if earlier.adhoc => roster.adhoc_can_take(&planned.task),
                worker => worker.is_some_and(|worker| shortfall(worker, &planned.task).is_none()),
            };
        let earlier = standing.earlier(planned).filter(still_can).cloned();
        let task = &mut planned.task;
        if let Some(earlier) = earlier {
            earlier.assignee.iter().for_each(|worker| board.award(worker, planned.pass));
            (task.assignee, task.adhoc, task.bids) =
                (earlier.assignee, earlier.adhoc, earlier.bids);
        } else {
            task.bids =
                roster.pool.iter().filter_map(|worker| bid(worker, task, standing)).collect();
            open.push((at, planned.pass, task));
        }
    }
    if strategy == Assignment::Auction {
        open.sort_by_key(|(.., task)| task.bids.len());
    }
    for (at, pass, task) in open {
        task.assignee = board.pick(strategy, task, pass);
        task.assignee.iter().for_each(|worker| board.award(worker, pass));
        if task.assignee.is_none() && !roster.adhoc_can_take(task) {
            let title = excerpt(&task.title, 80);
            return Err(Code::InvalidTaskRequirements.because(format!(
                "no worker that suits task `{title}` has any token budget left"
            )));
        }
        task.adhoc = task.assignee.is_none();
        task.assignee.get_or_insert_with(|| Id::known(&format!("adhoc-{}", at + 1)));
        if strategy != Assignment::Auction {
            task.bids.clear();
        }
    }
    Ok(())
}

struct Board<'a> {
    roster: Roster<'a>,
    /// In the pool's order, once they are needed.
    profiles: Vec<Profile>,
    /// The tasks that each worker has in this plan.
    load: HashMap<Id, usize>,
    /// And those that it has won, by pass.
    wins: HashMap<(usize, Id), usize>,
    last_turn: Option<usize>,
}

impl Board<'_> {
    fn award(&mut self, worker: &Id, pass: usize) {
        *self.load.entry(worker.clone()).or_default() += 1;
        *self.wins.entry((pass, worker.clone())).or_default() += 1;
        self.last_turn = self.seat(worker).or(self.last_turn);
    }

    fn seat(&self, worker: &Id) -> Option<usize> {
        self.roster.ids().position(|id| id == worker)
    }

    /// Of the bidders, the best by the strategy's own measure, then by affinity, then by id.
    fn pick(&mut self, strategy: Assignment, task: &Task, pass: usize) -> Option<Id> {
        let seats = self.roster.pool.len();
        let measure = |bid: &Bid| match (
            strategy,
            self.wins.get(&(pass, bid.worker.clone())).copied().unwrap_or(0),
        ) {
            // A worker wins once, unless nobody else can do the task.
            (Assignment::Auction, 1..) if self.roster.adhoc_can_take(task) => None,
            (Assignment::Auction, wins) => Some((wins, -(bid.score * 1e4).round() as i64)),
            (Assignment::RoundRobin, _) => Some((
                (self.seat(&bid.worker)? + seats - self.last_turn.map_or(0, |last| last + 1))
                    % seats,
                0,
            )),
            (Assignment::LeastBusy, _) => {
                Some((self.load.get(&bid.worker).copied().unwrap_or(0), 0))
            }
            (Assignment::CapabilityMatch, _) => Some((0, 0)),
        };
        let best = task.bids.iter().filter_map(measure).min()?;
        let tied: Vec<_> = task
            .bids
            .iter()
            .filter(|bid| measure(bid) == Some(best))
            .map(|bid| &bid.worker)
            .collect();
        if let [only] = tied[..] {
            return Some(only.clone());
        }
        if self.profiles.is_empty() {
            self.profiles = self.roster.pool.iter().map(|worker| Profile::of(worker)).collect();
        }
        let words = keywords(&format!(
            "{} {} {}",
            task.title,
            task.requires.capabilities.join(" "),
            task.description
        ));
        tied.into_iter()
            .min_by_key(|id| {
                (Reverse(self.seat(id).map(|seat| self.profiles[seat].affinity(&words))), *id)
            })
            .cloned()
    }
}

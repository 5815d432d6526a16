//! What a run has spent and has in flight. No resume or re-fire resets it.

use super::agenda::Lane;
use super::fact::{Intent, Reply, Reservation, Squeeze};
use crate::config::{Agent, Budget, Id, Overflow, Price};
use crate::failure::{Code, Failure};
use crate::text::estimate_tokens;
use indexmap::IndexMap;
use serde::Serialize;

/// Reserved for the reply of an agent that sets no `max_tokens`.
const USUAL_REPLY: u64 = 4096;

#[derive(Clone, Copy, Debug, Default, Serialize, schemars::JsonSchema)]
pub struct Usage {
    pub model_calls: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// Of the calls to models that have a price.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
}

const BILLION: f64 = 1e9;

fn sum(a: Option<f64>, b: Option<f64>) -> Option<f64> {
    a.into_iter().chain(b).reduce(|a, b| ((a + b) * BILLION).round() / BILLION)
}

impl Usage {
    pub(super) fn add(&mut self, reservation: &Reservation, reply: &Reply) {
        self.cost = sum(
            self.cost,
            reservation.priced.map(|(price, _)| price.of(reply.input_tokens, reply.output_tokens)),
        );
        self.input_tokens = self.input_tokens.saturating_add(reply.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(reply.output_tokens);
    }
}

impl std::iter::Sum for Usage {
    fn sum<I: Iterator<Item = Usage>>(parts: I) -> Usage {
        parts.fold(Usage::default(), |sum, part| Usage {
            model_calls: sum.model_calls + part.model_calls,
            cost: self::sum(sum.cost, part.cost),
            input_tokens: sum.input_tokens.saturating_add(part.input_tokens),
            output_tokens: sum.output_tokens.saturating_add(part.output_tokens),
        })
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Account {
    spent: u64,
    reserved: u64,
}

#[derive(Debug, Default)]
pub(super) struct Ledger {
    pub usage: Usage,
    /// The reservations of calls that were cut off, whose real use nobody knows.
    pub forfeited: u64,
    forfeited_cost: f64,
    /// In billionths, so that it comes back to zero.
    reserved_cost: u64,
    run: Account,
    agents: IndexMap<Id, Account>,
    lanes: IndexMap<Lane, usize>,
}

pub(super) enum Fit {
    Now(Reservation),
    /// Only other reservations are in the way.
    Later,
    NeverInRun(Failure),
    NeverForAgent(Failure),
}

pub(super) enum Overrun {
    Warns(String),
    Fails(Failure),
}

pub(super) fn exceeded(message: String) -> Failure {
    Code::BudgetExceeded.because(format!("{message}; raise it and fire again"))
}

fn over(agent: &Agent, key: &str, limit: u64) -> String {
    format!("`{}` is over its `token_budget.{key}` of {limit}", agent.id)
}

fn lane(intent: &Intent) -> Lane {
    if let Intent::Model(reservation) = intent {
        Lane::Provider(reservation.provider.clone())
    } else {
        Lane::Commands
    }
}

impl Ledger {
    fn book(&mut self, agent: &Id, change: impl Fn(&mut Account)) {
        change(&mut self.run);
        change(self.agents.entry(agent.clone()).or_default());
    }

    pub fn open(&mut self, intent: &Intent) {
        *self.lanes.entry(lane(intent)).or_default() += 1;
        if let Intent::Model(reservation) = intent {
            self.usage.model_calls += 1;
            self.reserved_cost =
                self.reserved_cost.wrapping_add(reservation.priced.map_or(0, |(_, cost)| cost));
            self.book(&reservation.agent, |account| account.reserved += reservation.tokens);
        }
    }

    pub fn close(&mut self, intent: &Intent) {
        self.lanes[&lane(intent)] -= 1;
        if let Intent::Model(reservation) = intent {
            self.book(&reservation.agent, |account| account.reserved -= reservation.tokens);
            self.reserved_cost =
                self.reserved_cost.wrapping_sub(reservation.priced.map_or(0, |(_, cost)| cost));
        }
    }

    pub fn settle(&mut self, reservation: &Reservation, reply: &Reply) {
        self.usage.add(reservation, reply);
        self.charge(&reservation.agent, reply.input_tokens.saturating_add(reply.output_tokens));
    }

    pub fn forfeit(&mut self, reservation: &Reservation) {
        self.forfeited += reservation.tokens;
        self.forfeited_cost += reservation.priced.map_or(0.0, |(_, cost)| cost as f64 / BILLION);
        self.charge(&reservation.agent, reservation.tokens);
    }

    fn charge(&mut self, agent: &Id, tokens: u64) {
        self.book(agent, |account| account.spent = account.spent.saturating_add(tokens));
    }

    pub fn in_flight(&self, lane: &Lane) -> usize {
        self.lanes.get(lane).copied().unwrap_or(0)
    }

    pub fn calls_in_flight(&self) -> usize {
        self.lanes.values().sum()
    }

    pub fn spent_by(&self, agent: &Id) -> u64 {
        self.agents.get(agent).map_or(0, |account| account.spent)
    }

    /// A reply with no cap can pass a limit that its reservation fitted. What passes `per_execution`
    /// is paid for and is kept; the agent's next call is refused.
    pub fn overrun(&self, agent: &Agent, reply: &Reply) -> Option<Overrun> {
        let own = agent.token_budget?;
        let used = reply.input_tokens.saturating_add(reply.output_tokens);
        match own.per_call.filter(|limit| used > *limit) {
            Some(limit) if own.overflow_policy == Overflow::Abort => {
                Some(Overrun::Fails(exceeded(format!(
                    "{} with a call of {used} tokens",
                    over(agent, "per_call", limit)
                ))))
            }
            Some(limit) => Some(Overrun::Warns(over(agent, "per_call", limit))),
            None => own
                .per_execution
                .filter(|limit| self.spent_by(&agent.id) > *limit)
                .map(|limit| Overrun::Warns(over(agent, "per_execution", limit))),
        }
    }

    /// Whether a call with `bytes` of input fits, and a warning for a limit that only warns.
    pub fn fit(
        &self,
        budget: &Budget,
        agent: &Agent,
        provider: &Id,
        price: Option<Price>,
        bytes: usize,
    ) -> (Fit, Option<String>) {
        if let Some(limit) = budget.model_calls.filter(|limit| self.usage.model_calls >= *limit) {
            return (
                Fit::NeverInRun(exceeded(format!(
                    "the run has made the {limit} model calls of its budget"
                ))),
                None,
            );
        }
        let own = agent.token_budget.unwrap_or_default();
        let limits = [
            (None, Some(budget.tokens()), self.run),
            (
                Some("per_execution"),
                own.per_execution,
                self.agents.get(&agent.id).copied().unwrap_or_default(),
            ),
            (Some("per_call"), own.per_call, Account::default()),
        ];
        let declared_cap =
            agent.sampling.as_ref().and_then(|sampling| sampling.max_tokens).map(u64::from);
        let (input, wanted) = (estimate_tokens(bytes), declared_cap.unwrap_or(USUAL_REPLY));
        let least = input.saturating_add(declared_cap.unwrap_or(1));
        let (mut room, mut free, mut warning) = (u64::MAX, u64::MAX, None);
        if let Some((limit, price)) = budget.cost.zip(price) {
            let left = limit - self.usage.cost.unwrap_or(0.0) - self.forfeited_cost;
            // In tokens: the input, and as much output as the rest would buy.
            let buys = |money: f64| match money - price.of(input, 0) {
                ..0.0 => 0,
                _ if price.output == 0.0 => u64::MAX,
                rest => input.saturating_add((rest / price.of(0, 1)) as u64),
            };
            (room, free) = (buys(left), buys(left - self.reserved_cost as f64 / BILLION));
            if room < least {
                let message = format!(
                    "the run's budget has {:.6} of its cost of {limit} left, too little for the next call",
                    left.max(0.0)
                );
                return (Fit::NeverInRun(exceeded(message)), None);
            }
        }
        let run_room = room.min(budget.tokens().saturating_sub(self.run.spent));
        for (key, limit, account) in limits {
            let Some(limit) = limit else { continue };
            let left = limit.saturating_sub(account.spent);
            let shortage =
                || format!("{left} of {limit} tokens left, and the next call needs {least}");
            match key {
                Some(key) if own.overflow_policy == Overflow::Warn => {
                    warning = warning.or((left < least).then(|| over(agent, key, limit)));
                }
                Some(key) if left < least => {
                    return (
                        Fit::NeverForAgent(exceeded(format!(
                            "the `token_budget.{key}` of `{}` has {}",
                            agent.id,
                            shortage()
                        ))),
                        warning,
                    );
                }
                None if left < least => {
                    return (
                        Fit::NeverInRun(exceeded(format!("the run's budget has {}", shortage()))),
                        warning,
                    );
                }
                _ => {
                    (room, free) = (room.min(left), free.min(left.saturating_sub(account.reserved)))
                }
            }
        }
        let output = wanted.min(room - input);
        let (tokens, squeezed) = (
            input + output,
            (output < wanted).then_some(Squeeze { to: output, by_run: room == run_room }),
        );
        let priced = price.map(|price| (price, (price.of(input, output) * BILLION) as u64));
        let reservation = Reservation {
            agent: agent.id.clone(),
            provider: provider.clone(),
            tokens,
            squeezed,
            priced,
        };
        (if tokens <= free { Fit::Now(reservation) } else { Fit::Later }, warning)
    }
}

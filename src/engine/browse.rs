//! What the dashboard reads. Each call does a bounded amount of work, however many runs are stored.

use super::Engine;
use crate::config::Id;
use crate::failure::Result;
use crate::run::{DecisionId, Run, RunId, Spans, Status};

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Search {
    status: Option<Status>,
    target: Option<String>,
    before: Option<RunId>,
    limit: std::num::NonZeroU8,
}

#[derive(Default, serde::Serialize)]
pub struct Found {
    runs: Vec<(RunId, Status, Id)>,
    /// Where to go on from. It may be set even if nothing was found.
    next: Option<RunId>,
}

impl Engine {
    /// Newest first, from the index alone.
    pub async fn search(&self, search: &Search) -> Result<Found> {
        const MOST_READ: usize = 10_000;
        self.transact(|core| {
            let end = search.before.map_or(u128::MAX, |id| id.0.as_u128());
            let (mut found, mut last) = (Found::default(), None);
            for (read, entry) in
                core.journal.candidates(search.status, search.target.as_deref(), end)?.enumerate()
            {
                let (id, status, target) = entry?;
                let is_wanted = search.status.is_none_or(|wanted| wanted == status)
                    && search.target.as_deref().is_none_or(|wanted| *wanted == *target);
                if read == MOST_READ
                    || (is_wanted && found.runs.len() == usize::from(search.limit.get()))
                {
                    return Ok(Found { next: last, ..found });
                }
                found.runs.extend(is_wanted.then_some((id, status, target)));
                last = Some(id);
            }
            Ok(found)
        })
        .await
    }

    /// The `most` oldest runs that have open decisions.
    pub async fn asking(&self, most: usize) -> Result<Vec<(RunId, Vec<DecisionId>)>> {
        self.transact(|core| core.journal.asking()?.take(most).collect()).await
    }

    pub async fn look_at<T>(&self, id: RunId, look: impl Fn(&Run) -> T) -> Result<T> {
        self.transact(|core| core.peek(id, |_, run| look(run))).await
    }

    pub async fn step_list(&self, id: RunId) -> Result<String> {
        self.transact(|core| {
            let mut spans = Spans::default();
            let run = core.journal.replay(id, |run, record| spans.see(run, record))?;
            Ok(run.step_list(&spans))
        })
        .await
    }
}

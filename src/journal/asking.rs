//! The runs that have open decisions, so that an inbox reads no others.

use super::pages::decode;
use super::{Journal, Space};
use crate::failure::Result;
use crate::run::{DecisionId, Run, RunId};
use crate::text;

impl Journal {
    /// Writes nothing for a run that has never asked.
    pub(super) fn index_decisions(&mut self, run: &Run) {
        if !run.has_ever_asked() {
            return;
        }
        let key = Space::Asking.key(&[run.id.0.as_bytes()]);
        let open: Vec<_> = run.state.decisions.values().map(|decision| decision.id).collect();
        if open.is_empty() {
            self.pages.delete(key);
        } else {
            self.pages.put(key, text::json(&(run.id, open)));
        }
    }

    /// Oldest first.
    pub fn asking(&self) -> Result<impl Iterator<Item = Result<(RunId, Vec<DecisionId>)>>> {
        let entries = self.pages.scan(&Space::Asking.key(&[]))?;
        Ok(entries.map(|entry| decode("a run's open decisions", &entry?.1)))
    }
}

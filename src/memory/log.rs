//! A memory's entries: the daily log, and the sessions within it.

use crate::config::Millis;
use crate::digest::Digest;
use crate::failure::{Code, Failure, Result};
use crate::journal::Journal;
use crate::run::{Deed, Mind, RunId};
use crate::text::{Text, beginning, excerpt, shortened};
use serde::{Deserialize, Serialize};
use std::time::{Duration, UNIX_EPOCH};
use uuid::Uuid;

const DAY: Millis = 86_400_000;
const TEXT_BYTES: usize = 64 << 10;
const MOST_ACTIONS: usize = 100;
/// How much of a session goes with a call. Older exchanges are still found by recall.
const SESSION_BYTES: usize = 128 << 10;
/// About what all-MiniLM-L6-v2 reads at once.
const PASSAGE_BYTES: usize = 800;
const PASSAGES_PER_TEXT: usize = 4;

#[derive(Serialize, Deserialize)]
pub struct Entry {
    /// Begins with the time, and grows from entry to entry.
    pub id: Uuid,
    pub at: String,
    pub run: RunId,
    pub asked: String,
    pub actions: Vec<String>,
    /// Empty if the step failed.
    pub answer: String,
    pub error: Option<Failure>,
}

/// What there is to know of a memory as a whole.
#[derive(Serialize, Deserialize)]
pub struct Keeper {
    /// As it was last used.
    pub mind: Mind,
    pub entries: u64,
    pub newest: Uuid,
    /// The entries up to this one have been consolidated.
    pub consolidated: Uuid,
    /// A consolidation is on the timer.
    pub is_due: bool,
}

fn first_id_at(time: Millis) -> u128 {
    u128::from(time) << 80
}

impl Entry {
    /// The parts that are embedded, each by itself. There is always one.
    pub fn passages(&self) -> Vec<String> {
        let mut passages = Vec::new();
        for mut rest in [self.asked.trim(), self.answer.trim()] {
            for _ in 0..PASSAGES_PER_TEXT {
                let most = beginning(rest, PASSAGE_BYTES);
                let pause = most
                    .rfind(['\n', '.'])
                    .filter(|&at| most.len() < rest.len() && at > PASSAGE_BYTES / 2);
                let (passage, after) = rest.split_at(pause.map_or(most.len(), |at| at + 1));
                passages.extend((!passage.is_empty()).then(|| passage.to_owned()));
                rest = after.trim_start();
            }
        }
        if passages.is_empty() { vec!["(nothing)".into()] } else { passages }
    }
}

/// Entries as a model is shown them.
pub fn listed<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> String {
    let describe = |entry: &Entry| {
        let mut lines = vec![format!("- {:.16} Asked: {}", entry.at, excerpt(&entry.asked, 1_000))];
        lines.extend(entry.actions.iter().take(10).map(|action| format!("  Called: {action}")));
        lines.push(match &entry.error {
            Some(error) => format!("  Failed: {}", excerpt(&error.to_string(), 300)),
            None => format!("  Answered: {}", excerpt(&entry.answer, 1_000)),
        });
        lines.join("\n")
    };
    entries.into_iter().map(describe).collect::<Vec<_>>().join("\n")
}

impl Mind {
    /// Changes the keeper, which is made if this is the memory's first use.
    pub fn update<T>(
        &self,
        journal: &mut Journal,
        change: impl FnOnce(&mut Keeper) -> T,
    ) -> Result<T> {
        let blank = Keeper {
            mind: self.clone(),
            entries: 0,
            newest: Uuid::nil(),
            consolidated: Uuid::nil(),
            is_due: false,
        };
        let mut keeper = journal.keeper(self.digest())?.unwrap_or(blank);
        let outcome = change(&mut keeper);
        journal.set_keeper(self.digest(), &keeper).map(|()| outcome)
    }

    fn session_digest(&self) -> Option<Digest> {
        self.session.as_ref().map(|session| Digest::of([session]))
    }

    /// The session's latest exchanges, oldest first.
    pub fn history(&self, journal: &Journal) -> Result<Vec<Entry>> {
        let (mut history, mut bytes) = (Vec::new(), 0);
        let Some(session) = self.session_digest() else { return Ok(history) };
        for id in journal.latest_entries(self.digest(), Some(session))? {
            let Some(entry) = journal.entry::<Entry>(self.digest(), id?)? else { continue };
            bytes += entry.asked.len() + entry.answer.len();
            if bytes > SESSION_BYTES && !history.is_empty() {
                break;
            }
            history.push(entry);
        }
        history.reverse();
        Ok(history)
    }

    /// Up to `most` entries from `first` on, and whether there are more before `end`.
    pub fn entries(
        &self,
        ids: std::ops::Range<u128>,
        most: usize,
        journal: &Journal,
    ) -> Result<(Vec<Entry>, bool)> {
        let is_inside = |entry: &Result<Entry>| {
            entry.as_ref().map_or(true, |entry| entry.id.as_u128() < ids.end)
        };
        let mut found = journal.entries_from(self.digest(), ids.start)?.take_while(is_inside);
        Ok((found.by_ref().take(most).collect::<Result<_>>()?, found.next().is_some()))
    }

    /// The `recall_timeframe` tool.
    pub fn timeframe(
        &self,
        start: Option<&str>,
        end: Option<&str>,
        now: Millis,
        journal: &Journal,
    ) -> Result<String> {
        let (from, to) =
            (span(start.unwrap_or("today"), now)?, span(end.or(start).unwrap_or("today"), now)?);
        let (entries, more) =
            self.entries(first_id_at(from.start)..first_id_at(to.end), 30, journal)?;
        Ok(match entries.last() {
            None => "The log has nothing for that time.".into(),
            Some(last) if more => format!(
                "{}\n[There is more. To go on, give {} as `start`.]",
                listed(&entries),
                last.at
            ),
            Some(_) => listed(&entries),
        })
    }
}

/// A whole day, or from a moment to the end of its day.
fn span(written: &str, now: Millis) -> Result<std::ops::Range<Millis>> {
    let parse = |text: &str| {
        Some(humantime::parse_rfc3339_weak(text).ok()?.duration_since(UNIX_EPOCH).ok()?.as_millis()
            as Millis)
    };
    let start = match written.trim().to_lowercase().as_str() {
        "today" | "now" => Some(now - now % DAY),
        "yesterday" => (now - now % DAY).checked_sub(DAY),
        _ => parse(written.trim()).or_else(|| parse(&format!("{} 00:00:00", written.trim()))),
    };
    let start = start.ok_or_else(|| {
        Code::BadRequest.because(format!(
            "`{}` is not a day; write YYYY-MM-DD, today or yesterday",
            excerpt(written, 40)
        ))
    })?;
    Ok(start..start - start % DAY + DAY)
}

impl Deed {
    /// Writes the entry. Says whether a consolidation must now be put on the timer.
    pub fn remember(self, run: RunId, at: Millis, journal: &mut Journal) -> Result<bool> {
        let Deed { mind, asked, mut actions, outcome } = self;
        let (id, is_newly_due) = mind.update(journal, |keeper| {
            keeper.newest = Uuid::from_u128(first_id_at(at).max(keeper.newest.as_u128() + 1));
            (keeper.entries, keeper.mind) = (keeper.entries + 1, mind.clone());
            (
                keeper.newest,
                mind.settings.consolidate.is_some() && !std::mem::replace(&mut keeper.is_due, true),
            )
        })?;
        actions.truncate(MOST_ACTIONS);
        let entry = Entry {
            id,
            at: humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(at))
                .to_string(),
            run,
            asked: shortened(&asked, TEXT_BYTES).into(),
            actions,
            answer: shortened(outcome.as_deref().unwrap_or_default(), TEXT_BYTES).into(),
            error: outcome.err(),
        };
        journal.add_entry(
            mind.digest(),
            id.as_u128(),
            mind.session_digest().filter(|_| !entry.answer.trim().is_empty()),
            &entry,
        );
        Ok(is_newly_due)
    }
}

impl From<&Entry> for (Text, Text) {
    fn from(entry: &Entry) -> (Text, Text) {
        (entry.asked.as_str().into(), entry.answer.as_str().into())
    }
}

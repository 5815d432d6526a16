//! A memory's entries: the daily log, and the sessions within it.

use super::Amendment;
use crate::config::{Millis, Secrets};
use crate::digest::Digest;
use crate::failure::{Code, Failure, Result};
use crate::journal::Journal;
use crate::run::{Deed, Mind, RunId};
use crate::text::{Text, excerpt, shortened};
use serde::{Deserialize, Serialize};
use std::time::{Duration, UNIX_EPOCH};
use uuid::Uuid;

const DAY: Millis = 86_400_000;
/// Where the time lies in an entry's id.
const TIME_SHIFT: u32 = 80;
const TEXT_BYTES: usize = 64 << 10;
const ENTRIES_PER_PAGE: usize = 30;
const MOST_ACTIONS: usize = 100;
/// How much of a session goes with a call. Older exchanges are still found by recall.
const SESSION_BYTES: usize = 128 << 10;

#[derive(Serialize, Deserialize, schemars::JsonSchema)]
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
    u128::from(time) << TIME_SHIFT
}

/// The id of the entry that a cluster's journal took at this time and sequence.
pub fn entry_id(at: Millis, sequence: u64) -> Uuid {
    Uuid::from_u128(first_id_at(at) + u128::from(sequence))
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

    /// Says whether a consolidation must now be put on the timer. In a cluster, the entry's id ends
    /// in its `sequence` in the journal, so that it is the same on every daemon.
    pub fn add(
        &self,
        mut entry: Entry,
        session: Option<Digest>,
        (at, sequence): (Millis, Option<u64>),
        journal: &mut Journal,
    ) -> Result<bool> {
        let is_newly_due = self.update(journal, |keeper| {
            let newest = keeper.newest.as_u128();
            entry.id = match sequence {
                Some(sequence) => entry_id(at.max((newest >> TIME_SHIFT) as Millis), sequence),
                None => Uuid::from_u128(first_id_at(at).max(newest + 1)),
            };
            (keeper.newest, keeper.entries, keeper.mind) =
                (entry.id, keeper.entries + 1, self.clone());
            self.settings.consolidate.is_some() && !std::mem::replace(&mut keeper.is_due, true)
        })?;
        journal.add_entry(self.digest(), entry.id.as_u128(), session, &entry);
        Ok(is_newly_due)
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

    /// The first `most` entries with these ids.
    pub fn entries(
        &self,
        ids: std::ops::Range<u128>,
        most: usize,
        journal: &Journal,
    ) -> Result<Vec<Entry>> {
        let is_inside = |entry: &Result<Entry>| {
            entry.as_ref().map_or(true, |entry| entry.id.as_u128() < ids.end)
        };
        journal.entries_from(self.digest(), ids.start)?.take_while(is_inside).take(most).collect()
    }

    /// The `recall_timeframe` tool.
    pub fn timeframe(
        &self,
        start: Option<&str>,
        end: Option<&str>,
        now: Millis,
        journal: &Journal,
    ) -> Result<String> {
        let [start, end] = [start, end].map(|day| day.filter(|day| !day.trim().is_empty()));
        let [start, end] = [start.or(end), end.or(start)].map(|day| day.unwrap_or("today"));
        let ids = span(start, now)?.start..span(end, now)?.end;
        let entries = self.entries(ids, ENTRIES_PER_PAGE + 1, journal)?;
        Ok(match entries.split_at_checked(ENTRIES_PER_PAGE) {
            _ if entries.is_empty() => "The log has nothing for that time.".into(),
            Some((page, [next])) => format!(
                "{}\n[There is more. To go on, give {} as `start` and {end} as `end`.]",
                listed(page),
                next.id
            ),
            _ => listed(&entries),
        })
    }
}

/// The ids of a whole day, or from a moment or an entry to the end of its day.
fn span(written: &str, now: Millis) -> Result<std::ops::Range<u128>> {
    let rest_of_day = |first: u128| {
        let time = (first >> TIME_SHIFT) as Millis;
        first..first_id_at(time - time % DAY + DAY)
    };
    if let Ok(id) = Uuid::try_parse(written.trim()) {
        return Ok(rest_of_day(id.as_u128()));
    }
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
    Ok(rest_of_day(first_id_at(start)))
}

impl Deed {
    pub fn amendment(self, run: RunId, at: Millis, secrets: &Secrets) -> Amendment {
        let Deed { mark, mind, asked, actions, outcome } = self;
        // Scrubbed before it is cut, which could leave half of a secret.
        let kept = |text: &str| shortened(&secrets.scrub(text), TEXT_BYTES).into();
        let brief = |text: &str| excerpt(&secrets.scrub(text), 200);
        let actions = actions.iter().take(MOST_ACTIONS).map(|call| {
            format!("{}({}) → {}", brief(&call.tool), brief(&call.arguments), brief(&call.result))
        });
        let entry = Entry {
            id: Uuid::nil(),
            at: humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(at))
                .to_string(),
            run,
            asked: kept(&asked),
            actions: actions.collect(),
            answer: kept(outcome.as_deref().unwrap_or_default()),
            error: outcome.err().map(|error| error.code.because(secrets.scrub(&error.message))),
        };
        let session = mind.session_digest().filter(|_| !entry.answer.trim().is_empty());
        Amendment::Remember { mark, mind, session, entry: Box::new(entry) }
    }
}

impl From<&Entry> for (Text, Text) {
    fn from(entry: &Entry) -> (Text, Text) {
        (entry.asked.as_str().into(), entry.answer.as_str().into())
    }
}

//! The store as JSON Lines, and back. `docs/export.md` describes the format.
//!
//! A line is one entry of the store, whatever it is for, so nothing that is added to the store can be
//! left out of an export. Each line's check covers the lines before it too.

use super::snapshot::Snapshot;
use super::store::{Batch, Key, LARGEST_VALUE, Store};
use super::{FORMAT, Journal, Space, check_format};
use crate::digest::Digest;
use crate::failure::{Code, Failure, Result};
use crate::text::{self, excerpt};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use std::io::{BufRead, Read};
use std::path::Path;
use uuid::Uuid;

const VERSION: u32 = 1;
const BATCH_BYTES: usize = 4 << 20;
const LINE_BYTES: u64 = 1 << 30;
const END: &str = "end";

#[derive(Serialize, Deserialize)]
struct Header {
    lattice_export: u32,
    store: u32,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Line<'a> {
    kind: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    run: Option<Uuid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<String>,
    /// The value is stored in parts, under this key and those that follow it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    split: bool,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    json: Option<&'a RawValue>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    lines: Option<Vec<&'a RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    base64: Option<String>,
    check: Digest,
}

struct Entry {
    key: Key,
    value: Vec<u8>,
    split: bool,
}

/// `bytes`, if they can stand in a line as they are and be read back the same.
fn raw(bytes: &[u8]) -> Option<&RawValue> {
    let raw: &RawValue = serde_json::from_slice(bytes).ok()?;
    (raw.get().len() == bytes.len() && bytes != b"null" && !bytes.contains(&b'\n')).then_some(raw)
}

impl Entry {
    fn check(&self, before: Digest) -> Digest {
        Digest::of([before.bytes(), &self.key, &[self.split.into()], &self.value])
    }

    fn is_in(&self, space: Space) -> bool {
        self.key.first() == Some(&(space as u8))
    }

    /// The key of a long value, if this may be its first part.
    fn stem(&self) -> Option<&[u8]> {
        self.key.strip_suffix(&0u32.to_be_bytes())
    }

    fn goes_on_at(&self, key: &[u8]) -> bool {
        let part = (self.value.len() / LARGEST_VALUE) as u32;
        self.value.len().is_multiple_of(LARGEST_VALUE)
            && self.stem().and_then(|stem| key.strip_prefix(stem)) == Some(&part.to_be_bytes())
    }

    fn to_line(&self, check: Digest) -> Line<'_> {
        let kinds = [
            (Space::Facts, "journal"),
            (Space::Summary, "run"),
            (Space::Definition, "definition"),
            (Space::Memory, "memory"),
            (Space::Keeper, "memory"),
            (Space::Delivery, "webhook"),
            (Space::Outbox, "message"),
            (Space::Schedule, "schedule"),
            (Space::Meta, "setting"),
        ];
        let kind = kinds.into_iter().find(|(space, _)| self.is_in(*space));
        let is_of_run = self.is_in(Space::Facts) || self.is_in(Space::Summary);
        let records = self.value.strip_suffix(b"\n").filter(|_| self.is_in(Space::Facts));
        let lines = records.and_then(|all| all.split(|&byte| byte == b'\n').map(raw).collect());
        let json = raw(&self.value);
        let is_bytes = json.is_none() && Option::is_none(&lines) && !self.value.is_empty();
        Line {
            kind: kind.map_or("index", |(_, kind)| kind),
            run: self.key.get(1..17).filter(|_| is_of_run).and_then(|id| Uuid::from_slice(id).ok()),
            key: Some(BASE64_STANDARD.encode(&self.key)),
            split: self.split,
            base64: is_bytes.then(|| BASE64_STANDARD.encode(&self.value)),
            json,
            lines,
            check,
        }
    }

    fn from_line(line: &Line) -> Option<Entry> {
        let mut value = BASE64_STANDARD.decode(line.base64.as_deref().unwrap_or_default()).ok()?;
        value.extend(line.json.iter().flat_map(|json| json.get().bytes()));
        for record in line.lines.iter().flatten() {
            value.extend([record.get().as_bytes(), b"\n"].concat());
        }
        Some(Entry {
            key: BASE64_STANDARD.decode(line.key.as_ref()?).ok()?,
            value,
            split: line.split,
        })
    }

    /// An export of a cluster's index becomes the store of a single daemon.
    fn ties_to_cluster(&self) -> bool {
        let is_setting = |name: &[u8]| self.key.starts_with(&Space::Meta.key(&[name]));
        self.is_in(Space::Head)
            || self.is_in(Space::Litter)
            || is_setting(b"cluster\0")
            || is_setting(b"followed")
    }
}

/// An export under way.
pub struct Export {
    snapshot: Snapshot,
    /// More parts of it may follow.
    held: Option<Entry>,
    check: Digest,
    text: String,
    has_ended: bool,
}

impl Export {
    pub fn of(store: &Store) -> Export {
        let text = text::json(&Header { lattice_export: VERSION, store: FORMAT }) + "\n";
        let (snapshot, check) = (store.snapshot(), Digest::default());
        Export { snapshot, held: None, check, text, has_ended: false }
    }

    fn write_held(&mut self) {
        if let Some(entry) = self.held.take() {
            self.check = entry.check(self.check);
            self.text += &(text::json(&entry.to_line(self.check)) + "\n");
        }
    }

    /// Some more whole lines, or `None` after the last.
    pub fn more(&mut self, store: &Store) -> Result<Option<String>> {
        if self.has_ended {
            return Ok(None);
        }
        let page = self.snapshot.page(store)?;
        self.has_ended = page.is_none();
        let entries = page.into_iter().flatten().filter_map(|(key, value)| Some((key, value?)));
        for (key, value) in entries {
            if let Some(held) = self.held.as_mut().filter(|held| held.goes_on_at(&key)) {
                held.value.extend(value);
                held.split = true;
            } else {
                self.write_held();
                self.held = Some(Entry { key, value, split: false });
            }
        }
        if self.has_ended {
            self.write_held();
            self.text +=
                &(text::json(&Line { kind: END, check: self.check, ..Line::default() }) + "\n");
        }
        Ok(Some(std::mem::take(&mut self.text)))
    }
}

struct Lines<R> {
    from: R,
    number: usize,
    bytes: Vec<u8>,
}

impl<R: BufRead> Lines<R> {
    /// Goes to the next line that is not blank. False at the end.
    fn advance(&mut self) -> Result<bool> {
        loop {
            self.bytes.clear();
            let read = self.from.by_ref().take(LINE_BYTES).read_until(b'\n', &mut self.bytes);
            if read
                .map_err(|error| self.refusal(&format!("what follows cannot be read: {error}")))?
                == 0
            {
                return Ok(false);
            }
            self.number += 1;
            if !self.bytes.trim_ascii().is_empty() {
                return Ok(true);
            }
        }
    }

    fn parse<'a, T: Deserialize<'a>>(&'a self) -> serde_json::Result<T> {
        serde_json::from_slice(
            self.bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.bytes),
        )
    }

    fn refusal(&self, why: &str) -> Failure {
        Code::BadRequest
            .because(format!("line {}: {why}; nothing was imported", self.number.max(1)))
    }

    fn header(&mut self) -> Result<()> {
        if !self.advance()? {
            return Err(self.refusal("the file is empty"));
        }
        let Ok(Header { lattice_export, store }) = self.parse() else {
            return Err(self.refusal("this is not the first line of a `lattice export`, in UTF-8"));
        };
        if lattice_export != VERSION {
            return Err(self.refusal(&format!(
                "the export has version {lattice_export}, and this Lattice reads version {VERSION}; upgrade it"
            )));
        }
        check_format("the exported store", store).map_err(|newer| self.refusal(&newer.message))
    }

    /// `None` after the last. `check` is that of the line before, and then of this one.
    fn entry(&mut self, check: &mut Digest) -> Result<Option<Entry>> {
        if !self.advance()? {
            return Err(self.refusal("the file is cut short after this line, which is not its end"));
        }
        let line: Line = self.parse().map_err(|error| match error.is_eof() {
            true if !self.bytes.ends_with(b"\n") => {
                self.refusal("the file is cut short in this line")
            }
            _ => {
                let error = error.to_string().replace(" at line 1 column", " at column");
                self.refusal(&format!("the line is damaged ({})", excerpt(&error, 200)))
            }
        })?;
        let entry = Entry::from_line(&line);
        *check = entry.as_ref().map_or(*check, |entry| entry.check(*check));
        if *check != line.check || entry.is_none() != (line.kind == END) {
            return Err(
                self.refusal("its check fails, so it was changed or a line before it is missing")
            );
        }
        if entry.is_none() && self.advance()? {
            return Err(self.refusal("this follows the end of the export"));
        }
        Ok(entry)
    }
}

/// Makes a new store in `folder` from an export, and gives the number of runs and of memories. After
/// an error, `folder` is of no use.
pub fn unpack(from: impl BufRead, folder: &Path) -> Result<(u64, u64)> {
    let mut lines = Lines { from, number: 0, bytes: Vec::new() };
    lines.header()?;
    let (store, mut check) = (Store::open(folder)?, Digest::default());
    let (mut batch, mut bytes, mut runs, mut memories) = (Batch::new(), 0, 0, 0);
    while let Some(entry) = lines.entry(&mut check)? {
        runs += u64::from(entry.is_in(Space::Summary));
        memories += u64::from(entry.is_in(Space::Keeper));
        bytes += lines.bytes.len();
        match entry.stem().filter(|_| entry.split) {
            _ if entry.ties_to_cluster() => {}
            Some(stem) => batch.extend(super::pages::parts(stem, &entry.value)),
            None => drop(batch.insert(entry.key, Some(entry.value))),
        }
        if bytes >= BATCH_BYTES {
            store.commit(&std::mem::take(&mut batch))?;
            bytes = 0;
        }
    }
    store.commit(&batch).map(|()| (runs, memories))
}

impl Journal {
    /// Refuses a store that an import would take anything from.
    pub fn check_empty(&self) -> Result<()> {
        let refuse = |why: &str| {
            Err(Code::Conflict.because(format!("this store {why}; import into another --data")))
        };
        if self.is_replica {
            return refuse("is a cluster's index, and an import is for a single daemon");
        }
        for (space, what) in [
            (Space::Summary, "runs"),
            (Space::Keeper, "memories"),
            (Space::Delivery, "unsent webhooks"),
            (Space::Outbox, "unsent messages"),
        ] {
            if self.pages.scan(&space.key(&[]))?.next().transpose()?.is_some() {
                return refuse(&format!("is not empty: it holds {what}"));
            }
        }
        Ok(())
    }
}

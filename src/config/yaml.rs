//! YAML text as a tree that remembers where each value stood.

use super::diagnostic::{Diagnostic, Source, Span};
use crate::limits;
use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{
    DuplicateKeyPolicy, Location, NonFiniteFloatPolicy, Spanned, UserMessageFormatter,
};
use std::collections::HashMap;
use std::fmt;

const DEPTH: usize = 64;
const NODES: usize = 2_000_000;
const ANCHORED: usize = 250_000;
const TEXT_BYTES: usize = 8 * limits::FILE_BYTES;

#[derive(Clone, Debug)]
pub struct Yaml {
    pub kind: Kind,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub enum Kind {
    Null,
    Text(String),
    /// A number or boolean, with its spelling: as a model's name, `3.10` is not `3.1`.
    Typed(Value, String),
    List(Vec<Yaml>),
    Map(Vec<(Yaml, Yaml)>),
}

impl Yaml {
    /// A value that was written nowhere, and is shown at `span`.
    pub fn of(value: Value, span: Span) -> Yaml {
        let kind = match value {
            Value::Null => Kind::Null,
            Value::String(text) => Kind::Text(text),
            Value::Array(items) => {
                Kind::List(items.into_iter().map(|item| Yaml::of(item, span)).collect())
            }
            Value::Object(fields) => Kind::Map(
                fields
                    .into_iter()
                    .map(|(name, field)| (Yaml::of(name.into(), span), Yaml::of(field, span)))
                    .collect(),
            ),
            typed => Kind::Typed(typed.clone(), typed.to_string()),
        };
        Yaml { kind, span }
    }

    pub fn text(&self) -> Option<&str> {
        match &self.kind {
            Kind::Text(text) | Kind::Typed(_, text) => Some(text),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.kind, Kind::Null)
    }

    /// A map's entries. A key with no value counts as not written.
    pub fn entries(&self) -> impl Iterator<Item = &(Yaml, Yaml)> {
        let entries = if let Kind::Map(entries) = &self.kind { &entries[..] } else { &[] };
        entries.iter().filter(|(_, value)| !value.is_null())
    }

    pub fn get(&self, key: &str) -> Option<&Yaml> {
        self.entries().find(|(name, _)| name.text() == Some(key)).map(|(_, value)| value)
    }

    /// A list's items. One value where a list is expected is a list of one.
    pub fn items(&self) -> impl Iterator<Item = &Yaml> {
        let items =
            if let Kind::List(items) = &self.kind { items } else { std::slice::from_ref(self) };
        items.iter().filter(|item| !item.is_null())
    }

    /// Keys that begin with `x-` are the writer's own, and a home for anchors.
    pub fn drop_extensions(&mut self) {
        if let Kind::Map(entries) = &mut self.kind {
            entries.retain(|(key, _)| !key.text().is_some_and(|key| key.starts_with("x-")));
        }
    }

    /// Takes out the descendant at `address`, and gives the key that it stood under.
    pub fn remove(&mut self, address: *const Yaml) -> Option<String> {
        match &mut self.kind {
            Kind::List(items) => match items.iter().position(|item| std::ptr::eq(item, address)) {
                Some(at) => {
                    items.remove(at);
                    Some(String::new())
                }
                None => items.iter_mut().find_map(|item| item.remove(address)),
            },
            Kind::Map(entries) => {
                let holds = |(key, value): &(Yaml, Yaml)| {
                    std::ptr::eq(key, address) || std::ptr::eq(value, address)
                };
                match entries.iter().position(holds) {
                    Some(at) => Some(entries.remove(at).0.text().unwrap_or_default().to_owned()),
                    None => entries.iter_mut().find_map(|(_, value)| value.remove(address)),
                }
            }
            _ => None,
        }
    }

    fn keep_written_null(&mut self, source: &Source) {
        if self.is_null()
            && matches!(
                source.text.get(self.span.start..self.span.end),
                Some("~" | "null" | "Null" | "NULL")
            )
        {
            self.kind = Kind::Typed(Value::Null, String::new());
        }
    }

    /// Restores the spelling of typed scalars, and reports and drops repeated keys.
    fn settle(&mut self, source: &Source, errors: &mut Vec<Diagnostic>) {
        let written = |span: Span| source.text.get(span.start..span.end).unwrap_or_default();
        match &mut self.kind {
            Kind::Typed(_, spelling) => written(self.span).clone_into(spelling),
            Kind::List(items) => {
                for item in items {
                    // In `[ls, ~]` it is an argument, which must not vanish.
                    item.keep_written_null(source);
                    item.settle(source, errors);
                }
            }
            Kind::Text(text)
                if matches!(&**text, ".inf" | "-.inf" | ".nan")
                    && !written(self.span).contains(['"', '\'', '\n', '|', '>']) =>
            {
                written(self.span).clone_into(text);
            }
            Kind::Map(entries) => {
                let mut seen = HashMap::new();
                entries.retain_mut(|(key, value)| {
                    key.settle(source, errors);
                    // `cwd: null` lifts the confinement, which a key with no value must not.
                    if key.text() == Some("cwd") {
                        value.keep_written_null(source);
                    }
                    value.settle(source, errors);
                    let name = key.text().unwrap_or_default();
                    let Some(first) = seen.insert(name.to_owned(), key.span) else { return true };
                    let error = source.locate(key.span).error(format!("duplicate key `{name}`"));
                    errors.push(error.also(source.locate(first)).help("keep one of the two"));
                    false
                });
            }
            Kind::Null | Kind::Text(_) => {}
        }
    }
}

/// The file's documents, or nothing if it is not YAML.
pub fn parse(source: &Source, errors: &mut Vec<Diagnostic>) -> Option<Vec<Yaml>> {
    let options = serde_saphyr::options! {
        strict_booleans: true,
        // A commit such as `1e999` is text.
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        // Hands both entries over, so that `settle` can name both places.
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        with_snippet: false,
        // One anchor may serve any number of agents; the totals still stop an alias bomb.
        budget: serde_saphyr::budget! {
            enforce_alias_anchor_ratio: false,
            max_merge_keys: 50_000,
            max_documents: 50_000,
            max_events: 4_000_000,
            max_nodes: NODES,
            max_depth: DEPTH,
            max_recorded_anchor_events: ANCHORED,
            max_total_scalar_bytes: TEXT_BYTES,
        },
    };
    match serde_saphyr::from_multiple_with_options::<Yaml>(&source.text, options) {
        Ok(mut documents) => {
            documents.iter_mut().for_each(|document| document.settle(source, errors));
            Some(documents)
        }
        Err(error) => {
            errors.push(explain(&error, source));
            None
        }
    }
}

fn explain(error: &serde_saphyr::Error, source: &Source) -> Diagnostic {
    let mut at = error.location().map(span).unwrap_or_default();
    // The scanner's errors have a line and a column, but no offset.
    if at.start == 0 {
        at = source.span_at(at.line, at.column);
    }
    let said = error.render_with_formatter(&UserMessageFormatter);
    let said = said.rsplit_once(" at line ").map_or(&*said, |(what, _)| what);
    let refuse = |what: &str, help: &str| {
        source.locate(at).error(format!("cannot read this YAML: {what}")).help(help)
    };
    if said.contains("recursion limit")
        || matches!(error.budget_breach(), Some(BudgetBreach::Depth { .. }))
    {
        return refuse(&format!("it is nested more than {DEPTH} levels deep"), "nest less deeply");
    }
    if error.budget_breach().is_some() {
        let text = limits::describe(TEXT_BYTES);
        let limit = format!("{NODES} values, {ANCHORED} under anchors, or {text} of text");
        let what = format!("with its aliases expanded it passes the limit of {limit}");
        return refuse(&what, "expand fewer aliases, or split the file");
    }
    if said.contains("unknown value") {
        let help = "write `&name` earlier in this document, or quote text that begins with `*`";
        return refuse("this alias has no anchor", help);
    }
    // The scanner may notice a line late.
    let mut near = source.text.lines().take(at.line).skip(at.line.saturating_sub(2));
    let help = if near.clone().any(|line| line.starts_with("```")) {
        "remove the ``` lines around the YAML"
    } else if near.any(|line| line.contains('\u{a0}')) {
        "replace the no-break space (U+00A0) on this line or the one above with a plain one"
    } else {
        "indent with spaces, close every bracket, and quote text that holds `: ` or `{{`"
    };
    refuse(said, help)
}

fn span(location: Location) -> Span {
    let start = location.span().byte_offset().unwrap_or(0) as usize;
    Span {
        line: location.line() as usize,
        column: location.column() as usize,
        start,
        end: start + location.span().byte_len().unwrap_or(0) as usize,
    }
}

impl<'de> Deserialize<'de> for Yaml {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let spanned = Spanned::<Kind>::deserialize(deserializer)?;
        Ok(Yaml { kind: spanned.value, span: span(spanned.defined) })
    }
}

impl<'de> Deserialize<'de> for Kind {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(KindVisitor)
    }
}

struct KindVisitor;

fn typed<E>(value: impl Into<Value>) -> Result<Kind, E> {
    let value = value.into();
    let spelling = value.to_string();
    Ok(Kind::Typed(value, spelling))
}

impl<'de> Visitor<'de> for KindVisitor {
    type Value = Kind;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a YAML value")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Kind, E> {
        Ok(Kind::Null)
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Kind, E> {
        typed(value)
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Kind, E> {
        typed(value)
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Kind, E> {
        typed(value)
    }

    fn visit_i128<E: de::Error>(self, value: i128) -> Result<Kind, E> {
        typed(value as f64)
    }

    fn visit_u128<E: de::Error>(self, value: u128) -> Result<Kind, E> {
        typed(value as f64)
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Kind, E> {
        typed(value)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Kind, E> {
        Ok(Kind::Text(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Kind, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Kind::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Kind, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose())
            .collect::<Result<_, _>>()
            .map(Kind::Map)
    }
}

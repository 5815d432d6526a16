//! Errors and warnings that point into a file.

use super::secrets::mask_line;
use super::yaml::Yaml;
use crate::text::{printable, suggestion};
use serde::Serialize;
use std::fmt;
use std::sync::Arc;

pub struct Source {
    /// As shown to users: relative to the project folder.
    pub name: String,
    pub text: String,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Span {
    pub line: usize,
    pub column: usize,
    pub start: usize,
    pub end: usize,
}

impl Source {
    /// Both count from 1, and the column in characters.
    pub fn span_at(&self, line: usize, column: usize) -> Span {
        let above: usize =
            self.text.split_inclusive('\n').take(line.saturating_sub(1)).map(str::len).sum();
        let left = self.text[above..].chars().take(column.saturating_sub(1));
        let start = above + left.map(char::len_utf8).sum::<usize>();
        Span { line, column, start, end: start }
    }

    pub fn locate(&self, span: Span) -> Location {
        // A generated file may be one long line, so only the neighbourhood is kept.
        const REACH: usize = 160;
        // A secret is known by the name before it, which may lie outside what is shown.
        const LOOK_BACK: usize = 4096;
        let start = self.text.floor_char_boundary(span.start);
        let before =
            &self.text[self.text.ceil_char_boundary(start.saturating_sub(LOOK_BACK))..start];
        let before = before.rsplit(['\n', '\r']).next().unwrap_or_default();
        let after = &self.text[start..self.text.floor_char_boundary(start + REACH)];
        let after = after.split(['\n', '\r']).next().unwrap_or_default();
        let marked = after.char_indices().take_while(|(at, _)| start + at < span.end).count();
        let (line, offset) =
            (mask_line(&format!("{before}{after}").replace('\t', " ")), before.chars().count());
        Location {
            file: self.name.clone(),
            line: span.line.max(1),
            column: span.column.max(1),
            source: line.chars().skip(offset.saturating_sub(REACH)).collect(),
            marked: (offset.min(REACH), marked.max(1)),
        }
    }
}

#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, schemars::JsonSchema,
)]
pub struct Location {
    pub file: String,
    pub line: usize,
    pub column: usize,
    source: String,
    /// Offset and width, in characters of `source`.
    #[serde(skip)]
    marked: (usize, usize),
}

impl Location {
    pub fn whole_file(name: &str) -> Location {
        Location { file: name.to_owned(), line: 1, column: 1, ..Location::default() }
    }

    pub fn error(self, message: impl Into<String>) -> Diagnostic {
        // A message may quote the file.
        let message = mask_line(&message.into());
        Diagnostic { at: self, message, help: None, detail: None, also: None, warning: false }
    }

    pub fn unknown<'a>(
        self,
        what: &str,
        name: &str,
        known: impl IntoIterator<Item = &'a str>,
    ) -> Diagnostic {
        self.error(format!("unknown {what} `{name}`")).help(suggestion(name, known))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Location { file, line, column, source, marked: (offset, width) } = self;
        write!(f, "  --> {file}:{line}:{column}")?;
        if !source.trim().is_empty() {
            let carets = "^".repeat(*width);
            write!(f, "\n{line:>5} | {source}\n      | {:offset$}{carets}", "")?;
        }
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, schemars::JsonSchema)]
pub struct Diagnostic {
    #[serde(flatten)]
    pub at: Location,
    pub message: String,
    help: Option<String>,
    /// Lines that show what was found.
    #[serde(skip_serializing_if = "Option::is_none")]
    detail: Option<String>,
    /// The other place, for something that is written twice.
    #[serde(skip_serializing_if = "Option::is_none")]
    also: Option<Location>,
    #[serde(skip)]
    warning: bool,
}

impl Diagnostic {
    pub fn help(self, help: impl Into<String>) -> Diagnostic {
        Diagnostic { help: Some(help.into()), ..self }
    }

    pub fn detail(self, detail: String) -> Diagnostic {
        Diagnostic { detail: Some(detail), ..self }
    }

    pub fn also(self, first: Location) -> Diagnostic {
        Diagnostic { also: Some(first), ..self }
    }

    pub fn into_warning(self) -> Diagnostic {
        Diagnostic { warning: true, ..self }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let severity = if self.warning { "warning" } else { "error" };
        let mut text = format!("{severity}: {}\n{}", self.message, self.at);
        text.extend(self.also.iter().map(|first| format!("\n  first written here:\n{first}")));
        let details = self.detail.iter().flat_map(|detail| detail.lines());
        text.extend(details.map(|line| format!("\n  {line}")));
        text.extend(self.help.iter().map(|help| format!("\n  help: {help}")));
        f.write_str(&printable(&text))
    }
}

/// Where an item was written. An item that was read back from the store has no place.
#[derive(Clone, Default)]
pub struct Place(Option<Arc<(Arc<Source>, Yaml)>>);

impl Place {
    pub fn new(source: &Arc<Source>, yaml: Yaml) -> Place {
        Place(Some(Arc::new((source.clone(), yaml))))
    }

    pub fn at(&self) -> Cursor<'_> {
        Cursor(self.0.as_deref().map(|(source, yaml)| (&**source, yaml)))
    }
}

impl fmt::Debug for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Place")
    }
}

/// Walks into an item. A step that leads nowhere stays put, so there is always something to show.
#[derive(Clone, Copy)]
pub struct Cursor<'a>(Option<(&'a Source, &'a Yaml)>);

impl<'a> Cursor<'a> {
    fn step(self, into: impl FnOnce(&'a Yaml) -> Option<&'a Yaml>) -> Self {
        Cursor(self.0.map(|(source, yaml)| (source, into(yaml).unwrap_or(yaml))))
    }

    pub fn key(self, key: &str) -> Self {
        self.step(|yaml| yaml.get(key))
    }

    pub fn nth(self, index: usize) -> Self {
        self.step(|yaml| yaml.items().nth(index))
    }

    /// Each item of a list in turn, and then the list itself without end.
    pub fn items(self) -> impl Iterator<Item = Self> {
        let items = self
            .0
            .into_iter()
            .flat_map(|(source, yaml)| yaml.items().map(move |item| Cursor(Some((source, item)))));
        items.chain(std::iter::repeat(self))
    }

    pub fn item(self, text: &str) -> Self {
        self.step(|yaml| yaml.items().find(|item| item.text() == Some(text)))
    }

    pub fn has(self, key: &str) -> bool {
        self.0.is_some_and(|(_, yaml)| yaml.get(key).is_some())
    }

    pub fn location(self) -> Location {
        self.0.map(|(source, yaml)| source.locate(yaml.span)).unwrap_or_default()
    }

    pub fn error(self, message: impl Into<String>) -> Diagnostic {
        self.location().error(message)
    }
}

//! Lines for a terminal. Text is made harmless as it is added, so only our own escapes are obeyed.

use crate::run::Status;
use crate::text::printable;
use console::{Style, Term, measure_text_width, truncate_str};
use std::time::Duration;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dim();

/// What a stream can show.
#[derive(Clone, Copy)]
pub struct Surface {
    /// `None` for a pipe or a file, whose lines are never cut or wrapped.
    pub columns: Option<usize>,
    pub rows: usize,
    pub has_colour: bool,
}

impl Surface {
    pub fn of(stream: &Term) -> Surface {
        let (rows, columns) = stream.size();
        let declined = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        Surface {
            columns: stream.is_term().then_some(columns.into()),
            rows: rows.into(),
            has_colour: obeys_escapes(stream) && !declined,
        }
    }

    pub fn text(self, lines: &[Line]) -> String {
        lines.iter().map(|line| line.render(self) + "\n").collect()
    }

    /// `text` after `head`, wrapped so that it stays to the right of it.
    pub fn hanging(self, head: Line, text: &str, style: Style) -> Vec<Line> {
        let (text, indent) = (harmless(text), head.width());
        let room = self.columns.map_or(usize::MAX, |columns| columns.saturating_sub(indent).max(1));
        let heads = std::iter::once(head).chain(std::iter::repeat(Line::default().pad(indent)));
        let parts = textwrap::wrap(&text, room);
        heads.zip(parts).map(|(head, part)| head.add(part, style.clone())).collect()
    }
}

pub fn obeys_escapes(stream: &Term) -> bool {
    stream.is_term() && std::env::var_os("TERM").is_some_and(|name| name != "dumb")
}

/// A tab has no width that could be measured.
fn harmless(text: &str) -> String {
    printable(text).replace('\t', "    ")
}

#[derive(Clone, Default)]
pub struct Line(Vec<(String, Style)>);

impl Line {
    pub fn new(text: impl AsRef<str>, style: Style) -> Line {
        Line::default().add(text, style)
    }

    pub fn add(mut self, text: impl AsRef<str>, style: Style) -> Line {
        self.0.push((harmless(text.as_ref()).replace('\n', " "), style));
        self
    }

    pub fn width(&self) -> usize {
        self.0.iter().map(|(text, _)| measure_text_width(text)).sum()
    }

    /// At least `width` columns.
    pub fn pad(self, width: usize) -> Line {
        let missing = width.saturating_sub(self.width());
        self.add(" ".repeat(missing), PLAIN)
    }

    /// At most `width` columns.
    pub fn cut(mut self, width: usize) -> Line {
        if self.width() > width {
            let mut room = width.saturating_sub(1);
            for (text, _) in &mut self.0 {
                let kept = truncate_str(text, room, "").into_owned();
                room = if kept == *text { room - measure_text_width(&kept) } else { 0 };
                *text = kept;
            }
            self.0.push(("…".into(), DIM));
        }
        self
    }

    fn render(&self, surface: Surface) -> String {
        let line = self.clone().cut(surface.columns.unwrap_or(usize::MAX));
        let parts = line.0.into_iter().filter(|(text, _)| !text.is_empty());
        let paint = |(text, style): (String, Style)| {
            style.force_styling(surface.has_colour).apply_to(text).to_string()
        };
        parts.map(paint).collect::<String>().trim_end().to_owned()
    }
}

/// Each mark tells the status by its shape too.
pub fn mark(status: Status) -> (char, Style) {
    match status {
        Status::Completed => ('✓', PLAIN.green()),
        Status::Running => ('●', PLAIN.cyan()),
        Status::Waiting => ('?', BOLD.yellow()),
        Status::Partial => ('!', PLAIN.yellow()),
        Status::Failed => ('✗', PLAIN.red()),
        Status::Skipped | Status::Cancelled => ('-', DIM),
        Status::Queued | Status::Pending => ('○', DIM),
    }
}

/// In six characters at most.
pub fn span(time: Duration) -> String {
    match time.as_secs() {
        0 => format!("{}ms", time.as_millis()),
        1..60 => format!("{:.1}s", time.as_secs_f64()),
        seconds @ 60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ 3600..86_400 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d", seconds / 86_400),
    }
}

pub fn rounded(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        1000..999_950 => format!("{:.1}k", count as f64 / 1e3),
        _ => format!("{:.1}M", count as f64 / 1e6),
    }
}

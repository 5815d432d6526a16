//! The live tree: the last lines of standard error, drawn over and over.

use super::styled::{Line, Surface, obeys_escapes};
use super::tree::{Speaker, Tree};
use super::view::Notice;
use console::Term;
use std::collections::HashMap;
use std::io::Write;

/// More of a model's latest text than a row can show.
const SAID_BYTES: usize = 600;

#[derive(Default)]
pub struct Screen {
    tree: Option<Tree>,
    said: HashMap<Speaker, String>,
    /// The width of each line that the next drawing replaces.
    drawn: Vec<usize>,
    frame: usize,
}

/// A job in the background must neither draw over the shell nor read from it.
pub fn is_in_front(terminal: impl std::os::fd::AsFd) -> bool {
    rustix::termios::tcgetpgrp(terminal) == Ok(rustix::process::getpgrp())
}

impl Screen {
    /// `None` where progress must be plain lines.
    pub fn open() -> Option<Screen> {
        (obeys_escapes(&Term::stderr()) && is_in_front(std::io::stderr())).then(Screen::default)
    }

    pub fn show(&mut self, tree: Tree) {
        self.said.retain(|speaker, _| tree.speakers.contains_key(speaker));
        self.tree = Some(tree);
    }

    pub fn hear(&mut self, Notice { node, task, text, .. }: Notice) {
        let said = self.said.entry((node, task)).or_default();
        said.push_str(&text);
        said.drain(..said.ceil_char_boundary(said.len().saturating_sub(SAID_BYTES)));
    }

    pub fn draw(&mut self) {
        self.frame += 1;
        if is_in_front(std::io::stderr()) {
            self.draw_tree(Some(self.frame));
        } else {
            self.drawn.clear();
        }
    }

    /// Draws the tree to stay, so that what is written next comes below it.
    pub fn leave(&mut self) {
        self.draw_tree(None);
        self.drawn.clear();
    }

    /// Takes the tree away until it is next drawn.
    pub fn clear(&mut self) {
        self.replace(Surface::of(&Term::stderr()), &[]);
    }

    fn draw_tree(&mut self, frame: Option<usize>) {
        let surface = Surface::of(&Term::stderr());
        // A line that scrolled away could not be drawn over, and a full one would wrap on some terminals.
        let size =
            (surface.rows.saturating_sub(2), surface.columns.unwrap_or(80).saturating_sub(1));
        let lines = self.tree.as_ref().map(|tree| tree.lines(size, frame, &self.said));
        self.replace(surface, &lines.unwrap_or_default());
    }

    fn replace(&mut self, surface: Surface, lines: &[Line]) {
        // In a window that has been narrowed, the old lines have wrapped.
        let columns = surface.columns.unwrap_or(80).max(1);
        let rows: usize = self.drawn.iter().map(|width| width.div_ceil(columns).max(1)).sum();
        let up = if rows == 0 { String::new() } else { format!("\x1b[{rows}A") };
        let text = surface.text(lines);
        self.drawn = text.lines().map(console::measure_text_width).collect();
        // One write, and no clearing beforehand, so that nothing flickers.
        let frame = format!("\r{up}{}\x1b[J", text.replace('\n', "\x1b[K\n"));
        let _ = std::io::stderr().write_all(frame.as_bytes());
    }
}

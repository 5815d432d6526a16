//! Puts a decision to the person at the terminal.

use super::render::particulars;
use super::screen::is_in_front;
use super::styled::{BOLD, DIM, Line, PLAIN, Surface, mark, span};
use super::view::{Decision, Time};
use crate::run::{DecisionKind, Status};
use console::Term;
use rustix::termios::{QueueSelector, tcflush};
use std::io::{IsTerminal, Write, stderr, stdin};
use std::time::SystemTime;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Of what is approved. The rest is named, so that nobody takes a part for the whole.
const MOST_LINES: usize = 200;

pub struct Verdict {
    pub approve: bool,
    pub answer: Option<String>,
}

pub fn is_possible() -> bool {
    stderr().is_terminal() && is_in_front(stdin())
}

/// `None` if the person leaves it for later.
pub async fn ask(decision: &Decision) -> Option<Verdict> {
    // What was typed before the question was seen is no answer to it.
    let _ = tcflush(stdin(), QueueSelector::IFlush);
    let surface = Surface::of(&Term::stderr());
    let _ = write!(stderr(), "\n{}", surface.text(&describe(decision, surface)));
    let question = match decision.kind {
        DecisionKind::Question => {
            let answer = read_line("Your answer, or nothing to leave it for later: ").await?;
            return (!answer.is_empty()).then_some(Verdict { approve: true, answer: Some(answer) });
        }
        DecisionKind::UnknownOutcome | DecisionKind::Redo => "Run it again?",
        _ => "Approve?",
    };
    loop {
        let line = read_line(&format!("{question} [y]es, [n]o or [l]ater: ")).await?;
        let (word, reason) = line.split_once(' ').unwrap_or((&line, ""));
        let approve = match word.trim_end_matches([',', ':']).to_lowercase().as_str() {
            "y" | "yes" => true,
            "n" | "no" => false,
            "l" | "later" => return None,
            _ => continue,
        };
        let answer = Some(reason.trim().to_owned()).filter(|reason| !reason.is_empty());
        return Some(Verdict { approve, answer });
    }
}

fn describe(decision: &Decision, surface: Surface) -> Vec<Line> {
    let Decision { id, node, message, content, deadline, .. } = decision;
    let head = Line::new("? ", mark(Status::Waiting).1);
    let mut lines = surface.hanging(head, &format!("{id}, {node}: {message}"), BOLD);
    let fields = particulars(message, content);
    let names = fields.iter().map(|(name, _)| name.len() + 2).max().unwrap_or(0).min(14);
    for (name, text) in fields {
        lines.extend(surface.hanging(
            Line::new(format!("  {name} "), DIM).pad(names + 2),
            &text,
            PLAIN,
        ));
    }
    if lines.len() > MOST_LINES {
        let more = lines.split_off(MOST_LINES).len();
        let warning =
            format!("{more} more lines are not shown; `lattice --json show` has them all");
        lines.extend(surface.hanging(Line::new("  ", PLAIN), &warning, BOLD));
    }
    lines.extend(deadline.map(|deadline| {
        let left = span(Time(SystemTime::now()).until(Some(deadline)));
        Line::new(format!("  With no answer in {left}, it is rejected."), DIM)
    }));
    lines
}

/// `None` at the end of the input. Unlike a blocking read, it can be given up without losing a line.
async fn read_line(prompt: &str) -> Option<String> {
    let _ = write!(stderr(), "{prompt}");
    // SAFETY: nothing in this process closes or replaces standard input.
    let terminal = unsafe { AsyncFd::register_with_interest(stdin(), Interest::READABLE) }.ok()?;
    let mut line = Vec::new();
    while !matches!(line.last(), Some(b'\n' | b'\r')) {
        terminal.readable().await.ok()?.clear_ready();
        // A terminal hands over one line at a time, of at most this much.
        let mut buffer = [0; 4096];
        match rustix::io::read(stdin(), &mut buffer) {
            Ok(count @ 1..) => line.extend(&buffer[..count]),
            _ => {
                super::note("");
                return None;
            }
        }
    }
    Some(String::from_utf8_lossy(&line).trim().to_owned())
}

//! A run as a tree that fits a window.

use super::render::counted;
use super::styled::{BOLD, DIM, Line, PLAIN, mark, rounded, span};
use super::view::{Name, Nodes, Run, Step, Time, Usage, named};
use crate::failure::Failure;
use crate::run::Status;
use crate::text::{excerpt, word};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];
const TIME_COLUMNS: usize = 8;
const TOKEN_COLUMNS: usize = 12;

/// A node and perhaps one of its tasks, as streamed text names them.
pub type Speaker = (String, Option<String>);

struct Row {
    parent: Option<usize>,
    name: String,
    assignee: Option<String>,
    remark: String,
    status: Status,
    started_at: Option<Time>,
    ended_at: Option<Time>,
    usage: Usage,
    /// While it runs, and nothing under it does.
    speaker: Option<Speaker>,
}

pub struct Tree {
    /// The run, and then its steps, depth first.
    rows: Vec<Row>,
    /// Of the steps, those that matter most first.
    by_interest: Vec<usize>,
    /// How many rows each stands for: a loop's items speak under one name.
    pub speakers: HashMap<Speaker, usize>,
}

/// What ended the whole run is said once, below the tree, so a step only names it.
fn remark(step: &Step, ending: Option<&Failure>) -> String {
    match (step.status(), &step.error, &step.waits_for) {
        (_, Some(error), _) if Some(error) == ending => {
            word(&error.code).to_lowercase().replace('_', " ")
        }
        (_, Some(error), _) => excerpt(&error.message, 200),
        (_, _, Some(event)) => format!("waits for {event}"),
        (Status::Waiting, ..) => "waits for a decision".into(),
        _ if step.reused => "kept".into(),
        _ if step.retry_at.is_some() => "will try again".into(),
        _ => step.route.iter().map(|route| format!("route {route}")).collect(),
    }
}

impl Tree {
    pub fn of(run: &Run<Nodes>) -> Tree {
        let root = Row {
            parent: None,
            name: run.target.clone(),
            assignee: None,
            remark: String::new(),
            status: run.status,
            started_at: Some(run.created_at),
            ended_at: run.ended_at(),
            usage: run.usage,
            speaker: None,
        };
        let mut tree = Tree { rows: vec![root], by_interest: Vec::new(), speakers: HashMap::new() };
        named(&run.nodes).for_each(|(name, step)| tree.add(name, step, 0, "", run.error.as_ref()));
        let steps = &tree.rows[1..];
        let count = |status| steps.iter().filter(|row| row.status == status).count();
        let (completed, skipped) = (count(Status::Completed), count(Status::Skipped));
        let calls = run.usage.model_calls;
        let facts = [
            Some(format!("{completed}/{} steps", steps.len())),
            (skipped > 0).then(|| format!("{skipped} skipped")),
            (calls > 0).then(|| counted(calls, "model call")),
            run.usage.cost.map(|cost| format!("cost {cost:.4}")),
        ];
        tree.rows[0].remark = facts.into_iter().flatten().collect::<Vec<_>>().join(", ");
        tree.by_interest = (1..tree.rows.len()).collect();
        tree.by_interest.sort_by_key(|&at| match tree.rows[at].status {
            Status::Waiting => (0, Reverse(None)),
            Status::Running => (1, Reverse(None)),
            Status::Failed | Status::Partial => (2, Reverse(None)),
            Status::Completed => (3, Reverse(tree.rows[at].ended_at)),
            _ => (4, Reverse(None)),
        });
        tree
    }

    fn add(
        &mut self,
        name: Name,
        step: &Step,
        parent: usize,
        node: &str,
        ending: Option<&Failure>,
    ) {
        let (at, status) = (self.rows.len(), step.status());
        let (name, node) = match name {
            Name::Node(id) => (id.to_owned(), id),
            Name::Task(title) => (excerpt(title, 120), node),
            Name::Other(name) => (format!("{name} {}", excerpt(&step.item.0, 60)), node),
        };
        self.rows.push(Row {
            parent: Some(parent),
            name: name.trim_end().to_owned(),
            assignee: step.assignee.clone(),
            remark: remark(step, ending),
            status,
            started_at: step.started_at.filter(|_| !step.reused),
            ended_at: step.ended_at,
            usage: step.usage,
            speaker: None,
        });
        step.children().for_each(|(name, child)| self.add(name, child, at, node, ending));
        let is_running = |row: &Row| row.status == Status::Running;
        if status == Status::Running && !self.rows[at + 1..].iter().any(is_running) {
            let speaker = (node.to_owned(), step.id.clone());
            *self.speakers.entry(speaker.clone()).or_default() += 1;
            self.rows[at].speaker = Some(speaker);
        }
    }

    /// `at` and the rows above it, up to the run's.
    fn lineage(&self, at: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(at), |&at| self.rows[at].parent)
    }

    /// At most `room` rows, and never one without those above it.
    fn choose(&self, room: usize) -> BTreeSet<usize> {
        let mut chosen = BTreeSet::from([0]);
        for &at in &self.by_interest {
            let needed: Vec<_> = self.lineage(at).filter(|at| !chosen.contains(at)).collect();
            let spare = room.saturating_sub(chosen.len());
            chosen.extend(needed.iter().rev().take(spare));
            if chosen.len() >= room {
                break;
            }
        }
        chosen
    }

    /// `frame` turns the spinners, which stand still without one. `said` is the latest streamed text.
    pub fn lines(
        &self,
        (height, width): (usize, usize),
        frame: Option<usize>,
        said: &HashMap<Speaker, String>,
    ) -> Vec<Line> {
        let is_crowded = self.rows.len() > height;
        let chosen = self.choose(height.saturating_sub(is_crowded.into()));
        let last_child: HashMap<_, _> =
            chosen.iter().map(|&at| (self.rows[at].parent, at)).collect();
        let label = |&at: &usize| {
            let row = &self.rows[at];
            let branch =
                |above: usize| match (above == at, last_child[&self.rows[above].parent] == above) {
                    (true, true) => "└ ",
                    (true, false) => "├ ",
                    (false, true) => "  ",
                    (false, false) => "│ ",
                };
            let branches: Vec<_> =
                self.lineage(at).filter(|&above| above != 0).map(branch).collect();
            let (sign, style) = mark(row.status);
            let spinner = frame.filter(|_| row.status == Status::Running);
            let sign = spinner.map_or(sign, |frame| SPINNER[frame % SPINNER.len()]);
            Line::new(branches.into_iter().rev().collect::<String>(), DIM)
                .add(format!("{sign} "), style)
                .add(&row.name, if at == 0 { BOLD } else { PLAIN })
                .add(row.assignee.iter().map(|id| format!(" [{id}]")).collect::<String>(), DIM)
        };
        let labels: Vec<_> = chosen.iter().map(label).collect();
        let has_tokens = self.rows[0].usage.model_calls > 0 && width >= 40;
        let token_columns = if has_tokens { TOKEN_COLUMNS } else { 0 };
        let most = width.saturating_sub(TIME_COLUMNS + token_columns).min(width / 2 + 4);
        let label_width = labels.iter().map(Line::width).max().unwrap_or(0).min(most);
        let room = width.saturating_sub(label_width + TIME_COLUMNS + token_columns + 2);
        let line = |(&at, label): (&usize, Line)| {
            let row = &self.rows[at];
            let time = row.started_at.map(|at| span(at.until(row.ended_at))).unwrap_or_default();
            let tokens = match row.usage.input_tokens + row.usage.output_tokens {
                count @ 1.. if has_tokens => format!("{} tok", rounded(count)),
                _ => String::new(),
            };
            let speaker = row.speaker.as_ref().filter(|speaker| self.speakers[*speaker] == 1);
            let words = speaker.and_then(|speaker| said.get(speaker));
            let remark = words.map_or(row.remark.clone(), |words| last_words(words, room));
            label
                .cut(label_width)
                .pad(label_width)
                .add(format!("{time:>TIME_COLUMNS$}{tokens:>token_columns$}"), PLAIN)
                .add(if room > 3 { format!("  {remark}") } else { String::new() }, DIM)
                .cut(width)
        };
        let mut lines: Vec<_> = chosen.iter().zip(labels).map(line).collect();
        lines.extend((is_crowded && height > 1).then(|| self.left_out(&chosen).cut(width)));
        lines
    }

    fn left_out(&self, chosen: &BTreeSet<usize>) -> Line {
        let mut counts = BTreeMap::new();
        for (_, row) in self.rows.iter().enumerate().filter(|(at, _)| !chosen.contains(at)) {
            // Trouble comes first, where a narrow window does not cut it off.
            let order = (row.status != Status::Failed, row.status as u8);
            counts.entry(order).or_insert((row.status, 0)).1 += 1;
        }
        let counts = counts.values().map(|(status, count)| format!("{count} {status}"));
        Line::new(format!("… and {}", counts.collect::<Vec<_>>().join(", ")), DIM)
    }
}

fn last_words(text: &str, room: usize) -> String {
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    line.chars().skip(line.chars().count().saturating_sub(room)).collect()
}

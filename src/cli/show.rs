//! `lattice show` and `lattice runs`, for people. A terminal gets them fitted to its width.

use super::render::{counted, decisions, items, text};
use super::styled::{BOLD, DIM, Line, PLAIN, Surface, mark, rounded, span};
use super::view::{Name, Nodes, Run, Step, Usage, named};
use crate::text::excerpt;
use serde_json::Value;

/// An id begins with its millisecond, which takes this many characters.
const SHORT_ID: usize = 13;

/// For a pipe: whole ids and times, and no heading.
fn listing(runs: &[Run]) -> Vec<Line> {
    let width = runs.iter().map(|run| run.target.chars().count()).max().unwrap_or(0);
    let line = |Run { id, created_at, status, target, goal, .. }: &Run| {
        let (status, goal) = (status.to_string(), excerpt(goal, 50));
        Line::new(format!("{id}  {created_at}  {status:9}  {target:width$}  {goal}"), PLAIN)
    };
    runs.iter().map(line).collect()
}

/// Newest first, and so in the order of their ids.
pub fn runs(runs: &[Run], surface: Surface) -> Vec<Line> {
    if surface.columns.is_none() {
        return listing(runs);
    }
    let shared = |pair: &[Run]| {
        pair[0].id.bytes().zip(pair[1].id.bytes()).take_while(|(one, two)| one == two).count()
    };
    let ids = runs.windows(2).map(|pair| shared(pair) + 1).fold(SHORT_ID, usize::max);
    let targets = runs.iter().map(|run| Line::new(&run.target, PLAIN).width()).fold(6, usize::max);
    let to_figures = ids + 13 + targets.min(18);
    let heading = Line::new(format!("{:ids$}  STATUS     TARGET", "RUN"), DIM)
        .pad(to_figures)
        .add("    AGE   TOOK TOKENS  GOAL", DIM);
    let line = |run: &Run| {
        let age = span(std::time::Duration::from_secs(run.created_at.until(None).as_secs().max(1)));
        let took = run.ended_at().map(|end| span(run.created_at.until(Some(end))));
        let tokens = Some(run.usage.input_tokens + run.usage.output_tokens).filter(|sum| *sum > 0);
        let [took, tokens] = [took, tokens.map(rounded)].map(|figure| figure.unwrap_or("-".into()));
        Line::new(format!("{:.ids$}  ", run.id), PLAIN)
            .add(format!("{:11}", run.status.to_string()), mark(run.status).1)
            .add(&run.target, PLAIN)
            .cut(to_figures)
            .pad(to_figures)
            .add(format!("{:>7}{took:>7}{tokens:>7}  ", age.replace(".0", "")), DIM)
            .add(excerpt(&run.goal, 200), PLAIN)
    };
    [heading].into_iter().chain(runs.iter().map(line)).collect()
}

fn usage(usage: Usage) -> Option<String> {
    let Usage { model_calls, input_tokens, output_tokens, cost } = usage;
    let cost = cost.map(|cost| format!(", cost {cost:.4}")).unwrap_or_default();
    let calls = counted(model_calls, "model call");
    (model_calls > 0)
        .then(|| format!("{calls}, {input_tokens} tokens in, {output_tokens} out{cost}"))
}

fn joined(parts: impl IntoIterator<Item = Option<String>>) -> String {
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

struct Page {
    surface: Surface,
    lines: Vec<Line>,
}

pub fn run(run: &Run<Nodes>, surface: Surface) -> Vec<Line> {
    let mut page = Page { surface, lines: vec![Line::new(format!("run {}", run.id), BOLD)] };
    let status = joined([
        Some(run.status.to_string()),
        run.resumed.then(|| "resumed".into()),
        run.files_differ.then(|| "on an earlier version of the files".into()),
    ]);
    let fields = [
        ("target", Some(run.target.clone())),
        ("goal", Some(excerpt(&run.goal, 400))),
        ("status", Some(status)),
        ("error", run.error.as_ref().map(ToString::to_string)),
        ("event", run.event().map(str::to_owned)),
        ("began", Some(run.created_at.to_string())),
        ("took", Some(span(run.created_at.until(Some(run.updated_at))))),
        ("usage", usage(run.usage)),
        ("roles", run.governance.as_ref().map(|state| format!("governance {state}"))),
    ];
    for (label, value) in fields {
        page.field(0, label, &value.unwrap_or_default());
    }
    run.warnings.iter().for_each(|warning| page.field(0, "warning", warning));
    for (name, node) in named(&run.nodes) {
        page.lines.push(Line::default());
        page.step(name, node, 0);
    }
    if !run.decisions.is_empty() {
        page.lines.push(Line::default());
        page.lines.extend(surface.hanging(Line::default(), &decisions(run, surface), PLAIN));
    }
    if let Some(output) = &run.output {
        page.lines.extend([Line::default(), Line::new("output", BOLD)]);
        page.lines.extend(surface.hanging(Line::default(), output.0.trim_end(), PLAIN));
    }
    page.lines
}

impl Page {
    fn field(&mut self, indent: usize, label: &str, value: &str) {
        if !value.is_empty() {
            let head = Line::new(format!("{:indent$}  {label:7} ", ""), DIM);
            let style = if label == "error" { PLAIN.red() } else { PLAIN };
            self.lines.extend(self.surface.hanging(head, value, style));
        }
    }

    fn step(&mut self, name: Name, step: &Step, indent: usize) {
        let name = match name {
            Name::Node(id) => id.to_owned(),
            Name::Task(title) => {
                format!("{} {}", step.id.as_deref().unwrap_or(""), excerpt(title, 80))
            }
            Name::Other(name) => name,
        };
        let took = step.started_at.zip(step.ended_at).map(|(from, to)| span(from.until(Some(to))));
        let took = step.reused.then(|| "kept from an earlier attempt".to_owned()).or(took);
        let (status, took) =
            (step.status(), took.map(|took| format!(", {took}")).unwrap_or_default());
        let room = self.surface.columns.unwrap_or(usize::MAX).saturating_sub(11 + took.len());
        let heading = Line::new(format!("{:indent$}{name}", ""), BOLD).cut(room.max(indent + 8));
        self.lines
            .push(heading.add(": ", PLAIN).add(status.to_string(), mark(status).1).add(took, DIM));

        let bid = |bid: &Value| Some(format!("{} {}", text(&bid["worker"]), bid["score"]));
        let verdict = |accepts| if accepts { "accepts" } else { "dissents" }.to_owned();
        let prompt = |part: &str| Some(text(&step.prompt[part]).into_owned());
        let calls =
            step.conversation.iter().flat_map(|turn| items(&turn["tool_calls"])).map(|call| {
                let [name, arguments, result] =
                    ["name", "arguments", "result"].map(|key| text(&call[key]));
                ("tool", Some(format!("{name}({arguments}) → {result}")))
            });
        let before = [
            ("usage", usage(step.usage)),
            (
                "route",
                step.route.as_ref().map(|route| format!("{route}, as {}", step.route_reason)),
            ),
            ("verdict", step.verdict["accept"].as_bool().map(verdict)),
            ("plan", step.superseded.then(|| "repaired without it".into())),
            ("retries", step.retry_at.map(|at| at.to_string())),
            ("item", Some(step.item.0.clone())),
            ("awaits", step.waits_for.clone()),
            ("worker", step.assignee.clone()),
            ("bids", Some(joined(step.bids.iter().map(bid)))),
            ("after", Some(step.depends_on.join(", "))),
            ("command", prompt("command")),
            ("system", prompt("system")),
            ("prompt", prompt("message")),
        ];
        let after = [
            ("context", step.compactions.map(|count| counted(count, "compaction"))),
            ("output", Some(excerpt(&step.output.0, 300))),
            ("error", step.error.as_ref().map(ToString::to_string)),
        ];
        for (label, value) in before.into_iter().chain(calls).chain(after) {
            self.field(indent, label, &excerpt(&value.unwrap_or_default(), 300));
        }
        step.children().for_each(|(name, child)| self.step(name, child, indent + 2));
    }
}

//! A diagram as text, Mermaid, DOT or SVG.

use super::{Diagram, Kind, Link, Sketch, Vertex};
use crate::text::excerpt;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Mermaid,
    Dot,
    Svg,
}

impl Vertex {
    /// The line under its name.
    fn caption(&self) -> String {
        let kind = match self.kind {
            Kind::Node => "",
            Kind::Coordinator if self.detail == "coordinator" => "",
            Kind::Coordinator => "coordinator",
            Kind::Worker => "worker",
            Kind::Workflow => "workflow",
            Kind::Event => "event",
            Kind::Schedule => "schedule",
            Kind::Webhook => "webhook",
            Kind::Skill => "skill",
        };
        let parts = [kind, &self.detail].into_iter().chain(self.marks.iter().copied());
        excerpt(&parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join(", "), 80)
    }
}

/// Spells as `{opening}CODE;` whatever might mean something to Mermaid or XML.
fn spelled(text: &str, opening: &str) -> String {
    let spell = |character: char| match character {
        _ if character.is_alphanumeric() || " .,:/-_…".contains(character) => {
            character.to_string()
        }
        _ if crate::text::is_obeyed(character) => " ".into(),
        _ => format!("{opening}{};", u32::from(character)),
    };
    text.chars().map(spell).collect()
}

impl Diagram {
    pub fn write(&self, format: Format) -> String {
        let lines = match format {
            Format::Text => self.tree(),
            Format::Mermaid => self.mermaid(),
            Format::Dot => self.dot(),
            Format::Svg => self.svg(),
        };
        lines.join("\n")
    }

    /// What has several arrows into it is drawn in full under the first.
    fn tree(&self) -> Vec<String> {
        const DEEPEST: usize = 24;
        let count = self.vertices.len();
        let (mut next, mut is_root) = (vec![Vec::new(); count], vec![true; count]);
        for &(from, to, link) in &self.edges {
            next[from].push((to, link));
            is_root[to] = false;
        }
        let (mut lines, mut is_drawn) = (Vec::new(), vec![false; count]);
        // A ring of events has no root, so anything that is left over starts a tree too.
        for root in (0..count).filter(|&at| is_root[at]).chain(0..count) {
            if is_drawn[root] {
                continue;
            }
            let mut stack = vec![(root, String::new(), String::new())];
            while let Some((at, lead, indent)) = stack.pop() {
                let (vertex, is_repeat) = (&self.vertices[at], is_drawn[at]);
                let caption = if is_repeat { "see above".into() } else { vertex.caption() };
                let caption = if caption.is_empty() { caption } else { format!("  ({caption})") };
                lines.push(format!("{lead}{}{caption}", vertex.name));
                is_drawn[at] = true;
                for (place, (to, link)) in next[at].iter().rev().enumerate().filter(|_| !is_repeat)
                {
                    let (fork, rail) = if place == 0 { ("└", "    ") } else { ("├", "│   ") };
                    let arrow = match link {
                        Link::Needs | Link::Starts => "─▶",
                        Link::Event => "┄▶",
                        Link::Team => "┄┄",
                    };
                    let rail = if indent.chars().count() < 4 * DEEPEST { rail } else { "" };
                    stack.push((*to, format!("{indent}{fork}{arrow} "), format!("{indent}{rail}")));
                }
            }
        }
        lines
    }

    fn mermaid(&self) -> Vec<String> {
        // Names are labels only: `end` and the like are Mermaid's own words.
        let vertices = self.vertices.values().enumerate().map(|(at, vertex)| {
            let (open, close) = match vertex.kind {
                Kind::Node | Kind::Worker => ("(", ")"),
                Kind::Coordinator => ("[[", "]]"),
                Kind::Event => ("([", "])"),
                _ => ("{{", "}}"),
            };
            let label = [&vertex.name, &vertex.caption()].map(|line| spelled(line, "#"));
            format!("  n{at}{open}\"{}\"{close}", label.join("<br>").trim_end_matches("<br>"))
        });
        let edges = self.edges.iter().map(|(from, to, link)| match link {
            Link::Needs | Link::Starts => format!("  n{from} --> n{to}"),
            Link::Event => format!("  n{from} -.-> n{to}"),
            Link::Team => format!("  n{from} -.- n{to}"),
        });
        ["flowchart LR".into()].into_iter().chain(vertices).chain(edges).collect()
    }

    fn dot(&self) -> Vec<String> {
        let vertices = self.vertices.values().enumerate().map(|(at, vertex)| {
            let look = match vertex.kind {
                Kind::Node | Kind::Worker => "",
                Kind::Coordinator => ", peripheries=2",
                Kind::Event => ", shape=ellipse",
                _ => ", style=dashed",
            };
            let quoted = |line: &String| line.replace('\\', "\\\\").replace('"', "\\\"");
            let label = [&vertex.name, &vertex.caption()].map(quoted).join("\\n");
            format!("  n{at} [label=\"{label}\"{look}];")
        });
        let edges = self.edges.iter().map(|(from, to, link)| match link {
            Link::Needs | Link::Starts => format!("  n{from} -> n{to};"),
            Link::Event => format!("  n{from} -> n{to} [style=dashed];"),
            Link::Team => format!("  n{from} -> n{to} [style=dotted, arrowhead=none];"),
        });
        let head = "digraph lattice {\n  rankdir=LR;\n  node [shape=box, style=rounded, fontname=Helvetica];";
        [head.into()].into_iter().chain(vertices).chain(edges).chain(["}".into()]).collect()
    }

    fn svg(&self) -> Vec<String> {
        const HEIGHT: u32 = 48;
        // The text is monospaced, so that its width is known without the font.
        let width = |vertex: &Vertex| {
            let [name, caption] =
                [&vertex.name, &vertex.caption()].map(|line| line.chars().count());
            28 + (name * 8).max(caption * 7).max(80) as u32
        };
        let sketch = Sketch {
            sizes: self.vertices.values().map(|vertex| [width(vertex), HEIGHT]).collect(),
            edges: self.edges.iter().map(|&(from, to, _)| (from, to)).collect(),
        };
        let layout = sketch.lay_out();
        let [across, down] = layout.size.map(|side| side + 32.0);
        let mut lines = vec![format!(include_str!("head.svg.txt"), across = across, down = down)];
        lines.extend(layout.blocks.iter().map(|[[x, y], [width, height]]| {
            format!(
                r#"<rect class="block" x="{x}" y="{y}" width="{width}" height="{height}" rx="12"/>"#
            )
        }));
        let mut paths: Vec<_> = self.edges.iter().map(|_| None).collect();
        for route in &layout.routes {
            route.edges.iter().for_each(|&edge| paths[edge] = Some(""));
            paths[route.edges[0]] = Some(&route.path);
        }
        for (&(from, to, link), path) in self.edges.iter().zip(paths) {
            let ([x0, y0], [x1, y1]) = (layout.corners[from], layout.corners[to]);
            let (x0, half) = (x0 + f64::from(sketch.sizes[from][0]), f64::from(HEIGHT / 2));
            let straight = format!("M{x0} {}L{x1} {}", y0 + half, y1 + half);
            let class =
                if matches!(link, Link::Needs | Link::Starts) { "edge" } else { "edge loose" };
            let path = Some(path.unwrap_or(&straight)).filter(|path| !path.is_empty());
            lines.extend(path.map(|path| format!(r#"<path class="{class}" d="{path}"/>"#)));
        }
        for (vertex, [x, y]) in self.vertices.values().zip(&layout.corners) {
            let (class, radius) = match vertex.kind {
                Kind::Node | Kind::Worker => ("box", 8),
                Kind::Coordinator => ("box lead", 8),
                _ => ("box loose", HEIGHT / 2),
            };
            let [name, caption] = [&vertex.name, &vertex.caption()].map(|line| spelled(line, "&#"));
            lines.push(format!(
                r#"<g transform="translate({x} {y})"><rect class="{class}" width="{}" height="{HEIGHT}" rx="{radius}"/><text x="14" y="21">{name}</text><text class="caption" x="14" y="37">{caption}</text></g>"#,
                width(vertex)
            ));
        }
        lines.push("</svg>".into());
        lines
    }
}

//! Boxes and arrows: where they go, and how they are written out.

mod formats;
mod layout;
#[cfg(test)]
mod tests;

pub use formats::Format;
pub use layout::Sketch;

use indexmap::{IndexMap, IndexSet};
use serde::Serialize;
use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Node,
    Coordinator,
    Worker,
    Workflow,
    Event,
    Schedule,
    Webhook,
    Skill,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Link {
    Needs,
    Starts,
    Event,
    /// From a coordinator, or a node that delegates, to a worker.
    Team,
}

#[derive(Serialize)]
pub struct Vertex {
    pub kind: Kind,
    pub name: String,
    pub detail: String,
    pub description: Option<String>,
    /// The control-flow keys that it has.
    pub marks: Vec<&'static str>,
    pub tools: Vec<String>,
}

impl Vertex {
    pub fn new(kind: Kind, name: &str) -> Vertex {
        let (name, detail) = (name.to_owned(), String::new());
        Vertex { kind, name, detail, description: None, marks: Vec::new(), tools: Vec::new() }
    }
}

#[derive(Default)]
pub struct Diagram {
    vertices: IndexMap<(Kind, String), Vertex>,
    edges: IndexSet<(usize, usize, Link)>,
}

impl Diagram {
    /// The vertex's position. One of the same kind and name is kept as it is.
    pub fn add(&mut self, vertex: Vertex) -> usize {
        let entry = self.vertices.entry((vertex.kind, vertex.name.clone()));
        let at = entry.index();
        entry.or_insert(vertex);
        at
    }

    pub fn link(&mut self, from: usize, to: usize, link: Link) {
        self.edges.insert((from, to, link));
    }

    pub fn find(&self, kind: Kind, name: &str) -> Option<usize> {
        self.vertices.get_index_of(&(kind, name.to_owned()))
    }

    pub fn agent(&self, name: &str) -> Option<usize> {
        self.find(Kind::Node, name).or_else(|| self.find(Kind::Coordinator, name))
    }

    pub fn of_kind(&self, wanted: Kind) -> impl Iterator<Item = (usize, String)> {
        let keys = self.vertices.keys().enumerate();
        keys.filter(move |(_, (kind, _))| *kind == wanted).map(|(at, (_, name))| (at, name.clone()))
    }

    pub fn to_json(&self) -> Value {
        json!({"vertices": self.vertices.values().collect::<Vec<_>>(), "edges": self.edges})
    }
}

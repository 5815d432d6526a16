//! Places boxes from left to right. dagre does each connected part; what is here keeps a large
//! picture near the shape of a screen, and bounds the time that it takes.

use crate::failure::{Code, Result};
use crate::limits;
use dagre::{EdgeLabel, LayoutOptions, NodeLabel, RankDir};
use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};

type Point = [f64; 2];
pub(super) type Edge = (usize, usize);

const GAP: f64 = 20.0;
const RANK_GAP: f64 = 48.0;
const ASPECT: f64 = 1.7;
/// This many boxes with the same arrows are set in a block, which has those arrows once.
const BLOCK: usize = 9;
/// A part that is wider than this, and thin, is folded as a line of text is.
const FOLD_WIDTH: f64 = 2400.0;
/// dagre's time grows steeply with the arrows beyond one a box.
const MOST_EXTRA_ARROWS: usize = 400;
/// Of boxes, plus the columns that each arrow crosses.
const MOST_WORK: usize = 2500;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sketch {
    pub sizes: Vec<[u32; 2]>,
    pub edges: Vec<Edge>,
}

#[derive(Default, Serialize)]
pub struct Layout {
    pub size: Point,
    /// The top left corner of each box.
    pub corners: Vec<Point>,
    /// The frame around each block, as a corner and a size.
    pub blocks: Vec<[Point; 2]>,
    pub routes: Vec<Route>,
    /// Some arrows had no room, and have no route.
    pub is_tangled: bool,
}

#[derive(Serialize)]
pub struct Route {
    /// The sketch's edges that it stands for.
    pub edges: Vec<usize>,
    /// SVG path data.
    pub path: String,
}

/// A connected part, laid out from the origin.
#[derive(Default)]
struct Part {
    size: Point,
    corners: Vec<Point>,
    /// One for each edge, or none at all.
    lines: Vec<Vec<Point>>,
}

impl Sketch {
    pub fn check(&self) -> Result<()> {
        let is_box = |at: usize| at < self.sizes.len();
        if self.sizes.len() <= limits::STEPS
            && self.sizes.iter().flatten().all(|side| *side > 0)
            && self.edges.iter().all(|&(from, to)| is_box(from) && is_box(to))
        {
            return Ok(());
        }
        Err(Code::BadRequest.because(format!(
            "give up to {} sizes above zero, and edges between their positions",
            limits::STEPS
        )))
    }

    pub fn lay_out(&self) -> Layout {
        let groups = self.groups();
        let mut group_of = vec![0; self.sizes.len()];
        let (mut sizes, mut insides) = (Vec::new(), Vec::new());
        for (group, members) in groups.iter().enumerate() {
            members.iter().for_each(|&member| group_of[member] = group);
            let own: Vec<_> = members.iter().map(|&at| self.sizes[at].map(f64::from)).collect();
            let margin = if members.len() > 1 { GAP / 2.0 } else { 0.0 };
            let (size, corners) = shelve(&own, GAP / 2.0);
            sizes.push(size.map(|side| side + 2.0 * margin));
            insides.push(corners.into_iter().map(move |corner| plus(corner, [margin; 2])));
        }
        let mut bundles: IndexMap<Edge, Vec<usize>> = IndexMap::new();
        for (at, &(from, to)) in self.edges.iter().enumerate().filter(|(_, edge)| edge.0 != edge.1)
        {
            bundles.entry((group_of[from], group_of[to])).or_default().push(at);
        }
        let components = components(groups.len(), &bundles.keys().copied().collect::<Vec<_>>());
        let parts: Vec<_> = components
            .iter()
            .map(|(members, edges)| {
                let local = |group| members.get_index_of(&group).unwrap_or_default();
                let edges: Vec<_> =
                    edges.iter().map(|edge| (local(edge.0), local(edge.1))).collect();
                place(&members.iter().map(|&group| sizes[group]).collect::<Vec<_>>(), &edges)
            })
            .collect();
        let (size, origins) = shelve(
            &parts.iter().map(|part| part.size).collect::<Vec<_>>(),
            if bundles.is_empty() { GAP / 2.0 } else { 2.0 * GAP },
        );
        let mut layout =
            Layout { size, corners: vec![[0.0; 2]; group_of.len()], ..Layout::default() };
        for (((members, edges), part), origin) in components.iter().zip(parts).zip(origins) {
            for (&group, corner) in members.iter().zip(part.corners) {
                let corner = plus(corner, origin);
                for (&member, inside) in groups[group].iter().zip(&mut insides[group]) {
                    layout.corners[member] = plus(corner, inside);
                }
                layout.blocks.extend((groups[group].len() > 1).then_some([corner, sizes[group]]));
            }
            layout.is_tangled |= part.lines.len() < edges.len();
            layout.routes.extend(edges.iter().zip(part.lines).map(|(edge, line)| Route {
                edges: bundles[edge].clone(),
                path: curve(&line.into_iter().map(|point| plus(point, origin)).collect::<Vec<_>>()),
            }));
        }
        layout
    }

    /// The boxes, each alone or in its block.
    fn groups(&self) -> Vec<Vec<usize>> {
        let mut neighbours = vec![[Vec::new(), Vec::new()]; self.sizes.len()];
        for &(from, to) in self.edges.iter().filter(|(from, to)| from != to) {
            neighbours[from][1].push(to);
            neighbours[to][0].push(from);
        }
        let mut twins: IndexMap<_, Vec<usize>> = IndexMap::new();
        for (at, mut sides) in neighbours.into_iter().enumerate() {
            sides.iter_mut().for_each(|side| side.sort_unstable());
            twins.entry(sides).or_default().push(at);
        }
        let mut groups = Vec::new();
        for (sides, members) in twins {
            if members.len() >= BLOCK && sides.iter().any(|side| !side.is_empty()) {
                groups.push(members);
            } else {
                groups.extend(members.into_iter().map(|member| vec![member]));
            }
        }
        groups.sort_unstable();
        groups
    }
}

fn plus(a: Point, b: Point) -> Point {
    [(a[0] + b[0]).round(), (a[1] + b[1]).round()]
}

/// Sets boxes in rows, in order. Gives the whole size, and each corner.
fn shelve(sizes: &[Point], gap: f64) -> (Point, Vec<Point>) {
    let area: f64 = sizes.iter().map(|[width, height]| (width + gap) * (height + gap)).sum();
    let widest = sizes.iter().map(|size| size[0]).fold(0.0, f64::max);
    let tries =
        [1.0, 1.2, 1.5].map(|slack| rows(sizes, gap, widest.max(slack * (area * ASPECT).sqrt())));
    let bulk = |([width, height], _): &(Point, _)| (width / ASPECT).max(*height);
    tries.into_iter().min_by(|a, b| bulk(a).total_cmp(&bulk(b))).unwrap_or_default()
}

fn rows(sizes: &[Point], gap: f64, limit: f64) -> (Point, Vec<Point>) {
    let (mut whole, mut next) = ([0.0_f64; 2], [0.0; 2]);
    let corners = sizes.iter().map(|size| {
        if next[0] + size[0] > limit {
            next = [0.0, whole[1] + gap];
        }
        let corner = next;
        whole = [whole[0].max(corner[0] + size[0]), whole[1].max(corner[1] + size[1])];
        next[0] += size[0] + gap;
        corner
    });
    let corners = corners.collect();
    (whole, corners)
}

/// Each connected part's members, in order, and its edges.
fn components(count: usize, edges: &[Edge]) -> Vec<(IndexSet<usize>, Vec<Edge>)> {
    let mut touching = vec![Vec::new(); count];
    for &(from, to) in edges {
        touching[from].push(to);
        touching[to].push(from);
    }
    let (mut part_of, mut parts) = (vec![None; count], Vec::new());
    for start in 0..count {
        if part_of[start].is_some() {
            continue;
        }
        let (mut members, mut next) = (IndexSet::from([start]), 0);
        while let Some(&member) = members.get_index(next) {
            part_of[member] = Some(parts.len());
            members.extend(&touching[member]);
            next += 1;
        }
        members.sort_unstable();
        parts.push((members, Vec::new()));
    }
    for edge in edges {
        part_of[edge.0].into_iter().for_each(|part| parts[part].1.push(*edge));
    }
    parts
}

fn place(sizes: &[Point], edges: &[Edge]) -> Part {
    let mut needs = vec![Vec::new(); sizes.len()];
    edges.iter().for_each(|&(from, to)| needs[to].push(from));
    let (order, mut depth) = (crate::graph::dependencies_first(&needs), vec![0; sizes.len()]);
    for &at in &order {
        depth[at] = needs[at].iter().map(|&need| depth[need] + 1).max().unwrap_or(0_usize);
    }
    let spans: usize = edges.iter().map(|&(from, to)| depth[from].abs_diff(depth[to])).sum();
    if edges.is_empty()
        || sizes.len() + spans > MOST_WORK
        || edges.len() > sizes.len() + MOST_EXTRA_ARROWS
    {
        let (size, shelved) = shelve(&order.iter().map(|&at| sizes[at]).collect::<Vec<_>>(), GAP);
        let mut corners = shelved.clone();
        order.iter().zip(shelved).for_each(|(&at, corner)| corners[at] = corner);
        return Part { size, corners, lines: Vec::new() };
    }
    fold(layered(sizes, edges), sizes)
}

fn layered(sizes: &[Point], edges: &[Edge]) -> Part {
    let mut graph = dagre::graph::Graph::with_options(dagre::graph::GraphOptions {
        directed: true,
        multigraph: true,
        compound: false,
    });
    for (at, &[width, height]) in sizes.iter().enumerate() {
        graph.set_node(at.to_string(), Some(NodeLabel { width, height, ..NodeLabel::default() }));
    }
    for (from, to) in edges {
        graph.set_edge(from.to_string(), to.to_string(), Some(EdgeLabel::default()), None);
    }
    let options = LayoutOptions {
        rankdir: RankDir::LR,
        nodesep: GAP,
        edgesep: GAP / 2.0,
        ranksep: RANK_GAP,
        tie_keep_first: true,
        ..LayoutOptions::default()
    };
    dagre::layout(&mut graph, Some(options));
    let centre = |at: usize| {
        let node = graph.node(&at.to_string());
        node.and_then(|node| Some([node.x?, node.y?])).unwrap_or_default()
    };
    let mut columns: IndexMap<i64, f64> = IndexMap::new();
    for (at, size) in sizes.iter().enumerate() {
        let widest = columns.entry(centre(at)[0].round() as i64).or_default();
        *widest = widest.max(size[0]);
    }
    // An arrow joins the middles of two sides. It is level within a column, and so meets no box.
    let line = |&(from, to): &Edge| {
        let half = (centre(to)[0] - centre(from)[0]).signum() / 2.0;
        let side = |at: usize, half: f64| plus(centre(at), [half * sizes[at][0], 0.0]);
        let edge = graph.edge(&from.to_string(), &to.to_string(), None);
        let points = edge.map_or(&[][..], |edge| &edge.points);
        let bends = points.iter().skip(1).take(points.len().saturating_sub(2));
        let stops = [centre(from)].into_iter().chain(bends.map(|bend| [bend.x, bend.y]));
        let mut line: Vec<_> = stops
            .chain([centre(to)])
            .filter_map(|stop| Some((stop, columns.get(&(stop[0].round() as i64))?)))
            .flat_map(|(stop, width)| [-half, half].map(|half| plus(stop, [half * width, 0.0])))
            .collect();
        let last = line.len() - 1;
        (line[0], line[last]) = (side(from, half), side(to, -half));
        line.dedup();
        line
    };
    let corner = |at: usize| plus(centre(at), sizes[at].map(|side| -side / 2.0));
    let (corners, lines) =
        ((0..sizes.len()).map(corner).collect(), edges.iter().map(line).collect());
    Part { size: [0.0; 2], corners, lines }.measured(sizes)
}

impl Part {
    /// Moved to the origin, and with its size.
    fn measured(mut self, sizes: &[Point]) -> Part {
        let far = self.corners.iter().zip(sizes).map(|(corner, size)| plus(*corner, *size));
        let (mut low, mut high) = ([f64::MAX; 2], [f64::MIN; 2]);
        for point in far.chain(self.corners.iter().chain(self.lines.iter().flatten()).copied()) {
            low = [low[0].min(point[0]), low[1].min(point[1])];
            high = [high[0].max(point[0]), high[1].max(point[1])];
        }
        let back = low.map(|side| -side);
        let points = self.corners.iter_mut().chain(self.lines.iter_mut().flatten());
        points.for_each(|point| *point = plus(*point, back));
        Part { size: plus(high, back), ..self }
    }
}

/// Breaks a long part into rows, at gaps that few arrows cross. Those arrows run back between the rows.
fn fold(mut part: Part, sizes: &[Point]) -> Part {
    const MOST_CROSSING: usize = 3;
    let [width, height] = part.size;
    let pitch = height + RANK_GAP;
    let limit = (width * pitch * ASPECT).sqrt().max(FOLD_WIDTH / 2.0);
    if width < FOLD_WIDTH.max(1.5 * limit) {
        return part;
    }
    let mut lefts: Vec<_> = part.corners.iter().map(|corner| corner[0] - 1.0).collect();
    lefts.sort_by(f64::total_cmp);
    lefts.dedup();
    let mut cuts = vec![-1.0];
    for cut in lefts {
        let straddles = |a: f64, b: f64| (a < cut) != (b < cut);
        let mut boxes = part.corners.iter().zip(sizes);
        let steps = part.lines.iter().flat_map(|line| line.windows(2));
        if cut - cuts[cuts.len() - 1] >= limit
            && !boxes.any(|(corner, size)| straddles(corner[0], corner[0] + size[0]))
            && steps.filter(|step| straddles(step[0][0], step[1][0])).count() <= MOST_CROSSING
        {
            cuts.push(cut);
        }
    }
    let row = |point: Point| cuts.partition_point(|cut| *cut <= point[0]).saturating_sub(1);
    let moved = |point: Point| plus(point, [-cuts[row(point)], row(point) as f64 * pitch]);
    for line in &mut part.lines {
        let mut folded = vec![moved(line[0])];
        for step in line.windows(2) {
            let (from, to) = (moved(step[0]), moved(step[1]));
            if row(step[0]) != row(step[1]) {
                let between = row(step[0]).max(row(step[1])) as f64 * pitch - RANK_GAP / 2.0;
                let turn = GAP * (step[1][0] - step[0][0]).signum();
                let (out, back) = (from[0] + turn, to[0] - turn);
                folded.extend([[out, from[1]], [out, between], [back, between], [back, to[1]]]);
            }
            folded.push(to);
        }
        *line = folded;
    }
    part.corners.iter_mut().for_each(|corner| *corner = moved(*corner));
    part.measured(sizes)
}

/// A line that is level at each of its points.
fn curve(points: &[Point]) -> String {
    let steps = points.windows(2).map(|step| {
        let ([x0, y0], [x1, y1]) = (step[0], step[1]);
        let middle = (x0 + x1) / 2.0;
        format!("C{middle} {y0} {middle} {y1} {x1} {y1}")
    });
    points.first().map(|[x, y]| format!("M{x} {y}")).into_iter().chain(steps).collect()
}

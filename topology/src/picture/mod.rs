//! What can be drawn of a grid at one time: a bounded part of it, with a place and a state for each element.

mod layout;

use std::io;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

pub use self::layout::{MARGIN, SIZE};
use crate::attribute::COORDINATES;
use crate::{Cells, Entity, Kind, Moment, Node, Tracer, Value};

pub const MAX_VERTICES: usize = 1500;
const MAX_EDGES: usize = 3 * MAX_VERTICES;
/// For each vertex.
const MAX_METERS: usize = 100;

pub type Point = [f64; 2];

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Picture {
    pub vertices: Vec<Figure>,
    pub edges: Vec<Figure>,
    pub is_whole: bool,
    /// It is drawn by the grid's own coordinates.
    pub is_map: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Figure {
    pub id: Arc<str>,
    pub name: Option<Arc<str>>,
    pub kind: Kind,
    pub supply: Supply,
    /// A vertex's one, or an edge's path. They lie within [`SIZE`], from its top left.
    pub points: Vec<Point>,
    pub meters: Vec<Arc<str>>,
    /// It has edges that are not drawn.
    pub goes_on: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Supply {
    Energised,
    /// It has no way to a source.
    Dark,
    /// Or out of service.
    Open,
}

/// The vertices nearest to some roots, whatever is open, so that switching never moves one.
#[derive(Default)]
struct Part {
    /// Each after the one that it was reached from.
    vertices: Vec<Node>,
    parents: Vec<Option<usize>>,
    places: HashMap<Node, usize>,
    edges: Vec<(Node, [usize; 2])>,
    taken: HashSet<Node>,
    goes_on: HashSet<usize>,
    is_cut: bool,
}

impl Part {
    fn add(&mut self, vertex: Node, parent: Option<usize>) -> Option<usize> {
        if !self.places.contains_key(&vertex) && self.vertices.len() < MAX_VERTICES {
            self.places.insert(vertex, self.vertices.len());
            self.vertices.push(vertex);
            self.parents.push(parent);
        }
        self.is_cut |= !self.places.contains_key(&vertex);
        self.places.get(&vertex).copied()
    }

    fn spread(&mut self, grid: Moment<'_>, roots: impl IntoIterator<Item = Node>) {
        let mut next = self.vertices.len();
        roots.into_iter().for_each(|root| _ = self.add(root, None));
        while let Some(&vertex) = self.vertices.get(next) {
            for edge in grid.edges(vertex) {
                if self.taken.contains(&edge) {
                    continue;
                }
                let has_room = self.edges.len() < MAX_EDGES;
                let ends = grid.ends(edge).map(|end| has_room.then(|| self.add(end, Some(next))).flatten());
                let [Some(from), Some(to)] = ends else {
                    self.goes_on.insert(next);
                    self.is_cut = true;
                    continue;
                };
                self.taken.insert(edge);
                self.edges.push((edge, [from, to]));
            }
            next += 1;
        }
    }

    fn of(grid: Moment<'_>, wanted: Option<Node>) -> Part {
        let mut part = Part::default();
        part.spread(grid, grid.sources());
        for island in grid.network.nodes() {
            if part.is_cut {
                break;
            }
            part.spread(grid, grid.kind(island).filter(|kind| !kind.is_edge()).map(|_| island));
        }
        if let Some(node) = wanted.filter(|_| part.is_cut) {
            part = Part::default();
            part.spread(
                grid,
                [if grid.kind(node).is_some_and(Kind::is_edge) { grid.ends(node)[0] } else { node }],
            );
            part.is_cut = true;
        }
        part
    }

    /// By vertex. One trace tells of all that conduct to each other.
    fn energised(&self, grid: Moment<'_>, tracer: &mut Tracer) -> Vec<bool> {
        let mut known = vec![None; self.vertices.len()];
        for (first, &vertex) in self.vertices.iter().enumerate() {
            if known[first].is_some() || !grid.conducts(vertex) {
                continue;
            }
            let (is_energised, mut waiting) = (tracer.is_energised(grid, vertex), vec![vertex]);
            known[first] = Some(is_energised);
            while let Some(vertex) = waiting.pop() {
                let edges =
                    grid.edges(vertex).filter(|edge| self.taken.contains(edge) && grid.conducts(*edge));
                let ends = edges.flat_map(|edge| grid.ends(edge)).filter(|end| grid.conducts(*end));
                waiting.extend(ends.filter(|end| known[self.places[end]].replace(is_energised).is_none()));
            }
        }
        known.into_iter().map(|is_energised| is_energised == Some(true)).collect()
    }
}

impl Picture {
    /// A grid that is too large is drawn around the `wanted` element, or else from its sources.
    pub fn of(
        grid: Moment<'_>,
        cells: &impl Cells,
        wanted: Option<Node>,
        tracer: &mut Tracer,
    ) -> io::Result<Picture> {
        let part = Part::of(grid, wanted);
        let coordinates = |node: Node| {
            let history = cells.history(&Entity::Element(grid.network.id(node).to_string()))?;
            io::Result::Ok(
                match history.current(COORDINATES, grid.time).and_then(|cell| cell.value.as_ref()) {
                    Some(Value::Point(point)) => vec![*point],
                    Some(Value::Path(path)) => path.clone(),
                    _ => Vec::new(),
                },
            )
        };
        let given = part.vertices.iter().map(|&vertex| Ok(coordinates(vertex)?.first().copied()));
        let given: Vec<_> = given.collect::<io::Result<_>>()?;
        let kinds: Vec<_> =
            part.vertices.iter().map(|&vertex| grid.kind(vertex).unwrap_or(Kind::Bus)).collect();
        let ends: Vec<_> = part.edges.iter().map(|(_, ends)| *ends).collect();
        let map = layout::map(&given, &ends);
        let is_map = map.is_some();
        let points = map.unwrap_or_else(|| layout::diagram(&part.parents, &kinds));

        let is_energised = part.energised(grid, tracer);
        let figure = |node: Node, is_energised: bool, points: Vec<Point>| Figure {
            id: grid.network.id(node).clone(),
            name: grid.name(node),
            kind: grid.kind(node).unwrap_or(Kind::Bus),
            supply: match (grid.conducts(node), is_energised) {
                (false, _) => Supply::Open,
                (true, false) => Supply::Dark,
                (true, true) => Supply::Energised,
            },
            points,
            meters: grid.meters(node).take(MAX_METERS).cloned().collect(),
            goes_on: part.places.get(&node).is_some_and(|place| part.goes_on.contains(place)),
        };
        let mut picture = Picture { is_whole: !part.is_cut, is_map, ..Picture::default() };
        for (place, &vertex) in part.vertices.iter().enumerate() {
            picture.vertices.push(figure(vertex, is_energised[place], vec![points[place]]));
        }
        for &(edge, ends) in &part.edges {
            let [upper, lower] = [ends[0].min(ends[1]), ends[0].max(ends[1])];
            let path = match is_map {
                true => Some(coordinates(edge)?).filter(|path| path.len() > 1),
                false => layout::route([points[upper], points[lower]], part.parents[lower] == Some(upper)),
            };
            let path = path.unwrap_or_else(|| vec![points[upper], points[lower]]);
            picture.edges.push(figure(edge, is_energised[upper] || is_energised[lower], path));
        }
        let figures = picture.vertices.iter_mut().chain(&mut picture.edges);
        layout::fit(figures.flat_map(|figure| &mut figure.points).collect(), is_map);
        Ok(picture)
    }

    pub fn figures(&self) -> impl Iterator<Item = &Figure> {
        self.edges.iter().chain(&self.vertices)
    }
}

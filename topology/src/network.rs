//! What is joined to what, and where the meters are, at every time.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use wattmesh_protocol::{HOUR, Millis};

use crate::attribute::{CLOSED, FROM, IN_SERVICE, KIND, NAME, TO, VERTEX};
use crate::timeline::Timeline;
use crate::{Cell, Covers, Entity, Kind, Revision, Value, revisions};

/// The ranks are worked out again once one element in so many has changed.
const STALE_AFTER: usize = 8;

/// By name.
pub type Grids = BTreeMap<Arc<str>, Network>;

/// A vertex or an edge of one network. Here an edge is a node too, between its two vertices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Node(pub(crate) u32);

#[derive(Debug, Default)]
pub struct Network {
    nodes: HashMap<Arc<str>, Node>,
    slots: Vec<Slot>,
    /// By node, like the slots.
    glances: Vec<Glance>,
    labels: Vec<Label>,
    /// All that have ever been one.
    sources: Vec<Node>,
    meters: HashMap<Arc<str>, Timeline<Option<Node>>>,
    /// All that a vertex has ever had.
    tenants: HashMap<Node, Vec<Arc<str>>>,
    snapshots: BTreeMap<Millis, Covers>,
    changes_since_ranking: usize,
}

#[derive(Debug)]
struct Slot {
    shape: Timeline<Shape>,
    /// All that have ever ended here.
    edges: Box<[Node]>,
}

/// What a trace needs of a slot, unless it is for a time before the last change. A trace mostly waits for memory.
#[derive(Clone, Copy, Debug)]
struct Glance {
    /// The hour from which it holds.
    since: i32,
    conductor: Option<Kind>,
    is_edge: bool,
    /// How many of `next` there are, or more if they do not fit.
    count: u8,
    /// An edge's ends, or all that have ever ended at a vertex.
    next: [Node; 3],
    /// Its distance from a source at some time. It only tells a search where to look first.
    rank: u32,
}

impl Slot {
    fn glance(&self, rank: u32) -> Glance {
        let shape = self.shape.at(Millis::MAX);
        let since = self.shape.since().saturating_add(HOUR - 1).div_euclid(HOUR).max(i32::MIN.into());
        let is_edge = shape.kind.is_some_and(Kind::is_edge);
        let all = if is_edge { &shape.ends[..] } else { &self.edges };
        Glance {
            since: since.try_into().unwrap_or(i32::MAX),
            conductor: shape.conductor(),
            is_edge,
            count: all.len().try_into().unwrap_or(u8::MAX),
            next: std::array::from_fn(|at| all.get(at).copied().unwrap_or(NOWHERE)),
            rank,
        }
    }
}

#[derive(Debug)]
struct Label {
    id: Arc<str>,
    name: Timeline<Option<Arc<str>>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Shape {
    kind: Option<Kind>,
    is_closed: bool,
    is_in_service: bool,
    ends: [Node; 2],
}

const NOWHERE: Node = Node(u32::MAX);

impl Default for Shape {
    fn default() -> Shape {
        Shape { kind: None, is_closed: true, is_in_service: true, ends: [NOWHERE; 2] }
    }
}

impl Shape {
    /// Its kind, if power can pass it.
    #[inline]
    fn conductor(self) -> Option<Kind> {
        self.kind.filter(|_| self.is_closed && self.is_in_service)
    }
}

impl Network {
    /// Takes in a [`Draft`](crate::Draft).
    pub fn apply(&mut self, time: Millis, covers: Covers, bytes: &[u8]) {
        if covers > Covers::Nothing {
            let known = self.snapshots.entry(time).or_insert(covers);
            *known = covers.max(*known);
        }
        for Revision { entity, cells } in revisions(bytes) {
            match entity {
                Entity::Element(id) => {
                    let node = self.intern(&id);
                    cells.into_iter().for_each(|(cell, until)| self.reshape(node, cell, until));
                    self.refresh(node);
                    self.changes_since_ranking += 1;
                }
                Entity::Meter(meter) => {
                    let cells = cells.into_iter().filter(|(cell, _)| cell.attribute == VERTEX);
                    cells.for_each(|(cell, until)| self.attach(meter.as_str().into(), cell, until));
                }
            }
        }
        if self.changes_since_ranking * STALE_AFTER > self.slots.len() {
            let ranks = self.at(time).distances();
            self.glances.iter_mut().zip(ranks).for_each(|(glance, rank)| glance.rank = rank);
            self.changes_since_ranking = 0;
        }
    }

    fn intern(&mut self, id: &str) -> Node {
        self.node(id).unwrap_or_else(|| {
            let (id, node) = (Arc::<str>::from(id), Node(self.slots.len() as u32));
            let slot = self.slots.push_mut(Slot { shape: Timeline::default(), edges: Box::default() });
            self.glances.push(slot.glance(u32::MAX));
            self.labels.push(Label { id: id.clone(), name: Timeline::default() });
            self.nodes.insert(id, node);
            node
        })
    }

    fn refresh(&mut self, node: Node) {
        let glance = &mut self.glances[node.0 as usize];
        *glance = self.slots[node.0 as usize].glance(glance.rank);
    }

    fn reshape(&mut self, node: Node, Cell { time, attribute, value }: Cell, until: Option<Millis>) {
        let (text, is_on) = (value.as_ref().and_then(Value::as_text), value != Some(Value::Flag(false)));
        let index = node.0 as usize;
        match &*attribute {
            CLOSED => self.slots[index].shape.change(time, until, |shape| shape.is_closed = is_on),
            IN_SERVICE => self.slots[index].shape.change(time, until, |shape| shape.is_in_service = is_on),
            NAME => self.labels[index].name.change(time, until, |name| *name = text.map(Arc::from)),
            KIND => {
                let kind = text.and_then(|kind| kind.parse().ok());
                self.slots[index].shape.change(time, until, |shape| shape.kind = kind);
                if kind == Some(Kind::Source)
                    && let Err(place) = self.sources.binary_search(&node)
                {
                    self.sources.insert(place, node);
                }
            }
            FROM | TO => {
                let (side, end) = (usize::from(attribute == TO), text.map_or(NOWHERE, |id| self.intern(id)));
                self.slots[index].shape.change(time, until, |shape| shape.ends[side] = end);
                if let Some(Slot { edges, .. }) = self.slots.get_mut(end.0 as usize)
                    && let Err(place) = edges.binary_search(&node)
                {
                    let mut more = std::mem::take(edges).into_vec();
                    more.reserve_exact(1);
                    more.insert(place, node);
                    *edges = more.into();
                    self.refresh(end);
                }
            }
            _ => {}
        }
    }

    fn attach(&mut self, meter: Arc<str>, cell: Cell, until: Option<Millis>) {
        let vertex = cell.value.as_ref().and_then(Value::as_text).map(|id| self.intern(id));
        self.meters.entry(meter.clone()).or_default().change(cell.time, until, |place| *place = vertex);
        if let Some(tenants) = vertex.map(|vertex| self.tenants.entry(vertex).or_default())
            && let Err(place) = tenants.binary_search(&meter)
        {
            tenants.insert(place, meter);
        }
    }

    pub fn at(&self, time: Millis) -> Moment<'_> {
        Moment { network: self, time }
    }

    /// Whether or not it exists at any given time.
    pub fn node(&self, id: &str) -> Option<Node> {
        self.nodes.get(id).copied()
    }

    pub fn id(&self, node: Node) -> &Arc<str> {
        &self.labels[node.0 as usize].id
    }

    /// All that there have ever been.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = Node> + use<> {
        (0..self.slots.len() as u32).map(Node)
    }

    /// Whether it has ever had this meter.
    pub fn knows(&self, meter: &str) -> bool {
        self.meters.contains_key(meter)
    }

    pub fn has_meters(&self) -> bool {
        !self.meters.is_empty()
    }

    /// The first snapshot from this time on that covers at least so much.
    pub(crate) fn snapshot_from(&self, time: Millis, least: Covers) -> Option<Millis> {
        self.snapshots.range(time..).find(|(_, covers)| **covers >= least).map(|(time, _)| *time)
    }

    /// Whether the node, one that it may be joined to or a meter of it changes in these times.
    pub fn changes_around(&self, node: Node, times: &Range<Millis>) -> bool {
        let slot = &self.slots[node.0 as usize];
        let mut nodes = slot.edges.iter().copied().chain(slot.shape.at(times.start).ends).chain([node]);
        nodes.any(|node| self.slots.get(node.0 as usize).is_some_and(|slot| slot.shape.changes_in(times)))
            || self.tenants.get(&node).into_iter().flatten().any(|meter| self.meters[meter].changes_in(times))
    }
}

/// A network as of one time. Making one costs nothing.
#[derive(Clone, Copy)]
pub struct Moment<'a> {
    pub network: &'a Network,
    pub time: Millis,
}

impl<'a> Moment<'a> {
    #[inline]
    fn shape(self, node: Node) -> Shape {
        self.network.slots.get(node.0 as usize).map(|slot| slot.shape.at(self.time)).unwrap_or_default()
    }

    /// `None` unless it exists. An edge does so only while both of its vertices do.
    pub fn kind(self, node: Node) -> Option<Kind> {
        let Shape { kind, ends, .. } = self.shape(node);
        let is_vertex = |end: Node| self.shape(end).kind.is_some_and(|kind| !kind.is_edge());
        kind.filter(|kind| !kind.is_edge() || ends.into_iter().all(is_vertex))
    }

    pub fn name(self, node: Node) -> Option<Arc<str>> {
        self.network.labels[node.0 as usize].name.at(self.time)
    }

    /// The element with this id, or why there is none.
    pub fn find(self, id: &str) -> Result<Node, String> {
        let exists = |node: &Node| self.kind(*node).is_some();
        self.network.node(id).filter(exists).ok_or_else(|| {
            let mut named = self.network.nodes().filter(|&node| self.name(node).as_deref() == Some(id));
            match named.find(exists) {
                Some(node) => format!("that is a name; its id is {:?}", self.network.id(node)),
                None => format!("it does not exist at {}", wattmesh_protocol::timestamp(self.time)),
            }
        })
    }

    /// Those that end at the vertex, whether or not they conduct.
    pub fn edges(self, vertex: Node) -> impl Iterator<Item = Node> {
        let ends_here =
            move |edge: &Node| self.kind(*edge).is_some() && self.shape(*edge).ends.contains(&vertex);
        self.network.slots[vertex.0 as usize].edges.iter().copied().filter(ends_here)
    }

    pub(crate) fn ends(self, edge: Node) -> [Node; 2] {
        self.shape(edge).ends
    }

    /// Whether or not they conduct.
    pub(crate) fn sources(self) -> impl Iterator<Item = Node> {
        self.network.sources.iter().copied().filter(move |&node| self.kind(node) == Some(Kind::Source))
    }

    pub fn meters(self, vertex: Node) -> impl Iterator<Item = &'a Arc<str>> {
        let tenants = self.network.tenants.get(&vertex).into_iter().flatten();
        tenants.filter(move |meter| self.network.meters[*meter].at(self.time) == Some(vertex))
    }

    /// The meter's vertex.
    pub fn place(self, meter: &str) -> Option<Node> {
        let vertex = self.network.meters.get(meter)?.at(self.time)?;
        self.kind(vertex).filter(|kind| !kind.is_edge()).map(|_| vertex)
    }

    /// Whether it exists, is closed and is in service.
    pub fn conducts(self, node: Node) -> bool {
        self.shape(node).conductor().is_some()
    }

    pub(crate) fn is_source(self, node: Node) -> bool {
        self.shape(node).conductor() == Some(Kind::Source)
    }

    #[inline]
    pub(crate) fn rank(self, node: Node) -> u32 {
        self.network.glances[node.0 as usize].rank
    }

    /// Shows `visit` each neighbour that conducts, with its kind.
    #[inline]
    pub(crate) fn step(self, node: Node, mut visit: impl FnMut(Node, Kind)) {
        let slow;
        let (is_edge, all) = match self.glance(node) {
            Some(Glance { is_edge, count, next, .. }) if let Some(all) = next.get(..usize::from(*count)) => {
                (*is_edge, all)
            }
            _ => {
                slow = self.shape(node);
                let is_edge = slow.kind.is_some_and(Kind::is_edge);
                (is_edge, if is_edge { &slow.ends[..] } else { &self.network.slots[node.0 as usize].edges })
            }
        };
        for &next in all {
            let (conductor, ends) = match self.glance(next) {
                Some(&Glance { conductor, next: [from, to, _], .. }) => (conductor, [from, to]),
                None => (self.shape(next).conductor(), self.shape(next).ends),
            };
            if let Some(kind) = conductor
                && kind.is_edge() != is_edge
                && (is_edge || ends.contains(&node))
            {
                visit(next, kind);
            }
        }
    }

    #[inline]
    fn glance(self, node: Node) -> Option<&'a Glance> {
        self.network
            .glances
            .get(node.0 as usize)
            .filter(|glance| Millis::from(glance.since) * HOUR <= self.time)
    }

    /// By node: the steps from the nearest source, or `u32::MAX`.
    fn distances(self) -> Vec<u32> {
        let mut distances = vec![u32::MAX; self.network.slots.len()];
        let mut found: Vec<_> =
            self.network.sources.iter().copied().filter(|&one| self.is_source(one)).collect();
        found.iter().for_each(|source| distances[source.0 as usize] = 0);
        let mut done = 0;
        while let Some(&node) = found.get(done) {
            let distance = distances[node.0 as usize] + 1;
            self.step(node, |next, _| {
                if distances[next.0 as usize] == u32::MAX {
                    distances[next.0 as usize] = distance;
                    found.push(next);
                }
            });
            done += 1;
        }
        distances
    }

    /// Tells of any node whether it conducts and is joined to a source. It visits the whole grid once.
    pub fn energised(self) -> impl Fn(Node) -> bool + use<> {
        let distances = self.distances();
        move |node| distances.get(node.0 as usize).is_some_and(|&distance| distance != u32::MAX)
    }
}

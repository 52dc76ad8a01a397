//! Works out the cells that a snapshot or an edit changes.
//!
//! A grid at any time is what its versions give when applied in order of time, whatever the order of their arrival.
//! A snapshot is stored only where it differs from what came before it. So when an earlier version arrives after it,
//! each cell that this changes gets its old value back at the snapshot's time. The same goes for a deletion.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wattmesh_protocol::Millis;

use crate::attribute::{KIND, VERTEX};
use crate::cells::DELETED;
use crate::model::{check_attribute, check_name, check_vertex};
use crate::view::{Change, Difference};
use crate::{
    Attributes, Cell, Cells, Edit, Element, Entity, Flaw, History, Moment, Place, Refusal, Snapshot, Value,
};

/// What a version says all there is to say about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Covers {
    /// It is an edit.
    Nothing,
    Elements,
    ElementsAndMeters,
}

/// Of elements and meters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Counts {
    pub added: u64,
    pub changed: u64,
    pub removed: u64,
}

/// What one version does to one entity. Each cell comes with the time of the next of its attribute.
#[derive(Debug, Serialize, Deserialize)]
pub struct Revision {
    pub entity: Entity,
    pub cells: Vec<(Cell, Option<Millis>)>,
}

/// Reads a [`Draft`]'s bytes.
pub fn revisions(mut bytes: &[u8]) -> impl Iterator<Item = Revision> {
    std::iter::from_fn(move || {
        let revision;
        (revision, bytes) = postcard::take_from_bytes(bytes).ok()?;
        Some(revision)
    })
}

pub enum Content {
    Snapshot(Snapshot),
    Edit(Edit),
}

/// A version that is yet to be stored.
pub struct Draft {
    pub time: Millis,
    pub covers: Covers,
    /// Its [`revisions`].
    pub bytes: Vec<u8>,
    pub counts: Counts,
    /// The first [`Draft::LISTED`].
    pub differences: Vec<Difference>,
    pub attaches_meters: bool,
    /// The next snapshot of the elements, and of the meters.
    fences: [Option<Millis>; 2],
    /// A snapshot of the same time covers as much.
    is_covered: bool,
}

/// One entity while it is revised.
struct Entry {
    history: History,
    before: Attributes,
    cells: Vec<(Cell, Option<Millis>)>,
    /// When a snapshot or a deletion next says all about it.
    fence: Option<Millis>,
    time: Millis,
}

impl Draft {
    pub const LISTED: usize = 10_000;

    /// `grid` is the network of these cells, at the time of the new version.
    pub fn new(content: Content, grid: Moment<'_>, cells: &impl Cells) -> Result<Draft, Refusal> {
        let covers = match &content {
            Content::Edit(_) => Covers::Nothing,
            Content::Snapshot(Snapshot { meters: None, .. }) => Covers::Elements,
            Content::Snapshot(_) => Covers::ElementsAndMeters,
        };
        let (time, network) = (grid.time, grid.network);
        let mut draft = Draft {
            time,
            covers,
            bytes: Vec::new(),
            counts: Counts::default(),
            differences: Vec::new(),
            attaches_meters: false,
            fences: [Covers::Elements, Covers::ElementsAndMeters]
                .map(|least| network.snapshot_from(time + 1, least)),
            is_covered: covers == Covers::Nothing || network.snapshot_from(time, covers) == Some(time),
        };
        match content {
            Content::Snapshot(snapshot) => draft.import(snapshot, cells)?,
            Content::Edit(edit) => draft.edit(edit, grid, cells)?,
        }
        Ok(draft)
    }

    /// Whether storing it would change nothing, whatever comes later.
    pub fn is_void(&self) -> bool {
        self.bytes.is_empty() && self.is_covered
    }

    fn import(&mut self, snapshot: Snapshot, cells: &impl Cells) -> Result<(), Refusal> {
        snapshot.check()?;
        let Snapshot { vertices, edges, meters } = snapshot;
        let elements = vertices.into_iter().chain(edges).map(Element::flatten);
        let meters = meters.into_iter().flatten().map(|(meter, vertex)| {
            (Entity::Meter(meter), Attributes::from([(VERTEX.into(), Value::Text(vertex))]))
        });
        let (entities, wanted): (Vec<_>, Vec<_>) =
            elements.map(|(id, attributes)| (Entity::Element(id), attributes)).chain(meters).unzip();
        let mut wanted: Vec<_> = wanted.into_iter().map(Some).collect();
        let places: HashMap<_, _> = entities.iter().zip(0..).collect();
        for known in cells.histories() {
            let (entity, history) = known?;
            if matches!(entity, Entity::Element(_)) || self.covers == Covers::ElementsAndMeters {
                let wanted = places.get(&entity).and_then(|&place: &usize| wanted[place].take());
                self.replace(entity, history, wanted.unwrap_or_default());
            }
        }
        // In the snapshot's own order, which tends to keep neighbours together in memory.
        for (entity, wanted) in entities.into_iter().zip(wanted) {
            wanted.into_iter().for_each(|wanted| self.replace(entity.clone(), History::default(), wanted));
        }
        Ok(())
    }

    fn replace(&mut self, entity: Entity, history: History, wanted: Attributes) {
        let mut entry = self.open(&entity, history);
        if entry.before != wanted {
            entry.become_like(&wanted);
            self.close(entity, entry, &wanted);
        }
    }

    fn edit(&mut self, edit: Edit, grid: Moment<'_>, cells: &impl Cells) -> Result<(), Refusal> {
        let flaw = |id: &str, cause| Flaw::new(Place::Element, id, cause);
        let mut deleted = BTreeSet::new();
        for id in &edit.delete {
            let node = grid.find(id).map_err(|cause| flaw(id, cause))?;
            let elements = grid.edges(node).chain([node]).map(|node| grid.network.id(node));
            deleted.extend(elements.map(|id| Entity::Element(id.to_string())));
            deleted.extend(grid.meters(node).map(|meter| Entity::Meter(meter.to_string())));
        }
        let mut statements = BTreeMap::new();
        for (id, attributes) in edit.put {
            let mut checks = attributes.iter().map(|(name, value)| check_attribute(name, value.as_ref()));
            checks
                .try_for_each(|check| check)
                .and(check_name("id", &id))
                .map_err(|cause| flaw(&id, cause))?;
            statements.insert(Entity::Element(id), attributes);
        }
        for (meter, vertex) in edit.attach {
            check_name("name", &meter).map_err(|cause| Flaw::new(Place::Meter, &meter, cause))?;
            statements.insert(Entity::Meter(meter), [(VERTEX.into(), vertex.map(Value::Text))].into());
        }

        let mut outcome = BTreeMap::new();
        for entity in statements.keys().chain(&deleted).collect::<BTreeSet<_>>() {
            let mut entry = self.open(entity, cells.history(entity)?);
            if deleted.contains(entity) {
                entry.become_like(&Attributes::new());
                entry.write(DELETED, None);
            }
            // Even a value that it has already is written, so that it holds against what arrives later.
            statements
                .get(entity)
                .into_iter()
                .flatten()
                .for_each(|(name, value)| entry.write(name, value.clone()));
            let after = entry.history.at(self.time);
            self.close(entity.clone(), entry, &after);
            outcome.insert(entity, after);
        }

        let kind = |id: &str| match outcome.get(&Entity::Element(id.into())) {
            Some(attributes) => attributes.get(KIND)?.as_text()?.parse().ok(),
            None => grid.kind(grid.network.node(id)?),
        };
        let check_element = |id: &String, after: &Attributes| {
            let Some(element) = Element::unflatten(id.clone(), after.clone()) else {
                return grid.find(id).and(Err("it needs a `kind`".into()));
            };
            let was_edge = grid.network.node(id).and_then(|node| grid.kind(node)).map(crate::Kind::is_edge);
            if was_edge == Some(!element.kind.is_edge()) && !deleted.contains(&Entity::Element(id.clone())) {
                return Err("a vertex cannot become an edge, nor the reverse; delete it first".into());
            }
            element.check().and(element.ends().try_for_each(|end| check_vertex(end, kind(end))))
        };
        for entity in statements.keys() {
            match (entity, &outcome[entity]) {
                (Entity::Element(id), after) => check_element(id, after).map_err(|cause| flaw(id, cause))?,
                (Entity::Meter(meter), after) => (after.get(VERTEX).and_then(Value::as_text))
                    .map_or(Ok(()), |vertex| check_vertex(vertex, kind(vertex)))
                    .map_err(|cause| Flaw::new(Place::Meter, meter, cause))?,
            }
        }
        Ok(())
    }

    fn open(&self, entity: &Entity, history: History) -> Entry {
        let snapshot = self.fences[usize::from(matches!(entity, Entity::Meter(_)))];
        let fence = snapshot.into_iter().chain(history.next(DELETED, self.time)).min();
        Entry { before: history.at(self.time), history, cells: Vec::new(), fence, time: self.time }
    }

    fn close(&mut self, entity: Entity, Entry { before, cells, .. }: Entry, after: &Attributes) {
        if let Some(change) = Change::of(&entity, &before, after) {
            *match change {
                Change::Added => &mut self.counts.added,
                Change::Changed => &mut self.counts.changed,
                Change::Removed => &mut self.counts.removed,
            } += 1;
            if self.differences.len() < Draft::LISTED {
                self.differences.extend(Difference::of(&entity, &before, after));
            }
        }
        if !cells.is_empty() {
            self.attaches_meters |= matches!(entity, Entity::Meter(_));
            postcard::to_io(&Revision { entity, cells }, &mut self.bytes)
                .expect("writing to memory cannot fail");
        }
    }
}

impl Entry {
    fn become_like(&mut self, wanted: &Attributes) {
        let gone =
            self.before.keys().filter(|name| !wanted.contains_key(*name)).map(|name| (name.clone(), None));
        let new = wanted.iter().filter(|(name, value)| self.before.get(*name) != Some(value));
        let changes: Vec<_> =
            gone.chain(new.map(|(name, value)| (name.clone(), Some(value.clone())))).collect();
        changes.into_iter().for_each(|(name, value)| self.write(&name, value));
    }

    fn write(&mut self, attribute: &str, value: Option<Value>) {
        let (time, current) = (self.time, self.history.current(attribute, self.time));
        let old = current.and_then(|cell| cell.value.clone());
        if old == value && current.is_some_and(|cell| cell.time == time) {
            return;
        }
        let next = self.history.next(attribute, time);
        if let Some(fence) = self.fence.filter(|&fence| old != value && next.is_none_or(|next| next > fence))
        {
            self.add(Cell { time: fence, attribute: attribute.into(), value: old });
        }
        self.add(Cell { time, attribute: attribute.into(), value });
    }

    fn add(&mut self, cell: Cell) {
        self.cells.push((cell.clone(), self.history.next(&cell.attribute, cell.time)));
        self.history.insert(cell);
    }
}

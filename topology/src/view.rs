//! What users read of a grid: its state at a time, what differs between two, and an entity's past.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wattmesh_protocol::json::Time;
use wattmesh_protocol::{Millis, timestamp};

use crate::attribute::{KIND, VERTEX};
use crate::{Attributes, Cells, Element, Entity, History, Moment, Snapshot, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Added,
    Changed,
    Removed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Difference {
    #[serde(flatten)]
    pub entity: Entity,
    pub change: Change,
    /// Those that differ, with `kind`, `name`, `from` and `to` among them.
    pub attributes: BTreeMap<String, Values>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Values {
    pub before: Option<Value>,
    pub after: Option<Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Dated {
    #[schemars(with = "Time")]
    pub time: Timestamp,
    #[serde(flatten)]
    pub difference: Difference,
}

impl Change {
    pub(crate) fn of(entity: &Entity, before: &Attributes, after: &Attributes) -> Option<Change> {
        let essence = if matches!(entity, Entity::Meter(_)) { VERTEX } else { KIND };
        match (before.contains_key(essence), after.contains_key(essence)) {
            (false, true) => Some(Change::Added),
            (true, false) => Some(Change::Removed),
            (exists, _) => (exists && before != after).then_some(Change::Changed),
        }
    }
}

impl Difference {
    pub(crate) fn of(entity: &Entity, before: &Attributes, after: &Attributes) -> Option<Difference> {
        let change = Change::of(entity, before, after)?;
        let values = |name: &String| Values {
            before: before.get(name).filter(|_| change != Change::Added).cloned(),
            after: after.get(name).filter(|_| change != Change::Removed).cloned(),
        };
        let attributes = before.keys().chain(after.keys()).map(|name| (name.clone(), values(name)));
        let attributes = attributes.filter(|(_, values)| values.before != values.after).collect();
        Some(Difference { entity: entity.clone(), change, attributes })
    }
}

/// The whole grid, in order of id.
pub fn show(grid: Moment<'_>, cells: &impl Cells) -> io::Result<Snapshot> {
    gather(grid, cells.histories(), grid.energised())
}

/// Those of the elements that exist, with their meters.
pub fn get(grid: Moment<'_>, cells: &impl Cells, ids: &BTreeSet<String>) -> io::Result<Snapshot> {
    let nodes = ids.iter().filter_map(|id| grid.network.node(id));
    let mut tracer = crate::Tracer::default();
    let energised: BTreeSet<_> = nodes.filter(|&node| tracer.is_energised(grid, node)).collect();
    let entities = ids.iter().cloned().map(Entity::Element);
    let histories = entities.map(|entity| cells.history(&entity).map(|history| (entity, history)));
    gather(grid, histories, |node| energised.contains(&node))
}

fn gather(
    grid: Moment<'_>,
    histories: impl Iterator<Item = io::Result<(Entity, History)>>,
    is_energised: impl Fn(crate::Node) -> bool,
) -> io::Result<Snapshot> {
    let (mut snapshot, mut meters) = (Snapshot::default(), BTreeMap::new());
    for known in histories {
        if let (Entity::Element(id), history) = known?
            && let Some(node) = grid.network.node(&id).filter(|&node| grid.kind(node).is_some())
            && let Some(mut element) = Element::unflatten(id, history.at(grid.time))
        {
            element.energised = Some(is_energised(node));
            if element.kind.is_edge() {
                snapshot.edges.push(element);
            } else {
                meters.extend(grid.meters(node).map(|meter| (meter.to_string(), element.id.clone())));
                snapshot.vertices.push(Element { from: None, to: None, ..element });
            }
        }
    }
    Ok(Snapshot { meters: Some(meters), ..snapshot })
}

pub fn diff(cells: &impl Cells, from: Millis, to: Millis) -> io::Result<Vec<Difference>> {
    let differences = cells.histories().map(|known| {
        let (entity, history) = known?;
        let may_differ = history.0.iter().any(|cell| (cell.time <= from) != (cell.time <= to));
        Ok(may_differ.then(|| Difference::of(&entity, &history.at(from), &history.at(to))).flatten())
    });
    differences.filter_map(Result::transpose).collect()
}

/// Each time at which the entity changed, oldest first.
pub fn history(cells: &impl Cells, entity: &Entity) -> io::Result<Vec<Dated>> {
    let (history, mut state) = (cells.history(entity)?, Attributes::new());
    let steps = history.0.chunk_by(|a, b| a.time == b.time).filter_map(|cells| {
        let before = state.clone();
        cells.iter().for_each(|cell| cell.apply(&mut state));
        Some(Dated { time: timestamp(cells[0].time), difference: Difference::of(entity, &before, &state)? })
    });
    Ok(steps.collect())
}

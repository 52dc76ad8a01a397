//! The form that a grid is stored in: (entity, attribute, time) gives a value, which holds until the next.

use std::io;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wattmesh_protocol::Millis;

use crate::{Attributes, Value};

/// The attribute of a cell that only marks an entity's deletion. No other can have this name.
pub(crate) const DELETED: &str = "";

/// In JSON it is the field `id` or `meter`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Entity {
    #[serde(rename = "id")]
    Element(String),
    #[serde(rename = "meter")]
    Meter(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cell {
    pub time: Millis,
    pub attribute: String,
    pub value: Option<Value>,
}

/// One entity's cells, in order of time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct History(pub Vec<Cell>);

/// Whatever keeps the cells of one grid.
pub trait Cells {
    fn history(&self, entity: &Entity) -> io::Result<History>;

    /// All of them, in order of entity.
    fn histories(&self) -> impl Iterator<Item = io::Result<(Entity, History)>>;
}

impl History {
    fn split(&self, time: Millis) -> (&[Cell], &[Cell]) {
        self.0.split_at(self.0.partition_point(|cell| cell.time <= time))
    }

    pub fn at(&self, time: Millis) -> Attributes {
        let mut attributes = Attributes::new();
        self.split(time).0.iter().for_each(|cell| cell.apply(&mut attributes));
        attributes
    }

    /// The cell that holds at this time.
    pub(crate) fn current(&self, attribute: &str, time: Millis) -> Option<&Cell> {
        self.split(time).0.iter().rfind(|cell| cell.attribute == attribute)
    }

    /// The time of the first cell after this one.
    pub(crate) fn next(&self, attribute: &str, time: Millis) -> Option<Millis> {
        self.split(time).1.iter().find(|cell| cell.attribute == attribute).map(|cell| cell.time)
    }

    /// It replaces a cell of the same attribute and time.
    pub fn insert(&mut self, cell: Cell) {
        let end = self.split(cell.time).0.len();
        let mut peers = self.0[..end].iter_mut().rev().take_while(|peer| peer.time == cell.time);
        match peers.find(|peer| peer.attribute == cell.attribute) {
            Some(peer) => *peer = cell,
            None => self.0.insert(end, cell),
        }
    }
}

impl Cell {
    pub(crate) fn apply(&self, attributes: &mut Attributes) {
        match &self.value {
            Some(value) => attributes.insert(self.attribute.clone(), value.clone()),
            None => attributes.remove(&self.attribute),
        };
    }
}

//! What an import has to tell of its input.

use std::fmt;
use std::sync::Arc;

use serde::{Serialize, Serializer};

/// Where a row came from.
#[derive(Clone, Debug)]
pub struct Origin {
    /// Such as `line.csv, line` or `net.json, table bus, row`.
    pub place: Arc<str>,
    pub row: u64,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.place, self.row)
    }
}

impl Serialize for Origin {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Duplicate,
    Filled,
    /// It is missing, and nothing says what it should be.
    Unfilled,
    Implausible,
}

#[derive(Debug, Serialize)]
pub struct Repair {
    pub action: Action,
    pub origin: Origin,
    /// Of the element or the meter.
    pub id: String,
    pub what: String,
}

impl fmt::Display for Repair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {:?}: {}", self.origin, self.id, self.what)
    }
}

#[derive(Debug, Default, Serialize)]
pub struct Report {
    /// How the input was understood, and what of it was left out.
    pub notes: Vec<String>,
    pub repairs: Vec<Repair>,
}

impl Report {
    pub(crate) fn note(&mut self, note: String) {
        self.notes.push(note);
    }

    pub(crate) fn add(&mut self, action: Action, origin: &Origin, id: &str, what: String) {
        self.repairs.push(Repair { action, origin: origin.clone(), id: id.into(), what });
    }

    pub fn count(&self, action: Action) -> usize {
        self.repairs.iter().filter(|repair| repair.action == action).count()
    }
}

//! What is stored about each file. These types are written with postcard, so their fields are frozen.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use wattmesh_formats::State;
use wattmesh_protocol::Millis;

use super::identity::{Fingerprint, Identity};
use super::whole::Whole;

/// Rises in the order that files are found.
pub(super) type FileId = u64;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Bookmark {
    /// Where the file was first found, which gives it its source and its meter's name.
    pub origin: PathBuf,
    /// Where it was last seen.
    pub path: PathBuf,
    pub identity: Identity,
    /// Its modification time when it was last read.
    pub modified: Millis,
    pub fingerprint: Fingerprint,
    pub state: State,
    /// If it is read as a whole, `state` stays where that began.
    pub whole: Option<Whole>,
    /// Another file has its content and more, so its half-written last line is that one's to give.
    pub is_superseded: bool,
    pub gone_since: Option<Millis>,
}

/// How far each file has been read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bookmarks(pub(super) BTreeMap<FileId, Bookmark>);

impl Bookmarks {
    pub fn apply(&mut self, moves: Moves) {
        for (id, mark) in moves.0 {
            match mark {
                Some(mark) => self.0.insert(id, mark),
                None => self.0.remove(&id),
            };
        }
    }
}

/// Changes to [`Bookmarks`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Moves(pub(super) BTreeMap<FileId, Option<Bookmark>>);

impl Moves {
    pub fn append(&mut self, later: Moves) {
        self.0.extend(later.0);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

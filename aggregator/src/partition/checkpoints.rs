//! A partition's checkpoint, and the one before it. The log is trimmed, so it alone could not replace a damaged one.

use std::collections::VecDeque;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use wattmesh_node::disk::{Cursor, snapshot};

use super::bulletin::Ends;
use super::damage::Stretches;
use super::state::State;
use crate::home::assembly::Part;

const VERSION: u8 = 1;

/// It is saved with its state borrowed.
#[derive(Default, Serialize, Deserialize)]
pub struct Checkpoint<S = State> {
    pub ends: Ends,
    pub state: S,
    pub damage: Stretches,
    pub next_part: u64,
    pub unheard: VecDeque<Part>,
}

pub struct Checkpoints {
    files: [PathBuf; 2],
    /// The ends of the log that they are as of, the newer first.
    places: [Cursor; 2],
    /// How much log lies between two, at least, and the offset at which the next is due.
    spacing: u64,
    due: u64,
}

impl Checkpoints {
    pub fn load(folder: &Path, spacing: u64) -> Result<(Checkpoints, Checkpoint)> {
        let files = ["checkpoint", "checkpoint.old"].map(|name| folder.join(name));
        let mut found = snapshot::load(&files[0], VERSION)?;
        if found.is_none() {
            // A damaged one must not take the older one's place at the next save.
            _ = fs::remove_file(&files[0]);
            found = snapshot::load(&files[1], VERSION)?;
        }
        let (places, content): ([Cursor; 2], Checkpoint) = found.unwrap_or_default();
        Ok((Checkpoints { files, places, spacing, due: places[0].offset + spacing }, content))
    }

    pub fn is_due(&self, end: Cursor) -> bool {
        end.offset >= self.due
    }

    /// A start may have to replay the log from here.
    pub fn oldest(&self) -> Cursor {
        self.places[1]
    }

    /// Returns its size.
    pub fn save(&mut self, content: Checkpoint<&State>) -> Result<u64> {
        let ([newer, older], end) = (&self.files, content.ends.readings);
        match fs::rename(newer, older) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            moved => moved.with_context(|| format!("cannot write {}", older.display()))?,
        }
        self.places = [end, self.places[0]];
        let size = snapshot::save(newer, VERSION, &(self.places, content))?;
        // A large state is saved less often, so that checkpoints never outweigh the log.
        self.due = end.offset + self.spacing.max(size);
        Ok(size)
    }
}

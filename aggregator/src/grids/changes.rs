//! Imports and edits.

use std::sync::Arc;

use anyhow::{Result, ensure};
use axum::body::Bytes;
use log::warn;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use wattmesh_node::clock;
use wattmesh_protocol::{Millis, timestamp};
use wattmesh_topology::{Content, Draft, Network, Refusal};

use super::index::Index;
use super::shelf::{Deposit, Header};
use super::{Objection, Reply, Verdict, tallies};
use crate::api::topology::Outcome;
use crate::hub::Hub;
use crate::partition::Partition;
use crate::partition::command::Command;

#[derive(Serialize, Deserialize)]
pub struct Proposal {
    /// A snapshot, or else an edit.
    pub is_snapshot: bool,
    pub json: Bytes,
    pub is_dry_run: bool,
    pub by: String,
}

impl Proposal {
    /// It blocks.
    pub(super) fn carry_out(
        self,
        hub: &Arc<Hub>,
        home: &Partition,
        grid: Arc<str>,
        time: Millis,
        index: &mut Index,
    ) -> Result<Verdict> {
        let Proposal { is_snapshot, json, is_dry_run, by } = self;
        let parsed = match is_snapshot {
            true => serde_json::from_slice(&json).map(Content::Snapshot),
            false => serde_json::from_slice(&json).map(Content::Edit),
        };
        drop(json);
        let content = match parsed {
            Ok(content) => content,
            Err(cause) => return Ok(Err(Objection::Unfit(cause.to_string()))),
        };
        let shared = &home.board.atlas;
        let (atlas, empty) = (shared.read(), Network::default());
        index.catch_up(&atlas.versions)?;
        let network = atlas.grids.get(&grid).unwrap_or(&empty);
        let draft = match Draft::new(content, network.at(time), &index.table(&grid)) {
            Ok(draft) => draft,
            Err(Refusal::Flaw(flaw)) => return Ok(Err(Objection::Unfit(flaw.to_string()))),
            Err(Refusal::Storage(error)) => return Err(error.into()),
        };
        let tag = (atlas.last_number + 1, fastrand::u64(..));
        drop(atlas);

        let version = (!is_dry_run && !draft.is_void()).then_some(tag.0);
        let Draft { covers, counts, bytes, differences, attaches_meters, .. } = draft;
        if version.is_some() {
            if attaches_meters && !shared.read().has_meters() {
                Handle::current().block_on(tallies::start(hub))?;
            }
            let (grid, recorded) = (grid.clone(), clock::wall());
            let header = Header { tag, grid, time, covers, counts, bytes: bytes.len(), recorded, by };
            for deposit in Deposit::all(header, &bytes) {
                let propose = home.ask(|writer| writer.propose(vec![Command::Grid(deposit)]));
                Handle::current().block_on(propose)?;
            }
            let atlas = shared.read();
            let is_stored = atlas.versions.iter().rev().any(|(header, _)| header.tag == tag);
            ensure!(is_stored, "another change to a grid came first; try again");
            index.catch_up(&atlas.versions).unwrap_or_else(|error| warn!("{error:#}"));
        }
        let differences = if is_dry_run { differences } else { Vec::new() };
        Reply::of(&Outcome { grid, at: timestamp(time), version, counts, differences }).map(Ok)
    }
}

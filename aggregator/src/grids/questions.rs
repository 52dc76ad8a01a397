//! The calls that read a grid.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Millis, timestamp};
use wattmesh_topology::{DEFAULT_GRID, Entity, Moment, Network, Node, Tracer, geojson, view};

use super::index::Index;
use super::shelf::{Atlas, Header};
use super::{Objection, Reply, Verdict};
use crate::api::topology::{Direction, Energised, GridSummary, Stop, Version};

/// What the index answers.
#[derive(Serialize, Deserialize)]
pub enum Question {
    Show { ids: Option<BTreeSet<String>>, is_geojson: bool },
    Diff { from: Millis },
    History(Entity),
}

/// What memory answers.
#[derive(Serialize, Deserialize)]
pub enum Trail {
    Grids,
    Versions,
    Energised,
    Trace(String, Direction),
}

/// The default grid is there from the start.
fn find<'a>(atlas: &'a Atlas, grid: &str, empty: &'a Network) -> Result<&'a Network, Objection> {
    let network = atlas.grids.get(grid).or((grid == DEFAULT_GRID).then_some(empty));
    network.ok_or_else(|| Objection::Unknown(format!("there is no grid named {grid}")))
}

impl Question {
    pub(super) fn answer(
        self,
        atlas: &Atlas,
        grid: &str,
        time: Millis,
        index: &mut Index,
    ) -> Result<Verdict> {
        index.catch_up(&atlas.versions)?;
        let (cells, empty) = (index.table(grid), Network::default());
        let grid = match find(atlas, grid, &empty) {
            Ok(network) => network.at(time),
            Err(objection) => return Ok(Err(objection)),
        };
        match self {
            Question::Show { ids, is_geojson } => {
                let shown =
                    ids.map_or_else(|| view::show(grid, &cells), |ids| view::get(grid, &cells, &ids))?;
                if is_geojson { Reply::of(&geojson(&shown)) } else { Reply::of(&shown) }
            }
            Question::Diff { from } => Reply::of(&view::diff(&cells, from, time)?),
            Question::History(entity) => match view::history(&cells, &entity)? {
                past if past.is_empty() => {
                    return Ok(Err(Objection::Unknown("the grid has never had it".into())));
                }
                past => Reply::of(&past),
            },
        }
        .map(Ok)
    }
}

impl Trail {
    pub(super) fn follow(
        self,
        atlas: &Atlas,
        name: &str,
        time: Millis,
        tracer: &mut Tracer,
    ) -> Result<Verdict> {
        let empty = Network::default();
        let grid = match find(atlas, name, &empty) {
            Ok(network) => network.at(time),
            Err(objection) => return Ok(Err(objection)),
        };
        match self {
            Trail::Grids => Reply::of(&Vec::from_iter(atlas.grids.keys().map(|name| summary(atlas, name)))),
            Trail::Versions => Reply::of(&Vec::from_iter(headers(atlas, name).map(Version::from))),
            Trail::Energised => Reply::of(&energised(grid)),
            Trail::Trace(id, direction) => match grid.find(&id) {
                Ok(node) => trace(grid, node, direction, tracer),
                Err(cause) => return Ok(Err(Objection::Unknown(format!("element {id:?}: {cause}")))),
            },
        }
        .map(Ok)
    }
}

fn headers<'a>(atlas: &'a Atlas, grid: &'a str) -> impl Iterator<Item = &'a Header> + Clone {
    atlas.versions.iter().map(|(header, _)| header).filter(move |header| *header.grid == *grid)
}

fn summary(atlas: &Atlas, name: &Arc<str>) -> GridSummary {
    let times = headers(atlas, name).map(|header| header.time);
    let [first, last] =
        [times.clone().min(), times.clone().max()].map(|time| timestamp(time.unwrap_or_default()));
    GridSummary { name: name.clone(), versions: times.count(), first, last }
}

impl From<&Header> for Version {
    fn from(header: &Header) -> Version {
        let Header { tag: (number, _), time, covers, counts, bytes, recorded, by, .. } = header.clone();
        Version { number, at: timestamp(time), covers, counts, bytes, recorded: timestamp(recorded), by }
    }
}

fn energised(grid: Moment<'_>) -> Energised {
    let (is_energised, mut answer) = (grid.energised(), Energised::default());
    for node in grid.network.nodes().filter(|&node| grid.kind(node).is_some()) {
        let list = if is_energised(node) { &mut answer.energised } else { &mut answer.dark };
        list.push(grid.network.id(node).clone());
    }
    answer.energised.sort_unstable();
    answer.dark.sort_unstable();
    answer
}

fn trace(grid: Moment<'_>, from: Node, direction: Direction, tracer: &mut Tracer) -> Result<Reply> {
    let started = Instant::now();
    let nodes = match direction {
        Direction::Downstream => tracer.downstream(grid, from).nodes,
        Direction::Upstream => &tracer.upstream(grid, from),
    };
    let search = Some(started.elapsed());
    let stops = nodes.iter().filter_map(|&node| {
        let (id, meters) = (grid.network.id(node).clone(), grid.meters(node).cloned().collect());
        Some(Stop { id, kind: grid.kind(node)?, name: grid.name(node), meters })
    });
    Ok(Reply { search, ..Reply::of(&Vec::from_iter(stops))? })
}

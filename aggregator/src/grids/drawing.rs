//! The call that gives all that the console draws of a grid.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;
use wattmesh_protocol::{Alert, AlertId, AlertKind, Millis, Scope};
use wattmesh_topology::picture::Picture;
use wattmesh_topology::{Attributes, Cells, DEFAULT_GRID, Entity, Moment, Tracer};

use super::Workshop;
use super::index::Index;
use super::shelf::Atlas;
use crate::hub::{Call, Hub};
use crate::partition::Partition;
use crate::partition::alert_index::{AlertIndex, AlertSearch};

/// Alerts are looked up for this many of the meters that are drawn.
const MAX_METERS: usize = 3000;
const MAX_EVENTS: usize = 200;

#[derive(Serialize, Deserialize)]
pub struct DrawGrid {
    /// Without it, the default grid or else the first.
    pub grid: Option<Arc<str>>,
    pub time: Millis,
    /// An element's id or a meter.
    pub wanted: Option<String>,
    /// That of the slider.
    pub span: Range<Millis>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Drawing {
    pub grids: Vec<Arc<str>>,
    /// `None` if there is no such grid.
    pub grid: Option<Arc<str>>,
    pub picture: Picture,
    /// The element that was wanted, if it exists then.
    pub chosen: Option<(Arc<str>, Attributes)>,
    /// Those that fire at the time, and the elements that an outage among them has cut off.
    pub alerts: Vec<Alert>,
    pub cut_off: BTreeSet<Arc<str>>,
    /// The latest versions in the span, and the grid's own alerts.
    pub versions: Vec<Millis>,
    pub events: Vec<Alert>,
    /// The times of the first version, the last one before the time, and the next.
    pub first: Option<Millis>,
    pub earlier: Option<Millis>,
    pub later: Option<Millis>,
}

impl Call for DrawGrid {
    const NAME: &'static str = "draw-grid";
    type Reply = Drawing;

    async fn serve(self, hub: &Arc<Hub>, home: &Partition) -> Result<Drawing> {
        let (Workshop { index, tracer }, atlas) = (&*hub.grids, home.board.atlas.clone());
        let alerts = home.index().await?;
        let (mut index, mut tracer) = (index.clone().lock_owned().await, tracer.clone().lock_owned().await);
        spawn_blocking(move || self.draw(&atlas.read(), &mut index, &mut tracer, &alerts)).await?
    }
}

impl DrawGrid {
    fn draw(
        self,
        atlas: &Atlas,
        index: &mut Index,
        tracer: &mut Tracer,
        alerts: &AlertIndex,
    ) -> Result<Drawing> {
        let (DrawGrid { grid, time, wanted, span }, grids) = (self, atlas.grids.keys().cloned().collect());
        let found = match &grid {
            Some(name) => atlas.grids.get_key_value(name),
            None => atlas.grids.get_key_value(DEFAULT_GRID).or(atlas.grids.first_key_value()),
        };
        let Some((name, network)) = found else { return Ok(Drawing { grids, ..Drawing::default() }) };
        index.catch_up(&atlas.versions)?;
        let (grid, cells) = (network.at(time), index.table(name));
        let find = |id: &str| network.node(id).filter(|&node| grid.kind(node).is_some());
        let wanted = wanted.and_then(|wanted| find(&wanted).or(grid.place(&wanted)));
        let describe = |node| {
            let id = network.id(node).clone();
            cells.history(&Entity::Element(id.to_string())).map(|history| (id, history.at(time)))
        };
        let picture = Picture::of(grid, &cells, wanted, tracer)?;
        let meters = picture.vertices.iter().flat_map(|vertex| &vertex.meters);
        let firing = alerts.firing_at(meters.take(MAX_METERS), time)?;

        let outages = firing.iter().filter(|alert| alert.kind == AlertKind::Outage && alert.channel == *name);
        let drawn: BTreeSet<_> = picture.figures().filter_map(|figure| network.node(&figure.id)).collect();
        let mut cut_off = BTreeSet::new();
        for element in outages.filter_map(|outage| find(outage.scope.name())) {
            let below = tracer.downstream(grid, element).nodes.iter().filter(|node| drawn.contains(node));
            cut_off.extend(below.map(|&node| network.id(node).clone()));
        }

        let versions = atlas.versions.iter().filter(|(header, _)| header.grid == *name);
        let times: BTreeSet<_> = versions.map(|(header, _)| header.time).collect();
        Ok(Drawing {
            grids,
            grid: Some(name.clone()),
            chosen: wanted.map(describe).transpose()?,
            picture,
            alerts: firing,
            cut_off,
            versions: times.range(span.clone()).rev().take(MAX_EVENTS).copied().collect(),
            events: events(grid, alerts, span.end)?,
            first: times.first().copied(),
            earlier: times.range(..time).next_back().copied(),
            later: times.range(time + 1..).next().copied(),
        })
    }
}

fn events(grid: Moment<'_>, alerts: &AlertIndex, end: Millis) -> Result<Vec<Alert>> {
    let is_here = |alert: &Alert| match &alert.scope {
        Scope::Meter(meter) => grid.network.knows(meter),
        Scope::Many { meters, .. } => meters.first().is_some_and(|meter| grid.network.knows(meter)),
    };
    let mut events = Vec::new();
    for kind in [AlertKind::Outage, AlertKind::Imbalance].map(Some) {
        let search =
            AlertSearch { kind, before: Some((end, AlertId(0))), most: MAX_EVENTS, ..AlertSearch::default() };
        events.extend(alerts.search(&search)?.alerts.into_iter().filter(is_here));
    }
    Ok(events)
}

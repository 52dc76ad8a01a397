//! Which meters a feeder's meter should be the sum of.

use std::sync::Arc;

use wattmesh_protocol::{AlertId, DAY, HOUR, Millis};

use super::{Scene, Site};
use crate::{Kind, Node};

/// What a feeder's meter measures at one time.
pub struct Area {
    pub heads: Vec<Arc<str>>,
    /// The nearest meters below it, by name, and whether each is a generator's.
    pub members: Vec<(Arc<str>, bool)>,
    /// Of those, and of its loads and generators.
    pub fingerprint: u64,
    nodes: Vec<Node>,
}

impl Area {
    /// `None` unless the meter has others below it, and all their supply passes it on one way.
    pub fn of(scene: &mut Scene<'_>, meter: &str, time: Millis) -> Option<Area> {
        let Site { grid, vertex, .. } = Site::of(scene.grids, meter, time).filter(Site::may_be_feeder)?;
        let below = scene.tracer.downstream(grid, vertex);
        let (mut is_metered, mut members, mut names, mut nodes) =
            (vec![false], Vec::new(), Vec::new(), vec![vertex]);
        for (&node, &parent) in below.nodes.iter().zip(below.parents).skip(1) {
            let (known, kind) = (members.len(), grid.kind(node));
            if !is_metered[parent as usize] {
                members.extend(grid.meters(node).map(|meter| (meter.clone(), kind == Some(Kind::Generator))));
                names.extend(
                    matches!(kind, Some(Kind::Load | Kind::Generator)).then(|| &**grid.network.id(node)),
                );
                nodes.push(node);
            }
            is_metered.push(is_metered[parent as usize] || members.len() > known);
        }
        let heads: Vec<_> = grid.meters(vertex).cloned().collect();
        names.extend(heads.iter().chain(members.iter().map(|(meter, _)| meter)).map(|meter| &**meter));
        names.sort_unstable();
        let AlertId(fingerprint) = AlertId::of(&names, 0);
        members.sort_unstable();
        (below.feeds == 1 && !members.is_empty()).then_some(Area { heads, members, fingerprint, nodes })
    }

    /// The same, unless something in it or at its edge changed about that day.
    pub fn of_day(scene: &mut Scene<'_>, meter: &str, day: i64) -> Option<Area> {
        let (area, times) = (Area::of(scene, meter, day * DAY)?, day * DAY - HOUR..(day + 1) * DAY + HOUR);
        let grid = Site::of(scene.grids, meter, day * DAY)?.grid;
        let edges = area.nodes.iter().flat_map(|&node| grid.edges(node));
        let is_steady =
            !edges.chain(area.nodes.iter().copied()).any(|node| grid.network.changes_around(node, &times));
        is_steady.then_some(area)
    }

    pub fn meters(&self) -> impl Iterator<Item = &Arc<str>> {
        self.heads.iter().chain(self.members.iter().map(|(meter, _)| meter))
    }
}

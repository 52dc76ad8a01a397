//! How much one agent may make a partition remember.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Batch, BatchError, Findings, Scope, Series};

use super::adopted::weight;
use super::names::Names;
use super::{Agent, Detection};

/// The `[limits]` table.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub series_per_agent: usize,
}

impl Default for Limits {
    /// As many as an agent itself will read.
    fn default() -> Self {
        Limits { series_per_agent: 1_000_000 }
    }
}

/// However few its series, an agent's alerts may name so many meters, and so many may fire.
const LEAST_FOR_ALERTS: usize = 100_000;

/// The meters that they name, some of them many times.
pub fn meters(findings: &Findings) -> impl Iterator<Item = &Arc<str>> {
    let alerted = findings.alerts.iter().filter(|alert| matches!(alert.scope, Scope::Meter(_)));
    alerted.map(|alert| alert.scope.name()).chain(findings.outliers.iter().map(|outlier| &outlier.meter))
}

/// These rest on the checkpointed state alone, so that a replay decides the same.
impl Detection {
    pub fn check_room(
        &self,
        name: &Arc<str>,
        batch: &Batch,
        series: &[Series],
        names: &Names,
        limits: Limits,
    ) -> Result<(), BatchError> {
        let room =
            limits.series_per_agent.saturating_sub(self.agents.get(name).map_or(0, |agent| agent.series));
        let is_new = |series: &&Series| {
            let (Ok(meter) | Err(meter)) = names.find(name, &series.meter);
            self.monitor.catalog.find(&Series { meter, ..(*series).clone() }).is_none()
        };
        // Only an agent that is near the limit pays for finding out what is new.
        let fits = series.len() <= room || series.iter().filter(is_new).count() <= room;
        match fits && self.has_room_for(name, &batch.findings, limits) {
            true => Ok(()),
            false => {
                Err(BatchError::Inconsistent("the agent has more series than `series_per_agent` allows"))
            }
        }
    }

    pub fn has_room_for(&self, name: &str, findings: &Findings, limits: Limits) -> bool {
        let (unknown, limit) = (Agent::default(), limits.series_per_agent.max(LEAST_FOR_ALERTS));
        let Agent { adopted, named, .. } = self.agents.get(name).unwrap_or(&unknown);
        let alerts = findings.alerts.iter().filter(|alert| alert.is_firing() && !adopted.has(alert));
        let meters = meters(findings).filter(|meter| !named.contains(*meter));
        alerts.map(weight).sum::<usize>() <= limit.saturating_sub(adopted.weight())
            && meters.collect::<BTreeSet<_>>().len() <= limit.saturating_sub(named.len())
    }
}

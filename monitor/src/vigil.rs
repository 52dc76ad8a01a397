//! How long each series has been waited for.
//!
//! Each agent has a clock of its own, which runs only while its readings could arrive. The clocks are
//! saved with a checkpoint but not logged, so a crash can shorten a wait and never lengthens one.

use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Millis, SeriesId};

/// An agent's series are looked over no faster than this.
const SERIES_PER_MILLISECOND: usize = 10;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Vigil {
    agents: HashMap<Arc<str>, Agent>,
    /// By series: its agent's clock at its last reading, or `None` if no other is expected.
    heard: Vec<Option<Millis>>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Agent {
    series: Vec<SeriesId>,
    clock: Millis,
    next_sweep: Millis,
}

impl Vigil {
    /// How many series are enlisted.
    pub fn len(&self) -> usize {
        self.heard.len()
    }

    /// Gives the catalog's next series to the agent.
    pub fn enlist(&mut self, agent: &Arc<str>) {
        let series = self.reserve();
        self.assign(series, agent);
    }

    /// Makes room for the catalog's next series, which is nobody's until it is assigned.
    pub fn reserve(&mut self) -> SeriesId {
        self.heard.push(None);
        SeriesId(self.heard.len() as u32 - 1)
    }

    pub fn assign(&mut self, series: SeriesId, agent: &Arc<str>) {
        self.agents.entry(agent.clone()).or_default().series.push(series);
    }

    /// Returns those that were not expected.
    pub fn hear(&mut self, agent: &str, series: impl Iterator<Item = SeriesId>) -> Vec<SeriesId> {
        let clock = self.agents.get(agent).map(|agent| agent.clock);
        series.filter(|id| std::mem::replace(&mut self.heard[id.index()], clock).is_none()).collect()
    }

    pub fn give_up(&mut self, series: SeriesId) {
        self.heard[series.index()] = None;
    }

    /// The agent's series from which more is expected.
    pub fn expected(&self, agent: &str) -> impl Iterator<Item = SeriesId> {
        let series = self.agents.get(agent).into_iter().flat_map(|agent| &agent.series);
        series.copied().filter(|id| self.heard[id.index()].is_some())
    }

    pub fn pass(&mut self, agent: &str, time: Millis) {
        if let Some(agent) = self.agents.get_mut(agent) {
            agent.clock += time;
        }
    }

    /// The agent's series with how long each has been waited for, or none if it is too soon to look again.
    pub fn sweep(&mut self, agent: &str) -> impl Iterator<Item = (SeriesId, Millis)> {
        let (mut series, mut clock) = (&[][..], 0);
        if let Some(agent) = self.agents.get_mut(agent).filter(|agent| agent.clock >= agent.next_sweep) {
            agent.next_sweep = agent.clock + 1 + (agent.series.len() / SERIES_PER_MILLISECOND) as Millis;
            (series, clock) = (&agent.series, agent.clock);
        }
        let heard = &self.heard;
        series.iter().filter_map(move |&id| Some((id, clock - heard[id.index()]?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_agent_has_its_own_clock() {
        let mut vigil = Vigil::default();
        for (id, agent) in (0..).map(SeriesId).zip(["a", "b"]) {
            vigil.enlist(&agent.into());
            vigil.hear(agent, [id].into_iter());
        }
        vigil.pass("a", 70);
        assert!(vigil.sweep("a").eq([(SeriesId(0), 70)]) && vigil.sweep("b").eq([(SeriesId(1), 0)]));
    }

    #[test]
    fn a_million_series_are_looked_over_once_in_a_hundred_seconds() {
        let (mut vigil, agent) = (Vigil::default(), "a".into());
        (0..1_000_000).for_each(|_| vigil.enlist(&agent));
        vigil.hear("a", [SeriesId(0)].into_iter());
        let sweeps = (0..200).filter(|_| {
            vigil.pass("a", 1000);
            vigil.sweep("a").next().is_some()
        });
        assert_eq!(sweeps.count(), 2);
    }
}

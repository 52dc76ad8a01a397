//! A street's meters on three agents, and all that an aggregator does with them, with no processes.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use wattmesh_analytics::{Correlator, Pipeline, Plan, Report, Stages, Tier};
use wattmesh_protocol::{
    Alert, AlertId, AlertKind, Catalog, Columns, Flags, MINUTE, Millis, Reading, Series, SeriesId,
    SeriesKind, to_bytes,
};
use wattmesh_tests::street::{self, Faults, Row, Street, Style};
use wattmesh_topology::{Edit, Grids, Tallies, Watch};

use crate::sketch::Sketch;

pub const PATIENCE: Millis = 2 * MINUTE;
const AGENTS: usize = 3;

pub struct Rig {
    pub street: Street,
    pub now: usize,
    pub state: State,
    pub grids: Grids,
    sketch: Sketch,
    /// The latest revision of each.
    pub alerts: BTreeMap<AlertId, Alert>,
    /// The last agent delivers only every so many rounds.
    pub lag: usize,
    /// Holes: a meter, and the start and the length in half-hours.
    pub loses: Vec<(usize, usize, usize)>,
    rounds: usize,
    undelivered: Vec<Vec<Row>>,
}

/// What a checkpoint holds.
#[derive(Serialize, Deserialize)]
pub struct State {
    catalog: Catalog,
    pipeline: Pipeline,
    tallies: Tallies,
    pub watch: Watch,
    correlator: Correlator,
}

pub fn millis(half_hour: usize) -> Millis {
    street::time(half_hour).as_millisecond()
}

impl Rig {
    pub fn new(street: Street, now: usize) -> Rig {
        let mut catalog = Catalog::default();
        for meter in &street.meters {
            let kind = match meter.style {
                Style::Register => SeriesKind::Counter,
                Style::Power => SeriesKind::Gauge,
                _ => SeriesKind::Amount,
            };
            let (channel, unit) = meter.style.channel_and_unit();
            catalog.intern(Series::new(&meter.name, channel, unit, kind)).unwrap();
        }
        let (pipeline, (tallies, watch, correlator)) =
            (Pipeline::new(Plan::new(Stages::default(), Tier::Centre)), Default::default());
        Rig::with(street, now, State { catalog, pipeline, tallies, watch, correlator })
    }

    fn with(street: Street, now: usize, state: State) -> Rig {
        let mut sketch = Sketch::default();
        let draft = sketch.import(0, serde_json::from_value((*street.snapshot).clone()).unwrap()).unwrap();
        let mut grids = Grids::new();
        grids.entry("default".into()).or_default().apply(0, draft.covers, &draft.bytes);
        let undelivered = street.meters.iter().map(|_| Vec::new()).collect();
        Rig {
            street,
            now,
            state,
            grids,
            sketch,
            alerts: BTreeMap::new(),
            lag: 1,
            loses: Vec::new(),
            rounds: 0,
            undelivered,
        }
    }

    /// One that goes on from a checkpoint of this one, on the grid as imported, and has had no alert yet.
    pub fn fork(&self) -> Rig {
        Rig::with(self.street.clone(), self.now, postcard::from_bytes(&to_bytes(&self.state)).unwrap())
    }

    pub fn record(&mut self, half_hour: usize, edit: Edit) {
        let draft = self.sketch.edit(millis(half_hour), edit).unwrap();
        self.grids.get_mut("default").unwrap().apply(draft.time, draft.covers, &draft.bytes);
        self.tend(Watch::reconsider);
    }

    /// Runs so many half-hours, in rounds of `step`, with time for all that waits after each.
    pub fn run(&mut self, length: usize, step: usize, faults: &Faults) -> Range<usize> {
        let start = self.now;
        for _ in 0..length / step {
            self.deliver(step, faults);
            self.wait();
        }
        start..self.now
    }

    pub fn wait(&mut self) {
        self.tend(|watch, grids| watch.pass(grids, PATIENCE, PATIENCE));
    }

    pub fn deliver(&mut self, step: usize, faults: &Faults) {
        let near = self
            .loses
            .iter()
            .filter(|(_, start, length)| *start <= self.now + step && start + length >= self.now);
        let holes: Vec<_> =
            near.map(|&(meter, start, length)| (meter, millis(start)..millis(start + length))).collect();
        for row in self.street.read(self.now..self.now + step, faults) {
            if !holes.iter().any(|(meter, times)| *meter == row.meter && times.contains(&(1000 * row.second)))
            {
                self.undelivered[row.meter].push(row);
            }
        }
        (self.now, self.rounds) = (self.now + step, self.rounds + 1);
        for agent in 0..AGENTS - usize::from(!self.rounds.is_multiple_of(self.lag)) {
            let State { catalog, pipeline, tallies, .. } = &mut self.state;
            let (mut columns, mut report) = (Columns::default(), Report::default());
            let own = (agent..catalog.len()).step_by(AGENTS).map(|meter| SeriesId(meter as u32));
            for id in own.clone() {
                for Row { second, value, .. } in self.undelivered[id.index()].drain(..) {
                    columns.add(Reading { time: 1000 * second, value, flags: Flags::empty(), weight: 1.0 });
                }
                columns.end_run(id);
            }
            pipeline.inspect(catalog, &mut columns, &mut report);
            for id in own {
                let waited = pipeline.newest(id).map_or(0, |newest| millis(self.now - 1) - newest);
                pipeline.wait(id, catalog, waited, &mut report);
            }
            let accounts = tallies.read(catalog, &columns);
            self.tend(|watch, grids| watch.hear(grids, accounts, report.findings.alerts, &[]));
        }
    }

    pub fn tend(&mut self, act: impl FnOnce(&mut Watch, &Grids) -> Vec<Alert>) {
        let is_of_grid = |alert: &Alert| matches!(alert.kind, AlertKind::Outage | AlertKind::Imbalance);
        let (own, others): (Vec<_>, _) =
            act(&mut self.state.watch, &self.grids).into_iter().partition(is_of_grid);
        let others = self.state.correlator.correlate(others, millis(self.now));
        self.alerts.extend(own.into_iter().chain(others).map(|alert| (alert.id, alert)));
    }

    pub fn of_kind(&self, kind: AlertKind) -> Vec<&Alert> {
        self.alerts.values().filter(|alert| alert.kind == kind).collect()
    }
}

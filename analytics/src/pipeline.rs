//! Runs a plan over many series, and holds what its stages remember.

use std::mem::discriminant;

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Catalog, Columns, Findings, Series, SeriesKind};

use crate::filters::deadband::LastKept;
use crate::plan::{Kind, Role};
use crate::sigma::Recent;
use crate::{Plan, Timeline};

/// Call [`inspect`](Self::inspect) and then [`thin`](Self::thin), always with the same catalog.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pipeline {
    plan: Plan,
    /// By series.
    lanes: Vec<Lane>,
}

/// What came of some readings, apart from their flags.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    pub findings: Findings,
    /// Readings flagged as outliers; `findings` has only as many as the rate allows.
    pub outliers: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Lane {
    timeline: Timeline,
    /// The stages that take this series: their places in the plan, and what they remember.
    steps: Vec<(usize, Memory)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Memory {
    Nothing,
    Deadband(LastKept),
    Sigma(Recent),
}

impl Memory {
    fn new(kind: &Kind) -> Self {
        match kind {
            Kind::Range(_) => Memory::Nothing,
            Kind::Deadband(_) => Memory::Deadband(LastKept::default()),
            Kind::Sigma(_) => Memory::Sigma(Recent::default()),
        }
    }

    fn is_like(&self, other: &Memory) -> bool {
        discriminant(self) == discriminant(other)
    }
}

impl Lane {
    /// Picks the series' stages. Each takes over the memory of an earlier stage of its kind.
    fn route(&mut self, plan: &Plan, series: &mut Series, report: &mut Report) {
        let mut earlier: Vec<Memory> = self.steps.drain(..).map(|(_, memory)| memory).collect();
        series.thinned = false;
        for (place, stage) in plan.stages().iter().enumerate() {
            let (role, fresh) = (stage.kind.role(), Memory::new(&stage.kind));
            // A running total has no usual level, and two detectors of one kind would tell each problem twice.
            let is_idle = role == Role::Detects
                && (series.kind == SeriesKind::Counter
                    || self.steps.iter().any(|(_, taken)| taken.is_like(&fresh)));
            if is_idle || !stage.takes(series) {
                continue;
            }
            let inherited = earlier.iter().position(|memory| memory.is_like(&fresh));
            self.steps.push((place, inherited.map_or(fresh, |index| earlier.remove(index))));
            series.thinned |= role == Role::Thins;
        }
        self.steps.shrink_to_fit();
        for memory in earlier {
            if let Memory::Sigma(mut recent) = memory {
                recent.finish(report);
            }
        }
    }
}

impl Pipeline {
    pub fn new(plan: Plan) -> Self {
        Pipeline { plan, lanes: Vec::new() }
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Changes the plan between two readings, keeping what the stages have learned.
    pub fn retune(&mut self, plan: Plan, catalog: &mut Catalog, report: &mut Report) {
        self.plan = plan;
        for (lane, series) in self.lanes.iter_mut().zip(catalog.as_mut_slice()) {
            lane.route(&self.plan, series, report);
        }
    }

    /// Flags the readings and runs the detectors.
    pub fn inspect(&mut self, catalog: &mut Catalog, columns: &mut Columns, report: &mut Report) {
        for series in &mut catalog.as_mut_slice()[self.lanes.len()..] {
            let mut lane = Lane::default();
            lane.route(&self.plan, series, report);
            self.lanes.push(lane);
        }
        columns.for_each_run(|mut run| {
            let (lane, series) = (&mut self.lanes[run.series.index()], &catalog[run.series]);
            for (time, _, flags) in run.iter() {
                *flags |= lane.timeline.place(time);
            }
            for (place, memory) in &mut lane.steps {
                match (&self.plan.stages()[*place].kind, memory) {
                    (Kind::Range(range), _) => range.flag(&mut run),
                    (Kind::Sigma(sigma), Memory::Sigma(recent)) => {
                        sigma.inspect(recent, series, &mut run, report)
                    }
                    _ => {}
                }
            }
        });
    }

    /// Removes what the plan leaves out, and says how many readings that was.
    pub fn thin(&mut self, columns: &mut Columns) -> usize {
        let before = columns.len();
        if self.plan.thins() {
            columns.retain(|series, time, value, flags| {
                self.lanes[series.index()].steps.iter_mut().all(|(place, memory)| {
                    match (&self.plan.stages()[*place].kind, memory) {
                        (Kind::Deadband(deadband), Memory::Deadband(last)) => {
                            deadband.keeps(last, time, value, flags)
                        }
                        _ => true,
                    }
                })
            });
        }
        before - columns.len()
    }
}

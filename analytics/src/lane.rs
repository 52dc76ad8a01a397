//! One series' way through a plan, and what each stage remembers of it.

use std::mem::discriminant;

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Flags, Millis, RunMut, Series};

use crate::Plan;
use crate::cleaning::{Cleaner, Marks, Sample, Timeline};
use crate::detect::consumption::{Consumption, Model};
use crate::detect::limit::{Limit, Watch};
use crate::detect::parx::{Fits, Parx};
use crate::detect::sigma::{Recent, Sigma};
use crate::detect::silence::{Gaps, Silence};
use crate::detect::three_day::{ThreeDay, Thresholds};
use crate::detect::{Detector, Scene};
use crate::filters::deadband::LastKept;
use crate::plan::{Kind, Role};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lane {
    timeline: Timeline,
    pub cleaner: Cleaner,
    /// The stages that take this series: their places in the plan, and what they remember.
    steps: Vec<(usize, Memory)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Memory {
    Nothing,
    Deadband(LastKept),
    Sigma(Box<Recent>),
    Consumption(Box<Model>),
    Silence(Box<Gaps>),
    Limit(Box<Watch>),
    ThreeDay(Box<Thresholds>),
    Parx(Box<Fits>),
}

impl Memory {
    fn new(kind: &Kind) -> Self {
        match kind {
            Kind::Range(_) => Memory::Nothing,
            Kind::Deadband(_) => Memory::Deadband(LastKept::default()),
            Kind::Sigma(_) => Memory::Sigma(Box::default()),
            Kind::Consumption(_) => Memory::Consumption(Box::default()),
            Kind::Silence(_) => Memory::Silence(Box::default()),
            Kind::Limit(_) => Memory::Limit(Box::default()),
            Kind::ThreeDay(_) => Memory::ThreeDay(Box::default()),
            Kind::Parx(_) => Memory::Parx(Box::default()),
        }
    }

    fn is_like(&self, other: &Memory) -> bool {
        discriminant(self) == discriminant(other)
    }

    fn finish(self, now: Millis, scene: &mut Scene<'_>) {
        match self {
            Memory::Nothing | Memory::Deadband(_) => {}
            Memory::Sigma(recent) => Sigma::finish(*recent, now, scene),
            Memory::Consumption(model) => Consumption::finish(*model, now, scene),
            Memory::Silence(gaps) => Silence::finish(*gaps, now, scene),
            Memory::Limit(watch) => Limit::finish(*watch, now, scene),
            Memory::ThreeDay(thresholds) => ThreeDay::finish(*thresholds, now, scene),
            Memory::Parx(fits) => Parx::finish(*fits, now, scene),
        }
    }
}

impl Lane {
    /// Picks the series' stages. Each takes over the memory of an earlier stage of its kind.
    pub fn route(&mut self, plan: &Plan, scene: &mut Scene<'_>) {
        let mut earlier: Vec<Memory> = self.steps.drain(..).map(|(_, memory)| memory).collect();
        for (place, stage) in plan.stages().iter().enumerate().filter(|(_, stage)| stage.takes(scene.series))
        {
            let fresh = Memory::new(&stage.kind);
            if stage.kind.role() == Role::Detects && self.steps.iter().any(|(_, taken)| taken.is_like(&fresh))
            {
                continue;
            }
            let inherited = earlier.iter().position(|memory| memory.is_like(&fresh));
            self.steps.push((place, inherited.map_or(fresh, |index| earlier.remove(index))));
        }
        self.steps.shrink_to_fit();
        let now = self.cleaner.cadence.newest().unwrap_or_default();
        earlier.into_iter().for_each(|memory| memory.finish(now, scene));
    }

    pub fn thins(&self, plan: &Plan) -> bool {
        self.steps.iter().any(|(place, _)| plan.stages()[*place].kind.role() == Role::Thins)
    }

    /// Flags the readings, and replaces `samples` with what detectors should see of them.
    pub fn clean(&mut self, plan: &Plan, series: &Series, run: &mut RunMut<'_>, samples: &mut Vec<Sample>) {
        for (time, _, flags) in run.iter() {
            *flags |= self.timeline.place(time);
        }
        for (place, _) in &self.steps {
            if let Kind::Range(range) = &plan.stages()[*place].kind {
                range.flag(run);
            }
        }
        self.cleaner.clean(series, run, samples);
    }

    pub fn detect(&mut self, plan: &Plan, samples: &[Sample], scene: &mut Scene<'_>) {
        let restarts = samples.iter().any(|sample| sample.marks.contains(Marks::RESTART));
        for (place, memory) in &mut self.steps {
            match (&plan.stages()[*place].kind, memory) {
                (Kind::Sigma(stage), Memory::Sigma(memory)) => stage.run(memory, samples, restarts, scene),
                (Kind::Consumption(stage), Memory::Consumption(memory)) => {
                    stage.run(memory, samples, restarts, scene)
                }
                (Kind::Silence(stage), Memory::Silence(memory)) => {
                    stage.run(memory, samples, restarts, scene)
                }
                (Kind::Limit(stage), Memory::Limit(memory)) => stage.run(memory, samples, restarts, scene),
                (Kind::ThreeDay(stage), Memory::ThreeDay(memory)) => {
                    stage.run(memory, samples, restarts, scene)
                }
                (Kind::Parx(stage), Memory::Parx(memory)) => stage.run(memory, samples, restarts, scene),
                _ => {}
            }
        }
    }

    pub fn silence<'a>(&'a mut self, plan: &'a Plan) -> Option<(&'a Silence, &'a mut Gaps)> {
        self.steps.iter_mut().find_map(|(place, memory)| match (&plan.stages()[*place].kind, memory) {
            (Kind::Silence(stage), Memory::Silence(gaps)) => Some((stage, &mut **gaps)),
            _ => None,
        })
    }

    #[inline]
    pub fn keeps(&mut self, plan: &Plan, time: Millis, value: f64, flags: Flags) -> bool {
        self.steps.iter_mut().all(|(place, memory)| match (&plan.stages()[*place].kind, memory) {
            (Kind::Deadband(deadband), Memory::Deadband(last)) => deadband.keeps(last, time, value, flags),
            _ => true,
        })
    }
}

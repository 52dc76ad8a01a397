//! One series' way through a plan, and what each stage remembers of it.

use std::mem::discriminant;

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Millis, RunMut, Series};

use crate::Plan;
use crate::cleaning::{Cleaner, Marks, Sample, Timeline};
use crate::detect::consumption::{Consumption, Model};
use crate::detect::limit::{Limit, Watch};
use crate::detect::parx::{Fits, Parx};
use crate::detect::sigma::{Recent, Sigma};
use crate::detect::silence::{Gaps, Silence};
use crate::detect::three_day::{ThreeDay, Thresholds};
use crate::detect::{Detector, Scene};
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
            Kind::Sigma(_) => Memory::Sigma(Box::default()),
            Kind::Consumption(_) => Memory::Consumption(Box::default()),
            Kind::Silence(_) => Memory::Silence(Box::default()),
            Kind::Limit(_) => Memory::Limit(Box::default()),
            Kind::ThreeDay(_) => Memory::ThreeDay(Box::default()),
            Kind::Parx(_) => Memory::Parx(Box::default()),
            _ => Memory::Nothing,
        }
    }

    fn is_like(&self, other: &Memory) -> bool {
        discriminant(self) == discriminant(other)
    }

    fn finish(self, now: Millis, scene: &mut Scene<'_>) {
        match self {
            Memory::Nothing => {}
            Memory::Sigma(recent) => Sigma::finish(*recent, now, scene),
            Memory::Consumption(model) => Consumption::finish(*model, now, scene),
            Memory::Silence(gaps) => Silence::finish(*gaps, now, scene),
            Memory::Limit(watch) => Limit::finish(*watch, now, scene),
            Memory::ThreeDay(thresholds) => ThreeDay::finish(*thresholds, now, scene),
            Memory::Parx(fits) => Parx::finish(*fits, now, scene),
        }
    }
}

/// Whether the channel says nothing of consumption that a meter's main ones do not, and would mislead the
/// default detectors: a tariff's register stands still for half the day, and a phase's current is in whole amperes.
fn is_detail(series: &Series) -> bool {
    const STARTS: [&str; 10] = [
        "apparent_",
        "current_l",
        "demand",
        "energy_today",
        "power_factor",
        "power_failures",
        "reactive_",
        "tariff",
        "voltage_sags",
        "voltage_swells",
    ];
    let is_of_tariff = series.channel.starts_with("energy")
        && matches!(series.channel.as_bytes(), [.., b'_', b't', b'1'..=b'9']);
    is_of_tariff || STARTS.iter().any(|start| series.channel.starts_with(start))
}

impl Lane {
    /// Picks the series' stages. Each takes over the memory of an earlier stage of its kind.
    pub fn route(&mut self, plan: &Plan, scene: &mut Scene<'_>) {
        let mut earlier: Vec<Memory> = self.steps.drain(..).map(|(_, memory)| memory).collect();
        // A derived channel would only repeat its origin's alerts.
        let is_derived = scene.series.label(Series::DERIVED_FROM).is_some();
        let is_in_source =
            plan.source().is_none_or(|source| source.takes(&scene.series.meter, &scene.series.channel));
        let stages = plan.stages().iter().enumerate().filter(|(_, stage)| match stage.kind.role() {
            Role::Transforms => false,
            Role::Detects if is_derived => false,
            _ if stage.number == 0 && is_detail(scene.series) => false,
            _ => is_in_source && stage.takes(scene.series),
        });
        for (place, stage) in stages {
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

    /// Flags the readings, and replaces `samples` with what detectors should see of them.
    pub fn clean(
        &mut self,
        plan: &Plan,
        series: &Series,
        run: &mut RunMut<'_>,
        samples: &mut Vec<Sample>,
    ) -> Marks {
        for (time, _, flags) in run.iter() {
            *flags |= self.timeline.place(time);
        }
        for (place, _) in &self.steps {
            if let Kind::Range(range) = &plan.stages()[*place].kind {
                range.flag(run);
            }
        }
        samples.clear();
        let has_detector = self.steps.iter().any(|(_, memory)| !matches!(memory, Memory::Nothing));
        if has_detector { self.cleaner.clean(series, run, samples) } else { Marks::empty() }
    }

    /// `marks` are those that [`clean`](Self::clean) returned.
    pub fn detect(&mut self, plan: &Plan, samples: &[Sample], marks: Marks, scene: &mut Scene<'_>) {
        let restarts = marks.intersects(Marks::RESTART | Marks::BACK);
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
}

//! `sigma`: flags readings outside mean ± kσ of the recent past.
//!
//! A kettle is such an outlier several times a day. So a run of outliers becomes an alert only when it
//! also leaves the range that the series routinely covers.

mod window;

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{AlertKind, Flags, HOUR, MINUTE, Millis, Outlier, Pace, Period, Rate, Severity};

use self::window::{BUCKETS, Sums, Window};
use super::routine::Routine;
use super::{DEAD_FOR_GOOD, Detector, Episode, STANDBY_FOR_GOOD, Scene};
use crate::cleaning::{Marks, Sample};
use crate::wording::between;

/// Outliers reported one by one, per series and by event time. The rest are only flagged.
const OUTLIER_RATE: Rate = Rate { every: MINUTE, burst: 10 };
/// Larger values count as this large, so that their squares stay finite.
const LARGEST: f64 = 1e100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sigma {
    k: f64,
    window: Period,
    /// The window reaches back further when it needs to for this many readings.
    min_readings: u32,
    /// Readings needed before any is judged.
    warm_up: u32,
    min_sigma: Option<f64>,
}

impl Default for Sigma {
    fn default() -> Self {
        Sigma { k: 4.0, window: Period(HOUR), min_readings: 60, warm_up: 20, min_sigma: None }
    }
}

/// What `sigma` remembers of one series.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Recent {
    window: Window,
    sums: Sums,
    routine: Routine,
    seen: u32,
    last: f64,
    run: Option<Box<Run>>,
    outliers: Pace,
}

/// Outliers under an alert.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Run {
    episode: Box<Episode>,
    /// Where normal ends. The live band soon widens to take the run in, which is no recovery.
    edge: f64,
    readings: u32,
    is_dead: bool,
    is_fault: bool,
}

impl Sigma {
    pub fn check(&self) -> Result<(), &'static str> {
        if !(self.k > 0.0 && self.k.is_finite()) {
            Err("`k` must be above zero")
        } else if !(2..=10_000).contains(&self.min_readings) {
            Err("`min_readings` must be from 2 to 10000")
        } else if self.warm_up < 2 {
            Err("`warm_up` must be 2 or more")
        } else if !self.min_sigma.is_none_or(|floor| (0.0..f64::INFINITY).contains(&floor)) {
            Err("`min_sigma` must be zero or more")
        } else {
            Ok(())
        }
    }

    #[cold]
    fn judge(&self, recent: &mut Recent, sums: Sums, sample: &Sample, scene: &mut Scene<'_>) {
        let (Sample { time, value, .. }, mean) = (*sample, sums.mean());
        if let Some(ended) = recent.run.take_if(|run| !self.goes_on(run, recent.last, sample, scene)) {
            ended.episode.resolve(time, time, scene);
        }
        // Without a floor, the last digit of a steady series would be an outlier.
        let sigma = sums.sigma().max(self.min_sigma.unwrap_or((0.01 * mean.abs()).max(0.001)));
        if (value - mean).abs() <= self.k * sigma {
            return;
        }
        scene.flags[sample.row as usize] |= Flags::OUTLIER;
        scene.report.outliers += 1;
        if recent.outliers.allows(OUTLIER_RATE, time) {
            let (meter, channel) = (scene.series.meter.clone(), scene.series.channel.clone());
            let outlier = Outlier { meter, channel, unit: scene.unit(sample), time, value, mean, sigma };
            scene.report.findings.outliers.push(outlier);
        }
        if recent.run.is_none() {
            recent.run = open(&recent.routine, mean, self.k * sigma, sample, scene);
        }
    }

    /// Takes the next reading, unless it is normal again or the run has become the whole window.
    fn goes_on(&self, run: &mut Run, last: f64, sample: &Sample, scene: &Scene<'_>) -> bool {
        let lasted = sample.time - run.episode.alert.start;
        let is_the_new_normal = if run.is_dead {
            lasted >= if sample.value == last { DEAD_FOR_GOOD } else { STANDBY_FOR_GOOD }
        } else {
            run.readings >= self.min_readings && lasted >= self.window.0
        };
        let is_beyond = if run.episode.is_high() { sample.value > run.edge } else { sample.value < run.edge };
        if is_beyond {
            run.readings = run.readings.saturating_add(1);
            run.episode.reach(sample.value, scene);
        }
        is_beyond && !is_the_new_normal
    }
}

fn open(
    routine: &Routine,
    mean: f64,
    reach: f64,
    sample: &Sample,
    scene: &mut Scene<'_>,
) -> Option<Box<Run>> {
    let (value, usual) = (sample.value, routine.usual());
    let (low, high) = (f64::from(usual.low), f64::from(usual.high));
    if (low..=high).contains(&value) && !routine.is_seasoned() {
        return None;
    }
    let bounds = routine.bounds(scene);
    // A young series' bounds are wide, but a sixfold leap is news whatever its range.
    let is_leap = mean > 0.0 && value >= 6.0 * mean && value >= 2.0 * high;
    let is_far_below =
        value < if low > 0.0 && scene.is_load() && routine.is_seasoned() { 0.3 * low } else { low };
    let (kind, edge) = match value {
        _ if value > mean && (value > bounds.high || is_leap) => (AlertKind::Spike, (mean + reach).max(high)),
        _ if value < mean && value < bounds.low && is_far_below => {
            (AlertKind::Dropout, (mean - reach).min(low).max(bounds.low))
        }
        _ => return None,
    };
    let is_dead = kind == AlertKind::Dropout && scene.is_load() && value.abs() <= 0.1 * low;
    // Before a load has shown a whole week, anything short of that may be just its first morning or night.
    let is_drastic = is_dead || (is_leap && high > 0.0 && !scene.is_export());
    let may_be_routine = scene.is_load() && high >= 0.0 && !routine.is_seasoned() && !is_drastic;
    let is_mild = may_be_routine || (kind == AlertKind::Spike && routine.has_seen(value));
    let severity = if is_mild { Severity::Info } else { Severity::Warning };
    let context = format!("it is usually {}", between(low, high, &scene.unit(sample)));
    let episode = Episode::new("sigma", kind, sample.time, sample, mean, scene).showing(context, scene);
    Some(Box::new(Run {
        episode: episode.fire(severity, scene),
        edge,
        readings: 1,
        is_dead,
        is_fault: routine.is_seasoned() || !(may_be_routine || (is_dead && value != 0.0)),
    }))
}

impl Detector for Sigma {
    type Memory = Recent;
    const FORGETS_AT: Marks = Marks::RESTART;

    fn inspect(&self, recent: &mut Recent, samples: &[Sample], scene: &mut Scene<'_>) {
        let (bucket_width, least) = (self.window.0 / BUCKETS, f64::from(self.min_readings));
        let mut sums = recent.sums;
        for sample in samples {
            if sample.marks.contains(Marks::FINER) {
                recent.routine.relearn();
            }
            if sample.marks.contains(Marks::BACK) {
                sums = recent.window.forget_newest();
                recent.seen = recent.seen.min(sums.count as u32);
            }
            if !sample.is_fit_to_judge() {
                continue;
            }
            let value = sample.value.clamp(-LARGEST, LARGEST);
            recent.routine.turn(sample.time);
            recent.window.slide(&mut sums, sample.time - self.window.0, least);
            if recent.seen < self.warm_up {
                recent.seen += 1;
            } else if recent.run.is_some() || sums.is_outside(value, self.k) {
                self.judge(recent, sums, sample, scene);
            }
            recent.window.push(&mut sums, sample.time, value, bucket_width);
            // Days at one frozen value must not push the real ones out.
            if std::mem::replace(&mut recent.last, value) != value || recent.seen == 1 {
                recent.routine.note(value, recent.run.as_ref().is_some_and(|run| run.is_fault));
            }
        }
        recent.sums = sums;
    }

    fn finish(recent: Recent, now: Millis, scene: &mut Scene<'_>) {
        if let Some(run) = recent.run {
            run.episode.resolve(now, now, scene);
        }
    }
}

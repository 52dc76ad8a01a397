//! Detectors. Each has settings, which a plan holds, and a memory of one series.

pub mod consumption;
mod days;
mod episode;
pub mod limit;
pub mod parx;
mod past_days;
mod routine;
pub mod sigma;
pub mod silence;
pub mod three_day;

use std::sync::Arc;

use wattmesh_protocol::{Alert, DAY, Flags, Millis, Series, SeriesId, SeriesKind};

pub use self::episode::Episode;
use crate::cleaning::{Marks, Sample, rate_unit};
use crate::{Report, Weather};

/// A meter that has been dead for this long has been switched off, and is learned afresh.
const DEAD_FOR_GOOD: Millis = 90 * DAY;
/// One that still shows a little life is on standby, which is normal after this long.
const STANDBY_FOR_GOOD: Millis = 21 * DAY;

pub trait Detector {
    type Memory: Default;

    /// The marks that make it forget all.
    const FORGETS_AT: Marks = Marks::RESTART.union(Marks::BACK);

    /// Takes the series' next samples. An alert's `revised` must never be later than the sample that
    /// led to it, nor earlier than the one before.
    fn inspect(&self, memory: &mut Self::Memory, samples: &[Sample], scene: &mut Scene<'_>);

    /// Resolves what is open: the stage is gone, or the series starts afresh.
    fn finish(memory: Self::Memory, now: Millis, scene: &mut Scene<'_>);

    /// Calls [`inspect`](Self::inspect), and forgets all where it must.
    fn run(&self, memory: &mut Self::Memory, samples: &[Sample], restarts: bool, scene: &mut Scene<'_>) {
        if !restarts {
            return self.inspect(memory, samples, scene);
        }
        for stretch in samples.chunk_by(|_, next| !next.marks.intersects(Self::FORGETS_AT)) {
            if stretch[0].marks.intersects(Self::FORGETS_AT) {
                Self::finish(std::mem::take(memory), stretch[0].time, scene);
            }
            self.inspect(memory, stretch, scene);
        }
    }
}

/// What a detector may look at, and where it reports.
pub struct Scene<'a> {
    pub id: SeriesId,
    pub series: &'a Series,
    /// Readings were left out before they came here, so gaps and repeats say nothing.
    pub is_thinned: bool,
    pub weather: &'a Weather,
    /// By a sample's row.
    pub flags: &'a mut [Flags],
    /// Each detector's own view, before stories join them.
    pub alerts: &'a mut Vec<Alert>,
    pub report: &'a mut Report,
}

impl Scene<'_> {
    pub fn unit(&self, sample: &Sample) -> Arc<str> {
        let unit = &self.series.unit;
        if sample.marks.contains(Marks::RATE) { rate_unit(unit).into() } else { unit.clone() }
    }

    pub fn is_export(&self) -> bool {
        is_export(self.series)
    }

    /// Whether it is what was used under one tariff, and so has no readings while another applies.
    pub fn takes_turns(&self) -> bool {
        self.series.kind == SeriesKind::Amount && is_of_tariff(&self.series.channel)
    }

    /// Whether the series measures use, where zero means none, rather than a level such as temperature.
    pub fn is_load(&self) -> bool {
        const LEVELS: &[&str] = &[
            "temp", "volt", "freq", "factor", "humid", "press", "irrad", "wind", "dew", "cloud", "rain",
            "precip", "visib", "co2",
        ];
        let Series { channel, unit, kind, .. } = self.series;
        let bare = unit.trim_start_matches(['k', 'K', 'm', 'M']);
        let mentions =
            |level: &&str| (0..channel.len()).any(|at| starts_with(&channel.as_bytes()[at..], level));
        *kind != SeriesKind::Gauge
            || ["w", "va", "a", "wh", "3/h"].iter().any(|load| bare.eq_ignore_ascii_case(load))
            || (unit.is_empty() && !LEVELS.iter().any(mentions))
    }
}

pub fn is_export(series: &Series) -> bool {
    const NAMES: [&str; 8] = ["export", "solar", "pv", "produc", "generat", "return", "feed", "inject"];
    let words = [&series.meter, &series.channel]
        .into_iter()
        .flat_map(|name| name.split(|c: char| !c.is_alphabetic()));
    words
        .filter(|word| !word.eq_ignore_ascii_case("feeder"))
        .any(|word| NAMES.iter().any(|name| starts_with(word.as_bytes(), name)))
}

/// In any letter case.
fn starts_with(text: &[u8], start: &str) -> bool {
    text.get(..start.len()).is_some_and(|text| text.eq_ignore_ascii_case(start.as_bytes()))
}

pub fn is_of_tariff(channel: &str) -> bool {
    const TARIFFS: [&str; 26] = [
        "t1", "t2", "t3", "f1", "f2", "f3", "ht", "nt", "hp", "hc", "day", "night", "peak", "offpeak",
        "shoulder", "dag", "nacht", "piek", "dal", "normaal", "jour", "nuit", "pleines", "creuses", "punta",
        "valle",
    ];
    channel.to_lowercase().split(|c: char| !c.is_alphanumeric()).any(|word| TARIFFS.contains(&word))
}

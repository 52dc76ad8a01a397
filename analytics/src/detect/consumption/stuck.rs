//! A stuck meter: one value, repeated for longer than this meter would by chance or by habit.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{AlertKind, DAY, HOUR, MINUTE, Millis, Severity};

use super::profile::Profile;
use crate::cleaning::Sample;
use crate::detect::days::{quantile, remember};
use crate::detect::{Episode, Scene};
use crate::wording::{length, name, quantity};

const SHORTEST: Millis = 30 * MINUTE;
/// A run is too long once chance alone would give it this seldom.
const CHANCE: f64 = 1e-6;
/// How long it may rest at the value where it spends its nights or weekends: over a closure.
const CLOSURE: Millis = 17 * DAY;
const LONG_WEEKEND: Millis = 4 * DAY;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stuck {
    run: Run,
    past: VecDeque<Day>,
    today: Day,
    midnight: Millis,
    pub episode: Option<Box<Episode>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Run {
    value: Option<f64>,
    start: Millis,
    repeats: u32,
    length: Millis,
    /// The length and the repeats that are too many, once it is long enough to work them out.
    limits: Option<(Millis, u32)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Day {
    changes: u32,
    repeats: u32,
    /// The longest run that ended on it: its minutes and its value.
    longest: f32,
    value: f32,
    was_stuck: bool,
}

impl Stuck {
    pub fn since(&self) -> Option<Millis> {
        self.episode.as_ref().map(|episode| episode.alert.start)
    }

    pub fn relearn(&mut self) {
        (self.past, self.today) = Default::default();
    }

    /// Says whether the meter is stuck.
    #[inline]
    pub fn take(&mut self, sample: &Sample, profile: &Profile, scene: &mut Scene<'_>) -> bool {
        if self.run.value == Some(sample.value) {
            self.run.repeats = self.run.repeats.saturating_add(1);
            self.run.length = sample.time - self.run.start;
            if self.run.length >= SHORTEST {
                self.judge(sample, profile, scene);
            }
            return self.episode.is_some();
        }
        if self.run.repeats > 0 || !(self.midnight - 2 * DAY..self.midnight).contains(&sample.time) {
            self.end_run(sample, scene);
        }
        self.today.changes += 1;
        (self.run.value, self.run.start) = (Some(sample.value), sample.time);
        false
    }

    fn end_run(&mut self, next: &Sample, scene: &mut Scene<'_>) {
        let run = std::mem::take(&mut self.run);
        let (minutes, value) = ((run.length / MINUTE) as f32, run.value.unwrap_or_default());
        if minutes > self.today.longest {
            self.today = Day {
                longest: minutes,
                value: value as f32,
                was_stuck: self.episode.is_some(),
                ..self.today
            };
        }
        if let Some(mut episode) = self.episode.take() {
            let (value, lasted) = (quantity(value, &episode.alert.unit), length(next.time - run.start));
            let did = if episode.alert.kind == AlertKind::Stuck { "was stuck at" } else { "read" };
            episode.alert.message = format!("{} {did} {value} for {lasted}", name(scene.series));
            episode.resolve(next.time, next.time, scene);
        } else if value != 0.0 {
            self.today.repeats = self.today.repeats.saturating_add(run.repeats);
        }
        if !(self.midnight - 2 * DAY..self.midnight).contains(&next.time) {
            self.midnight = (next.time.div_euclid(DAY) + 1) * DAY;
            remember(&mut self.past, std::mem::take(&mut self.today));
        }
    }

    #[cold]
    fn judge(&mut self, sample: &Sample, profile: &Profile, scene: &mut Scene<'_>) {
        if let Some(episode) = &mut self.episode {
            if self.run.length >= DAY && episode.alert.severity < Severity::Critical {
                episode.alert.message = message(sample, self.run.length, scene);
                episode.escalate(Severity::Critical, sample.time, scene);
            }
            return;
        }
        let (longest, most) = self.run.limits.unwrap_or_else(|| self.limits(sample.value));
        self.run.limits = Some((longest, most));
        // Humidity sits at its ceiling for as long as the fog lasts.
        let is_saturated = &*scene.series.unit == "%" && sample.value >= 95.0 && self.run.length < CLOSURE;
        if is_saturated || self.run.length <= longest || self.run.repeats <= most || scene.is_thinned {
            return;
        }
        let kind = match () {
            () if sample.value != 0.0 || !scene.is_load() => AlertKind::Stuck,
            () if scene.is_export() => AlertKind::ExportStopped,
            () => AlertKind::Dropout,
        };
        let episode =
            Episode::new("stuck", kind, self.run.start, sample, profile.expected(sample.time), scene);
        self.episode =
            Some(episode.saying(message(sample, self.run.length, scene)).fire(Severity::Warning, scene));
    }

    fn limits(&self, value: f64) -> (Millis, u32) {
        let days = || self.past.iter().chain([&self.today]);
        let (changes, repeats) =
            days().fold((0.0, 0.0), |(c, r), day| (c + f64::from(day.changes), r + f64::from(day.repeats)));
        let chance = (repeats + 1.0) / (changes + repeats + 2.0);
        let is_a_rest = |day: &&Day| !day.was_stuck && day.longest >= (12 * HOUR / MINUTE) as f32;
        let rests = days().filter(is_a_rest).filter(|day| day.value == value as f32).count();
        // Before it has seen a weekend, only a meter that hardly ever repeats itself can be judged.
        if changes < 20.0 || (self.past.len() < 7 && (chance > 0.1 || value == 0.0)) {
            // Even one that seldom changes does not stay put for longer than a long weekend.
            return if changes >= 4.0 && value != 0.0 && rests == 0 {
                (LONG_WEEKEND, 3)
            } else {
                (Millis::MAX, u32::MAX)
            };
        }
        // Time spent switched off says nothing about how long it stays at another value, here or in `chance`.
        let length_of = |day: &Day| if day.value == 0.0 && value != 0.0 { 0.0 } else { day.longest };
        let healthy = quantile(days().filter(|day| !day.was_stuck).map(length_of), 0.95);
        // A run that had an alert counts only if one comes on most days.
        let habit = quantile(days().map(length_of), 0.5);
        let longest = if rests >= 3 { CLOSURE } else { (2.0 * healthy.max(habit)) as Millis * MINUTE };
        (longest, (libm::log(CHANCE) / libm::log(chance)) as u32)
    }
}

fn message(sample: &Sample, lasted: Millis, scene: &Scene<'_>) -> String {
    let (name, value) = (name(scene.series), quantity(sample.value, &scene.unit(sample)));
    format!("{name} has read exactly {value} for over {}; it usually changes sooner", length(lasted))
}

//! `silence`: a series has sent nothing for far longer than it ever does.
//!
//! The next readings show the gap, so files and backlogs need no clock. A live node calls
//! [`Silence::wait`] to say so sooner; the alert is the same, with the same id and times.

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{AlertKind, DAY, HOUR, MINUTE, Millis, Period, Severity};

use super::routine::Routine;
use super::{Detector, Episode, Scene};
use crate::cleaning::{Marks, Sample};
use crate::wording::{length, name};

/// A reboot or a busy bus takes this long.
const SHORTEST: Millis = 10 * MINUTE;
/// A solar inverter is off while it is dark.
const LONGEST_NIGHT: Millis = 20 * HOUR;
/// A tariff may not apply for a week of holidays.
const LONGEST_TURN: Millis = 8 * DAY;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Silence {
    /// In place of what it learns.
    after: Option<Period>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Gaps {
    newest: Option<Millis>,
    /// The last gap that was no silence.
    step: Millis,
    is_punctual: bool,
    /// The least patience that it is owed.
    rest: Millis,
    /// A time after a long gap, which counts once the next reading shows that it was no stray.
    leap: Option<Millis>,
    routine: Routine,
    episode: Option<Box<Episode>>,
}

impl Silence {
    /// How long the series may be silent, once that is known.
    pub fn patience(&self, gaps: &Gaps) -> Option<Millis> {
        let longest = gaps.routine.usual().high.max(0.0) as Millis;
        let learned = (gaps.step > 0 && (gaps.is_punctual || gaps.routine.is_seasoned()))
            .then(|| (3 * gaps.step).max(2 * longest).max(gaps.rest));
        self.after.map(|after| after.0).or(learned)
    }

    /// Says that nothing has come in the `waited` since the last reading.
    pub fn wait(&self, gaps: &mut Gaps, waited: Millis, scene: &mut Scene<'_>) {
        self.confirm_leap(gaps, scene);
        let Some((newest, patience)) = gaps.newest.zip(self.patience(gaps)) else { return };
        if waited <= patience || scene.is_thinned {
            return;
        }
        let usual = if gaps.is_punctual { format!("every {}", length(gaps.step)) } else { "sooner".into() };
        let name = name(scene.series);
        let message = |waited| {
            format!("{name} has sent nothing for over {}; it usually reports {usual}", length(waited))
        };
        let episode = gaps.episode.get_or_insert_with(|| {
            let nothing = Sample {
                time: newest + patience,
                value: f64::NAN,
                row: 0,
                holds_s: 0,
                marks: Marks::empty(),
            };
            let start = newest + gaps.step.min(patience);
            Episode::new("silence", AlertKind::Silent, start, &nothing, f64::NAN, scene)
                .saying(message(patience))
                .fire(Severity::Warning, scene)
        });
        if waited > patience + DAY && episode.alert.severity < Severity::Critical {
            episode.alert.message = message(patience + DAY);
            episode.escalate(Severity::Critical, newest + patience + DAY, scene);
        }
    }

    /// The least wait that [`wait`](Self::wait) would act on.
    pub fn next_wait(&self, gaps: &Gaps) -> Option<Millis> {
        match gaps.episode.as_ref().map(|episode| episode.alert.severity) {
            None => Some(self.patience(gaps)? + 1),
            Some(Severity::Critical) => None,
            Some(_) => Some(self.patience(gaps)? + DAY + 1),
        }
    }

    fn confirm_leap(&self, gaps: &mut Gaps, scene: &mut Scene<'_>) {
        if let Some(time) = gaps.leap.take() {
            self.step_to(gaps, time, 0, scene);
        }
    }

    /// `holds` is the longest gap that may be the series' step.
    #[inline]
    fn step_to(&self, gaps: &mut Gaps, time: Millis, holds: Millis, scene: &mut Scene<'_>) {
        if let Some(gap) = gaps.newest.map(|newest| time - newest).filter(|gap| *gap > 0) {
            let was_silent = (self.may_be_silence(gaps, gap) || gaps.episode.is_some())
                && self.end_gap(gaps, gap, time, scene);
            gaps.routine.turn(time);
            gaps.routine.note(gap as f64, was_silent);
            if !was_silent && (gap <= holds || !gaps.is_punctual) {
                gaps.step = gap;
            }
        }
        gaps.newest = Some(time);
    }

    #[inline]
    fn may_be_silence(&self, gaps: &Gaps, gap: Millis) -> bool {
        self.after.map_or(gap > SHORTEST && gap > 3 * gaps.step, |after| gap > after.0)
    }

    /// Says whether the gap was a silence.
    #[cold]
    fn end_gap(&self, gaps: &mut Gaps, gap: Millis, now: Millis, scene: &mut Scene<'_>) -> bool {
        // A file that is ordered or read by the wrong clock shows such a gap when summer time starts or ends.
        if gaps.episode.is_none()
            && self.after.is_none()
            && (gap == HOUR || gap == HOUR + gaps.step)
            && is_sunday(now)
        {
            return true;
        }
        self.wait(gaps, gap, scene);
        let Some(mut episode) = gaps.episode.take() else { return false };
        let was_silent = self.patience(gaps).is_some_and(|patience| gap > patience);
        let outcome = if was_silent {
            format!("sent nothing for {}", length(gap))
        } else {
            "is back, with no reading missed".into()
        };
        episode.alert.message = format!("{} {outcome}", name(scene.series));
        episode.resolve(now, now, scene);
        was_silent
    }
}

/// Somewhere in the world.
fn is_sunday(time: Millis) -> bool {
    const FIRST_SUNDAY: Millis = 3 * DAY;
    (time - FIRST_SUNDAY + 14 * HOUR).rem_euclid(7 * DAY) < DAY + 2 * HOUR
}

impl Detector for Silence {
    type Memory = Gaps;
    const FORGETS_AT: Marks = Marks::RESTART;

    fn inspect(&self, gaps: &mut Gaps, samples: &[Sample], scene: &mut Scene<'_>) {
        if gaps.newest.is_none() {
            gaps.rest = if scene.takes_turns() {
                LONGEST_TURN
            } else if scene.is_export() {
                LONGEST_NIGHT
            } else {
                SHORTEST
            };
        }
        let mut rest = samples;
        while let [sample, later @ ..] = rest {
            if sample.marks.contains(Marks::BACK) {
                gaps.leap = None;
            }
            self.confirm_leap(gaps, scene);
            let keeps_step = gaps.step > 0 && gaps.newest == Some(sample.time - gaps.step);
            let is_leap = gaps.newest.is_some_and(|newest| self.may_be_silence(gaps, sample.time - newest));
            if is_leap && gaps.episode.is_none() {
                gaps.leap = Some(sample.time);
            } else {
                self.step_to(gaps, sample.time, sample.holds(), scene);
                gaps.is_punctual = sample.marks.contains(Marks::PUNCTUAL);
            }
            // More of the same step on the same day would teach it nothing.
            let is_alike = |pair: &&[Sample]| {
                (pair[1].time - pair[0].time, pair[1].marks) == (gaps.step, sample.marks)
                    && gaps.routine.is_today(pair[1].time)
            };
            let alike = if keeps_step && !is_leap { rest.windows(2).take_while(is_alike).count() } else { 0 };
            if alike > 0 {
                gaps.newest = Some(rest[alike].time);
            }
            rest = &later[alike..];
        }
    }

    fn finish(gaps: Gaps, now: Millis, scene: &mut Scene<'_>) {
        if let Some(episode) = gaps.episode {
            episode.resolve(now, now, scene);
        }
    }
}

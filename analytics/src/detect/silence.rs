//! `silence`: a series has sent nothing for far longer than it ever does.
//!
//! The next reading shows the gap, so files and backlogs need no clock. A live node calls
//! [`Silence::wait`] to say so sooner; the alert is the same, with the same id and times.

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{AlertKind, DAY, HOUR, MINUTE, Millis, Period, Severity};

use super::routine::Routine;
use super::{Detector, Episode, Scene};
use crate::cleaning::{Marks, Sample};
use crate::wording::{length, name};

/// A reboot or a busy bus takes this long.
const SHORTEST: Millis = 10 * MINUTE;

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
    routine: Routine,
    episode: Option<Box<Episode>>,
}

impl Silence {
    /// How long the series may be silent, once that is known.
    pub fn patience(&self, gaps: &Gaps) -> Option<Millis> {
        let longest = gaps.routine.usual().high.max(0.0) as Millis;
        let learned = (gaps.step > 0 && (gaps.is_punctual || gaps.routine.is_seasoned()))
            .then(|| (3 * gaps.step).max(2 * longest).max(SHORTEST));
        self.after.map(|after| after.0).or(learned)
    }

    /// Says that nothing has come in the `waited` since the last reading.
    pub fn wait(&self, gaps: &mut Gaps, waited: Millis, scene: &mut Scene<'_>) {
        let Some((newest, patience)) = gaps.newest.zip(self.patience(gaps)) else { return };
        if waited <= patience || scene.is_thinned {
            return;
        }
        let episode = gaps.episode.get_or_insert_with(|| {
            let usual =
                if gaps.is_punctual { format!("every {}", length(gaps.step)) } else { "sooner".into() };
            let message = format!(
                "{} has sent nothing for {}; it usually reports {usual}",
                name(scene.series),
                length(patience)
            );
            let nothing = Sample {
                time: newest + patience,
                value: f64::NAN,
                row: 0,
                holds_s: 0,
                marks: Marks::empty(),
            };
            let start = newest + gaps.step.min(patience);
            Episode::new("silence", AlertKind::Silent, start, &nothing, f64::NAN, scene)
                .saying(message)
                .fire(Severity::Warning, scene)
        });
        if waited > patience + DAY {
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

    fn inspect(&self, gaps: &mut Gaps, samples: &[Sample], scene: &mut Scene<'_>) {
        let shortest = self.after.map_or(SHORTEST, |after| after.0);
        for sample in samples {
            if let Some(gap) = gaps.newest.map(|newest| sample.time - newest) {
                let may_be_silence = gap > shortest && (gap > gaps.step || self.after.is_some());
                let was_silent =
                    (may_be_silence || gaps.episode.is_some()) && self.end_gap(gaps, gap, sample.time, scene);
                gaps.routine.turn(sample.time);
                gaps.routine.note(gap as f64, was_silent);
                if !was_silent && (gap <= sample.holds() || !gaps.is_punctual) {
                    gaps.step = gap;
                }
            }
            (gaps.newest, gaps.is_punctual) = (Some(sample.time), sample.marks.contains(Marks::PUNCTUAL));
        }
    }

    fn finish(gaps: Gaps, now: Millis, scene: &mut Scene<'_>) {
        if let Some(episode) = gaps.episode {
            episode.resolve(now, now, scene);
        }
    }
}

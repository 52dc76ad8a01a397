//! What it means to detectors when the clock that dates readings is set.

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Alert, AlertKind, MINUTE, Millis, sort};

/// Readings that are late for no longer than this cost less than learning their series afresh.
const SLACK: Millis = 5 * MINUTE;
const REMEMBERED: usize = 4;

/// What the clock showed just before, and just after.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub from: Millis,
    pub to: Millis,
}

impl Step {
    /// Whether a series whose newest time is this was dated by the clock, and is now left in the future.
    pub fn strands(self, newest: Millis) -> bool {
        self.from > self.to + SLACK && (self.to + SLACK..=self.from + SLACK).contains(&newest)
    }
}

/// The latest steps forward.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Steps(Vec<Step>);

impl Steps {
    pub fn note(&mut self, step: Step) {
        self.0.extend((step.to > step.from).then_some(step));
        self.0.drain(..self.0.len().saturating_sub(REMEMBERED));
    }

    /// Removes the silences that show only as a gap across a step. One that was waited for has fired before.
    pub fn hush(&self, alerts: &mut Vec<Alert>) {
        let is_across = |alert: &&Alert| {
            let spans = |step: &Step| alert.start < step.to && alert.end.is_some_and(|end| end > step.from);
            alert.kind == AlertKind::Silent && self.0.iter().any(spans)
        };
        let mut gaps: Vec<_> = alerts.iter().filter(is_across).map(|alert| alert.id).collect();
        sort::by(&mut gaps, Ord::cmp);
        let is_new = |alert: &&Alert| alert.revision == 1 && gaps.binary_search(&alert.id).is_ok();
        let mut hushed: Vec<_> = alerts.iter().filter(is_new).map(|alert| alert.id).collect();
        sort::by(&mut hushed, Ord::cmp);
        alerts.retain(|alert| hushed.binary_search(&alert.id).is_err());
    }
}

#[cfg(test)]
mod tests {
    use wattmesh_protocol::{DAY, HOUR, Scope};

    use super::*;

    #[test]
    fn only_a_gap_across_a_step_is_no_silence() {
        let silent =
            |start| Alert::warning(AlertKind::Silent, Scope::Meter("flat".into()), "power", start, "".into());
        let mut steps = Steps::default();
        steps.note(Step { from: DAY, to: 2 * DAY });
        let kept = [
            silent(0).resolved(2 * DAY),
            silent(DAY - 1),
            silent(3 * DAY),
            silent(3 * DAY).resolved(4 * DAY),
        ];
        let mut alerts = [&[silent(DAY), silent(DAY).resolved(2 * DAY)], &kept[..]].concat();
        steps.hush(&mut alerts);
        assert_eq!(alerts, kept);
    }

    #[test]
    fn a_step_back_strands_only_what_the_clock_had_reached() {
        let back = Step { from: 2 * DAY, to: DAY };
        assert_eq!(
            [DAY, DAY + HOUR, 2 * DAY, 3 * DAY].map(|newest| back.strands(newest)),
            [false, true, true, false]
        );
        assert!(!Step { from: DAY, to: 2 * DAY }.strands(DAY));
    }
}

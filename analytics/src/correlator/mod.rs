//! Looks across series, to fold alerts that have one cause and to play down those that have none.

mod absences;
mod census;
mod folds;

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Alert, AlertId, AlertKind, HOUR, Millis, SeriesId, Severity, sort};

use self::absences::Absences;
use self::census::Census;
use self::folds::Folds;
use crate::Vote;

/// Feed it a pipeline's votes and then its alerts, as much at a time as is at hand. It holds nothing
/// back for later: what arrives after an alert was passed on can no longer change that revision.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Correlator {
    absences: Absences,
    census: Census,
    folds: Folds,
    /// Alerts that were played down since the fleet was low too, and when to look again.
    excused: HashMap<AlertId, (Alert, Millis)>,
    /// The same by time. One that `excused` no longer has is passed over.
    checks: BTreeSet<(Millis, AlertId)>,
    /// The last revision passed on, of each firing alert.
    told: HashMap<AlertId, Told>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Told {
    revision: u32,
    severity: Severity,
    raised: Millis,
}

impl Correlator {
    /// Notes a meter, if it is new. `group` is what it depends on, such as its agent.
    pub fn enlist(&mut self, meter: &Arc<str>, group: &Arc<str>) {
        self.census.enlist(meter, group);
    }

    /// Each vote comes with its meter and its series.
    pub fn count<'a>(&mut self, votes: impl Iterator<Item = (&'a str, SeriesId, Vote)>) {
        votes.for_each(|(meter, id, vote)| self.census.count(id, meter, vote));
    }

    /// Returns what users should hear. `now` is the event time that the readings have reached.
    pub fn correlate(&mut self, mut alerts: Vec<Alert>, now: Millis) -> Vec<Alert> {
        fn rank(alert: &Alert) -> (Millis, &str, bool, &str) {
            (
                alert.revised,
                alert.scope.name(),
                !matches!(&*alert.channel, "power" | "energy"),
                &alert.channel,
            )
        }
        sort::by(&mut alerts, |a, b| rank(a).cmp(&rank(b)));
        alerts.retain(|alert| self.absences.admit(alert));
        let mut news = Vec::new();
        for moment in alerts.chunk_by(|a, b| a.revised == b.revised) {
            self.advance(moment[0].revised - 1, &mut news);
            let moment = moment.iter().map(|alert| self.excuse(alert.clone())).collect();
            self.folds.take(moment, &self.census, &mut news);
        }
        self.advance(now, &mut news);
        news.iter_mut().for_each(|alert| self.renumber(alert));
        news
    }

    /// A fleet that dips together is on holiday.
    fn excuse(&mut self, mut alert: Alert) -> Alert {
        let was_excused = self.excused.remove(&alert.id).is_some();
        let is_new = alert.revision == 1 && alert.kind == AlertKind::UnderReading;
        if (was_excused && alert.severity == Severity::Warning)
            || (is_new && self.census.is_low(alert.revised, 0.6))
        {
            if alert.is_firing() {
                self.look_again(alert.clone(), alert.revised + 6 * HOUR);
            }
            alert.severity = Severity::Info;
            alert.message += ". Many other meters are low too";
        }
        alert
    }

    fn look_again(&mut self, alert: Alert, time: Millis) {
        self.checks.insert((time, alert.id));
        self.excused.insert(alert.id, (alert, time));
    }

    /// Acts on what has fallen due by `now`.
    fn advance(&mut self, now: Millis, news: &mut Vec<Alert>) {
        let mut left_behind = Vec::new();
        // One meter's clock may be far ahead, so another must have got there too.
        while let Some(&(due, id)) = self.checks.first()
            && due <= now
            && self.census.has_reached(due)
        {
            self.checks.pop_first();
            let is_current = self.excused.get(&id).is_some_and(|(_, check)| *check == due);
            let Some((alert, _)) = is_current.then(|| self.excused.remove(&id)).flatten() else { continue };
            // Its own recovery takes up to a day to show, so the fleet must have been back for longer.
            if [0, 12, 30].iter().any(|hours| self.census.is_low(due - hours * HOUR, 0.25)) {
                self.look_again(alert, due + 6 * HOUR);
            } else {
                left_behind.push(Alert { raised: due, revised: due, revision: 2, ..alert });
            }
        }
        self.folds.take(left_behind, &self.census, news);
        self.folds.advance(now, news);
    }

    /// Folding and excusing add and remove revisions, and move the time at which users were warned.
    fn renumber(&mut self, alert: &mut Alert) {
        if let Some(Told { revision, severity, raised }) = self.told.remove(&alert.id) {
            alert.revision = revision + 1;
            alert.severity = alert.severity.max(severity);
            if severity > Severity::Info || alert.severity == Severity::Info {
                alert.raised = raised;
            }
        } else if alert.is_firing() {
            alert.revision = 1;
        }
        if alert.is_firing() {
            self.told.insert(
                alert.id,
                Told { revision: alert.revision, severity: alert.severity, raised: alert.raised },
            );
        }
    }
}

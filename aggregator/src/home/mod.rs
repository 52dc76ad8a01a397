//! What the home partition knows of the whole fleet. It does no I/O and reads no clock.

pub mod assembly;
pub mod desk;
pub mod lookout;
pub mod roster;
pub mod silence;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wattmesh_analytics::Correlator;
use wattmesh_protocol::{Alert, AlertKind, Millis};
use wattmesh_topology::{Grids, Watch};

use self::assembly::Assembly;
use self::desk::{Desk, News};
use self::roster::Roster;
use crate::detection::Word;
use crate::detection::replays::{self, Origin};
use crate::grids::shelf::Shelf;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Home {
    pub roster: Roster,
    pub desk: Desk,
    pub assembly: Assembly,
    pub shelf: Shelf,
    pub watch: Watch,
    correlator: Correlator,
    /// The live fleet never meets a replay's meters.
    replays: BTreeMap<Arc<str>, Correlator>,
}

impl Home {
    pub fn hear(&mut self, Word { sender, mut testimony, clashes, accounts, ahead }: Word, news: &mut News) {
        for alert in ahead {
            if !(alert.is_firing() && self.watch.is_explained(&self.shelf.atlas.read().grids, &alert)) {
                self.desk.take_ahead(alert, news);
            }
        }
        let correlator = match sender.filter(|sender| Origin::of(sender) == Origin::Replay) {
            Some(replay) => self.replays.entry(replay).or_default(),
            None => {
                self.roster.count(&testimony);
                let (alerts, retired) = (std::mem::take(&mut testimony.findings.alerts), &testimony.retired);
                testimony.findings.alerts = match self.shelf.has_meters() {
                    true => self.consult(|watch, grids| watch.hear(grids, accounts, alerts, retired), news),
                    false => alerts,
                };
                &mut self.correlator
            }
        };
        let findings = testimony.judge(correlator);
        clashes.into_iter().chain(findings.alerts).for_each(|alert| self.desk.take(alert, news));
        news.published.outliers.extend(findings.outliers);
    }

    /// Takes a revision from the roster.
    pub fn miss(&mut self, alert: Alert, news: &mut News) {
        if *alert.channel == *roster::AGENT {
            self.tend(|watch, grids| watch.hear(grids, Vec::new(), vec![alert], &[]), news);
        } else {
            self.desk.take(alert, news);
        }
    }

    /// Passes on what the watch lets go of between two deliveries.
    pub fn tend(&mut self, act: impl FnOnce(&mut Watch, &Grids) -> Vec<Alert>, news: &mut News) {
        let alerts = self.consult(act, news);
        self.correlator
            .correlate(alerts, Millis::MIN)
            .into_iter()
            .for_each(|alert| self.desk.take(alert, news));
    }

    /// Returns the alerts that are the correlator's business, and gives the rest to the desk.
    fn consult(&mut self, act: impl FnOnce(&mut Watch, &Grids) -> Vec<Alert>, news: &mut News) -> Vec<Alert> {
        let mut alerts = act(&mut self.watch, &self.shelf.atlas.read().grids);
        let is_final = |alert: &mut Alert| match alert.kind {
            AlertKind::Offline => *alert.channel == *roster::AGENT,
            kind => matches!(kind, AlertKind::Outage | AlertKind::Imbalance),
        };
        alerts.extract_if(.., is_final).for_each(|alert| self.desk.take(alert, news));
        alerts
    }

    pub fn replays(&self) -> impl Iterator<Item = &Arc<str>> {
        self.replays.keys()
    }

    pub fn end_replay(&mut self, replay: &str, news: &mut News) {
        self.replays.remove(replay);
        self.desk.abandon(|alert| replays::is_of(replay, alert.scope.name()), news);
    }
}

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
    correlator: Correlator,
    /// The live fleet never meets a replay's meters.
    replays: BTreeMap<Arc<str>, Correlator>,
}

impl Home {
    pub fn hear(&mut self, Word { sender, testimony, clashes }: Word, news: &mut News) {
        let correlator = match sender.filter(|sender| Origin::of(sender) == Origin::Replay) {
            Some(replay) => self.replays.entry(replay).or_default(),
            None => {
                self.roster.count(&testimony);
                &mut self.correlator
            }
        };
        let findings = testimony.judge(correlator);
        clashes.into_iter().chain(findings.alerts).for_each(|alert| self.desk.take(alert, news));
        news.published.outliers.extend(findings.outliers);
    }

    pub fn replays(&self) -> impl Iterator<Item = &Arc<str>> {
        self.replays.keys()
    }

    pub fn end_replay(&mut self, replay: &str, news: &mut News) {
        self.replays.remove(replay);
        self.desk.abandon(|alert| replays::is_of(replay, alert.scope.name()), news);
    }
}

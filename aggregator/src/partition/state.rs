//! All that follows from a partition's log. Applying the same records always gives the same state and news.

use serde::{Deserialize, Serialize};
use wattmesh_topology::Watch;

use super::control::Order;
use super::record::Event;
use crate::detection::{Detection, Word};
use crate::home::Home;
use crate::home::desk::News;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct State {
    pub detection: Detection,
    /// Empty in all but the home partition.
    pub home: Home,
}

impl State {
    /// `order` is the one that an [`Event::Ordered`] stands for. The word is for home to hear.
    pub fn apply(&mut self, event: Event, order: Option<Order>, news: &mut News) -> Option<Word> {
        let State { detection, home } = self;
        match event {
            Event::Delivered => return detection.conclude(),
            Event::Changed(change) => return Some(detection.change(change)),
            Event::SentAhead(agent, alerts) => return Some(detection.hear_ahead(agent, alerts)),
            Event::CaughtUp(agent) => return detection.catch_up(&agent),
            Event::Ordered => return self.obey(order?, news),
            Event::Sighted(sighting) => {
                home.roster.apply(sighting).into_iter().for_each(|alert| home.miss(alert, news));
            }
            Event::ReplayEnded(replay) => {
                detection.end_replay(&replay);
                home.end_replay(&replay, news);
            }
            Event::Regridded(number) => {
                home.shelf.adopt(number);
                home.tend(Watch::reconsider, news);
            }
            Event::TalliesStarted => _ = detection.tallies.get_or_insert_default(),
            Event::Watched { time, patience } => {
                home.tend(|watch, grids| watch.pass(grids, time, patience), news)
            }
            Event::Gathered(_) => {}
        }
        None
    }

    fn obey(&mut self, order: Order, news: &mut News) -> Option<Word> {
        let State { detection, home } = self;
        let desk = &mut home.desk;
        match order {
            Order::Acknowledge(id, acknowledgement) => desk.acknowledge(id, acknowledgement, news),
            Order::Silence(silence) => desk.begin_silence(silence, news),
            Order::EndSilence(id) => desk.end_silence(id, news),
            Order::RetireMeter { agent, meter } => {
                return Some(detection.retire(&agent, |name| *name == *meter));
            }
            Order::RetireAgent { agent, now } => {
                home.roster.retire(&agent, now).into_iter().for_each(|alert| home.miss(alert, news));
                return Some(detection.retire(&agent, |_| true));
            }
        }
        None
    }
}

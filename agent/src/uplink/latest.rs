//! The newest alerts that still fire, which go ahead of a backlog.

use std::collections::VecDeque;

use tokio::sync::watch;
use wattmesh_protocol::frame::MAX_AHEAD;
use wattmesh_protocol::{Alert, DAY, HOUR, Millis};

/// An alert that was last revised before this came of a recording, or of a wrong clock.
const LIVE: Millis = 31 * DAY;

/// Oldest first.
#[derive(Clone, Default)]
pub struct Latest(watch::Sender<VecDeque<Alert>>);

impl Latest {
    pub fn track<'a>(&self, revisions: impl IntoIterator<Item = &'a Alert>) {
        for alert in revisions {
            self.0.send_modify(|latest| {
                latest.retain(|known| known.id != alert.id);
                latest.extend(alert.is_firing().then(|| alert.clone()));
                latest.drain(..latest.len().saturating_sub(MAX_AHEAD));
            });
        }
    }

    /// Returns a function of the time that gives them whenever they have changed, and else none.
    pub fn news(&self) -> impl FnMut(Millis) -> Vec<Alert> + use<> {
        let mut latest = self.0.subscribe();
        latest.mark_changed();
        move |now| {
            let latest = latest.borrow_and_update();
            if !latest.has_changed() {
                return Vec::new();
            }
            latest.iter().filter(|alert| (now - LIVE..now + HOUR).contains(&alert.revised)).cloned().collect()
        }
    }
}

#[cfg(test)]
mod tests {
    use wattmesh_protocol::{AlertKind, Scope};

    use super::*;

    #[test]
    fn the_newest_that_fire_are_news_once_unless_they_are_of_another_time() {
        let spike = |start| {
            Alert::warning(AlertKind::Spike, Scope::Meter("flat".into()), "power", start, "high".into())
        };
        let (latest, now) = (Latest::default(), 100 * DAY);
        let spikes: Vec<_> = (0..=MAX_AHEAD as Millis).map(|late| spike(now + late)).collect();
        latest.track(&spikes);
        let mut news = latest.news();
        assert_eq!([news(now), news(now)], [&spikes[1..], &[]]);
        latest.track(&[spikes[1].clone().resolved(now + 1), spike(now - 2 * LIVE)]);
        assert_eq!(news(now), spikes[2..]);
    }
}

//! `bernoulli`: one uniform sample of a fixed size from all series in each window, by binary Bernoulli sampling.

pub mod protocol;

use serde::{Deserialize, Serialize};
use wattmesh_protocol::Period;

use self::protocol::{Coordinator, Site};
use super::fleet::{Draw, Entry, default_lateness, weighted};
use super::settings::{Size, Window};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bernoulli {
    size: Size,
    window: Window,
    #[serde(default = "default_lateness")]
    lateness: Period,
}

/// On one node there is one site, and its messages arrive at once.
impl Draw for Bernoulli {
    type Pool = (Site, Coordinator<Entry>);

    fn window(&self) -> (Window, Period) {
        (self.window, self.lateness)
    }

    fn open(&self, window: i64) -> Self::Pool {
        (Site::new(window, 0), Coordinator::new(window, self.size.get(), 1))
    }

    #[inline]
    fn offer(
        &self,
        (site, coordinator): &mut Self::Pool,
        _: u64,
        tickets: impl ExactSizeIterator<Item = u64>,
        entry: impl Fn(usize) -> Entry,
    ) {
        for (place, ticket) in tickets.enumerate() {
            if let Some(round) = site.see(ticket, || entry(place)).and_then(|offer| coordinator.take(offer)) {
                site.hear(round);
            }
        }
    }

    fn candidates((_, coordinator): &Self::Pool) -> usize {
        coordinator.candidates()
    }

    fn draw(&self, (site, mut coordinator): Self::Pool) -> Vec<Entry> {
        coordinator.end(site.end());
        let (sample, seen) = coordinator.draw();
        let factor = seen as f64 / sample.len() as f64;
        weighted(sample.into_iter(), factor).collect()
    }
}

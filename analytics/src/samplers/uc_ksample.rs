//! `uc_ksample`: a fixed share like `ksample`, drawn over several slots at once so that neighbours can both be kept.

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Catalog, Columns, Run, SeriesId};

use super::reservoir::Urn;
use super::settings::{Share, Window};
use crate::chain::{PerSeries, Seed};

/// Uniformity confidence falls towards a limit, so a floor below it would ask for an endless window.
const MAX_SLOTS: u64 = 100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UcKSample {
    rate: Share,
    /// The least uniformity confidence: the share of same-size subsets that can be drawn.
    #[serde(default = "default_confidence")]
    confidence: Share,
}

fn default_confidence() -> Share {
    Share(0.7)
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Draws {
    urn: Urn,
    window: u64,
    /// Readings and winners of the windows before this one.
    seen: u64,
    kept: u64,
}

/// 1 − C(k, r+1) / C(k+m, r+1), for a window of k = r·m readings.
fn uniformity_confidence(slots: u64, slot_length: u64) -> f64 {
    let (k, m) = ((slots * slot_length) as f64, slot_length as f64);
    1.0 - (0..=slots).map(|taken| (k - taken as f64) / (k + m - taken as f64)).product::<f64>()
}

impl UcKSample {
    fn window(&self) -> u64 {
        let slot_length = (1.0 / self.rate.0).round() as u64;
        let slots = (2..=MAX_SLOTS)
            .take_while(|&slots| uniformity_confidence(slots, slot_length) >= self.confidence.0);
        slots.last().unwrap_or(1) * slot_length
    }

    /// Rounding over all windows so far keeps an odd rate exact. A window that would get nothing gets one.
    fn close(&self, urn: &mut Urn, (seen, kept): (&mut u64, &mut u64), out: &mut Columns) {
        if urn.progress.seen > 0 {
            *seen += urn.progress.seen;
            let size = self.rate.of(*seen).saturating_sub(*kept).clamp(1, urn.progress.seen);
            *kept += size;
            urn.close(size as usize, out);
        }
    }
}

impl PerSeries for UcKSample {
    type Memory = Draws;

    fn start(&self, id: SeriesId, catalog: &mut Catalog, seed: Seed) -> Draws {
        Draws { urn: Urn::new(seed.random(&catalog[id])), window: self.window(), seen: 0, kept: 0 }
    }

    fn pass(&self, Draws { urn, window, seen, kept }: &mut Draws, run: Run<'_>, out: &mut Columns) {
        let most = self.rate.of(*window) as usize;
        urn.fill(run, most, Window::Readings(*window), |urn| self.close(urn, (seen, kept), out));
    }

    fn flush(&self, Draws { urn, seen, kept, .. }: &mut Draws, out: &mut Columns) {
        self.close(urn, (seen, kept), out);
    }

    fn held(draws: &Draws) -> u64 {
        draws.urn.progress.seen
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_window_is_the_longest_that_keeps_the_confidence() {
        let confidences = [1, 2, 3, 4].map(|slots| (uniformity_confidence(slots, 10) * 1e4).round());
        assert_eq!(confidences, [7632.0, 7192.0, 7001.0, 6894.0]);
        let window = |confidence| UcKSample { rate: Share(0.1), confidence: Share(confidence) }.window();
        assert_eq!([0.9, 0.7, 0.5].map(window), [10, 30, 10 * MAX_SLOTS]);
    }
}

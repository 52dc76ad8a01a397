//! The Kalman noise of each channel.

use std::sync::Arc;

use indexmap::IndexMap;
use wattmesh_analytics::{Noise, fit_noise};

use super::excerpt::Excerpt;

const MIN_READINGS: usize = 100;
/// Of one series.
const MAX_READINGS: usize = 20_000;
const MAX_CHANNELS: usize = 16;

/// That of the channel's median series. Counters and constants have none.
pub fn fit(excerpt: &Excerpt) -> Vec<(Arc<str>, Noise)> {
    let mut by_channel = IndexMap::<_, Vec<Noise>>::new();
    for (id, values) in excerpt.levels().filter(|(_, values)| values.len() >= MIN_READINGS) {
        let noise = fit_noise(&values[..values.len().min(MAX_READINGS)]);
        if [noise.q, noise.r].iter().all(|variance| (1e-99..1e99).contains(variance)) {
            by_channel.entry(excerpt.catalog[id].channel.clone()).or_default().push(noise);
        }
    }
    // The filter depends only on the ratio.
    let median = |(channel, mut fits): (_, Vec<Noise>)| {
        fits.sort_by(|a, b| (a.q / a.r).total_cmp(&(b.q / b.r)));
        (channel, fits[fits.len() / 2])
    };
    by_channel.into_iter().take(MAX_CHANNELS).map(median).collect()
}

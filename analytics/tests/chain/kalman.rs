//! `kalman`, on a value that wanders and is measured with error.

use std::f64::consts::TAU;

use rand::RngExt;
use serde_json::{Value, json};
use wattmesh_analytics::fit_noise;

use crate::rig::{Input, Random, random};
use crate::statistics::mean_and_deviation;

fn normal(random: &mut Random, variance: f64) -> f64 {
    (-2.0 * variance * (1.0 - random.random::<f64>()).ln()).sqrt() * (TAU * random.random::<f64>()).cos()
}

fn walk(seed: u64, count: usize, q: f64, r: impl Fn(usize) -> f64) -> Vec<f64> {
    let (mut random, mut truth) = (random(seed), 0.0);
    let mut next = |index| {
        truth += normal(&mut random, q);
        truth + normal(&mut random, r(index))
    };
    (0..count).map(&mut next).collect()
}

fn smooth(settings: Value, readings: &[f64]) -> Vec<f64> {
    let output =
        Input::grid(1, readings.len(), |_, minute| readings[minute]).through(json!({"kalman": settings}));
    let values = |channel: &str| {
        output[&("0".into(), channel.into())].iter().map(|kept| kept.value).collect::<Vec<_>>()
    };
    assert_eq!(values("power"), readings);
    values("power_kalman")
}

/// The share of each innovation that the filter took.
fn gains(readings: &[f64], smoothed: &[f64]) -> Vec<f64> {
    (1..readings.len())
        .map(|at| (smoothed[at] - smoothed[at - 1]) / (readings[at] - smoothed[at - 1]))
        .collect()
}

/// The R that a settled gain means, given Q.
fn implied_r(gain: f64, q: f64) -> f64 {
    q * (1.0 - gain) / (gain * gain)
}

#[test]
fn the_gain_settles_and_innovations_are_white_with_unit_variance() {
    let readings = walk(1, 20_000, 0.01, |_| 0.5);
    let smoothed = smooth(json!({}), &readings);
    assert!((gains(&readings, &smoothed)[500] - 0.13177).abs() < 1e-5);
    let spread = (0.5 / (1.0 - 0.13177_f64)).sqrt();
    let innovations: Vec<f64> =
        (100..readings.len()).map(|at| (readings[at] - smoothed[at - 1]) / spread).collect();
    let (mean, deviation) = mean_and_deviation(&innovations);
    let (next, _) =
        mean_and_deviation(&innovations.windows(2).map(|pair| pair[0] * pair[1]).collect::<Vec<_>>());
    assert!(
        mean.abs() < 0.025 && (deviation - 1.0).abs() < 0.02 && next.abs() < 0.025,
        "{mean} {deviation} {next}"
    );
}

#[test]
fn a_and_h_take_their_places_in_the_update() {
    let smoothed = smooth(json!({"a": 0.5, "h": 2, "q": 6, "r": 2}), &[8.0, 8.0]);
    // P⁻ = 0.25·1000 + 6 = 256, so K = 512/1026 and P = 512/1026.
    let (first, variance) = (8.0 * 512.0 / 1026.0, 0.25 * 512.0 / 1026.0 + 6.0);
    let second = first / 2.0 + 2.0 * variance / (4.0 * variance + 2.0) * (8.0 - first);
    assert!((smoothed[0] - first).abs() < 1e-12 && (smoothed[1] - second).abs() < 1e-12);
}

#[test]
fn it_starts_at_the_first_reading_whatever_the_scale() {
    assert!((smooth(json!({"q": 100, "r": 340_000}), &[3000.0])[0] - 3000.0).abs() < 2.0);
}

#[test]
fn recommended_noise_is_the_variance_of_the_readings_errors() {
    for r in [0.01, 4.0, 100.0] {
        let (readings, q) = (walk(2, 12_800, r / 1e4, |_| r), r / 20.0);
        let smoothed = smooth(json!({"noise": "recommended", "q": q}), &readings);
        assert_eq!(smoothed[..128], readings[..128]);
        let found: Vec<f64> = gains(&readings, &smoothed)
            .into_iter()
            .skip(250)
            .step_by(128)
            .map(|gain| implied_r(gain, q))
            .collect();
        assert!(
            (mean_and_deviation(&found).0 / r - 1.0).abs() < 0.05,
            "{r}: {:?}",
            mean_and_deviation(&found)
        );
    }
}

#[test]
fn the_likelihood_fit_finds_q_and_r() {
    let fits: Vec<_> = (0..40).map(|seed| fit_noise(&walk(seed, 2000, 0.1, |_| 4.0))).collect();
    let (q, q_spread) = mean_and_deviation(&fits.iter().map(|noise| noise.q).collect::<Vec<_>>());
    let (r, r_spread) = mean_and_deviation(&fits.iter().map(|noise| noise.r).collect::<Vec<_>>());
    assert!(
        (q - 0.1).abs() < 0.01 && q_spread < 0.022 && (r - 4.0).abs() < 0.08 && r_spread < 0.18,
        "{q}±{q_spread} {r}±{r_spread}"
    );
}

#[test]
fn adaptive_noise_tracks_a_step() {
    let readings = walk(3, 20_000, 0.1, |index| if index < 10_000 { 0.25 } else { 25.0 });
    let gains = gains(&readings, &smooth(json!({"noise": "adaptive"}), &readings));
    for (part, r) in [(&gains[1000..10_000], 0.25), (&gains[11_000..], 25.0)] {
        let ratio = implied_r(mean_and_deviation(part).0, 0.1) / r;
        assert!((0.7..1.5).contains(&ratio), "{r}: {ratio}");
    }
}

#[test]
fn steady_readings_and_gaps_leave_it_sound() {
    let readings: Vec<f64> = (0..1000).map(|index| if index == 700 { 1e300 } else { 5.0 }).collect();
    for noise in ["fixed", "recommended", "adaptive"] {
        let smoothed = smooth(json!({"noise": noise}), &readings);
        assert!(smoothed.len() == 999 && smoothed.iter().all(|value| (value - 5.0).abs() < 0.01), "{noise}");
    }
}

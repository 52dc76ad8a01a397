//! How often the intervals of fleet estimates hold the truth.

use std::f64::consts::TAU;

use rand::RngExt;
use rand::seq::IndexedRandom;
use serde_json::json;
use wattmesh_analytics::Tier;
use wattmesh_analytics::bernoulli::{Drawn, Sample, Span};
use wattmesh_analytics::estimate::{BadRequest, Estimate, Figure, Quantile, estimate};
use wattmesh_protocol::{Flags, HOUR, Reading, Series, SeriesKind};

use crate::rig::{Flow, Input, Random, plan, power, random};
use crate::statistics::is_unbiased;

fn normal(random: &mut Random) -> f64 {
    (-2.0 * (1.0 - random.random::<f64>()).ln()).sqrt() * (TAU * random.random::<f64>()).cos()
}

fn voltage(random: &mut Random) -> f64 {
    230.0 + 2.0 * normal(random)
}

/// A base load, and one time in twelve a kettle or an oven.
fn household(random: &mut Random) -> f64 {
    let appliance = if random.random_ratio(1, 12) { random.random_range(1.0..3.0) } else { 0.0 };
    0.2 * (0.8 * normal(random)).exp() + appliance
}

fn sample_of<'a>(values: impl Iterator<Item = &'a f64>, seen: usize) -> Sample {
    let series = power("a");
    let reading = |value| Reading { time: 0, value, flags: Flags::empty(), weight: 1.0 };
    let entries: Vec<_> =
        values.map(|&value| Drawn { ticket: 0, series: series.clone(), reading: reading(value) }).collect();
    Sample { span: Span::Time(0..HOUR), size: entries.len(), seen: seen as u64, is_weighted: false, entries }
}

/// How often the 95% intervals of the mean, the median and the upper quartile hold the truth.
fn coverage(shape: fn(&mut Random) -> f64, size: usize, readings: usize) -> [f64; 3] {
    let (random, trials) = (&mut random(1), if size < 1000 { 2000 } else { 600 });
    let mut all: Vec<f64> = (0..readings).map(|_| shape(random)).collect();
    all.sort_by(f64::total_cmp);
    let truths =
        [all.iter().sum::<f64>() / readings as f64, all[readings / 2 - 1], all[readings * 3 / 4 - 1]];
    let mut hits = [0; 3];
    for _ in 0..trials {
        let Estimate { mean, quantiles, .. } =
            estimate(&sample_of(all.sample(random, size), readings), 0.95, &[0.5, 0.75]).unwrap().remove(0);
        for (place, figure) in
            [mean.unwrap(), quantiles[0].figure, quantiles[1].figure].into_iter().enumerate()
        {
            let (low, high) = figure.interval.unwrap();
            hits[place] += u32::from((low..=high).contains(&truths[place]));
        }
    }
    hits.map(|hits| f64::from(hits) / f64::from(trials))
}

#[test]
fn intervals_hold_the_truth_as_often_as_they_claim() {
    let log_normal: fn(&mut Random) -> f64 = |random| normal(random).exp();
    for (name, shape) in [("log-normal", log_normal), ("voltage", voltage), ("household", household)] {
        for (size, readings) in [(30, 50_000), (100, 50_000), (1000, 50_000), (100, 128)] {
            let [mean, median, quartile] = coverage(shape, size, readings);
            println!("{name}, {size} of {readings}: {mean:.3} {median:.3} {quartile:.3}");
            assert!((0.93..0.98).contains(&mean) && median > 0.93 && quartile > 0.93);
        }
    }
}

#[test]
fn an_interval_that_the_sample_cannot_support_is_absent() {
    let of = |values: &[f64]| {
        estimate(&sample_of(values.iter(), 10_000), 0.95, &[0.5, 0.99, 0.0, 1.0]).unwrap().remove(0)
    };
    let rising: Vec<f64> = (1..=100).map(f64::from).collect();
    let intervals =
        |count| of(&rising[..count]).quantiles.iter().map(|one| one.figure.interval).collect::<Vec<_>>();
    assert_eq!(intervals(5), [None; 4]);
    assert_eq!(intervals(6), [Some((1.0, 6.0)), None, None, None]);
    assert_eq!(intervals(100), [Some((40.0, 61.0)), None, None, None]);
    assert_eq!(of(&rising[..29]).mean, Some(Figure { value: 15.0, interval: None }));
    assert_eq!(of(&[0.0; 100]).mean, Some(Figure { value: 0.0, interval: None }));
    assert_eq!((of(&[f64::NAN]).mean, of(&[f64::NAN]).quantiles), (None, Vec::new()));
}

#[test]
fn a_wrong_request_is_refused() {
    let sample = sample_of([1.0].iter(), 1);
    assert_eq!(estimate(&sample, 95.0, &[]), Err(BadRequest::Confidence(95.0)));
    assert_eq!(estimate(&sample, 0.9, &[50.0]), Err(BadRequest::Quantile(50.0)));
    assert_eq!(estimate(&sample, 0.9, &[0.5; 101]), Err(BadRequest::TooManyQuantiles));
}

fn estimates(input: &Input, stages: &[serde_json::Value], seed: u64) -> Vec<Estimate> {
    let mut flow = Flow::new(plan(stages, seed, Tier::Stored), input);
    flow.pipeline.keep_samples();
    input.batches(1000).into_iter().for_each(|columns| flow.take(columns));
    flow.retune(plan(&[], 0, Tier::Stored));
    estimate(&flow.pipeline.take_samples()[0], 0.95, &[0.5]).unwrap()
}

#[test]
fn a_whole_window_gives_exact_figures_for_each_unit() {
    let mut input = Input::grid(1, 4, |_, minute| [1.0, f64::NAN, 2.0, 6.0][minute]);
    let thinned = Series { thinned: true, ..Series::new("b", "power", "W", SeriesKind::Gauge) };
    input.add(thinned, 0, 500.0, Flags::empty());
    let [watts, kilowatts] = &estimates(&input, &[json!({"bernoulli": {"size": 9, "window": "1h"}})], 0)[..]
    else {
        panic!()
    };
    let exact = |value| Figure { value, interval: Some((value, value)) };
    assert_eq!((&*watts.unit, watts.mean, watts.is_thinned), ("W", Some(exact(500.0)), true));
    assert_eq!((kilowatts.sampled, kilowatts.missing, kilowatts.readings), (3, 1, 3.0));
    assert_eq!(
        (kilowatts.mean, &kilowatts.quantiles[..]),
        (Some(exact(3.0)), &[Quantile { share: 0.5, figure: exact(2.0) }][..])
    );
    assert!(!kilowatts.is_thinned && !kilowatts.is_weighted);
}

#[test]
fn an_earlier_samplers_weights_count_and_leave_no_interval() {
    // The reservoir keeps all of the first meter, and a fifth of the second.
    let mut input = Input::grid(1, 10, |_, _| 0.0);
    (0..50).for_each(|time| input.add(power("busy"), time, 6.0, Flags::empty()));
    let stages = [
        json!({"reservoir": {"size": 10, "window": "1h"}}),
        json!({"bernoulli": {"size": 6, "window": "1h"}}),
    ];
    let all: Vec<_> = (0..500).map(|seed| estimates(&input, &stages, seed).remove(0)).collect();
    assert!(all.iter().all(|one| one.is_weighted && one.mean.unwrap().interval.is_none()));
    assert!(is_unbiased(&all.iter().map(|one| one.readings).collect::<Vec<_>>(), 60.0));
    let totals: Vec<_> = all.iter().map(|one| one.readings * one.mean.unwrap().value).collect();
    assert!(is_unbiased(&totals, 300.0));
}

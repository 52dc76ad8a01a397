//! Each sampler passes its test, and a version with a plausible mistake fails the same test.
//!
//! Series and windows draw independently, so each is one trial.

use std::collections::{BTreeMap, BTreeSet};

use rand::RngExt;
use rand::seq::index;
use serde_json::{Value, json};
use wattmesh_analytics::Tier;
use wattmesh_protocol::{Flags, HOUR, MINUTE, Millis};

use crate::rig::{Input, Output, Random, count, minute, minutes, plan, power, random};
use crate::statistics::{fits, includes_evenly, is_binomial, is_unbiased, is_uniform};

const TRIALS: usize = 4000;

/// Values repeat, which must not matter.
fn trials(stage: Value, readings: usize) -> Vec<Vec<usize>> {
    minutes(&Input::grid(TRIALS, readings, |_, minute| (minute % 3) as f64).through(stage))
}

fn flawed(mut draw: impl FnMut(&mut Random) -> Vec<usize>) -> Vec<Vec<usize>> {
    let mut random = random(1);
    (0..TRIALS).map(|_| draw(&mut random)).collect()
}

#[test]
fn systematic_has_equal_gaps_from_a_uniform_start() {
    let passes = |samples: &[Vec<usize>]| {
        samples.iter().all(|kept| kept.len() == 4 && kept.is_sorted_by(|a, b| a + 7 == *b))
            && is_uniform(samples.iter().map(|kept| kept[0]), 7)
    };
    assert!(passes(&trials(json!({"systematic": {"every": 7}}), 28)));
    assert!(
        !passes(&flawed(|random| (random.random_range(0..6)..28).step_by(7).collect())),
        "it never starts last"
    );
}

#[test]
fn hash_keeps_a_binomial_share_of_keys_and_all_of_each() {
    let passes =
        |kept: &[Vec<usize>]| is_binomial(kept.len(), TRIALS, 0.2) && kept.iter().all(|kept| kept.len() == 5);
    assert!(passes(&trials(json!({"hash": {"rate": 0.2}}), 5)));
    assert!(
        !passes(&trials(json!({"hash": {"rate": 0.2, "by": "reading"}}), 5)),
        "it hashes the whole reading"
    );

    let by_value = Input::grid(3, TRIALS, |_, minute| minute as f64)
        .through(json!({"hash": {"rate": 0.2, "by": "value"}}));
    let [first, second, third] = &minutes(&by_value)[..] else { panic!() };
    assert!(first == second && second == third && is_binomial(first.len(), TRIALS, 0.2));
}

#[test]
fn reservoir_includes_every_reading_evenly() {
    for window in [json!(60), json!("1h")] {
        assert!(includes_evenly(&trials(json!({"reservoir": {"size": 6, "window": window}}), 60), 60, 6));
    }
    assert!(
        includes_evenly(&trials(json!({"reservoir": {"size": 6, "window": 100}}), 25), 25, 6),
        "a partial window"
    );
    let accepts_too_often = |random: &mut Random| {
        let mut kept: Vec<usize> = (0..6).collect();
        for index in 6..60 {
            if random.random_range(0..=index) < 7 {
                kept[random.random_range(0..6)] = index;
            }
        }
        kept
    };
    assert!(!includes_evenly(&flawed(accepts_too_often), 60, 6));
}

#[test]
fn priority_favours_later_occurrences_of_frequent_values() {
    let passes =
        |samples: Vec<Vec<usize>>| fits(samples.concat(), &[1.0, 2.0, 3.0, 1.0].map(|weight| weight / 7.0));
    let input = Input::grid(TRIALS, 8, |_, minute| f64::from(minute % 4 == 3));
    let kept = minutes(&input.through(json!({"priority": {"size": 1, "window": 4}})));
    for window in 0..2 {
        assert!(passes(kept.iter().map(|kept| vec![kept[window] - 4 * window]).collect()), "window {window}");
    }
    assert!(
        !passes(flawed(|random| vec![random.random_range(0..4)])),
        "it gives every repeat the same priority"
    );
}

#[test]
fn ksample_keeps_one_of_each_slot_at_a_uniform_offset() {
    let passes = |samples: &[Vec<usize>]| {
        samples.iter().all(|kept| kept.iter().map(|at| at / 10).eq(0..4))
            && is_uniform(samples.iter().flat_map(|kept| &kept[..3]).map(|at| at % 10), 10)
    };
    assert!(passes(&trials(json!({"ksample": {"rate": 0.1}}), 34)));
    let one_in_t_plus_one = |random: &mut Random, slot: usize| {
        slot * 10 + (1..10).rfind(|&t| random.random_range(0..t + 2) == 0).unwrap_or(0)
    };
    assert!(!passes(&flawed(|random| (0..4).map(|slot| one_in_t_plus_one(random, slot)).collect())));
}

#[test]
fn uc_ksample_includes_evenly_and_can_keep_neighbours() {
    let samples = trials(json!({"uc_ksample": {"rate": 0.1}}), 30);
    assert!(includes_evenly(&samples, 30, 3));
    assert!(is_binomial(samples.iter().filter(|kept| kept[2] < 10).count(), TRIALS, 120.0 / 4060.0));
    let lets_each_slot_in_for_free = |random: &mut Random| {
        let mut heap: Vec<(u64, usize)> = Vec::new();
        for index in 0..30 {
            heap.push((random.random(), index));
            heap.sort_unstable();
            heap.drain(..usize::from(index % 10 != 0));
        }
        heap.into_iter().map(|(_, index)| index).collect()
    };
    assert!(!includes_evenly(&flawed(lets_each_slot_in_for_free), 30, 3));
}

#[test]
fn a_rate_is_kept_exactly_however_odd() {
    for (kind, percent) in ["ksample", "uc_ksample"]
        .into_iter()
        .flat_map(|kind| [1, 10, 30, 37, 70, 100].map(|percent| (kind, percent)))
    {
        for readings in [1, 99, 1000, 1234] {
            let output =
                Input::grid(1, readings, |_, _| 1.0).through(json!({kind: {"rate": percent as f64 / 100.0}}));
            let least = (readings * percent).div_ceil(100);
            assert!(
                (least..=least + 1).contains(&count(&output)),
                "{kind}: {} of {readings} at {percent}%",
                count(&output)
            );
            assert!(100 % percent != 0 || count(&output) == least);
        }
    }
}

/// In each hour, meters 0, 1 and 2 report 30, 8 and 2 times. A reading's value is its place among the forty.
fn unequal_meters() -> Input {
    let mut input = Input::default();
    for hour in 0..TRIALS as Millis {
        for place in 0..40 {
            input.add(
                power(meter_of(place)),
                hour * HOUR + place as Millis * MINUTE,
                place as f64,
                Flags::empty(),
            );
        }
    }
    input
}

fn meter_of(place: usize) -> usize {
    usize::from(place >= 30) + usize::from(place >= 38)
}

fn places_by_hour(output: &Output) -> Vec<Vec<usize>> {
    let mut hours = BTreeMap::<_, Vec<_>>::new();
    output
        .values()
        .flatten()
        .for_each(|reading| hours.entry(reading.time / HOUR).or_default().push(reading.value as usize));
    hours.into_values().collect()
}

#[test]
fn bernoulli_includes_every_reading_of_every_meter_evenly() {
    for window in [json!(40), json!("1h")] {
        let samples =
            places_by_hour(&unequal_meters().through(json!({"bernoulli": {"size": 5, "window": window}})));
        assert!(samples.len() == TRIALS && includes_evenly(&samples, 40, 5));
    }
    assert!(
        !includes_evenly(
            &flawed(|random| [index::sample(random, 39, 4).into_vec(), vec![39]].concat()),
            40,
            5
        ),
        "it always keeps the last"
    );
}

#[test]
fn stratified_gives_each_meter_its_share_and_includes_evenly_within_it() {
    let passes = |samples: &[Vec<usize>]| {
        [(0..30, 7), (30..38, 2), (38..40, 1)].into_iter().all(|(places, size)| {
            let within = |sample: &Vec<usize>| {
                sample
                    .iter()
                    .filter(|place| places.contains(*place))
                    .map(|place| place - places.start)
                    .collect()
            };
            includes_evenly(&samples.iter().map(within).collect::<Vec<_>>(), places.len(), size)
        })
    };
    assert!(passes(&places_by_hour(
        &unequal_meters().through(json!({"stratified": {"size": 10, "window": "1h"}}))
    )));
    assert!(!passes(&flawed(|random| index::sample(random, 40, 10).into_vec())), "it ignores the strata");
}

#[test]
fn cluster_keeps_whole_meters_whatever_their_size() {
    let passes = |samples: &[Vec<usize>]| {
        let meters =
            |sample: &Vec<usize>| sample.iter().map(|&place| meter_of(place)).collect::<BTreeSet<_>>();
        let is_whole = |sample: &Vec<usize>| {
            sample.len() == meters(sample).iter().map(|&meter| [30, 8, 2][meter]).sum::<usize>()
        };
        samples.iter().all(is_whole)
            && includes_evenly(
                &samples.iter().map(|sample| meters(sample).into_iter().collect()).collect::<Vec<_>>(),
                3,
                1,
            )
    };
    assert!(passes(&places_by_hour(
        &unequal_meters().through(json!({"cluster": {"clusters": 1, "window": "1h"}}))
    )));
    let by_size = |random: &mut Random| {
        let meter = meter_of(random.random_range(0..40));
        (0..40).filter(|&place| meter_of(place) == meter).collect()
    };
    assert!(!passes(&flawed(by_size)));
}

pub fn weighting_samplers() -> Vec<Value> {
    vec![
        json!({"systematic": {"rate": 0.25}}),
        json!({"hash": {"rate": 0.3}}),
        json!({"hash": {"rate": 0.3, "by": "time"}}),
        json!({"reservoir": {"size": 4, "window": 25}}),
        json!({"reservoir": {"size": 4, "window": "20m"}}),
        json!({"ksample": {"rate": 0.3}}),
        json!({"uc_ksample": {"rate": 0.3}}),
        json!({"bernoulli": {"size": 9, "window": "20m"}}),
        json!({"stratified": {"size": 9, "window": "20m"}}),
        json!({"cluster": {"clusters": 2, "window": "20m"}}),
    ]
}

#[test]
fn weighted_totals_are_unbiased_alone_and_in_a_chain() {
    let input = Input::grid(5, 53, |meter, minute| ((meter + 1) * (minute % 10 + minute)) as f64);
    let truth: f64 = input.rows.values.iter().sum();
    let chains = weighting_samplers()
        .into_iter()
        .map(|stage| vec![stage])
        .chain([weighting_samplers()[5..8].to_vec()]);
    for stages in chains {
        let total = |seed| {
            input
                .run(plan(&stages, seed, Tier::Stored), 100)
                .values()
                .flatten()
                .map(|kept| kept.value * kept.weight)
                .sum()
        };
        assert!(is_unbiased(&(0..300).map(total).collect::<Vec<f64>>(), truth), "{stages:?}");
    }
}

#[test]
fn samples_are_readings_as_they_came_and_in_that_order() {
    let input = Input::grid(4, 500, |meter, minute| (meter * 1000 + minute) as f64 / 7.0);
    for stage in weighting_samplers().into_iter().chain([json!({"priority": {"size": 3, "window": "1h"}})]) {
        for ((meter, _), kept) in input.through(stage.clone()) {
            let meter: usize = meter.parse().unwrap();
            assert!(kept.is_sorted_by(|a, b| a.time < b.time), "{stage}");
            assert!(
                kept.iter().all(|kept| kept.value == (meter * 1000 + minute(kept)) as f64 / 7.0),
                "{stage}"
            );
        }
    }
}

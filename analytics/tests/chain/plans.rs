//! What holds for any chain: wherever it runs, however it is fed, and while it is changed.

use rand::RngExt;
use rand::seq::IndexedRandom;
use serde_json::{Value, json};
use wattmesh_analytics::{PlanFile, Tier};
use wattmesh_protocol::{Flags, MINUTE, Reading, to_bytes};

use crate::rig::{Flow, Input, count, minute, plan, power, random};
use crate::samplers::weighting_samplers;
use crate::statistics::is_unbiased;

fn every_stage() -> Vec<Value> {
    let others = [
        json!({"priority": {"size": 3, "window": 20}}),
        json!({"deadband": {"band": 0.3}}),
        json!({"query": {"where": {"value": {"above": 1.2}, "time": {"from": "1970-01-01"}}}}),
        json!({"bloom": {"keywords": ["1", "3"]}}),
        json!({"kalman": {"noise": "adaptive"}}),
    ];
    weighting_samplers().into_iter().chain(others).collect()
}

/// Around 1.5, with a spike every 97 minutes.
fn spiky(meters: usize, minutes: usize) -> Input {
    let mut random = random(1);
    Input::grid(
        meters,
        minutes,
        |_, minute| if minute % 97 == 96 { 50.0 } else { 1.0 + random.random::<f64>() },
    )
}

#[test]
fn batches_restarts_and_series_numbers_change_nothing() {
    let input = spiky(5, 600);
    let mut renumbered = Input::default();
    (0..5).rev().for_each(|meter| _ = renumbered.catalog.intern(power(meter)));
    input
        .rows
        .iter()
        .for_each(|(id, time, value, flags)| renumbered.add(input.catalog[id].clone(), time, value, flags));
    for stage in every_stage() {
        let plan = || plan(std::slice::from_ref(&stage), 9, Tier::Stored);
        let mut flow = Flow::new(plan(), &renumbered);
        for columns in renumbered.batches(37) {
            flow.take(columns);
            flow.pipeline = postcard::from_bytes(&to_bytes(&flow.pipeline)).unwrap();
        }
        assert_eq!(flow.finish(), input.run(plan(), 10_000), "{stage}");
    }
}

#[test]
fn another_seed_draws_another_sample() {
    let input = spiky(40, 100);
    for stage in weighting_samplers() {
        let draw = |seed| input.run(plan(std::slice::from_ref(&stage), seed, Tier::Stored), 1000);
        assert_ne!(draw(1), draw(2), "{stage}");
    }
}

#[test]
fn every_reading_is_passed_once_or_counted_through_any_changes() {
    let thinning: Vec<_> = every_stage().into_iter().filter(|stage| stage.get("kalman").is_none()).collect();
    for (seed, tier) in (0..40).zip([Tier::Stored, Tier::Edge].into_iter().cycle()) {
        let (mut random, input) = (random(seed), spiky(5, 600));
        let mut any_plan = || {
            let length = random.random_range(0..3);
            plan(&thinning.sample(&mut random, length).cloned().collect::<Vec<_>>(), 0, tier)
        };
        let mut flow = Flow::new(any_plan(), &input);
        for columns in input.batches(400) {
            flow.take(columns);
            flow.retune(any_plan());
        }
        flow.flush();
        assert_eq!(count(&flow.output) as u64 + flow.report.left_out, 3000, "seed {seed}");
        for kept in flow.output.values() {
            assert_eq!(
                kept.iter().map(minute).collect::<std::collections::BTreeSet<_>>().len(),
                kept.len(),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn a_change_further_down_leaves_an_open_window_alone() {
    let (input, reservoir) = (spiky(2, 90), json!({"reservoir": {"size": 5, "window": 60}}));
    let with_floor = |floor| {
        plan(&[reservoir.clone(), json!({"query": {"where": {"value": {"above": floor}}}})], 0, Tier::Stored)
    };
    let mut flow = Flow::new(with_floor(0.0), &input);
    for (columns, floor) in input.batches(50).into_iter().zip([0.1, 0.2, 0.3, 0.4]) {
        flow.take(columns);
        flow.retune(with_floor(floor));
    }
    let [(kind, counts), _] = flow.pipeline.counts()[..] else { panic!() };
    assert_eq!((kind, counts.taken, counts.passed, counts.held), ("reservoir", 180, 10, 60));
    assert_eq!(flow.finish(), input.run(with_floor(0.0), 1000));
}

#[test]
fn an_agent_sends_the_same_sample_and_with_it_outliers_and_a_heartbeat() {
    let input = spiky(5, 600);
    let nothing = json!({"query": {"where": {"value": {"below": 0}}}});
    for stage in every_stage().into_iter().chain([nothing]) {
        let stages = std::slice::from_ref(&stage);
        let (sample, sent) =
            (input.run(plan(stages, 0, Tier::Alone), 100), input.run(plan(stages, 0, Tier::Edge), 100));
        let is_extra = |reading: &Reading| reading.flags.intersects(Flags::OUTLIER | Flags::HEARTBEAT);
        for (series, sent) in sent.iter().filter(|((_, channel), _)| channel == "power") {
            let extra = |kept: &Reading| sent.iter().any(|sent| sent.time == kept.time && is_extra(sent));
            let sampled: Vec<_> =
                sample.get(series).into_iter().flatten().filter(|kept| !extra(kept)).collect();
            assert_eq!(sent.iter().filter(|sent| !is_extra(sent)).collect::<Vec<_>>(), sampled, "{stage}");
            assert_eq!(sent.iter().filter(|sent| sent.value == 50.0).count(), 6, "{stage}");
            let mut times: Vec<_> = sent.iter().map(|sent| sent.time).collect();
            times.sort();
            assert!(times.is_sorted_by(|a, b| a < b && b - a <= 100 * MINUTE), "{stage}");
        }
        assert!(sent.len() >= 5);
    }
}

#[test]
fn an_outlier_is_sent_though_a_stray_time_makes_it_late() {
    let mut input = spiky(1, 90);
    for (minute, value) in [(150, 1.5), (90, 50.0)] {
        input.add(power(0), minute * MINUTE, value, Flags::empty());
    }
    let sent = input.run(plan(&[json!({"deadband": {"band": 100}})], 0, Tier::Edge), 100);
    assert!(sent.values().flatten().any(|reading| reading.value == 50.0));
}

#[test]
fn what_an_agent_sends_still_gives_unbiased_totals() {
    let input = spiky(2, 300);
    let truth: f64 = input.rows.values.iter().sum();
    let samplers = [
        json!({"reservoir": {"size": 5, "window": 25}}),
        json!({"hash": {"rate": 0.1, "by": "time"}}),
        json!({"systematic": {"every": 10}}),
    ];
    for (stage, batch) in samplers.into_iter().flat_map(|stage| [(stage.clone(), 2), (stage, 600)]) {
        let total = |seed: u64| {
            let file = json!({"seed": seed, "heartbeat": "3m", "stage": [{"kind": stage}]});
            let sent = input.run(serde_json::from_value::<PlanFile>(file).unwrap().plan(Tier::Edge), batch);
            sent.values().flatten().map(|sent| sent.value * sent.weight).sum()
        };
        assert!(
            is_unbiased(&(0..100).map(total).collect::<Vec<f64>>(), truth),
            "{stage} in batches of {batch}"
        );
    }
}

#[test]
fn one_clock_that_is_ahead_ends_no_window_for_the_others() {
    let mut input = Input::default();
    for minute in 0..240 {
        for meter in 0..4 {
            input.add(
                power(meter),
                (minute + if meter == 3 { 600 } else { 0 }) * MINUTE,
                1.0,
                Flags::empty(),
            );
        }
    }
    let output = input.run(plan(&[json!({"bernoulli": {"size": 6, "window": "1h"}})], 0, Tier::Stored), 5);
    assert_eq!(count(&output), 8 * 6);
}

#[test]
fn a_source_picks_what_comes_out_except_in_an_agent_where_the_rest_passes_whole() {
    let file = json!({"source": {"meter": "1"}, "stage": [{"kind": {"systematic": {"every": 10}}}]});
    let file: PlanFile = serde_json::from_value(file).unwrap();
    let input = Input::grid(2, 50, |_, _| 1.0);
    let sizes = |tier| input.run(file.plan(tier), 1000).values().map(Vec::len).collect::<Vec<_>>();
    assert_eq!((sizes(Tier::Stored), sizes(Tier::Edge)), (vec![5], vec![50, 5]));
}

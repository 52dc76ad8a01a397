//! `query` and `bloom`.

use rand::RngExt;
use rand::seq::IndexedRandom;
use serde_json::{Value, json};
use wattmesh_analytics::PlanFile;
use wattmesh_protocol::{Flags, MINUTE, Millis, Series, SeriesKind, timestamp};

use crate::rig::{Input, Random, count, random};

const NAMES: [&str; 4] = ["flat 1", "flat 12", "shop", ""];

fn condition(random: &mut Random, depth: u32) -> Value {
    let mut pick = |names: &[&'static str]| *names.choose(random).unwrap();
    let text = json!({pick(&["is", "is_not", "contains", "lacks"]): pick(&NAMES)});
    let (number, bound, flag) = (
        pick(&["is", "is_not", "above", "at_least", "below", "at_most"]),
        pick(&["from", "to"]),
        pick(&["has", "lacks"]),
    );
    let parts = |random: &mut Random| {
        (0..random.random_range(0..4)).map(|_| condition(random, depth - 1)).collect::<Vec<_>>()
    };
    match random.random_range(0..if depth == 0 { 6 } else { 14 }) {
        0 => json!({"meter": text}),
        1 => json!({"channel": text}),
        2 => json!({"labels": {"site": text}}),
        3 => json!({"value": {number: random.random_range(-2..3)}}),
        4 => json!({"time": {bound: timestamp(random.random_range(0..150) * MINUTE)}}),
        5 => json!({"flags": {flag: "outlier"}}),
        6..9 => json!({"all": parts(random)}),
        9..13 => json!({"any": parts(random)}),
        _ => json!({"not": condition(random, depth - 1)}),
    }
}

/// The same question, asked of one reading in the plainest way.
fn holds(condition: &Value, reading: &(&Series, Millis, f64, Flags)) -> bool {
    let only = |object: &Value| object.as_object().unwrap().clone().into_iter().next().unwrap();
    let (&(series, time, value, flags), (field, test)) = (reading, only(condition));
    let text = |test: &Value, text: &str| match only(test) {
        (how, other) if how == "is" || how == "is_not" => (other == text) == (how == "is"),
        (how, other) => text.contains(other.as_str().unwrap()) == (how == "contains"),
    };
    match &*field {
        "all" => test.as_array().unwrap().iter().all(|part| holds(part, reading)),
        "any" => test.as_array().unwrap().iter().any(|part| holds(part, reading)),
        "not" => !holds(&test, reading),
        "meter" => text(&test, &series.meter),
        "channel" => text(&test, &series.channel),
        "labels" => text(&test["site"], series.labels.first().map_or("", |(_, site)| site)),
        _ => {
            let (how, other) = only(&test);
            let (now, number) = (timestamp(time).to_string(), other.as_f64().unwrap_or_default());
            match &*how {
                "has" | "lacks" => flags.contains(Flags::OUTLIER) == (how == "has"),
                "from" => *now >= *other.as_str().unwrap(),
                "to" => *now <= *other.as_str().unwrap(),
                "is" => value == number,
                "is_not" => value != number,
                "above" => value > number,
                "at_least" => value >= number,
                "below" => value < number,
                _ => value <= number,
            }
        }
    }
}

#[test]
fn a_query_agrees_with_a_plain_evaluator() {
    let (mut random, mut input) = (random(1), Input::default());
    for (meter, channel) in [(0, 1), (1, 2), (2, 0), (2, 2)] {
        let labels = NAMES.get(meter * 2).map(|site| ("site".into(), site.to_string())).into_iter().collect();
        let series = Series { labels, ..Series::new(NAMES[meter], NAMES[channel], "", SeriesKind::Gauge) };
        for minute in 0..150 {
            let flags = if random.random_bool(0.3) { Flags::OUTLIER } else { Flags::empty() };
            input.add(
                series.clone(),
                minute * MINUTE,
                *[-2.0, -1.0, -0.0, 0.0, 0.5, 1.0, 2.0, f64::NAN].choose(&mut random).unwrap(),
                flags,
            );
        }
    }
    let mut partial = 0;
    for _ in 0..300 {
        let condition = condition(&mut random, 3);
        let readings =
            input.rows.iter().map(|(id, time, value, flags)| (&input.catalog[id], time, value, flags));
        let expected: Vec<_> = readings
            .filter(|reading| holds(&condition, reading))
            .map(|(series, time, ..)| (series.meter.to_string(), time))
            .collect();
        let output = input.through(json!({"query": {"where": condition}}));
        let found: Vec<_> = output
            .iter()
            .flat_map(|((meter, _), kept)| kept.iter().map(|kept| (meter.clone(), kept.time)))
            .collect();
        assert_eq!(found, expected, "{condition}");
        partial += usize::from((1..600).contains(&found.len()));
    }
    assert!(partial > 100);
}

#[test]
fn a_query_past_its_limits_is_refused() {
    let deep = (0..16).fold(json!({}), |inner, _| json!({"not": inner}));
    let error = serde_json::from_value::<PlanFile>(json!({"stage": [{"kind": {"query": {"where": deep}}}]}))
        .unwrap_err();
    assert!(error.to_string().starts_with("stage 1 (query) is wrong: `where`"), "{error}");
}

#[test]
fn bloom_passes_all_members_and_the_stated_share_of_others() {
    let keywords: Vec<_> = (0..1000).map(|number| number.to_string()).collect();
    let by_value = Input::grid(1, 101_000, |_, minute| minute as f64);
    for (input, by) in [(by_value, "value"), (Input::grid(101_000, 1, |meter, _| meter as f64), "meter")] {
        let output =
            input.through(json!({"bloom": {"by": by, "keywords": keywords, "false_positives": 0.01}}));
        assert_eq!(output.values().flatten().filter(|kept| kept.value < 1000.0).count(), 1000);
        assert!((700..1300).contains(&(count(&output) - 1000)), "{by}: {}", count(&output));
    }
}

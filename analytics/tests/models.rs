//! The published models, `three_day` and `parx`, from the outside.
#![cfg(test)]

use std::collections::BTreeMap;
use std::ops::Range;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use wattmesh_analytics::{Pipeline, Plan, Report, Stages, Tier, Trace};
use wattmesh_protocol::{
    Alert, AlertKind, Catalog, Columns, DAY, Flags, Grouper, HOUR, MINUTE, Millis, Rows, Series, SeriesKind,
    to_bytes,
};

/// One series through one stage.
#[derive(Clone)]
struct Trial {
    stage: Value,
    unit: &'static str,
    kind: SeriesKind,
    step: Millis,
    /// NaN leaves the reading out.
    values: Vec<f64>,
    /// By hour.
    celsius: Vec<f64>,
}

impl Trial {
    fn hourly(stage: Value, values: Vec<f64>) -> Self {
        Trial { stage, unit: "kW", kind: SeriesKind::Gauge, step: HOUR, values, celsius: Vec::new() }
    }

    fn run(&self) -> Report {
        self.run_in_batches(usize::MAX)
    }

    /// The pipeline is saved and restored after each batch.
    fn run_in_batches(&self, size: usize) -> Report {
        let stages = serde_json::from_value(json!([{"kind": self.stage}])).unwrap();
        let (mut pipeline, mut catalog) = (Pipeline::new(Plan::new(stages, Tier::Alone)), Catalog::default());
        (0..).zip(&self.celsius).for_each(|(hour, &celsius)| pipeline.weather.add(hour * HOUR, celsius));
        let series = catalog.intern(Series::new("flat-12", "power", self.unit, self.kind)).unwrap();
        let mut report = Report { trace: Some(Trace::default()), ..Report::default() };
        let readings: Vec<_> = (0..).zip(&self.values).filter(|(_, value)| !value.is_nan()).collect();
        for batch in readings.chunks(size) {
            let (mut rows, mut columns) = (Rows::default(), Columns::default());
            batch
                .iter()
                .for_each(|&(index, &value)| rows.push(series, index * self.step, value, Flags::empty()));
            Grouper::default().group(&rows, &mut columns);
            pipeline.inspect(&mut catalog, &mut columns, &mut report);
            pipeline = postcard::from_bytes(&to_bytes(&pipeline)).unwrap();
        }
        report
    }

    /// Each alert's last revision.
    fn alerts(&self) -> Vec<Alert> {
        let revisions = self.run().findings.alerts.into_iter().map(|alert| (alert.start, alert));
        revisions.collect::<BTreeMap<_, _>>().into_values().collect()
    }

    fn spans(&self) -> Vec<Range<Millis>> {
        self.alerts().iter().map(|alert| alert.start..alert.end.unwrap_or(Millis::MAX)).collect()
    }
}

fn three_day() -> Value {
    json!({"three_day": {}})
}

fn parx() -> Value {
    json!({"parx": {}})
}

fn by_day(values: &[f64]) -> Vec<f64> {
    values.iter().flat_map(|&value| [value; 24]).collect()
}

/// A heated building with a daily rhythm and nearly normal noise of σ = 1.
fn building(stage: Value, days: usize, seed: u64) -> Trial {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let celsius = by_day(&(0..days).map(|_| random.random_range(-5.0..25.0)).collect::<Vec<_>>());
    let load = |(hour, celsius): (usize, &f64)| {
        let noise = (0..12).map(|_| random.random::<f64>()).sum::<f64>() - 6.0;
        50.0 + (hour % 24) as f64 + 2.0 * (16.0 - celsius).max(0.0) + noise
    };
    let values = celsius.iter().enumerate().map(load).collect();
    Trial { celsius, ..Trial::hourly(stage, values) }
}

#[test]
fn three_day_weighs_each_day_by_its_temperature() {
    let mut trial = Trial::hourly(three_day(), by_day(&[6.0, 4.0, 2.0, 9.93]));
    (trial.celsius, trial.values[80]) = (by_day(&[0.0, 10.0, 20.0, 30.0]), 9.94);
    let report = trial.run();
    let bands = report.trace.unwrap().bands;
    assert_eq!((bands.len(), bands[0].time, report.unjudged), (24, 3 * DAY, 72));
    assert!(bands.iter().all(|band| (band.high - 9.9333).abs() < 1e-4));
    assert_eq!(trial.spans(), vec![80 * HOUR..81 * HOUR; 1]);
}

#[test]
fn three_day_steps_its_weights_at_5_16_and_24_degrees() {
    for (celsius, weight) in [(4.9, 0.6), (5.0, 0.8), (15.9, 0.8), (16.0, 1.0), (24.0, 1.0), (24.1, 0.6)] {
        let trial = Trial { celsius: vec![celsius; 73], ..Trial::hourly(three_day(), vec![10.0; 73]) };
        assert_eq!(trial.run().trace.unwrap().bands[0].high, 10.0 * weight + 7.0, "{celsius}");
    }
}

#[test]
fn three_day_makes_one_alert_of_a_run_strictly_above_the_threshold() {
    let mut trial = Trial::hourly(json!({"three_day": {"margin": 2}}), vec![1.0; 96]);
    trial.values[75..81].copy_from_slice(&[3.0, 1.0, 3.5, 9.4, 4.0, 3.0]);
    let [alert] = &trial.alerts()[..] else { panic!("{:?}", trial.alerts()) };
    assert_eq!((alert.start, alert.end, alert.expected), (77 * HOUR, Some(80 * HOUR), Some(1.0)));
    assert_eq!(alert.message, "flat-12 draws 9.4 kW; the last three days allow up to 3 kW at this hour");
}

#[test]
fn three_day_converts_its_margin() {
    let mut kilowatts: Vec<f64> = (0..400).map(|index| [0.9, 1.1][index % 2]).collect();
    (kilowatts[350], kilowatts[370]) = (7.8, 8.2);
    for (unit, kind, scale) in [
        ("kW", SeriesKind::Gauge, 1.0),
        ("", SeriesKind::Gauge, 1.0),
        ("W", SeriesKind::Gauge, 1000.0),
        ("kWh", SeriesKind::Amount, 0.25),
        ("Wh", SeriesKind::Amount, 250.0),
        ("kWh", SeriesKind::Counter, 0.25),
        ("Wh", SeriesKind::Counter, 250.0),
    ] {
        let mut total = 0.0;
        let values = kilowatts.iter().map(|power| {
            total = power * scale + if kind == SeriesKind::Counter { total } else { 0.0 };
            total
        });
        let trial = Trial { unit, kind, step: 15 * MINUTE, ..Trial::hourly(three_day(), values.collect()) };
        assert_eq!(trial.spans(), vec![370 * trial.step..371 * trial.step; 1], "{unit} {kind:?}");
    }
}

#[test]
fn three_day_passes_and_counts_readings_with_no_threshold() {
    let mut trial = Trial::hourly(three_day(), by_day(&[1.0, f64::NAN, 1.0, 1.0, 50.0]));
    assert_eq!((trial.alerts(), trial.run().unjudged), (vec![], 96));
    (trial.unit, trial.values) = ("V", by_day(&[230.0, 230.0, 230.0, 250.0]));
    assert_eq!((trial.alerts(), trial.run().unjudged), (vec![], 96));
}

#[test]
fn parx_finds_a_rise_and_a_fall_that_the_weather_does_not_explain() {
    let mut trial = building(json!({"parx": {"epsilon": 0.01}}), 120, 1);
    trial.values[2400..2403].iter_mut().for_each(|value| *value += 30.0);
    trial.values[2600] -= 30.0;
    let kinds: Vec<_> = trial.alerts().iter().map(|alert| alert.kind).collect();
    assert_eq!(trial.spans(), [2400 * HOUR..2403 * HOUR, 2600 * HOUR..2601 * HOUR]);
    assert_eq!(kinds, [AlertKind::Surge, AlertKind::UnderReading]);
}

#[test]
fn parx_works_without_weather_and_learns_a_lasting_change() {
    let values = [vec![0.0; 40 * 24], vec![5.0; 160 * 24]].concat();
    let spans = Trial::hourly(parx(), values).spans();
    assert_eq!(spans[0].start, 40 * DAY);
    assert!(spans.iter().all(|span| span.end < 60 * DAY), "{spans:?}");
}

#[test]
fn parx_alarms_as_often_on_later_days_as_on_those_it_was_trained_on() {
    let spans = building(json!({"parx": {"epsilon": 0.1}}), 1000, 2).spans();
    let rate = |days: Range<i64>| {
        let alarms = spans.iter().filter(|span| days.contains(&(span.start / DAY))).count();
        alarms as f64 / (24 * (days.end - days.start)) as f64
    };
    let (training, held_out) = (rate(200..600), rate(600..1000));
    assert!((0.0005..0.02).contains(&training), "{training}");
    assert!((0.5..2.0).contains(&(held_out / training)), "{training} {held_out}");
}

/// With spikes and holes.
fn troubled(stage: Value, seed: u64) -> Trial {
    let (mut trial, mut random) = (building(stage, 60, seed), Xoshiro256PlusPlus::seed_from_u64(seed));
    for _ in 0..40 {
        let start = random.random_range(0..trial.values.len() - 5);
        let value = [f64::NAN, 0.0, 500.0][random.random_range(0..3)];
        trial.values[start..start + random.random_range(1..5)].fill(value);
    }
    trial
}

#[test]
fn future_readings_and_weather_change_nothing() {
    for (seed, stage) in (0..6).zip([three_day(), parx()].into_iter().cycle()) {
        let whole = troubled(stage, seed);
        let (mut cut, hours) = (whole.clone(), 1100 + 50 * seed as usize);
        cut.values.truncate(hours);
        cut.celsius.truncate(hours);
        let (whole, cut) = (whole.run(), cut.run());
        let earlier = whole.findings.alerts.into_iter().filter(|alert| alert.revised < hours as i64 * HOUR);
        assert!(!cut.findings.alerts.is_empty());
        assert_eq!(earlier.collect::<Vec<_>>(), cut.findings.alerts, "seed {seed}");
        assert!(whole.trace.unwrap().bands.starts_with(&cut.trace.unwrap().bands), "seed {seed}");
    }
}

#[test]
fn batch_sizes_and_restarts_change_nothing() {
    for (seed, stage) in (0..6).zip([three_day(), parx()].into_iter().cycle()) {
        let trial = troubled(stage, seed);
        assert_eq!(trial.run(), trial.run_in_batches(7 + 10 * seed as usize), "seed {seed}");
    }
}

#[test]
fn wrong_settings_are_refused() {
    for stage in [
        json!({"three_day": {"margin": -1}}),
        json!({"parx": {"epsilon": 0}}),
        json!({"parx": {"epsilon": 0.5}}),
        json!({"parx": {"memory": "1d"}}),
    ] {
        let error = serde_json::from_value::<Stages>(json!([{"kind": stage}])).unwrap_err().to_string();
        assert!(error.starts_with("stage 1 ("), "{error}");
    }
}

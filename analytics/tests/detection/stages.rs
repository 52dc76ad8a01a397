//! `range`, `deadband` and `sigma`, as an agent runs them.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use wattmesh_analytics::{Pipeline, Plan, Report, Stages, Supply, Tier};
use wattmesh_protocol::{
    Alert, AlertKind, Catalog, Columns, Flags, Grouper, MINUTE, Millis, Rows, Series, SeriesKind, to_bytes,
};

/// One meter that reports each minute.
struct Bench {
    pipeline: Pipeline,
    catalog: Catalog,
    report: Report,
    kept: Vec<(Millis, f64, Flags)>,
    minute: i64,
}

fn plan(stages: Value) -> Plan {
    Plan::new(serde_json::from_value(stages).unwrap(), Tier::Edge)
}

/// Values around 1 with a σ near 0.1.
fn calm(count: usize) -> Vec<f64> {
    (0..count).map(|index| [0.9, 1.0, 1.1][index % 3]).collect()
}

impl Bench {
    fn new(stages: Value) -> Self {
        let pipeline = Pipeline::new(plan(stages));
        Bench {
            pipeline,
            catalog: Catalog::default(),
            report: Report::default(),
            kept: Vec::new(),
            minute: 0,
        }
    }

    fn feed(&mut self, values: &[f64]) -> &mut Self {
        let series = self.catalog.intern(Series::new("flat-12", "power", "kW", SeriesKind::Gauge)).unwrap();
        let (mut rows, mut columns) = (Rows::default(), Columns::default());
        for &value in values {
            rows.push(series, self.minute * MINUTE, value, Flags::empty());
            self.minute += 1;
        }
        Grouper::default().group(&rows, &mut columns);
        self.pipeline.inspect(&mut self.catalog, &mut columns, &mut self.report);
        self.pipeline.transform(&mut self.catalog, Supply::Live, &mut columns, &mut self.report);
        self.kept.extend(columns.runs().flat_map(|run| run.iter()));
        self
    }

    fn retune(&mut self, stages: Value) -> &mut Self {
        self.pipeline.retune(plan(stages), &mut self.catalog, &mut Columns::default(), &mut self.report);
        self
    }

    fn minutes_flagged(&self, flag: Flags) -> Vec<i64> {
        self.kept.iter().filter(|(.., flags)| flags.contains(flag)).map(|(time, ..)| time / MINUTE).collect()
    }

    fn alerts(&self) -> &[Alert] {
        &self.report.findings.alerts
    }
}

#[test]
fn a_run_of_outliers_is_one_alert_that_lasts_as_long_as_the_run() {
    let mut bench = Bench::new(json!([]));
    bench.feed(&calm(100)).feed(&[9.0, 9.4]).feed(&[9.0; 18]).feed(&calm(100));
    let [firing, resolved] = bench.alerts() else { panic!("{:?}", bench.alerts()) };
    assert_eq!(
        (firing.kind, firing.start, firing.end, firing.value),
        (AlertKind::Spike, 100 * MINUTE, None, Some(9.0))
    );
    assert_eq!((resolved.id, resolved.revision, resolved.end), (firing.id, 2, Some(120 * MINUTE)));
    assert_eq!(resolved.message, "flat-12 draws 9.4 kW; it is usually 0.9 to 1.1 kW");
}

#[test]
fn a_lasting_change_becomes_normal() {
    let mut bench = Bench::new(json!([]));
    bench.feed(&calm(100)).feed(&[20.0; 200]);
    let ends: Vec<_> = bench.alerts().iter().map(|alert| (alert.kind, alert.end)).collect();
    assert_eq!(ends, [(AlertKind::Spike, None), (AlertKind::Spike, Some(160 * MINUTE))]);
}

#[test]
fn nothing_is_judged_while_warming_up_or_within_the_floor() {
    let mut bench = Bench::new(json!([]));
    bench.feed(&[1.0, 1.0, 1.0, 50.0]).feed(&[1.0; 100]).feed(&[1.01, 1.0, 10.0]);
    assert_eq!(bench.minutes_flagged(Flags::OUTLIER), [106]);
}

#[test]
fn flags_match_the_plain_formula() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(7);
    let values: Vec<f64> = (0..5000).map(|_| (3.0 * random.random::<f64>().powi(9)).exp()).collect();
    let expected: Vec<i64> = (20..values.len())
        .filter(|&index| {
            let past = &values[index.saturating_sub(60)..index];
            let mean = past.iter().sum::<f64>() / past.len() as f64;
            let variance =
                past.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (past.len() - 1) as f64;
            (values[index] - mean).abs() > 4.0 * variance.sqrt()
        })
        .map(|index| index as i64)
        .collect();
    assert!(expected.len() > 50);
    assert_eq!(Bench::new(json!([])).feed(&values).minutes_flagged(Flags::OUTLIER), expected);
}

#[test]
fn batch_sizes_and_restarts_change_nothing() {
    let stages = || json!([{"kind": {"deadband": {"band": 0.5}}}]);
    for seed in 0..20 {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let values: Vec<f64> =
            (0..600).map(|_| (5.0 * random.random::<f64>().powi(30)).exp()).chain([1e4]).collect();
        let (mut whole, mut pieces) = (Bench::new(stages()), Bench::new(stages()));
        whole.feed(&values);
        for piece in values.chunks(random.random_range(1..40)) {
            pieces.feed(piece);
            pieces.pipeline = postcard::from_bytes(&to_bytes(&pieces.pipeline)).unwrap();
        }
        assert!(!whole.alerts().is_empty());
        assert_eq!((whole.kept, whole.report), (pieces.kept, pieces.report), "seed {seed}");
    }
}

#[test]
fn a_retuned_stage_needs_no_new_warm_up() {
    let mut bench = Bench::new(json!([{"kind": {"sigma": {"k": 50}}}]));
    bench.feed(&calm(60)).feed(&[2.0]).retune(json!([{"kind": {"sigma": {"k": 3}}}])).feed(&[2.0]);
    assert_eq!(bench.minutes_flagged(Flags::OUTLIER), [61]);
}

#[test]
fn a_stretch_that_is_open_when_a_limit_gets_a_longer_one_keeps_its_start() {
    let limit = |over| json!([{"kind": {"limit": {"max": 5, "over": over}}}]);
    let mut bench = Bench::new(limit("15m"));
    bench.feed(&calm(15)).feed(&[9.0; 5]).retune(limit("1h")).feed(&[9.0]);
    let broken = bench.alerts().iter().filter(|alert| alert.kind == AlertKind::Limit);
    assert_eq!(broken.map(|alert| alert.start).collect::<Vec<_>>(), [15 * MINUTE]);
}

#[test]
fn a_removed_detector_resolves_its_alert() {
    let mut bench = Bench::new(json!([]));
    bench.feed(&calm(60)).feed(&[20.0]).retune(json!([{"kind": {"sigma": {}}, "meter": "shop-*"}]));
    assert_eq!(bench.alerts().iter().map(Alert::is_firing).collect::<Vec<_>>(), [true, false]);
}

#[test]
fn a_reading_out_of_range_is_kept_flagged_and_hidden_from_detection() {
    let mut bench =
        Bench::new(json!([{"kind": {"sigma": {}}}, {"kind": {"range": {"max": 100}}, "channel": "pow*"}]));
    bench.feed(&calm(60)).feed(&[65535.0, 1.0, 20.0]);
    assert_eq!(bench.kept[60], (60 * MINUTE, 65535.0, Flags::OUT_OF_RANGE));
    assert_eq!(bench.minutes_flagged(Flags::OUTLIER), [62]);
}

#[test]
fn deadband_passes_changes_outliers_and_a_heartbeat() {
    let mut bench = Bench::new(json!([{"kind": {"deadband": {"band": 5, "heartbeat": "30m"}}}]));
    bench.feed(&calm(70)).feed(&[3.0, 1.0, 1.0]).feed(&[9.0, 1.0]);
    let minutes: Vec<_> = bench.kept.iter().map(|(time, ..)| time / MINUTE).collect();
    assert_eq!(minutes, [0, 30, 60, 70, 73, 74]);
    assert!(bench.catalog.iter().all(|(_, series)| series.thinned));
}

#[test]
fn values_that_are_not_finite_do_not_blind_it() {
    let mut bench = Bench::new(json!([]));
    bench.feed(&calm(30)).feed(&[f64::NAN, f64::INFINITY]).feed(&calm(70)).feed(&[20.0]);
    assert_eq!(bench.minutes_flagged(Flags::OUTLIER), [102]);
}

#[test]
fn a_wrong_stage_is_named() {
    let stages = json!([{"kind": {"sigma": {}}}, {"kind": {"range": {"min": 2, "max": 1}}}]);
    let error = serde_json::from_value::<Stages>(stages).unwrap_err().to_string();
    assert_eq!(error, "stage 2 (range) is wrong: `min` must not be above `max`");
}

//! What must hold for any readings, on seeded fleets with random faults.

use std::collections::BTreeMap;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::json;
use wattmesh_analytics::{Pipeline, Report, Tier};
use wattmesh_protocol::{
    Alert, Catalog, DAY, HOUR, MINUTE, Millis, SECOND, SeriesKind, TIME_RANGE, to_bytes,
};

use crate::meters::{Meter, START, during};
use crate::rig::{batches, detect, pipeline, run};
use crate::series::FAULTS;

const SEEDS: u64 = 12;
const DAYS: i64 = 40;

/// Faults overlap, and some hit several meters at once.
fn troubled_fleet(seed: u64) -> Vec<Meter> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut meters: Vec<_> =
        (0..5).map(|number| Meter::office(&format!("office-{seed}-{number}"), DAYS, HOUR / 2)).collect();
    for _ in 0..12 {
        let (_, hours, fault) = FAULTS[random.random_range(0..FAULTS.len())];
        let (day, hour, share) = (
            random.random_range(1..DAYS),
            random.random_range(0..24),
            [0.2, 0.8][usize::from(random.random_bool(0.3))],
        );
        for meter in &mut meters {
            if random.random_bool(share) {
                *meter = fault(meter.clone(), during(day, hour, hours * random.random_range(1..3)));
            }
        }
    }
    meters[4] = meters[4].clone().counter(100.0);
    meters.push(meters[0].clone().map(|kw| kw * 1.4).with("current", "A", SeriesKind::Gauge));
    meters
}

#[test]
fn cutting_off_the_future_changes_no_earlier_alert() {
    for seed in 0..SEEDS {
        let meters = troubled_fleet(seed);
        let whole = detect(&meters).revisions;
        assert!(whole.len() > 10);
        for cut in [13 * DAY + 7 * HOUR, 24 * DAY, 33 * DAY + 13 * HOUR] {
            let past: Vec<_> =
                meters.iter().map(|meter| meter.clone().without(cut + 1..Millis::MAX)).collect();
            // A meter that is silent at the cut shows it only with its next two readings, so compare up to where all have spoken.
            let known =
                START + past.iter().map(|meter| meter.readings[meter.readings.len() - 2].0).min().unwrap();
            let until = |alerts: &[Alert]| {
                alerts.iter().filter(|alert| alert.revised <= known).cloned().collect::<Vec<_>>()
            };
            assert_eq!(until(&detect(&past).revisions), until(&whole), "seed {seed}, cut {cut}");
        }
    }
}

#[test]
fn batch_sizes_change_nothing() {
    for seed in 0..SEEDS {
        let meters = troubled_fleet(seed);
        let small = run(pipeline(json!([]), Tier::Alone), &meters, 1 + seed as usize * 7);
        assert_eq!(small.revisions, detect(&meters).revisions, "seed {seed}");
    }
}

#[test]
fn two_tiers_that_restart_find_what_one_does() {
    let restart = |pipeline: &mut Pipeline| *pipeline = postcard::from_bytes(&to_bytes(pipeline)).unwrap();
    for seed in 0..SEEDS {
        let [mut alone, mut edge, mut centre] =
            [Tier::Alone, Tier::Edge, Tier::Centre].map(|tier| pipeline(json!([]), tier));
        let (mut catalog, mut one, mut two) = (Catalog::default(), Report::default(), Report::default());
        for mut columns in batches(&troubled_fleet(seed), &mut catalog, 300) {
            alone.inspect(&mut catalog, &mut columns.clone(), &mut one);
            let mut found = Report::default();
            edge.inspect(&mut catalog, &mut columns, &mut found);
            centre.inspect_after(found.findings.alerts, &mut catalog, &mut columns, &mut two);
            [&mut edge, &mut centre].into_iter().for_each(restart);
        }
        assert_eq!(one.findings.alerts, two.findings.alerts, "seed {seed}");
    }
}

fn assert_well_formed(revisions: &[Alert], seed: u64) {
    let (mut last, mut topics) = (BTreeMap::<_, &Alert>::new(), BTreeMap::new());
    for alert in revisions {
        match last.insert(alert.id, alert) {
            None => assert!(alert.revision == 1 && alert.is_firing(), "seed {seed}: {alert:#?}"),
            Some(before) => {
                let follows = before.is_firing()
                    && alert.revision == before.revision + 1
                    && alert.severity >= before.severity;
                assert!(
                    follows && (alert.kind, alert.start) == (before.kind, before.start),
                    "seed {seed}: {before:#?} {alert:#?}"
                );
            }
        }
        assert!(
            alert.start <= alert.raised && alert.end.is_none_or(|end| end >= alert.start),
            "seed {seed}: {alert:#?}"
        );
        let topic = (alert.scope.name(), &alert.channel, alert.kind);
        assert!(
            topics.remove(&topic).is_none_or(|id| id == alert.id),
            "seed {seed}: two alerts on {topic:?}"
        );
        topics.extend(alert.is_firing().then_some((topic, alert.id)));
    }
}

#[test]
fn an_alert_fires_once_may_escalate_and_resolves() {
    (0..5 * SEEDS).for_each(|seed| assert_well_formed(&detect(&troubled_fleet(seed)).revisions, seed));
}

#[test]
fn wild_times_and_values_break_nothing() {
    let values = [0.0, -0.0, 1.0, -1.0, 1e-320, 1e39, -1e308, f64::MAX, f64::INFINITY, f64::NAN];
    for seed in 0..5 * SEEDS {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let kind = [SeriesKind::Gauge, SeriesKind::Counter, SeriesKind::Amount][seed as usize % 3];
        let mut meter = Meter::office("office", 60, HOUR).with("power", "kW", kind);
        let mut offset = 0;
        for (time, value) in &mut meter.readings {
            if random.random_bool(0.003) {
                offset =
                    random.random_range(-1..=1) * [1, DAY, 40 * DAY, 40_000 * DAY][random.random_range(0..4)];
            }
            *time = (START + *time + offset).clamp(*TIME_RANGE.start(), *TIME_RANGE.end()) - START;
            if random.random_bool(0.02) {
                *value = values[random.random_range(0..values.len())];
            }
        }
        let (mut pipeline, mut catalog, mut report) =
            (pipeline(json!([]), Tier::Alone), Catalog::default(), Report::default());
        for mut columns in batches(&[meter], &mut catalog, 100) {
            pipeline.inspect(&mut catalog, &mut columns, &mut report);
        }
        report.findings.check("agent").unwrap();
        assert_well_formed(&report.findings.alerts, seed);
    }
}

#[test]
fn what_a_series_remembers_does_not_grow_with_its_past_or_its_rate() {
    for (days, step) in [(400, HOUR), (40, MINUTE), (3, SECOND)] {
        let bytes = to_bytes(&detect(&[Meter::home("home", days, step)]).pipeline).len();
        assert!(bytes < 7000, "{bytes} bytes at {step} ms");
    }
}

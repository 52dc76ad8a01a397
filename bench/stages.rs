//! Times each stage by itself, and prints a line of `name, series, readings per CPU-second`. `speed.py` calls it.
//!
//! What is timed is all that follows parsing: grouping rows by series, flagging, and the stage. An argument
//! gives the number of readings.

use std::error::Error;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use wattmesh_analytics::{Pipeline, Plan, Report, Supply, Tier};
use wattmesh_protocol::{Catalog, Columns, Flags, Grouper, MINUTE, Millis, Rows, Series, SeriesKind};

const BATCH: usize = 16_384;

fn stages() -> Vec<(&'static str, Value)> {
    let some_meters: Vec<_> = (0..50).map(|meter| format!("meter-{meter}")).collect();
    let query = json!({"any": [{"flags": {"has": "outlier"}}, {"meter": {"contains": "1"}, "value": {"above": 1.2}}]});
    vec![
        ("range", json!({"min": 0, "max": 10})),
        ("deadband", json!({"band": 0.2})),
        ("query", json!({"where": query})),
        ("bloom", json!({"keywords": some_meters})),
        ("bloom by value", json!({"by": "value", "keywords": ["0", "1", "1.5"]})),
        ("kalman", json!({})),
        ("kalman recommended", json!({"noise": "recommended"})),
        ("kalman adaptive", json!({"noise": "adaptive"})),
        ("systematic", json!({"every": 10})),
        ("hash", json!({"rate": 0.1, "by": "reading"})),
        ("reservoir", json!({"size": 10, "window": 100})),
        ("priority", json!({"size": 10, "window": 100})),
        ("ksample", json!({"rate": 0.1})),
        ("uc_ksample", json!({"rate": 0.1})),
        ("bernoulli", json!({"size": 100, "window": "1h"})),
        ("bernoulli by count", json!({"size": 100, "window": 10_000})),
        ("stratified", json!({"size": 600, "window": "1h"})),
        ("cluster", json!({"clusters": 10, "window": "1h"})),
        ("limit", json!({"max": 10})),
        ("sigma", json!({})),
        ("consumption", json!({})),
        ("silence", json!({})),
        ("three_day", json!({})),
        ("parx", json!({})),
    ]
}

/// One reading a minute from each meter, to the watt, with a daily cycle, noise and a rare spike.
fn input(meters: usize, readings: usize) -> Result<(Catalog, Vec<Rows>), Box<dyn Error>> {
    let (mut catalog, mut random) = (Catalog::default(), Xoshiro256PlusPlus::seed_from_u64(1));
    let ids = (0..meters).map(|meter| {
        catalog.intern(Series::new(&format!("meter-{meter}"), "power", "kW", SeriesKind::Gauge))
    });
    let ids = ids.collect::<Result<Vec<_>, _>>()?;
    let mut batches = vec![Rows::default(); readings.div_ceil(BATCH)];
    for index in 0..readings {
        let minute = index / meters;
        let spike = if random.random_bool(0.001) { 8.0 } else { 0.0 };
        let kw = 1.0
            + 0.5 * (minute as f64 / 1440.0 * std::f64::consts::TAU).sin()
            + random.random_range(-0.3..0.3)
            + spike;
        batches[index / BATCH].push(
            ids[index % meters],
            minute as Millis * MINUTE,
            (kw * 1000.0).round() / 1000.0,
            Flags::empty(),
        );
    }
    Ok((catalog, batches))
}

fn cpu_seconds() -> Result<f64, Box<dyn Error>> {
    // The kernel brings this count up to date when the thread gives way.
    std::thread::yield_now();
    let stats = std::fs::read_to_string("/proc/thread-self/schedstat")?;
    Ok(stats.split(' ').next().unwrap_or_default().parse::<f64>()? / 1e9)
}

fn time(plan: &Plan, catalog: &Catalog, batches: &[Rows]) -> Result<f64, Box<dyn Error>> {
    let (mut pipeline, mut catalog) = (Pipeline::new(plan.clone()), catalog.clone());
    let (mut grouper, mut columns, start) = (Grouper::default(), Columns::default(), cpu_seconds()?);
    for rows in batches {
        let mut report = Report::default();
        grouper.group(rows, &mut columns);
        pipeline.inspect(&mut catalog, &mut columns, &mut report);
        pipeline.transform(&mut catalog, Supply::Live, &mut columns, &mut report);
        std::hint::black_box((&columns, &report));
    }
    pipeline.flush(&mut catalog, &mut columns, &mut Report::default());
    Ok(cpu_seconds()? - start)
}

fn main() -> Result<(), Box<dyn Error>> {
    let readings = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(4_000_000);
    for (meters, runs) in [(100, 5), (100_000, 1)] {
        let (catalog, batches) = input(meters, readings)?;
        for (name, settings) in stages() {
            let kind = name.split(' ').next().unwrap_or(name);
            let plan = Plan::new(serde_json::from_value(json!([{"kind": {kind: settings}}]))?, Tier::Stored);
            let best = (0..runs).try_fold(f64::INFINITY, |best, _| {
                time(&plan, &catalog, &batches).map(|took| best.min(took))
            })?;
            println!("{name}, {meters}, {:.0}", readings as f64 / best);
        }
    }
    Ok(())
}

//! Passes made-up readings through a plan.

use std::collections::BTreeMap;

use rand::SeedableRng;
pub use rand::rngs::Xoshiro256PlusPlus as Random;
use serde_json::{Value, json};
use wattmesh_analytics::{Pipeline, Plan, PlanFile, Report, Supply, Tier};
use wattmesh_protocol::{
    Catalog, Columns, Flags, Grouper, MINUTE, Millis, Reading, Rows, Series, SeriesKind,
};

pub fn random(seed: u64) -> Random {
    Random::seed_from_u64(seed)
}

pub fn power(meter: impl ToString) -> Series {
    Series::new(&meter.to_string(), "power", "kW", SeriesKind::Gauge)
}

/// Each stage is written as `{"reservoir": {"size": 3, …}}`.
pub fn plan(stages: &[Value], seed: u64, tier: Tier) -> Plan {
    let stages: Vec<_> = stages.iter().map(|kind| json!({"kind": kind})).collect();
    serde_json::from_value::<PlanFile>(json!({"seed": seed, "stage": stages})).unwrap().plan(tier)
}

/// Readings in order of arrival.
#[derive(Clone, Default)]
pub struct Input {
    pub catalog: Catalog,
    pub rows: Rows,
}

impl Input {
    /// Meters named by number, which report each minute.
    pub fn grid(meters: usize, minutes: usize, mut value: impl FnMut(usize, usize) -> f64) -> Input {
        let mut input = Input::default();
        let ids: Vec<_> = (0..meters).map(|meter| input.catalog.intern(power(meter)).unwrap()).collect();
        for minute in 0..minutes {
            for (meter, &id) in ids.iter().enumerate() {
                input.rows.push(id, minute as Millis * MINUTE, value(meter, minute), Flags::empty());
            }
        }
        input
    }

    pub fn add(&mut self, series: Series, time: Millis, value: f64, flags: Flags) {
        self.rows.push(self.catalog.intern(series).unwrap(), time, value, flags);
    }

    pub fn batches(&self, size: usize) -> Vec<Columns> {
        let all: Vec<_> = self.rows.iter().collect();
        let group = |chunk: &[_]| {
            let (mut rows, mut columns) = (Rows::default(), Columns::default());
            chunk.iter().for_each(|&(series, time, value, flags)| rows.push(series, time, value, flags));
            Grouper::default().group(&rows, &mut columns);
            columns
        };
        all.chunks(size).map(group).collect()
    }

    pub fn through(&self, stage: Value) -> Output {
        self.run(plan(&[stage], 1, Tier::Stored), 10_000)
    }

    pub fn run(&self, plan: Plan, batch: usize) -> Output {
        let mut flow = Flow::new(plan, self);
        self.batches(batch).into_iter().for_each(|columns| flow.take(columns));
        flow.finish()
    }
}

/// By meter and channel.
pub type Output = BTreeMap<(String, String), Vec<Reading>>;

pub struct Flow {
    pub pipeline: Pipeline,
    pub catalog: Catalog,
    pub report: Report,
    pub output: Output,
}

impl Flow {
    pub fn new(plan: Plan, input: &Input) -> Flow {
        Flow {
            pipeline: Pipeline::new(plan),
            catalog: input.catalog.clone(),
            report: Report::default(),
            output: Output::new(),
        }
    }

    pub fn take(&mut self, mut columns: Columns) {
        self.pipeline.inspect(&mut self.catalog, &mut columns, &mut self.report);
        self.pipeline.transform(&mut self.catalog, Supply::Live, &mut columns, &mut self.report);
        self.collect(&columns);
    }

    pub fn retune(&mut self, plan: Plan) {
        let mut columns = Columns::default();
        self.pipeline.retune(plan, &mut self.catalog, &mut columns, &mut self.report);
        self.collect(&columns);
    }

    pub fn flush(&mut self) {
        let mut columns = Columns::default();
        self.pipeline.flush(&mut self.catalog, &mut columns, &mut self.report);
        self.collect(&columns);
    }

    pub fn finish(mut self) -> Output {
        self.flush();
        self.output
    }

    pub fn collect(&mut self, columns: &Columns) {
        for run in columns.runs() {
            let series = &self.catalog[run.series];
            self.output
                .entry((series.meter.to_string(), series.channel.to_string()))
                .or_default()
                .extend(run.readings());
        }
    }
}

pub fn minute(reading: &Reading) -> usize {
    (reading.time / MINUTE) as usize
}

/// The minutes that were kept, series by series.
pub fn minutes(output: &Output) -> Vec<Vec<usize>> {
    output.values().map(|kept| kept.iter().map(minute).collect()).collect()
}

pub fn count(output: &Output) -> usize {
    output.values().map(Vec::len).sum()
}

//! Runs meters through a pipeline and a correlator, as `detect` does.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use wattmesh_analytics::{Correlator, Pipeline, Plan, Report, Tier, Trace};
use wattmesh_protocol::{Alert, AlertKind, Catalog, Columns, Flags, Grouper, Millis, Rows, Severity};

use crate::meters::{Meter, START};

pub fn pipeline(stages: Value, tier: Tier) -> Pipeline {
    Pipeline::new(Plan::new(serde_json::from_value(stages).unwrap(), tier))
}

/// The readings in order of time, in batches of `size`.
pub fn batches(meters: &[Meter], catalog: &mut Catalog, size: usize) -> Vec<Columns> {
    let mut readings = Vec::new();
    for meter in meters {
        let (id, mut reached) = (catalog.intern(meter.series.clone()).unwrap(), Millis::MIN);
        for &(time, value) in &meter.readings {
            reached = reached.max(time);
            readings.push((reached, id, START + time, value));
        }
    }
    readings.sort_by_key(|reading| reading.0);
    let group = |chunk: &[(Millis, _, Millis, f64)]| {
        let (mut rows, mut columns) = (Rows::default(), Columns::default());
        chunk.iter().for_each(|&(_, id, time, value)| rows.push(id, time, value, Flags::empty()));
        Grouper::default().group(&rows, &mut columns);
        columns
    };
    readings.chunks(size).map(group).collect()
}

pub struct Outcome {
    /// All of them, in order.
    pub revisions: Vec<Alert>,
    pub flags: Vec<Flags>,
    pub trace: Trace,
    pub pipeline: Pipeline,
    pub catalog: Catalog,
}

pub fn detect(meters: &[Meter]) -> Outcome {
    run(pipeline(json!([]), Tier::Alone), meters, 5000)
}

pub fn run(mut pipeline: Pipeline, meters: &[Meter], size: usize) -> Outcome {
    let (mut catalog, mut flags, mut correlator) = (Catalog::default(), Vec::new(), Correlator::default());
    let mut report = Report { trace: Some(Trace::default()), ..Report::default() };
    for mut columns in batches(meters, &mut catalog, size) {
        pipeline.inspect(&mut catalog, &mut columns, &mut report);
        flags.extend(columns.flags);
    }
    meters.iter().for_each(|meter| correlator.enlist(&meter.series.meter, &"site".into()));
    correlator.count(report.votes.iter().map(|&(id, vote)| (&*catalog[id].meter, id, vote)));
    let newest = meters.iter().flat_map(|meter| &meter.readings).map(|(time, _)| START + time).max().unwrap();
    let revisions = correlator.correlate(report.findings.alerts, newest);
    Outcome { revisions, flags, trace: report.trace.unwrap(), pipeline, catalog }
}

impl Outcome {
    /// The last revision of each alert, oldest first, with times from the start of the test.
    pub fn alerts(&self) -> Vec<Alert> {
        let latest: BTreeMap<_, _> =
            self.revisions.iter().map(|alert| ((alert.start, alert.id), alert.clone())).collect();
        let relative = |alert: Alert| Alert {
            start: alert.start - START,
            raised: alert.raised - START,
            end: alert.end.map(|end| end - START),
            ..alert
        };
        latest.into_values().map(relative).collect()
    }

    pub fn warnings(&self) -> Vec<Alert> {
        self.alerts().into_iter().filter(|alert| alert.severity > Severity::Info).collect()
    }

    #[track_caller]
    pub fn only(&self, kind: AlertKind) -> Alert {
        match &self.warnings()[..] {
            [alert] if alert.kind == kind => alert.clone(),
            others => panic!("expected one {kind:?}, found {others:#?}"),
        }
    }

    #[track_caller]
    pub fn assert_quiet(&self) {
        assert_eq!(self.warnings(), []);
    }

    pub fn count(&self, flag: Flags) -> usize {
        self.flags.iter().filter(|flags| flags.contains(flag)).count()
    }
}

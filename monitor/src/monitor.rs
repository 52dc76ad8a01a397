//! A pipeline and a correlator, and all that they remember. It does no I/O and reads no clock.

use std::sync::Arc;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use wattmesh_analytics::{Correlator, Pipeline, Plan, Report, Supply, Tier, Vote, Weather};
use wattmesh_protocol::{Alert, AlertKind, Catalog, Columns, HOUR, Millis, Series, SeriesId, sort};

use crate::Testimony;
use crate::outflow::Outflow;
use crate::past::Past;
use crate::steps::{Step, Steps};
use crate::vigil::Vigil;
use crate::weather::Temperatures;

/// Call [`inspect`](Self::inspect) for the readings of one spool record, then [`conclude`](Self::conclude),
/// or [`testify`](Self::testify) if the correlator is elsewhere.
/// Changes and checkpoints come between two records. The same records and changes give the same alerts.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Monitor {
    pub catalog: Catalog,
    pipeline: Pipeline,
    /// No later tier will correlate the alerts or wait for the series.
    is_last: bool,
    correlator: Correlator,
    vigil: Vigil,
    outflow: Outflow,
    past: Past,
    steps: Steps,
    #[serde(skip)]
    report: Report,
    #[serde(skip)]
    testimony: Testimony,
}

/// What a replay cannot work out from the readings. Series are named in full, since their numbers are not logged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    Plan {
        plan: Plan,
        is_last: bool,
    },
    /// These have had no reading for so long.
    Waited(Vec<(Series, Millis)>),
    Weather(Temperatures),
    /// These are gone for good.
    Retired(Vec<Series>),
    /// An agent's alerts about devices that it cannot reach.
    Health(Vec<Alert>),
    /// The clock by which an agent dates readings was set.
    Stepped(Step),
}

impl Monitor {
    /// One with the same plan and weather that knows no series.
    pub fn sibling(&self) -> Monitor {
        let mut pipeline = Pipeline::new(self.plan().clone());
        pipeline.weather = self.pipeline.weather.clone();
        Monitor { pipeline, is_last: self.is_last, ..Monitor::default() }
    }

    /// The change that has it run this plan at this tier, unless it does already.
    pub fn retune(&self, plan: Plan, tier: Tier) -> Option<Change> {
        let is_last = tier != Tier::Edge;
        (*self.plan() != plan || self.is_last != is_last).then_some(Change::Plan { plan, is_last })
    }

    /// The change that adds the first temperature of each hour that has none.
    pub fn learn(&self, mut temperatures: Temperatures) -> Option<Change> {
        temperatures.retain(|(time, _)| self.weather().lacks(*time));
        sort::by_key(&mut temperatures, |(time, _)| *time);
        temperatures.dedup_by_key(|(time, _)| time.div_euclid(HOUR));
        (!temperatures.is_empty()).then_some(Change::Weather(temperatures))
    }

    /// The change that forgets those of the agent's meters that are gone, if it has any.
    pub fn retire(&self, agent: &str, is_gone: impl Fn(&str) -> bool) -> Option<Change> {
        let expected = self.vigil.expected(agent).map(|id| &self.catalog[id]);
        let gone: Vec<_> = expected.filter(|series| is_gone(&series.meter)).cloned().collect();
        (!gone.is_empty()).then_some(Change::Retired(gone))
    }

    /// How many of the agent's series it waits for.
    pub fn watched(&self, agent: &str) -> usize {
        self.vigil.expected(agent).count()
    }

    /// Counts time in which the agent's readings could have arrived.
    pub fn pass(&mut self, agent: &str, time: Millis) {
        self.vigil.pass(agent, time);
    }

    /// The change that tells of the agent's overdue series. It may hold a reading back for `allowance`.
    pub fn sweep(&mut self, agent: &str, allowance: Millis) -> Option<Change> {
        let Monitor { catalog, pipeline, vigil, .. } = self;
        let overdue: Vec<_> = (vigil.sweep(agent).map(|(id, waited)| (id, waited - allowance)))
            .filter(|&(id, waited)| waited > 0 && pipeline.is_overdue(id, catalog, waited))
            .map(|(id, waited)| (catalog[id].clone(), waited))
            .collect();
        (!overdue.is_empty()).then_some(Change::Waited(overdue))
    }

    /// `finish` is [`conclude`](Self::conclude) or [`testify`](Self::testify).
    pub fn apply<T>(&mut self, change: Change, finish: fn(&mut Monitor) -> T) -> T {
        let Monitor { catalog, pipeline, vigil, outflow, steps, report, testimony, .. } = self;
        let mut stays_last = self.is_last;
        match change {
            Change::Plan { plan, is_last } => {
                let mut flushed = Columns::default();
                pipeline.retune(plan, catalog, &mut flushed, report);
                outflow.add(&flushed, catalog);
                stays_last = is_last;
            }
            Change::Waited(overdue) => {
                let known =
                    overdue.iter().filter_map(|(series, waited)| Some((catalog.find(series)?, waited)));
                known.for_each(|(id, waited)| pipeline.wait(id, catalog, *waited, report));
            }
            Change::Weather(temperatures) => {
                temperatures.into_iter().for_each(|(time, celsius)| pipeline.weather.add(time, celsius));
            }
            Change::Health(mut alerts) => report.findings.alerts.append(&mut alerts),
            Change::Stepped(step) => {
                steps.note(step);
                for id in (0..catalog.len() as u32).map(SeriesId) {
                    if pipeline.newest(id).is_some_and(|newest| step.strands(newest)) {
                        pipeline.forget(id, catalog, report);
                    }
                }
            }
            Change::Retired(gone) => {
                for series in gone {
                    if let Some(id) = catalog.find(&series).filter(|id| id.index() < vigil.len()) {
                        pipeline.forget(id, catalog, report);
                        vigil.give_up(id);
                        testimony.retired.push(series.meter);
                    }
                }
            }
        }
        // What the old plan leaves behind goes the way that its alerts went.
        let outcome = finish(self);
        self.is_last = stays_last;
        outcome
    }

    /// Flags an agent's readings and runs the detectors. `earlier` is what the agent found in them.
    /// Series that are new in the catalog are taken to be this agent's.
    pub fn inspect(&mut self, agent: &Arc<str>, columns: &mut Columns, earlier: Vec<Alert>) {
        self.pipeline.inspect_after(earlier, &mut self.catalog, columns, &mut self.report);
        if self.is_last {
            (self.vigil.len()..self.catalog.len()).for_each(|_| self.vigil.enlist(agent));
            self.resume(agent, columns);
            let Monitor { catalog, vigil, testimony, .. } = self;
            let unexpected = vigil.hear(agent, columns.runs().map(|run| run.series));
            testimony
                .enlisted
                .extend(unexpected.iter().map(|&id| (catalog[id].meter.clone(), agent.clone())));
            testimony.newest = testimony.newest.max(columns.times.iter().copied().max());
        }
    }

    /// Teaches the detectors those readings that are newer than all of their series', and raises no alert.
    pub fn train(&mut self, history: &Columns) {
        let Monitor { catalog, pipeline, vigil, past, report, .. } = self;
        past.unowned.extend((vigil.len()..catalog.len()).map(|_| vigil.reserve()));
        let mut unseen = Columns::default();
        for run in history.runs() {
            let newest = pipeline.newest(run.series);
            run.readings()
                .filter(|reading| Some(reading.time) > newest)
                .for_each(|reading| unseen.add(reading));
            unseen.end_run(run.series);
        }
        past.trained.extend(unseen.runs().map(|run| run.series));
        let mut found = Report::default();
        pipeline.inspect(catalog, &mut unseen, &mut found);
        past.hush(&mut found.findings.alerts, |_| true);
        report.findings.alerts.append(&mut found.findings.alerts);
    }

    /// Hands the agent those of its series that history has trained. The gap since is no silence of theirs.
    fn resume(&mut self, agent: &Arc<str>, columns: &Columns) {
        let Monitor { catalog, vigil, past, report, .. } = self;
        let mut resumed = HashSet::default();
        for id in columns.runs().map(|run| run.series) {
            if past.unowned.remove(&id) {
                vigil.assign(id, agent);
            }
            if past.trained.remove(&id) {
                resumed.insert((&catalog[id].meter, &catalog[id].channel));
            }
        }
        past.hush(&mut report.findings.alerts, |alert| {
            alert.kind == AlertKind::Silent && resumed.contains(&(alert.scope.name(), &alert.channel))
        });
    }

    /// Whether other readings go upstream than came in.
    pub fn transforms(&self) -> bool {
        (self.plan().transforms() && !self.is_last) || self.has_output()
    }

    /// Replaces one spool record's readings with what the plan makes of them, up to `most`. The rest waits.
    pub fn transform(&mut self, columns: &mut Columns, most: usize) {
        if !columns.is_empty() {
            self.pipeline.transform(&mut self.catalog, Supply::Live, columns, &mut self.report);
            self.outflow.add(columns, &self.catalog);
        }
        self.outflow.take(most, columns);
    }

    /// Ends all windows, as at the end of a recording. Their samples then wait like any others.
    pub fn flush(&mut self) {
        let mut flushed = Columns::default();
        self.pipeline.flush(&mut self.catalog, &mut flushed, &mut self.report);
        self.outflow.add(&flushed, &self.catalog);
    }

    pub fn has_output(&self) -> bool {
        !self.outflow.is_empty()
    }

    pub fn has_alerts(&self) -> bool {
        !self.report.findings.alerts.is_empty()
    }

    /// What came of the readings since the last call, with their alerts seen together.
    pub fn conclude(&mut self) -> Report {
        let mut report = std::mem::take(&mut self.report);
        if self.is_last {
            report.findings = self.testimony_from(&mut report).judge(&mut self.correlator);
        }
        report
    }

    /// The same, before any correlator has seen it.
    pub fn testify(&mut self) -> Testimony {
        let mut report = std::mem::take(&mut self.report);
        self.testimony_from(&mut report)
    }

    fn testimony_from(&mut self, Report { findings, votes, .. }: &mut Report) -> Testimony {
        self.past.hush(&mut findings.alerts, |_| false);
        self.steps.hush(&mut findings.alerts);
        Vote::sort(votes);
        let votes = votes.drain(..).map(|(id, vote)| (self.catalog[id].meter.clone(), id, vote)).collect();
        Testimony { findings: std::mem::take(findings), votes, ..std::mem::take(&mut self.testimony) }
    }

    pub fn plan(&self) -> &Plan {
        self.pipeline.plan()
    }

    pub fn weather(&self) -> &Weather {
        &self.pipeline.weather
    }
}

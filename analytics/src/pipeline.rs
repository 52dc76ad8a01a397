//! Runs a plan over many series, and holds what its stages remember.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Alert, Catalog, Columns, Millis, SeriesId};

use crate::bernoulli::{self, Call, Refusal, Reply, Share};
use crate::chain::{Chain, Counts, Supply};
use crate::cleaning::{Sample, rate_unit};
use crate::detect::Scene;
use crate::lane::Lane;
use crate::stories::Stories;
use crate::{Plan, Report, Weather};

/// Call [`inspect`](Self::inspect) and then [`transform`](Self::transform), always with the same catalog.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pipeline {
    plan: Plan,
    /// By series.
    lanes: Vec<Lane>,
    stories: Stories,
    chain: Chain,
    /// Readings that were in the plan's source.
    taken: u64,
    /// How often the plan has been set.
    revision: u64,
    /// By partition: the offset up to which sites' replies have been taken in.
    gathered: BTreeMap<u32, u64>,
    pub weather: Weather,
    #[serde(skip)]
    samples: Vec<Sample>,
    /// By series.
    #[serde(skip)]
    in_source: Vec<bool>,
}

impl Pipeline {
    pub fn new(plan: Plan) -> Self {
        let mut pipeline = Pipeline::default();
        pipeline.retune(plan, &mut Catalog::default(), &mut Columns::default(), &mut Report::default());
        pipeline
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Changes the plan between two readings. Detectors keep what they have learned, and so do the
    /// leading filters and samplers that are unchanged. The others give up what they hold into `out`.
    pub fn retune(&mut self, plan: Plan, catalog: &mut Catalog, out: &mut Columns, report: &mut Report) {
        report.left_out += self.chain.retune(&plan, catalog, out);
        self.plan = plan;
        self.revision += 1;
        self.in_source.clear();
        (0..self.lanes.len() as u32).for_each(|id| self.route(SeriesId(id), catalog, report));
    }

    /// Resolves the series' alerts and drops what was learned of it.
    pub fn forget(&mut self, id: SeriesId, catalog: &mut Catalog, report: &mut Report) {
        self.visit(id, catalog, report, |lane, _, scene| std::mem::take(lane).route(&Plan::default(), scene));
        self.route(id, catalog, report);
    }

    fn route(&mut self, id: SeriesId, catalog: &mut Catalog, report: &mut Report) {
        self.visit(id, catalog, report, |lane, plan, scene| lane.route(plan, scene));
    }

    fn visit(
        &mut self,
        id: SeriesId,
        catalog: &Catalog,
        report: &mut Report,
        act: impl FnOnce(&mut Lane, &Plan, &mut Scene<'_>),
    ) {
        let (series, weather, mut alerts) = (&catalog[id], &self.weather, Vec::new());
        let mut scene = Scene {
            id,
            series,
            weather,
            flags: &mut [],
            alerts: &mut alerts,
            report,
            is_thinned: self.chain.came_thinned(id, series),
        };
        act(&mut self.lanes[id.index()], &self.plan, &mut scene);
        self.stories.tell(alerts, &mut report.findings.alerts);
    }

    /// Flags the readings and runs the detectors.
    pub fn inspect(&mut self, catalog: &mut Catalog, columns: &mut Columns, report: &mut Report) {
        self.inspect_after(Vec::new(), catalog, columns, report);
    }

    /// The same, for readings in which an earlier tier found `alerts`. Where both see one problem it is one alert.
    pub fn inspect_after(
        &mut self,
        mut alerts: Vec<Alert>,
        catalog: &mut Catalog,
        columns: &mut Columns,
        report: &mut Report,
    ) {
        for id in (self.lanes.len() as u32..catalog.len() as u32).map(SeriesId) {
            self.lanes.push(Lane::default());
            self.route(id, catalog, report);
        }
        let Pipeline { plan, lanes, weather, samples, chain, .. } = self;
        columns.for_each_run(|mut run| {
            let (id, series, lane) = (run.series, &catalog[run.series], &mut lanes[run.series.index()]);
            let marks = lane.clean(plan, series, &mut run, samples);
            if let Some(trace) = &mut report.trace {
                let known = samples.iter().filter(|sample| !sample.value.is_nan());
                trace.samples.extend(known.map(|sample| (id, sample.time, sample.value)));
            }
            let is_thinned = chain.came_thinned(id, series);
            lane.detect(
                plan,
                samples,
                marks,
                &mut Scene { id, series, weather, flags: run.flags, alerts: &mut alerts, report, is_thinned },
            );
        });
        self.stories.tell(alerts, &mut report.findings.alerts);
    }

    /// Replaces the readings with what the plan makes of them. Windows that are still open keep theirs.
    pub fn transform(
        &mut self,
        catalog: &mut Catalog,
        supply: Supply,
        columns: &mut Columns,
        report: &mut Report,
    ) {
        if let Some(source) = self.plan.source() {
            let known = self.in_source.len();
            self.in_source.extend(
                catalog.iter().skip(known).map(|(_, series)| source.takes(&series.meter, &series.channel)),
            );
            columns.retain_series(|series| self.in_source[series.index()]);
        }
        self.taken += columns.len() as u64;
        report.left_out += self.chain.pass(catalog, Some(supply), columns);
    }

    /// What to ask of the sites for the next step, if the plan is one that they can sample for.
    pub fn call(&self) -> Option<Call> {
        self.chain.call(self.revision, self.plan.front()?)
    }

    /// In place of `inspect` and `transform`: takes in the readings of a step, from a reply for each of its shares
    /// that is not empty, and replaces `out` with what the plan makes of them. Other replies are passed over.
    pub fn gather(
        &mut self,
        step: &[Share],
        replies: &[Reply],
        catalog: &mut Catalog,
        out: &mut Columns,
        report: &mut Report,
    ) -> Result<(), Refusal> {
        out.clear();
        self.plan.front().ok_or(Refusal::Central)?;
        let mut gathered = self.gathered.clone();
        for &Share { partition, ref offsets } in step.iter().filter(|share| !share.offsets.is_empty()) {
            if let Some(offset) = gathered.insert(partition, offsets.end).filter(|end| *end > offsets.start) {
                return Err(Refusal::Taken { partition, offset });
            }
        }
        let (taken, left_out) = self.chain.gather(self.revision, step, replies, catalog, out)?;
        self.gathered = gathered;
        self.taken += taken;
        report.left_out += left_out;
        Ok(())
    }

    /// From now on, keeps what the plan's first `bernoulli` draws for [`take_samples`](Self::take_samples).
    pub fn keep_samples(&mut self) {
        self.chain.keeps_samples = true;
    }

    /// Those of the windows that have ended. Take them whenever readings may have come out: a checkpoint has none.
    pub fn take_samples(&mut self) -> Vec<bernoulli::Sample> {
        std::mem::take(&mut self.chain.samples)
    }

    /// Ends all windows, as at the end of the input, and replaces `out` with their samples.
    pub fn flush(&mut self, catalog: &mut Catalog, out: &mut Columns, report: &mut Report) {
        out.clear();
        report.left_out += self.chain.pass(catalog, None, out);
    }

    /// The kind and the counts of each stage that the user listed, in that order.
    pub fn counts(&self) -> Vec<(&'static str, Counts)> {
        let mut stages: Vec<_> = self.plan.stages().iter().filter(|stage| stage.number > 0).collect();
        stages.sort_by_key(|stage| stage.number);
        let passes_all = Counts { taken: self.taken, passed: self.taken, held: 0 };
        let counts = |number| {
            self.chain.counts().find(|(own, _)| *own == number).map_or(passes_all, |(_, counts)| counts)
        };
        stages.into_iter().map(|stage| (stage.kind.name(), counts(stage.number))).collect()
    }

    /// The time of the series' latest reading.
    pub fn newest(&self, series: SeriesId) -> Option<Millis> {
        self.lanes.get(series.index())?.cleaner.cadence.newest()
    }

    /// The unit of the series' samples and alerts: its own, or that of its rate if it is a counter.
    pub fn unit(&self, series: SeriesId, catalog: &Catalog) -> String {
        let is_counter = self.lanes.get(series.index()).is_some_and(|lane| lane.cleaner.is_counter());
        if is_counter { rate_unit(&catalog[series].unit) } else { catalog[series].unit.to_string() }
    }

    /// Whether [`wait`](Self::wait) would have news after this long with no reading.
    pub fn is_overdue(&mut self, series: SeriesId, catalog: &Catalog, waited: Millis) -> bool {
        let Some(lane) = self.lanes.get_mut(series.index()) else { return false };
        let is_thinned = self.chain.came_thinned(series, &catalog[series]);
        let least = lane.silence(&self.plan).and_then(|(stage, gaps)| stage.next_wait(gaps));
        !is_thinned && least.is_some_and(|least| waited >= least)
    }

    /// Says that the series has had no reading in the `waited` since its last.
    pub fn wait(&mut self, series: SeriesId, catalog: &Catalog, waited: Millis, report: &mut Report) {
        if self.is_overdue(series, catalog, waited) {
            self.visit(series, catalog, report, |lane, plan, scene| {
                lane.silence(plan).into_iter().for_each(|(stage, gaps)| stage.wait(gaps, waited, scene));
            });
        }
    }
}

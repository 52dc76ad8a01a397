//! Runs a plan over many series, and holds what its stages remember.

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Alert, Catalog, Columns, Millis, SeriesId};

use crate::cleaning::{Sample, rate_unit};
use crate::detect::Scene;
use crate::lane::Lane;
use crate::stories::Stories;
use crate::{Plan, Report, Weather};

/// Call [`inspect`](Self::inspect) and then [`thin`](Self::thin), always with the same catalog.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pipeline {
    plan: Plan,
    /// By series.
    lanes: Vec<Lane>,
    stories: Stories,
    pub weather: Weather,
    #[serde(skip)]
    samples: Vec<Sample>,
}

impl Pipeline {
    pub fn new(plan: Plan) -> Self {
        Pipeline { plan, ..Pipeline::default() }
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Changes the plan between two readings, keeping what the stages have learned.
    pub fn retune(&mut self, plan: Plan, catalog: &mut Catalog, report: &mut Report) {
        let thinned_here = self.plan.thins();
        self.plan = plan;
        for id in (0..self.lanes.len() as u32).map(SeriesId) {
            catalog[id].thinned &= !thinned_here;
            self.route(id, catalog, report);
        }
    }

    /// Resolves the series' alerts and drops what was learned of it.
    pub fn forget(&mut self, id: SeriesId, catalog: &mut Catalog, report: &mut Report) {
        self.visit(id, catalog, report, |lane, _, scene| std::mem::take(lane).route(&Plan::default(), scene));
        self.route(id, catalog, report);
    }

    fn route(&mut self, id: SeriesId, catalog: &mut Catalog, report: &mut Report) {
        self.visit(id, catalog, report, |lane, plan, scene| lane.route(plan, scene));
        catalog[id].thinned |= self.lanes[id.index()].thins(&self.plan);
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
            is_thinned: series.thinned,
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
        let Pipeline { plan, lanes, weather, samples, .. } = self;
        columns.for_each_run(|mut run| {
            let (id, series, lane) = (run.series, &catalog[run.series], &mut lanes[run.series.index()]);
            lane.clean(plan, series, &mut run, samples);
            if let Some(trace) = &mut report.trace {
                let known = samples.iter().filter(|sample| !sample.value.is_nan());
                trace.samples.extend(known.map(|sample| (id, sample.time, sample.value)));
            }
            // A series that this plan thins is still whole here.
            let is_thinned = series.thinned && !lane.thins(plan);
            lane.detect(
                plan,
                samples,
                &mut Scene { id, series, weather, flags: run.flags, alerts: &mut alerts, report, is_thinned },
            );
        });
        self.stories.tell(alerts, &mut report.findings.alerts);
    }

    /// Removes what the plan leaves out, and says how many readings that was.
    pub fn thin(&mut self, columns: &mut Columns) -> usize {
        let before = columns.len();
        if self.plan.thins() {
            columns.retain(|series, time, value, flags| {
                self.lanes[series.index()].keeps(&self.plan, time, value, flags)
            });
        }
        before - columns.len()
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
        let is_thinned = catalog[series].thinned && !lane.thins(&self.plan);
        let least = lane.silence(&self.plan).and_then(|(stage, gaps)| stage.next_wait(gaps));
        !is_thinned && least.is_some_and(|least| waited >= least)
    }

    /// Says that the series has had no reading in the `waited` since its last.
    pub fn wait(&mut self, series: SeriesId, catalog: &Catalog, waited: Millis, report: &mut Report) {
        if self.is_overdue(series, catalog, waited) {
            self.visit(series, catalog, report, |lane, plan, scene| {
                scene.is_thinned = false;
                lane.silence(plan).into_iter().for_each(|(stage, gaps)| stage.wait(gaps, waited, scene));
            });
        }
    }
}

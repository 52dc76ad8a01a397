//! Runs the plan over readings as they come, and decides when they make a batch. It does no I/O.

use std::sync::Arc;

use wattmesh_analytics::Report;
use wattmesh_monitor::{Change, Monitor};
use wattmesh_protocol::{
    Alert, Batch, Block, Columns, Findings, Flags, Grouper, Millis, Packer, Rows, Series,
};

use crate::home_assistant::HomeAssistant;
use crate::spool::Record;

/// Readings in a full spool record, where many series or a plan that adds readings could make it too large.
const MODEST: usize = 16_384;
/// An agent refuses further series, so that a column mistaken for meter names cannot fill its memory.
const MAX_SERIES: usize = 1_000_000;

pub struct Batcher {
    /// What the stages have learned. It matches the spool only just after a [`seal`](Self::seal).
    pub monitor: Monitor,
    pub(crate) home: Option<HomeAssistant>,
    name: Arc<str>,
    pub interval: Millis,
    packer: Packer,
    grouper: Grouper,
    fresh: Columns,
    kept: Columns,
    /// Readings that a change of plan left out.
    left_out: u64,
    /// Alerts that came of something other than readings.
    raised: Vec<Alert>,
    taken: usize,
    opened: Option<Millis>,
    /// When a source needs the open batch to be durable.
    promised: Option<Millis>,
    is_backlog: bool,
}

pub struct Sealed {
    pub batches: Vec<Batch>,
    /// What a replay must feed the stages, where the batches have other readings.
    pub input: Vec<Block>,
    pub findings: Findings,
    pub read: u64,
    pub kept: u64,
    pub thinned: u64,
    /// Readings that there was no room for.
    pub lost: u64,
    pub outliers: u64,
}

impl Batcher {
    pub fn new(mut monitor: Monitor, name: Arc<str>, interval: Millis, random: u64) -> Batcher {
        monitor.catalog.set_limit(MAX_SERIES);
        Batcher {
            monitor,
            home: None,
            name,
            interval,
            packer: Packer::new(random),
            grouper: Grouper::default(),
            fresh: Columns::default(),
            kept: Columns::default(),
            left_out: 0,
            raised: Vec::new(),
            taken: 0,
            opened: None,
            promised: None,
            // Whatever is there at the start has waited long enough.
            is_backlog: true,
        }
    }

    /// How many more readings the open batch takes at once. They may be of new series, which change when it is full.
    pub fn room(&self) -> usize {
        self.full().saturating_sub(self.taken).min(MODEST)
    }

    /// Each record costs every tier a sync and a wake-up, and each series in it a description. So it grows with
    /// the series, and stays small on a device with one meter, where memory is scarce.
    fn full(&self) -> usize {
        match self.monitor.catalog.len() {
            series if series > MODEST / 4 || self.monitor.transforms() => MODEST,
            series => (1024 * series).clamp(MODEST / 4, 3 * MODEST),
        }
    }

    pub fn add(&mut self, rows: &Rows, now: Millis) {
        if rows.is_empty() {
            return;
        }
        let (is_first, is_filled) = (self.kept.is_empty(), rows.len() >= self.room());
        let columns = if is_first { &mut self.kept } else { &mut self.fresh };
        self.grouper.group(rows, columns);
        // Readings that arrive together, though they were taken over more than an interval, were held up somewhere.
        self.is_backlog |= (is_first && is_filled)
            || columns.runs().any(|run| {
                run.times[run.times.len() - 1].abs_diff(run.times[0]) >= self.interval.unsigned_abs()
            });
        self.monitor.inspect(&self.name, columns, Vec::new());
        self.home.iter().for_each(|home| home.read(&self.monitor.catalog, columns, Some(now)));
        if !is_first {
            self.fresh.runs().for_each(|run| self.kept.push(run));
        }
        self.taken += rows.len();
        self.opened.get_or_insert(now);
    }

    /// Adds an alert that no stage found.
    pub fn raise(&mut self, alert: Alert) {
        self.raised.push(alert);
    }

    /// Seal before and after it: a change has a spool record to itself.
    pub fn apply(&mut self, change: Change) {
        let report = self.undergo(change);
        self.raised.extend(report.findings.alerts);
        self.left_out += report.left_out;
    }

    fn undergo(&mut self, change: Change) -> Report {
        if let (Change::Stepped(step), Some(home)) = (&change, &self.home) {
            home.step(*step);
        }
        self.monitor.apply(change, Monitor::conclude)
    }

    /// When the open batch is old enough.
    pub fn deadline(&self) -> Option<Millis> {
        self.opened.map(|opened| (opened + self.interval).min(self.promised.unwrap_or(Millis::MAX)))
    }

    /// Brings the deadline forward, and says whether there is an open batch to have one.
    pub fn promise(&mut self, by: Millis) -> bool {
        self.promised = self.deadline().map(|deadline| deadline.min(by));
        self.promised.is_some()
    }

    /// `caught_up` says that the sources have no more for now.
    pub fn is_due(&mut self, now: Millis, caught_up: bool) -> bool {
        let ends_backlog = caught_up && std::mem::take(&mut self.is_backlog);
        let is_ripe = self.deadline().is_some_and(|deadline| ends_backlog || now >= deadline);
        // While a backlog is being read, a full batch is only a moment away.
        is_ripe || self.room() == 0 || self.monitor.has_output() || (caught_up && self.monitor.has_alerts())
    }

    /// `repeated` are alerts to send upstream again; they are not news. With no room, only alerts are packed.
    pub fn seal(&mut self, mut repeated: Vec<Alert>, has_room: bool) -> Sealed {
        let mut input = Vec::new();
        if self.monitor.transforms() {
            input = Packer::new(0).pack(&self.monitor.catalog, &self.kept, Findings::default());
            self.monitor.transform(&mut self.kept, 2 * MODEST);
        }
        let Report { mut findings, outliers, left_out, .. } = self.monitor.conclude();
        findings.alerts.append(&mut self.raised);
        repeated.extend_from_slice(&findings.alerts);
        let (mut upstream, mut lost) =
            (Findings { alerts: repeated, outliers: findings.outliers.clone() }, 0);
        if !has_room {
            lost = self.kept.len() as u64;
            self.kept.clear();
            input.clear();
            upstream.outliers.clear();
        }
        let sealed = Sealed {
            batches: self.packer.pack(&self.monitor.catalog, &self.kept, upstream),
            input: input.into_iter().map(|batch| batch.block).collect(),
            findings,
            read: self.taken as u64,
            kept: self.kept.len() as u64,
            thinned: left_out + std::mem::take(&mut self.left_out),
            lost,
            outliers,
        };
        self.kept.clear();
        (self.taken, self.opened, self.promised) = (0, None, None);
        sealed
    }

    /// Teaches the stages a record that is in the spool already, and returns the alerts that they find in it.
    pub fn replay(&mut self, record: &Record) -> anyhow::Result<Vec<Alert>> {
        let changed = record.change.clone().map(|change| self.undergo(change).findings.alerts);
        let Batcher { monitor, home, fresh, kept, name, .. } = self;
        let is_whole = record.input.is_empty() && !monitor.transforms();
        for block in record.batches.iter().map(|batch| &batch.block).filter(|_| is_whole).chain(&record.input)
        {
            // The mark is this plan's own, which it makes again.
            let series = block.unpack(fresh)?.into_iter().map(|series| Series { thinned: false, ..series });
            let ids: Vec<_> =
                series.map(|series| monitor.catalog.intern(series)).collect::<Result<_, _>>()?;
            fresh.renumber(|place| ids[place.index()]);
            fresh.flags.fill(Flags::empty());
            monitor.inspect(name, fresh, Vec::new());
            home.iter().for_each(|home| home.read(&monitor.catalog, fresh, None));
            fresh.runs().for_each(|run| kept.push(run));
        }
        if monitor.transforms() {
            monitor.transform(kept, record.batches.iter().map(|batch| batch.readings as usize).sum());
        }
        kept.clear();
        Ok(changed.into_iter().flatten().chain(monitor.conclude().findings.alerts).collect())
    }
}

#[cfg(test)]
mod tests {
    use wattmesh_analytics::{Plan, Stages, Tier};
    use wattmesh_protocol::{MINUTE, SECOND, SeriesKind, to_bytes};

    use super::*;

    fn running() -> Batcher {
        let mut batcher = Batcher::new(Monitor::default(), "agent".into(), MINUTE, 1);
        batcher.apply(Change::Plan { plan: Plan::new(Stages::default(), Tier::Edge), is_last: false });
        assert!(!batcher.is_due(0, true));
        batcher
    }

    fn add(batcher: &mut Batcher, seconds: std::ops::Range<i64>, value: f64, now: Millis) {
        let series =
            batcher.monitor.catalog.intern(Series::new("flat", "power", "kW", SeriesKind::Gauge)).unwrap();
        let mut rows = Rows::default();
        seconds.for_each(|second| rows.push(series, second * SECOND, value, Flags::empty()));
        batcher.add(&rows, now);
    }

    #[test]
    fn live_readings_wait_for_the_interval() {
        let mut batcher = running();
        for second in 0..60 {
            add(&mut batcher, second..second + 1, 1.0, second * SECOND);
            assert!(!batcher.is_due(second * SECOND, true));
        }
        assert!(batcher.is_due(MINUTE, true));
        assert_eq!(batcher.seal(Vec::new(), true).batches[0].readings, 60);
        assert!(!batcher.is_due(9 * MINUTE, true));
    }

    #[test]
    fn an_alert_or_the_end_of_a_backlog_goes_at_once() {
        let mut batcher = running();
        add(&mut batcher, 0..600, 1.0, 0);
        assert!(!batcher.is_due(0, false) && batcher.is_due(0, true));
        batcher.seal(Vec::new(), true);
        add(&mut batcher, 600..601, 1.0, 0);
        assert!(!batcher.is_due(0, true));
        add(&mut batcher, 601..602, 20.0, 0);
        assert!(batcher.is_due(0, true));
    }

    #[test]
    fn a_replay_leaves_the_stages_as_they_were_even_when_the_plan_thins() {
        let stages = serde_json::from_str(r#"[{"kind": {"deadband": {"band": 1}}}]"#).unwrap();
        let plan = Change::Plan { plan: Plan::new(stages, Tier::Edge), is_last: false };
        let (mut first, mut second) = (running(), running());
        first.apply(plan.clone());
        second.apply(plan);
        add(&mut first, 0..100, 1.0, 0);
        add(&mut first, 100..200, 1.5, 0);
        let sealed = first.seal(Vec::new(), true);
        assert!(sealed.thinned > 0);
        second.replay(&Record { batches: sealed.batches, input: sealed.input, ..Record::default() }).unwrap();
        assert_eq!(to_bytes(&first.monitor), to_bytes(&second.monitor));
    }
}

//! From sources to the spool and the outbox, in the order that a crash at any point allows.

use std::collections::BTreeSet;
use std::fs::File;
use std::sync::Arc;

use anyhow::{Result, ensure};
use log::{info, warn};
use tokio::sync::watch;
use wattmesh_analytics::Plan;
use wattmesh_monitor::weather::Thermometer;
use wattmesh_monitor::{Attention, Change};
use wattmesh_node::clock;
use wattmesh_node::disk::{self, Consumer};
use wattmesh_node::metrics::{Counter, Gauge, Metrics};
use wattmesh_node::outbox::{Outbox, Pickup};
use wattmesh_protocol::frame::Standing;
use wattmesh_protocol::{
    Alert, AlertKind, Findings, HOUR, Pace, Rate, Rows, SECOND, Scope, Series, Severity,
};

use crate::Config;
use crate::batcher::{Batcher, Sealed};
use crate::follow::Moves;
use crate::home_assistant::HomeAssistant;
use crate::live::{Intake, Parcel};
use crate::pipe::Chunk;
use crate::sources::Sources;
use crate::spool::{Record, Spool};
use crate::uplink::Latest;

/// Beside a live source, files stop at this share of the cap, so that they never push its readings out.
const SHARE_FOR_FILES: f64 = 0.75;
/// The most alerts that outlive the segment that they were in.
const RESCUED_ALERTS: usize = 256;
/// Some sixty thousand alerts.
const OUTBOX_BYTES: u64 = 16 << 20;

pub struct Recorder {
    name: Arc<str>,
    stands_alone: bool,
    pub sources: Sources,
    pub intake: Intake,
    pub batcher: Batcher,
    pub spool: Spool,
    pub standing: watch::Sender<Standing>,
    pub latest: Latest,
    outbox: Outbox,
    thermometer: Thermometer,
    attention: Attention,
    rows: Rows,
    /// How far the open batch has taken the files. Rows in hand have taken them further.
    moves: Moves,
    has_live_readings: bool,
    /// Files have more, and the spool has no room for it.
    pub is_waiting: bool,
    full_notes: Pace,
    tally: Tally,
    _lock: File,
}

struct Tally {
    read: Counter,
    outliers: Counter,
    thinned: Counter,
    unsent: Counter,
    shed: Counter,
    shed_alerts: Counter,
    quiet_outliers: Counter,
    backlog: Gauge,
    spool_bytes: Gauge,
}

impl Tally {
    fn new(metrics: &Metrics) -> Tally {
        Tally {
            read: metrics.add("readings_read", "Readings taken from the sources"),
            outliers: metrics.add("outliers", "Readings flagged as outliers"),
            thinned: metrics.dropped("readings", "thinned"),
            unsent: metrics.dropped("readings", "no_gateway"),
            shed: metrics.dropped("readings", "spool_full"),
            shed_alerts: metrics.dropped("alerts", "spool_full"),
            quiet_outliers: metrics.dropped("outlier_messages", "series_rate"),
            backlog: metrics.add("spool_readings", "Readings that wait for an acknowledgement"),
            spool_bytes: metrics.add("spool_bytes", "The size of the spool"),
        }
    }
}

impl Recorder {
    pub fn open(config: &Config, name: Arc<str>, metrics: &Metrics) -> Result<(Recorder, Consumer, Pickup)> {
        let lock = disk::lock(&config.state_dir)?;
        let (mut outbox, pickup) = Outbox::open(&config.state_dir.join("outbox"), OUTBOX_BYTES, metrics)?;
        let (mut spool, consumer, monitor, mut bookmarks) =
            Spool::open(&config.state_dir, config.spool.max_size.as_u64())?;
        ensure!(
            !config.stands_alone() || spool.backlog() == 0,
            "{} readings in {} still wait for a gateway; set `gateways` again, or delete that folder",
            spool.backlog(),
            config.state_dir.join("spool").display(),
        );
        let is_new = monitor.is_none();
        let mut batcher = Batcher::new(
            monitor.unwrap_or_default(),
            name.clone(),
            config.batch.interval.0,
            wattmesh_node::random(),
        );
        let home = config.home_assistant.as_ref();
        batcher.home =
            home.map(|home| HomeAssistant::open(home, name.clone(), &config.state_dir)).transpose()?;
        // With no checkpoint, the record that has the plan may be gone too.
        let plan = config.plan()?;
        let first_plan = batcher.monitor.retune(plan.clone(), config.tier()).filter(|_| is_new);
        first_plan.iter().for_each(|plan| batcher.apply(plan.clone()));
        let mut remembered = spool.firing.clone();
        spool.replay(|record, end| {
            remembered.track(&batcher.replay(&record)?);
            batcher.home.iter().for_each(|home| home.settle(remembered.0.values()));
            bookmarks = record.bookmarks.unwrap_or(std::mem::take(&mut bookmarks));
            bookmarks.apply(record.moves);
            let mut findings = Findings::default();
            record.batches.into_iter().for_each(|batch| findings.append(batch.findings));
            if outbox.has(end) { Ok(()) } else { outbox.post(end, findings) }
        })?;
        outbox.dispatch()?;
        // No stage would ever resolve what the stages have forgotten.
        for alert in spool.firing.0.values().filter(|alert| alert.kind != AlertKind::SpoolFull) {
            if !remembered.0.contains_key(&alert.id) {
                batcher.raise(alert.clone().resolved(alert.revised));
            }
        }

        let is_remembered = |alert: &&Alert| remembered.0.contains_key(&alert.id);
        let intake = Intake::new(spool.firing.0.values().filter(is_remembered).cloned(), metrics);
        let mut recorder = Recorder {
            name,
            stands_alone: config.stands_alone(),
            sources: Sources::new(config, bookmarks, metrics),
            intake,
            batcher,
            spool,
            standing: watch::Sender::new(Standing::behind(config.batch.interval)),
            latest: Latest::default(),
            outbox,
            thermometer: Thermometer::start(config.weather.clone(), config.mqtt.as_ref(), metrics)?,
            attention: Attention::default(),
            rows: Rows::default(),
            moves: Moves::default(),
            has_live_readings: false,
            is_waiting: false,
            full_notes: Pace::default(),
            tally: Tally::new(metrics),
            _lock: lock,
        };
        recorder.latest.track(recorder.spool.firing.0.values());
        recorder.settle();
        recorder.seal()?;
        recorder.change(first_plan)?;
        recorder.retune(config, plan)?;
        recorder.read_weather()?;
        Ok((recorder, consumer, pickup))
    }

    /// Up to 10,000 of those that it has had.
    pub fn meters(&self, retired: &[String]) -> BTreeSet<Arc<str>> {
        let meters = self.batcher.monitor.catalog.iter().map(|(_, series)| series.meter.clone());
        meters.filter(|meter| retired.iter().all(|retired| **retired != **meter)).take(10_000).collect()
    }

    /// Says that all that was read is in the spool.
    fn settle(&mut self) {
        self.intake.confirm();
        self.batcher.home.iter().for_each(|home| home.settle(self.spool.firing.0.values()));
    }

    pub fn retune(&mut self, config: &Config, plan: Plan) -> Result<()> {
        self.batcher.home.iter().for_each(|home| home.retire(&config.retired));
        self.batcher.interval = config.batch.interval.0;
        self.standing.send_modify(|standing| standing.interval = config.batch.interval);
        self.change(self.batcher.monitor.retune(plan, config.tier()))?;
        let is_retired = |meter: &str| config.retired.iter().any(|retired| retired == meter);
        self.change(self.batcher.monitor.retire(&self.name, is_retired))
    }

    fn change(&mut self, change: Option<Change>) -> Result<()> {
        let Some(change) = change else { return Ok(()) };
        self.seal()?;
        self.batcher.apply(change.clone());
        self.seal_with(Vec::new(), Some(change))
    }

    pub fn read_weather(&mut self) -> Result<()> {
        let temperatures = self.thermometer.poll();
        self.change(self.batcher.monitor.learn(temperatures))?;
        self.thermometer.show(&self.batcher.monitor);
        Ok(())
    }

    /// Reads at most one batch from the files, and says whether to come back at once.
    pub fn read_files(&mut self) -> Result<bool> {
        self.tidy()?;
        let has_only_files = self.sources.pipe_paths().len() == 0 && self.intake.is_empty();
        let share = if has_only_files { 1.0 } else { SHARE_FOR_FILES };
        let is_full = self.spool.is_over(share) && self.spool.backlog() > 0;
        if is_full
            && self.sources.has_files
            && !self.is_waiting
            && self.full_notes.allows(Rate { every: HOUR, burst: 1 }, clock::steady())
        {
            info!("the spool is full; files wait until the aggregator catches up");
        }
        self.is_waiting = is_full;
        let room = self.batcher.room();
        let more =
            !is_full && self.sources.read_files(&mut self.batcher.monitor.catalog, &mut self.rows, room);
        let is_behind = more || is_full;
        self.batcher.monitor.pass(&self.name, self.attention.attend(is_behind, SECOND, clock::steady()));
        self.take_rows(more)?;
        self.standing.send_if_modified(|said| std::mem::replace(&mut said.is_behind, is_behind) != is_behind);
        let overdue = self.batcher.monitor.sweep(&self.name, 0);
        self.change(overdue)?;
        Ok(more || (self.batcher.monitor.has_output() && !is_full))
    }

    pub fn read_pipe(&mut self, chunk: &Chunk) -> Result<()> {
        self.sources.push(chunk);
        loop {
            let room = self.batcher.room();
            let more = self.sources.read_pipe(chunk, &mut self.batcher.monitor.catalog, &mut self.rows, room);
            self.has_live_readings |= !self.rows.is_empty();
            self.take_rows(more)?;
            if !more {
                return Ok(());
            }
        }
    }

    pub fn read_parcel(&mut self, mut parcel: Parcel) -> Result<()> {
        let (mut taken, mut more) = (0, true);
        while more {
            let (room, catalog) = (self.batcher.room(), &mut self.batcher.monitor.catalog);
            more = self.intake.unpack(&mut parcel, &mut taken, catalog, &mut self.rows, room);
            self.has_live_readings |= !self.rows.is_empty();
            self.take_rows(more)?;
        }
        let Some(within) = self.intake.hold(parcel) else { return Ok(()) };
        if !self.batcher.promise(clock::steady().saturating_add_unsigned(within.as_millis() as u64)) {
            self.intake.confirm();
        }
        self.take_rows(false)
    }

    pub fn read_health(&mut self) -> Result<()> {
        let news = self.intake.news(&self.name);
        self.change((!news.is_empty()).then_some(Change::Health(news)))
    }

    fn take_rows(&mut self, more: bool) -> Result<()> {
        if self.thermometer.meter().is_some() {
            self.change(self.weather_in_rows())?;
        }
        let now = clock::steady();
        self.batcher.add(&self.rows, now);
        self.moves.append(self.sources.files.take_moves());
        self.rows.clear();
        if self.batcher.is_due(now, !more) {
            self.seal()?;
            self.tidy()?;
            if std::mem::take(&mut self.has_live_readings) {
                self.shed()?;
            }
        }
        Ok(())
    }

    /// The weather among the rows in hand, if it is news.
    fn weather_in_rows(&self) -> Option<Change> {
        let Recorder { thermometer, batcher: Batcher { monitor, .. }, .. } = self;
        let readings = self.rows.iter().map(|(id, time, value, _)| (&monitor.catalog[id], time, value));
        let readings = readings.filter(|(series, ..)| thermometer.is(series));
        let celsius =
            |(series, time, value): (&Series, _, _)| Some((time, thermometer.celsius(value, &series.unit)?));
        monitor.learn(readings.filter_map(celsius).collect())
    }

    fn seal(&mut self) -> Result<()> {
        self.seal_with(Vec::new(), None)
    }

    fn seal_with(&mut self, repeated: Vec<Alert>, change: Option<Change>) -> Result<()> {
        let Sealed { batches, input, findings, read, kept, thinned, outliers } = self.batcher.seal(repeated);
        let record =
            Record { batches, input, change, moves: std::mem::take(&mut self.moves), bookmarks: None };
        self.tally.thinned.inc_by(thinned);
        if record.is_empty() {
            self.intake.confirm();
            return Ok(());
        }
        let (owed, unsent) = if self.stands_alone { (0, kept) } else { (kept, 0) };
        let end = self.spool.commit(record, owed as u32)?;
        self.settle();
        self.latest.track(&findings.alerts);
        self.tally.read.inc_by(read);
        self.tally.unsent.inc_by(unsent);
        self.tally.outliers.inc_by(outliers);
        self.tally.quiet_outliers.inc_by(outliers - findings.outliers.len() as u64);
        if self.stands_alone {
            findings
                .alerts
                .iter()
                .filter(|alert| alert.is_firing())
                .for_each(|alert| info!("alert: {}", alert.message));
        }
        self.outbox.post(end, findings)?;
        self.outbox.dispatch()
    }

    pub fn checkpoint(&mut self) -> Result<()> {
        self.seal()?;
        self.outbox.sync()?;
        self.batcher.home.iter().try_for_each(HomeAssistant::save)?;
        self.spool.checkpoint(&self.batcher.monitor, self.sources.files.bookmarks())
    }

    /// Frees what is acknowledged.
    fn tidy(&mut self) -> Result<()> {
        if self.stands_alone {
            self.spool.give_up(self.spool.end());
        }
        if let Some(alert) =
            self.overflow_alert().filter(|_| !self.spool.is_over(0.5) || self.spool.backlog() == 0)
        {
            self.batcher.raise(alert.resolved(clock::wall()));
            self.seal()?;
        }
        if self.spool.wants_checkpoint() {
            self.checkpoint()?;
        }
        self.spool.free_space()?;
        self.tally.backlog.set(self.spool.backlog() as i64);
        self.tally.spool_bytes.set(self.spool.bytes() as i64);
        Ok(())
    }

    /// A live source cannot wait, so the oldest readings make room for it.
    fn shed(&mut self) -> Result<()> {
        let (end, mut lost) = (self.spool.end(), 0);
        while self.spool.is_over(1.0)
            && let Some((rest, mut rescued)) = self.spool.oldest_segment()?.filter(|(rest, _)| *rest < end)
        {
            if self.overflow_alert().is_none() {
                self.batcher.raise(self.new_overflow_alert());
            }
            let excess = rescued.len().saturating_sub(RESCUED_ALERTS);
            self.spool.call_the_roll();
            self.seal_with(rescued.split_off(excess), None)?;
            self.tally.shed_alerts.inc_by(excess as u64);
            if !self.spool.is_checkpointed(rest) {
                self.checkpoint()?;
            }
            lost += self.spool.give_up(rest);
            self.spool.free_space()?;
        }
        if lost > 0 {
            self.tally.shed.inc_by(lost);
            warn!("the spool is full: dropped its {lost} oldest readings");
        }
        Ok(())
    }

    fn overflow_alert(&self) -> Option<Alert> {
        self.spool.firing.0.values().find(|alert| alert.kind == AlertKind::SpoolFull).cloned()
    }

    fn new_overflow_alert(&self) -> Alert {
        let message = format!(
            "agent {} cannot deliver and its spool is full; it is dropping its oldest readings",
            self.name
        );
        let scope = Scope::Many { subject: self.name.clone(), meters: Vec::new() };
        Alert {
            severity: Severity::Critical,
            ..Alert::warning(AlertKind::SpoolFull, scope, "spool", clock::wall(), message)
        }
    }
}

//! From sources to the spool and the outbox, in the order that a crash at any point allows.

mod disk;
mod overflow;
mod start;
mod tally;
mod time;

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use log::info;
use tokio::sync::watch;
use wattmesh_analytics::Plan;
use wattmesh_monitor::weather::Thermometer;
use wattmesh_monitor::{Attention, Change};
use wattmesh_node::clock;
use wattmesh_node::outbox::Outbox;
use wattmesh_protocol::frame::Standing;
use wattmesh_protocol::{Alert, AlertKind, HOUR, Pace, Rate, Rows, SECOND, Scope, Series};

use self::disk::Card;
use self::tally::Tally;
use self::time::Watch;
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
/// The alerts that it raises about itself, and resolves itself.
const OWN_KINDS: [AlertKind; 3] = [AlertKind::SpoolFull, AlertKind::DiskFault, AlertKind::WrongClock];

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
    card: Card,
    watch: Watch,
}

impl Recorder {
    /// Up to 10,000 of those that it has had.
    pub fn meters(&self, retired: &[String]) -> BTreeSet<Arc<str>> {
        let mut meters = BTreeSet::new();
        for (_, Series { meter, .. }) in self.batcher.monitor.catalog.iter() {
            if meters.len() < 10_000 && retired.iter().all(|retired| **retired != **meter) {
                meters.insert(meter.clone());
            }
        }
        meters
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
        self.tend_clock()?;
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
        let (now, room) = (self.follow_clock()?, self.batcher.room());
        let more =
            !is_full && self.sources.read_files(&mut self.batcher.monitor.catalog, &mut self.rows, room, now);
        self.vouch_for(&now.into());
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
            let (now, room) = (self.follow_clock()?, self.batcher.room());
            let more =
                self.sources.read_pipe(chunk, &mut self.batcher.monitor.catalog, &mut self.rows, room, now);
            self.vouch_for(&now.into());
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
            self.follow_clock()?;
            let (room, catalog) = (self.batcher.room(), &mut self.batcher.monitor.catalog);
            more = self.intake.unpack(&mut parcel, &mut taken, catalog, &mut self.rows, room);
            parcel.stamps.iter().for_each(|stamps| self.vouch_for(stamps));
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
        self.follow_clock()?;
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
        let (moves, unconfirmed) = (std::mem::take(&mut self.moves), self.unconfirmed());
        // Files wait before the memory is full, so what they have given always goes in.
        let (has_room, is_taken) = (
            self.spool.takes_readings() || !moves.is_empty(),
            self.spool.takes_alerts() || !moves.is_empty(),
        );
        let Sealed { batches, input, findings, read, kept, thinned, lost, outliers } =
            self.batcher.seal(repeated, has_room);
        let record = Record { batches, input, change, moves, unconfirmed, ..Record::default() };
        self.tally.thinned.inc_by(thinned);
        if record.is_empty() && lost == 0 {
            self.intake.confirm();
            return Ok(());
        }
        let (owed, unsent, lost) = if self.stands_alone { (0, kept + lost, 0) } else { (kept, 0, lost) };
        self.tally.shed.inc_by(lost);
        self.card.has_dropped |= lost > 0;
        let end = if is_taken && !record.is_empty() {
            self.spool.commit(record, owed as u32)?
        } else {
            self.spool.firing.track(&findings.alerts);
            self.tally.shed_alerts.inc_by(findings.alerts.len() as u64);
            self.card.owes_alerts |= !findings.alerts.is_empty();
            self.spool.end()
        };
        self.latest.track(&findings.alerts);
        self.tally.read.inc_by(read);
        self.tally.unsent.inc_by(unsent);
        self.tally.outliers.inc_by(outliers);
        self.tally.quiet_outliers.inc_by(outliers - findings.outliers.len() as u64);
        self.settle();
        if self.stands_alone {
            findings
                .alerts
                .iter()
                .filter(|alert| alert.is_firing() && !OWN_KINDS.contains(&alert.kind))
                .for_each(|alert| info!("alert: {}", alert.message));
        }
        self.outbox.post(end, findings)?;
        self.outbox.dispatch()
    }

    fn checkpoint(&mut self) -> Result<()> {
        self.seal()?;
        self.outbox.sync()?;
        self.share_fault();
        let Recorder { spool, batcher: Batcher { monitor, home, .. }, sources, .. } = self;
        spool.checkpoint(monitor, sources.files.bookmarks(), || home.iter().try_for_each(HomeAssistant::save))
    }

    /// Frees what is acknowledged, and looks after the disk.
    fn tidy(&mut self) -> Result<()> {
        if self.stands_alone {
            self.spool.give_up(self.spool.end());
        }
        self.end_overflow()?;
        if self.spool.wants_checkpoint() {
            self.checkpoint()?;
        }
        self.spool.free_space()?;
        self.tend_disk()?;
        self.tally.backlog.set(self.spool.backlog() as i64);
        self.tally.spool_bytes.set(self.spool.bytes() as i64);
        Ok(())
    }

    /// Its alert about itself of this kind.
    fn firing(&self, kind: AlertKind) -> Option<Alert> {
        self.spool.firing.0.values().find(|alert| alert.kind == kind).cloned()
    }

    fn about_itself(&self, kind: AlertKind, channel: &str, message: String) -> Alert {
        let scope = Scope::Many { subject: self.name.clone(), meters: Vec::new() };
        Alert::warning(kind, scope, channel, clock::wall(), message)
    }

    fn announce(&mut self, alert: Alert) -> Result<()> {
        self.batcher.raise(alert);
        self.seal()
    }
}

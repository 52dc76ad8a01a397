//! The aggregator's logs, kept in step with its state.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use log::warn;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use wattmesh_node::disk::{Cursor, Log, Reader, snapshot};
use wattmesh_node::metrics::{Counter, Metrics};
use wattmesh_node::outbox::Outbox;
use wattmesh_protocol::delivery::{Admission, Parcel, Receipt, Verdict};
use wattmesh_protocol::{Batch, Columns, Millis, Scope, Series};

use crate::control::{self, Decision, Order};
use crate::damage::{Damage, Stretches};
use crate::desk::News;
use crate::journal::Journal;
use crate::names::Names;
use crate::plans;
use crate::record::{Event, Item, LOG_VERSION, Record, Summary};
use crate::replays::Origin;
use crate::state::State;

const CHECKPOINT_VERSION: u8 = 1;
const SEGMENT_BYTES: u64 = 32 << 20;

/// Call [`take`](Self::take) for each parcel of a frame, and then [`end_delivery`](Self::end_delivery).
/// Send receipts and answers only after a [`commit`](Self::commit).
pub struct Store {
    log: Log,
    control: Log,
    journal: Journal,
    outbox: Option<Outbox>,
    checkpoint_file: PathBuf,
    /// The log offset at which the next checkpoint is due.
    checkpoint_due: u64,
    pub state: State,
    pub names: Names,
    /// What the control log had at the start, until the plans take it.
    pub plan_changes: Vec<plans::Change>,
    damage: Damage,
    /// News that waits for its record, which ends at the cursor, to be durable.
    unannounced: Vec<(Cursor, News)>,
    columns: Columns,
    ends: watch::Sender<Ends>,
    stored: Counter,
    duplicates: Counter,
    refused: Counter,
    alerts: Counter,
}

/// How far the logs may be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ends {
    pub readings: Cursor,
    pub alerts: Cursor,
}

impl Ends {
    pub fn earliest(self, other: Ends) -> Ends {
        Ends { readings: self.readings.min(other.readings), alerts: self.alerts.min(other.alerts) }
    }
}

/// Read access for other threads.
#[derive(Clone)]
pub struct Logs {
    pub readings: Reader,
    pub alerts: Reader,
    pub ends: watch::Receiver<Ends>,
    pub damage: Damage,
}

impl Store {
    pub fn open(folder: &Path, outbox: Option<Outbox>, metrics: &Metrics) -> Result<Store> {
        let checkpoint_file = folder.join("checkpoint");
        let (applied, state, damage): (Cursor, State, Stretches) =
            snapshot::load(&checkpoint_file, CHECKPOINT_VERSION)?.unwrap_or_default();
        let (mut names, mut orders, mut plan_changes) = (Names::default(), BTreeMap::new(), Vec::new());
        let control = control::open(&folder.join("control"), metrics, |decision| match decision {
            Decision::Claim(claim) => names.restore(claim),
            Decision::Order(place, order) if place >= applied.offset => _ = orders.insert(place, order),
            Decision::Order(..) => {}
            Decision::Plan(change) => plan_changes.push(change),
        })?;
        let mut store = Store {
            log: Log::open(&folder.join("log"), LOG_VERSION, SEGMENT_BYTES, applied)?,
            control,
            journal: Journal::open(&folder.join("alerts"))?,
            outbox,
            checkpoint_file,
            checkpoint_due: applied.offset + SEGMENT_BYTES,
            state,
            names,
            plan_changes,
            damage: Damage::new(damage, metrics.dropped("readings", "damaged")),
            unannounced: Vec::new(),
            columns: Columns::default(),
            ends: watch::Sender::default(),
            stored: metrics.add("readings_stored", "Readings made durable since the start"),
            duplicates: metrics.dropped("batches", "duplicate"),
            refused: metrics.dropped("readings", "malformed"),
            alerts: metrics.add("alert_revisions", "Alerts that fired, changed or resolved"),
        };
        metrics.dropped("bytes", "torn_record").inc_by(store.log.torn_bytes);
        store.replay(applied, orders)?;
        store.end_delivery()?;
        store.commit()?;
        Ok(store)
    }

    fn replay(&mut self, from: Cursor, mut orders: BTreeMap<u64, Order>) -> Result<()> {
        let mut reader = self.log.reader(from);
        while let Some(entry) = reader.next::<Item>(self.log.end())? {
            let (start, end) = (entry.start, entry.end);
            let news = match self.damage.screen(entry) {
                Some(Item::Batch(record)) => {
                    let series = record.batch.block.unpack(&mut self.columns)?;
                    self.state.take(&record, series, &self.columns, &self.names)
                }
                Some(Item::Event(event)) => self.state.apply(event, orders.remove(&start.offset)),
                None => continue,
            };
            if !self.journal.has(end) {
                self.journal.write(end, &news.stored)?;
            }
            if let Some(outbox) = self.outbox.as_mut().filter(|outbox| !outbox.has(end)) {
                outbox.post(end, news.published)?;
            }
        }
        Ok(())
    }

    pub fn logs(&self) -> Logs {
        Logs {
            readings: self.log.reader(Cursor::default()),
            alerts: self.journal.log.reader(Cursor::default()),
            ends: self.ends.subscribe(),
            damage: self.damage.clone(),
        }
    }

    /// `peek` is shown the readings if they are new.
    pub fn take(
        &mut self,
        agent: &Arc<str>,
        parcel: Parcel,
        now: Millis,
        peek: impl FnOnce(&[Series], &Columns),
    ) -> Result<Receipt> {
        let id = parcel.batch.id;
        let admission = self.state.admit(agent, &parcel);
        if admission == Admission::Early {
            return Ok(Receipt { id, verdict: Verdict::Retry });
        }
        // A duplicate is opened too: it may be one that was refused before.
        let opened = (parcel.batch.open(agent, &mut self.columns))
            .and_then(|series| self.state.replays.check(agent, &parcel.batch, &series).map(|()| series));
        let verdict = match opened {
            Ok(series) if admission == Admission::New => {
                peek(&series, &self.columns);
                self.append(agent, parcel.batch, series, now)?;
                Verdict::Stored
            }
            Ok(_) => {
                self.duplicates.inc();
                Verdict::Stored
            }
            Err(cause) => {
                warn!("refused a batch from agent {agent}: {cause}");
                self.refused.inc_by(parcel.batch.readings.into());
                Verdict::Refused(cause.to_string())
            }
        };
        Ok(Receipt { id, verdict })
    }

    fn append(
        &mut self,
        agent: &Arc<str>,
        batch: Batch,
        series: Vec<Series>,
        received: Millis,
    ) -> Result<()> {
        let alerted = batch.findings.alerts.iter().filter(|alert| matches!(alert.scope, Scope::Meter(_)));
        let meters = (series.iter().map(|series| &series.meter))
            .chain(alerted.map(|alert| alert.scope.name()))
            .chain(batch.findings.outliers.iter().map(|outlier| &outlier.meter));
        let mut renames = BTreeMap::new();
        // A replay has names of its own, and a back-fill leaves each to its agent.
        for meter in meters.filter(|_| Origin::of(agent) == Origin::Agent) {
            let (stored, claim) = self.names.resolve(agent, meter);
            if let Some(claim) = claim {
                self.control.append(&Decision::Claim(claim), 1)?;
            }
            if stored != *meter {
                renames.insert(meter.clone(), stored);
            }
        }
        let summary = Summary::of(batch.key, &self.columns.times);
        let record = Record { summary, agent: agent.clone(), received, renames, batch };
        let end = self.log.append(&Item::<_, ()>::Batch(&record), record.batch.readings)?;
        self.stored.inc_by(record.batch.readings.into());
        let news = self.state.take(&record, series, &self.columns, &self.names);
        self.hold(end, news);
        Ok(())
    }

    pub fn end_delivery(&mut self) -> Result<()> {
        if self.state.is_mid_delivery() { self.note(Event::Delivered) } else { Ok(()) }
    }

    pub fn end_replay(&mut self, replay: Arc<str>) -> Result<()> {
        self.note(Event::ReplayEnded(replay))
    }

    pub fn note(&mut self, event: Event) -> Result<()> {
        self.log_and_apply(event, None)
    }

    pub fn order(&mut self, order: Order) -> Result<()> {
        self.control.append(&Decision::Order(self.log.end().offset, order.clone()), 1)?;
        self.control.sync()?;
        self.log_and_apply(Event::Ordered, Some(order))
    }

    pub fn record_plan_change(&mut self, change: plans::Change) -> Result<()> {
        self.control.append(&Decision::Plan(change), 1)?;
        self.control.sync()
    }

    /// As of the last commit.
    pub fn ends(&self) -> Ends {
        *self.ends.borrow()
    }

    fn log_and_apply(&mut self, event: Event, order: Option<Order>) -> Result<()> {
        let end = self.log.append(&Item::<(), _>::Event(&event), 0)?;
        let news = self.state.apply(event, order);
        self.hold(end, news);
        Ok(())
    }

    fn hold(&mut self, source: Cursor, news: News) {
        if !news.is_empty() {
            self.unannounced.push((source, news));
        }
    }

    /// Makes all that was taken durable with one sync, and lets the world know of it.
    pub fn commit(&mut self) -> Result<()> {
        self.control.sync()?;
        self.log.sync()?;
        for (source, news) in self.unannounced.drain(..) {
            self.alerts.inc_by(news.stored.len() as u64);
            self.journal.write(source, &news.stored)?;
            self.outbox.as_mut().map_or(Ok(()), |outbox| outbox.post(source, news.published))?;
        }
        self.outbox.as_mut().map_or(Ok(()), Outbox::dispatch)?;
        self.journal.log.flush()?;
        self.ends.send_replace(Ends { readings: self.log.end(), alerts: self.journal.log.end() });
        Ok(())
    }

    pub fn checkpoint_if_due(&mut self) -> Result<()> {
        if self.log.end().offset >= self.checkpoint_due { self.checkpoint() } else { Ok(()) }
    }

    /// Call it only after a commit.
    pub fn checkpoint(&mut self) -> Result<()> {
        self.journal.log.sync()?;
        self.outbox.as_mut().map_or(Ok(()), Outbox::sync)?;
        let checkpoint = (self.log.end(), &self.state, self.damage.stretches().clone());
        let size = snapshot::save(&self.checkpoint_file, CHECKPOINT_VERSION, &checkpoint)?;
        // A large state is saved less often, so that checkpoints never outweigh the log.
        self.checkpoint_due = self.log.end().offset + SEGMENT_BYTES.max(size);
        Ok(())
    }

    /// Readings that are durably stored, and readings that damage has since taken.
    pub fn readings(&self) -> (u64, u64) {
        let damaged = self.damage.readings();
        (self.log.end().items.saturating_sub(damaged), damaged)
    }
}

//! A partition's files, kept in step with its state.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use log::warn;
use tokio::sync::watch;
use wattmesh_monitor::{Change, Monitor};
use wattmesh_node::disk::{Cursor, Log};
use wattmesh_node::metrics::Counter;
use wattmesh_node::outbox::Outbox;
use wattmesh_protocol::delivery::{Admission, Parcel, Receipt, Verdict};
use wattmesh_protocol::{Alert, Batch, Columns, Findings, Millis, Series};

use super::Setup;
use super::bulletin::{Bulletin, Ends, Logs};
use super::checkpoints::{Checkpoint, Checkpoints};
use super::control::{Control, Decision, Order};
use super::damage::{Damage, Stretches};
use super::journal::Journal;
use super::record::{Event, Item, LOG_VERSION, Record, Summary};
use super::state::State;
use crate::api::access::book;
use crate::detection::limits::{self, Limits};
use crate::detection::names::Names;
use crate::detection::replays::Origin;
use crate::detection::{Word, renamed};
use crate::fleet::register::{self, Chronicle};
use crate::home::assembly::{Assembly, FrameId, Joined, Part};
use crate::home::desk::News;
use crate::layout::{HOME, Layout};
use crate::plans;

/// [`Command::apply`](super::command::Command::apply) changes it. Nobody hears of that before an
/// [`announce`](Self::announce), which must wait until the commands are durable.
pub struct Store {
    pub number: u8,
    layout: Layout,
    log: Log,
    journal: Journal,
    outbox: Option<Outbox>,
    checkpoints: Checkpoints,
    /// Where it has trimmed the log, if it has since it was opened.
    pub trimmed: Cursor,
    pub state: State,
    pub names: Names,
    pub access: book::Book,
    pub fleet: Chronicle,
    plan_changes: Arc<Vec<plans::Change>>,
    /// Those that the control log has yet to take.
    pub decisions: Vec<Decision>,
    damage: Damage,
    /// News, each with the end of the record that it came of.
    unannounced: Vec<(Cursor, News)>,
    /// For home: the words of this command, the parts since the last announcement, and those before.
    words: Vec<Word>,
    parts: Vec<Part>,
    pub unheard: watch::Sender<VecDeque<Part>>,
    next_part: u64,
    columns: Columns,
    bulletin: watch::Sender<Bulletin>,
    stored: Counter,
    duplicates: Counter,
    refused: Counter,
    alerts: Counter,
}

impl Store {
    pub fn open(
        folder: &Path,
        number: u8,
        Control { names, access, grids, orders, plan_changes, fleet_changes }: Control,
        outbox: Option<Outbox>,
        Setup { layout, history, metrics, .. }: &Setup,
    ) -> Result<Store> {
        let (layout, segment_bytes) = (*layout, history.segment_bytes());
        let (checkpoints, checkpoint) = Checkpoints::load(folder, segment_bytes)?;
        let Checkpoint { ends, state, damage, next_part, unheard } = checkpoint;
        // In a cluster it was another copy that had the damage, or objects that may be back by now.
        let damage = if layout.is_single() { damage } else { Stretches::new() };
        let mut store = Store {
            number,
            layout,
            log: Log::open(&folder.join("log"), LOG_VERSION, segment_bytes, ends.readings)?,
            journal: Journal::open(&folder.join("alerts"), ends.alerts)?,
            outbox,
            checkpoints,
            trimmed: Cursor::default(),
            state,
            names,
            access,
            fleet: Chronicle::default(),
            plan_changes: Arc::new(plan_changes.into_values().collect()),
            decisions: Vec::new(),
            damage: Damage::new(damage, metrics.dropped("readings", "damaged")),
            unannounced: Vec::new(),
            words: Vec::new(),
            parts: Vec::new(),
            unheard: watch::Sender::new(unheard),
            next_part,
            columns: Columns::default(),
            bulletin: watch::Sender::default(),
            stored: metrics.add("readings_stored", "Readings made durable since the start"),
            duplicates: metrics.dropped("batches", "duplicate"),
            refused: metrics.dropped("readings", "malformed"),
            alerts: metrics.add("alert_revisions", "Alerts that fired, changed or resolved"),
        };
        metrics.dropped("bytes", "torn_record").inc_by(store.log.torn_bytes);
        if !layout.is_single() {
            // Its files so far are in the shared storage, and must stay the same as those.
            store.seal()?;
        }
        fleet_changes.into_values().for_each(|change| _ = store.fleet.add(change));
        store.state.home.shelf.restock(grids);
        store.replay(ends.readings, orders)?;
        store.end_delivery()?;
        Ok(store)
    }

    fn replay(&mut self, from: Cursor, mut orders: BTreeMap<u64, Order>) -> Result<()> {
        let mut reader = self.log.reader(from);
        while let Some(entry) = reader.next::<Item>(self.log.end())? {
            let (start, end) = (entry.start, entry.end);
            let news = match self.damage.screen(entry) {
                Some(Item::Batch(record)) => {
                    // Damage may have taken the end of the last delivery.
                    let is_cut_off =
                        self.state.detection.delivering().is_some_and(|agent| *agent != record.agent);
                    let news = if is_cut_off { self.apply(Event::Delivered, None) } else { News::default() };
                    let series = record.batch.block.unpack(&mut self.columns)?;
                    self.state.detection.take(&record, series, &self.columns, &self.names);
                    news
                }
                Some(Item::Event(event)) => self.apply(event, orders.remove(&start.offset)),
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
        let [mut readings, alerts] = [&self.log, &self.journal.log].map(|log| log.reader(Cursor::default()));
        // In a cluster its older segments may be yet to come.
        readings.seek(Cursor::default());
        Logs { readings, alerts, bulletin: self.bulletin.subscribe(), damage: self.damage.clone() }
    }

    pub fn take(&mut self, agent: &Arc<str>, parcel: Parcel, now: Millis, limits: Limits) -> Result<Receipt> {
        let id = parcel.batch.id;
        let admission = self.state.detection.admit(agent, &parcel);
        if admission == Admission::Early {
            return Ok(Receipt { id, verdict: Verdict::Retry });
        }
        // A duplicate is opened too: it may be one that was refused before.
        let opened = (parcel.batch.open(agent, &mut self.columns)).and_then(|series| {
            if Origin::of(agent) == Origin::Agent {
                self.state.detection.check_room(agent, &parcel.batch, &series, &self.names, limits)?;
            }
            self.state.detection.replays.check(agent, &parcel.batch, &series).map(|()| series)
        });
        let verdict = match opened {
            Ok(series) if admission == Admission::New => {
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
        let mut renames = BTreeMap::new();
        // A replay has names of its own, and a back-fill leaves each to its agent.
        let meters = series.iter().map(|series| &series.meter).chain(limits::meters(&batch.findings));
        for meter in meters.filter(|_| Origin::of(agent) == Origin::Agent) {
            let stored = self.claim(agent, meter);
            if stored != *meter {
                renames.insert(meter.clone(), stored);
            }
        }
        let summary = Summary::of(batch.key, &self.columns.times);
        let record = Record { summary, agent: agent.clone(), received, renames, batch };
        self.log.append(&Item::<_, ()>::Batch(&record), record.batch.readings)?;
        self.stored.inc_by(record.batch.readings.into());
        self.state.detection.take(&record, series, &self.columns, &self.names);
        Ok(())
    }

    /// The name that the agent's meter is stored under.
    fn claim(&mut self, agent: &Arc<str>, meter: &Arc<str>) -> Arc<str> {
        let (stored, claim) = self.names.resolve(agent, meter);
        self.decisions.extend(claim.map(Decision::Claim));
        stored
    }

    pub fn take_ahead(&mut self, agent: &Arc<str>, alerts: Vec<Alert>, limits: Limits) -> Result<()> {
        let findings = Findings { alerts, outliers: Vec::new() };
        if findings.is_empty() || !self.state.detection.has_room_for(agent, &findings, limits) {
            return Ok(());
        }
        let alerts = findings
            .alerts
            .into_iter()
            .map(|alert| renamed(alert, |meter| *meter = self.claim(agent, meter)));
        let event = Event::SentAhead(agent.clone(), alerts.collect());
        self.note(event)
    }

    pub fn end_delivery(&mut self) -> Result<()> {
        if self.state.detection.delivering().is_some() { self.note(Event::Delivered) } else { Ok(()) }
    }

    pub fn change(&mut self, find: impl FnOnce(&mut Monitor) -> Option<Change>) -> Result<()> {
        find(&mut self.state.detection.monitor).map_or(Ok(()), |change| self.note(Event::Changed(change)))
    }

    pub fn note(&mut self, event: Event) -> Result<()> {
        self.log_and_apply(event, None)
    }

    pub fn order(&mut self, order: Order) -> Result<()> {
        self.decisions.push(Decision::Order(self.log.end().offset, order.clone()));
        self.log_and_apply(Event::Ordered, Some(order))
    }

    /// It has no effect unless it is the next, at the place that it names.
    pub fn change_plan(&mut self, change: plans::Change) {
        let last = self.plan_changes.last().map_or(0, |last| last.number);
        if change.number == last + 1 && change.place.readings == self.log.end() {
            self.decisions.push(Decision::Plan(change.clone()));
            Arc::make_mut(&mut self.plan_changes).push(change);
        }
    }

    pub fn change_access(&mut self, change: book::Change) {
        self.decisions.push(Decision::Access(change.clone()));
        self.access.apply(change);
    }

    pub fn change_fleet(&mut self, change: register::Change) {
        self.decisions.extend(self.fleet.add(change.clone()).then_some(Decision::Fleet(change)));
    }

    pub fn plan_changes(&self) -> &[plans::Change] {
        &self.plan_changes
    }

    /// For plans that have outlived the log that they were made for.
    #[cfg(feature = "kafka")]
    pub fn keep_plans_within_the_log(&mut self) {
        let ends = self.ends();
        for change in Arc::make_mut(&mut self.plan_changes) {
            if change.place != change.place.earliest(ends) {
                change.place = change.place.earliest(ends);
                // The next owner would find a longer log, and so another place.
                self.decisions.push(Decision::Plan(change.clone()));
            }
        }
    }

    /// Has home hear the frames that `act` lets pass.
    pub fn assemble(&mut self, act: impl FnOnce(&mut Assembly) -> Vec<Joined>) -> Result<()> {
        for Joined { stretches, words } in act(&mut self.state.home.assembly) {
            if !stretches.is_empty() {
                let readings: u64 = stretches.iter().map(|(_, new)| new.end.items - new.start.items).sum();
                self.log.append(&Item::<(), _>::Event(Event::Gathered(stretches)), readings as u32)?;
            }
            let mut news = News::default();
            words.into_iter().for_each(|word| self.state.home.hear(word, &mut news));
            self.hold(news);
        }
        Ok(())
    }

    /// Whether it has an outbox that another node may inherit, with nothing in it.
    pub fn has_published_all(&self) -> bool {
        !self.layout.is_single() && self.outbox.as_ref().is_some_and(Outbox::is_empty)
    }

    pub fn forget_published(&mut self, end: Cursor) {
        if let Some(outbox) = self.outbox.as_mut().filter(|_| end == self.log.end()) {
            outbox.clear();
        }
    }

    /// Makes a part of what the command has for home. A frame gets one even if that is nothing.
    pub fn end_command(&mut self, agent: Option<Arc<str>>, frame: Option<FrameId>) {
        if frame.is_some() || !self.words.is_empty() {
            let words = std::mem::take(&mut self.words);
            self.parts.push(Part { number: self.next_part, agent, frame, words, end: self.log.end() });
            self.next_part += 1;
        }
    }

    /// As of the last announcement.
    pub fn ends(&self) -> Ends {
        self.bulletin.borrow().ends
    }

    fn written(&self) -> Ends {
        Ends { readings: self.log.end(), alerts: self.journal.log.end() }
    }

    fn log_and_apply(&mut self, event: Event, order: Option<Order>) -> Result<()> {
        self.log.append(&Item::<(), _>::Event(&event), 0)?;
        let news = self.apply(event, order);
        self.hold(news);
        Ok(())
    }

    fn apply(&mut self, event: Event, order: Option<Order>) -> News {
        let mut news = News::default();
        match self.state.apply(event, order, &mut news) {
            Some(word) if self.number == HOME => self.state.home.hear(word, &mut news),
            word => self.words.extend(word.filter(|word| *word != Word::default())),
        }
        news
    }

    fn hold(&mut self, news: News) {
        if !news.is_empty() {
            self.unannounced.push((self.log.end(), news));
        }
    }

    pub fn sync(&mut self) -> Result<()> {
        self.log.sync()
    }

    pub fn announce(&mut self) -> Result<()> {
        for (source, news) in self.unannounced.drain(..) {
            self.alerts.inc_by(news.stored.len() as u64);
            self.journal.write(source, &news.stored)?;
            self.outbox.as_mut().map_or(Ok(()), |outbox| outbox.post(source, news.published))?;
        }
        self.outbox.as_mut().map_or(Ok(()), Outbox::dispatch)?;
        self.log.flush()?;
        self.journal.log.flush()?;
        let ends = self.written();
        self.bulletin.send_if_modified(|bulletin| {
            let last =
                std::mem::replace(bulletin, Bulletin { ends, plan_changes: self.plan_changes.clone() });
            last.ends != ends || last.plan_changes.len() != self.plan_changes.len()
        });
        if !self.parts.is_empty() {
            self.unheard.send_modify(|unheard| unheard.extend(self.parts.drain(..)));
        }
        Ok(())
    }

    pub fn is_checkpoint_due(&self) -> bool {
        self.checkpoints.is_due(self.log.end())
    }

    /// Call it only after an announcement. Returns its size.
    pub fn checkpoint(&mut self) -> Result<u64> {
        self.journal.log.sync()?;
        self.outbox.as_mut().map_or(Ok(()), Outbox::sync)?;
        let (damage, unheard) = (self.damage.stretches().clone(), self.unheard.borrow().clone());
        let (ends, state, next_part) = (self.written(), &self.state, self.next_part);
        self.checkpoints.save(Checkpoint { ends, state, damage, next_part, unheard })
    }

    /// Has the logs go on in new files, so that those so far can be copied once and for all.
    pub fn seal(&mut self) -> Result<Cursor> {
        self.log.seal().and_then(|()| self.journal.log.seal()).map(|()| self.log.end())
    }

    /// Deletes the log before `release`, but for its last `keep` bytes and all that a start would replay.
    pub fn trim(&mut self, release: Cursor, keep: u64) -> Result<()> {
        let offset = release
            .offset
            .min(self.checkpoints.oldest().offset)
            .min(self.log.end().offset.saturating_sub(keep));
        self.log.relist()?;
        self.log.trim(Cursor { offset, ..release })?;
        self.trimmed = self.log.start();
        Ok(())
    }
}

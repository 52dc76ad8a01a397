//! An agent: a source, a spool on a card, and one session at a time.

use wattmesh_protocol::delivery::{Receipt, Release, Sender};
use wattmesh_protocol::{
    Batch, Catalog, Columns, Findings, Flags, Grouper, Millis, Packer, Rows, Series, SeriesId, SeriesKind,
};

use crate::Flaw;
use crate::chance::{Chance, Fault};
use crate::disk::Disk;
use crate::network::Uplink;
use crate::oracle::{METERS, Oracle, Reading, Violation};

#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    /// Waits when the spool is full, and is read again from the committed offset after a crash.
    File,
    /// Pushes out the oldest record when the spool is full.
    Live,
}

#[derive(Clone)]
pub struct Record {
    batches: Vec<Batch>,
    /// The source's next line.
    offset: usize,
    damaged: bool,
    /// What the batches were made of, for the oracle.
    pub readings: Vec<Reading>,
}

/// The oldest record not yet released, and what became of the readings before it.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    pub position: usize,
    pub stored: usize,
    pub refused: usize,
    pub dropped: usize,
}

/// What outlives a crash.
#[derive(Clone)]
pub struct Card {
    source: Source,
    /// Records that may wait for release.
    capacity: usize,
    pub spool: Disk<Record>,
    saved: Progress,
}

impl Card {
    pub fn blank(chance: &mut Chance) -> Self {
        let source = if chance.one_in(2) { Source::File } else { Source::Live };
        Card {
            source,
            capacity: [6, 20, 100][chance.below(3)],
            spool: Disk::new(),
            saved: Progress::default(),
        }
    }
}

pub struct Session {
    sender: Sender<usize>,
    next_record: usize,
    pub uplink: Uplink,
}

impl Session {
    fn from(position: usize) -> Self {
        Session { sender: Sender::default(), next_record: position, uplink: Uplink::default() }
    }
}

pub struct Agent {
    number: usize,
    flaw: Option<Flaw>,
    pub card: Card,
    pub progress: Progress,
    pub session: Session,
    catalog: Catalog,
    packer: Packer,
    next_line: usize,
}

impl Agent {
    pub fn start(number: usize, card: Card, flaw: Option<Flaw>, chance: &mut Chance) -> Self {
        let series = METERS.map(|meter| Series::new(meter, "power", "kW", SeriesKind::Gauge));
        Agent {
            number,
            flaw,
            progress: card.saved,
            session: Session::from(card.saved.position),
            catalog: series.to_vec().into(),
            packer: Packer::new(if flaw == Some(Flaw::ReuseStreamSeed) { 0 } else { chance.word() }),
            next_line: card.spool.written.last().map_or(0, |record| record.offset),
            card,
        }
    }

    pub fn crash(&mut self, chance: &mut Chance) {
        let (mut card, next_line) = (self.card.clone(), self.next_line);
        card.spool.crash(chance);
        // Only a flawed agent releases what it has not synced.
        if card.saved.position > card.spool.written.len() {
            card.saved = Progress::default();
        }
        *self = Agent::start(self.number, card, self.flaw, chance);
        if self.card.source == Source::Live {
            self.next_line = next_line;
        }
    }

    /// Spares the newest durable record: with it would go the only copy of the offset.
    pub fn damage_a_record(&mut self, oracle: &mut Oracle, chance: &mut Chance) {
        let at = self.card.saved.position + chance.below(8);
        if at + 1 < self.card.spool.durable().len() {
            self.card.spool.written[at].damaged = true;
            oracle.given_up(&self.card.spool.written[at].readings, self.number);
        }
    }

    pub fn reconnect(&mut self) {
        self.session = Session::from(self.progress.position);
    }

    pub fn is_drained(&self) -> bool {
        self.progress.position == self.card.spool.written.len()
    }

    /// Spools the source's next few lines as one record.
    pub fn read(&mut self, oracle: &mut Oracle, chance: &mut Chance) {
        if self.card.spool.written.len() - self.progress.position >= self.card.capacity {
            match self.card.source {
                Source::File => return,
                Source::Live => self.drop_oldest(oracle),
            }
        }
        let lines = self.next_line..self.next_line + 1 + chance.below(4);
        self.next_line = lines.end;
        let readings: Vec<_> = lines.map(|line| Reading { agent: self.number, line }).collect();
        let mut batches = self.pack(&readings);
        let earlier = self.card.spool.written.iter().flat_map(|record| &record.readings);
        oracle.spooled(earlier, &readings);
        for batch in batches.iter_mut().filter(|_| chance.strikes(Fault::MalformedBatch)) {
            batch.block.columns.truncate(batch.block.columns.len() - 1);
            oracle.malformed(&readings, batch.key);
        }
        self.card.spool.written.push(Record { batches, offset: self.next_line, damaged: false, readings });
    }

    fn pack(&mut self, readings: &[Reading]) -> Vec<Batch> {
        let (mut rows, mut columns) = (Rows::default(), Columns::default());
        for reading in readings {
            let series = SeriesId(reading.meter() as u32);
            rows.push(series, reading.line as Millis, reading.agent as f64, Flags::empty());
        }
        Grouper::default().group(&rows, &mut columns);
        self.packer.pack(&self.catalog, &columns, Findings::default())
    }

    fn drop_oldest(&mut self, oracle: &mut Oracle) {
        self.card.spool.sync();
        let readings = &self.card.spool.written[self.progress.position].readings;
        self.progress.dropped += readings.len();
        self.progress.position += 1;
        self.session.next_record = self.session.next_record.max(self.progress.position);
        oracle.given_up(readings, self.number);
        if self.flaw != Some(Flaw::DropWithoutSaving) {
            self.card.saved = self.progress;
        }
    }

    pub fn receive(&mut self, receipt: Receipt, now: Millis) {
        self.session.sender.receive(receipt, now);
    }

    pub fn tick(&mut self, now: Millis, oracle: &Oracle, chance: &mut Chance) -> Result<(), Violation> {
        // Before giving up on the session: a refusal is followed by a retry, and has to count first.
        while let Some(release) = self.session.sender.release() {
            self.release(&release, oracle)?;
        }
        if self.session.sender.is_broken(now) && self.flaw != Some(Flaw::NeverGiveUpOnSession) {
            self.reconnect();
        }
        if chance.one_in(3) {
            self.card.spool.sync();
        }
        if chance.one_in(20) {
            self.card.saved = self.progress;
        }
        self.send(now);
        Ok(())
    }

    fn release(&mut self, release: &Release<usize>, oracle: &Oracle) -> Result<(), Violation> {
        // It was dropped in flight, and is counted already.
        if release.end <= self.progress.position {
            return Ok(());
        }
        let record = &self.card.spool.written[release.end - 1];
        let refused: usize = release.refused.iter().map(|(readings, _)| *readings as usize).sum();
        if record.damaged && release.stored == 0 && refused == 0 {
            self.progress.dropped += record.readings.len();
        } else {
            oracle.check_release(&record.readings, refused, self.number)?;
            self.progress.stored += release.stored as usize;
            self.progress.refused += refused;
        }
        self.progress.position = release.end;
        Ok(())
    }

    fn send(&mut self, now: Millis) {
        let spool = &self.card.spool;
        let sendable = if self.flaw == Some(Flaw::SendBeforeSync) { &spool.written } else { spool.durable() };
        let Session { sender, next_record, uplink } = &mut self.session;
        while let Some(record) = sendable.get(*next_record).filter(|_| sender.has_room()) {
            *next_record += 1;
            let batches = if record.damaged { Vec::new() } else { record.batches.clone() };
            uplink.write(sender.send(*next_record, batches, now));
        }
    }
}

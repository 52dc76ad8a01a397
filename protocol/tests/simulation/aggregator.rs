//! An aggregator: a log, a ledger over it, and receipts that wait for the sync.

use wattmesh_protocol::delivery::{Admission, Follows, Ledger, Parcel, Receipt, Verdict};
use wattmesh_protocol::{Batch, Columns, to_bytes};

use crate::Flaw;
use crate::chance::Chance;
use crate::disk::Disk;

struct Checkpoint {
    ledger: Vec<u8>,
    log_length: usize,
}

/// It has one ledger, because a cloned card holds the same certificate as its original.
pub struct Aggregator {
    flaw: Option<Flaw>,
    pub log: Disk<Batch>,
    checkpoint: Checkpoint,
    ledger: Ledger,
    held: Vec<(usize, Receipt)>,
    pub outgoing: Vec<(usize, Receipt)>,
}

impl Aggregator {
    pub fn new(flaw: Option<Flaw>) -> Self {
        let ledger = Ledger::default();
        let checkpoint = Checkpoint { ledger: to_bytes(&ledger), log_length: 0 };
        Aggregator { flaw, log: Disk::new(), checkpoint, ledger, held: Vec::new(), outgoing: Vec::new() }
    }

    pub fn receive(&mut self, agent: usize, mut parcel: Parcel) {
        if self.flaw == Some(Flaw::IgnoreFollows) {
            parcel.follows = Follows::Nothing;
        }
        let admission = self.ledger.admit(&parcel);
        let receipt = Receipt { id: parcel.batch.id, verdict: self.apply(parcel.batch, admission) };
        match (self.flaw, admission) {
            (Some(Flaw::AcknowledgeBeforeSync), _)
            | (Some(Flaw::AcknowledgeDuplicatesBeforeSync), Admission::Duplicate) => {
                self.outgoing.push((agent, receipt));
            }
            _ => self.held.push((agent, receipt)),
        }
    }

    fn apply(&mut self, batch: Batch, admission: Admission) -> Verdict {
        let must_open = match admission {
            Admission::New => true,
            Admission::Duplicate => self.flaw != Some(Flaw::TrustDuplicates),
            Admission::Early => self.flaw == Some(Flaw::RefuseEarlyBatches),
        };
        if must_open && let Err(error) = batch.open("pi", &mut Columns::default()) {
            return Verdict::Refused(error.to_string());
        }
        match admission {
            Admission::Early => Verdict::Retry,
            Admission::Duplicate => Verdict::Stored,
            Admission::New => {
                self.ledger.record(batch.key, batch.id);
                self.log.written.push(batch);
                Verdict::Stored
            }
        }
    }

    pub fn tick(&mut self, chance: &mut Chance) {
        let syncs = chance.one_in(3);
        if syncs {
            self.log.sync();
            self.outgoing.append(&mut self.held);
        }
        if (syncs || self.flaw == Some(Flaw::CheckpointBeforeSync)) && chance.one_in(10) {
            self.checkpoint =
                Checkpoint { ledger: to_bytes(&self.ledger), log_length: self.log.written.len() };
        }
    }

    pub fn crash(&mut self, chance: &mut Chance) {
        self.log.crash(chance);
        self.held.clear();
        self.outgoing.clear();
        self.ledger = postcard::from_bytes(&self.checkpoint.ledger).expect("a ledger reads back");
        if self.flaw != Some(Flaw::ForgetLogTail) {
            for batch in self.log.written.iter().skip(self.checkpoint.log_length) {
                self.ledger.record(batch.key, batch.id);
            }
        }
    }
}

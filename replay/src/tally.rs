//! Counts what an aggregator has stored.

use anyhow::{Result, bail, ensure};
use wattmesh_protocol::delivery::{Receipt, Verdict};

#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub stored: u64,
}

impl Tally {
    /// Takes the receipts for batches of so many readings each. It fails unless all are stored.
    pub fn add(&mut self, receipts: Vec<Receipt>, readings: &[u32]) -> Result<()> {
        ensure!(receipts.len() == readings.len(), "the aggregator did not answer for every batch");
        let answers = receipts.iter().zip(readings).filter(|(receipt, _)| receipt.verdict == Verdict::Stored);
        self.stored += answers.map(|(_, &count)| u64::from(count)).sum::<u64>();
        receipts.into_iter().try_for_each(|receipt| match receipt.verdict {
            Verdict::Stored => Ok(()),
            Verdict::Retry => bail!("the aggregator no longer has this replay's earlier readings"),
            Verdict::Refused(cause) => bail!("the aggregator refused readings: {cause}"),
        })
    }
}

//! Splits readings and findings into one named batch per partition key.

use crate::{Batch, BatchId, Block, Catalog, Columns, Findings, Key, Run, StreamId, sort};

#[derive(Debug)]
pub struct Packer {
    first_stream: u64,
    next_sequences: [u64; Key::COUNT],
    /// The key of each series in the catalog.
    keys: Vec<Key>,
    scratch: Columns,
}

impl Packer {
    /// `random` must be drawn afresh at each start: it is what keeps a cloned card's batches apart.
    pub fn new(random: u64) -> Self {
        Packer {
            first_stream: random,
            next_sequences: [0; Key::COUNT],
            keys: Vec::new(),
            scratch: Columns::default(),
        }
    }

    /// A series may have several runs in `columns`; they are joined in order.
    ///
    /// A batch is never split, and one with more than [`MAX_READINGS`](crate::codec::MAX_READINGS)
    /// is refused, so the caller packs before it has that many.
    pub fn pack(&mut self, catalog: &Catalog, columns: &Columns, findings: Findings) -> Vec<Batch> {
        let unseen = catalog.iter().skip(self.keys.len());
        self.keys.extend(unseen.map(|(_, series)| Key::of(&series.meter)));

        let mut shares: Vec<(Vec<Run<'_>>, Findings)> = vec![Default::default(); Key::COUNT];
        for run in columns.runs() {
            shares[usize::from(self.keys[run.series.index()].0)].0.push(run);
        }
        for alert in findings.alerts {
            shares[usize::from(Key::of(alert.scope.name()).0)].1.alerts.push(alert);
        }
        for outlier in findings.outliers {
            shares[usize::from(Key::of(&outlier.meter).0)].1.outliers.push(outlier);
        }
        (0..)
            .map(Key)
            .zip(shares)
            .filter(|(_, (runs, findings))| !(runs.is_empty() && findings.is_empty()))
            .map(|(key, (runs, findings))| self.batch(key, catalog, columns, runs, findings))
            .collect()
    }

    fn batch(
        &mut self,
        key: Key,
        catalog: &Catalog,
        all: &Columns,
        mut runs: Vec<Run<'_>>,
        findings: Findings,
    ) -> Batch {
        // One meter's backlog needs no copy, which matters on a small device.
        let is_whole = runs.len() == all.runs().len() && runs.is_sorted_by(|a, b| a.series < b.series);
        if !is_whole {
            sort::by_key(&mut runs, |run| run.series);
            self.scratch.clear();
            runs.into_iter().for_each(|run| self.scratch.push(run));
        }
        let columns = if is_whole { all } else { &self.scratch };

        let next = &mut self.next_sequences[usize::from(key.0)];
        let id = BatchId { stream: StreamId(self.first_stream.wrapping_add(key.0.into())), sequence: *next };
        *next += 1;
        Batch {
            id,
            key,
            readings: columns.len() as u32,
            block: Block::pack(catalog, columns),
            findings,
            roll_call: None,
        }
    }
}

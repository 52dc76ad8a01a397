//! Batches: the unit that is spooled, sent, logged and acknowledged.

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::codec::{self, CodecError};
use crate::series::{check_name, check_text};
use crate::{
    Alert, AlertId, Catalog, Columns, Findings, Flags, Reading, Scope, Series, SeriesError, SeriesId,
    TIME_RANGE,
};

/// A partition key. All readings of a meter share one, whichever agent reports them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key(pub u8);

impl Key {
    pub const COUNT: usize = 64;

    /// Leading `_`s have no part in it, nor has what follows an `@` or the first 100 bytes. So a meter that
    /// an aggregator renames keeps its key, and meets any other meter of its new name there.
    pub fn of(meter: &str) -> Key {
        let meter = meter.trim_start_matches('_');
        let stem = meter.bytes().take(100).take_while(|&byte| byte != b'@').count();
        Key((xxh3_64(&meter.as_bytes()[..stem]) % Self::COUNT as u64) as u8)
    }
}

/// The batches of one key from one start of one agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct StreamId(
    #[serde(with = "postcard::fixint::le")]
    #[schemars(with = "[u8; 8]")]
    pub u64,
);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct BatchId {
    pub stream: StreamId,
    pub sequence: u64,
}

/// Encoded readings with the series that they belong to. It needs nothing else to be read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Block {
    pub catalog: Bytes,
    pub columns: Bytes,
    /// Empty, or the weights as the values of columns of their own.
    pub weights: Bytes,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    pub id: BatchId,
    pub key: Key,
    pub readings: u32,
    pub block: Block,
    pub findings: Findings,
    /// All the key's alerts that fire after this batch. An agent says so when it may have lost track of
    /// some, so that the aggregator can resolve the rest.
    pub roll_call: Option<Vec<AlertId>>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error(transparent)]
    Columns(#[from] CodecError),
    #[error(transparent)]
    Series(#[from] SeriesError),
    #[error("{0}")]
    Inconsistent(&'static str),
}

impl Block {
    pub fn pack(catalog: &Catalog, columns: &Columns) -> Block {
        Block::of(&columns.runs().map(|run| &catalog[run.series]).collect::<Vec<_>>(), columns)
    }

    /// From the series of each run.
    pub fn of(series: &[&Series], columns: &Columns) -> Block {
        let mut encoded = Vec::new();
        codec::encode(columns, &mut encoded);
        let mut weights = Vec::new();
        if !columns.weights.is_empty() {
            let mut as_values = Columns::default();
            for &value in &columns.weights {
                as_values.add(Reading { time: 0, value, flags: Flags::empty(), weight: 1.0 });
            }
            as_values.end_run(SeriesId(0));
            codec::encode(&as_values, &mut weights);
        }
        Block { catalog: crate::to_bytes(&series).into(), columns: encoded.into(), weights: weights.into() }
    }

    /// The series of each run, in order.
    pub fn series(&self) -> Result<Vec<Series>, BatchError> {
        let count = postcard::from_bytes::<usize>(&self.catalog).unwrap_or_default();
        require(count <= codec::MAX_READINGS, "the catalog is too long")?;
        postcard::from_bytes(&self.catalog).map_err(|_| BatchError::Inconsistent("malformed catalog"))
    }

    /// Replaces `columns` with the readings. A run's series is an index into the result.
    pub fn unpack(&self, columns: &mut Columns) -> Result<Vec<Series>, BatchError> {
        let series = self.series()?;
        codec::decode(&self.columns, columns)?;
        require(columns.runs().len() == series.len(), "the catalog does not match the columns")?;
        if !self.weights.is_empty() {
            let mut as_values = Columns::default();
            codec::decode(&self.weights, &mut as_values)?;
            let are_fit = as_values.values.iter().all(|weight| (0.0..f64::INFINITY).contains(weight));
            require(as_values.len() == columns.len() && are_fit, "the weights do not match the columns")?;
            columns.weights = as_values.values;
        }
        Ok(series)
    }
}

impl Batch {
    const MAX_MESSAGE: usize = 2000;

    /// Like [`Block::unpack`], for a batch that an agent sent: it also checks all that the batch claims.
    pub fn open(&self, agent: &str, columns: &mut Columns) -> Result<Vec<Series>, BatchError> {
        let series = self.block.unpack(columns)?;
        require(columns.len() == self.readings as usize, "the count of readings is wrong")?;
        require(columns.times.iter().all(|time| TIME_RANGE.contains(time)), "a time is out of range")?;
        require(usize::from(self.key.0) < Key::COUNT, "the key is out of range")?;
        series.iter().try_for_each(Series::check)?;
        self.findings.check(agent)?;
        let mut names = (series.iter().map(|series| &series.meter))
            .chain(self.findings.alerts.iter().map(|alert| alert.scope.name()))
            .chain(self.findings.outliers.iter().map(|outlier| &outlier.meter));
        require(names.all(|name| Key::of(name) == self.key), "a meter is under the wrong key")?;
        Ok(series)
    }
}

impl Alert {
    /// How many meters it lists.
    pub fn listed(&self) -> usize {
        if let Scope::Many { meters, .. } = &self.scope { meters.len() } else { 0 }
    }
}

impl Findings {
    /// Checks the findings that an agent sent, so that a broker will take their topics and payloads.
    pub fn check(&self, agent: &str) -> Result<(), BatchError> {
        let alerts = self.alerts.iter().map(|alert| (alert.scope.name(), &alert.channel, &alert.unit));
        let outliers = self.outliers.iter().map(|outlier| (&outlier.meter, &outlier.channel, &outlier.unit));
        for (meter, channel, unit) in alerts.chain(outliers) {
            check_name("meter name", meter)?;
            check_name("channel name", channel)?;
            check_text("unit", unit)?;
        }
        for alert in &self.alerts {
            let plain =
                alert.message.len() <= Batch::MAX_MESSAGE && !alert.message.contains(char::is_control);
            require(plain, "an alert's message is too long or holds a control character")?;
            require(alert.acknowledged.is_none() && !alert.is_silenced, "an agent may not hush an alert")?;
            if let Scope::Many { subject, meters } = &alert.scope {
                require(**subject == *agent, "an agent may raise alerts only about itself and its meters")?;
                meters.iter().try_for_each(|meter| check_name("meter name", meter))?;
            }
        }
        Ok(())
    }
}

fn require(holds: bool, otherwise: &'static str) -> Result<(), BatchError> {
    if holds { Ok(()) } else { Err(BatchError::Inconsistent(otherwise)) }
}

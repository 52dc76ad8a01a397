//! Exactly-once, in-order delivery over a path that may lose, repeat and reorder.
//!
//! An agent feeds its spool through a [`Sender`], from the oldest record not yet released. When
//! anything goes wrong it drops that sender and starts a new session from the same place. The
//! aggregator asks its [`Ledger`] about each batch, and answers only once its log is durable.
//!
//! The ledger knows only each stream's last batch, so a gap behind it looks stored. Therefore:
//!
//! - The aggregator opens duplicates too, and refuses again what it refused before.
//! - It answers an early batch with `Retry` even if it is malformed: any other verdict tells the
//!   sender that the batches before it have arrived.
//! - An agent makes a drop durable before it sends what came after.
//!
//! `tests/simulation` breaks each of these rules to show what goes wrong.

mod catalogs;
mod ledger;
mod sender;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use catalogs::Catalogs;
pub use ledger::{Admission, Ledger};
pub use sender::{Release, Sender, WINDOW};

use crate::{Batch, BatchId};

/// A batch on its way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parcel {
    pub follows: Follows,
    pub batch: Batch,
}

/// The batch of the same key that must be applied first.
///
/// The sender says so because a gap in sequence numbers alone could also be a batch that it dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Follows {
    /// Every earlier batch is answered or given up.
    Nothing,
    /// The one before it in its stream.
    Previous,
    Batch(BatchId),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Receipt {
    pub id: BatchId,
    pub verdict: Verdict,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Verdict {
    /// The log has it durably.
    Stored,
    /// The batch that it follows is missing.
    Retry,
    /// It will never be stored, for this reason.
    Refused(String),
}

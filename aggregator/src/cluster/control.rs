//! The compacted topic. Each partition's decisions are in the partition of the same number.
//!
//! | Key | Value |
//! |---|---|
//! | `meter/NAME` | Which agent has the name |
//! | `plan/NUMBER` | A change to a plan |
//! | `silence/ID` | A silence, until it ends |
//! | `access/…` | A token's hash, its revocation, or its ended sessions |
//! | `fleet/NUMBER` | A token for an agent, an enrolment, a revocation or a profile |
//! | `grid/NUMBER`, `grid/NUMBER/…` | A version of a grid, and its pieces |
//! | `owner/PARTITION` | The node that has it, always in home's |

use std::collections::BTreeMap;

use anyhow::Result;
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;
use serde::{Deserialize, Serialize};

use super::topics::{Pen, Record, content, payload};
use crate::home::silence::Silence;
use crate::partition::control::{Control, Decision, Order};

/// One run of one node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    pub name: std::sync::Arc<str>,
    pub address: String,
    pub run: u64,
}

fn key<'a>(message: &'a BorrowedMessage<'_>) -> Option<(&'a str, &'a str)> {
    message.key_view::<str>()?.ok()?.split_once('/')
}

pub fn record(pen: &mut Pen, decisions: &[Decision]) -> Result<()> {
    let records: Vec<Record> = (decisions.iter())
        .filter_map(|decision| {
            let key = match decision {
                Decision::Claim(claim) => format!("meter/{}", claim.stored),
                Decision::Access(change) => format!("access/{}", change.key()),
                Decision::Grid(deposit) => format!("grid/{}", deposit.key()),
                Decision::Fleet(change) => format!("fleet/{}", change.number),
                Decision::Plan(change) => format!("plan/{}", change.number),
                Decision::Order(_, Order::Silence(silence)) => format!("silence/{}", silence.id),
                Decision::Order(_, Order::EndSilence(id)) => return Some((format!("silence/{id}"), None)),
                Decision::Order(..) => return None,
            };
            Some((key, Some(payload(decision))))
        })
        .collect();
    if records.is_empty() { Ok(()) } else { pen.write(&pen.topics.control.clone(), &records).map(drop) }
}

/// The partition's decisions, and the silences that have not ended.
pub fn load(pen: &mut Pen) -> Result<(Control, Vec<Silence>)> {
    let (topic, mut control, mut silences) =
        (pen.topics.control.clone(), Control::default(), BTreeMap::new());
    let offsets = pen.extent(&topic)?;
    pen.topics.read(&topic, pen.partition, offsets, |message| {
        match key(message) {
            Some(("meter" | "grid" | "plan" | "access" | "fleet", _)) => {
                content(message)?.into_iter().for_each(|one| control.restore(one))
            }
            Some(("silence", id)) => _ = silences.insert(id.parse::<u64>().ok(), content(message)?),
            _ => {}
        }
        Ok(())
    })?;
    let silence = |decision| {
        if let Some(Decision::Order(_, Order::Silence(one))) = decision { Some(one) } else { None }
    };
    Ok((control, silences.into_values().filter_map(silence).collect()))
}

/// `pen` is home's.
pub fn announce(pen: &mut Pen, partition: u8, owner: &Owner) -> Result<()> {
    pen.write(&pen.topics.control.clone(), &[(format!("owner/{partition}"), Some(payload(owner)))]).map(drop)
}

pub fn announcement(message: &BorrowedMessage<'_>) -> Result<Option<(u8, Owner)>> {
    let Some(("owner", partition)) = key(message) else { return Ok(None) };
    Ok(partition.parse().ok().zip(content(message)?))
}

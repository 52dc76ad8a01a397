//! How every partition stands, as far as it answers. Pages that tell of trouble must not fail with it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use maud::{Markup, html};
use tokio::time::timeout;
use wattmesh_analytics::wording::counted;

use crate::api::fleet::GatewayContact;
use crate::hub::views::{Glance, Share};
use crate::hub::{Call, Hub};
use crate::layout::HOME;

const ANSWER_WITHIN: Duration = Duration::from_secs(2);

/// The answer, or why there is none.
pub async fn ask<C: Call>(hub: &Arc<Hub>, partition: u8, call: C) -> Result<C::Reply, String> {
    let answer = timeout(ANSWER_WITHIN, hub.call(partition, call)).await;
    answer.or(Err("it does not answer"))?.map_err(|unavailable| unavailable.cause)
}

/// By partition.
pub struct Survey(pub Vec<Result<Share, String>>);

impl Survey {
    pub async fn of(hub: &Arc<Hub>) -> Survey {
        Survey(join_all(hub.layout.all().map(|partition| ask(hub, partition, Glance))).await)
    }

    pub fn sum(&self, count: impl Fn(&Share) -> u64) -> u64 {
        self.0.iter().flatten().map(count).sum()
    }

    pub fn home(&self) -> Option<&Share> {
        self.0[usize::from(HOME)].as_ref().ok()
    }

    pub fn gateways(&self) -> &[GatewayContact] {
        self.home().map_or(&[], |home| &home.gateways)
    }

    /// Over all agents.
    pub fn total(&self, count: impl Fn(&GatewayContact) -> u64) -> u64 {
        self.gateways().iter().map(count).fold(0, u64::saturating_add)
    }

    /// What is wrong with the aggregator itself.
    pub fn notices(&self) -> Markup {
        let missing = self.0.iter().filter(|share| share.is_err()).count();
        let damaged = self.sum(|share| share.damaged_readings);
        html! {
            @if missing > 0 {
                p.notice.critical {
                    b { (missing) " of " (self.0.len()) " partitions " @if missing == 1 { "is" } @else { "are" } " unavailable. " }
                    "The figures here leave " @if missing == 1 { "it" } @else { "them" }
                    " out, and agents keep what cannot be stored."
                }
            }
            @if self.home().is_some_and(|home| home.mqtt_connected == Some(false)) {
                p.notice.warning { b { "The MQTT broker is out of reach. " } "Alerts wait for it, and nobody hears of them there." }
            }
            @if damaged > 0 {
                p.notice.warning { b { "Damage on a disk has cost " (counted(damaged, "reading")) "." } }
            }
        }
    }
}

//! The alerts that one agent has sent ahead of its backlog.
//!
//! They go straight to the desk, so that detectors and the correlator still meet everything in its own order.
//! There the same alert usually follows, and takes over. If it does not, because it was folded into another or
//! its batch was dropped, the copy ends once the agent has caught up and no longer has it firing.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Alert, AlertId};

use super::adopted::Adopted;
use crate::home::desk::topic;

const MOST: usize = 256;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Ahead(BTreeMap<AlertId, Alert>);

impl Ahead {
    /// Keeps those that are news.
    pub fn take(&mut self, alerts: &mut Vec<Alert>, adopted: &Adopted) {
        alerts.retain(|alert| {
            let is_newer = self.0.get(&alert.id).map_or(self.0.len() < MOST, |known| {
                known.revision < alert.revision && topic(known) == topic(alert)
            });
            let is_news = is_newer && alert.is_firing() && !adopted.has(alert);
            self.0.extend(is_news.then(|| (alert.id, alert.clone())));
            is_news
        });
    }

    pub fn has_any_over(&self, adopted: &Adopted) -> bool {
        self.0.values().any(|alert| !adopted.has(alert))
    }

    /// Their resolutions.
    pub fn end(&mut self, is_over: impl Fn(&Alert) -> bool) -> Vec<Alert> {
        self.0
            .extract_if(.., |_, alert| is_over(alert))
            .map(|(_, alert)| alert.clone().resolved(alert.revised))
            .collect()
    }
}

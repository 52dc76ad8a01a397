//! The newest alerts that still fire, which go ahead of a backlog.

use std::collections::VecDeque;

use tokio::sync::watch;
use wattmesh_protocol::Alert;

const MOST: usize = 256;

/// Oldest first.
#[derive(Clone, Default)]
pub struct Latest(pub(super) watch::Sender<VecDeque<Alert>>);

impl Latest {
    pub fn track<'a>(&self, revisions: impl IntoIterator<Item = &'a Alert>) {
        for alert in revisions {
            self.0.send_modify(|latest| {
                latest.retain(|known| known.id != alert.id);
                latest.extend(alert.is_firing().then(|| alert.clone()));
                latest.drain(..latest.len().saturating_sub(MOST));
            });
        }
    }
}

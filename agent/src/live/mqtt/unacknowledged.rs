//! Messages that the broker must keep until their readings are in the spool.

use std::collections::VecDeque;
use std::time::Duration;

use wattmesh_node::mqtt::Publish;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::live::{Outlet, Receipt};

/// A broker sends only so many ahead of their acknowledgements: Mosquitto 20, and others as few as this.
const WINDOW: usize = 10;
const MOST: usize = 256;

/// A packet's id, which a broker reuses, and the hash of its content.
type Mark = (u16, u64);

#[derive(Default)]
pub struct Unacknowledged {
    /// In order of arrival. One with no readings has no receipt.
    queue: VecDeque<(Mark, Option<Receipt>)>,
    /// Those that were read before the connection broke, and will come again.
    read: Vec<Mark>,
}

fn mark(message: &Publish) -> Mark {
    (message.pkid, xxh3_64_with_seed(&message.payload, xxh3_64(message.topic.as_bytes())))
}

impl Unacknowledged {
    pub fn is_full(&self) -> bool {
        self.queue.len() >= MOST
    }

    pub fn is_repeat(&self, message: &Publish) -> bool {
        message.dup && self.read.contains(&mark(message))
    }

    /// Sends the outlet's rows, which came of this message.
    pub async fn hand_over(&mut self, message: &Publish, outlet: &mut Outlet) {
        // Only a message that wants an acknowledgement has an id.
        if message.pkid == 0 {
            return outlet.send().await;
        }
        let fills_window = (self.queue.len() + 1).is_multiple_of(WINDOW);
        let mut receipt = None;
        if fills_window || !outlet.rows.is_empty() || self.is_repeat(message) {
            let within = if fills_window { Duration::ZERO } else { Duration::from_secs(24 * 3600) };
            receipt = Some(outlet.send_durably(within).await);
        }
        self.queue.push_back((mark(message), receipt));
    }

    /// The id of the next to acknowledge. It may be cancelled.
    pub async fn next_stored(&mut self) -> u16 {
        let Some(((id, _), receipt)) = self.queue.front_mut() else { return std::future::pending().await };
        let id = *id;
        if let Some(receipt) = receipt
            && receipt.await.is_err()
        {
            // The agent is stopping, and the broker keeps the rest for its next start.
            self.queue.clear();
            return std::future::pending().await;
        }
        self.queue.pop_front();
        id
    }

    pub fn disconnected(&mut self) {
        self.read.extend(self.queue.drain(..).map(|(mark, _)| mark));
        self.read.drain(..self.read.len().saturating_sub(MOST));
    }
}

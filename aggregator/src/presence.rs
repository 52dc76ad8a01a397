//! Who is connected, as the sessions see it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use wattmesh_node::link::Peer;

#[derive(Default)]
pub struct Presence(Mutex<Connected>);

#[derive(Default)]
pub struct Connected {
    /// The gateways that each agent has a session through, newest last.
    pub sessions: HashMap<Arc<str>, Vec<Arc<str>>>,
    /// Each with the number of packets that it had sent when last asked.
    gateways: Vec<(Peer, u64)>,
}

impl Presence {
    pub fn lock(&self) -> MutexGuard<'_, Connected> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add_gateway(&self, gateway: Peer) {
        self.lock().gateways.push((gateway, 0));
    }

    /// Those heard since the last call. An open connection proves nothing: it outlives a dead peer.
    pub fn heard_gateways(&self) -> Vec<Arc<str>> {
        let gateways = &mut self.lock().gateways;
        gateways.retain(|(gateway, _)| gateway.connection.close_reason().is_none());
        let heard = gateways.iter_mut().filter_map(|(gateway, before)| {
            let packets = gateway.connection.stats().udp_rx.datagrams;
            (std::mem::replace(before, packets) != packets).then(|| gateway.credential.name.clone())
        });
        heard.collect()
    }
}

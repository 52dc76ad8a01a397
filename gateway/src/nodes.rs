//! The cluster's nodes as this gateway finds them: uplinks keep the list, and relays open sessions on it.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use anyhow::Result;
use prometheus_client::metrics::family::Family;
use tokio::sync::watch;
use wattmesh_node::link::{Address, Channel, Connection};
use wattmesh_node::metrics::{Counter, Gauge, Metrics};
use wattmesh_protocol::frame::Frame;

use crate::locality::{self, Reach};

/// After an outage, how long the other nodes get to answer. Otherwise the first would get every session.
const GATHERING: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Link {
    pub connection: Connection,
    pub tasks: u32,
}

impl Link {
    /// QUIC smooths its round trips, and leaves out the time for which the peer held an answer back.
    fn reach(&self) -> Option<Reach> {
        let is_open = self.connection.close_reason().is_none();
        is_open.then(|| Reach { tasks: self.tasks, round_trip: self.connection.rtt() })
    }
}

type ByAddress<M> = Family<[(&'static str, String); 1], M>;

struct Dials {
    connected: Gauge,
    tasks: Gauge,
    round_trip: Gauge<f64, AtomicU64>,
    sessions: Counter,
}

pub struct Nodes {
    /// In the order of `aggregators`, with `None` for the unreachable.
    links: watch::Sender<Vec<Option<Link>>>,
    dials: Vec<Dials>,
    any_connected: Gauge,
}

impl Nodes {
    pub fn new(addresses: &[Address], metrics: &Metrics) -> Nodes {
        let connected: ByAddress<_> = metrics.add("aggregator_connected", "1 while this node answers");
        let tasks: ByAddress<_> = metrics.add("aggregator_tasks", "This node's share of the work");
        let round_trip: ByAddress<_> = metrics.add("aggregator_round_trip_seconds", "Smoothed");
        let sessions: ByAddress<_> = metrics.add("aggregator_sessions", "Sessions opened on this node");
        let dials = addresses.iter().map(|address| {
            let label = [("address", address.to_string())];
            Dials {
                connected: connected.get_or_create_owned(&label),
                tasks: tasks.get_or_create_owned(&label),
                round_trip: round_trip.get_or_create_owned(&label),
                sessions: sessions.get_or_create_owned(&label),
            }
        });
        Nodes {
            links: watch::Sender::new(vec![None; addresses.len()]),
            dials: dials.collect(),
            any_connected: metrics.add("uplink_connected", "1 while an aggregator is connected"),
        }
    }

    pub fn offer_a_choice(&self) -> bool {
        self.dials.len() > 1
    }

    pub fn are_in_reach(&self) -> bool {
        self.any_connected.get() == 1
    }

    pub fn set(&self, index: usize, link: Option<Link>) {
        let (dials, reach) = (&self.dials[index], link.as_ref().and_then(Link::reach));
        dials.connected.set(reach.is_some().into());
        dials.tasks.set(reach.map_or(0, |reach| reach.tasks.into()));
        dials.round_trip.set(reach.map_or(0.0, |reach| reach.round_trip.as_secs_f64()));
        self.links.send_modify(|links| links[index] = link);
        self.any_connected.set(self.links.borrow().iter().any(Option::is_some).into());
    }

    /// Waits for as long as no node is reachable.
    pub async fn open(&self, first: &Frame) -> Result<Channel> {
        let mut links = self.links.subscribe();
        loop {
            let chosen = choose(&links.borrow_and_update());
            if let Some((index, connection)) = chosen {
                // It fails only on a connection that has ended, which is not chosen again.
                let Ok(channel) = Channel::open(&connection, first).await else { continue };
                self.dials[index].sessions.inc();
                return Ok(channel);
            }
            links.changed().await?;
            let all = links.wait_for(|links| links.iter().all(Option::is_some));
            let _ = tokio::time::timeout(GATHERING, all).await;
        }
    }
}

fn choose(links: &[Option<Link>]) -> Option<(usize, Connection)> {
    let reaches: Vec<_> = links.iter().map(|link| link.as_ref()?.reach()).collect();
    let index = locality::choose(&reaches, &mut fastrand::Rng::new())?;
    Some((index, links[index].as_ref()?.connection.clone()))
}

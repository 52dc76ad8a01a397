//! Bernoulli sampling across sites, over a network that delays, repeats and reorders.

use rand::{Rng, RngExt};
use wattmesh_analytics::bernoulli::{Coordinator, End, Offer, Round, Site};

use crate::rig::{Random, random};
use crate::statistics::includes_evenly;

const SITES: usize = 4;

#[derive(Clone)]
enum Message {
    Offer(Offer<usize>),
    End(End),
    Round(usize, Round),
}

struct Network {
    random: Random,
    sites: Vec<Site>,
    coordinator: Coordinator<usize>,
    in_flight: Vec<Message>,
    sent: usize,
}

impl Network {
    fn send(&mut self, message: Message) {
        self.sent += 1;
        if self.random.random_bool(0.2) {
            self.in_flight.push(message.clone());
        }
        self.in_flight.push(message);
    }

    fn deliver_any(&mut self) {
        match self.in_flight.swap_remove(self.random.random_range(0..self.in_flight.len())) {
            Message::Round(site, round) => self.sites[site].hear(round),
            Message::End(end) => self.coordinator.end(end),
            Message::Offer(offer) => {
                if let Some(round) = self.coordinator.take(offer) {
                    (0..SITES).for_each(|site| self.send(Message::Round(site, round)));
                }
            }
        }
    }
}

/// The sample and the count of messages. The first site sees half of the items, and the last a sixteenth.
fn sample(seed: u64, items: usize, size: usize, waits_for_all: bool) -> (Vec<usize>, usize) {
    let (sites, coordinator) =
        ((0..SITES).map(|site| Site::new(7, site)).collect(), Coordinator::new(7, size, SITES));
    let mut network = Network { random: random(seed), sites, coordinator, in_flight: Vec::new(), sent: 0 };
    for item in 0..items {
        let site = [0, 1, 0, 2, 0, 1, 0, 2, 0, 1, 0, 2, 0, 1, 0, 3][item % 16];
        let offer = network.sites[site].see(network.random.next_u64(), || item);
        offer.into_iter().for_each(|offer| network.send(Message::Offer(offer)));
        if !network.in_flight.is_empty() && network.random.random_bool(0.5) {
            network.deliver_any();
        }
    }
    (0..SITES).for_each(|site| network.send(Message::End(network.sites[site].clone().end())));
    while waits_for_all && !network.coordinator.is_complete() {
        network.deliver_any();
    }
    let (sample, seen) = network.coordinator.draw();
    assert!(!waits_for_all || seen == items as u64);
    (sample, network.sent)
}

#[test]
fn the_sample_is_uniform_if_the_coordinator_waits_for_every_offer() {
    let samples = |waits| (0..3000).map(|seed| sample(seed, 100, 5, waits).0).collect::<Vec<_>>();
    assert!(includes_evenly(&samples(true), 100, 5));
    assert!(!includes_evenly(&samples(false), 100, 5));
}

#[test]
fn messages_grow_with_the_logarithm_of_the_items() {
    for items in [10_000_usize, 1_000_000] {
        let bound = 2 * (SITES + 100) * items.ilog2() as usize;
        assert!(sample(1, items, 100, true).1 < bound);
    }
}

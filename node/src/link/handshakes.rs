//! Bounds on the handshakes that a listener has under way.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::rc::Rc;

const IN_ALL: usize = 4096;
/// Thousands of agents may share a mobile carrier's address.
const FOR_AN_ADDRESS: usize = 512;
/// Past this, a caller must first show that its address is its own. So forged ones never use up another's share.
const UNPROVEN: usize = FOR_AN_ADDRESS / 2;

#[derive(Clone, Default)]
pub struct Handshakes(Rc<RefCell<Counts>>);

#[derive(Default)]
struct Counts {
    all: usize,
    by_address: HashMap<IpAddr, usize>,
}

/// It counts until it is dropped.
pub struct Slot(Handshakes, IpAddr);

impl Handshakes {
    pub fn are_busy(&self) -> bool {
        self.0.borrow().all >= UNPROVEN
    }

    pub fn begin(&self, from: IpAddr) -> Option<Slot> {
        let network = match from.to_canonical() {
            // One IPv6 host has a whole /64.
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        };
        let counts = &mut *self.0.borrow_mut();
        if counts.all == IN_ALL || counts.by_address.get(&network) == Some(&FOR_AN_ADDRESS) {
            return None;
        }
        counts.all += 1;
        *counts.by_address.entry(network).or_default() += 1;
        Some(Slot(self.clone(), network))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let counts = &mut *self.0.0.borrow_mut();
        counts.all -= 1;
        if let Some(count @ 2..) = counts.by_address.remove(&self.1) {
            counts.by_address.insert(self.1, count - 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_host_gets_only_its_share_and_all_only_the_whole() {
        let handshakes = Handshakes::default();
        let host = |network: u16, number: u16| IpAddr::from([0x2001, 0xdb8, 0, network, 0, 0, 0, number]);
        let flood = |network| {
            (0..1000).filter_map(|number| handshakes.begin(host(network, number))).collect::<Vec<_>>()
        };
        let first = flood(0);
        assert_eq!(first.len(), FOR_AN_ADDRESS);
        let others: Vec<_> = (1..20).flat_map(flood).collect();
        assert_eq!(others.len(), IN_ALL - FOR_AN_ADDRESS);
        drop((first, others));
        assert!(!handshakes.are_busy() && handshakes.0.borrow().by_address.is_empty());
    }
}

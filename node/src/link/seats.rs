//! A bound on the callers that are served at once, of which one host gets only its share.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::rc::Rc;

#[derive(Clone)]
pub struct Seats {
    in_all: usize,
    for_a_host: usize,
    taken: Rc<RefCell<Taken>>,
}

#[derive(Default)]
struct Taken {
    all: usize,
    by_host: HashMap<IpAddr, usize>,
}

/// It is taken until it is dropped.
pub struct Seat(Rc<RefCell<Taken>>, IpAddr);

impl Seats {
    pub fn new(in_all: usize, for_a_host: usize) -> Seats {
        Seats { in_all, for_a_host, taken: Rc::default() }
    }

    pub fn taken(&self) -> usize {
        self.taken.borrow().all
    }

    pub fn take(&self, from: IpAddr) -> Option<Seat> {
        let host = match from.to_canonical() {
            // One IPv6 host has a whole /64.
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        };
        let taken = &mut *self.taken.borrow_mut();
        if taken.all == self.in_all || taken.by_host.get(&host) == Some(&self.for_a_host) {
            return None;
        }
        taken.all += 1;
        *taken.by_host.entry(host).or_default() += 1;
        Some(Seat(self.taken.clone(), host))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let taken = &mut *self.0.borrow_mut();
        taken.all -= 1;
        if let Some(count @ 2..) = taken.by_host.remove(&self.1) {
            taken.by_host.insert(self.1, count - 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_host_gets_only_its_share_and_all_only_the_whole() {
        let seats = Seats::new(100, 16);
        let host = |network: u16, number: u16| IpAddr::from([0x2001, 0xdb8, 0, network, 0, 0, 0, number]);
        let flood =
            |network| (0..50).filter_map(|number| seats.take(host(network, number))).collect::<Vec<_>>();
        let first = flood(0);
        assert_eq!(first.len(), 16);
        let others: Vec<_> = (1..20).flat_map(flood).collect();
        assert_eq!(others.len(), 100 - 16);
        drop((first, others));
        assert!(seats.taken() == 0 && seats.taken.borrow().by_host.is_empty());
    }
}

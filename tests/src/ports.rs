//! Ports that no other test uses, in this process or another.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::sync::atomic::{AtomicU32, Ordering};

/// Above the demo's ports, and below those that the system hands out by itself.
const LOWEST: u32 = 20_000;
const BLOCKS: u32 = 1000;
const SIZE: u16 = 10;

/// Ten ports, claimed by listening on an eleventh: they stay ours while a daemon is down.
pub struct Ports {
    pub first: u16,
    _claim: TcpListener,
}

impl Ports {
    pub fn claim() -> Ports {
        static TRIED: AtomicU32 = AtomicU32::new(0);
        let next = || (std::process::id() + TRIED.fetch_add(1, Ordering::Relaxed)) % BLOCKS;
        let mut firsts = (0..BLOCKS).map(|_| (LOWEST + next() * u32::from(SIZE + 1)) as u16);
        firsts.find_map(Ports::starting_at).expect("no ports are free")
    }

    fn starting_at(first: u16) -> Option<Ports> {
        let listen = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        let is_free = |port| listen(port).is_ok() && UdpSocket::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
        let claim = listen(first + SIZE).ok()?;
        (first..first + SIZE).all(is_free).then_some(Ports { first, _claim: claim })
    }

    pub fn address(&self, offset: u16) -> String {
        format!("127.0.0.1:{}", self.first + offset)
    }
}

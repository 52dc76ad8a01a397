//! A path between two nodes on loopback, for UDP and TCP, that a test can narrow, slow down and move.

use std::collections::HashMap;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{io, thread};

use crate::Ports;

/// How soon its threads notice that it is gone.
const POLL: Duration = Duration::from_millis(50);

pub struct Detour {
    pub address: String,
    state: Arc<State>,
    _ports: Ports,
}

#[derive(Default)]
struct State {
    largest: AtomicUsize,
    bytes_per_second: AtomicUsize,
    has_moved: AtomicBool,
    udp_bytes: AtomicUsize,
}

impl Detour {
    pub fn to(server: &str) -> Detour {
        let (ports, server): (_, SocketAddr) = (Ports::claim(), server.parse().unwrap());
        let (address, state) =
            (ports.address(0), Arc::new(State { largest: usize::MAX.into(), ..State::default() }));
        let (udp, tcp) = (UdpSocket::bind(&address).unwrap(), TcpListener::bind(&address).unwrap());
        let [for_udp, for_tcp] = [(); 2].map(|()| Arc::downgrade(&state));
        thread::spawn(move || carry_up(&udp, server, &for_udp));
        thread::spawn(move || carry_streams(&tcp, server, &for_tcp));
        Detour { address, state, _ports: ports }
    }

    /// Drops larger UDP payloads, both ways. Zero blocks UDP.
    pub fn narrow(&self, largest: usize) {
        self.state.largest.store(largest, Relaxed);
    }

    /// For UDP towards the server. Zero lifts it.
    pub fn slow(&self, bytes_per_second: usize) {
        self.state.bytes_per_second.store(bytes_per_second, Relaxed);
    }

    /// As a mobile carrier does: the client's packets come from another address, and the old one is dead.
    pub fn move_client(&self) {
        self.state.has_moved.store(true, Relaxed);
    }

    /// All that has reached it from either end, with 28 bytes of headers for each packet.
    pub fn udp_bytes(&self) -> usize {
        self.state.udp_bytes.load(Relaxed)
    }
}

/// Calls `pass` with each packet that fits, for as long as the path lasts.
fn each_packet(socket: &UdpSocket, state: &Weak<State>, mut pass: impl FnMut(&State, &[u8], SocketAddr)) {
    let mut buffer = [0; 2048];
    socket.set_read_timeout(Some(POLL)).unwrap();
    while let Some(state) = state.upgrade() {
        let Ok((length, from)) = socket.recv_from(&mut buffer) else { continue };
        state.udp_bytes.fetch_add(length + 28, Relaxed);
        if length <= state.largest.load(Relaxed) {
            pass(&state, &buffer[..length], from);
        }
    }
}

fn carry_up(near: &UdpSocket, server: SocketAddr, weak: &Weak<State>) {
    let mut sockets = HashMap::new();
    each_packet(near, weak, |state, packet, client| {
        let has_moved = state.has_moved.load(Relaxed);
        let far = sockets.entry((client, has_moved)).or_insert_with(|| {
            let far = UdpSocket::bind(if has_moved { "127.0.0.2:0" } else { "127.0.0.1:0" }).unwrap();
            let (down, near, weak) = (far.try_clone().unwrap(), near.try_clone().unwrap(), weak.clone());
            thread::spawn(move || {
                each_packet(&down, &weak, |state, packet, _| {
                    if state.has_moved.load(Relaxed) == has_moved {
                        _ = near.send_to(packet, client);
                    }
                });
            });
            far
        });
        _ = far.send_to(packet, server);
        let micros = (1_000_000 * packet.len()).checked_div(state.bytes_per_second.load(Relaxed));
        thread::sleep(Duration::from_micros(micros.unwrap_or(0) as u64));
    });
}

fn carry_streams(listener: &TcpListener, server: SocketAddr, state: &Weak<State>) {
    listener.set_nonblocking(true).unwrap();
    while state.strong_count() > 0 {
        let Ok((near, far)) = listener.accept().and_then(|(near, _)| Ok((near, TcpStream::connect(server)?)))
        else {
            thread::sleep(POLL);
            continue;
        };
        for (mut from, mut to) in [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)] {
            thread::spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
        }
    }
}

//! A connection to a broker that breaks with alerts on their way.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use wattmesh_tests::{Broker, Mesh, until};

const SPIKE: &[u8] = b"/power/spike";

/// Leads to the broker, but cuts so many connections as they try to publish a spike. Returns its URL.
fn treacherous_link(broker: &Broker, cuts: Arc<AtomicUsize>) -> String {
    let (listener, address) = (TcpListener::bind("127.0.0.1:0").unwrap(), broker.ports.address(0));
    let url = format!("mqtt://{}", listener.local_addr().unwrap());
    let relay =
        move |mut client: TcpStream, cuts: Arc<AtomicUsize>, mut server: TcpStream| -> io::Result<()> {
            let (mut from, mut to, mut bytes) = (server.try_clone()?, client.try_clone()?, vec![0; 64 << 10]);
            thread::spawn(move || io::copy(&mut from, &mut to));
            while let Ok(length @ 1..) = client.read(&mut bytes) {
                let cut =
                    || cuts.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |left| left.checked_sub(1));
                if bytes[..length].windows(SPIKE.len()).any(|part| part == SPIKE) && cut().is_ok() {
                    break;
                }
                server.write_all(&bytes[..length])?;
            }
            client.shutdown(Shutdown::Both).and(server.shutdown(Shutdown::Both))
        };
    thread::spawn(move || -> io::Result<()> {
        loop {
            let (client, cuts, server) = (listener.accept()?.0, cuts.clone(), TcpStream::connect(&address)?);
            thread::spawn(move || relay(client, cuts, server));
        }
    });
    url
}

#[test]
fn an_alert_that_no_broker_acknowledged_is_sent_again_even_after_a_kill() {
    let Some(broker) = Broker::running() else { return };
    let (subscriber, mut mesh, cuts) = (broker.subscribe(), Mesh::init(), Arc::new(AtomicUsize::new(1)));
    let mut meters = mesh.meters(2);
    mesh.cut_agent_loose();
    mesh.agent.configure(&format!("mqtt.url = '{}'", treacherous_link(&broker, cuts.clone())));
    mesh.agent.start();
    meters.write_spikes(1);
    subscriber.assert_spikes(&meters.spikes);
    assert_eq!(cuts.swap(usize::MAX, Ordering::SeqCst), 0);

    meters.write_spikes(1);
    until("a cut", || cuts.load(Ordering::SeqCst) < usize::MAX);
    mesh.agent.kill();
    cuts.store(0, Ordering::SeqCst);
    mesh.agent.start();
    subscriber.assert_spikes(&meters.spikes);
}

//! A gateway with several aggregators. They are no cluster here, so each shows what was sent its way.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use futures_util::StreamExt;
use wattmesh_node::identity::Role;
use wattmesh_node::link::{Channel, Dialer, Hop, Listener, Peer};
use wattmesh_node::metrics::Metrics;
use wattmesh_protocol::frame::Frame;
use wattmesh_tests::{Mesh, PATIENCE, Ports, Signal, assert_same, until, until_equal};

use crate::test_client::identity;

/// Another mesh, whose aggregator has the certificate of this one's.
fn twin(mesh: &Mesh) -> Mesh {
    let twin = Mesh::init();
    for name in ["ca.pem", "aggregator.pem", "aggregator.key", "issuer.pem", "issuer.key"] {
        std::fs::copy(mesh.path("pki").join(name), twin.path("pki").join(name)).unwrap();
    }
    twin
}

#[track_caller]
fn metric(mesh: &Mesh, name: &str, address: &str) -> usize {
    mesh.gateway.metric(&format!("aggregator_{name}{{address=\"{address}\"}}"))
}

/// Opens so many sessions as an agent, one after another, and says how many each node got.
fn open_sessions(mesh: &Mesh, count: usize, addresses: &[String; 2]) -> [usize; 2] {
    let opened = |node: usize| metric(mesh, "sessions_total", &addresses[node]);
    let dialer = Dialer::new(&identity(mesh, Role::Agent), Hop::AgentToGateway, true).unwrap();
    let before = [0, 1].map(opened);
    let sessions = async {
        let (connection, _) = dialer.connect(&mesh.gateway.address().try_into().unwrap()).await.unwrap();
        for _ in 0..count {
            let mut channel = Channel::open(&connection, &Frame::Open).await.unwrap();
            assert!(matches!(channel.inlet.receive().await, Ok(Frame::Ready(_))));
        }
    };
    actix::System::new().block_on(async { tokio::time::timeout(PATIENCE, sessions).await.unwrap() });
    [0, 1].map(|node| opened(node) - before[node])
}

fn fail_over(signal: Signal) {
    let mut mesh = Mesh::init();
    let (mut meters, mut twin) = (mesh.meters(4), twin(&mesh));
    let addresses = [mesh.aggregator.address(), twin.aggregator.address()];
    mesh.gateway.configure(&format!("aggregators = {addresses:?}"));
    mesh.start();
    mesh.assert_stores(&meters.written);
    assert_eq!(addresses.each_ref().map(|address| metric(&mesh, "connected", address)), [1, 0]);
    twin.aggregator.start();
    until_equal("the twin's tasks", 1, || metric(&mesh, "tasks", &addresses[1]));

    mesh.aggregator.process().signal(signal);
    let stored = meters.written.len();
    meters.write(200);
    until_equal("the rest to go elsewhere", meters.written.len() - stored, || twin.stored());
    assert_same(&twin.query(&[]), &meters.written[stored..]);
    // Not by the connection's timeout.
    mesh.gateway.process().wait_for_log(&format!("{}: it has fallen silent", addresses[0]));
    assert_eq!(open_sessions(&mesh, 20, &addresses), [0, 20]);
    assert_eq!(mesh.gateway.metric("uplink_connected"), 1);

    if signal == Signal::STOP {
        mesh.aggregator.process().signal(Signal::CONT);
        until("both to get sessions", || !open_sessions(&mesh, 20, &addresses).contains(&0));
    }
}

#[test]
fn sessions_leave_a_node_that_is_paused_and_new_ones_return_to_it() {
    fail_over(Signal::STOP);
}

#[test]
fn sessions_leave_a_node_that_is_dead() {
    fail_over(Signal::KILL);
}

/// A node that welcomes sessions, and says that it has so many tasks. It lasts as long as the tests.
fn stand_in(mesh: &Mesh, address: &str, tasks: Arc<AtomicU32>) {
    let (identity, address) = (identity(mesh, Role::Aggregator), address.parse().unwrap());
    let answer = async |mut channel: Channel, tasks: Arc<AtomicU32>| {
        while let Ok(frame) = channel.inlet.receive().await {
            let tasks = Frame::Tasks(tasks.load(Ordering::Relaxed));
            let _ = channel.outlet.send(if frame == Frame::Ping { &tasks } else { &Frame::Ready(0) }).await;
        }
    };
    let serve = move |gateway: Peer| {
        let tasks = tasks.clone();
        Channel::incoming(gateway.connection)
            .for_each_concurrent(None, move |channel| answer(channel, tasks.clone()))
    };
    std::thread::spawn(move || {
        actix::System::new().block_on(async {
            let listener =
                Listener::bind(address, &identity, Hop::GatewayToAggregator, true, &Metrics::default());
            listener.unwrap().serve(serve).await;
        });
    });
}

#[test]
fn sessions_follow_the_tasks_as_they_change() {
    let (mut mesh, ports, tasks) = (Mesh::init(), Ports::claim(), Arc::new(AtomicU32::new(0)));
    let addresses = [mesh.aggregator.address(), ports.address(0)];
    stand_in(&mesh, &addresses[1], tasks.clone());
    mesh.gateway.configure(&format!("aggregators = {addresses:?}"));
    mesh.aggregator.start();
    mesh.gateway.start();
    until("both", || addresses.iter().all(|address| metric(&mesh, "connected", address) == 1));
    assert_eq!(open_sessions(&mesh, 30, &addresses), [30, 0]);

    for (count, is_alone) in [(u32::MAX, false), (0, true)] {
        tasks.store(count, Ordering::Relaxed);
        until_equal("its tasks", count as usize, || metric(&mesh, "tasks", &addresses[1]));
        if is_alone {
            mesh.aggregator.stop();
        }
        assert_eq!(open_sessions(&mesh, 30, &addresses), [0, 30]);
    }
}

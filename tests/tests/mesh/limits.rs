//! One agent cannot take all of a gateway or an aggregator.

use std::net::TcpStream;
use std::time::{Duration, Instant};

use wattmesh_node::identity::{Role, certificates};
use wattmesh_node::link::{Channel, Dialer, Hop};
use wattmesh_node::ticket::Pin;
use wattmesh_protocol::fleet::Application;
use wattmesh_protocol::frame::Frame;
use wattmesh_tests::{Mesh, PATIENCE, until, until_equal};

use crate::test_client::identity;

#[test]
fn an_agent_over_its_rate_waits_and_loses_nothing() {
    let mut mesh = Mesh::init();
    let mut meters = mesh.meters(20);
    meters.write(900);
    mesh.gateway.configure("limits = { readings_per_second = 4000, burst = 4000 }");
    let started = Instant::now();
    mesh.start();
    mesh.assert_stores(&meters.written);
    assert!(mesh.gateway.metric("frames_slowed_total") > 0);
    assert!(meters.written.len() as u64 <= 4000 * (started.elapsed().as_secs() + 1));
}

#[test]
fn an_agent_with_too_many_series_is_told_so_and_takes_none_from_another() {
    let mut mesh = Mesh::init();
    let meters = mesh.meters(300);
    let (mut modest, mut few) = mesh.enrol_agent("modest", 10);
    mesh.aggregator.configure("limits.series_per_agent = 10");
    mesh.start();
    mesh.agent.process().wait_for_log("`series_per_agent`");
    let answered =
        || mesh.agent.metric("readings_acknowledged_total") + mesh.agent.dropped("readings", "refused");
    until_equal("an answer for each reading", meters.written.len(), answered);
    assert_eq!(mesh.stored(), mesh.agent.metric("readings_acknowledged_total"));
    assert!((1..=10).contains(&mesh.status()["series"].as_u64().unwrap()));

    modest.start();
    for _ in 0..2 {
        few.write(5);
        until_equal("the other's readings", few.written.len(), || {
            modest.metric("readings_acknowledged_total")
        });
    }
}

#[test]
fn retiring_a_meter_makes_room_for_one_more_even_across_a_crash() {
    let mut mesh = Mesh::init();
    let mut meters = mesh.meters(2);
    mesh.aggregator.configure("limits.series_per_agent = 2");
    mesh.start();
    mesh.assert_stores(&meters.written);
    mesh.run(&["retire", "meter", "flat-0"]);
    mesh.aggregator.kill();
    mesh.aggregator.start();

    meters.write_text("successor,2024-01-02T00:00:00Z,1\n");
    until_equal("the successor's reading", meters.written.len() + 1, || mesh.stored());
    meters.write_text("extra,2024-01-02T00:00:00Z,1\n");
    until_equal("a refusal", 1, || mesh.agent.dropped("readings", "refused"));
}

#[test]
fn an_agents_fifth_connection_ends_its_first() {
    let mut mesh = Mesh::init();
    mesh.gateway.start();
    let dialer = Dialer::new(&identity(&mesh, Role::Agent), Hop::AgentToGateway, true).unwrap();
    actix::System::new().block_on(async {
        let mut connections = Vec::new();
        for count in 0..5 {
            connections.push(dialer.connect(&mesh.gateway.address().try_into().unwrap()).await.unwrap().0);
            // An answer shows that the gateway has counted it.
            let mut alerts =
                Channel::open(&connections[count], &Frame::Findings(Default::default())).await.unwrap();
            alerts.inlet.expect(&Frame::NoBroker).await.unwrap();
        }
        let cause = tokio::time::timeout(PATIENCE, connections[0].closed()).await.unwrap();
        assert!(cause.to_string().contains("too many connections"), "{cause}");
        assert!(connections[1..].iter().all(|connection| connection.close_reason().is_none()));
    });
}

#[test]
fn one_host_gets_only_a_share_of_the_places_for_enrolment() {
    let mut mesh = Mesh::init();
    // With no aggregator, those that have a place keep it.
    mesh.gateway.start();
    let authority = Pin::of(&certificates(&mesh.path("pki/ca.pem")).unwrap()[0]).unwrap();
    let (dialer, address) =
        (Dialer::stranger(authority.trust()).unwrap(), mesh.gateway.address().try_into().unwrap());
    let request =
        Frame::Enrol(Application { name: "annex".into(), secret: [0; 16], key: Default::default() });
    actix::System::new().block_on(async {
        let mut connections = Vec::new();
        for _ in 0..17 {
            let (connection, _) = dialer.connect(&address).await.unwrap();
            _ = Channel::open(&connection, &request).await;
            connections.push(connection);
        }
        let cause = loop {
            match connections.iter().find_map(|connection| connection.close_reason()) {
                Some(cause) => break cause,
                None => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        };
        assert!(cause.to_string().contains("too many devices"), "{cause}");
    });
    assert_eq!(mesh.gateway.dropped("connections", "too_many"), 1);
}

#[test]
fn handshakes_that_never_end_are_bounded_and_hold_up_no_agent() {
    let mut mesh = Mesh::init();
    let mut meters = mesh.meters(2);
    mesh.start();
    mesh.assert_stores(&meters.written);
    let [_, files] = mesh.gateway.process().holdings();
    let stalled: Vec<_> = (0..560).map(|_| TcpStream::connect(mesh.gateway.address()).unwrap()).collect();
    until("the excess to be turned away", || mesh.gateway.dropped("connections", "too_many") >= 560 - 512);
    assert!(mesh.gateway.process().holdings()[1] <= files + 512 + 2);
    meters.write(10);
    mesh.assert_stores(&meters.written);

    drop(stalled);
    mesh.agent.stop();
    meters.write(10);
    mesh.agent.start();
    mesh.assert_stores(&meters.written);
    assert!(mesh.gateway.process().log().lines().count() < 150);
}

//! On loopback, where there is no RDMA.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use quinn::crypto::rustls::QuicClientConfig;
use tokio::io::AsyncReadExt;
use wattmesh_fabric::{Choice, Fabric, Transport};
use wattmesh_node::identity::Role;
use wattmesh_node::metrics::Metrics;

use crate::rig::{Authority, bind, exchange, link, refusal};

const HOST: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

#[tokio::test]
async fn auto_with_no_device_gives_quic_and_says_why() {
    let mesh = Authority::new();
    let [one, two] = ["one", "two"].map(|name| mesh.node(name, HOST, Choice::Auto));
    let (transport, why) = one.offer();
    assert!(transport == Transport::Quic && why.contains("no RDMA"), "{why}");
    let (near, far) = link(&one, &two).await;
    assert_eq!((&*near.peer, &*far.peer, near.transport), ("two", "one", Transport::Quic));
    assert_eq!(near.reason, format!("on one, {why}"));
    exchange(near.stream, far.stream, 10 << 20).await;
}

#[tokio::test]
async fn rdma_with_no_device_is_an_error_that_says_what_is_missing() {
    let (mesh, listen) = (Authority::new(), SocketAddr::new(HOST, 0));
    let identity = mesh.issue(Role::Aggregator, "one", &mesh);
    let bound = Fabric::bind(listen, Choice::Rdma, &identity, true, &Metrics::default()).map(drop);
    for outcome in [bound, Fabric::check(listen, Choice::Rdma)] {
        let error = format!("{:#}", outcome.unwrap_err());
        assert!(error.contains("no RDMA") && error.contains("\"quic\" can"), "{error}");
    }
    Fabric::check(listen, Choice::Auto).unwrap();
}

#[tokio::test]
async fn only_aggregators_of_the_mesh_are_linked() {
    let (mesh, foreign) = (Authority::new(), Authority::new());
    let [one, two] = ["one", "two"].map(|name| mesh.node(name, HOST, Choice::Quic));
    for (identity, cause) in [
        (mesh.issue(Role::Gateway, "gate", &mesh), "not for the aggregator role"),
        (foreign.issue(Role::Aggregator, "other", &mesh), "invalid peer certificate"),
    ] {
        let stranger = bind(&identity, HOST, Choice::Quic);
        let (calling, called) = (refusal(&stranger, &one).await, refusal(&one, &stranger).await);
        assert!(calling.contains(cause), "{calling}");
        assert!(called.contains("invalid peer certificate"), "{called}");
    }
    assert_eq!(&*link(&two, &one).await.1.peer, "two");
}

#[tokio::test]
async fn a_dropped_stream_ends_its_link_and_a_closed_fabric_ends_them_all() {
    let mesh = Authority::new();
    let [one, two] = ["one", "two"].map(|name| mesh.node(name, HOST, Choice::Quic));
    let ((near, mut far), (mut other, _kept)) = (link(&one, &two).await, link(&one, &two).await);
    drop(near);
    assert!(far.stream.read_u8().await.is_err());
    two.close().await;
    assert!(two.accept().await.is_none());
    assert!(other.stream.read_u8().await.is_err());
}

#[tokio::test]
async fn callers_that_never_answer_hold_up_nobody_until_there_are_too_many() {
    let mesh = Authority::new();
    let [one, two] = ["one", "two"].map(|name| mesh.node(name, HOST, Choice::Quic));
    let tls = mesh.issue(Role::Aggregator, "mute", &mesh).client_tls(b"wattmesh-fabric/1").unwrap();
    let mut mute = quinn::Endpoint::client(SocketAddr::new(HOST, 0)).unwrap();
    mute.set_default_client_config(quinn::ClientConfig::new(Arc::new(
        QuicClientConfig::try_from(tls).unwrap(),
    )));
    let call = || mute.connect(two.address(), &Role::Aggregator.domain()).unwrap();
    let mut held = Vec::new();
    for _ in 0..63 {
        held.push(call().await.unwrap());
    }
    link(&one, &two).await;
    held.push(call().await.unwrap());
    let error = refusal(&one, &two).await;
    assert!(error.contains("refused"), "{error}");
}

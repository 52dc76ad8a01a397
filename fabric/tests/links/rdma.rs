//! Over real verbs. It is all one test, because each costs the boot of a guest.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};
use wattmesh_fabric::{Choice, Fabric, Transport};
use wattmesh_node::identity::{IdentityFiles, Role};
use wattmesh_tests::{Mesh, PATIENCE, Signal, SoftRoce, fails, installed, succeeds};

use crate::probe::{complete, listening, probe};
use crate::rig::{Authority, bind, exchange, link, refusal};

/// How often the runtime has gone to sleep.
static NAPS: AtomicUsize = AtomicUsize::new(0);

#[test]
fn links_work_over_real_verbs() {
    let Some(roce) = SoftRoce::enter() else { return };
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().on_thread_park(|| _ = NAPS.fetch_add(1, Ordering::Relaxed));
    let (runtime, mesh) = (runtime.build().unwrap(), Mesh::init());
    macro_rules! run {
        ($($case:expr),*) => {$(
            eprintln!("{}", stringify!($case));
            runtime.block_on(async { timeout(PATIENCE, $case).await }).unwrap();
        )*};
    }
    run!(
        an_idle_link_takes_no_wake_ups(&roce),
        auto_gives_rdma_which_carries_much_both_ways_at_once(&roce),
        a_stalled_reader_holds_back_only_its_writer(&roce),
        auto_falls_back_and_says_why_but_rdma_does_not(&roce),
        only_aggregators_of_the_mesh_are_linked(&roce),
        a_killed_peer_is_noticed_and_its_successor_is_probed(&roce, &mesh),
        async { a_low_limit_on_locked_memory_is_named(&roce, &mesh) },
        a_cut_network_breaks_the_queue_pair_and_a_new_link_works_once_it_is_mended(&roce)
    );
}

fn pair(roce: &SoftRoce, choice: Choice) -> [Fabric; 2] {
    let mesh = Authority::new();
    ["one", "two"].map(|name| mesh.node(name, roce.host, choice))
}

async fn an_idle_link_takes_no_wake_ups(roce: &SoftRoce) {
    let [one, two] = pair(roce, Choice::Rdma);
    let (mut near, mut far) = link(&one, &two).await;
    sleep(Duration::from_millis(200)).await;
    let (naps, packets) = (NAPS.load(Ordering::Relaxed), roce.packets());
    let reads = async { tokio::join!(near.stream.read_u8(), far.stream.read_u8()) };
    timeout(Duration::from_secs(1), reads).await.unwrap_err();
    // A runtime that spins never sleeps. The timer itself may take a few steps.
    let naps = NAPS.load(Ordering::Relaxed) - naps;
    assert!((1..=4).contains(&naps), "{naps} naps");
    assert_eq!(roce.packets(), packets);

    drop(near);
    assert!(far.stream.read_u8().await.is_err());
}

async fn auto_gives_rdma_which_carries_much_both_ways_at_once(roce: &SoftRoce) {
    let ([one, two], packets) = (pair(roce, Choice::Auto), roce.packets());
    assert_eq!(one.offer().0, Transport::Rdma);
    let (near, far) = link(&one, &two).await;
    assert_eq!((&*near.peer, &*far.peer, near.transport), ("two", "one", Transport::Rdma));
    exchange(near.stream, far.stream, 4 << 20).await;
    assert!(roce.packets() - packets > 8 << 10);
}

async fn a_stalled_reader_holds_back_only_its_writer(roce: &SoftRoce) {
    let [one, two] = pair(roce, Choice::Rdma);
    let (mut near, mut far) = link(&one, &two).await;
    let mut written = Vec::new();
    for number in 0..=u8::MAX {
        let block = [number; 10_000];
        let Ok(length) = timeout(Duration::from_millis(500), near.stream.write(&block)).await else { break };
        written.extend_from_slice(&block[..length.unwrap()]);
    }
    assert!((500_000..1_200_000).contains(&written.len()), "{} bytes were taken", written.len());

    far.stream.write_u8(7).await.unwrap();
    assert_eq!(near.stream.read_u8().await.unwrap(), 7);
    let mut read = Vec::new();
    tokio::try_join!(near.stream.shutdown(), far.stream.read_to_end(&mut read)).unwrap();
    assert!(read == written);
    assert_eq!(roce.counter("send_rnr_err"), 0, "a message found no buffer");
}

async fn auto_falls_back_and_says_why_but_rdma_does_not(roce: &SoftRoce) {
    let mesh = Authority::new();
    let [auto, quic, rdma] = [("auto", Choice::Auto), ("quic", Choice::Quic), ("rdma", Choice::Rdma)]
        .map(|(name, choice)| mesh.node(name, roce.host, choice));
    let local = mesh.node("local", Ipv4Addr::LOCALHOST.into(), Choice::Auto);
    for (listener, reason) in [
        (&quic, "on quic, transport is set to \"quic\""),
        (&local, "on local, no RDMA device serves 127.0.0.1"),
    ] {
        let (near, _far) = link(&auto, listener).await;
        assert!(near.transport == Transport::Quic && near.reason.starts_with(reason), "{}", near.reason);
    }
    assert_eq!(link(&auto, &rdma).await.0.transport, Transport::Rdma);
    for (caller, listener, cause) in [(&quic, &rdma, "takes only RDMA"), (&rdma, &quic, "nothing listens")] {
        let error = refusal(caller, listener).await;
        assert!(error.contains(cause), "{error}");
    }

    // It offers RDMA on every address, but no device serves the one that is called.
    let everywhere = mesh.node("everywhere", Ipv4Addr::UNSPECIFIED.into(), Choice::Auto);
    let other = mesh.node("other", Ipv4Addr::UNSPECIFIED.into(), Choice::Auto);
    let call = async |host| {
        let target = SocketAddr::new(host, everywhere.address().port()).to_string().try_into().unwrap();
        other.connect(&target).await.unwrap()
    };
    let near = call(Ipv4Addr::LOCALHOST.into()).await;
    assert!(near.transport == Transport::Quic && near.reason.contains("cannot reach"), "{}", near.reason);
    assert_eq!(everywhere.accept().await.unwrap().reason, near.reason);
    assert_eq!(call(roce.host).await.transport, Transport::Rdma);
}

async fn only_aggregators_of_the_mesh_are_linked(roce: &SoftRoce) {
    let (mesh, foreign) = (Authority::new(), Authority::new());
    let [one, two] = ["one", "two"].map(|name| mesh.node(name, roce.host, Choice::Rdma));
    for identity in
        [mesh.issue(Role::Gateway, "gate", &mesh), foreign.issue(Role::Aggregator, "other", &mesh)]
    {
        let stranger = bind(&identity, roce.host, Choice::Rdma);
        refusal(&stranger, &one).await;
        let error = refusal(&one, &stranger).await;
        assert!(error.contains("invalid peer certificate"), "{error}");
    }
    assert_eq!(&*link(&two, &one).await.1.peer, "two");
}

async fn a_killed_peer_is_noticed_and_its_successor_is_probed(roce: &SoftRoce, mesh: &Mesh) {
    let [ca_file, cert_file, key_file] =
        ["ca.pem", "aggregator.pem", "aggregator.key"].map(|name| mesh.path("pki").join(name));
    let identity = IdentityFiles { ca_file, cert_file, key_file }.load(Role::Aggregator).unwrap();
    let (fabric, target) = (bind(&identity, roce.host, Choice::Rdma), format!("{}:7410", roce.host));
    let address = target.clone().try_into().unwrap();
    // The second round is the recovery from the first.
    for _ in 0..2 {
        let mut peer = listening(mesh, &target, "rdma");
        let mut stream = fabric.connect(&address).await.unwrap().stream;
        stream.read_u8().await.unwrap();
        peer.signal(Signal::KILL);
        let error = stream.read_to_end(&mut Vec::new()).await.unwrap_err();
        assert!(error.to_string().contains("the peer closed"), "{error}");
        assert!(stream.write_u8(0).await.and(stream.flush().await).is_err());
    }
    let packets = roce.packets();
    complete(mesh, listening(mesh, &target, "rdma"), &target, "rdma");
    assert!(roce.packets() - packets > 16 << 10);
}

fn a_low_limit_on_locked_memory_is_named(roce: &SoftRoce, mesh: &Mesh) {
    let probe = probe(mesh, "--listen", &format!("{}:7410", roce.host), "rdma");
    let mut limited = Command::new("setpriv");
    limited.args(["--bounding-set=-ipc_lock", "prlimit", "--memlock=65536"]);
    let log = fails(limited.arg(probe.get_program()).args(probe.get_args()));
    assert!(log.contains("LimitMEMLOCK="), "{log}");
}

async fn a_cut_network_breaks_the_queue_pair_and_a_new_link_works_once_it_is_mended(roce: &SoftRoce) {
    let [one, two] = pair(roce, Choice::Rdma);
    let (mut near, far) = link(&one, &two).await;
    let change = |verb| {
        let address = format!("{}/24", roce.host);
        succeeds(installed("ip").unwrap().args(["address", verb, &address, "dev", "roce0"]));
    };
    change("delete");
    near.stream.write_u8(0).await.unwrap();
    let error = near.stream.read_u8().await.unwrap_err();
    assert!(error.to_string().contains("queue pair broke"), "{error}");
    // Neither end can tell the other, and neither may wait for that.
    drop((near, far));
    change("add");
    let (near, far) = link(&one, &two).await;
    exchange(near.stream, far.stream, 1000).await;
}

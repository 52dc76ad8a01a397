//! An authority, its nodes, and what any link must do.

use std::fs;
use std::net::{IpAddr, SocketAddr};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use wattmesh_fabric::{Choice, Fabric, Link, Stream};
use wattmesh_node::identity::{Identity, IdentityFiles, Role};
use wattmesh_node::link::Address;
use wattmesh_node::metrics::Metrics;

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new() -> Authority {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(rcgen::DnType::CommonName, "authority");
        Authority(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn issue(&self, role: Role, name: &str, trusting: &Authority) -> Identity {
        let (folder, key) = (TempDir::new().unwrap(), KeyPair::generate().unwrap());
        let params = CertificateParams::new([format!("{name}.{}", role.domain()), role.domain()]).unwrap();
        let write = |name, pem: String| {
            fs::write(folder.path().join(name), pem).unwrap();
            folder.path().join(name)
        };
        let files = IdentityFiles {
            ca_file: write("ca", trusting.0.pem()),
            cert_file: write("cert", params.signed_by(&key, &self.0).unwrap().pem()),
            key_file: write("key", key.serialize_pem()),
        };
        files.load(role).unwrap()
    }

    pub fn node(&self, name: &str, host: IpAddr, choice: Choice) -> Fabric {
        bind(&self.issue(Role::Aggregator, name, self), host, choice)
    }
}

pub fn bind(identity: &Identity, host: IpAddr, choice: Choice) -> Fabric {
    Fabric::bind(SocketAddr::new(host, 0), choice, identity, true, &Metrics::default()).unwrap()
}

pub fn address(fabric: &Fabric) -> Address {
    fabric.address().to_string().try_into().unwrap()
}

/// The caller's end, then the listener's.
pub async fn link(caller: &Fabric, listener: &Fabric) -> (Link, Link) {
    // In a task, which shows that the future is `Send`.
    let (caller, address) = (caller.clone(), address(listener));
    let near = tokio::spawn(async move { caller.connect(&address).await }).await.unwrap().unwrap();
    let far = listener.accept().await.unwrap();
    assert_eq!((near.transport, &near.reason), (far.transport, &far.reason));
    (near, far)
}

pub async fn refusal(caller: &Fabric, listener: &Fabric) -> String {
    format!("{:#}", caller.connect(&address(listener)).await.err().expect("the link was made"))
}

/// Each end writes while it reads, shuts down, and is dropped as soon as it is done.
pub async fn exchange(near: Stream, far: Stream, length: usize) {
    let text = |period: u8| (0..period).collect::<Vec<_>>().repeat(length / usize::from(period));
    let end = async |stream: Stream, sent: Vec<u8>, expected: Vec<u8>| {
        let ((mut from, mut to), mut received) = (tokio::io::split(stream), Vec::new());
        let write = async { to.write_all(&sent).await.and(to.shutdown().await) };
        tokio::try_join!(write, from.read_to_end(&mut received)).unwrap();
        assert!(received == expected, "{} of {} bytes came, or other ones", received.len(), expected.len());
    };
    tokio::join!(end(near, text(251), text(241)), end(far, text(241), text(251)));
}

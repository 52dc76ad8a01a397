//! Who a node is: a role and a name, both in a certificate from the mesh's authority.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use rustls::client::{ClientConfig, WantsClientCert};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::{ClientCertVerifierBuilder, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;
use rustls::time_provider::TimeProvider;
use rustls::{ConfigBuilder, RootCertStore, ServerConfig};
use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Millis, SECOND};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Role {
    Agent,
    Gateway,
    Aggregator,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Credential {
    pub name: Arc<str>,
    /// As X.509's `SubjectPublicKeyInfo`.
    pub key: Bytes,
    pub expires: Millis,
    /// The certificate, and its issuer's if that is not the authority.
    pub chain: Vec<Bytes>,
}

impl Role {
    /// A certificate names its holder as `NAME.<domain>`. A server's also has the bare domain, which
    /// is what clients ask for, so addresses can change without new certificates.
    pub fn domain(self) -> String {
        format!("{self}.wattmesh")
    }

    /// What the first certificate says, if it is for this role.
    pub fn credential_in(self, chain: &[CertificateDer<'_>]) -> Result<Credential> {
        let suffix = format!(".{}", self.domain());
        let certificate = webpki::EndEntityCert::try_from(chain.first().context("no certificate")?)?;
        let name = certificate.valid_dns_names().find_map(|name| name.strip_suffix(&suffix));
        let name = name.with_context(|| format!("the certificate is not for the {self} role"))?;
        check_name(name)?;
        // webpki tells the end date only in this error.
        let (never, usage) = (UnixTime::since_unix_epoch(Duration::MAX), webpki::KeyUsage::client_auth());
        let Err(webpki::Error::CertExpired { not_after, .. }) =
            certificate.verify_for_usage(&[], &[], &[], never, usage, None, None)
        else {
            bail!("the certificate has no end date")
        };
        let key = certificate.subject_public_key_info().to_vec().into();
        let chain = chain.iter().take(2).map(|der| der.to_vec().into()).collect();
        Ok(Credential { name: name.into(), key, chain, expires: not_after.as_secs() as Millis * SECOND })
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Role::Agent => "agent",
            Role::Gateway => "gateway",
            Role::Aggregator => "aggregator",
        })
    }
}

pub fn check_name(name: &str) -> Result<()> {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    ensure!(
        (1..=63).contains(&name.len()) && name.chars().all(allowed) && name.trim_matches('-') == name,
        "{name:?} is not a fit name: use up to 63 lower-case letters, digits and inner hyphens"
    );
    Ok(())
}

/// The `[identity]` table.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct IdentityFiles {
    pub ca_file: PathBuf,
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
}

pub struct Identity {
    pub name: Arc<str>,
    pub expires: Millis,
    pub(crate) authority: Arc<RootCertStore>,
    pub(crate) chain: Vec<CertificateDer<'static>>,
    pub(crate) key: PrivateKeyDer<'static>,
}

impl Identity {
    pub fn new(
        role: Role,
        authority: Arc<RootCertStore>,
        chain: Vec<CertificateDer<'static>>,
        key: PrivateKeyDer<'static>,
    ) -> Result<Identity> {
        CertifiedKey::from_der(chain.clone(), key.clone_key(), &crypto())?;
        let Credential { name, expires, .. } = role.credential_in(&chain)?;
        Ok(Identity { name, expires, authority, chain, key })
    }

    /// The same agent with another certificate, which must be as good as the one that it has.
    pub fn renewed(&self, chain: Vec<CertificateDer<'static>>) -> Result<Identity> {
        let renewed = Identity::new(Role::Agent, self.authority.clone(), chain, self.key.clone_key())?;
        ensure!(renewed.name == self.name, "it is for agent {}", renewed.name);
        renewed.check_issuer().map(|()| renewed)
    }

    /// Whether its certificate comes from the authority that it trusts.
    pub fn check_issuer(&self) -> Result<()> {
        self.verify(&self.chain)
    }

    /// Checks another node's certificates, but not their dates.
    pub fn recognise(&self, role: Role, chain: &[Bytes]) -> Result<Credential> {
        let chain: Vec<_> = chain.iter().map(|der| CertificateDer::from(&**der)).collect();
        role.credential_in(&chain).and_then(|credential| self.verify(&chain).map(|()| credential))
    }

    fn verify(&self, chain: &[CertificateDer<'_>]) -> Result<()> {
        Ok(self.clients().build()?.verify_client_cert(&chain[0], &chain[1..], LONG_AGO).map(drop)?)
    }

    /// TLS 1.3 that shows this identity, and trusts only the mesh's authority.
    pub fn client_tls(&self, protocol: &[u8]) -> Result<ClientConfig> {
        let tls = trusting(self.authority.clone())?;
        Ok(speaking(protocol, tls.with_client_auth_cert(self.chain.clone(), self.key.clone_key())?))
    }

    /// The same for a server. It admits every role, so check the client's with [`Role::credential_in`].
    pub fn server_tls(&self, protocol: &[u8]) -> Result<ServerConfig> {
        self.serve(protocol, self.clients())
    }

    /// A gateway's also admits devices that have no certificate yet, and leaves dates to the aggregator.
    pub(crate) fn gateway_tls(&self, protocol: &[u8]) -> Result<ServerConfig> {
        let mut tls = self.serve(protocol, self.clients().allow_unauthenticated())?;
        tls.time_provider = Arc::new(NoClock);
        Ok(tls)
    }

    fn clients(&self) -> ClientCertVerifierBuilder {
        WebPkiClientVerifier::builder_with_provider(self.authority.clone(), crypto())
    }

    fn serve(&self, protocol: &[u8], clients: ClientCertVerifierBuilder) -> Result<ServerConfig> {
        let mut tls = ServerConfig::builder_with_provider(crypto())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(clients.build()?)
            .with_single_cert(self.chain.clone(), self.key.clone_key())?;
        tls.alpn_protocols = vec![protocol.to_vec()];
        tls.send_tls13_tickets = 0;
        Ok(tls)
    }
}

/// For a device that knows only the authority.
pub(crate) fn stranger_tls(authority: Arc<RootCertStore>, protocol: &[u8]) -> Result<ClientConfig> {
    Ok(speaking(protocol, trusting(authority)?.with_no_client_auth()))
}

fn trusting(authority: Arc<RootCertStore>) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>> {
    let builder = ClientConfig::builder_with_provider(crypto());
    Ok(builder.with_protocol_versions(&[&rustls::version::TLS13])?.with_root_certificates(authority))
}

fn speaking(protocol: &[u8], mut tls: ClientConfig) -> ClientConfig {
    tls.alpn_protocols = vec![protocol.to_vec()];
    tls.resumption = rustls::client::Resumption::disabled();
    tls
}

/// 2020, when every certificate of a mesh was valid: they all begin in 1970.
const LONG_AGO: UnixTime = UnixTime::since_unix_epoch(Duration::from_secs(1_577_836_800));

/// Agents and gateways may have any date, which must not lock them out. Only aggregators judge by theirs.
#[derive(Debug)]
pub(crate) struct NoClock;

impl TimeProvider for NoClock {
    fn current_time(&self) -> Option<UnixTime> {
        Some(LONG_AGO)
    }
}

impl IdentityFiles {
    pub fn load(&self, role: Role) -> Result<Identity> {
        let (chain, key) = (certificates(&self.cert_file)?, private_key(&self.key_file)?);
        Identity::new(role, Arc::new(authorities(&self.ca_file)?), chain, key).map_err(|error| {
            let (key, certificate) = (self.key_file.display(), self.cert_file.display());
            let is_mismatch = error.is::<rustls::Error>();
            error.context(if is_mismatch {
                format!("{key} is not the key of {certificate}")
            } else {
                certificate.to_string()
            })
        })
    }
}

/// Named everywhere, because rustls panics if it has to choose between two providers.
#[allow(
    deprecated,
    reason = "the post-quantum provider would cost the agent megabytes, and each handshake kilobytes"
)]
pub fn crypto() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let certificates: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read a certificate from {}", path.display()))?;
    ensure!(!certificates.is_empty(), "{} holds no certificate", path.display());
    Ok(certificates)
}

pub fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_file(path).with_context(|| format!("cannot read a key from {}", path.display()))
}

/// For a server outside the mesh, which is trusted by this authority or else by the system's.
pub fn outside_tls(ca_file: Option<&Path>) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>> {
    let mut roots = RootCertStore::empty();
    match ca_file {
        Some(path) => roots = authorities(path)?,
        None => _ = roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs),
    }
    let builder = ClientConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions()?;
    Ok(builder.with_root_certificates(roots))
}

/// For a server whose clients are outside the mesh, and have no certificate.
pub fn public_server_tls(cert_file: &Path, key_file: &Path) -> Result<ServerConfig> {
    let builder = ServerConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions()?;
    Ok(builder.with_no_client_auth().with_single_cert(certificates(cert_file)?, private_key(key_file)?)?)
}

pub(crate) fn authorities(path: &Path) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(path)? {
        roots.add(certificate).with_context(|| format!("{} is not an authority", path.display()))?;
    }
    Ok(roots)
}

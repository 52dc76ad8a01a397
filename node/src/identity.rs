//! Who a node is: a role and a name, both in a certificate from the mesh's authority.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::client::{ClientConfig, WantsClientCert};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ConfigBuilder, RootCertStore, ServerConfig};
use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Agent,
    Gateway,
    Aggregator,
}

impl Role {
    /// A certificate names its holder as `NAME.<domain>`. A server's also has the bare domain, which
    /// is what clients ask for, so addresses can change without new certificates.
    pub fn domain(self) -> String {
        format!("{self}.wattmesh")
    }

    /// The holder's name, if the certificate is for this role.
    pub fn name_in(self, certificate: &CertificateDer<'_>) -> Result<Arc<str>> {
        let suffix = format!(".{}", self.domain());
        let certificate = webpki::EndEntityCert::try_from(certificate)?;
        let name = certificate.valid_dns_names().find_map(|name| name.strip_suffix(&suffix));
        name.map(Arc::from).with_context(|| format!("the certificate is not for the {self} role"))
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
        "{name:?} is not a node name: use up to 63 lower-case letters, digits and inner hyphens"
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
    pub(crate) authority: Arc<RootCertStore>,
    pub(crate) chain: Vec<CertificateDer<'static>>,
    pub(crate) key: PrivateKeyDer<'static>,
}

impl Identity {
    /// TLS 1.3 that shows this identity, and trusts only the mesh's authority.
    pub fn client_tls(&self, protocol: &[u8]) -> Result<ClientConfig> {
        let mut tls = ClientConfig::builder_with_provider(crypto())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_root_certificates(self.authority.clone())
            .with_client_auth_cert(self.chain.clone(), self.key.clone_key())?;
        tls.alpn_protocols = vec![protocol.to_vec()];
        tls.resumption = rustls::client::Resumption::disabled();
        Ok(tls)
    }

    /// The same for a server. It admits every role, so check the client's with [`Role::name_in`].
    pub fn server_tls(&self, protocol: &[u8]) -> Result<ServerConfig> {
        let verifier =
            WebPkiClientVerifier::builder_with_provider(self.authority.clone(), crypto()).build()?;
        let mut tls = ServerConfig::builder_with_provider(crypto())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(verifier)
            .with_single_cert(self.chain.clone(), self.key.clone_key())?;
        tls.alpn_protocols = vec![protocol.to_vec()];
        tls.send_tls13_tickets = 0;
        Ok(tls)
    }
}

impl IdentityFiles {
    pub fn load(&self, role: Role) -> Result<Identity> {
        let (chain, key) = (certificates(&self.cert_file)?, private_key(&self.key_file)?);
        rustls::sign::CertifiedKey::from_der(chain.clone(), key.clone_key(), &crypto()).with_context(
            || format!("{} is not the key of {}", self.key_file.display(), self.cert_file.display()),
        )?;
        let name = role.name_in(&chain[0]).with_context(|| self.cert_file.display().to_string())?;
        Ok(Identity { name, authority: Arc::new(authorities(&self.ca_file)?), chain, key })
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

pub(crate) fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let certificates: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read a certificate from {}", path.display()))?;
    ensure!(!certificates.is_empty(), "{} holds no certificate", path.display());
    Ok(certificates)
}

pub(crate) fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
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

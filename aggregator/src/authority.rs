//! Signs the mesh's certificates.
//!
//! The authority signs for every role, and no daemon has its key. Each aggregator has an issuer below it,
//! which can sign only for agents.

use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use rcgen::{
    BasicConstraints, Certificate, CertificateParams, DnType, ExtendedKeyUsagePurpose, GeneralSubtree, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, NameConstraints, PublicKeyData, SignatureAlgorithm,
};
use wattmesh_node::identity::Role;
use wattmesh_node::{clock, config, random};
use wattmesh_protocol::{DAY, Millis};
use xxhash_rust::xxh3::xxh3_64;

const YEAR: Millis = 365 * DAY;
/// Of what only the authority can sign again.
const LIFETIME: Millis = 20 * YEAR;

/// The authority, or an issuer.
pub struct Signer(Issuer<'static, KeyPair>);

/// A new key and its certificate, in PEM.
pub struct Pair {
    pub certificate: String,
    pub key: String,
}

impl Signer {
    pub fn create() -> Result<(Signer, Pair)> {
        let key = new_key()?;
        let params = signing(&key, 1)?;
        let pair = Pair { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() };
        Ok((Signer(Issuer::new(params, key)), pair))
    }

    pub fn load(key_file: &Path) -> Result<Signer> {
        let key =
            KeyPair::from_pem(&config::read(key_file)?).with_context(|| key_file.display().to_string())?;
        Ok(Signer(Issuer::new(signing(&key, 0)?, key)))
    }

    pub fn issuer(&self) -> Result<Pair> {
        let key = new_key()?;
        let mut params = signing(&key, 0)?;
        let permitted_subtrees = vec![GeneralSubtree::DnsName(Role::Agent.domain())];
        params.name_constraints = Some(NameConstraints { permitted_subtrees, excluded_subtrees: Vec::new() });
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        self.pair(params, key)
    }

    pub fn node(&self, role: Role, name: &str) -> Result<Pair> {
        self.pair(node(role, name, clock::wall() + LIFETIME)?, new_key()?)
    }

    /// For a key that stays on its device, given as a `SubjectPublicKeyInfo`.
    pub(crate) fn agent(&self, name: &str, key: &[u8], expires: Millis) -> Result<Certificate> {
        let point =
            key.last_chunk().map(|point| P256(*point)).filter(|point| point.subject_public_key_info() == key);
        Ok(node(Role::Agent, name, expires)?
            .signed_by(&point.context("the key is not one of P-256")?, &self.0)?)
    }

    /// For a server that browsers visit. It has no role, so it opens no link of the mesh.
    pub fn website(&self, hosts: Vec<String>) -> Result<Pair> {
        // Apple's systems refuse one that lasts over 825 days.
        let mut params = params("wattmesh console", hosts, clock::wall() + 820 * DAY)?;
        params.not_before = moment(clock::wall() - DAY).into();
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        self.pair(params, new_key()?)
    }

    fn pair(&self, params: CertificateParams, key: KeyPair) -> Result<Pair> {
        Ok(Pair { certificate: params.signed_by(&key, &self.0)?.pem(), key: key.serialize_pem() })
    }
}

/// The default is P-384, whose handshakes cost a gateway several times as much.
pub(crate) fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

struct P256([u8; 65]);

impl PublicKeyData for P256 {
    fn der_bytes(&self) -> &[u8] {
        &self.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &rcgen::PKCS_ECDSA_P256_SHA256
    }
}

/// A signer's name follows from its key, so signing never has to parse its certificate.
fn signing(key: &KeyPair, signers_below: u8) -> Result<CertificateParams> {
    let name = format!("wattmesh {:08x}", xxh3_64(key.public_key_raw()) as u32);
    let mut params = params(&name, Vec::new(), clock::wall() + LIFETIME + 10 * YEAR)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(signers_below));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(params)
}

fn node(role: Role, name: &str, expires: Millis) -> Result<CertificateParams> {
    let (mut names, mut uses) =
        (vec![format!("{name}.{}", role.domain())], vec![ExtendedKeyUsagePurpose::ClientAuth]);
    if role != Role::Agent {
        names.push(role.domain());
        uses.push(ExtendedKeyUsagePurpose::ServerAuth);
    }
    let mut params = params(name, names, expires)?;
    params.extended_key_usages = uses;
    Ok(params)
}

/// Valid since 1970, which is when a device without a clock thinks it is.
fn params(common_name: &str, names: Vec<String>, expires: Millis) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.serial_number = Some(random().into());
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.not_before = rcgen::date_time_ymd(1970, 1, 1);
    params.not_after = moment(expires).into();
    Ok(params)
}

fn moment(time: Millis) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(time.unsigned_abs())
}

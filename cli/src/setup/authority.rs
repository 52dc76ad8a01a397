//! The mesh's certificate authority.

use std::time::Duration;

use anyhow::{Context, Result};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use wattmesh_node::identity::Role;

use super::folder::{Folder, hex};
use crate::settings::Settings;

const DAY: Duration = Duration::from_hours(24);

pub struct Authority {
    certificate: String,
    key: KeyPair,
}

impl Authority {
    pub fn create() -> Result<Authority> {
        let key = KeyPair::generate()?;
        Ok(Authority { certificate: Authority::params(&key)?.self_signed(&key)?.pem(), key })
    }

    pub fn load(settings: &Settings) -> Result<Authority> {
        let files = settings.authority.as_ref().context("the settings have no [authority]")?;
        let read = |path| std::fs::read_to_string(path).with_context(|| format!("cannot read {path:?}"));
        let key = KeyPair::from_pem(&read(&files.key_file)?)
            .with_context(|| files.key_file.display().to_string())?;
        Ok(Authority { certificate: read(&files.ca_file)?, key })
    }

    /// They follow from the key, so signing never has to parse the certificate.
    fn params(key: &KeyPair) -> Result<CertificateParams> {
        let mut params =
            params(&format!("wattmesh authority {}", hex(&key.public_key_raw()[1..5])), Vec::new(), 30)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Ok(params)
    }

    pub fn add_certificate(&self, folder: &mut Folder) {
        folder.add_public("pki/ca.pem", self.certificate.clone());
    }

    pub fn add_key(&self, folder: &mut Folder) {
        folder.add_secret("pki/ca.key", self.key.serialize_pem());
    }

    /// Adds a new key and its certificate, under the file names that the role's example has.
    pub fn issue(&self, role: Role, name: &str, folder: &mut Folder) -> Result<()> {
        let (mut names, mut uses) =
            (vec![format!("{name}.{}", role.domain())], vec![ExtendedKeyUsagePurpose::ClientAuth]);
        if role != Role::Agent {
            names.push(role.domain());
            uses.push(ExtendedKeyUsagePurpose::ServerAuth);
        }
        let mut params = params(name, names, 20)?;
        params.extended_key_usages = uses;
        self.sign(params, &format!("pki/{role}"), folder)
    }

    /// The same for a server that browsers visit. It has no role, so it opens no link of the mesh.
    pub fn certify(&self, hosts: Vec<String>, folder: &mut Folder) -> Result<()> {
        let mut params = params("wattmesh console", hosts, 0)?;
        // Apple's systems refuse one that lasts over 825 days.
        let now = std::time::SystemTime::now();
        (params.not_before, params.not_after) = ((now - DAY).into(), (now + 820 * DAY).into());
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        self.sign(params, "api", folder)
    }

    fn sign(&self, mut params: CertificateParams, stem: &str, folder: &mut Folder) -> Result<()> {
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        let key = KeyPair::generate()?;
        let certificate = params.signed_by(&key, &Issuer::new(Authority::params(&self.key)?, &self.key))?;
        folder.add_public(&format!("{stem}.pem"), certificate.pem());
        folder.add_secret(&format!("{stem}.key"), key.serialize_pem());
        Ok(())
    }
}

/// Valid since 1970, which is when a device without a clock thinks it is.
fn params(common_name: &str, names: Vec<String>, years: i32) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = rcgen::date_time_ymd(1970, 1, 1);
    params.not_after = rcgen::date_time_ymd(
        i32::from(jiff::tz::Offset::UTC.to_datetime(jiff::Timestamp::now()).year()) + years,
        12,
        31,
    );
    Ok(params)
}

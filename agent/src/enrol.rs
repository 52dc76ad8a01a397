//! `wattmesh-agent enrol`: trades a token for a certificate, and writes the settings if there are none.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use lexopt::Arg::{Long, Short, Value};
use lexopt::ValueExt;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair};
use rustls::pki_types::PrivateKeyDer;
use serde_json::Value as Json;
use wattmesh_node::identity::{self, Identity, IdentityFiles, Role};
use wattmesh_node::link::{self, Address, Channel, Dialer};
use wattmesh_node::ticket::{Pin, Ticket};
use wattmesh_node::{config, daemon};
use wattmesh_protocol::fleet::Application;
use wattmesh_protocol::frame::{Frame, FrameError};

use crate::{Agent, Config};

pub const USAGE: &str = "wattmesh-agent enrol TOKEN [--config FILE]";
const EXAMPLE: &str = include_str!("../../configs/agent.toml");

pub fn main(arguments: impl Iterator<Item = OsString>) -> ExitCode {
    let (token, path) = parse(arguments).unwrap_or_else(|error| daemon::misused(error, USAGE));
    daemon::prepare_process("warn");
    daemon::conclude(token.parse().and_then(|ticket| actix::System::new().block_on(enrol(&ticket, &path))))
}

fn parse(arguments: impl Iterator<Item = OsString>) -> Result<(String, PathBuf), lexopt::Error> {
    let (mut parser, mut token, mut path) =
        (lexopt::Parser::from_args(arguments), None, daemon::usual_settings::<Agent>());
    while let Some(argument) = parser.next()? {
        match argument {
            Long("config") => path = parser.value()?.into(),
            Short('h') | Long("help") => {
                println!(
                    "Gets a certificate and settings with a token from `wattmesh enrol`\n\nUsage: {USAGE}"
                );
                std::process::exit(0)
            }
            Value(text) if token.is_none() => token = Some(text.string()?),
            _ => return Err(argument.unexpected()),
        }
    }
    Ok((token.ok_or("a token is required; `wattmesh enrol` makes one")?, path))
}

async fn enrol(ticket: &Ticket, path: &Path) -> Result<()> {
    let present = path.exists().then(|| config::load::<Config>(path)).transpose()?;
    let named = present.as_ref().and_then(|config| config.identity.clone());
    let [ca_file, cert_file, key_file] =
        ["ca.pem", "agent.pem", "agent.key"].map(|name| path.with_file_name("pki").join(name));
    let files = named.clone().unwrap_or(IdentityFiles { ca_file, cert_file, key_file });

    // It comes first and takes its place last. Whatever fails between, the token works again with the same key.
    let new_key = files.key_file.with_extension("key.new");
    if !new_key.exists() {
        let key = EcdsaKeyPair::generate_pkcs8(&ECDSA_P256_SHA256_ASN1_SIGNING, &SystemRandom::new());
        let key = key.map_err(|_| anyhow!("there is no randomness"))?;
        write(&new_key, 0o600, &pem("PRIVATE KEY", key.as_ref()))?;
    }
    let key = identity::private_key(&new_key)?;
    let [own, issuer, authority] = apply(ticket, &key).await?;
    let chain = vec![own.to_vec().into(), issuer.to_vec().into()];
    Identity::new(Role::Agent, ticket.authority.trust(), chain, key)?.check_issuer()?;
    ensure!(Pin::of(&authority.to_vec().into())? == ticket.authority, "the gateway named another authority");
    write(&files.ca_file, 0o644, &pem("CERTIFICATE", &authority))?;
    write(&files.cert_file, 0o644, &(pem("CERTIFICATE", &own) + &pem("CERTIFICATE", &issuer)))?;
    if present.is_none() {
        write(path, 0o644, &settings(ticket, path))?;
    }
    replace(&new_key, &files.key_file)?;

    let (name, path) = (&ticket.name, path.display());
    match (present, named) {
        (None, _) => println!(
            "Enrolled as {name}. Add a [[source]] to {path}, then run:\n\n  systemctl enable --now wattmesh-agent"
        ),
        (_, Some(_)) => println!(
            "Enrolled as {name}. {path} and the spool are as they were. Now run:\n\n  systemctl restart wattmesh-agent"
        ),
        (_, None) => println!(
            "Enrolled as {name}. In {path}, remove any `name` and put these lines at the top. Then restart the agent.\n\n\
             gateways = {}\nidentity = {{ ca_file = \"pki/ca.pem\", cert_file = \"pki/agent.pem\", key_file = \"pki/agent.key\" }}\n{}",
            Json::from(ticket.gateways.clone()),
            labels(ticket).map_or(String::new(), |labels| format!("fleet.{labels}")),
        ),
    }
    Ok(())
}

/// Only the public half of the key is sent, and only to a gateway of the pinned authority.
async fn apply(ticket: &Ticket, key: &PrivateKeyDer<'static>) -> Result<[Bytes; 3]> {
    let signer = identity::crypto().key_provider.load_private_key(key.clone_key())?;
    let key = signer.public_key().context("the key has no public half")?.to_vec().into();
    let request = Frame::Enrol(Application { name: ticket.name.clone(), secret: ticket.secret, key });
    let (dialer, mut failures) = (Dialer::stranger(ticket.authority.trust())?, Vec::new());
    for gateway in &ticket.gateways {
        let ask = async {
            let (connection, _) =
                dialer.connect(&Address::try_from(gateway.clone()).map_err(anyhow::Error::msg)?).await?;
            let answer = async { Channel::open(&connection, &request).await?.inlet.receive().await }.await;
            let answer = answer.map_err(|error| connection.close_reason().map_or(error, Into::into));
            link::close(&connection, "answered");
            // Lets that leave, which frees the gateway's place for the next device.
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
            answer
        };
        match ask.await {
            Ok(Frame::Certificate(chain)) => return Ok(chain),
            Ok(Frame::Refused(reason)) => bail!("the mesh refused: {reason}"),
            Ok(_) => bail!(FrameError::OutOfTurn),
            Err(error) => failures.push(format!("{gateway}: {error:#}")),
        }
    }
    bail!("no gateway gave an answer, and the token can be tried again; {}", failures.join("; "))
}

/// JSON's strings are TOML's too.
fn labels(ticket: &Ticket) -> Option<String> {
    let pair =
        |(name, value): (&String, &String)| format!(" {} = {}", Json::from(&**name), Json::from(&**value));
    Some(format!("labels = {{{} }}", ticket.labels.as_ref()?.iter().map(pair).collect::<Vec<_>>().join(",")))
}

fn settings(ticket: &Ticket, path: &Path) -> String {
    let is_packaged = path == daemon::usual_settings::<Agent>();
    let fill = |line: &str| match line.split_once(" = ").map_or(line, |(key, _)| key) {
        "state_dir" if is_packaged => "state_dir = \"/var/lib/wattmesh/agent\"\n".into(),
        "gateways" => format!("gateways = {}\n", Json::from(ticket.gateways.clone())),
        "# [fleet]" if ticket.labels.is_some() => "[fleet]\n".into(),
        "# labels" => labels(ticket).unwrap_or(line.into()) + "\n",
        _ => format!("{line}\n"),
    };
    EXAMPLE.lines().map(fill).collect()
}

fn pem(label: &str, der: &[u8]) -> String {
    let lines: Vec<_> = der.chunks(48).map(|line| BASE64_STANDARD.encode(line)).collect();
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", lines.join("\n"))
}

/// Whole or not at all.
fn write(path: &Path, mode: u32, text: &str) -> Result<()> {
    let draft = path.with_added_extension("part");
    let write = || {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        let mut file = File::options().write(true).create(true).truncate(true).mode(mode).open(&draft)?;
        file.write_all(text.as_bytes()).and_then(|()| file.sync_all())
    };
    write().with_context(|| format!("cannot write {}", path.display()))?;
    replace(&draft, path)
}

fn replace(new: &Path, old: &Path) -> Result<()> {
    let renamed = fs::rename(new, old)
        .and_then(|()| File::open(std::path::absolute(old)?.with_file_name(""))?.sync_all());
    renamed.with_context(|| format!("cannot write {}", old.display()))
}

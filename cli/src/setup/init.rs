//! `wattmesh init`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use toml_edit::{ArrayOfTables, DocumentMut, Table, value};
use wattmesh_aggregator::authority::Signer;
use wattmesh_node::identity::Role;
use wattmesh_node::mqtt::BrokerUrl;

use super::folder::{Folder, hex};
use super::{absolute, example, issue, list, place_state};
use crate::hints::HintFlags;

#[derive(clap::Args)]
pub struct Init {
    /// Where to write; nothing there is overwritten
    pub dir: PathBuf,
    /// The first of ten ports on loopback
    #[arg(long, value_name = "N", default_value_t = 7400, value_parser = clap::value_parser!(u16).range(1..=65526))]
    pub port: u16,
    /// The broker that alerts go to, such as mqtt://localhost:1883 or mqtts://user:password@host
    #[arg(long, value_name = "URL")]
    pub mqtt: Option<BrokerUrl>,
    /// A file or a quoted glob for the agent to read from its start and then tail; may be repeated
    #[arg(long, value_name = "FILE")]
    pub follow: Vec<PathBuf>,
    /// Where the daemons keep their state [default: DIR/state]
    #[arg(long, value_name = "DIR")]
    pub state: Option<PathBuf>,
    #[command(flatten)]
    pub hints: HintFlags,
}

impl Init {
    pub fn run(self) -> Result<()> {
        self.write()?;
        let dir = self.dir.display();
        println!("Wrote a certificate authority and settings to {dir}. Start the mesh with:\n");
        for role in [Role::Aggregator, Role::Gateway, Role::Agent] {
            println!("  wattmesh-{role} --config {dir}/{role}.toml");
        }
        println!("\nThen ask it how it is doing:\n\n  wattmesh --config {dir}/cli.toml status");
        if self.follow.is_empty() {
            println!("\nThe agent has nothing to read yet: add a [[source]] to {dir}/agent.toml.");
        }
        Ok(())
    }

    pub fn write(&self) -> Result<()> {
        self.hints.parse()?;
        let ((authority, pair), mut folder) = (Signer::create()?, Folder::default());
        folder.add_pair("pki/ca", pair);
        folder.add_secret("pki/api.token", hex(&rand::random::<[u8; 32]>()) + "\n");
        if let Some(password) = self.mqtt.as_ref().and_then(|url| url.password.as_ref()) {
            folder.add_secret("pki/mqtt.password", format!("{password}\n"));
        }
        for role in [Role::Agent, Role::Gateway, Role::Aggregator] {
            issue(&authority, role, &role.to_string(), &mut folder)?;
            folder.add_public(&format!("{role}.toml"), self.settings(role)?.to_string());
        }
        let mut cli: DocumentMut = include_str!("../../../configs/cli.toml").parse()?;
        cli["api"] = value(self.address(2));
        folder.add_public("cli.toml", cli.to_string());
        folder.write(&self.dir)
    }

    fn address(&self, offset: u16) -> String {
        format!("127.0.0.1:{}", self.port + offset)
    }

    fn settings(&self, role: Role) -> Result<DocumentMut> {
        let mut settings = example(role);
        match role {
            Role::Agent => {
                settings["gateways"] = list([self.address(0)]);
                settings["metrics"] = value(self.address(3));
                let sources = self.follow.iter().map(|path| self.source(path));
                settings["source"] = sources.collect::<Result<ArrayOfTables>>()?.into();
            }
            Role::Gateway => {
                settings["listen"] = value(self.address(0));
                settings["aggregators"] = list([self.address(1)]);
                settings["metrics"] = value(self.address(4));
            }
            Role::Aggregator => {
                settings["listen"] = value(self.address(1));
                settings["api"]["listen"] = value(self.address(2));
                settings["metrics"] = value(self.address(5));
            }
        }
        place_state(&mut settings, role, self.state.as_deref())?;
        if let Some(url) = &self.mqtt {
            settings["mqtt"] = broker(url, role).into();
        }
        Ok(settings)
    }

    fn source(&self, path: &Path) -> Result<Table> {
        let mut source = Table::new();
        source["kind"] = value("file");
        source["path"] = absolute(path)?;
        source.extend(
            self.hints.table()?.iter().filter_map(|(key, hint)| Some((key.as_str(), hint.as_str()?))),
        );
        Ok(source)
    }
}

/// All three tell the broker their status, and the aggregator alone tells it the alerts.
fn broker(url: &BrokerUrl, role: Role) -> Table {
    let mut mqtt = Table::new();
    mqtt["url"] = value(url.to_string());
    mqtt.extend(url.username.as_ref().map(|username| ("username", username)));
    mqtt.extend(url.password.as_ref().map(|_| ("password_file", "pki/mqtt.password")));
    mqtt.extend((role == Role::Gateway).then_some(("alerts", false)));
    mqtt
}

//! `wattmesh enrol`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use toml_edit::value;
use wattmesh_aggregator::api::members::{Enrolment, NewEnrolment};
use wattmesh_aggregator::api::read_token;
use wattmesh_aggregator::authority::Signer;
use wattmesh_node::config;
use wattmesh_node::identity::{Role, check_name};
use wattmesh_node::link::Address;
use wattmesh_protocol::Period;
use wattmesh_protocol::fleet::{Labels, check_labels};

use super::folder::Folder;
use super::{example, issue, list, place_state};
use crate::client::Client;
use crate::query::pair;
use crate::settings::Settings;

#[derive(clap::Args)]
pub struct Enrol {
    /// The node's name: lower-case letters, digits and hyphens
    name: String,
    /// agent, gateway, or aggregator for a node of a cluster
    #[arg(long, default_value = "agent", value_parser = role)]
    role: Role,
    /// The gateway of an agent, the aggregator of a gateway, or the Kafka broker of an aggregator; may be repeated
    #[arg(long, value_name = "HOST:PORT", required = true, value_parser = |text: &str| Address::try_from(text.to_string()))]
    upstream: Vec<Address>,
    /// How long an agent's token can be used [default: 1d]
    #[arg(long = "for", value_name = "DURATION", conflicts_with = "out")]
    length: Option<Period>,
    /// Let the agent take the plans that `wattmesh fleet push` sends
    #[arg(long)]
    managed: bool,
    /// What those plans find it by; implies --managed, and may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    label: Vec<(String, String)>,
    /// In place of a token, write a key and settings to this folder, for you to move. Gateways and aggregators
    /// always get one [default for them: NAME]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Where a node with a folder keeps its state, such as /var/lib/wattmesh for a package [default: in that folder]
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
}

fn role(text: &str) -> Result<Role, &'static str> {
    [Role::Agent, Role::Gateway, Role::Aggregator]
        .into_iter()
        .find(|role| role.to_string() == text)
        .ok_or("expected agent, gateway or aggregator")
}

impl Enrol {
    pub fn run(self, cli: &Settings) -> Result<()> {
        check_name(&self.name)?;
        let labels = (self.managed || !self.label.is_empty()).then(|| self.label.iter().cloned().collect());
        labels.iter().try_for_each(check_labels)?;
        let is_agent = self.role == Role::Agent;
        ensure!(
            is_agent || (labels.is_none() && self.length.is_none()),
            "only an agent has a token or labels"
        );
        if is_agent && self.out.is_none() {
            ensure!(self.state.is_none(), "--state is for a folder, so an agent also needs --out");
            self.invite(&Client::new(cli)?, labels)
        } else {
            self.write(cli, labels)
        }
    }

    fn invite(self, client: &Client, labels: Option<Labels>) -> Result<()> {
        let (name, gateways) = (&self.name, self.upstream.iter().map(Address::to_string).collect());
        let new = NewEnrolment { name: name.as_str().into(), gateways, length: self.length, labels };
        let Enrolment { token, expires, replaces } = client.post("enrolments", &new)?;
        if replaces {
            eprintln!("There is an agent named {name}. It is shut out when this token is used.");
        }
        eprintln!(
            "This token works once, until {expires:.0}. On the device, run:\n\n  sudo wattmesh-agent enrol TOKEN\n"
        );
        println!("{token}");
        Ok(())
    }

    fn write(self, cli: &Settings, labels: Option<Labels>) -> Result<()> {
        let Enrol { name, role, upstream, out, state, .. } = self;
        let (mut settings, upstream) = (example(role), list(upstream.iter().map(Address::to_string)));
        let (mut folder, out) = (Folder::default(), out.unwrap_or_else(|| name.clone().into()));
        settings.remove("metrics");
        match role {
            Role::Agent => settings["gateways"] = upstream,
            Role::Gateway => {
                (settings["aggregators"], settings["listen"]) = (upstream, value("0.0.0.0:7400"))
            }
            Role::Aggregator => {
                settings =
                    format!("{settings}\n{}", include_str!("../../../configs/cluster.toml")).parse()?;
                settings["listen"] = value("0.0.0.0:7401");
                settings["cluster"]["advertise"] = value(format!("{name}:7406"));
                settings["cluster"]["kafka"]["brokers"] = upstream;
                folder.add_secret("pki/api.token", read_token(&cli.token_file)? + "\n");
                folder.add_public(
                    "cli.toml",
                    "api = \"127.0.0.1:7402\"\ntoken_file = \"pki/api.token\"\n".into(),
                );
            }
        }
        place_state(&mut settings, role, state.as_deref())?;
        if let Some(labels) = labels {
            settings["fleet"] = toml_edit::table();
            settings["fleet"]["labels"] = value(labels.into_iter().collect::<toml_edit::InlineTable>());
        }
        let authority = cli.authority()?;
        folder.add_public("pki/ca.pem", config::read(&authority.ca_file)?);
        issue(&Signer::load(&authority.key_file)?, role, &name, &mut folder)?;
        folder.add_public(&format!("{role}.toml"), settings.to_string());
        folder.write(&out)?;
        println!(
            "Wrote {0}. Move it to the node, and there run:\n\n  wattmesh-{role} --config {0}/{role}.toml",
            out.display()
        );
        Ok(())
    }
}

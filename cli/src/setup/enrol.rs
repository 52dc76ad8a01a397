//! `wattmesh enrol`.

use std::path::PathBuf;

use anyhow::Result;
use toml_edit::value;
use wattmesh_aggregator::api::read_token;
use wattmesh_node::identity::{Role, check_name};
use wattmesh_node::link::Address;

use super::authority::Authority;
use super::folder::Folder;
use super::{example, list};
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
    /// The folder to write, which you then copy to the node [default: NAME]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

fn role(text: &str) -> Result<Role, &'static str> {
    [Role::Agent, Role::Gateway, Role::Aggregator]
        .into_iter()
        .find(|role| role.to_string() == text)
        .ok_or("expected agent, gateway or aggregator")
}

impl Enrol {
    pub fn run(self, cli: &Settings) -> Result<()> {
        let Enrol { name, role, upstream, out } = self;
        check_name(&name)?;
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
        let authority = Authority::load(cli)?;
        authority.add_certificate(&mut folder);
        authority.issue(role, &name, &mut folder)?;
        folder.add_public(&format!("{role}.toml"), settings.to_string());
        folder.write(&out)?;
        println!(
            "Wrote {0}. Move it to the node, and there run:\n\n  wattmesh-{role} --config {0}/{role}.toml",
            out.display()
        );
        Ok(())
    }
}

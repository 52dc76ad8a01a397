//! `wattmesh fleet` and `wattmesh revoke`.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use indicatif::DecimalBytes;
use wattmesh_aggregator::api::fleet::{AgentContact, AgentList, AgentsFilter};
use wattmesh_aggregator::api::members::{Member, NewProfile, ProfileStatus, Revocation};
use wattmesh_node::config;
use wattmesh_node::identity::check_name;
use wattmesh_protocol::fleet::{Labels, Refusal, Uptake};

use crate::client::Client;
use crate::query::pair;
use crate::table::{Format, print, table};

#[derive(clap::Subcommand)]
pub enum Revoke {
    /// Only a new token from `wattmesh enrol` lets that name in again
    Agent { name: Arc<str> },
    /// That name is never let in again
    Gateway { name: Arc<str> },
    /// List those that are shut out
    List,
}

#[derive(clap::Subcommand)]
pub enum Fleet {
    /// Send a plan to the agents that have [fleet] and all these labels, now and whenever they connect
    Push {
        /// The profile's name; pushing it again replaces it
        name: Arc<str>,
        /// A plan with no destinations
        file: PathBuf,
        /// May be repeated [default: every agent with [fleet]]
        #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
        label: Vec<(String, String)>,
    },
    /// Remove a profile. Its agents take the next that fits, or else their own stages
    Withdraw { name: String },
    /// List the profiles
    Profiles {
        #[arg(long, value_enum, default_value_t = Format::Table)]
        format: Format,
    },
    /// List each agent's transport, traffic, certificate and profile
    Agents {
        #[arg(long, value_enum, default_value_t = Format::Table)]
        format: Format,
    },
}

fn named(member: &Member) -> String {
    match member {
        Member::Agent(name) => format!("agent {name}"),
        Member::Gateway(name) => format!("gateway {name}"),
    }
}

impl Revoke {
    pub fn run(self, client: &Client) -> Result<()> {
        let mut out = io::stdout().lock();
        let member = match self {
            Revoke::Agent { name } => Member::Agent(name),
            Revoke::Gateway { name } => Member::Gateway(name),
            Revoke::List => {
                let revoked: Vec<Revocation> = client.fetch("revocations", &())?;
                let line = |one: &Revocation| {
                    writeln!(out, "{}, at {:.0} by {}", named(&one.member), one.time, one.by)
                };
                return Ok(revoked.iter().try_for_each(line)?);
            }
        };
        let Revocation { known, .. } = client.post("revocations", &member)?;
        writeln!(out, "Revoked {}.", named(&member))?;
        if known == Some(false) {
            log::warn!("the mesh has not heard of {}; is the name right?", named(&member));
        }
        Ok(())
    }
}

impl Fleet {
    pub fn run(self, client: &Client) -> Result<()> {
        let mut out = io::stdout().lock();
        match self {
            Fleet::Push { name, file, label } => {
                let new = NewProfile {
                    name,
                    labels: label.into_iter().collect(),
                    text: config::read(&file)?.into(),
                };
                let ProfileStatus { name, version, .. } =
                    client.post("profiles", &new).context(file.display().to_string())?;
                writeln!(
                    out,
                    "Pushed {name} as version {version}. `wattmesh fleet agents` shows who runs it."
                )?;
            }
            Fleet::Withdraw { name } => {
                check_name(&name)?;
                client.delete::<()>(&format!("profiles/{name}"))?;
                writeln!(out, "Withdrew {name}.")?;
            }
            Fleet::Profiles { format } => {
                let profiles: Vec<ProfileStatus> = client.fetch("profiles", &())?;
                let row = |ProfileStatus { name, version, labels, time, by, .. }: &ProfileStatus| {
                    [
                        name.to_string(),
                        version.to_string(),
                        format!("{time:.0}"),
                        by.to_string(),
                        listed(labels),
                    ]
                };
                print(format, &profiles, || {
                    table(["NAME", "VERSION", "PUSHED", "BY", "LABELS"], profiles.iter().map(row))
                })?;
            }
            Fleet::Agents { format } => {
                let (agents, profiles): (_, Vec<_>) = (agents(client)?, client.fetch("profiles", &())?);
                let revoked: Vec<Revocation> = client.fetch("revocations", &())?;
                let revoked = revoked.into_iter().map(|one| one.member).collect();
                let rows = agents.iter().map(|agent| describe(agent, &profiles, &revoked));
                print(format, &agents, || {
                    table(["AGENT", "LINK", "TRAFFIC", "CERTIFICATE", "LABELS", "RUNS"], rows)
                })?;
            }
        }
        Ok(())
    }
}

fn agents(client: &Client) -> Result<Vec<AgentContact>> {
    let (mut all, mut filter) = (Vec::new(), AgentsFilter { limit: Some(1000), ..AgentsFilter::default() });
    loop {
        let AgentList { agents, next } = client.fetch("agents", &filter)?;
        all.extend(agents);
        let Some(next) = next else { return Ok(all) };
        filter.after = Some(next);
    }
}

fn describe(agent: &AgentContact, profiles: &[ProfileStatus], revoked: &BTreeSet<Member>) -> [String; 6] {
    let version = |number: u64| match profiles.iter().find(|profile| profile.version == number) {
        Some(profile) => format!("{}, version {number}", profile.name),
        None => format!("version {number}, which is outdated"),
    };
    let (labels, runs) = match agent.fleet.clone() {
        None => ("-".into(), "-".into()),
        Some(Uptake { labels, applied, refused }) => {
            let refusal =
                refused.map(|Refusal { version, cause }| format!("; refused version {version}: {cause}"));
            (listed(&labels), applied.map_or("its own stages".into(), version) + &refusal.unwrap_or_default())
        }
    };
    let link = match agent.transport {
        _ if revoked.contains(&Member::Agent(agent.name.clone())) => Some("revoked".into()),
        _ if agent.offline => Some("offline".into()),
        transport => transport.map(|over| over.to_string()),
    };
    let expires = agent.certificate_expires.map(|end| end.strftime("until %F").to_string());
    let [link, expires] = [link, expires].map(|known| known.unwrap_or("-".into()));
    [agent.name.to_string(), link, DecimalBytes(agent.bytes).to_string(), expires, labels, runs]
}

fn listed(labels: &Labels) -> String {
    let pairs: Vec<_> = labels.iter().map(|(name, value)| format!("{name}={value}")).collect();
    if pairs.is_empty() { "none".into() } else { pairs.join(" ") }
}

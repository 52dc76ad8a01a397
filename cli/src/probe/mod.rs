//! `wattmesh probe`: says what is at a port or an address, shows its values, and prints its settings.
//!
//! Each kind of device is a module with `async fn probe(&Probe) -> Result<Found>`, and an arm in
//! [`Probe::look`]. It touches only the target, and fails with what it saw if its device is not there.

mod modbus;
mod mqtt;
mod sensors;
mod telegrams;

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::{Args, ValueEnum};
use wattmesh_agent::live::telegrams::Port;
use wattmesh_node::mqtt::BrokerUrl;
use wattmesh_protocol::{Catalog, Period, Rows};

#[derive(Args)]
pub struct Probe {
    /// A serial port, HOST:PORT, a URL, or a folder under /sys
    target: Target,
    /// Look for this alone, in place of all that the target could be
    #[arg(long)]
    kind: Option<Kind>,
    /// The longest to listen for a device that speaks by itself
    #[arg(long, value_name = "DURATION", default_value = "12s")]
    wait: Period,
    #[command(flatten)]
    modbus: modbus::Options,
    /// A file with the key of an encrypted P1 meter
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// Print a whole agent.toml, which reports to this broker and to Home Assistant
    #[arg(long, value_name = "URL")]
    mqtt: Option<BrokerUrl>,
}

#[derive(Clone)]
enum Target {
    Serial(PathBuf),
    /// `host:port`.
    Address(String),
    /// It may hold a password.
    Url(String),
    Folder(PathBuf),
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Kind {
    P1,
    Sml,
    Modbus,
    Mqtt,
}

struct Found {
    /// Such as "a DSMR 5.0 meter at 115200 8N1".
    what: String,
    /// Lines from [`values`], or any others that help to choose the settings.
    values: Vec<String>,
    /// Whole `[[source]]` tables.
    toml: String,
}

impl FromStr for Target {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (path, port) = (PathBuf::from(text), text.rsplit_once(':').map(|(_, port)| port.parse::<u16>()));
        match (text.contains("://"), path.is_dir(), text.contains('/'), port) {
            (true, ..) => Ok(Target::Url(text.into())),
            (_, true, ..) => Ok(Target::Folder(path)),
            (_, _, true, _) => Ok(Target::Serial(path)),
            (.., Some(Ok(_))) => Ok(Target::Address(text.into())),
            _ => Err("expected a path such as /dev/ttyUSB0, HOST:PORT or a URL"),
        }
    }
}

impl Probe {
    pub fn run(self) -> Result<()> {
        let Found { what, values, toml } = actix::System::new().block_on(self.look())?;
        eprintln!("Found {what}.\n");
        values.iter().for_each(|line| eprintln!("  {line}"));
        let (advice, toml) = match &self.mqtt {
            Some(broker) => ("Save this as", agent_alone(toml.trim_end(), broker)),
            None => ("Add this to", toml),
        };
        eprintln!("\n{advice} agent.toml:\n");
        println!("{}", toml.trim_end());
        Ok(())
    }

    /// Listening comes before asking, so that nothing is written to a device that speaks by itself.
    async fn look(&self) -> Result<Found> {
        let port = match &self.target {
            Target::Url(url) => return mqtt::probe(self, url).await,
            Target::Address(address) if self.kind == Some(Kind::Mqtt) => {
                return mqtt::probe(self, &format!("mqtt://{address}")).await;
            }
            Target::Address(address) => Port::Tcp(address.clone()),
            Target::Folder(folder) => return sensors::probe(folder),
            Target::Serial(path) => {
                ensure!(
                    path.exists(),
                    "there is no such port or folder as {}; is the cable plugged in?",
                    path.display()
                );
                Port::Serial(path.clone())
            }
        };
        let mut failures = Vec::new();
        if self.may_be(Kind::P1) || self.may_be(Kind::Sml) {
            match telegrams::probe(self, port).await {
                Err(error) if !error.is::<telegrams::Certain>() => failures.push(error),
                outcome => return outcome,
            }
        }
        if self.may_be(Kind::Modbus) {
            match modbus::probe(self).await {
                Ok(found) => return Ok(found),
                Err(failure) => failures.push(failure),
            }
        }
        let failures: Vec<_> = failures.iter().map(|failure| format!("\n  {failure:#}")).collect();
        bail!("found no meter there{}", failures.concat())
    }

    fn may_be(&self, kind: Kind) -> bool {
        self.kind.is_none_or(|only| only == kind)
    }

    fn wait(&self) -> Duration {
        self.wait.into()
    }
}

/// All the settings of a household's agent, as the systemd unit runs it.
fn agent_alone(sources: &str, broker: &BrokerUrl) -> String {
    let url = Some(broker.to_string());
    let keys = [("url", &url), ("username", &broker.username), ("password", &broker.password)];
    let line = |(key, value): (_, &Option<String>)| Some(format!("{key} = {}\n", quoted(value.as_ref()?)));
    let mqtt: String = keys.into_iter().filter_map(line).collect();
    format!(
        "name = \"home\"\nstate_dir = \"/var/lib/wattmesh/agent\"\n\n{sources}\n\n[mqtt]\n{mqtt}\n[home_assistant]"
    )
}

/// A line for the last reading of each series.
fn values(catalog: &Catalog, rows: &Rows) -> Vec<String> {
    let line = |(id, series): (_, &wattmesh_protocol::Series)| {
        let (.., value, _) = rows.iter().filter(|(of, ..)| *of == id).last()?;
        Some(value_line(&series.meter, &series.channel, value, &series.unit))
    };
    catalog.iter().filter_map(line).collect()
}

fn value_line(meter: &str, channel: &str, value: f64, unit: &str) -> String {
    format!("{meter:<16} {channel:<22} {value:>14} {unit}")
}

/// The text as a TOML string.
fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

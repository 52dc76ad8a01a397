//! `wattmesh demo`: the real three tiers and a broker, in one process and a temporary folder.

mod broker;
mod feeder;
mod simulation;

use std::fs;
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::de::IgnoredAny;
use tokio::signal::unix::{SignalKind, signal};
use toml_edit::{DocumentMut, value};
use wattmesh_agent::Agent;
use wattmesh_aggregator::Aggregator;
use wattmesh_aggregator::api::read_token;
use wattmesh_gateway::Gateway;
use wattmesh_node::config;
use wattmesh_node::daemon::Daemon;
use wattmesh_protocol::{Catalog, Millis, timestamp};

use self::broker::Subscription;
use self::simulation::Simulation;
use crate::client::Client;
use crate::hints::HintFlags;
use crate::input;
use crate::settings::Settings;
use crate::setup::Init;

/// Which of the ten ports the broker takes.
const BROKER: u16 = 9;
const WEATHER: &str = "weather.csv";

#[derive(clap::Args)]
pub struct Demo {
    /// CSV or JSON lines to use in place of simulated meters
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    hints: HintFlags,
}

impl Demo {
    pub fn run(self) -> Result<()> {
        let folder = tempfile::Builder::new().prefix("wattmesh-demo-").tempdir()?;
        actix::System::new().block_on(self.run_in(folder.path()))
    }

    async fn run_in(self, dir: &Path) -> Result<()> {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut hang_up = signal(SignalKind::hangup())?;
        let Demo { files: mut follow, hints } = self;
        let mut simulation = None;
        if follow.is_empty() {
            follow.push(dir.join("simulated.csv"));
            simulation = Some(Simulation::start(&follow[0], &dir.join(WEATHER))?);
            println!(
                "The meters are simulated, and so are their faults. To use your own: wattmesh demo FILE..."
            );
        } else {
            let mut readings = 0;
            input::read_all(
                &follow,
                &hints.parse()?,
                &mut Catalog::default(),
                wattmesh_formats::Untimed::Refuse,
                |_, rows| {
                    readings += rows.len();
                    Ok(())
                },
            )?;
            println!("Sending {readings} readings through the mesh.");
        }

        let port = free_ports()?;
        let alerts = Subscription::start(port + BROKER).await?;
        let mqtt = format!("mqtt://127.0.0.1:{}", port + BROKER).parse().ok();
        Init { dir: dir.into(), port, mqtt, follow, state: None, hints }.write()?;
        // Simulated hours pass in seconds, and the aggregator can judge only what a batch has brought.
        set(&dir.join("agent.toml"), ["batch", "interval"], "250ms")?;
        if simulation.is_some() {
            for (key, text) in [
                (["liveness", "outage_after"], "1s"),
                (["weather", "path"], WEATHER),
                (["weather", "unit"], "C"),
            ] {
                set(&dir.join("aggregator.toml"), key, text)?;
            }
        }
        let aggregator = Aggregator::start(config::load(&dir.join("aggregator.toml"))?).await?;
        let settings = Settings::load(&dir.join("cli.toml"))?;
        if let Some(Simulation { began, .. }) = simulation {
            let client = Client::new(&settings)?;
            tokio::task::spawn_blocking(move || store_feeder(&client, began)).await??;
        }
        let gateway = Gateway::start(config::load(&dir.join("gateway.toml"))?).await?;
        let agent = Agent::start(config::load(&dir.join("agent.toml"))?).await?;
        println!("An agent, a gateway, an aggregator and an MQTT broker are running; Ctrl-C stops them.");
        // A browser sends what follows the `#` to no server, and the token ends with the demo.
        println!(
            "Open the console:\n\n  {}/login#token={}\n",
            settings.api,
            read_token(&settings.token_file)?
        );
        println!("Also try:\n");
        println!("  mosquitto_sub -h 127.0.0.1 -p {} -t 'wattmesh/#' -v", port + BROKER);
        println!("  wattmesh --config {}/cli.toml status\n", dir.display());

        let outcome = tokio::select! {
            ended = print(alerts) => ended,
            Some(ended) = async { Some(simulation?.run().await) } => ended,
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
            _ = hang_up.recv() => Ok(()),
        };
        agent.stop().await?;
        gateway.stop().await?;
        aggregator.stop().await?;
        outcome
    }
}

fn set(file: &Path, [table, key]: [&str; 2], text: &str) -> Result<()> {
    let mut settings: DocumentMut = fs::read_to_string(file)?.parse()?;
    settings[table][key] = value(text);
    Ok(fs::write(file, settings.to_string())?)
}

fn store_feeder(client: &Client, now: Millis) -> Result<()> {
    let call = |what: &str, time| format!("topology/{what}?at={}", timestamp(time));
    client.post::<IgnoredAny>(&call("imports", now - simulation::HISTORY), &feeder::snapshot())?;
    for (time, edit) in feeder::switching(now) {
        client.post::<IgnoredAny>(&call("edits", time), &edit)?;
    }
    Ok(())
}

/// One line for each revision, as the broker hears of it.
async fn print(mut alerts: Subscription) -> Result<()> {
    let row = |[time, state, severity, kind, message]: [&str; 5]| {
        writeln!(io::stdout(), "{time:16}  {state:8}  {severity:8}  {kind:14}  {message}")
    };
    row(["TIME (UTC)", "STATE", "SEVERITY", "KIND", "WHAT HAPPENED"])?;
    loop {
        let alert = alerts.next().await?;
        let time = alert.end.unwrap_or(alert.raised).strftime("%F %R").to_string();
        let (state, severity) =
            if alert.end.is_some() { ("resolved", "") } else { ("FIRING", alert.severity.name()) };
        row([&time, state, severity, alert.kind.name(), &alert.message])?;
    }
}

/// The first of ten free ports, below the range that the system hands out by itself.
fn free_ports() -> Result<u16> {
    let is_free = |port| {
        TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .and(UdpSocket::bind((Ipv4Addr::LOCALHOST, port)))
            .is_ok()
    };
    let mut firsts = std::iter::repeat_with(|| rand::random_range(1500..2000) * 10).take(50);
    firsts.find(|&first| (first..first + 10).all(is_free)).context("found no free ports on loopback")
}

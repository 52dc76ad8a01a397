//! `wattmesh demo`: the real three tiers and a broker, in one process and a temporary folder.

mod broker;
mod simulation;

use std::io;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};
use wattmesh_agent::Agent;
use wattmesh_aggregator::Aggregator;
use wattmesh_gateway::Gateway;
use wattmesh_node::config;
use wattmesh_node::daemon::Daemon;
use wattmesh_protocol::Catalog;

use self::broker::Subscription;
use self::simulation::Simulation;
use crate::alerts::Format;
use crate::hints::HintFlags;
use crate::input;
use crate::setup::Init;

/// Which of the ten ports the broker takes.
const BROKER: u16 = 9;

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
            simulation = Some(Simulation::start(&follow[0])?);
            println!(
                "The meters are simulated, and so are their faults. To use your own: wattmesh demo FILE..."
            );
        } else {
            let mut readings = 0;
            input::read_all(&follow, &hints.parse()?, &mut Catalog::default(), |_, rows| {
                readings += rows.len();
                Ok(())
            })?;
            println!("Sending {readings} readings through the mesh.");
        }

        let port = free_ports()?;
        let alerts = Subscription::start(port + BROKER).await?;
        let mqtt = format!("mqtt://127.0.0.1:{}", port + BROKER).parse().ok();
        Init { dir: dir.into(), port, mqtt, follow, state: None, hints }.write()?;
        let aggregator = Aggregator::start(config::load(&dir.join("aggregator.toml"))?).await?;
        let gateway = Gateway::start(config::load(&dir.join("gateway.toml"))?).await?;
        let agent = Agent::start(config::load(&dir.join("agent.toml"))?).await?;
        println!(
            "An agent, a gateway, an aggregator and an MQTT broker are running; Ctrl-C stops them. Also try:\n"
        );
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

async fn print(mut alerts: Subscription) -> Result<()> {
    Format::Table.header(&mut io::stdout())?;
    loop {
        let alert = alerts.next().await?;
        Format::Table.alert(&mut io::stdout(), &alert)?;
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

//! The `wattmesh` command, with a module for each of its commands. Those that talk to a mesh do so through the
//! `client`, with the API's own types, and those that read files through `input`.
//!
//! It may depend on every other crate, and nothing depends on it.

mod alerts;
mod client;
mod demo;
mod detect;
mod doctor;
mod export;
mod fleet;
mod hints;
mod input;
mod orders;
mod plan;
mod probe;
mod query;
mod read;
mod replay;
mod settings;
mod setup;
mod status;
mod table;
mod token;
mod topology;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use wattmesh_node::daemon;

use self::client::Client;
use self::settings::Settings;

/// Alerts for electricity meters, with no reading lost on the way.
#[derive(Parser)]
#[command(name = "wattmesh", version)]
struct Arguments {
    /// The cli.toml that `wattmesh init` wrote, for the commands that talk to a mesh
    #[arg(
        long,
        global = true,
        value_name = "FILE",
        env = "WATTMESH_CONFIG",
        default_value = "/etc/wattmesh/cli.toml"
    )]
    config: PathBuf,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a whole mesh and a broker here, on simulated meters or on your files, and print its alerts
    Demo(demo::Demo),
    /// Print the readings in files as CSV, as an agent would understand them
    Read(read::Read),
    /// Find faults in recorded readings
    Detect(detect::Detect),
    /// Say what is at a serial port or an address, show its values, and print its settings
    Probe(probe::Probe),
    /// Write a certificate authority and working settings for one machine
    Init(setup::Init),
    /// Make a one-time token for one more agent, or a certificate and settings for another node
    #[command(alias = "enroll")]
    Enrol(setup::Enrol),
    /// Shut an agent or a gateway out, and cut its connections
    #[command(subcommand)]
    Revoke(fleet::Revoke),
    /// Push plans to agents, and see what each runs and what its link costs
    #[command(subcommand)]
    Fleet(fleet::Fleet),
    /// Check the settings, clock, disk, certificates and links of this machine's nodes, and say what to fix
    Doctor(doctor::Doctor),
    /// Write a certificate that the API and the console can serve TLS with
    Certify(setup::Certify),
    /// Create, list and revoke the tokens that people and programs use
    #[command(subcommand)]
    Token(token::Tokens),
    /// Show what the aggregator has stored, and who is connected
    Status(status::Status),
    /// Print stored readings as CSV
    Query(query::Query),
    /// Write stored readings as Parquet files
    Export(export::Export),
    /// List alerts, oldest first, or acknowledge and silence them
    Alerts(alerts::Alerts),
    /// Feed recorded readings to a running mesh
    Replay(replay::Replay),
    /// Resolve the alerts of an agent or a meter that is gone for good, and stop waiting for it
    #[command(subcommand)]
    Retire(orders::Retire),
    /// Filter and sample the stored stream, and send it or its alerts elsewhere
    #[command(subcommand)]
    Plan(plan::Plan),
    /// Import, change and trace the grid that the meters are on, as of any time
    Topology(topology::Topology),
    /// Print a script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
}

fn run(Arguments { config, command }: Arguments) -> Result<()> {
    let client = || Client::new(&Settings::load(&config)?);
    match command {
        Command::Demo(demo) => demo.run(),
        Command::Read(read) => read.run(),
        Command::Detect(detect) => detect.run(),
        Command::Probe(probe) => probe.run(),
        Command::Init(init) => init.run(),
        Command::Enrol(enrol) => enrol.run(&Settings::load(&config)?),
        Command::Revoke(revoke) => revoke.run(&client()?),
        Command::Fleet(fleet) => fleet.run(&client()?),
        Command::Doctor(doctor) => doctor.run(&config),
        Command::Certify(certify) => certify.run(&Settings::load(&config)?),
        Command::Token(token) => token.run(&client()?),
        Command::Status(status) => status.run(&client()?),
        Command::Query(query) => query.run(&client()?),
        Command::Export(export) => export.run(&client()?),
        Command::Alerts(alerts) => alerts.run(&client()?),
        Command::Replay(replay) => replay.run(&client()?),
        Command::Retire(retire) => retire.run(&client()?),
        Command::Topology(topology) => topology.run(&client()?),
        Command::Plan(plan) => plan.run(client),
        Command::Completions { shell } => {
            // It would panic at a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "wattmesh", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }
    }
}

fn main() {
    daemon::prepare_process("warn");
    match run(Arguments::parse()) {
        // As in `wattmesh read FILE | head`.
        Err(error)
            if error
                .downcast_ref()
                .is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe) => {}
        Err(error) => daemon::fail(error),
        Ok(()) => {}
    }
}

//! `wattmesh doctor`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use wattmesh_agent::Agent;
use wattmesh_aggregator::Aggregator;
use wattmesh_aggregator::api::Status;
use wattmesh_analytics::wording::counted;
use wattmesh_gateway::Gateway;
use wattmesh_node::doctor::Checkup;

use crate::client::Client;
use crate::settings::Settings;

#[derive(clap::Args)]
pub struct Doctor {
    /// The folder with agent.toml, gateway.toml, aggregator.toml or cli.toml [default: that of --config]
    dir: Option<PathBuf>,
}

impl Doctor {
    pub fn run(self, cli: &Path) -> Result<()> {
        let cli = self.dir.map_or(cli.into(), |dir| dir.join("cli.toml"));
        let daemons =
            ["agent", "gateway", "aggregator"].map(|role| cli.with_file_name(format!("{role}.toml")));
        let has_any = daemons.iter().chain([&cli]).any(|path| path.exists());
        ensure!(
            has_any,
            "there are no settings in {}; name the folder that has them",
            cli.with_file_name("").display()
        );
        let ([agent, gateway, aggregator], mut checkup) = (daemons, Checkup::default());
        actix::System::new().block_on(async {
            if agent.exists() {
                checkup.examine::<Agent>(&agent).await;
            }
            if gateway.exists() {
                checkup.examine::<Gateway>(&gateway).await;
            }
            if aggregator.exists() {
                checkup.examine::<Aggregator>(&aggregator).await;
            }
        });
        if cli.exists() {
            writeln!(io::stdout(), "the mesh")?;
            match Settings::load(&cli).and_then(|settings| Client::new(&settings)?.status()) {
                Ok(status) => examine(&status, &mut checkup),
                Err(error) => checkup.problem(
                    "API",
                    error,
                    format!("Check `api` and `token_file` in {}.", cli.display()),
                ),
            }
        }
        checkup.finish()
    }
}

fn examine(status: &Status, checkup: &mut Checkup) {
    checkup.good("API", format!("{} has {}", status.name, counted(status.readings, "reading")));
    for partition in status.cluster.iter().flat_map(|cluster| &cluster.partitions) {
        if let Some(cause) = &partition.unavailable {
            checkup.problem(
                &format!("partition {}", partition.number),
                cause,
                "Check that node, Kafka and the shared storage.",
            );
        }
    }
    if let Some(cause) = &status.history.error {
        checkup.problem("history", cause, "Mend its folder or bucket. The log keeps the readings meanwhile.");
    }
    if status.damaged_readings > 0 {
        let found = format!("{} are damaged", counted(status.damaged_readings, "reading"));
        checkup.problem("storage", found, "Check the disk, and restore the files from a backup.");
    }
    let offline: Vec<_> =
        status.agents.iter().filter(|(_, agent)| agent.offline).map(|(name, _)| &**name).collect();
    match offline.first() {
        None => checkup.good("agents", format!("{}, none offline", status.agents.len())),
        Some(first) => checkup.warning(
            "agents",
            format!("{} of {} offline, such as {first}", offline.len(), status.agents.len()),
            "Run `wattmesh-agent doctor` there, or `wattmesh retire agent NAME` if it is gone.",
        ),
    }
}

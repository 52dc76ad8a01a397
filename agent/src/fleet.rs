//! Which plan runs: the one in the settings, or that of a profile which the mesh has pushed.
//!
//! A profile is parsed as a plan and as nothing else, so it cannot name a file, a port or a command.

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use actix::Addr;
use anyhow::{Result, ensure};
use log::{info, warn};
use serde::Deserialize;
use tokio::sync::watch;
use wattmesh_analytics::{Plan, PlanFile};
use wattmesh_node::config;
use wattmesh_node::disk::snapshot;
use wattmesh_protocol::fleet::{Labels, Profile, Refusal, Uptake};

use crate::Config;
use crate::collector::{Collector, Reload};

const VERSION: u8 = 1;

/// The `[fleet]` table. An agent without one takes no profile.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    #[serde(default)]
    pub labels: Labels,
}

fn file(config: &Config) -> PathBuf {
    config.state_dir.join("profile")
}

fn plan(profile: &Profile) -> Result<Plan> {
    ensure!(profile.text.len() <= Profile::MAX_TEXT, "it is too long");
    config::parse::<PlanFile>(&profile.text, Path::new(""))?.pushed().map_err(anyhow::Error::msg)
}

/// Gives the settings the plan of the last good profile, and returns its version.
pub fn restore(config: &mut Config) -> Option<u64> {
    config.fleet.as_ref()?;
    let stored = snapshot::load::<Option<Profile>>(&file(config), VERSION).and_then(|profile| {
        profile.flatten().map(|profile| Ok((profile.version, plan(&profile)?))).transpose()
    });
    let (version, plan) =
        stored.inspect_err(|error| warn!("running without its profile: {error:#}")).ok()??;
    config.pushed = Some(plan);
    Some(version)
}

pub struct Tuner {
    config: RefCell<Config>,
    collector: Addr<Collector>,
    /// For the aggregator. It names a version only once the collector has that.
    pub uptake: watch::Sender<Option<Uptake>>,
}

impl Tuner {
    pub fn new(config: Config, applied: Option<u64>, collector: Addr<Collector>) -> Tuner {
        let uptake =
            config.fleet.clone().map(|Settings { labels }| Uptake { labels, applied, refused: None });
        Tuner { config: config.into(), collector, uptake: watch::Sender::new(uptake) }
    }

    pub async fn reload(&self, mut new: Config) -> Result<()> {
        new.check()?;
        let fixed = self.config.borrow().fixed_changes(&new);
        ensure!(fixed.is_empty(), "a change to {} needs a restart", fixed.join(" and "));
        let fleet = new.fleet.clone();
        new.pushed = self.config.borrow().pushed.clone().filter(|_| fleet.is_some());
        self.apply(new).await?;
        self.uptake.send_modify(|uptake| {
            *uptake = fleet.map(|Settings { labels }| Uptake { labels, ..uptake.take().unwrap_or_default() });
        });
        Ok(())
    }

    /// One that it cannot run is refused, and the last good one stays.
    pub async fn offer(&self, profile: Option<Profile>) -> Result<()> {
        let mut config = self.config.borrow().clone();
        if config.fleet.is_none() {
            return Ok(());
        }
        let (version, file) = (profile.as_ref().map(|profile| profile.version), file(&config));
        let applied = async {
            config.pushed = profile.as_ref().map(plan).transpose()?;
            self.apply(config).await
        };
        if let Err(error) = applied.await {
            let refusal = Refusal::new(version.unwrap_or(0), &format!("{error:#}"));
            warn!("keeping the running plan: {}", refusal.cause);
            self.report(|uptake| uptake.refused = Some(refusal));
            return Ok(());
        }
        if let Err(error) = snapshot::save(&file, VERSION, &profile) {
            warn!("the new plan is only in memory: {error:#}");
        }
        match profile {
            Some(Profile { name, version, .. }) => info!("running version {version} of profile {name:?}"),
            None => info!("running its own stages again"),
        }
        self.report(|uptake| (uptake.applied, uptake.refused) = (version, None));
        Ok(())
    }

    async fn apply(&self, config: Config) -> Result<()> {
        let plan = config.plan()?;
        self.config.replace(config.clone());
        Ok(self.collector.send(Reload(config, plan)).await?)
    }

    fn report(&self, change: impl FnOnce(&mut Uptake)) {
        self.uptake.send_modify(|uptake| _ = uptake.as_mut().map(change));
    }
}

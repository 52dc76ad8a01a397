//! `agent.toml`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use wattmesh_analytics::{Plan, PlanFile, Stages, Tier};
use wattmesh_monitor::weather;
use wattmesh_node::identity::{Identity, IdentityFiles, Role, check_name};
use wattmesh_node::link::{self, Address, Choice, Dialer, Hop};
use wattmesh_node::metrics::Metrics;
use wattmesh_node::mqtt::{Mqtt, OWN_TOPICS};
use wattmesh_protocol::fleet::check_labels;
use wattmesh_protocol::{MINUTE, Period, Series, SeriesKind};

use crate::follow::FileSource;
use crate::live::{self, Surroundings};
use crate::{fleet, home_assistant, spool};

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub(crate) state_dir: PathBuf,
    /// For an agent with no certificate to take its name from.
    name: Option<String>,
    #[serde(default)]
    pub(crate) gateways: Vec<Address>,
    #[serde(default = "link::offload_by_default")]
    pub(crate) segmentation_offload: bool,
    #[serde(default)]
    pub(crate) transport: Choice,
    pub(crate) metrics: Option<SocketAddr>,
    pub(crate) identity: Option<IdentityFiles>,
    #[serde(default)]
    pub(crate) batch: Batch,
    #[serde(default)]
    pub(crate) spool: Arc<spool::Settings>,
    #[serde(default)]
    source: Arc<Vec<Source>>,
    #[serde(default)]
    stage: Stages,
    /// A plan in a file of its own, in place of `stage`.
    plan_file: Option<PathBuf>,
    /// Meters that are gone for good.
    #[serde(default)]
    pub(crate) retired: Vec<String>,
    #[serde(default)]
    pub(crate) weather: weather::Settings,
    pub(crate) mqtt: Option<Mqtt>,
    pub(crate) home_assistant: Option<home_assistant::Settings>,
    pub(crate) fleet: Option<fleet::Settings>,
    /// The plan of a profile, in place of its own.
    #[serde(skip)]
    pub(crate) pushed: Option<Plan>,
}

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Batch {
    pub interval: Period,
}

impl Default for Batch {
    fn default() -> Self {
        Batch { interval: Period(MINUTE) }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Source {
    kind: SourceKind,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum SourceKind {
    File(FileSource),
    Pipe(FileSource),
    Hwmon(live::sensors::Hwmon),
    Iio(live::sensors::Iio),
    Influx(live::influx::Settings),
    Modbus(live::modbus::Modbus),
    Mqtt(live::mqtt::Settings),
    OneWire(live::sensors::OneWire),
    P1(live::telegrams::P1),
    Sml(live::telegrams::Sml),
}

impl SourceKind {
    fn live(&self) -> Option<&dyn live::Source> {
        match self {
            SourceKind::File(_) | SourceKind::Pipe(_) => None,
            SourceKind::Hwmon(source) => Some(source),
            SourceKind::Iio(source) => Some(source),
            SourceKind::Influx(source) => Some(source),
            SourceKind::Modbus(source) => Some(source),
            SourceKind::Mqtt(source) => Some(source),
            SourceKind::OneWire(source) => Some(source),
            SourceKind::P1(source) => Some(source),
            SourceKind::Sml(source) => Some(source),
        }
    }
}

impl Config {
    pub(crate) fn stands_alone(&self) -> bool {
        self.gateways.is_empty()
    }

    pub(crate) fn tier(&self) -> Tier {
        if self.stands_alone() { Tier::Alone } else { Tier::Edge }
    }

    /// The broker that it publishes its alerts to. With none, they go to its gateway's.
    pub(crate) fn broker_for_alerts(&self) -> Option<&Mqtt> {
        self.mqtt.as_ref().filter(|mqtt| mqtt.alerts.unwrap_or(self.stands_alone()))
    }

    pub(crate) fn dialer(&self, identity: &Identity) -> Result<Dialer> {
        Ok(Dialer::new(identity, Hop::AgentToGateway, self.segmentation_offload)?.over(self.transport))
    }

    pub(crate) fn plan(&self) -> Result<Plan> {
        if let Some(plan) = &self.pushed {
            return Ok(plan.clone());
        }
        let Some(path) = &self.plan_file else { return Ok(Plan::new(self.stage.clone(), self.tier())) };
        ensure!(self.stage.is_empty(), "set either `plan_file` or [[stage]] tables");
        let file: PlanFile = wattmesh_node::config::load(path)?;
        ensure!(
            file.source.kafka.is_none(),
            "{} has [source.kafka], which only an aggregator reads",
            path.display()
        );
        Ok(file.plan(self.tier()))
    }

    pub(crate) fn files(&self) -> Vec<FileSource> {
        self.paths(false)
    }

    pub(crate) fn pipes(&self) -> Vec<FileSource> {
        self.paths(true)
    }

    fn paths(&self, of_pipes: bool) -> Vec<FileSource> {
        let path = |source: &Source| match (&source.kind, of_pipes) {
            (SourceKind::File(path), false) | (SourceKind::Pipe(path), true) => Some(path.clone()),
            _ => None,
        };
        self.source.iter().filter_map(path).collect()
    }

    pub(crate) fn live(&self) -> impl Iterator<Item = &dyn live::Source> {
        self.source.iter().filter_map(|source| source.kind.live())
    }

    pub(crate) fn own_topics(&self) -> Vec<String> {
        let announced = self.home_assistant.iter().map(home_assistant::Settings::topics);
        OWN_TOPICS.into_iter().map(String::from).chain(announced).collect()
    }

    fn live_kinds(&self) -> impl Iterator<Item = &SourceKind> {
        self.source.iter().map(|source| &source.kind).filter(|kind| kind.live().is_some())
    }

    fn check_live(&self) -> Result<()> {
        let ((name, identity), metrics) = (self.identify()?, &Metrics::default());
        let agent = Surroundings {
            name: &name,
            identity: identity.as_ref(),
            mqtt: self.mqtt.as_ref(),
            metrics,
            own_topics: &[],
            meters: &Default::default(),
        };
        let check = |source: &dyn live::Source| {
            Series::new(source.common().meter.unwrap_or("any"), "any", "", SeriesKind::Gauge).check()?;
            source.check(&agent)
        };
        (1..).zip(self.source.iter()).try_for_each(|(number, source)| {
            source.kind.live().map_or(Ok(()), check).with_context(|| format!("source {number} is wrong"))
        })
    }

    pub(crate) fn identify(&self) -> Result<(Arc<str>, Option<Identity>)> {
        match (&self.identity, &self.name) {
            (Some(_), Some(_)) => {
                bail!("remove `name`: an agent with an [identity] has the name in its certificate")
            }
            (Some(files), None) => {
                files.load(Role::Agent).map(|identity| (identity.name.clone(), Some(identity)))
            }
            (None, _) if !self.stands_alone() => bail!("an agent with `gateways` needs an [identity]"),
            (None, name) => {
                let name = name.as_deref().unwrap_or("agent");
                check_name(name).map(|()| (name.into(), None))
            }
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.check_live()?;
        self.plan()?;
        self.spool.check()?;
        ensure!(
            self.broker_for_alerts().is_some() || !self.stands_alone(),
            "alerts have nowhere to go: set `gateways`, or add [mqtt]"
        );
        ensure!(
            self.stands_alone() || (self.weather == weather::Settings::default() && self.retired.is_empty()),
            "an agent with `gateways` leaves [weather] and `retired` to its aggregator"
        );
        ensure!(self.fleet.is_none() || !self.stands_alone(), "an agent with [fleet] needs `gateways`");
        self.fleet.iter().try_for_each(|fleet| check_labels(&fleet.labels))?;
        self.weather.check(self.mqtt.as_ref())?;
        self.home_assistant.iter().try_for_each(|settings| settings.check(self.mqtt.as_ref()))?;
        self.mqtt.as_ref().map_or(Ok(()), Mqtt::check)
    }

    /// The settings that differ in `new` and that a reload cannot apply.
    pub(crate) fn fixed_changes(&self, new: &Config) -> Vec<&'static str> {
        let changes = [
            ("`state_dir`", self.state_dir != new.state_dir),
            ("`name`", self.name != new.name),
            ("`gateways`", self.gateways != new.gateways),
            ("`segmentation_offload`", self.segmentation_offload != new.segmentation_offload),
            ("`transport`", self.transport != new.transport),
            ("`metrics`", self.metrics != new.metrics),
            ("[identity]", self.identity != new.identity),
            ("[spool]", self.spool != new.spool),
            ("[mqtt]", self.mqtt != new.mqtt),
            ("[home_assistant]", self.home_assistant != new.home_assistant),
            ("[weather]", self.weather != new.weather),
            ("a pipe", self.pipes() != new.pipes()),
            ("a live source", !self.live_kinds().eq(new.live_kinds())),
        ];
        changes.into_iter().filter_map(|(setting, changed)| changed.then_some(setting)).collect()
    }
}

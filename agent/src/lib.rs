//! The agent: reads meters, flags outliers, and keeps every reading until an aggregator has it.
//!
//! The collector actor turns sources into spool records on a thread of its own, because it waits
//! for the disk. Live sources are tasks on the main thread, beside the uplink actor, which sends the
//! records. All of it runs on small devices: keep it light.
//!
//! It may depend on `protocol`, `analytics`, `formats`, `node` and `monitor`.

mod batcher;
mod collector;
mod config;
mod doctor;
pub mod enrol;
mod fleet;
mod follow;
mod home_assistant;
pub mod live;
mod pipe;
mod recorder;
mod sources;
mod spool;
mod uplink;

use std::rc::Rc;
use std::time::Duration;

use actix::{Actor, Addr, Arbiter};
use anyhow::{Context, Result};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use wattmesh_node::daemon::{Daemon, Ping, Stop};
use wattmesh_node::doctor::Checkup;
use wattmesh_node::metrics::Metrics;
use wattmesh_node::mqtt::Broker;

use self::collector::Collector;
pub use self::config::Config;
use self::fleet::Tuner;
use self::live::{Intake, Surroundings};
use self::recorder::Recorder;
use self::uplink::{Courier, Renewal, Uplink};

pub struct Agent {
    tuner: Rc<Tuner>,
    collector: Addr<Collector>,
    uplink: Option<Addr<Uplink>>,
    tasks: Vec<JoinHandle<()>>,
}

impl Daemon for Agent {
    const NAME: &'static str = "wattmesh-agent";
    const ABOUT: &'static str = env!("CARGO_PKG_DESCRIPTION");
    type Config = Config;

    fn check(config: &Config) -> Result<()> {
        config.check()
    }

    async fn examine(config: &Config, checkup: &mut Checkup) {
        doctor::examine(config, checkup).await;
    }

    async fn start(mut config: Config) -> Result<Self> {
        let profile = fleet::restore(&mut config);
        let ((name, identity), metrics) = (config.identify()?, Metrics::default());
        let (mut recorder, spool, pickup) = Recorder::open(&config, name.clone(), &metrics)?;
        metrics.serve(config.metrics).await?;

        let (parcels, from_tasks) = mpsc::channel(Intake::QUEUE);
        let agent = Surroundings {
            name: &name,
            identity: identity.as_ref(),
            mqtt: config.mqtt.as_ref(),
            metrics: &metrics,
            own_topics: &config.own_topics(),
            meters: &recorder.meters(&config.retired),
        };
        let mut tasks = Vec::new();
        for source in config.live() {
            let outlet = recorder.intake.connect(source, parcels.clone(), &metrics);
            tasks.push(actix::spawn(source.start(outlet, &agent).with_context(|| source.place())?));
        }

        let mut for_gateway = Some(pickup);
        if let Some(mqtt) = &config.mqtt {
            let broker = Broker::start(mqtt, &name, identity.as_ref(), &metrics)?;
            if let Some((home, settings)) = recorder.batcher.home.clone().zip(config.home_assistant.as_ref())
            {
                home.start(settings, mqtt, broker.clone(), !config.stands_alone())?;
            }
            if let Some(pickup) = for_gateway.take_if(|_| config.broker_for_alerts().is_some()) {
                broker.serve(pickup);
            }
        }
        let (standing, latest) = (recorder.standing.subscribe(), recorder.latest.clone());
        let collector =
            Collector::start_in_arbiter(&Arbiter::new().handle(), |_| Collector::new(recorder, from_tasks));
        let tuner = Rc::new(Tuner::new(config.clone(), profile, collector.clone()));
        let mut uplink = None;
        if let Some(identity) = identity.filter(|_| !config.stands_alone()) {
            let renewal = Renewal::new(identity, &config, &metrics)?;
            let dialer = renewal.dialer.clone();
            let courier = Courier::new(spool, standing, latest, renewal, tuner.clone(), &metrics);
            uplink = Some(Uplink::new(dialer, config.gateways, courier, for_gateway).start());
        }
        Ok(Agent { tuner, collector, uplink, tasks })
    }

    async fn reload(&mut self, config: Config) -> Result<()> {
        self.tuner.reload(config).await
    }

    async fn ping(&self) -> Result<()> {
        self.collector.send(Ping).await?;
        if let Some(uplink) = &self.uplink {
            uplink.send(Ping).await?;
        }
        Ok(())
    }

    async fn stop(self) -> Result<()> {
        self.collector.send(Stop).await??;
        if !self.tasks.is_empty() {
            // Long enough for sources to acknowledge what is now in the spool, so that it does not come again.
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        self.tasks.iter().for_each(JoinHandle::abort);
        if let Some(uplink) = self.uplink {
            uplink.send(Stop).await??;
            // Long enough for the goodbye to leave, so that the gateway need not wait for a timeout.
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    }
}

//! Shows each meter in Home Assistant, through MQTT discovery.
//!
//! The collector keeps the `books` as it reads, and a task on the main thread publishes what the `announcer`
//! finds due. A total is shown only once its readings are in the spool. The books are saved with each
//! checkpoint and replay the spool after it, so no crash takes a total back and none costs a write of its own.

mod announcer;
mod books;
mod discovery;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use log::warn;
use serde::Deserialize;
use wattmesh_monitor::Step;
use wattmesh_node::clock;
use wattmesh_node::disk::snapshot;
use wattmesh_node::mqtt::{Broker, Heard, Listener, Mqtt};
use wattmesh_protocol::{Alert, Catalog, Columns, MINUTE, Millis, Period, SECOND};

use self::announcer::Announcer;
use self::books::{MAX_CHANNELS, MAX_METERS};

const VERSION: u8 = 1;
const BETWEEN_ROUNDS: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    prefix: String,
    /// The least time between two states of one meter.
    interval: Period,
    expire_after: Period,
    /// Meters to show no more.
    leave_out: Vec<String>,
}

impl Default for Settings {
    fn default() -> Self {
        let (interval, expire_after) = (Period(10 * SECOND), Period(10 * MINUTE));
        Settings { prefix: "homeassistant".into(), interval, expire_after, leave_out: Vec::new() }
    }
}

impl Settings {
    pub fn check(&self, mqtt: Option<&Mqtt>) -> Result<()> {
        mqtt.context("[home_assistant] needs [mqtt], with the broker that Home Assistant uses")?;
        let is_level = |level: &str| !level.is_empty() && !level.contains(['+', '#', '$']);
        ensure!(
            self.prefix.split('/').all(is_level)
                && self.prefix.len() <= 200
                && Listener::check(&self.prefix).is_ok(),
            "the `prefix` of [home_assistant] must be a topic with no wildcard, such as \"homeassistant\""
        );
        ensure!(
            self.expire_after.0 >= 3 * SECOND,
            "the `expire_after` of [home_assistant] must be at least 3s"
        );
        Ok(())
    }

    /// The filter for all that is announced.
    pub fn topics(&self) -> String {
        format!("{}/+/+/+/config", self.prefix)
    }
}

#[derive(Clone)]
pub struct HomeAssistant {
    announcer: Arc<Mutex<Announcer>>,
    file: PathBuf,
}

impl HomeAssistant {
    pub fn open(settings: &Settings, agent: Arc<str>, state_dir: &Path) -> Result<HomeAssistant> {
        let file = state_dir.join("home-assistant");
        let announcer = Announcer::new(
            settings.clone(),
            agent,
            snapshot::load_hardily(&file, VERSION)?.unwrap_or_default(),
        );
        Ok(HomeAssistant { announcer: Arc::new(Mutex::new(announcer)), file })
    }

    fn lock(&self) -> MutexGuard<'_, Announcer> {
        self.announcer.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes readings that the stages have flagged. Those of a replay were `heard` at no time.
    pub fn read(&self, catalog: &Catalog, columns: &Columns, heard: Option<Millis>) {
        static FULL: Once = Once::new();
        let (mut announcer, wall) = (self.lock(), clock::wall());
        for run in columns.runs() {
            if !announcer.books.read(&catalog[run.series], run, heard, wall) {
                FULL.call_once(|| {
                    warn!("Home Assistant is shown only the first {MAX_METERS} meters, and {MAX_CHANNELS} channels of each");
                });
            }
        }
    }

    /// All that was read is in the spool, and these alerts fire.
    pub fn settle<'a>(&self, firing: impl Iterator<Item = &'a Alert>) {
        let mut announcer = self.lock();
        announcer.books.settle();
        announcer.set_alerts(firing);
    }

    pub fn step(&self, step: Step) {
        self.lock().books.step(step);
    }

    pub fn retire(&self, meters: &[String]) {
        self.lock().retired = meters.iter().cloned().collect();
    }

    /// Call it before the spool's checkpoint: readings that the books have already do no harm.
    pub fn save(&self) -> Result<()> {
        // A copy, so that the main thread never waits for the disk.
        let books = self.lock().books.clone();
        snapshot::save(&self.file, VERSION, &books).map(drop)
    }

    /// In a mesh the alerts are the aggregator's, and only the broker can tell of them.
    pub fn start(self, settings: &Settings, mqtt: &Mqtt, broker: Broker, is_in_mesh: bool) -> Result<()> {
        let birth = format!("{}/status", settings.prefix);
        let topics: Vec<_> =
            [birth.clone()].into_iter().chain(is_in_mesh.then(|| "wattmesh/alerts/#".into())).collect();
        let (mut listener, home) = (Listener::new(mqtt, &topics, None)?, self.clone());
        actix::spawn(async move {
            loop {
                match listener.next_logged().await {
                    Heard::Subscribed => {
                        let mut announcer = home.lock();
                        announcer.forget_reports();
                        // Home Assistant may have started while this connection was down.
                        announcer.start_over();
                    }
                    Heard::Message(message) if message.topic != birth => {
                        home.lock().hear(message.topic, &message.payload)
                    }
                    Heard::Message(message) if message.payload == "online" => home.lock().start_over(),
                    _ => {}
                }
            }
        });
        actix::spawn(async move {
            let mut connected = broker.is_connected();
            while connected.wait_for(|connected| *connected).await.is_ok() {
                tokio::time::sleep(BETWEEN_ROUNDS).await;
                let messages = self.lock().round(clock::steady());
                match broker.offer(messages).await {
                    Ok(left) if left.is_empty() => {}
                    // By the time that the broker is back, they would be stale.
                    _ => self.lock().start_over(),
                }
            }
        });
        Ok(())
    }
}

//! A disk that is full, read-only or failing: going on without it, trying it again, and the one alert.

use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use log::{info, warn};
use tokio::sync::oneshot;
use wattmesh_analytics::wording::length;
use wattmesh_node::mqtt::{Heard, Listener, Mqtt, topic_under};
use wattmesh_node::outbox::Outbox;
use wattmesh_node::{Backoff, clock, disk};
use wattmesh_protocol::json::AlertJson;
use wattmesh_protocol::{Alert, AlertKind, Severity};

use super::Recorder;
use crate::Config;
use crate::live::plain;
use crate::spool::Spool;

const CHANNEL: &str = "disk";
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const MAX_CAUSE: usize = 500;

pub struct Card {
    folder: PathBuf,
    /// `None` until the folder can be made.
    lock: Option<File>,
    backoff: Backoff,
    tried: Instant,
    pause: Duration,
    /// Readings have been dropped since the disk failed.
    pub has_dropped: bool,
    /// So have alerts, and those that still fire must be sent again.
    pub owes_alerts: bool,
    /// The alert that the broker retains from before the start.
    orphan: Option<oneshot::Receiver<AlertJson>>,
}

impl Card {
    pub fn open(config: &Config, agent: &str) -> Result<Card> {
        let lock = tolerate(disk::lock(&config.state_dir))?;
        Ok(Card {
            folder: config.state_dir.clone(),
            lock,
            backoff: Backoff::up_to(LONGEST_PAUSE),
            tried: Instant::now(),
            pause: Duration::ZERO,
            has_dropped: false,
            owes_alerts: false,
            orphan: config.broker_for_alerts().map(|mqtt| find_orphan(mqtt, agent)).transpose()?,
        })
    }

    /// Has both logs write to the disk from now on, or neither.
    pub fn mend(&mut self, spool: &mut Spool, outbox: &mut Outbox) -> Result<()> {
        let mended = spool.check_room().and_then(|()| {
            // Only real writes are spaced out.
            (self.pause, self.tried) = (self.backoff.after(self.tried.elapsed()), Instant::now());
            if self.lock.is_none() {
                self.lock = Some(disk::lock(&self.folder)?);
            }
            outbox.log().mend().and_then(|()| spool.mend())
        });
        mended.inspect_err(|error| {
            spool.hold(error);
            outbox.log().hold(error);
        })
    }
}

/// Passes on only the errors that are not the disk's fault.
pub fn tolerate<T>(outcome: Result<T>) -> Result<Option<T>> {
    outcome.map(Some).or_else(|error| if disk::is_fault(&error) { Ok(None) } else { Err(error) })
}

/// A read-only disk has no record of its own alert, and the usual cure is a restart.
fn find_orphan(mqtt: &Mqtt, agent: &str) -> Result<oneshot::Receiver<AlertJson>> {
    let topic = topic_under("wattmesh", &["alerts", agent, CHANNEL, AlertKind::DiskFault.name()]);
    let (mut listener, (found, orphan)) = (Listener::new(mqtt, &[topic], None)?, oneshot::channel());
    // A retained message follows its subscription at once. The rest of the time is for a broker that boots too.
    let (mut patience, mut deadline) = (Duration::from_secs(600), tokio::time::Instant::now());
    actix::spawn(async move {
        while let Ok(heard) = tokio::time::timeout_at(deadline + patience, listener.next()).await {
            match heard {
                Heard::Subscribed => (patience, deadline) = (LONGEST_PAUSE, tokio::time::Instant::now()),
                Heard::Message(message) => {
                    if message.retain
                        && let Ok(alert) = serde_json::from_slice(&message.payload)
                    {
                        let _ = found.send(alert);
                    }
                    return;
                }
                _ => {}
            }
        }
    });
    Ok(orphan)
}

impl Recorder {
    /// One log's fault is the other's too.
    pub(super) fn share_fault(&mut self) {
        match (self.spool.fault().map(String::from), self.outbox.log().fault().map(String::from)) {
            (Some(cause), None) => self.outbox.log().hold(&cause),
            (None, Some(cause)) => self.spool.hold(&cause),
            _ => {}
        }
    }

    pub(super) fn tend_disk(&mut self) -> Result<()> {
        self.share_fault();
        if self.spool.fault().is_some()
            && self.card.tried.elapsed() >= self.card.pause
            && self.card.mend(&mut self.spool, &mut self.outbox).is_ok()
        {
            self.checkpoint()?;
            self.spool.free_space()?;
        }
        if self.card.owes_alerts && self.spool.takes_readings() {
            self.card.owes_alerts = false;
            self.spool.call_the_roll();
            self.seal_with(self.spool.firing.0.values().cloned().collect(), None)?;
        }
        self.tally.disk_fault.set(self.spool.fault().is_some().into());
        let Some(alert) = self.disk_news() else { return Ok(()) };
        if alert.is_firing() {
            warn!("{}", alert.message)
        } else {
            info!("{}", alert.message)
        }
        self.announce(alert)
    }

    fn disk_news(&mut self) -> Option<Alert> {
        let firing = self.firing(AlertKind::DiskFault);
        if firing.is_some() {
            // It has taken the place of any other on the broker.
            self.card.orphan = None;
        }
        let Some(cause) = self.spool.fault() else {
            self.card.has_dropped = false;
            let alert = firing.or_else(|| self.orphan())?;
            let end = clock::wall().max(alert.revised);
            let message =
                format!("the disk of agent {} works again after {}", self.name, length(end - alert.start));
            return Some(Alert { message, ..alert }.resolved(end));
        };
        let message = |outcome| format!("agent {} {}; {outcome}", self.name, plain(cause, MAX_CAUSE));
        match firing {
            None => Some(self.about_itself(AlertKind::DiskFault, CHANNEL, message("it goes on from memory"))),
            Some(alert) if self.card.has_dropped && alert.severity < Severity::Critical => Some(Alert {
                revision: alert.revision + 1,
                severity: Severity::Critical,
                revised: clock::wall().max(alert.revised),
                message: message("it cannot deliver either, and is dropping new readings"),
                ..alert
            }),
            Some(_) => None,
        }
    }

    fn orphan(&mut self) -> Option<Alert> {
        let AlertJson { id, revision, severity, start, .. } = self.card.orphan.as_mut()?.try_recv().ok()?;
        let (id, start) = (id.parse().ok()?, start.as_millisecond());
        let alert = self.about_itself(AlertKind::DiskFault, CHANNEL, String::new());
        Some(Alert { id, revision, severity, start, raised: start, revised: start, ..alert })
    }

    /// Saves all that the disk will take, even in its reserve.
    pub fn stop(&mut self) -> Result<()> {
        self.share_fault();
        self.spool.waive_reserve();
        if self.spool.fault().is_some() {
            let _ = self.card.mend(&mut self.spool, &mut self.outbox);
        }
        self.checkpoint()?;
        self.spool.fault().iter().for_each(|cause| warn!("stopping with no checkpoint: {cause}"));
        Ok(())
    }
}

//! A start: from the checkpoint and the spool after it, back to where the last run left off.

use std::sync::Arc;

use anyhow::{Result, ensure};
use tokio::sync::watch;
use wattmesh_monitor::weather::Thermometer;
use wattmesh_monitor::{Attention, Step};
use wattmesh_node::clock::{self, Kept};
use wattmesh_node::disk::Consumer;
use wattmesh_node::metrics::Metrics;
use wattmesh_node::outbox::{Outbox, Pickup};
use wattmesh_protocol::frame::Standing;
use wattmesh_protocol::{Alert, Findings, Pace, Rows};

use super::disk::{Card, tolerate};
use super::{OWN_KINDS, Recorder, Tally, Watch};
use crate::Config;
use crate::batcher::Batcher;
use crate::follow::Moves;
use crate::home_assistant::HomeAssistant;
use crate::live::Intake;
use crate::sources::Sources;
use crate::spool::Spool;
use crate::uplink::Latest;

/// Some sixty thousand alerts.
const OUTBOX_BYTES: u64 = 16 << 20;

impl Recorder {
    pub fn open(config: &Config, name: Arc<str>, metrics: &Metrics) -> Result<(Recorder, Consumer, Pickup)> {
        let mut card = Card::open(config, &name)?;
        let (mut outbox, pickup) =
            Outbox::open_hardy(&config.state_dir.join("outbox"), OUTBOX_BYTES, metrics)?;
        let (mut spool, consumer, monitor, mut bookmarks) = Spool::open(&config.state_dir, &config.spool)?;
        tolerate(card.mend(&mut spool, &mut outbox))?;
        ensure!(
            !config.stands_alone() || spool.backlog() == 0,
            "{} readings in {} still wait for a gateway; set `gateways` again, or delete that folder",
            spool.backlog(),
            config.state_dir.join("spool").display(),
        );
        let is_new = monitor.is_none();
        let mut batcher = Batcher::new(
            monitor.unwrap_or_default(),
            name.clone(),
            config.batch.interval.0,
            wattmesh_node::random(),
        );
        let home = config.home_assistant.as_ref();
        batcher.home =
            home.map(|home| HomeAssistant::open(home, name.clone(), &config.state_dir)).transpose()?;
        // With no checkpoint, the record that has the plan may be gone too.
        let plan = config.plan()?;
        let first_plan = batcher.monitor.retune(plan.clone(), config.tier()).filter(|_| is_new);
        first_plan.iter().for_each(|plan| batcher.apply(plan.clone()));
        let (mut remembered, mut kept) = (spool.firing.clone(), Kept::default());
        spool.replay(|record, end| {
            remembered.track(&batcher.replay(&record)?);
            batcher.home.iter().for_each(|home| home.settle(remembered.0.values()));
            bookmarks = record.state.map_or(std::mem::take(&mut bookmarks), |state| state.bookmarks);
            kept = record.clock.unwrap_or(std::mem::take(&mut kept));
            bookmarks.apply(record.moves);
            let mut findings = Findings::default();
            record.batches.into_iter().for_each(|batch| findings.append(batch.findings));
            if outbox.has(end) { Ok(()) } else { outbox.post(end, findings) }
        })?;
        outbox.dispatch()?;
        let stopped = kept.last;
        clock::keep(kept);
        let now = clock::now();
        // No stage would ever resolve what the stages have forgotten.
        for alert in spool.firing.0.values().filter(|alert| !OWN_KINDS.contains(&alert.kind)) {
            if !remembered.0.contains_key(&alert.id) {
                batcher.raise(alert.clone().resolved(alert.revised));
            }
        }

        let is_remembered = |alert: &&Alert| remembered.0.contains_key(&alert.id);
        let intake = Intake::new(spool.firing.0.values().filter(is_remembered).cloned(), metrics);
        let mut recorder = Recorder {
            name,
            stands_alone: config.stands_alone(),
            sources: Sources::new(config, bookmarks, metrics),
            intake,
            batcher,
            spool,
            standing: watch::Sender::new(Standing::behind(config.batch.interval)),
            latest: Latest::default(),
            outbox,
            thermometer: Thermometer::start(config.weather.clone(), config.mqtt.as_ref(), metrics)?,
            attention: Attention::default(),
            rows: Rows::default(),
            moves: Moves::default(),
            has_live_readings: false,
            is_waiting: false,
            full_notes: Pace::default(),
            tally: Tally::new(metrics),
            card,
            watch: Watch::new(now),
        };
        recorder.latest.track(recorder.spool.firing.0.values());
        recorder.settle();
        recorder.seal()?;
        recorder.change(first_plan)?;
        if stopped > now.utc + clock::TOLERANCE {
            recorder.step(Step { from: stopped, to: now.utc })?;
        }
        recorder.retune(config, plan)?;
        recorder.read_weather()?;
        Ok((recorder, consumer, pickup))
    }
}

//! Replays a dataset. A thread reads and feeds it, while a task has the earlier frames stored.

use std::sync::Arc;
use std::sync::mpsc::{self as blocking, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};
use wattmesh_analytics::{Densifier, Plan, Stages, Tier};
use wattmesh_formats::Sink;
use wattmesh_protocol::delivery::Parcel;
use wattmesh_protocol::{Catalog, Reading, Rows};
use wattmesh_replay::{Feeder, MAX_SERIES, Outlet, PATIENCE, Pace, Tally};

use super::Source;
use super::types::{Phase, Progress};
use crate::api::replays::{MAX_FRAMES, PREFIX, PULSE};
use crate::hub::{Hub, RETRY_AFTER};

/// Readings read ahead. Few, so that a slow replay's progress shows.
const AHEAD: usize = 256;
const STOPPED: &str = "the replay has stopped";

#[derive(Clone)]
pub struct Replay {
    progress: watch::Sender<Progress>,
    is_cancelled: watch::Sender<bool>,
}

/// The feeder's end of the queue.
struct Loader {
    frames: mpsc::Sender<Vec<Parcel>>,
    /// Nothing is sent on it. It closes when the replay stops.
    stop: blocking::Receiver<()>,
}

impl Outlet for Loader {
    fn send(&mut self, frame: Vec<Parcel>) -> Result<()> {
        self.frames.blocking_send(frame).or(Err(anyhow!(STOPPED)))
    }

    fn wait(&mut self, time: Duration) -> Result<()> {
        if self.stop.recv_timeout(time) == Err(RecvTimeoutError::Timeout) { Ok(()) } else { bail!(STOPPED) }
    }
}

impl Replay {
    pub fn start(
        hub: Arc<Hub>,
        source: Source,
        name: &str,
        pace: Option<Pace>,
        densifier: Densifier,
    ) -> Replay {
        let progress = watch::Sender::new(Progress { name: name.into(), ..Progress::default() });
        let (replay, sender) =
            (Replay { progress, is_cancelled: Default::default() }, format!("{PREFIX}{name}"));
        let ((frames, queue), (running, stop)) = (mpsc::channel(MAX_FRAMES), blocking::channel());
        let plan = Plan::new(Stages::default(), Tier::Edge);
        let loader = Loader { frames: frames.clone(), stop };
        let feeder = Feeder::new(plan, format!("{sender}/"), pace, densifier, loader);
        let ((tell, fed), feeding, storing) = (oneshot::channel(), replay.clone(), replay.clone());
        std::thread::spawn(move || tell.send(feeding.feed(&source, feeder, || frames.is_closed())));
        tokio::spawn(async move {
            let sender = sender.into();
            let stored = storing.store(&hub, &sender, queue).await;
            drop(running);
            let ended = insist(|| hub.end_replay(sender.clone())).await;
            let outcome = match stored.and_then(|is_whole| ended.map(|()| is_whole)) {
                Ok(true) => fed.await.context(STOPPED).flatten().map(|()| Phase::Done),
                other => other.map(|_| Phase::Cancelled),
            };
            storing.progress.send_modify(|progress| match outcome {
                Ok(phase) => progress.state = phase,
                Err(cause) => (progress.state, progress.error) = (Phase::Failed, Some(format!("{cause:#}"))),
            });
        });
        replay
    }

    pub fn progress(&self) -> Progress {
        self.progress.borrow().clone()
    }

    pub fn is_running(&self) -> bool {
        self.progress.borrow().state == Phase::Running
    }

    pub async fn cancel(&self) {
        self.is_cancelled.send_replace(true);
        _ = self.progress.subscribe().wait_for(|progress| progress.state != Phase::Running).await;
    }

    /// What was read before a fault in the file is still replayed.
    fn feed(
        &self,
        source: &Source,
        mut feeder: Feeder<Loader>,
        has_stopped: impl Fn() -> bool,
    ) -> Result<()> {
        let (mut recording, mut catalog, mut rows) = (source.open()?, Catalog::default(), Rows::default());
        let (mut more, mut bad_lines) = (Ok(true), 0);
        catalog.set_limit(MAX_SERIES);
        while matches!(more, Ok(true)) && !has_stopped() {
            rows.clear();
            let on_bad_line = &mut |_| bad_lines += 1;
            more = recording.step(&mut Sink {
                catalog: &mut catalog,
                rows: &mut rows,
                limit: AHEAD,
                on_bad_line,
            });
            for (series, time, value, flags) in rows.iter() {
                feeder.take(&catalog, series, Reading { time, value, flags, weight: 1.0 })?;
            }
            self.progress
                .send_modify(|told| (told.bytes, told.bad_lines) = (recording.progress(), bad_lines));
        }
        feeder.finish().and(more.map(drop).map_err(Into::into))
    }

    /// Says whether it got to the end of the queue. A delivery is never given up half way, so the count is exact.
    async fn store(
        &self,
        hub: &Arc<Hub>,
        sender: &Arc<str>,
        mut queue: mpsc::Receiver<Vec<Parcel>>,
    ) -> Result<bool> {
        let (mut tally, mut is_cancelled) = (Tally::default(), self.is_cancelled.subscribe());
        loop {
            let mut frames = Vec::new();
            tokio::select! {
                biased;
                _ = is_cancelled.wait_for(|is| *is) => return Ok(false),
                count = timeout(PULSE.into(), queue.recv_many(&mut frames, MAX_FRAMES)) => if count == Ok(0) {
                    return Ok(true);
                }
            }
            let readings: Vec<_> = frames.iter().flatten().map(|parcel| parcel.batch.readings).collect();
            let receipts = insist(|| hub.replay(sender.clone(), frames.clone())).await?;
            let outcome = tally.add(receipts, &readings);
            self.progress.send_modify(|progress| progress.stored = tally.stored);
            outcome?;
        }
    }
}

/// Waits out a partition that is on the move. Batches are named, so none is stored twice.
async fn insist<T, F: Future<Output = Result<T>>>(call: impl Fn() -> F) -> Result<T> {
    let started = Instant::now();
    loop {
        match call().await {
            Err(_) if started.elapsed() < PATIENCE => sleep(RETRY_AFTER).await,
            outcome => return outcome,
        }
    }
}

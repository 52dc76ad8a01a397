//! Has frames stored, and counts what is.
//!
//! One request is under way at a time, with all that was made during the last. That keeps the order, shares
//! one sync among many frames, and leaves no doubt about what is stored when it stops.

use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use indicatif::{HumanCount, ProgressBar};
use log::warn;
use wattmesh_aggregator::api::replays::{MAX_BODY, MAX_FRAMES, PULSE};
use wattmesh_analytics::wording::counted;
use wattmesh_node::Backoff;
use wattmesh_protocol::delivery::{Parcel, Receipt};
use wattmesh_protocol::frame::Frame;
use wattmesh_replay::{Outlet, PATIENCE, Tally};

use super::interrupt::Interrupt;
use crate::client::Client;

/// How soon an idle courier notices Ctrl-C.
const GLANCE: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Load {
    frame: Vec<u8>,
    /// Of each batch in it.
    readings: Vec<u32>,
}

/// The feeder's end of the courier's queue.
pub struct Loader(pub SyncSender<Load>);

impl Outlet for Loader {
    fn send(&mut self, parcels: Vec<Parcel>) -> Result<()> {
        let (readings, mut frame) =
            (parcels.iter().map(|one| one.batch.readings).collect(), Default::default());
        Frame::Parcels(parcels).encode(&mut frame)?;
        self.0.send(Load { frame: frame.into(), readings }).or(Err(anyhow!("the replay has stopped")))
    }

    fn wait(&mut self, time: Duration) -> Result<()> {
        thread::sleep(time);
        Ok(())
    }
}

pub struct Courier<'a> {
    client: &'a Client,
    path: String,
    is_backfill: bool,
    bar: ProgressBar,
    pub tally: Tally,
}

impl<'a> Courier<'a> {
    /// With no name it is a back-fill. A wrong address or token fails here, and is not waited out.
    pub fn connect(client: &'a Client, name: Option<&str>, bar: ProgressBar) -> Result<Self> {
        let path = name.map_or("backfill".into(), |name| format!("replays/{name}"));
        client.post_bytes::<Vec<Receipt>>(&path, Vec::new())?;
        Ok(Courier { client, path, is_backfill: name.is_none(), bar, tally: Tally::default() })
    }

    /// Says whether it got to the end of the queue.
    pub fn deliver(&mut self, queue: &Receiver<Load>, interrupt: &Interrupt) -> Result<bool> {
        let outcome = self.drain(queue, interrupt);
        self.bar.finish_and_clear();
        outcome
    }

    fn drain(&mut self, queue: &Receiver<Load>, interrupt: &Interrupt) -> Result<bool> {
        let mut last_sent = Instant::now();
        while !interrupt.has_come() {
            let mut load = match queue.recv_timeout(GLANCE) {
                Ok(load) => load,
                Err(RecvTimeoutError::Timeout) if last_sent.elapsed() < Duration::from(PULSE) => continue,
                Err(RecvTimeoutError::Timeout) => Load::default(),
                Err(RecvTimeoutError::Disconnected) => return Ok(true),
            };
            for _ in 1..MAX_FRAMES {
                // This leaves room for a frame of any size.
                let has_room = load.frame.len() < MAX_BODY / 4;
                let Some(next) = has_room.then(|| queue.try_recv().ok()).flatten() else { break };
                load.frame.extend(next.frame);
                load.readings.extend(next.readings);
            }
            self.send(load)?;
            last_sent = Instant::now();
        }
        Ok(false)
    }

    fn send(&mut self, Load { frame, readings }: Load) -> Result<()> {
        let in_doubt = || counted(readings.iter().copied().map(u64::from).sum(), "more reading");
        let receipts: Vec<Receipt> = (self.insist(|| self.client.post_bytes(&self.path, frame.clone())))
            .with_context(|| format!("up to {} may be stored", in_doubt()))?;
        let outcome = self.tally.add(receipts, &readings);
        self.bar.set_message(format!("{} stored", HumanCount(self.tally.stored)));
        outcome
    }

    /// Resolves the replay's alerts.
    pub fn end(&self) -> Result<()> {
        if self.is_backfill { Ok(()) } else { self.insist(|| self.client.delete(&self.path)) }
    }

    /// Batches are named, so a call that did take effect can be made again.
    fn insist<T>(&self, call: impl Fn() -> Result<T>) -> Result<T> {
        let (mut failing_since, mut backoff) = (None, Backoff::up_to(PULSE.into()));
        loop {
            let error = match call() {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            let since = failing_since.get_or_insert_with(|| {
                self.bar.suspend(|| warn!("{error:#}; trying again for {} s", PATIENCE.as_secs()));
                Instant::now()
            });
            if since.elapsed() > PATIENCE {
                return Err(error);
            }
            thread::sleep(backoff.after(Duration::ZERO));
        }
    }
}

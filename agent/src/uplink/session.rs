//! One session: the spool from its oldest unacknowledged record, over one channel.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use log::{info, warn};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, sleep_until, timeout};
use wattmesh_node::clock;
use wattmesh_node::daemon::fail;
use wattmesh_node::disk::{Consumer, Cursor};
use wattmesh_node::link::{self, Address, Channel, Connection, Inlet, Outlet};
use wattmesh_node::metrics::{Counter, Gauge, Metrics};
use wattmesh_protocol::Batch;
use wattmesh_protocol::delivery::{Catalogs, Release, Sender};
use wattmesh_protocol::fleet::Transport;
use wattmesh_protocol::frame::{Frame, FrameError, MAX_PAYLOAD, Standing};

use super::{Latest, Renewal};
use crate::fleet::Tuner;

/// How long a gateway may be silent while it owes an answer. An idle link is given far longer.
const SILENCE: Duration = Duration::from_secs(10);
/// How long it may take no more of a frame, once a receipt is overdue.
const STUCK: Duration = Duration::from_secs(60);
/// How much a crash may have sent again. Saving the place after each batch would wear a card.
const RESEND_BYTES: u64 = 64 << 10;
/// How often it tells of a backlog.
const RETELL: Duration = Duration::from_secs(1);
/// Alerts overtake a backlog once it has lasted so long, and while it has so many readings left.
const OVERTAKE: (Duration, u64) = (Duration::from_secs(2), 10_000);
/// The reasons for dropping a reading that nobody asked for.
const LOSSES: [&str; 5] = ["spool_full", "unfit", "refused", "damaged", "oversized"];

pub struct Courier {
    spool: RefCell<Consumer>,
    /// Of the files alone.
    standing: watch::Receiver<Standing>,
    latest: Latest,
    renewal: Renewal,
    tuner: Rc<Tuner>,
    sender: RefCell<Sender<Cursor>>,
    has_room: Notify,
    made_progress: Cell<bool>,
    up: Gauge,
    over_tcp: Gauge,
    sent: Counter,
    acknowledged: Counter,
    refused: Counter,
    damaged: Counter,
    oversized: Counter,
    losses: [Counter; LOSSES.len()],
}

pub struct Ended {
    pub cause: anyhow::Error,
    pub made_progress: bool,
}

impl Courier {
    pub fn new(
        spool: Consumer,
        standing: watch::Receiver<Standing>,
        latest: Latest,
        renewal: Renewal,
        tuner: Rc<Tuner>,
        metrics: &Metrics,
    ) -> Courier {
        Courier {
            spool: RefCell::new(spool),
            standing,
            latest,
            renewal,
            tuner,
            sender: RefCell::default(),
            has_room: Notify::new(),
            made_progress: Cell::new(false),
            up: metrics.add("uplink_connected", "1 while a session reaches the aggregator"),
            over_tcp: metrics.add("uplink_over_tcp", "1 if the last session went over TCP"),
            sent: metrics.add("uplink_frame_bytes", "Batches and pulses sent, without the cost of QUIC"),
            acknowledged: metrics.add("readings_acknowledged", "Readings that the aggregator has stored"),
            refused: metrics.dropped("readings", "refused"),
            damaged: metrics.dropped("readings", "damaged"),
            oversized: metrics.dropped("readings", "oversized"),
            losses: LOSSES.map(|reason| metrics.dropped("readings", reason)),
        }
    }

    pub async fn run(
        &self,
        connection: &Connection,
        address: &Address,
        transport: Transport,
        may_go_elsewhere: bool,
    ) -> Ended {
        self.sender.take();
        self.spool.borrow_mut().rewind();
        let session = async {
            let Channel { mut outlet, mut inlet } = self.open(connection, may_go_elsewhere).await?;
            info!("delivering through the gateway at {address} over {transport}");
            self.over_tcp.set((transport == Transport::Tcp).into());
            self.up.set(1);
            outlet.sent = self.sent.clone();
            tokio::select! {
                ended = self.send(&mut outlet) => ended,
                ended = self.receive(&mut inlet, connection) => ended,
                ended = self.watch(connection) => ended,
            }
        };
        let Err(cause) = session.await;
        self.up.set(0);
        let cause = connection.close_reason().filter(|_| !cause.is::<HungUp>()).map_or(cause, Into::into);
        Ended { cause, made_progress: self.made_progress.take() }
    }

    /// A gateway holds the channel until its own uplink is there. Asking again now and then shows whether it still lives.
    async fn open(&self, connection: &Connection, may_go_elsewhere: bool) -> Result<Channel> {
        loop {
            let ready = async {
                let mut channel = Channel::open(connection, &Frame::Open).await?;
                match channel.inlet.receive().await? {
                    Frame::Ready(time) => clock::hear(time),
                    Frame::Certificate(chain) => match self.renew(connection, chain)? {},
                    _ => bail!(FrameError::OutOfTurn),
                }
                Ok(channel)
            };
            match timeout(SILENCE, ready).await {
                Ok(channel) => return channel,
                Err(_) => ensure!(!may_go_elsewhere, "it does not reach an aggregator"),
            }
        }
    }

    async fn send(&self, outlet: &mut Outlet) -> Result<Infallible> {
        let (mut catalogs, mut offers) = (Catalogs::default(), self.spool.borrow().offers());
        let mut files = self.standing.clone();
        let behind = |standing: Standing, from: Cursor| Standing {
            is_behind: true,
            backlog: self.spool.borrow().items_after(from),
            ..standing
        };
        let mut said = behind(self.with_losses(*files.borrow()), self.spool.borrow().released());
        let (mut spoke, mut told) = (Instant::now(), Instant::now());
        outlet.send(&Frame::Standing(said)).await?;
        let (mut uptake, mut alerts, mut caught_up) =
            (self.tuner.uptake.subscribe(), self.latest.news(), Instant::now());
        let mut told_uptake = None;
        loop {
            while !self.sender.borrow().has_room() {
                self.has_room.notified().await;
            }
            if *uptake.borrow_and_update() != told_uptake {
                told_uptake = uptake.borrow().clone();
                outlet.send(&Frame::Uptake(told_uptake.clone())).await?;
            }
            let standing = self.with_losses(*files.borrow_and_update());
            let next = self.spool.borrow_mut().try_next::<Vec<Batch>>().unwrap_or_else(|error| fail(error));
            let Some(entry) = next else {
                let pulse = Duration::from_millis(standing.pulse().unsigned_abs());
                if standing != said || spoke.elapsed() >= pulse {
                    (said, spoke) = (standing, Instant::now());
                    outlet.send(&Frame::Standing(said)).await?;
                }
                tokio::select! {
                    () = offers.wait() => {}
                    Ok(()) = files.changed() => {}
                    Ok(()) = uptake.changed() => {}
                    () = sleep_until((spoke + pulse).into()) => {}
                }
                caught_up = Instant::now();
                continue;
            };
            let unsent = self.spool.borrow().items_after(entry.end);
            let has_more = standing.is_behind || unsent > 0;
            if has_more && (!said.is_behind || told.elapsed() >= RETELL) {
                (said, told) = (behind(standing, entry.start), Instant::now());
                outlet.send(&Frame::Standing(said)).await?;
            }
            // While the files are behind too, what fires at the place that they have reached is no news.
            if !standing.is_behind && caught_up.elapsed() >= OVERTAKE.0 && unsent >= OVERTAKE.1 {
                let alerts = alerts(clock::wall());
                if !alerts.is_empty() {
                    outlet.send(&Frame::Ahead(alerts)).await?;
                }
            }
            let mut batches = entry.record.unwrap_or_default();
            if entry.end.offset - entry.start.offset > (MAX_PAYLOAD - 4096) as u64 {
                self.oversized.inc_by(batches.drain(..).map(|batch| u64::from(batch.readings)).sum());
            }
            let mut parcels = self.sender.borrow_mut().send(entry.end, batches, clock::steady());
            if parcels.is_empty() {
                self.release();
                continue;
            }
            parcels.iter_mut().for_each(|parcel| catalogs.shorten(&mut parcel.batch));
            outlet.send(&Frame::Parcels(parcels)).await?;
            spoke = Instant::now();
        }
    }

    fn with_losses(&self, standing: Standing) -> Standing {
        Standing { dropped: self.losses.iter().map(Counter::get).sum(), ..standing }
    }

    async fn receive(&self, inlet: &mut Inlet, connection: &Connection) -> Result<Infallible> {
        loop {
            match inlet.receive().await? {
                Frame::Receipts(receipts) => {
                    let now = clock::steady();
                    receipts.into_iter().for_each(|receipt| self.sender.borrow_mut().receive(receipt, now));
                    self.release();
                    ensure!(!self.sender.borrow().is_broken(now), "the aggregator asked for batches again");
                }
                Frame::Ready(time) => clock::hear(time),
                Frame::Profile(profile) => self.tuner.offer(profile).await?,
                Frame::Certificate(chain) => return self.renew(connection, chain),
                _ => bail!(FrameError::OutOfTurn),
            }
        }
    }

    /// The gateway knows an agent by the certificate of its handshake.
    fn renew(&self, connection: &Connection, chain: [Bytes; 3]) -> Result<Infallible> {
        self.renewal.take(chain)?;
        bail!(hang_up(connection, "connecting again with the new certificate"))
    }

    fn release(&self) {
        let mut spool = self.spool.borrow_mut();
        while let Some(Release { end, stored, refused }) = self.sender.borrow_mut().release() {
            let mut answered = stored;
            for (readings, reason) in refused {
                warn!("the aggregator refused {readings} readings: {reason}");
                self.refused.inc_by(readings.into());
                answered += u64::from(readings);
            }
            self.acknowledged.inc_by(stored);
            self.damaged.inc_by(spool.release(end).saturating_sub(answered));
            self.made_progress.set(true);
            self.has_room.notify_one();
        }
        spool.save(RESEND_BYTES);
    }

    async fn watch(&self, connection: &Connection) -> Result<Infallible> {
        let (mut heard, mut since, lost) = (0, Instant::now(), connection.stats().path.lost_packets);
        let (mut credits, mut moved) = (0, Instant::now());
        loop {
            sleep(Duration::from_secs(1)).await;
            let (sender, stats) = (self.sender.borrow(), connection.stats());
            let datagrams = stats.udp_rx.datagrams;
            // The gateway gives credit as it reads, which shows that a large frame is still getting through.
            if stats.frame_rx.max_stream_data != credits {
                (credits, moved) = (stats.frame_rx.max_stream_data, Instant::now());
            }
            if sender.is_idle() || datagrams != heard {
                (heard, since) = (datagrams, Instant::now());
            }
            if since.elapsed() >= SILENCE {
                bail!(hang_up(connection, "it has fallen silent"));
            }
            if sender.is_broken(clock::steady()) && moved.elapsed() >= STUCK {
                let cause = "the aggregator does not acknowledge";
                ensure!(stats.path.lost_packets > lost, cause);
                // The path may have come to drop large packets, which only a new handshake shows.
                bail!(hang_up(connection, cause));
            }
        }
    }

    /// Returns once all is acknowledged, or at once with no session to wait for.
    pub async fn settle(&self) {
        while self.up.get() == 1 && !self.spool.borrow().is_drained() {
            sleep(Duration::from_millis(5)).await;
        }
    }

    pub fn save(&self) {
        self.spool.borrow_mut().save(0);
    }
}

/// Why this end closed the connection.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct HungUp(&'static str);

fn hang_up(connection: &Connection, cause: &'static str) -> HungUp {
    link::close(connection, cause);
    HungUp(cause)
}

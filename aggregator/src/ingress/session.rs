//! One agent's frames on their way to the partitions, and the answers on their way back.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures_util::future::BoxFuture;
use tokio::sync::{Mutex, Semaphore, mpsc, watch};
use wattmesh_monitor::Attention;
use wattmesh_node::clock;
use wattmesh_node::identity::Credential;
use wattmesh_node::link::{Channel, Inlet, Outlet};
use wattmesh_protocol::delivery::{Catalogs, Parcel, Receipt, WINDOW};
use wattmesh_protocol::fleet::{Refusal, Transport, Uptake, check_labels};
use wattmesh_protocol::frame::{Frame, FrameError};
use wattmesh_protocol::{Alert, Findings, Millis, Scope};

use super::Door;
use super::steering::Steering;
use crate::board::contacts::LinkReport;
use crate::hub::{Cargo, Route};

/// How much a session may have waiting to be stored: its frames' bytes, and four for each reading.
/// A window of full batches fits.
const IN_FLIGHT: u32 = 32 << 20;

type Receipts = BoxFuture<'static, Result<Vec<Receipt>>>;

pub struct Session {
    agent: Arc<str>,
    gateway: Arc<str>,
    transport: Transport,
    door: Door,
    expires: watch::Receiver<Millis>,
    uptake: watch::Sender<Option<Uptake>>,
}

impl Session {
    pub async fn run(
        agent: Credential,
        transport: Transport,
        gateway: Arc<str>,
        door: Door,
        channel: Channel,
    ) -> Result<()> {
        let Channel { mut inlet, mut outlet } = channel;
        let (name, mut steering) = (agent.name.clone(), Steering::new(door.hub.clone(), agent).await);
        let greeting = steering.greet().await?;
        if !matches!(greeting, Frame::Ready(_)) {
            door.refused.inc();
            return outlet.send(&greeting).await;
        }
        door.hub.presence.lock().sessions.entry(name.clone()).or_default().push(gateway.clone());
        let (expires, uptake) = (steering.expires.subscribe(), steering.uptake.clone());
        let session = Session { agent: name, gateway, transport, door, expires, uptake };
        outlet.send(&greeting).await?;
        let ((answers, receipts), outlet) = (mpsc::channel(WINDOW), Mutex::new(outlet));
        tokio::select! {
            biased;
            ended = session.steer(steering, &outlet) => ended,
            ended = acknowledge(receipts, &outlet) => ended,
            Err(error) = session.deliver(&mut inlet, answers) => Err(error),
        }
    }

    async fn steer(&self, mut steering: Steering, outlet: &Mutex<Outlet>) -> Result<()> {
        loop {
            let frame = steering.next().await?;
            let sent = async { outlet.lock().await.send(&frame).await };
            if matches!(frame, Frame::Refused(_)) {
                self.door.refused.inc();
                // An agent that does not read must not keep its session by that.
                return tokio::time::timeout(Duration::from_secs(1), sent).await?;
            }
            sent.await?;
        }
    }

    async fn deliver(&self, inlet: &mut Inlet, answers: mpsc::Sender<Receipts>) -> Result<Infallible> {
        let mut route = Route::new(self.door.hub.clone(), self.agent.clone(), self.gateway.clone());
        let (mut catalogs, mut attention, mut said) = (Catalogs::default(), Attention::default(), None);
        let (room, mut bytes) = (Arc::new(Semaphore::new(IN_FLIGHT as usize)), None);
        loop {
            // Reserved first, so that a session that does not read its receipts holds up only itself.
            let answer = answers.reserve().await?;
            let (frame, mut cargo) = (inlet.receive().await?, Cargo::default());
            let mut size = inlet.last_size as u64 + 4 * frame.readings();
            let is_of_readings = matches!(frame, Frame::Standing(_) | Frame::Parcels(_));
            match frame {
                Frame::Standing(standing) => said = Some(standing),
                Frame::Parcels(parcels) => cargo.parcels = parcels,
                Frame::Usage(more) => {
                    bytes = Some(more.saturating_add(bytes.unwrap_or(0)));
                    continue;
                }
                Frame::Uptake(uptake) => {
                    self.uptake.send_replace(self.screen(tidy(uptake))?);
                    bytes.get_or_insert(0);
                }
                Frame::Ahead(alerts) => cargo.ahead = self.screen(self.slim(alerts))?,
                _ => bail!(FrameError::OutOfTurn),
            }
            let standing = self.screen(said.context("it has not told its standing"))?;
            for Parcel { batch, .. } in &mut cargo.parcels {
                self.screen(catalogs.restore(batch).context("it left out a catalog that it never sent"))?;
                size += batch.block.catalog.len() as u64;
            }
            if is_of_readings {
                cargo.attended = attention.attend(standing.is_behind, standing.pulse(), clock::steady());
            }
            cargo.link = bytes.take().map(|bytes| self.report(bytes));
            let place = room.clone().acquire_many_owned(size.min(IN_FLIGHT.into()) as u32).await?;
            let receipts = route.send(standing, cargo).await?;
            answer.send(Box::pin(async move { (receipts.await, place).0 }));
        }
    }

    /// The meters that an alert lists can wait for its batch.
    fn slim(&self, alerts: Vec<Alert>) -> Result<Vec<Alert>> {
        let mut findings = Findings { alerts, outliers: Vec::new() };
        for alert in &mut findings.alerts {
            if let Scope::Many { meters, .. } = &mut alert.scope {
                *meters = Vec::new();
            }
        }
        findings.check(&self.agent)?;
        Ok(findings.alerts)
    }

    /// For faults that the gateway could not have seen, and that its other agents must not pay for.
    fn screen<T>(&self, checked: Result<T>) -> Result<T> {
        self.door.bad_frames.inc_by(checked.is_err().into());
        checked.map_err(|error| anyhow!("agent {} is at fault: {error:#}", self.agent))
    }

    fn report(&self, bytes: u64) -> LinkReport {
        let (expires, uptake) = (*self.expires.borrow(), self.uptake.borrow().clone());
        LinkReport { transport: self.transport, expires, uptake, bytes }
    }
}

fn tidy(uptake: Option<Uptake>) -> Result<Option<Uptake>> {
    let Some(Uptake { labels, applied, refused }) = uptake else { return Ok(None) };
    check_labels(&labels)?;
    Ok(Some(Uptake { labels, applied, refused: refused.map(|one| Refusal::new(one.version, &one.cause)) }))
}

async fn acknowledge(mut answers: mpsc::Receiver<Receipts>, outlet: &Mutex<Outlet>) -> Result<()> {
    while let Some(answer) = answers.recv().await {
        let receipts = answer.await?;
        if !receipts.is_empty() {
            outlet.lock().await.send(&Frame::Receipts(receipts)).await?;
        }
    }
    // It ends only when the frames do, which have the cause.
    std::future::pending().await
}

impl Drop for Session {
    fn drop(&mut self) {
        let sessions = &mut self.door.hub.presence.lock().sessions;
        let gateways = sessions.entry(self.agent.clone()).or_default();
        if let Some(index) = gateways.iter().position(|gateway| *gateway == self.gateway) {
            gateways.remove(index);
        }
        if gateways.is_empty() {
            sessions.remove(&self.agent);
        }
    }
}

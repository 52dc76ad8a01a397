//! `bench-agents PKI_DIR GATEWAY COUNT` plays agents until it is killed. `bench/fleet.py` runs it.
//!
//! Each has a key, a certificate and a socket of its own, and dials and backs off with the agent's own code. It
//! prints its name whenever a new session has had its first batch stored.

use std::convert::Infallible;
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use wattmesh_aggregator::authority::Signer;
use wattmesh_node::identity::{Identity, IdentityFiles, Role};
use wattmesh_node::link::{self, Address, Channel, Connection, Dialer, Hop, Rota};
use wattmesh_node::{clock, random};
use wattmesh_protocol::delivery::{Catalogs, Sender};
use wattmesh_protocol::frame::{Frame, FrameError, Standing};
use wattmesh_protocol::{
    Batch, Catalog, Columns, Findings, Flags, MINUTE, Millis, Packer, Period, Reading, SECOND, Series,
    SeriesKind,
};

// These three are the agent's.
const INTERVAL: Millis = MINUTE;
const SILENCE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// They first come 400 a second, which a gateway admits from one address.
const APART: Duration = Duration::from_micros(2500);
/// More than a gateway lets one address have under way. With no bound, this one thread would be so late with each
/// handshake that all of them time out.
static DIALLING: Semaphore = Semaphore::const_new(640);

/// One meter with three channels, each read once a second.
struct Meter {
    catalog: Catalog,
    packer: Packer,
    read_until: Millis,
}

impl Meter {
    fn new(name: &str) -> Result<Meter> {
        let mut catalog = Catalog::default();
        for channel in ["power_l1", "power_l2", "power_l3"] {
            catalog.intern(Series::new(name, channel, "kW", SeriesKind::Gauge))?;
        }
        Ok(Meter { catalog, packer: Packer::new(random()), read_until: clock::wall() - INTERVAL })
    }

    /// The readings since the last batch, and at least one of each channel.
    fn read(&mut self) -> Vec<Batch> {
        let (from, mut columns) = (self.read_until, Columns::default());
        self.read_until += (clock::wall() - from).max(SECOND) / SECOND * SECOND;
        for (series, _) in self.catalog.iter() {
            for time in (from..self.read_until).step_by(SECOND as usize) {
                let value = f64::from(fastrand::u16(900..1100)) / 1000.0;
                columns.add(Reading { time, value, flags: Flags::empty(), weight: 1.0 });
            }
            columns.end_run(series);
        }
        self.packer.pack(&self.catalog, &columns, Findings::default())
    }
}

struct Agent {
    name: String,
    meter: Meter,
    rota: Rota,
    unanswered: Option<Vec<Batch>>,
}

impl Agent {
    async fn run(mut self, dialer: Dialer) {
        let mut held: Option<Connection> = None;
        loop {
            let started = Instant::now();
            let attempt = async {
                let connection = match held.take().filter(|held| held.close_reason().is_none()) {
                    Some(connection) => connection,
                    None => {
                        let _turn = DIALLING.acquire().await?;
                        dialer.connect(self.rota.current()).await?.0
                    }
                };
                self.session(held.insert(connection)).await
            };
            let Err(cause) = attempt.await;
            sleep(self.rota.failed(&cause, started.elapsed())).await;
        }
    }

    async fn session(&mut self, connection: &Connection) -> Result<Infallible> {
        let mut channel = Channel::open(connection, &Frame::Open).await?;
        let ready = timeout(SILENCE, channel.inlet.receive()).await??;
        ensure!(matches!(ready, Frame::Ready(_)), FrameError::OutOfTurn);
        let standing = Standing { is_behind: false, ..Standing::behind(Period(INTERVAL)) };
        channel.outlet.send(&Frame::Standing(standing)).await?;

        let mut catalogs = Catalogs::default();
        self.deliver(connection, &mut channel, &mut catalogs).await?;
        println!("{}", self.name);
        loop {
            let interval = Duration::from_millis(INTERVAL.unsigned_abs());
            if let Ok(frame) = timeout(interval, channel.inlet.receive()).await {
                bail!("it was sent {:?}", frame?);
            }
            self.deliver(connection, &mut channel, &mut catalogs).await?;
        }
    }

    async fn deliver(
        &mut self,
        link: &Connection,
        channel: &mut Channel,
        catalogs: &mut Catalogs,
    ) -> Result<()> {
        let batches = self.unanswered.get_or_insert_with(|| self.meter.read()).clone();
        let mut sender = Sender::default();
        let mut parcels = sender.send((), batches, clock::steady());
        parcels.iter_mut().for_each(|parcel| catalogs.shorten(&mut parcel.batch));
        channel.outlet.send(&Frame::Parcels(parcels)).await?;

        let answer = timeout(SILENCE, channel.inlet.receive()).await;
        let answer = answer.inspect_err(|_| link::close(link, "it has fallen silent"))??;
        let Frame::Receipts(receipts) = answer else { bail!(FrameError::OutOfTurn) };
        receipts.into_iter().for_each(|receipt| sender.receive(receipt, clock::steady()));
        ensure!(sender.release().is_some_and(|release| release.stored > 0), "the batch was not stored");
        self.unanswered = None;
        self.rota.worked();
        Ok(())
    }
}

/// Signed by the aggregator's issuer, so that a handshake has as long a chain as an enrolled agent's.
fn identity(pki: &Path, issuer: &Signer, name: &str) -> Result<Identity> {
    let [ca_file, cert_file, key_file] = ["ca.pem", "played.pem", "played.key"].map(|name| pki.join(name));
    let pair = issuer.node(Role::Agent, name)?;
    // Writing over a file would make ext4 flush it.
    _ = (fs::remove_file(&cert_file), fs::remove_file(&key_file));
    fs::write(&cert_file, pair.certificate + &fs::read_to_string(pki.join("issuer.pem"))?)?;
    fs::write(&key_file, pair.key)?;
    IdentityFiles { ca_file, cert_file, key_file }.load(Role::Agent)
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [pki, gateway, count] = &arguments[..] else { bail!("usage: bench-agents PKI_DIR GATEWAY COUNT") };
    let (pki, count) = (Path::new(pki), count.parse::<u32>().context("COUNT")?);
    let gateway = Address::try_from(gateway.clone()).map_err(anyhow::Error::msg)?;
    let issuer = Signer::load(&pki.join("issuer.key"))?;
    actix::System::new().block_on(async {
        let mut turns = tokio::time::interval(APART);
        for number in 0..count {
            turns.tick().await;
            let name = format!("agent-{number}");
            let dialer = Dialer::new(&identity(pki, &issuer, &name)?, Hop::AgentToGateway, true)?;
            let rota = Rota::new("gateway", vec![gateway.clone()], LONGEST_PAUSE);
            actix::spawn(Agent { meter: Meter::new(&name)?, name, rota, unanswered: None }.run(dialer));
            tokio::task::yield_now().await;
        }
        std::future::pending().await
    })
}

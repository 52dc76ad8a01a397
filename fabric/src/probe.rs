//! `wattmesh-aggregator probe`: tries one transport between two machines.
//!
//! The caller times small echoes, then sends bytes that follow from a seed. The listener checks each
//! of them, and answers with how many were right.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use lexopt::Arg::{Long, Short};
use lexopt::ValueExt;
use log::info;
use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use wattmesh_node::identity::{IdentityFiles, Role};
use wattmesh_node::link::{self, Address};
use wattmesh_node::metrics::Metrics;
use wattmesh_node::{config, daemon};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{Choice, Fabric, Link, Stream};

pub const USAGE: &str =
    "wattmesh-aggregator probe --config FILE (--listen | --connect) ADDR --transport rdma|quic";
const ABOUT: &str = "Sends 16 MiB of verified data between two machines, and prints throughput and latency";
const OPTIONS: &str = "Options:
      --config FILE     An aggregator's settings, for its [identity]
      --listen ADDR     Wait for one probe on this address and port
      --connect ADDR    Send a probe to this host and port
      --transport NAME  rdma or quic
  -h, --help            Print help";

/// Sent first by both ends, so that neither takes a running aggregator for a probe.
const HELLO: &[u8; 16] = b"wattmesh-probe/1";
const ECHOES: usize = 200;
const BYTES: usize = 16 << 20;
const BLOCK: usize = 4 << 10;
const FINISH_WITHIN: Duration = Duration::from_secs(120);

/// The part of an aggregator's settings that a probe uses.
#[derive(Deserialize)]
struct Settings {
    identity: IdentityFiles,
    #[serde(default = "link::offload_by_default")]
    segmentation_offload: bool,
}

enum Side {
    Listen(SocketAddr),
    Connect(Address),
}

/// Takes the arguments after `probe`.
pub fn main(arguments: impl Iterator<Item = std::ffi::OsString>) -> ExitCode {
    let parser = lexopt::Parser::from_args(arguments);
    let (path, side, choice) = parse(parser).unwrap_or_else(|error| daemon::misused(error, USAGE));
    daemon::prepare_process("info");
    daemon::conclude(config::load(&path).and_then(|settings| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(run(settings, side, choice))
    }))
}

fn parse(mut parser: lexopt::Parser) -> Result<(PathBuf, Side, Choice), lexopt::Error> {
    let (mut path, mut sides, mut choice) = (None, Vec::new(), None);
    while let Some(argument) = parser.next()? {
        match argument {
            Long("config") => path = Some(parser.value()?.into()),
            Long("listen") => sides.push(Side::Listen(parser.value()?.parse()?)),
            Long("connect") => sides.push(Side::Connect(parser.value()?.string()?.try_into()?)),
            Long("transport") => match &*parser.value()?.string()? {
                "rdma" => choice = Some(Choice::Rdma),
                "quic" => choice = Some(Choice::Quic),
                other => return Err(format!("the transport is rdma or quic, not {other:?}").into()),
            },
            Short('h') | Long("help") => {
                println!("{ABOUT}\n\nUsage: {USAGE}\n\n{OPTIONS}");
                std::process::exit(0)
            }
            _ => return Err(argument.unexpected()),
        }
    }
    let [side] = sides.try_into().map_err(|_| "give one of --listen ADDR and --connect ADDR")?;
    Ok((path.ok_or("--config FILE is required")?, side, choice.ok_or("--transport is required")?))
}

async fn run(settings: Settings, side: Side, choice: Choice) -> Result<()> {
    let identity = settings.identity.load(Role::Aggregator)?;
    let bind = |address| {
        Fabric::bind(address, choice, &identity, settings.segmentation_offload, &Metrics::default())
    };
    let (fabric, Link { peer, transport, stream, .. }) = match &side {
        Side::Listen(address) => {
            let fabric = bind(*address)?;
            info!("waiting for a probe on {}", fabric.address());
            let link = fabric.accept().await.context("the listener has stopped")?;
            (fabric, link)
        }
        Side::Connect(address) => {
            let call = async |target| {
                let fabric = bind(SocketAddr::new(link::source_for(target), 0))?;
                fabric.connect_to(target).await.map(|link| (fabric, link))
            };
            link::try_each(address, call).await.with_context(|| format!("cannot reach {address}"))?
        }
    };
    let probe = async move {
        let stream = greet(stream).await.context("the far end is not a probe")?;
        if let Side::Listen(_) = side { answer(stream).await } else { measure(stream).await }
    };
    let outcome = tokio::time::timeout(FINISH_WITHIN, probe).await.ok().context("it took too long").flatten();
    fabric.close().await;
    let report = outcome.with_context(|| format!("the probe with {peer} failed"))?;
    println!("peer        {peer}\ntransport   {transport}\nverified    {} MiB\n{report}", BYTES >> 20);
    Ok(())
}

async fn greet(mut stream: Stream) -> Result<Stream> {
    let mut heard = [0; HELLO.len()];
    send(&mut stream, HELLO).await?;
    stream.read_exact(&mut heard).await?;
    ensure!(heard == *HELLO, "it speaks another protocol");
    Ok(stream)
}

async fn measure(mut stream: Stream) -> Result<String> {
    let mut round_trips = Vec::new();
    for number in 0..ECHOES as u64 {
        let start = Instant::now();
        send(&mut stream, &number.to_be_bytes()).await?;
        ensure!(stream.read_u64().await? == number, "an echo came back changed");
        round_trips.push(start.elapsed());
    }
    round_trips.sort();

    // Both ends have made the bytes before the clock starts.
    let seed = wattmesh_node::random();
    send(&mut stream, &seed.to_be_bytes()).await?;
    let bytes = noise(seed);
    stream.read_u8().await?;
    let start = Instant::now();
    send(&mut stream, &bytes).await?;
    let right = stream.read_u64().await?;
    let elapsed = start.elapsed();
    stream.shutdown().await?;
    ensure!(right == BYTES as u64, "the bytes from {right} on arrived changed");
    let [median, worst] = [50, 99].map(|percent| round_trips[ECHOES * percent / 100].as_secs_f64() * 1e6);
    Ok(format!(
        "{}\nlatency     {median:.0} µs median round trip, {worst:.0} µs at the 99th percentile",
        rate(elapsed)
    ))
}

async fn answer(mut stream: Stream) -> Result<String> {
    for _ in 0..ECHOES {
        let number = stream.read_u64().await?;
        send(&mut stream, &number.to_be_bytes()).await?;
    }
    let (expected, mut bytes) = (noise(stream.read_u64().await?), vec![1; BYTES]);
    send(&mut stream, &[0]).await?;
    let start = Instant::now();
    stream.read_exact(&mut bytes).await?;
    let elapsed = start.elapsed();
    let right = if bytes == expected {
        BYTES
    } else {
        bytes.iter().zip(&expected).take_while(|(a, b)| a == b).count()
    };
    send(&mut stream, &(right as u64).to_be_bytes()).await?;
    // The caller ends the stream once it has the answer.
    ensure!(stream.read(&mut [0]).await? == 0, "more came than was expected");
    ensure!(right == BYTES, "the bytes from {right} on arrived changed");
    Ok(rate(elapsed))
}

async fn send(stream: &mut Stream, bytes: &[u8]) -> std::io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}

/// A random block, again and again, each time stamped with its number so that none can take another's place.
fn noise(seed: u64) -> Vec<u8> {
    let words = (0..BLOCK as u64 / 8).map(|word| xxh3_64_with_seed(&word.to_be_bytes(), seed));
    let mut bytes = words.flat_map(u64::to_be_bytes).collect::<Vec<_>>().repeat(BYTES / BLOCK);
    for (block, number) in bytes.chunks_mut(BLOCK).zip(0_u64..) {
        block[..8].copy_from_slice(&number.to_be_bytes());
    }
    bytes
}

fn rate(elapsed: Duration) -> String {
    format!("throughput  {:.1} MB/s", BYTES as f64 / 1e6 / elapsed.as_secs_f64())
}

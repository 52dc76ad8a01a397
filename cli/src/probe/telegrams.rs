//! Listens for P1 and SML. It writes nothing.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use tokio::time::{Instant, timeout_at};
use wattmesh_agent::live::MeterClock;
use wattmesh_agent::live::telegrams::{P1, Port, Speaker, read_key};
use wattmesh_formats::telegram::{Dialect, Flaw, Telegram, Telegrams};
use wattmesh_node::clock;
use wattmesh_protocol::{Catalog, Flags, Rows, timestamp};

use super::{Found, Kind, Probe, quoted, values};

const METER: &str = "home";

pub async fn probe(probe: &Probe, port: Port) -> Result<Found> {
    let key = probe.key_file.as_deref().map(read_key).transpose()?;
    let mut dialects = vec![(Kind::P1, Dialect::P1 { key, zone: None }), (Kind::Sml, Dialect::Sml)];
    dialects.retain(|(kind, _)| probe.may_be(*kind));
    let bauds = if matches!(port, Port::Serial(_)) { &P1::BAUDS[..] } else { &P1::BAUDS[..1] };
    let mut last_flaw = None;
    for &baud in bauds {
        let (mut line, deadline, mut heard) = (port.open(baud).await?, Instant::now() + probe.wait(), 0);
        eprintln!("Listening to {port}{} for up to {}.", speed(&port, baud, ""), probe.wait);
        let mut streams: Vec<_> =
            dialects.iter().map(|(kind, of)| (*kind, Telegrams::new(of.clone()))).collect();
        while Instant::now() < deadline
            && let Ok(bytes) = timeout_at(deadline, line.read()).await
        {
            let bytes = bytes?;
            heard += bytes.len();
            for (kind, stream) in &mut streams {
                for telegram in stream.push(bytes) {
                    match telegram {
                        Ok(telegram) => return found(probe, *kind, &port, baud, &telegram),
                        Err(Flaw::NoKey) => bail!(Certain(
                            "an encrypted P1 meter; ask the grid operator for its key, and pass a file that holds it as --key-file"
                        )),
                        Err(Flaw::WrongKey) => {
                            bail!(Certain("an encrypted P1 meter, but that key is not its key"))
                        }
                        Err(flaw) => last_flaw = Some(flaw),
                    }
                }
            }
        }
        if heard == 0 {
            bail!("P1 or SML: nothing came. Is the cable in the meter, and its port switched on?");
        }
    }
    Err(match last_flaw {
        Some(flaw) => anyhow!("P1 or SML: {flaw}"),
        None => anyhow!("P1 or SML: bytes came, but no telegram. A P1 cable must invert the signal"),
    })
}

/// What is there is known, so nothing else should be tried on it.
#[derive(Debug)]
pub struct Certain(&'static str);

impl std::fmt::Display for Certain {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "found {}", self.0)
    }
}

fn speed(port: &Port, baud: u32, framing: &str) -> String {
    if matches!(port, Port::Serial(_)) { format!(" at {baud} baud{framing}") } else { String::new() }
}

fn found(probe: &Probe, kind: Kind, port: &Port, baud: u32, telegram: &Telegram) -> Result<Found> {
    let (mut catalog, mut rows) = (Catalog::default(), Rows::default());
    for value in &telegram.values {
        rows.push(catalog.intern(value.series(METER))?, 0, value.value, Flags::empty());
    }
    let mut values = values(&catalog, &rows);
    let (_, flags) = MeterClock::default().stamp(telegram.time, clock::wall());
    values.extend(telegram.time.filter(|_| !flags.is_empty()).map(|time| {
        format!("Its clock says {}, so its readings will get this machine's time.", timestamp(time))
    }));
    let path = |path: &Path| quoted(&path.to_string_lossy());
    let kind = if kind == Kind::P1 { "p1" } else { "sml" };
    let mut toml = format!("[[source]]\nkind = \"{kind}\"\nmeter = \"{METER}\"\n");
    toml += &match port {
        Port::Serial(port) => format!("port = {}\nbaud = {baud}\n", path(&lasting_name(port)?)),
        Port::Tcp(address) => format!("address = {}\n", quoted(address)),
    };
    if let Some(key_file) = probe.key_file.as_ref().filter(|_| kind == "p1") {
        toml += &format!("key_file = {}\n", path(&std::path::absolute(key_file)?));
    }
    let framing = if telegram.has_parity { ", 7E1" } else { ", 8N1" };
    Ok(Found { what: format!("the {}{}", telegram.sender, speed(port, baud, framing)), values, toml })
}

/// `ttyUSB0` may be `ttyUSB1` after a replug, whereas udev's link is named after the cable.
fn lasting_name(port: &Path) -> Result<PathBuf> {
    let device = port.canonicalize()?;
    let mut links =
        std::fs::read_dir("/dev/serial/by-id").into_iter().flatten().flatten().map(|link| link.path());
    let link = links.find(|link| link.canonicalize().is_ok_and(|target| target == device));
    Ok(link.map_or_else(|| std::path::absolute(port), Ok)?)
}

//! What the three kinds of sensor share: small files that hold one value each.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result};
use wattmesh_protocol::SeriesKind;

use crate::live::decimal::Decimal;

/// No attribute that is read here is longer.
const MAX_BYTES: u64 = 4096;
const ENODATA: i32 = rustix::io::Errno::NODATA.raw_os_error();

pub struct Quantity {
    /// The kernel's name for it.
    pub name: &'static str,
    channel: &'static str,
    unit: &'static str,
    /// The kernel's unit, as a power of ten of `unit`.
    exponent: i32,
}

pub struct Sample {
    pub channel: String,
    pub unit: &'static str,
    pub kind: SeriesKind,
    /// `None` from a sensor that is switched off.
    pub value: Result<Option<f64>>,
}

impl Quantity {
    pub const fn new(name: &'static str, channel: &'static str, unit: &'static str, exponent: i32) -> Self {
        Quantity { name, channel, unit, exponent }
    }

    pub fn sample(&self, suffix: &str, number: Result<Decimal>) -> Sample {
        let value = match number {
            Err(error) if error.downcast_ref().and_then(io::Error::raw_os_error) == Some(ENODATA) => Ok(None),
            Err(error) => Err(error),
            Ok(number) => {
                let value = number.times(Decimal::new(1, self.exponent)).and_then(Decimal::value);
                value.map(Some).context("it is too large")
            }
        };
        Sample {
            channel: if suffix.is_empty() {
                self.channel.into()
            } else {
                format!("{}_{suffix}", self.channel)
            },
            unit: self.unit,
            kind: if self.channel == "energy" { SeriesKind::Counter } else { SeriesKind::Gauge },
            value,
        }
    }
}

pub fn entries(folder: &Path) -> Result<BTreeSet<String>> {
    let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
    let names: io::Result<_> = fs::read_dir(folder).and_then(|entries| entries.map(name).collect());
    names.with_context(|| format!("cannot list {}", folder.display()))
}

pub fn text(path: &Path) -> io::Result<String> {
    Ok(io::read_to_string(File::open(path)?.take(MAX_BYTES))?.trim().into())
}

pub fn number(device: &Path, file: &str) -> Result<Decimal> {
    let text = text(&device.join(file)).with_context(|| format!("cannot read {file}"))?;
    Decimal::parse(&text).with_context(|| format!("{file} holds no number"))
}

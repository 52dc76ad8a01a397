//! Register maps as users write them, and the few requests that read one.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use wattmesh_protocol::{SeriesKind, sort};

use super::value::{Encoding, Order, Sentinel, Type};
use crate::live::decimal::Decimal;

const BUILT_IN: &str =
    concat!(include_str!("../../../profiles/sdm120.toml"), include_str!("../../../profiles/sdm630.toml"));
/// The most that a reply can carry.
pub const MAX_REGISTERS: u16 = 125;

pub type Profiles = BTreeMap<String, Profile>;

pub fn built_in() -> Result<Profiles> {
    wattmesh_node::config::parse(BUILT_IN, Path::new(""))
}

/// The only functions that are ever sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "u8")]
pub enum Function {
    Holding = 3,
    Input = 4,
}

impl TryFrom<u8> for Function {
    type Error = &'static str;

    fn try_from(code: u8) -> Result<Self, Self::Error> {
        match code {
            3 => Ok(Function::Holding),
            4 => Ok(Function::Input),
            _ => Err("the function is 3 for holding registers, or 4 for input registers"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    function: Option<Function>,
    r#type: Option<Type>,
    word_order: Option<Order>,
    byte_order: Option<Order>,
    max_registers: Option<u16>,
    /// How many unused registers a request may span. Many devices refuse any.
    #[serde(default)]
    max_gap: u16,
    channels: BTreeMap<String, Channel>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Channel {
    address: u16,
    function: Option<Function>,
    r#type: Option<Type>,
    word_order: Option<Order>,
    byte_order: Option<Order>,
    scale: Option<f64>,
    #[serde(default)]
    unit: String,
    kind: Option<SeriesKind>,
    #[serde(default)]
    missing: Vec<Sentinel>,
}

impl Profile {
    /// The orders are one device's: they outrank the profile's, and yield to a channel's.
    pub fn map(&self, word_order: Option<Order>, byte_order: Option<Order>) -> Result<Map> {
        let limit = self.max_registers.unwrap_or(MAX_REGISTERS);
        ensure!(limit <= MAX_REGISTERS, "`max_registers` is at most {MAX_REGISTERS}");
        ensure!(!self.channels.is_empty(), "it has no channels");
        let register = |name: &str, channel: &Channel| {
            let r#type = channel.r#type.or(self.r#type).context("it needs a `type`")?;
            ensure!(r#type.words() <= limit, "it is longer than `max_registers`");
            ensure!(
                channel.address.checked_add(r#type.words() - 1).is_some(),
                "it ends past the last register"
            );
            let scale = Some(channel.scale.unwrap_or(1.0)).filter(|scale| scale.is_normal());
            let missing = channel.missing.iter().map(|&sentinel| r#type.bits_of(sentinel));
            let too_wide = || anyhow!("`missing` must hold whole numbers of {} bits", 16 * r#type.words());
            Ok(Register {
                channel: name.into(),
                unit: channel.unit.clone(),
                kind: channel.kind.unwrap_or_else(|| usual_kind(&channel.unit)),
                function: channel.function.or(self.function).context("it needs a `function`")?,
                address: channel.address,
                encoding: Encoding {
                    r#type,
                    word_order: channel.word_order.or(word_order).or(self.word_order).unwrap_or_default(),
                    byte_order: channel.byte_order.or(byte_order).or(self.byte_order).unwrap_or_default(),
                },
                scale: scale.and_then(Decimal::of_float).context("`scale` must be a number other than 0")?,
                missing: missing.collect::<Option<_>>().ok_or_else(too_wide)?,
            })
        };
        let registers = self
            .channels
            .iter()
            .map(|(name, channel)| register(name, channel).with_context(|| format!("channel {name:?}")));
        Ok(Map::new(registers.collect::<Result<_>>()?, limit, self.max_gap))
    }
}

/// A register of energy or volume nearly always holds a running total.
fn usual_kind(unit: &str) -> SeriesKind {
    match unit.to_lowercase().trim_start_matches(['k', 'm', 'g']) {
        "wh" | "varh" | "vah" | "j" | "3" | "³" | "l" => SeriesKind::Counter,
        _ => SeriesKind::Gauge,
    }
}

#[derive(Debug, PartialEq)]
pub struct Register {
    pub channel: String,
    pub unit: String,
    pub kind: SeriesKind,
    function: Function,
    address: u16,
    encoding: Encoding,
    scale: Decimal,
    missing: Vec<u64>,
}

impl Register {
    fn end(&self) -> u32 {
        u32::from(self.address) + u32::from(self.encoding.r#type.words())
    }

    /// Its value in the reply to a request, or `None` if the device has none.
    pub fn read(&self, request: Request, reply: &[u16]) -> Option<f64> {
        let bits = self.encoding.bits(reply.get(usize::from(self.address - request.address)..)?);
        self.encoding
            .r#type
            .number(bits.filter(|bits| !self.missing.contains(bits))?)?
            .times(self.scale)?
            .value()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Request {
    pub function: Function,
    pub address: u16,
    pub count: u16,
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let table = if self.function == Function::Input { "input" } else { "holding" };
        match self.count {
            1 => write!(f, "{table} register {}", self.address),
            _ => write!(f, "{table} registers {} to {}", self.address, self.address + (self.count - 1)),
        }
    }
}

/// A profile with everything settled.
#[derive(Debug, PartialEq)]
pub struct Map {
    /// By function and address.
    pub registers: Vec<Register>,
    /// The runs of `registers` that are read together.
    pub runs: Vec<Range<usize>>,
}

impl Map {
    fn new(mut registers: Vec<Register>, limit: u16, max_gap: u16) -> Map {
        sort::by_key(&mut registers, |register| (register.function, register.address, register.end()));
        let mut map = Map { registers, runs: Vec::new() };
        for (index, next) in map.registers.iter().enumerate() {
            let joins = map.runs.last().map(|run| map.request(run)).is_some_and(|request| {
                let start = u32::from(request.address);
                request.function == next.function
                    && u32::from(next.address) <= start + u32::from(request.count) + u32::from(max_gap)
                    && next.end() - start <= limit.into()
            });
            match map.runs.last_mut().filter(|_| joins) {
                Some(run) => run.end += 1,
                None => map.runs.push(index..index + 1),
            }
        }
        map
    }

    pub fn request(&self, run: &Range<usize>) -> Request {
        let Register { function, address, .. } = self.registers[run.start];
        let end = self.registers[run.clone()].iter().map(Register::end).max().unwrap_or(address.into());
        Request { function, address, count: (end - u32::from(address)) as u16 }
    }
}

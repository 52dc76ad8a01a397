//! `kind = "modbus"`: one bus and its slaves.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::rc::Rc;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use wattmesh_node::link::Address;
use wattmesh_protocol::{Catalog, Millis, Period, SECOND, Series};

use super::bus::{Bus, Member};
use super::line::{Line, Parity, Route};
use super::profile::{Profiles, built_in};
use super::slave::Slave;
use super::value::Order;
use crate::live::{Outlet, Source, Surroundings, Task, ticks};

crate::live::with_common_keys! {
    pub struct Modbus {
        port: Option<PathBuf>,
        baud: Option<u32>,
        parity: Option<Parity>,
        stop_bits: Option<u8>,
        address: Option<Address>,
        framing: Option<Framing>,
        interval: Option<Period>,
        timeout: Option<Period>,
        pause: Option<Period>,
        /// For slaves that name none.
        profile: Option<String>,
        #[serde(default)]
        profiles: Profiles,
        profile_file: Option<PathBuf>,
        slaves: Vec<Slaves>,
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Framing {
    Tcp,
    Rtu,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Slaves {
    id: Ids,
    meter: Option<String>,
    profile: Option<String>,
    word_order: Option<Order>,
    byte_order: Option<Order>,
}

/// `7`, or `"1-20, 25"`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "WrittenIds")]
pub struct Ids(pub Vec<u8>);

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected an id from 0 to 255, or several such as \"1-20, 25\"")]
enum WrittenIds {
    One(u8),
    Several(String),
}

impl TryFrom<WrittenIds> for Ids {
    type Error = &'static str;

    fn try_from(written: WrittenIds) -> Result<Ids, Self::Error> {
        match written {
            WrittenIds::One(id) => Ok(Ids(vec![id])),
            WrittenIds::Several(text) => text.parse(),
        }
    }
}

impl FromStr for Ids {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Ids, Self::Err> {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            Some(first.trim().parse::<u8>().ok()?..=last.trim().parse().ok()?)
                .filter(|range| !range.is_empty())
        };
        let ranges: Option<Vec<_>> = text.split(',').map(range).collect();
        let ids = ranges.ok_or("expected ids from 0 to 255, such as \"1-20, 25\"")?.into_iter().flatten();
        Ok(Ids(BTreeSet::from_iter(ids).into_iter().collect()))
    }
}

impl Modbus {
    fn route(&self) -> Result<Route> {
        match (&self.port, &self.address) {
            (Some(port), None) => {
                let (baud, stop_bits) = (self.baud.unwrap_or(9600), self.stop_bits.unwrap_or(1));
                ensure!(self.framing != Some(Framing::Tcp), "a serial `port` carries RTU: remove `framing`");
                ensure!(baud >= 300, "`baud` must be at least 300");
                ensure!(matches!(stop_bits, 1 | 2), "`stop_bits` is 1 or 2");
                Ok(Route::Serial {
                    port: port.clone(),
                    baud,
                    parity: self.parity.unwrap_or_default(),
                    stop_bits,
                })
            }
            (None, Some(address)) => {
                ensure!(
                    self.baud.is_none() && self.parity.is_none() && self.stop_bits.is_none(),
                    "with an `address`, `baud`, `parity` and `stop_bits` are set in the gateway"
                );
                let route = if self.framing == Some(Framing::Rtu) { Route::RtuOverTcp } else { Route::Tcp };
                Ok(route(address.to_string()))
            }
            _ => bail!(
                "set either `port`, such as \"/dev/ttyUSB0\", or `address`, such as \"192.168.1.20:502\""
            ),
        }
    }

    /// A user's own outrank the built-in ones, so a new built-in never changes a working bus.
    fn profiles(&self) -> Result<Profiles> {
        let mut profiles = built_in()?;
        if let Some(file) = &self.profile_file {
            profiles.extend(wattmesh_node::config::load::<Profiles>(file)?);
        }
        profiles.extend(self.profiles.clone());
        Ok(profiles)
    }

    fn members(&self, route: &Route, catalog: &mut Catalog) -> Result<Vec<Member>> {
        let (profiles, mut members, mut owners) = (self.profiles()?, Vec::<Member>::new(), BTreeMap::new());
        let known = || profiles.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        for Slaves { id: Ids(ids), meter, profile, word_order, byte_order } in &self.slaves {
            let name = profile.as_ref().or(self.profile.as_ref());
            let name = name.with_context(|| format!("slave {} needs a `profile`: {}", ids[0], known()))?;
            let profile =
                profiles.get(name).with_context(|| format!("no profile {name:?} among {}", known()))?;
            let map =
                Rc::new(profile.map(*word_order, *byte_order).with_context(|| format!("profile {name:?}"))?);
            let meter = meter.as_ref().or(self.meter.as_ref());
            let meter = meter
                .with_context(|| format!("slave {} needs a `meter`, such as \"flat-{{id}}\"", ids[0]))?;
            for &id in ids {
                ensure!(route.takes(id), "slave {id}: RTU's ids are 1 to 247");
                let meter = meter.replace("{id}", &id.to_string());
                if let Some(other) = owners.insert(meter.clone(), id) {
                    bail!("slaves {other} and {id} are both named {meter:?}: put {{id}} in `meter`");
                }
                let series = map.registers.iter().map(|register| {
                    let series = Series::new(&meter, &register.channel, &register.unit, register.kind);
                    catalog
                        .intern(series)
                        .with_context(|| format!("slave {id}, channel {:?}", register.channel))
                });
                let series = series.collect::<Result<_>>()?;
                // One device may hold several meters, but not the same one twice.
                let is_again = members.iter().any(|other| other.slave.id == id && other.slave.map == map);
                ensure!(!is_again, "slave {id} is listed twice");
                members.push(Member {
                    meter,
                    series,
                    slave: Slave::new(id, map.clone()),
                    cause: String::new(),
                });
            }
        }
        ensure!(!members.is_empty(), "`slaves` is empty");
        Ok(members)
    }

    pub(super) fn bus(&self, catalog: &mut Catalog) -> Result<Bus> {
        let (route, interval) = (self.route()?, ticks::interval(self.interval)?);
        let members = self.members(&route, catalog)?;
        let timeout = self.timeout.unwrap_or(Period(SECOND.min(interval / 4)));
        let line = Line::new(route, timeout.into(), self.pause.map(Into::into));
        let counts =
            members.iter().flat_map(|it| it.slave.map.runs.iter().map(|run| it.slave.map.request(run).count));
        let patience = line.patience(counts.max().unwrap_or(0)).as_millis() as Millis;
        ensure!(
            patience <= interval / 2,
            "a slave that does not answer would take {}, over half of the `interval`: lengthen that, or shorten `timeout`",
            Period(patience)
        );
        Ok(Bus { place: self.place(), line, members, interval, patience })
    }
}

impl Source for Modbus {
    fn place(&self) -> String {
        let port = self.port.as_ref().map(|port| port.display().to_string());
        port.or(self.address.as_ref().map(Address::to_string)).unwrap_or("modbus".into())
    }

    fn check(&self, _: &Surroundings<'_>) -> Result<()> {
        self.bus(&mut Catalog::default()).map(drop)
    }

    fn start(&self, mut outlet: Outlet, agent: &Surroundings<'_>) -> Result<Task> {
        Ok(Box::pin(self.bus(&mut outlet.catalog)?.run(outlet, agent.metrics.clone())))
    }
}

//! The meters that a partition has readings of, by name, and what they draw together.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wattmesh_analytics::load::{Draw, Load};
use wattmesh_protocol::{Catalog, Columns, HOUR, Millis, Run, Series, SeriesKind, timestamp};

use crate::api::fleet::{ChannelStatus, MeterList, MeterStatus};
use crate::detection::replays::Origin;

/// A search looks inside this many names. Past them it finds only those that start with its text.
const SEARCHED: usize = 20_000;
/// How far a meter's clock may be ahead.
const SKEW: Millis = HOUR;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Census {
    meters: BTreeMap<Arc<str>, Meter>,
    channels: Vec<Channel>,
    /// The place in `channels` of each series of the live catalog.
    live: Vec<u32>,
    pub load: Load,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Meter {
    agent: Option<Arc<str>>,
    channels: Vec<u32>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Channel {
    name: Arc<str>,
    unit: Arc<str>,
    kind: SeriesKind,
    readings: u64,
    first: Millis,
    last: (Millis, f64),
    has_agent: bool,
    /// `None` if it is no part of the load.
    draw: Option<Draw>,
}

impl Census {
    /// Takes one delivery. A replay has a catalog of its own, and adds nothing to the load.
    pub fn take(&mut self, sender: &Arc<str>, catalog: &Catalog, columns: &Columns, received: Millis) {
        let origin = Origin::of(sender);
        if origin != Origin::Replay {
            for (_, series) in catalog.iter().skip(self.live.len()) {
                let place = self.enlist(series);
                self.live.push(place);
            }
        }
        for run in columns.runs() {
            let series = &catalog[run.series];
            let place =
                if origin == Origin::Replay { self.enlist(series) } else { self.live[run.series.index()] };
            let channel = &mut self.channels[place as usize];
            channel.note(run, received + SKEW);
            if let Some(draw) = channel.draw.as_mut().filter(|_| origin != Origin::Replay) {
                draw.count(series, run, received + SKEW, &mut self.load);
            }
            if origin == Origin::Agent && !std::mem::replace(&mut channel.has_agent, true) {
                self.meters.entry(series.meter.clone()).or_default().agent = Some(sender.clone());
            }
        }
    }

    fn enlist(&mut self, series: &Series) -> u32 {
        let (meter, channels) = (self.meters.entry(series.meter.clone()).or_default(), &mut self.channels);
        let is_it = |one: &Channel| one.name == series.channel && one.unit == series.unit;
        if let Some(&place) = meter.channels.iter().find(|&&place| is_it(&channels[place as usize])) {
            return place;
        }
        let mut draw = Draw::of(series);
        meter.channels.iter().for_each(|&place| Draw::compete(&mut draw, &mut channels[place as usize].draw));
        channels.push(Channel {
            name: series.channel.clone(),
            unit: series.unit.clone(),
            kind: series.kind,
            readings: 0,
            first: Millis::MAX,
            last: (Millis::MIN, f64::NAN),
            has_agent: false,
            draw,
        });
        *meter.channels.push_mut(channels.len() as u32 - 1)
    }

    pub fn meters(&self) -> usize {
        self.meters.len()
    }

    pub fn series(&self) -> usize {
        self.channels.len()
    }

    pub fn find(&self, name: &str) -> Option<MeterStatus> {
        self.meters.get_key_value(name).map(|meter| self.describe(meter))
    }

    /// The first `most` after a name that have the text in theirs, in any case.
    pub fn search(&self, text: &str, after: Option<&str>, most: usize) -> MeterList {
        let has_text = |name: &str| {
            let mut parts = name.as_bytes().windows(text.len().max(1));
            text.is_empty() || parts.any(|part| part.eq_ignore_ascii_case(text.as_bytes()))
        };
        let mut names = self.meters.range::<str, _>((after.map_or(Unbounded, Excluded), Unbounded));
        let mut found: Vec<_> =
            names.by_ref().take(SEARCHED).filter(|(name, _)| has_text(name)).take(most).collect();
        let unsearched = names.next().filter(|_| found.len() < most);
        if let Some((next, _)) = unsearched {
            let rest = self.meters.range::<str, _>((Included(text.max(next)), Unbounded));
            found.extend(rest.take_while(|(name, _)| name.starts_with(text)).take(most - found.len()));
        }
        let meters = found.into_iter().map(|meter| self.describe(meter)).collect();
        MeterList { meters, next: None, complete: unsearched.is_none() }
    }

    /// The channel that tells its load comes first.
    fn describe(&self, (name, meter): (&Arc<str>, &Meter)) -> MeterStatus {
        let channels = meter.channels.iter().map(|&place| &self.channels[place as usize]);
        let mut channels: Vec<_> = channels.filter(|channel| channel.readings > 0).collect();
        channels.sort_by_key(|channel| (channel.draw.is_none(), &channel.name));
        let describe = |channel: &Channel| ChannelStatus {
            name: channel.name.clone(),
            unit: channel.unit.clone(),
            kind: channel.kind,
            readings: channel.readings,
            first: timestamp(channel.first),
            last: timestamp(channel.last.0),
            value: Some(channel.last.1).filter(|value| value.is_finite()),
        };
        let channels = channels.into_iter().map(describe).collect();
        MeterStatus { name: name.clone(), agent: meter.agent.clone(), channels }
    }
}

impl Channel {
    /// It looks only at the ends of the run. A time past the horizon is the last only until another comes.
    fn note(&mut self, run: Run<'_>, horizon: Millis) {
        for end in [0, run.times.len() - 1] {
            let (time, last) = (run.times[end], self.last.0);
            self.first = self.first.min(time);
            if last == Millis::MIN || last > horizon || (last..=horizon).contains(&time) {
                self.last = (time, run.values[end]);
            }
        }
        self.readings += run.times.len() as u64;
    }
}

#[cfg(test)]
mod tests {
    use wattmesh_protocol::{DAY, Flags, MINUTE, Reading};

    use super::*;

    fn deliver(
        census: &mut Census,
        sender: &str,
        catalog: &mut Catalog,
        meters: &[String],
        times: &[Millis],
    ) {
        let mut columns = Columns::default();
        for meter in meters {
            let reading = |&time| Reading { time, value: 2.0, flags: Flags::empty(), weight: 1.0 };
            times.iter().map(reading).for_each(|reading| columns.add(reading));
            columns.end_run(catalog.intern(Series::new(meter, "power", "kW", SeriesKind::Gauge)).unwrap());
        }
        census.take(&sender.into(), catalog, &columns, DAY);
    }

    #[test]
    fn a_replay_is_listed_and_is_no_load() {
        let (mut census, times) = (Census::default(), [0, 5 * MINUTE, 9 * DAY]);
        deliver(&mut census, "replay/x", &mut Catalog::default(), &["replay/x/flat".into()], &times);
        deliver(&mut census, "pi", &mut Catalog::default(), &["flat".into()], &times);
        let agents = census.search("FLAT", None, 9).meters.into_iter().map(|meter| meter.agent);
        assert!(agents.eq([Some("pi".into()), None]));
        assert!(census.load.levels().iter().map(|level| level.kilowatts).eq([2.0]));
        assert!(census.find("flat").unwrap().channels[0].last < timestamp(DAY));
    }

    #[test]
    fn a_search_of_many_names_still_finds_those_that_start_with_its_text() {
        let (mut census, names) = (Census::default(), (0..30_000).map(|number| format!("m{number:05}")));
        deliver(&mut census, "pi", &mut Catalog::default(), &names.collect::<Vec<_>>(), &[0]);
        let search = |text, after| {
            let MeterList { meters, complete, .. } = census.search(text, after, 2);
            (meters.iter().map(|meter| &*meter.name).collect::<Vec<_>>().join(" "), complete)
        };
        assert_eq!(search("", Some("m00007")), ("m00008 m00009".into(), true));
        assert_eq!(search("999", None), ("m00999 m01999".into(), true));
        assert_eq!(search("m2999", None), ("m29990 m29991".into(), false));
        assert_eq!(search("29999", None), (String::new(), false));
    }
}

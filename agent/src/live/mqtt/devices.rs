//! Makes readings and health of messages.

use std::collections::HashMap;
use std::sync::Arc;

use wattmesh_formats::Zone;
use wattmesh_formats::points::mapping::Mapping;
use wattmesh_formats::points::presets::Preset;
use wattmesh_formats::points::{News, Point, matches};
use wattmesh_node::clock;
use wattmesh_node::mqtt::Publish;
use wattmesh_protocol::{DAY, Flags, Millis, SECOND, SeriesId};
use xxhash_rust::xxh3::xxh3_64;

use super::Settings;
use crate::live::{MeterClock, Outlet, Surroundings};

/// What a session has kept comes in one rush, which a pause of this long ends.
const PAUSE: Millis = 2 * SECOND;
const OLDEST_KEPT: Millis = 30 * DAY;

pub enum Reader {
    Preset(Preset),
    Mapping(Mapping),
}

pub struct Devices {
    reader: Reader,
    meter: Option<String>,
    zone: Option<Zone>,
    own_topics: Vec<String>,
    /// Those that have given readings, since the start or before. A lamp that is unplugged is no alert.
    known: HashMap<Arc<str>, Device>,
    /// Until when a message may be one that the broker has kept.
    catches_up_until: Millis,
    is_bridge_down: bool,
}

#[derive(Default)]
struct Device {
    clock: MeterClock,
    /// The time that it last claimed, and the hash of the values that came with it.
    last: Option<(Millis, u64)>,
    /// The time that its last readings were given, when that was first given, and their first series.
    stamped: Option<(Millis, Millis, SeriesId)>,
    is_offline: bool,
}

impl Device {
    fn stamp(&mut self, claim: Option<Millis>, now: Millis, series: SeriesId) -> (Millis, Flags) {
        let (time, flags) = match self.stamped {
            // Its outputs may each have a message, all with the one time. That is no frozen clock.
            Some((time, since, other)) if claim == Some(time) && other != series && now - since < PAUSE => {
                self.stamped = Some((time, since, series));
                return (time, Flags::empty());
            }
            // Messages that arrive in one rush must not look like repeats of each other.
            Some((time, ..)) if claim.is_none() && (now..now + PAUSE).contains(&time) => {
                (time + 1, Flags::empty())
            }
            _ => self.clock.stamp(claim, now),
        };
        self.stamped = Some((time, now, series));
        (time, flags)
    }
}

impl Devices {
    pub fn new(settings: &Settings, reader: Reader, agent: &Surroundings<'_>) -> Devices {
        Devices {
            reader,
            meter: settings.meter.clone(),
            zone: settings.timezone.clone(),
            own_topics: agent.own_topics.to_vec(),
            known: agent.meters.iter().map(|meter| (meter.clone(), Device::default())).collect(),
            catches_up_until: Millis::MIN,
            is_bridge_down: false,
        }
    }

    pub fn connected(&mut self, is_resumed: bool) {
        self.catches_up_until = if is_resumed { clock::steady() + PAUSE } else { Millis::MIN };
    }

    pub fn subscribed(&self, outlet: &Outlet) {
        if !self.is_bridge_down {
            outlet.health.link_up();
        }
    }

    pub fn take(&mut self, message: &Publish, outlet: &mut Outlet) {
        let Publish { topic, payload, retain, .. } = message;
        if self.own_topics.iter().any(|own| matches(own, topic)) {
            return;
        }
        let mut complain = |cause: String| {
            if !retain {
                outlet.refuse("mqtt_messages", "unreadable", format_args!("{topic:?}: {cause}"));
            }
        };
        let news = match &self.reader {
            Reader::Preset(preset) => preset.read(topic, payload),
            Reader::Mapping(mapping) => mapping.read(topic, payload, &mut complain),
        };
        match news {
            Err(cause) => complain(cause),
            Ok(News::Readings(point)) if !retain => self.read(point, message.pkid != 0, outlet),
            Ok(News::Presence { meter, is_online }) => {
                let meter = self.meter.as_ref().unwrap_or(&meter);
                let Some(device) = self.known.get_mut(&**meter) else { return };
                device.is_offline = !is_online;
                // A last will that is retained still stands, but an old greeting shows no life.
                if !is_online {
                    outlet.health.down(meter, format_args!("it says so on {topic}"));
                } else if !retain {
                    outlet.health.up(meter);
                }
            }
            Ok(News::Bridge { is_online }) => {
                self.is_bridge_down = !is_online;
                if is_online {
                    outlet.health.link_up();
                } else {
                    outlet.health.link_down(format_args!("the bridge says so on {topic}"));
                }
            }
            Ok(News::Readings(_) | News::Nothing) => {}
        }
    }

    fn read(&mut self, mut point: Point, could_be_kept: bool, outlet: &mut Outlet) {
        point.meter = self.meter.clone().unwrap_or(point.meter);
        let mut readings = Vec::new();
        for value in &point.values {
            match outlet.catalog.intern(point.series(value)) {
                Ok(series) => readings.push((series, value.value)),
                Err(error) => outlet.refuse("readings", "unfit", format_args!("{:?}: {error}", point.meter)),
            }
        }
        if readings.is_empty() {
            return;
        }
        let (now, device) = (outlet.now(), self.known.entry(point.meter.as_str().into()).or_default());
        let (mut claim, hash) =
            (point.time(self.zone.as_ref(), now), xxh3_64(format!("{readings:?}").as_bytes()));
        let last = device.last;
        device.last = claim.map(|time| (time, hash)).or(last);
        match self.reader {
            // It repeats its cache when it starts, for devices that are gone too.
            Reader::Preset(Preset::Zigbee2mqtt)
                if device.is_offline || (claim.is_some() && device.last == last) =>
            {
                return;
            }
            // Several reports may come within the one second that it names.
            Reader::Preset(Preset::Zigbee2mqtt) => {
                claim = claim.filter(|time| last.is_none_or(|(last, _)| last != *time))
            }
            // One that notifies may say it all again as a status.
            Reader::Preset(Preset::Shelly)
                if claim.is_none() && last.is_some_and(|(last, _)| (now - last).abs() < 90 * SECOND) =>
            {
                return;
            }
            _ => {}
        }
        let was_kept = could_be_kept && clock::steady() <= self.catches_up_until;
        let is_in_order = |time: &Millis| {
            (now - OLDEST_KEPT..now).contains(time) && last.is_none_or(|(last, _)| last < *time)
        };
        let (time, flags) = match claim.filter(|time| was_kept && is_in_order(time)) {
            Some(time) => {
                // A backlog is over once it has reached the present.
                if now - time > 60 * SECOND {
                    self.catches_up_until = clock::steady() + PAUSE;
                }
                (time, Flags::empty())
            }
            None => device.stamp(claim, now, readings[0].0),
        };
        let (time, flags) = match claim {
            // Its own time is better than a guess.
            Some(own) if own > now && last.is_none_or(|(last, _)| last <= own) && clock::is_guess_at(own) => {
                (own, Flags::empty())
            }
            _ => (time, flags),
        };
        if claim.is_none() {
            outlet.note(time);
        }
        readings.into_iter().for_each(|(series, value)| outlet.rows.push(series, time, value, flags));
        outlet.health.up(&point.meter);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outputs_may_share_a_time_but_a_frozen_clock_is_still_caught() {
        let mut device = Device::default();
        let stamps = [(0, 0), (5, 1), (60 * SECOND, 0), (60 * SECOND + 5, 1)]
            .map(|(delay, series)| device.stamp(Some(DAY), DAY + delay, SeriesId(series)).1.is_empty());
        assert_eq!(stamps, [true, true, false, false]);
    }

    #[test]
    fn messages_in_one_rush_get_times_of_their_own() {
        let mut device = Device::default();
        assert_eq!(
            [0, 0, 1, 9].map(|delay| device.stamp(None, DAY + delay, SeriesId(0)).0 - DAY),
            [0, 1, 2, 9]
        );
    }
}

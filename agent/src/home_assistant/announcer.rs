//! What Home Assistant has been told, and what it is due. No I/O, no clock.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;

use serde::Deserialize;
use wattmesh_node::mqtt::Message;
use wattmesh_protocol::{Alert, AlertKind, Millis, SECOND, Scope};

use super::Settings;
use super::books::{Books, Figure, MAX_METERS, Meter};
use super::discovery::Device;

/// A round ends with the meter that reaches this many messages.
pub const ROUND: usize = 50;
/// Home Assistant subscribes to an entity's state a moment after it has heard of it.
const SUBSCRIBES_WITHIN: Millis = 3 * SECOND;

pub struct Announcer {
    settings: Settings,
    agent: Arc<str>,
    pub books: Books,
    pub retired: BTreeSet<String>,
    /// The meters of the agent's own alerts, and whether those say that they are offline.
    troubled: BTreeMap<Arc<str>, bool>,
    /// The meters of the alerts on the broker, by topic.
    reported: BTreeMap<String, Vec<String>>,
    told: BTreeMap<Arc<str>, Told>,
    /// The meter that the last round ended with.
    place: Arc<str>,
}

#[derive(Default)]
struct Told {
    exists: Option<bool>,
    sensors: BTreeMap<Figure, bool>,
    problem: Option<bool>,
    is_online: Option<bool>,
    state: String,
    stated: Millis,
    restate: Millis,
}

impl Announcer {
    pub fn new(settings: Settings, agent: Arc<str>, books: Books) -> Announcer {
        let (retired, troubled, reported, told, place) = Default::default();
        Announcer { settings, agent, books, retired, troubled, reported, told, place }
    }

    /// Takes all of the agent's own alerts that fire.
    pub fn set_alerts<'a>(&mut self, firing: impl Iterator<Item = &'a Alert>) {
        let before = std::mem::take(&mut self.troubled);
        for alert in firing {
            let meters = match &alert.scope {
                Scope::Meter(meter) => std::slice::from_ref(meter),
                Scope::Many { meters, .. } => meters,
            };
            for meter in meters {
                *self.troubled.entry(meter.clone()).or_default() |= alert.kind == AlertKind::Offline;
            }
        }
        let gone =
            self.troubled.iter().filter(|(meter, is_down)| **is_down && before.get(*meter) != Some(&true));
        gone.for_each(|(meter, _)| self.books.meters.get_mut(meter).into_iter().for_each(Meter::interrupt));
    }

    /// Takes a message on an alert's topic.
    pub fn hear(&mut self, topic: String, payload: &[u8]) {
        #[derive(Deserialize)]
        struct Reported {
            state: String,
            meter: Option<String>,
            meters: Option<Vec<String>>,
        }
        self.reported.remove(&topic);
        let Ok(Reported { state, meter, meters }) = serde_json::from_slice(payload) else { return };
        // The aggregator adds the agent's name to a meter's where two clash.
        let clash = format!("@{}", self.agent);
        let own = |meter: String| meter.strip_suffix(&clash).map(String::from).unwrap_or(meter);
        let mut meters: Vec<_> = meter.into_iter().chain(meters.unwrap_or_default()).map(own).collect();
        // A few are kept for meters that have yet to speak. The rest are other agents'.
        if meters.len() > 1 || self.reported.len() >= MAX_METERS {
            meters.retain(|meter| self.books.meters.contains_key(&**meter));
        }
        if state == "firing" && !meters.is_empty() && self.reported.len() < 10 * MAX_METERS {
            self.reported.insert(topic, meters);
        }
    }

    /// The broker is about to tell again what fires.
    pub fn forget_reports(&mut self) {
        self.reported.clear();
    }

    pub fn start_over(&mut self) {
        self.told.clear();
    }

    pub fn round(&mut self, now: Millis) -> Vec<Message> {
        let Announcer { settings, agent, books: Books { meters }, retired, troubled, reported, told, place } =
            self;
        let reported: BTreeSet<&str> = reported.values().flatten().map(String::as_str).collect();
        let (mut messages, last, patience) = (Vec::new(), place.clone(), settings.expire_after.0);
        let after = meters.range::<str, _>((Excluded(&*last), Unbounded));
        for (name, meter) in after.chain(meters.range::<str, _>((Unbounded, Included(&*last)))) {
            if messages.len() >= ROUND {
                break;
            }
            *place = name.clone();
            let device = Device { prefix: &settings.prefix, agent, meter: name, expire_after: patience };
            let exists =
                !retired.contains(&**name) && !settings.leave_out.iter().any(|left| **left == **name);
            let (told, mut figures) = (told.entry(name.clone()).or_default(), meter.figures(now, patience));
            figures.iter_mut().for_each(|(.., is_shown)| *is_shown &= exists);
            let mut is_new = told.exists.replace(exists) != Some(exists);
            if is_new {
                messages.push(device.problem_sensor(exists));
            }
            let problem = exists.then(|| troubled.contains_key(name) || reported.contains(&**name));
            if std::mem::replace(&mut told.problem, problem) != problem || is_new {
                messages.push(device.problem(problem));
            }
            let is_online = exists.then(|| meter.is_fresh(now, patience));
            let has_turned = std::mem::replace(&mut told.is_online, is_online) != is_online || is_new;
            for (figure, _, is_shown) in &figures {
                if told.sensors.insert(figure.clone(), *is_shown) != Some(*is_shown) {
                    messages.push(device.sensor(figure, *is_shown));
                    is_new = true;
                }
            }
            if is_online == Some(true) {
                let shown = figures.iter().filter(|(.., is_shown)| *is_shown);
                let state = device.state(shown.map(|(figure, value, _)| (figure, *value)));
                let is_news = state.payload != told.state && now - told.stated >= settings.interval.0;
                if is_news || is_new || has_turned || now >= told.restate {
                    told.restate =
                        now + if is_new { SUBSCRIBES_WITHIN.min(patience / 3) } else { patience / 3 };
                    (told.state, told.stated) = (state.payload.clone(), now);
                    messages.push(state);
                }
            }
            // After the state, so that an entity never comes back with its old value.
            if has_turned {
                messages.push(device.availability(is_online));
            }
        }
        messages
    }
}

#[cfg(test)]
mod tests {
    use wattmesh_protocol::{DAY, Flags, HOUR, MINUTE, Run, Series, SeriesId, SeriesKind};

    use super::*;

    fn announcer() -> Announcer {
        Announcer::new(Settings::default(), "pi".into(), Books::default())
    }

    fn read(announcer: &mut Announcer, series: &Series, time: Millis, value: f64) {
        let run = Run {
            series: SeriesId(0),
            times: &[time],
            values: &[value],
            flags: &[Flags::empty()],
            weights: &[],
        };
        assert!(announcer.books.read(series, run, Some(time), DAY));
    }

    fn power(meter: &str) -> Series {
        Series::new(meter, "power", "kW", SeriesKind::Gauge)
    }

    fn said(messages: &[Message], ending: &str) -> Vec<String> {
        messages
            .iter()
            .filter(|message| message.topic.ends_with(ending))
            .map(|message| message.payload.clone())
            .collect()
    }

    #[test]
    fn two_hundred_busy_meters_keep_to_the_pace_and_each_gets_its_turn() {
        let (mut announcer, mut states) = (announcer(), BTreeMap::<String, usize>::new());
        for second in 0..100 {
            for meter in 0..200 {
                read(&mut announcer, &power(&format!("flat-{meter}")), second * SECOND, second as f64);
            }
            let messages = announcer.round(second * SECOND);
            assert!(messages.len() < ROUND + 5);
            let stated = messages.into_iter().filter(|message| !message.retain);
            stated.for_each(|message| *states.entry(message.topic).or_default() += 1);
        }
        assert!(states.len() == 200 && states.values().all(|count| (7..=11).contains(count)), "{states:?}");
    }

    #[test]
    fn a_total_is_shown_only_once_its_readings_are_in_the_spool() {
        let (mut announcer, energy) = (announcer(), Series::new("flat", "energy", "Wh", SeriesKind::Counter));
        read(&mut announcer, &energy, 0, 1500.0);
        announcer.books.settle();
        read(&mut announcer, &energy, MINUTE, 1600.0);
        assert_eq!(said(&announcer.round(MINUTE), "state"), [r#"{"energy":1.5}"#]);
    }

    #[test]
    fn power_is_integrated_until_a_counter_shows() {
        let mut announcer = announcer();
        [0, 15 * MINUTE].into_iter().for_each(|time| read(&mut announcer, &power("flat"), time, 2.0));
        announcer.books.settle();
        assert_eq!(said(&announcer.round(15 * MINUTE), "state"), [r#"{"drawn--power":0.5,"power":2000.0}"#]);
        read(&mut announcer, &Series::new("flat", "energy", "kWh", SeriesKind::Counter), 16 * MINUTE, 7.0);
        announcer.books.settle();
        assert_eq!(said(&announcer.round(16 * MINUTE), "drawn--power/config"), [""]);
    }

    #[test]
    fn a_quiet_meter_expires_unless_it_reports_on_change() {
        let (mut announcer, (name, value)) = (announcer(), Series::ON_CHANGE);
        read(&mut announcer, &power("flat"), 0, 1.0);
        read(&mut announcer, &Series { labels: vec![(name.into(), value.into())], ..power("plug") }, 0, 1.0);
        assert_eq!(said(&announcer.round(0), "availability"), ["online"; 2]);
        let later = announcer.round(HOUR);
        assert_eq!(said(&later, "flat/availability"), ["offline"]);
        assert_eq!((said(&later, "flat/state").len(), said(&later, "plug/state").len()), (0, 1));
    }
}

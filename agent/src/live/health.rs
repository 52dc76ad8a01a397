//! Which devices are down, and the one alert for each.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use log::{info, warn};
use wattmesh_analytics::wording::length;
use wattmesh_node::clock;
use wattmesh_protocol::{Alert, AlertKind, MINUTE, Millis, Period, Scope, Series, SeriesKind};

/// The channel of a meter's alert. A link's alert has the source's place instead.
const DEVICE: &str = "device";
/// An alert from before the start resolves if no source speaks of its device for this long.
const ORPHANED_AFTER: Millis = 5 * MINUTE;
const MAX_CAUSE: usize = 500;
/// For each source.
const MAX_METERS: usize = 10_000;

/// One source's line to the [`Ward`]. Saying the same again costs little and changes nothing.
#[derive(Clone)]
pub struct Health {
    ward: Arc<Mutex<Ward>>,
    source: usize,
}

impl Health {
    pub(super) fn new(ward: &Arc<Mutex<Ward>>, place: &str, grace: Millis) -> Health {
        Health { ward: ward.clone(), source: lock(ward).admit(place, grace) }
    }

    /// The meter has answered, which shows that its link is up too.
    pub fn up(&self, meter: &str) {
        lock(&self.ward).up(self.source, Some(meter));
    }

    /// `cause` ends the sentence "`meter` is offline: ".
    pub fn down(&self, meter: &str, cause: impl Display) {
        lock(&self.ward).down(self.source, Some(meter), &cause, Now::read());
    }

    /// The same, where it took this long to find out.
    pub fn down_for(&self, meter: &str, time: Duration, cause: impl Display) {
        let (Now { steady, wall }, time) = (Now::read(), time.as_millis() as Millis);
        lock(&self.ward).down(
            self.source,
            Some(meter),
            &cause,
            Now { steady: steady - time, wall: wall - time },
        );
    }

    /// How long a device is down before its alert.
    pub fn grace(&self) -> Duration {
        Period(lock(&self.ward).sources[self.source].grace).into()
    }

    /// Names a meter that has yet to answer, so that the alert for its link lists it.
    pub fn expect(&self, meter: &str) {
        lock(&self.ward).expect(self.source, meter);
    }

    pub fn link_up(&self) {
        lock(&self.ward).up(self.source, None);
    }

    /// What the source's meters share is down: a port or a broker. It is one alert for them all.
    pub fn link_down(&self, cause: impl Display) {
        lock(&self.ward).down(self.source, None, &cause, Now::read());
    }
}

pub(super) fn lock(ward: &Mutex<Ward>) -> MutexGuard<'_, Ward> {
    ward.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Clone, Copy)]
pub(super) struct Now {
    steady: Millis,
    wall: Millis,
}

impl Now {
    pub fn read() -> Now {
        Now { steady: clock::steady(), wall: clock::wall() }
    }
}

/// The health of all sources. It reads no clock.
#[derive(Default)]
pub(super) struct Ward {
    sources: Vec<Link>,
    /// Alerts from before the start that no source has spoken of.
    inherited: Vec<Alert>,
    /// Those whose devices are back.
    over: Vec<Alert>,
}

struct Link {
    place: Arc<str>,
    grace: Millis,
    outage: Option<Outage>,
    meters: BTreeSet<Arc<str>>,
    down: BTreeMap<Arc<str>, Outage>,
}

struct Outage {
    /// By the steady clock.
    since: Millis,
    cause: String,
    alert: Option<Alert>,
}

impl Ward {
    pub fn new(firing: impl Iterator<Item = Alert>) -> Ward {
        Ward {
            inherited: firing.filter(|alert| alert.kind == AlertKind::Offline).collect(),
            ..Ward::default()
        }
    }

    fn admit(&mut self, place: &str, grace: Millis) -> usize {
        let place = plain(place, Series::MAX_NAME).into();
        self.sources.push(Link {
            place,
            grace,
            outage: None,
            meters: BTreeSet::new(),
            down: BTreeMap::new(),
        });
        self.sources.len() - 1
    }

    /// Says whether an alert can name the meter.
    fn expect(&mut self, source: usize, meter: &str) -> bool {
        let meters = &mut self.sources[source].meters;
        let is_fit = || Series::new(meter, DEVICE, "", SeriesKind::Gauge).check().is_ok();
        meters.contains(meter) || (meters.len() < MAX_METERS && is_fit() && meters.insert(meter.into()))
    }

    fn inherit(&mut self, source: usize, meter: Option<&str>) -> Option<Alert> {
        let place = self.inherited.iter().position(|alert| match &alert.scope {
            Scope::Meter(name) => meter == Some(name),
            Scope::Many { .. } => meter.is_none() && alert.channel == self.sources[source].place,
        });
        place.map(|place| self.inherited.swap_remove(place))
    }

    fn up(&mut self, source: usize, meter: Option<&str>) {
        if let Some(meter) = meter {
            self.expect(source, meter);
            self.up(source, None);
        }
        let (inherited, link) = (self.inherit(source, meter), &mut self.sources[source]);
        let outage = meter.map_or_else(|| link.outage.take(), |_| None);
        if let Some(outage) = outage.or_else(|| link.down.remove(meter?)) {
            info!("{} is back", meter.unwrap_or(&link.place));
            self.over.extend(outage.alert);
        }
        self.over.extend(inherited);
    }

    fn down(&mut self, source: usize, meter: Option<&str>, cause: &dyn Display, now: Now) {
        if meter.is_some_and(|meter| !self.expect(source, meter)) {
            return;
        }
        let (alert, link) = (self.inherit(source, meter), &mut self.sources[source]);
        let cause = plain(&format!("{cause:#}"), MAX_CAUSE);
        let fresh = Outage { since: now.steady, cause: String::new(), alert };
        let outage = match meter {
            Some(meter) => link.down.entry(meter.into()).or_insert(fresh),
            None => link.outage.get_or_insert(fresh),
        };
        if outage.cause != cause && outage.alert.is_none() {
            warn!("{}: {cause}", meter.unwrap_or(&link.place));
        }
        outage.cause = cause;
    }

    /// How many links and meters are down, with or without an alert.
    pub fn count(&self) -> usize {
        self.sources.iter().map(|link| link.down.len() + usize::from(link.outage.is_some())).sum()
    }

    /// The revisions that have fallen due.
    pub fn news(&mut self, agent: &Arc<str>, now: Now) -> Vec<Alert> {
        let Ward { sources, inherited, over } = self;
        let mut news: Vec<_> =
            over.drain(..).map(|alert| resolve(alert, now.wall, "is back after")).collect();
        if now.steady >= ORPHANED_AFTER || sources.is_empty() {
            news.extend(
                inherited.drain(..).map(|alert| resolve(alert, now.wall, "is no longer awaited after")),
            );
        }
        for Link { place, grace, outage, meters, down } in sources {
            if let Some(outage) = outage {
                let scope =
                    || Scope::Many { subject: agent.clone(), meters: meters.iter().cloned().collect() };
                news.extend(outage.raise(*grace, now, scope, place));
                // Nobody can tell how a meter is while its link is down.
                down.retain(|_, outage| outage.alert.is_some());
            }
            for (meter, outage) in down {
                news.extend(outage.raise(*grace, now, || Scope::Meter(meter.clone()), DEVICE));
            }
        }
        news
    }
}

impl Outage {
    fn raise(&mut self, grace: Millis, now: Now, scope: impl Fn() -> Scope, channel: &str) -> Option<Alert> {
        if self.alert.is_some() || now.steady - self.since < grace {
            return None;
        }
        // The wall clock may have been set since.
        let start = now.wall - (now.steady - self.since);
        let alert = Alert::warning(AlertKind::Offline, scope(), channel, start, String::new());
        let message = format!("{} is offline: {}", subject(&alert), self.cause);
        let raised = now.wall.max(alert.start);
        self.alert = Some(Alert { message, raised, revised: raised, ..alert });
        self.alert.clone()
    }
}

fn subject(alert: &Alert) -> String {
    match &alert.scope {
        Scope::Meter(meter) => meter.to_string(),
        Scope::Many { subject, .. } => format!("{} on {subject}", alert.channel),
    }
}

fn resolve(alert: Alert, now: Millis, outcome: &str) -> Alert {
    let end = now.max(alert.revised);
    Alert { message: format!("{} {outcome} {}", subject(&alert), length(end - alert.start)), ..alert }
        .resolved(end)
}

/// As an aggregator takes it, whatever a device has put in it.
pub(crate) fn plain(text: &str, most: usize) -> String {
    text[..text.floor_char_boundary(most)].replace(char::is_control, " ")
}

#[cfg(test)]
mod tests {
    use wattmesh_protocol::{DAY, Findings, SECOND};

    use super::*;

    fn at(second: i64) -> Now {
        Now { steady: second * SECOND, wall: DAY + second * SECOND }
    }

    fn ward(firing: Vec<Alert>) -> Ward {
        let mut ward = Ward::new(firing.into_iter());
        ward.admit("/dev/ttyUSB0", 30 * SECOND);
        ward
    }

    fn news(ward: &mut Ward, second: i64) -> Vec<Alert> {
        let findings = Findings { alerts: ward.news(&"pi".into(), at(second)), outliers: Vec::new() };
        findings.check("pi").unwrap();
        findings.alerts
    }

    fn messages(ward: &mut Ward, second: i64) -> Vec<String> {
        news(ward, second).into_iter().map(|alert| alert.message).collect()
    }

    #[test]
    fn a_blip_is_no_alert_and_an_outage_is_one() {
        let mut ward = ward(Vec::new());
        ward.down(0, Some("flat"), &"a blip", at(0));
        assert_eq!(news(&mut ward, 29), []);
        ward.up(0, Some("flat"));
        let mut all = Vec::new();
        for second in 30..200 {
            ward.down(0, Some("flat"), &format_args!("try\n{second}"), at(second));
            all.extend(messages(&mut ward, second));
        }
        ward.up(0, Some("flat"));
        all.extend(messages(&mut ward, 210));
        assert_eq!(all, ["flat is offline: try 60", "flat is back after 3 min"]);
    }

    #[test]
    fn a_link_speaks_for_its_meters() {
        let mut ward = ward(Vec::new());
        ward.up(0, Some("a"));
        ward.down(0, Some("b"), &"no answer", at(0));
        ward.down(0, None, &"unplugged", at(1));
        assert_eq!(news(&mut ward, 2), []);
        let [alert] = &news(&mut ward, 60)[..] else { panic!("one alert") };
        assert_eq!(alert.message, "/dev/ttyUSB0 on pi is offline: unplugged");
        assert_eq!(alert.scope, Scope::Many { subject: "pi".into(), meters: vec!["a".into(), "b".into()] });
        ward.up(0, Some("a"));
        assert_eq!(messages(&mut ward, 61), ["/dev/ttyUSB0 on pi is back after 60 s"]);
    }

    #[test]
    fn after_a_restart_an_alert_goes_on_or_resolves() {
        let mut before = ward(Vec::new());
        ["back", "dead", "removed"]
            .into_iter()
            .for_each(|meter| before.down(0, Some(meter), &"no answer", at(0)));
        let mut ward = ward(news(&mut before, 30));
        ward.up(0, Some("back"));
        ward.down(0, Some("dead"), &"no answer", at(0));
        assert_eq!(messages(&mut ward, 60), ["back is back after 60 s"]);
        assert_eq!(messages(&mut ward, 600), ["removed is no longer awaited after 10 min"]);
        ward.up(0, Some("dead"));
        assert_eq!(messages(&mut ward, 900), ["dead is back after 15 min"]);
    }
}

//! The alerts' part of the index: each one's latest revision, and ways to a page of them with no scan.
//!
//! An alert's **place** is its start, id and name, as bytes that sort by the start.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Alert, AlertId, AlertKind, Millis, Scope, Severity, to_bytes};

/// Followed by a place; holds the latest revision. The next four lead here.
const ALERTS: u8 = b'a';
/// Followed by an id and a place.
const BY_ID: u8 = b'i';
/// Followed by a class and a place.
const BY_CLASS: u8 = b'c';
/// Followed by a meter or a subject, a zero and a place; holds the class.
const BY_METER: u8 = b'm';
/// The same for those that fire.
const FIRING: u8 = b'f';
/// Holds how many each class has.
const COUNTS: &[u8] = b"n";

/// One page looks at no more of a meter's alerts than this.
const LOOKED_AT: usize = 5000;
const FIRING_LOOKED_AT: usize = 100;
const RESOLVED_LOOKED_AT: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stage {
    /// It fires, and nobody has dealt with it.
    Open,
    Acknowledged,
    Silenced,
    Resolved,
}

/// All that alerts are filtered by, but for their meter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Class {
    pub stage: Stage,
    pub severity: Severity,
    pub kind: AlertKind,
}

impl Class {
    pub fn of(alert: &Alert) -> Class {
        let stage = match alert {
            Alert { end: Some(_), .. } => Stage::Resolved,
            Alert { is_silenced: true, .. } => Stage::Silenced,
            Alert { acknowledged: Some(_), .. } => Stage::Acknowledged,
            _ => Stage::Open,
        };
        Class { stage, severity: alert.severity, kind: alert.kind }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AlertSearch {
    /// None means any.
    pub stages: Vec<Stage>,
    pub severity: Option<Severity>,
    pub kind: Option<AlertKind>,
    pub meter: Option<Arc<str>>,
    /// A start and an id.
    pub before: Option<(Millis, AlertId)>,
    pub most: usize,
}

impl AlertSearch {
    pub fn takes(&self, class: &Class) -> bool {
        (self.stages.is_empty() || self.stages.contains(&class.stage))
            && self.severity.is_none_or(|severity| severity == class.severity)
            && self.kind.is_none_or(|kind| kind == class.kind)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct AlertPage {
    /// The latest start first.
    pub alerts: Vec<Alert>,
    /// The `before` of the next page.
    pub next: Option<(Millis, AlertId)>,
    /// Of all alerts, whatever was searched for.
    pub counts: BTreeMap<Class, u64>,
}

impl AlertPage {
    /// How many such a search has in all, whatever their meter.
    pub fn count(&self, search: &AlertSearch) -> u64 {
        self.counts.iter().filter(|(class, _)| search.takes(class)).map(|(_, count)| count).sum()
    }
}

#[derive(Clone)]
pub struct AlertIndex(pub sled::Db);

/// Flipping the sign makes the bytes sort as the times do.
fn place_from(start: Millis, id: AlertId) -> Vec<u8> {
    [(start ^ Millis::MIN).to_be_bytes(), id.0.to_be_bytes()].concat()
}

fn start_and_id(place: &[u8]) -> Option<(Millis, AlertId)> {
    let (start, rest) = place.split_first_chunk()?;
    Some((Millis::from_be_bytes(*start) ^ Millis::MIN, AlertId(u64::from_be_bytes(*rest.first_chunk()?))))
}

fn key(tag: u8, rest: &[&[u8]]) -> Vec<u8> {
    [&[&[tag][..]], rest].concat().concat()
}

/// Makes later places sort first, or undoes that. sled can panic when it is read backwards.
fn mirrored(place: &[u8]) -> Vec<u8> {
    let mut mirrored = place.to_vec();
    mirrored.iter_mut().take(size_of::<(Millis, AlertId)>()).for_each(|byte| *byte = !*byte);
    mirrored
}

/// The keys that lead to an alert.
fn signposts(alert: &Alert, place: &[u8]) -> Vec<Vec<u8>> {
    let place = &mirrored(place)[..];
    let mut keys = vec![
        key(BY_ID, &[&alert.id.0.to_be_bytes(), place]),
        key(BY_CLASS, &[&to_bytes(&Class::of(alert)), place]),
    ];
    let listed = if let Scope::Many { meters, .. } = &alert.scope { &meters[..] } else { &[] };
    for name in listed.iter().chain([alert.scope.name()]) {
        let tags = [BY_METER].into_iter().chain(alert.is_firing().then_some(FIRING));
        keys.extend(tags.map(|tag| key(tag, &[name.as_bytes(), &[0], place])));
    }
    keys
}

impl AlertIndex {
    /// Adds to a write what these revisions change. The last write must have been applied.
    pub fn revise(&self, revisions: Vec<Alert>, write: &mut sled::Batch) -> Result<()> {
        let place =
            |alert: &Alert| [&place_from(alert.start, alert.id), alert.scope.name().as_bytes()].concat();
        let mut latest = BTreeMap::new();
        latest.extend(revisions.into_iter().map(|alert| (place(&alert), alert)));
        if latest.is_empty() {
            return Ok(());
        }
        let mut counts = self.counts()?;
        for (place, alert) in latest {
            if let Some(earlier) = self.at(&place)? {
                signposts(&earlier, &place).into_iter().for_each(|key| write.remove(key));
                counts.entry(Class::of(&earlier)).and_modify(|count| *count -= 1);
            }
            let class = to_bytes(&Class::of(&alert));
            signposts(&alert, &place).into_iter().for_each(|key| write.insert(key, &class[..]));
            *counts.entry(Class::of(&alert)).or_default() += 1;
            write.insert(key(ALERTS, &[&place]), to_bytes(&alert));
        }
        counts.retain(|_, count| *count > 0);
        write.insert(COUNTS, to_bytes(&counts));
        Ok(())
    }

    fn counts(&self) -> Result<BTreeMap<Class, u64>> {
        Ok(self.0.get(COUNTS)?.map(|counts| postcard::from_bytes(&counts)).transpose()?.unwrap_or_default())
    }

    fn at(&self, place: &[u8]) -> Result<Option<Alert>> {
        Ok(self.0.get(key(ALERTS, &[place]))?.map(|alert| postcard::from_bytes(&alert)).transpose()?)
    }

    /// The places under a prefix that lie before one, each with its class, the latest first.
    fn under(
        &self,
        prefix: Vec<u8>,
        before: Option<(Millis, AlertId)>,
    ) -> impl Iterator<Item = Result<(Vec<u8>, Class)>> {
        let (start, id) = before.unwrap_or((Millis::MAX, AlertId(u64::MAX)));
        // No name has that byte.
        let past = |place: &[u8]| [&prefix, place, &[u8::MAX]].concat();
        let entries = self.0.range(past(&mirrored(&place_from(start, id)))..past(&[u8::MAX; 16]));
        entries.map(move |entry| {
            let (key, class) = entry?;
            Ok((mirrored(&key[prefix.len()..]), postcard::from_bytes(&class)?))
        })
    }

    /// Those that started in the range, oldest first.
    pub fn started(&self, within: Range<Millis>) -> impl Iterator<Item = Result<Alert>> {
        let [from, to] = [within.start, within.end].map(|time| key(ALERTS, &[&place_from(time, AlertId(0))]));
        self.0.range(from..to).values().map(|alert| Ok(postcard::from_bytes(&alert?)?))
    }

    pub fn find(&self, id: AlertId) -> Result<Option<Alert>> {
        let found = self.under(key(BY_ID, &[&id.0.to_be_bytes()]), None).next().transpose()?;
        found.map_or(Ok(None), |(place, _)| self.at(&place))
    }

    pub fn firing(&self, meter: &str) -> Result<Vec<Severity>> {
        let firing = self.under(key(FIRING, &[meter.as_bytes(), &[0]]), None).take(FIRING_LOOKED_AT);
        firing.map(|entry| Ok(entry?.1.severity)).collect()
    }

    /// Those of some meters that fired at a time. Of those that have resolved it looks at the latest few.
    pub fn firing_at<'a>(
        &self,
        meters: impl Iterator<Item = &'a Arc<str>>,
        time: Millis,
    ) -> Result<Vec<Alert>> {
        let mut places = BTreeSet::new();
        for meter in meters {
            let under = |tag| self.under(key(tag, &[meter.as_bytes(), &[0]]), Some((time + 1, AlertId(0))));
            for entry in under(BY_METER).take(RESOLVED_LOOKED_AT).chain(under(FIRING).take(FIRING_LOOKED_AT))
            {
                places.insert(entry?.0);
            }
        }
        let alerts = places.iter().filter_map(|place| self.at(place).transpose());
        alerts.filter(|alert| !matches!(alert, Ok(Alert { end: Some(end), .. }) if *end <= time)).collect()
    }

    pub fn search(&self, search: &AlertSearch) -> Result<AlertPage> {
        let counts = self.counts()?;
        let wants_resolved = search.stages.is_empty() || search.stages.contains(&Stage::Resolved);
        let tag = if wants_resolved { BY_METER } else { FIRING };
        let prefixes = match &search.meter {
            Some(meter) => vec![key(tag, &[meter.as_bytes(), &[0]])],
            None => {
                let classes = counts.keys().filter(|class| search.takes(class));
                classes.map(|class| key(BY_CLASS, &[&to_bytes(class)])).collect()
            }
        };
        // Each list is in order, so the latest of their heads is the next.
        let (mut heads, mut alerts, mut last) = (BTreeMap::new(), Vec::new(), None);
        let mut lists: Vec<_> =
            prefixes.into_iter().map(|prefix| self.under(prefix, search.before)).collect();
        let count = lists.len();
        let mut advance = |list: usize, heads: &mut BTreeMap<_, _>| -> Result<()> {
            heads.extend(lists[list].next().transpose()?.map(|(place, class)| ((place, list), class)));
            Ok(())
        };
        (0..count).try_for_each(|list| advance(list, &mut heads))?;
        for _ in 0..LOOKED_AT {
            let Some(head) = heads.last_entry().filter(|_| alerts.len() < search.most) else { break };
            let ((place, list), class) = head.remove_entry();
            if search.takes(&class) {
                alerts.extend(self.at(&place)?);
            }
            last = start_and_id(&place);
            advance(list, &mut heads)?;
        }
        Ok(AlertPage { alerts, next: last.filter(|_| !heads.is_empty()), counts })
    }
}

#[cfg(test)]
mod tests {
    use wattmesh_protocol::Acknowledgement;

    use super::*;

    fn some_revision(random: &mut fastrand::Rng) -> Alert {
        let name = |random: &mut fastrand::Rng| Arc::from(["a", "ab", "b"][random.usize(..3)]);
        let scope = match random.bool() {
            true => Scope::Meter(name(random)),
            false => Scope::Many { subject: "pi".into(), meters: vec![name(random), name(random)] },
        };
        let kind = [AlertKind::Spike, AlertKind::Stuck][random.usize(..2)];
        Alert {
            severity: [Severity::Info, Severity::Critical][random.usize(..2)],
            acknowledged: random.bool().then(|| Acknowledgement { by: "ann".into(), at: 0 }),
            end: random.bool().then_some(9),
            ..Alert::warning(kind, scope, "power", random.i64(-4..4), String::new())
        }
    }

    #[test]
    fn pages_give_what_a_scan_of_the_latest_revisions_would() {
        for mut random in (0..12).map(fastrand::Rng::with_seed) {
            let index = AlertIndex(sled::Config::new().temporary(true).open().unwrap());
            let mut latest = BTreeMap::new();
            for _ in 0..20 {
                let revisions: Vec<_> = (0..12).map(|_| some_revision(&mut random)).collect();
                latest.extend(revisions.iter().map(|alert| ((alert.start, alert.id), alert.clone())));
                let mut write = sled::Batch::default();
                index.revise(revisions, &mut write).unwrap();
                index.0.apply_batch(write).unwrap();

                let mut search = AlertSearch {
                    stages: [Stage::Open, Stage::Resolved].into_iter().filter(|_| random.bool()).collect(),
                    severity: random.bool().then_some(Severity::Info),
                    kind: random.bool().then_some(AlertKind::Spike),
                    meter: random.bool().then(|| "a".into()),
                    before: None,
                    most: 3,
                };
                let is_about = |alert: &&Alert| match (&search.meter, &alert.scope) {
                    (Some(meter), Scope::Many { meters, .. }) => meters.contains(meter),
                    (meter, scope) => meter.as_ref().is_none_or(|meter| meter == scope.name()),
                };
                let scan = latest.values().rev().filter(is_about).filter(|one| search.takes(&Class::of(one)));
                let (expected, mut found): (Vec<_>, _) = (scan.cloned().collect(), Vec::new());
                loop {
                    let mut page = index.search(&search).unwrap();
                    assert_eq!(page.counts.values().sum::<u64>(), latest.len() as u64);
                    found.append(&mut page.alerts);
                    let Some(next) = page.next else { break };
                    search.before = Some(next);
                }
                assert_eq!(found, expected);
            }
            latest.values().for_each(|alert| assert_eq!(index.find(alert.id).unwrap().as_ref(), Some(alert)));
        }
    }
}

//! How often faults on the street are found and named, over many deals of its homes.
//!
//! `WATTMESH_SEEDS=20 cargo test -p wattmesh-topology rates -- --nocapture` prints the figures of the manual.
//! `WATTMESH_FIRST_SEED` gives other deals.

use std::collections::BTreeMap;

use fastrand::Rng;
use wattmesh_protocol::{Alert, AlertKind, HOUR, Scope, Severity};
use wattmesh_tests::street::{DAY, Faults, HEAD, Line, Street};
use wattmesh_topology::Edit;

use crate::rig::{Rig, millis};

const TRIALS: usize = 4;

/// By what was tried: how often it held, and how often it was tried.
#[derive(Default)]
struct Rates(BTreeMap<String, (usize, usize)>);

impl Rates {
    fn count(&mut self, what: &str, holds: bool) {
        let (held, tried) = self.0.entry(what.into()).or_default();
        (*held, *tried) = (*held + usize::from(holds), *tried + 1);
    }

    #[track_caller]
    fn expect(&self, least: &[(&str, f64)]) {
        self.0.iter().for_each(|(what, (held, tried))| println!("{held:4} of {tried:4}  {what}"));
        for (what, least) in least {
            let (held, tried) = self.0[*what];
            assert!(held as f64 >= least * tried as f64, "{what}: {held} of {tried}");
        }
    }
}

/// Every other one has meters of all kinds.
fn deals() -> impl Iterator<Item = (u64, Street)> {
    let number = |name, default| std::env::var(name).map_or(default, |number| number.parse().unwrap());
    let (first, street) = (number("WATTMESH_FIRST_SEED", 0), Street::load());
    (first..first + number("WATTMESH_SEEDS", 2))
        .filter_map(move |seed| Some((seed, street.as_ref()?.deal(seed, seed % 2 == 1))))
}

/// At some time of the year, once the detectors have settled.
fn seasoned(street: Street, random: &mut Rng) -> Rig {
    let mut rig = Rig::new(street, random.usize(..300 * DAY));
    rig.run(21 * DAY, DAY, &Faults::default());
    rig
}

/// The warnings of the homes and of the head that a loss of supply could have caused, less those that come anyway.
fn own_alerts<'a>(rig: &'a Rig, sound: &Rig, line: &Line, since: usize) -> Vec<&'a Alert> {
    let is_touched =
        |meter: &str| meter == HEAD || line.homes.iter().any(|&home| rig.street.meters[home].name == meter);
    let is_own = |alert: &&Alert| alert.severity > Severity::Info && is_touched(alert.scope.name());
    let comes_anyway = |alert: &Alert| {
        sound.alerts.values().any(|other| (other.kind, &other.scope) == (alert.kind, &alert.scope))
    };
    let is_new = |alert: &&Alert| alert.raised >= millis(since) && !comes_anyway(alert);
    rig.alerts.values().filter(is_own).filter(is_new).collect()
}

#[test]
fn a_cut_line_is_one_alert_that_names_it_and_recorded_switching_is_none() {
    let mut rates = Rates::default();
    for (seed, street) in deals() {
        let mut random = Rng::with_seed(seed);
        let base = seasoned(street, &mut random);
        let mut sound = base.fork();
        sound.run(4 * DAY, DAY, &Faults::default());
        let lines: Vec<_> = base.street.lines.iter().filter(|line| line.homes.len() >= 2).collect();
        for trial in 0..2 * TRIALS {
            let (mut rig, line) = (base.fork(), *random.choice(&lines).unwrap());
            let faults = Faults { cut: line.homes.clone(), is_silent: random.bool(), ..Faults::default() };
            let (lead, length, is_recorded) = (random.usize(1..DAY), 2 * random.usize(4..12), trial % 2 == 1);
            rig.run(lead, lead, &Faults::default());
            let (start, switch) = (rig.now, |is_closed| Edit::default().switch(&line.id, is_closed));
            // Each record comes after the first readings that it explains.
            rig.deliver(1, &faults);
            is_recorded.then(|| rig.record(start, switch(false)));
            rig.wait();
            rig.run(length - 1, 1, &faults);
            rig.deliver(2, &Faults::default());
            is_recorded.then(|| rig.record(start + length, switch(true)));
            rig.run(2 * DAY, 12, &Faults::default());

            let (outages, own) = (rig.of_kind(AlertKind::Outage), own_alerts(&rig, &sound, line, start));
            let names_it = |alert: &Alert| alert.message.split([' ', ',', '.']).any(|word| word == line.name);
            let is_whole = own.is_empty() && rig.of_kind(AlertKind::Imbalance).is_empty();
            let is_right = match is_recorded {
                true => outages.is_empty(),
                false => matches!(outages[..], [alert] if names_it(alert) && !alert.is_firing()),
            };
            if !(is_right && is_whole) {
                let said = Vec::from_iter(outages.iter().chain(&own).map(|alert| {
                    (alert.start - millis(start), alert.kind, &alert.message[..alert.message.len().min(60)])
                }));
                println!(
                    "seed {seed}, recorded {is_recorded}, silent {}, {} over {:?}: {said:?}",
                    faults.is_silent,
                    line.name,
                    line.homes.len()
                );
            }
            let size = if line.homes.len() < 4 { "2 or 3 homes" } else { "4 homes or more" };
            let what = if is_recorded { "switching".into() } else { format!("cut of {size}") };
            rates.count(&format!("{what}: right"), is_right);
            rates.count(&format!("{what}: right, and no other warning"), is_right && is_whole);
        }
    }
    if !rates.0.is_empty() {
        rates.expect(&[
            ("switching: right, and no other warning", 0.85),
            ("switching: right", 1.0),
            ("cut of 4 homes or more: right", 0.8),
        ]);
    }
}

#[test]
fn a_bypassed_meter_is_among_the_first_three() {
    let mut rates = Rates::default();
    for (seed, street) in deals() {
        let mut random = Rng::with_seed(seed);
        let base = seasoned(street, &mut random);
        for trial in 0..2 * TRIALS {
            let (mut rig, home, share) = (base.fork(), random.usize(..55), [0.0, 0.5][trial % 2]);
            rig.lag = 1 + trial % 3;
            let times = rig.run(12 * DAY, DAY, &Faults { bypass: Some((home, share)), ..Faults::default() });
            let hidden = (1.0 - share) * rig.street.use_of(home, times) / 12.0;
            let (alerts, name) = (rig.of_kind(AlertKind::Imbalance), &rig.street.meters[home].name);
            let rank = alerts.first().and_then(|alert| match &alert.scope {
                Scope::Many { meters, .. } => meters.iter().position(|meter| **meter == **name),
                Scope::Meter(_) => None,
            });
            let size = if hidden < 2.5 {
                "under 2.5"
            } else if hidden < 5.0 {
                "2.5 to 5"
            } else {
                "over 5"
            };
            let what = format!("{size} kWh a day, {} meters", if seed % 2 == 1 { "mixed" } else { "like" });
            rates.count(&format!("{what}: found"), !alerts.is_empty());
            rates.count(
                &format!("{what}: one alert, first three"),
                alerts.len() == 1 && rank.is_some_and(|rank| rank < 3),
            );
            rates.count(&format!("{what}: first"), rank == Some(0));
            rates.count("no outage", rig.of_kind(AlertKind::Outage).is_empty());
            if !alerts.is_empty() && (alerts.len() > 1 || rank.is_none_or(|rank| rank > 2)) {
                println!(
                    "seed {seed}, {name} at {share}, {hidden:.1} kWh a day: rank {rank:?} in {} alerts",
                    alerts.len()
                );
            }
        }
    }
    if !rates.0.is_empty() {
        rates.expect(&[("no outage", 1.0), ("over 5 kWh a day, like meters: one alert, first three", 0.9)]);
    }
}

#[test]
fn a_clean_year_with_a_late_agent_and_holes_has_no_alert() {
    let mut rates = Rates::default();
    for (seed, street) in deals() {
        let (mut rig, mut random) = (Rig::new(street, 0), Rng::with_seed(seed));
        rig.lag = 3;
        rig.loses = (0..200)
            .map(|_| (random.usize(..56), random.usize(..365 * DAY), random.usize(1..2 * DAY)))
            .collect();
        rig.run(365 * DAY, DAY, &Faults::default());
        // Neighbours that fall silent in the same hour are what an outage looks like, whatever the cause.
        let is_of_holes = |alert: &Alert| {
            rig.loses.iter().filter(|(_, start, _)| (millis(*start) - alert.start).abs() <= 2 * HOUR).count()
                >= 2
        };
        let outages = rig.of_kind(AlertKind::Outage);
        outages.iter().for_each(|alert| println!("seed {seed}, at {}: {:?}", alert.start, alert.scope));
        rates.count("no outage", outages.is_empty());
        rates.count("no outage but for holes that coincide", outages.into_iter().all(is_of_holes));
        rates.count("no imbalance", rig.of_kind(AlertKind::Imbalance).is_empty());
    }
    if !rates.0.is_empty() {
        rates.expect(&[("no outage but for holes that coincide", 0.9), ("no imbalance", 1.0)]);
    }
}

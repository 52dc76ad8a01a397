//! What outages and switching may hide, and for how long, on a grid of five homes.

use std::collections::BTreeMap;

use serde_json::{Value, from_value, json};
use wattmesh_protocol::{
    Alert, AlertId, AlertKind, Catalog, Columns, Flags, MINUTE, Millis, Reading, Scope, Series, SeriesKind,
};
use wattmesh_topology::{Edit, Grids, Tallies, Watch};

use crate::rig::PATIENCE;
use crate::sketch::Sketch;

const STEP: Millis = 30 * MINUTE;
const DAY: usize = 48;
const METERS: [&str; 6] = ["head", "h1", "h2", "h3", "h4", "h5"];

/// The tests raise the meters' own alerts themselves.
#[derive(Default)]
struct Hamlet {
    now: Millis,
    sketch: Sketch,
    grids: Grids,
    catalog: Catalog,
    tallies: Tallies,
    watch: Watch,
    told: BTreeMap<AlertId, Alert>,
}

fn line(id: &str, from: &str, to: &str) -> Value {
    json!({ "id": id, "kind": "line", "from": from, "to": to })
}

impl Hamlet {
    fn of(snapshot: Value) -> Hamlet {
        let mut hamlet = Hamlet { now: 1000 * STEP, ..Hamlet::default() };
        let draft = hamlet.sketch.import(0, from_value(snapshot).unwrap()).unwrap();
        hamlet.grids.entry("default".into()).or_default().apply(0, draft.covers, &draft.bytes);
        hamlet
    }

    /// Below `head`, line `l1` feeds `h1` and `h2`, and `l2` the others. All have had three good days.
    fn new() -> Hamlet {
        let mut vertices = vec![json!({ "id": "s", "kind": "source" })];
        vertices.extend(["head", "b1", "b2"].map(|id| json!({ "id": id, "kind": "bus" })));
        let mut edges = vec![line("l0", "s", "head"), line("l1", "head", "b1"), line("l2", "head", "b2")];
        for (home, bus) in METERS[1..].iter().zip(["b1", "b1", "b2", "b2", "b2"]) {
            vertices.push(json!({ "id": home, "kind": "load" }));
            edges.push(line(&format!("to-{home}"), bus, home));
        }
        let meters = BTreeMap::from(METERS.map(|meter| (meter, meter)));
        let mut hamlet = Hamlet::of(json!({ "vertices": vertices, "edges": edges, "meters": meters }));
        hamlet.run(3 * DAY, &[]);
        hamlet
    }

    fn tend(&mut self, act: impl FnOnce(&mut Watch, &Grids) -> Vec<Alert>) {
        self.told.extend(act(&mut self.watch, &self.grids).into_iter().map(|alert| (alert.id, alert)));
    }

    fn wait(&mut self) {
        (0..3).for_each(|_| self.tend(|watch, grids| watch.pass(grids, PATIENCE, PATIENCE)));
    }

    fn run(&mut self, half_hours: usize, zeros: &[&str]) {
        self.run_of(&METERS, half_hours, zeros);
    }

    fn run_of(&mut self, meters: &[&str], half_hours: usize, zeros: &[&str]) {
        for _ in 0..half_hours {
            let mut columns = Columns::default();
            for meter in meters {
                let id = self.catalog.intern(Series::new(meter, "power", "kW", SeriesKind::Gauge)).unwrap();
                let value = f64::from(!zeros.contains(meter));
                columns.add(Reading { time: self.now, value, flags: Flags::empty(), weight: 1.0 });
                columns.end_run(id);
            }
            let accounts = self.tallies.read(&self.catalog, &columns);
            self.tend(|watch, grids| watch.hear(grids, accounts, Vec::new(), &[]));
            self.wait();
            self.now += STEP;
        }
    }

    fn record(&mut self, edit: Edit) {
        let draft = self.sketch.edit(self.now, edit).unwrap();
        self.grids.get_mut("default").unwrap().apply(draft.time, draft.covers, &draft.bytes);
        self.tend(Watch::reconsider);
        self.wait();
    }

    fn switch(&mut self, line: &str, is_closed: bool) {
        self.record(Edit::default().switch(line, is_closed));
    }

    fn raise(&mut self, kind: AlertKind, scope: Scope) {
        let alert = Alert::warning(kind, scope, "power", self.now, String::new());
        let alert = Alert { value: Some(0.0), expected: Some(1.0), ..alert };
        self.tend(|watch, grids| watch.hear(grids, Vec::new(), vec![alert], &[]));
    }

    /// They drop out, and all of `zeros` read nothing for so long.
    fn drop_out(&mut self, meters: &[&str], half_hours: usize, zeros: &[&str]) {
        meters.iter().for_each(|&meter| self.raise(AlertKind::Dropout, Scope::Meter(meter.into())));
        self.run(half_hours, &[meters, zeros].concat());
    }

    fn lose_agent<'a>(&mut self, meters: impl IntoIterator<Item = &'a str>) {
        let meters = meters.into_iter().map(Into::into).collect();
        self.raise(AlertKind::Offline, Scope::Many { subject: "agent".into(), meters });
        self.wait();
    }

    #[track_caller]
    fn expect(&self, firing: &[&str]) {
        let alerts =
            self.told.values().filter(|alert| alert.is_firing() && alert.kind != AlertKind::Imbalance);
        let mut found =
            Vec::from_iter(alerts.map(|alert| format!("{} {}", alert.kind.name(), alert.scope.name())));
        found.sort();
        assert_eq!(found, firing);
    }
}

#[test]
fn an_outage_resolves_when_half_are_back() {
    let mut hamlet = Hamlet::new();
    hamlet.drop_out(&["h2"], 4, &["h1"]);
    hamlet.expect(&["outage l1"]);
    hamlet.run(12, &["h2"]);
    hamlet.expect(&["dropout h2"]);
}

#[test]
fn a_lasting_outage_hides_no_later_failure() {
    let (mut hamlet, dark) = (Hamlet::new(), ["h4", "h5"]);
    hamlet.drop_out(&dark, 4, &["h3"]);
    hamlet.run(DAY, &dark);
    hamlet.expect(&["outage l2"]);
    hamlet.drop_out(&["h3", "head"], 4, &dark);
    hamlet.expect(&["dropout h3", "dropout head", "outage l2"]);
}

#[test]
fn a_new_map_hides_a_feeders_zeros_only_if_it_feeds_nothing() {
    let mut hamlet = Hamlet::new();
    hamlet.record(from_value(json!({ "attach": { "new": "h1" } })).unwrap());
    hamlet.run(2, &[]);
    hamlet.drop_out(&["head"], 6, &[]);
    hamlet.expect(&["dropout head"]);

    let mut hamlet = Hamlet::new();
    hamlet.switch("l1", false);
    hamlet.switch("l2", false);
    hamlet.drop_out(&METERS, DAY, &[]);
    hamlet.expect(&[]);
}

#[test]
fn an_agent_with_a_thousand_meters_is_one_offline() {
    let (mut vertices, mut edges) = (vec![json!({ "id": "s", "kind": "source" })], Vec::new());
    let poles = Vec::from_iter((0..1000).map(|pole| format!("p{pole}")));
    for (place, pole) in poles.iter().enumerate() {
        vertices.push(json!({ "id": pole, "kind": "bus" }));
        edges.push(line(&format!("to-{pole}"), if place % 100 == 0 { "s" } else { &poles[place - 1] }, pole));
    }
    let meters = BTreeMap::from_iter(poles.iter().zip(&poles));
    let mut hamlet = Hamlet::of(json!({ "vertices": vertices, "edges": edges, "meters": meters }));
    hamlet.lose_agent(poles.iter().map(String::as_str));
    hamlet.expect(&["offline agent"]);
}

#[test]
fn an_offline_is_hidden_only_while_all_its_meters_are_switched_off() {
    let mut hamlet = Hamlet::new();
    hamlet.switch("l1", false);
    hamlet.lose_agent(["h1", "elsewhere"]);
    hamlet.expect(&["offline agent"]);

    let mut hamlet = Hamlet::new();
    hamlet.switch("l1", false);
    hamlet.lose_agent(["h1"]);
    hamlet.expect(&[]);
    hamlet.now += 4 * STEP;
    hamlet.switch("l1", true);
    hamlet.expect(&["offline agent"]);
}

#[test]
fn a_supply_that_does_not_return_after_switching_is_an_outage() {
    let (mut hamlet, dark) = (Hamlet::new(), ["h3", "h4", "h5"]);
    hamlet.switch("l2", false);
    hamlet.drop_out(&dark, 4, &[]);
    hamlet.switch("l2", true);
    hamlet.expect(&[]);
    hamlet.run(DAY, &dark);
    hamlet.expect(&["outage l2"]);
    hamlet.run(1, &[]);
    assert!(matches!(Vec::from_iter(hamlet.told.values())[..], [outage] if !outage.is_firing()));
}

#[test]
fn a_meter_that_was_switched_off_days_ago_may_fall_silent_unless_it_had_a_supply() {
    for (zeros, firing) in [(&["h1"][..], &[][..]), (&[], &["silent h1"])] {
        let mut hamlet = Hamlet::new();
        hamlet.switch("to-h1", false);
        hamlet.run(3 * DAY, zeros);
        hamlet.raise(AlertKind::Silent, Scope::Meter("h1".into()));
        hamlet.run_of(&["head", "h2", "h3", "h4", "h5"], 12, &[]);
        hamlet.expect(firing);
    }
}

#[test]
fn zeros_out_of_habit_and_a_silent_neighbour_are_an_outage_only_once_they_outlast_the_habit() {
    let habituated = || {
        let mut hamlet = Hamlet::new();
        hamlet.run(4, &["h1"]);
        hamlet.run(DAY, &[]);
        hamlet
    };
    let without_h2 = |mut hamlet: Hamlet, half_hours| {
        hamlet.raise(AlertKind::Dropout, Scope::Meter("h1".into()));
        hamlet.raise(AlertKind::Silent, Scope::Meter("h2".into()));
        hamlet.run_of(&["head", "h1", "h3", "h4", "h5"], half_hours, &["h1"]);
        hamlet
    };
    without_h2(habituated(), 6).expect(&["dropout h1", "silent h2"]);
    without_h2(habituated(), 10).expect(&["dropout h1", "outage l1", "silent h2"]);

    // Nor does a dropout tell that is only nearly to zero.
    let mut hamlet = habituated();
    hamlet.raise(AlertKind::Dropout, Scope::Meter("h1".into()));
    hamlet.raise(AlertKind::Silent, Scope::Meter("h2".into()));
    hamlet.run_of(&["head", "h1", "h3", "h4", "h5"], 6, &[]);
    hamlet.expect(&["dropout h1", "silent h2"]);

    // With no such habit, or beside other zeros, they tell at once.
    without_h2(Hamlet::new(), 2).expect(&["outage l1"]);
    let mut hamlet = habituated();
    hamlet.drop_out(&["h1", "h2"], 2, &[]);
    hamlet.expect(&["outage l1"]);
}

#[test]
fn switching_explains_an_alert_whose_readings_have_yet_to_arrive() {
    let mut hamlet = Hamlet::new();
    hamlet.now += DAY as Millis * STEP;
    hamlet.switch("l1", false);
    let is_explained = |meter: &str| {
        let alert = Alert::warning(
            AlertKind::Dropout,
            Scope::Meter(meter.into()),
            "power",
            hamlet.now,
            String::new(),
        );
        hamlet.watch.is_explained(&hamlet.grids, &alert)
    };
    assert_eq!(["h1", "h3"].map(is_explained), [true, false]);
}

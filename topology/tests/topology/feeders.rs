//! Feeders within feeders, generators and export, each in its own units.

use serde_json::{from_value, json};
use wattmesh_protocol::{Alert, Catalog, Columns, DAY, Flags, HOUR, Reading, Series, SeriesKind};
use wattmesh_topology::{Grids, Tallies, Watch};

use crate::sketch::Sketch;

/// Twenty days, in the last five of which the shop's meter sees this share.
fn alerts(share: f64) -> Vec<Alert> {
    let kinds = [
        ("s", "source"),
        ("top", "bus"),
        ("sub", "bus"),
        ("shop", "load"),
        ("mill", "load"),
        ("home", "load"),
        ("pv", "generator"),
    ];
    let joints =
        [("s", "top"), ("top", "sub"), ("sub", "shop"), ("sub", "mill"), ("top", "home"), ("top", "pv")];
    let snapshot = json!({
        "vertices": kinds.map(|(id, kind)| json!({ "id": id, "kind": kind })),
        "edges": joints.map(|(from, to)| json!({ "id": format!("to-{to}"), "kind": "line", "from": from, "to": to })),
        "meters": joints.iter().map(|(_, id)| (*id, *id)).collect::<serde_json::Value>(),
    });
    let (draft, mut grids) =
        (Sketch::default().import(0, from_value(snapshot).unwrap()).unwrap(), Grids::new());
    grids.entry("farm".into()).or_default().apply(0, draft.covers, &draft.bytes);

    let (mut catalog, mut tallies, mut watch) = (Catalog::default(), Tallies::default(), Watch::default());
    let (mut random, mut total, mut alerts) = (fastrand::Rng::with_seed(1), 1000.0, Vec::new());
    for time in (0..20 * DAY).step_by(HOUR as usize) {
        let [shop, mill, home, roof, pv] = [4.0, 9.0, 2.0, 3.0, 20.0].map(|most| most * random.f64());
        // The sun comes out only once the losses are learned.
        let [roof, pv] = [roof, pv].map(|power| if time >= 10 * DAY { power } else { 0.0 });
        let (sub, seen) = (1.02 * (shop + mill), if time >= 15 * DAY { share } else { 1.0 });
        let readings = [
            ("top", "power", "MW", SeriesKind::Gauge, (0.1 + sub + home - roof - pv) / 1e3),
            ("sub", "power_l1", "kW", SeriesKind::Gauge, 100.0 * random.f64()),
            ("sub", "energy", "kWh", SeriesKind::Counter, total),
            ("shop", "voltage", "V", SeriesKind::Gauge, 230.0),
            ("shop", "energy", "Wh", SeriesKind::Amount, 1e3 * shop * seen),
            ("mill", "Active power", "kW", SeriesKind::Gauge, mill),
            ("home", "power", "W", SeriesKind::Gauge, 1e3 * (home - roof).max(0.0)),
            ("home", "power_export", "W", SeriesKind::Gauge, 1e3 * (roof - home).max(0.0)),
            ("pv", "power", "kW", SeriesKind::Gauge, pv),
        ];
        total += sub;
        let mut columns = Columns::default();
        for (meter, channel, unit, kind, value) in readings {
            columns.add(Reading { time, value, flags: Flags::empty(), weight: 1.0 });
            columns.end_run(catalog.intern(Series::new(meter, channel, unit, kind)).unwrap());
        }
        alerts.extend(watch.hear(&grids, tallies.read(&catalog, &columns), Vec::new(), &[]));
        alerts.extend(watch.pass(&grids, 1, 1));
    }
    alerts
}

#[test]
fn only_the_nearest_feeder_misses_what_a_meter_hides() {
    assert_eq!(alerts(1.0), []);
    let [alert] = &alerts(0.5)[..] else { panic!("{:?}", alerts(0.5)) };
    assert!(
        alert.message.starts_with("sub at bus sub reads 2") && alert.message.ends_with("shop, mill"),
        "{alert:?}"
    );
    assert_eq!((alert.start, alert.raised, &*alert.channel), (15 * DAY, 18 * DAY, "farm"));
}

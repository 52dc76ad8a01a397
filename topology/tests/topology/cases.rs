//! Particular things that befall a street.

use serde_json::{from_value, json};
use wattmesh_protocol::{AlertKind, Scope};
use wattmesh_tests::street::{DAY, Faults, Street};
use wattmesh_topology::Edit;

use crate::rig::Rig;

fn seasoned() -> Option<Rig> {
    let mut rig = Rig::new(Street::load()?.deal(0, false), 0);
    rig.run(14 * DAY, DAY, &Faults::default());
    Some(rig)
}

fn cut(rig: &Rig, line: &str) -> (String, Faults) {
    let line = rig.street.lines.iter().find(|one| one.name == line).unwrap();
    (line.id.clone(), Faults { cut: line.homes.clone(), ..Faults::default() })
}

/// A home below the line whose own detector notices a cut.
fn steady_home(rig: &Rig, faults: &Faults) -> usize {
    let least =
        |home| (0..14 * DAY).map(|slot| rig.street.use_of(home, slot..slot + 1)).fold(f64::MAX, f64::min);
    *faults.cut.iter().max_by(|a, b| least(**a).total_cmp(&least(**b))).unwrap()
}

fn dropouts(rig: &Rig, home: usize) -> usize {
    let alerts = rig.of_kind(AlertKind::Dropout).into_iter();
    alerts.filter(|alert| **alert.scope.name() == *rig.street.meters[home].name).count()
}

#[test]
fn outages_and_switching() {
    let Some(base) = seasoned() else { return };
    let (line, faults) = cut(&base, "LINE383");
    let (home, start, open) = (steady_home(&base, &faults), base.now, Edit::default().switch(&line, false));

    // A record that comes after the alert resolves it.
    let mut rig = base.fork();
    rig.run(4, 1, &faults);
    assert!(matches!(rig.of_kind(AlertKind::Outage)[..], [alert] if alert.is_firing()));
    rig.record(start, open.clone());
    assert!(rig.of_kind(AlertKind::Outage)[0].message.ends_with("recorded as switching"));

    // One that isolates the fault later does not.
    let mut rig = base.fork();
    rig.run(4, 1, &faults);
    rig.record(start + 3, open.clone());
    assert!(rig.of_kind(AlertKind::Outage)[0].is_firing());

    // A home that stays dark gets its own alert, after an outage and after switching.
    for is_recorded in [false, true] {
        let mut rig = base.fork();
        is_recorded.then(|| rig.record(start, open.clone()));
        rig.run(8, 1, &faults);
        is_recorded.then(|| rig.record(start + 8, Edit::default().switch(&line, true)));
        assert_eq!(dropouts(&rig, home), 0);
        rig.run(16, 2, &Faults { cut: vec![home], ..Faults::default() });
        assert_eq!(
            (dropouts(&rig, home), rig.of_kind(AlertKind::Outage).len()),
            (1, usize::from(!is_recorded))
        );
    }

    // A grid with no source hides nothing.
    let mut rig = base.fork();
    rig.record(0, Edit::default().set("bus/0", "kind", Some("bus".into())));
    rig.run(4, 1, &Faults { cut: vec![home], ..Faults::default() });
    assert_eq!(dropouts(&rig, home), 1);

    // In a ring the line is no longer the only way, so it is not named.
    let mut rig = base.fork();
    let tie = json!({ "put": { "tie": { "kind": "line", "from": "bus/1", "to": format!("load/{home}") } } });
    rig.record(0, from_value(tie).unwrap());
    rig.run(4, 1, &faults);
    let outages = rig.of_kind(AlertKind::Outage);
    assert!(!outages.is_empty() && outages.iter().all(|alert| !alert.message.contains("LINE383")));
}

#[test]
fn imbalances_and_switching() {
    let Some(base) = seasoned() else { return };
    let (line, moved) = cut(&base, "LINE383");
    let (home, start) = (steady_home(&base, &moved), base.now);
    let elsewhere = Faults { fed_elsewhere: moved.cut.clone(), ..Faults::default() };
    let transfer = json!({ "put": {
        "other": { "kind": "source" },
        "tie": { "kind": "line", "from": "other", "to": format!("load/{home}") },
        line: { "closed": false },
    } });

    // Loads go to another feeder, and the record comes days later but before the alert has waited its time.
    let mut rig = base.fork();
    rig.deliver(5 * DAY, &elsewhere);
    rig.record(start, from_value(transfer).unwrap());
    rig.run(14 * DAY, DAY, &elsewhere);
    assert!(
        rig.alerts
            .values()
            .all(|alert| alert.kind != AlertKind::Imbalance && &**alert.scope.name() != "head")
    );

    // It has learned the new feeder since, and an alert ends with its cause.
    let kept = (0..55).filter(|home| !moved.cut.contains(home));
    let thief = kept.max_by_key(|&home| rig.street.use_of(home, rig.now..rig.now + 4 * DAY) as u32).unwrap();
    rig.run(4 * DAY, DAY, &Faults { bypass: Some((thief, 0.3)), ..elsewhere.clone() });
    assert!(rig.of_kind(AlertKind::Imbalance)[0].is_firing());
    rig.run(3 * DAY, DAY, &elsewhere);
    assert!(matches!(rig.of_kind(AlertKind::Imbalance)[..], [alert] if !alert.is_firing()));

    // One home is moved, and nobody says so.
    let mut rig = base.fork();
    rig.run(5 * DAY, DAY, &Faults { fed_elsewhere: vec![home], ..Faults::default() });
    let [alert] = rig.of_kind(AlertKind::Imbalance)[..] else { panic!("{:?}", rig.alerts) };
    let Scope::Many { meters, .. } = &alert.scope else { panic!("{alert:?}") };
    assert!(*meters[0] == *rig.street.meters[home].name && alert.message.contains("a day less"), "{alert:?}");
}

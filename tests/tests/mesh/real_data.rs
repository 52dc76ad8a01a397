//! A year of twelve real apartments, through three processes and a broker.

use std::collections::BTreeSet;
use std::fs;

use serde_json::Value;
use wattmesh_tests::{Broker, Mesh, readings, shared_data, succeeds, until};

const ZONE: &str = "America/New_York";

#[test]
fn every_row_of_the_umass_apartments_is_stored_and_their_alerts_are_heard() {
    let Some((folder, broker)) = shared_data("umass").zip(Broker::running()) else { return };
    let (subscriber, glob) = (broker.subscribe(), folder.join("Apt*_2015.csv"));
    let mut mesh =
        Mesh::init_with(&["--mqtt", &broker.url(), "--follow", glob.to_str().unwrap(), "--timezone", ZONE]);
    mesh.aggregator.configure("mqtt.max_per_second = 100000");
    mesh.start();

    let files: Vec<_> = (1..=12).map(|number| format!("{}/Apt{number}_2015.csv", folder.display())).collect();
    let rows: usize = files.iter().map(|file| fs::read_to_string(file).unwrap().lines().count()).sum();
    let mut expected = readings(&succeeds(mesh.cli(&["read", "--timezone", ZONE]).args(&files)));
    // The files have the hour that came twice out of order.
    expected.sort_by(|a, b| a.time.cmp(&b.time));
    assert_eq!(expected.len(), rows);
    mesh.assert_stores(&expected);

    // The clocks went back that night, so 01:00 to 02:00 on the wall came twice.
    let night =
        mesh.query(&["--meter", "Apt1_2015", "--from", "2015-11-01T05:00Z", "--to", "2015-11-01T07:00Z"]);
    let times: BTreeSet<_> = night.iter().map(|reading| &reading.time).collect();
    assert_eq!((night.len(), times.len()), (8, 8));

    let ids =
        |alerts: Vec<Value>| -> BTreeSet<_> { alerts.iter().map(|alert| alert["id"].to_string()).collect() };
    let found = ids(mesh.alerts("spike", &[]));
    assert!(!found.is_empty());
    until("an empty outbox", || mesh.aggregator.metric("outbox_findings") == 0);
    until("every alert to be heard", || ids(subscriber.alerts("spike")).is_superset(&found));
}

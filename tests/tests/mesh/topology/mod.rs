//! Grids: what is stored of them, and the alerts that rest on them.

mod alerts;
#[cfg(feature = "kafka")]
mod cluster;
mod commands;
mod storage;

use serde_json::{Value, json};
use wattmesh_tests::Api;
use wattmesh_tests::chronicle::{Chronicle, DAYS};

fn date(day: i64) -> String {
    format!("2027-03-{}", 11 + day)
}

/// Stores the chronicle's next version.
fn add_version(api: &Api, grid: &str, chronicle: &mut Chronicle) {
    let (day, version) = chronicle.invent();
    let path = if version["vertices"].is_array() { "imports" } else { "edits" };
    let answer = api.send(&format!("POST topology/{path}?grid={grid}&at={}", date(day)), version);
    assert_eq!(answer.status, 200, "{answer:?}");
}

#[track_caller]
fn assert_reads_like(api: &Api, grid: &str, chronicle: &Chronicle) {
    for day in -1..DAYS {
        let shown = api.call(&format!("GET topology?grid={grid}&at={}", date(day)));
        assert_eq!(shown.json(), chronicle.show(day), "grid {grid}, day {day}");
    }
}

/// A chain of buses that takes some 4 KB each.
fn bulky(buses: usize) -> Value {
    let (attributes, kind) = (json!({ "note": "x".repeat(4000) }), |n| if n == 0 { "source" } else { "bus" });
    let vertices =
        (0..buses).map(|n| json!({ "id": format!("b{n}"), "kind": kind(n), "attributes": attributes }));
    let edges = (1..buses).map(|n| {
        json!({ "id": format!("l{n}"), "kind": "line", "from": format!("b{}", n - 1), "to": format!("b{n}") })
    });
    json!({ "vertices": vertices.collect::<Value>(), "edges": edges.collect::<Value>() })
}

//! Snapshots and edits: what is refused, what is stored, and how it reads.

use serde_json::json;
use wattmesh_topology::view::{self, Change};
use wattmesh_topology::{Edit, Entity, Snapshot, geojson};

use crate::sketch::Sketch;

fn street() -> serde_json::Value {
    json!({
        "vertices": [
            { "id": "s", "kind": "source", "attributes": { "coordinates": [0, 0] } },
            { "id": "b", "kind": "bus", "name": "Corner", "attributes": { "coordinates": [3, 4], "kv": 0.4 } },
            { "id": "h", "kind": "load" },
        ],
        "edges": [
            { "id": "l", "kind": "line", "from": "s", "to": "b" },
            { "id": "c", "kind": "connection", "from": "b", "to": "h" },
        ],
        "meters": { "flat": "h" },
    })
}

fn snapshot(json: serde_json::Value) -> Snapshot {
    serde_json::from_value(json).unwrap()
}

fn edit(json: serde_json::Value) -> Edit {
    serde_json::from_value(json).unwrap()
}

fn sketch() -> Sketch {
    let mut grid = Sketch::default();
    grid.import(10, snapshot(street())).unwrap();
    grid
}

#[test]
fn a_flaw_is_named_with_its_place() {
    for (field, value, refusal) in [
        ("/edges/1/to", json!("x"), r#"edge 2, "c": there is no vertex "x""#),
        ("/edges/1/to", json!("l"), r#"edge 2, "c": there is no vertex "l""#),
        ("/edges/0/to", json!(null), r#"edge 1, "l": a line needs `from` and `to`"#),
        ("/edges/0/id", json!("b"), r#"edge 1, "b": another element has the same id"#),
        ("/vertices/2/kind", json!("line"), r#"vertex 3, "h": a line does not belong in this list"#),
        ("/vertices/2/id", json!("a\0"), r#"vertex 3, "a\0": its id must be one line of 1 to 200 bytes"#),
        ("/vertices/0/attributes", json!({ "closed": 0 }), r#"vertex 1, "s": closed must be true or false"#),
        ("/meters/flat", json!("x"), r#"meter "flat": there is no vertex "x""#),
    ] {
        let mut street = street();
        *street.pointer_mut(field).unwrap() = value;
        assert_eq!(snapshot(street).check().unwrap_err().to_string(), refusal);
    }
    for (json, cause) in [
        (json!({ "put": { "x": { "closed": true } } }), "it does not exist at"),
        (json!({ "put": { "Corner": { "kv": 1 } } }), r#"its id is "b""#),
        (json!({ "put": { "b": { "kind": null } } }), "it needs a `kind`"),
        (json!({ "put": { "b": { "kind": "pylon" } } }), "is not one of source"),
        (json!({ "put": { "b": { "kind": "line", "from": "s", "to": "h" } } }), "delete it first"),
        (json!({ "delete": ["h"], "put": { "l": { "to": "h" } } }), r#"there is no vertex "h""#),
        (json!({ "attach": { "flat": "l" } }), r#"there is no vertex "l""#),
        (json!({ "delete": ["x"] }), "it does not exist at"),
    ] {
        let refusal = sketch().edit(20, edit(json)).err().unwrap().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn a_late_march_leaves_june_as_it_was_though_june_stored_nothing() {
    let (mut grid, mut march) = (sketch(), street());
    let june = grid.import(60, snapshot(street())).unwrap();
    assert!(june.bytes.is_empty() && !june.is_void());
    assert!(grid.import(60, snapshot(street())).unwrap().is_void());
    march["vertices"][1]["attributes"] = json!({ "kv": 11, "owner": "ann" });
    march["vertices"][2]["id"] = "shop".into();
    march["edges"][1]["to"] = "shop".into();
    march["meters"] = json!({ "till": "shop" });
    grid.import(30, snapshot(march)).unwrap();
    assert_eq!(grid.show(60), sketch().show(60));
    let changes: Vec<_> = view::diff(&grid, 29, 59).unwrap().iter().map(|one| one.change).collect();
    let (added, changed, removed) = (Change::Added, Change::Changed, Change::Removed);
    assert_eq!(changes, [changed, changed, removed, added, removed, added]);
}

#[test]
fn a_deleted_vertex_takes_its_edges_and_meters_and_leaves_its_past() {
    let mut grid = sketch();
    assert_eq!(grid.edit(20, edit(json!({ "delete": ["h"] }))).unwrap().counts.removed, 3);
    assert_eq!((grid.show(19), grid.show(20).edges.len()), (sketch().show(19), 1));
    assert_eq!(
        json!(view::history(&grid, &Entity::Meter("flat".into())).unwrap()[1]),
        json!({
            "time": "1970-01-01T00:00:00.02Z", "meter": "flat", "change": "removed",
            "attributes": { "vertex": { "before": "h", "after": null } },
        })
    );
}

#[test]
fn a_deletion_takes_what_the_vertex_had_when_it_arrived() {
    let mut grid = sketch();
    let moved = json!({ "put": { "c": { "kind": "connection", "from": "b", "to": "s" } }, "attach": { "flat": "b" } });
    let counts =
        |grid: &Sketch, time| (grid.show(time).edges.len(), grid.network.at(time).place("flat").is_some());
    grid.edit(60, edit(json!({ "delete": ["h"] }))).unwrap();
    grid.edit(30, edit(moved.clone())).unwrap();
    assert_eq!((counts(&grid, 59), counts(&grid, 60)), ((2, true), (1, false)));
    grid.edit(60, edit(moved)).unwrap();
    assert_eq!(counts(&grid, 60), (2, true));
}

#[test]
fn geojson_places_what_has_no_coordinates() {
    let map = json!(geojson(&sketch().show(10)));
    assert_eq!(map["type"], "FeatureCollection");
    assert_eq!(
        map["features"][1],
        json!({
            "type": "Feature", "id": "h", "geometry": { "type": "Point", "coordinates": [3.0, 4.0] },
            "properties": { "id": "h", "kind": "load", "name": null, "energised": true, "meters": ["flat"] },
        })
    );
    assert_eq!(map["features"][4]["geometry"]["coordinates"], json!([[0.0, 0.0], [3.0, 4.0]]));
}

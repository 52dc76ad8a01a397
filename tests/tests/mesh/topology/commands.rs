//! `wattmesh topology`, from an empty grid on.

use std::fs;

use serde_json::{Value, json};
use wattmesh_tests::{Api, Mesh, fails};

#[test]
fn a_grid_is_built_switched_read_and_deleted() {
    let mut mesh = Mesh::init();
    mesh.aggregator.start();
    let words = |line: &'static str| ["topology"].into_iter().chain(line.split(' ')).collect::<Vec<_>>();
    let run = |line| mesh.run(&words(line));
    let json = |line| run(line).parse::<Value>().unwrap();
    let ids =
        |line| Vec::from_iter(run(line).lines().skip(1).map(|row| row.split(' ').next().unwrap().to_owned()));
    assert_eq!(json("show --format json"), json!({ "vertices": [], "edges": [], "meters": {} }));

    let street = json!({
        "vertices": [{ "id": "s", "kind": "source" }, { "id": "sw", "kind": "switch", "name": "Main" }],
        "edges": [{ "id": "l1", "kind": "line", "from": "s", "to": "sw" }],
    });
    fs::write(mesh.path("street.json"), street.to_string()).unwrap();
    let preview = run("import street.json --at 2026-01-01 --dry-run");
    assert!(preview.contains("name: \"Main\"") && preview.contains("would have 3 added"), "{preview}");
    assert_eq!(json("grids --format json"), json!([]));
    assert!(run("import street.json --at 2026-01-01").starts_with("Stored version 1,"));
    assert!(run("import street.json --at 2026-01-01").starts_with("Stored nothing"));
    run("set home kind=load name=12 kw=3.5 coordinates=[1,2] --at 2026-02-01");
    run("set l2 kind=line from=sw to=home --at 2026-02-01");
    run("attach flat=home --at 2026-02-01");
    run("switch sw open --at 2026-03-01");
    run("delete home --at 2026-04-01");

    assert_eq!(ids("trace l1 --at 2026-02-15"), ["l1", "sw", "l2", "home"]);
    assert_eq!(ids("trace home --upstream --at 2026-02-15"), ["home", "l2", "sw", "l1", "s"]);
    assert_eq!(run("trace home --upstream --at 2026-03-15"), "No way leads from it to a source.\n");
    assert_eq!(json("energised --at 2026-03-15 --format json")["dark"], json!(["home", "l2", "sw"]));
    assert_eq!(ids("show"), ["s", "sw", "l1"]);
    assert_eq!(
        json("show home nothing --at 2026-02-15 --format json"),
        json!({
            "vertices": [{
                "id": "home", "kind": "load", "name": "12", "energised": true,
                "attributes": { "kw": 3.5, "coordinates": [1.0, 2.0] },
            }],
            "edges": [],
            "meters": { "flat": "home" },
        })
    );
    assert!(
        run("diff --from 2026-02-15 --to 2026-03-15").ends_with("changed  sw    closed: nothing to false\n")
    );
    assert_eq!(ids("history --meter flat"), ["2026-02-01", "2026-04-01"]);
    assert_eq!(ids("versions").len(), 6);
    assert_eq!(json("export --at 2026-02-15")["features"].as_array().unwrap().len(), 5);

    // What it shows can be imported as another grid.
    fs::write(mesh.path("copy.json"), run("show --at 2026-03-15 --format json")).unwrap();
    run("import copy.json --grid copy");
    assert_eq!(json("show --grid copy --format json"), json("show --at 2026-03-15 --format json"));
    assert_eq!(ids("grids"), ["copy", "default"]);

    for (line, cause) in [
        ("switch Main open", "its id is \"sw\""),
        ("switch sw open --at 2025-01-01", "does not exist at 2025-01-01"),
        ("set l1 to=nowhere", "there is no vertex \"nowhere\""),
        ("trace home", "404"),
        ("history nothing", "never had it"),
        ("show --grid south", "no grid named south"),
        ("show --grid a/b", "a grid's name is"),
        ("show --at 9000-01-01", "1900 to 2999"),
        ("import cli.toml", "cli.toml"),
    ] {
        let error = fails(&mut mesh.cli(&words(line)));
        assert!(error.contains(cause), "{line}: {error}");
    }
    let api = Api::as_admin(&mesh.aggregator);
    api.send("POST topology/edits", json!({ "set": {} })).assert_refused(400, "unknown field `set`");
}

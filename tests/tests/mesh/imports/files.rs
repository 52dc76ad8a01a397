//! The benchmark grids against pandapower itself, and what a user sees of an import.

use std::fs;

use serde_json::{Value, json};
use wattmesh_tests::{Process, checkout, fails, pandapower, shared_data, succeeds};

use super::*;

#[test]
fn the_four_grids_have_their_counts_from_json_and_from_tables() {
    let Some(grids) = shared_data("grids") else { return };
    let mesh = running();
    // Buses, lines, loads, switches, open switches, and lines out of service.
    for (name, counts) in [
        ("case33bw", [33, 37, 32, 0, 0, 5]),
        ("cigre_mv", [15, 15, 18, 8, 3, 0]),
        ("cigre_lv", [44, 37, 15, 3, 0, 0]),
        ("ieee_european_lv", [907, 905, 55, 0, 0, 0]),
    ] {
        for (path, at) in
            [(grids.join(name), "2027-01-01"), (grids.join(name).join("net.json"), "2027-01-02")]
        {
            let mut import =
                Process::spawn(mesh.cli(&["topology", "import", "--grid", name, "--at", at]).arg(path));
            assert!(
                import.wait().success() && import.log().lines().all(|line| line.starts_with("note")),
                "{name}"
            );
            let grid = ask(&mesh, &format!("show --grid {name} --at {at}"));
            let off =
                |kind, state| of_kind(&grid, kind).filter(|one| one["attributes"][state] == false).count();
            let found = ["bus", "line", "load", "switch"].map(|kind| of_kind(&grid, kind).count());
            assert_eq!(
                [&found[..], &[off("switch", "closed"), off("line", "in_service")]].concat(),
                counts,
                "{name}"
            );
            assert!(of_kind(&grid, "bus").all(|bus| bus["attributes"]["coordinates"].is_array()), "{name}");
        }
    }
}

#[test]
fn what_is_energised_agrees_with_pandapower_also_after_switching() {
    let Some((grids, mut python)) = shared_data("grids").zip(pandapower()) else { return };
    let mesh = running();
    succeeds(python.arg(checkout().join("tests/pandapower_cases.py")).arg(grids).arg(mesh.path("")));
    let cases: Vec<Value> = serde_json::from_slice(&fs::read(mesh.path("cases.json")).unwrap()).unwrap();
    assert!(
        cases.len() >= 30
            && cases.windows(2).filter(|pair| pair[0]["energised"] != pair[1]["energised"]).count() > 15
    );
    for (number, case) in cases.iter().enumerate() {
        let (name, folder) = (case["grid"].as_str().unwrap(), case["folder"].as_str().unwrap());
        let (at, json) = (format!("{}-01-01", 2000 + number), format!("{folder}/net.json"));
        fs::write(mesh.path("edit.json"), json!({ "put": case["changes"] }).to_string()).unwrap();
        let switched = if case["changes"] == json!({}) { ["import", folder] } else { ["edit", "edit.json"] };
        for (way, arguments) in
            [("json", ["import", &json]), ("tables", ["import", folder]), ("switched", switched)]
        {
            let grid = format!("{name}-{way}");
            mesh.run(&[&["topology"][..], &arguments, &["--grid", &grid, "--at", &at]].concat());
            let found = energised_buses(&ask(&mesh, &format!("show --grid {grid} --at {at}")));
            assert_eq!(found, case["energised"], "{grid}, case {number}");
        }
    }
}

#[test]
fn an_import_tells_its_repairs_and_stores_all_or_nothing() {
    let mesh = running();
    let write = |name: &str, text: &str| fs::write(mesh.path(name), text).unwrap();
    write("v.csv", "id;kind;name;vn_kv\ns;source\na;bus;Mill;0,4\nb;bus;Farm;\nb;bus;Farm;\n");
    write("e.csv", "id,from,to\nsa,s,a\nab,a,b\nbc,b,c\n");
    write("m.csv", "Meter,Bus\nmill-1,Mill\n");
    assert!(
        fails(&mut mesh.cli(&["topology", "import", "v.csv", "e.csv"])).contains("e.csv, line 4: \"bc\"")
    );
    assert!(fails(&mut mesh.cli(&["topology", "import", "m.csv"])).contains("import one first"));
    write("e.csv", "id,from,to\nsa,s,a\nab,a,b\n");
    let mut dry = Process::spawn(&mut mesh.cli(&[
        "topology",
        "import",
        "e.csv",
        "v.csv",
        "--dry-run",
        "--report",
        "r",
    ]));
    assert!(dry.wait().success() && dry.output().contains("5 added"), "{}", dry.output());
    assert!(dry.log().contains("duplicate: v.csv, line 5") && dry.log().contains("filled: v.csv, line 4"));
    let report: Value = fs::read_to_string(mesh.path("r")).unwrap().parse().unwrap();
    assert_eq!([&report["repairs"][1]["action"], &report["repairs"][1]["id"]], ["filled", "b"]);
    assert_eq!(ask(&mesh, "versions"), json!([]));

    ask(&mesh, "import v.csv e.csv --at 2020-03-01");
    ask(&mesh, "import m.csv --at 2020-04-01");
    let grid = ask(&mesh, "show");
    assert_eq!(
        [energised_buses(&grid), grid["meters"].clone()],
        [json!(["a", "b"]), json!({ "mill-1": "a" })]
    );
    write("shown.json", &grid.to_string());
    ask(&mesh, "import shown.json --grid copy --at 2020-01-01");
    assert_eq!(ask(&mesh, "show --grid copy"), grid);
}

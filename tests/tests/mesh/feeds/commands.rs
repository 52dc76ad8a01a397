//! `wattmesh plan`, as an operator uses it.

use wattmesh_tests::{assert_same, checkout, fails, succeeds};

use super::*;

#[test]
fn the_examples_pass_the_check_with_no_aggregator() {
    let mesh = Mesh::init();
    for name in ["plan", "plan-alerts"] {
        let path = checkout().join(format!("configs/{name}.toml"));
        assert!(mesh.run(&["plan", "check", path.to_str().unwrap()]).ends_with("is valid\n"));
    }
}

#[test]
fn a_wrong_plan_is_refused_whole_and_the_running_one_goes_on() {
    let mut mesh = Mesh::init();
    let mut meters = mesh.meters(2);
    mesh.start();
    create(&mesh, "all", &[FROM_THE_BEGINNING, &file("all.csv")]);
    create(&mesh, "other", &[&file("other.csv")]);
    let (elsewhere, sound) = (file("elsewhere.csv"), "[[stage]]\nkind = 'hash'\nrate = 0.5");
    for (mistake, causes) in [
        ("[[stage]]\nkind = 'reservoir'\nsizes = 3", ["stage 2 (reservoir)", "`sizes`"]),
        ("[delivery]\nshed = { behind = '1m', keep = 2 }", ["[delivery]", "`shed.keep`"]),
        (&file("../all.csv"), ["destination 2 (file)", "path = "]),
        (&file("other.csv"), ["destination 2 (file)", "plan other has the same `path`"]),
        ("[[destination]]\nkind = 'mqtt'", ["destination 2 (mqtt)", "has no [mqtt]"]),
        (
            &server("webhook", "http://localhost", "auth.token_file = 'none'"),
            ["destination 2", "cannot read"],
        ),
    ] {
        let error = fails(&mut mesh.cli(&[
            "plan",
            "edit",
            "all",
            &save(&mesh, "new", &[sound, &elsewhere, mistake]),
        ]));
        assert!(causes.iter().all(|cause| error.contains(cause)), "{error}");
    }
    assert!(fails(&mut mesh.cli(&["plan", "create", "all.toml"])).contains("already a plan named all"));
    assert!(fails(&mut mesh.cli(&["plan", "stop", "none"])).contains("no plan named none"));
    meters.write(10);
    caught_up(&mesh, meters.written.len(), "all", 0);
    assert_same(&output_readings(&mesh, "all.csv"), &meters.written);
    assert_eq!(show(&mesh, "all")["revision"], 1);
}

#[test]
fn a_stopped_plan_keeps_its_place_and_every_change_outlives_a_kill() {
    let mut mesh = Mesh::init();
    let mut meters = mesh.meters(2);
    mesh.start();
    mesh.run(&[
        "plan",
        "create",
        &save(&mesh, "all", &[FROM_THE_BEGINNING, &file("first.csv")]),
        "--by",
        "ann",
    ]);
    mesh.assert_stores(&meters.written);
    mesh.run(&["plan", "stop", "all", "--by", "bob"]);
    until_equal("what came before the stop", 200.into(), || destination(&mesh, "all", 0)["delivered"].take());
    meters.write(10);
    mesh.assert_stores(&meters.written);
    assert_eq!(destination(&mesh, "all", 0)["backlog"], 20);

    let mut editing = mesh.cli(&["plan", "edit", "all", "--by", "cy"]);
    succeeds(editing.env_remove("VISUAL").env("EDITOR", "sed -i s/first/second/"));
    mesh.aggregator.stop();
    mesh.aggregator.start();
    assert_eq!(show(&mesh, "all")["running"], false);
    mesh.run(&["plan", "start", "all", "--by", "di"]);
    mesh.run(&["plan", "delete", "all", "--by", "ed & co"]);
    until_equal("the rest", 20, || output_readings(&mesh, "second.csv").len());
    assert_same(
        &["first.csv", "second.csv"].map(|path| output_readings(&mesh, path)).concat(),
        &meters.written,
    );

    mesh.aggregator.kill();
    mesh.aggregator.start();
    assert_eq!(mesh.run(&["plan", "list", "--format", "json"]), "[]\n");
    assert_eq!(fs::read_dir(mesh.aggregator.state("feeds")).unwrap().count(), 0);
    let log: Vec<Value> =
        serde_json::from_str(&mesh.run(&["plan", "log", "all", "--format", "json"])).unwrap();
    let log: Vec<_> =
        log.iter().map(|change| ["by", "action"].map(|key| change[key].as_str().unwrap())).collect();
    assert_eq!(
        log,
        [["ann", "create"], ["bob", "stop"], ["cy", "edit"], ["di", "start"], ["ed & co", "delete"]]
    );
}

//! A plan's samples and estimates, on one node.

use wattmesh_tests::fails;

use super::*;

#[test]
fn a_plan_with_no_destination_keeps_whole_windows_through_late_readings_and_a_kill() {
    let mut mesh = Mesh::init();
    let mut meters = mesh.meters(3);
    mesh.start();
    create(&mesh, "fleet", &[FROM_THE_BEGINNING, &bernoulli("size = 40, window = '1h'")]);
    create(&mesh, "yearly", &[FROM_THE_BEGINNING, &bernoulli("size = 40, window = '300d'")]);
    create(&mesh, "all", &[&file("all.csv")]);
    caught_up(&mesh, 300, "fleet", 0);
    for (arguments, cause) in [
        (&["sample", "all"][..], "has no `bernoulli`"),
        (&["estimate", "none"], "no plan named none"),
        (&["estimate", "yearly"], "has ended yet"),
        (&["sample", "fleet", "--window", "2020-01-01T00:00:00Z"], "keeps no window with"),
        (&["sample", "fleet", "--window", "a/b"], "a window is"),
        (&["estimate", "fleet", "--confidence", "95"], "from 0.5 to 0.999"),
        (&["estimate", "fleet", "--quantiles", "half"], "`quantiles` are"),
    ] {
        let error = fails(&mut mesh.cli(&[&["plan"], arguments].concat()));
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(ask(&mesh, &["sample", "fleet"])["window"]["seen"], 180);

    let late: String = (0..60).map(|minute| format!("late,2024-01-01T00:{minute:02}:00Z,7\n")).collect();
    meters.write_text(&late);
    meters.write(30);
    caught_up(&mesh, 450, "fleet", 0);
    mesh.aggregator.kill();
    mesh.aggregator.start();
    caught_up(&mesh, 450, "fleet", 0);
    let windows = ask(&mesh, &["windows", "fleet"]);
    let counts: Vec<_> =
        windows.as_array().unwrap().iter().map(|one| [&one["seen"], &one["sampled"]]).collect();
    assert_eq!(counts, [[240, 40], [180, 40]]);
    let first = ask(&mesh, &["sample", "fleet", "--window", "2024-01-01T01:30:00+01:00"]);
    let drawn = first["readings"].as_array().unwrap();
    assert!(drawn.iter().all(|one| one["weight"] == 6.0) && drawn.iter().any(|one| one["meter"] == "late"));
    assert!(
        mesh.run(&["plan", "sample", "fleet"])
            .starts_with("40 of the 180 readings from 2024-01-01T01:00:00Z")
    );
    let table = mesh.run(&["plan", "estimate", "fleet", "--confidence", "0.9"]);
    assert!(
        ["90% INTERVAL", "mean", "quantile 0.5", " to 1.0"].iter().all(|part| table.contains(part)),
        "{table}"
    );

    // The window that an edit ends is kept, and is not mixed with what the new stage draws.
    edit(&mesh, "fleet", &[&bernoulli("size = 5, window = 10")]);
    meters.write(4);
    caught_up(&mesh, 462, "fleet", 0);
    let windows = ask(&mesh, &["windows", "fleet"]);
    assert_eq!([&windows[2]["seen"], &windows[3]["start"], &windows[3]["sampled"]], [30, 0, 5]);
    caught_up(&mesh, 462, "yearly", 0);
    finish(&mesh, "yearly");
    assert_eq!(ask(&mesh, &["estimate", "yearly"])["window"]["seen"], 462);
}

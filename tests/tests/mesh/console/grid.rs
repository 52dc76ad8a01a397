//! The grid's page, on the demo's feeder and on a grid with no coordinates.

use serde_json::json;
use tempfile::TempDir;
use wattmesh_tests::{Api, Browser, Mesh, Process, keys, program, until, until_equal};

use super::{MARKUP, console, review};

/// The ids of the elements that are drawn with these classes, in order.
fn drawn(browser: &Browser, classes: &str) -> String {
    let ids =
        "return [...document.querySelectorAll(arguments[0])].map(one => one.dataset.id).sort().join(' ')";
    browser.run(ids, json!([format!("#map a{classes}")])).as_str().unwrap().into()
}

#[test]
fn the_demo_logs_its_user_in_and_shows_one_outage_on_its_feeder() {
    let Some(browser) = Browser::start() else { return };
    let temporary = TempDir::new().unwrap();
    let mut demo = Process::spawn(program("wattmesh").arg("demo").env("TMPDIR", temporary.path()));
    until("the outage", || demo.output().contains(" outage "));
    let output = demo.output();
    browser.open(output.split_whitespace().find(|word| word.contains("#token=")).unwrap());
    browser.wait_for_text("#attention", "went dark together below line Mill Lane 4");
    assert_eq!(browser.location(), "/");
    browser.review("demo");
    browser.click("#attention .alerts a");
    browser.wait_for("path.readings");
    browser.review("outage");
    browser.click(".facts a[href^='/grid']");
    browser.wait_for_text("#element", "in an outage");
    assert_eq!(drawn(&browser, ".load.critical"), "home-4 home-5 home-6 home-7");
    browser.review("grid");

    // Three days and a half ago, the streets were tied.
    assert_eq!(drawn(&browser, ".open"), "tie");
    browser.drag(("#time", 0.98), ("#time", 0.5));
    until_equal("the switching", "switch-2".into(), || drawn(&browser, ".open"));
    assert_eq!(drawn(&browser, ".load:not(.active)"), "");

    // The four flats' own dropouts have folded into it.
    for (filter, count) in [("kind=outage", 1), ("kind=dropout&meter=simulated-flat-05", 0)] {
        browser.go(&format!("/alerts?state=all&{filter}"));
        assert_eq!(browser.count(".alerts li"), count, "{filter}");
    }
    demo.stop();
}

#[test]
fn a_grid_with_no_coordinates_is_drawn_as_it_was() {
    let Some(browser) = Browser::start() else { return };
    let mut mesh = Mesh::init();
    mesh.aggregator.start();
    browser.log_in(&console(&mesh), &mesh.aggregator.token());
    review(&browser, "grid-empty", "/grid", "No grid yet");

    let api = Api::as_admin(&mesh.aggregator);
    let kinds = [
        ("s", "source"),
        ("t", "transformer"),
        ("b", "bus"),
        ("c", "bus"),
        ("g", "generator"),
        (MARKUP, "load"),
    ];
    let ends = [["s", "t"], ["t", "b"], ["b", "c"], ["b", "g"], ["c", MARKUP]];
    let line = |(index, [from, to]): (usize, [&str; 2])| json!({"id": format!("l{index}"), "kind": "line", "from": from, "to": to});
    let grid = json!({
        "vertices": kinds.map(|(id, kind)| json!({"id": id, "kind": kind})),
        "edges": Vec::from_iter(ends.into_iter().enumerate().map(line)),
        "meters": {"pump": MARKUP},
    });
    for name in ["north", "south"] {
        assert_eq!(
            api.send(&format!("POST topology/imports?grid={name}&at=2024-03-01"), grid.clone()).status,
            200
        );
    }
    mesh.run(&["topology", "--grid", "south", "switch", "l2", "open", "--at", "2024-03-05"]);

    browser.go("/grid");
    assert_eq!(drawn(&browser, ":not(.active)"), "");
    browser.click("select[name=grid] option:last-child");
    until_equal("the other grid", format!("{MARKUP} c l4"), || drawn(&browser, ".dark"));
    browser.fill("[name=id]", &format!("pump{}", keys::ENTER));
    browser.wait_for_text("#element h2", MARKUP);
    browser.review("diagram");
    browser.click("#when [aria-label=Versions] a");
    browser.wait_for_text("#when", "As of 5 Mar 2024");
    browser.press("#time", keys::LEFT);
    browser.wait_for_text("#element", "energised");

    browser.press("#map", "+");
    browser.click("#map [data-id=t] path");
    browser.wait_for_text("#element h2", "transformer");
    assert_eq!(browser.count("#map.zoomed"), 1);
    review(&browser, "grid-before", "/grid?at=2020-01-01T00:00:00Z", "nothing at this time");
    assert_eq!(api.call("GET /grid?grid=east").status, 404);
}

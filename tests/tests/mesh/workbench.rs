//! The console's Plans and Datasets pages, in a browser.

use std::fs;

use serde_json::json;
use wattmesh_tests::{Api, Browser, Mesh, faulty_flats, keys, until, until_equal};

use crate::access::{create, log_in};
use crate::backtests::with_history;
use crate::datasets::UNCLEAR;

const MARKUP: &str = "<img src=x onerror=alert(1)>&amp;";

/// At this page of the mesh's console, as its admin.
fn open(browser: &Browser, mesh: &Mesh, path: &str) {
    let console = format!("http://{}", Api::of(&mesh.aggregator).address);
    browser.log_in(&console, mesh.aggregator.token().trim());
    browser.open(&format!("{console}{path}"));
}

fn toml(browser: &Browser) -> String {
    browser.run("return document.getElementById('toml').value", json!([])).as_str().unwrap().into()
}

#[track_caller]
fn assert_chain(browser: &Browser, kinds: &str) {
    until_equal("the chain", kinds.to_string(), || browser.texts(".step h3").join(" "));
}

#[track_caller]
fn wait_for_toml(browser: &Browser, part: &str) {
    until_equal("the text", part.to_string(), || {
        Some(toml(browser)).filter(|text| !text.contains(part)).unwrap_or(part.into())
    });
}

fn field(path: &str) -> String {
    format!("[data-path='{path}'] > :is(input, select, textarea)")
}

#[test]
fn a_plan_is_built_tried_started_edited_and_stopped() {
    let Some(browser) = Browser::start() else { return };
    let mesh = with_history();
    open(&browser, &mesh, "/plans");
    browser.review("plans-empty");
    browser.click("a[href='/plans/new']");
    browser.wait_for_text("#verdict", "unfinished");
    browser.review("plan-editor-empty");

    // With the mouse.
    browser.drag(("#palette [value=ksample]", 0.5), ("#stage .end", 0.5));
    browser.drag(("#palette [value=query]", 0.5), ("#stage .step h3", 0.5));
    assert_chain(&browser, "query ksample");
    browser.drag(("[data-path='stage.1'] .handle", 0.5), ("#stage .step h3", 0.5));
    browser.drag(("#palette [value=hash]", 0.5), ("#toml", 0.5));
    assert_chain(&browser, "ksample query");

    // With the keyboard, whose focus follows the stage.
    browser.press("#palette [value=range]", keys::ENTER);
    browser.press(":focus", keys::DELETE);
    browser.press("#palette [value=limit]", keys::ENTER);
    browser.press(":focus", keys::UP);
    browser.press(":focus", keys::UP);
    browser.press("[data-path='stage.1'] .handle", keys::DOWN);
    browser.press("#palette [value=file]", keys::ENTER);
    assert_chain(&browser, "limit query ksample file");

    browser.fill(&field("source.meter"), "flat-*");
    browser.fill(&field("stage.0.max"), "5");
    browser.click(".add-group");
    browser.click(".group .group .add-test");
    browser.click(".group .group .test:last-child [value=meter]");
    browser.fill(".group .group .test:last-child input", "flat-0");
    browser.fill(".group .group .test:first-child input", "1.2");
    wait_for_toml(&browser, r#"{ any = [{ value = { above = 1.2 } }, { meter = { is = "flat-0" } }] }"#);
    browser.fill(&field("stage.2.rate"), "7");
    browser.wait_for_text("[data-path='stage.2.rate'] .problem", "expected a share");
    browser.review("plan-editor-mistake");
    browser.fill(&field("stage.2.rate"), "0.25");

    browser.click("#trial [value=preview]");
    browser.wait_for("#result .chart .results");
    assert_eq!(browser.texts("#result .stats b")[0], "6,000");
    browser.click("#save");
    browser.wait_for_text("[data-path=name] .problem", "Give the plan a name");
    browser.fill(&field("name"), "peaks");
    browser.wait_for_text("#verdict", "valid");
    browser.review("plan-editor-preview");
    browser.click("#trial [value=backtest]");
    browser.wait_for_text("#new-alerts", "flat-0 draws");
    browser.review("plan-editor-backtest");

    let text = toml(&browser);
    browser.click("#save");
    browser.wait_for_text("[data-plan=peaks] .badge", "running");
    assert_eq!(Api::as_admin(&mesh.aggregator).call("GET plans/peaks/text").json()["text"], text);
    assert_eq!(browser.texts(".delivered"), ["0"]);
    mesh.run(&["replay", "--backfill", "old.csv"]);
    until("the counts to rise", || {
        let written = fs::read_to_string(mesh.aggregator.state("output/readings.csv")).unwrap_or_default();
        let shown = browser.texts(".delivered").concat().replace(',', "");
        written.lines().count() > 1000 && shown == (written.lines().count() - 1).to_string()
    });
    let dead = "[[destination]]\nkind = 'file'\npath = 'all.csv'\n[[destination]]\nkind = 'mqtt'\nbroker.url = 'mqtt://127.0.0.1:1'";
    fs::write(mesh.path("copy.toml"), format!("delivery.start = 'beginning'\n{dead}")).unwrap();
    mesh.run(&["plan", "create", "copy.toml"]);
    browser.wait_for("[data-plan=copy]");
    browser.review("plans-full");

    // The text fills the forms, and a change there keeps the rest.
    browser.click("[data-plan=peaks] a");
    assert_chain(&browser, "limit query ksample file");
    assert_eq!(browser.count(".group .group .test"), 2);
    browser.press("#toml", "[[stage]]\nkind = 'systematic'\nevery = 3");
    assert_chain(&browser, "limit query ksample systematic file");
    browser.fill(&field("stage.3.every"), "2");
    let edited =
        text.replace("[[destination]]", "[[stage]]\nkind = \"systematic\"\nevery = 2\n\n[[destination]]");
    wait_for_toml(&browser, &edited);
    browser.click("#save");
    browser.wait_for_text("[data-plan=peaks] .flow", "systematic");

    browser.click("[data-plan=peaks] [data-api$=stop]");
    browser.wait_for_text("[data-plan=peaks] .badge", "stopped");
    browser.click("[data-plan=peaks] .danger");
    until_equal("one plan", 1, || browser.count(".plan"));
    let actions: Vec<_> = mesh.run(&["plan", "log", "peaks"]).lines().skip(1).map(String::from).collect();
    assert_eq!(actions.len(), 4, "{actions:?}");
}

#[test]
fn a_file_is_uploaded_understood_replayed_and_deleted() {
    let Some(browser) = Browser::start() else { return };
    let mut mesh = Mesh::init();
    mesh.aggregator.configure("datasets.max_size = '2 MiB'");
    mesh.aggregator.start();
    open(&browser, &mesh, "/datasets");
    browser.review("datasets-empty");
    let upload = |name: &str, content: &str| {
        fs::write(mesh.path(name), content).unwrap();
        browser.press("[type=file]", mesh.path(name).to_str().unwrap());
    };
    upload("large.csv", &" ".repeat(3 << 20));
    browser.wait_for_text(".upload .problem", "at most 2.0 MiB");

    upload(&format!("{MARKUP}.csv"), &UNCLEAR.replace("01.02.", "01/02/"));
    browser.wait_for_text("#understood .critical", "date_order");
    browser.review("dataset-unclear");
    browser.click("[name=date_order] :nth-child(2)");
    browser.fill("[name=timezone]", &format!("Europe/Berlin{}", keys::ENTER));
    browser.wait_for_text("#readings td", "2024-01-31 23:00:00");
    browser.wait_for_text("#understood li", "line 3");
    assert_eq!(browser.texts("h1, #series td.name"), [&format!("{MARKUP}.csv"), MARKUP]);
    browser.click("#replay button");
    browser.wait_for_text(".replay", "done 2 readings");
    assert_eq!((browser.count("main img"), mesh.stored()), (0, 2));

    upload("flats.csv", &faulty_flats().concat());
    browser.wait_for_text("#understood", "28,768 readings in 6 series");
    browser.fill("[name=name]", "trial");
    browser.fill("[name=speed]", "50000");
    browser.fill("[name=densify]", "2");
    browser.review("dataset-full");
    browser.click("#replay button");
    browser.wait_for("progress:not([value='0'])");
    until("readings", || mesh.stored() > 2);
    browser.review("datasets-full");
    browser.click("[data-api$=replay]");
    browser.wait_for_text(".replay", "cancelled");
    assert!(
        browser.texts(".replay")[0].replace(',', "").contains(&format!(" {} readings", mesh.stored() - 2))
    );
    assert_eq!(mesh.query(&["--meter=replay/trial/flat-0"])[1].time, "2024-01-01T00:07:30Z");

    for left in [1, 0] {
        browser.click(".danger");
        until_equal("fewer datasets", left, || browser.count("tbody tr"));
    }
    browser.wait_for_text(".empty", "No datasets");
}

#[test]
fn a_viewer_sees_plans_but_neither_their_secrets_nor_a_way_to_change_them() {
    let mut mesh = Mesh::init();
    mesh.aggregator.start();
    let plan =
        "[[destination]]\nkind = 'webhook'\nurl = 'http://127.0.0.1:1/hunter2'\nauth.token = 'hunter2'";
    fs::write(mesh.path("hook.toml"), plan).unwrap();
    mesh.run(&["plan", "create", "hook.toml"]);
    let viewer = log_in(&Api::of(&mesh.aggregator), &create(&mesh, "wall", "viewer"));
    let page = viewer.call("GET /plans").text;
    assert!(
        page.contains("webhook") && !page.contains("hunter2") && !page.contains("/api/v1/plans"),
        "{page}"
    );
    assert_eq!(viewer.call("GET /plans/hook/edit").status, 403);
    assert!(!viewer.call("GET /datasets").text.contains("<input"));
}

//! An operator's way from the login to an alert, and what others cannot do.

use serde_json::json;
use wattmesh_tests::{Browser, Endpoint, keys, until, until_equal};

use super::{MARKUP, console, review, send_flats, with_weather};
use crate::access::create;

/// The ends of the chart's span.
fn span(browser: &Browser) -> [f64; 2] {
    browser.wait_for(".graph");
    let ends = "const {from, to} = document.querySelector('.graph').dataset; return [+from, +to]";
    serde_json::from_value(browser.run(ends, json!([]))).unwrap()
}

#[test]
fn an_operator_follows_an_alert_to_its_chart_and_deals_with_it() {
    let Some(browser) = Browser::start() else { return };
    let mut mesh = with_weather();
    mesh.aggregator.start();
    browser.open(&format!("{}/alerts?state=all", console(&mesh)));
    browser.fill("[name=token]", &format!("not the token at all{}", keys::ENTER));
    browser.wait_for_text(".problem", "wrong");
    browser.review("login");
    browser.fill("[name=token]", &format!("{}{}", mesh.aggregator.token(), keys::ENTER));
    browser.wait_for_text("main", "No alerts yet");
    assert_eq!(browser.location(), "/alerts?state=all");
    browser.review("alerts-empty");
    review(&browser, "meters-empty", "/meters", "No readings yet");
    review(&browser, "mesh-empty", "/mesh", "No agent has connected");
    review(&browser, "silences-empty", "/alerts/silences", "Nothing is silenced");
    review(&browser, "not-found", "/meters/show?meter=nobody", "no meter of that name");
    review(&browser, "overview-empty", "/", "No readings yet");

    // The page finds it by itself.
    send_flats(&mut mesh);
    browser.wait_for_text("#attention a", MARKUP);
    browser.wait_for("#load path.readings");
    browser.review("overview");
    browser.click("#attention .alerts a");
    browser.wait_for_text("h1", MARKUP);
    let drawn = ["path.readings", "path.expected[d^=M]", ".mark", ".low path.readings", "main img"];
    assert_eq!(
        drawn.map(|css| browser.count(&format!("main :is({css})")) > 0),
        [true, true, true, true, false]
    );
    browser.review("alert");

    let [from, to] = span(&browser);
    browser.drag((".graph .chart > svg", 0.5), (".graph .chart > svg", 0.75));
    until("a closer look", || browser.location().contains("from="));
    let shares = span(&browser).map(|end| ((end - from) / (to - from) * 100.0).round());
    assert_eq!(shares, [50.0, 75.0]);

    browser.press("button.acknowledge", keys::ENTER);
    browser.wait_for_text(".facts", "by admin");
    assert_eq!(mesh.json_lines(&["alerts", "--firing"])[0]["acknowledged_by"], "admin");
    browser.click("button.silence");
    browser.fill("dialog [name=comment]", "<b>new clamp</b>");
    browser.review("silence");
    browser.click("dialog .primary");
    browser.wait_for_text(".facts", "silenced");
    assert_eq!(mesh.json_lines(&["alerts", "--firing"])[0]["silenced"], true);
    review(&browser, "silences", "/alerts/silences", "<b>new clamp</b>");
    browser.click("#silences button");
    browser.wait_for_text("main", "Nothing is silenced");
    assert!(mesh.json_lines(&["alerts", "--firing"])[0]["silenced"].is_null());

    review(&browser, "alerts", "/alerts?state=all", MARKUP);
    assert_eq!(browser.count(".alerts li"), mesh.json_lines(&["alerts"]).len());
    browser.click("select[name=kind] [value=stuck]");
    until_equal("the filter", 1, || browser.count(".alerts li"));
    browser.wait_for_text(".alerts", "flat-2");

    review(&browser, "mesh", "/mesh", "online");
    review(&browser, "meters", "/meters", "1 firing");
    browser.fill("[name=search]", &format!("ONERROR{}", keys::ENTER));
    until_equal("the search", vec![MARKUP.to_string()], || browser.texts("td.name"));
    browser.click("td.name a");
    browser.wait_for("#heat path[d^=M]");
    assert_eq!(browser.texts("h1"), [MARKUP]);
    browser.review("meter");

    browser.move_to_zone("Asia/Tokyo");
    browser.go("/alerts?state=all&kind=spike&meter=flat-0");
    browser.wait_for_text("footer", "Times are in Asia/Tokyo");
    browser.wait_for_text(".alerts", "6 Feb 2024, 12:00");

    browser.click(".visitor button");
    browser.wait_for("#login");
    browser.go("/mesh");
    assert_eq!(browser.location(), "/login?next=%2Fmesh");
}

#[test]
fn neither_a_viewer_nor_another_site_changes_anything() {
    let Some(browser) = Browser::start() else { return };
    let mut mesh = wattmesh_tests::Mesh::init();
    mesh.meters(1).begin_spike();
    mesh.start();
    until("the alert", || !mesh.alerts("spike", &[]).is_empty());
    let (console, id) = (console(&mesh), mesh.alerts("spike", &[])[0]["id"].as_str().unwrap().to_string());
    let ack = json!([format!("{console}/api/v1/alerts/{id}/ack")]);

    browser.log_in(&console, &create(&mesh, "ann", "viewer"));
    for path in ["/", "/alerts", &format!("/alerts/{id}"), "/meters/show?meter=flat-0", "/alerts/silences"] {
        browser.go(path);
        browser.wait_for_text(".visitor", "read only");
        assert_eq!(browser.count("main :is([data-api], [data-opens], dialog, .empty h1)"), 0, "{path}");
    }
    let status = "return fetch(arguments[0], {method: 'POST'}).then(answer => answer.status)";
    assert_eq!(browser.run(status, ack.clone()), 403);

    // A link brings the admin's token, and would lead on to the other site.
    let elsewhere = Endpoint::answering(|_| 200);
    browser.click(".visitor button");
    browser.wait_for("#login");
    let host = elsewhere.url().replace("http:", "");
    browser.open(&format!("{console}/login?next={host}#token={}", mesh.aggregator.token()));
    browser.wait_for("button.acknowledge");
    assert_eq!(browser.run("return location.href", json!([])), format!("{console}/"));
    assert_eq!(browser.take_errors(), [""; 0]);

    // Its page has the same host, so the browser does send the cookie.
    browser.open(&elsewhere.url());
    let call = "return fetch(arguments[0], {method: 'POST', mode: 'no-cors', credentials: 'include'}).catch(() => {})";
    browser.run(call, ack.clone());
    let form =
        "const form = Object.assign(document.createElement('form'), {method: 'post', action: arguments[0]});
        document.body.append(form); form.submit()";
    browser.run(form, ack);
    browser.wait_for_text("body", "another site");
    assert!(mesh.aggregator.dropped("requests", "cross_site") >= 2);
    assert!(mesh.alerts("spike", &[])[0]["acknowledged_by"].is_null());
    assert!(browser.take_errors().iter().all(|error| error.contains("/api/v1/alerts/")));
}

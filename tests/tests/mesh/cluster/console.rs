//! Any node draws any page, and says so when it cannot.

use wattmesh_tests::{Api, Browser, Cluster, Kafka, Mesh, Signal, until};

use crate::console::fleet::assert_lists;

#[test]
fn pages_join_all_partitions_and_say_when_one_is_away() {
    let Some((kafka, browser)) = Kafka::tansu().zip(Browser::start()) else { return };
    let mut cluster = Cluster::split(Mesh::init(), kafka, 2, 3);
    let mut meters = cluster.mesh.meters(20);
    meters.write_spikes(1);
    cluster.start(&[0, 1]);
    cluster.until_stored(meters.written.len());
    let home = cluster.home();
    let api = Api::as_admin(&cluster.nodes[1 - home]);
    assert_lists(&api, &meters, 20);
    let alert = format!("GET /alerts/{}", cluster.mesh.alerts("spike", &[])[0]["id"].as_str().unwrap());
    assert!(api.call(&alert).text.contains("class=\"graph\""));
    assert!(api.call("GET /grid").text.contains("No grid yet"));
    browser.log_in(&format!("http://{}", api.address), &cluster.nodes[home].token());
    browser.go("/mesh");
    browser.wait_for_text("#nodes", "QUIC to node-");
    browser.review("mesh-cluster");

    cluster.signal(home, Signal::KILL);
    let overview = api.call("GET /");
    assert!(
        overview.status == 200 && overview.text.contains("2 of 4 partitions are unavailable"),
        "{overview:?}"
    );
    for (name, path) in [("unavailable", "/alerts"), ("mesh-unavailable", "/mesh")] {
        browser.go(path);
        browser.review(name);
    }
    until("the alert's page to be back", || {
        let page = api.call(&alert);
        assert!(page.status == 200 || (page.status == 503 && page.text.contains("tries again")), "{page:?}");
        page.status == 200
    });
    cluster.settle(&[1 - home]);
    assert_lists(&api, &meters, 20);
}

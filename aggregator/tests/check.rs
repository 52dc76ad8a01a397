//! `wattmesh-aggregator --check`.

use wattmesh_tests::{Mesh, settings};

#[test]
fn the_example_loads() {
    settings::assert_example_loads(&Mesh::init().aggregator);
}

#[test]
fn an_unknown_key_is_an_error_at_its_line() {
    let tried = settings::assert_unknown_keys_are_located(&Mesh::init().aggregator);
    assert!(
        ["[api]", "[liveness]", "[[stage]]", "[weather]", "[mqtt]"]
            .iter()
            .all(|table| tried.contains(&table.to_string())),
        "{tried:?}"
    );
}

#[test]
fn settings_that_cannot_work_are_refused() {
    let mesh = Mesh::init();
    for (change, cause) in [
        ("stage = [{ kind = 'deadband', band = 1 }]", "stores every reading"),
        ("weather = { path = 'a.csv', topic = 'a' }", "only one of"),
        ("weather = { path = 'a.csv', field = 'a' }", "`field` with `topic`"),
        ("weather = { meter = 'roof' }", "needs a `channel`"),
        ("weather = { topic = 'a' }", "needs [mqtt]"),
        ("weather = { path = 'a.csv', unit = 'K' }", "not a unit of temperature"),
    ] {
        settings::assert_refused(&mesh.aggregator, change, cause);
    }
    settings::assert_refused(&mesh.aggregator, "api.token_file = 'missing.token'", "missing.token");
    settings::assert_refused(&mesh.aggregator, "api.token_file = 'pki/ca.pem'", "must hold one token");
    settings::assert_refused(
        &mesh.aggregator,
        "mqtt = { url = 'mqtt://127.0.0.1:1', ca_file = 'pki/ca.pem' }",
        "mqtts://",
    );
}

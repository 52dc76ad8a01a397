//! `wattmesh-gateway --check`.

use wattmesh_tests::{Mesh, settings};

#[test]
fn the_example_loads() {
    settings::assert_example_loads(&Mesh::init().gateway);
}

#[test]
fn an_unknown_key_is_an_error_at_its_line() {
    let tried = settings::assert_unknown_keys_are_located(&Mesh::init().gateway);
    assert!(["[identity]", "[mqtt]"].iter().all(|table| tried.contains(&table.to_string())), "{tried:?}");
}

#[test]
fn settings_that_cannot_work_are_refused() {
    let mesh = Mesh::init();
    settings::assert_refused(&mesh.gateway, "aggregators = []", "at least one address");
    settings::assert_refused(&mesh.gateway, "aggregators = ['127.0.0.1:1', '127.0.0.1:1']", "twice");
    settings::assert_refused(&mesh.gateway, "identity.ca_file = 'missing.pem'", "missing.pem");
    settings::assert_refused(
        &mesh.gateway,
        "identity = { cert_file = 'pki/agent.pem', key_file = 'pki/agent.key' }",
        "not for the gateway role",
    );
}

//! `wattmesh-agent --check`.

use wattmesh_tests::{Mesh, settings};

#[test]
fn the_example_loads() {
    settings::assert_example_loads(&Mesh::init().agent);
}

#[test]
fn an_unknown_key_is_an_error_at_its_line() {
    let tried = settings::assert_unknown_keys_are_located(&Mesh::init().agent);
    assert!(
        ["[identity]", "[[source]]", "[[stage]]"].iter().all(|table| tried.contains(&table.to_string())),
        "{tried:?}"
    );
}

#[test]
fn settings_that_cannot_work_are_refused() {
    let mesh = Mesh::init();
    settings::assert_refused(&mesh.agent, "weather.path = 'weather.csv'", "to its aggregator");
    settings::assert_refused(&mesh.agent, "identity.key_file = 'pki/gateway.key'", "is not the key of");
    settings::assert_refused(&mesh.agent, "gateways = []", "alerts have nowhere to go");
    settings::assert_refused(&mesh.agent, "gateways = ['127.0.0.1']", "is not a host and port");
    settings::assert_refused(&mesh.agent, "spool.max_size = '1 KB'", "at least 64 KB");
    settings::assert_refused(&mesh.agent, "stage = [{ kind = 'sigma', k = 0 }]", "`k` must be above zero");
    settings::assert_refused(&mesh.agent, "stage = [{ kind = 'sigmoid' }]", "unknown variant `sigmoid`");
}

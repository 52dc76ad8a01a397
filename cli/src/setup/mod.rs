//! Commands that write certificates and settings.

mod authority;
mod certify;
mod enrol;
mod folder;
mod init;

pub use certify::Certify;
pub use enrol::Enrol;
pub use init::Init;
use toml_edit::DocumentMut;
use wattmesh_node::identity::Role;

/// The commented example for a role, which is also what new settings start from.
fn example(role: Role) -> DocumentMut {
    let text = match role {
        Role::Agent => include_str!("../../../configs/agent.toml"),
        Role::Gateway => include_str!("../../../configs/gateway.toml"),
        Role::Aggregator => include_str!("../../../configs/aggregator.toml"),
    };
    text.parse().expect("the examples are TOML")
}

fn list(items: impl IntoIterator<Item = String>) -> toml_edit::Item {
    toml_edit::value(items.into_iter().collect::<toml_edit::Array>())
}

//! Commands that write certificates and settings.

mod certify;
mod enrol;
mod folder;
mod init;

use std::path::Path;

use anyhow::{Context, Result};
pub use certify::Certify;
pub use enrol::Enrol;
pub use init::Init;
use toml_edit::{DocumentMut, Item, value};
use wattmesh_aggregator::authority::Signer;
use wattmesh_node::identity::Role;

use self::folder::Folder;

/// The commented example for a role, which is also what new settings start from.
fn example(role: Role) -> DocumentMut {
    let text = match role {
        Role::Agent => include_str!("../../../configs/agent.toml"),
        Role::Gateway => include_str!("../../../configs/gateway.toml"),
        Role::Aggregator => include_str!("../../../configs/aggregator.toml"),
    };
    text.parse().expect("the examples are TOML")
}

/// Adds a new key and its certificate, under the file names that the role's example has.
fn issue(authority: &Signer, role: Role, name: &str, folder: &mut Folder) -> Result<()> {
    folder.add_pair(&format!("pki/{role}"), authority.node(role, name)?);
    if role == Role::Aggregator {
        folder.add_pair("pki/issuer", authority.issuer()?);
    }
    Ok(())
}

/// Each role gets a folder of its own under `state`. A gateway has none.
fn place_state(settings: &mut DocumentMut, role: Role, state: Option<&Path>) -> Result<()> {
    if let Some((setting, state)) = settings.get_mut("state_dir").zip(state) {
        *setting = absolute(&state.join(role.to_string()))?;
    }
    Ok(())
}

fn list(items: impl IntoIterator<Item = String>) -> Item {
    value(items.into_iter().collect::<toml_edit::Array>())
}

fn absolute(path: &Path) -> Result<Item> {
    let path = std::path::absolute(path)?;
    Ok(value(path.to_str().with_context(|| format!("{} is not UTF-8, which TOML needs", path.display()))?))
}

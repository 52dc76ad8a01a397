//! IIO, hwmon and 1-Wire sensors, in a folder that lists them or in `/sys`.

use std::path::Path;

use anyhow::{Result, ensure};
use wattmesh_agent::live::sensors::{Family, Sample};

use super::{Found, quoted, value_line};

pub fn probe(folder: &Path) -> Result<Found> {
    let (mut values, mut tables) = (Vec::new(), Vec::new());
    for family in Family::ALL {
        let below = folder.join(family.usual_folder().strip_prefix("/sys")?);
        let root = std::path::absolute(if below.is_dir() { &below } else { folder })?;
        for device in family.devices(&root)? {
            let (name, samples) = (&device.name, device.read()?);
            if !samples.is_empty() {
                let path = format!("path = {}\n", quoted(&root.to_string_lossy()));
                let path = if root == family.usual_folder() { "" } else { &path };
                let pattern = quoted(&glob::Pattern::escape(name));
                tables.push(format!("[[source]]\nkind = \"{}\"\n{path}device = {pattern}\n", family.kind()));
            }
            values.extend(samples.into_iter().map(|Sample { channel, unit, value, .. }| match value {
                Ok(Some(value)) => value_line(name, &channel, value, unit),
                Ok(None) => format!("{name} has its {channel} switched off"),
                Err(error) => format!("{name} gives no {channel}: {error:#}"),
            }));
        }
    }
    ensure!(!tables.is_empty(), "no IIO, hwmon or 1-Wire sensor is listed in {}: try /sys", folder.display());
    let what = format!("{} sensor{}", tables.len(), if tables.len() == 1 { "" } else { "s" });
    Ok(Found { what, values, toml: tables.join("\n") })
}

//! IIO, hwmon and 1-Wire sensors, in `/sys`, in a folder that lists them, or in one's own folder.

use std::path::Path;

use anyhow::{Result, ensure};
use wattmesh_agent::live::sensors::{Family, Sample};
use wattmesh_analytics::wording::counted;

use super::{Found, quoted, value_line};

pub fn probe(folder: &Path) -> Result<Found> {
    let folder = std::path::absolute(folder)?;
    let (mut values, mut tables) = (Vec::new(), Vec::new());
    for family in Family::ALL {
        let below = folder.join(family.usual_folder().strip_prefix("/sys")?);
        let mut devices = family.devices(if below.is_dir() { &below } else { &folder })?;
        if let Some(list) = folder.parent().filter(|_| devices.is_empty()) {
            devices.extend(family.devices(list)?.into_iter().filter(|device| device.folder == folder));
        }
        for device in devices {
            let root = device.folder.parent().unwrap_or(&folder);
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
    let advice = if folder == Path::new("/sys") { "" } else { ": try /sys" };
    ensure!(!tables.is_empty(), "no IIO, hwmon or 1-Wire sensor is listed in {}{advice}", folder.display());
    let what = counted(tables.len() as u64, "sensor");
    Ok(Found { what, values, toml: tables.join("\n") })
}

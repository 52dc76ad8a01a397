//! Finds sensors, under names that stay when the kernel numbers them afresh.

use std::path::{Path, PathBuf};

use anyhow::Result;
use wattmesh_protocol::sort;

use super::sysfs::{self, Sample};
use super::{hwmon, iio, one_wire};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    Iio,
    Hwmon,
    OneWire,
}

pub struct Device {
    pub name: String,
    pub folder: PathBuf,
    family: Family,
}

impl Device {
    /// It may block for a second or more.
    pub fn read(&self) -> Result<Vec<Sample>> {
        match self.family {
            Family::Iio => iio::read(&self.folder),
            Family::Hwmon => hwmon::read(&self.folder),
            Family::OneWire => one_wire::read(&self.folder),
        }
    }
}

impl Family {
    pub const ALL: [Family; 3] = [Family::Iio, Family::Hwmon, Family::OneWire];

    /// A source's `kind`.
    pub fn kind(self) -> &'static str {
        ["iio", "hwmon", "one_wire"][self as usize]
    }

    pub fn usual_folder(self) -> &'static Path {
        ["/sys/bus/iio/devices", "/sys/class/hwmon", "/sys/bus/w1/devices"][self as usize].as_ref()
    }

    pub fn devices(self, root: &Path) -> Result<Vec<Device>> {
        let device = |entry: String| {
            let folder = root.join(&entry);
            let name = match self {
                Family::Iio if entry.starts_with("iio:device") => name(&folder, ".."),
                Family::Hwmon if entry.starts_with("hwmon") => name(&folder, "device"),
                Family::OneWire if one_wire::is_thermometer(&entry) => Some(entry),
                _ => None,
            };
            Some(Device { name: name?, folder, family: self })
        };
        let mut devices: Vec<_> = sysfs::entries(root)?.into_iter().filter_map(device).collect();
        sort::by(&mut devices, |a, b| a.name.cmp(&b.name));
        Ok(devices)
    }
}

/// Its label, or else its chip and where that is wired, as in `ina219-1-0040`.
fn name(folder: &Path, to_parent: &str) -> Option<String> {
    let text = |file| sysfs::text(&folder.join(file)).ok().filter(|text| !text.is_empty());
    if let Some(label) = text("label") {
        return Some(label);
    }
    let (chip, parent) = (text("name")?, folder.join(to_parent).canonicalize().ok());
    let Some(address) = parent.as_ref().and_then(|parent| parent.file_name()?.to_str()) else {
        return Some(chip);
    };
    // A HID device, such as `0003:1B1C:1C05.0007`, ends in a count of those plugged in before it.
    let address = address
        .split_once('.')
        .filter(|(id, count)| id.len() == 14 && count.len() == 4)
        .map_or(address, |it| it.0);
    Some(if address.starts_with(&chip) { address.into() } else { format!("{chip}-{address}") })
}

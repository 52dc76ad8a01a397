//! Makes a manifest again from what the files say of themselves.

use anyhow::{Context, Result};
use log::warn;
use wattmesh_node::disk::Cursor;

use crate::file::{Footer, Group, Origin};
use crate::manifest::{File, Manifest};
use crate::storage::{BARRIER, Listed, Storage};

/// The manifest is damaged, or there has never been one.
pub fn rebuild(storage: &Storage) -> Result<Manifest> {
    let mut found = Vec::new();
    for listed in storage.files()?.into_iter().filter(|listed| !listed.name.contains(BARRIER)) {
        let Listed { name, size, round } = &listed;
        let last = |count: u64| match size.checked_sub(count) {
            Some(start) => storage.read(name, start..*size).map(Option::unwrap_or_default),
            None => Ok(Default::default()),
        };
        let length = last(Footer::TRAILER)?.first_chunk().map_or(0, |length| u32::from_le_bytes(*length));
        match describe(&listed, &last(u64::from(length) + Footer::TRAILER)?) {
            Ok((file, through)) => found.push((file, *round, through)),
            Err(cause) => {
                warn!("{name} in the history is set aside: {cause:#}");
                storage.set_aside(name)?;
            }
        }
    }
    if !found.is_empty() {
        warn!("the history's manifest is damaged or missing; making it again from {} files", found.len());
    }
    Ok(Manifest::rebuild(fastrand::u32(..), found))
}

fn describe(Listed { name, size, .. }: &Listed, footer: &[u8]) -> Result<(File, Cursor)> {
    let Footer { groups, origin } = Footer::decode(footer)?;
    let Origin { rounds, through } = origin.context("it is an export")?;
    let times = groups.iter().map(Group::times).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
    let file = File {
        name: name.clone(),
        rounds,
        rows: groups.iter().map(|group| group.rows as u64).sum(),
        times: times.context("it is empty")?,
        footer: size - footer.len() as u64..*size,
        checksum: crc32fast::hash(footer),
    };
    Ok((file, through))
}

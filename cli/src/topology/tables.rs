//! Grids as people read them.

use std::collections::BTreeMap;
use std::io::{Result, Write};

use jiff::Timestamp;
use wattmesh_aggregator::api::topology::{Energised, GridSummary, Outcome, Stop, Version};
use wattmesh_topology::view::{Change, Dated, Difference, Values};
use wattmesh_topology::{Counts, Covers, Element, Entity, Snapshot, Value};

type Out<'a> = &'a mut dyn Write;

fn table<const N: usize>(
    out: Out<'_>,
    head: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Result<()> {
    out.write_all(crate::table::table(head, rows).as_bytes())
}

fn time(time: Timestamp) -> String {
    time.strftime("%F %T").to_string()
}

fn counted(Counts { added, changed, removed }: Counts) -> String {
    format!("{added} added, {changed} changed, {removed} removed")
}

pub fn grid(out: Out<'_>, Snapshot { vertices, edges, meters }: Snapshot) -> Result<()> {
    let mut attached: BTreeMap<_, Vec<_>> = BTreeMap::new();
    meters.into_iter().flatten().for_each(|(meter, vertex)| attached.entry(vertex).or_default().push(meter));
    let rows =
        vertices.into_iter().chain(edges).map(|Element { id, kind, name, from, to, energised, .. }| {
            let supply = if energised == Some(true) { "yes" } else { "no" };
            let ends = from.zip(to).map(|(from, to)| format!("{from} to {to}"));
            let rest = ends.or_else(|| Some(attached.remove(&id)?.join(", ")));
            [id, kind.name().into(), name.unwrap_or_default(), supply.into(), rest.unwrap_or_default()]
        });
    table(out, ["ID", "KIND", "NAME", "ENERGISED", "ENDS OR METERS"], rows)
}

pub fn trace(out: Out<'_>, stops: Vec<Stop>) -> Result<()> {
    if stops.is_empty() {
        return writeln!(out, "No way leads from it to a source.");
    }
    let rows = stops.into_iter().map(|Stop { id, kind, name, meters }| {
        [&*id, kind.name(), name.as_deref().unwrap_or_default(), &meters.join(", ")].map(String::from)
    });
    table(out, ["ID", "KIND", "NAME", "METERS"], rows)
}

pub fn energised(out: Out<'_>, Energised { energised, dark }: Energised) -> Result<()> {
    let rows = dark.iter().map(|id| (id, "no")).chain(energised.iter().map(|id| (id, "yes")));
    table(out, ["ID", "ENERGISED"], rows.map(|(id, supply)| [id.to_string(), supply.into()]))
}

pub fn grids(out: Out<'_>, grids: Vec<GridSummary>) -> Result<()> {
    let row = |grid: GridSummary| {
        [grid.name.to_string(), grid.versions.to_string(), time(grid.first), time(grid.last)]
    };
    table(out, ["GRID", "VERSIONS", "FIRST (UTC)", "LAST (UTC)"], grids.into_iter().map(row))
}

pub fn versions(out: Out<'_>, versions: Vec<Version>) -> Result<()> {
    let rows = versions.into_iter().map(|Version { number, at, covers, counts, recorded, by, .. }| {
        let kind = if covers == Covers::Nothing { "edit" } else { "import" };
        [number.to_string(), time(at), kind.into(), time(recorded), by, counted(counts)]
    });
    table(out, ["NUMBER", "AS OF (UTC)", "KIND", "RECORDED (UTC)", "BY", "CHANGES"], rows)
}

fn difference(Difference { entity, change, attributes }: Difference) -> [String; 3] {
    let text = |value: Option<Value>| value.map_or("nothing".into(), |value| value.to_string());
    let attributes = attributes.into_iter().map(|(name, Values { before, after })| match change {
        Change::Changed => format!("{name}: {} to {}", text(before), text(after)),
        Change::Added | Change::Removed => format!("{name}: {}", text(after.or(before))),
    });
    let entity = match entity {
        Entity::Element(id) => id,
        Entity::Meter(name) => format!("meter {name}"),
    };
    [format!("{change:?}").to_lowercase(), entity, attributes.collect::<Vec<_>>().join(", ")]
}

pub fn differences(out: Out<'_>, differences: Vec<Difference>) -> Result<()> {
    table(out, ["CHANGE", "WHAT", "ATTRIBUTES"], differences.into_iter().map(difference))
}

pub fn history(out: Out<'_>, past: Vec<Dated>) -> Result<()> {
    let rows = past.into_iter().map(|dated| {
        let [change, _, attributes] = difference(dated.difference);
        [time(dated.time), change, attributes]
    });
    table(out, ["TIME (UTC)", "CHANGE", "ATTRIBUTES"], rows)
}

pub fn outcome(out: Out<'_>, outcome: Outcome, is_dry_run: bool) -> Result<()> {
    let Outcome { grid, at, version, counts, differences: listed } = outcome;
    let unlisted = counts.added + counts.changed + counts.removed - listed.len() as u64;
    if !listed.is_empty() {
        differences(out, listed)?;
        if unlisted > 0 {
            writeln!(out, "… and {unlisted} more")?;
        }
    }
    let counts = counted(counts);
    match version {
        Some(version) => writeln!(out, "Stored version {version}, of grid {grid} as of {at}: {counts}."),
        None if is_dry_run => writeln!(out, "Stored nothing. Grid {grid} as of {at} would have {counts}."),
        None => writeln!(out, "Stored nothing: grid {grid} already has this as of {at}."),
    }
}

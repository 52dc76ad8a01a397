//! A network as `pandapower.to_json` writes it. It is only ever read as data: no class that it names is loaded.

use std::borrow::Cow;
use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::value::RawValue;
use wattmesh_formats::Decimal;

use crate::Import;
use crate::layout::PANDAPOWER;
use crate::table::Table;

/// Tables that join no buses and feed none.
const LEFT_OUT: [&str; 12] = [
    "shunt",
    "ward",
    "xward",
    "svc",
    "ssc",
    "measurement",
    "pwl_cost",
    "poly_cost",
    "controller",
    "group",
    "characteristic",
    "std_types",
];

#[derive(Deserialize)]
struct Wrapped<'a> {
    #[serde(rename = "_class")]
    class: String,
    #[serde(rename = "_object", borrow)]
    object: &'a RawValue,
    orient: Option<String>,
}

#[derive(Deserialize)]
struct Frame<'a> {
    columns: Vec<String>,
    #[serde(borrow)]
    index: Vec<&'a RawValue>,
    data: Vec<&'a RawValue>,
}

pub type Parts<'a> = BTreeMap<String, &'a RawValue>;

/// Whether a table of this name says nothing of the AC grid's shape, as results do not.
pub fn is_beside_the_point(name: &str) -> bool {
    let is_direct_current = name.ends_with("_dc") || name.starts_with("vsc") || name.ends_with("_vsc");
    is_direct_current || name.starts_with("res_") || name.ends_with("std_types") || LEFT_OUT.contains(&name)
}

/// A string's content, nothing for null, and anything else as it is written.
fn text(json: &RawValue) -> serde_json::Result<Cow<'_, str>> {
    match json.get() {
        "null" => Ok("".into()),
        quoted if quoted.starts_with('"') => serde_json::from_str::<String>(quoted).map(Cow::Owned),
        other => Ok(other.into()),
    }
}

/// Python writes `NaN` and `Infinity`, which are not JSON. They stand only outside the tables, where nothing is read, so
/// any number of the same length will do.
pub fn mend(json: &mut [u8]) {
    let (mut at, mut is_quoted) = (0, false);
    while let Some(&byte) = json.get(at) {
        let word = [&b"NaN"[..], b"Infinity"]
            .into_iter()
            .find(|word| !is_quoted && byte == word[0] && json[at..].starts_with(word));
        word.into_iter().for_each(|word| json[at..at + word.len()].fill(b'1'));
        is_quoted ^= byte == b'"';
        at += if byte == b'\\' { 2 } else { 1 };
    }
}

impl Import {
    pub(crate) fn pandapower(&mut self, title: &str, network: &RawValue) -> Result<()> {
        let network = text(network)?;
        let parts: Parts<'_> =
            serde_json::from_str(&network).with_context(|| format!("{title} holds no tables"))?;
        let mut left_out = Vec::new();
        for (name, part) in parts.iter().filter(|(name, _)| !name.starts_with("res_")) {
            let Ok(frame) = serde_json::from_str::<Wrapped<'_>>(part.get()) else { continue };
            if frame.class != "DataFrame" {
                continue;
            }
            let (title, stem) = (format!("{title}, table {name}"), name.trim_end_matches("_geodata"));
            let table = table(name, &title, &frame).context(title);
            if PANDAPOWER.iter().any(|(known, ..)| *known == stem) {
                let table = table?;
                if table.len() > 0 {
                    self.builder.table(&table, Some(Decimal::Point))?;
                }
            } else if table.is_ok_and(|table| table.len() > 0) {
                left_out.push(name.escape_debug().to_string());
            }
        }
        if !left_out.is_empty() {
            self.builder.report.note(format!("{title}: these tables are left out: {}", left_out.join(", ")));
        }
        Ok(())
    }
}

fn table(name: &str, title: &str, frame: &Wrapped<'_>) -> Result<Table> {
    ensure!(
        frame.orient.as_deref() == Some("split"),
        "it is of a pandapower before 2.0; save it with a newer one"
    );
    let json = text(frame.object)?;
    let Frame { mut columns, index, data } = serde_json::from_str(&json)?;
    ensure!(index.len() == data.len(), "its index and its rows differ in length");
    // Rows are known by their numbers, whatever else a user has added.
    for column in columns.iter_mut().filter(|column| crate::layout::is_own(column)) {
        column.insert_str(0, "own_");
    }
    columns.insert(0, "index".into());
    let mut table = Table::new(name, title.into(), "row", &columns);
    for (number, (index, row)) in (1..).zip(index.into_iter().zip(data)) {
        let cells = [index].into_iter().chain(serde_json::from_str::<Vec<&RawValue>>(row.get())?);
        table.push(number, cells.map(text).collect::<Result<Vec<_>, _>>()?)?;
    }
    Ok(table)
}

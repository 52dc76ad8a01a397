//! Finds the vertex that each meter is attached to.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use foldhash::{HashMap, HashSet};
use wattmesh_topology::Element;

use crate::report::{Action, Origin, Report};

pub struct Attachment {
    origin: Origin,
    meter: String,
    /// An id, a name, or the number of a row in one of `tables`.
    vertex: String,
    tables: &'static [&'static str],
}

impl Attachment {
    pub fn new(origin: Origin, meter: &str, vertex: &str, column: &str) -> Attachment {
        let tables: &[_] = match column.trim_end_matches("_id") {
            "load" => &["load-", "asymmetric_load-", ""],
            "bus" => &["bus-", ""],
            _ => &[""],
        };
        Attachment { origin, meter: meter.into(), vertex: vertex.into(), tables }
    }
}

pub fn resolve(
    rows: &[Attachment],
    vertices: &[Element],
    report: &mut Report,
) -> Result<BTreeMap<String, String>> {
    let ids: HashSet<_> = vertices.iter().map(|vertex| vertex.id.as_str()).collect();
    // `None` for a name that several have.
    let mut names: HashMap<_, Option<&str>> = HashMap::default();
    for Element { id, name, .. } in vertices {
        names.entry(name.as_deref()).and_modify(|one| *one = None).or_insert(Some(id));
    }
    let mut attached = BTreeMap::new();
    for Attachment { origin, meter, vertex, tables } in rows {
        let by_id = tables.iter().find_map(|table| ids.get(&*format!("{table}{vertex}")));
        let id = match (by_id, names.get(&Some(vertex))) {
            (Some(id), _) | (None, Some(Some(id))) => *id,
            (None, Some(None)) => bail!("{origin}: several vertices are named {vertex:?}; give its id"),
            (None, None) => {
                bail!("{origin}: meter {meter:?} is at {vertex:?}, which is no vertex's id or name")
            }
        };
        if let Some((other, first)) = attached.insert(meter, (id, origin)) {
            ensure!(other == id, "{origin}: meter {meter:?} is at {id:?}, but {first} has it at {other:?}");
            report.add(Action::Duplicate, origin, meter, format!("removed, as it repeats {first}"));
        }
    }
    Ok(attached.into_iter().map(|(meter, (id, _))| (meter.clone(), id.into())).collect())
}

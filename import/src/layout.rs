//! What a table holds, and what each of its columns means.

use anyhow::{Context, Result, bail};
use wattmesh_topology::Kind;

use crate::table::Table;
use crate::words::{self, ends_in, snake};

/// Those of pandapower that are imported, each with a column that it must have. Longer names come first.
pub const PANDAPOWER: [(&str, Kind, &str); 16] = [
    ("asymmetric_load", Kind::Load, "bus"),
    ("asymmetric_sgen", Kind::Generator, "bus"),
    ("ext_grid", Kind::Source, "bus"),
    ("load", Kind::Load, "bus"),
    ("motor", Kind::Load, "bus"),
    ("sgen", Kind::Generator, "bus"),
    ("gen", Kind::Generator, "bus"),
    ("storage", Kind::Generator, "bus"),
    ("switch", Kind::Switch, "et"),
    ("trafo3w", Kind::Transformer, "mv_bus"),
    ("trafo", Kind::Transformer, "hv_bus"),
    ("line", Kind::Line, "from_bus"),
    ("impedance", Kind::Connection, "from_bus"),
    ("dcline", Kind::Connection, "from_bus"),
    ("tcsc", Kind::Connection, "from_bus"),
    ("bus", Kind::Bus, ""),
];

/// A column that tells one of those tables, whatever its file is called.
const TELLTALES: [(&str, &str); 8] = [
    ("et", "switch"),
    ("mv_bus", "trafo3w"),
    ("hv_bus", "trafo"),
    ("from_bus", "line"),
    ("va_degree", "ext_grid"),
    ("p_a_mw", "asymmetric_load"),
    ("const_z_p_percent", "load"),
    ("const_z_percent", "load"),
];

// Names of columns, without their underscores. The likelier come first.
const ID: &[&str] = &["id", "edgeid", "lineid", "vertexid", "nodeid", "busid"];
const INDEX: &[&str] = &["index", "unnamed0"];
const FROM: &[&str] =
    &["from", "frombus", "fromid", "fromnode", "fromvertex", "source", "src", "bus0", "node1"];
const TO: &[&str] = &["to", "tobus", "toid", "tonode", "tovertex", "target", "dst", "bus1", "node2"];
const AT: &[&str] = &["vertex", "vertexid", "load", "loadid", "bus", "busid", "node", "nodeid"];
const METER: &[&str] = &["meter", "meterid", "metername"];

#[derive(Clone, Copy, PartialEq)]
pub enum Holds {
    Elements,
    Meters,
    /// Of the elements of another table, as pandapower 2 keeps them.
    Coordinates,
}

#[derive(Default)]
pub struct Layout {
    /// pandapower's name for the table. Its rows are then numbered, and so are the buses that they name.
    pub numbered: Option<&'static str>,
    /// That of a row which names none.
    pub usual_kind: Option<Kind>,
    pub id: Option<usize>,
    pub kind: Option<usize>,
    pub name: Option<usize>,
    /// The vertices that an element joins, each with what that end is called.
    pub ends: Vec<(&'static str, usize)>,
    /// Of a pandapower switch: the kind of element that it stands at, and which.
    pub switched: Option<[usize; 2]>,
    pub meter: Option<usize>,
    pub point: Option<[usize; 2]>,
    pub geometry: Option<usize>,
    /// All the others that have a name.
    pub attributes: Vec<usize>,
}

/// The columns that have no meaning yet.
struct Free(Vec<Option<String>>);

impl Free {
    fn of(columns: &[String]) -> Free {
        Free(columns.iter().map(|column| Some(column.replace('_', ""))).collect())
    }

    fn find(&self, names: &[&str]) -> Option<usize> {
        names.iter().find_map(|name| self.0.iter().position(|column| column.as_deref() == Some(name)))
    }

    fn take(&mut self, names: &[&str]) -> Option<usize> {
        self.find(names).inspect(|&column| self.0[column] = None)
    }

    fn take_both(&mut self, first: &[&str], second: &[&str]) -> Option<[usize; 2]> {
        self.find(first).and(self.find(second))?;
        Some([self.take(first)?, self.take(second)?])
    }

    /// Those of an edge or a transformer.
    fn take_ends(&mut self) -> Vec<(&'static str, usize)> {
        let pair = self.take_both(FROM, TO).or_else(|| self.take_both(&["bus1"], &["bus2"]));
        let mut ends = pair.map_or(Vec::new(), |[from, to]| vec![("from", from), ("to", to)]);
        for (end, name) in [("hv", "hvbus"), ("mv", "mvbus"), ("lv", "lvbus")] {
            ends.extend(self.take(&[name]).map(|column| (end, column)));
        }
        ends
    }

    /// pandas writes the index under no name.
    fn index(&self) -> Option<usize> {
        self.find(INDEX).or(self.find(&[""]).filter(|&column| column == 0))
    }
}

pub fn is_header(names: &[String]) -> bool {
    let names: Vec<_> = names.iter().map(|name| snake(name)).collect();
    let free = Free::of(&names);
    let has = |names| free.find(names).is_some();
    let is_wordy = !names.iter().any(|name| name.starts_with(|c: char| c.is_ascii_digit()));
    is_wordy
        && (has(ID)
            || has(INDEX)
            || (has(FROM) && has(TO))
            || (has(METER) && has(AT))
            || (has(&["name", "bus", "x", "coords"]) && names.len() > 1))
}

impl Layout {
    pub fn of(table: &Table) -> Result<(Holds, Layout)> {
        let (mut free, mut layout) = (Free::of(&table.columns), Layout::default());
        for (at, column) in table.columns.iter().enumerate().filter(|(_, column)| !column.is_empty()) {
            if table.columns[..at].contains(column) {
                bail!("it has two columns named {column}");
            }
        }
        let is_of_meters = ends_in(&table.name, "meter");
        let named_kind = words::kind_where(|word| ends_in(&table.name, word));
        layout.meter = free.take(METER).or_else(|| is_of_meters.then(|| free.take(&["id", "name"]))?);
        if layout.meter.is_some()
            && (is_of_meters || named_kind.is_none() && free.find(&["id", "index", "kind", "type"]).is_none())
            && let Some(at) = free.take(AT)
        {
            layout.ends.push(("vertex", at));
            return Ok((Holds::Meters, layout));
        }

        let index = free.index().inspect(|&column| free.0[column] = None);
        // pandapower's switch joins a bus to an element, whatever other columns a user has added.
        let is_of_switches = free.find(&["et"]).and(free.find(&["element"])).is_some();
        if !is_of_switches {
            layout.ends = free.take_ends();
        }
        let own_id = named_kind.map_or("id".into(), |kind| format!("{}id", kind.name()));
        layout.id = free.take(&["id", &own_id]).or_else(|| free.take(ID));
        if layout.ends.is_empty() {
            layout.ends.extend(free.take(&["bus", "busid", "vertex", "node"]).map(|column| ("bus", column)));
        }
        layout.name = free.take(&["name", "label"]);
        layout.point = free.take_both(&["x", "lon", "lng", "long", "longitude"], &["y", "lat", "latitude"]);
        layout.geometry = free.take(&["geo", "coordinates", "geometry", "geom", "wkt", "coords"]);
        layout.kind = free.take(&["kind"]);

        if layout.id.is_none() && layout.kind.is_none() && index.is_some() {
            let (name, kind) = pandapower_table(table, layout.ends.is_empty())?;
            (layout.id, layout.numbered, layout.usual_kind) = (index, Some(name), Some(kind));
            layout.switched = (name == "switch").then(|| free.take_both(&["et"], &["element"])).flatten();
            if table.name.ends_with("geodata") {
                return Ok((Holds::Coordinates, layout));
            }
        } else {
            let names_kinds =
                |&column: &usize| table.rows().any(|row| words::kind(row.get(column)).is_some());
            layout.kind = layout.kind.or(free.find(&["type", "class", "category"]).filter(names_kinds));
            // Without a column of ids, an edge is named after its ends.
            layout.id = layout.id.or(index).or(layout.name.filter(|_| layout.ends.len() < 2));
            layout.usual_kind = match (&layout.ends[..], named_kind) {
                ([("hv", _), ..], _) => Some(Kind::Transformer),
                ([_, _], None | Some(Kind::Bus)) => Some(Kind::Line),
                ([], None) => Some(Kind::Bus),
                (_, kind) => kind,
            };
            if layout.id.is_none() && layout.ends.len() < 2 {
                bail!("it has no column named id or index");
            }
            if is_of_switches {
                bail!("a table of pandapower's switches needs its column named index");
            }
        }
        let is_named = |&column: &usize| free.0[column].as_ref().is_some_and(|name| !name.is_empty());
        layout.attributes = (0..table.columns.len()).filter(is_named).collect();
        Ok((Holds::Elements, layout))
    }
}

fn pandapower_table(table: &Table, joins_nothing: bool) -> Result<(&'static str, Kind)> {
    let columns = Free::of(&table.columns);
    let has = |column: &str| columns.find(&[&column.replace('_', "")]).is_some();
    let geodata_of = table.name.strip_suffix("_geodata");
    // As in `load (1).csv` and `load-2027.csv`.
    let stem = table.name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_');
    let mut all = PANDAPOWER.iter().copied();
    let by_name = all.clone().find(|(name, _, needed)| match geodata_of {
        Some(stem) => ends_in(stem, name),
        None => ends_in(stem, name) && if needed.is_empty() { joins_nothing } else { has(needed) },
    });
    let told = TELLTALES.iter().find(|(column, _)| has(column)).map(|(_, name)| *name);
    let told = told.or(joins_nothing.then_some("bus"));
    let found = by_name.or_else(|| all.find(|(name, ..)| Some(*name) == told));
    let (name, kind, _) = found.context(
        "its name and its columns do not say what it holds; name it as pandapower does, such as load or sgen",
    )?;
    let needs: &[&str] = match name {
        "switch" => &["bus", "element"],
        "trafo" | "trafo3w" => &["hv_bus", "lv_bus"],
        _ if geodata_of.is_none() && kind.is_edge() => &["to_bus"],
        _ => &[],
    };
    if let Some(lacking) = needs.iter().find(|column| !has(column)) {
        bail!("it has no column named {lacking}");
    }
    let meant = PANDAPOWER.iter().find(|(other, ..)| stem == *other && name == "bus" && *other != name);
    meant.map_or(Ok((name, kind)), |(.., needed)| bail!("it has no column named {needed}"))
}

/// Whether the column would be taken for the rows' ids or kinds.
pub fn is_own(column: &str) -> bool {
    let name = snake(column).replace('_', "");
    let is_id = name.strip_suffix("id").is_some_and(|kind| kind.parse::<Kind>().is_ok());
    is_id || [ID, INDEX, &["kind"]].concat().contains(&name.as_str())
}

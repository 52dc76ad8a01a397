//! Single cells, as people and programs write them.

use wattmesh_formats::{Decimal, sheet};
use wattmesh_topology::{Kind, Value};

const KINDS: [(Kind, &[&str]); 9] = [
    (Kind::Source, &["source", "ext_grid", "external_grid", "slack", "infeed", "supply"]),
    (Kind::Substation, &["substation", "station"]),
    (Kind::Bus, &["bus", "busbar", "node", "junction", "joint", "pole"]),
    (Kind::Switch, &["switch", "breaker", "circuit_breaker", "fuse", "disconnector", "recloser"]),
    (Kind::Transformer, &["transformer", "trafo"]),
    (Kind::Load, &["load", "consumer", "customer"]),
    (Kind::Generator, &["generator", "gen", "sgen", "pv", "storage"]),
    (Kind::Line, &["line", "cable", "overhead", "overhead_line", "underground"]),
    (Kind::Connection, &["connection", "link"]),
];

/// With those that spreadsheets write in other languages.
const TRUTHS: [[&str; 2]; 6] = [
    ["false", "true"],
    ["falsch", "wahr"],
    ["faux", "vrai"],
    ["onwaar", "waar"],
    ["falso", "verdadero"],
    ["falso", "vero"],
];
const ANSWERS: [[&str; 2]; 7] =
    [["0", "1"], ["0.0", "1.0"], ["0,0", "1,0"], ["no", "yes"], ["n", "y"], ["f", "t"], ["off", "on"]];

/// `Length (km)` as `length_km`.
pub fn snake(text: &str) -> String {
    let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_").to_lowercase()
}

/// Whether a name in snake case is the word, or its plural, or ends in one of those.
pub fn ends_in(name: &str, word: &str) -> bool {
    let forms = [Some(name), name.strip_suffix('s'), name.strip_suffix("es")];
    let mut before = forms.into_iter().flatten().filter_map(|form| form.strip_suffix(word));
    before.any(|before| before.is_empty() || before.ends_with('_'))
}

pub fn kind(cell: &str) -> Option<Kind> {
    cell.parse().ok().or_else(|| kind_where(|word| word == snake(cell)))
}

pub fn kind_where(fits: impl Fn(&str) -> bool) -> Option<Kind> {
    KINDS.iter().find(|(_, words)| words.iter().any(|word| fits(word))).map(|(kind, _)| *kind)
}

fn among(pairs: &[[&str; 2]], cell: &str) -> Option<bool> {
    pairs
        .iter()
        .find_map(|pair| pair.iter().position(|word| word.eq_ignore_ascii_case(cell)))
        .map(|at| at == 1)
}

pub fn flag(cell: &str) -> Option<bool> {
    among(&TRUTHS, cell).or_else(|| among(&ANSWERS, cell))
}

pub fn is_closed(cell: &str) -> Option<bool> {
    among(&[["open", "closed"], ["opened", "close"]], cell)
}

/// `None` if it is missing. A serial number stays text where a number would lose some of it.
pub fn value(cell: &str, decimal: Decimal) -> Option<Value> {
    if sheet::is_missing(cell) {
        return None;
    }
    let is_serial = cell.bytes().all(|byte| byte.is_ascii_digit())
        && (cell.len() > 15 || (cell.len() > 1 && cell.starts_with('0')));
    let number = sheet::number(cell, decimal).filter(|_| !is_serial).map(Value::Number);
    Some(number.or_else(|| among(&TRUTHS, cell).map(Value::Flag)).unwrap_or_else(|| cell.into()))
}

/// `2.5 km` under `length_km` as `2.5`. Another unit stays, and so makes it no number.
pub fn without_unit<'a>(cell: &'a str, column: &str) -> &'a str {
    let Some(at) = cell.rfind(|c: char| c.is_ascii_digit()).filter(|at| at + 1 < cell.len()) else {
        return cell;
    };
    let (number, unit) = cell.split_at(at + 1);
    let unit = snake(&unit.replace('/', " per ").replace('%', "percent"));
    if column.strip_suffix(&unit).is_some_and(|name| name.ends_with('_')) { number } else { cell }
}

/// A row's number, which pandas writes as `3.0` in a column that has gaps.
pub fn index(cell: &str, decimal: Decimal) -> Option<u64> {
    let whole = || sheet::number(cell, decimal).filter(|number| number.fract() == 0.0 && *number >= 0.0);
    cell.parse().ok().or_else(|| Some(whole()? as u64))
}

/// A point or a path in GeoJSON, as its bare coordinates, in WKT, or as PostgreSQL prints one.
pub fn geometry(cell: &str) -> Option<Value> {
    if let Ok(mut json) = serde_json::from_str::<serde_json::Value>(cell) {
        let value = serde_json::from_value(json.get_mut("coordinates").map(|it| it.take()).unwrap_or(json));
        return value.ok().filter(|value| matches!(value, Value::Point(_)) || is_path(value));
    }
    let (shape, inside) = cell.split_at(cell.find(['(', '['])?);
    let numbers = inside.split(|c: char| "()[], ".contains(c)).filter(|number| !number.is_empty());
    let numbers: Vec<_> =
        numbers.map(|number| sheet::number(number, Decimal::Point)).collect::<Option<_>>()?;
    match (shape.trim().to_lowercase().rsplit(';').next()?, numbers.as_chunks()) {
        ("" | "point", ([point], [])) => Some(Value::Point(*point)),
        ("" | "linestring", (path, [])) => Some(Value::Path(path.into())).filter(is_path),
        _ => None,
    }
}

fn is_path(value: &Value) -> bool {
    matches!(value, Value::Path(path) if path.len() > 1)
}

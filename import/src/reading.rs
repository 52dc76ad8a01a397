//! What a row says of its element, by its table's layout.

use anyhow::{Context, Result, anyhow, bail};
use wattmesh_formats::{Decimal, sheet};
use wattmesh_topology::attribute::{CLOSED, IN_SERVICE};
use wattmesh_topology::{Attributes, Kind, Value};

use crate::layout::Layout;
use crate::table::{Row, Table};
use crate::words;

/// One table while it is read.
pub struct Reading<'a> {
    pub table: &'a Table,
    pub layout: Layout,
    pub decimal: Decimal,
}

impl Reading<'_> {
    /// The id of a row of one of pandapower's tables.
    pub fn numbered(&self, table: &str, row: Row<'_>, column: usize) -> Result<String> {
        let (name, cell) = (&self.table.columns[column], row.get(column));
        let index = words::index(cell, self.decimal);
        Ok(format!(
            "{table}-{}",
            index.with_context(|| format!("its {name} is {cell:?}, and no row's number"))?
        ))
    }

    pub fn kind(&self, row: Row<'_>) -> Result<Kind> {
        let is_slack = |&column: &usize| {
            self.table.columns[column] == "slack" && words::flag(row.get(column)) == Some(true)
        };
        match row.filled(self.layout.kind) {
            Some(cell) => words::kind(cell)
                .map_or_else(|| cell.parse().map_err(|cause| anyhow!("its kind {cause}")), Ok),
            None if self.layout.numbered == Some("gen") && self.layout.attributes.iter().any(is_slack) => {
                Ok(Kind::Source)
            }
            None => self.layout.usual_kind.context("it has no kind, and the table's name gives none"),
        }
    }

    pub fn ends(&self, row: Row<'_>) -> Result<Vec<(&'static str, String)>> {
        let ends = self.layout.ends.iter().filter_map(|&(end, column)| match self.layout.numbered {
            Some(_) => Some(self.numbered("bus", row, column).map(|bus| (end, bus))),
            None => Some(Ok((end, row.filled(Some(column))?.into()))),
        });
        ends.collect()
    }

    /// Tables often number their rows each for itself, so a bare number is kept only for what edges may end at.
    pub fn id(&self, row: Row<'_>, kind: Kind, ends: &[(&str, String)]) -> Result<String> {
        Ok(match (self.layout.numbered.zip(self.layout.id), row.filled(self.layout.id), ends) {
            (Some((table, column)), ..) => self.numbered(table, row, column)?,
            (_, Some(id), [_, ..]) if id.parse::<u64>().is_ok() => format!("{}-{id}", kind.name()),
            (_, Some(id), _) => id.into(),
            (_, None, [(_, from), (_, to), ..]) => match row.filled(self.layout.name) {
                Some(name) => format!("{from}--{to} {name}"),
                None => format!("{from}--{to}"),
            },
            _ => bail!("it has no id"),
        })
    }

    fn says_closed(&self) -> bool {
        self.table
            .columns
            .iter()
            .any(|name| ["closed", "is_closed", "open", "is_open"].contains(&name.as_str()))
    }

    /// The error is what could not be read.
    pub fn coordinates(&self, row: Row<'_>) -> Option<Result<Value, String>> {
        if let Some(cell) = row.filled(self.layout.geometry).filter(|cell| !sheet::is_missing(cell)) {
            return Some(words::geometry(cell).ok_or_else(|| cell.into()));
        }
        let cells = self.layout.point?.map(|column| row.get(column));
        match cells.map(|cell| sheet::number(cell, self.decimal)) {
            [Some(x), Some(y)] => Some(Ok(Value::Point([x, y]))),
            _ if cells.into_iter().all(sheet::is_missing) => None,
            _ => Some(Err(cells.join(" "))),
        }
    }

    pub fn attributes(&self, row: Row<'_>, kind: Kind) -> Result<Attributes> {
        let mut attributes = Attributes::new();
        for &column in &self.layout.attributes {
            let (name, cell) = (self.table.columns[column].as_str(), row.get(column));
            let flag = |found: Option<bool>| {
                found.with_context(|| format!("its {name} is {cell:?}; use true or false"))
            };
            let (name, value) = match name {
                _ if cell.is_empty() => continue,
                // It is worked out, as in a table that was exported.
                "energised" => continue,
                "closed" | "is_closed" => {
                    (CLOSED, Value::Flag(flag(words::flag(cell).or(words::is_closed(cell)))?))
                }
                "open" | "is_open" => (CLOSED, Value::Flag(!flag(words::flag(cell))?)),
                "in_service" | "inservice" => (IN_SERVICE, Value::Flag(flag(words::flag(cell))?)),
                "state" | "status" | "position" if let Some(is_closed) = words::is_closed(cell) => {
                    (CLOSED, Value::Flag(is_closed))
                }
                // It would otherwise pass for closed.
                "state" | "status" | "position" if kind == Kind::Switch && !self.says_closed() => {
                    bail!("its {name} is {cell:?}; use open or closed")
                }
                _ if let Some(value) = words::value(words::without_unit(cell, name), self.decimal) => {
                    (name, value)
                }
                _ => continue,
            };
            attributes.insert(name.into(), value);
        }
        Ok(attributes)
    }
}

//! Turns what people have of a grid into a snapshot.
//!
//! `files`, `pandapower` and `postgres` each give `table`s of text. A table's `layout` says what its columns
//! mean, the `builder` makes elements from a `reading` of its rows, and `repair` then fills and flags their
//! attributes.
//!
//! It may depend on `formats`, `node` and `topology`.

mod builder;
mod files;
mod layout;
mod meters;
mod pandapower;
mod postgres;
mod reading;
mod repair;
mod report;
mod table;
mod tls;
mod words;

use anyhow::{Result, ensure};
use wattmesh_formats::Decimal;
use wattmesh_topology::{Content, Edit, Element, Kind};

use self::builder::Builder;
pub use self::postgres::{Database, Query};
pub use self::repair::Fill;
pub use self::report::{Action, Repair, Report};

/// Takes the sources of one version of a grid, in any order.
pub struct Import {
    builder: Builder,
    fills: Vec<Fill>,
    decimal: Option<Decimal>,
}

impl Import {
    /// With no `decimal`, each table shows its own.
    pub fn new(fills: Vec<Fill>, decimal: Option<Decimal>) -> Import {
        Import { builder: Builder::default(), fills, decimal }
    }

    /// Meters alone are an edit of the grid that is stored, whose vertices `stored` gives.
    pub fn finish(self, stored: impl FnOnce() -> Result<Vec<Element>>) -> Result<(Content, Report)> {
        let mut builder = self.builder;
        if builder.elements.is_empty() {
            ensure!(!builder.meters.is_empty(), "there is no row to import");
            let attached = meters::resolve(&builder.meters, &stored()?, &mut builder.report)?;
            let attach = attached.into_iter().map(|(meter, vertex)| (meter, Some(vertex))).collect();
            return Ok((Content::Edit(Edit { attach, ..Edit::default() }), builder.report));
        }
        let ends = builder.join()?;
        if ends.is_empty() {
            builder.report.note("it has no edge; give the table of edges too, or the folder".into());
        }
        repair::run(&mut builder, &ends, &self.fills)?;
        if !builder.elements.iter().any(|element| element.kind == Kind::Source) {
            builder
                .report
                .note("it has no source (in pandapower, no ext_grid), so nothing is energised".into());
        }
        let (snapshot, report) = builder.finish()?;
        Ok((Content::Snapshot(snapshot), report))
    }
}

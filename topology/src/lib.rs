//! A grid through time. Nothing here does I/O or reads a clock.
//!
//! An importer makes a [`Snapshot`], and a stream an [`Edit`]. A [`Draft`] turns either into the [`Cell`]s that
//! change, which are all that is stored. Whoever keeps [`Cells`] can [`view`] a grid as of any time. A [`Network`]
//! holds only what is joined to what, in memory, so that a [`Tracer`] can follow it and a [`Watch`] can judge
//! meters by it.
//!
//! It may depend on `protocol` and `analytics`.

mod cells;
mod draft;
mod geojson;
mod model;
mod network;
pub mod picture;
mod timeline;
mod trace;
pub mod view;
mod watch;

pub use cells::{Cell, Cells, Entity, History};
pub use draft::{Content, Counts, Covers, Draft, Revision, revisions};
pub use geojson::geojson;
pub use model::{
    Attributes, Edit, Element, Flaw, Kind, Place, Refusal, Snapshot, Value, attribute, check_grid_name,
};
pub use network::{Grids, Moment, Network, Node};
pub use trace::{Below, Tracer};
pub use watch::{Account, Tallies, Watch};

/// The grid that is meant where none is named.
pub const DEFAULT_GRID: &str = "default";

//! One Parquet file of readings. It does no I/O of its own but through what it is given.
//!
//! A series' readings lie together, so most columns are a few long runs. The pages are coded here: the parquet
//! crate takes a value for each row, which would cost more than the rest of the mesh.

mod footer;
mod group;
mod pages;
mod reader;
mod runs;
mod writer;

use std::sync::{Arc, LazyLock};

use parquet::schema::parser::parse_message_type;
use parquet::schema::types::SchemaDescriptor;
use wattmesh_protocol::SeriesKind;

pub(crate) use self::footer::{Footer, Origin};
pub(crate) use self::group::{Group, Want};
pub use self::reader::Reader;
pub use self::writer::Writer;
pub(crate) use self::writer::Written;

static SCHEMA: LazyLock<SchemaDescriptor> = LazyLock::new(|| {
    let schema = "message readings {
        required binary meter (STRING);
        required binary channel (STRING);
        required int64 time (TIMESTAMP(MILLIS, true));
        required double value;
        required binary unit (STRING);
        required binary kind (STRING);
        required binary labels (STRING);
        required int32 flags;
        required double weight;
        required int32 thinned;
        required int32 round;
    }";
    SchemaDescriptor::new(Arc::new(parse_message_type(schema).expect("the schema is well formed")))
});

/// In the order of the schema.
#[derive(Clone, Copy)]
enum Column {
    Meter,
    Channel,
    Time,
    Value,
    Unit,
    Kind,
    Labels,
    Flags,
    Weight,
    Thinned,
    Round,
}

const KINDS: [(SeriesKind, &str); 3] =
    [(SeriesKind::Gauge, "gauge"), (SeriesKind::Counter, "counter"), (SeriesKind::Amount, "amount")];

/// About as many as DuckDB puts in a row group. A group is fetched and checked whole.
const GROUP_ROWS: usize = 1 << 17;
/// A query for one meter unpacks only the pages that have it.
const PAGE_ROWS: usize = 1 << 14;

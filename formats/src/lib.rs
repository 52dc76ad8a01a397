//! Turns bytes into readings (tables, JSON lines, NEM12, telegrams, device messages), and readings into CSV.
//!
//! [`Reader`] reads a whole file and [`Pipe`] a live stream. Both drive a [`Decoder`], which does no I/O.
//! Inside it, bytes become `lines`, a line becomes `cells` (through `json`, if it is an object), and a
//! `layout`, drawn from the `names` of the columns, says how `record` turns the cells into readings.
//! A whole file first has a `survey`, and goes through the `sorter` if that finds it out of order.
//! The formats that describe themselves are listed in `described`.
//!
//! It opens no sockets, and may depend on `protocol` alone.

mod cells;
mod decoder;
mod described;
mod error;
mod first_objects;
mod heading;
mod hints;
mod input;
mod json;
mod layout;
mod lines;
mod names;
mod number;
pub mod output;
pub mod paths;
mod plain;
pub mod points;
mod reader;
mod record;
pub mod sheet;
mod slots;
mod sorter;
mod survey;
pub mod telegram;
mod text;
mod timing;
#[rustfmt::skip]
mod vocabulary;
mod time;
pub mod weather;

pub use decoder::{Decoder, State, Step, WINDOW};
pub use described::{Format, NO_TIME, Untimed};
pub use error::{BadLine, Error};
pub use hints::{DateOrder, Decimal, Hints, Labels, Name, Order, TimeMarks, Zone};
pub use input::Input;
pub use lines::MAX_LINE;
pub use paths::meter_name;
pub use reader::{Pipe, Reader};
pub use record::Sink;
pub use survey::survey;
#[doc(hidden)]
pub use wattmesh_protocol::{Period, SeriesKind};

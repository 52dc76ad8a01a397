//! Charts of readings, expected bands and alerts, as markup that needs no script. It does no I/O.
//!
//! A [`Plot`] gathers any number of readings in bounded memory, and a [`Chart`] draws it. Shapes stretch
//! to the width of the page while text keeps its size. A page includes [`STYLE`] once.
//!
//! It may depend on `protocol` alone.

mod axis;
mod draw;
mod heat;
mod plot;
mod shapes;

pub use draw::{Chart, Mark, legend, timeline};
pub use heat::HeatMap;
pub use plot::Plot;

/// It defines the colours as variables, which the rest of a page may use too.
pub const STYLE: &str = include_str!("style.css");

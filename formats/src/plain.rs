//! The quick way through a table's ordinary lines: short, with one value, and with no quotes or padding.
//!
//! It stops at any other line, and before it has taken anything of it. [`Recorder::record`] reads them all.

use wattmesh_protocol::Flags;

use crate::layout::Layout;
use crate::lines::{Block, Lines};
use crate::number;
use crate::record::{Recorder, Sink};
use crate::time::Local;

/// With its end, a line is no longer than this.
pub const SHORT: usize = 2 * Block::LEN;

/// One bit for each place in the next bytes.
#[derive(Clone, Copy)]
struct Marks {
    ends: u64,
    separators: u64,
    quotes: u64,
    /// Spaces and control characters.
    blanks: u64,
}

impl Marks {
    #[inline(always)]
    fn of(bytes: &[u8], separator: u8) -> Marks {
        let block = Block::load(bytes);
        Marks {
            ends: (block.places_of(b'\n') | block.places_of(b'\r')).into(),
            separators: block.places_of(separator).into(),
            quotes: block.places_of(b'"').into(),
            blanks: block.places_up_to(b' ').into(),
        }
    }

    #[inline(always)]
    fn then(self, next: Marks) -> Marks {
        Marks {
            ends: self.ends | next.ends << Block::LEN,
            separators: self.separators | next.separators << Block::LEN,
            quotes: self.quotes | next.quotes << Block::LEN,
            blanks: self.blanks | next.blanks << Block::LEN,
        }
    }
}

/// A line's length, and a bit for the place after each of its cells.
#[inline(always)]
fn cut(window: &[u8; SHORT], separator: u8) -> Option<(usize, u64)> {
    let mut marks = Marks::of(window, separator);
    if marks.ends == 0 {
        marks = marks.then(Marks::of(&window[Block::LEN..], separator));
    }
    let end = marks.ends & marks.ends.wrapping_neg();
    let inside = end.checked_sub(1)?;
    let stops = marks.separators & inside | end;
    let padding = marks.blanks & !stops & (1 | stops << 1 | stops >> 1);
    ((marks.quotes | padding) & inside == 0).then_some((end.trailing_zeros() as usize, stops))
}

#[inline(always)]
fn without_first(bits: u64, count: usize) -> u64 {
    (0..count).fold(bits, |bits, _| bits & bits.wrapping_sub(1))
}

#[inline(always)]
fn cell(window: &[u8; SHORT], stops: u64, index: usize) -> &[u8] {
    let start = without_first(stops << 1 | 1, index).trailing_zeros() as usize % SHORT;
    window.get(start..start + (stops >> start).trailing_zeros() as usize).unwrap_or_default()
}

impl Recorder {
    #[inline(never)]
    pub fn record_plain(
        &mut self,
        layout: &mut Layout,
        lines: &mut Lines<'_>,
        sink: &mut Sink<'_>,
    ) -> Option<()> {
        let Layout { time, clock: None, timing: None, meter, channel: None, flags: None, .. } = *layout
        else {
            return None;
        };
        let (width, is_utc, [column]) = (layout.plain_width, layout.utc, &mut layout.values[..]) else {
            return None;
        };
        let (separator, decimal) =
            (self.separator.filter(|&separator| separator != b' ')?, self.learnt.decimal);
        if !column.is_numeric || column.unit_column.is_some() || width > SHORT || !lines.is_at_start() {
            return None;
        }
        let (mut rest, before) = (lines.rest, sink.rows.len());
        let mut take_line = || {
            let window = rest.first_chunk().filter(|_| !sink.is_full())?;
            let (length, stops) = cut(window, separator)?;
            if without_first(stops, width - 1) != 1 << length {
                return None;
            }
            let value = match (cell(window, stops, column.index), decimal) {
                (written, Some(decimal)) => number::plain(written, decimal)?,
                (written, None) => number::whole(written)? as f64,
            };
            let series = column.series.get(meter.map_or(&[], |meter| cell(window, stops, meter)))?;
            let written = cell(window, stops, time);
            let time = self.times.parse(written, None, &mut self.learnt.date_order).ok()?;
            let Ok(Local::Once(time)) = self.place(time, is_utc, written) else { return None };
            let ([b'\n', after @ ..] | [b'\r', b'\n', after @ ..]) = &rest[length..] else { return None };
            sink.rows.push(series, time, value, Flags::empty());
            rest = after;
            Some(())
        };
        while take_line().is_some() {}
        lines.rest = rest;
        lines.cursor.line += (sink.rows.len() - before) as u64;
        Some(())
    }
}

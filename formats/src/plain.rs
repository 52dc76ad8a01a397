//! The quick way through a table's ordinary lines: short, with one value, and with no quotes or padding.
//!
//! It stops at any other line, and before it has taken anything of it. [`Recorder::record`] reads them all.

use wattmesh_protocol::{Flags, TIME_RANGE};

use crate::layout::Layout;
use crate::lines::{Block, Lines};
use crate::record::{Recorder, Sink};
use crate::time::{Local, Time};
use crate::{Decimal, number};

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

/// The bytes from the start of a cell on, and its length.
#[inline(always)]
fn find(window: &[u8; SHORT], stops: u64, index: usize) -> (&[u8], usize) {
    let start = without_first(stops << 1 | 1, index).trailing_zeros() as usize % SHORT;
    (&window[start..], (stops >> start).trailing_zeros() as usize)
}

#[inline(always)]
fn cell(window: &[u8; SHORT], stops: u64, index: usize) -> &[u8] {
    let (onwards, length) = find(window, stops, index);
    &onwards[..length]
}

#[inline(always)]
fn value((onwards, length): (&[u8], usize), decimal: Option<Decimal>) -> Option<f64> {
    let Some(decimal) = decimal else { return number::whole(&onwards[..length]).map(|whole| whole as f64) };
    match onwards.first_chunk().and_then(|&word| number::in_word(word, length, decimal)) {
        None => number::plain(&onwards[..length], decimal),
        found => found,
    }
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
            let value = value(find(window, stops, column.index), decimal)?;
            let series = column.series.get(meter.map_or(&[], |meter| cell(window, stops, meter)))?;
            let time =
                match self.times.parse(cell(window, stops, time), None, &mut self.learnt.date_order).ok()? {
                    Time::Instant(time) => time,
                    Time::Wall(wall) if let Local::Once(time) = self.local(wall, is_utc) => time,
                    Time::Wall(_) => return None,
                };
            if !TIME_RANGE.contains(&time) {
                return None;
            }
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

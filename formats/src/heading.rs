//! Finds where a table starts: its separator, its header and its first line of readings.

use serde::{Deserialize, Serialize};

use crate::cells::{Cells, Splitter};
use crate::error::{BadLine, Fault};
use crate::layout::Layout;
use crate::lines::{Line, MAX_LINE};
use crate::{Hints, names, number, text, time};

/// The comma is last, because it may also be a decimal mark.
const SEPARATORS: [u8; 4] = *b"\t;|,";
const MAX_LINES_ABOVE: usize = 100;

/// All that decides a table's layout. Saving this and not the layout lets the hints change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub separator: u8,
    pub header: Option<Vec<String>>,
    first_line: Vec<u8>,
}

impl Table {
    pub fn layout(&self, hints: &Hints) -> Result<Layout, Fault> {
        let mut splitter = Splitter::default();
        let sample = splitter.split(Line::new(&self.first_line), self.separator);
        let layout = Layout::new(self.header.clone(), sample, hints)?;
        if layout
            .names
            .iter()
            .any(|name| name.split('-').next().is_some_and(|start| time::is_clock(start.as_bytes())))
        {
            return Err(Fault::Fatal("its columns are times of day; each line must have one time".into()));
        }
        Ok(layout)
    }
}

/// The lines above the first reading.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Heading {
    lines: Vec<(u64, Vec<u8>)>,
    /// The header of the table before, for lines that carry on without one.
    inherited: Option<Vec<String>>,
}

fn with_cells<T>(line: &[u8], separator: u8, look: impl FnOnce(Cells<'_>) -> T) -> T {
    look(Splitter::default().split(Line::new(line), separator))
}

fn texts(cells: Cells<'_>) -> Vec<String> {
    cells.iter().map(|cell| text::decode(cell).trim().to_owned()).collect()
}

fn is_all_names(cells: Cells<'_>) -> bool {
    cells.filled().count() >= 2 && !cells.iter().any(time::is_time)
}

fn names_a_time(cells: Cells<'_>) -> bool {
    is_all_names(cells) && texts(cells).iter().any(|name| names::mentions_time(name))
}

fn is_wordy(cells: Cells<'_>) -> bool {
    is_all_names(cells) && !cells.iter().any(number::is_number)
}

fn is_surely_header(cells: Cells<'_>) -> bool {
    is_wordy(cells) && texts(cells).iter().any(|name| names::rank(name, names::TIME).is_some())
}

fn with_any_separator(line: &[u8], fits: impl Fn(Cells<'_>) -> bool) -> bool {
    SEPARATORS.iter().any(|&separator| with_cells(line, separator, &fits))
}

pub fn is_comment(line: &[u8]) -> bool {
    line.trim_ascii_start().starts_with(b"#")
}

/// Nothing but separators and the like; 0x1a ends a file from DOS.
pub fn is_blank(line: &[u8]) -> bool {
    line.iter().all(|byte| SEPARATORS.contains(byte) || b" \"\x1a".contains(byte))
}

/// Whether a line in the middle of a table starts another one.
pub fn is_header(line: &[u8], table: &Table) -> bool {
    let repeats = |cells: Cells<'_>| table.header.as_ref() == Some(&texts(cells));

    with_cells(line, table.separator, repeats)
        || !is_comment(line) && with_any_separator(line, is_surely_header)
}

impl Heading {
    pub fn after(table: &Table) -> Heading {
        Heading { lines: Vec::new(), inherited: table.header.clone() }
    }

    /// Takes the next line. If it is the first of a table, returns that and what was wrong above it.
    pub fn take(
        &mut self,
        number: u64,
        line: &[u8],
        hints: &Hints,
    ) -> Result<Option<(Table, Vec<BadLine>)>, Fault> {
        for separator in SEPARATORS {
            if let Some(found) =
                with_cells(line, separator, |cells| self.table(line, cells, separator, hints))?
            {
                return Ok(Some(found));
            }
        }
        let is_gap = |cells: Cells<'_>| {
            cells.len() > 1 && cells.iter().all(|cell| time::is_time(cell) || number::is_missing(cell))
        };
        if with_any_separator(line, is_gap) {
            return Ok(None);
        }
        let held: usize = self.lines.iter().map(|(_, line)| line.len()).sum();
        if self.lines.len() == MAX_LINES_ABOVE || held > MAX_LINE {
            // Under a header, readings may yet come: a logger's clock can take long to be set.
            let has_header = self.lines.iter().any(|(_, line)| with_any_separator(line, is_surely_header));
            return Err(if has_header {
                Fault::Bad(not_a_reading(line))
            } else {
                Fault::Fatal(self.why_no_table())
            });
        }
        self.lines.push((number, line.to_vec()));
        Ok(None)
    }

    fn table(
        &self,
        line: &[u8],
        cells: Cells<'_>,
        separator: u8,
        hints: &Hints,
    ) -> Result<Option<(Table, Vec<BadLine>)>, Fault> {
        if cells.len() < 2 || !cells.iter().any(time::is_time) {
            return Ok(None);
        }
        let width =
            cells.iter().enumerate().filter(|(_, cell)| !cell.is_empty()).last().map_or(0, |(at, _)| at + 1);
        let above = |index: usize, fits: &dyn Fn(Cells<'_>) -> bool| {
            with_cells(&self.lines[index].1, separator, fits)
        };
        let is_units =
            |row: Cells<'_>| is_all_text(row) && texts(row).iter().any(|cell| names::is_unit(cell));
        let upwards = || (0..self.lines.len()).rev();
        let fits_unnamed = |&at: &usize| {
            !is_comment(&self.lines[at].1) && above(at, &|row| is_wordy(row) && row.len() >= width)
        };
        // A data frame's index is a time with no name.
        let lacks_one_name =
            |&at: &usize| above(at, &|row| row.len() == 2 && row.get(0).is_empty() && is_all_text(row));
        let header_at = upwards()
            .find(|&at| {
                above(at, &|row| names_a_time(row) && (row.len() >= width || at + 1 == self.lines.len()))
            })
            .or_else(|| upwards().find(|&at| above(at, &is_surely_header)))
            .or_else(|| upwards().find(fits_unnamed))
            .or_else(|| upwards().find(lacks_one_name));
        let mut header = header_at.map(|at| with_cells(&self.lines[at].1, separator, texts));
        let mut below = header_at.map_or(0, |at| at + 1);
        if let Some(header) = header.as_mut().filter(|_| below < self.lines.len() && above(below, &is_units))
        {
            let units = with_cells(&self.lines[below].1, separator, texts);
            let stated = header.iter_mut().zip(units).filter(|(name, unit)| {
                !number::is_missing(unit.as_bytes())
                    && !names::mentions_time(name)
                    && names::channel_and_unit(name).1.is_empty()
            });
            stated.for_each(|(name, unit)| {
                *name = format!("{name} [{}]", unit.trim_matches(['[', ']', '(', ')']))
            });
            below += 1;
        }

        let inherited = self.inherited.clone().filter(|names| names.len() == cells.len());
        let candidates = if header.is_some() { vec![header] } else { vec![inherited, None] };
        for header in candidates {
            let table = Table { separator, header, first_line: line.to_vec() };
            let layout = match table.layout(hints) {
                Ok(layout) => layout,
                Err(fatal @ Fault::Fatal(_)) if header_at.is_some() => return Err(fatal),
                Err(_) => continue,
            };
            let has_number = layout.values.iter().any(|column| number::is_number(cells.get(column.index)));
            if time::is_time(cells.get(layout.time)) && (header_at.is_some() || has_number) {
                // Under a header every line was meant as a reading; without one, those with a number were.
                let was_meant = |&at: &usize| header_at.is_some() || above(at, &|row| !is_all_text(row));
                let bad = (below..self.lines.len()).filter(was_meant).filter_map(|at| self.stray(at));
                return Ok(Some((table, bad.collect())));
            }
        }
        Ok(None)
    }

    fn stray(&self, at: usize) -> Option<BadLine> {
        let (number, line) = &self.lines[at];
        (!is_comment(line)).then(|| BadLine { line: *number, cause: not_a_reading(line) })
    }

    /// The lines as errors, for a format that has nothing above its readings.
    pub fn strays(&self) -> impl Iterator<Item = BadLine> {
        (0..self.lines.len()).filter_map(|at| self.stray(at))
    }

    /// Whether an input that ends here is merely empty.
    pub fn is_empty_table(&self) -> bool {
        let last = self.lines.iter().rfind(|(_, line)| !is_comment(line));
        last.is_none_or(|(_, line)| with_any_separator(line, names_a_time))
    }

    pub fn why_no_table(&self) -> String {
        if self
            .lines
            .first()
            .is_some_and(|(_, line)| matches!(line.trim_ascii(), [b'[' | b'{'] | [b'[', b'{', ..]))
        {
            return "it is one JSON document; JSON lines have one whole object on each line".into();
        }
        let example = self.lines.get(1).or(self.lines.first());
        let example = example.map(|(number, line)| format!(" (line {number} is {})", text::quoted(line)));
        format!(
            "no line has a time and a value{}; a time is a date or Unix time, in the column that time_column names",
            example.unwrap_or_default()
        )
    }
}

fn not_a_reading(line: &[u8]) -> String {
    format!("{} is not a time with a value", text::quoted(line))
}

fn is_all_text(cells: Cells<'_>) -> bool {
    !cells.iter().any(|cell| number::is_number(cell) || time::is_time(cell))
}

//! Finds where a table starts: its separator, its header and its first line of readings.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::cells::{Cells, Splitter};
use crate::error::{BadLine, Fault, Question};
use crate::layout::{Layout, ValueColumn};
use crate::lines::{Line, MAX_LINE};
use crate::time::range;
use crate::vocabulary::SUMMARY;
use crate::{Hints, names, number, text, time};

/// The comma is last, because it may also be a decimal mark.
pub const SEPARATORS: [u8; 4] = *b"\t;|,";
pub const MAX_LINES_ABOVE: usize = 100;

/// All that decides a table's layout. Saving this and not the layout lets the hints change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub separator: u8,
    pub header: Option<Vec<String>>,
    first_line: Vec<u8>,
    /// The one unit that the title states.
    pub unit: Option<String>,
}

impl Table {
    pub fn layout(&self, hints: &Hints) -> Result<Layout, Fault> {
        let mut splitter = Splitter::default();
        let sample = splitter.split_rare(Line::new(&self.first_line), self.separator);
        let mut layout = Layout::new(self.header.clone(), sample, hints)?;
        let is_clock = |column: &&ValueColumn| time::is_clock(layout.names[column.index].as_bytes());
        if layout.timing.is_none()
            && hints.value_column.is_none()
            && layout.values.iter().filter(is_clock).count() > 1
        {
            return Err(Fault::Fatal(
                "its columns are times of day, but not evenly spaced beside a date".into(),
            ));
        }
        let lacks_unit = |column: &&mut ValueColumn| {
            column.is_main && column.unit.is_empty() && column.unit_column.is_none()
        };
        if let (Some(column), Some(unit)) = (layout.values.iter_mut().find(lacks_unit), &self.unit) {
            column.unit.clone_from(unit);
        }
        Ok(layout)
    }

    /// Whether the first line is as likely to be part of a title: one that gives a period, or no value.
    fn is_doubtful(&self, layout: &Layout, cells: Cells<'_>) -> bool {
        let dates = cells.iter().filter(|cell| time::is_date_alone(range::start(cell))).count();
        let is_daily = dates > 0 && layout.clock.is_none() && !time::is_time(cells.get(layout.time + 1));
        let words = cells
            .iter()
            .filter(|cell| cell.len() > 3 && cell.iter().all(|byte| !byte.is_ascii_digit()))
            .count();
        let has_no_value = !layout.value_cells(cells).any(number::is_number);
        dates > 1
            || has_no_value && (cells.len() > 2 || !names::mentions_time(&layout.names[layout.time]))
            || self.header.is_none() && (is_daily || words > 1 || self.separator == b' ')
    }
}

/// Watches the lines after a doubtful one. A header that is followed by a time makes it part of a title.
#[derive(Debug)]
pub struct Doubt {
    table: Table,
    layout: Layout,
    lines: usize,
    is_under_header: bool,
}

impl Doubt {
    /// Whether the doubtful line is part of a title, once that is known.
    pub fn is_title(&mut self, line: &[u8]) -> Option<bool> {
        self.lines += 1;
        let Table { separator, header, first_line, .. } = &self.table;
        let width = with_cells(first_line, *separator, |cells| cells.len());
        if self.is_under_header
            && with_any_separator(line, |cells| cells.len() > 1 && cells.iter().any(time::is_time))
        {
            return Some(true);
        }
        let is_named = header.is_some() && names::mentions_time(&self.layout.names[self.layout.time]);
        let goes_on = |cells: Cells<'_>| {
            let has_number = self.layout.value_cells(cells).any(number::is_number);
            self.layout.has_time(cells)
                && (is_named || has_number && (header.is_some() || cells.len() == width))
                || header.as_ref() == Some(&texts(cells))
        };
        if self.lines > 1 && with_cells(line, *separator, goes_on) || self.lines > MAX_LINES_ABOVE {
            return Some(false);
        }
        // Cut at a decimal comma, a row would look like two names.
        let is_dated = with_cells(line, *separator, |cells| cells.iter().any(time::is_time));
        self.is_under_header = !is_dated
            && with_any_separator(line, |cells| is_wordy(cells) || names_a_time(cells))
            || self.is_under_header && is_blank(line);
        None
    }
}

/// The lines above the first reading.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Heading {
    lines: Vec<(u64, Vec<u8>)>,
    /// The header of the table before, for lines that carry on without one.
    inherited: Option<Vec<String>>,
    /// So many of the lines are known to be a title.
    title: usize,
}

fn with_cells<T>(line: &[u8], separator: u8, look: impl FnOnce(Cells<'_>) -> T) -> T {
    look(Splitter::default().split_rare(Line::new(line), separator))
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

/// A line such as `Total;;123`, which sums up the others.
pub fn is_summary(line: &[u8], table: &Table) -> bool {
    with_cells(line, table.separator, |cells| {
        let label = text::decode(cells.filled().next().unwrap_or_default());
        let word = label.split([' ', ':']).next().unwrap_or_default();
        names::rank(word, SUMMARY).is_some() && !cells.iter().any(time::is_time)
    })
}

/// Whether a line in the middle of a table starts another one.
pub fn is_header(line: &[u8], table: &Table) -> bool {
    let repeats = |cells: Cells<'_>| table.header.as_ref() == Some(&texts(cells));

    with_cells(line, table.separator, repeats)
        || !is_comment(line) && with_any_separator(line, is_surely_header)
}

impl Heading {
    pub fn after(table: &Table) -> Heading {
        Heading { inherited: table.header.clone(), ..Heading::default() }
    }

    /// Takes the next line. If it is the first of a table, returns that and what was wrong above it.
    /// `is_title` is the answer to the question that this line raised, if it did.
    pub fn take(
        &mut self,
        number: u64,
        line: &[u8],
        hints: &Hints,
        is_title: Option<bool>,
    ) -> Result<Option<(Table, Vec<BadLine>)>, Fault> {
        if is_title == Some(true) {
            self.title = self.lines.len() + 1;
        }
        let has_only_spaces = !line.iter().any(|byte| SEPARATORS.contains(byte));
        for separator in
            SEPARATORS.into_iter().chain(has_only_spaces.then_some(b' ')).filter(|_| is_title != Some(true))
        {
            let table =
                |hints| with_cells(line, separator, |cells| self.table(line, cells, separator, hints));
            let unhinted = Hints::default();
            let ask_if_doubtful = |table: Table, layout: Layout| {
                if is_title.is_some()
                    || !with_cells(line, separator, |cells| table.is_doubtful(&layout, cells))
                {
                    return Ok(table);
                }
                let doubt = Doubt { table, layout, lines: 0, is_under_header: false };
                let cause = "it may be a reading or part of a title, which the next line will show";
                Err(Fault::Ask(Question::Title(Box::new(doubt)), cause.into()))
            };
            match table(hints) {
                Ok(None) => {}
                Ok(Some((table, _, above))) if hints.value_column.is_some() => {
                    return Ok(Some((table, above)));
                }
                Ok(Some((table, layout, above))) => {
                    return Ok(Some((ask_if_doubtful(table, layout)?, above)));
                }
                // A title lacks the columns that the hints name.
                Err(fault) => {
                    if let Ok(Some((table, layout, _))) = table(&unhinted) {
                        ask_if_doubtful(table, layout)?;
                    }
                    return Err(fault);
                }
            }
        }
        let is_gap = |cells: Cells<'_>| {
            cells.len() > 1 && cells.iter().all(|cell| time::is_time(cell) || number::is_missing(cell))
        };
        self.title = self.title.min(MAX_LINES_ABOVE);
        if is_title != Some(true) && with_any_separator(line, is_gap) {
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
        // A spreadsheet writes a name of two lines within quotes.
        let is_open = |line: &[u8]| line.iter().filter(|&&byte| byte == b'"').count() % 2 == 1;
        match self.lines.last_mut() {
            Some((_, above))
                if is_open(above)
                    && line.contains(&b'"')
                    && !line.starts_with(b"\"")
                    && is_title.is_none() =>
            {
                above.push(b' ');
                above.extend_from_slice(line);
            }
            _ => self.lines.push((number, line.to_vec())),
        }
        Ok(None)
    }

    fn table(
        &self,
        line: &[u8],
        cells: Cells<'_>,
        separator: u8,
        hints: &Hints,
    ) -> Result<Option<(Table, Layout, Vec<BadLine>)>, Fault> {
        if cells.len() < 2
            || !cells.iter().any(|cell| time::is_time(cell) || time::day_number(cell).is_some())
        {
            return Ok(None);
        }
        let width =
            cells.iter().enumerate().filter(|(_, cell)| !cell.is_empty()).last().map_or(0, |(at, _)| at + 1);
        let above = |index: usize, fits: &dyn Fn(Cells<'_>) -> bool| {
            with_cells(&self.lines[index].1, separator, fits)
        };
        let is_units =
            |row: Cells<'_>| is_all_text(row) && texts(row).iter().any(|cell| names::is_unit(cell));
        let upwards = || (self.title..self.lines.len()).rev();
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
        let mut below = header_at.map_or(self.title, |at| at + 1);
        if let Some(header) = header.as_mut().filter(|_| below < self.lines.len() && above(below, &is_units))
        {
            let units = with_cells(&self.lines[below].1, separator, texts);
            let stated = header.iter_mut().zip(units).filter(|(name, unit)| {
                !number::is_missing(unit.as_bytes())
                    && (names::is_unit(unit) || !names::mentions_time(name))
                    && names::channel_and_unit(name).1.is_empty()
            });
            stated.for_each(|(name, unit)| {
                *name = format!("{name} [{}]", unit.trim_matches(['[', ']', '(', ')']))
            });
            below += 1;
        }

        let is_aligned = header.as_ref().map_or(self.lines.is_empty(), |names| names.len() == cells.len());
        if separator == b' ' && !is_aligned {
            return Ok(None);
        }
        let unit = header_at.and_then(|at| self.title_unit(at, separator));
        let inherited = self.inherited.clone().filter(|names| names.len() == cells.len());
        let candidates = if header.is_some() { vec![header] } else { vec![inherited, None] };
        for header in candidates {
            let table = Table { separator, header, first_line: line.to_vec(), unit: unit.clone() };
            let layout = match table.layout(hints) {
                Ok(layout) => layout,
                Err(fatal @ Fault::Fatal(_)) if header_at.is_some() => return Err(fatal),
                Err(_) => continue,
            };
            let has_number = layout.values.iter().any(|column| number::is_number(cells.get(column.index)));
            let is_dated =
                time::is_time(cells.get(layout.time)) || header_at.is_some() && layout.has_time(cells);
            if is_dated && (header_at.is_some() || has_number) {
                // Under a header every line was meant as a reading; without one, those with a number were.
                let was_meant = |&at: &usize| header_at.is_some() || above(at, &|row| !is_all_text(row));
                let bad = (below..self.lines.len()).filter(was_meant).filter_map(|at| self.stray(at));
                return Ok(Some((table, layout, bad.collect())));
            }
        }
        Ok(None)
    }

    /// A unit in a cell of its own, after `Unit:` or in brackets. `3;kW` is a quantity, and says nothing of others.
    fn title_unit(&self, header_at: usize, separator: u8) -> Option<String> {
        let mut units = BTreeSet::new();
        for (_, line) in &self.lines[..header_at] {
            let cells = with_cells(line, separator, texts);
            for (at, cell) in cells.iter().enumerate() {
                let labelled =
                    cell.split_once(':').filter(|(label, _)| names::rank(label, names::UNIT).is_some());
                let bare = labelled.map_or(&**cell, |(_, unit)| unit.trim());
                let is_quantity = at > 0 && number::is_number(cells[at - 1].as_bytes())
                    || cells.get(at + 1).is_some_and(|next| number::is_number(next.as_bytes())) && at == 0;
                let unit =
                    names::is_sure_unit(bare).then(|| names::symbol(bare)).or(names::bracketed_unit(cell));
                units.extend(unit.filter(|_| !is_quantity).map(String::from));
            }
        }
        units.pop_first().filter(|_| units.is_empty())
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
        let starts_with_clock = |cells: Cells<'_>| cells.len() > 1 && time::is_clock(cells.get(0));
        if self.lines.last().is_some_and(|(_, line)| with_any_separator(line, starts_with_clock)) {
            return "its lines have a time of day but no date; each needs both".into();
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

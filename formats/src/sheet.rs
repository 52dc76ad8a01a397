//! A table of something other than readings, with the same tolerance for how it was saved.

use std::borrow::Cow;

use crate::Decimal;
use crate::cells::{Cells, Splitter};
use crate::heading::{self, MAX_LINES_ABOVE, SEPARATORS};
use crate::lines::{Cursor, Line, Lines};
use crate::number::{self, Evidence};
use crate::text::{self, Encoding};

/// How many lines one quoted cell may run over.
const MAX_CELL_LINES: usize = 100;
/// Fewer than a table of readings has, since here a row may well be named "max".
const TOTALS: [&str; 6] = ["total", "grand total", "sum", "summe", "gesamt", "totaal"];

#[derive(Debug, thiserror::Error)]
pub enum SheetError {
    #[error("no line is a header that says what the table holds")]
    NoHeader,
    #[error("line {0}: {1}")]
    Line(u64, String),
}

/// The file as text with single bytes for ASCII, and no byte order mark.
pub fn narrow(bytes: &[u8]) -> Cow<'_, [u8]> {
    let (encoding, mark) = Encoding::of(bytes);
    encoding.narrow(&bytes[mark..])
}

/// Gives `take` the first line that `is_header`, then each row, with their numbers. Rows are as wide as the header.
pub fn read(
    text: &[u8],
    is_header: impl Fn(&[String]) -> bool,
    mut take: impl FnMut(u64, &[String]),
) -> Result<(), SheetError> {
    let (mut lines, mut splitter) =
        (Lines { rest: text, cursor: Cursor::default(), finished: true }, Splitter::default());
    let (separator, header) = loop {
        let line = next(&mut lines)?.filter(|_| lines.cursor.line <= MAX_LINES_ABOVE as u64);
        let line = line.ok_or(SheetError::NoHeader)?;
        let splits = SEPARATORS.into_iter().map(|mark| (mark, texts(splitter.split(line, mark))));
        if let Some(found) = splits.filter(|(_, names)| is_header(names)).max_by_key(|it| it.1.len()) {
            break found;
        }
    };
    take(lines.cursor.line, &header);
    let mut width = header.len();
    while let Some(mut line) = next(&mut lines)? {
        let number = lines.cursor.line;
        let fault = |cause: String| Err(SheetError::Line(number, cause));
        if heading::is_blank(line.bytes()) {
            continue;
        }
        let mut row = loop {
            let cells = splitter.split(line, separator);
            if !cells.stray_quote.is_some_and(|cell| cells.get(cell).starts_with(b"\"")) {
                break texts(cells);
            }
            match next(&mut lines)?.filter(|_| lines.cursor.line - number < MAX_CELL_LINES as u64) {
                Some(more) => line.len = line.onwards.len() - more.onwards.len() + more.len,
                None => return fault("a quote is never closed".into()),
            }
        };
        let filled = row.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1);
        let is_remark = heading::is_comment(line.bytes()) && row.len() != header.len();
        if is_remark || row == header || is_total(&row) {
            continue;
        }
        if filled > header.len() {
            return fault(format!("it has {filled} cells, and the header has {}", header.len()));
        }
        if row.len() < width && line.len == line.onwards.len() {
            return fault("it is shorter than the others and has no end, as if the file were cut off".into());
        }
        width = width.min(row.len());
        row.resize(header.len(), String::new());
        take(number, &row);
    }
    Ok(())
}

fn next<'a>(lines: &mut Lines<'a>) -> Result<Option<Line<'a>>, SheetError> {
    lines.next().transpose().map_err(|fault| SheetError::Line(lines.cursor.line, fault.into_cause()))
}

fn texts(cells: Cells<'_>) -> Vec<String> {
    cells.iter().map(text::name).collect()
}

/// A line such as `Total;;123`.
fn is_total(row: &[String]) -> bool {
    let mut filled = row.iter().filter(|cell| !cell.is_empty());
    let is_label =
        |cell: &String| TOTALS.iter().any(|word| cell.trim_end_matches(':').eq_ignore_ascii_case(word));
    filled.next().is_some_and(is_label) && filled.all(|cell| number::is_number(cell.as_bytes()))
}

/// The decimal mark that most of the cells have, and whether all of those could be grouped thousands instead.
pub fn decimal<'a>(cells: impl Iterator<Item = &'a str>) -> (Decimal, bool) {
    let (mut shown, mut suggested) = ([0_usize; 2], [0_usize; 2]);
    for evidence in cells.filter(|cell| is_bare(cell)).filter_map(|cell| number::evidence(cell.as_bytes())) {
        match evidence {
            Evidence::Shows(mark) => shown[usize::from(mark == Decimal::Comma)] += 1,
            Evidence::Suggests(mark) => suggested[usize::from(mark == Decimal::Comma)] += 1,
        }
    }
    let [points, commas] = if shown == [0; 2] { suggested } else { shown };
    (if commas > points { Decimal::Comma } else { Decimal::Point }, shown == [0; 2] && suggested != [0; 2])
}

/// A number with no unit, since the column's own might differ.
pub fn number(cell: &str, decimal: Decimal) -> Option<f64> {
    is_bare(cell).then(|| number::parse(cell.as_bytes(), decimal))?
}

fn is_bare(cell: &str) -> bool {
    cell.chars().all(|c| c.is_ascii_digit() || c.is_whitespace() || ".,+-−eE'’".contains(c))
}

pub fn is_missing(cell: &str) -> bool {
    number::is_missing(cell.as_bytes())
}

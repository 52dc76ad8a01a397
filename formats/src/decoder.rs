//! The one decoder behind files, growing files and pipes.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wattmesh_protocol::Millis;
use xxhash_rust::xxh3::xxh3_64;

use crate::cells::Splitter;
use crate::described::{Described, Known, Out, Untimed};
use crate::error::{BadLine, Error, Fault, Question};
use crate::heading::{self, Heading, Table};
use crate::input::GZIP_MAGIC;
use crate::json::{self, Keys};
use crate::layout::Layout;
use crate::lines::{Cursor, Line, Lines, MAX_LINE};
use crate::record::{Learnt, Recorder, Sink};
use crate::text::{Encoding, listed};
use crate::{DateOrder, Decimal, Format, Hints, number, time};

/// Given this many bytes, a decoder always makes progress, in any encoding.
pub const WINDOW: usize = 2 * MAX_LINE + 4096;
/// How many sets of JSON keys keep their layout at hand.
const MAX_SHAPES: usize = 64;
const UTF8_BOM: &[u8] = "\u{feff}".as_bytes();

/// All that a decoder needs to resume after a restart. The default is the start of an input.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    cursor: Cursor,
    encoding: Encoding,
    content: Content,
    pub(crate) learnt: Learnt,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Content {
    Undecided(Heading),
    Table(Table),
    Json,
    Described(Described),
}

impl Default for Content {
    fn default() -> Self {
        Content::Undecided(Heading::default())
    }
}

impl State {
    /// Every byte before this one is dealt with.
    pub fn offset(&self) -> u64 {
        self.cursor.offset
    }

    pub(crate) fn lines(&self) -> u64 {
        self.cursor.line
    }

    /// Whether a [`survey`](crate::survey) found that a [`Reader`](crate::Reader) must sort what follows.
    pub fn needs_sorting(&self) -> bool {
        self.learnt.lessons.needs_sorting
    }

    /// For an input that is not sorted after all, or no further.
    pub fn unsorted(mut self) -> State {
        self.learnt.lessons.needs_sorting = false;
        self
    }

    /// Whether more than a header has been read.
    pub fn is_past_header(&self) -> bool {
        !matches!(self.content, Content::Undecided(_))
    }

    /// The start of the file that replaces this one. If that has no header, this one's still applies.
    pub fn for_next_file(&self) -> State {
        let heading = match &self.content {
            Content::Table(table) => Heading::after(table),
            _ => Heading::default(),
        };
        let mut next = State { content: Content::Undecided(heading), ..State::default() };
        next.learnt.lessons = self.learnt.lessons.for_next_file();
        next
    }
}

/// Why [`Decoder::decode`] returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// No whole line is left in the bytes.
    Drained,
    /// The sink is full, or the decoder wants bytes from another place.
    Paused,
}

/// A search through later lines for one that settles a question.
#[derive(Debug)]
struct LookAhead {
    question: Question,
    asked: BadLine,
    cursor: Cursor,
}

/// Reads a table, JSON lines or a format that describes itself, whichever it is given. It holds none of the input.
///
/// Call [`decode`](Self::decode) with the bytes from [`wanted`](Self::wanted) on, again and again.
/// `wanted` runs ahead of [`offset`](Self::offset) while a question is open, and then comes back to it.
#[derive(Debug)]
pub struct Decoder {
    cursor: Cursor,
    encoding: Encoding,
    content: Content,
    recorder: Recorder,
    look_ahead: Option<LookAhead>,
    /// A table's one layout, or one for each set of JSON keys, the latest first.
    layouts: Vec<(Vec<u8>, Layout)>,
    splitter: Splitter,
    keys: Keys,
    known: Known,
    /// The answer to the question whether that line is part of a title. It may be read more than once.
    is_title: Option<bool>,
    asking_line: u64,
}

impl Decoder {
    /// `default_meter` names the meter if neither a column nor a hint does.
    pub fn new(hints: Arc<Hints>, default_meter: &str, state: State) -> Self {
        let State { cursor, encoding, mut content, learnt } = state;
        if let (Content::Undecided(_), Some(format)) = (&content, hints.format) {
            match Described::named(format) {
                Some(described) => content = Content::Described(described),
                None if format == Format::Json => content = Content::Json,
                None => {}
            }
        }
        let mut recorder = Recorder::new(hints, default_meter, learnt);
        if let Content::Table(table) = &content {
            recorder.separator = Some(table.separator);
        }
        let (look_ahead, layouts, splitter, keys, known) = Default::default();
        Decoder {
            cursor,
            encoding,
            content,
            recorder,
            look_ahead,
            layouts,
            splitter,
            keys,
            known,
            is_title: None,
            asking_line: 0,
        }
    }

    /// Says what becomes of readings with no time of their own, from now on.
    pub fn set_untimed(&mut self, untimed: Untimed) {
        self.known.untimed = untimed;
    }

    pub(crate) fn set_sender(&mut self, sender: &[u8], sent: Option<Millis>) {
        self.recorder.sender = (xxh3_64(sender), sent);
    }

    pub(crate) fn skip_to(&mut self, offset: u64) {
        // In UTF-16 a character starts at an even offset.
        self.cursor.skip_to(offset & !1);
        self.look_ahead = None;
    }

    pub(crate) fn lines(&self) -> u64 {
        self.cursor.line
    }

    pub(crate) fn layout(&self) -> Option<&Layout> {
        self.layouts.first().map(|(_, layout)| layout)
    }

    pub(crate) fn is_described(&self) -> bool {
        matches!(self.content, Content::Described(_))
    }

    pub fn state(&self) -> State {
        let (content, learnt) = (self.content.clone(), self.recorder.learnt.clone());
        State { cursor: self.cursor, encoding: self.encoding, content, learnt }
    }

    /// Every byte before this one is dealt with.
    pub fn offset(&self) -> u64 {
        self.cursor.offset
    }

    pub fn is_past_header(&self) -> bool {
        !matches!(self.content, Content::Undecided(_))
    }

    /// Where the bytes for the next call must start.
    pub fn wanted(&self) -> u64 {
        self.look_ahead.as_ref().map_or(self.cursor.offset, |ahead| ahead.cursor.offset)
    }

    /// The line that waits for a later one to settle its meaning.
    pub fn waiting(&self) -> Option<&BadLine> {
        self.look_ahead.as_ref().map(|ahead| &ahead.asked)
    }

    /// Reads whole lines into the sink. `finished` says that the input ends with these bytes, so that a
    /// last line counts without its end and an open question is an error. It may still grow later.
    pub fn decode(&mut self, mut bytes: &[u8], finished: bool, sink: &mut Sink<'_>) -> Result<Step, Error> {
        if self.wanted() == 0 {
            if bytes.len() < 4 && !finished {
                return Ok(Step::Drained);
            }
            if bytes.starts_with(&GZIP_MAGIC) {
                return Err(Error::Unreadable(
                    "it is compressed twice, or sent to an agent's pipe; unpack it".into(),
                ));
            }
            if bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"\xd0\xcf\x11\xe0") {
                return Err(Error::Unreadable(
                    "it is a zip archive or a workbook; unpack it or save it as CSV".into(),
                ));
            }
            let (encoding, mark) = Encoding::of(bytes);
            (self.encoding, self.cursor.offset, bytes) = (encoding, mark as u64, &bytes[mark..]);
        }
        let text = self.encoding.narrow(bytes);
        let start = self.look_ahead.as_ref().map_or(self.cursor, |ahead| ahead.cursor);
        let mut lines = Lines { rest: &text, cursor: start, finished };
        let encoding = self.encoding;
        let reached = |mut lines: Lines<'_>| {
            lines.cursor.offset += encoding.input_length(&text[..text.len() - lines.rest.len()]);
            lines.cursor
        };
        if let Some(mut ahead) = self.look_ahead.take() {
            if self.settle(&mut ahead.question, &mut lines) || finished && self.conclude(&ahead.question) {
                return Ok(Step::Paused);
            }
            ahead.cursor = reached(lines);
            let asked = &self.look_ahead.insert(ahead).asked;
            return if finished { Err(Error::Ambiguous(asked.clone())) } else { Ok(Step::Drained) };
        }
        let outcome = match self.content {
            Content::Described(_) => self.read_described(&mut lines, sink),
            _ => self.read(&mut lines, sink),
        };
        self.cursor = reached(lines);
        match (outcome, &self.content) {
            (Err(Fault::Ask(question, cause)), _) => {
                let asked = BadLine { line: self.cursor.line + 1, cause };
                if std::mem::replace(&mut self.asking_line, asked.line) != asked.line {
                    self.is_title = None;
                }
                self.look_ahead = Some(LookAhead { question, asked, cursor: self.cursor });
                Ok(Step::Paused)
            }
            (Err(Fault::Again), _) => Ok(Step::Paused),
            (Err(fault), _) => Err(Error::Unreadable(fault.into_cause())),
            (Ok(Step::Drained), Content::Undecided(heading)) if finished && !heading.is_empty_table() => {
                Err(Error::Unreadable(heading.why_no_table()))
            }
            (Ok(step), _) => Ok(step),
        }
    }

    /// Stops before a line that raises a question or is fatal.
    fn read(&mut self, stop: &mut Lines<'_>, sink: &mut Sink<'_>) -> Result<Step, Fault> {
        let mut lines = *stop;
        while !sink.is_full() {
            let before = lines;
            let Some(line) = lines.next() else {
                *stop = lines;
                return Ok(Step::Drained);
            };
            let number = lines.cursor.line;
            let outcome = line.and_then(|line| {
                self.read_line(line, number, sink).or_else(|fault| self.excuse(fault, line, number, sink))
            });
            match outcome {
                Ok(()) => {}
                Err(Fault::Bad(cause)) => (sink.on_bad_line)(BadLine { line: number, cause }),
                Err(fault) => {
                    *stop = before;
                    return Err(fault);
                }
            }
        }
        *stop = lines;
        Ok(Step::Paused)
    }

    #[inline(never)]
    fn read_described(&mut self, lines: &mut Lines<'_>, sink: &mut Sink<'_>) -> Result<Step, Fault> {
        let Content::Described(format) = &mut self.content else { return Ok(Step::Paused) };
        let mut out = Out { recorder: &mut self.recorder, known: &mut self.known, sink, line: 0 };
        while !out.sink.is_full() {
            let mut after = *lines;
            let is_drained = if format.is_lines() {
                let line = after.next();
                let is_drained = line.is_none();
                out.line = after.cursor.line;
                match line {
                    Some(Ok(line)) => drop(format.take(line.bytes(), false, &mut out).map_err(Fault::Fatal)?),
                    Some(Err(fault)) => out.bad(fault.into_cause()),
                    None => {}
                }
                is_drained
            } else if after.rest.is_empty() {
                true
            } else {
                out.line = after.cursor.line + 1;
                let mut taken = format.take(after.rest, after.finished, &mut out).map_err(Fault::Fatal)?;
                if taken == 0 && after.rest.len() > MAX_LINE {
                    out.bad(format!("a frame is longer than {MAX_LINE} bytes"));
                    taken = MAX_LINE;
                }
                after.pass(taken);
                taken == 0
            };
            if is_drained && after.finished {
                format.flush(&mut out);
            }
            out.known.refusal().map_err(Fault::Fatal)?;
            *lines = after;
            if is_drained {
                return Ok(Step::Drained);
            }
        }
        Ok(Step::Paused)
    }

    #[inline(always)]
    fn read_line(&mut self, line: Line<'_>, number: u64, sink: &mut Sink<'_>) -> Result<(), Fault> {
        match (&self.content, self.layouts.first_mut()) {
            (Content::Table(table), Some((_, layout))) => {
                self.recorder.record(layout, self.splitter.split(line, table.separator), number, sink)
            }
            (Content::Json, _) => self.read_object(line, number, sink),
            _ => self.read_first_line(line, number, sink),
        }
    }

    #[inline(never)]
    fn read_object(&mut self, line: Line<'_>, number: u64, sink: &mut Sink<'_>) -> Result<(), Fault> {
        let cells = json::split(line, &mut self.splitter, &mut self.keys)?;
        match self.layouts.iter().position(|(paths, _)| *paths == self.keys.paths) {
            Some(0) => {}
            Some(known) => self.layouts[..=known].rotate_right(1),
            None => {
                let layout =
                    self.recorder.learnt.first_objects.layout(line, &self.keys, &self.recorder.hints)?;
                self.layouts.truncate(MAX_SHAPES - 1);
                self.layouts.insert(0, (self.keys.paths.clone(), layout.taught(&self.recorder.learnt)));
            }
        }
        self.recorder.record(&mut self.layouts[0].1, cells, number, sink)
    }

    /// A line that comes while there is no layout.
    #[cold]
    fn read_first_line(&mut self, line: Line<'_>, number: u64, sink: &mut Sink<'_>) -> Result<(), Fault> {
        let hints = &self.recorder.hints;
        match &mut self.content {
            Content::Undecided(_) if heading::is_blank(line.bytes()) => return Ok(()),
            Content::Undecided(_)
                if let (None, Some(described)) = (hints.format, Described::recognised(line.bytes())) =>
            {
                self.content = Content::Described(described);
                return Err(Fault::Again);
            }
            Content::Undecided(heading) if hints.format.is_none() && is_object(line.bytes()) => {
                heading.strays().for_each(&mut *sink.on_bad_line);
                (self.content, self.recorder.separator) = (Content::Json, None);
            }
            Content::Undecided(heading) => {
                let is_title = self.is_title.filter(|_| number == self.asking_line);
                let Some((table, above)) = heading.take(number, line.bytes(), hints, is_title)? else {
                    return Ok(());
                };
                above.into_iter().for_each(&mut *sink.on_bad_line);
                self.recorder.separator = Some(table.separator);
                self.content = Content::Table(table);
            }
            Content::Table(table) => {
                let layout = table.layout(hints).map_err(|fault| Fault::Fatal(fault.into_cause()))?;
                self.layouts.push((Vec::new(), layout.taught(&self.recorder.learnt)));
            }
            Content::Json | Content::Described(_) => {}
        }
        self.read_line(line, number, sink)
    }

    /// Blank lines, comments and further headers are told from readings only once they have failed as such.
    #[cold]
    fn excuse(
        &mut self,
        fault: Fault,
        line: Line<'_>,
        number: u64,
        sink: &mut Sink<'_>,
    ) -> Result<(), Fault> {
        let bytes = line.bytes();
        // Files that were joined have a byte order mark at each seam.
        let unmarked = bytes.strip_prefix(UTF8_BOM).unwrap_or(bytes);
        match (&fault, &self.content) {
            (Fault::Bad(_), Content::Table(table)) if heading::is_header(unmarked, table) => {
                self.content = Content::Undecided(Heading::after(table));
                self.layouts.clear();
                self.read_first_line(Line::new(unmarked), number, sink)
            }
            (Fault::Bad(_), Content::Table(table)) if heading::is_summary(unmarked, table) => Ok(()),
            (Fault::Bad(_), _) if heading::is_blank(unmarked) || heading::is_comment(unmarked) => Ok(()),
            (Fault::Bad(_), _) if unmarked.len() < bytes.len() => {
                self.read_line(Line::new(unmarked), number, sink)
            }
            _ => Err(fault),
        }
    }

    /// Whether one of the lines answers the question.
    fn settle(&mut self, question: &mut Question, lines: &mut Lines<'_>) -> bool {
        let Recorder { learnt, hints, .. } = &mut self.recorder;
        let layout = self.layouts.first().map(|(_, layout)| layout);
        while let Some(line) = lines.next() {
            let Ok(line) = line else { continue };
            let cells = match &self.content {
                Content::Table(table) => Some(self.splitter.split(line, table.separator)),
                Content::Json => json::split(line, &mut self.splitter, &mut self.keys).ok(),
                _ => None,
            };
            let is_settled = match (&mut *question, cells.zip(layout)) {
                (Question::Title(doubt), _) => {
                    self.is_title = doubt.is_title(line.bytes());
                    self.is_title.is_some()
                }
                (_, None) => false,
                (Question::DateOrder { .. }, Some((cells, layout))) => {
                    learnt.date_order = match self.content {
                        Content::Json => cells.iter().find_map(time::order_shown),
                        _ => time::order_shown(cells.get(layout.time)),
                    };
                    learnt.date_order.is_some()
                }
                (Question::Decimal, Some((cells, layout))) => {
                    learnt.decimal = number::decimal_shown(layout.value_cells(cells));
                    learnt.decimal.is_some()
                }
                (Question::Numbering(count), Some((cells, layout))) => {
                    learnt.numbering = count.add(cells.get(layout.time), cells, hints);
                    learnt.numbering.is_some()
                }
            };
            if is_settled {
                return true;
            }
        }
        false
    }

    /// Whether the question has an answer although no line gave one.
    fn conclude(&mut self, question: &Question) -> bool {
        let Recorder { learnt, hints, .. } = &mut self.recorder;
        match question {
            Question::Title(_) => self.is_title.replace(false).is_none(),
            Question::Numbering(count) => {
                learnt.numbering = count.conclude(hints);
                learnt.numbering.is_some()
            }
            Question::DateOrder { suggested } => {
                learnt.date_order = *suggested;
                suggested.is_some()
            }
            Question::Decimal => false,
        }
    }

    /// How the input has been understood so far, in one line.
    pub fn description(&self) -> String {
        let Recorder { hints, meter, learnt, counters, .. } = &self.recorder;
        if let Content::Described(format) = &self.content {
            return format!("{}; {}", format.describe(), self.known.describe());
        }
        let Some((_, layout)) = self.layouts.first() else { return "no readings".into() };
        let mut text = match &self.content {
            Content::Table(Table { separator, header, .. }) => {
                let separator = match separator {
                    b',' => "commas",
                    b';' => "semicolons",
                    b'\t' => "tabs",
                    b' ' => "spaces",
                    _ => "bars",
                };
                let comma = if learnt.decimal == Some(Decimal::Comma) { ", decimal commas" } else { "" };
                format!(
                    "a table with {separator}{comma}{}",
                    if header.is_some() { "" } else { " and no header" }
                )
            }
            _ => "JSON lines".into(),
        };
        text += &format!("; {}", layout.describe(meter, learnt.numbering));
        text += match learnt.date_order {
            Some(DateOrder::Dmy) => ", day first",
            Some(DateOrder::Mdy) => ", month first",
            None => "",
        };
        text = match &hints.timezone {
            _ if !learnt.has_wall_times => text,
            _ if layout.utc => text + ", in UTC",
            Some(zone) => format!("{text}, in {zone}"),
            None => text + ", taken as UTC (set timezone if they are local)",
        };
        if let Content::Table(Table { unit: Some(unit), .. }) = &self.content {
            text += &format!("; the title states {unit}");
        }
        if !counters.is_empty() {
            text += &format!("; running totals: {}", listed(counters.iter().cloned()));
        }
        text + &learnt.lessons.describe()
    }
}

fn is_object(line: &[u8]) -> bool {
    line.trim_ascii_start().strip_prefix(b"{").is_some_and(|rest| rest.trim_ascii_start().starts_with(b"\""))
}

//! The one decoder behind files, growing files and pipes.

mod description;
mod look_ahead;
mod state;

use std::sync::Arc;

use wattmesh_protocol::Millis;
use xxhash_rust::xxh3::xxh3_64;

use self::look_ahead::LookAhead;
use self::state::Content;
pub use self::state::State;
use crate::cells::Splitter;
use crate::described::{Described, Known, Out, Untimed};
use crate::error::{BadLine, Error, Fault};
use crate::heading::{self, Heading};
use crate::input::GZIP_MAGIC;
use crate::json::{self, Keys};
use crate::layout::Layout;
use crate::lines::{Cursor, Line, Lines, MAX_LINE};
use crate::record::{Recorder, Sink};
use crate::text::Encoding;
use crate::{Format, Hints, plain};

/// Given this many bytes, a decoder always makes progress, in any encoding.
pub const WINDOW: usize = 2 * MAX_LINE + 4096;
/// How many sets of JSON keys keep their layout at hand.
const MAX_SHAPES: usize = 64;
const UTF8_BOM: &[u8] = "\u{feff}".as_bytes();

/// Why [`Decoder::decode`] returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// No whole line is left in the bytes.
    Drained,
    /// The sink is full, or the decoder wants bytes from another place.
    Paused,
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
    /// Whether the line `asking_line` is part of a title, once that is settled. It may be read more than once.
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
            let is_short = line.as_ref().is_ok_and(|line| line.len < plain::SHORT);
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
            if let (true, Content::Table(_), [(_, layout)]) = (is_short, &self.content, &mut self.layouts[..])
            {
                self.recorder.record_plain(layout, &mut lines, sink);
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

    #[inline(never)]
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
}

fn is_object(line: &[u8]) -> bool {
    line.trim_ascii_start().strip_prefix(b"{").is_some_and(|rest| rest.trim_ascii_start().starts_with(b"\""))
}

//! Holds the bytes that a [`Decoder`] works on: pushed from a live stream, or read from a whole file.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use wattmesh_protocol::{Catalog, Millis, Rows};

use crate::sorter::Sorter;
use crate::{BadLine, Decoder, Error, Hints, Input, Sink, State, Step, Untimed, WINDOW, meter_name, survey};

/// A stream cannot be read twice, so looking ahead in it takes memory.
const LIVE_LOOK_AHEAD: usize = 1 << 20;
const PIPED_LOOK_AHEAD: usize = 256 << 20;

impl Sink<'_> {
    /// Repeats a step that says whether there may be more, until that is false or the sink is full, and says the same.
    pub fn fill(&mut self, mut step: impl FnMut(&mut Self) -> Result<bool, Error>) -> Result<bool, Error> {
        while !self.is_full() {
            if !step(self)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Decodes a stream whose bytes arrive in chunks. After an error, start a new one.
#[derive(Debug)]
pub struct Pipe {
    decoder: Decoder,
    held: Vec<u8>,
    /// The offset of the first byte held.
    start: u64,
    look_ahead: usize,
    finished: bool,
}

impl Pipe {
    pub fn new(hints: &Hints, default_meter: &str) -> Self {
        let decoder = Decoder::new(Arc::new(hints.clone()), default_meter, State::default());
        Pipe { decoder, held: Vec::new(), start: 0, look_ahead: LIVE_LOOK_AHEAD, finished: false }
    }

    /// Memory is bounded as long as each chunk is read to its end before the next is pushed.
    pub fn push(&mut self, chunk: &[u8]) {
        self.drop_before(self.decoder.offset());
        self.held.extend_from_slice(chunk);
    }

    pub fn set_untimed(&mut self, untimed: Untimed) {
        self.decoder.set_untimed(untimed);
    }

    /// Says whose message the next lines are and when it was sent, which places them in the repeated hour.
    pub fn set_sender(&mut self, sender: &[u8], sent: Option<Millis>) {
        self.decoder.set_sender(sender, sent);
    }

    /// Says that no more will come, so that a last line counts without its end.
    pub fn finish(&mut self) {
        self.finished = true;
    }

    /// Appends readings until `rows` is `limit` long, and then returns true: there may be more.
    pub fn read(
        &mut self,
        catalog: &mut Catalog,
        rows: &mut Rows,
        limit: usize,
        mut on_bad_line: impl FnMut(BadLine),
    ) -> Result<bool, Error> {
        Sink { catalog, rows, limit, on_bad_line: &mut on_bad_line }
            .fill(|sink| Ok(self.step(sink)? != Step::Drained))
    }

    /// For the description, and for what the stream waits for.
    pub fn decoder(&self) -> &Decoder {
        &self.decoder
    }

    fn step(&mut self, sink: &mut Sink<'_>) -> Result<Step, Error> {
        let bytes = &self.held[(self.decoder.wanted() - self.start) as usize..];
        let window = &bytes[..bytes.len().min(WINDOW)];
        let is_all = window.len() == bytes.len();
        match (self.decoder.decode(window, self.finished && is_all, sink)?, self.decoder.waiting()) {
            (Step::Drained, _) if !is_all => Ok(Step::Paused),
            (Step::Drained, Some(line)) if self.held.len() > self.look_ahead => {
                Err(Error::Ambiguous(line.clone()))
            }
            (step, _) => Ok(step),
        }
    }

    fn restart_at(&mut self, offset: u64) {
        self.held.clear();
        (self.start, self.finished) = (offset, false);
    }

    fn drop_before(&mut self, offset: u64) {
        self.held.drain(..(offset - self.start) as usize);
        self.start = offset;
    }
}

/// A decoder on its way through an [`Input`].
#[derive(Debug)]
pub(crate) struct Pass {
    pipe: Pipe,
    chunk: Vec<u8>,
}

impl Pass {
    pub fn new(decoder: Decoder, chunk: usize) -> Pass {
        let start = decoder.offset();
        let pipe = Pipe { decoder, held: Vec::new(), start, look_ahead: PIPED_LOOK_AHEAD, finished: false };
        Pass { pipe, chunk: vec![0; chunk] }
    }

    pub fn decoder(&self) -> &Decoder {
        &self.pipe.decoder
    }

    /// Decodes what is held, or fetches a chunk. Says whether there may be more.
    pub fn step(&mut self, input: &mut Input, sink: &mut Sink<'_>) -> Result<bool, Error> {
        let (step, pipe) = (self.pipe.step(sink)?, &mut self.pipe);
        let wanted = pipe.decoder.wanted();
        match step {
            Step::Drained if pipe.finished => return Ok(false),
            Step::Drained => {
                pipe.drop_before(if input.can_go_back() { wanted } else { pipe.decoder.offset() });
                let count = input.read_at(&mut self.chunk, pipe.start + pipe.held.len() as u64)?;
                pipe.held.extend_from_slice(&self.chunk[..count]);
                pipe.finished = count == 0;
            }
            // Back to where the decoder began to look ahead.
            Step::Paused if wanted < pipe.start => pipe.restart_at(wanted),
            Step::Paused => {}
        }
        Ok(true)
    }

    /// Goes on with the first line that begins after `offset`, unless that is passed already.
    pub fn skip_to(&mut self, offset: u64) {
        if offset > self.pipe.decoder.offset() + 1 {
            self.pipe.decoder.skip_to(offset);
            let offset = self.pipe.decoder.offset();
            if offset > self.pipe.start + self.pipe.held.len() as u64 {
                self.pipe.restart_at(offset);
            }
        }
    }
}

/// Reads a file, or standard input, from start to end, or in order of time if its own is another.
#[derive(Debug)]
pub struct Reader {
    input: Input,
    pass: Pass,
    sorter: Option<Sorter>,
    is_sorted: bool,
}

impl Reader {
    /// `-` is standard input.
    pub fn open(path: impl AsRef<Path>, hints: &Hints) -> Result<Self, Error> {
        let path = Some(path.as_ref()).filter(|path| *path != "-").unwrap_or(Path::new("/dev/stdin"));
        Reader::open_as(path, &meter_name(path), hints)
    }

    /// For a file whose path does not name its meter.
    pub fn open_as(path: &Path, meter: &str, hints: &Hints) -> Result<Self, Error> {
        let file = File::open(path)?;
        let size = Some(file.metadata()?).filter(|about| about.is_file()).map(|about| about.len());
        let (mut input, hints) = (Input::new(file.into(), size)?, Arc::new(hints.clone()));
        let state = survey(&mut input, &hints, meter, State::default());
        Ok(Reader::resume(input, Decoder::new(hints, meter, state)))
    }

    /// The same input and decoder always give the same readings in the same order.
    pub fn resume(mut input: Input, decoder: Decoder) -> Self {
        input.stop_keeping();
        let sorter = decoder.state().needs_sorting().then(Sorter::default);
        Reader { input, pass: Pass::new(decoder, WINDOW / 2), sorter, is_sorted: false }
    }

    /// Appends readings until `rows` is `limit` long, and then returns true: there may be more.
    /// The call that returns false may have appended some too.
    pub fn read(
        &mut self,
        catalog: &mut Catalog,
        rows: &mut Rows,
        limit: usize,
        mut on_bad_line: impl FnMut(BadLine),
    ) -> Result<bool, Error> {
        Sink { catalog, rows, limit, on_bad_line: &mut on_bad_line }.fill(|sink| self.step(sink))
    }

    /// Does a little of the work, which may give no reading, and says whether there may be more.
    pub fn step(&mut self, sink: &mut Sink<'_>) -> Result<bool, Error> {
        match &mut self.sorter {
            None => self.pass.step(&mut self.input, sink),
            Some(sorter) if self.is_sorted => Ok(sorter.pop(sink.rows, sink.limit)?),
            Some(sorter) => {
                let mut rows = Rows::default();
                let mut sink = Sink {
                    catalog: sink.catalog,
                    rows: &mut rows,
                    limit: 4096,
                    on_bad_line: sink.on_bad_line,
                };
                self.is_sorted = !self.pass.step(&mut self.input, &mut sink)?;
                sorter.push(&rows)?;
                if self.is_sorted {
                    sorter.finish();
                }
                Ok(true)
            }
        }
    }

    pub fn set_untimed(&mut self, untimed: Untimed) {
        self.pass.pipe.set_untimed(untimed);
    }

    /// The bytes dealt with so far, as they are stored.
    pub fn progress(&self) -> u64 {
        self.input.unpacked().unwrap_or(self.decoder().offset())
    }

    /// The bytes in all, unless the input is a pipe.
    pub fn size(&self) -> Option<u64> {
        self.input.size()
    }

    pub fn is_gzip(&self) -> bool {
        self.input.is_gzip()
    }

    pub fn decoder(&self) -> &Decoder {
        self.pass.decoder()
    }

    /// How the input was understood, in one line. Ask after the first `read`.
    pub fn description(&self) -> String {
        format!("{}{}", if self.input.is_gzip() { "gzip of " } else { "" }, self.decoder().description())
    }
}

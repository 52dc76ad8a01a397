//! Holds the bytes that a [`Decoder`] works on: pushed from a live stream, or read from a whole file.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;

use wattmesh_protocol::{Catalog, Rows};

use crate::{BadLine, Decoder, Error, Hints, Sink, State, Step, Untimed, WINDOW, meter_name};

/// A stream cannot be read twice, so looking ahead in it takes memory.
const LIVE_LOOK_AHEAD: usize = 1 << 20;
const PIPED_LOOK_AHEAD: usize = 256 << 20;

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
        let mut sink = Sink { catalog, rows, limit, on_bad_line: &mut on_bad_line };
        while !sink.is_full() {
            if self.step(&mut sink)? == Step::Drained {
                return Ok(false);
            }
        }
        Ok(true)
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

    fn drop_before(&mut self, offset: u64) {
        self.held.drain(..(offset - self.start) as usize);
        self.start = offset;
    }
}

/// Reads a file, or standard input, from start to end.
#[derive(Debug)]
pub struct Reader {
    file: File,
    /// Only a regular file has one, and can be read twice.
    size: Option<u64>,
    chunk: Vec<u8>,
    pipe: Pipe,
}

impl Reader {
    /// `-` is standard input.
    pub fn open(path: impl AsRef<Path>, hints: &Hints) -> Result<Self, Error> {
        let path = Some(path.as_ref()).filter(|path| *path != "-").unwrap_or(Path::new("/dev/stdin"));
        let file = File::open(path)?;
        let size = Some(file.metadata()?).filter(|about| about.is_file()).map(|about| about.len());
        let pipe = Pipe { look_ahead: PIPED_LOOK_AHEAD, ..Pipe::new(hints, &meter_name(path)) };
        Ok(Reader { file, size, chunk: vec![0; WINDOW / 2], pipe })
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
        let mut sink = Sink { catalog, rows, limit, on_bad_line: &mut on_bad_line };
        while !sink.is_full() {
            match self.pipe.step(&mut sink)? {
                Step::Drained if self.pipe.finished => return Ok(false),
                Step::Drained => self.fill()?,
                Step::Paused => self.rewind()?,
            }
        }
        Ok(true)
    }

    pub fn set_untimed(&mut self, untimed: Untimed) {
        self.pipe.set_untimed(untimed);
    }

    fn fill(&mut self) -> io::Result<()> {
        let Pipe { decoder, .. } = &self.pipe;
        self.pipe.drop_before(if self.size.is_some() { decoder.wanted() } else { decoder.offset() });
        let count = self.file.read(&mut self.chunk)?;
        self.pipe.held.extend_from_slice(&self.chunk[..count]);
        self.pipe.finished = count == 0;
        Ok(())
    }

    /// Goes back to where the decoder began to look ahead, if those bytes are no longer held.
    fn rewind(&mut self) -> io::Result<()> {
        let wanted = self.pipe.decoder.wanted();
        if wanted < self.pipe.start {
            self.file.seek(SeekFrom::Start(wanted))?;
            self.pipe.held.clear();
            (self.pipe.start, self.pipe.finished) = (wanted, false);
        }
        Ok(())
    }

    /// The bytes dealt with so far.
    pub fn progress(&self) -> u64 {
        self.pipe.decoder.offset()
    }

    /// The bytes in all, unless the input is a pipe.
    pub fn size(&self) -> Option<u64> {
        self.size
    }

    /// How the input was understood, in one line. Ask after the first `read`.
    pub fn description(&self) -> String {
        self.pipe.decoder.description()
    }
}

//! Cuts text into lines, wherever its chunks happen to end.

use serde::{Deserialize, Serialize};
use wide::u8x16;

use crate::error::Fault;

/// The longest line that is read, in bytes.
pub const MAX_LINE: usize = 64 << 10;

/// The next 32 bytes, to be searched at once.
#[derive(Clone, Copy)]
pub struct Block([u8x16; 2]);

impl Block {
    pub const LEN: usize = 32;

    #[inline(always)]
    pub fn load(bytes: &[u8]) -> Block {
        let whole = bytes.first_chunk().copied().unwrap_or_else(|| Self::padded(bytes));
        let (halves, _) = whole.as_chunks();
        Block([u8x16::from_array(halves[0]), u8x16::from_array(halves[1])])
    }

    #[cold]
    fn padded(bytes: &[u8]) -> [u8; Self::LEN] {
        let mut whole = [0; Self::LEN];
        whole[..bytes.len()].copy_from_slice(bytes);
        whole
    }

    /// One bit for each place that holds `byte`.
    #[inline(always)]
    pub fn places_of(self, byte: u8) -> u32 {
        let places = |half: u8x16| half.simd_eq(u8x16::splat(byte)).to_bitmask();
        places(self.0[0]) | places(self.0[1]) << 16
    }

    /// The same for it and all lower bytes.
    #[inline(always)]
    pub fn places_up_to(self, byte: u8) -> u32 {
        Block(self.0.map(|half| half.max(u8x16::splat(byte)))).places_of(byte)
    }
}

/// The place of the first `a` or `b`. On short lines this is twice as quick as a call to memchr.
#[inline(always)]
pub fn find_either(bytes: &[u8], a: u8, b: u8) -> Option<usize> {
    let mut at = 0;
    while at < bytes.len() {
        let block = Block::load(&bytes[at..]);
        let found = block.places_of(a) | block.places_of(b);
        if found != 0 {
            return Some(at + found.trailing_zeros() as usize);
        }
        at += Block::LEN;
    }
    None
}

/// A line without its end. It keeps the text that follows, so that whole blocks can be loaded.
#[derive(Clone, Copy)]
pub struct Line<'a> {
    pub onwards: &'a [u8],
    pub len: usize,
}

impl<'a> Line<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Line { onwards: bytes, len: bytes.len() }
    }

    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        &self.onwards[..self.len]
    }
}

/// A place in the input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    pub offset: u64,
    /// The number of the last line that was begun.
    pub line: u64,
    after: After,
}

impl Cursor {
    /// Somewhere within a line, whose rest is passed over.
    pub fn skip_to(&mut self, offset: u64) {
        (self.offset, self.after) = (offset, After::Refusal);
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
enum After {
    #[default]
    LineEnd,
    CarriageReturn,
    /// Part of a line that was refused.
    Refusal,
    /// A line that was taken although it had no end.
    OpenLine,
}

#[derive(Clone, Copy)]
pub struct Lines<'a> {
    pub rest: &'a [u8],
    /// Its offset is the caller's to move, who knows the encoding.
    pub cursor: Cursor,
    /// Whether the last line counts even without an end.
    pub finished: bool,
}

impl<'a> Lines<'a> {
    #[inline(always)]
    pub fn next(&mut self) -> Option<Result<Line<'a>, Fault>> {
        if (self.cursor.after != After::LineEnd || matches!(self.rest.first(), None | Some(0)))
            && let Err(fault) = self.reach_line_start()?
        {
            return Some(Err(fault));
        }
        let onwards = self.rest;
        let len = match find_either(onwards, b'\n', b'\r') {
            Some(len) => {
                self.pass_line_end(len);
                len
            }
            None if onwards.len() > MAX_LINE => self.pass_all(After::Refusal),
            None if self.finished => self.pass_all(After::OpenLine),
            None => return None,
        };
        self.cursor.line += 1;
        if len > MAX_LINE {
            return Some(Err(Fault::Bad(format!("the line is longer than {MAX_LINE} bytes"))));
        }
        Some(Ok(Line { onwards, len }))
    }

    #[inline(always)]
    fn pass_line_end(&mut self, at: usize) {
        (self.rest, self.cursor.after) = match &self.rest[at..] {
            [b'\n', rest @ ..] | [b'\r', b'\n', rest @ ..] => (rest, After::LineEnd),
            end => (&end[1..], After::CarriageReturn),
        };
    }

    /// Whether nothing is left of the line before.
    pub fn is_at_start(&self) -> bool {
        self.cursor.after == After::LineEnd
    }

    /// Passes bytes that need not be lines.
    pub fn pass(&mut self, count: usize) {
        let (passed, rest) = self.rest.split_at(count);
        self.cursor.line += passed.iter().filter(|&&byte| byte == b'\n').count() as u64;
        self.rest = rest;
    }

    fn pass_all(&mut self, after: After) -> usize {
        self.cursor.after = after;
        std::mem::take(&mut self.rest).len()
    }

    /// Passes what is left of the line before. `None` when the text runs out first.
    #[cold]
    fn reach_line_start(&mut self) -> Option<Result<(), Fault>> {
        loop {
            match (self.cursor.after, *self.rest.first()?) {
                (After::OpenLine, b'\n' | b'\r') => self.pass_line_end(0),
                (After::OpenLine, _) => {
                    self.cursor.after = After::Refusal;
                    return Some(Err(Fault::Bad("the line went on after it had been read".into())));
                }
                (After::Refusal, _) => match find_either(self.rest, b'\n', b'\r') {
                    Some(end) => self.pass_line_end(end),
                    None => drop(self.pass_all(After::Refusal)),
                },
                // A power cut, or truncation under a writer, leaves a run of zeros.
                (After::CarriageReturn, b'\n') | (_, 0) => {
                    (self.rest, self.cursor.after) = (&self.rest[1..], After::LineEnd);
                }
                _ => return Some(Ok(())),
            }
        }
    }
}

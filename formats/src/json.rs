//! Cuts a JSON object into cells, with the path of each key as the name of its column.
//!
//! serde_json would refuse a whole line for the `NaN` that Python writes, and takes twice as long.

use crate::cells::{Cells, Splitter};
use crate::error::Fault;
use crate::lines::{Line, find_either};
use crate::text;

const MAX_DEPTH: usize = 16;
/// Every path repeats its parents, so a short line can have a great deal of them.
const MAX_PATHS: usize = 2 * crate::MAX_LINE;

/// The paths of a line's keys, such as `energy.total`, each ended by a line feed.
#[derive(Debug, Default)]
pub struct Keys {
    pub paths: Vec<u8>,
    parents: Vec<u8>,
}

impl Keys {
    pub fn names(&self) -> Vec<String> {
        let paths = self.paths.split_inclusive(|&byte| byte == b'\n');
        let name = |path| unescape(path).unwrap_or_else(|| text::decode(path).into_owned());
        paths.map(|path| name(&path[..path.len() - 1])).collect()
    }
}

pub fn split<'a>(line: Line<'a>, room: &'a mut Splitter, keys: &mut Keys) -> Result<Cells<'a>, Fault> {
    room.spans.clear();
    room.unescaped.clear();
    keys.paths.clear();
    keys.parents.clear();
    let mut parser = Parser { line, text: line.bytes(), at: 0, room, keys };
    if parser.expect(b'{').and_then(|()| parser.members(b'}', 0)).is_none() || parser.peek().is_some() {
        return Err(Fault::Bad(format!("not a JSON object: it breaks off at byte {}", parser.at + 1)));
    }
    let text = if room.unescaped.is_empty() { line.bytes() } else { &room.unescaped };
    Ok(Cells { text, spans: &room.spans, stray_quote: None })
}

fn unescape(inside: &[u8]) -> Option<String> {
    serde_json::from_str(&format!("\"{}\"", text::decode(inside))).ok()
}

struct Parser<'a, 'b> {
    line: Line<'a>,
    text: &'a [u8],
    at: usize,
    room: &'b mut Splitter,
    keys: &'b mut Keys,
}

impl<'a> Parser<'a, '_> {
    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.get(self.at)? {
                b' ' | b'\t' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline(always)]
    fn expect(&mut self, byte: u8) -> Option<()> {
        (self.peek()? == byte).then(|| self.at += 1)
    }

    /// The inside of an object, or of an array, whose keys are its indexes.
    fn members(&mut self, close: u8, depth: usize) -> Option<()> {
        let mut index = 0_usize;
        while self.expect(close).is_none() {
            if close == b'}' {
                let (key, _) = self.string()?;
                self.expect(b':')?;
                self.value(key, depth)?;
            } else {
                self.value(itoa::Buffer::new().format(index).as_bytes(), depth)?;
            }
            index += 1;
            if self.expect(b',').is_none() {
                return self.expect(close);
            }
        }
        Some(())
    }

    /// What is between two quotes, and whether it has escapes.
    #[inline(always)]
    fn string(&mut self) -> Option<(&'a [u8], bool)> {
        self.expect(b'"')?;
        let (start, mut escaped) = (self.at, false);
        loop {
            let end = self.at + find_either(self.line.onwards.get(self.at..)?, b'"', b'\\')?;
            if *self.text.get(end)? == b'"' {
                self.at = end + 1;
                return Some((&self.text[start..end], escaped));
            }
            (self.at, escaped) = (end + 2, true);
        }
    }

    #[inline(always)]
    fn value(&mut self, key: &[u8], depth: usize) -> Option<()> {
        let span = match self.peek()? {
            b'{' => return self.nested(key, b'}', depth),
            b'[' => return self.nested(key, b']', depth),
            b'"' => match self.string()? {
                (inside, false) => self.at - 1 - inside.len()..self.at - 1,
                (inside, true) => self.keep(&unescape(inside)?),
            },
            _ => {
                let (start, rest) = (self.at, &self.text[self.at..]);
                let length = find_either(&self.line.onwards[start..], b',', b'}');
                let mut word = &rest[..length.unwrap_or(rest.len()).min(rest.len())];
                if depth > 0 {
                    word = word.split(|byte| *byte == b']').next()?;
                }
                word = word.trim_ascii_end();
                // A quote here means that a line was cut and another one written after it.
                if word.is_empty() || word.contains(&b'"') {
                    return None;
                }
                self.at += word.len();
                start..if word == b"null" { start } else { self.at }
            }
        };
        self.room.spans.push(span);
        if depth > 0 {
            self.keys.paths.extend_from_slice(&self.keys.parents);
        }
        self.keys.paths.extend_from_slice(key);
        self.keys.paths.push(b'\n');
        (self.keys.paths.len() <= MAX_PATHS).then_some(())
    }

    fn nested(&mut self, key: &[u8], close: u8, depth: usize) -> Option<()> {
        if depth == MAX_DEPTH {
            return None;
        }
        let outer = self.keys.parents.len();
        self.keys.parents.extend_from_slice(key);
        self.keys.parents.push(b'.');
        self.at += 1;
        self.members(close, depth + 1)?;
        self.keys.parents.truncate(outer);
        Some(())
    }

    /// Puts a cell after a copy of the line, where the other spans stay valid.
    fn keep(&mut self, cell: &str) -> std::ops::Range<usize> {
        let copy = &mut self.room.unescaped;
        if copy.is_empty() {
            copy.extend_from_slice(self.text);
        }
        copy.extend_from_slice(cell.as_bytes());
        copy.len() - cell.len()..copy.len()
    }
}

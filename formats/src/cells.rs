//! Cuts a line of a table into cells.

use std::ops::Range;

use crate::lines::{Block, Line};

/// The cells of one line, without quotes or padding.
#[derive(Clone, Copy)]
pub struct Cells<'a> {
    pub text: &'a [u8],
    pub spans: &'a [Range<usize>],
    /// A cell with a quote that is never closed or never opened. It ends at the next separator.
    pub stray_quote: Option<usize>,
}

impl<'a> Cells<'a> {
    #[inline]
    pub fn len(&self) -> usize {
        self.spans.len()
    }

    /// Empty past the last cell.
    #[inline(always)]
    pub fn get(&self, index: usize) -> &'a [u8] {
        self.spans.get(index).map_or(&[], |span| &self.text[span.clone()])
    }

    pub fn iter(self) -> impl Iterator<Item = &'a [u8]> {
        (0..self.len()).map(move |index| self.get(index))
    }

    pub fn filled(self) -> impl Iterator<Item = &'a [u8]> {
        self.iter().filter(|cell| !cell.trim_ascii().is_empty())
    }
}

/// Room for the cells of one line, used again for the next.
#[derive(Debug, Default)]
pub struct Splitter {
    pub spans: Vec<Range<usize>>,
    pub unescaped: Vec<u8>,
}

impl Splitter {
    #[inline(always)]
    pub fn split<'a>(&'a mut self, line: Line<'a>, separator: u8) -> Cells<'a> {
        self.spans.clear();
        let text = line.bytes();
        let (mut at, mut start, mut spaces) = (0, 0, 0);
        while at < line.len {
            let block = Block::load(&line.onwards[at..]);
            let in_line = u32::MAX >> Block::LEN.saturating_sub(line.len - at);
            if block.places_of(b'"') & in_line != 0 {
                return self.split_quoted(text, separator);
            }
            spaces |= (block.places_of(b' ') | block.places_of(b'\t')) & in_line;
            let mut separators = block.places_of(separator) & in_line;
            while separators != 0 {
                let end = at + separators.trailing_zeros() as usize;
                self.spans.push(start..end);
                start = end + 1;
                separators &= separators - 1;
            }
            at += Block::LEN;
        }
        self.spans.push(start..line.len);
        if spaces != 0 {
            for span in &mut self.spans {
                let cell = text[span.clone()].trim_ascii_start();
                span.start = span.end - cell.len();
                span.end = span.start + cell.trim_ascii_end().len();
            }
            if separator == b' ' {
                self.spans.retain(|span| !span.is_empty());
            }
        }
        Cells { text, spans: &self.spans, stray_quote: None }
    }

    /// One copy of [`split`](Self::split) for all lines that are no readings.
    #[inline(never)]
    pub fn split_rare<'a>(&'a mut self, line: Line<'a>, separator: u8) -> Cells<'a> {
        self.split(line, separator)
    }

    fn split_quoted(&mut self, line: &[u8], separator: u8) -> Cells<'_> {
        self.spans.clear();
        self.unescaped.clear();
        let mut stray_quote = None;
        let mut next = Some(line);
        while let Some(rest) = next {
            let start = self.unescaped.len();
            let opened = skip_spaces(rest).strip_prefix(b"\"");
            let after = opened.and_then(|inside| self.unquote(inside, separator)).unwrap_or_else(|| {
                let end = rest.iter().position(|&byte| byte == separator).unwrap_or(rest.len());
                let cell = rest[..end].trim_ascii();
                if opened.is_some() || cell.ends_with(b"\"") && !cell[..cell.len() - 1].contains(&b'"') {
                    stray_quote = stray_quote.or(Some(self.spans.len()));
                }
                self.unescaped.truncate(start);
                self.unescaped.extend_from_slice(cell);
                &rest[end..]
            });
            self.spans.push(start..self.unescaped.len());
            next = after.get(1..);
        }
        Cells { text: &self.unescaped, spans: &self.spans, stray_quote }
    }

    /// Copies up to the closing quote, and returns the line from the separator on.
    fn unquote<'a>(&mut self, mut rest: &'a [u8], separator: u8) -> Option<&'a [u8]> {
        loop {
            let quote = rest.iter().position(|&byte| byte == b'"')?;
            self.unescaped.extend_from_slice(&rest[..quote]);
            rest = &rest[quote + 1..];
            match rest.strip_prefix(b"\"") {
                Some(after_pair) => rest = after_pair,
                None => {
                    return Some(skip_spaces(rest))
                        .filter(|rest| rest.first().is_none_or(|&b| b == separator));
                }
            }
            self.unescaped.push(b'"');
        }
    }
}

fn skip_spaces(bytes: &[u8]) -> &[u8] {
    &bytes[bytes.iter().take_while(|&&byte| byte == b' ').count()..]
}

//! DSMR P1 and its national variants: finds a telegram's ends, and checks it.

mod cipher;
mod fields;

use crc::{CRC_16_ARC, Crc};
use jiff::tz::TimeZone;

pub use self::cipher::Key;
use super::{Flaw, Front, Telegram};

const CRC: Crc<u16> = Crc::<u16>::new(&CRC_16_ARC);
/// The standard allows 96 characters after the maker's code.
const MAX_HEADER: usize = 128;
const PARITY_BIT: u8 = 0x80;

/// A capture may start in the middle of a telegram, and its first line need not be the header.
pub fn recognises(line: &[u8]) -> bool {
    let line_in_ascii = ascii(line);
    let is_field = str::from_utf8(&line_in_ascii).ok().and_then(fields::split).is_some();
    // Stricter than `is_header`, since a table's row may start with a path.
    let has_maker = matches!(line_in_ascii[..], [b'/', b'A'..=b'Z', _, _, b'0'..=b'9' | b'-', ..]);
    (has_maker && !line_in_ascii.iter().any(|byte| b",;\t".contains(byte)))
        || (is_field && line_in_ascii.trim_ascii_end().ends_with(b")"))
        || (0..line.len()).any(|at| cipher::starts(&line[at..]) == Some(true))
}

fn ascii(bytes: &[u8]) -> Vec<u8> {
    bytes.iter().map(|byte| byte & !PARITY_BIT).collect()
}

/// Whether they start with a line such as `/ISK5\2M550T`, once that is clear.
fn is_header(bytes: &[u8]) -> Option<bool> {
    for (at, byte) in bytes.iter().map(|byte| byte & !PARITY_BIT).enumerate() {
        match (at, byte) {
            (0, b'/') | (1..4, b'A'..=b'Z' | b'a'..=b'z') => {}
            (4.., b'\r' | b'\n') => return Some(true),
            (4..MAX_HEADER, b' '..=b'~') => {}
            _ => return Some(false),
        }
    }
    None
}

fn starts(bytes: &[u8]) -> Option<bool> {
    if bytes.first() == Some(&cipher::TAG) { cipher::starts(bytes) } else { is_header(bytes) }
}

pub fn front(bytes: &[u8], finished: bool, key: Option<&Key>, zone: Option<&TimeZone>) -> Front {
    let noise = (0..bytes.len()).find(|&at| starts(&bytes[at..]) != Some(false)).unwrap_or(bytes.len());
    let frame = match (noise, starts(bytes)) {
        (1.., _) => return Front::Noise(noise),
        (_, None) => None,
        _ if bytes[0] == cipher::TAG => cipher::frame(bytes, key, |plain| {
            (is_header(plain) == Some(true)).then(|| plain_frame(plain, true, zone).unwrap_or(Err(Flaw::Cut)))
        }),
        _ => plain_frame(bytes, finished, zone),
    };
    match frame {
        None => Front::Unfinished,
        Some(Ok((length, telegram))) => Front::Frame(length, Ok(telegram)),
        Some(Err(flaw)) => Front::Frame(1, Err(flaw)),
    }
}

/// A telegram and its length.
type Frame = Result<(usize, Telegram), Flaw>;

/// `None` until its end has come. The bytes start with a header.
fn plain_frame(bytes: &[u8], finished: bool, zone: Option<&TimeZone>) -> Option<Frame> {
    let is = |at: usize, wanted: u8| bytes[at] & !PARITY_BIT == wanted;
    let header = (0..bytes.len()).find(|&at| is(at, b'\r') || is(at, b'\n'))?;
    // Noise can put a `!` anywhere, so only one that starts a line counts.
    let is_end = |at: usize| is(at, b'!') && is(at - 1, b'\n');
    let end = (header..bytes.len()).find(|&at| is_end(at) || starts(&bytes[at..]).unwrap_or(!finished))?;
    if !is_end(end) {
        return starts(&bytes[end..]).map(|_| Err(Flaw::Cut));
    }
    let (body, rest) = bytes.split_at(end + 1);
    let mut digits = ascii(&rest[..rest.len().min(4)]);
    digits.truncate(digits.iter().take_while(|digit| digit.is_ascii_hexdigit()).count());
    if digits.len() == rest.len() && digits.len() < 4 && !finished {
        return None;
    }
    // A port that is set to 8N1 shows the parity of 7E1 as an eighth bit, and the first byte has it set.
    let has_parity = bytes[0] & PARITY_BIT != 0;
    let text = if has_parity { ascii(body) } else { body.into() };
    let telegram = Telegram { has_parity, ..fields::read(&String::from_utf8_lossy(&text), zone) };
    let is_sound = match u16::from_str_radix(&String::from_utf8_lossy(&digits), 16) {
        Ok(stated) => stated == checksum(&text),
        // The versions that have a clock have a checksum too.
        Err(_) => {
            telegram.time.is_none() && text.iter().all(|byte| matches!(byte, b' '..=b'~' | b'\r' | b'\n' | 0))
        }
    };
    let is_even = !has_parity || body.iter().all(|byte| byte.count_ones() % 2 == 0);
    Some(if is_sound && is_even { Ok((body.len() + digits.len(), telegram)) } else { Err(Flaw::Checksum) })
}

/// Of the text as the meter sent it, even if it was since saved without carriage returns.
fn checksum(text: &[u8]) -> u16 {
    let mut digest = CRC.digest();
    for line in text.split_inclusive(|&byte| byte == b'\n') {
        match line {
            [.., b'\r', b'\n'] => digest.update(line),
            [start @ .., b'\n'] => [start, b"\r\n"].iter().for_each(|part| digest.update(part)),
            _ => digest.update(line),
        }
    }
    digest.finalize()
}

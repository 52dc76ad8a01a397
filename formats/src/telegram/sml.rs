//! SML, which German meters send from their infrared port.

use sml_rs::parser::common::{self, ListEntry};
use sml_rs::parser::streaming::{MessageBody, ParseEvent, Parser};
use sml_rs::transport::{DecodeErr, Decoder};

use super::{Flaw, Front, Telegram, Value, obis};

const START: &[u8] = b"\x1b\x1b\x1b\x1b\x01\x01\x01\x01";

/// The codes of DLMS.
const UNITS: [(u8, &str); 9] = [
    (27, "W"),
    (28, "VA"),
    (29, "var"),
    (30, "Wh"),
    (31, "VAh"),
    (32, "varh"),
    (33, "A"),
    (35, "V"),
    (44, "Hz"),
];

/// A line feed is a common byte in SML, so the start may be all that a line has of a frame.
pub fn recognises(line: &[u8]) -> bool {
    line.windows(START.len()).any(|window| window == START)
}

pub fn front(bytes: &[u8]) -> Front {
    let may_start = |at: &usize| bytes[*at..].iter().zip(START).all(|(byte, start)| byte == start);
    if let noise @ 1.. = (0..bytes.len()).find(may_start).unwrap_or(bytes.len()) {
        return Front::Noise(noise);
    }
    // It is never given noise, which it counts in 16 bits with no check.
    let mut decoder = Decoder::<Vec<u8>>::new();
    for (length, &byte) in (1..).zip(bytes) {
        match decoder.push_byte(byte) {
            Ok(None) => {}
            Ok(Some(file)) => return Front::Frame(length, read(file)),
            Err(DecodeErr::InvalidMessage { .. }) => return Front::Frame(1, Err(Flaw::Checksum)),
            Err(_) => return Front::Frame(1, Err(Flaw::Cut)),
        }
    }
    Front::Unfinished
}

fn read(file: &[u8]) -> Result<Telegram, Flaw> {
    // The parser adds two to a list's length, and these are the only lengths that overflow.
    if file.windows(7).any(|window| matches!(window, [0x8f, 0x8f, 0x8f, 0x8f, 0x8f, 0x8f, 0x0e | 0x0f])) {
        return Err(Flaw::Malformed);
    }
    let mut telegram = Telegram { sender: "SML meter".into(), ..Telegram::default() };
    for event in Parser::new(file) {
        match event {
            Ok(ParseEvent::ListEntry(entry)) => telegram.values.extend(value(&entry)),
            Ok(ParseEvent::MessageStart(start)) => {
                if let MessageBody::GetListResponse(list) = start.message_body
                    && let Some(maker) =
                        list.server_id.get(2..5).filter(|maker| maker.iter().all(u8::is_ascii_uppercase))
                {
                    telegram.sender = format!("SML meter by {}", maker.escape_ascii());
                }
            }
            Ok(ParseEvent::GetListResponseEnd(_)) => {}
            // The frame's checksum vouches for what came before. The parser would repeat its error without end.
            Err(error) => {
                telegram.bad_fields.push(format!("the rest of a telegram is not understood: {error}"));
                break;
            }
        }
    }
    obis::settle_power(&mut telegram.values);
    Ok(telegram)
}

fn value(entry: &ListEntry<'_>) -> Option<Value> {
    use common::Value::{I8, I16, I32, I64, U8, U16, U32, U64};
    let (channel, kind) = obis::channel(*entry.obj_name.first_chunk()?)?;
    // Any other sixth number is a past billing period.
    entry.obj_name.get(5).filter(|period| matches!(period, 0 | 255))?;
    let whole: i128 = match entry.value {
        I8(value) => value.into(),
        I16(value) => value.into(),
        I32(value) => value.into(),
        I64(value) => value.into(),
        U8(value) => value.into(),
        U16(value) => value.into(),
        U32(value) => value.into(),
        U64(value) => value.into(),
        _ => return None,
    };
    // As text it is rounded once, to the number that the display shows.
    let value = format!("{whole}e{}", entry.scaler.unwrap_or(0)).parse().ok()?;
    let unit = UNITS.iter().find(|(code, _)| Some(*code) == entry.unit).map_or("", |(_, unit)| unit);
    Some(Value { channel, unit: unit.into(), kind, tariff: None, value, taken: None })
}

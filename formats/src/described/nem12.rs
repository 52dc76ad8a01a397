//! NEM12, the Australian market's file of interval data.
//!
//! A 200 record names a series and each 300 record has one day of it. The 400 records after a day of
//! variable quality say which of its values were measured, estimated or never had.

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use wattmesh_protocol::{DAY, Flags, HOUR, MINUTE, Millis, SECOND, timestamp};

use super::{Out, SelfDescribing};
use crate::cells::{Cells, Splitter};
use crate::lines::Line;
use crate::text::{self, quoted};
use crate::time::{Time, TimeParser};
use crate::{Decimal, heading, names, number};

const MARKET_TIME: Millis = 10 * HOUR;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Nem12 {
    stream: Option<Stream>,
    /// The offset from UTC, where it is not the market's.
    offset: Option<Millis>,
    midnight: Millis,
    /// The day's values that wait for their quality.
    waiting: Vec<Option<f64>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Stream {
    meter: String,
    channel: String,
    unit: String,
    interval: Millis,
}

fn whole(cell: &[u8]) -> Option<usize> {
    number::whole(cell).map(|number| number as usize)
}

/// A spreadsheet may have saved the file with another separator.
fn with_cells<T>(line: &[u8], look: impl FnOnce(Cells<'_>) -> T) -> T {
    let separator = line.iter().copied().find(|byte| b",;\t".contains(byte)).unwrap_or(b',');
    look(Splitter::default().split_rare(Line::new(line), separator))
}

impl Stream {
    fn of(cells: Cells<'_>) -> Result<Stream, String> {
        let minutes = whole(cells.get(8)).filter(|&minutes| minutes > 0 && 1440 % minutes == 0);
        let minutes =
            minutes.ok_or_else(|| format!("{} is not the length of an interval", quoted(cells.get(8))))?;
        let (meter, channel, unit) =
            (text::name(cells.get(1)), text::name(cells.get(4)), text::name(cells.get(7)));
        Ok(Stream { meter, channel, unit: names::symbol(&unit).into(), interval: minutes as Millis * MINUTE })
    }

    fn intervals(&self) -> usize {
        (DAY / self.interval) as usize
    }
}

impl Nem12 {
    fn record(&mut self, cells: Cells<'_>, out: &mut Out<'_, '_>) -> Result<(), String> {
        if cells.get(0) == b"400" {
            return self.quality(cells, out);
        }
        self.flush(out);
        match cells.get(0) {
            b"200" => {
                self.stream = None;
                self.stream = Some(Stream::of(cells)?);
            }
            b"300" => self.day(cells, out)?,
            b"100" | b"900" => self.stream = None,
            b"500" => {}
            other => return Err(format!("{} is not a NEM12 record", quoted(other))),
        }
        Ok(())
    }

    fn day(&mut self, cells: Cells<'_>, out: &mut Out<'_, '_>) -> Result<(), String> {
        let count = self.stream.as_ref().ok_or("no 200 record says what this day is of")?.intervals();
        let Ok(Time::Wall(date)) = TimeParser::default().parse(cells.get(1), None, &mut None) else {
            return Err(format!("{} is not a date", quoted(cells.get(1))));
        };
        let is_quality = |cell: &[u8]| matches!(cell, [b'A' | b'E' | b'F' | b'N' | b'S' | b'V', rest @ ..] if rest.iter().all(u8::is_ascii_digit));
        let found = cells.iter().skip(2).take_while(|cell| !is_quality(cell)).count();
        if found != count {
            return Err(format!("expected {count} values before the quality and found {found}"));
        }
        self.offset = out.hints().timezone.as_ref().and_then(|zone| steady_offset(&zone.0, date));
        self.midnight = date - self.offset.unwrap_or(MARKET_TIME);
        for cell in cells.iter().skip(2).take(count) {
            let value = number::parse(cell, Decimal::Point).or_else(|| number::parse(cell, Decimal::Comma));
            if value.is_none() && !number::is_missing(cell) {
                out.bad(format!("{} is not a number", quoted(cell)));
            }
            self.waiting.push(value);
        }
        match cells.get(2 + count) {
            [b'V', ..] => {}
            quality => self.give(count, quality, out),
        }
        Ok(())
    }

    fn quality(&mut self, cells: Cells<'_>, out: &mut Out<'_, '_>) -> Result<(), String> {
        // A day of one quality may have these too, for their reason codes.
        if self.waiting.is_empty() {
            return Ok(());
        }
        let range = whole(cells.get(1)).zip(whole(cells.get(2)));
        let range = range.filter(|&(first, last)| 1 <= first && first <= last && last <= self.waiting.len());
        let (first, last) = range.ok_or("its intervals are not within the day")?;
        self.give(first - 1, b"V", out);
        self.give(last, cells.get(3), out);
        Ok(())
    }

    /// Gives the values that still wait among the first `count`. Null data is written as 0, and is missing.
    fn give(&mut self, count: usize, quality: &[u8], out: &mut Out<'_, '_>) {
        let Some(Stream { meter, channel, unit, interval }) = &self.stream else { return };
        let flags = if quality.starts_with(b"A") { Flags::empty() } else { Flags::ESTIMATED };
        for (index, value) in self.waiting[..count].iter_mut().enumerate() {
            if let Some(value) = value.take().filter(|_| !quality.starts_with(b"N"))
                && let Some(series) = out.series(Some(meter), channel, unit, names::kind("", unit))
            {
                out.push(series, Some(self.midnight + index as Millis * interval), value, flags);
            }
        }
    }
}

/// Every day has 24 hours, so a zone whose clocks change cannot be the file's.
fn steady_offset(zone: &TimeZone, date: Millis) -> Option<Millis> {
    let offset = Millis::from(zone.to_offset(timestamp(date)).seconds()) * SECOND;
    zone.following(timestamp(date)).next().is_none().then_some(offset).filter(|&offset| offset != MARKET_TIME)
}

impl SelfDescribing for Nem12 {
    const IS_LINES: bool = true;

    /// Some retailers leave out the 100 record.
    fn recognises(line: &[u8]) -> bool {
        with_cells(line, |cells| match cells.get(0) {
            b"100" => cells.get(1).eq_ignore_ascii_case(b"NEM12"),
            b"200" => Stream::of(cells)
                .is_ok_and(|stream| stream.channel.len() == 2 && names::is_unit(&stream.unit)),
            _ => false,
        })
    }

    fn take(&mut self, line: &[u8], _: bool, out: &mut Out<'_, '_>) -> Result<usize, String> {
        if !heading::is_blank(line) && !heading::is_comment(line) {
            with_cells(line, |cells| self.record(cells, out)).unwrap_or_else(|cause| out.bad(cause));
        }
        Ok(line.len())
    }

    /// A value whose quality never came is not known to be measured.
    fn flush(&mut self, out: &mut Out<'_, '_>) {
        self.give(self.waiting.len(), b"V", out);
        self.waiting.clear();
    }

    fn describe(&self) -> String {
        let zone = match self.offset {
            Some(_) => "the given timezone",
            None => "market time (+10:00 all year)",
        };
        format!("NEM12, each interval timed by its start, in {zone}")
    }
}

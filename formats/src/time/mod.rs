//! Times as people and programs write them.

mod calendar;
pub mod range;
mod zone;

use wattmesh_protocol::{DAY, Millis, SECOND};
pub use zone::{Local, Offsets, RepeatedHour};

use self::calendar::{Date, Scanner};
use crate::error::{Fault, Question};
use crate::text::quoted;
use crate::{DateOrder, Decimal, number};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Time {
    Instant(Millis),
    /// What a clock on the wall showed, counted as if it were UTC.
    Wall(Millis),
}

/// Remembers the last date, which most lines repeat.
#[derive(Debug, Default)]
pub struct TimeParser {
    date_text: Vec<u8>,
    midnight: Millis,
}

impl TimeParser {
    /// Reads `cell`, with the time of day from `clock` if that is a column of its own.
    /// The first date that can be read in only one order sets `order`.
    #[inline(always)]
    pub fn parse(
        &mut self,
        cell: &[u8],
        clock: Option<&[u8]>,
        order: &mut Option<DateOrder>,
    ) -> Result<Time, Fault> {
        match unix(cell) {
            Some(time) => Ok(Time::Instant(time)),
            None => self.parse_calendar(cell.trim_ascii(), clock, order),
        }
    }

    fn parse_calendar(
        &mut self,
        cell: &[u8],
        clock: Option<&[u8]>,
        order: &mut Option<DateOrder>,
    ) -> Result<Time, Fault> {
        let known = cell.strip_prefix(&self.date_text[..]).filter(|_| !self.date_text.is_empty());
        let rest = match known.filter(|rest| !rest.first().is_some_and(u8::is_ascii_digit)) {
            Some(rest) => rest,
            None => self.learn_date(cell, order)?,
        };
        // A spreadsheet gives a date the time 00:00.
        let clock = clock.filter(|_| rest.is_empty() || Scanner(rest).after_date(0) == Some(Time::Wall(0)));
        let time = match clock {
            Some(clock) => any_clock(clock, self.midnight),
            None => Scanner(rest).after_date(self.midnight),
        };
        time.ok_or_else(|| not_a_time(clock.unwrap_or(cell)))
    }

    /// Returns what follows the date.
    fn learn_date<'a>(&mut self, cell: &'a [u8], order: &mut Option<DateOrder>) -> Result<&'a [u8], Fault> {
        let mut scanner = Scanner(cell);
        let day = match (scanner.date().ok_or_else(|| not_a_time(cell))?, *order) {
            (Date::Plain(day), _)
            | (Date::Numbered { dmy: Some(day), .. }, Some(DateOrder::Dmy))
            | (Date::Numbered { mdy: Some(day), .. }, Some(DateOrder::Mdy)) => day,
            (Date::Numbered { dmy: Some(dmy), mdy: Some(mdy) }, None) if dmy == mdy => dmy,
            (Date::Numbered { dmy: Some(_), mdy: Some(_) }, None) => {
                let cause = "may have the day or the month first; set date_order to dmy or mdy";
                return Err(Fault::Ask(
                    Question::DateOrder { suggested: order_suggested(cell) },
                    format!("{} {cause}", quoted(cell)),
                ));
            }
            (Date::Numbered { dmy, mdy }, None) => {
                *order = order_shown(cell);
                order.and(dmy.or(mdy)).ok_or_else(|| not_a_time(cell))?
            }
            (Date::Numbered { .. }, Some(_)) => {
                return Err(Fault::Bad(format!(
                    "{} does not fit the date_order of the other lines",
                    quoted(cell)
                )));
            }
        };
        self.midnight = day * DAY;
        self.date_text.clear();
        // With nothing between a date and its clock, the start of the next cell proves nothing.
        if !scanner.0.first().is_some_and(u8::is_ascii_digit) {
            self.date_text.extend_from_slice(&cell[..cell.len() - scanner.0.len()]);
        }
        Ok(scanner.0)
    }
}

#[cold]
pub fn not_a_time(cell: &[u8]) -> Fault {
    Fault::Bad(if cell.is_empty() {
        "the time is missing".into()
    } else {
        format!("{} is not a time", quoted(cell))
    })
}

/// The date in a cell that is a calendar time, and the time of day that follows it.
fn calendar(cell: &[u8]) -> Option<(Date, Option<Millis>)> {
    let mut scanner = Scanner(cell.trim_ascii());
    let date = scanner.date()?;
    let has_clock = !scanner.0.is_empty();
    let (Time::Wall(time) | Time::Instant(time)) = scanner.after_date(0)?;
    Some((date, has_clock.then_some(time)))
}

/// The order of day and month, if the cell can be read in only one.
pub fn order_shown(cell: &[u8]) -> Option<DateOrder> {
    match Scanner(cell.trim_ascii()).date().filter(|_| is_time(cell))? {
        Date::Numbered { dmy: Some(_), mdy: None } => Some(DateOrder::Dmy),
        Date::Numbered { dmy: None, mdy: Some(_) } => Some(DateOrder::Mdy),
        _ => None,
    }
}

/// Nobody writes the month first between full stops.
fn order_suggested(cell: &[u8]) -> Option<DateOrder> {
    (cell.iter().find(|byte| b"./-".contains(byte)) == Some(&b'.')).then_some(DateOrder::Dmy)
}

pub fn is_time(cell: &[u8]) -> bool {
    unix(cell).is_some()
        || calendar(cell).is_some()
        || cell.len() > 12 && range::sure_start(cell).and_then(calendar).is_some()
}

pub fn is_date_alone(cell: &[u8]) -> bool {
    calendar(cell).is_some_and(|(_, clock)| clock.is_none())
}

/// A date, alone or at the midnight that starts it.
pub fn is_day(cell: &[u8]) -> bool {
    calendar(cell).is_some_and(|(_, clock)| clock.unwrap_or(0) == 0) && range::sure_start(cell).is_none()
}

#[inline(always)]
fn any_clock(cell: &[u8], midnight: Millis) -> Option<Time> {
    Scanner(cell.trim_ascii()).clock(midnight).or_else(|| Scanner(cell.trim_ascii()).worded_clock(midnight))
}

/// A time of day that states no offset, from a bare hour on.
pub fn clock(cell: &[u8]) -> Option<Millis> {
    match any_clock(cell, 0)? {
        Time::Wall(time) => Some(time),
        Time::Instant(_) => None,
    }
}

/// A time of day, or an interval of two, that cannot be anything else.
pub fn is_clock(cell: &[u8]) -> bool {
    let start = range::sure_start(cell).unwrap_or(cell);
    start.contains(&b':') && any_clock(start, 0).is_some()
}

/// Days since 1970 for a spreadsheet's day number of the years 1982 to 2063.
pub fn day_number(cell: &[u8]) -> Option<f64> {
    let number =
        [Decimal::Point, Decimal::Comma].into_iter().filter_map(|mark| number::plain(cell, mark)).next()?;
    (30_000.0..60_000.0).contains(&number).then_some(number - 25_569.0)
}

/// Unix time, whose unit shows in its number of digits. Fewer than nine are more likely a row number
/// or a spreadsheet's day number than a time before 1973; fourteen, or twelve from 19 or 20, are a date.
#[inline(always)]
pub fn unix(cell: &[u8]) -> Option<Millis> {
    let (head, tail) = cell.split_first_chunk()?;
    let mut whole = number::eight_digits(*head)?;
    let mut digits = 8;
    for byte in tail.iter().take(11).take_while(|byte| byte.is_ascii_digit()) {
        whole = whole * 10 + u64::from(byte - b'0');
        digits += 1;
    }
    let mut scanner = Scanner(&cell[digits..]);
    let fraction =
        if scanner.0.is_empty() { 0 } else { scanner.fraction().filter(|_| scanner.0.is_empty())? };
    match digits {
        9..=11 => Some(whole as Millis * SECOND + fraction),
        12 if matches!(head, [b'1', b'9', ..] | [b'2', b'0', ..]) => None,
        12 | 13 => Some(whole as Millis),
        15 | 16 => Some((whole / 1_000) as Millis),
        18 | 19 => Some((whole / 1_000_000) as Millis),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Option<Time> {
        TimeParser::default().parse(text.as_bytes(), None, &mut None).ok()
    }

    fn utc(text: &str) -> Millis {
        text.parse::<jiff::Timestamp>().unwrap().as_millisecond()
    }

    #[test]
    fn every_spelling_of_an_instant_agrees() {
        for text in [
            "1453750200.25",
            "1453750200250",
            "1453750200250000",
            "1453750200250999999",
            "2016-01-25T19:30:00.25Z",
            "2016-01-25t19:30:00,250999z",
            "2016-01-25 19:30:00.250 UTC",
            "2016-01-26T01:00:00.250+05:30",
            "2016-01-25 14:30:00.250 -0500",
            "2016-01-25 20:30:00.250+01",
            "2016-01-25T20:30:00.250+01:00[Europe/Berlin]",
            "Mon, 25 Jan 2016 19:30:00.250 GMT",
            "20160125T193000.250Z",
            "25.01.2016 20:30:00.250 MEZ",
            "1/25/2016 2:30:00.250 PM EST",
        ] {
            assert_eq!(parse(text), Some(Time::Instant(utc("2016-01-25T19:30:00.250Z"))), "{text}");
        }
    }

    #[test]
    fn every_spelling_of_a_wall_time_agrees() {
        for text in [
            "2016-01-25",
            "2016/1/25 0:00",
            "2016-01-24 24:00",
            "25.01.2016, 00:00:00",
            "25-01-16 00:00",
            "1/25/2016 12:00 AM",
            "25 January 2016",
            "25-JAN-16 12:00:00am",
            "Jan 25, 2016 12 AM",
            "Mo., 25. Januar 2016 um 00:00 Uhr",
            "lundi 25 janv. 2016 à 0h00",
            "25 de enero de 2016",
            "2016-01-25\u{a0}00:00",
            "25 gen 2016 - 00.00",
            "January 25th, 2016 at 12:00 AM",
            "25JAN2016:00:00:00",
            "2016-01-25 kl. 00:00",
            "20160125",
            "201601250000",
            "20160125000000",
        ] {
            assert_eq!(parse(text), Some(Time::Wall(utc("2016-01-25T00:00Z"))), "{text}");
        }
        assert_eq!(parse("1/25/2016 12:30 PM"), Some(Time::Wall(utc("2016-01-25T12:30Z"))));
    }

    #[test]
    fn what_is_no_time_is_refused() {
        for text in
            ["", "42394.5", "2015-02-29", "13/13/2016", "2016-01-25 24:01", "2016-01-25 1:00 IST", "1.2.3"]
        {
            assert_eq!(parse(text), None, "{text}");
        }
    }

    #[test]
    fn march_is_no_french_tuesday() {
        assert_eq!(parse("Mar 5, 16 10:00"), Some(Time::Wall(utc("2016-03-05T10:00Z"))));
    }
}

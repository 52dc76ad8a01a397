//! The grammar of dates and of times of day.

use jiff::civil;
use wattmesh_protocol::{HOUR, MINUTE, Millis, SECOND};

use super::Time;
use crate::vocabulary::{MONTHS, WEEKDAYS, ZONES};
use crate::{names, text};

/// Days since 1970.
#[derive(Clone, Copy)]
pub enum Date {
    Plain(i64),
    /// Two numbers and a year: the date in each order, where it exists.
    Numbered {
        dmy: Option<i64>,
        mdy: Option<i64>,
    },
}

fn days(year: i64, month: i64, day: i64) -> Option<i64> {
    let date = civil::Date::new(year as i16, month as i8, day as i8).ok()?;
    Some(date.duration_since(civil::date(1970, 1, 1)).as_hours() / 24)
}

/// What is left of a cell.
pub struct Scanner<'a>(pub &'a [u8]);

impl<'a> Scanner<'a> {
    #[inline(always)]
    fn eat(&mut self, any_of: &[u8]) -> bool {
        let found = self.0.first().is_some_and(|first| any_of.iter().any(|byte| byte == first));
        if found {
            self.0 = &self.0[1..];
        }
        found
    }

    #[inline(always)]
    fn skip(&mut self, any_of: &[u8]) {
        while self.eat(any_of) {}
    }

    fn eat_word(&mut self, word: &str) -> bool {
        let split = self.0.split_at_checked(word.len());
        let rest = split.filter(|(start, _)| start.eq_ignore_ascii_case(word.as_bytes()));
        rest.map(|(_, rest)| self.0 = rest).is_some()
    }

    fn digits_ahead(&self) -> usize {
        self.0.iter().take_while(|byte| byte.is_ascii_digit()).count()
    }

    #[inline(always)]
    fn digit(&mut self) -> Option<i64> {
        let (first, rest) = self.0.split_first().filter(|(first, _)| first.is_ascii_digit())?;
        self.0 = rest;
        Some(i64::from(first - b'0'))
    }

    #[inline(always)]
    fn two_digits(&mut self) -> Option<i64> {
        Some(self.digit()? * 10 + self.digit()?)
    }

    #[inline(always)]
    fn one_or_two_digits(&mut self) -> Option<i64> {
        let first = self.digit()?;
        Some(self.digit().map_or(first, |second| first * 10 + second))
    }

    fn year(&mut self) -> Option<i64> {
        let first = self.two_digits()?;
        if self.digits_ahead() == 0 {
            return Some(first + if first < 70 { 2000 } else { 1900 });
        }
        Some(first * 100 + self.two_digits()?)
    }

    /// The word that comes next, as the vocabulary spells it, and what follows it.
    fn word(&self) -> (String, &'a [u8]) {
        let length = self.0.iter().take_while(|byte| byte.is_ascii_alphabetic() || !byte.is_ascii()).count();
        (names::plain(&text::decode(&self.0[..length])), &self.0[length..])
    }

    /// From 1.
    fn month(&mut self) -> Option<i64> {
        if self.digits_ahead() > 0 {
            return None;
        }
        let (word, rest) = self.word();
        let fits = |(names, _): &(&&[&str], i64)| {
            word.len() >= 3 && names.iter().any(|name| name.starts_with(&word))
        };
        // `mar` is March, though a Finnish November starts with it too.
        let (_, month) = MONTHS.iter().zip(1..).find(fits).filter(|_| word != "jui")?;
        self.0 = rest;
        Some(month)
    }

    fn skip_any_word(&mut self, words: &[&str]) {
        if !self.0.first().is_none_or(u8::is_ascii_digit) {
            words.iter().any(|word| self.eat_word(word));
        }
    }

    /// What stands between two parts of a date.
    fn gap(&mut self) -> Option<()> {
        let found = self.eat(b"-/., ");
        self.skip(b" ,");
        self.skip_any_word(&["de ", "of "]);
        found.then_some(())
    }

    pub fn date(&mut self) -> Option<Date> {
        if self.digits_ahead() == 0 {
            let (word, rest) = self.word();
            let mut after = Scanner(rest);
            // A day of the week may start as a month does.
            if word.len() >= 2
                && WEEKDAYS.iter().any(|name| name.starts_with(&word))
                && let Some(date) = after.gap().and_then(|()| after.bare_date())
                // In `Mar 5, 16 10:00`, what passed for a year is the hour.
                && !(word == "mar" && after.0.starts_with(b":"))
            {
                self.0 = after.0;
                return Some(date);
            }
        }
        self.bare_date()
    }

    fn day_of_month(&mut self) -> Option<i64> {
        let day = self.one_or_two_digits()?;
        self.skip_any_word(&["st", "nd", "rd", "th", "er"]);
        Some(day)
    }

    fn bare_date(&mut self) -> Option<Date> {
        let (year, month, day) = match self.digits_ahead() {
            0 => {
                let month = self.month()?;
                let day = self.gap().and_then(|()| self.day_of_month())?;
                (self.gap().and_then(|()| self.year())?, month, day)
            }
            1 | 2 => {
                let first = self.day_of_month()?;
                let (gap, named) = (self.gap(), self.month());
                let second = named.or_else(|| gap.and_then(|()| self.one_or_two_digits()))?;
                let year = self.gap().or(named.map(drop)).and_then(|()| self.year())?;
                if named.is_none() {
                    let (dmy, mdy) = (days(year, second, first), days(year, first, second));
                    return dmy.or(mdy).map(|_| Date::Numbered { dmy, mdy });
                }
                (year, second, first)
            }
            4 => {
                let year = self.year()?;
                self.gap()?;
                let month = self.month().or_else(|| self.one_or_two_digits())?;
                (year, month, self.gap().and_then(|()| self.one_or_two_digits())?)
            }
            8 | 12 | 14 if matches!(self.0, [b'1', b'9', ..] | [b'2', b'0', ..]) => {
                let date = days(self.year()?, self.two_digits()?, self.two_digits()?);
                return date.map(Date::Plain);
            }
            _ => return None,
        };
        days(year, month, day).filter(|_| self.digits_ahead() == 0).map(Date::Plain)
    }

    /// The milliseconds after a decimal mark. Finer digits are dropped.
    #[inline]
    pub fn fraction(&mut self) -> Option<Millis> {
        let first = self.eat(b".,").then(|| self.digit())??;
        let millis = first * 100 + self.digit().unwrap_or(0) * 10 + self.digit().unwrap_or(0);
        while self.digit().is_some() {}
        Some(millis)
    }

    /// All that follows a date.
    #[inline(always)]
    pub fn after_date(mut self, midnight: Millis) -> Option<Time> {
        if self.0.is_empty() {
            return Some(Time::Wall(midnight));
        }
        self.skip(b" Tt,_");
        Scanner(self.0).clock(midnight).or_else(|| self.worded_clock(midnight))
    }

    /// A time of day with words around it, or an `h` within: `kl. 8:30`, `8h30`.
    #[cold]
    pub fn worded_clock(mut self, midnight: Millis) -> Option<Time> {
        self.skip_any_word(&[
            "\u{a0}", "\u{202f}", "- ", ":", "at ", "um ", "om ", "à ", "a las ", "ore ", "kl. ", "kl ",
            "klo ",
        ]);
        let text = text::decode(self.0).to_lowercase();
        let bare = [" uhr", " uur", "h"].iter().find_map(|word| text.strip_suffix(word)).unwrap_or(&text);
        Scanner(bare.trim_end().replacen('h', ":", 1).as_bytes()).clock(midnight)
    }

    /// A time of day with its offset, if any, and nothing after it.
    #[inline(always)]
    pub fn clock(mut self, midnight: Millis) -> Option<Time> {
        let hour = self.one_or_two_digits()?;
        let (mut minute, mut second, mut fraction) = (0, 0, 0);
        if self.eat(b":.") || self.digits_ahead() > 0 {
            minute = self.two_digits()?;
            if self.eat(b":.") || self.digits_ahead() > 0 {
                second = self.two_digits()?;
                fraction = self.fraction().unwrap_or(0);
            }
        }
        let (hour, offset) = match self.0 {
            [] => (hour, None),
            [b'Z'] => (hour, Some(0)),
            _ => self.suffixes(hour)?,
        };
        // A leap second stays within its minute.
        let time = hour * HOUR + minute * MINUTE + second.min(59) * SECOND + fraction;
        (minute < 60 && second <= 60 && time <= 24 * HOUR).then(|| match offset {
            Some(offset) => Time::Instant(midnight + time - offset),
            None => Time::Wall(midnight + time),
        })
    }

    /// The hour once AM or PM is applied, and the offset from UTC.
    fn suffixes(&mut self, mut hour: i64) -> Option<(i64, Option<Millis>)> {
        let mut offset = None;
        if !matches!(self.0, [b'+' | b'-', ..]) {
            while self.eat(b" ") || self.eat_word("\u{202f}") {}
            if let Some(half) =
                ["am", "pm", "a.m.", "p.m.", "a. m.", "p. m."].iter().position(|word| self.eat_word(word))
            {
                hour = (hour <= 12).then_some(hour % 12 + half as i64 % 2 * 12)?;
                self.skip(b" ");
            }
            offset = ZONES.iter().find(|(name, _)| self.eat_word(name)).map(|(_, minutes)| minutes * MINUTE);
        }
        let sign = if self.0.starts_with(b"-") { -1 } else { 1 };
        if self.eat(b"+-") {
            let hours = self.one_or_two_digits()?;
            let minutes = if self.eat(b":") || self.digits_ahead() > 0 { self.two_digits()? } else { 0 };
            offset = Some((hours <= 14 && minutes < 60).then_some(sign * (hours * HOUR + minutes * MINUTE))?);
        }
        let names_its_zone = offset.is_some() && matches!(self.0, [b'[', .., b']']);
        (self.0.is_empty() || names_its_zone).then_some((hour, offset))
    }
}

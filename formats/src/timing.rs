//! Lines whose time is not simply in a cell. None of this is on the way of other lines.

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{DAY, HOUR, MINUTE, Millis, SECOND, sort};

use crate::cells::Cells;
use crate::error::{Fault, Question};
use crate::layout::Layout;
use crate::record::{Recorder, Sink, check_shape, within_range};
use crate::slots::{self, Placing, Slots};
use crate::text::quoted;
use crate::time::{self, Local, Time, range};
use crate::{Hints, TimeMarks, number};

#[derive(Debug)]
pub enum Timing {
    /// The time or the clock is an interval: `00:00-00:15`.
    Intervals,
    /// Days since 1900, as a spreadsheet counts them.
    DayNumbers,
    /// `00:00` follows `23:45` under the same date.
    MidnightEndsDay,
    /// A column counts the intervals of the day.
    Numbered {
        column: usize,
        is_hour: bool,
    },
    Slots(Slots),
}

/// How a column counts the intervals of a day.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Numbering {
    From {
        first: i64,
        step: Millis,
    },
    /// It holds something else.
    None,
}

/// The numbers that have been seen in such a column.
#[derive(Clone, Debug, Default)]
pub struct Count {
    column: usize,
    is_hour: bool,
    range: Option<(i64, i64)>,
    date: Vec<u8>,
    dates: usize,
}

/// The last numbered interval, to notice that a short day's numbers skip the hour that it lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ShortDay {
    midnight: Millis,
    elapsed: Millis,
    skips_from: Option<Millis>,
}

impl Count {
    /// The numbering, once a day has shown it.
    pub fn add(&mut self, date: &[u8], cells: Cells<'_>, hints: &Hints) -> Option<Numbering> {
        let number = number::whole(cells.get(self.column))?;
        self.range =
            Some(self.range.map_or((number, number), |(low, high)| (low.min(number), high.max(number))));
        let is_new_date = self.date != date;
        if is_new_date {
            (self.date, self.dates) = (date.into(), self.dates + 1);
        }
        let is_hinted = hints.interval.is_some() || hints.time_marks.is_some();
        let found = self.conclude(hints).filter(|_| is_hinted || is_new_date && self.dates > 1);
        found.or((self.dates > 3).then_some(Numbering::None))
    }

    pub fn conclude(&self, hints: &Hints) -> Option<Numbering> {
        let ((low, high), is_hour) = (self.range?, self.is_hour);
        let counted = slots::step_for(high - low + 1).filter(|_| low <= 1);
        let step = hints.interval.map(|period| period.0).or(counted);
        let step = step.or((is_hour && hints.time_marks.is_some()).then_some(HOUR))?;
        let first = match hints.time_marks {
            Some(marks) => i64::from(marks == TimeMarks::End),
            None if low == 0 => 0,
            None => (high * step >= DAY || !is_hour && low == 1).then_some(1)?,
        };
        Some(Numbering::From { first, step })
    }
}

impl Timing {
    pub fn describe(&self, layout: &Layout, numbering: Option<Numbering>) -> String {
        match (self, numbering) {
            (Timing::Intervals, _) => ", the start of each interval".into(),
            (Timing::DayNumbers, _) => ", as a spreadsheet's day numbers".into(),
            (Timing::MidnightEndsDay, _) => ", where 00:00 ends the day".into(),
            (Timing::Numbered { column, .. }, Some(Numbering::From { first, step })) => format!(
                " and {:?}, which counts intervals of {} minutes from {first}, each timed by its start",
                layout.names[*column],
                step / MINUTE
            ),
            (Timing::Numbered { .. }, _) => String::new(),
            (Timing::Slots(slots), _) => format!(" and {}", slots.describe()),
        }
    }
}

impl Recorder {
    #[inline(never)]
    pub fn record_timed(
        &mut self,
        timing: &Timing,
        layout: &mut Layout,
        cells: Cells<'_>,
        line: u64,
        sink: &mut Sink<'_>,
    ) -> Result<(), Fault> {
        let (cell, clock) = (cells.get(layout.time), layout.clock.map(|index| cells.get(index)));
        if !matches!(timing, Timing::Slots(_)) {
            check_shape(layout, cells)?;
        }
        let time = match timing {
            Timing::Intervals => self.parse_time(range::start(cell), clock.map(range::start))?,
            Timing::DayNumbers => {
                let days = time::day_number(cell).ok_or_else(|| time::not_a_time(cell))?;
                let clock = clock.map(|clock| time::clock(clock).ok_or_else(|| time::not_a_time(clock)));
                Time::Wall((days * 86_400.0).round() as Millis * SECOND + clock.unwrap_or(Ok(0))?)
            }
            Timing::MidnightEndsDay => match self.parse_time(cell, clock)? {
                Time::Wall(wall) if wall % DAY == 0 => Time::Wall(wall + DAY),
                time => time,
            },
            &Timing::Numbered { column, is_hour } => self.numbered(layout, cells, column, is_hour)?,
            Timing::Slots(slots) => return self.record_day(slots, layout, cells, line, sink),
        };
        let local = self.place(time, layout.utc, cell)?;
        self.record_values(layout, cells, local, line, sink)
    }

    fn parse_time(&mut self, cell: &[u8], clock: Option<&[u8]>) -> Result<Time, Fault> {
        self.times.parse(cell, clock, &mut self.learnt.date_order)
    }

    fn first_instant(&mut self, wall: Millis, is_utc: bool) -> Millis {
        let (Local::Once(time) | Local::Twice { earlier: time, .. }) = self.local(wall, is_utc);
        time
    }

    /// The line's midnight on the wall and as an instant, and the length of its day.
    fn day(&mut self, layout: &Layout, cells: Cells<'_>) -> Result<(Time, Millis, Millis), Fault> {
        let cell = cells.get(layout.time);
        let date = match time::day_number(cell) {
            Some(days) => Time::Wall((days * DAY as f64) as Millis),
            None => self.parse_time(cell, None)?,
        };
        let (start, end) = match date {
            Time::Wall(wall) if wall % DAY != 0 => {
                return Err(Fault::Bad(format!("{} is not a day", quoted(cell))));
            }
            Time::Wall(wall) => {
                (self.first_instant(wall, layout.utc), self.first_instant(wall + DAY, layout.utc))
            }
            Time::Instant(time) => (time, time + DAY),
        };
        within_range(start - DAY, cell).and(within_range(end + 2 * DAY, cell))?;
        Ok((date, start, end - start))
    }

    fn numbered(
        &mut self,
        layout: &Layout,
        cells: Cells<'_>,
        column: usize,
        is_hour: bool,
    ) -> Result<Time, Fault> {
        let ((date, midnight, length), cell) = (self.day(layout, cells)?, cells.get(column));
        let name = &layout.names[column];
        let unfit = |cause: &str| Fault::Bad(format!("{name}: {} {cause}", quoted(cell)));
        let number = number::whole(cell).ok_or_else(|| unfit("is not the number of an interval"));
        let (first, step) = match self.learnt.numbering {
            Some(Numbering::From { first, step }) => (first, step),
            Some(Numbering::None) => return Ok(date),
            None => {
                let cause = "numbers the intervals of a day, but no whole day shows how; set interval to their \
                             length, and time_marks to start if they count from 0 or to end if from 1";
                let question = Question::Numbering(Box::new(Count { column, is_hour, ..Count::default() }));
                return Err(number.err().unwrap_or(Fault::Ask(question, format!("{name:?} {cause}"))));
            }
        };
        let mut elapsed = (number? - first).saturating_mul(step);
        if let (0, Time::Wall(wall), 0..DAY) = (first, date, elapsed)
            && step == HOUR
        {
            return Ok(Time::Wall(wall + elapsed));
        }
        if length < DAY {
            let short = &mut self.learnt.short_day;
            if short.midnight != midnight {
                *short = ShortDay { midnight, elapsed, skips_from: None };
            }
            if elapsed - short.elapsed == step + HOUR && elapsed <= 4 * HOUR {
                short.skips_from = Some(elapsed);
            }
            short.elapsed = elapsed;
            elapsed -= if short.skips_from.is_some_and(|from| elapsed >= from) { HOUR } else { 0 };
        }
        if !(0..length).contains(&elapsed) {
            return Err(unfit("is outside its day; if the clocks changed that day, set timezone"));
        }
        Ok(Time::Instant(midnight + elapsed))
    }

    fn record_day(
        &mut self,
        slots: &Slots,
        layout: &mut Layout,
        cells: Cells<'_>,
        line: u64,
        sink: &mut Sink<'_>,
    ) -> Result<(), Fault> {
        let (date, midnight, length) = self.day(layout, cells)?;
        let times: Vec<Millis> = match (slots.placing(cells, layout.names.len(), length)?, date) {
            (Placing::InTurn(count), _) => {
                (0..count as i64).map(|slot| midnight + slot * slots.step).collect()
            }
            (Placing::ByClock, Time::Instant(_)) => {
                slots.starts.iter().map(|start| midnight + start).collect()
            }
            (Placing::ByClock, Time::Wall(wall)) => {
                let instant = |(slot, &start): (usize, &Millis)| match self.local(wall + start, layout.utc) {
                    Local::Twice { later, .. } if slots.starts[..slot].contains(&start) => later,
                    Local::Once(time) | Local::Twice { earlier: time, .. } => time,
                };
                slots.starts.iter().enumerate().map(instant).collect()
            }
        };
        if self.learnt.decimal.is_none() && self.separator.is_some() {
            self.learn_decimal(layout.value_cells(cells))?;
        }
        // The hour that the clocks skip falls on the one after it. The real one goes first, and so counts.
        let mut order: Vec<usize> = (0..times.len()).collect();
        sort::by_key(&mut order, |&slot| (times[slot], std::cmp::Reverse(slot)));
        // Each interval is read as a line that has its values in the columns of the first.
        let mut spans = cells.spans.to_vec();
        spans.resize(spans.len().max(layout.names.len()), 0..0);
        for slot in order {
            for (_, columns) in &slots.quantities {
                spans[columns[0]] =
                    cells.spans.get(Slots::column(columns, slot)).cloned().unwrap_or_default();
            }
            self.record_values(
                layout,
                Cells { spans: &spans, ..cells },
                Local::Once(times[slot]),
                line,
                sink,
            )?;
        }
        Ok(())
    }
}

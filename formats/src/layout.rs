//! Which column holds what. Tables and JSON objects follow the same rules.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::cells::Cells;
use crate::error::Fault;
use crate::record::{KnownSeries, Learnt};
use crate::slots::Slots;
use crate::text::listed;
use crate::time::range;
use crate::timing::{Numbering, Timing};
use crate::vocabulary::{DATE, END_WORDS, HOUR_WORDS, PERIOD_WORDS, RECORD_WORDS, USE_WORDS};
use crate::{Hints, Name, names, number, time};

#[derive(Debug)]
pub struct Layout {
    pub names: Vec<String>,
    pub time: usize,
    /// The time of day, where `time` holds a date alone.
    pub clock: Option<usize>,
    pub timing: Option<Arc<Timing>>,
    /// How many cells a line has that needs no second look. With a `timing`, none does.
    pub plain_width: usize,
    /// The name of the time column says that its times are UTC.
    pub utc: bool,
    pub meter: Option<usize>,
    pub channel: Option<usize>,
    pub flags: Option<usize>,
    pub values: Vec<ValueColumn>,
}

#[derive(Debug)]
pub struct ValueColumn {
    pub index: usize,
    /// Stands for the column in saved state.
    pub id: u32,
    pub channel: String,
    pub unit: String,
    pub unit_column: Option<usize>,
    /// The one that a channel column or hint names.
    pub is_main: bool,
    /// Until a column is known to hold numbers, text in it is no error.
    pub is_numeric: bool,
    pub series: KnownSeries,
}

/// The columns that have no job yet.
struct Free<'a> {
    names: &'a [String],
    sample: Cells<'a>,
    columns: Vec<usize>,
}

impl Free<'_> {
    /// The column with the lowest rank.
    fn best(&self, rank: impl Fn(&str, &[u8]) -> Option<usize>) -> Option<usize> {
        let ranked = |&index: &usize| Some((rank(&self.names[index], self.sample.get(index))?, index));
        self.columns.iter().filter_map(ranked).min().map(|(_, index)| index)
    }

    fn first(&self, fits: impl Fn(&str, &[u8]) -> bool) -> Option<usize> {
        self.best(|name, cell| fits(name, cell).then_some(0))
    }

    fn take(&mut self, choose: impl FnOnce(&Self) -> Option<usize>) -> Option<usize> {
        let chosen = choose(self);
        self.columns.retain(|&index| Some(index) != chosen);
        chosen
    }

    fn take_hinted(&mut self, setting: &str, hint: &Option<Name>) -> Result<Option<usize>, Fault> {
        let Some(hint) = hint.as_deref() else { return Ok(None) };
        let numbered =
            || hint.parse::<usize>().ok()?.checked_sub(1).filter(|&index| index < self.names.len());
        let found = self.best(|name, _| names::rank(name, &[&names::plain(hint)])).or_else(numbered);
        let unknown = || Fault::Fatal(format!("{setting} {hint:?} is none of: {}", self.names.join(", ")));
        self.take(|_| found).map(Some).ok_or_else(unknown)
    }

    /// Of several times, the start of the interval, and else its end.
    fn by_preference(&self, fits: impl Fn(&str, &[u8]) -> bool) -> Option<usize> {
        self.best(|name, cell| {
            let faults = || {
                [
                    names::mentions(name, RECORD_WORDS),
                    names::mentions(name, END_WORDS),
                    !names::mentions_time(name),
                ]
            };
            fits(name, cell)
                .then(|| faults().into_iter().fold(0, |rank, fault| 2 * rank + usize::from(fault)))
        })
    }

    fn time(&self) -> Option<usize> {
        let has_date = || self.first(|_, cell| time::is_date_alone(cell)).is_some();
        let is_of_day =
            |cell: &[u8]| time::is_clock(cell) || time::clock(range::start(cell)).is_some() && has_date();
        self.best(|name, cell| {
            names::rank(name, names::TIME).filter(|_| time::is_time(cell) || !is_of_day(cell))
        })
        .or_else(|| {
            self.by_preference(|name, cell| {
                time::is_time(cell) && (names::mentions_time(name) || !number::is_number(cell))
            })
        })
        .or_else(|| {
            self.first(|name, cell| {
                names::mentions_time(name)
                    && time::day_number(cell).is_some()
                    && names::channel_and_unit(name).1.is_empty()
            })
        })
        .or_else(|| {
            self.first(|name, cell| {
                is_recent_time(cell)
                    && names::rank(name, names::METER).is_none()
                    && !names::is_identifier(name)
            })
        })
    }

    /// The column with the time of day, beside one with the date. An interval's start is preferred.
    fn clock(&self, date: &[u8]) -> Option<usize> {
        self.best(|name, cell| {
            let is_named = || names::mentions(name, HOUR_WORDS) && names::channel_and_unit(name).1.is_empty();
            let may_be_clock = || cell.len() > 2 && time::clock(range::start(cell)).is_some();
            let is_blank = || names::plain(name) == "time" && number::whole(cell).is_none();
            let is_end = names::mentions(name, END_WORDS);
            let fits = time::is_clock(cell) || may_be_clock() && is_named() || is_blank();
            (fits && !(is_end && !time::is_date_alone(date) && time::is_day(date)))
                .then_some(usize::from(is_end))
        })
    }

    fn numbered(&self) -> Option<usize> {
        self.best(|name, cell| {
            let rank = [HOUR_WORDS, PERIOD_WORDS].iter().position(|words| names::mentions(name, words))?;
            let is_plain = names::channel_and_unit(name).1.is_empty() && !names::mentions(name, USE_WORDS);
            number::whole(cell).filter(|&number| number <= 300 && is_plain).map(|_| rank)
        })
    }

    /// The time column, and what adds to it or says how to read it.
    fn timing(
        &mut self,
        hinted: Option<usize>,
        hints: &Hints,
    ) -> Result<(usize, Option<usize>, Option<Timing>), Fault> {
        let time = hinted.or_else(|| self.take(Free::time));
        let time = time.ok_or_else(|| Fault::Bad("no time found; set time_column".into()))?;
        let cell = self.sample.get(time);
        let is_day_number = time::day_number(cell).is_some();
        let is_whole_day = time::is_day(cell) || is_day_number && number::whole(cell).is_some();
        // Under any other name, a first line at midnight is followed by other times of day.
        let is_date = time::is_date_alone(cell) || is_whole_day && names::mentions(&self.names[time], DATE);
        if !is_date {
            let timing = range::sure_start(cell).map(|_| Timing::Intervals);
            return Ok((time, None, timing.or(is_day_number.then_some(Timing::DayNumbers))));
        }
        if hints.value_column.is_none()
            && let Some(slots) = Slots::find(self.names, &self.columns, hints)?
        {
            self.columns.retain(|index| slots.quantities.iter().all(|(_, columns)| !columns.contains(index)));
            return Ok((time, None, Some(Timing::Slots(slots))));
        }
        let clock = self.take(|free| free.clock(cell));
        if is_day_number || clock.is_some() {
            let timing =
                clock.and_then(|clock| range::sure_start(self.sample.get(clock))).map(|_| Timing::Intervals);
            return Ok((time, clock, is_day_number.then_some(Timing::DayNumbers).or(timing)));
        }
        if !time::is_date_alone(cell) {
            return Ok((time, None, None));
        }
        let is_finer = |name: &str, cell: &[u8]| {
            time::is_time(cell)
                && !time::is_date_alone(cell)
                && !number::is_number(cell)
                && !names::mentions(name, RECORD_WORDS)
        };
        if let Some(finer) = self.take(|free| free.by_preference(is_finer).filter(|_| hinted.is_none())) {
            return self.timing(Some(finer), hints);
        }
        let column = self.take(|free| free.numbered().filter(|_| free.columns.len() > 1));
        let is_hour = |column: usize| names::mentions(&self.names[column], HOUR_WORDS);
        Ok((time, None, column.map(|column| Timing::Numbered { column, is_hour: is_hour(column) })))
    }

    /// In `time,meter` or `time,register,volts`, such a column holds the readings and names nothing.
    fn naming(&self, list: &[&str], has_value: bool) -> Option<usize> {
        let may_name = |cell: &[u8]| has_value || self.columns.len() > 1 && number::evidence(cell).is_none();
        self.best(|name, cell| names::rank(name, list).filter(|_| may_name(cell)))
    }

    fn meter(&self, has_value: bool) -> Option<usize> {
        self.naming(names::METER, has_value)
            .or_else(|| self.first(|name, _| names::is_identifier(name)))
            .or_else(|| self.best(|name, cell| names::rank(name, names::PLACE).filter(|_| is_text(cell))))
            .or_else(|| self.first(|name, cell| self.columns.len() > 1 && is_code(name, cell)))
    }
}

/// No meter measures so many digits, unless its column says so.
fn is_code(name: &str, cell: &[u8]) -> bool {
    cell.len() >= 14
        && cell.iter().all(u8::is_ascii_digit)
        && !time::is_time(cell)
        && names::channel_and_unit(name).1.is_empty()
        && names::rank(name, names::VALUE).is_none()
}

fn is_text(cell: &[u8]) -> bool {
    !number::is_number(cell) && !number::is_missing(cell)
}

/// Without a name to go by, a number is taken for a time only in the years 2000 to 2049.
fn is_recent_time(cell: &[u8]) -> bool {
    time::unix(cell)
        .map_or_else(|| time::is_time(cell), |time| (946_684_800_000..2_524_608_000_000).contains(&time))
}

impl Layout {
    /// The layout of lines like `sample`. A column with no name is given one by its place.
    pub fn new(names: Option<Vec<String>>, sample: Cells<'_>, hints: &Hints) -> Result<Layout, Fault> {
        let names = names.unwrap_or_else(|| names_by_place(sample, hints));
        let mut free = Free { names: &names, sample, columns: (0..names.len()).collect() };
        let time = free.take_hinted("time_column", &hints.time_column)?;
        let meter = free.take_hinted("meter_column", &hints.meter_column)?;
        let value = free.take_hinted("value_column", &hints.value_column)?;
        let channel = free.take_hinted("channel_column", &hints.channel_column)?;

        let (time, clock, timing) = free.timing(time, hints)?;
        let slots = if let Some(Timing::Slots(slots)) = &timing { Some(slots) } else { None };
        let flags = free.take(|free| free.best(|name, _| names::rank(name, names::FLAGS)));
        let has_value = value.is_some()
            || slots.is_some()
            || free.best(|name, _| names::rank(name, names::VALUE)).is_some();
        let meter = meter.or_else(|| free.take(|free| free.meter(has_value)));
        let channel = channel.or_else(|| free.take(|free| free.naming(names::CHANNEL, has_value)));
        let units: Vec<usize> =
            std::iter::from_fn(|| free.take(|free| free.best(|name, _| names::rank(name, names::UNIT))))
                .collect();

        free.columns.retain(|&index| {
            let (name, cell) = (&names[index], sample.get(index));
            let is_another_time = time::is_clock(cell)
                || time::is_time(cell) && (names::mentions_time(name) || !number::is_number(cell));
            let is_another_id = meter.is_some() && names::rank(name, names::METER).is_some();
            !(is_another_time || is_another_id || is_code(name, cell) || names::is_never_a_value(name))
        });
        let (mut columns, mut value_names) = (value.map_or(free.columns, |value| vec![value]), names.clone());
        if let Some(slots) = slots {
            // The other numbers in a day's row are sums and counts.
            columns.retain(|&index| is_text(sample.get(index)));
            for (name, slots) in &slots.quantities {
                value_names[slots[0]].clone_from(name);
                columns.push(slots[0]);
            }
        }
        let mut values = value_columns(&columns, &units, &value_names, sample, hints);
        let is_slot =
            |index| slots.is_none_or(|slots| slots.quantities.iter().any(|(_, columns)| columns[0] == index));
        values.iter_mut().for_each(|column| column.is_numeric &= is_slot(column.index));
        let utc = [Some(time), clock].into_iter().flatten().any(|index| names::says_utc(&names[index]));
        let layout = Layout {
            plain_width: names.len(),
            names,
            time,
            clock,
            timing: None,
            utc,
            meter,
            channel,
            flags,
            values,
        };
        Ok(layout.timed(timing))
    }

    fn timed(self, timing: Option<Timing>) -> Layout {
        match timing {
            Some(timing) => Layout { timing: Some(Arc::new(timing)), plain_width: usize::MAX, ..self },
            None => self,
        }
    }

    /// With what a survey found, and what the lines before a restart showed.
    pub fn taught(mut self, Learnt { lessons, numeric_columns, .. }: &Learnt) -> Layout {
        let is_register =
            |column: &ValueColumn| Some(column.index) == lessons.channel_column && !column.is_numeric;
        if let Some(at) = self.values.iter().position(is_register).filter(|_| self.channel.is_none()) {
            self.channel = Some(self.values.remove(at).index);
        }
        self.values.iter_mut().for_each(|column| column.is_numeric |= numeric_columns.contains(&column.id));
        let ends_day = lessons.midnight_ends_day && self.timing.is_none();
        self.timed(ends_day.then_some(Timing::MidnightEndsDay))
    }

    /// Whether the line has a time where this layout expects one.
    pub fn has_time(&self, cells: Cells<'_>) -> bool {
        match self.timing.as_deref() {
            Some(Timing::DayNumbers | Timing::Slots(_))
                if time::day_number(cells.get(self.time)).is_some() =>
            {
                true
            }
            _ => time::is_time(cells.get(self.time)),
        }
    }

    /// Every cell of the line that may hold a value.
    pub fn value_cells<'a>(&self, cells: Cells<'a>) -> impl Iterator<Item = &'a [u8]> {
        let slots = match self.timing.as_deref() {
            Some(Timing::Slots(slots)) => &slots.quantities[..],
            _ => &[],
        };
        let later = slots.iter().flat_map(|(_, columns)| columns[1..].iter().copied());
        self.values.iter().map(|column| column.index).chain(later).map(move |index| cells.get(index))
    }

    /// Says what each column is taken for.
    pub fn describe(&self, meter: &str, numbering: Option<Numbering>) -> String {
        let name = |index: usize| format!("{:?}", self.names[index]);
        let mut parts =
            vec![self.meter.map_or(format!("meter {meter}"), |at| format!("meters from {}", name(at)))];
        parts.extend(self.channel.map(|at| format!("channels from {}", name(at))));
        let numeric = || self.values.iter().filter(|column| column.is_numeric);
        let values: Vec<String> = numeric()
            .map(|column| match (column.unit_column, column.unit.as_str()) {
                (Some(at), _) => format!("{} (unit from {})", column.channel, name(at)),
                (None, "") => format!("{} (no unit)", column.channel),
                (None, unit) => format!("{} ({unit})", column.channel),
            })
            .collect();
        parts.push(if values.is_empty() {
            "no values".into()
        } else {
            format!("values: {}", listed(values))
        });
        let clock = self.clock.map(|at| format!(" and {}", name(at))).unwrap_or_default();
        let timing = self.timing.as_ref().map(|timing| timing.describe(self, numbering)).unwrap_or_default();
        parts.push(format!("times from {}{clock}{timing}", name(self.time)));
        parts.join("; ")
    }
}

fn value_columns(
    columns: &[usize],
    units: &[usize],
    names: &[String],
    sample: Cells<'_>,
    hints: &Hints,
) -> Vec<ValueColumn> {
    let parent = |index: usize| names::parent_and_leaf(&names[index]).0;
    let mut counts = foldhash::HashMap::<&str, u64>::default();
    let count = |name| *counts.entry(name).and_modify(|count| *count += 1).or_default();
    let namesakes: Vec<u64> = names.iter().map(String::as_str).map(count).collect();
    let (mut values, mut taken) = (Vec::with_capacity(columns.len()), foldhash::HashSet::default());
    for &index in columns {
        let (mut channel, unit) = names::channel_and_unit(names[index].trim());
        if taken.contains(&(channel.clone(), unit.clone())) {
            channel = format!("{channel}_{}", index + 1);
        }
        let unit =
            number::with_unit(sample.get(index)).filter(|_| unit.is_empty()).map_or(unit, |(_, unit)| unit);
        taken.insert((channel.clone(), unit.clone()));
        let beside = units.iter().find(|&&unit| parent(unit) == parent(index));
        values.push(ValueColumn {
            index,
            id: xxh3_64_with_seed(names[index].as_bytes(), namesakes[index]) as u32,
            unit_column: beside.or_else(|| units.iter().find(|&&unit| parent(unit).is_empty())).copied(),
            is_main: false,
            is_numeric: !unit.is_empty() || channel == "value" || number::is_number(sample.get(index)),
            channel,
            unit,
            series: KnownSeries::default(),
        });
    }
    let only = |fits: &dyn Fn(&ValueColumn) -> bool| {
        let mut fitting = values.iter().filter(|column| fits(column));
        fitting.next().filter(|_| fitting.next().is_none()).map(|column| column.index)
    };
    let may_be_numeric = |column: &ValueColumn| column.is_numeric || !is_text(sample.get(column.index));
    let main =
        only(&|column| may_be_numeric(column) && names::rank(&names[column.index], names::VALUE).is_some())
            .or_else(|| only(&may_be_numeric))
            .or_else(|| {
                only(&|column| {
                    !units.is_empty()
                        && may_be_numeric(column)
                        && names::mentions(&names[column.index], USE_WORDS)
                })
            })
            .or_else(|| only(&|_| true));
    for column in &mut values {
        column.is_main = Some(column.index) == main;
        column.is_numeric |= column.is_main;
        if !column.is_main && (!column.unit.is_empty() || main.is_some()) {
            column.unit_column = None;
        }
        if let Some(channel) = hints.channel.as_deref().filter(|_| column.is_main) {
            column.channel = channel.into();
        }
        if let Some(unit) = hints.unit.as_deref().filter(|_| column.is_main || column.unit.is_empty()) {
            column.unit = unit.into();
        }
    }
    values
}

/// A header for a table that has none: `[meter,] [channel,] time, value…`, where text may also stand later.
fn names_by_place(sample: Cells<'_>, hints: &Hints) -> Vec<String> {
    let blank = vec![String::new(); sample.len()];
    let mut free = Free { names: &blank, sample, columns: (0..sample.len()).collect() };
    let time = free.take_hinted("", &hints.time_column).ok().flatten().or_else(|| free.take(Free::time));
    let meter = free.take_hinted("", &hints.meter_column).ok().flatten();
    let clock = free.take(|free| free.first(|_, cell| time::is_clock(cell)));
    let unit =
        free.take(|free| free.first(|_, cell| cell.len() > 1 && names::is_unit(&crate::text::decode(cell))));
    // Text after the values is as likely a remark as a name.
    let last_number = free.columns.iter().rfind(|&&index| number::is_number(sample.get(index))).copied();
    let is_early = |index: &usize| Some(*index) < last_number;
    let name = |free: &Free<'_>| free.first(|_, cell| is_text(cell)).filter(is_early);
    let numbered = |free: &Free<'_>| {
        let whole = free.first(|_, cell| !cell.is_empty() && cell.iter().all(u8::is_ascii_digit));
        whole.filter(|index| is_early(index) && Some(*index) < time)
    };
    let meter = meter.or_else(|| free.take(|free| numbered(free).into_iter().chain(name(free)).min()));
    let channel = free.take(name);

    let mut names = blank.clone();
    let date = if clock.is_some() { "date" } else { "time" };
    for (index, name) in
        [(time, date), (clock, "time"), (meter, "meter"), (channel, "channel"), (unit, "unit")]
    {
        index.into_iter().for_each(|index| names[index] = name.into());
    }
    for (count, &index) in free.columns.iter().filter(|&&index| !is_text(sample.get(index))).enumerate() {
        names[index] = if count == 0 { "value".into() } else { format!("value_{}", count + 1) };
    }
    names
}

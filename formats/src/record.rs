//! Turns the cells of one line into readings.

use std::collections::BTreeSet;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};
use wattmesh_protocol::{
    Catalog, Flags, MINUTE, Millis, Rows, Series, SeriesError, SeriesId, SeriesKind, TIME_RANGE,
};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::cells::Cells;
use crate::error::{BadLine, Fault, Question};
use crate::first_objects::FirstObjects;
use crate::layout::{Layout, ValueColumn};
use crate::number::{self, Evidence};
use crate::survey::Lessons;
use crate::text::{self, quoted};
use crate::time::{Local, Offsets, RepeatedHour, Time, TimeParser};
use crate::timing::{Numbering, ShortDay};
use crate::{DateOrder, Decimal, Hints, names};

/// Of numeric columns and of running totals, since JSON keys can be without number.
const MAX_NUMERIC_COLUMNS: usize = 1024;

/// Where readings go. One decoder must always be given the same catalog, whose numbers it remembers.
pub struct Sink<'a> {
    pub catalog: &'a mut Catalog,
    pub rows: &'a mut Rows,
    /// No line is begun once `rows` is this long.
    pub limit: usize,
    pub on_bad_line: &'a mut dyn FnMut(BadLine),
}

impl Sink<'_> {
    #[inline]
    pub fn is_full(&self) -> bool {
        self.rows.len() >= self.limit
    }
}

/// What earlier lines have shown about an input.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Learnt {
    pub date_order: Option<DateOrder>,
    pub decimal: Option<Decimal>,
    pub has_wall_times: bool,
    /// The first fraction might have been a group of thousands.
    pub is_decimal_assumed: bool,
    pub numbering: Option<Numbering>,
    pub short_day: ShortDay,
    pub lessons: Lessons,
    pub first_objects: FirstObjects,
    pub numeric_columns: BTreeSet<u32>,
    pub repeated_hour: RepeatedHour,
}

/// A column's series, by the cells that name them.
#[derive(Debug, Default)]
pub struct KnownSeries {
    ids: IndexMap<Box<[u8]>, SeriesId, foldhash::fast::RandomState>,
    last: usize,
    /// 1 while meters take turns and 0 while one goes on. Either way the next is found without hashing.
    stride: usize,
}

impl KnownSeries {
    #[inline(always)]
    pub fn get(&mut self, key: &[u8]) -> Option<SeriesId> {
        let guess = self.last + self.stride;
        if let Some((known, &id)) = self.ids.get_index(guess)
            && is_same(known, key)
        {
            self.last = guess;
            return Some(id);
        }
        let (index, _, &id) = self.ids.get_full(key)?;
        (self.stride, self.last) = (usize::from(index != self.last), index);
        Some(id)
    }
}

/// Spares short names the call to memcmp.
#[inline(always)]
fn is_same(a: &[u8], b: &[u8]) -> bool {
    match a.len() {
        length if length != b.len() => false,
        0 => true,
        length @ 1..4 => a[0] == b[0] && a[length / 2] == b[length / 2] && a[length - 1] == b[length - 1],
        _ => a == b,
    }
}

#[derive(Debug)]
pub struct Recorder {
    pub hints: Arc<Hints>,
    /// The meter where no column names one.
    pub meter: String,
    pub learnt: Learnt,
    /// `None` for JSON.
    pub separator: Option<u8>,
    /// A hash of whose message the line is, and when that was sent.
    pub sender: (u64, Option<Millis>),
    /// The first channels that were taken for running totals.
    pub counters: IndexSet<String>,
    pub times: TimeParser,
    offsets: Offsets,
    key: Vec<u8>,
}

impl Recorder {
    pub fn new(hints: Arc<Hints>, default_meter: &str, mut learnt: Learnt) -> Self {
        learnt.date_order = hints.date_order.or(learnt.date_order);
        learnt.decimal = hints.decimal.or(learnt.decimal);
        let meter = hints.meter.as_deref().unwrap_or(default_meter).into();
        let (sender, counters, times, offsets, key) = Default::default();
        Recorder { hints, meter, learnt, separator: None, sender, counters, times, offsets, key }
    }

    /// A bad value is reported here and costs only itself. After a fault, nothing of the line was taken.
    #[inline(always)]
    pub fn record(
        &mut self,
        layout: &mut Layout,
        cells: Cells<'_>,
        line: u64,
        sink: &mut Sink<'_>,
    ) -> Result<(), Fault> {
        if cells.len() != layout.plain_width || cells.stray_quote.is_some() {
            if let Some(timing) = layout.timing.clone() {
                return self.record_timed(&timing, layout, cells, line, sink);
            }
            check_shape(layout, cells)?;
        }
        let (cell, clock) = (cells.get(layout.time), layout.clock.map(|index| cells.get(index)));
        let time = self.times.parse(cell, clock, &mut self.learnt.date_order)?;
        let local = self.place(time, layout.utc, cell)?;
        self.record_values(layout, cells, local, line, sink)
    }

    #[inline(always)]
    pub fn record_values(
        &mut self,
        layout: &mut Layout,
        cells: Cells<'_>,
        local: Local,
        line: u64,
        sink: &mut Sink<'_>,
    ) -> Result<(), Fault> {
        if self.learnt.decimal.is_none() && self.separator.is_some() {
            self.learn_decimal(layout.values.iter().map(|column| cells.get(column.index)))?;
        }
        let decimal = self.decimal();
        // `map_or` is not inlined here.
        let flags =
            if let Some(index) = layout.flags { parse_flags(cells.get(index)) } else { Flags::empty() };
        let meter = layout.meter.map(|index| cells.get(index));
        let channel = layout.channel.map(|index| cells.get(index));
        for column in &mut layout.values {
            let unit = column.unit_column.map(|index| cells.get(index));
            let naming = Naming { meter, channel, unit };
            let time = match local {
                Local::Once(time) => time,
                // A missing value takes its turn too.
                Local::Twice { earlier, later } => {
                    let series = xxh3_64_with_seed(naming.key(&mut self.key), column.id.into());
                    self.choose(series, earlier, later)
                }
            };
            let cell = cells.get(column.index);
            match number::plain(cell, decimal) {
                Some(value) if column.is_numeric => {
                    self.give(column, naming, (time, value, flags), line, sink)
                }
                _ => {
                    let given = self.give_unusual(
                        column,
                        [layout.meter, layout.channel],
                        cells,
                        (time, flags),
                        line,
                        sink,
                    );
                    if let Err(cause) = given {
                        let cause = format!("{}: {cause}", layout.names[column.index]);
                        (sink.on_bad_line)(BadLine { line, cause });
                    }
                }
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub fn place(&mut self, time: Time, is_utc: bool, cell: &[u8]) -> Result<Local, Fault> {
        let local = match time {
            Time::Instant(time) => Local::Once(time),
            Time::Wall(wall) => self.local(wall, is_utc),
        };
        let (Local::Once(time) | Local::Twice { later: time, .. }) = local;
        within_range(time, cell)?;
        Ok(local)
    }

    /// One of the two instants of a time in the repeated hour.
    #[cold]
    pub fn choose(&mut self, series: u64, earlier: Millis, later: Millis) -> Millis {
        let (sender, sent) = self.sender;
        let (first, second) =
            if self.learnt.lessons.is_newest_first { (later, earlier) } else { (earlier, later) };
        let by_order = self.learnt.repeated_hour.choose(series ^ sender, first, second);
        // A message that was sent within minutes of one of them needs no others to go by.
        let is_prompt = |time: &Millis| sent.is_some_and(|sent| sent.abs_diff(*time) < 20 * MINUTE as u64);
        [earlier, later].into_iter().find(is_prompt).unwrap_or(by_order)
    }

    #[inline(always)]
    pub fn local(&mut self, wall: Millis, is_utc: bool) -> Local {
        self.learnt.has_wall_times = true;
        self.learnt.repeated_hour.forget_by(wall);
        match &self.hints.timezone {
            Some(zone) if !is_utc => self.offsets.resolve(&zone.0, wall),
            _ => Local::Once(wall),
        }
    }

    /// `1.234` is taken as a fraction, and so is `1,234` between semicolons. Elsewhere `1,234` needs proof.
    pub fn learn_decimal<'a>(&mut self, values: impl Iterator<Item = &'a [u8]>) -> Result<(), Fault> {
        let evidence = values.filter_map(|cell| Some((number::evidence(cell)?, cell)));
        self.learnt.decimal =
            match evidence.min_by_key(|(evidence, _)| matches!(evidence, Evidence::Suggests(_))) {
                Some((Evidence::Suggests(Decimal::Comma), cell)) if self.separator != Some(b';') => {
                    return Err(Fault::Ask(Question::Decimal, ambiguous_comma(cell)));
                }
                Some((Evidence::Suggests(mark), _)) => {
                    // Between commas, nobody groups thousands with a point.
                    self.learnt.is_decimal_assumed = self.separator != Some(b',');
                    Some(mark)
                }
                Some((Evidence::Shows(mark), _)) => Some(mark),
                None => None,
            };
        Ok(())
    }

    /// A value that is missing, text, oddly written, or the first of its column.
    fn unusual_value(
        &mut self,
        column: &mut ValueColumn,
        cell: &[u8],
        mut decimal: Decimal,
    ) -> Result<Option<f64>, String> {
        if number::is_missing(cell) {
            return Ok(None);
        }
        // JSON's own numbers have a point whatever its strings have, so each string must speak for itself.
        if self.separator.is_none() && cell.contains(&b',') {
            decimal = match (self.hints.decimal, number::evidence(cell)) {
                (Some(mark), _) | (_, Some(Evidence::Shows(mark))) => mark,
                (None, Some(Evidence::Suggests(_))) => return Err(ambiguous_comma(cell)),
                (None, None) => decimal,
            };
        }
        let numeric = &mut self.learnt.numeric_columns;
        match number::parse(cell, decimal) {
            Some(value) => {
                if !std::mem::replace(&mut column.is_numeric, true) && numeric.len() < MAX_NUMERIC_COLUMNS {
                    numeric.insert(column.id);
                }
                Ok(Some(value))
            }
            None if number::is_number(cell) => {
                Err(format!("{} has another decimal mark than the other lines; set decimal", quoted(cell)))
            }
            None if column.is_numeric || numeric.contains(&column.id) => {
                Err(format!("{} is not a number", quoted(cell)))
            }
            None => Ok(None),
        }
    }

    /// A cell that states its unit belongs to the series of that unit.
    #[inline(never)]
    fn give_unusual(
        &mut self,
        column: &mut ValueColumn,
        [meter, channel]: [Option<usize>; 2],
        cells: Cells<'_>,
        (time, flags): (Millis, Flags),
        line: u64,
        sink: &mut Sink<'_>,
    ) -> Result<(), String> {
        let cell = cells.get(column.index);
        let Some(value) = self.unusual_value(column, cell, self.decimal())? else { return Ok(()) };
        let [meter, channel, unit] =
            [meter, channel, column.unit_column].map(|at| at.map(|at| cells.get(at)));
        let stated = number::with_unit(cell);
        let unit = stated.as_ref().map(|(_, unit)| unit.as_bytes()).or(unit);
        self.give(column, Naming { meter, channel, unit }, (time, value, flags), line, sink);
        Ok(())
    }

    #[inline(always)]
    fn decimal(&self) -> Decimal {
        self.separator.and(self.learnt.decimal).unwrap_or(Decimal::Point)
    }

    #[inline(always)]
    fn give(
        &mut self,
        column: &mut ValueColumn,
        naming: Naming<'_>,
        (time, value, flags): (Millis, f64, Flags),
        line: u64,
        sink: &mut Sink<'_>,
    ) {
        let known = column.series.get(naming.key(&mut self.key));
        match known.map_or_else(|| self.new_series(column, naming, sink.catalog), Ok) {
            Ok(series) => sink.rows.push(series, time, value, flags),
            Err(error) => (sink.on_bad_line)(BadLine { line, cause: error.to_string() }),
        }
    }

    #[cold]
    fn new_series(
        &mut self,
        column: &mut ValueColumn,
        naming: Naming<'_>,
        catalog: &mut Catalog,
    ) -> Result<SeriesId, SeriesError> {
        let stated = |cell: Option<&[u8]>| cell.filter(|cell| !cell.is_empty()).map(text::name);
        let channel = match stated(naming.channel) {
            Some(channel) if column.is_main => channel,
            Some(channel) => format!("{channel}_{}", column.channel),
            None => column.channel.clone(),
        };
        let in_channel =
            || names::bracketed_unit(&channel).filter(|_| column.unit.is_empty() && naming.unit.is_none());
        let unit = stated(naming.unit)
            .or_else(|| in_channel().map(String::from))
            .unwrap_or_else(|| column.unit.clone());
        let meter = naming.meter.map_or_else(|| self.meter.clone(), text::name);
        // A million meters share one channel name and one unit.
        let previous = column.series.ids.last().map(|(_, &id)| &catalog[id]);
        let is_alike = |like: &&Series| {
            *like.channel == channel && *like.unit == unit && self.learnt.lessons.kind(like).is_none()
        };
        let mut series = match previous.filter(is_alike) {
            Some(like) => Series { meter: meter.into(), thinned: false, ..like.clone() },
            None => {
                let kind = self.hints.series_kind.unwrap_or_else(|| names::kind(&channel, &unit));
                let labels = self.hints.labels.clone().unwrap_or_default().0;
                Series { labels, ..Series::new(&meter, &channel, &unit, kind) }
            }
        };
        if self.hints.series_kind.is_none() {
            series.kind = self.learnt.lessons.kind(&series).unwrap_or(series.kind);
        }
        if series.kind == SeriesKind::Counter && self.counters.len() < MAX_NUMERIC_COLUMNS {
            self.counters.insert(channel);
        }
        let id = catalog.intern(series)?;
        column.series.ids.insert(naming.key(&mut self.key).into(), id);
        Ok(id)
    }
}

/// The cells that say which series a value belongs to.
#[derive(Clone, Copy)]
struct Naming<'a> {
    meter: Option<&'a [u8]>,
    channel: Option<&'a [u8]>,
    unit: Option<&'a [u8]>,
}

impl<'a> Naming<'a> {
    #[inline(always)]
    fn key<'k>(self, room: &'k mut Vec<u8>) -> &'k [u8]
    where
        'a: 'k,
    {
        if self.channel.is_none() && self.unit.is_none() {
            return self.meter.unwrap_or_default();
        }
        room.clear();
        for cell in [self.meter, self.channel, self.unit] {
            room.extend_from_slice(cell.unwrap_or_default());
            room.push(b'\n');
        }
        room
    }
}

#[inline(always)]
pub fn within_range(time: Millis, cell: &[u8]) -> Result<(), Fault> {
    if !TIME_RANGE.contains(&time) {
        return Err(Fault::Bad(format!("{} is outside the years 1900 to 2999", quoted(cell))));
    }
    Ok(())
}

fn ambiguous_comma(cell: &[u8]) -> String {
    format!("the comma in {} may mark decimals or thousands; set decimal to comma or point", quoted(cell))
}

/// A line may lack, or add, only cells that do not matter: otherwise its cells may have shifted.
#[inline(never)]
pub fn check_shape(layout: &Layout, cells: Cells<'_>) -> Result<(), Fault> {
    let numeric = || layout.values.iter().filter(|column| column.is_numeric);
    let units = numeric().map(|column| column.unit_column);
    let naming = || [layout.meter, layout.channel].into_iter().chain(units.clone()).flatten();
    if cells.stray_quote.is_some_and(|stray| naming().any(|index| index == stray)) {
        return Err(Fault::Bad("a name has a stray quote".into()));
    }
    let mut needed =
        naming().chain(numeric().map(|column| column.index)).chain([layout.time]).chain(layout.clock);
    let (found, expected) = (cells.len(), layout.names.len());
    if needed.any(|index| index >= found) || cells.iter().skip(expected).any(|cell| !cell.is_empty()) {
        return Err(Fault::Bad(format!("expected {expected} cells and found {found}")));
    }
    Ok(())
}

/// Other programs' flags mean nothing here.
fn parse_flags(cell: &[u8]) -> Flags {
    let named =
        |word: &[u8]| Flags::all().iter_names().find(|(name, _)| word.eq_ignore_ascii_case(name.as_bytes()));
    let words = cell.split(|&byte| byte == b'|').filter(|word| !word.is_empty());
    words.filter_map(named).map(|(_, flag)| flag).collect()
}

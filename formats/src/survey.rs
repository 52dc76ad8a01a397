//! What only many lines show about a file: its order, its running totals and its register column.
//!
//! A survey reads the first lines and a few others spread over the file, so that its cost does not grow with
//! the file. Where they read badly, it tries another understanding, and keeps one that makes them read well.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Catalog, DAY, Millis, Rows, Series, SeriesId, SeriesKind, sort};
use xxhash_rust::xxh3::xxh3_64;

use crate::reader::Pass;
use crate::vocabulary::SORT_WORDS;
use crate::{Decimal, Decoder, Hints, Input, Order, Sink, State, names};

const HEAD_LINES: u64 = 128;
const HEAD_READINGS: usize = 4096;
const CHUNK: usize = 4096;
/// A file has one probe for each stretch of this length, within the bounds.
const STRETCH: u64 = 64 << 10;
const PROBES: (u64, u64) = (4, 32);
/// How far to search for lines, and to look ahead for one that settles a question.
const PATIENCE: (usize, usize) = ((1 << 20) / CHUNK, (64 << 20) / CHUNK);
/// Gzip does not say how much it holds, and must be unpacked up to each probe.
const GZIP_RATIO: u64 = 8;
const GZIP_REACH: u64 = 16 << 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lessons {
    pub is_newest_first: bool,
    pub needs_sorting: bool,
    pub channel_column: Option<usize>,
    pub midnight_ends_day: bool,
    /// Each series has many times twice, and no column tells why.
    has_repeats: bool,
    /// The numbers read as well with the other decimal mark.
    is_decimal_open: bool,
    /// The series whose values belie their names.
    kinds: BTreeMap<u64, SeriesKind>,
}

fn identity(series: &Series) -> u64 {
    xxh3_64(series.identity().join("\n").as_bytes())
}

impl Lessons {
    pub fn kind(&self, series: &Series) -> Option<SeriesKind> {
        self.kinds.first_key_value().and_then(|_| self.kinds.get(&identity(series)).copied())
    }

    /// What also holds for the file that follows this one.
    pub fn for_next_file(&self) -> Lessons {
        Lessons { kinds: self.kinds.clone(), channel_column: self.channel_column, ..Lessons::default() }
    }

    pub fn describe(&self) -> String {
        let remarks = [
            (self.needs_sorting && self.is_newest_first, "; newest first, so sorted by time"),
            (
                self.needs_sorting && !self.is_newest_first,
                "; sorted by time (set order to file to keep its order)",
            ),
            (
                self.has_repeats,
                "; many times repeat (if a column says why, set meter_column or channel_column)",
            ),
            (
                self.is_decimal_open,
                "; 1.234 or 1,234 is taken as a fraction (set decimal if the mark groups thousands)",
            ),
        ];
        remarks.into_iter().filter_map(|(holds, remark)| holds.then_some(remark)).collect()
    }
}

/// `state`, which is not past a header, with what the lines after it show. Errors are left to the reading.
pub fn survey(input: &mut Input, hints: &Arc<Hints>, default_meter: &str, mut state: State) -> State {
    let mut sample_from =
        |state: &State| Sample::of(input, Decoder::new(hints.clone(), default_meter, state.clone()));
    let mut sample = sample_from(&state);
    state.learnt.date_order = sample.head_state.learnt.date_order;

    if let (true, Some(mark)) =
        (sample.head_state.learnt.is_decimal_assumed, sample.head_state.learnt.decimal)
    {
        let mut other = state.clone();
        other.learnt.decimal = Some(if mark == Decimal::Point { Decimal::Comma } else { Decimal::Point });
        let trial = sample_from(&other);
        state.learnt.lessons.is_decimal_open = trial.bad_lines == sample.bad_lines;
        if trial.bad_lines < sample.bad_lines {
            (state, sample) = (other, trial);
        }
    }
    for (column, is_likely) in std::mem::take(&mut sample.text_columns) {
        let (repeats, is_shuffled) = (sample.has_repeats(), sample.is_shuffled());
        if repeats || is_likely && is_shuffled {
            let mut other = state.clone();
            other.learnt.lessons.channel_column = Some(column);
            let trial = sample_from(&other);
            // A column that differs on every line explains nothing.
            let goes_on = trial.series.len() * 2 <= trial.readings().count();
            if goes_on && !trial.has_repeats() && (repeats || !trial.is_shuffled()) {
                (state, sample) = (other, trial);
                break;
            }
        }
    }
    if sample.has_early_midnights() {
        state.learnt.lessons.midnight_ends_day = true;
        sample = sample_from(&state);
    }

    let lessons = &mut state.learnt.lessons;
    lessons.has_repeats = sample.has_repeats();
    lessons.is_newest_first = sample.is_newest_first();
    lessons.needs_sorting = hints
        .order
        .map_or_else(|| lessons.is_newest_first || sample.is_shuffled(), |order| order == Order::Time);
    for (&id, readings) in sample.series.iter().filter(|_| hints.series_kind.is_none()) {
        let series = &sample.catalog[id];
        if let Some(kind) = kind_shown(series, readings).filter(|_| lessons.kinds.len() < HEAD_READINGS) {
            lessons.kinds.insert(identity(series), kind);
        }
    }
    state
}

#[derive(Clone, Copy)]
struct Seen {
    time: Millis,
    value: f64,
    is_in_head: bool,
}

#[derive(Default)]
struct Sample {
    catalog: Catalog,
    /// In the order of the file.
    series: BTreeMap<SeriesId, Vec<Seen>>,
    /// The first time in the head and in each probe.
    landmarks: Vec<Millis>,
    bad_lines: usize,
    head_state: State,
    /// Those that may name the register, and whether their names suggest it; the likelier first.
    text_columns: Vec<(usize, bool)>,
}

impl Sample {
    fn of(input: &mut Input, decoder: Decoder) -> Sample {
        let (start, mut sample, mut patience) = (decoder.state(), Sample::default(), PATIENCE);
        let mut pass = Pass::new(decoder, CHUNK);
        let has_more = sample.read(&mut pass, input, &mut patience, true);
        sample.head_state = pass.decoder().state();
        let Some(layout) = pass.decoder().layout() else {
            return Sample { head_state: start, ..Sample::default() };
        };
        if layout.channel.is_none() {
            let texts = layout.values.iter().filter(|column| !column.is_numeric).take(8);
            let rated =
                texts.map(|column| (column.index, names::mentions(&layout.names[column.index], SORT_WORDS)));
            sample.text_columns = rated.collect();
            sort::by_key(&mut sample.text_columns, |&(_, is_likely)| !is_likely);
        }
        let Some(size) = input.size().filter(|_| has_more) else { return sample };
        let (from, lines) = (pass.decoder().offset(), sample.head_state.lines().max(1));
        let size = if input.is_gzip() { (size * GZIP_RATIO).min(GZIP_REACH) } else { size };
        let reach = size.saturating_sub(from + 8 * from / lines);
        let probes = (size / STRETCH).clamp(PROBES.0, PROBES.1);
        for offset in (1..=probes).map(|probe| from + reach * probe / probes) {
            pass.skip_to(offset);
            if !sample.read(&mut pass, input, &mut patience, false) {
                break;
            }
        }
        sample
    }

    /// Says whether the input goes on.
    fn read(
        &mut self,
        pass: &mut Pass,
        input: &mut Input,
        patience: &mut (usize, usize),
        is_in_head: bool,
    ) -> bool {
        let (lines, most) = if is_in_head { (HEAD_LINES, HEAD_READINGS) } else { (4, 16) };
        let (mut rows, mut has_more, mut last_line) = (Rows::default(), true, None);
        while has_more && rows.len() < most && last_line.is_none_or(|last| pass.decoder().lines() < last) {
            let (limit, on_bad_line) = (rows.len() + lines as usize, &mut |_| self.bad_lines += 1);
            let mut sink = Sink { catalog: &mut self.catalog, rows: &mut rows, limit, on_bad_line };
            let left = if pass.decoder().waiting().is_some() { &mut patience.1 } else { &mut patience.0 };
            has_more =
                *left > 0 && pass.step(input, &mut sink).unwrap_or(false) && !pass.decoder().is_described();
            *left = left.saturating_sub(1);
            if last_line.is_none() && !rows.is_empty() {
                last_line = Some(
                    pass.decoder().lines() + if rows.len() < limit || is_in_head { lines / 2 } else { 0 },
                );
            }
        }
        self.landmarks.extend(rows.times.first());
        for (series, time, value, _) in rows.iter() {
            self.series.entry(series).or_default().push(Seen { time, value, is_in_head });
        }
        has_more
    }

    fn readings(&self) -> impl Iterator<Item = &Seen> {
        self.series.values().flatten()
    }

    /// How far each reading in the head is from the one before it in its series.
    fn steps(&self) -> impl Iterator<Item = Millis> {
        let pairs = self.series.values().flat_map(|readings| readings.windows(2));
        pairs.filter(|pair| pair[1].is_in_head).map(|pair| pair[1].time - pair[0].time)
    }

    fn has_repeats(&self) -> bool {
        let repeats = |readings: &Vec<Seen>| {
            let mut times: Vec<_> = readings.iter().map(|seen| seen.time).collect();
            sort::by(&mut times, Ord::cmp);
            times.windows(2).filter(|pair| pair[0] == pair[1]).count()
        };
        let repeats: usize = self.series.values().map(repeats).sum();
        repeats >= 2 && repeats * 4 >= self.readings().count()
    }

    /// With very many meters, none comes twice in the head.
    fn is_newest_first(&self) -> bool {
        let (back, on) =
            (self.steps().filter(|&step| step < 0).count(), self.steps().filter(|&step| step > 0).count());
        let falls =
            self.landmarks.is_sorted_by(|a, b| a >= b) && self.landmarks.first() > self.landmarks.last();
        back > on || on == 0 && falls
    }

    /// A stray time or two is no reason to sort: cleaning deals with those.
    fn is_shuffled(&self) -> bool {
        self.series.values().any(|readings| {
            let leaps = readings.windows(2).filter(|pair| pair[0].time - pair[1].time > DAY).count();
            let before_first = readings.iter().filter(|seen| seen.time < readings[0].time).count();
            leaps > 2 || leaps > 0 && before_first > 2 && readings[readings.len() - 1].time < readings[0].time
        })
    }

    /// Whether a day's last reading goes back to the midnight that began it.
    fn has_early_midnights(&self) -> bool {
        let is_early = |three: &[Seen]| {
            let step = three[1].time - three[0].time;
            three[2].is_in_head && step > 0 && three[2].time + DAY == three[1].time + step
        };
        let starts_after_midnight = |readings: &[Seen], at: usize| readings[0].time > readings[at + 2].time;
        self.series.values().any(|readings| {
            readings.windows(3).position(is_early).is_some_and(|at| starts_after_midnight(readings, at))
        }) && self.head_state.learnt.has_wall_times
    }
}

/// A running total rises by little of what it is. The use in each interval falls as often as it rises.
fn kind_shown(series: &Series, readings: &[Seen]) -> Option<SeriesKind> {
    let mut readings = readings.to_vec();
    sort::by_key(&mut readings, |seen| seen.time);
    let changes = || readings.windows(2).map(|pair| pair[1].value - pair[0].value);
    let (mut rises, falls): (Vec<_>, _) = (
        changes().filter(|&change| change > 0.0).collect(),
        changes().filter(|&change| change < 0.0).count(),
    );
    if series.kind == SeriesKind::Counter {
        let plain = if series.unit.is_empty() { SeriesKind::Gauge } else { SeriesKind::Amount };
        return (falls >= 8 && falls * 2 > rises.len()).then_some(plain);
    }
    sort::by(&mut rises, f64::total_cmp);
    let level = readings.first()?.value / rises.get(rises.len() / 2)?;
    let counts_up = falls * 32 <= rises.len()
        && (rises.len() >= 16 && level >= 100.0 || rises.len() >= 2 && level >= 1000.0);
    (counts_up && names::may_count(series)).then_some(SeriesKind::Counter)
}

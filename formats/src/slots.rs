//! Tables with a day in each row, and a column for each of its intervals.

use std::ops::Range;

use indexmap::IndexMap;
use wattmesh_protocol::{DAY, HOUR, MINUTE, Millis, sort};

use crate::cells::Cells;
use crate::error::Fault;
use crate::time::{self, range};
use crate::vocabulary::{HOUR_WORDS, PERIOD_WORDS, USE_WORDS};
use crate::{Hints, TimeMarks, names, number};

#[derive(Debug)]
pub struct Slots {
    /// When each interval starts, on the clock.
    pub starts: Vec<Millis>,
    pub step: Millis,
    /// For each quantity, its name and its column for each interval.
    pub quantities: Vec<(String, Vec<usize>)>,
    labelled: &'static str,
}

/// Where a row's values lie in its day.
pub enum Placing {
    /// Each is at the time of its column.
    ByClock,
    /// So many follow each other from midnight, whatever the clocks did.
    InTurn(usize),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    Interval(Millis),
    Clock(Millis),
    Number(i64),
}

/// The length of an interval, if a day has so many, give or take an hour.
pub fn step_for(count: i64) -> Option<Millis> {
    let fits = |&step: &Millis| [DAY - HOUR, DAY, DAY + HOUR].contains(&(count * step));
    [60, 30, 15, 10, 5].into_iter().map(|minutes| minutes * MINUTE).find(fits)
}

/// The time or number in a column's name, and the rest of the name.
fn label(name: &str) -> Option<(Label, String)> {
    let start = name.find(|c: char| c.is_ascii_digit())?;
    (start + 1..=name.len().min(start + 24)).rev().find_map(|end| {
        let text = name.get(start..end)?.as_bytes();
        let label = match (range::sure_start(text), number::whole(text)) {
            (Some(from), _) => Label::Interval(time::clock(from)?),
            (None, Some(number)) if text.len() < 4 => Label::Number(number),
            _ if text.len() == 4 || !number::is_number(text) || text.len() == 5 && text[2] == b'.' => {
                Label::Clock(time::clock(text)?)
            }
            _ => return None,
        };
        Some((label, format!("{} {}", &name[..start], &name[end..]).trim().to_owned()))
    })
}

/// A day's columns turn back at most at midnight and at the repeated hour. Any others were rearranged.
fn put_in_order(labels: &mut Vec<Label>, columns: &mut Vec<usize>) {
    if labels.windows(2).filter(|pair| pair[0] > pair[1]).count() > 2 {
        let mut pairs: Vec<_> = labels.iter().copied().zip(columns.iter().copied()).collect();
        sort::by(&mut pairs, Ord::cmp);
        (*labels, *columns) = pairs.into_iter().unzip();
    }
}

/// Whether numbers after this text count a day's intervals, and not flats or circuits.
fn may_count_intervals(rest: &str) -> bool {
    rest.len() <= 1
        || names::is_unit(rest)
        || [HOUR_WORDS, PERIOD_WORDS, USE_WORDS].iter().any(|words| names::mentions(rest, words))
}

impl Slots {
    pub fn find(names: &[String], columns: &[usize], hints: &Hints) -> Result<Option<Slots>, Fault> {
        let mut groups = IndexMap::<String, (Vec<Label>, Vec<usize>)>::new();
        for &index in columns {
            if let Some((label, rest)) = label(&names[index]) {
                let (labels, indexes) = groups.entry(rest).or_default();
                labels.push(label);
                indexes.push(index);
            }
        }
        groups.values_mut().for_each(|(labels, indexes)| put_in_order(labels, indexes));
        let Some((rest, (labels, _))) = groups.iter().rev().max_by_key(|(_, (labels, _))| labels.len())
        else {
            return Ok(None);
        };
        let timed = match labels[..] {
            [Label::Number(first @ (0 | 1)), ..] if may_count_intervals(rest) => {
                let are_in_turn =
                    labels.iter().zip(first..).all(|(&label, number)| label == Label::Number(number));
                let step = step_for(labels.len() as i64).filter(|_| are_in_turn);
                step.map(|step| ((0..labels.len() as i64).map(|at| at * step).collect(), step, "numbered"))
            }
            [_, _, ..] => by_clock(labels, names, &groups[rest].1, hints)?,
            _ => None,
        };
        let Some((starts, step, labelled)) = timed else { return Ok(None) };
        let alike = groups.iter().filter(|(_, (others, _))| others == labels);
        let quantities = alike.map(|(rest, (_, indexes))| (quantity(rest), indexes.clone())).collect();
        Ok(Some(Slots { starts, step, quantities, labelled }))
    }

    /// The columns of one quantity, if nothing stands between them.
    fn block(&self) -> Option<Range<usize>> {
        let [(_, columns)] = &self.quantities[..] else { return None };
        let block = columns[0]..columns[columns.len() - 1] + 1;
        (block.len() == columns.len() && columns.is_sorted()).then_some(block)
    }

    /// The column of an interval. On a long day the last ones may lie past the header's.
    pub fn column(columns: &[usize], slot: usize) -> usize {
        columns.get(slot).copied().unwrap_or(columns[0] + slot)
    }

    /// `width` is the header's, and `day` the length of this row's day.
    pub fn placing(&self, cells: Cells<'_>, width: usize, day: Millis) -> Result<Placing, Fault> {
        let (columns, slots, due) = (&self.quantities[0].1, self.starts.len(), (day / self.step) as usize);
        let is_filled = |index: usize| !number::is_missing(cells.get(index));
        let is_last = columns[slots - 1] + 1 >= width && columns.is_sorted();
        let is_whole_day = self.starts[0] == 0 && slots as Millis * self.step >= DAY;
        let room =
            self.block().filter(|_| is_last).map_or(slots, |block| cells.len().saturating_sub(block.start));
        let extent =
            (0..room).rfind(|&slot| is_filled(Self::column(columns, slot))).map_or(0, |slot| slot + 1);
        let has_holes = (0..extent).any(|slot| !is_filled(Self::column(columns, slot)));
        let names_repeated_hour = !self.starts.is_sorted();
        let is_stretched = self.block().is_some() && due != slots && cells.len() + slots == width + due;
        let fills_day =
            extent == due && (day > DAY || !has_holes) && !(names_repeated_hour && extent == slots);
        if is_whole_day && (is_stretched || fills_day) {
            return Ok(Placing::InTurn(due));
        }
        let overflows =
            (0..extent).any(|slot| self.starts.get(slot).is_none_or(|&start| is_whole_day && start >= DAY));
        if overflows || cells.len() < width && !is_last || (width..cells.len()).any(is_filled) {
            let cause =
                "its values do not fit the header's intervals; if the clocks changed that day, set timezone";
            return Err(Fault::Bad(cause.into()));
        }
        Ok(Placing::ByClock)
    }

    pub fn describe(&self) -> String {
        let (count, minutes) = (self.starts.len(), self.step / MINUTE);
        format!("{count} columns of {minutes} minutes, {}, each timed by its start", self.labelled)
    }
}

/// What is left of `kWh 00:30` or `Hour 1` to name a channel by.
fn quantity(rest: &str) -> String {
    let only_counts =
        !names::is_unit(rest) && names::channel_and_unit(rest).1.is_empty() && may_count_intervals(rest);
    if only_counts { "value".into() } else { rest.into() }
}

type Timed = (Vec<Millis>, Millis, &'static str);

fn by_clock(
    labels: &[Label],
    names: &[String],
    columns: &[usize],
    hints: &Hints,
) -> Result<Option<Timed>, Fault> {
    let clock = |label: &Label| match *label {
        Label::Interval(time) | Label::Clock(time) => Some(time),
        Label::Number(_) => None,
    };
    let Some(mut times) = labels.iter().map(clock).collect::<Option<Vec<_>>>() else { return Ok(None) };
    let step = (times[1] - times[0]).rem_euclid(DAY);
    let is_step = |pair: &[Millis]| (pair[1] - pair[0]).rem_euclid(DAY) == step;
    // The repeated hour may have columns of its own, and the day may end at 23:59.
    let odd_steps = times.windows(2).filter(|pair| !is_step(pair)).count();
    let are_plain_numbers = number::is_number(names[columns[0]].as_bytes());
    if step == 0 || DAY % step != 0 || odd_steps > 2 || are_plain_numbers && times.len() < 23 {
        return Ok(None);
    }
    let (first, last) = (times[0], times[times.len() - 1]);
    let (shift, labelled) = match (labels[0], hints.time_marks) {
        (Label::Interval(_), _) => (0, "named by start and end"),
        (_, Some(TimeMarks::Start)) => (0, "named by their start"),
        (_, Some(TimeMarks::End)) => (step, "named by their end"),
        _ if first == 0 => (0, "named by their start"),
        _ if first == step && (last % DAY == 0 || last == DAY - MINUTE) => (step, "named by their end"),
        _ => {
            let name = &names[columns[0]];
            return Err(Fault::Fatal(format!(
                "the column {name:?} may name the start or the end of its interval; set time_marks to start or end"
            )));
        }
    };
    // A gas day runs on past midnight.
    for at in 1..times.len() {
        if (times[at] - times[at - 1]).rem_euclid(DAY) == step || times[at] == DAY - MINUTE && shift > 0 {
            times[at] = times[at - 1] + step;
        }
    }
    let is_one_day = times.iter().all(|time| (time - first).abs() <= DAY + HOUR);
    Ok(is_one_day.then(|| (times.into_iter().map(|time| time - shift).collect(), step, labelled)))
}

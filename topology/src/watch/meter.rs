//! What home remembers of one meter on a grid.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{AlertId, DAY, Millis};

use super::tally::{Account, Entry};

/// How far back a meter's zeros say what is usual for it.
const HABIT: Millis = 32 * DAY;
/// Zeros that came with so many outages are a habit after all.
const OUTAGES_TO_HABIT: usize = 3;
const MAX_SPELLS: usize = 4096;

/// By hour, in kWh. An hour with a hole is NaN.
pub type Day = [f32; 24];

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Meter {
    /// The channel of what it draws.
    pub channel: Option<Arc<str>>,
    /// The times for which all its spells are known.
    pub known: Option<(Millis, Millis)>,
    pub grain: Millis,
    /// In order of arrival.
    pub spells: VecDeque<Spell>,
    /// By day since 1970.
    drawn: BTreeMap<i64, Day>,
    fed: Option<BTreeMap<i64, Day>>,
}

/// A time in which a meter showed no sign of a supply.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spell {
    pub sign: Sign,
    pub start: Millis,
    pub end: Option<Millis>,
    /// When it became telling: more than this meter does by itself.
    pub told: Option<Millis>,
    pub is_of_outage: bool,
    /// It is what remained of a longer one when the map had the meter switched on again.
    pub follows_switching: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Sign {
    Zero,
    Hole,
    Low(AlertId),
    /// All meters of one agent share its alert.
    Unheard(AlertId),
}

impl Spell {
    pub fn new(sign: Sign, start: Millis) -> Spell {
        Spell { sign, start, end: None, told: None, is_of_outage: false, follows_switching: false }
    }
}

impl Meter {
    pub fn newest(&self) -> Option<Millis> {
        self.known.map(|(_, newest)| newest)
    }

    pub fn reported_until(&self, time: Millis) -> bool {
        self.newest() >= Some(time - self.grain)
    }

    /// The start of the unbroken spells that lead up to this time, or else that time.
    pub fn dark_since(&self, time: Millis) -> Millis {
        self.spells.iter().rev().fold(time, |since, spell| {
            if spell.end.is_none_or(|end| end + self.grain >= since) { since.min(spell.start) } else { since }
        })
    }

    /// Whether it is known to have had a supply all through these times.
    pub fn was_live(&self, times: Range<Millis>) -> bool {
        let overlaps =
            |spell: &Spell| spell.start <= times.end && spell.end.is_none_or(|end| end > times.start);
        self.newest() >= Some(times.end) && !self.spells.iter().any(overlaps)
    }

    /// Whether the spell is a dropout that is too short to tell, if it were of zeros.
    pub fn is_habit(&self, spell: &Spell) -> bool {
        let length = spell.end.or(self.newest()).map_or(0, |until| (until - spell.start).max(0));
        matches!(spell.sign, Sign::Low(_)) && length < self.telling_length(spell.start)
    }

    /// Returns the starts of the spells that have become telling.
    pub fn take(
        &mut self,
        Account { channel, is_export, newest, grain, entries, .. }: Account,
    ) -> Vec<Millis> {
        let days = if is_export { self.fed.get_or_insert_default() } else { &mut self.drawn };
        for entry in &entries {
            if let Entry::Hour(hour, used) = *entry {
                days.entry(hour.div_euclid(24)).or_insert([f32::NAN; 24])[hour.rem_euclid(24) as usize] =
                    used;
            }
        }
        if is_export && self.channel.is_some() {
            return Vec::new();
        }
        let mut first = self.known.map_or(newest, |(first, _)| first);
        let mut telling = Vec::new();
        for entry in entries {
            match entry {
                Entry::Start(time) => first = time,
                _ if is_export => {}
                Entry::Zero(start) => self.spells.push_back(Spell::new(Sign::Zero, start)),
                Entry::Back(end) => {
                    telling.extend(self.weigh_zero(first, end));
                    self.open_zero().into_iter().for_each(|place| self.spells[place].end = Some(end));
                }
                Entry::Hole(start, end) => {
                    self.spells.push_back(Spell { end: Some(end), ..Spell::new(Sign::Hole, start) })
                }
                Entry::Hour(..) => {}
            }
        }
        telling.extend(self.weigh_zero(first, newest));
        (self.channel, self.known, self.grain) =
            ((!is_export).then_some(channel), Some((first, newest)), grain);
        telling
    }

    fn open_zero(&self) -> Option<usize> {
        self.spells
            .iter()
            .rposition(|spell| spell.sign == Sign::Zero)
            .filter(|&last| self.spells[last].end.is_none())
    }

    /// Twice the longest run of zeros that ended shortly before this start.
    fn telling_length(&self, start: Millis) -> Millis {
        let zeros = self.spells.iter().rev().filter(|spell| spell.sign == Sign::Zero);
        let earlier = zeros.filter_map(|spell| Some((spell, spell.end.filter(|&end| end <= start)?)));
        let (mut usual, mut outages) = (0, 0);
        for (spell, end) in earlier.take_while(|(_, end)| *end > start - HABIT) {
            outages += usize::from(spell.is_of_outage);
            if !spell.is_of_outage || outages >= OUTAGES_TO_HABIT {
                usual = usual.max(end - spell.start);
            }
        }
        2 * usual
    }

    /// Zeros tell once they have lasted twice as long as any of late, in a meter that has been known for a day.
    fn weigh_zero(&mut self, first: Millis, now: Millis) -> Option<Millis> {
        let place = self.open_zero().filter(|&place| self.spells[place].told.is_none())?;
        let start = self.spells[place].start;
        let told =
            Some(start + self.telling_length(start)).filter(|&told| told <= now && start - first >= DAY)?;
        self.spells[place].told = Some(told);
        Some(start)
    }

    /// Keeps so many days, and the spells that last past `needed` or show its habits.
    pub fn forget(&mut self, days: usize, needed: Millis) {
        for kept in [&mut self.drawn].into_iter().chain(&mut self.fed) {
            (days..kept.len()).for_each(|_| _ = kept.pop_first());
        }
        let horizon = self.newest().map_or(Millis::MIN, |newest| needed.min(newest - HABIT));
        let is_old = |spell: &mut Spell| spell.end.is_some_and(|end| end < horizon);
        while let Some(spell) = match self.spells.len() > MAX_SPELLS {
            true => self.spells.pop_front(),
            false => self.spells.pop_front_if(is_old),
        } {
            self.known
                .iter_mut()
                .for_each(|(first, _)| *first = spell.end.unwrap_or(spell.start).max(*first));
        }
    }

    pub fn first_day_from(&self, day: i64) -> Option<i64> {
        self.drawn.range(day..).next().map(|(day, _)| *day)
    }

    /// What it drew, less what it fed in.
    pub fn day(&self, day: i64) -> Day {
        let find = |days: &BTreeMap<i64, Day>| days.get(&day).copied().unwrap_or([f32::NAN; 24]);
        let drawn = if self.channel.is_some() { find(&self.drawn) } else { [0.0; 24] };
        let fed = self.fed.as_ref().map_or([0.0; 24], find);
        std::array::from_fn(|hour| drawn[hour] - fed[hour])
    }
}

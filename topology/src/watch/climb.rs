//! From a meter that has gone dark towards the source, until some meter below the element had a supply.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use wattmesh_protocol::{HOUR, Millis};

use super::Meters;
use super::meter::{Meter, Sign, Spell};
use crate::{Below, Kind, Moment, Node, Tracer};

/// Meters of different intervals show one cut this far apart.
pub const TOGETHER: Millis = HOUR;

/// The spell that a climb starts from.
#[derive(PartialEq)]
pub struct Seed {
    start: Millis,
    /// It is known to have lasted until then.
    until: Millis,
    has_ended: bool,
    /// Another spell that had ended by then is of another time.
    core: Millis,
    /// A reading from then on is surely of the time in question.
    probe: Millis,
    grain: Millis,
}

/// What the meters below one element say.
#[derive(Default)]
pub struct Level {
    /// That element, and those before it that have the same meters below them.
    pub nodes: Vec<Node>,
    /// Those with a telling spell of the same time, and that spell.
    pub witnesses: BTreeMap<Arc<str>, Spell>,
    /// Meters that are unheard because of one agent count once, and zeros out of habit only beside other zeros.
    voices: usize,
    /// The witnesses, and those that might have been so anyway.
    pub dark: BTreeSet<Arc<str>>,
    pub unknown: Vec<Arc<str>>,
    /// How many of those reported until lately, and so will soon say.
    awaited: usize,
    /// The element has a meter, which measures the others.
    pub is_feeder: bool,
}

enum Verdict<'a> {
    Witness(&'a Spell),
    Dark,
    Unknown,
    Live,
}

impl Level {
    /// Then no level below it is convincing either.
    pub fn has_one_voice(&self) -> bool {
        self.voices < 2
    }

    pub fn is_convincing(&self) -> bool {
        !self.has_one_voice() && self.dark.len() > self.unknown.len()
    }
}

impl Seed {
    pub fn new(meter: &Meter, spell: &Spell) -> Seed {
        let (start, grain, told) = (spell.start, meter.grain, spell.told.unwrap_or(spell.start));
        let (core, probe, until) = match spell.sign {
            Sign::Unheard(_) => (start.midpoint(told), start.midpoint(told), told),
            _ => (start, start + grain, meter.newest().unwrap_or(told)),
        };
        Seed { start, until: spell.end.unwrap_or(until), has_ended: spell.end.is_some(), core, probe, grain }
    }

    /// Whether most of the level's meters have yet to say, or the next reading after `newest` will narrow an outage.
    pub fn is_too_soon(&self, level: &Level, newest: Millis) -> bool {
        level.awaited >= level.dark.len()
            || (level.is_convincing() && level.awaited > 0 && newest <= self.probe)
    }

    /// A level for each element of the way that all supply of its first passes through.
    pub fn climb(&self, grid: Moment<'_>, way: &[Node], meters: &Meters, tracer: &mut Tracer) -> Vec<Level> {
        let (mut levels, mut passes_on) = (Vec::<Level>::new(), false);
        for &node in way {
            let is_bare = grid.meters(node).next().is_none() && grid.kind(node) != Some(Kind::Source);
            let is_plain = is_bare && grid.edges(node).count() <= 2;
            if let Some(last) = levels.last_mut().filter(|_| passes_on && is_plain) {
                last.nodes.push(node);
                continue;
            }
            let below = tracer.downstream(grid, node);
            let is_only_way = below.nodes.contains(&way[0]);
            if is_only_way {
                let Some(level) = self.poll(grid, below, meters) else { break };
                levels.push(level);
            }
            passes_on = is_only_way && is_plain;
        }
        levels
    }

    /// `None` if one of them had a supply.
    fn poll(
        &self,
        grid: Moment<'_>,
        Below { nodes, parents, .. }: Below<'_>,
        meters: &Meters,
    ) -> Option<Level> {
        let (mut level, mut agents) = (Level { nodes: vec![nodes[0]], ..Level::default() }, BTreeSet::new());
        let mut has_meters_below = vec![false; nodes.len()];
        // For each witness that still reports, whether it often reads so.
        let mut habits = Vec::new();
        for (place, &node) in nodes.iter().enumerate().rev() {
            let (is_feeder, has_meters) = (has_meters_below[place], grid.meters(node).next().is_some());
            level.is_feeder = is_feeder && has_meters;
            has_meters_below[parents[place] as usize] |= is_feeder || has_meters;
            for name in grid.meters(node) {
                let meter = meters.get(name);
                match meter.map_or(Verdict::Unknown, |meter| self.judge(meter)) {
                    Verdict::Live => return None,
                    Verdict::Unknown => {
                        level.awaited += usize::from(
                            meter.is_some_and(|meter| meter.reported_until(self.start - TOGETHER)),
                        );
                        level.unknown.push(name.clone());
                        continue;
                    }
                    // A feeder also reads zero when the cut is below it.
                    Verdict::Witness(spell) if !is_feeder || matches!(spell.sign, Sign::Unheard(_)) => {
                        match spell.sign {
                            Sign::Unheard(alert) => _ = agents.insert(alert),
                            _ => habits.push(meter.is_some_and(|meter| meter.is_habit(spell))),
                        }
                        level.witnesses.insert(name.clone(), spell.clone());
                    }
                    Verdict::Witness(_) | Verdict::Dark => {}
                }
                level.dark.insert(name.clone());
            }
        }
        level.voices = agents.len() + if habits == [true] { 0 } else { habits.len() };
        Some(level)
    }

    fn judge<'a>(&self, meter: &'a Meter) -> Verdict<'a> {
        let lasts_past = |spell: &Spell, time| spell.end.is_none_or(|end| end > time);
        let is_near = |spell: &&Spell| {
            let overlaps = lasts_past(spell, self.core) && !(self.has_ended && spell.start >= self.until);
            spell.told.is_some() && overlaps && (spell.start - self.start).abs() <= TOGETHER
        };
        if let Some(spell) = meter.spells.iter().find(is_near) {
            return Verdict::Witness(spell);
        }
        // One that often reads zero may have done so already, and then have fallen silent.
        let slack = meter.grain.max(self.grain);
        let mut reach = self.probe + slack;
        for spell in meter.spells.iter().filter(|spell| lasts_past(spell, self.start)) {
            if spell.start <= reach {
                if lasts_past(spell, self.until - slack) {
                    return Verdict::Dark;
                }
                reach = reach.max(spell.end.unwrap_or(reach));
            }
        }
        // A coarser meter shows a short cut only as a lower reading.
        let blur = if meter.grain > self.grain { 2 * meter.grain } else { 0 };
        let has_seen = |(first, newest)| first <= self.start && newest >= self.probe.max(self.start + blur);
        let is_live = meter.known.is_some_and(has_seen) && self.until - self.start >= blur;
        if is_live { Verdict::Live } else { Verdict::Unknown }
    }
}

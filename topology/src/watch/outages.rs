//! Names the element below which meters have gone dark together, and keeps its alert.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Alert, AlertKind, DAY, HOUR, MINUTE, Millis, Scope, Severity};

use super::balances::Area;
use super::climb::{Level, Seed, TOGETHER};
use super::meter::{Meter, Sign};
use super::{Meters, Scene, Site, title};
use crate::{Kind, Moment, Node};

/// A record of switching and a meter's clock may differ by this much.
const SKEW: Millis = 10 * MINUTE;
const PROBED_HOURS: usize = 72;
const LISTED_METERS: usize = 1000;
const LISTED_ELEMENTS: usize = 50;
/// So many are remembered after their end, for the meters whose readings come late.
const REMEMBERED: usize = 1024;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Outages(VecDeque<Outage>);

#[derive(Debug, Serialize, Deserialize)]
struct Outage {
    alert: Alert,
    /// The element, and the others that it may be, in words.
    place: String,
    /// Those whose spells told of it, each with the start and the end of that.
    witnesses: BTreeMap<Arc<str>, (Millis, Option<Millis>)>,
    dark: BTreeSet<Arc<str>>,
    /// All below the element, and those above it that lost its load.
    touched: BTreeSet<Arc<str>>,
    has_grown: bool,
}

/// Most of the meters that could tell have yet to report.
pub struct TooSoon;

/// Whether the map says that the meter had no supply at some time from a problem's start to its discovery, and had yet
/// to get it back by `until`. A meter that often reads zero may have begun to before it was cut off.
pub fn was_switched_off(scene: &mut Scene<'_>, meter: &str, times: Range<Millis>, until: Millis) -> bool {
    let (Range { start, end }, lead) =
        (times, scene.meters.get(meter).map_or(SKEW, |meter| meter.grain.max(SKEW)));
    let mut is_on = |time| {
        let site = Site::of(scene.grids, meter, time);
        site.map(|Site { grid, vertex, .. }| scene.tracer.is_energised(grid, vertex))
    };
    // A grid that lacks its source must not hide every alert.
    let was_on = [start - 2 * HOUR, start - 2 * DAY].into_iter().any(|time| is_on(time) == Some(true));
    let hours = (start..end).step_by(HOUR as usize).take(PROBED_HOURS);
    let probes = [start, start - SKEW, start + lead].into_iter().chain(hours).chain([end]);
    let last_off = probes.filter(|&time| was_on && is_on(time) == Some(false)).max();
    last_off.is_some_and(|off| until <= off || is_on(until) == Some(false))
}

impl Outages {
    /// Looks into the meter's spell that starts then. It may be put off only if it is told how far the readings are.
    pub fn investigate(
        &mut self,
        scene: &mut Scene<'_>,
        (name, start): (&Arc<str>, Millis),
        newest: Option<Millis>,
        news: &mut Vec<Alert>,
    ) -> Option<TooSoon> {
        let (area, meter) = (Area::of(scene, name, start), scene.meters.get(name)?);
        let spell = meter.spells.iter().find(|spell| spell.start == start && spell.told.is_some());
        if let Some(area) =
            area.filter(|_| !spell.is_some_and(|spell| matches!(spell.sign, Sign::Unheard(_))))
        {
            // The meters below a feeder tell better where the cut is, but a silent one takes its time.
            let has_stopped =
                |meter: &Meter| meter.reported_until(start - TOGETHER) && meter.newest() <= Some(start);
            let mut others =
                area.meters().filter(|other| *other != name).filter_map(|other| scene.meters.get(other));
            return (newest.is_some() && others.any(has_stopped)).then_some(TooSoon);
        }
        let (seed, end, told) = (Seed::new(meter, spell?), spell?.end, spell?.told?);
        if let Some(outage) = self.0.iter_mut().rev().find(|one| one.touches(name, start..told)) {
            if start <= outage.alert.start + TOGETHER && outage.dark.insert(name.clone()) {
                outage.witnesses.insert(name.clone(), (start, end));
                outage.has_grown = true;
            }
        } else if !was_switched_off(scene, name, start..told, start) {
            let site = Site::of(scene.grids, name, start)?;
            let way = scene.tracer.upstream(site.grid, site.vertex);
            let levels = seed.climb(site.grid, &way, scene.meters, scene.tracer);
            if newest.zip(levels.last()).is_some_and(|(newest, top)| seed.is_too_soon(top, newest)) {
                return Some(TooSoon);
            }
            let outage = Outage::new(&site, &way, levels)?;
            outage.dark.iter().for_each(|name| mark(scene.meters, name, start));
            self.add(outage, news);
        }
        mark(scene.meters, name, start);
        None
    }

    fn add(&mut self, mut outage: Outage, news: &mut Vec<Alert>) {
        let Alert { start, raised, .. } = outage.alert;
        let firing = self.0.iter_mut().filter(|other| other.alert.is_firing());
        let parts = firing
            .filter(|part| (part.alert.start - start).abs() <= TOGETHER && part.dark.is_subset(&outage.dark));
        news.extend(parts.map(|part| part.end(raised, ". It is part of a wider outage")));
        news.push(outage.revise());
        self.0.push_back(outage);
        if self.0.len() > REMEMBERED {
            self.0
                .iter()
                .position(|outage| !outage.alert.is_firing())
                .and_then(|oldest| self.0.remove(oldest));
        }
    }

    /// Notes the witnesses among these meters that are back.
    pub fn follow(&mut self, names: &BTreeSet<Arc<str>>, meters: &Meters) {
        for outage in self.0.iter_mut().filter(|outage| outage.alert.is_firing()) {
            for name in names {
                let Some((start, end @ None)) = outage.witnesses.get_mut(name) else { continue };
                *end = match meters.get(name) {
                    Some(meter) => {
                        let own =
                            meter.spells.iter().filter(|spell| spell.start == *start && spell.told.is_some());
                        own.filter_map(|spell| spell.end).min()
                    }
                    // It was retired, and will never say.
                    None => Some(outage.alert.revised),
                };
            }
        }
    }

    /// Revises those that have grown, and resolves those of which most are back.
    pub fn review(&mut self, news: &mut Vec<Alert>) {
        for outage in self.0.iter_mut().filter(|outage| outage.alert.is_firing()) {
            if std::mem::take(&mut outage.has_grown) {
                news.push(outage.revise());
            }
            let mut ends: Vec<_> = outage.witnesses.values().filter_map(|(_, end)| *end).collect();
            if 2 * ends.len() > outage.witnesses.len() {
                news.push(outage.end(*ends.select_nth_unstable(outage.witnesses.len() / 2).1, ""));
            }
        }
    }

    /// Resolves those that a record which came late shows to be switching.
    pub fn reconsider(&mut self, scene: &mut Scene<'_>, news: &mut Vec<Alert>) {
        for outage in self.0.iter_mut().filter(|outage| outage.alert.is_firing()) {
            if outage
                .witnesses
                .iter()
                .all(|(name, &(start, _))| was_switched_off(scene, name, start..start, start))
            {
                news.push(outage.end(outage.alert.start, ". It has since been recorded as switching"));
            }
        }
    }

    /// Whether an outage touched the meter between a problem's start and its discovery, and lasted to `until`.
    pub fn cover(&self, meter: &str, times: Range<Millis>, until: Millis) -> bool {
        let lasted = |outage: &Outage| outage.alert.end.is_none_or(|end| end >= until);
        self.0.iter().rev().any(|outage| outage.touches(meter, times.clone()) && lasted(outage))
    }
}

/// Keeps the spells of an outage from counting as the meter's habit.
fn mark(meters: &mut Meters, name: &str, start: Millis) {
    let spells = meters.get_mut(name).into_iter().flat_map(|meter| &mut meter.spells);
    spells
        .filter(|spell| (spell.start - start).abs() <= TOGETHER)
        .for_each(|spell| spell.is_of_outage = true);
}

fn describe(grid: Moment<'_>, element: Node, suspects: &[Node]) -> String {
    let others: Vec<_> = suspects.iter().rev().filter(|&&node| node != element).collect();
    let label = |node: Node| grid.name(node).unwrap_or_else(|| grid.network.id(node).clone());
    let names: Vec<_> = others.iter().take(LISTED_ELEMENTS).map(|&&node| label(node)).collect();
    let rest = match others[names.len()..] {
        [] => String::new(),
        [.., &last] => format!(" and {} more, down to {}", others.len() - names.len(), label(last)),
    };
    let title = title(grid, element);
    if names.is_empty() {
        title
    } else {
        format!("{title}. No meter tells it from {}{rest}", names.join(", "))
    }
}

impl Outage {
    /// The fault is at or above the lowest level that has all the witnesses. It names the highest that it may be at,
    /// so that meters which report later are below that too.
    fn new(&Site { name, grid, .. }: &Site<'_>, way: &[Node], mut levels: Vec<Level>) -> Option<Outage> {
        let weight = |level: &Level| level.is_convincing().then_some(level.witnesses.len());
        let most = levels.iter().filter_map(weight).max()?;
        levels.drain(..levels.iter().position(|level| weight(level) == Some(most))?);
        let highest =
            levels[1..].iter().take_while(|level| level.is_convincing() && !level.is_feeder).count();
        let suspects = |levels: &[Level]| {
            let can_fail =
                |node: &Node| matches!(grid.kind(*node), Some(Kind::Line | Kind::Switch | Kind::Transformer));
            Vec::from_iter(levels.iter().flat_map(|level| &level.nodes).copied().filter(can_fail))
        };
        let all = suspects(&levels);
        let element = *suspects(&levels[..=highest]).last().or(all.first()).unwrap_or(&levels[0].nodes[0]);
        let Level { witnesses, dark, unknown, .. } = levels.swap_remove(highest);

        let start = witnesses.values().map(|spell| spell.start).min()?;
        let mut told: Vec<_> = witnesses.values().filter_map(|spell| spell.told).collect();
        // It takes two to tell.
        let raised = *told.select_nth_unstable(1).1;
        let scope = Scope::Many { subject: grid.network.id(element).clone(), meters: Vec::new() };
        let alert = Alert::warning(AlertKind::Outage, scope, name, start, String::new());
        let feeders = way.iter().flat_map(|&node| grid.meters(node).cloned());
        Some(Outage {
            alert: Alert { revision: 0, severity: Severity::Critical, raised, revised: raised, ..alert },
            place: describe(grid, element, &all),
            witnesses: witnesses.into_iter().map(|(name, spell)| (name, (spell.start, spell.end))).collect(),
            touched: dark.iter().cloned().chain(unknown).chain(feeders).collect(),
            dark,
            has_grown: false,
        })
    }

    fn touches(&self, meter: &str, times: Range<Millis>) -> bool {
        let Alert { start: began, end, .. } = self.alert;
        began <= times.end.max(times.start + TOGETHER)
            && end.is_none_or(|end| times.start <= end)
            && self.touched.contains(meter)
    }

    fn revise(&mut self) -> Alert {
        let meters = self.dark.iter().take(LISTED_METERS).cloned().collect();
        self.alert.scope = Scope::Many { subject: self.alert.scope.name().clone(), meters };
        self.alert.message = format!("{} meters went dark together below {}", self.dark.len(), self.place);
        self.alert.revision += 1;
        self.alert.clone()
    }

    fn end(&mut self, end: Millis, remark: &str) -> Alert {
        self.alert = self.alert.clone().resolved(end.max(self.alert.start));
        self.alert.message += remark;
        self.alert.clone()
    }
}

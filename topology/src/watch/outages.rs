//! Names the element below which meters have gone dark together, and keeps its alert.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Alert, AlertKind, Millis, Scope, Severity};

use super::area::Area;
use super::climb::{Level, Seed, TOGETHER};
use super::meter::{Meter, Sign};
use super::switching::was_switched_off;
use super::{Meters, Scene, Site, title};
use crate::{Kind, Moment, Node};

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
    below: BTreeSet<Arc<str>>,
    /// The feeders that lost its load.
    above: BTreeSet<Arc<str>>,
    has_grown: bool,
}

/// Most of the meters that could tell have yet to report.
pub struct TooSoon;

/// What the climbs of one pass say of the spells that would only repeat them: whether it is too soon, or else that there
/// is no outage. Each is under its meter, its start, and how far the readings were said to be.
pub type Verdicts = HashMap<(Arc<str>, Millis, Option<Millis>), bool>;

impl Outages {
    /// Looks into the meter's spell that starts then. It may be put off only if it is told how far the readings are.
    pub fn investigate(
        &mut self,
        scene: &mut Scene<'_>,
        (name, start): (&Arc<str>, Millis),
        newest: Option<Millis>,
        verdicts: &mut Verdicts,
        news: &mut Vec<Alert>,
    ) -> Option<TooSoon> {
        let find = |meter: &Meter| {
            meter.spells.iter().find(|spell| spell.start == start && spell.told.is_some()).cloned()
        };
        let spell = find(scene.meters.get(name)?);
        let is_unheard = spell.as_ref().is_some_and(|spell| matches!(spell.sign, Sign::Unheard(_)));
        if !is_unheard && let Some(area) = Area::of(scene, name, start) {
            // The meters below a feeder tell better where the cut is, but a silent one takes its time.
            let has_stopped =
                |meter: &Meter| meter.reported_until(start - TOGETHER) && meter.newest() <= Some(start);
            let mut others =
                area.meters().filter(|other| *other != name).filter_map(|other| scene.meters.get(other));
            return (newest.is_some() && others.any(has_stopped)).then_some(TooSoon);
        }
        let (spell, verdict) = (spell?, verdicts.get(&(name.clone(), start, newest)).copied());
        let (seed, end, told) = (Seed::new(scene.meters.get(name)?, &spell), spell.end, spell.told?);
        if let Some(outage) = self.0.iter_mut().rev().find(|one| one.touches(name, start..told, Some(start)))
        {
            if start <= outage.alert.start + TOGETHER && outage.dark.insert(name.clone()) {
                outage.witnesses.insert(name.clone(), (start, end));
                outage.has_grown = true;
            }
        } else if verdict == Some(true) {
            return Some(TooSoon);
        } else if !was_switched_off(scene, name, start..told, start) {
            let site = Site::of(scene.grids, name, start).filter(|_| verdict.is_none())?;
            let way = scene.tracer.upstream(site.grid, site.vertex);
            let levels = seed.climb(site.grid, &way, scene.meters, scene.tracer);
            let top = levels.last()?;
            let is_too_soon = newest.is_some_and(|newest| seed.is_too_soon(top, newest));
            if is_too_soon || top.has_one_voice() {
                // From a like seed, any of its witnesses would climb to the same top.
                let is_like =
                    |meter: &Meter| find(meter).is_some_and(|spell| Seed::new(meter, &spell) == seed);
                let like = top.witnesses.keys().filter(|name| scene.meters.get(*name).is_some_and(is_like));
                verdicts.extend(like.map(|name| ((name.clone(), start, newest), is_too_soon)));
                return is_too_soon.then_some(TooSoon);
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

    /// Revises those that have grown, and resolves those of which half are back.
    pub fn review(&mut self, news: &mut Vec<Alert>) {
        for outage in self.0.iter_mut().filter(|outage| outage.alert.is_firing()) {
            if std::mem::take(&mut outage.has_grown) {
                news.push(outage.revise());
            }
            let mut ends: Vec<_> = outage.witnesses.values().filter_map(|(_, end)| *end).collect();
            if 2 * ends.len() >= outage.witnesses.len() {
                let middle = (outage.witnesses.len() / 2).min(ends.len() - 1);
                news.push(outage.end(*ends.select_nth_unstable(middle).1, ""));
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
    /// `failed` is when the meter stopped measuring, if that is the problem.
    pub fn cover(&self, meter: &str, times: Range<Millis>, failed: Option<Millis>, until: Millis) -> bool {
        let lasted = |outage: &Outage| outage.alert.end.is_none_or(|end| end >= until);
        self.0.iter().rev().any(|outage| outage.touches(meter, times.clone(), failed) && lasted(outage))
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
            below: dark.iter().cloned().chain(unknown).collect(),
            above: feeders.collect(),
            dark,
            has_grown: false,
        })
    }

    fn touches(&self, meter: &str, times: Range<Millis>, failed: Option<Millis>) -> bool {
        let Alert { start: began, end, .. } = self.alert;
        let is_affected = || match self.witnesses.get(meter) {
            Some((_, back)) => back.is_none_or(|back| times.start <= back + TOGETHER),
            // A feeder reads less for as long as it lasts, but has no cause to stop later on.
            None => {
                self.below.contains(meter)
                    || (self.above.contains(meter)
                        && failed.is_none_or(|failed| failed <= began + 2 * TOGETHER))
            }
        };
        began <= times.end.max(times.start + TOGETHER)
            && end.is_none_or(|end| times.start <= end)
            && is_affected()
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

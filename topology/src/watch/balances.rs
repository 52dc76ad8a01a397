//! Compares each feeder's meter with the sum of the meters below it, a UTC day at a time.
//!
//! A day waits until every meter has passed it, and only hours that all of them have count. Over a day it matters
//! little that their intervals and clocks differ, and what remains of that is learned with the losses.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wattmesh_analytics::wording::quantity;
use wattmesh_protocol::{Alert, AlertId, AlertKind, DAY, Scope};

use super::area::Area;
use super::losses::{Flow, Forecast, Losses, mean};
use super::meter::Day;
use super::suspects::Suspect;
use super::{Scene, Site};

const LEAST_HOURS: usize = 12;
/// A day is odd if it is off by so many standard deviations, and by this share of the feeder's load.
const ODD: f64 = 2.5;
const LEAST_SHARE: f64 = 0.0025;
const ODD_DAYS: u32 = 3;
const CALM_DAYS: u32 = 2;
/// After so many days the imbalance is how the feeder is.
const NORMAL_AFTER: i64 = 90;
const RANKED: usize = 10;
const NAMED: usize = 3;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Balances {
    /// By the first meter at the feeder's vertex.
    feeders: BTreeMap<Arc<str>, Feeder>,
    /// By meter: the feeders that wait for it.
    waiting: BTreeMap<Arc<str>, BTreeSet<Arc<str>>>,
    unheard: Unheard,
}

/// The feeder and the fingerprint of each alert that users have yet to hear of.
type Unheard = BTreeMap<AlertId, (Arc<str>, u64)>;

#[derive(Debug, Default, Serialize, Deserialize)]
struct Feeder {
    next_day: Option<i64>,
    /// Of the area that all else here is of.
    fingerprint: u64,
    losses: Losses,
    /// As the area's members.
    suspects: Vec<Suspect>,
    run: Option<Run>,
}

/// Odd days in a row, all off the same way.
#[derive(Debug, Serialize, Deserialize)]
struct Run {
    first: i64,
    last: i64,
    days: u32,
    calm: u32,
    /// Sums of the days' means, in kW.
    lost: f64,
    excess: f64,
    alert: Option<Alert>,
}

impl Balances {
    /// Judges the days that were waiting for these meters, which have each begun a new one.
    pub fn advance(&mut self, scene: &mut Scene<'_>, names: &BTreeSet<Arc<str>>, news: &mut Vec<Alert>) {
        let mut heads = BTreeSet::new();
        for name in names {
            let site = scene.meters[name].newest().and_then(|newest| Site::of(scene.grids, name, newest));
            let first =
                site.filter(Site::may_be_feeder).and_then(|site| site.grid.meters(site.vertex).next());
            heads.extend(first.or(self.feeders.get(name).map(|_| name)).cloned());
            heads.extend(self.waiting.remove(name).into_iter().flatten());
        }
        for head in heads {
            let feeder = self.feeders.entry(head.clone()).or_default();
            if let Some(late) = feeder.advance(scene, &head, &mut self.unheard, news) {
                self.waiting.entry(late).or_default().insert(head);
            }
        }
    }

    /// Whether a record that came after the alert's readings has changed the area that it is of. If so it is forgotten.
    pub fn withdraw(&mut self, scene: &mut Scene<'_>, alert: &Alert) -> bool {
        let Some((head, fingerprint)) = self.unheard.remove(&alert.id) else { return false };
        let days = alert.start.div_euclid(DAY)..alert.raised.div_euclid(DAY);
        let is_same =
            |day| Area::of_day(scene, &head, day).is_some_and(|area| area.fingerprint == fingerprint);
        if [days.start, days.end - 1].into_iter().all(is_same) {
            return false;
        }
        let is_open = |feeder: &&mut Feeder| feeder.run.as_ref().is_some_and(|run| run.first == days.start);
        if let Some(feeder) = self.feeders.get_mut(&head).filter(is_open) {
            feeder.close(days.end, "");
            feeder.next_day = Some(days.start);
        }
        true
    }

    pub fn retire(&mut self, meter: &str) -> Option<Alert> {
        let mut feeder = self.feeders.remove(meter)?;
        feeder.close(feeder.next_day?, "")
    }
}

impl Feeder {
    /// Returns the meter that the next day waits for.
    fn advance(
        &mut self,
        scene: &mut Scene<'_>,
        head: &Arc<str>,
        unheard: &mut Unheard,
        news: &mut Vec<Alert>,
    ) -> Option<Arc<str>> {
        loop {
            let own = scene.meters.get(head)?;
            let (day, newest) = (own.first_day_from(self.next_day.unwrap_or(i64::MIN))?, own.newest()?);
            if newest < (day + 1) * DAY {
                return None;
            }
            if let Some(area) = Area::of_day(scene, head, day) {
                let is_late = |name: &&Arc<str>| {
                    scene
                        .meters
                        .get(*name)
                        .and_then(|meter| meter.newest())
                        .is_none_or(|newest| newest < (day + 1) * DAY)
                };
                // Any will do, but in the order of their names each might arrive only to wake it for the next.
                let late =
                    area.meters().filter(is_late).min_by_key(|name| AlertId::of(&[name], day)).cloned();
                match late {
                    None => {
                        let known = news.len();
                        self.judge(scene, &area, day, news);
                        let new = news[known..].iter().filter(|alert| alert.revision == 1);
                        unheard.extend(new.map(|alert| (alert.id, (head.clone(), area.fingerprint))));
                    }
                    Some(late)
                        if Area::of(scene, head, newest)
                            .is_some_and(|now| now.meters().any(|one| *one == late)) =>
                    {
                        return Some(late);
                    }
                    Some(_) => {}
                }
            } else if Area::of(scene, head, (day + 1) * DAY).is_none() {
                news.extend(self.close(day, ". The map has since changed"));
            }
            self.next_day = Some(day + 1);
        }
    }

    fn judge(&mut self, scene: &Scene<'_>, area: &Area, day: i64, news: &mut Vec<Alert>) {
        let has_lasted = self.run.as_ref().is_some_and(|run| day - run.first >= NORMAL_AFTER);
        if area.fingerprint != self.fingerprint || has_lasted {
            news.extend(self.close(
                day,
                if has_lasted { ". It now counts as normal" } else { ". The map has since changed" },
            ));
            let suspects = vec![Suspect::default(); area.members.len()];
            *self = Feeder { fingerprint: area.fingerprint, suspects, ..Feeder::default() };
        }
        let heads: Vec<_> = area.heads.iter().map(|meter| scene.meters[meter].day(day)).collect();
        let signed = |(meter, is_generator): &(Arc<str>, bool)| {
            scene.meters[meter].day(day).map(|used| if *is_generator { -used.abs() } else { used })
        };
        let members: Vec<_> = area.members.iter().map(signed).collect();
        let sum = |days: &[Day], hour: usize| days.iter().map(|day| f64::from(day[hour])).sum::<f64>();
        let flows = (0..24).map(|hour| (hour, sum(&heads, hour), sum(&members, hour)));
        let (hours, flows): (Vec<_>, Vec<_>) = flows
            .filter(|(_, through, used)| (through - used).is_finite() && (*through, *used) != (0.0, 0.0))
            .map(|(hour, through, used)| (hour, Flow { through, lost: through - used }))
            .unzip();
        if hours.len() < LEAST_HOURS {
            return;
        }
        let own = |day: &Day| Vec::from_iter(hours.iter().map(|&hour| f64::from(day[hour])));
        let forecast = self.losses.forecast(&flows);
        if let Some(Forecast { excess, spread }) = &forecast {
            // Meters' intervals differ at each end of a stretch of hours.
            let stretches =
                (hours.chunk_by(|a, b| a + 1 == *b).count() as f64).sqrt() * 24.0 / hours.len() as f64;
            let (error, load) =
                (mean(excess.iter().copied()), mean(flows.iter().map(|flow| flow.through.abs())));
            let bound =
                spread.map_or(f64::INFINITY, |spread| (ODD * spread * stretches).max(LEAST_SHARE * load));
            let is_odd = error.abs() > bound;
            if self.run.as_ref().is_some_and(|run| !is_odd || (run.excess > 0.0) != (error > 0.0)) {
                news.extend(self.calm_down(day, bound / stretches));
                if self.run.is_some() {
                    return;
                }
            }
            if is_odd {
                self.suspects
                    .iter_mut()
                    .zip(&members)
                    .for_each(|(suspect, day)| suspect.weigh(&own(day), excess));
                let new =
                    Run { first: day, last: day, days: 0, calm: 0, lost: 0.0, excess: 0.0, alert: None };
                let run = self.run.get_or_insert(new);
                (run.last, run.days, run.calm) = (day, run.days + 1, 0);
                run.lost += mean(flows.iter().map(|flow| flow.lost));
                run.excess += error;
                return news.extend(self.report(scene, area));
            }
            self.losses.note_error(error / stretches);
        }
        self.losses.learn(&flows, forecast.as_ref().map(|forecast| &*forecast.excess));
        self.suspects.iter_mut().zip(&members).for_each(|(suspect, day)| suspect.learn(&own(day)));
    }

    fn calm_down(&mut self, day: i64, bound: f64) -> Option<Alert> {
        let run = self.run.as_mut()?;
        run.calm += 1;
        if run.alert.is_none() {
            // They were noise after all, but one wild day must not blind it.
            (0..run.days).for_each(|_| self.losses.note_error(bound));
        } else if run.calm < CALM_DAYS {
            return None;
        }
        let end = day.min(run.last + 1);
        self.close(end, "")
    }

    fn close(&mut self, day: i64, remark: &str) -> Option<Alert> {
        self.suspects.iter_mut().for_each(Suspect::clear);
        let mut alert = self.run.take()?.alert?.resolved(day * DAY);
        alert.message += remark;
        Some(alert)
    }

    /// The first revision, or a later one if other meters lead.
    fn report(&mut self, scene: &Scene<'_>, area: &Area) -> Option<Alert> {
        let run = self.run.as_mut().filter(|run| run.days >= ODD_DAYS)?;
        let Site { name, grid, vertex } = Site::of(scene.grids, &area.heads[0], run.last * DAY)?;
        let mut ranked: Vec<_> = self.suspects.iter().map(Suspect::score).zip(&area.members).collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        let meters: Vec<_> = ranked.iter().take(RANKED).map(|(_, (meter, _))| meter.clone()).collect();
        if let Some(Alert { scope: Scope::Many { meters: before, .. }, .. }) = &run.alert
            && before.first() == meters.first()
        {
            return None;
        }
        let [lost, excess] = [run.lost, run.excess].map(|sum| 24.0 * sum / f64::from(run.days));
        let (way, cause) = match excess > 0.0 {
            true => ("more", "a meter is bypassed, or the map lacks a load"),
            false => ("less", "a meter reads too much, or is not where the map has it"),
        };
        let message = format!(
            "{} at {} reads {} a day {way} than its {} meters and its usual losses: {cause}. The likeliest: {}",
            area.heads.join(" with "),
            super::title(grid, vertex),
            quantity(excess.abs(), "kWh"),
            area.members.len(),
            meters[..NAMED.min(meters.len())].join(", "),
        );
        let (scope, now) =
            (Scope::Many { subject: grid.network.id(vertex).clone(), meters }, (run.last + 1) * DAY);
        let alert = Alert {
            revision: run.alert.as_ref().map_or(1, |alert| alert.revision + 1),
            unit: "kWh/d".into(),
            value: Some(lost),
            expected: Some(lost - excess),
            raised: run.alert.as_ref().map_or(now, |alert| alert.raised),
            revised: now,
            ..Alert::warning(AlertKind::Imbalance, scope, name, run.first * DAY, message)
        };
        Some(run.alert.insert(alert).clone())
    }
}

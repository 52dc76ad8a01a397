//! Runs two plans over the same readings, and compares their alerts. It does no I/O.

use std::collections::{BTreeMap, VecDeque};

use anyhow::{Result, ensure};
use foldhash::{HashMap, HashSet};
use wattmesh_analytics::{Analysis, Pipeline};
use wattmesh_protocol::{Alert, Catalog, Columns, Flags, Millis, Run, Series, timestamp};

use super::types::{Backtest, Count, Pair};
use super::{Refusal, Trial, gather};

/// Memory grows with these two, and not with the readings.
const MAX_SERIES: usize = 200_000;
const MAX_REVISIONS: usize = 500_000;
/// Each plan decides these for itself. What came late is in its place now.
const JUDGEMENTS: Flags = Flags::OUTLIER.union(Flags::LATE).union(Flags::REPEATED).union(Flags::SUSPECT);

pub struct Comparison {
    catalog: Catalog,
    /// The tried plan's, and the current one's.
    analyses: [Analysis; 2],
    most_listed: usize,
}

impl Comparison {
    pub fn new(pipelines: [Pipeline; 2], most_listed: usize) -> Comparison {
        let analyses = pipelines.map(|pipeline| Analysis::new(pipeline, "history"));
        Comparison { catalog: Catalog::default(), analyses, most_listed }
    }
}

impl Trial for Comparison {
    type Result = Backtest;

    fn take(&mut self, series: &Series, run: Run<'_>) -> Result<()> {
        let mut columns = Columns::default();
        gather(series, run, &mut self.catalog, &mut columns)?;
        ensure!(self.catalog.len() <= MAX_SERIES, Refusal::TooMany(MAX_SERIES, "series"));
        columns.flags.iter_mut().for_each(|flags| flags.remove(JUDGEMENTS));
        for (analysis, mut columns) in self.analyses.iter_mut().zip([columns.clone(), columns]) {
            analysis.take(&mut self.catalog, &mut columns);
            ensure!(
                analysis.revisions() <= MAX_REVISIONS,
                Refusal::TooMany(MAX_REVISIONS, "revisions of alerts")
            );
        }
        Ok(())
    }

    fn has_enough(&self) -> bool {
        false
    }

    fn finish(self) -> Backtest {
        let most = self.most_listed;
        let [tried, current] = self.analyses.map(|mut analysis| {
            analysis.end_source();
            analysis.finish(self.catalog.clone())
        });
        let Sorted { both, new, lost } = sort(tried.alerts, current.alerts);
        let spans = || tried.extents.iter().chain(&current.extents).map(|extent| &extent.span);
        let listed = |alerts: Vec<Alert>| alerts.into_iter().take(most).map(Into::into).collect();
        let pair = |(tried, current): (Alert, Alert)| Pair { tried: tried.into(), current: current.into() };
        Backtest {
            readings: tried.readings,
            meters: self.catalog.iter().map(|(_, series)| &series.meter).collect::<HashSet<_>>().len(),
            from: spans().map(|span| span.start).min().map(timestamp),
            to: spans().map(|span| span.end).max().map(timestamp),
            counts: count(both.iter().map(|(tried, _)| tried), &new, &lost),
            both: both.into_iter().take(most).map(pair).collect(),
            new: listed(new),
            lost: listed(lost),
        }
    }
}

#[derive(Default)]
struct Sorted {
    both: Vec<(Alert, Alert)>,
    new: Vec<Alert>,
    lost: Vec<Alert>,
}

/// Two alerts tell of one problem if they have the same topic and overlap: another threshold moves an alert's
/// start, and with it its id. Each is paired at most once. The lists are by start, before and after.
fn sort(tried: Vec<Alert>, current: Vec<Alert>) -> Sorted {
    let topic =
        |alert: &Alert| (alert.scope.name().clone(), alert.channel.clone(), alert.unit.clone(), alert.kind);
    // An alert's end is the first reading that is no part of it.
    let precedes = |a: &Alert, b: &Alert| a.start < b.start && a.end.unwrap_or(Millis::MAX) <= b.start;
    let (mut sorted, mut unpaired) = (Sorted::default(), HashMap::<_, VecDeque<Alert>>::default());
    current.into_iter().for_each(|alert| unpaired.entry(topic(&alert)).or_default().push_back(alert));
    for alert in tried {
        let others = unpaired.entry(topic(&alert)).or_default();
        sorted.lost.extend(std::iter::from_fn(|| others.pop_front_if(|other| precedes(other, &alert))));
        match others.pop_front_if(|other| !precedes(&alert, other)) {
            Some(other) => sorted.both.push((alert, other)),
            None => sorted.new.push(alert),
        }
    }
    sorted.lost.extend(unpaired.into_values().flatten());
    sorted.lost.sort_by_cached_key(|alert| (alert.start, alert.scope.name().clone(), alert.id));
    sorted
}

/// By kind, and the worst first.
fn count<'a>(both: impl Iterator<Item = &'a Alert>, new: &'a [Alert], lost: &'a [Alert]) -> Vec<Count> {
    let mut counts = BTreeMap::<_, [u64; 3]>::new();
    let all = both.map(|alert| (0, alert)).chain(new.iter().map(|alert| (1, alert)));
    for (column, alert) in all.chain(lost.iter().map(|alert| (2, alert))) {
        counts.entry((alert.kind, std::cmp::Reverse(alert.severity))).or_default()[column] += 1;
    }
    let rows = counts.into_iter();
    rows.map(|((kind, severity), [both, new, lost])| Count { kind, severity: severity.0, both, new, lost })
        .collect()
}

#[cfg(test)]
mod tests {
    use wattmesh_protocol::{AlertKind, Scope};

    use super::*;

    fn alert(kind: AlertKind, meter: &str, start: Millis, end: Option<Millis>) -> Alert {
        Alert { end, ..Alert::warning(kind, Scope::Meter(meter.into()), "power", start, String::new()) }
    }

    #[test]
    fn alerts_of_one_topic_that_overlap_are_one_problem() {
        let spike = |start, end| alert(AlertKind::Spike, "flat", start, Some(end));
        let elsewhere = alert(AlertKind::Spike, "shed", 50, None);
        let other_kind = alert(AlertKind::Stuck, "flat", 50, None);
        let tried = vec![spike(10, 20), spike(32, 34), spike(36, 38), elsewhere.clone()];
        let Sorted { both, new, lost } = sort(tried, vec![spike(0, 10), spike(30, 40), other_kind.clone()]);
        assert_eq!(both, [(spike(32, 34), spike(30, 40))]);
        assert_eq!(new, [spike(10, 20), spike(36, 38), elsewhere]);
        assert_eq!(lost, [spike(0, 10), other_kind]);
    }

    #[test]
    fn every_alert_is_in_one_list_and_a_plan_agrees_with_itself() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let [tried, current] = [(); 2].map(|()| {
                let mut time = 0;
                let next = |_| {
                    time += random.i64(0..5);
                    alert(
                        AlertKind::Spike,
                        ["a", "b"][random.usize(..2)],
                        time,
                        Some(time + random.i64(0..6)),
                    )
                };
                (0..20).map(next).collect::<Vec<_>>()
            });
            let Sorted { both, new, lost } = sort(tried.clone(), current.clone());
            assert_eq!([both.len() + new.len(), both.len() + lost.len()], [20, 20], "seed {seed}");
            assert!(
                both.iter()
                    .all(|(a, b)| a.scope == b.scope && a.end.min(b.end) >= Some(a.start.max(b.start)))
            );
            assert!(
                sort(tried.clone(), tried).both.iter().filter(|(a, b)| a == b).count() == 20,
                "seed {seed}"
            );
        }
    }
}

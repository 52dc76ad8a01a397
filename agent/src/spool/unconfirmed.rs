//! Puts right the times that were given out before an aggregator had told the true one.
//!
//! A session begins with that time, so no such record leaves before it is known. The spool keeps what was written.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wattmesh_node::clock::{self, TOLERANCE};
use wattmesh_protocol::{Batch, Block, Columns, Flags, Millis};

use super::Record;

#[derive(Serialize, Deserialize)]
pub struct Unconfirmed {
    pub boot_id: u64,
    /// When the device was booted, by the clock that gave the times.
    pub boot: Millis,
    /// What that clock has shown since it was last set.
    pub times: RangeInclusive<Millis>,
    /// Those whose readings it has dated.
    pub meters: BTreeSet<Arc<str>>,
}

/// The record's batches, unless they are right as they are.
pub fn confirm(Record { mut batches, unconfirmed, .. }: Record) -> Option<Vec<Batch>> {
    let unconfirmed = unconfirmed?;
    let shift = unconfirmed.shift(clock::boot_id(), clock::now().boot)?;
    batches.iter_mut().for_each(|batch| unconfirmed.correct(batch, shift));
    Some(batches)
}

impl Unconfirmed {
    /// `None` if the times were right. Nothing tells how wrong those of an earlier boot were, so they get only the flag.
    fn shift(&self, boot_id: u64, boot: Millis) -> Option<Millis> {
        if boot_id == self.boot_id {
            Some(boot - self.boot).filter(|shift| shift.abs() > TOLERANCE)
        } else {
            Some(0)
        }
    }

    fn correct(&self, Batch { block, findings, .. }: &mut Batch, shift: Millis) {
        let mut columns = Columns::default();
        let Ok(series) = block.unpack(&mut columns) else { return };
        let is_dated = |meter: &Arc<str>| self.meters.contains(meter);
        let rows = columns.runs().flat_map(|run| {
            std::iter::repeat_n(is_dated(&series[run.series.index()].meter), run.times.len())
        });
        for (row, is_dated) in rows.collect::<Vec<_>>().into_iter().enumerate() {
            if is_dated && self.times.contains(&columns.times[row]) {
                columns.times[row] += shift;
                // The aggregator judges their order again.
                columns.flags[row] = (columns.flags[row] - Flags::LATE - Flags::REPEATED) | Flags::RESTAMPED;
            }
        }
        *block = Block::of(&series.iter().collect::<Vec<_>>(), &columns);

        let outliers = findings.outliers.iter_mut().filter(|outlier| is_dated(&outlier.meter));
        let has_own_times = |name: &Arc<str>| !is_dated(name) && series.iter().any(|one| one.meter == *name);
        let alerts = findings.alerts.iter_mut().filter(|alert| !has_own_times(alert.scope.name()));
        let of_alerts = alerts.flat_map(|alert| {
            [&mut alert.start, &mut alert.raised, &mut alert.revised].into_iter().chain(&mut alert.end)
        });
        let times = outliers.map(|outlier| &mut outlier.time).chain(of_alerts);
        times.filter(|time| self.times.contains(time)).for_each(|time| *time += shift);
    }
}

#[cfg(test)]
mod tests {
    use wattmesh_protocol::{
        Alert, AlertKind, Catalog, DAY, Findings, Grouper, Packer, Rows, Scope, Series, SeriesKind,
    };

    use super::*;

    #[test]
    fn only_what_the_clock_dated_is_moved_and_an_earlier_boot_is_only_flagged() {
        let (mut catalog, mut rows, mut columns) = (Catalog::default(), Rows::default(), Columns::default());
        // These two share a key, and so a batch.
        for (meter, time) in [("flat", 5), ("flat", 15), ("flat@own", 15)] {
            let series = catalog.intern(Series::new(meter, "power", "kW", SeriesKind::Gauge)).unwrap();
            rows.push(series, time, 1.0, Flags::empty());
        }
        Grouper::default().group(&rows, &mut columns);
        let spike = |meter: &str| {
            Alert::warning(AlertKind::Spike, Scope::Meter(meter.into()), "power", 15, "high".into())
        };
        let findings = Findings { alerts: vec![spike("flat"), spike("flat@own")], ..Findings::default() };
        let batch = Packer::new(0).pack(&catalog, &columns, findings).remove(0);
        let unconfirmed = Unconfirmed { boot_id: 1, boot: 0, times: 10..=20, meters: ["flat".into()].into() };
        assert_eq!(unconfirmed.shift(1, TOLERANCE), None);
        for (boot_id, time) in [(1, DAY + 15), (2, 15)] {
            let mut batch = batch.clone();
            unconfirmed.correct(&mut batch, unconfirmed.shift(boot_id, DAY).unwrap());
            batch.open("agent", &mut columns).unwrap();
            assert_eq!(columns.times, [5, time, 15]);
            assert!(batch.findings.alerts.iter().map(|alert| alert.start).eq([time, 15]));
            assert_eq!(columns.flags, [Flags::empty(), Flags::RESTAMPED, Flags::empty()]);
        }
    }
}

//! What an agent sends upstream whatever its plan leaves out: outliers, and a heartbeat.
//!
//! The stages still see these readings, so the sample is the one that the plan draws anywhere. They go
//! at once and with weight one, and a stage's own copy is then left out, so estimates stay unbiased.
//! A heartbeat that the stages have already passed over has no weight: others stand for it.

use std::collections::VecDeque;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Columns, Flags, HOUR, Millis, Reading, SeriesId, sort};

/// Heartbeats that are remembered, in case a window that is still open picks them too.
const REMEMBERED: usize = 256;
/// By default, heartbeats are at most one in this many readings, so that they never swamp a slow meter's sample.
const ONE_IN: u32 = 100;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Lifeline {
    every: Option<Millis>,
    pulses: HashMap<SeriesId, Pulse>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Pulse {
    last_sent: Option<Millis>,
    unsent: u32,
    beats: VecDeque<Millis>,
}

impl Lifeline {
    pub fn every(self, every: Option<Millis>) -> Self {
        Lifeline { every, ..self }
    }

    /// Replaces `out` with `kept` and what must pass of `input`, for the series that are `thinned`.
    /// `is_holding` says that some window is still open.
    pub fn add_to(
        &mut self,
        kept: &Columns,
        input: &Columns,
        thinned: &[bool],
        is_holding: bool,
        out: &mut Columns,
    ) {
        let mut runs = Vec::new();
        out.clear();
        for (side, columns) in [kept, input].into_iter().enumerate() {
            for run in columns.runs() {
                if thinned[run.series.index()] {
                    runs.push((side, run));
                } else if side == 0 {
                    out.push(run);
                }
            }
        }
        sort::by_key(&mut runs, |(_, run)| run.series);
        for runs in runs.chunk_by(|(_, a), (_, b)| a.series == b.series) {
            let (series, mut sides) = (runs[0].1.series, [Vec::new(), Vec::new()]);
            runs.iter().for_each(|(side, run)| sides[*side].extend(run.readings()));
            let ([kept, input], pulse) = (sides, self.pulses.entry(series).or_default());
            pulse.merge(kept, input, self.every, is_holding).into_iter().for_each(|reading| out.add(reading));
            out.end_run(series);
        }
    }
}

impl Pulse {
    fn merge(
        &mut self,
        mut kept: Vec<Reading>,
        input: Vec<Reading>,
        every: Option<Millis>,
        is_holding: bool,
    ) -> Vec<Reading> {
        let is_first_copy = |reading: &Reading| !reading.flags.contains(Flags::REPEATED);
        kept.retain(|reading| {
            !(reading.flags.contains(Flags::OUTLIER)
                || (is_first_copy(reading) && self.beats.contains(&reading.time)))
        });
        let mut kept_times: Vec<Millis> = kept.iter().map(|reading| reading.time).collect();
        sort::by(&mut kept_times, Ord::cmp);
        let stage_kept = kept.len();
        // A reading that is late only beside a stray time is judged, and may be an outlier.
        let may_pass = |Reading { flags, .. }: &Reading| {
            flags.contains(Flags::OUTLIER) || !flags.intersects(Flags::REPEATED | Flags::LATE)
        };
        for reading in input.into_iter().filter(may_pass) {
            let last_sent = self.last_sent.get_or_insert(reading.time);
            if reading.flags.contains(Flags::OUTLIER) {
                kept.push(reading);
            } else if kept_times.binary_search(&reading.time).is_err() {
                self.unsent = self.unsent.saturating_add(1);
                if (reading.time - *last_sent).abs() < every.unwrap_or(HOUR)
                    || (every.is_none() && self.unsent < ONE_IN)
                {
                    continue;
                }
                let may_yet_be_drawn =
                    is_holding && kept_times.last().is_none_or(|&last| last < reading.time);
                kept.push(
                    Reading { flags: reading.flags | Flags::HEARTBEAT, ..reading }
                        .times(f64::from(may_yet_be_drawn)),
                );
                self.beats.push_back(reading.time);
                self.beats.drain(..self.beats.len().saturating_sub(REMEMBERED));
            }
            (*last_sent, self.unsent) = (reading.time, 0);
        }
        if kept.len() > stage_kept {
            sort::by_key(&mut kept, |reading| reading.time);
        }
        kept
    }
}

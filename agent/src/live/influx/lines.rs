//! From the lines of a request to the spool.

use std::collections::HashMap;
use std::time::Duration;

use wattmesh_formats::points::Point;
use wattmesh_formats::points::line_protocol::{Precision, Rules};
use wattmesh_protocol::{Flags, Millis, Series, SeriesError, SeriesId};
use xxhash_rust::xxh3::xxh3_64;

use crate::live::{Outlet, Receipt};

/// So many readings are worth a write to the disk by themselves, and a client with a backlog need not wait.
const PLENTY: usize = 1000;
const FAULTS_NAMED: usize = 5;

pub struct Writer {
    pub outlet: Outlet,
    pub rules: Rules,
    pub meter: Option<String>,
    pub common_labels: usize,
    pub answer_within: Duration,
}

/// The time of each series' last line, and the hash of its tags.
type Seen = HashMap<SeriesId, (Millis, u64)>;

impl Writer {
    /// Keeps the good lines, and says what is wrong with the others.
    pub async fn write(&mut self, text: &[u8], precision: Precision) -> (Receipt, Option<String>) {
        let (now, mut seen, mut within) = (self.outlet.now(), Seen::new(), self.answer_within);
        let (mut faults, mut dropped) = (Vec::new(), 0);
        for (line, number) in text.split(|&byte| byte == b'\n').zip(1_usize..) {
            let point = self.rules.read(line, Some(precision));
            if let Err(cause) =
                point.and_then(|point| point.map_or(Ok(()), |point| self.take(point, now, &mut seen)))
            {
                dropped += 1;
                faults.extend((dropped <= FAULTS_NAMED).then(|| format!("line {number}: {cause}")));
            }
            if self.outlet.rows.len() >= PLENTY {
                self.outlet.send().await;
                within = Duration::ZERO;
            }
            if number.is_multiple_of(256) {
                tokio::task::yield_now().await;
            }
        }
        self.outlet.count_dropped("lines", "bad_line", dropped as u64);
        // By these words Telegraf knows not to send the request again.
        let faults =
            (dropped > 0).then(|| format!("partial write: {}; dropped={dropped}", faults.join("; ")));
        (self.outlet.send_durably(within).await, faults)
    }

    /// Takes all of the point or none of it.
    fn take(&mut self, mut point: Point, now: Millis, seen: &mut Seen) -> Result<(), String> {
        point.meter = self.meter.clone().unwrap_or(point.meter);
        if point.labels.len() + self.common_labels > Series::MAX_LABELS {
            return Err(SeriesError::TooManyLabels.to_string());
        }
        let (time, tags) =
            (point.time(None, now).unwrap_or(now), xxh3_64(format!("{:?}", point.labels).as_bytes()));
        let mut readings = Vec::new();
        for value in &point.values {
            let series = point.series(value);
            let known = self.outlet.catalog.find(&series);
            let series = known
                .map_or_else(|| self.outlet.catalog.intern(series), Ok)
                .map_err(|error| error.to_string())?;
            if seen.get(&series).is_some_and(|&(last, others)| last == time && others != tags) {
                return Err(format!(
                    "{} of {} came with other tags at the same time; name the tags that tell meters apart in `meter_tags`",
                    value.channel, point.meter
                ));
            }
            readings.push((series, value.value));
        }
        for (series, value) in readings {
            seen.insert(series, (time, tags));
            self.outlet.rows.push(series, time, value, Flags::empty());
        }
        Ok(())
    }
}

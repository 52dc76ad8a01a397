//! Where a self-describing format puts its readings.

use indexmap::{IndexMap, IndexSet};
use wattmesh_protocol::{Flags, Millis, Series, SeriesId, SeriesKind, TIME_RANGE};
use xxhash_rust::xxh3::xxh3_64;

use crate::Hints;
use crate::error::BadLine;
use crate::record::{Recorder, Sink};
use crate::text::listed;
use crate::time::Local;

/// The time of a reading that has none, under [`Untimed::Blank`]. It is printed as an empty cell.
pub const NO_TIME: Millis = Millis::MIN;

/// What becomes of a reading that has no time of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Untimed {
    /// The input cannot be read.
    #[default]
    Refuse,
    /// It is given [`NO_TIME`].
    Blank,
    Stamp(Millis),
}

/// The series of an input, by meter, channel and unit.
#[derive(Debug, Default)]
pub struct Known {
    ids: IndexMap<String, SeriesId, foldhash::fast::RandomState>,
    key: String,
    pub untimed: Untimed,
    has_untimed: bool,
}

impl Known {
    /// Why the input cannot be read, if it has shown so since the last call.
    pub fn refusal(&mut self) -> Result<(), String> {
        if self.untimed == Untimed::Refuse && std::mem::take(&mut self.has_untimed) {
            return Err(
                "its readings have no time, so they can only be printed, by `wattmesh read` with no \
                        plan or flags, or stamped by an agent as they arrive"
                    .into(),
            );
        }
        Ok(())
    }

    pub fn describe(&self) -> String {
        let names = || self.ids.keys().filter_map(|key| key.split_once('\n'));
        let meters: IndexSet<_> = names().map(|(meter, _)| meter.to_owned()).collect();
        let value = |(channel, unit): (&str, &str)| {
            format!("{channel} ({})", if unit.is_empty() { "no unit" } else { unit })
        };
        let values: IndexSet<_> = names().filter_map(|(_, rest)| rest.split_once('\n')).map(value).collect();
        let untimed = match self.untimed {
            _ if !self.has_untimed => "",
            Untimed::Stamp(_) => "; readings with no time are stamped as they are read",
            _ => "; readings with no time",
        };
        match meters.len() {
            0 => "no readings".into(),
            1 => format!("meter {}; values: {}{untimed}", meters[0], listed(values)),
            _ => format!("meters {}; values: {}{untimed}", listed(meters), listed(values)),
        }
    }
}

pub struct Out<'a, 's> {
    pub(crate) recorder: &'a mut Recorder,
    pub(crate) known: &'a mut Known,
    pub(crate) sink: &'a mut Sink<'s>,
    /// The line that the frame starts in.
    pub(crate) line: u64,
}

impl Out<'_, '_> {
    pub fn hints(&self) -> &Hints {
        &self.recorder.hints
    }

    /// With no meter, that of the `meter` setting or the file's name. A name that is unfit is reported.
    pub fn series(
        &mut self,
        meter: Option<&str>,
        channel: &str,
        unit: &str,
        kind: SeriesKind,
    ) -> Option<SeriesId> {
        self.labelled_series(meter, channel, unit, kind, &[])
    }

    /// The same, with labels besides those of the `labels` setting. The series keeps its first ones.
    pub fn labelled_series(
        &mut self,
        meter: Option<&str>,
        channel: &str,
        unit: &str,
        kind: SeriesKind,
        own: &[(String, String)],
    ) -> Option<SeriesId> {
        let meter = meter.unwrap_or(&self.recorder.meter);
        let Known { ids, key, .. } = &mut *self.known;
        key.clear();
        key.extend([meter, "\n", channel, "\n", unit]);
        if let Some(&id) = ids.get(key) {
            return Some(id);
        }
        let hints = &self.recorder.hints;
        let set = hints.labels.clone().unwrap_or_default().0;
        let own = own.iter().filter(|(name, _)| set.iter().all(|(other, _)| other != name));
        let labels = own.chain(&set).cloned().collect();
        let series =
            Series { labels, ..Series::new(meter, channel, unit, hints.series_kind.unwrap_or(kind)) };
        let id = self.sink.catalog.intern(series).inspect(|&id| _ = ids.insert(key.clone(), id));
        id.map_err(|error| self.bad(error.to_string())).ok()
    }

    /// A value that is not finite is missing, and gives no reading.
    pub fn push(&mut self, series: SeriesId, time: Option<Millis>, value: f64, flags: Flags) {
        self.known.has_untimed |= time.is_none();
        let time = match (time, self.known.untimed) {
            (Some(time), _) if !TIME_RANGE.contains(&time) => {
                return self.bad("a time is outside the years 1900 to 2999");
            }
            (Some(time), _) | (None, Untimed::Stamp(time)) => time,
            (None, Untimed::Blank) => NO_TIME,
            (None, Untimed::Refuse) => return,
        };
        if value.is_finite() {
            self.sink.rows.push(series, time, value, flags);
        }
    }

    /// The instant at which a clock in the `timezone` showed `wall`, which is counted as if it were UTC.
    /// Ask once for each frame: each `clock`, such as a meter's name, passes the repeated hour in order.
    pub fn local_time(&mut self, clock: &str, wall: Millis) -> Millis {
        match self.recorder.local(wall, false) {
            Local::Once(time) => time,
            Local::Twice { earlier, later } => {
                self.recorder.choose(xxh3_64(clock.as_bytes()), earlier, later)
            }
        }
    }

    /// Reports what is wrong with the frame. Reading goes on.
    pub fn bad(&mut self, cause: impl Into<String>) {
        (self.sink.on_bad_line)(BadLine { line: self.line, cause: cause.into() });
    }
}

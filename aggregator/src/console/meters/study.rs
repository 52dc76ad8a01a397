//! What a chart shows of one channel. Its stored readings pass through the node's plan again, so that
//! the expected band need not be stored.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use futures_util::TryStreamExt;
use jiff::tz::TimeZone;
use tokio::sync::Semaphore;
use wattmesh_analytics::{Pipeline, Plan, Report, Trace, Weather};
use wattmesh_chart::{HeatMap, Plot};
use wattmesh_history::Selection;
use wattmesh_protocol::{
    Catalog, Columns, DAY, Flags, HOUR, Key, MINUTE, Millis, Reading, Run, Series, SeriesId, SeriesKind,
};

use crate::api::fleet::ChannelStatus;
use crate::console::graph::BINS;
use crate::hub::Hub;
use crate::hub::views::ShowJudge;

/// The default detectors remember four weeks.
const WARM_UP: Millis = 29 * DAY;
/// Less is read of a series that would have more than this in the warm-up: one a second.
const WARM_UP_READINGS: i64 = WARM_UP / 1000;
/// The band is of hourly means, so the warm-up can do with one reading in this time.
const WARM_UP_STEP: Millis = MINUTE;
const HEAT: Range<Millis> = 28 * DAY..366 * DAY;
/// Further pages wait their turn.
static STUDIES: Semaphore = Semaphore::const_new(4);

pub struct Study {
    pub plot: Plot,
    /// Of the plot, which for a counter is its rate.
    pub unit: String,
    /// With its own unit. A counter has one only if its rate is known.
    pub heat: Option<(HeatMap, String)>,
    pub temperature: Plot,
    pub labels: Vec<(String, String)>,
}

/// The mean time between its readings.
pub fn step(channel: &ChannelStatus) -> Millis {
    (channel.last.as_millisecond() - channel.first.as_millisecond()) / channel.readings.max(1) as i64
}

impl Study {
    pub async fn of(
        hub: &Arc<Hub>,
        (meter, channel): (&str, &ChannelStatus),
        span: Range<Millis>,
        zone: &TimeZone,
    ) -> Result<Study> {
        let _turn = STUDIES.acquire().await?;
        let warm_up = WARM_UP.min(WARM_UP_READINGS * (step(channel) + 1));
        // An hour's band is known once the next has a reading.
        let times = span.start - warm_up..span.end + HOUR + step(channel).min(DAY);
        let (plan, weather) = hub.call(hub.layout.of_key(Key::of(meter)), ShowJudge(times.clone())).await?;
        let recorded = span.end - channel.first.as_millisecond();
        let days = (span.end - span.start).clamp(HEAT.start, HEAT.end).min(recorded.max(7 * DAY));
        let mut student =
            Student::new(plan, weather, &span, HeatMap::new(span.end - days + 1..span.end, zone));
        let (meter, name) = (Some(meter.into()), Some(channel.name.to_string()));
        let mut chunks =
            hub.readings(Selection { meter, channel: name, times, ..Selection::default() }).await?;
        while let Some(chunk) = chunks.try_next().await? {
            let unit = channel.unit.clone();
            let read = move || {
                let runs = chunk.runs().filter(|(series, _)| series.unit == unit);
                runs.for_each(|(series, run)| student.read(series, run));
                student
            };
            student = tokio::task::spawn_blocking(read).await?;
        }
        Ok(student.finish(&channel.unit))
    }
}

struct Student {
    pipeline: Pipeline,
    catalog: Catalog,
    span: Range<Millis>,
    /// The readings as they are, and a counter's rate. Which is wanted shows only at the end.
    own: (Plot, HeatMap),
    rate: (Plot, HeatMap),
    next_taken: Millis,
}

impl Student {
    fn new(plan: Plan, weather: Weather, span: &Range<Millis>, heat: HeatMap) -> Student {
        let (mut pipeline, own) = (Pipeline::new(plan), (Plot::new(span.clone(), BINS), heat));
        pipeline.weather = weather;
        let (catalog, span) = (Catalog::default(), span.clone());
        Student { pipeline, catalog, span, rate: own.clone(), own, next_taken: Millis::MIN }
    }

    fn read(&mut self, series: &Series, run: Run<'_>) {
        let Ok(id) = self.catalog.intern(series.clone()) else { return };
        let mut columns = Columns::default();
        for Reading { time, value, flags, .. } in run.readings() {
            // Each amount counts.
            if time < self.next_taken && time < self.span.start && series.kind != SeriesKind::Amount {
                continue;
            }
            self.next_taken = time + WARM_UP_STEP;
            plot(&mut self.own, time, value, flags);
            // In order of time nothing is late, and the pipeline finds the repeats again.
            columns.add(Reading { time, value, flags: flags & Flags::OUT_OF_RANGE, weight: 1.0 });
        }
        columns.end_run(id);
        let mut report = Report { trace: Some(Trace::default()), ..Report::default() };
        self.pipeline.inspect(&mut self.catalog, &mut columns, &mut report);
        let (Trace { samples, bands }, is_rate) = (report.trace.unwrap_or_default(), self.is_rate());
        if is_rate {
            for (_, time, value) in samples {
                let flags = run.times.binary_search(&time).map_or(Flags::empty(), |row| run.flags[row]);
                plot(&mut self.rate, time, value, flags);
            }
        }
        let judged = if is_rate { &mut self.rate.0 } else { &mut self.own.0 };
        bands.into_iter().for_each(|band| judged.add_band(band.time, band.low, band.high));
    }

    fn is_rate(&self) -> bool {
        self.catalog.iter().any(|(id, series)| self.pipeline.unit(id, &self.catalog) != *series.unit)
    }

    fn finish(self, own_unit: &str) -> Study {
        let mut temperature = Plot::new(self.span.clone(), BINS);
        self.pipeline.weather.iter().for_each(|(time, celsius)| temperature.add_reading(time, celsius));
        let series = self.catalog.iter().next().map(|(_, series)| series.clone()).unwrap_or_default();
        let rate_unit = self.is_rate().then(|| self.pipeline.unit(SeriesId(0), &self.catalog));
        let heat = match &rate_unit {
            Some(unit) => Some((self.rate.1, unit.clone())),
            None => (series.kind != SeriesKind::Counter).then(|| (self.own.1, own_unit.into())),
        };
        // A span may be too short for a rate.
        let (plot, unit) = match rate_unit.filter(|_| self.rate.0.points().nth(1).is_some()) {
            Some(unit) => (self.rate.0, unit),
            None => (self.own.0, own_unit.into()),
        };
        Study { plot, unit, heat, temperature, labels: series.labels }
    }
}

fn plot((plot, heat): &mut (Plot, HeatMap), time: Millis, value: f64, flags: Flags) {
    plot.add_reading(time, value);
    if flags.contains(Flags::OUTLIER) {
        plot.add_outlier(time, value);
    }
    if !flags.contains(Flags::OUT_OF_RANGE) {
        heat.add(time, value);
    }
}

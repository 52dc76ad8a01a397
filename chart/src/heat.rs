//! A heat map: a column for each day on the local clock, and a row for each hour.

use std::fmt::Write;
use std::ops::Range;

use jiff::ToSpan;
use jiff::tz::TimeZone;
use maud::{Markup, html};
use wattmesh_protocol::{HOUR, Millis, timestamp};

use crate::draw::{percent, time_axis};

const SHADES: usize = 12;
/// Cells have gaps between them up to this many days.
const GAPS_UP_TO: usize = 100;

#[derive(Clone, Debug)]
pub struct HeatMap {
    zone: TimeZone,
    /// The start of each day, and the end of the last.
    days: Vec<Millis>,
    /// A sum and a count for each hour of each day.
    cells: Vec<(f64, u32)>,
    /// The times that go to the cell that was last added to.
    current: (Range<Millis>, usize),
}

impl HeatMap {
    /// It has all the days that the span touches.
    pub fn new(span: Range<Millis>, zone: &TimeZone) -> HeatMap {
        let dates = timestamp(span.start).to_zoned_datetime(zone.clone()).date().series(1.day());
        let mut days = Vec::new();
        for start in dates.filter_map(|date| date.to_zoned_datetime(zone.clone()).ok()) {
            if *days.push_mut(start.timestamp().as_millisecond()) >= span.end && days.len() > 1 {
                break;
            }
        }
        let cells = vec![(0.0, 0); 24 * days.len().saturating_sub(1)];
        HeatMap { zone: zone.clone(), days, cells, current: (0..0, 0) }
    }

    pub fn add(&mut self, time: Millis, value: f64) {
        if !self.current.0.contains(&time) {
            let day = self.days.partition_point(|start| *start <= time);
            if day == 0 || day == self.days.len() {
                return;
            }
            let local = time + 1000 * Millis::from(self.zone.to_offset(timestamp(time)).seconds());
            let (start, hour) = (time - local.rem_euclid(HOUR), local.div_euclid(HOUR).rem_euclid(24));
            self.current = (start..start + HOUR, 24 * (day - 1) + hour as usize);
        }
        if value.is_finite() {
            let (sum, count) = &mut self.cells[self.current.1];
            (*sum, *count) = (*sum + value, count.saturating_add(1));
        }
    }

    fn means(&self) -> impl Iterator<Item = (usize, f64)> {
        let means = self.cells.iter().map(|&(sum, count)| sum / f64::from(count)).enumerate();
        means.filter(|(_, mean)| mean.is_finite())
    }

    /// The values of the lightest and the darkest shade, which a few extreme hours do not decide.
    pub fn range(&self) -> Option<(f64, f64)> {
        let mut means: Vec<_> = self.means().map(|(_, mean)| mean).collect();
        means.sort_by(f64::total_cmp);
        let spared = means.len() / 100;
        Some((*means.get(spared)?, means[means.len() - 1 - spared]))
    }

    /// `link` gives a day's title and where it leads.
    pub fn render(&self, label: &str, link: impl Fn(Range<Millis>) -> (String, String)) -> Markup {
        let ((low, high), days) = (self.range().unwrap_or_default(), self.cells.len() / 24);
        let (width, height) = if days <= GAPS_UP_TO { (1.0 - days as f32 / 600.0, 0.86) } else { (1.0, 1.0) };
        let mut shades = vec![String::new(); SHADES];
        for (cell, mean) in self.means() {
            let share = if high > low { (mean - low) / (high - low) } else { 0.5 };
            let shade = &mut shades[((share * SHADES as f64) as usize).min(SHADES - 1)];
            _ = write!(shade, "M{} {}h{width:.2}v{height}h-{width:.2}z", cell / 24, cell % 24);
        }
        let span =
            self.days.first().copied().unwrap_or_default()..self.days.last().copied().unwrap_or_default();
        html! {
            div.chart.heat {
                svg role="group" aria-label=(label) {
                    @for hour in [0, 6, 12, 18] {
                        text.value x="-8" y=(percent((f64::from(hour) + 0.5) / 24.0)) { (format!("{hour:02}:00")) }
                    }
                    (time_axis(&span, &self.zone))
                    svg viewBox={ "0 0 " (days) " 24" } preserveAspectRatio="none" {
                        @for (shade, cells) in shades.iter().enumerate() {
                            path.cells fill-opacity=(percent((shade + 1) as f64 / SHADES as f64)) d=(cells) {}
                        }
                        @for (day, ends) in self.days.windows(2).enumerate() {
                            @let (title, href) = link(ends[0]..ends[1]);
                            a.day href=(href) tabindex="-1" { title { (title) } rect x=(day) width="1" height="24" {} }
                        }
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use wattmesh_protocol::{DAY, MINUTE};

    use super::*;

    #[test]
    fn hours_are_those_of_the_local_clock_through_a_change_of_it() {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let saturday = "2027-03-26T23:00:00Z".parse::<jiff::Timestamp>().unwrap().as_millisecond();
        let mut map = HeatMap::new(saturday..saturday + 2 * DAY, &zone);
        for time in (saturday - DAY..saturday + 5 * DAY).step_by(10 * MINUTE as usize) {
            map.add(time, timestamp(time).to_zoned_datetime(zone.clone()).hour().into());
        }
        assert!(map.means().all(|(cell, mean)| mean == (cell % 24) as f64));
        assert!(map.means().map(|(cell, _)| cell).eq((0..72).filter(|cell| *cell != 24 + 2)));
    }
}

//! The markup of a chart. Text is always escaped.

use std::ops::Range;

use jiff::tz::TimeZone;
use maud::{Markup, html};
use wattmesh_protocol::{Millis, Severity};

use crate::Plot;
use crate::axis::{Scale, across, time_ticks};
use crate::plot::Bins;
use crate::shapes::{Canvas, SIDE};

/// The style shows one set of time labels or the other, by the chart's width.
const TIME_LABELS: [(&str, i64); 2] = [("many", 12), ("few", 4)];

/// An alert, as a stripe across a chart.
#[derive(Clone, Debug)]
pub struct Mark {
    pub span: Range<Millis>,
    pub severity: Severity,
    /// Shown while the pointer is over it.
    pub title: String,
    pub link: Option<String>,
}

impl Mark {
    fn touches(&self, span: &Range<Millis>) -> bool {
        self.span.start < span.end && self.span.end >= span.start
    }
}

#[derive(Clone, Copy)]
pub struct Chart<'a> {
    pub plot: &'a Plot,
    pub marks: &'a [Mark],
    pub unit: &'a str,
    pub zone: &'a TimeZone,
    /// For those who cannot see it.
    pub label: &'a str,
}

pub(crate) fn percent(share: f64) -> String {
    format!("{:.2}%", 100.0 * share)
}

impl Chart<'_> {
    pub fn render(self) -> Markup {
        let Plot { span, readings, expected, outliers, results } = self.plot;
        let canvas = Canvas { span, scale: self.scale() };
        html! {
            div.chart {
                span.unit { (self.unit) }
                svg role="group" aria-label=(self.label) {
                    @for (depth, label) in canvas.scale.ticks() {
                        line.grid x2="100%" y1=(percent(depth)) y2=(percent(depth)) {}
                        text.value x="-8" y=(percent(depth)) { (label) }
                    }
                    (time_axis(span, self.zone))
                    (stripes(span, self.marks))
                    svg.data viewBox={ "0 0 " (SIDE) " " (SIDE) } preserveAspectRatio="none" {
                        svg { path.expected d=(canvas.blocks(expected)) {} }
                        @if let Some(extremes) = canvas.extremes(readings) { path.extremes d=(extremes) {} }
                        path.readings d=(canvas.means(readings)) {}
                        @if !results.is_empty() { path.results d=(canvas.dots(results)) {} }
                        @if !outliers.is_empty() { path.outliers d=(canvas.dots(outliers)) {} }
                    }
                }
            }
        }
    }

    /// Of only what this chart has.
    pub fn legend(self) -> Markup {
        let Plot { span, readings, expected, outliers, .. } = self.plot;
        let has_mark =
            |severity| self.marks.iter().any(|mark| mark.severity == severity && mark.touches(span));
        keys([readings.has_spread(), !expected.is_empty(), !outliers.is_empty()], has_mark)
    }

    /// Every reading fits, and as much of the band as leaves them a third of the height.
    fn scale(self) -> Scale {
        let ends = |bins: &Bins| {
            bins.filled().map(|bin| (bin.low, bin.high)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
        };
        let (low, high) = ends(&self.plot.readings).or(ends(&self.plot.expected)).unwrap_or_default();
        let (band_low, band_high) = ends(&self.plot.expected).unwrap_or((low, high));
        let room = if high > low { high - low } else { f64::INFINITY };
        Scale::around(band_low.max(low - room).min(low), band_high.min(high + room).max(high))
    }
}

pub(crate) fn time_axis(span: &Range<Millis>, zone: &TimeZone) -> Markup {
    html! {
        @for (class, most) in TIME_LABELS {
            g class=(class) {
                @for (time, label) in time_ticks(span, zone, most) {
                    @let x = percent(across(span, time));
                    line.grid x1=(x) x2=(x) y2="100%" {}
                    text.time x=(x) y="100%" dy="18" { (label) }
                }
            }
        }
    }
}

/// The worst are drawn last, and so on top.
fn stripes(span: &Range<Millis>, marks: &[Mark]) -> Markup {
    let mut marks: Vec<_> = marks.iter().filter(|mark| mark.touches(span)).collect();
    marks.sort_by_key(|mark| mark.severity);
    html! {
        @for mark in marks {
            @let [from, to] = [mark.span.start, mark.span.end].map(|time| across(span, time).clamp(0.0, 1.0));
            // A rectangle of no width has no outline either.
            @let (x, width) = (percent(from), percent((to - from).max(0.0001)));
            a.mark.(mark.severity.name()) href=[&mark.link] {
                title { (mark.title) }
                rect.stripe x=(x) width=(width) height="100%" {}
                rect.tab x=(x) width=(width) y="-7" height="3" {}
            }
        }
    }
}

/// Marks alone, in one line. Timelines of one span show which meters had trouble together.
pub fn timeline(span: &Range<Millis>, covered: &Range<Millis>, marks: &[Mark]) -> Markup {
    let [from, to] = [covered.start, covered.end].map(|time| percent(across(span, time)));
    html! {
        svg.timeline {
            line x1=(from) x2=(to) y1="50%" y2="50%" {}
            (stripes(span, marks))
        }
    }
}

/// For several charts together.
pub fn legend() -> Markup {
    keys([true, true, false], |_| true)
}

fn keys([extremes, expected, outliers]: [bool; 3], has_mark: impl Fn(Severity) -> bool) -> Markup {
    html! {
        ul.legend {
            li.readings { "readings" @if extremes { ", or their mean" } }
            @if extremes { li.extremes { "lowest to highest" } }
            @if expected { li.expected { "expected hourly mean" } }
            @if outliers { li.outliers { "outlier" } }
            @for severity in [Severity::Info, Severity::Warning, Severity::Critical] {
                @if has_mark(severity) { li class=(severity.name()) { (severity.name()) } }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use wattmesh_protocol::HOUR;

    use super::*;

    #[test]
    fn a_chart_draws_its_readings_and_marks_and_keeps_text_as_text() {
        let mut plot = Plot::new(0..4 * HOUR, 100);
        [0.0, 4.0, 2.0].into_iter().zip(0..).for_each(|(value, hour)| plot.add_reading(hour * HOUR, value));
        let text = "\"><b>";
        let marks = [HOUR..2 * HOUR, 5 * HOUR..6 * HOUR].map(|span| Mark {
            span,
            severity: Severity::Warning,
            title: text.into(),
            link: Some(text.into()),
        });
        let chart = Chart { plot: &plot, marks: &marks, unit: text, zone: &TimeZone::UTC, label: text };
        let markup = chart.render().into_string();
        assert!(markup.contains(r#"d="M0 2000h0l500 -2000l500 1000""#), "{markup}");
        assert_eq!(markup.matches(r#"class="stripe""#).count(), 1);
        assert!(markup.contains(r#"x="25.00%" width="25.00%""#) && !markup.contains("<b>"));
    }
}

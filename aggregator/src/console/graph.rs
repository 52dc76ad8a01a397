//! A chart that can be read under the pointer and zoomed into, and the span of time that it shows.

use std::ops::Range;

use anyhow::anyhow;
use axum::http::StatusCode;
use jiff::Timestamp;
use maud::{Markup, html};
use serde::Deserialize;
use wattmesh_chart::{Chart, Mark};
use wattmesh_protocol::{Alert, Millis, Period, SECOND, TIME_RANGE, timestamp};

use super::visit::Visit;
use crate::api::Failure;

pub const BINS: u16 = 800;

/// The part of a query that picks the span.
#[derive(Deserialize)]
pub struct Window {
    from: Option<Timestamp>,
    to: Option<Timestamp>,
    /// In place of `from`.
    last: Option<Period>,
}

impl Window {
    /// What the query leaves open is taken from the `usual`.
    pub fn span(&self, usual: Range<Millis>) -> Result<Range<Millis>, Failure> {
        let end = self.to.map_or(usual.end, Timestamp::as_millisecond);
        let length = self.last.map_or(usual.end - usual.start, |last| last.0);
        let span = within_range(self.from.map_or(end - length, Timestamp::as_millisecond)..end);
        if span.is_empty() {
            return Err(Failure(StatusCode::BAD_REQUEST, anyhow!("`from` must be before `to`")));
        }
        Ok(span)
    }

    /// It does not move on as readings come.
    pub fn is_fixed(&self) -> bool {
        self.to.is_some()
    }
}

fn within_range(span: Range<Millis>) -> Range<Millis> {
    span.start.max(*TIME_RANGE.start())..span.end.min(*TIME_RANGE.end())
}

impl Visit {
    /// This page, for another span.
    pub fn during(&self, span: Range<Millis>) -> String {
        let Range { start, end } = within_range(span);
        self.with_window(&[("from", &timestamp(start).to_string()), ("to", &timestamp(end).to_string())])
    }

    fn with_window(&self, window: &[(&str, &str)]) -> String {
        self.changing(&["from", "to", "last"], window)
    }

    /// An alert on a chart that ends at `end`.
    pub fn mark(&self, alert: &Alert, end: Millis, link: String) -> Mark {
        Mark {
            span: alert.start..alert.end.unwrap_or(end).max(alert.start),
            severity: alert.severity,
            title: format!("{}: {}", self.date(alert.start), alert.message),
            link: Some(link),
        }
    }

    /// Links to choose a span by, each with its name and its window.
    pub fn spans(&self, choices: &[(&str, &[(&str, &str)])]) -> Markup {
        let here = self.changing(&[], &[]);
        html! {
            nav.tabs aria-label="Span of time" {
                @for (name, window) in choices {
                    @let href = self.with_window(window);
                    a href=(href) aria-current=[(href == here).then_some("true")] { (name) }
                }
            }
        }
    }

    /// What dragging does, for a keyboard or a thumb.
    pub fn steps(&self, Range { start, end }: Range<Millis>) -> Markup {
        let half = ((end - start) / 2).max(2 * SECOND);
        let steps = [
            ("←", "Earlier", start - half..end - half),
            ("−", "Zoom out", start - half..end + half),
            ("+", "Zoom in", start.midpoint(end) - half / 2..start.midpoint(end) + half / 2),
            ("→", "Later", start + half..end + half),
        ];
        html! {
            nav.tabs aria-label="Move and zoom" {
                @for (sign, name, span) in steps {
                    a href=(self.during(span)) title=(name) aria-label=(name) { (sign) }
                }
            }
        }
    }
}

/// It needs `graph.js` and `graph.css`.
pub fn graph(chart: Chart<'_>) -> Markup {
    let span = chart.plot.span();
    let points = chart.plot.points().map(|(time, values)| (time - span.start, values.map(|one| one as f32)));
    let points = serde_json::to_string(&points.collect::<Vec<_>>()).unwrap_or_default();
    html! {
        div.graph data-from=(span.start) data-to=(span.end) data-unit=(chart.unit) data-points=(points) {
            (chart.render())
        }
    }
}

//! A grid as of a time, with what has a supply and what has an alert.

mod map;

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use anyhow::anyhow;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use jiff::Timestamp;
use maud::{Markup, html};
use serde::Deserialize;
use wattmesh_analytics::wording::{counted, number};
use wattmesh_chart::{Mark, timeline};
use wattmesh_protocol::{Alert, DAY, Millis, Period, Severity, TIME_RANGE, timestamp};
use wattmesh_topology::attribute::{COORDINATES, FROM, KIND, NAME, TO};
use wattmesh_topology::picture::{Figure, MAX_VERTICES, Supply};

use super::alerts::{self, silences};
use super::frame::Page;
use super::meters;
use super::parts::{empty, heading, link};
use super::visit::Visit;
use crate::api::{Failure, Shared};
use crate::grids::drawing::{DrawGrid, Drawing};
use crate::layout::HOME;

const LISTED_ALERTS: usize = 20;

#[derive(Deserialize)]
pub struct Choice {
    grid: Option<Arc<str>>,
    /// Without it the page follows the clock.
    at: Option<Timestamp>,
    /// An element or a meter.
    id: Option<String>,
    /// How much time the slider covers.
    last: Option<Period>,
    /// Where it ends. The script sets it, so that the marks stay put while the slider moves.
    to: Option<Timestamp>,
}

pub async fn page(State(hub): Shared, visit: Visit, Query(choice): Query<Choice>) -> Result<Page, Failure> {
    let time =
        choice.at.map_or(visit.now, Timestamp::as_millisecond).clamp(*TIME_RANGE.start(), *TIME_RANGE.end());
    let length = choice.last.map_or(7 * DAY, |last| last.0);
    let end = if (visit.now - length..=visit.now).contains(&time) { visit.now } else { time + length / 2 };
    let end = choice
        .to
        .map(Timestamp::as_millisecond)
        .filter(|&to| (to - length..=to).contains(&time))
        .unwrap_or(end);
    let span = end - length..end;
    let call = DrawGrid { grid: choice.grid.clone(), time, wanted: choice.id.clone(), span: span.clone() };
    let mut drawing = hub.call(HOME, call).await?;
    drawing.alerts.sort_by_key(|alert| Reverse((alert.severity, alert.start)));
    let Drawing { grids, picture, alerts: firing, .. } = &drawing;
    let Some(grid) = &drawing.grid else {
        if choice.grid.is_some() {
            return Err(Failure(StatusCode::NOT_FOUND, anyhow!("there is no grid of that name")));
        }
        let advice = html! {
            code { "wattmesh topology import FILE" } " stores one. With meters attached to it, an outage "
            "becomes one alert that names its place."
        };
        let remark = "What is joined to what, at any time.";
        return Ok(visit.page(
            "Grid",
            html! { (heading("Grid", remark, html! {})) section.card { (empty("No grid yet", advice)) } },
        ));
    };
    let content = html! {
        header.heading {
            div { h1 { "Grid" } p #counts data-live { (counts(&drawing)) } }
            form #find .row action="/grid" role="search" data-instant {
                @if grids.len() > 1 {
                    select name="grid" aria-label="Grid" { @for name in grids { option selected[name == grid] { (name) } } }
                }
                input type="hidden" name="at" value=[choice.at];
                input type="hidden" name="last" value=[choice.last];
                input type="search" name="id" placeholder="Id or meter" aria-label="An element's id, or a meter";
                button { "Find" }
            }
        }
        section.card {
            (clock(&visit, &choice, &drawing, (time, &span)))
            div #remarks data-live {
                @if picture.vertices.is_empty() {
                    p.notice { "The grid has nothing at this time. " @if let Some(first) = drawing.first { "Its first version is of " a href=(as_of(&visit, first)) { (visit.date(first)) } "." } }
                } @else if !picture.is_whole {
                    p.notice {
                        "These are the " (number(MAX_VERTICES as u64)) " vertices nearest to "
                        @if drawing.chosen.is_some() { "the one chosen" } @else { "the sources" }
                        ". Choose one with a dotted ring, or find an element, to see the grid around it."
                    }
                }
            }
            (map::render(&visit, &drawing, html! { @if let Some(id) = &choice.id { (details(&visit, &drawing, id)) } }))
        }
        div #alerts data-live {
            section.card {
                h2 { @if choice.at.is_some() { "Alerts that fired then" } @else { "Alerts on this grid" } }
                @if firing.is_empty() { p.faint { "None." } } @else { (alerts::rows(&visit, &firing[..firing.len().min(LISTED_ALERTS)])) }
                @if firing.len() > LISTED_ALERTS { p.faint.after-list { "These are the gravest of " (firing.len()) "." } }
            }
        }
        (silences::dialog(&visit, firing.iter().chain(&drawing.events).map(|alert| alert.kind)))
    };
    Ok(visit.page("Grid", content).with("alerts.css").with("grid.css").with("grid.js"))
}

/// Where one of a grid's own alerts is. Its channel is the grid, and its subject the element.
pub fn address(alert: &Alert) -> String {
    let at = timestamp(alert.start).to_string();
    let query = [("grid", &*alert.channel), ("id", alert.scope.name()), ("at", &at)];
    link("/grid", &query[..if alert.is_firing() { 2 } else { 3 }])
}

fn as_of(visit: &Visit, time: Millis) -> String {
    visit.changing(&["at", "to"], &[("at", &timestamp(time).to_string())])
}

fn counts(Drawing { picture, cut_off, .. }: &Drawing) -> Markup {
    let (mut meters, mut dark) = (0, 0);
    for Figure { id, supply, meters: own, .. } in &picture.vertices {
        meters += own.len() as u64;
        dark += if *supply != Supply::Energised || cut_off.contains(id) { own.len() as u64 } else { 0 };
    }
    html! {
        (counted(picture.figures().count() as u64, "element"))
        @if meters > 0 { " and " (counted(meters, "meter")) }
        @if !picture.is_whole { " are drawn" }
        @if dark > 0 { ", " (number(dark)) " with no supply" }
    }
}

/// The slider, with the grid's versions and its own alerts along it.
fn clock(
    visit: &Visit,
    choice: &Choice,
    drawing: &Drawing,
    (time, span): (Millis, &Range<Millis>),
) -> Markup {
    let version = |&time: &Millis| Mark {
        span: time..time,
        severity: Severity::Info,
        title: format!("{}: a new version", visit.date(time)),
        link: Some(as_of(visit, time)),
    };
    let event = |alert: &Alert| visit.mark(alert, span.end, as_of(visit, alert.start));
    let marks: Vec<_> =
        drawing.versions.iter().map(version).chain(drawing.events.iter().map(event)).collect();
    let spans = [
        ("Day", &[("last", "1d")][..]),
        ("Week", &[]),
        ("Month", &[("last", "30d")]),
        ("Year", &[("last", "365d")]),
    ];
    html! {
        div #when .heading data-live {
            h2 { @if choice.at.is_some() { "As of " (visit.time(time)) } @else { "Now" } }
            div.row {
                (visit.spans(&spans))
                nav.tabs aria-label="Versions" {
                    a href=[drawing.earlier.map(|time| as_of(visit, time))] { "← Change" }
                    a href=[drawing.later.map(|time| as_of(visit, time))] { "Change →" }
                    a href=(visit.changing(&["at", "to"], &[])) aria-current=[choice.at.is_none().then_some("true")] { "Now" }
                }
            }
        }
        div.slider {
            div #marks data-live { (timeline(span, span, &marks)) }
            input #time type="range" min="0" max="1000" value=(1000 * (time - span.start) / (span.end - span.start)) aria-label="Time"
                data-from=(span.start) data-to=(span.end) data-ends-now[span.end == visit.now];
            div.heading { small { (visit.date(span.start)) } small { @if span.end == visit.now { "now" } @else { (visit.date(span.end)) } } }
        }
    }
}

fn details(visit: &Visit, drawing: &Drawing, wanted: &str) -> Markup {
    let found = drawing.chosen.as_ref().and_then(|(id, attributes)| {
        Some((drawing.picture.figures().find(|figure| figure.id == *id)?, attributes))
    });
    let Some((figure, attributes)) = found else {
        return html! { p.notice.warning { "At this time the grid has no element with the id " code { (wanted) } ", and no such meter." } };
    };
    let (state, colour) = map::state(drawing, figure);
    html! {
        section #element .card {
            div.heading {
                h2 { (figure.name.as_ref().unwrap_or(&figure.id)) " " small { (figure.kind.name()) } }
                a.button.quiet.small href=(visit.changing(&["id"], &[])) data-choose aria-label="Close" { "×" }
            }
            p { span.badge.(colour) { (state) } }
            dl.facts {
                div { dt { "id" } dd { (figure.id) } }
                @for (name, value) in attributes.iter().filter(|(name, _)| ![KIND, NAME, COORDINATES].contains(&name.as_str())) {
                    div { dt { (name) } dd { @match value.as_text() {
                        Some(id) if [FROM, TO].contains(&name.as_str()) => a href=(map::choosing(visit, id)) data-choose { (id) },
                        Some(text) => (text),
                        None => (value),
                    } } }
                }
            }
            @if !figure.meters.is_empty() {
                p.row { span.faint { "Meters:" } @for meter in &figure.meters { a href=(meters::address(meter)) { (meter) } } }
            }
        }
    }
}

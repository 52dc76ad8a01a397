//! One meter: a channel's chart and heat map, its alerts, and its other channels.

use std::ops::Range;
use std::sync::Arc;

use anyhow::anyhow;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use maud::{Markup, html};
use serde::Deserialize;
use wattmesh_analytics::wording::{counted, number, quantity};
use wattmesh_chart::{Chart, Mark};
use wattmesh_protocol::{Alert, AlertId, DAY, HOUR, Millis, Scope, timestamp};

use super::study::Study;
use crate::api::fleet::{ChannelStatus, MeterStatus, no_such_meter};
use crate::api::{Failure, Shared};
use crate::console::alerts::{self, silences};
use crate::console::frame::Page;
use crate::console::graph::{Window, graph};
use crate::console::parts::{empty, link, series_kind};
use crate::console::visit::Visit;
use crate::hub::Hub;
use crate::layout::HOME;
use crate::partition::alert_index::AlertSearch;

const MARKS: usize = 300;
const LISTED_ALERTS: usize = 5;
const LISTED_CHANNELS: usize = 200;

#[derive(Deserialize)]
pub struct Choice {
    meter: Arc<str>,
    channel: Option<Arc<str>>,
    /// Needed only where a channel has had two.
    unit: Option<Arc<str>>,
}

/// A channel during a span, with the alerts that concern it.
pub struct Scene {
    span: Range<Millis>,
    study: Study,
    marks: Vec<Mark>,
    title: String,
}

impl Scene {
    pub async fn of(
        hub: &Arc<Hub>,
        visit: &Visit,
        (meter, channel): (&Arc<str>, &ChannelStatus),
        span: Range<Millis>,
    ) -> Result<Scene, Failure> {
        let before = Some((span.end, AlertId(0)));
        let search =
            AlertSearch { meter: Some(meter.clone()), before, most: MARKS, ..AlertSearch::default() };
        let study = Study::of(hub, (meter, channel), span.clone(), &visit.zone);
        let (study, found) = tokio::join!(study, hub.call(HOME, search));
        let concerns =
            |alert: &&Alert| alert.channel == channel.name || matches!(alert.scope, Scope::Many { .. });
        let mark = |alert: &Alert| visit.mark(alert, span.end, alerts::address(alert));
        let marks = found?.alerts.iter().filter(concerns).map(mark).collect();
        Ok(Scene { study: study?, marks, title: format!("{} of {meter}", channel.name), span })
    }

    /// The charts, under a heading and the links that choose their span.
    pub fn render(&self, visit: &Visit, heading: Markup, spans: Markup) -> Markup {
        let Scene { span, study: Study { plot, unit, temperature, .. }, marks, title } = self;
        let chart = Chart { plot, marks, unit, zone: &visit.zone, label: title };
        html! {
            section #chart .card {
                div.heading {
                    div { h2 { (heading) } p { (visit.date(span.start)) " to " (visit.date(span.end)) } }
                    div.row { (spans) (visit.steps(span.clone())) }
                }
                @if plot.is_empty() {
                    (empty("No readings in this span", "Zoom out, or choose another."))
                } @else {
                    (graph(chart))
                    div.heading { (chart.legend()) small { "Drag across the chart to zoom in." } }
                }
                @if !temperature.is_empty() {
                    div.low {
                        h3 { "Outdoor temperature" }
                        (graph(Chart { plot: temperature, marks: &[], unit: "°C", label: "Outdoor temperature", ..chart }))
                    }
                }
            }
        }
    }

    fn heat(&self, visit: &Visit) -> Option<Markup> {
        let (heat, unit) = self.study.heat.as_ref()?;
        let (low, high) = heat.range()?;
        let day = |day: Range<Millis>| (visit.format(day.start, "%a %-d %b %Y"), visit.during(day));
        Some(html! {
            section #heat .card {
                div.heading {
                    div { h2 { "By day and hour" } p { "The mean of each hour. Choose a day to chart it." } }
                    div.shades { (quantity(low, "")) i {} (quantity(high, unit)) }
                }
                (heat.render(&format!("Hourly means of {}", self.title), day))
            }
        })
    }
}

pub async fn page(
    State(hub): Shared,
    visit: Visit,
    Query(choice): Query<Choice>,
    Query(window): Query<Window>,
) -> Result<Page, Failure> {
    let meter = hub.meter(&choice.meter).await?.ok_or_else(no_such_meter)?;
    let is_chosen = |channel: &&ChannelStatus| {
        choice.channel.iter().all(|name| *name == channel.name)
            && choice.unit.iter().all(|unit| *unit == channel.unit)
    };
    let channel = meter.channels.iter().find(is_chosen);
    let channel =
        channel.ok_or_else(|| Failure(StatusCode::NOT_FOUND, anyhow!("the meter has no such channel")))?;
    let (first, end) = (channel.first.as_millisecond(), channel.last.as_millisecond() + 1);
    let span = window.span(first.max(end - 7 * DAY).min(end - HOUR)..end)?;
    let search =
        AlertSearch { meter: Some(meter.name.clone()), most: LISTED_ALERTS, ..AlertSearch::default() };
    let (scene, latest) =
        tokio::join!(Scene::of(&hub, &visit, (&meter.name, channel), span.clone()), hub.call(HOME, search));
    let (scene, latest) = (scene?, latest?);
    let spans = visit.spans(&[
        ("Day", &[("last", "1d")]),
        ("Week", if end - first > 7 * DAY { &[] } else { &[("last", "7d")] }),
        ("Month", &[("last", "30d")]),
        ("All", &[("from", &channel.first.to_string())]),
    ]);
    let [from, to] = [span.start, span.end].map(|time| timestamp(time).to_string());
    let csv = [("meter", &*meter.name), ("channel", &*channel.name), ("from", &from), ("to", &to)];
    let content = html! {
        div #meter .stack data-live[!window.is_fixed()] {
            header.heading {
                div {
                    a.crumb href="/meters" { "Meters" }
                    h1 { (meter.name) }
                    p {
                        "Last read " (visit.ago(end - 1))
                        @if let Some(agent) = &meter.agent { " by " a href=(link("/mesh", [("search", agent)])) { (agent) } }
                        @for (key, value) in &scene.study.labels { " · " (key) ": " (value) }
                    }
                }
                div.row {
                    a.button href=(link("/api/v1/readings", csv)) download="readings.csv" { "Download CSV" }
                    (silences::button(&visit, &meter.name, None))
                }
            }
            (scene.render(&visit, title(channel, &scene.study), spans))
            @if let Some(heat) = scene.heat(&visit) { (heat) }
            section.card {
                div.heading {
                    h2 { "Latest alerts" }
                    @if latest.next.is_some() {
                        a href=(link("/alerts", [("meter", &*meter.name), ("state", "all")])) { "All its alerts" }
                    }
                }
                @if latest.alerts.is_empty() { p.faint { "It has had none." } } @else { (alerts::rows(&visit, &latest.alerts)) }
            }
            (channels(&visit, &meter, channel))
        }
        (silences::dialog(&visit, latest.counts.keys().map(|class| class.kind)))
    };
    Ok(visit.page(&meter.name, content).with("alerts.css").with("graph.css").with("graph.js"))
}

fn title(channel: &ChannelStatus, study: &Study) -> Markup {
    html! { (channel.name) @if study.unit != *channel.unit { " " small { "as a rate" } } }
}

fn channels(visit: &Visit, meter: &MeterStatus, shown: &ChannelStatus) -> Markup {
    let address = |channel: &ChannelStatus| {
        let has_twin = meter.channels.iter().filter(|other| other.name == channel.name).count() > 1;
        let choice = [("channel", &*channel.name), ("unit", &*channel.unit)];
        visit.changing(&["channel", "unit"], &choice[..1 + usize::from(has_twin)])
    };
    html! {
        section #channels .card {
            h2 { "Channels" }
            div.table { table.folds {
                thead { tr { th { "Channel" } th { "Kind" } th.number { "Latest" } th { "Read" } th { "Since" } th.number { "Readings" } } }
                tbody { @for channel in meter.channels.iter().take(LISTED_CHANNELS) {
                    tr {
                        td.name {
                            a href=(address(channel)) { (channel.name) }
                            @if meter.channels.len() > 1 && std::ptr::eq(channel, shown) { " " span.badge.active { "charted" } }
                        }
                        td.faint.minor { (series_kind(channel.kind)) }
                        td.number { @if let Some(value) = channel.value { (quantity(value, &channel.unit)) } }
                        td.faint { (visit.ago(channel.last.as_millisecond())) }
                        td.faint.minor { (visit.time(channel.first.as_millisecond())) }
                        td.number.faint.minor { (number(channel.readings)) }
                    }
                } }
            } }
            @if meter.channels.len() > LISTED_CHANNELS {
                p.faint { "These are the first of " (counted(meter.channels.len() as u64, "channel")) "." }
            }
        }
    }
}

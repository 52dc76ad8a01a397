//! One alert, with the chart that explains it.

use std::ops::Range;
use std::sync::Arc;

use anyhow::anyhow;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use maud::{Markup, html};
use serde::Deserialize;
use wattmesh_analytics::wording::{counted, length, quantity};
use wattmesh_protocol::{Alert, AlertKind, MINUTE, Millis, Scope};

use super::{actions, kind_name, silences};
use crate::api::fleet::ChannelStatus;
use crate::api::{Failure, Shared};
use crate::console::frame::Page;
use crate::console::graph::Window;
use crate::console::grid;
use crate::console::meters::one::Scene;
use crate::console::meters::{self, study};
use crate::console::visit::Visit;
use crate::hub::views::FindAlert;
use crate::layout::HOME;

/// On each side of the alert, the chart shows at least this many readings.
const CONTEXT: i64 = 200;
const LISTED_METERS: usize = 100;

/// Which of an alert's many meters is charted.
#[derive(Deserialize)]
pub struct Choice {
    meter: Option<Arc<str>>,
}

pub async fn page(
    State(hub): Shared,
    visit: Visit,
    Path(id): Path<String>,
    Query(choice): Query<Choice>,
    Query(window): Query<Window>,
) -> Result<Page, Failure> {
    let unknown = || Failure(StatusCode::NOT_FOUND, anyhow!("no alert has that id"));
    let alert = hub.call(HOME, FindAlert(id.parse().map_err(|_| unknown())?)).await?.ok_or_else(unknown)?;
    let many = if let Scope::Many { meters, .. } = &alert.scope { &meters[..] } else { &[] };
    let charted = choice.meter.as_ref().or(many.first()).unwrap_or(alert.scope.name());
    let channels = hub.meter(charted).await?.map(|meter| meter.channels).unwrap_or_default();
    let mut chart = None;
    if let Some(channel) = channels.iter().find(|channel| channel.name == alert.channel).or(channels.first())
    {
        let scene =
            Scene::of(&hub, &visit, (charted, channel), window.span(around(&alert, channel))?).await?;
        let heading = html! { a href=(meters::address(charted)) { (charted) } " " small { (channel.name) } };
        chart = Some(scene.render(&visit, heading, visit.spans(&[("Around the alert", &[])])));
    }
    let content = html! {
        div #alert .stack data-live {
            header.heading.headline {
                div { a.crumb href="/alerts" { "Alerts" } h1 { (alert.message) } }
                div.row { (actions(&visit, &alert, false)) }
            }
            section.card { (facts(&visit, &alert)) }
        }
        div #scene .stack data-live[alert.is_firing() && !window.is_fixed()] { @if let Some(chart) = chart { (chart) } }
        @if !many.is_empty() {
            section.card {
                h2 { (counted(many.len() as u64, "meter")) }
                nav.tabs aria-label="The meter to chart" {
                    @for meter in many.iter().take(LISTED_METERS) {
                        a href=(visit.changing(&["meter"], &[("meter", meter)]))
                            aria-current=[(meter == charted).then_some("true")] { (meter) }
                    }
                }
                @if many.len() > LISTED_METERS { p.faint { code { "wattmesh alerts --format jsonl" } " lists the rest." } }
            }
        }
        (silences::dialog(&visit, [alert.kind]))
    };
    let title = format!("{}: {}", alert.scope.name(), kind_name(alert.kind));
    Ok(visit.page(&title, content).with("alerts.css").with("graph.css").with("graph.js"))
}

fn around(alert: &Alert, channel: &ChannelStatus) -> Range<Millis> {
    let [first, last] = [channel.first, channel.last].map(|time| time.as_millisecond());
    let end = alert.end.unwrap_or(last.max(alert.revised)).max(alert.start);
    let margin = (CONTEXT * study::step(channel)).max(end - alert.start).max(5 * MINUTE);
    // Past the readings there is only enough to keep the alert off the edge.
    (alert.start - margin).max(first.min(alert.start - margin / 20))
        ..(end + margin).min(last.max(end + margin / 20))
}

fn facts(visit: &Visit, alert: &Alert) -> Markup {
    let fact = |name: &str, value: Markup| html! { div { dt { (name) } dd { (value) } } };
    let is_of_mesh = matches!(
        alert.kind,
        AlertKind::Offline | AlertKind::SpoolFull | AlertKind::DiskFault | AlertKind::WrongClock
    ) && matches!(alert.scope, Scope::Many { .. });
    html! {
        dl.facts {
            (fact("State", html! {
                @if alert.is_firing() { span.badge.(alert.severity.name()) { "firing" } } @else { span.badge.good { "resolved" } }
                @if alert.is_silenced { " " a.badge href="/alerts/silences" { "silenced" } }
            }))
            (fact("Severity", html! { (alert.severity.name()) }))
            (fact("Kind", html! { (kind_name(alert.kind)) }))
            (fact("Began", visit.time(alert.start)))
            @if let Some(end) = alert.end { (fact("Lasted", html! { (length(end - alert.start)) })) }
            @for (name, value) in [("Most extreme", alert.value), ("Expected", alert.expected)] {
                @if let Some(value) = value { (fact(name, html! { (quantity(value, &alert.unit)) })) }
            }
            @if let Some(known) = &alert.acknowledged {
                (fact("Acknowledged", html! { "by " (known.by) ", " (visit.ago(known.at)) }))
            }
            @if matches!(alert.kind, AlertKind::Outage | AlertKind::Imbalance) {
                (fact("Where", html! { a href=(grid::address(alert)) { "On the grid" } }))
            }
            @if is_of_mesh { (fact("See also", html! { a href="/mesh?troubled=true" { "The mesh" } })) }
        }
    }
}

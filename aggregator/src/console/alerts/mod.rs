//! The list of alerts, the page of one, and the silences.

mod one;
pub mod silences;

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::anyhow;
use axum::Router;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::routing::get;
use maud::{Markup, html};
use serde::Deserialize;
use wattmesh_analytics::wording::{counted, length, number};
use wattmesh_protocol::{Alert, AlertId, AlertKind, Millis, Severity};

use super::frame::Page;
use super::parts::{empty, heading};
use super::visit::Visit;
use crate::api::{Failure, Shared};
use crate::hub::Hub;
use crate::hub::views::ListSilences;
use crate::layout::HOME;
use crate::partition::alert_index::{AlertSearch, Stage};

const ROWS: usize = 50;
pub const FIRING: &[Stage] = &[Stage::Open, Stage::Acknowledged, Stage::Silenced];
/// The `state` of each tab, its name and its stages. The first is the default.
const TABS: [(&str, &str, &[Stage]); 4] = [
    ("firing", "Firing", FIRING),
    ("new", "New", &[Stage::Open]),
    ("resolved", "Resolved", &[Stage::Resolved]),
    ("all", "All", &[]),
];

pub fn routes() -> Router<Arc<Hub>> {
    Router::new()
        .route("/alerts", get(list))
        .route("/alerts/silences", get(silences::page))
        .route("/alerts/{id}", get(one::page))
}

pub fn address(alert: &Alert) -> String {
    format!("/alerts/{}", alert.id)
}

#[derive(Deserialize)]
struct Filter {
    state: Option<String>,
    severity: Option<Severity>,
    kind: Option<AlertKind>,
    meter: Option<Arc<str>>,
    /// A start and an id.
    before: Option<String>,
}

fn parse_place(text: &str) -> Option<(Millis, AlertId)> {
    let (start, id) = text.split_once('.')?;
    start.parse().ok().zip(id.parse().ok())
}

async fn list(State(hub): Shared, visit: Visit, Query(filter): Query<Filter>) -> Result<Page, Failure> {
    let Filter { state, severity, kind, meter, before } = filter;
    let wrong = |what| Failure(StatusCode::BAD_REQUEST, anyhow!("`{what}` has no such value"));
    let tab = TABS.iter().find(|tab| state.as_ref().is_none_or(|state| state == tab.0));
    let &(state, _, stages) = tab.ok_or_else(|| wrong("state"))?;
    let before = before.map(|text| parse_place(&text).ok_or_else(|| wrong("before"))).transpose()?;
    let search = AlertSearch { stages: stages.into(), severity, kind, meter, before, most: ROWS };
    let (found, silences) = tokio::try_join!(hub.call(HOME, search.clone()), hub.call(HOME, ListSilences))?;
    let kinds: BTreeSet<_> = found.counts.keys().map(|class| class.kind).chain(kind).collect();
    let is_filtered = severity.is_some() || kind.is_some() || search.meter.is_some();
    let next = found.next.map(|(start, id)| format!("{start}.{id}"));
    let content = html! {
        (heading("Alerts", "The latest come first.", html! {
            a #silences .button href="/alerts/silences" data-live {
                @if silences.is_empty() { "Silences" } @else { (counted(silences.len() as u64, "silence")) }
            }
        }))
        div.heading {
            nav #states .tabs aria-label="State" data-live {
                @for (value, name, stages) in TABS {
                    a href=(visit.changing(&["state", "before"], &[("state", value)]))
                        aria-current=[(value == state).then_some("true")] {
                        (name)
                        @if search.meter.is_none() {
                            " " small { (number(found.count(&AlertSearch { stages: stages.into(), ..search.clone() }))) }
                        }
                    }
                }
            }
            form.row action="/alerts" data-instant {
                input type="hidden" name="state" value=(state);
                select name="severity" aria-label="Severity" {
                    option value="" { "Any severity" }
                    @for one in [Severity::Critical, Severity::Warning, Severity::Info] {
                        option selected[severity == Some(one)] { (one.name()) }
                    }
                }
                select name="kind" aria-label="Kind" { (kind_options(kinds.iter().copied(), kind)) }
                input type="search" name="meter" value=[&search.meter] placeholder="A meter's whole name" aria-label="Meter";
                button { "Filter" }
            }
        }
        div #alerts .stack data-live {
            section.card {
                @if !found.alerts.is_empty() {
                    (rows(&visit, &found.alerts))
                } @else if found.counts.is_empty() {
                    (empty("No alerts yet", "Detectors learn each meter from its own readings, and most need a week of them."))
                } @else if is_filtered || before.is_some() || !matches!(state, "firing" | "new") {
                    (empty("No alert matches", html! { a href="/alerts?state=all" { "See all alerts" } }))
                } @else {
                    (empty("All is quiet", html! { "See " a href="/alerts?state=all" { "what has happened" } " so far." }))
                }
            }
            (visit.pager("before", next.as_deref()))
        }
        (silences::dialog(&visit, kinds))
    };
    Ok(visit.page("Alerts", content).with("alerts.css"))
}

fn kind_name(kind: AlertKind) -> String {
    kind.name().replace('_', " ")
}

fn kind_options(kinds: impl IntoIterator<Item = AlertKind>, chosen: Option<AlertKind>) -> Markup {
    html! {
        option value="" { "Any kind" }
        @for kind in BTreeSet::from_iter(kinds) {
            option value=(kind.name()) selected[chosen == Some(kind)] { (kind_name(kind)) }
        }
    }
}

/// It needs `alerts.css`, and [`silences::dialog`] for its buttons.
pub fn rows(visit: &Visit, alerts: &[Alert]) -> Markup {
    html! {
        ul.alerts {
            @for alert in alerts {
                li.resolved[!alert.is_firing()] {
                    span.badge.(alert.severity.name()) { (alert.severity.name()) }
                    div {
                        a href=(address(alert)) { (alert.message) }
                        small { (kind_name(alert.kind)) " · " (standing(visit, alert)) }
                    }
                    div.row { (actions(visit, alert, true)) }
                }
            }
        }
    }
}

fn standing(visit: &Visit, alert: &Alert) -> Markup {
    html! {
        @match alert.end {
            Some(end) => { (visit.time(alert.start)) " · resolved after " (length(end - alert.start)) }
            None => { "began " (visit.ago(alert.start)) }
        }
        @if let Some(known) = &alert.acknowledged { " · acknowledged by " (known.by) }
        @if alert.is_silenced { " · silenced" }
    }
}

fn actions(visit: &Visit, alert: &Alert, is_small: bool) -> Markup {
    let is_open = alert.is_firing() && alert.acknowledged.is_none();
    html! {
        @if visit.is_admin && is_open {
            button.acknowledge.small[is_small].primary[!is_small] data-done="Acknowledged." data-body="{}"
                data-api={ "POST /api/v1/alerts/" (alert.id) "/ack" } { "Acknowledge" }
        }
        @if !is_small || (alert.is_firing() && !alert.is_silenced) {
            (silences::button(visit, alert.scope.name(), Some((alert, is_small))))
        }
    }
}

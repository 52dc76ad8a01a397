//! The list of meters, and the page of one.

pub mod one;
pub mod study;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Query, State};
use axum::routing::get;
use maud::{Markup, html};
use wattmesh_analytics::wording::{counted, number, quantity};
use wattmesh_protocol::Severity;

use super::frame::Page;
use super::parts::{empty, heading, link};
use super::survey::Survey;
use super::visit::Visit;
use crate::api::fleet::{MeterList, MeterStatus, MetersFilter};
use crate::api::{Failure, Shared};
use crate::hub::Hub;
use crate::hub::views::ShowFiring;
use crate::layout::HOME;

const ROWS: usize = 50;

pub fn routes() -> Router<Arc<Hub>> {
    Router::new().route("/meters", get(list)).route("/meters/show", get(one::page))
}

/// The name is in the query, since a browser would make something else of a segment such as `..`.
pub fn address(meter: &str) -> String {
    link("/meters/show", [("meter", meter)])
}

async fn list(State(hub): Shared, visit: Visit, Query(filter): Query<MetersFilter>) -> Result<Page, Failure> {
    let (list, survey) = tokio::join!(hub.meters(&filter, ROWS), Survey::of(&hub));
    let MeterList { meters, next, complete } = list?;
    let firing = hub.call(HOME, ShowFiring(meters.iter().map(|meter| meter.name.clone()).collect())).await?;
    let (all, search) = (survey.sum(|share| share.meters as u64), filter.search.as_deref());
    let remark =
        format!("{} with {} series", counted(all, "meter"), number(survey.sum(|one| one.series as u64)));
    let content = html! {
        (heading("Meters", remark, html! {
            form.row action="/meters" role="search" {
                input type="search" name="search" value=[search] placeholder="Name" aria-label="A meter's name";
                button { "Search" }
            }
        }))
        @if !complete {
            p.notice { "There are too many names to look inside all. Those that start with your text are all here." }
        }
        div #meters .stack data-live {
            section.card {
                @if all == 0 {
                    (no_readings())
                } @else if meters.is_empty() {
                    (empty("No meter matches", html! { "Try a part of its name, or " a href="/meters" { "see all" } "." }))
                } @else {
                    div.table { table.folds {
                        thead { tr {
                            th { "Meter" } th { "Alerts" } th.number { "Latest" } th { "Read" } th { "Agent" }
                            th.number { "Channels" } th.number { "Readings" }
                        } }
                        tbody { @for (meter, firing) in meters.iter().zip(&firing) { (row(&visit, meter, firing)) } }
                    } }
                }
            }
            (visit.pager("after", next.as_deref()))
        }
    };
    Ok(visit.page("Meters", content))
}

pub fn no_readings() -> Markup {
    let advice = html! {
        "Give an agent a source and start it, or " a href="/datasets" { "upload a file" } " and replay it."
    };
    empty("No readings yet", advice)
}

fn row(visit: &Visit, meter: &MeterStatus, firing: &[Severity]) -> Markup {
    let (main, channels) = (meter.channels.first(), meter.channels.iter());
    html! {
        tr {
            td.name { a href=(address(&meter.name)) { (meter.name) } }
            td { @if let Some(worst) = firing.iter().max() {
                a.badge.(worst.name()) href=(link("/alerts", [("meter", &meter.name)])) title=(worst.name()) {
                    (firing.len()) " firing"
                }
            } }
            td.number { @if let Some(main) = main { @if let Some(value) = main.value { (quantity(value, &main.unit)) } } }
            td.faint { @if let Some(last) = channels.clone().map(|one| one.last).max() { (visit.ago(last.as_millisecond())) } }
            td.faint { @if let Some(agent) = &meter.agent { (agent) } }
            td.number.faint.minor { (meter.channels.len()) }
            td.number.faint.minor { (number(channels.map(|channel| channel.readings).sum())) }
        }
    }
}

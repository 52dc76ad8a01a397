//! What needs attention now, and what the fleet draws.

use std::sync::Arc;

use axum::extract::{Query, State};
use futures_util::future::join_all;
use maud::{Markup, html};
use wattmesh_analytics::load::{Level, SLOT};
use wattmesh_analytics::wording::{counted, number, quantity};
use wattmesh_chart::{Chart, Plot};
use wattmesh_protocol::{Alert, DAY, HOUR, Severity};

use super::alerts::{self, FIRING, silences};
use super::frame::Page;
use super::graph::{BINS, Window, graph};
use super::meters::no_readings;
use super::parts::{empty, heading};
use super::survey::{Survey, ask, lingering};
use super::visit::Visit;
use crate::api::{Failure, Shared};
use crate::hub::Hub;
use crate::hub::views::{ShowLoad, sum_loads};
use crate::layout::HOME;
use crate::partition::alert_index::{AlertPage, AlertSearch, Stage};

const ROWS: usize = 5;

/// The warnings and worse that nobody has dealt with.
struct Attention {
    /// The gravest first, and then the latest.
    alerts: Vec<Alert>,
    critical: u64,
    all: u64,
    found: AlertPage,
}

impl Attention {
    async fn of(hub: &Arc<Hub>) -> Result<Attention, String> {
        let [critical, warning] = [Severity::Critical, Severity::Warning].map(|severity| AlertSearch {
            stages: vec![Stage::Open],
            severity: Some(severity),
            most: ROWS,
            ..AlertSearch::default()
        });
        let (worst, found) =
            tokio::try_join!(ask(hub, HOME, critical.clone()), ask(hub, HOME, warning.clone()))?;
        let alerts = worst.alerts.iter().chain(&found.alerts).take(ROWS).cloned().collect();
        let critical = found.count(&critical);
        Ok(Attention { alerts, critical, all: critical + found.count(&warning), found })
    }

    fn firing(&self) -> u64 {
        self.found.count(&AlertSearch { stages: FIRING.into(), ..AlertSearch::default() })
    }
}

pub async fn page(State(hub): Shared, visit: Visit, Query(window): Query<Window>) -> Result<Page, Failure> {
    let loads = join_all(hub.layout.with_readings().map(|partition| ask(&hub, partition, ShowLoad)));
    let (survey, lingering, attention, loads) =
        tokio::join!(Survey::of(&hub), lingering(&hub), Attention::of(&hub), loads);
    let levels = sum_loads(loads.into_iter().flatten());
    let is_new = survey.0.iter().all(|share| share.as_ref().is_ok_and(|share| share.meters == 0));
    let kinds = attention.iter().flat_map(|attention| attention.found.counts.keys().map(|class| class.kind));
    let content = html! {
        (heading("Overview", "This page keeps itself up to date.", html! {}))
        div #overview .stack data-live {
            (survey.notices())
            (figures(&visit, &survey, lingering, attention.as_ref().ok(), levels.last()))
            @if is_new && attention.as_ref().is_ok_and(|attention| attention.all == 0) {
                section.card { (no_readings()) }
            } @else {
                (needs_attention(&visit, &attention))
                (load(&visit, &window, &levels)?)
            }
        }
        (silences::dialog(&visit, kinds))
    };
    Ok(visit.page("Overview", content).with("alerts.css").with("graph.css").with("graph.js"))
}

/// The unit that suits so many kW, and how many of them make one.
fn unit_for(kilowatts: f64) -> (&'static str, f64) {
    match kilowatts.abs() {
        2e6.. => ("GW", 1e6),
        2e3.. => ("MW", 1e3),
        _ => ("kW", 1.0),
    }
}

fn figures(
    visit: &Visit,
    survey: &Survey,
    lingering: u64,
    attention: Option<&Attention>,
    load: Option<&Level>,
) -> Markup {
    let (agents, offline) = survey.agents(lingering);
    let backlog = survey.total(|one| one.backlog);
    let unknown = || html! { b.faint { "–" } small { "not available" } };
    html! {
        ul.stats {
            li {
                a href="/alerts" { "Need attention" }
                @if let Some(attention @ Attention { critical, all, .. }) = attention {
                    b.critical[*critical > 0].warning[*critical == 0 && *all > 0] { (number(*all)) }
                    small { @if *critical > 0 { (number(*critical)) " critical · " } (number(attention.firing())) " firing in all" }
                } @else { (unknown()) }
            }
            li {
                span { "Fleet load" }
                @if let Some(level) = load {
                    @let (unit, size) = unit_for(level.kilowatts);
                    b { (quantity(level.kilowatts / size, unit)) }
                    small { "as of " (visit.time(level.start + SLOT)) }
                } @else { b.faint { "–" } small { "not known yet" } }
            }
            li {
                a href="/meters" { "Meters" }
                b { (number(survey.sum(|share| share.meters as u64))) }
                small { (counted(survey.sum(|share| share.readings), "reading")) }
            }
            li {
                a href="/mesh" { "Agents online" }
                @if survey.home().is_some() {
                    b.warning[offline > 0] { (number(agents - offline)) @if agents > 0 { " " small { "of " (number(agents)) } } }
                    small {
                        @if agents == 0 { "none has connected" }
                        @else if backlog > 0 { (counted(backlog, "reading")) " to come" }
                        @else { "no backlog" }
                    }
                } @else { (unknown()) }
            }
        }
    }
}

fn needs_attention(visit: &Visit, attention: &Result<Attention, String>) -> Markup {
    html! {
        section #attention .card {
            div.heading {
                h2 { "Needs attention" }
                @if attention.as_ref().is_ok_and(|attention| attention.all > ROWS as u64) {
                    a href="/alerts?state=new" { "All new alerts" }
                } @else {
                    a href="/alerts?state=all" { "All alerts" }
                }
            }
            @match attention {
                Err(cause) => (empty("The alerts are not available", cause)),
                Ok(Attention { all: 0, .. }) => (empty("Nothing needs attention", "Warnings and critical alerts stay here until they are acknowledged, silenced or resolved.")),
                Ok(attention) => (alerts::rows(visit, &attention.alerts)),
            }
        }
    }
}

fn load(visit: &Visit, window: &Window, levels: &[Level]) -> Result<Markup, Failure> {
    let Some((first, last)) = levels.first().zip(levels.last()) else {
        let advice = "It shows once agents have sent some minutes of power or energy, with their units.";
        return Ok(html! { section #load .card { h2 { "Fleet load" } (empty("No load yet", advice)) } });
    };
    let end = last.start + SLOT;
    let span = window.span(first.start.max(end - 2 * DAY).min(end - HOUR)..end)?;
    let (unit, size) = unit_for(levels.iter().map(|level| level.kilowatts.abs()).fold(0.0, f64::max));
    let mut plot = Plot::new(span, BINS);
    levels.iter().for_each(|level| plot.add_reading(level.start + SLOT / 2, level.kilowatts / size));
    Ok(html! {
        section #load .card {
            div.heading {
                div { h2 { "Fleet load" } p { "In 5-minute means. The latest is the sum of " (number(last.series.round() as u64)) " series." } }
                (visit.spans(&[("6 hours", &[("last", "6h")]), ("2 days", &[]), ("Week", &[("last", "7d")])]))
            }
            (graph(Chart { plot: &plot, marks: &[], unit, zone: &visit.zone, label: "Fleet load" }))
        }
    })
}

//! The plans with their counts, and the editor, which `plan-editor.js` draws from the `forms`.

pub mod forms;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use maud::{Markup, html};
use wattmesh_analytics::wording::number;

use self::forms::FORMS;
use super::frame::Page;
use super::parts::{empty, heading};
use super::visit::Visit;
use crate::api::plans::{statuses, unknown};
use crate::api::{DestinationStatus, Failure, PlanStatus};
use crate::hub::Hub;

pub fn routes() -> Router<Arc<Hub>> {
    Router::new()
        .route("/plans", get(list))
        .route("/plans/new", get(new))
        .route("/plans/{name}/edit", get(edit))
}

async fn list(State(hub): State<Arc<Hub>>, visit: Visit) -> Result<Page, Failure> {
    let plans = statuses(&hub, |_| true).await?;
    let new = html! { @if visit.is_admin { a.button.primary href="/plans/new" { "New plan" } } };
    let content = html! {
        (heading("Plans", "Each reads the stored stream, passes it through its stages and sends it on.", new))
        #plans .stack data-live {
            @for plan in &plans { (card(plan, &visit)) }
            @if plans.is_empty() {
                div.card {
                    (empty("No plans yet", "A plan can thin readings for a dashboard, sample the fleet, or send alerts to a webhook. What is stored stays as it is."))
                }
            }
        }
    };
    Ok(visit.page("Plans", content).with("plans.css").with("plans.js"))
}

fn card(plan: &PlanStatus, visit: &Visit) -> Markup {
    let (name, call) = (&plan.name, format!("/api/v1/plans/{}", plan.name));
    let colour = match plan.state() {
        "running" => "good",
        "stopped" => "info",
        _ => "critical",
    };
    let (verb, label, done) =
        if plan.running { ("stop", "Stop", "Stopped") } else { ("start", "Start", "Started") };
    html! {
        section.card.plan data-plan=(name) {
            header.heading {
                div.row {
                    h2 { (name) }
                    span.badge.(colour) { (plan.state()) }
                    @if let Some(node) = &plan.node { small { "on " (node) } }
                }
                @if visit.is_admin {
                    div.row {
                        a.button.small href={ "/plans/" (name) "/edit" } { "Edit" }
                        button.small data-api={ "POST " (call) "/" (verb) } data-body="{}" data-done={ (done) " " (name) "." } { (label) }
                        button.small.danger data-api={ "DELETE " (call) } data-done={ "Deleted " (name) "." }
                            data-confirm={ "Delete the plan " (name) "? What it has delivered stays." } { "Delete" }
                    }
                }
            }
            @if plan.unreadable { p.problem { "This release cannot read its text. It goes on once an admin has edited it." } }
            ol.flow aria-label="Stages" {
                li {
                    b { @if let Some(topic) = &plan.source { "topic " (topic) } @else { "stored readings" } }
                    small { @if let Some(first) = plan.stages.first() { (number(first.taken)) " in" } @else { "no stages" } }
                }
                @for stage in &plan.stages {
                    li {
                        b { (stage.kind) }
                        small { (number(stage.passed)) " out" @if stage.held > 0 { ", " (number(stage.held)) " held" } }
                    }
                }
            }
            div.table {
                table.folds {
                    thead { tr { th { "Destination" } th.number { "Backlog" } th.number { "Delivered" } th { "Left out" } } }
                    tbody { @for destination in &plan.destinations { (row(destination, visit)) } }
                }
            }
        }
    }
}

fn row(destination: &DestinationStatus, visit: &Visit) -> Markup {
    let dropped = destination.dropped.iter().map(|(reason, &count)| format!("{} {reason}", number(count)));
    html! {
        tr {
            td.name {
                (destination.kind) " " span.faint { (destination.target) }
                @if let Some(error) = &destination.last_error {
                    p.problem[destination.failing].faint[!destination.failing] {
                        (error.cause) " " small { (visit.ago(error.time.as_millisecond())) }
                    }
                }
            }
            td.number data-label="Backlog" { (number(destination.backlog)) }
            td.number.delivered data-label="Delivered" { (number(destination.delivered)) }
            td data-label="Left out" { (dropped.collect::<Vec<_>>().join(", ")) }
        }
    }
}

async fn new(State(hub): State<Arc<Hub>>, visit: Visit) -> Result<Page, Failure> {
    editor(&hub, &visit, None).await
}

async fn edit(State(hub): State<Arc<Hub>>, Path(name): Path<String>, visit: Visit) -> Result<Page, Failure> {
    editor(&hub, &visit, Some(&name)).await
}

/// A plan's text may hold secrets, so it is in no page: the script asks the API for it.
async fn editor(hub: &Arc<Hub>, visit: &Visit, name: Option<&str>) -> Result<Page, Failure> {
    if !visit.is_admin {
        return Err(Failure(StatusCode::FORBIDDEN, anyhow::anyhow!("only an admin may write a plan")));
    }
    let plans: Vec<_> = hub.plans.refresh(hub).await?.book.plans.keys().cloned().collect();
    if let Some(name) = name.filter(|name| !plans.iter().any(|known| known == name)) {
        return Err(unknown(name));
    }
    let title = name.map_or("New plan".into(), |name| format!("Edit {name}"));
    let content = html! {
        a.crumb href="/plans" { "← Plans" }
        (heading(&title, "Drag stages into the chain, or click them. The arrow keys move a stage by its handle.", html! {}))
        #editor data-forms=(*FORMS) data-name=[name] {
            #palette .card aria-label="Stages and destinations to add" role="group" {}
            #forms .stack {}
            aside.card #text {
                header.heading { h2 { label for="toml" { "As TOML" } } span #verdict .badge role="status" {} }
                p #mistake .problem role="alert" {}
                textarea #toml spellcheck="false" autocapitalize="off" wrap="off" {}
                p { small { "You can edit or paste here too. A change in the forms rewrites it, without its comments." } }
                div.row {
                    button #save .primary { @if name.is_some() { "Save changes" } @else { "Start plan" } }
                    a.button href="#trial" { "Try it first" }
                }
            }
        }
        section.card #trial {
            div { h2 { "Try it on stored readings" } p.faint { "Nothing is stored, sent or published." } }
            form.filters {
                label.field { span { "Meter" } input name="meter" placeholder="all"; }
                label.field { span { "Label" } input name="label" placeholder="name=value" pattern=".+=.*"; }
                label.field { span { "From" } input name="from" type="date"; }
                label.field { span { "Before" } input name="to" type="date"; }
                label.field {
                    span { "Back-test against" }
                    select name="against" {
                        option value="" { "aggregator.toml" }
                        @for plan in &plans { option selected[name == Some(plan)] { (plan) } }
                    }
                }
                div.row {
                    button value="preview" { "Preview" }
                    button value="backtest" { "Back-test alerts" }
                }
            }
            #result .stack aria-live="polite" {}
        }
        p #moves .unseen role="status" {}
    };
    Ok(visit.page(&title, content).with("plans.css").with("plan-editor.js"))
}

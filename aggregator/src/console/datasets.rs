//! The uploaded files with their replays, and how one of them is understood.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, State};
use axum::routing::get;
use bytesize::ByteSize;
use maud::{Markup, html};
use wattmesh_analytics::wording::{counted, number};

use super::frame::Page;
use super::parts::{empty, heading, series_kind};
use super::plans::forms::{FORMS, items};
use super::visit::Visit;
use crate::api::Failure;
use crate::api::datasets::refuse;
use crate::datasets::types::{Dataset, Glimpse, Phase, Progress};
use crate::hub::Hub;

/// The hints that most files need. The others are folded away.
const COMMON_HINTS: usize = 6;

pub fn routes() -> Router<Arc<Hub>> {
    Router::new().route("/datasets", get(list)).route("/datasets/{id}", get(show))
}

async fn list(State(hub): State<Arc<Hub>>, visit: Visit) -> Page {
    let listing = hub.datasets.list(hub.name.clone());
    let remark = html! {
        "Files of recorded readings, to replay beside the live meters."
        @if !hub.layout.is_single() { " These are on " b { (listing.node) } "; each node keeps those that it took." }
    };
    let content = html! {
        (heading("Datasets", remark, html! {}))
        @if visit.is_admin {
            label #drop .card {
                b { "Drop files here, or choose them" }
                span.faint {
                    "CSV, JSON lines, NEM12, P1 or SML, also as gzip, or exported Parquet. Up to "
                    (ByteSize(listing.max_size)) " each."
                }
                input.unseen type="file" multiple data-most=(listing.max_size) data-most-text=(ByteSize(listing.max_size));
            }
            #uploads .stack {}
        }
        #datasets .stack data-live {
            div.card {
                @if listing.datasets.is_empty() {
                    (empty("No datasets yet", "Upload a meter's export to see how it is read, and to replay it."))
                } @else {
                    div.table {
                        table.folds {
                            thead { tr { th { "File" } th.number { "Size" } th { "Uploaded" } th { "Latest replay" } th { span.unseen { "Actions" } } } }
                            tbody { @for dataset in &listing.datasets { (row(dataset, &visit)) } }
                        }
                    }
                }
            }
            @if listing.used > 0 { small { (ByteSize(listing.used)) " of " (ByteSize(listing.max_total)) " used." } }
        }
    };
    visit.page("Datasets", content).with("datasets.css").with("datasets.js")
}

fn row(dataset: &Dataset, visit: &Visit) -> Markup {
    let Dataset { id, about, replay } = dataset;
    html! {
        tr {
            td.name { a href={ "/datasets/" (id) } { (about.name) } }
            td.number { (ByteSize(about.bytes)) }
            td.tight { (visit.ago(about.uploaded.as_millisecond())) }
            td.replay { @if let Some(replay) = replay { (progress(replay, about.bytes)) } }
            td.tight.actions {
                @if visit.is_admin {
                    @if replay.as_ref().is_some_and(|replay| replay.state == Phase::Running) {
                        button.small data-api={ "DELETE /api/v1/datasets/" (id) "/replay" } { "Cancel" }
                    } @else {
                        a.button.small href={ "/datasets/" (id) "#replay" } { "Replay" }
                    }
                    " " (delete(dataset, None))
                }
            }
        }
    }
}

fn delete(Dataset { id, about, .. }: &Dataset, then: Option<&str>) -> Markup {
    html! {
        button.danger.small[then.is_none()] data-api={ "DELETE /api/v1/datasets/" (id) } data-then=[then]
            data-confirm={ "Delete " (about.name) "? Readings that were replayed from it stay." } { "Delete" }
    }
}

fn progress(replay: &Progress, bytes: u64) -> Markup {
    let (state, colour) = match replay.state {
        Phase::Running => ("running", "active"),
        Phase::Done => ("done", "good"),
        Phase::Cancelled => ("cancelled", "info"),
        Phase::Failed => ("failed", "critical"),
    };
    html! {
        span.badge.(colour) { (state) }
        " " (counted(replay.stored, "reading")) " under " code { "replay/" (replay.name) "/" }
        @if replay.bad_lines > 0 { p { small { (counted(replay.bad_lines, "bad line")) " left out" } } }
        @if replay.state == Phase::Running { progress value=(replay.bytes) max=(bytes) aria-label="Read so far" {} }
        @if let Some(error) = &replay.error { p.problem { (error) } }
    }
}

async fn show(State(hub): State<Arc<Hub>>, Path(id): Path<String>, visit: Visit) -> Result<Page, Failure> {
    let (dataset, glimpse) =
        (hub.datasets.show(&id).map_err(refuse)?, hub.datasets.glimpse(&id).await.map_err(refuse)?);
    let about = &dataset.about;
    let remark = html! { (ByteSize(about.bytes)) ", uploaded " (visit.ago(about.uploaded.as_millisecond())) };
    let content = html! {
        a.crumb href="/datasets" { "← Datasets" }
        (heading(&about.name, remark, html! { @if visit.is_admin { (delete(&dataset, Some("/datasets"))) } }))
        (summary(&glimpse))
        @if visit.is_admin { div.columns { (hints(&dataset)) (replay(&dataset, &glimpse)) } }
        @if glimpse.readings > 0 { (tables(&glimpse, &visit)) }
    };
    Ok(visit.page(&about.name, content).with("datasets.css").with("datasets.js"))
}

fn summary(glimpse: &Glimpse) -> Markup {
    html! {
        section.card #understood {
            h2 { "How it is understood" }
            @if let Some(error) = &glimpse.error {
                p.notice.critical { b { "It cannot be read" @if glimpse.readings > 0 { " to its end" } ": " } (error) }
            } @else if glimpse.readings == 0 {
                p.notice.warning { "No readings were found in it." }
            }
            @if glimpse.readings > 0 {
                p { (glimpse.description) }
                p {
                    @if !glimpse.whole { "Its start has " }
                    b { (counted(glimpse.readings, "reading")) } " in " (number(glimpse.series as u64)) " series."
                }
            }
            @if glimpse.bad_lines > 0 {
                details.notice.warning open[glimpse.bad_lines <= 3] {
                    summary { (counted(glimpse.bad_lines, "bad line")) " left out" }
                    ul { @for line in &glimpse.first_bad_lines { li { (line) } } }
                }
            }
        }
    }
}

fn hints(Dataset { id, about, .. }: &Dataset) -> Markup {
    let field = |form: &serde_json::Value| {
        let (key, text) = (form["key"].as_str().unwrap_or_default(), |name: &str| form[name].as_str());
        let value = about.hints.get(key).map(String::as_str);
        let mut choices: Vec<_> = items(&form["choices"]).filter_map(|choice| choice.as_str()).collect();
        choices.extend(value.filter(|value| !choices.is_empty() && !choices.contains(value)));
        html! {
            label.field {
                span { (key) }
                @if choices.is_empty() {
                    input name=(key) value=[value] placeholder=[text("hint")] list=[(key == "timezone").then_some("zones")];
                } @else {
                    select name=(key) {
                        option value="" { "from the file" }
                        @for choice in choices { option selected[value == Some(choice)] { (choice) } }
                    }
                }
                @if let Some(help) = text("help") { small { (help) } }
            }
        }
    };
    let all = items(&FORMS["tables"]["hints"]);
    let rare = all.clone().skip(COMMON_HINTS);
    let has_rare =
        rare.clone().any(|form| form["key"].as_str().is_some_and(|key| about.hints.contains_key(key)));
    html! {
        form.card #hints data-api={ "POST /api/v1/datasets/" (id) "/hints" } {
            h2 { "What the file does not say" }
            div.fields { @for form in all.take(COMMON_HINTS) { (field(form)) } }
            details open[has_rare] { summary { "Columns and more" } div.fields { @for form in rare { (field(form)) } } }
            p.problem role="alert" {}
            button { "Read it again" }
            datalist #zones {}
        }
    }
}

fn replay(dataset: &Dataset, glimpse: &Glimpse) -> Markup {
    html! {
        form.card #replay data-dataset=(dataset.id) {
            h2 { "Replay" }
            p.faint { "Its meters are stored under " code { "replay/NAME/" } ", apart from the live ones. Their alerts are published like any other." }
            div.fields {
                label.field { span { "Name" } input name="name" placeholder="the time"; small { "Lower-case letters, digits and hyphens." } }
                label.field { span { "Speed" } input name="speed" type="number" min="0.001" step="any" placeholder="full"; small { "A multiple of real time." } }
                label.field { span { "Densify" } input name="densify" type="number" min="1" max="65535" placeholder="1"; small { "Makes so many readings of each." } }
                label.field { span { "Densify by" } select name="densify_by" { option { "interpolation" } option { "multiplication" } } }
            }
            p.problem role="alert" {}
            button.primary disabled[glimpse.readings == 0 && (glimpse.whole || glimpse.error.is_some())] { "Start replay" }
        }
    }
}

fn tables(glimpse: &Glimpse, visit: &Visit) -> Markup {
    let time = |time: jiff::Timestamp, format| visit.format(time.as_millisecond(), format);
    html! {
        section.card #series {
            h2 { @if glimpse.series > glimpse.first_series.len() { "First series" } @else { "Series" } }
            div.table {
                table.folds {
                    thead { tr { th { "Meter" } th { "Channel" } th { "Unit" } th { "Kind" } th.number { "Readings" } th { "From" } th { "To" } } }
                    tbody {
                        @for series in &glimpse.first_series {
                            tr {
                                td.name { (series.meter) } td { (series.channel) } td { (series.unit) } td { (series_kind(series.kind)) }
                                td.number data-label="Readings" { (number(series.readings)) }
                                td data-label="From" { (time(series.from, "%F %R")) } td data-label="To" { (time(series.to, "%F %R")) }
                            }
                        }
                    }
                }
            }
        }
        section.card #readings {
            h2 { "First readings" }
            div.table {
                table.folds {
                    thead { tr { th { "Time" } th { "Meter" } th { "Channel" } th.number { "Value" } th { "Flags" } } }
                    tbody {
                        @for reading in &glimpse.first_readings {
                            tr {
                                td { (time(reading.time, "%F %T")) } td { (reading.meter) } td { (reading.channel) }
                                td.number { b { (reading.value.unwrap_or(f64::NAN)) } " " (reading.unit) } td { (reading.flags) }
                            }
                        }
                    }
                }
            }
        }
    }
}

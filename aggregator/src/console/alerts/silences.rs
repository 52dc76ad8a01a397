//! The silences in force, and the dialog that begins one.

use axum::extract::State;
use maud::{Markup, html};
use serde_json::json;
use wattmesh_protocol::{Alert, AlertKind};

use super::{kind_name, kind_options};
use crate::api::{Failure, Shared, Silence};
use crate::console::frame::Page;
use crate::console::parts::empty;
use crate::console::visit::Visit;
use crate::hub::views::ListSilences;
use crate::layout::HOME;
use crate::partition::alert_index::AlertSearch;

const LENGTHS: [(&str, &str); 6] = [
    ("2h", "2 hours"),
    ("8h", "8 hours"),
    ("1d", "1 day"),
    ("3d", "3 days"),
    ("7d", "1 week"),
    ("30d", "30 days"),
];

pub async fn page(State(hub): Shared, visit: Visit) -> Result<Page, Failure> {
    let (silences, found) =
        tokio::try_join!(hub.call(HOME, ListSilences), hub.call(HOME, AlertSearch::default()))?;
    let content = html! {
        header.heading {
            div {
                a.crumb href="/alerts" { "Alerts" }
                h1 { "Silences" }
                p { "An alert that matches one is kept and listed, but not published." }
            }
            @if visit.is_admin { button.primary data-opens="silence" { "New silence" } }
        }
        section #silences .card data-live {
            @if silences.is_empty() {
                (empty("Nothing is silenced", "Silence meters while work is done on them, and nobody is woken for it."))
            } @else {
                div.table { table.folds {
                    thead { tr { th { "Meters" } th { "Channels" } th { "Kind" } th { "Ends" } th { "By" } th { "Comment" } th {} } }
                    tbody { @for silence in silences.iter().rev() { (row(&visit, silence)) } }
                } }
            }
        }
        (dialog(&visit, found.counts.keys().map(|class| class.kind)))
    };
    Ok(visit.page("Silences", content))
}

fn row(visit: &Visit, silence: &Silence) -> Markup {
    html! {
        tr {
            td.name { (silence.meter.as_deref().unwrap_or("All meters")) }
            td data-label="Channels" { (silence.channel.as_deref().unwrap_or("all")) }
            td data-label="Kind" { (silence.kind.map_or("any".into(), kind_name)) }
            td data-label="Ends" { (visit.ago(silence.end.as_millisecond())) }
            td data-label="By" { (silence.by) }
            td.name.faint { @if let Some(comment) = &silence.comment { (comment) } }
            td.tight { @if visit.is_admin {
                button.small data-api={ "DELETE /api/v1/silences/" (silence.id) } data-done="The silence has ended." { "End now" }
            } }
        }
    }
}

/// Opens the dialog for a meter, or for the likes of one alert of it.
pub fn button(visit: &Visit, name: &str, alert: Option<(&Alert, bool)>) -> Markup {
    // A pattern has no way to say `*`, and this is the nearest.
    let exactly = |name: &str| name.replace('*', "?");
    let (channel, kind) =
        alert.map_or((String::new(), ""), |(alert, _)| (exactly(&alert.channel), alert.kind.name()));
    let fill = json!({"meter": exactly(name), "channel": channel, "kind": kind});
    html! {
        @if visit.is_admin {
            button.silence.small[alert.is_some_and(|(_, is_small)| is_small)] data-opens="silence" data-fill=(fill) { "Silence…" }
        }
    }
}

pub fn dialog(visit: &Visit, kinds: impl IntoIterator<Item = AlertKind>) -> Markup {
    html! {
        @if visit.is_admin {
            dialog #silence aria-labelledby="silence-title" {
                form.stack data-api="POST /api/v1/silences" data-done="Silenced." {
                    h2 #silence-title { "Silence alerts" }
                    label.field {
                        span { "Meters" }
                        input name="meter" placeholder="All meters" spellcheck="false";
                        small { code { "*" } " stands for any text, and " code { "?" } " for one character." }
                    }
                    div.fields {
                        label.field { span { "Channels" } input name="channel" placeholder="All channels" spellcheck="false"; }
                        label.field { span { "Kind" } select name="kind" { (kind_options(kinds, None)) } }
                        label.field {
                            span { "For" }
                            select name="for" { @for (length, name) in LENGTHS { option value=(length) { (name) } } }
                        }
                        label.field { span { "Comment" } input name="comment" placeholder="Why"; }
                    }
                    p.problem role="alert" {}
                    footer { button type="button" data-closes { "Cancel" } button.primary { "Silence" } }
                }
            }
        }
    }
}

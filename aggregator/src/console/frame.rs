//! What is around every page.

use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};

use super::assets::address;
use super::visit::Visit;

const SECTIONS: &[(&str, &str)] = &[
    ("Overview", "/"),
    ("Alerts", "/alerts"),
    ("Meters", "/meters"),
    ("Grid", "/grid"),
    ("Mesh", "/mesh"),
    ("Plans", "/plans"),
    ("Datasets", "/datasets"),
];

/// It has a place in the navigation by the first part of its path.
pub struct Page {
    /// `None` before a login.
    visit: Option<Visit>,
    title: String,
    content: Markup,
    files: Vec<&'static str>,
    status: StatusCode,
}

impl Visit {
    pub fn page(&self, title: &str, content: Markup) -> Page {
        Page { visit: Some(self.clone()), ..Page::public(title, content) }
    }
}

impl Page {
    pub fn public(title: &str, content: Markup) -> Page {
        let files = vec!["chart.css", "console.css", "console.js"];
        Page { visit: None, title: title.into(), content, files, status: StatusCode::OK }
    }

    /// Adds a style or a script that `assets.rs` lists.
    pub fn with(mut self, file: &'static str) -> Page {
        self.files.push(file);
        self
    }

    pub fn with_status(self, status: StatusCode) -> Page {
        Page { status, ..self }
    }

    fn render(&self) -> Markup {
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (self.title) " · wattmesh" }
                    link rel="icon" href=(address("icon.svg"));
                    @for file in &self.files {
                        @if file.ends_with(".js") {
                            script type="module" src=(address(file)) {}
                        } @else {
                            link rel="stylesheet" href=(address(file));
                        }
                    }
                }
                body {
                    @if let Some(visit) = &self.visit { (top(visit)) }
                    main #main tabindex="-1" {
                        p #stale .notice.warning role="status" hidden {
                            "This page is out of date: the aggregator gives no fresh one. It keeps trying."
                        }
                        (self.content)
                    }
                    footer {
                        @if let Some(visit) = &self.visit { "Times are in " (visit.zone_name()) " · " }
                        "wattmesh " (env!("CARGO_PKG_VERSION"))
                    }
                    #toasts role="status" {}
                }
            }
        }
    }
}

pub fn brand() -> Markup {
    html! { a.brand href="/" { img src=(address("icon.svg")) alt="" width="24" height="24"; "wattmesh" } }
}

fn top(visit: &Visit) -> Markup {
    let is_here = |section: &str| visit.uri.path().split('/').nth(1) == section.strip_prefix('/');
    html! {
        a.skip href="#main" { "Skip to the content" }
        header.top {
            div {
                (brand())
                nav aria-label="Sections" {
                    @for (name, path) in SECTIONS {
                        a href=(path) aria-current=[is_here(path).then_some("page")] { (name) }
                    }
                }
                div.visitor {
                    span { (visit.name) }
                    @if !visit.is_admin { span.badge { "read only" } }
                    button.quiet.small data-api="DELETE /api/v1/session" data-then="/login" { "Log out" }
                }
            }
        }
    }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        (self.status, Html(self.render().into_string())).into_response()
    }
}

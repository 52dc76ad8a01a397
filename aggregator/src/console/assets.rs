//! The console's scripts and styles, which are part of the program.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::LazyLock;

use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        &[("chart.css", wattmesh_chart::STYLE), $(($name, include_str!(concat!("assets/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = files![
    // For every page.
    "console.css",
    "console.js",
    "icon.svg",
    // For the pages that ask for them.
    "alerts.css",
    "graph.css",
    "graph.js",
    "grid.css",
    "grid.js",
    "login.css",
    "login.js",
    "datasets.css",
    "datasets.js",
    "plans.css",
    "plans.js",
    "plan-drag.js",
    "plan-editor.js",
    "plan-fields.js",
    "plan-query.js",
    "plan-trials.js",
];

/// Part of each address, so that a browser keeps a file for as long as none has changed.
static EDITION: LazyLock<String> =
    LazyLock::new(|| format!("{:016x}", BuildHasherDefault::<DefaultHasher>::default().hash_one(FILES)));

pub fn address(name: &str) -> String {
    format!("/assets/{}/{name}", *EDITION)
}

pub async fn serve(Path((edition, name)): Path<(String, String)>) -> Response {
    let Some((_, text)) = FILES.iter().find(|(known, _)| *known == name) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let kind = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        _ => "image/svg+xml",
    };
    let keep = if edition == *EDITION { "max-age=31536000, immutable" } else { "no-store" };
    ([(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, keep)], *text).into_response()
}

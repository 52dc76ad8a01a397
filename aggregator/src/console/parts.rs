//! Pieces that several pages are made of.

use maud::{Markup, Render, html};
use serde::Serialize;
use wattmesh_protocol::SeriesKind;

/// A page's title, a line under it, and what stands to its right.
pub fn heading(title: &str, remark: impl Render, actions: Markup) -> Markup {
    html! { header.heading { div { h1 { (title) } p { (remark) } } div.row { (actions) } } }
}

/// In place of a list that has nothing, with what would fill it.
pub fn empty(title: &str, advice: impl Render) -> Markup {
    html! { div.empty { h3 { (title) } p { (advice) } } }
}

pub fn series_kind(kind: SeriesKind) -> &'static str {
    match kind {
        SeriesKind::Gauge => "gauge",
        SeriesKind::Counter => "running total",
        SeriesKind::Amount => "amount per interval",
    }
}

/// A path with a query, which is a struct or a list of pairs.
pub fn link(path: &str, query: impl Serialize) -> String {
    let query = serde_urlencoded::to_string(query).unwrap_or_default();
    if query.is_empty() { path.into() } else { format!("{path}?{query}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_one_part_of_an_address() {
        assert_eq!(link("/meters", [("name", "a&b=c")]), "/meters?name=a%26b%3Dc");
    }
}

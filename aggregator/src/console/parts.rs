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

/// `1,200`.
pub fn number(count: u64) -> String {
    let digits = count.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

/// `1 meter`, or `1,200 meters`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

pub fn series_kind(kind: SeriesKind) -> &'static str {
    match kind {
        SeriesKind::Gauge => "level",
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
    fn counts_are_grouped_in_thousands() {
        assert_eq!([0, 999, 1000, 12_345_678].map(number), ["0", "999", "1,000", "12,345,678"]);
    }

    #[test]
    fn a_name_stays_one_part_of_an_address() {
        assert_eq!(link("/meters", [("name", "a&b=c")]), "/meters?name=a%26b%3Dc");
    }
}

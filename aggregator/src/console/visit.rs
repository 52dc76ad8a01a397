//! Who asks for a page, and by which clock.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{StatusCode, Uri};
use jiff::tz::TimeZone;
use maud::{Markup, html};
use wattmesh_analytics::wording::length;
use wattmesh_node::clock;
use wattmesh_protocol::{DAY, Millis, SECOND, timestamp};

use super::parts::link;
use crate::api::Caller;
use crate::api::access::browser::cookies;

/// The page's script sets it.
const ZONE_COOKIE: &str = "wattmesh_zone";

const YEAR: Millis = 365 * DAY;

#[derive(Clone)]
pub struct Visit {
    /// That of the token.
    pub name: Arc<str>,
    /// A viewer is shown no button that changes something.
    pub is_admin: bool,
    pub zone: TimeZone,
    pub now: Millis,
    pub uri: Uri,
}

impl<S: Sync> FromRequestParts<S> for Visit {
    type Rejection = StatusCode;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Visit, StatusCode> {
        let caller = Caller::from_request_parts(parts, state).await?;
        let zone = cookies(&parts.headers, ZONE_COOKIE).find_map(|name| TimeZone::get(name).ok());
        Ok(Visit {
            is_admin: caller.is_admin(),
            name: caller.name,
            zone: zone.unwrap_or(TimeZone::UTC),
            now: clock::wall(),
            uri: parts.uri.clone(),
        })
    }
}

impl Visit {
    fn query(&self) -> Vec<(String, String)> {
        serde_urlencoded::from_str(self.uri.query().unwrap_or_default()).unwrap_or_default()
    }

    /// This page, with some parameters taken out of its query and others added.
    pub fn changing(&self, without: &[&str], with: &[(&str, &str)]) -> String {
        let query = self.query();
        let kept =
            query.iter().map(|(key, value)| (&**key, &**value)).filter(|(key, _)| !without.contains(key));
        link(self.uri.path(), kept.chain(with.iter().copied()).collect::<Vec<_>>())
    }

    /// For a list whose place is in the parameter `key`.
    pub fn pager(&self, key: &str, next: Option<&str>) -> Markup {
        let is_first = self.query().iter().all(|(other, _)| other != key);
        html! {
            @if !is_first || next.is_some() {
                nav.pager aria-label="Pages" {
                    @if !is_first { a.button href=(self.changing(&[key], &[])) { "First page" } }
                    @if let Some(next) = next {
                        a.button rel="next" href=(self.changing(&[key], &[(key, next)])) { "Next page" }
                    }
                }
            }
        }
    }

    pub fn zone_name(&self) -> &str {
        self.zone.iana_name().unwrap_or("UTC")
    }

    pub fn format(&self, time: Millis, format: &str) -> String {
        timestamp(time).to_zoned_datetime(self.zone.clone()).strftime(format).to_string()
    }

    /// `2 Jan, 14:05`, with the year unless it is this one.
    pub fn date(&self, time: Millis) -> String {
        let is_this_year = self.format(time, "%Y") == self.format(self.now, "%Y");
        self.format(time, if is_this_year { "%-d %b, %R" } else { "%-d %b %Y, %R" })
    }

    /// The same, in full under the pointer.
    pub fn time(&self, time: Millis) -> Markup {
        self.dated(time, &self.date(time))
    }

    /// `5 min ago`, or `in 2 h`.
    pub fn ago(&self, time: Millis) -> Markup {
        let text = match self.now - time {
            age if age.abs() < 5 * SECOND => "just now".into(),
            age if age >= 2 * YEAR => format!("{} years ago", age / YEAR),
            age if age >= YEAR / 4 => format!("{} months ago", 12 * age / YEAR),
            age @ 0.. => format!("{} ago", length(age)),
            age => format!("in {}", length(-age)),
        };
        self.dated(time, &text)
    }

    fn dated(&self, time: Millis, text: &str) -> Markup {
        html! { time datetime=(timestamp(time)) title=(self.format(time, "%a %-d %b %Y, %T %Z")) { (text) } }
    }
}

//! What keeps other sites from using a browser against the aggregator.

use std::net::IpAddr;

use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, header};

const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self' data:; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

const HEADERS: [(&str, &str); 7] = [
    ("cache-control", "no-store"),
    ("content-security-policy", CONTENT_POLICY),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    // With `no-referrer`, forms would send no `Origin`.
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];

/// An answer keeps those that it has set itself.
pub fn harden(headers: &mut HeaderMap) {
    for (name, value) in HEADERS {
        headers.entry(name).or_insert(HeaderValue::from_static(value));
    }
}

pub fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

pub fn host(headers: &HeaderMap) -> &str {
    text(headers, "host").unwrap_or_default()
}

/// Whether no DNS server can have pointed the name here.
pub fn is_loopback(authority: &str) -> bool {
    authority.parse::<Authority>().is_ok_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    })
}

/// Where a request was made, as browsers tell it. Another port of this host is elsewhere.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Here,
    Elsewhere,
    Untold,
}

pub fn source(headers: &HeaderMap, scheme: &str) -> Source {
    match (text(headers, "sec-fetch-site"), text(headers, "origin")) {
        (Some("same-origin" | "none"), _) => Source::Here,
        (None, Some(origin)) if origin == format!("{scheme}://{}", host(headers)) => Source::Here,
        (None, None) => Source::Untold,
        _ => Source::Elsewhere,
    }
}

/// Whether the user follows a link, and so sees the answer rather than the page that has the link.
pub fn is_visit(headers: &HeaderMap) -> bool {
    text(headers, "sec-fetch-dest") == Some("document")
}

/// There may be several, since a server on another port can set one of the same name.
pub fn cookies<'a>(headers: &'a HeaderMap, name: &'a str) -> impl Iterator<Item = &'a str> {
    let pairs = headers.get_all(header::COOKIE).iter().flat_map(|line| line.as_bytes().split(|&b| b == b';'));
    pairs.filter_map(move |pair| str::from_utf8(pair).ok()?.trim().strip_prefix(name)?.strip_prefix('='))
}

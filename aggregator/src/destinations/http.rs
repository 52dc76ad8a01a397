//! What the destinations over HTTP share: addresses, credentials, and what an answer means.

use std::fmt;
use std::io::Read;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use rustls::ClientConfig;
use serde::Deserialize;
use ureq::http::{StatusCode, Uri};
use wattmesh_node::config;
use wattmesh_node::identity::outside_tls;

use super::{ANSWER_WITHIN, Confined, Failure, Site, tls};

const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);
/// How much of a server's explanation is kept.
const EXPLANATION_BYTES: usize = 500;

/// It prints without its path, which is often all of a webhook's secret.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Url(Uri);

impl TryFrom<String> for Url {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_http = |uri: &Uri| {
            matches!(uri.scheme_str(), Some("http" | "https"))
                && uri.host().is_some_and(|host| !host.is_empty())
        };
        let uri =
            text.parse().ok().filter(is_http).ok_or("expected a URL such as https://example.com:8086")?;
        if uri.authority().is_some_and(|authority| authority.as_str().contains('@')) {
            return Err("a login goes in `auth.username` and `auth.password`, not in the URL");
        }
        Ok(Url(uri))
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let authority = self.0.authority().map_or("", |authority| authority.as_str());
        write!(f, "{}://{authority}", self.0.scheme_str().unwrap_or_default())
    }
}

impl Url {
    /// An endpoint of the server that is here. The URL may name that endpoint already.
    pub fn join(&self, endpoint: &str, query: &str) -> Result<Url> {
        let base = self.0.path().trim_end_matches('/').trim_end_matches(endpoint);
        let queries: Vec<_> =
            self.0.query().into_iter().chain([query]).filter(|part| !part.is_empty()).collect();
        Ok(Url(format!("{self}{base}{endpoint}?{}", queries.join("&")).trim_end_matches('?').parse()?))
    }
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Auth {
    token: Option<String>,
    token_file: Option<Confined>,
    username: Option<String>,
    password: Option<String>,
    password_file: Option<Confined>,
    /// The server's authority, in place of the system's.
    ca_file: Option<Confined>,
}

impl Auth {
    pub fn check(&self) -> Result<()> {
        let has_password = self.password.is_some() || self.password_file.is_some();
        let has_token = self.token.is_some() || self.token_file.is_some();
        ensure!(self.username.is_some() || !has_password, "`auth` has a password but no `username`");
        ensure!(self.username.is_none() || !has_token, "`auth` takes a token or a `username`, not both");
        Ok(())
    }

    /// The `Authorization` header, and the secret in it.
    fn header(&self, token_scheme: &str, site: &Site) -> Result<Option<(String, String)>> {
        let secret = |written: &Option<String>, file: &Option<Confined>| -> Result<Option<String>> {
            let Some(path) = file.as_ref().map(|file| file.under(&site.secrets_dir)) else {
                return Ok(written.clone());
            };
            config::read_secret(&path).map(Some)
        };
        if let Some(token) = secret(&self.token, &self.token_file)? {
            ensure!(token.bytes().all(|byte| matches!(byte, b' '..=b'~')), "a token is one line of ASCII");
            return Ok(Some((format!("{token_scheme} {token}"), token)));
        }
        let Some(username) = &self.username else { return Ok(None) };
        let password = secret(&self.password, &self.password_file)?.unwrap_or_default();
        Ok(Some((format!("Basic {}", BASE64_STANDARD.encode(format!("{username}:{password}"))), password)))
    }

    fn tls(&self, site: &Site) -> Result<ClientConfig> {
        let ca_file = self.ca_file.as_ref().map(|file| file.under(&site.secrets_dir));
        Ok(outside_tls(ca_file.as_deref())?.with_no_client_auth())
    }
}

pub struct Endpoint {
    http: ureq::Agent,
    url: Url,
    authorization: Option<String>,
    /// Kept out of what a server says back.
    secrets: Vec<String>,
}

impl Endpoint {
    pub fn new(url: Url, auth: &Auth, token_scheme: &str, site: &Site) -> Result<Endpoint> {
        // A proxy from the environment, or a redirect, would be handed the credentials.
        let http = ureq::Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
        let http = http.user_agent("wattmesh").timeout_global(Some(ANSWER_WITHIN)).build();
        let is_tls = url.0.scheme_str() == Some("https");
        let http = if is_tls { tls::client(http, auth.tls(site)?) } else { http.into() };
        let (authorization, secret) = auth.header(token_scheme, site)?.unzip();
        let encoded = authorization.as_deref().and_then(|header| header.rsplit(' ').next());
        let secrets =
            [encoded, secret.as_deref(), url.0.query(), Some(url.0.path()).filter(|path| *path != "/")];
        let secrets =
            secrets.into_iter().flatten().filter(|text| !text.is_empty()).map(String::from).collect();
        Ok(Endpoint { http, url, authorization, secrets })
    }

    /// The [`Failure::Never`] of a refusal holds the server's explanation.
    pub fn post(&self, content_type: &str, body: &[u8]) -> Result<(), Failure> {
        let mut request = self.http.post(&self.url.0).content_type(content_type);
        if let Some(authorization) = &self.authorization {
            request = request.header("Authorization", authorization);
        }
        let mut response = request.send(body).with_context(|| format!("no answer from {}", self.url))?;
        // Reading it also frees the connection for the next request. The status counts even if that fails.
        let mut answer = Vec::new();
        let _ = response.body_mut().as_reader().take(1 << 16).read_to_end(&mut answer);
        let (status, said) = (response.status(), format!("{} said {}", self.url, response.status()));
        let advice = match status.as_u16() {
            200..300 => return Ok(()),
            400 | 413 | 422 => return Err(Failure::Never(format!("{said}: {}", self.explanation(&answer)))),
            300..400 => "; redirects are not followed",
            401 | 403 => "; check `auth`",
            404 => "; check the address, and that the database or bucket exists",
            _ => "",
        };
        let asked = response.headers().get("Retry-After").and_then(|value| value.to_str().ok());
        let is_busy = matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE);
        let after = asked.filter(|_| is_busy).and_then(|text| retry_after(text, Timestamp::now()));
        Err(Failure::Later { cause: said + advice, after })
    }

    fn explanation(&self, answer: &[u8]) -> String {
        let text = String::from_utf8_lossy(answer).trim().replace(char::is_control, " ");
        let text = self.secrets.iter().fold(text, |text, secret| text.replace(secret, "…"));
        text[..text.floor_char_boundary(EXPLANATION_BYTES)].into()
    }
}

/// Seconds, or a date.
fn retry_after(text: &str, now: Timestamp) -> Option<Duration> {
    let until_date = || DateTimeParser::new().parse_timestamp(text).ok()?.duration_since(now).try_into().ok();
    let wait = text.parse().ok().map(Duration::from_secs).or_else(until_date)?;
    Some(wait.min(LONGEST_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_has_a_cap() {
        let now = "2027-01-02T03:00:00Z".parse().unwrap();
        let waits = ["7", "Sat, 02 Jan 2027 03:01:00 GMT", "999999", "Fri, 01 Jan 2027 03:00:00 GMT", "soon"];
        let waits = waits.map(|text| retry_after(text, now).map(|wait| wait.as_secs()));
        assert_eq!(waits, [Some(7), Some(60), Some(3600), None, None]);
    }

    #[test]
    fn an_endpoint_goes_below_the_url_once() {
        for base in ["http://db:1/proxy", "http://db:1/proxy/", "http://db:1/proxy/write"] {
            let url = Url::try_from(base.to_string()).unwrap().join("/write", "db=a").unwrap();
            assert_eq!(url.0, "http://db:1/proxy/write?db=a");
            assert_eq!(url.to_string(), "http://db:1");
        }
    }
}

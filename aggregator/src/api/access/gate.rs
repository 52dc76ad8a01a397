//! What every request passes: [`front`] before it is routed, and [`admit`] after.

use std::sync::Arc;

use anyhow::anyhow;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use axum::{Extension, Json};
use wattmesh_node::metrics::{Counter, Metrics};

use super::browser::{self, Source};
use super::keyring::Keyring;
use super::sessions::Logins;
use super::{Caller, forbidden};
use crate::api::server::Standing;
use crate::api::{ApiError, Failure};
use crate::hub::Hub;

/// A browser with no session is sent here, with the page that it asked for in `next`.
const LOGIN_PAGE: &str = "/login";
const MAX_COOKIES: usize = 4;
const MAX_CAUSE: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Anyone,
    /// Viewers may use GET. Other methods are still for admins.
    Viewers,
    Admins,
}

pub struct Gate {
    pub(super) keyring: Keyring,
    pub(super) is_tls: bool,
    pub(super) logins: Logins,
    wrong_token: Counter,
    cross_site: Counter,
}

pub type SharedGate = Extension<Arc<Gate>>;

impl Gate {
    pub fn new(hub: Arc<Hub>, root: &str, is_tls: bool, metrics: &Metrics) -> Gate {
        let [wrong_token, cross_site] =
            ["wrong_token", "cross_site"].map(|why| metrics.dropped("requests", why));
        Gate { keyring: Keyring::new(hub, root), is_tls, logins: Logins::default(), wrong_token, cross_site }
    }

    /// It differs by mesh and by port, since a browser keeps one jar for all ports of a host.
    pub(super) fn cookie_name(&self, headers: &HeaderMap) -> String {
        let tag = self.keyring.sign(&format!("cookie of {}", browser::host(headers)));
        format!("{}wattmesh-{}", if self.is_tls { "__Host-" } else { "" }, &tag[..8])
    }

    fn source(&self, headers: &HeaderMap) -> Source {
        browser::source(headers, if self.is_tls { "https" } else { "http" })
    }

    /// Under TLS it is the certificate that keeps other names out.
    fn screen(&self, method: &Method, headers: &HeaderMap) -> Result<(), Failure> {
        let cause = if !self.is_tls && !browser::is_loopback(browser::host(headers)) {
            "without TLS, the Host must be localhost or a loopback address"
        } else if self.source(headers) == Source::Elsewhere
            && !(method.is_safe() && browser::is_visit(headers))
        {
            "the request comes from another site"
        } else {
            return Ok(());
        };
        self.cross_site.inc();
        Err(forbidden(cause))
    }

    pub(super) async fn identify(
        &self,
        method: &Method,
        headers: &HeaderMap,
    ) -> Result<Option<Caller>, Failure> {
        if let Some((scheme, secret)) =
            browser::text(headers, "authorization").and_then(|it| it.split_once(' '))
            && scheme.eq_ignore_ascii_case("bearer")
        {
            return Ok(self.keyring.bearer(secret.trim()).await?);
        }
        let name = self.cookie_name(headers);
        for cookie in browser::cookies(headers, &name).take(MAX_COOKIES).collect::<Vec<_>>() {
            if let Some(caller) = self.keyring.session(cookie).await? {
                if !method.is_safe() && self.source(headers) != Source::Here {
                    self.cross_site.inc();
                    return Err(forbidden("a change made with a session needs an Origin header"));
                }
                return Ok(Some(caller));
            }
        }
        Ok(None)
    }

    pub(super) fn refuse(&self) -> Failure {
        self.wrong_token.inc();
        Failure(
            StatusCode::UNAUTHORIZED,
            anyhow!("the token is missing or wrong, or it has expired or been revoked"),
        )
    }
}

pub fn is_call(request: &Request) -> bool {
    request.uri().path().starts_with("/api/")
}

pub async fn front(State(gate): State<Arc<Gate>>, mut request: Request, next: Next) -> Response {
    let is_call = is_call(&request);
    request.extensions_mut().insert(gate.clone());
    let mut response = match gate.screen(request.method(), request.headers()) {
        Ok(()) => next.run(request).await,
        Err(refusal) => refusal.into_response(),
    };
    if is_call && response.status().as_u16() >= 400 {
        response = as_json(response).await;
    }
    if response.status() == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    browser::harden(response.headers_mut());
    response
}

/// Gives one shape to our errors and to axum's, which are all plain text.
async fn as_json(response: Response) -> Response {
    let (mut head, body) = response.into_parts();
    let cause = axum::body::to_bytes(body, MAX_CAUSE).await.unwrap_or_default();
    let error = match String::from_utf8_lossy(&cause) {
        cause if cause.is_empty() => head.status.canonical_reason().unwrap_or_default().to_lowercase(),
        cause => cause.into(),
    };
    head.headers.remove(header::CONTENT_TYPE);
    head.headers.remove(header::CONTENT_LENGTH);
    (head, Json(ApiError { error })).into_response()
}

pub async fn admit(
    State(access): State<Access>,
    Extension(gate): SharedGate,
    Extension(standing): Extension<Standing>,
    mut request: Request,
    next: Next,
) -> Result<Response, Failure> {
    if access == Access::Anyone {
        return Ok(next.run(request).await);
    }
    let Some(caller) = gate.identify(request.method(), request.headers()).await? else {
        if is_call(&request) || !request.method().is_safe() {
            return Err(gate.refuse());
        }
        let page = request.uri().path_and_query().map_or("/", |page| page.as_str());
        let login = format!("{LOGIN_PAGE}?{}", serde_urlencoded::to_string([("next", page)])?);
        return Ok(Redirect::to(&login).into_response());
    };
    standing.trust();
    if !(caller.is_admin() || (access == Access::Viewers && request.method().is_safe())) {
        return Err(forbidden(format!("{} is a viewer, and this needs an admin", caller.name)));
    }
    request.extensions_mut().insert(caller);
    Ok(next.run(request).await)
}

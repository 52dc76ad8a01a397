//! Who is calling, and what they may do.

pub(crate) mod book;
pub(crate) mod browser;
pub(crate) mod gate;
mod keyring;
pub(crate) mod sessions;
pub(crate) mod tokens;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wattmesh_protocol::Period;
use wattmesh_protocol::json::Time;

use super::Failure;
use super::orders::check_text;

/// The name of the token in `token_file`.
const ROOT: &str = "admin";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// May read whatever shows no secret.
    Viewer,
    /// May do everything.
    Admin,
}

/// Whose token a request came with.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Caller {
    pub name: Arc<str>,
    pub role: Role,
    /// When its session began. Absent for a bearer token.
    #[schemars(with = "Option<Time>")]
    pub session: Option<Timestamp>,
}

/// All that is kept of a token, beside its hash.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Token {
    pub name: Arc<str>,
    pub role: Role,
    #[schemars(with = "Time")]
    pub created: Timestamp,
    pub created_by: Arc<str>,
    #[schemars(with = "Option<Time>")]
    pub expires: Option<Timestamp>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    #[schemars(regex(pattern = r"^[a-z0-9][a-z0-9._@-]{0,62}$"))]
    pub name: Arc<str>,
    pub role: Role,
    /// Without it the token lasts until it is revoked.
    #[serde(rename = "for")]
    pub length: Option<Period>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct IssuedToken {
    #[serde(flatten)]
    pub token: Token,
    /// It is never shown again.
    pub secret: String,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Role::Viewer => "viewer",
            Role::Admin => "admin",
        })
    }
}

impl Caller {
    pub fn is_admin(&self) -> bool {
        self.role == Role::Admin
    }

    /// Other servers on the host see a session's cookie, and must not be able to trade it for something that lasts.
    pub(crate) fn require_bearer(&self) -> Result<(), Failure> {
        self.session.map_or(Ok(()), |_| Err(forbidden("a session cannot create tokens; send a bearer token")))
    }

    /// The name to record for a change. Only the token in `token_file`, which people share, may give another.
    pub(crate) fn sign(&self, by: Option<String>) -> Result<String, Failure> {
        match by {
            None => Ok(self.name.to_string()),
            Some(by) if *self.name == *ROOT || *self.name == *by => check_text(&by).map(|()| by),
            Some(_) => Err(forbidden(format!("this token acts only as {}; leave `by` out", self.name))),
        }
    }
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = StatusCode;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Caller, StatusCode> {
        parts.extensions.get().cloned().ok_or(StatusCode::UNAUTHORIZED)
    }
}

pub fn read_token(path: &Path) -> Result<String> {
    let text = wattmesh_node::config::read(path)?;
    let token = text.trim();
    let is_fit = token.len() >= 16 && token.bytes().all(|byte| byte.is_ascii_graphic());
    ensure!(is_fit, "{} must hold one token of at least 16 ASCII characters", path.display());
    Ok(token.into())
}

fn forbidden(cause: impl Into<String>) -> Failure {
    Failure(StatusCode::FORBIDDEN, anyhow!(cause.into()))
}

fn encode(bytes: &[u8]) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

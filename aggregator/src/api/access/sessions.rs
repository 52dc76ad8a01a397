//! The calls that log a browser in and out.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Result, anyhow};
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Caller;
use super::book::Hash;
use super::gate::{Gate, SharedGate};
use super::keyring::SESSION;
use crate::api::openapi::{Output, Sheet};
use crate::api::{Failure, Operation, Routes};
use crate::hub::errands::Errand;
use crate::partition::command::Command;
use crate::partition::writer::Writer;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Login {
    token: String,
}

/// Each may end in a logout, which is written to the control log.
const LOGINS_AN_HOUR: u32 = 600;

/// The hour, and how often each token has logged in during it.
#[derive(Default)]
pub(super) struct Logins(Mutex<(i64, BTreeMap<Arc<str>, u32>)>);

impl Logins {
    fn admit(&self, token: &Arc<str>, now: Timestamp) -> bool {
        let (hour, counts) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if std::mem::replace(hour, now.as_second() / 3600) != *hour {
            counts.clear();
        }
        let count = counts.entry(token.clone()).or_default();
        *count = count.saturating_add(1);
        *count <= LOGINS_AN_HOUR
    }
}

struct WithCookie<T>(String, T);

impl<T: Serialize> IntoResponse for WithCookie<T> {
    fn into_response(self) -> Response {
        ([(header::SET_COOKIE, self.0)], Json(self.1)).into_response()
    }
}

impl<T: JsonSchema> Output for WithCookie<T> {
    fn describe(sheet: &mut Sheet) {
        <Json<T> as Output>::describe(sheet);
    }
}

pub(in crate::api) fn routes() -> Routes {
    Routes::default()
        .with(Operation::post("/session", "Log in, and get a session cookie").open().limit(4096).json(log_in))
        .with(Operation::view("/session", "Who is calling").json(show))
        .with(Operation::delete("/session", "Log out").open().json(log_out))
}

fn set_cookie(gate: &Gate, headers: &HeaderMap, value: &str, seconds: i64) -> String {
    let (name, secure) = (gate.cookie_name(headers), if gate.is_tls { "; Secure" } else { "" });
    format!("{name}={value}; Max-Age={seconds}; Path=/; HttpOnly; SameSite=Strict{secure}")
}

async fn log_in(
    Extension(gate): SharedGate,
    headers: HeaderMap,
    Json(Login { token }): Json<Login>,
) -> Result<WithCookie<Caller>, Failure> {
    let (token, began) = (token.trim(), Timestamp::now());
    let caller = gate.keyring.bearer(token).await?.ok_or_else(|| gate.refuse())?;
    if !gate.logins.admit(&caller.name, began) {
        let cause = anyhow!("a token may log in {LOGINS_AN_HOUR} times an hour");
        return Err(Failure(StatusCode::TOO_MANY_REQUESTS, cause));
    }
    let cookie = gate.keyring.cookie(&caller.name, Hash::of(token), began);
    let cookie = set_cookie(&gate, &headers, &cookie, SESSION.as_secs());
    Ok(WithCookie(cookie, Caller { session: Some(began), ..caller }))
}

async fn show(caller: Caller) -> Json<Caller> {
    Json(caller)
}

async fn log_out(Extension(gate): SharedGate, headers: HeaderMap) -> Result<WithCookie<()>, Failure> {
    if let Some(Caller { name, session: Some(began), .. }) = gate.identify(&Method::DELETE, &headers).await? {
        gate.keyring.change(LogOut(name, began)).await?;
    }
    Ok(WithCookie(set_cookie(&gate, &headers, "", 0), ()))
}

#[derive(Serialize, Deserialize)]
pub struct LogOut(Arc<str>, Timestamp);

impl Errand for LogOut {
    const NAME: &'static str = "log-out";
    type Reply = ();

    fn run(self, writer: &mut Writer) -> Result<()> {
        let change = writer.store.access.log_out(self.0, self.1);
        writer.propose(vec![Command::ChangeAccess(change)]).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use wattmesh_protocol::{HOUR, timestamp};

    use super::*;

    #[test]
    fn each_token_has_its_own_logins_for_each_hour() {
        let logins = Logins::default();
        let admitted =
            |name: &str, time| (0..1000).filter(|_| logins.admit(&name.into(), timestamp(time))).count();
        assert_eq!(
            [admitted("a", 0), admitted("a", 1), admitted("b", 1), admitted("a", HOUR)],
            [600, 0, 600, 600]
        );
    }
}

//! Requests and their answers, as versions 1 and 2 of InfluxDB spell them.

use std::convert::Infallible;
use std::io::Read;
use std::pin::Pin;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::read::MultiGzDecoder;
use hyper::body::{Body, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode};
use serde_json::{Value, json};
use subtle::ConstantTimeEq;
use tokio::sync::Mutex;

use super::lines::Writer;

const MAX_BODY: usize = 2 << 20;
const MAX_DECOMPRESSED: usize = 8 << 20;
/// A client that is cut off while it sends never sees why, so this much is read and thrown away.
const MAX_DISCARDED: usize = 32 << 20;

pub struct Api {
    pub token: String,
    pub writer: Mutex<Writer>,
}

struct Refusal(StatusCode, String);

impl Refusal {
    /// As the version of InfluxDB that has this path would put it.
    fn json(&self, path: &str) -> Value {
        let Refusal(status, cause) = self;
        let code = match *status {
            StatusCode::BAD_REQUEST => "invalid",
            StatusCode::PAYLOAD_TOO_LARGE => "request too large",
            StatusCode::SERVICE_UNAVAILABLE => "unavailable",
            other => &other.canonical_reason().unwrap_or_default().to_ascii_lowercase(),
        };
        if path.starts_with("/api/v2") {
            json!({"code": code, "message": cause})
        } else {
            json!({"error": cause})
        }
    }
}

fn invalid(cause: impl Into<String>) -> Refusal {
    Refusal(StatusCode::BAD_REQUEST, cause.into())
}

fn too_large(what: &str, limit: usize) -> Refusal {
    let cause = format!("the {what} is larger than {limit} bytes; nothing was kept");
    Refusal(StatusCode::PAYLOAD_TOO_LARGE, cause)
}

impl Api {
    pub async fn answer(&self, request: Request<Incoming>) -> Result<Response<String>, Infallible> {
        let (head, mut body) = request.into_parts();
        let (status, json) = match self.route(&head, &mut body).await {
            Ok(Value::Null) => (StatusCode::NO_CONTENT, String::new()),
            Ok(json) => (StatusCode::OK, json.to_string()),
            Err(ref refusal @ Refusal(status, ref cause)) => {
                let outlet = &mut self.writer.lock().await.outlet;
                outlet.refuse("requests", "refused", format_args!("{status}: {cause}"));
                (status, refusal.json(head.uri.path()).to_string())
            }
        };
        let _ = receive(&mut body, MAX_DISCARDED, |_| ()).await;
        let mut response = Response::new(json);
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert("x-influxdb-version", HeaderValue::from_static("wattmesh"));
        if status == StatusCode::SERVICE_UNAVAILABLE {
            headers.insert(header::RETRY_AFTER, HeaderValue::from_static("5"));
        }
        Ok(response)
    }

    /// Null is no content.
    async fn route(&self, head: &Parts, body: &mut Incoming) -> Result<Value, Refusal> {
        let (path, query) = (head.uri.path(), head.uri.query().unwrap_or_default().as_bytes());
        match path {
            "/ping" | "/api/v2/ping" => return Ok(Value::Null),
            "/health" | "/ready" => return Ok(json!({"name": "wattmesh", "status": "pass", "checks": []})),
            "/write" | "/api/v2/write" | "/query" => {}
            _ => {
                return Err(Refusal(StatusCode::NOT_FOUND, "write to /api/v2/write or /write".into()));
            }
        }
        if !token(head).is_some_and(|token| token.as_bytes().ct_eq(self.token.as_bytes()).into()) {
            return Err(Refusal(StatusCode::UNAUTHORIZED, "the token is missing or wrong".into()));
        }
        if path != "/query" && head.method != Method::POST {
            return Err(Refusal(StatusCode::METHOD_NOT_ALLOWED, "a write is a POST".into()));
        }
        let mut bytes = Vec::new();
        receive(body, MAX_BODY, |part| bytes.extend_from_slice(part)).await?;
        if path == "/query" {
            // Writers of version 1 begin with this.
            let statement = parameter(query, "q").or_else(|| parameter(&bytes, "q")).unwrap_or_default();
            let is_creation = statement.trim_start().to_uppercase().starts_with("CREATE DATABASE");
            let done = is_creation.then(|| json!({"results": [{"statement_id": 0}]}));
            return done.ok_or_else(|| invalid("an agent takes writes and answers no queries"));
        }
        let precision = parameter(query, "precision").unwrap_or_default().parse().map_err(invalid)?;
        // One at a time, so that only one is ever held in full.
        let mut writer = self.writer.lock().await;
        let (receipt, faults) = writer.write(&decompressed(head, bytes)?, precision).await;
        drop(writer);
        receipt
            .await
            .map_err(|_| Refusal(StatusCode::SERVICE_UNAVAILABLE, "the agent is stopping".into()))?;
        faults.map_or(Ok(Value::Null), |faults| Err(invalid(faults)))
    }
}

async fn receive(body: &mut Incoming, limit: usize, mut take: impl FnMut(&[u8])) -> Result<(), Refusal> {
    let mut length = 0;
    while let Some(frame) = std::future::poll_fn(|task| Pin::new(&mut *body).poll_frame(task)).await {
        let part = frame.map_err(|error| invalid(error.to_string()))?.into_data().unwrap_or_default();
        length += part.len();
        if length > limit {
            return Err(too_large("body", limit));
        }
        take(&part);
    }
    Ok(())
}

fn decompressed(head: &Parts, bytes: Vec<u8>) -> Result<Vec<u8>, Refusal> {
    match head.headers.get(header::CONTENT_ENCODING).map(HeaderValue::as_bytes) {
        None | Some(b"" | b"identity") => Ok(bytes),
        Some(b"gzip") => {
            let mut text = Vec::new();
            let read =
                MultiGzDecoder::new(&bytes[..]).take(MAX_DECOMPRESSED as u64 + 1).read_to_end(&mut text);
            let length = read.map_err(|error| invalid(format!("the body is not gzip: {error}")))?;
            if length > MAX_DECOMPRESSED {
                Err(too_large("decompressed body", MAX_DECOMPRESSED))
            } else {
                Ok(text)
            }
        }
        Some(_) => Err(Refusal(StatusCode::UNSUPPORTED_MEDIA_TYPE, "the only encoding is gzip".into())),
    }
}

fn parameter(form: &[u8], name: &str) -> Option<String> {
    form_urlencoded::parse(form).find(|(key, _)| key == name).map(|(_, value)| value.into())
}

/// In version 1 it is the password of any user.
fn token(head: &Parts) -> Option<String> {
    let Some(header) = head.headers.get(header::AUTHORIZATION) else {
        return parameter(head.uri.query()?.as_bytes(), "p");
    };
    let (scheme, credentials) = header.to_str().ok()?.split_once(' ')?;
    match &*scheme.to_lowercase() {
        "token" | "bearer" => Some(credentials.trim().into()),
        "basic" => {
            let login = String::from_utf8(BASE64_STANDARD.decode(credentials.trim()).ok()?).ok()?;
            login.split_once(':').map(|(_, password)| password.into())
        }
        _ => None,
    }
}

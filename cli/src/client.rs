//! Calls the aggregator's API.

use std::io::{BufRead, BufReader};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;
use ureq::http::{Method, Request};
use wattmesh_aggregator::api::{self, ApiError, Status};
use wattmesh_node::identity::outside_tls;

use crate::settings::{Api, Settings};

/// Well before the aggregator ends an idle connection.
const REUSE_WITHIN: Duration = Duration::from_secs(10);

pub struct Client {
    http: ureq::Agent,
    address: Api,
    token: String,
}

impl Client {
    pub fn new(settings: &Settings) -> Result<Client> {
        // A proxy from the environment, or a redirect, would be handed the token.
        let http = ureq::Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
        let http = http.timeout_connect(Some(Duration::from_secs(10))).max_idle_age(REUSE_WITHIN).build();
        let http = if settings.api.is_tls {
            api::tls_client(http, outside_tls(settings.ca_file.as_deref())?.with_no_client_auth())
        } else {
            http.into()
        };
        Ok(Client { http, address: settings.api.clone(), token: api::read_token(&settings.token_file)? })
    }

    pub fn get<F: Serialize>(&self, path: &str, filter: &F) -> Result<impl BufRead + use<F>> {
        self.call(Method::GET, format!("{path}?{}", serde_urlencoded::to_string(filter)?), Vec::new())
    }

    pub fn fetch<T: DeserializeOwned>(&self, path: &str, filter: &impl Serialize) -> Result<T> {
        Ok(serde_json::from_reader(self.get(path, filter)?)?)
    }

    pub fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        self.post_bytes(path, serde_json::to_vec(body)?)
    }

    pub fn post_bytes<T: DeserializeOwned>(&self, path: &str, body: Vec<u8>) -> Result<T> {
        Ok(serde_json::from_reader(self.call(Method::POST, path.into(), body)?)?)
    }

    pub fn delete<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        Ok(serde_json::from_reader(self.call(Method::DELETE, path.into(), Vec::new())?)?)
    }

    fn call(&self, method: Method, path: String, json: Vec<u8>) -> Result<impl BufRead + use<>> {
        let request = (Request::builder().method(method).uri(format!("{}/api/v1/{path}", self.address)))
            .header("Authorization", format!("Bearer {}", self.token))
            .header("Content-Type", "application/json");
        let call = self.http.run(request.body(json)?);
        let mut response = call.map_err(|error| {
            anyhow!("no answer from an aggregator at {}: {error}{}", self.address, advice(&error))
        })?;
        if !response.status().is_success() {
            let text = response.body_mut().read_to_string()?;
            let cause = serde_json::from_str(&text).map_or(text, |ApiError { error }| error);
            bail!("the aggregator said {}: {cause}", response.status());
        }
        Ok(BufReader::with_capacity(128 << 10, response.into_body().into_reader()))
    }

    pub fn status(&self) -> Result<Status> {
        self.fetch("status", &())
    }
}

fn advice(error: &ureq::Error) -> &'static str {
    match error {
        _ if error.to_string().contains("UnknownIssuer") => "; name its authority in `ca_file`",
        ureq::Error::Protocol(_) => "; if it has TLS, `api` must start with https://",
        _ => "",
    }
}

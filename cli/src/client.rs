//! Calls the aggregator's API.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use ureq::http::{Method, Request};
use wattmesh_aggregator::api::{self, Status};

use crate::settings::Settings;

pub struct Client {
    http: ureq::Agent,
    address: SocketAddr,
    token: String,
}

impl Client {
    pub fn new(settings: &Settings) -> Result<Client> {
        ensure!(
            settings.api.ip().is_loopback(),
            "`api` must be on loopback: the token would cross the network in clear"
        );
        // A proxy from the environment, or a redirect, would be handed the token.
        let http = ureq::Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
        let http = http.timeout_connect(Some(Duration::from_secs(10))).build().into();
        Ok(Client { http, address: settings.api, token: api::read_token(&settings.token_file)? })
    }

    pub fn get(&self, path: &str, filter: &impl Serialize) -> Result<impl BufRead + 'static> {
        self.call(Method::GET, format!("{path}?{}", serde_urlencoded::to_string(filter)?), Vec::new())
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
        let request =
            (Request::builder().method(method).uri(format!("http://{}/api/v1/{path}", self.address)))
                .header("Authorization", format!("Bearer {}", self.token))
                .header("Content-Type", "application/json");
        let call = self.http.run(request.body(json)?);
        let mut response =
            call.with_context(|| format!("no answer from an aggregator at {}", self.address))?;
        if !response.status().is_success() {
            bail!("the aggregator said {}: {}", response.status(), response.body_mut().read_to_string()?);
        }
        Ok(BufReader::with_capacity(128 << 10, response.into_body().into_reader()))
    }

    pub fn status(&self) -> Result<Status> {
        Ok(serde_json::from_reader(self.get("status", &())?)?)
    }
}

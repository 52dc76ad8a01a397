//! Calls the API as a program or a browser would, header by header.

use serde_json::Value;
use ureq::http::{HeaderMap, Request};

use crate::{Node, PATIENCE};

#[derive(Clone)]
pub struct Api {
    pub address: String,
    headers: Vec<(&'static str, String)>,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub text: String,
    headers: HeaderMap,
}

impl Api {
    /// With no token.
    pub fn of(aggregator: &Node) -> Api {
        Api { address: aggregator.settings()["api"]["listen"].as_str().unwrap().into(), headers: Vec::new() }
    }

    /// With the token in `token_file`.
    pub fn as_admin(aggregator: &Node) -> Api {
        Api::of(aggregator).bearer(&aggregator.token())
    }

    pub fn with(&self, name: &'static str, value: &str) -> Api {
        let others = self.headers.iter().filter(|(other, _)| *other != name).cloned();
        Api { address: self.address.clone(), headers: others.chain([(name, value.into())]).collect() }
    }

    pub fn bearer(&self, token: &str) -> Api {
        self.with("authorization", &format!("Bearer {}", token.trim()))
    }

    /// `line` is a method and a path, which is under `/api/v1/` unless it starts with a slash.
    pub fn call(&self, line: &str) -> Answer {
        self.send_bytes(line, Vec::new())
    }

    pub fn send(&self, line: &str, body: Value) -> Answer {
        self.with("content-type", "application/json").send_bytes(line, body.to_string().into())
    }

    pub fn send_bytes(&self, line: &str, body: Vec<u8>) -> Answer {
        let (method, path) = line.split_once(' ').unwrap();
        let base = if path.starts_with('/') { "" } else { "/api/v1/" };
        let request = Request::builder().method(method).uri(format!("http://{}{base}{path}", self.address));
        let request =
            self.headers.iter().fold(request, |request, (name, value)| request.header(*name, value));
        let http = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).max_redirects(0);
        let http = ureq::Agent::from(http.timeout_global(Some(PATIENCE)).build());
        let (head, mut body) = http.run(request.body(body).unwrap()).unwrap().into_parts();
        let text = String::from_utf8_lossy(&body.read_to_vec().unwrap()).into();
        Answer { status: head.status.as_u16(), text, headers: head.headers }
    }
}

impl Answer {
    #[track_caller]
    pub fn json(&self) -> Value {
        self.text.parse().unwrap_or_else(|_| panic!("{self:?}"))
    }

    /// Empty if it has none.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    #[track_caller]
    pub fn assert_refused(&self, status: u16, cause: &str) {
        let has_cause = self.json()["error"].as_str().is_some_and(|error| error.contains(cause));
        assert!(
            self.status == status && has_cause && self.header("content-type") == "application/json",
            "{self:?}"
        );
    }
}

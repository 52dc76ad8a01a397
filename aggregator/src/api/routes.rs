//! The one way to add a route. It says who may use it, and describes a call from its handler's own types.

use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, Request};
use axum::handler::Handler;
use axum::http::{Method, StatusCode};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::IntoResponse;
use axum::routing::{MethodFilter, MethodRouter, on};

use super::access::gate::{Access, admit, is_call};
use super::openapi::{Entry, Output, Sheet, Signature};
use crate::hub::Hub;

pub const BASE: &str = "/api/v1";
const USUAL_LIMIT: usize = 2 << 20;

#[derive(Default)]
pub struct Routes {
    pub(super) router: Router<Arc<Hub>>,
    pub(super) entries: Vec<Entry>,
}

/// A call of the API, at a path under [`BASE`]. It is for admins unless it is a [`view`](Self::view).
pub struct Operation {
    pub(super) method: Method,
    pub(super) path: &'static str,
    pub(super) summary: &'static str,
    pub(super) access: Access,
    pub(super) limit: usize,
}

pub struct Endpoint(Entry, MethodRouter<Arc<Hub>>);

impl Routes {
    pub fn with(mut self, Endpoint(entry, route): Endpoint) -> Routes {
        self.router = self.router.route(&format!("{BASE}{}", entry.operation.path), route);
        self.entries.push(entry);
        self
    }

    pub fn merge(mut self, other: Routes) -> Routes {
        self.entries.extend(other.entries);
        Routes { router: self.router.merge(other.router), ..self }
    }

    /// Routes outside `/api/`. One inside it is never reached, since it would be missing from the description.
    pub fn pages(self, access: Access, pages: Router<Arc<Hub>>) -> Routes {
        let outside = async |request: Request, next: Next| match is_call(&request) {
            true => (StatusCode::NOT_FOUND, format!("there is no such call; {BASE}/openapi.json lists them"))
                .into_response(),
            false => next.run(request).await,
        };
        let pages = pages.layer(from_fn_with_state(access, admit)).layer(from_fn(outside));
        Routes { router: self.router.merge(pages), ..self }
    }
}

impl Operation {
    pub fn new(method: Method, path: &'static str, summary: &'static str) -> Operation {
        Operation { method, path, summary, access: Access::Admins, limit: USUAL_LIMIT }
    }

    /// A GET that shows no secret, and so is for viewers too.
    pub fn view(path: &'static str, summary: &'static str) -> Operation {
        Operation { access: Access::Viewers, ..Operation::get(path, summary) }
    }

    pub fn get(path: &'static str, summary: &'static str) -> Operation {
        Operation::new(Method::GET, path, summary)
    }

    pub fn post(path: &'static str, summary: &'static str) -> Operation {
        Operation::new(Method::POST, path, summary)
    }

    pub fn delete(path: &'static str, summary: &'static str) -> Operation {
        Operation::new(Method::DELETE, path, summary)
    }

    /// Its handler checks the token itself.
    pub(super) fn open(self) -> Operation {
        Operation { access: Access::Anyone, ..self }
    }

    /// The most bytes of a body. A handler that takes a `Body` must count them itself.
    pub fn limit(self, limit: usize) -> Operation {
        Operation { limit, ..self }
    }

    /// For a handler that answers with `Json`.
    pub fn json<H, T: 'static, A>(self, handler: H) -> Endpoint
    where
        H: Handler<T, Arc<Hub>> + Signature<A, Answer: Output>,
    {
        self.handle(handler, &[], |sheet| {
            H::describe(sheet);
            <H::Answer as Output>::describe(sheet);
        })
    }

    /// For a handler whose answer has one of these media types.
    pub fn streams<H, T: 'static, A>(self, media: &'static [&'static str], handler: H) -> Endpoint
    where
        H: Handler<T, Arc<Hub>> + Signature<A>,
    {
        self.handle(handler, media, H::describe)
    }

    fn handle<T: 'static>(
        self,
        handler: impl Handler<T, Arc<Hub>>,
        media: &'static [&'static str],
        describe: fn(&mut Sheet),
    ) -> Endpoint {
        let method = MethodFilter::try_from(self.method.clone()).expect("it is a standard method");
        let handler = handler.layer(DefaultBodyLimit::max(self.limit));
        let route = on(method, handler).route_layer(from_fn_with_state(self.access, admit));
        Endpoint(Entry { operation: self, media, describe, streamed: None }, route)
    }
}

impl Endpoint {
    /// Describes a streamed `application/json` answer, or each line of an `application/jsonl` one.
    pub fn of<T: schemars::JsonSchema>(mut self) -> Endpoint {
        self.0.streamed = Some(schemars::SchemaGenerator::subschema_for::<T>);
        self
    }
}

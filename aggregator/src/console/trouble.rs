//! The pages that say what went wrong.

use axum::body::to_bytes;
use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use maud::html;

use super::visit::Visit;

const LONGEST_CAUSE: usize = 64 << 10;

/// Makes a page of any refusal in plain text. So a page fails just as a call of the API does.
pub async fn explain(visit: Visit, request: Request, next: Next) -> Response {
    let response = next.run(request).await;
    let (status, kind) = (response.status(), response.headers().get(header::CONTENT_TYPE));
    if status.as_u16() < 400 || kind.is_some_and(|kind| !kind.as_bytes().starts_with(b"text/plain")) {
        return response;
    }
    let cause = to_bytes(response.into_body(), LONGEST_CAUSE).await.unwrap_or_default();
    let (title, advice) = match status {
        StatusCode::NOT_FOUND => ("Not found", "It may have been deleted, or the address may be mistyped."),
        StatusCode::FORBIDDEN => ("Not allowed", "This needs an admin's token."),
        StatusCode::SERVICE_UNAVAILABLE => (
            "Not available just now",
            "A part of the cluster is moving or out of reach. Agents keep their readings meanwhile.",
        ),
        _ if status.is_client_error() => ("This address is wrong", "Check it, or start from the overview."),
        _ => ("Something went wrong", "The aggregator's log may say more."),
    };
    let is_passing = status == StatusCode::SERVICE_UNAVAILABLE;
    let content = html! {
        div.card {
            div.empty {
                h1 { (title) }
                p { (advice) @if is_passing { " This page tries again by itself." } }
                @if !cause.is_empty() { p { code { (String::from_utf8_lossy(&cause)) } } }
                @if is_passing { a.button href="/mesh" { "See the mesh" } }
                @else { a.button href="/" { "Go to the overview" } }
            }
        }
    };
    let again = is_passing.then_some([(header::REFRESH, "5")]);
    (again, visit.page(title, content).with_status(status)).into_response()
}

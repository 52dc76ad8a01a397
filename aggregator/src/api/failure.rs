//! How a call or a page fails.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};

use crate::hub::Unavailable;

pub(crate) type Answer<T> = Result<Json<T>, Failure>;

pub(crate) struct Failure(pub StatusCode, pub anyhow::Error);

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        let error = error.into();
        let is_passing = error.is::<Unavailable>();
        Failure(
            if is_passing { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::INTERNAL_SERVER_ERROR },
            error,
        )
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0, format!("{:#}", self.1)).into_response()
    }
}

/// The request is at fault.
pub(crate) fn wrong(cause: anyhow::Error) -> Failure {
    Failure(StatusCode::BAD_REQUEST, cause)
}

//! The calls that try a plan before it runs.

use anyhow::Context;
use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use jiff::tz::TimeZone;

use super::plans::unknown;
use super::{Answer, Failure, Operation, Routes, Shared, wrong};
use crate::plans::Spec;
use crate::plans::draft::{self, Draft, Mistake, NewDraft};
pub use crate::trials::types::*;
use crate::trials::{Refusal, parse};

pub(super) fn routes() -> Routes {
    Routes::default()
        .with(
            Operation::post("/plan-drafts", "Check a plan, and turn its TOML into JSON or back").json(draft),
        )
        .with(
            Operation::post("/plan-previews", "Pass an excerpt of stored readings through a plan")
                .json(preview),
        )
        .with(Operation::post("/backtests", "Compare a plan's alerts with the current one's").json(backtest))
}

fn refuse(error: anyhow::Error) -> Failure {
    match error.downcast_ref() {
        Some(Refusal::Busy(..)) => Failure(StatusCode::TOO_MANY_REQUESTS, error),
        Some(Refusal::TooMany(..)) => wrong(error),
        None => error.into(),
    }
}

async fn draft(State(hub): Shared, Json(new): Json<NewDraft>) -> Json<Draft> {
    let text = match new {
        NewDraft::Text(text) => text,
        NewDraft::Plan(plan) => draft::write(&plan),
    };
    let refusal = Spec::parse(&text).and_then(|spec| hub.plans.check(&spec)).err();
    let mistake = refusal.map(|refusal| Mistake::locate(&format!("{refusal:#}"), &text));
    Json(Draft { plan: draft::read(&text), text, mistake })
}

async fn backtest(State(hub): Shared, Json(new): Json<NewBacktest>) -> Answer<Backtest> {
    let (tried, mut current) = (parse(&new.text).map_err(wrong)?, None);
    if let Some(name) = &new.against {
        let registry = hub.plans.refresh(&hub).await?;
        let plan = registry.book.plans.get(name).ok_or_else(|| unknown(name))?;
        current = Some(parse(&plan.latest().spec.text).context("the current plan is wrong")?);
    }
    hub.backtest(tried, current, new.readings, new.most.unwrap_or(usize::MAX)).await.map(Json).map_err(refuse)
}

async fn preview(State(hub): Shared, Json(new): Json<NewPreview>) -> Answer<Preview> {
    let zone = new.timezone.map_or(TimeZone::UTC, |zone| zone.0);
    hub.preview(parse(&new.text).map_err(wrong)?, new.readings, zone).await.map(Json).map_err(refuse)
}

//! The calls about plans.

use std::sync::Arc;

use anyhow::anyhow;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};

use super::orders::{Answer, check_text};
use super::{Ack, Backend, Failure};
use crate::plans::types::{NewPlan, PlanChange, PlanStatus, PlanText};
use crate::plans::{Act, MAX_PLANS, Registry, Spec, check_name};
use crate::store::Store;
use crate::writer::Request;

type Shared = State<Arc<Backend>>;

pub fn routes() -> Router<Arc<Backend>> {
    Router::new()
        .route("/api/v1/plans", get(list).post(create))
        .route("/api/v1/plans/{name}", get(show).post(edit).delete(delete))
        .route("/api/v1/plans/{name}/text", get(text))
        .route("/api/v1/plans/{name}/start", post(start))
        .route("/api/v1/plans/{name}/stop", post(stop))
        .route("/api/v1/plan-changes", get(changes))
}

fn wrong(cause: anyhow::Error) -> Failure {
    Failure(StatusCode::BAD_REQUEST, cause)
}

fn unknown(name: &str) -> Failure {
    Failure(StatusCode::NOT_FOUND, anyhow!("there is no plan named {name}"))
}

fn conflict<T>(cause: String) -> Result<T, Failure> {
    Err(Failure(StatusCode::CONFLICT, anyhow!(cause)))
}

/// `decide` runs where nothing else can change the plans. The answer is the change, once it is on disk.
async fn change(
    backend: &Backend,
    name: String,
    by: String,
    decide: impl FnOnce(&Registry, &str) -> Result<Act, Failure> + Send + 'static,
) -> Answer<PlanChange> {
    check_text(&by)?;
    let plans = backend.plans.clone();
    let act = move |store: &mut Store| {
        let mut registry = plans.lock();
        match decide(&registry, &name) {
            Ok(act) => registry.change(store, name, by, act).map(Ok),
            Err(refusal) => Ok(Err(refusal)),
        }
    };
    backend.writer.send(Request(act)).await?.map(Json)
}

fn accept(backend: &Backend, NewPlan { name, text, .. }: &NewPlan) -> Result<Spec, Failure> {
    let spec = check_name(name).and_then(|()| Spec::parse(text)).map_err(wrong)?;
    if let Some(written) = spec.name.as_ref().filter(|written| *written != name) {
        return Err(wrong(anyhow!("its `name` is {written}, but this plan is {name}")));
    }
    backend.plans.check(&spec).map_err(wrong)?;
    Ok(spec)
}

fn define(registry: &Registry, name: &str, spec: &Spec) -> Result<Act, Failure> {
    registry.check_files(name, spec).map_err(wrong).map(|()| registry.book.define(name, spec))
}

async fn create(State(backend): Shared, Json(new): Json<NewPlan>) -> Answer<PlanChange> {
    let spec = accept(&backend, &new)?;
    change(&backend, new.name, new.by, move |registry, name| match &registry.book.plans {
        plans if plans.contains_key(name) => {
            conflict(format!("there is already a plan named {name}; edit it"))
        }
        plans if plans.len() >= MAX_PLANS => {
            conflict(format!("there are {MAX_PLANS} plans already; delete one"))
        }
        _ => define(registry, name, &spec),
    })
    .await
}

async fn edit(
    State(backend): Shared,
    Path(name): Path<String>,
    Json(new): Json<NewPlan>,
) -> Answer<PlanChange> {
    if new.name != name {
        return Err(wrong(anyhow!("a plan cannot be renamed")));
    }
    let spec = accept(&backend, &new)?;
    change(&backend, name, new.by, move |registry, name| {
        let latest = registry.book.plans.get(name).ok_or_else(|| unknown(name))?.latest().number;
        if new.replaces.is_some_and(|revision| revision != latest) {
            return conflict(format!("someone else has edited {name} meanwhile"));
        }
        define(registry, name, &spec)
    })
    .await
}

async fn order(backend: &Backend, name: String, by: String, act: Act) -> Answer<PlanChange> {
    let decide = |registry: &Registry, name: &str| {
        registry.book.plans.get(name).map(|_| act).ok_or_else(|| unknown(name))
    };
    change(backend, name, by, decide).await
}

async fn start(
    State(backend): Shared,
    Path(name): Path<String>,
    Json(Ack { by }): Json<Ack>,
) -> Answer<PlanChange> {
    order(&backend, name, by, Act::Start).await
}

async fn stop(
    State(backend): Shared,
    Path(name): Path<String>,
    Json(Ack { by }): Json<Ack>,
) -> Answer<PlanChange> {
    order(&backend, name, by, Act::Stop).await
}

async fn delete(
    State(backend): Shared,
    Path(name): Path<String>,
    Query(Ack { by }): Query<Ack>,
) -> Answer<PlanChange> {
    order(&backend, name, by, Act::Delete).await
}

async fn list(State(backend): Shared) -> Json<Vec<PlanStatus>> {
    let registry = backend.plans.lock();
    Json(registry.book.plans.keys().filter_map(|name| registry.status(name)).collect())
}

async fn show(State(backend): Shared, Path(name): Path<String>) -> Answer<PlanStatus> {
    backend.plans.lock().status(&name).map(Json).ok_or_else(|| unknown(&name))
}

async fn text(State(backend): Shared, Path(name): Path<String>) -> Answer<PlanText> {
    let registry = backend.plans.lock();
    let latest = registry.book.plans.get(&name).ok_or_else(|| unknown(&name))?.latest();
    Ok(Json(PlanText { revision: latest.number, text: latest.spec.text.clone() }))
}

async fn changes(State(backend): Shared) -> Json<Vec<PlanChange>> {
    Json(backend.plans.lock().book.history.clone())
}

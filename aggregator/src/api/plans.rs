//! The calls about plans.

use std::sync::Arc;

use anyhow::anyhow;
use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;

use super::orders::signed;
use super::{Ack, Answer, Caller, Failure, Operation, Routes, Shared, wrong};
use crate::hub::Hub;
use crate::hub::calls::ShowPlans;
use crate::hub::errands::ChangePlan;
use crate::layout::{HOME, PartitionSet};
use crate::plans::types::{NewPlan, PlanChange, PlanStatus, PlanText};
use crate::plans::{Act, MAX_PLANS, Registry, Spec, check_name};

pub fn routes() -> Routes {
    Routes::default()
        .with(Operation::view("/plans", "The plans, with their counts").json(list))
        .with(Operation::post("/plans", "Create a plan").json(create))
        .with(Operation::view("/plans/{name}", "A plan's counts").json(show))
        .with(Operation::post("/plans/{name}", "Edit a plan").json(edit))
        .with(Operation::delete("/plans/{name}", "Delete a plan").json(delete))
        .with(Operation::get("/plans/{name}/text", "A plan's text, with any secrets in it").json(text))
        .with(Operation::post("/plans/{name}/start", "Start a plan").json(start))
        .with(Operation::post("/plans/{name}/stop", "Stop a plan").json(stop))
        .with(Operation::view("/plan-changes", "Who changed the plans, and when").json(changes))
}

pub fn unknown(name: &str) -> Failure {
    Failure(StatusCode::NOT_FOUND, anyhow!("there is no plan named {name}"))
}

fn conflict<T>(cause: String) -> Result<T, Failure> {
    Err(Failure(StatusCode::CONFLICT, anyhow!(cause)))
}

/// `decide` runs again if another change comes first. The answer is the change, once it is durable.
async fn change(
    hub: &Arc<Hub>,
    name: String,
    by: String,
    decide: impl Fn(&Registry, &str) -> Result<Act, Failure>,
) -> Answer<PlanChange> {
    let mut made = None;
    loop {
        let registry = hub.plans.refresh(hub).await?;
        if let Some(change) = registry.book.history.iter().rfind(|change| Some(change.number) == made) {
            return Ok(Json(change.clone()));
        }
        let (number, act) = (registry.book.next_number(), decide(&registry, &name)?);
        drop(registry);
        let change = ChangePlan { number, plan: name.clone(), by: by.clone(), act };
        made = hub.call(HOME, change).await?.then_some(number);
    }
}

fn accept(hub: &Arc<Hub>, NewPlan { name, text, .. }: &NewPlan) -> Result<Spec, Failure> {
    let spec = check_name(name).and_then(|()| Spec::parse(text)).map_err(wrong)?;
    if let Some(written) = spec.name.as_ref().filter(|written| *written != name) {
        return Err(wrong(anyhow!("its `name` is {written}, but this plan is {name}")));
    }
    hub.plans.check(&spec).map_err(wrong)?;
    Ok(spec)
}

fn define(registry: &Registry, name: &str, spec: &Spec) -> Result<Act, Failure> {
    registry.check_files(name, spec).map_err(wrong).map(|()| registry.book.define(name, spec))
}

async fn create(State(hub): Shared, caller: Caller, Json(new): Json<NewPlan>) -> Answer<PlanChange> {
    let spec = accept(&hub, &new)?;
    change(&hub, new.name, caller.sign(new.by)?, move |registry, name| match &registry.book.plans {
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
    State(hub): Shared,
    Path(name): Path<String>,
    caller: Caller,
    Json(new): Json<NewPlan>,
) -> Answer<PlanChange> {
    if new.name != name {
        return Err(wrong(anyhow!("a plan cannot be renamed")));
    }
    let spec = accept(&hub, &new)?;
    change(&hub, name, caller.sign(new.by)?, move |registry, name| {
        let latest = registry.book.plans.get(name).ok_or_else(|| unknown(name))?.latest().number;
        if new.replaces.is_some_and(|revision| revision != latest) {
            return conflict(format!("someone else has edited {name} meanwhile"));
        }
        define(registry, name, &spec)
    })
    .await
}

async fn order(hub: &Arc<Hub>, name: String, by: String, act: Act) -> Answer<PlanChange> {
    let decide = |registry: &Registry, name: &str| match registry
        .book
        .plans
        .get(name)
        .ok_or_else(|| unknown(name))?
        .flaw()
    {
        Some(flaw) if act == Act::Start => conflict(format!("edit {name} first: {flaw}")),
        _ => Ok(act.clone()),
    };
    change(hub, name, by, decide).await
}

async fn start(
    State(hub): Shared,
    Path(name): Path<String>,
    caller: Caller,
    ack: Option<Json<Ack>>,
) -> Answer<PlanChange> {
    order(&hub, name, signed(&caller, ack)?, Act::Start).await
}

async fn stop(
    State(hub): Shared,
    Path(name): Path<String>,
    caller: Caller,
    ack: Option<Json<Ack>>,
) -> Answer<PlanChange> {
    order(&hub, name, signed(&caller, ack)?, Act::Stop).await
}

async fn delete(
    State(hub): Shared,
    Path(name): Path<String>,
    caller: Caller,
    Query(Ack { by }): Query<Ack>,
) -> Answer<PlanChange> {
    order(&hub, name, caller.sign(by)?, Act::Delete).await
}

/// Asks the nodes that run them.
pub async fn statuses(hub: &Arc<Hub>, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<PlanStatus>, Failure> {
    let partitions: PartitionSet = (hub.plans.refresh(hub).await?.book.plans.iter())
        .filter_map(|(name, plan)| is_wanted(name).then_some(plan.partition(hub.layout)))
        .collect();
    let statuses = hub.call_each(partitions.iter(), ShowPlans).await?.into_iter().flatten();
    let mut statuses: Vec<_> = statuses.filter(|status| is_wanted(&status.name)).collect();
    statuses.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(statuses)
}

async fn list(State(hub): Shared) -> Answer<Vec<PlanStatus>> {
    statuses(&hub, |_| true).await.map(Json)
}

async fn show(State(hub): Shared, Path(name): Path<String>) -> Answer<PlanStatus> {
    statuses(&hub, |other| other == name).await?.pop().map(Json).ok_or_else(|| unknown(&name))
}

async fn text(State(hub): Shared, Path(name): Path<String>) -> Answer<PlanText> {
    let registry = hub.plans.refresh(&hub).await?;
    let latest = registry.book.plans.get(&name).ok_or_else(|| unknown(&name))?.latest();
    Ok(Json(PlanText { revision: latest.number, text: latest.spec.text.clone() }))
}

async fn changes(State(hub): Shared) -> Answer<Vec<PlanChange>> {
    Ok(Json(hub.plans.refresh(&hub).await?.book.history.clone()))
}

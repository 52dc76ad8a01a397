//! The calls that enrol and revoke nodes, and that push profiles to agents.

use std::path::Path as FilePath;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wattmesh_analytics::PlanFile;
use wattmesh_node::identity::{Role, check_name};
use wattmesh_node::link::Address;
use wattmesh_node::ticket::Ticket;
use wattmesh_node::{clock, config, random};
use wattmesh_protocol::fleet::{Labels, Profile, Secret, check_labels};
use wattmesh_protocol::json::Time;
use wattmesh_protocol::{DAY, Period, timestamp};

use super::access::book::Hash;
use super::fleet::AgentsFilter;
use super::{Answer, Caller, Failure, NODE_NAME, Operation, Routes, Shared, wrong};
use crate::fleet::register::{Act, Change};
use crate::hub::Hub;
use crate::hub::views::{Glance, ListAgents};
use crate::layout::HOME;

const MAX_GATEWAYS: usize = 16;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewEnrolment {
    #[schemars(regex(pattern = NODE_NAME))]
    pub name: Arc<str>,
    /// As the device reaches them, each `host:port`.
    #[schemars(length(min = 1, max = MAX_GATEWAYS))]
    pub gateways: Vec<String>,
    /// How long the token can be used: a day by default, and at most a year.
    #[serde(rename = "for")]
    pub length: Option<Period>,
    /// With these, even if there are none, the agent takes profiles.
    pub labels: Option<Labels>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Enrolment {
    /// It is never shown again.
    pub token: String,
    #[schemars(with = "Time")]
    pub expires: Timestamp,
    /// An agent has this name, and will be shut out when the token is used.
    pub replaces: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Member {
    Agent(Arc<str>),
    Gateway(Arc<str>),
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Revocation {
    pub member: Member,
    #[schemars(with = "Time")]
    pub time: Timestamp,
    pub by: Arc<str>,
    /// In the answer to a revocation: whether the mesh has heard of it. If not, the name may be mistyped.
    pub known: Option<bool>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewProfile {
    #[schemars(regex(pattern = NODE_NAME))]
    pub name: Arc<str>,
    /// An agent must have all of them.
    #[serde(default)]
    pub labels: Labels,
    /// A plan in TOML, with no destinations.
    pub text: Arc<str>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ProfileStatus {
    pub name: Arc<str>,
    pub version: u64,
    pub labels: Labels,
    pub text: Arc<str>,
    #[schemars(with = "Time")]
    pub time: Timestamp,
    pub by: Arc<str>,
}

pub(super) fn routes() -> Routes {
    Routes::default()
        .with(Operation::post("/enrolments", "Create a one-time token for a new agent").json(invite))
        .with(Operation::view("/revocations", "The agents and gateways that are shut out").json(revocations))
        .with(Operation::post("/revocations", "Shut an agent or a gateway out").json(revoke))
        .with(Operation::view("/profiles", "The plans that are pushed to agents").json(profiles))
        .with(Operation::post("/profiles", "Push a plan to the agents with these labels").json(push))
        .with(Operation::delete("/profiles/{name}", "Withdraw a profile").json(withdraw))
}

async fn decide(hub: &Arc<Hub>, caller: Caller, name: Arc<str>, act: Act) -> Result<Change, Failure> {
    check_name(&name).map_err(wrong)?;
    let status = if act == Act::Withdraw { StatusCode::NOT_FOUND } else { StatusCode::CONFLICT };
    hub.change_fleet(caller.name, name, act).await?.map_err(|cause| Failure(status, anyhow!(cause)))
}

async fn is_known(hub: &Arc<Hub>, member: &Member) -> Result<bool, Failure> {
    Ok(match member {
        Member::Agent(name) => {
            let filter = AgentsFilter { search: Some(name.to_string()), ..AgentsFilter::default() };
            hub.call(HOME, ListAgents(filter, 1)).await?.agents.iter().any(|agent| agent.name == *name)
        }
        Member::Gateway(name) => {
            hub.call(HOME, Glance).await?.gateways.iter().any(|gateway| gateway.name == *name)
        }
    })
}

impl NewEnrolment {
    fn check(&self) -> Result<()> {
        ensure!((1..=MAX_GATEWAYS).contains(&self.gateways.len()), "name from 1 to {MAX_GATEWAYS} gateways");
        self.gateways
            .iter()
            .try_for_each(|text| Address::try_from(text.clone()).map(drop))
            .map_err(anyhow::Error::msg)?;
        ensure!(self.length.is_none_or(|length| length.0 <= 366 * DAY), "a token lasts at most a year");
        Ok(self.labels.iter().try_for_each(check_labels)?)
    }
}

async fn invite(State(hub): Shared, caller: Caller, Json(new): Json<NewEnrolment>) -> Answer<Enrolment> {
    caller.require_bearer()?;
    new.check().map_err(wrong)?;
    let authority = hub.fleet.issuer().map_err(|cause| Failure(StatusCode::CONFLICT, cause))?.pin.clone();
    let NewEnrolment { name, gateways, length, labels } = new;
    let secret: Secret = (u128::from(random()) << 64 | u128::from(random())).to_le_bytes();
    let expires = clock::wall() + length.map_or(DAY, |length| length.0);
    let replaces = is_known(&hub, &Member::Agent(name.clone())).await?;
    decide(&hub, caller, name.clone(), Act::Invite { secret: Hash::of(secret), expires }).await?;
    let token = Ticket { name, secret, authority, gateways, labels }.to_string();
    Ok(Json(Enrolment { token, expires: timestamp(expires), replaces }))
}

fn revocation(Change { at, by, name, act, .. }: Change) -> Revocation {
    let member = if act == Act::Revoke(Role::Agent) { Member::Agent(name) } else { Member::Gateway(name) };
    Revocation { member, time: timestamp(at), by, known: None }
}

async fn revocations(State(hub): Shared) -> Answer<Vec<Revocation>> {
    hub.refresh_fleet().await?;
    Ok(Json(hub.fleet.register.borrow().revoked.values().cloned().map(revocation).collect()))
}

async fn revoke(State(hub): Shared, caller: Caller, Json(member): Json<Member>) -> Answer<Revocation> {
    let (role, name) = match member.clone() {
        Member::Agent(name) => (Role::Agent, name),
        Member::Gateway(name) => (Role::Gateway, name),
    };
    hub.refresh_fleet().await?;
    let is_invited = role == Role::Agent && hub.fleet.register.borrow().knows_agent(&name);
    let known = Some(is_invited || is_known(&hub, &member).await?);
    Ok(Json(Revocation { known, ..revocation(decide(&hub, caller, name, Act::Revoke(role)).await?) }))
}

fn profile(Change { number, at, by, name, act }: Change) -> Option<ProfileStatus> {
    let Act::Push { labels, text } = act else { return None };
    Some(ProfileStatus { name, version: number, labels, text, time: timestamp(at), by })
}

async fn profiles(State(hub): Shared) -> Answer<Vec<ProfileStatus>> {
    hub.refresh_fleet().await?;
    Ok(Json(hub.fleet.register.borrow().profiles.values().cloned().filter_map(profile).collect()))
}

impl NewProfile {
    fn check(&self) -> Result<()> {
        ensure!(
            self.text.len() <= Profile::MAX_TEXT,
            "a profile has at most {} KiB",
            Profile::MAX_TEXT >> 10
        );
        check_labels(&self.labels)?;
        config::parse::<PlanFile>(&self.text, FilePath::new(""))?
            .pushed()
            .map(drop)
            .map_err(anyhow::Error::msg)
    }
}

async fn push(State(hub): Shared, caller: Caller, Json(new): Json<NewProfile>) -> Answer<ProfileStatus> {
    new.check().map_err(wrong)?;
    let pushed = decide(&hub, caller, new.name, Act::Push { labels: new.labels, text: new.text }).await?;
    Ok(Json(profile(pushed).context("it is no push")?))
}

async fn withdraw(State(hub): Shared, caller: Caller, Path(name): Path<String>) -> Answer<()> {
    decide(&hub, caller, name.into(), Act::Withdraw).await.map(|_| Json(()))
}

//! The agents, the gateways and the nodes.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::{Query, State};
use bytesize::ByteSize;
use jiff::Timestamp;
use maud::{Markup, html};
use wattmesh_analytics::wording::{counted, number};
use wattmesh_node::identity::Role;
use wattmesh_protocol::fleet::Uptake;

use super::frame::Page;
use super::parts::{empty, heading};
use super::survey::{Survey, ask, lingering};
use super::visit::Visit;
use crate::api::Shared;
use crate::api::fleet::{AgentContact, AgentList, AgentsFilter, GatewayContact};
use crate::fleet::register::Register;
use crate::hub::Hub;
use crate::hub::views::{ListAgents, Share};
use crate::layout::HOME;

const ROWS: usize = 50;

pub async fn page(State(hub): Shared, visit: Visit, Query(filter): Query<AgentsFilter>) -> Page {
    let (survey, lingering, listed) =
        tokio::join!(Survey::of(&hub), lingering(&hub), ask(&hub, HOME, ListAgents(filter.clone(), ROWS)));
    let register = hub.fleet.register.borrow();
    let content = html! {
        (heading("Mesh", "Readings go from agents through gateways to the aggregator's nodes.", html! {}))
        div #figures .stack data-live { (survey.notices()) @if survey.home().is_some() { (figures(&survey, &register, lingering)) } }
        section.card {
            div.heading {
                h2 { "Agents" }
                form.row action="/mesh" role="search" data-instant {
                    label.row { input type="checkbox" name="troubled" value="true" checked[filter.troubled]; "Only those in trouble" }
                    input type="search" name="search" value=[&filter.search] placeholder="Start of a name" aria-label="The start of an agent's name";
                    button { "Search" }
                }
            }
            div #agents .table data-live { (agents(&visit, &register, &filter, &listed)) }
        }
        div #upstream .stack data-live {
            (visit.pager("after", listed.as_ref().ok().and_then(|listed| listed.next.as_deref())))
            @if !survey.gateways().is_empty() { (gateways(&visit, &register, survey.gateways())) }
            (nodes(&hub, &survey))
        }
    };
    visit.page("Mesh", content)
}

fn figures(survey: &Survey, register: &Register, lingering: u64) -> Markup {
    let (agents, offline) = survey.agents(lingering);
    let is_lost = |one: &GatewayContact| one.offline || register.is_revoked(Role::Gateway, &one.name);
    let (gateways, lost) = (survey.total(|_| 1), survey.total(|one| is_lost(one).into()));
    let troubled = survey.home().map_or(0, |home| home.troubled_agents as u64);
    let dropped = survey.total(|one| one.dropped);
    html! {
        ul.stats {
            li {
                span { "Agents online" }
                b.warning[offline > 0] { (number(agents - offline)) " " small { "of " (number(agents)) } }
                small { (number(troubled)) " in trouble" }
            }
            li {
                span { "Gateways online" }
                b.critical[lost > 0] { (number(gateways - lost)) " " small { "of " (number(gateways)) } }
                small { "that relay for agents" }
            }
            li { span { "Backlog" } b { (number(survey.total(|one| one.backlog))) } small { "readings in agents' spools" } }
            li { span { "Dropped" } b.warning[dropped > 0] { (number(dropped)) } small { "readings, since each agent started" } }
        }
    }
}

fn state(is_revoked: bool, offline: bool, heard: Option<Timestamp>, is_behind: bool) -> Markup {
    html! {
        @if is_revoked { span.badge.critical { "revoked" } }
        @else if offline { span.badge.critical { "offline" } }
        @else if heard.is_none() { span.badge { "awaited" } }
        @else if is_behind { span.badge.warning { "catching up" } }
        @else { span.badge.good { "online" } }
    }
}

fn last_contact(visit: &Visit, heard: Option<Timestamp>) -> Markup {
    heard.map_or_else(|| html! { "not since this node took over" }, |time| visit.ago(time.as_millisecond()))
}

fn count(name: &str, count: Option<u64>) -> Markup {
    html! { td.number.faint[count.unwrap_or(0) == 0] data-label=(name) { (count.map_or("–".into(), number)) } }
}

fn profile(register: &Register, uptake: Option<&Uptake>) -> Markup {
    html! {
        @match uptake.and_then(|uptake| uptake.applied) {
            Some(version) => {
                @if let Some(push) = register.profiles.values().find(|push| push.number == version) { (push.name) ", " }
                "version " (version)
            }
            None => span.faint { "none" },
        }
        @if let Some(refusal) = uptake.and_then(|uptake| uptake.refused.as_ref()) {
            " " span.badge.warning title=(refusal.cause) { "refused " (refusal.version) }
        }
    }
}

fn agents(
    visit: &Visit,
    register: &Register,
    filter: &AgentsFilter,
    listed: &Result<AgentList, String>,
) -> Markup {
    let agents = match listed {
        Err(cause) => return empty("The agents are not available", cause),
        Ok(AgentList { agents, .. }) if !agents.is_empty() => agents,
        _ if filter.search.is_some() => {
            return empty("No agent matches", html! { a href="/mesh" { "See all agents" } });
        }
        _ if filter.troubled => {
            return empty(
                "No agent is in trouble",
                "None is offline or behind, and none has dropped a reading.",
            );
        }
        _ => {
            return empty(
                "No agent has connected",
                html! { code { "wattmesh enrol NAME --upstream HOST:PORT" } " makes a token for one." },
            );
        }
    };
    html! {
        table.folds {
            thead { tr {
                th { "Agent" } th { "State" } th { "Last contact" } th { "Gateway" } th { "Profile" }
                th.number { "Traffic" } th.number { "Backlog" } th.number { "Dropped" }
            } }
            tbody { @for AgentContact { name, gateway, last_contact: heard, offline, behind, backlog, dropped, transport, bytes, fleet, .. } in agents {
                tr {
                    td.name { (name) }
                    td { (state(register.is_revoked(Role::Agent, name), *offline, *heard, *behind)) }
                    td.faint { (last_contact(visit, *heard)) }
                    td data-label="Through" { (gateway) " " @if let Some(transport) = transport { small { (transport) } } }
                    td data-label="Profile" { (profile(register, fleet.as_ref())) }
                    td.number.faint data-label="Traffic" { (ByteSize(*bytes).display().si()) }
                    (count("Backlog", *backlog))
                    (count("Dropped", *dropped))
                }
            } }
        }
    }
}

fn gateways(visit: &Visit, register: &Register, gateways: &[GatewayContact]) -> Markup {
    html! {
        section #gateways .card {
            h2 { "Gateways" }
            div.table { table.folds {
                thead { tr {
                    th { "Gateway" } th { "State" } th { "Last contact" } th.number { "Agents" } th.number { "Offline" }
                    th.number { "Backlog" } th.number { "Dropped" }
                } }
                tbody { @for gateway in gateways {
                    tr {
                        td.name { (gateway.name) }
                        td { (state(register.is_revoked(Role::Gateway, &gateway.name), gateway.offline, gateway.last_contact, false)) }
                        td.faint { (last_contact(visit, gateway.last_contact)) }
                        (count("Agents", Some(gateway.agents)))
                        (count("Offline", Some(gateway.agents_offline)))
                        (count("Backlog", Some(gateway.backlog)))
                        (count("Dropped", Some(gateway.dropped)))
                    }
                } }
            } }
        }
    }
}

fn nodes(hub: &Hub, survey: &Survey) -> Markup {
    let mut nodes = BTreeMap::<&Arc<str>, Vec<(u8, &Share)>>::new();
    for (partition, share) in (0..).zip(&survey.0) {
        share.iter().for_each(|share| nodes.entry(&share.node).or_default().push((partition, share)));
    }
    nodes.entry(&hub.name).or_default();
    let name_of = |partition: u8| if partition == HOME { "home".into() } else { partition.to_string() };
    html! {
        section #nodes .card {
            h2 { @if hub.layout.is_single() { "Aggregator" } @else { (counted(nodes.len() as u64, "node")) } }
            div.table { table.folds {
                thead { tr {
                    th { "Node" } th { "State" } th { "Partitions" } th { "Transport between nodes" } th { "MQTT broker" } th.number { "Readings" }
                } }
                tbody {
                    @for (name, shares) in &nodes {
                        @let own = shares.first().map(|(_, share)| share);
                        tr {
                            td.name { (name) @if **name == hub.name && nodes.len() > 1 { div { small { "this one" } } } }
                            td { span.badge.good { "online" } }
                            td data-label="Partitions" {
                                @if hub.layout.is_single() { "all" } @else if shares.is_empty() { "none" } @else {
                                    (shares.iter().map(|(partition, _)| name_of(*partition)).collect::<Vec<_>>().join(", "))
                                }
                            }
                            td data-label="Transport" { @match own.and_then(|share| share.fabric.as_ref()) {
                                None => span.faint { "none" },
                                Some(fabric) => {
                                    @for (peer, link) in &fabric.links {
                                        div title=(link.reason) { (link.transport.to_uppercase()) " to " (peer) }
                                    }
                                    small { "prefers " (fabric.prefers.transport.to_uppercase()) ": " (fabric.prefers.reason) }
                                }
                            } }
                            td data-label="Broker" { @match own.and_then(|share| share.mqtt_connected) {
                                None => span.faint { "none" },
                                Some(true) => "connected",
                                Some(false) => span.badge.warning { "out of reach" },
                            } }
                            (count("Readings", Some(shares.iter().map(|(_, share)| share.readings).sum())))
                        }
                    }
                    @for (partition, share) in (0..).zip(&survey.0) { @if let Err(cause) = share {
                        tr {
                            td.name { (hub.owner(partition).as_deref().unwrap_or("No owner")) }
                            td { span.badge.critical { "unavailable" } }
                            td data-label="Partition" { (name_of(partition)) }
                            td.faint colspan="3" { (cause) }
                        }
                    } }
                }
            } }
        }
    }
}

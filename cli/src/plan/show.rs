//! `wattmesh plan list`, `show` and `log`.

use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::Result;
use wattmesh_aggregator::api::{DestinationStatus, PlanChange, PlanStatus};

use crate::client::Client;
use crate::table::{Format, print, table};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

pub fn list(client: &Client, format: Format) -> Result<()> {
    let plans: Vec<PlanStatus> = client.fetch("plans", &())?;
    let row = |plan: &PlanStatus| {
        let stages: Vec<_> = plan.stages.iter().map(|stage| stage.kind.as_str()).collect();
        let destinations: Vec<_> = plan.destinations.iter().map(|one| one.kind.as_str()).collect();
        let backlog = plan.destinations.iter().map(|one| one.backlog).max().unwrap_or(0);
        [
            plan.name.clone(),
            plan.state().into(),
            stages.join(", "),
            destinations.join(", "),
            backlog.to_string(),
        ]
    };
    print(format, &plans, || {
        table(["PLAN", "STATE", "STAGES", "DESTINATIONS", "BACKLOG"], plans.iter().map(row))
    })
}

pub fn plan(client: &Client, name: &str, watch: bool, format: Format) -> Result<()> {
    let clear = if watch && io::stdout().is_terminal() { CLEAR_SCREEN } else { "" };
    loop {
        let plan: PlanStatus = client.fetch(&format!("plans/{name}"), &())?;
        print(format, &plan, || format!("{clear}{}", describe(&plan)))?;
        if !watch {
            return Ok(());
        }
        std::thread::sleep(Duration::from_secs(1));
    }
}

pub fn log(client: &Client, name: Option<&str>, format: Format) -> Result<()> {
    let mut changes: Vec<PlanChange> = client.fetch("plan-changes", &())?;
    changes.retain(|change| name.is_none_or(|name| name == change.plan));
    let row = |PlanChange { number, time, plan, action, by }| {
        [number.to_string(), format!("{time:.0}"), plan, action, by]
    };
    print(format, &changes, || {
        table(["CHANGE", "TIME", "PLAN", "ACTION", "BY"], changes.iter().cloned().map(row))
    })
}

fn describe(plan: &PlanStatus) -> String {
    let node = plan.node.as_ref().map_or(String::new(), |node| format!(" on {node}"));
    let mut parts =
        vec![format!("Plan {} is {}{node}, as of change {}.\n", plan.name, plan.state(), plan.revision)];
    if plan.unreadable {
        return parts.concat()
            + "This release cannot read its text. `plan start` says why, and `plan edit` mends it.\n";
    }
    parts.extend(plan.source.iter().map(|topic| format!("It reads the topic {topic}.\n")));
    if !plan.stages.is_empty() {
        let rows = plan.stages.iter().zip(1..).map(|(stage, number)| {
            let [taken, passed, held] =
                [stage.taken, stage.passed, stage.held].map(|count| count.to_string());
            [format!("{number} {}", stage.kind), taken, passed, held]
        });
        parts.push(table(["STAGE", "IN", "OUT", "HELD"], rows));
    }
    if plan.node.is_some() && plan.source.is_none() {
        let counts = [plan.traffic.calls, plan.traffic.replies, plan.traffic.offers, plan.traffic.fetched];
        let header = ["CALLS TO SITES", "REPLIES", "OFFERS", "FETCHED READINGS"];
        parts.push(table(header, [counts.map(|count| count.to_string())].into_iter()));
    }
    let row =
        |DestinationStatus { name, kind, target, backlog, delivered, dropped, .. }: &DestinationStatus| {
            let dropped: Vec<_> = dropped.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
            [
                format!("{name} {kind}"),
                target.clone(),
                backlog.to_string(),
                delivered.to_string(),
                dropped.join(", "),
            ]
        };
    parts.push(table(
        ["DESTINATION", "TO", "BACKLOG", "DELIVERED", "DROPPED"],
        plan.destinations.iter().map(row),
    ));
    parts.extend(plan.destinations.iter().filter_map(
        |DestinationStatus { name, failing, last_error, .. }| {
            let (error, tense) = (last_error.as_ref()?, if *failing { "is failing" } else { "had an error" });
            Some(format!("Destination {name} {tense}, last at {:.0}: {}\n", error.time, error.cause))
        },
    ));
    parts.join("\n")
}

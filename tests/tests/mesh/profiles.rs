//! Plans that the mesh pushes to agents.

use std::fs;

use futures_util::StreamExt;
use serde_json::{Value, json};
use wattmesh_node::identity::Role;
use wattmesh_node::link::{Channel, Hop, Listener, Peer};
use wattmesh_node::metrics::Metrics;
use wattmesh_protocol::fleet::Profile;
use wattmesh_protocol::frame::Frame;
use wattmesh_tests::{Api, Mesh, PATIENCE, Signal, fails, until, until_equal};

use crate::enrolment::{device, token, upstream};
use crate::test_client::identity;

const LOW_LIMIT: &str = "stage = [{ kind = 'limit', max = 0.5 }]";
const EVERY_TENTH: &str = "stage = [{ kind = 'systematic', every = 10 }]";

pub fn push(mesh: &Mesh, name: &str, plan: &str, arguments: &[&str]) -> u64 {
    fs::write(mesh.path("profile.toml"), plan).unwrap();
    let said = mesh.run(&[&["fleet", "push", name, "profile.toml"], arguments].concat());
    said.split(['.', ' ']).find_map(|word| word.parse().ok()).unwrap()
}

fn uptake(mesh: &Mesh, name: &str) -> Value {
    let agents: Vec<Value> =
        serde_json::from_str(&mesh.run(&["fleet", "agents", "--format", "json"])).unwrap();
    agents.iter().find(|agent| agent["name"] == name).map_or(Value::Null, |agent| agent["fleet"].clone())
}

#[test]
fn a_profile_reaches_the_agents_that_opt_in_with_its_labels_and_lasts_without_the_mesh() {
    let mut mesh = upstream(Mesh::init(), "");
    let (mut plain, mut plain_meters) = mesh.enrol_agent("plain", 3);
    let token = token(&mesh, "north", &["--label", "site=north \"1\"", "--label", "model=b"]);
    let (mut north, mut meters) = device(&mut mesh, "north", &token);
    plain.start();
    north.start();
    let labels = json!({ "model": "b", "site": "north \"1\"" });
    until_equal("its labels", json!({ "labels": labels, "applied": null, "refused": null }), || {
        uptake(&mesh, "north")
    });

    push(&mesh, "south", EVERY_TENTH, &["--label", "site=south"]);
    let general = push(&mesh, "general", LOW_LIMIT, &[]);
    until_equal("the general one", general.into(), || uptake(&mesh, "north")["applied"].take());
    meters.write(30);
    plain_meters.write(30);
    until_equal("the readings", 2 * meters.written.len(), || mesh.stored());
    until_equal("the alerts of one agent's meters", 3, || mesh.alerts("limit", &[]).len());

    let special = push(&mesh, "special", EVERY_TENTH, &["--label", "model=b"]);
    until_equal("the special one", special.into(), || uptake(&mesh, "north")["applied"].take());
    for shown in [mesh.run(&["fleet", "agents"]), Api::as_admin(&mesh.aggregator).call("GET /mesh").text] {
        assert!(shown.contains(&format!("special, version {special}")), "{shown}");
    }
    mesh.gateway.stop();
    north.kill();
    north.start();
    north.process().signal(Signal::HUP);
    north.process().wait_for_log("reloaded");
    meters.write(100);
    until("it to thin with no gateway", || north.dropped("readings", "thinned") > 100);

    mesh.gateway.start();
    for (name, next) in [("special", general.into()), ("general", Value::Null)] {
        mesh.run(&["fleet", "withdraw", name]);
        until_equal("the next", next, || uptake(&mesh, "north")["applied"].take());
    }
    north.process().wait_for_log("its own stages again");
    assert!(uptake(&mesh, "plain").is_null() && plain.dropped("readings", "thinned") == 0);
    assert!(fails(&mut mesh.cli(&["fleet", "withdraw", "general"])).contains("no profile has that name"));
}

/// Each with a word of why it is refused.
const UNFIT: [(&str, &str); 6] = [
    ("[[source]]\nkind = 'file'\npath = '/etc/hostname'", "source"),
    ("[[stage]]\nkind = 'exec'\ncommand = 'true'", "stage 1"),
    ("plan_file = 'other.toml'", "plan_file"),
    ("[[destination]]\nkind = 'file'\npath = 'out.csv'", "[[destination]]"),
    ("source.kafka.topic = 'readings'", "[source.kafka]"),
    ("[[stage]]\nkind = 'sigma'\nk = -1", "sigma"),
];

#[test]
fn the_aggregator_pushes_nothing_but_a_sound_plan() {
    let mut mesh = Mesh::init();
    mesh.aggregator.start();
    for (text, cause) in UNFIT {
        fs::write(mesh.path("unfit.toml"), text).unwrap();
        let log = fails(&mut mesh.cli(&["fleet", "push", "unfit", "unfit.toml"]));
        assert!(log.contains("unfit.toml") && log.contains(cause), "{log}");
    }
    assert_eq!(mesh.run(&["fleet", "profiles", "--format", "json"]).trim(), "[]");
}

#[test]
fn an_agent_refuses_all_else_whoever_sends_it_and_keeps_the_last_good_one() {
    let mut mesh = Mesh::init();
    let mut meters = mesh.meters(1);
    mesh.agent.configure("[fleet]");
    mesh.agent.start();
    let (address, gateway) = (mesh.gateway.address().parse().unwrap(), identity(&mesh, Role::Gateway));
    let play_the_gateway = async {
        let (peers, mut first) = tokio::sync::mpsc::channel(1);
        let listener =
            Listener::bind(address, &gateway, Hop::AgentToGateway, true, &Metrics::default()).unwrap();
        actix::spawn(listener.serve(move |peer: Peer| std::future::ready(_ = peers.try_send(peer))));
        let mut channels = Box::pin(Channel::incoming(first.recv().await.unwrap().connection));
        let Channel { mut inlet, mut outlet } = channels.next().await.unwrap();
        outlet.send(&Frame::Ready(wattmesh_node::clock::wall())).await.unwrap();
        for (version, (text, cause)) in (1..).zip([(EVERY_TENTH, "")].into_iter().chain(UNFIT)) {
            outlet
                .send(&Frame::Profile(Some(Profile { name: "p".into(), version, text: text.into() })))
                .await
                .unwrap();
            let uptake = loop {
                match inlet.receive().await.unwrap() {
                    Frame::Uptake(Some(uptake)) if uptake.applied.is_some() => break uptake,
                    _ => {}
                }
            };
            let refusal =
                uptake.refused.filter(|refusal| refusal.version == version && refusal.cause.contains(cause));
            assert_eq!((uptake.applied, refusal.is_some()), (Some(1), version > 1), "{text}");
        }
    };
    actix::System::new().block_on(async { tokio::time::timeout(PATIENCE, play_the_gateway).await.unwrap() });
    mesh.agent.kill();
    mesh.agent.start();
    meters.write(200);
    until("it to thin", || mesh.agent.dropped("readings", "thinned") > 100);
}

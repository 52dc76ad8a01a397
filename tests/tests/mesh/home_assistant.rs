//! What Home Assistant is told.

use std::fs::File;
use std::io::Write;

use serde_json::{Value, json};
use wattmesh_tests::{Broker, Mesh, Node, Signal, Subscriber, settings, until, until_equal};

const CONFIGS: &str = "homeassistant/+/+/+/config";

/// An agent that stands alone and follows a file of counters.
fn household(broker: &Broker, settings: &str) -> Mesh {
    let mesh = Mesh::init();
    mesh.cut_agent_loose();
    mesh.agent
        .configure(&format!("mqtt.url = '{}'\nhome_assistant.interval = '1ms'\n{settings}", broker.url()));
    mesh
}

/// Each is a minute of 2016 and a value.
fn write(mesh: &Mesh, meter: &str, field: &str, readings: &[(i64, &str)]) {
    let mut file = File::options().create(true).append(true).open(mesh.path("meters.csv")).unwrap();
    for (minute, value) in readings {
        let line = format!(
            "{{\"meter\":\"{meter}\",\"time\":{},\"{field}\":{value}}}\n",
            1_451_606_400 + 60 * minute
        );
        file.write_all(line.as_bytes()).unwrap();
    }
}

fn shown(subscriber: &Subscriber, meter: &str, key: &str) -> Vec<f64> {
    let states = subscriber.heard_on(&format!("wattmesh/meters/home/{meter}/state"));
    states.iter().filter_map(|state| state.json()[key].as_f64()).collect()
}

#[track_caller]
fn wait_for(broker: &Broker, topic: &str, payload: &str) {
    until_equal(topic, Some(payload.into()), || broker.retained(topic).pop().map(|kept| kept.payload));
}

#[test]
fn home_assistant_never_sees_a_dip_a_wrap_a_reset_or_a_crash() {
    let Some(broker) = Broker::running() else { return };
    let (subscriber, mut mesh) = (broker.subscribe(), household(&broker, ""));
    // Readings a quarter of an hour apart, each with the kWh to show after it.
    let meters = [
        (
            "reboot",
            "total_kwh",
            [
                ("3.737", 3.737),
                ("null", 3.737),
                ("0", 3.737),
                ("3.746", 3.746),
                ("3.75", 3.75),
                ("3.76", 3.76),
            ],
        ),
        (
            "dip",
            "total_wh",
            [
                ("5688500", 5688.5),
                ("5688566", 5688.566),
                ("5213928", 5688.566),
                ("5688570", 5688.57),
                ("5688580", 5688.58),
                ("5688590", 5688.59),
            ],
        ),
        (
            "wrap",
            "total_wh",
            [
                ("838700.8", 838.7008),
                ("838800.8", 838.8008),
                ("40", 838.8008),
                ("140", 838.8008),
                ("240", 839.1008),
                ("340", 839.2008),
            ],
        ),
        (
            "reset",
            "total_kwh",
            [("70", 70.0), ("70.1", 70.1), ("0", 70.1), ("0.1", 70.1), ("0.2", 70.3), ("0.3", 70.4)],
        ),
        (
            "gap",
            "total_kwh",
            [
                ("10", 10.0),
                ("null", 10.0),
                ("\"unavailable\"", 10.0),
                ("\"\"", 10.0),
                ("11.5", 11.5),
                ("11.6", 11.6),
            ],
        ),
    ];
    mesh.agent.start();
    for step in 0..6 {
        if let Some(end) =
            [None, None, None, Some(Node::kill as fn(&mut Node)), Some(Node::stop), Some(Node::kill)][step]
        {
            end(&mut mesh.agent);
            mesh.agent.start();
        }
        meters.iter().for_each(|(meter, field, steps)| {
            write(&mesh, meter, field, &[(15 * step as i64, steps[step].0)])
        });
        for (meter, _, steps) in &meters {
            until_equal(meter, Some(steps[step].1), || shown(&subscriber, meter, "energy--total").pop());
        }
    }
    for (meter, _, steps) in meters {
        let totals = shown(&subscriber, meter, "energy--total");
        assert!(
            totals.is_sorted() && totals.iter().all(|total| steps.iter().any(|step| step.1 == *total)),
            "{totals:?}"
        );
    }
}

#[test]
fn home_assistant_gets_amounts_summed_and_power_integrated_only_without_a_counter() {
    let Some(broker) = Broker::running() else { return };
    let (subscriber, mut mesh) = (broker.subscribe(), household(&broker, ""));
    write(&mesh, "amounts", "kwh", &[(0, "0.5"), (30, "0.25"), (60, "1")]);
    write(&mesh, "amounts", "kw", &[(0, "1"), (10, "2")]);
    write(&mesh, "bare", "kw", &[(0, "2"), (15, "0"), (29, "4")]);
    write(&mesh, "bare", "gas_total_m3", &[(0, "12.5")]);
    mesh.agent.start();
    let state = |meter: &str| {
        subscriber.heard_on(&format!("wattmesh/meters/home/{meter}/state")).pop().map(|last| last.json())
    };
    until_equal("the sum", Some(json!({"energy": 1.75, "power": 2000.0})), || state("amounts"));
    until_equal(
        "the integral",
        Some(json!({"drawn--power": 0.5, "power": 4000.0, "gas_total": 12.5})),
        || state("bare"),
    );
    mesh.agent.kill();
    write(&mesh, "amounts", "kwh", &[(90, "0.25")]);
    mesh.agent.start();
    until_equal("the next sum", Some(2.0), || shown(&subscriber, "amounts", "energy").pop());
}

#[test]
fn home_assistant_is_told_of_entities_again_and_of_their_end() {
    let Some(mut broker) = Broker::running() else { return };
    let mut mesh = household(&broker, "");
    write(&mesh, "flat 1/a", "total_kwh", &[(0, "7")]);
    write(&mesh, "flat 1/a", "kw", &[(0, "1")]);
    mesh.agent.start();
    until_equal("the entities", 3, || broker.retained(CONFIGS).len());
    let topic = "homeassistant/sensor/wattmesh--home/flat-201-2fa--energy--total/config";
    let mut energy = broker.retained(topic).remove(0).json();
    assert_eq!(energy["origin"].take()["name"], "wattmesh");
    let expected = json!({
        "name": "Total", "unique_id": "wattmesh--home--flat-201-2fa--energy--total", "origin": Value::Null,
        "device": {"identifiers": ["wattmesh--home--flat-201-2fa"], "name": "flat 1/a", "model": "wattmesh meter"},
        "device_class": "energy", "unit_of_measurement": "kWh", "state_class": "total_increasing",
        "state_topic": "wattmesh/meters/home/flat 1%2Fa/state", "value_template": "{{ value_json.get('energy--total') }}",
        "expire_after": 600, "availability_mode": "all",
        "availability": [{"topic": "wattmesh/status/home"}, {"topic": "wattmesh/meters/home/flat 1%2Fa/availability"}],
    });
    assert_eq!(energy, expected);

    broker.publish(topic, "", true);
    broker.publish("homeassistant/status", "online", false);
    until_equal("the entity again", 3, || broker.retained(CONFIGS).len());
    broker.stop();
    std::fs::remove_file(broker.path("mosquitto.db")).unwrap();
    broker.start();
    until_equal("the entities on a new broker", 3, || broker.retained(CONFIGS).len());

    mesh.agent.configure("retired = ['flat 1/a']");
    mesh.agent.process().signal(Signal::HUP);
    until("their removal", || {
        broker.retained(CONFIGS).is_empty() && broker.retained("wattmesh/meters/#").is_empty()
    });
    settings::assert_refused(&mesh.agent, "home_assistant.prefix = 'a/#'", "no wildcard");
}

#[test]
fn home_assistant_sees_a_meter_expire_and_a_device_go_offline() {
    let Some(broker) = Broker::running() else { return };
    let mut mesh = household(&broker, "home_assistant.expire_after = '3s'
        source = [{ kind = 'mqtt', preset = 'shelly' }, { kind = 'mqtt', preset = 'zigbee2mqtt', offline_after = '1s' }]");
    let subscriber = broker.subscribe();
    mesh.agent.start();
    until("the subscriptions", || mesh.agent.process().log().matches("listening to").count() == 2);
    broker.publish("zigbee2mqtt/plug", r#"{"power":3}"#, true);
    broker.publish("shellies/em/emeter/0/power", "8", true);
    until_equal("the power", Some(8.0), || shown(&subscriber, "em", "power").pop());
    wait_for(&broker, "wattmesh/meters/home/em/availability", "offline");
    // The plug has been quiet for longer, and its value is still repeated.
    let repeats = shown(&subscriber, "plug", "power").len();
    until("the plug's value", || shown(&subscriber, "plug", "power").len() > repeats);
    wait_for(&broker, "wattmesh/meters/home/plug/problem", "OFF");

    broker.publish("zigbee2mqtt/plug/availability", r#"{"state":"offline"}"#, true);
    wait_for(&broker, "wattmesh/meters/home/plug/availability", "offline");
    wait_for(&broker, "wattmesh/meters/home/plug/problem", "ON");
    broker.publish("zigbee2mqtt/plug/availability", r#"{"state":"online"}"#, true);
    broker.publish("zigbee2mqtt/plug", r#"{"power":4}"#, true);
    wait_for(&broker, "wattmesh/meters/home/plug/availability", "online");
    wait_for(&broker, "wattmesh/meters/home/plug/problem", "OFF");

    mesh.agent.kill();
    wait_for(&broker, "wattmesh/status/home", "offline");
    mesh.agent.start();
    wait_for(&broker, "wattmesh/meters/home/plug/availability", "offline");
    assert_eq!(broker.retained("wattmesh/meters/+/+/state"), []);
}

#[test]
fn home_assistant_sees_the_aggregators_alerts_as_problems() {
    let Some(broker) = Broker::running() else { return };
    let mut mesh = Mesh::publishing_to(&broker);
    mesh.agent.configure(&format!("mqtt.url = '{}'\nhome_assistant = {{}}", broker.url()));
    mesh.aggregator.configure("stage = [{ kind = 'limit', max = 5 }]");
    write(&mesh, "flat", "kw", &[(0, "1"), (1, "1")]);
    mesh.start();
    let problem = "wattmesh/meters/agent/flat/problem";
    wait_for(&broker, problem, "OFF");
    write(&mesh, "flat", "kw", &[(2, "9"), (3, "9")]);
    wait_for(&broker, problem, "ON");
    mesh.agent.stop();
    broker.publish(problem, "", true);
    mesh.agent.start();
    wait_for(&broker, problem, "ON");
    write(&mesh, "flat", "kw", &(4..90).map(|minute| (minute, "1")).collect::<Vec<_>>());
    wait_for(&broker, problem, "OFF");
}

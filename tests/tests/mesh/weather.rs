//! The outdoor temperature from each source, on an aggregator and on an agent alone.

use std::fs;

use jiff::Timestamp;
use wattmesh_tests::{Broker, Mesh, Node, faulty_flats, until_equal};

use crate::detection::{assert_same_alerts, published, read_to_the_end};

/// Runs `test` on the node that detects: in a mesh, and then with the agent alone.
fn on_each_tier(weather: &str, test: impl Fn(&mut Mesh, fn(&mut Mesh) -> &mut Node, &Broker)) {
    let tiers: [fn(&mut Mesh) -> &mut Node; 2] = [|mesh| &mut mesh.aggregator, |mesh| &mut mesh.agent];
    for (tier, is_alone) in tiers.into_iter().zip([false, true]) {
        let Some(broker) = Broker::running() else { return };
        let mut mesh = Mesh::publishing_to(&broker);
        if is_alone {
            mesh.cut_agent_loose();
        }
        tier(&mut mesh).configure(&format!("weather = {{ {weather} }}"));
        test(&mut mesh, tier, &broker);
    }
}

#[track_caller]
fn wait_for_weather(node: &Node, hours: usize, celsius: usize) {
    until_equal("the weather", [hours, celsius], || {
        ["weather_hours", "weather_celsius"].map(|name| node.metric(name))
    });
}

/// The log alone must bring it back.
fn assert_survives_a_crash(node: &mut Node, hours: usize, celsius: usize) {
    wait_for_weather(node, hours, celsius);
    node.kill();
    node.start();
    wait_for_weather(node, hours, celsius);
}

#[test]
fn a_weather_file_is_read_again_when_it_changes() {
    on_each_tier("path = 'weather.csv', unit = 'F'", |mesh, tier, _| {
        let (file, first) = (mesh.path("weather.csv"), "time,temperature\n2024-01-01 00:00,50\n");
        fs::write(&file, first).unwrap();
        tier(mesh).start();
        wait_for_weather(tier(mesh), 1, 10);
        fs::write(&file, format!("{first}2024-01-01 01:00,68\n")).unwrap();
        wait_for_weather(tier(mesh), 2, 20);
        fs::remove_file(file).unwrap();
        assert_survives_a_crash(tier(mesh), 2, 20);
    });
}

#[test]
fn a_topic_gives_the_weather_but_its_retained_message_does_not() {
    on_each_tier("topic = 'garden', field = 'air.temp'", |mesh, tier, broker| {
        broker.publish("garden", r#"{"air": {"temp": 5}}"#, true);
        tier(mesh).start();
        tier(mesh).process().wait_for_log("listening to garden");
        broker.publish("garden", "unavailable", false);
        broker.publish("garden", r#"{"air": {"temp": 21.2}}"#, false);
        wait_for_weather(tier(mesh), 1, 21);
        assert_eq!(tier(mesh).dropped("temperatures", "unreadable"), 1);
        assert_survives_a_crash(tier(mesh), 1, 21);
    });
}

#[test]
fn a_series_among_the_readings_gives_the_weather() {
    on_each_tier("meter = 'roof', channel = 'temperature'", |mesh, tier, _| {
        let lines = "meter,channel,time,value,unit\n\
            roof,temperature,2024-01-01 00:00,50,°F\n\
            roof,temperature,2024-01-01 01:00,59,°F\n\
            roof,humidity,2024-01-01 02:00,40,%\n\
            hall,temperature,2024-01-01 03:00,20,°C\n";
        fs::write(mesh.path("meters.csv"), lines).unwrap();
        mesh.start();
        assert_survives_a_crash(tier(mesh), 2, 15);
    });
}

#[test]
fn the_weather_has_the_same_say_as_in_detect() {
    on_each_tier("path = 'weather.csv'", |mesh, tier, broker| {
        // A frost sets in as one flat leaves its heater on.
        let hour = |hour: i64| {
            let time = Timestamp::from_second(1_704_067_200 + 3600 * hour).unwrap();
            format!("{time},{}\n", if hour < 40 * 24 { 12 } else { -15 })
        };
        let (subscriber, lines) = (broker.subscribe(), faulty_flats());
        fs::write(
            mesh.path("weather.csv"),
            "time,temperature\n".to_string() + &(0..1200).map(hour).collect::<String>(),
        )
        .unwrap();
        fs::write(mesh.path("meters.csv"), lines.concat()).unwrap();
        let expected = mesh.json_lines(&["detect", "meters.csv", "--weather", "weather.csv"]);
        assert_ne!(expected, mesh.json_lines(&["detect", "meters.csv"]), "the frost must matter");
        mesh.start();
        read_to_the_end(mesh, lines.len() - 1);
        assert_same_alerts(published(tier(mesh), broker, &subscriber), expected);
    });
}

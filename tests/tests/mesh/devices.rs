//! Devices that publish to a broker.

use std::fs;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use wattmesh_tests::{
    Broker, Mesh, Process, Reading, fails, installed, program, readings, settings, shared_data, succeeds,
    until, until_equal,
};

const PRESETS: &str = "source = [
    { kind = 'mqtt', preset = 'tasmota', offline_after = '1s' },
    { kind = 'mqtt', preset = 'shelly', offline_after = '1s' },
    { kind = 'mqtt', preset = 'zigbee2mqtt', offline_after = '1s' },
]";

fn mesh_with(broker: &Broker, sources: &str) -> Mesh {
    let mesh = Mesh::publishing_to(broker);
    mesh.agent.configure(&format!("mqtt.url = '{}'\n{sources}", broker.url()));
    mesh
}

/// Until the agent has subscribed this often since its start.
fn wait_for_subscriptions(mesh: &mut Mesh, count: usize) {
    until("the subscriptions", || mesh.agent.process().log().matches("listening to").count() >= count);
}

fn tasmota(watts: u32) -> String {
    format!(r#"{{"Time":"2018-02-15T17:37:10","ENERGY":{{"Power":{watts}}}}}"#)
}

fn values(mesh: &Mesh) -> Vec<f64> {
    mesh.query(&[]).iter().map(|reading| f64::from_bits(reading.bits)).collect()
}

fn assert_as_expected(name: &str, found: &[Reading], expected: &Value) {
    let of = |is_wanted: &dyn Fn(&Reading) -> bool| -> Vec<f64> {
        let value = |reading: &Reading| {
            f64::from_bits(reading.bits) / if reading.unit == "Wh" { 1000.0 } else { 1.0 }
        };
        let mut wanted: Vec<_> = found.iter().filter(|reading| is_wanted(reading)).collect();
        wanted.sort_by_key(|reading| &reading.channel);
        wanted.into_iter().map(value).collect()
    };
    for (key, channel, units) in
        [("power_w", "power", "W"), ("energy_kwh", "energy", "kWh"), ("voltage_v", "voltage", "V")]
    {
        let (found, expected) = match expected.get(key) {
            None => continue,
            Some(Value::Array(each)) => {
                (of(&|reading| reading.unit == units), each.iter().filter_map(Value::as_f64).collect())
            }
            Some(one) => (
                of(&|reading| reading.channel == channel && units.ends_with(&reading.unit)),
                Vec::from_iter(one.as_f64()),
            ),
        };
        let is_close = found.iter().zip(&expected).all(|(found, expected)| (found - expected).abs() < 1e-9);
        assert!(found.len() == expected.len() && is_close, "{name}: {key} is {found:?}, not {expected:?}");
    }
}

#[test]
fn every_mqtt_capture_gives_its_values_in_read_and_through_a_broker() {
    let Some((folder, broker)) = shared_data("captures").zip(Broker::running()) else { return };
    let answers: Value = fs::read_to_string(folder.join("expected.json")).unwrap().parse().unwrap();
    let mut mesh = mesh_with(
        &broker,
        "source = [
        { kind = 'mqtt', preset = 'tasmota', topics = ['tele/#', 'stat/#', 'emoncms/#'] },
        { kind = 'mqtt', preset = 'shelly' },
        { kind = 'mqtt', preset = 'zigbee2mqtt', topics = ['zigbee2mqttcc1352/#'] },
    ]",
    );
    mesh.start();
    wait_for_subscriptions(&mut mesh, 3);
    let captures: Vec<_> =
        fs::read_dir(folder.join("mqtt")).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(captures.len(), 9);
    for (path, number) in captures.iter().zip(0..) {
        let name = path.file_name().unwrap().to_str().unwrap();
        let expected = &answers["files"][format!("mqtt/{name}")];
        let read = readings(&succeeds(program("wattmesh").arg("read").arg(path)));
        assert_as_expected(name, &read, expected);
        let local = expected["local_time"].as_str().map(|time| format!("{time}Z"));
        let time = expected["timestamp_utc"].as_str().or(local.as_deref()).unwrap_or_default();
        assert!(read.iter().all(|reading| reading.time == time), "{read:?}");

        let (before, text) = (mesh.query(&[]), fs::read_to_string(path).unwrap());
        for line in text.lines() {
            let (topic, payload) = expected["topic"]
                .as_str()
                .map_or_else(|| line.split_once(' ').unwrap(), |topic| (topic, line));
            broker.publish(&topic.replace('<', &number.to_string()), payload, false);
        }
        until_equal(name, before.len() + read.len(), || mesh.stored());
        let live: Vec<_> = mesh.query(&[]).into_iter().filter(|reading| !before.contains(reading)).collect();
        assert_as_expected(name, &live, expected);
    }
}

#[test]
fn a_retained_message_is_no_reading_after_any_restart() {
    let Some(mut broker) = Broker::running() else { return };
    let mut mesh = mesh_with(&broker, PRESETS);
    broker.publish("tele/pow/SENSOR", &tasmota(1), true);
    mesh.start();
    wait_for_subscriptions(&mut mesh, 3);
    broker.publish("tele/pow/SENSOR", &tasmota(2), true);
    until_equal("the live message", vec![2.0], || values(&mesh));

    mesh.agent.stop();
    mesh.agent.start();
    wait_for_subscriptions(&mut mesh, 3);
    broker.stop();
    broker.start();
    wait_for_subscriptions(&mut mesh, 6);
    broker.publish("tele/pow/SENSOR", &tasmota(3), false);
    until_equal("the next message", vec![2.0, 3.0], || values(&mesh));
}

#[test]
fn a_session_loses_and_repeats_nothing_across_a_crash_a_stop_and_a_broker_restart() {
    let Some(mut broker) = Broker::running() else { return };
    let mut mesh = mesh_with(&broker, "batch.interval = '1h'
        source = [{ kind = 'mqtt', topics = ['plant/+'], time_field = 'at', fields = [{ field = 'p', channel = 'power' }] }]");
    mesh.start();
    wait_for_subscriptions(&mut mesh, 1);
    // A message that is no JSON is counted at once, and so shows that those before it were heard.
    let publish_and_wait = |mesh: &Mesh, broker: &Broker, value: u32, marks: usize| {
        broker.publish("plant/a", &format!(r#"{{"at":"{}","p":{value}}}"#, Timestamp::now()), false);
        broker.publish("plant/a", "{", false);
        until("the mark", || mesh.agent.dropped("mqtt_messages", "unreadable") >= marks);
    };
    publish_and_wait(&mesh, &broker, 1, 1);
    mesh.agent.kill();
    mesh.agent.start();
    publish_and_wait(&mesh, &broker, 2, 2);
    broker.stop();
    broker.start();
    wait_for_subscriptions(&mut mesh, 2);
    publish_and_wait(&mesh, &broker, 3, 3);
    mesh.agent.stop();

    // More than a broker sends ahead, and too old for the clock of a live message.
    let start = Timestamp::from_second(Timestamp::now().as_second() - 3600).unwrap();
    let times: Vec<_> =
        (0..40).map(|minute| (start + SignedDuration::from_mins(minute)).to_string()).collect();
    times.iter().for_each(|time| broker.publish("plant/b", &format!(r#"{{"at":"{time}","p":4}}"#), false));
    broker.publish("plant/b", "{", false);
    mesh.agent.start();
    until("the backlog", || mesh.agent.dropped("mqtt_messages", "unreadable") >= 1);
    // The last few may be in a batch that has an hour to go.
    mesh.agent.stop();
    mesh.agent.start();
    until("its readings", || mesh.stored() >= 43);
    let of = |meter: &str| mesh.query(&["--meter", meter]);
    assert_eq!(
        of("a").iter().map(|reading| f64::from_bits(reading.bits)).collect::<Vec<_>>(),
        [1.0, 2.0, 3.0]
    );
    assert_eq!(of("b").into_iter().map(|reading| reading.time).collect::<Vec<_>>(), times);
}

#[test]
fn a_meter_that_says_it_is_offline_is_one_alert_and_a_lamp_is_none() {
    let Some(broker) = Broker::running() else { return };
    let (subscriber, mut mesh) = (broker.subscribe(), mesh_with(&broker, PRESETS));
    mesh.cut_agent_loose();
    mesh.agent.start();
    wait_for_subscriptions(&mut mesh, 3);
    broker.publish("tele/pow/SENSOR", &tasmota(5), true);
    broker.publish("tele/lamp/LWT", "Offline", true);
    broker.publish("tele/pow/LWT", "Offline", true);
    let topic = "wattmesh/alerts/pow/device/offline";
    assert_eq!(subscriber.wait_for(topic).json()["message"], "pow is offline: it says so on tele/pow/LWT");

    mesh.agent.kill();
    mesh.agent.start();
    until_equal("the retained will", 1, || mesh.agent.metric("devices_down"));
    assert_eq!(broker.retained(topic).len(), 1);
    broker.publish("tele/pow/LWT", "Online", true);
    subscriber.assert_episode(topic);
    assert!(subscriber.revisions().iter().all(|alert| alert["meter"] == "pow"));
}

#[test]
fn a_device_that_reports_on_change_is_never_silent() {
    let Some(broker) = Broker::running() else { return };
    let stage = "stage = [{ kind = 'silence', after = '1s' }]";
    let (subscriber, mut mesh) = (broker.subscribe(), mesh_with(&broker, &format!("{PRESETS}\n{stage}")));
    mesh.cut_agent_loose();
    mesh.agent.start();
    wait_for_subscriptions(&mut mesh, 3);
    broker.publish("zigbee2mqtt/plug", r#"{"power":3}"#, false);
    until_equal("the reading", 1, || mesh.agent.metric("readings_read_total"));
    mesh.agent.kill();
    mesh.agent.start();
    broker.publish("tele/pow/SENSOR", &tasmota(5), false);
    subscriber.wait_for("wattmesh/alerts/pow/power/silent");
    assert!(subscriber.revisions().iter().all(|alert| alert["meter"] == "pow"));
}

#[test]
fn an_agent_reads_nothing_of_its_own_and_no_more_than_its_limits() {
    let Some(broker) = Broker::running() else { return };
    let mut mesh = mesh_with(&broker, "home_assistant = {}
        source = [{ kind = 'mqtt', topics = ['#'], max_series = 2, fields = [{ field = 'power', channel = 'power', unit = 'W' }] }]");
    let subscriber = broker.subscribe();
    mesh.start();
    wait_for_subscriptions(&mut mesh, 1);
    broker.publish("a", r#"{"power":1}"#, false);
    subscriber.wait_for("wattmesh/meters/agent/a/state");
    broker.publish("large", &format!(r#"{{"power":9,"pad":"{}"}}"#, "x".repeat(70_000)), false);
    broker.publish("a", r#"{"power":null}"#, false);
    ["b", "c"].into_iter().for_each(|topic| broker.publish(topic, r#"{"power":2}"#, false));
    broker.publish("a", r#"{"power":3}"#, false);
    until_equal("the readings", 6.0, || values(&mesh).iter().sum::<f64>());
    assert_eq!((mesh.stored(), mesh.agent.dropped("readings", "unfit")), (3, 1));
    assert_eq!(mesh.agent.dropped("mqtt_messages", "unreadable"), 1);
}

#[test]
fn a_message_too_large_to_receive_does_not_block_its_session() {
    let Some(broker) = Broker::running() else { return };
    let mut mesh = mesh_with(&broker, "source = [{ kind = 'mqtt', preset = 'tasmota' }]");
    mesh.start();
    wait_for_subscriptions(&mut mesh, 1);
    fs::write(mesh.path("large"), vec![b' '; 9 << 20]).unwrap();
    let mut client = installed("mosquitto_pub").unwrap();
    client.args(["-q", "1", "-L", &format!("{}/tele/pow/SENSOR", broker.url()), "-f"]);
    succeeds(client.arg(mesh.path("large")));
    mesh.agent.process().wait_for_log("and the limit is");
    wait_for_subscriptions(&mut mesh, 2);
    broker.publish("tele/pow/SENSOR", &tasmota(3), false);
    until_equal("the next message", vec![3.0], || values(&mesh));
}

#[test]
fn wrong_mqtt_sources_are_refused() {
    let mesh = Mesh::init();
    for (keys, cause) in [
        ("preset = 'tasmota'", "needs a `url`"),
        ("url = 'mqtt://127.0.0.1:1'", "needs a `preset`"),
        ("url = 'mqtt://127.0.0.1:1', preset = 'shelly', topics = ['a/#/b']", "not an MQTT topic"),
        ("url = 'mqtt://127.0.0.1:1', preset = 'shelly', meter = 'one'", "join all devices"),
    ] {
        settings::assert_refused(&mesh.agent, &format!("source = [{{ kind = 'mqtt', {keys} }}]"), cause);
    }
}

#[test]
fn the_probe_of_a_broker_prints_settings_that_read_its_devices() {
    let Some(broker) = Broker::running() else { return };
    let by_address = ["probe", &broker.url().replace("mqtt://", ""), "--kind", "mqtt", "--wait", "2s"];
    assert!(fails(program("wattmesh").args(by_address)).contains("carried no numbers"));
    let mut messages = vec![("boiler", r#"{"flow":{"celsius":61}}"#.to_string())];
    for presets in [false, true] {
        if presets {
            messages =
                vec![("house/pow/tele/SENSOR", tasmota(7)), ("shellies/plug/relay/0/power", "8".into())];
        }
        messages.iter().for_each(|(topic, payload)| broker.publish(topic, payload, true));
        let mut run = Process::spawn(program("wattmesh").args(["probe", &broker.url(), "--wait", "2s"]));
        assert!(run.wait().success());
        assert!(run.log().contains("no preset for boiler: flow.celsius 61"));
        assert_eq!(run.log().contains("2 devices (tasmota, shelly)"), presets);
        let mut mesh = Mesh::init();
        mesh.agent.configure(&run.output());
        mesh.start();
        wait_for_subscriptions(&mut mesh, messages.len());
        messages.iter().for_each(|(topic, payload)| broker.publish(topic, payload, false));
        until_equal("the readings", messages.len(), || mesh.stored());
    }
}

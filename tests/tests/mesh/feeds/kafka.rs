//! Kafka topics as destinations.

use std::collections::HashSet;

use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use wattmesh_tests::{Broker, Kafka, assert_same, fails};

use super::*;

/// A new topic, and a destination's table for it.
pub fn topic(kafka: &Kafka, name: &str, partitions: i32, settings: &str) -> (String, String) {
    let (topic, broker) = (kafka.unique(name), kafka.address());
    kafka.create_topic(&topic, partitions);
    let table =
        format!("[[destination]]\nkind = 'kafka'\nbrokers = ['{broker}']\ntopic = '{topic}'\n{settings}");
    (topic, table)
}

fn json_readings(kafka: &Kafka, topic: &str) -> Vec<Reading> {
    kafka.read(topic).iter().map(|record| json_reading(&record.text().parse().unwrap())).collect()
}

#[test]
fn topics_get_the_lines_that_files_get_with_each_meter_in_one_partition() {
    let Some(kafka) = Kafka::tansu() else { return };
    let (json, to_json) = topic(&kafka, "json", 3, "");
    let (csv, to_csv) = topic(&kafka, "csv", 3, "format = 'csv'");
    let mut mesh = Mesh::init();
    let mut meters = mesh.meters(8);
    meters.write_spikes(2);
    mesh.start();
    create(&mesh, "all", &[FROM_THE_BEGINNING, &to_json, &to_csv, &file("a.jsonl"), &file("a.csv")]);
    meters.write(1200);
    for index in 0..4 {
        assert_eq!(caught_up(&mesh, meters.written.len(), "all", index)["delivered"], meters.written.len());
    }
    assert_same(&json_readings(&kafka, &json), &meters.written);

    for (topic, path, before, after) in [(json, "a.jsonl", "{\"meter\":\"", '"'), (csv, "a.csv", "", ',')] {
        let (records, text) = (kafka.read(&topic), output(&mesh, path));
        let lines: HashSet<_> = text.lines().filter(|line| *line != HEADER).collect();
        assert!(records.len() == lines.len() && records.iter().all(|record| lines.contains(record.text())));
        let places: HashSet<_> = records.iter().map(|record| (&record.key, record.partition)).collect();
        assert!(places.len() == 8 && records[0].partition != records[records.len() - 1].partition);
        for record in &records {
            let meter = str::from_utf8(&record.key).unwrap();
            assert!(record.text().starts_with(&format!("{before}{meter}{after}")), "{record:?}");
        }
    }
}

#[test]
fn nothing_is_lost_when_the_broker_or_the_aggregator_is_killed() {
    let Some(mut kafka) = Kafka::tansu() else { return };
    let (topic, table) = topic(&kafka, "readings", 3, "");
    let mut mesh = Mesh::init();
    let mut meters = mesh.meters(5);
    mesh.start();
    create(&mesh, "all", &[FROM_THE_BEGINNING, &table]);
    caught_up(&mesh, meters.written.len(), "all", 0);

    // First an outage that the producer rides out, then one that outlasts it.
    for is_long in [false, true] {
        let delivered = || destination(&mesh, "all", 0)["delivered"].take();
        let before = delivered();
        meters.write(3000);
        until("a delivery", || delivered() != before);
        let is_down = kafka.kill();
        meters.write(500);
        if is_down && is_long {
            failing(&mesh, "all", 0, "Connection refused");
            let log = mesh.aggregator.process().log();
            assert!(log.lines().filter(|line| line.contains(kafka.address())).count() <= 2, "{log}");
            mesh.aggregator.kill();
            mesh.aggregator.start();
        }
        kafka.start();
        assert_eq!(caught_up(&mesh, meters.written.len(), "all", 0)["dropped"], serde_json::json!({}));
    }
    let (mut found, mut seen) = (json_readings(&kafka, &topic), HashSet::new());
    found.retain(|reading| seen.insert((reading.meter.clone(), reading.time.clone())));
    assert_same(&found, &meters.written);
}

#[test]
fn a_topic_gets_the_alerts_that_mqtt_carries() {
    let Some((kafka, broker)) = Kafka::tansu().zip(Broker::running()) else { return };
    let (all, to_all) = topic(&kafka, "alerts", 1, "send = 'alerts'");
    let (strict, to_strict) = topic(&kafka, "strict", 1, "send = 'alerts'\nmin_severity = 'critical'");
    let (subscriber, mut mesh) = (broker.subscribe(), Mesh::publishing_to(&broker));
    let mut meters = mesh.meters(2);
    mesh.start();
    create(&mesh, "all", &[FROM_THE_BEGINNING, &to_all]);
    let limit = "stage = [{ kind = 'limit', max = 0.5, severity = 'warning' }]";
    create(&mesh, "fuse", &[FROM_THE_BEGINNING, limit, &to_strict]);
    meters.write_spikes(2);
    subscriber.assert_spikes_once(&meters.spikes);

    caught_up(&mesh, meters.written.len(), "all", 0);
    let records = kafka.read(&all);
    let alerts: Vec<Value> = records.iter().map(|record| record.text().parse().unwrap()).collect();
    assert_eq!((alerts.len(), &alerts), (4, &subscriber.alerts("spike")));
    assert!(
        records
            .iter()
            .zip(&alerts)
            .all(|(record, alert)| alert["meter"] == str::from_utf8(&record.key).unwrap())
    );
    caught_up(&mesh, meters.written.len(), "fuse", 0);
    assert_eq!(kafka.read(&strict), []);
}

#[test]
fn a_missing_right_waits_for_the_user_and_a_refused_record_is_dropped_alone() {
    let kafka = Kafka::mock();
    let Some(mock) = kafka.faults() else { return };
    let (topic, table) = topic(&kafka, "readings", 1, "");
    let mut mesh = Mesh::init();
    let mut meters = mesh.meters(1);
    mesh.start();
    mock.request_errors(
        RDKafkaApiKey::Produce,
        &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED; 500],
    );
    create(&mesh, "all", &[FROM_THE_BEGINNING, &table]);
    failing(&mesh, "all", 0, "TopicAuthorizationFailed");
    mock.clear_request_errors(RDKafkaApiKey::Produce);
    caught_up(&mesh, meters.written.len(), "all", 0);

    mock.request_errors(RDKafkaApiKey::Produce, &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_INVALID_RECORD]);
    meters.write(1);
    assert_eq!(caught_up(&mesh, meters.written.len(), "all", 0)["dropped"]["refused"], 1);
    meters.write(50);
    assert_eq!(caught_up(&mesh, meters.written.len(), "all", 0)["delivered"], 150);
    meters.written.remove(100);
    assert_same(&json_readings(&kafka, &topic), &meters.written);
}

#[test]
fn a_login_that_fails_says_why_and_shows_no_secret() {
    // This broker of the rig's own has no SASL.
    let kafka = Kafka::mock();
    let Some(_) = kafka.faults() else { return };
    let login = "property_files.'sasl.password' = 'password'\n[destination.properties]\n\
        'security.protocol' = 'sasl_plaintext'\n'sasl.mechanism' = 'SCRAM-SHA-256'\n'sasl.username' = 'ann'";
    let (_, table) = topic(&kafka, "readings", 1, login);
    let mut mesh = Mesh::init();
    mesh.meters(1);
    mesh.start();
    let plan = save(&mesh, "all", &[FROM_THE_BEGINNING, &table]);
    let refusal = fails(&mut mesh.cli(&["plan", "create", &plan]));
    assert!(
        refusal.contains("property \"sasl.password\": cannot read") && refusal.contains("secrets/password"),
        "{refusal}"
    );

    fs::create_dir(mesh.aggregator.state("secrets")).unwrap();
    fs::write(mesh.aggregator.state("secrets/password"), "s3cret\n").unwrap();
    mesh.run(&["plan", "create", &plan]);
    failing(&mesh, "all", 0, "SASL");
    let shown = mesh.run(&["plan", "show", "all"]) + &mesh.aggregator.process().log();
    assert!(!shown.contains("s3cret"), "{shown}");
}

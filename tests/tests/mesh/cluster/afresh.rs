//! The control topic, which is all that a cluster needs to start afresh with its plans, silences and names.

use std::fs;

use wattmesh_tests::{Cluster, Kafka, Mesh, until};

const PLAN: &str = "[[destination]]\nkind = 'file'\npath = 'new.csv'";

#[test]
fn a_cluster_that_starts_afresh_has_its_plans_silences_names_and_history() {
    let Some(kafka) = Kafka::tansu() else { return };
    let mut cluster = Cluster::split(Mesh::init(), kafka, 1, 2);
    let (mut ours, (mut annex, theirs)) = (cluster.mesh.meters(1), cluster.mesh.enrol_agent("annex", 1));
    cluster.start(&[0]);
    cluster.mesh.assert_stores(&ours.written);
    let mesh = &cluster.mesh;
    fs::write(mesh.path("new.toml"), PLAN).unwrap();
    mesh.run(&["plan", "create", "new.toml"]);
    for meter in ["shed", "barn"] {
        mesh.run(&["alerts", "silence", "--meter", meter, "--for", "1h"]);
    }
    mesh.run(&["alerts", "unsilence", "1"]);
    let (log, control) = (cluster.topic("log"), cluster.topic("control"));
    assert_eq!(cluster.kafka.setting(&control, "cleanup.policy").unwrap(), "compact");
    assert_eq!(cluster.kafka.setting(&log, "retention.ms").unwrap(), "-1");
    let records = cluster.kafka.read(&control);
    let has = |key: &str| records.iter().rfind(|one| one.key == key.as_bytes()).unwrap().value.is_some();
    assert_eq!(["meter/flat-0", "plan/1", "silence/1", "silence/2"].map(has), [true, true, false, true]);

    // Tansu loses the control topic when the log's is deleted, so a copy under a new name stands in for it.
    cluster.mesh.agent.stop();
    cluster.nodes[0].stop();
    let storage = cluster.stored("");
    cluster.name = cluster.kafka.unique("second");
    cluster.configure_nodes(&format!("cluster.name = '{}'", cluster.name));
    cluster.kafka.create_topic(&cluster.topic("control"), 3);
    cluster.kafka.copy(&control, &cluster.topic("control"));
    fs::rename(storage, cluster.stored("")).unwrap();

    // While anything else of the old cluster is left, the node says so and removes nothing.
    cluster.nodes[0].start();
    cluster.until_unavailable(0, "ends before records that were applied");
    (0..3).for_each(|number| fs::remove_dir_all(cluster.stored(&format!("partition-{number}"))).unwrap());
    cluster.until_unavailable(0, "has readings that neither Kafka nor the storage knows of");
    cluster.nodes[0].stop();
    fs::remove_dir_all(cluster.nodes[0].state("")).unwrap();
    cluster.nodes[0].start();
    cluster.settle(&[0]);

    let silences = cluster.mesh.run(&["alerts", "silences"]);
    assert!(silences.contains("barn") && !silences.contains("shed"), "{silences}");
    assert_eq!(cluster.mesh.stored(), ours.written.len());
    annex.start();
    cluster.until_stored(ours.written.len() + theirs.written.len());
    assert_eq!(cluster.mesh.query(&["--meter", "flat-0@annex"]).len(), theirs.written.len());
    ours.write(5);
    cluster.mesh.agent.start();
    until("the plan to deliver all that is new", || {
        let rows = fs::read_to_string(cluster.mesh.path("output/new.csv")).unwrap_or_default();
        rows.matches("flat-0@annex,").count() == theirs.written.len() && rows.matches("flat-0,").count() >= 5
    });
}

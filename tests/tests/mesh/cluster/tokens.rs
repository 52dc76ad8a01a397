//! Tokens and sessions hold on every node.

use wattmesh_tests::{Api, Cluster, Kafka, Mesh, Signal, until_equal};

use crate::access::{create, log_in};

#[test]
fn tokens_hold_on_every_node_and_the_admin_gets_in_while_home_is_away() {
    let Some(kafka) = Kafka::tansu() else { return };
    let mut cluster = Cluster::split(Mesh::init(), kafka, 2, 1);
    cluster.start(&[0, 1]);
    let home = cluster.home();
    // As behind one load balancer.
    let [at_home, away] = [home, 1 - home].map(|node| Api::of(&cluster.nodes[node]));
    let moved = |session: &Api| {
        let mut session = session.with("host", &at_home.address);
        session.address.clone_from(&away.address);
        session
    };
    cluster.ask(home);
    let ann = create(&cluster.mesh, "ann", "viewer");
    assert_eq!(away.bearer(&ann).call("GET session").status, 200);
    let bob = create(&cluster.mesh, "bob", "viewer");
    let callers = [&ann, &bob].map(|token| [away.bearer(token), moved(&log_in(&at_home, token))]).concat();
    let statuses = || Vec::from_iter(callers.iter().map(|caller| caller.call("GET session").status));
    assert_eq!(statuses(), [200; 4]);
    cluster.mesh.run(&["token", "revoke", "bob"]);
    assert_eq!(at_home.bearer(&bob).call("GET session").status, 401);
    until_equal("the other node to hear of it", vec![200, 200, 401, 401], statuses);

    cluster.signal(home, Signal::KILL);
    assert_eq!(log_in(&away, &cluster.nodes[home].token()).call("GET session").json()["name"], "admin");
    cluster.settle(&[1 - home]);
    until_equal("the new home to know them", vec![200, 200, 401, 401], statuses);
    assert!(cluster.mesh.run(&["token", "list"]).contains("ann"));
}

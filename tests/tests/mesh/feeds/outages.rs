//! Destinations that are dead, slow, or turn things down.

use std::net::TcpListener;

use wattmesh_tests::{Endpoint, Ports, assert_same};

use super::*;

fn lines(endpoint: &Endpoint) -> Vec<String> {
    endpoint.accepted().concat().lines().map(String::from).collect()
}

#[test]
fn a_dead_destination_holds_up_nothing_and_its_replacement_catches_up() {
    let (closed, mute) = (Ports::claim(), TcpListener::bind("127.0.0.1:0").unwrap());
    let [closed_url, mute_url] = [closed.address(0), mute.local_addr().unwrap().to_string()]
        .map(|address| format!("http://{address}"));
    let [dead, hanging] = [closed_url, mute_url].map(|url| server("influx", &url, "database = 'a'"));
    let mut mesh = Mesh::init();
    let mut meters = mesh.meters(5);
    mesh.start();
    create(&mesh, "all", &[FROM_THE_BEGINNING, &dead, &file("alive.csv"), &hanging]);
    failing(&mesh, "all", 0, "no answer from");
    meters.write(5000);
    caught_up(&mesh, meters.written.len(), "all", 1);
    assert_same(&output_readings(&mesh, "alive.csv"), &meters.written);
    assert_eq!(destination(&mesh, "all", 0)["backlog"], meters.written.len());
    assert!(mesh.run(&["plan", "list"]).contains("failing"));

    drop(mute);
    edit(&mesh, "all", &[&file("heir.csv"), &file("alive.csv")]);
    caught_up(&mesh, meters.written.len(), "all", 0);
    assert_same(&output_readings(&mesh, "heir.csv"), &meters.written);
    mesh.aggregator.process().wait_for_log("was removed with a backlog");
    until_equal("its count", meters.written.len(), || mesh.aggregator.dropped("plan_readings", "abandoned"));
}

#[test]
fn a_wrong_token_waits_for_the_user_and_a_refused_reading_is_dropped_alone() {
    const REFUSED: &str = " 1704067260000\n";
    let influx = Endpoint::answering(|call| match call.authorization.as_str() {
        "Token right-s3cret" if call.body.contains(REFUSED) => 400,
        "Token right-s3cret" => 204,
        _ => 401,
    });
    let mut mesh = Mesh::init();
    let meters = mesh.meters(1);
    let token = mesh.aggregator.state("secrets").join("token");
    mesh.start();
    fs::create_dir(token.parent().unwrap()).unwrap();
    fs::write(&token, "wrong-s3cret\n").unwrap();
    let settings = "org = 'my org'\nbucket = 'a&b'\nauth.token_file = 'token'";
    create(&mesh, "all", &[FROM_THE_BEGINNING, &server("influx", &influx.url(), settings)]);
    failing(&mesh, "all", 0, "check `auth`");
    fs::write(&token, "right-s3cret\n").unwrap();

    let status = caught_up(&mesh, meters.written.len(), "all", 0);
    assert_eq!((&status["delivered"], &status["dropped"]["refused"]), (&99.into(), &1.into()));
    assert_eq!((lines(&influx).len(), mesh.aggregator.dropped("plan_readings", "refused")), (99, 1));
    assert_eq!(influx.calls()[0].target, "/api/v2/write?bucket=a%26b&org=my+org&precision=ms");
    let shown = mesh.run(&["plan", "show", "all"]) + &mesh.aggregator.process().log();
    assert!(shown.contains("400 Bad Request: not Token") && !shown.contains("s3cret"), "{shown}");
}

#[test]
fn a_feed_sheds_only_while_it_is_behind_and_weights_what_it_keeps() {
    let mut mesh = Mesh::init();
    let mut meters = mesh.meters(5);
    meters.write_spikes(1);
    meters.write(1000);
    mesh.start();
    let stored = meters.written.len();
    mesh.assert_stores(&meters.written);
    for (name, behind) in [("behind", "1ms"), ("abreast", "1h")] {
        let shed = format!("delivery.shed = {{ behind = '{behind}', keep = 0.25 }}");
        create(&mesh, name, &[FROM_THE_BEGINNING, &shed, &file(name)]);
    }
    assert_eq!(caught_up(&mesh, stored, "abreast", 0)["delivered"], stored);

    let (status, text) = (caught_up(&mesh, stored, "behind", 0), output(&mesh, "behind"));
    let (outliers, others): (Vec<_>, Vec<_>) =
        text.lines().skip(1).partition(|line| line.contains("outlier"));
    assert!(
        outliers.len() == 1 && outliers[0].ends_with(",1") && others.iter().all(|line| line.ends_with(",4"))
    );
    // Over eight standard deviations either way.
    assert!((stored / 5..stored * 3 / 10).contains(&others.len()), "{}", others.len());
    assert_eq!(status["dropped"]["shed"], stored - others.len() - 1);
    assert_eq!(status["dropped"]["shed"], mesh.aggregator.dropped("plan_readings", "shed"));
}

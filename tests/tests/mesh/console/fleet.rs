//! Meters, agents and the load, through the API and as pages.

use rustix::fs::{CWD, Mode, mkfifoat};
use serde_json::{Value, json};
use wattmesh_tests::{Api, Mesh, Meters, until, until_equal};

/// Follows `next` to the last page.
pub fn all_meters(api: &Api) -> Vec<Value> {
    let (mut meters, mut after) = (Vec::new(), String::new());
    loop {
        let page = api.call(&format!("GET meters?limit=7{after}")).json();
        meters.extend(page["meters"].as_array().unwrap().clone());
        let Some(next) = page["next"].as_str() else { return meters };
        after = format!("&after={next}");
    }
}

/// Expects each of the meters once, and the load that their own readings give.
pub fn assert_lists(api: &Api, meters: &Meters, count: usize) {
    let mut names: Vec<_> = (0..count).map(|number| format!("flat-{number}")).collect();
    names.sort();
    assert!(all_meters(api).iter().map(|meter| meter["name"].as_str().unwrap()).eq(&names));
    let load = api.call("GET load").json();
    // The last reading has yet to hold for any time.
    assert_eq!(load.as_array().unwrap().len(), (meters.written.len() / count - 1) / 5);
    for (level, readings) in load.as_array().unwrap().iter().zip(meters.written.chunks(5 * count)) {
        let kw = readings.iter().map(|reading| f64::from_bits(reading.bits)).sum::<f64>() / 5.0;
        assert!((level["kw"].as_f64().unwrap() - kw).abs() < 1e-9, "{level} is not {kw}");
        assert_eq!((&level["start"], &level["series"]), (&json!(readings[0].time), &json!(count as f64)));
    }
}

#[test]
fn meters_and_their_load_outlast_a_crash_and_a_stop_and_leave_replays_out() {
    let mut mesh = Mesh::init();
    let (mut meters, api) = (mesh.meters(60), Api::as_admin(&mesh.aggregator));
    mesh.start();
    mesh.assert_stores(&meters.written);
    mesh.aggregator.kill();
    mesh.aggregator.start();
    assert_lists(&api, &meters, 60);
    mesh.aggregator.stop();
    mesh.aggregator.start();
    meters.write(20);
    mesh.assert_stores(&meters.written);
    assert_lists(&api, &meters, 60);
    let (last, meter) = (meters.written.last().unwrap(), api.call("GET meters/flat-59").json());
    let channel = json!({"name": "power", "unit": "kW", "kind": "gauge", "readings": 120,
        "first": meters.written[0].time, "last": last.time, "value": f64::from_bits(last.bits)});
    assert_eq!(meter, json!({"name": "flat-59", "agent": "agent", "channels": [channel]}));
    let page = api.call("GET /meters").text;
    assert!(page.matches("/meters/show").count() == 50 && page.contains("/meters?after=flat-53"), "{page}");

    let load = api.call("GET load").text;
    mesh.run(&["replay", "meters.csv", "--name", "again"]);
    assert_eq!((all_meters(&api).len(), api.call("GET load").text), (120, load));
    assert!(api.call("GET /meters/show?meter=replay%2Fagain%2Fflat-0").text.contains("class=\"graph\""));

    api.call("GET meters/nobody").assert_refused(404, "no meter");
    api.call("GET meters?limit=0").assert_refused(400, "from 1 to 1000");
    for (query, status) in [
        ("/meters/show?meter=flat-0&from=2024-01-02T00:00:00Z&to=2024-01-01T00:00:00Z", 400),
        ("/meters/show?meter=flat-0&from=-009000-01-01T00:00:00Z&to=9000-01-01T00:00:00Z", 200),
        ("/meters/show?meter=flat-0&last=1ms", 200),
        ("/meters/show?meter=flat-0&channel=gas", 404),
        ("/alerts?before=soon", 400),
        ("/alerts/12", 404),
        ("/nowhere", 404),
    ] {
        let answer = api.call(&format!("GET {query}"));
        assert!(answer.status == status && answer.text.contains("<nav"), "{query}: {answer:?}");
    }
}

#[test]
fn an_agent_tells_its_drops_and_is_shown_offline() {
    let mut mesh = Mesh::init();
    let api = Api::as_admin(&mesh.aggregator);
    mkfifoat(CWD, mesh.path("live"), Mode::RWXU).unwrap();
    mesh.agent.configure("spool.max_size = 64000\nsource = [{ kind = 'pipe', path = 'live' }]");
    mesh.aggregator.configure("liveness.offline_after = '1s'");
    mesh.aggregator.start();
    mesh.agent.start();
    let mut meters = Meters::new(&mesh.path("live"), 2);
    meters.write(12_000);
    mesh.gateway.start();
    let dropped = || mesh.agent.dropped("readings", "spool_full");
    until("all to be stored or dropped", || mesh.stored() + dropped() >= meters.written.len());
    assert!(dropped() > 0);
    let agent = |fields: [&str; 3]| {
        let listed = api.call("GET agents?troubled=true").json();
        json!(fields.map(|field| &listed["agents"][0][field]))
    };
    until_equal("its word", json!([false, 0, dropped()]), || agent(["behind", "backlog", "dropped"]));
    assert_eq!(api.call("GET gateways").json()[0]["dropped"], dropped());

    mesh.agent.kill();
    until_equal("it to be missed", json!(["agent", "gateway", true]), || {
        agent(["name", "gateway", "offline"])
    });
    mesh.run(&["retire", "agent", "agent"]);
    assert_eq!(api.call("GET agents").json()["agents"], json!([]));
}

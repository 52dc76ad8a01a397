//! The OpenAPI description, against a real answer to every call in it.

use std::fs;

use serde_json::{Value, json};
use wattmesh_protocol::delivery::{Follows, Parcel};
use wattmesh_protocol::frame::Frame;
use wattmesh_protocol::{Batch, BatchId, Key, StreamId};
use wattmesh_tests::{Answer, Api, Mesh, checkout, python_with, succeeds, until};

use crate::feeds::{FROM_THE_BEGINNING, bernoulli, caught_up, file};

/// Makes calls, and keeps them for `check_answers.py`.
struct Tour {
    api: Api,
    calls: Vec<Value>,
}

impl Tour {
    fn keep(&mut self, line: &str, request: Value, answer: Answer) -> Value {
        let (media, Answer { status, text, .. }) = (answer.header("content-type").split(';').next(), &answer);
        self.calls.push(
            json!({ "line": line, "request": request, "status": status, "media": media, "text": text }),
        );
        text.parse().unwrap_or_default()
    }

    fn call(&mut self, line: &str) -> Value {
        self.keep(line, Value::Null, self.api.call(line))
    }

    fn send(&mut self, line: &str, request: Value) -> Value {
        self.keep(line, request.clone(), self.api.send(line, request))
    }

    fn upload(&mut self, line: &str, bytes: Vec<u8>) -> Value {
        self.keep(line, Value::Null, self.api.send_bytes(line, bytes))
    }

    fn alerts(&mut self, mesh: &Mesh) {
        until("an alert", || !mesh.alerts("spike", &["--firing"]).is_empty());
        let id = mesh.alerts("spike", &["--firing"])[0]["id"].as_str().unwrap().to_owned();
        self.send(&format!("POST alerts/{id}/ack"), json!({ "by": "ann" }));
        self.send("POST silences", json!({ "for": "1h 30m", "meter": "flat-*", "kind": "spike" }));
        self.send("POST silences", json!({ "for": "2d" }));
        self.call("DELETE silences/2");
    }

    fn plans(&mut self, mesh: &Mesh, stored: usize) {
        let text = [FROM_THE_BEGINNING, &bernoulli("size = 40, window = '1h'"), &file("some.csv")].join("\n");
        self.send("POST plans", json!({ "name": "some", "text": text }));
        caught_up(mesh, stored, "some", 0);
        for part in ["", "/text", "/samples", "/samples/latest", "/estimates?quantiles=0.5"] {
            self.call(&format!("GET plans/some{part}"));
        }
        self.send("POST plans/some", json!({ "name": "some", "text": text, "replaces": 1 }));
        self.send("POST plans", json!({ "name": "other", "text": file("other.csv") }));
        for line in ["POST plans/some/stop", "POST plans/some/start", "DELETE plans/other"] {
            self.call(line);
        }
        let draft = self.send("POST plan-drafts", json!({ "text": text }));
        self.send("POST plan-drafts", json!({ "plan": draft["plan"] }));
        self.send("POST plan-drafts", json!({ "text": "stage = [{ kind = 'sigmoid' }]" }));
        let limit = "stage = [{ kind = 'limit', max = 2 }]";
        self.send("POST plan-previews", json!({ "text": limit }));
        self.send("POST backtests", json!({ "text": limit }));
    }

    fn recordings(&mut self, mesh: &Mesh) {
        let csv = fs::read(mesh.path("meters.csv")).unwrap();
        let dataset = self.upload("POST datasets?name=old.csv", csv.clone());
        let path = format!("datasets/{}", dataset["id"].as_str().unwrap());
        self.send(&format!("POST {path}/hints"), json!({ "timezone": "UTC" }));
        self.call(&format!("GET {path}/preview"));
        self.send(&format!("POST {path}/replay"), json!({ "rate": 1 }));
        for line in [
            format!("GET {path}"),
            format!("DELETE {path}/replay"),
            "GET datasets".into(),
            format!("DELETE {path}"),
        ] {
            self.call(&line);
        }
        let (id, (block, findings)) = (BatchId { stream: StreamId(1), sequence: 0 }, Default::default());
        let batch = Batch { id, key: Key(0), readings: 1, block, findings, roll_call: None };
        // It lacks its reading and is refused, which is a receipt too.
        let frame = Frame::Parcels(vec![Parcel { follows: Follows::Nothing, batch }]);
        let mut bytes = Default::default();
        frame.encode(&mut bytes).unwrap();
        for line in ["POST replays/old", "POST backfill"] {
            assert_eq!(self.upload(line, bytes.to_vec()).as_array().map(Vec::len), Some(1), "{line}");
        }
        self.call("DELETE replays/old");
    }

    fn grids(&mut self) {
        let vertex =
            |id, kind, x| json!({ "id": id, "kind": kind, "attributes": { "coordinates": [x, 52] } });
        let (vertices, line) = (
            [vertex("s", "source", 4), vertex("a", "bus", 5)],
            json!({ "id": "l", "kind": "line", "from": "s", "to": "a" }),
        );
        let grid = json!({ "vertices": vertices, "edges": [line], "meters": { "flat-0": "a" } });
        self.send("POST topology/imports?at=2020-01-01&dry_run=true", grid.clone());
        self.send("POST topology/imports?at=2020-01-01", grid);
        self.send(
            "POST topology/edits?at=2021-01-01",
            json!({ "put": { "l": { "length_km": 2, "name": null } } }),
        );
        for question in ["diff?from=2020-06-01", "history?id=l", "trace?id=s&direction=downstream"] {
            self.call(&format!("GET topology/{question}"));
        }
    }

    fn fleet(&mut self) {
        self.send(
            "POST enrolments",
            json!({ "name": "annex", "gateways": ["a:1"], "for": "1h", "labels": { "a": "b" } }),
        );
        self.send("POST revocations", json!({ "agent": "annex" }));
        for name in ["some", "other"] {
            self.send("POST profiles", json!({ "name": name, "text": "" }));
        }
        self.call("DELETE profiles/other");
    }

    fn access(&mut self) {
        let issued = self.send("POST tokens", json!({ "name": "ann", "role": "viewer", "for": "90d" }));
        self.send("POST session", json!({ "token": issued["secret"] }));
        for line in ["GET tokens", "DELETE session", "DELETE tokens/ann", "DELETE tokens/ann", "POST tokens"]
        {
            self.call(line);
        }
    }
}

fn operations(description: &Value) -> impl Iterator<Item = (String, &str)> {
    description["paths"].as_object().unwrap().iter().flat_map(|(path, methods)| {
        let path = path.strip_prefix("/api/v1/").unwrap();
        methods.as_object().unwrap().keys().map(move |method| (method.to_uppercase(), path))
    })
}

#[test]
fn every_call_is_described_and_in_the_manual_and_its_answers_fit() {
    let Some(mut python) = python_with("openapi_spec_validator") else { return };
    let mut mesh = Mesh::init();
    let mut meters = mesh.meters(3);
    meters.begin_spike();
    mesh.agent.configure("[fleet]");
    mesh.start();
    let mut tour = Tour { api: Api::as_admin(&mesh.aggregator), calls: Vec::new() };
    let description = tour.call("GET openapi.json");
    tour.alerts(&mesh);
    tour.plans(&mesh, meters.written.len());
    tour.recordings(&mesh);
    tour.grids();
    tour.fleet();
    tour.access();
    for line in ["GET meters/flat-0", "GET readings?format=jsonl&every=1h", "GET readings?format=blocks"] {
        tour.call(line);
    }
    for (_, path) in operations(&description).filter(|(method, path)| method == "GET" && !path.contains('{'))
    {
        tour.call(&format!("GET {path}"));
    }
    tour.send("POST retirements", json!({ "meter": "flat-0" }));

    fs::write(mesh.path("calls.json"), Value::from(tour.calls).to_string()).unwrap();
    python
        .arg(checkout().join("tests/check_answers.py"))
        .args(["description.json", "calls.json"].map(|name| mesh.path(name)));
    let mut check = |description: &Value| {
        fs::write(mesh.path("description.json"), description.to_string()).unwrap();
        succeeds(&mut python)
    };
    assert_eq!(check(&description), "");

    let manual = fs::read_to_string(checkout().join("docs/api.md")).unwrap();
    let rows = operations(&description).map(|(method, path)| format!("| `{method} /{path}` |"));
    assert_eq!(Vec::from_iter(rows.filter(|row| !manual.contains(row))), [""; 0], "docs/api.md lacks these");
    let listed =
        ["GET", "POST", "PUT", "DELETE"].map(|method| manual.matches(&format!("| `{method} /")).count());
    assert_eq!(listed.iter().sum::<usize>(), operations(&description).count(), "docs/api.md has more");

    // The check itself must be able to fail.
    let mut wrong = description.clone();
    wrong["components"]["schemas"]["Status"]["properties"]["readings"]["type"] = "string".into();
    wrong["paths"].as_object_mut().unwrap().remove("/api/v1/plan-changes");
    let faults = check(&wrong);
    assert!(
        faults.contains("GET status: $.readings") && faults.contains("GET plan-changes: it is not"),
        "{faults}"
    );
}

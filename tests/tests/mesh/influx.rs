//! Line protocol over HTTP.

use std::fs;
use std::io::Write;
use std::process::Command;

use flate2::Compression;
use flate2::write::GzEncoder;
use wattmesh_tests::{Mesh, PATIENCE, Ports, installed, settings, succeeds, until_equal};

const TOKEN: &str = "a-token-of-some-length";

fn listening(ports: &Ports, keys: &str) -> Mesh {
    let mesh = Mesh::init();
    let address = ports.address(0);
    mesh.agent.configure(&format!(
        "batch.interval = '1h'\n[[source]]\nkind = 'influx'\nlisten = '{address}'\ntoken = '{TOKEN}'\n{keys}"
    ));
    mesh
}

fn post(ports: &Ports, path: &str, headers: &[(&str, &str)], body: &[u8]) -> (u16, String) {
    let request = ureq::post(format!("http://{}{path}", ports.address(0)));
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let request = request.config().proxy(None).http_status_as_error(false).timeout_global(Some(PATIENCE));
    let mut response = request.build().send(body).unwrap();
    (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
}

fn gzip(text: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text).unwrap();
    encoder.finish().unwrap()
}

fn stored(mesh: &Mesh) -> Vec<String> {
    let mut lines: Vec<_> = mesh.run(&["query"]).lines().skip(1).map(String::from).collect();
    lines.sort();
    lines
}

#[test]
fn what_was_answered_over_http_outlives_a_crash_and_bad_lines_cost_no_other() {
    let (ports, authorization) = (Ports::claim(), format!("Token {TOKEN}"));
    let mut mesh =
        listening(&ports, "fields = [{ field = 'P', channel = 'power', unit = 'kW', scale = 0.5 }]");
    mesh.agent.start();
    let headers = [("Authorization", &*authorization), ("Content-Encoding", "gzip")];
    let path = "/api/v2/write?org=o&bucket=b&precision=s";
    assert_eq!(post(&ports, path, &headers, &gzip(b"m,meter=a P=3 1451606400\n")), (204, String::new()));
    let lines = b"m,meter=b,line=1 power_w=1 1451606400\nm,meter=b v=x\nm,meter=b,line=2 power_w=2 1451606400\nm,meter=c power_w=4i 1451606400";
    let (status, answer) = post(&ports, path, &headers[..1], lines);
    let start = r#"{"code":"invalid","message":"partial write: line 2: field \"v\": \"x\" is not a number; line 3: power of b"#;
    assert!(status == 400 && answer.starts_with(start) && answer.contains("dropped=2"), "{answer}");
    mesh.agent.kill();
    mesh.start();
    let expected = [
        "a,power,2016-01-01T00:00:00Z,1.5,kW",
        "b,power,2016-01-01T00:00:00Z,1,W",
        "c,power,2016-01-01T00:00:00Z,4,W",
    ];
    until_equal("the readings", expected.map(String::from).to_vec(), || stored(&mesh));
}

#[test]
fn requests_over_http_that_are_wrong_or_too_large_keep_nothing() {
    let ports = Ports::claim();
    let mut mesh = listening(&ports, "");
    mesh.agent.start();
    let (line, path) = (b"m,meter=a v=1\n", format!("/write?db=any&p={TOKEN}"));
    let zipped = [("Content-Encoding", "gzip")];
    let padded = |size| [&line[..], &vec![b'\n'; size]].concat();
    for (expected, cause, (status, answer)) in [
        (401, "token", post(&ports, "/api/v2/write", &[], line)),
        (401, "token", post(&ports, "/api/v2/write", &[("Authorization", "Token a-token")], line)),
        (404, "/api/v2/write", post(&ports, "/other", &[], line)),
        (400, "precision", post(&ports, &format!("{path}&precision=days"), &[], line)),
        (400, "not gzip", post(&ports, &path, &zipped, line)),
        (415, "gzip", post(&ports, &path, &[("Content-Encoding", "br")], line)),
        (413, "the body", post(&ports, &path, &[], &padded(2 << 20))),
        (413, "decompressed", post(&ports, &path, &zipped, &gzip(&padded(8 << 20)))),
        (400, "line 1: the line is longer", post(&ports, &path, &[], &[b'm'; 1 << 21])),
    ] {
        assert!(status == expected && answer.contains(cause), "{status} {answer}");
    }
    assert_eq!(post(&ports, &path, &[], line).0, 204);
    assert_eq!(mesh.agent.metric("readings_read_total"), 1);
    assert!(!mesh.agent.process().log().contains("a-token"));
}

#[test]
fn http_has_no_insecure_mode() {
    let mesh = Mesh::init();
    for (keys, cause) in [
        ("".into(), "needs either a `token`"),
        (", token = 'short'".into(), "at least 16"),
        (format!(", token = '{TOKEN}', listen = '0.0.0.0:8086'"), "beyond loopback"),
    ] {
        let keys: String = keys;
        settings::assert_refused(&mesh.agent, &format!("source = [{{ kind = 'influx'{keys} }}]"), cause);
    }
}

#[test]
fn the_influx_client_imports_over_tls() {
    let Some(mut influx): Option<Command> = installed("influx") else { return };
    let ports = Ports::claim();
    let mut mesh = listening(&ports, "cert_file = 'http.pem'\nkey_file = 'http.key'");
    let rcgen::CertifiedKey { cert, signing_key } =
        rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    fs::write(mesh.path("http.pem"), cert.pem()).unwrap();
    fs::write(mesh.path("http.key"), signing_key.serialize_pem()).unwrap();
    let lines: String =
        (0..6000).map(|step| format!("m,meter=a power_w={step} {}\n", 1_451_606_400 + step)).collect();
    fs::write(mesh.path("lines"), format!("# DDL\nCREATE DATABASE d\n# DML\n# CONTEXT-DATABASE: d\n{lines}"))
        .unwrap();
    mesh.start();
    influx.env("SSL_CERT_FILE", mesh.path("http.pem")).env("HOME", mesh.path(""));
    influx.args([
        "-ssl",
        "-host",
        "127.0.0.1",
        "-port",
        &ports.first.to_string(),
        "-username",
        "any",
        "-password",
        TOKEN,
    ]);
    succeeds(influx.args(["-import", "-precision", "s", "-path"]).arg(mesh.path("lines")));
    assert_eq!(mesh.agent.metric("readings_read_total"), 6000);
    until_equal("the readings", 6000, || mesh.stored());
}

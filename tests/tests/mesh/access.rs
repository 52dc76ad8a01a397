//! Tokens, sessions and TLS, and what the API does with clients that it should not serve.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};
use wattmesh_tests::settings::assert_refused;
use wattmesh_tests::{Api, Mesh, PATIENCE, fails, succeeds, until_equal};

pub fn create(mesh: &Mesh, name: &str, role: &str) -> String {
    mesh.run(&["token", "create", name, "--role", role]).trim().into()
}

/// A page of the console that has logged in.
pub fn log_in(api: &Api, token: &str) -> Api {
    let page = api.with("origin", &format!("http://{}", api.address));
    let answer = page.send("POST session", json!({ "token": token }));
    assert_eq!(answer.status, 200, "{answer:?}");
    page.with("cookie", answer.header("set-cookie").split(';').next().unwrap())
}

fn running() -> (Mesh, Api) {
    let mut mesh = Mesh::init();
    mesh.aggregator.start();
    let api = Api::of(&mesh.aggregator);
    (mesh, api)
}

#[test]
fn tokens_and_sessions_outlast_a_kill_and_end_when_they_should() {
    let (mut mesh, api) = running();
    let [ann, bob] = ["ann", "bob"].map(|name| create(&mesh, name, "viewer"));
    let [ann_at_work, ann_at_home, bob_at_work] = [&ann, &ann, &bob].map(|token| log_in(&api, token));
    let callers = [api.bearer(&ann), ann_at_work, ann_at_home, api.bearer(&bob), bob_at_work];
    let statuses = || callers.each_ref().map(|caller| caller.call("GET status").status);
    assert_eq!(statuses(), [200; 5]);
    assert!(callers[1].call("DELETE session").header("set-cookie").contains("=; Max-Age=0"));
    mesh.run(&["token", "revoke", "bob"]);
    assert_eq!(statuses(), [200, 401, 200, 401, 401]);
    // The name is free again, and brings no session back.
    create(&mesh, "bob", "admin");
    mesh.aggregator.kill();
    mesh.aggregator.start();
    assert_eq!(statuses(), [200, 401, 200, 401, 401]);

    let brief = api.bearer(&mesh.run(&["token", "create", "guest", "--role", "admin", "--for", "50ms"]));
    until_equal("the token to expire", 401, || brief.call("GET status").status);
    let table = mesh.run(&["token", "list"]);
    assert!(["ann", "viewer", "never", "expired"].iter().all(|part| table.contains(part)), "{table}");
    for (arguments, cause) in [
        (&["create", "ann", "--role", "admin"][..], "already a token named ann"),
        (&["create", "admin", "--role", "admin"], "the token in `token_file`"),
        (&["create", "Ann Lee", "--role", "admin"], "lower-case letters"),
        (&["revoke", "admin"], "replace that file"),
        (&["revoke", "cy"], "no token named cy"),
    ] {
        let error = fails(&mut mesh.cli(&[&["token"], arguments].concat()));
        assert!(error.contains(cause), "{error}");
    }
    let stored = fs::read_dir(mesh.aggregator.state("control")).unwrap();
    let stored: Vec<_> = stored.flat_map(|file| fs::read(file.unwrap().path()).unwrap()).collect();
    let stored = String::from_utf8_lossy(&stored);
    assert!(
        stored.contains("guest") && !stored.contains(&ann) && !mesh.aggregator.process().log().contains(&ann)
    );
}

#[test]
fn every_described_call_is_held_to_its_role() {
    let (mesh, api) = running();
    let viewer = api.bearer(&create(&mesh, "wall", "viewer"));
    let (description, mut secret_reads) = (viewer.call("GET openapi.json").json(), Vec::new());
    for (path, methods) in description["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let line = format!("{} {}", method.to_uppercase(), path.replace(['{', '}'], ""));
            if operation["security"] == json!([]) {
                assert_eq!(path, "/api/v1/session");
                continue;
            }
            api.call(&line).assert_refused(401, "the token is missing");
            if operation["security"].to_string().contains("viewer") {
                assert!(method == "get" && ![401, 403].contains(&viewer.call(&line).status), "{line}");
            } else {
                viewer.call(&line).assert_refused(403, "needs an admin");
                secret_reads.push(line);
            }
        }
    }
    assert!(secret_reads.contains(&"GET /api/v1/plans/name/text".into()), "{secret_reads:?}");
    viewer.call("GET nothing").assert_refused(404, "no such call");
    Api::as_admin(&mesh.aggregator).call("PUT status").assert_refused(405, "method not allowed");
    viewer.call("GET alerts?colour=red").assert_refused(400, "unknown field `colour`");
}

#[test]
fn a_named_token_signs_with_its_own_name() {
    let (mesh, api) = running();
    let (ann, admin) = (api.bearer(&create(&mesh, "ann", "admin")), Api::as_admin(&mesh.aggregator));
    let silence = |caller: &Api, by: Value| caller.send("POST silences", json!({ "for": "1h", "by": by }));
    assert_eq!(silence(&ann, Value::Null).json()["by"], "ann");
    assert_eq!(silence(&admin, Value::Null).json()["by"], "admin");
    assert_eq!(silence(&admin, "bob".into()).json()["by"], "bob");
    silence(&ann, "bob".into()).assert_refused(403, "acts only as ann");
    let plan = json!({ "name": "all", "text": "destination = [{ kind = 'file', path = 'all.csv' }]" });
    assert_eq!(ann.send("POST plans", plan).json()["by"], "ann");
    assert_eq!(ann.call("POST plans/all/stop").json()["by"], "ann");
    ann.call("DELETE plans/all?by=bob").assert_refused(403, "acts only as ann");
    assert_eq!(
        ann.send("POST tokens", json!({ "name": "bob", "role": "admin" })).json()["created_by"],
        "ann"
    );
}

#[test]
fn a_session_serves_only_the_aggregators_own_pages() {
    let ((mesh, api), (other_mesh, other)) = (running(), running());
    let token = mesh.aggregator.token();
    let cookie = |api: &Api, token: &str| {
        api.send("POST session", json!({ "token": token })).header("set-cookie").to_string()
    };
    let (ours, theirs) = (cookie(&api, &token), cookie(&other, &other_mesh.aggregator.token()));
    assert!(ours.ends_with("; Max-Age=43200; Path=/; HttpOnly; SameSite=Strict") && !ours.contains(&token));
    assert_ne!(ours.split('=').next(), theirs.split('=').next());
    assert_eq!(cookie(&api, "wattmesh_guess"), "");

    let (page, silence) = (log_in(&api, &token), json!({ "for": "1h" }));
    assert_eq!(page.send("POST silences", silence.clone()).status, 200);
    page.send("POST tokens", json!({ "name": "x", "role": "admin" })).assert_refused(403, "bearer token");
    let next_door = page.with("origin", &format!("http://{}", other.address));
    for caller in [next_door, page.with("origin", "null"), page.with("sec-fetch-site", "same-site")] {
        for line in ["POST silences", "POST session", "DELETE session", "GET status"] {
            caller.send(line, silence.clone()).assert_refused(403, "another site");
        }
    }
    let ours = ours.split(';').next().unwrap();
    api.with("cookie", ours).send("POST silences", silence).assert_refused(403, "Origin");
    let link = page.with("sec-fetch-site", "same-site").with("sec-fetch-dest", "document");
    assert_eq!(link.call("GET status").status, 200);
    for altered in [ours.replacen(":admin:1", ":admin:2", 1), format!("{ours}A")] {
        assert_eq!(api.with("cookie", &altered).call("GET status").status, 401);
        assert_eq!(api.with("cookie", &format!("{altered}; {ours}")).call("GET status").status, 200);
    }
    for (host, status) in [("localhost:1", 200), ("[::1]", 200), ("127.0.0.1.example", 403)] {
        assert_eq!(api.with("host", host).call("GET /login").status, status, "{host}");
    }

    let sent_away = api.call("GET /alerts?kind=spike");
    assert_eq!(
        (sent_away.status, sent_away.header("location")),
        (303, "/login?next=%2Falerts%3Fkind%3Dspike")
    );
    for answer in [sent_away, api.call("GET /login"), api.call("GET status"), page.call("GET readings")] {
        assert!(answer.header("content-security-policy").contains("frame-ancestors 'none'"), "{answer:?}");
        assert_eq!(answer.header("x-content-type-options"), "nosniff");
    }
}

#[test]
fn idle_and_slow_clients_crowd_nobody_out() {
    let (mesh, api) = running();
    let connect = |start: &str| {
        let mut socket = TcpStream::connect(&api.address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(start.as_bytes()).map(|()| socket).unwrap()
    };
    let token = mesh.aggregator.token();
    let request =
        format!("HEAD /api/v1/status HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n\r\n");
    let mut known = connect(&request);
    assert!(known.read(&mut [0; 4096]).unwrap() > 0);
    let login = "POST /api/v1/session HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: 99\r\n\r\n{";
    let crowd: Vec<_> = ["", "GET / HT", login].into_iter().cycle().take(300).map(connect).collect();
    assert_eq!(mesh.status()["readings"], 0);
    assert_eq!(api.with("padding", &"x".repeat(66_000)).call("GET /login").status, 431);
    assert!(mesh.aggregator.dropped("connections", "crowded_out") > 0);
    assert_eq!((&crowd[0]).read(&mut [0]).unwrap(), 0);
    known.write_all(request.as_bytes()).unwrap();
    assert!(known.read(&mut [0; 4096]).unwrap() > 0);
}

#[test]
fn beyond_loopback_it_takes_tls_that_the_command_checks() {
    let mut mesh = Mesh::init();
    let address = Api::of(&mesh.aggregator).address;
    assert_refused(&mesh.aggregator, "api.listen = '0.0.0.0:1'", "must listen on loopback");
    assert_refused(&mesh.aggregator, "api.cert_file = 'api.pem'", "needs both");
    mesh.run(&["certify", "127.0.0.1", "meters.example.com"]);
    mesh.aggregator.configure("api = { cert_file = 'api.pem', key_file = 'api.key' }");
    assert_refused(&mesh.aggregator, "api.key_file = 'pki/agent.key'", "no working TLS");
    mesh.aggregator.start();

    let status = |settings: String| {
        fs::write(mesh.path("cli.toml"), format!("token_file = 'pki/api.token'\n{settings}")).unwrap();
        mesh.cli(&["status"])
    };
    let by_name = address.replace("127.0.0.1", "localhost");
    for (settings, cause) in [
        (format!("api = '{address}'"), "must start with https://"),
        (format!("api = 'https://{address}'"), "`ca_file`"),
        (format!("api = 'https://{by_name}'\nca_file = 'pki/ca.pem'"), "not valid for name"),
        (format!("api = '{}'", address.replace("127.0.0.1", "0.0.0.0")), "in clear"),
    ] {
        let error = fails(&mut status(settings));
        assert!(error.contains(cause), "{error}");
    }
    succeeds(&mut status(format!("api = 'https://{address}'\nca_file = 'pki/ca.pem'")));
    let mut curl = std::process::Command::new("curl");
    curl.args(["-si", "--noproxy", "*", "--cacert"]).arg(mesh.path("pki/ca.pem"));
    curl.args(["--json", &json!({ "token": mesh.aggregator.token() }).to_string()]);
    let answer = succeeds(curl.arg(format!("https://{address}/api/v1/session")));
    assert!(answer.contains("set-cookie: __Host-") && answer.contains("; Secure"), "{answer}");
}

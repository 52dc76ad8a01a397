//! Queries to a real PostgreSQL.

use std::fs;

use serde_json::json;
use wattmesh_tests::{Postgres, fails, succeeds};

use super::*;

const PASSWORD: &str = "hunter2 & co";

#[test]
fn queries_give_a_grid_over_tls_and_can_change_nothing() {
    let mesh = running();
    mesh.run(&["certify", "127.0.0.1"]);
    let Some(server) = Postgres::running(&mesh.path("api.pem"), &mesh.path("api.key")) else { return };
    server.run(&format!(
        "CREATE USER ann SUPERUSER PASSWORD '{PASSWORD}';
        CREATE TABLE node (id int, kind text, vn_kv numeric, geo point, overhead bool);
        INSERT INTO node SELECT n, CASE n WHEN 0 THEN 'source' END, 0.4, point(n, 1.5), true
            FROM generate_series(0, 3) n;
        CREATE TABLE span AS SELECT n id, n - 1 a, n b, n < 3 in_service FROM generate_series(1, 3) n"
    ));
    fs::write(mesh.path("password"), format!("{PASSWORD}\n")).unwrap();
    let url = format!("postgres://ann@{}/postgres", server.address());
    let import = |url: &str, flags: &[&str], queries: &[&str]| {
        let mut command = mesh.cli(&["topology", "import", "--postgres", url]);
        command.args(flags).args(queries.iter().flat_map(|query| ["--query", query]));
        command.env("PGPASSWORD", "hunter2, but wrong");
        command
    };
    let secure = ["--password-file", "password", "--ca-file", "pki/ca.pem"];
    let (nodes, spans) = ("SELECT * FROM node;", "SELECT id, a AS from, b AS to, in_service FROM span");
    let meters = "meters=SELECT 'flat-' || n AS id, 2 AS vertex FROM generate_series(1, 10001) n";
    succeeds(&mut import(&format!("{url}?sslmode=verify-full"), &secure, &[nodes, spans, meters]));
    let grid = ask(&mesh, "show");
    assert_eq!(
        (energised_buses(&grid), grid["meters"].as_object().unwrap().len()),
        (json!(["1", "2"]), 10_001)
    );
    let first = of_kind(&grid, "bus").find(|bus| bus["id"] == "1").unwrap();
    assert_eq!(first["attributes"], json!({ "coordinates": [1.0, 1.5], "overhead": true, "vn_kv": 0.4 }));

    server.run("CREATE FUNCTION wipe() RETURNS int AS 'DELETE FROM span RETURNING id' LANGUAGE SQL");
    for (url, flags, query, cause) in [
        (url.clone(), &secure[..], "SELECT wipe() AS id", "read-only transaction"),
        (url.clone(), &secure, "DELETE FROM span RETURNING id", "query 1: the server said"),
        (url.clone(), &secure, "COMMIT; DELETE FROM span", "multiple commands"),
        (url.clone(), &secure, "COMMIT", "must be a SELECT"),
        (url.clone(), &secure, spans, "query 1, row 1: \"line-1\" ends at \"0\""),
        (url.clone(), &secure[2..], nodes, "password authentication failed"),
        (url.clone(), &secure[..2], nodes, "no encryption"),
        (format!("{url}?sslmode=require"), &secure[..2], nodes, "UnknownIssuer"),
        (url.replace("127.0.0.1", "localhost"), &secure, nodes, "cannot connect"),
        (url.replace("127.0.0.1", "0.0.0.0") + "?sslmode=disable", &secure, nodes, "it needs TLS"),
        (url.replace("ann", "ann:hunter2"), &secure, nodes, "--password-file"),
        (url.replace("ann", "ann:hunter2") + "?colour=hunter2", &secure, nodes, "expected a URL"),
    ] {
        let error = fails(&mut import(&url, flags, &[query]));
        assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
    }
    assert_eq!(server.run("SELECT count(*) FROM span").trim(), "3");
}

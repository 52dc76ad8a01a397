//! The settings that the manual shows.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use toml::{Table, Value};
use wattmesh_tests::{Mesh, Node, checkout, program};

const KINDS: [&str; 10] =
    ["file", "hwmon", "iio", "influx", "modbus", "mqtt", "one_wire", "p1", "pipe", "sml"];
/// What an example may be a part of.
const FILES: [&str; 5] = ["plan", "agent", "aggregator", "gateway", "cli"];
/// Serves as a key, a token and a password.
const SECRET: &str = "000102030405060708090A0B0C0D0E0F";

/// Each block of TOML, with its page.
fn examples() -> Vec<(PathBuf, String)> {
    let docs = checkout().join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let pages = docs.filter(|path| path.extension().is_some_and(|end| end == "md"));
    let blocks = |page: PathBuf| {
        let text = fs::read_to_string(&page).unwrap();
        let blocks = text.split("```toml").skip(1).filter_map(|rest| rest.split("```").next());
        blocks.map(|block| (page.clone(), block.trim_start().into())).collect::<Vec<_>>()
    };
    pages.chain([checkout().join("README.md")]).flat_map(blocks).collect()
}

fn mesh() -> Mesh {
    let mesh = Mesh::init_with(&["--mqtt", "mqtt://127.0.0.1:1"]);
    mesh.run(&["certify", "localhost", "--out", "pki"]);
    mesh
}

fn write_missing_secrets(mesh: &Mesh, key: &str, value: &Value) {
    match value {
        Value::Table(table) => table.iter().for_each(|(key, value)| write_missing_secrets(mesh, key, value)),
        Value::Array(items) => items.iter().for_each(|value| write_missing_secrets(mesh, key, value)),
        Value::String(name) if key.ends_with("_file") && !name.contains('/') => {
            fs::write(mesh.path(name), SECRET).unwrap();
        }
        _ => {}
    }
}

/// Has a program load the example as this file, or laid over the one that `init` wrote. None reaches a server.
fn load_as(mesh: &Mesh, file: &'static str, example: &str) -> Result<(), String> {
    let (node, scratch) = (Node::new(file, &mesh.path("")), tempfile::tempdir().unwrap());
    let before = fs::read(&node.config).unwrap_or_default();
    if file == "plan" || example.contains("state_dir") {
        fs::write(&node.config, example).unwrap();
    } else {
        node.configure(example);
    }
    let output = match file {
        "plan" => program("wattmesh").args(["plan", "check"]).arg(&node.config).output(),
        "cli" => mesh.cli(&["certify", "localhost", "--out"]).arg(scratch.path()).output(),
        _ => node.command().arg("--check").output(),
    };
    fs::write(&node.config, before).unwrap();
    let output = output.unwrap();
    let error = String::from_utf8_lossy(&output.stderr);
    let is_excused = !cfg!(feature = "kafka") && error.contains("built without Kafka");
    if output.status.success() || is_excused { Ok(()) } else { Err(format!("as {file}.toml: {error}")) }
}

/// An example that names one of the files in its first line must load as that one.
fn load(mesh: &Mesh, example: &str) -> Result<(), String> {
    let table = example.parse::<Table>().map_err(|error| error.to_string())?;
    write_missing_secrets(mesh, "", &table.into());
    let named = FILES.into_iter().find(|file| example.starts_with(&format!("# {file}.toml")));
    let mut refusals = String::new();
    for file in FILES.into_iter().filter(|file| named.is_none_or(|named| named == *file)) {
        let Err(refusal) = load_as(mesh, file, example) else { return Ok(()) };
        refusals += &refusal;
    }
    Err(refusals)
}

#[test]
fn every_example_loads() {
    let mesh = mesh();
    for (page, example) in examples() {
        load(&mesh, &example).unwrap_or_else(|refusals| panic!("{}:\n{example}\n{refusals}", page.display()));
    }
}

#[test]
fn an_example_with_a_mistake_or_under_the_wrong_name_does_not() {
    let mesh = mesh();
    for example in ["[liveness]\nofline_after = '5m'", "# gateway.toml\n[limits]\nseries_per_agent = 5"] {
        assert!(load(&mesh, example).unwrap_err().contains("unknown field"), "{example}");
    }
}

#[test]
fn every_source_has_an_example() {
    let tables = examples().into_iter().filter_map(|(_, example)| example.parse::<Table>().ok());
    let sources = tables.filter_map(|table| table.get("source")?.as_array().cloned()).flatten();
    let kinds: BTreeSet<_> = sources.map(|source| source["kind"].as_str().unwrap().to_owned()).collect();
    assert_eq!(Vec::from_iter(kinds), KINDS);
}

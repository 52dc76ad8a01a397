//! The settings that the manual shows.

use std::collections::BTreeSet;
use std::fs;

use toml::Table;
use wattmesh_tests::{Mesh, checkout, succeeds};

const KINDS: [&str; 10] =
    ["file", "hwmon", "iio", "influx", "modbus", "mqtt", "one_wire", "p1", "pipe", "sml"];
/// Serves as a key, a token and a password.
const SECRET: &str = "000102030405060708090A0B0C0D0E0F";

fn page(name: &str) -> String {
    fs::read_to_string(checkout().join("docs").join(name)).unwrap()
}

#[test]
fn every_source_has_an_example_and_every_example_loads() {
    let (sources, mesh) = (page("sources.md"), Mesh::init_with(&["--mqtt", "mqtt://127.0.0.1:1"]));
    let links = sources.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next());
    let names: BTreeSet<_> = links.filter(|name| name.ends_with(".md")).chain(["sources.md"]).collect();
    let (base, mut kinds) = (fs::read(&mesh.agent.config).unwrap(), BTreeSet::new());
    for text in names.into_iter().map(page) {
        let blocks = text.split("```toml\n").skip(1).filter_map(|rest| rest.split("```").next());
        for block in blocks.filter(|block| block.contains("[[source]]") || block.contains("[home_assistant]"))
        {
            let mut settings: Table = block.parse().unwrap();
            // One example is of an agent alone.
            settings.remove("name");
            let sources = settings.get_mut("source").and_then(|sources| sources.as_array_mut());
            for source in sources.into_iter().flatten().filter_map(|source| source.as_table_mut()) {
                kinds.insert(source["kind"].as_str().unwrap().to_owned());
                source
                    .iter_mut()
                    .filter(|(key, _)| key.ends_with("_file"))
                    .for_each(|(_, path)| *path = "secret".into());
            }
            fs::write(mesh.path("secret"), SECRET).unwrap();
            fs::write(&mesh.agent.config, &base).unwrap();
            mesh.agent.configure(&settings.to_string());
            succeeds(mesh.agent.command().arg("--check"));
        }
    }
    assert_eq!(Vec::from_iter(kinds), KINDS);
}

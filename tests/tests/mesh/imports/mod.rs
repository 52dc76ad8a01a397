//! Grids from files, from PostgreSQL and from streams of changes.

mod files;
mod postgres;
mod streams;

use serde_json::Value;
use wattmesh_tests::Mesh;

fn running() -> Mesh {
    let mut mesh = Mesh::init();
    mesh.aggregator.start();
    mesh
}

/// The JSON of a `wattmesh topology` command whose arguments have no spaces.
#[track_caller]
fn ask(mesh: &Mesh, arguments: &str) -> Value {
    mesh.run(&Vec::from_iter(format!("topology {arguments} --format json").split(' '))).parse().unwrap()
}

fn of_kind<'a>(grid: &'a Value, kind: &'a str) -> impl Iterator<Item = &'a Value> {
    let all = ["vertices", "edges"].into_iter().flat_map(|list| grid[list].as_array().unwrap());
    all.filter(move |element| element["kind"] == kind)
}

fn energised_buses(grid: &Value) -> Value {
    let live = of_kind(grid, "bus").filter(|bus| bus["energised"] == true);
    let mut ids: Vec<_> = live.map(|bus| bus["id"].as_str().unwrap()).collect();
    ids.sort_unstable();
    ids.into()
}

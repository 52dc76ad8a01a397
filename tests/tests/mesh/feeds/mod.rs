//! Plans in the aggregator, and their destinations.

mod alerts;
mod changes;
mod commands;
#[cfg(feature = "kafka")]
mod kafka;
mod outages;
mod same_rows;
mod samples;
mod servers;
#[cfg(feature = "kafka")]
mod topics;

use std::fs;

use serde_json::Value;
use wattmesh_tests::{Mesh, Reading, readings, until, until_equal};

const HEADER: &str = "meter,channel,time,value,unit,flags,weight";
pub const FROM_THE_BEGINNING: &str = "delivery.start = 'beginning'";

/// A destination's table.
pub fn file(path: &str) -> String {
    format!("[[destination]]\nkind = 'file'\npath = '{path}'")
}

fn server(kind: &str, url: &str, settings: &str) -> String {
    format!("[[destination]]\nkind = '{kind}'\nurl = '{url}'\n{settings}")
}

/// Saves the plan as `NAME.toml`, and returns that.
fn save(mesh: &Mesh, name: &str, parts: &[&str]) -> String {
    fs::write(mesh.path(&format!("{name}.toml")), parts.join("\n")).unwrap();
    format!("{name}.toml")
}

#[track_caller]
pub fn create(mesh: &Mesh, name: &str, parts: &[&str]) {
    mesh.run(&["plan", "create", &save(mesh, name, parts)]);
}

#[track_caller]
pub fn edit(mesh: &Mesh, name: &str, parts: &[&str]) {
    mesh.run(&["plan", "edit", name, &save(mesh, name, parts)]);
}

pub fn show(mesh: &Mesh, name: &str) -> Value {
    ask(mesh, &["show", name])
}

/// The answer to `wattmesh plan`.
#[track_caller]
pub fn ask(mesh: &Mesh, arguments: &[&str]) -> Value {
    mesh.run(&[&["plan"], arguments, &["--format", "json"]].concat()).parse().unwrap()
}

pub fn bernoulli(settings: &str) -> String {
    format!("stage = [{{ kind = 'bernoulli', {settings} }}]")
}

/// Stops the plan, and waits until all its windows are delivered.
#[track_caller]
pub fn finish(mesh: &Mesh, name: &str) -> Value {
    mesh.run(&["plan", "stop", name]);
    until("the last windows", || {
        let plan = show(mesh, name);
        plan["stages"][0]["held"] == 0 && plan["destinations"][0]["backlog"] == 0
    });
    show(mesh, name)
}

fn destination(mesh: &Mesh, name: &str, index: usize) -> Value {
    show(mesh, name)["destinations"][index].take()
}

/// Waits until the mesh has so many readings, and the destination has no backlog. Returns how it stands.
#[track_caller]
pub fn caught_up(mesh: &Mesh, stored: usize, name: &str, index: usize) -> Value {
    until_equal("the readings to be stored", stored, || mesh.stored());
    until_equal("no backlog", 0.into(), || destination(mesh, name, index)["backlog"].take());
    destination(mesh, name, index)
}

/// Waits until the destination fails for this cause.
#[track_caller]
fn failing(mesh: &Mesh, name: &str, index: usize, cause: &str) {
    until(cause, || {
        let destination = destination(mesh, name, index);
        destination["failing"] == true && destination["last_error"]["cause"].as_str().unwrap().contains(cause)
    });
}

/// Empty if there is no such file.
fn output(mesh: &Mesh, path: &str) -> String {
    fs::read_to_string(mesh.aggregator.state("output").join(path)).unwrap_or_default()
}

/// The readings in a CSV file, without their flags and weights.
pub fn output_readings(mesh: &Mesh, path: &str) -> Vec<Reading> {
    let text = output(mesh, path);
    let found = if text.is_empty() { Vec::new() } else { readings(&text.replacen(",weight\n", "\n", 1)) };
    found.into_iter().map(|reading| Reading { flags: String::new(), ..reading }).collect()
}

pub fn json_reading(json: &Value) -> Reading {
    let [meter, channel, time, unit] =
        ["meter", "channel", "time", "unit"].map(|key| json[key].as_str().unwrap().into());
    Reading {
        meter,
        channel,
        time,
        bits: json["value"].as_f64().unwrap().to_bits(),
        unit,
        flags: String::new(),
    }
}

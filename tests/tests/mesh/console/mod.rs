//! The console, in a real browser, and the calls that give what it shows.

mod alerts;
pub mod fleet;
mod grid;

use std::fs;

use jiff::Timestamp;
use wattmesh_tests::{Api, Browser, Mesh, faulty_flats, until};

/// Its under-reading is the one alert that still fires.
const MARKUP: &str = "<img src=x onerror=alert(1)>&/..";

/// Weeks of six flats with a fault each, and their weather. Returns once all is stored.
fn send_flats(mesh: &mut Mesh) {
    let lines = faulty_flats().into_iter().take_while(|line| !line.contains("2024-02-16T20"));
    let lines: Vec<_> = lines.map(|line| line.replace("flat-5", MARKUP)).collect();
    fs::write(mesh.path("meters.csv"), lines.concat()).unwrap();
    mesh.gateway.start();
    mesh.agent.start();
    until("the readings", || mesh.stored() == lines.len() - 1);
}

fn with_weather() -> Mesh {
    let mesh = Mesh::init();
    let hours = (0..1200).map(|hour| {
        let time = Timestamp::from_second(1_704_067_200 + hour * 3600).unwrap();
        format!("{time},{:.1}\n", 5.0 - 3.0 * (hour as f64 * std::f64::consts::TAU / 24.0).cos())
    });
    fs::write(mesh.path("weather.csv"), format!("time,temperature\n{}", hours.collect::<String>())).unwrap();
    mesh.aggregator.configure("weather = { path = 'weather.csv', unit = 'C' }");
    mesh
}

fn console(mesh: &Mesh) -> String {
    format!("http://{}", Api::of(&mesh.aggregator).address)
}

#[track_caller]
fn review(browser: &Browser, name: &str, path: &str, expected: &str) {
    browser.go(path);
    browser.wait_for_text("main", expected);
    browser.review(name);
}

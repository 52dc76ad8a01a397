//! What an agent may take of its card and its memory.

use std::io::Write;
use std::net::TcpListener;

use wattmesh_tests::{Mesh, shared_data, until, until_equal};

use super::card::Card;
use super::figure;

/// Some 3 KB for each series in each batch.
pub fn heavy_labels() -> String {
    let labels: Vec<_> = (0..15).map(|number| format!("label{number} = '{}'", "x".repeat(200))).collect();
    format!("{{ {} }}", labels.join(", "))
}

#[test]
fn a_minute_of_a_p1_meter_writes_less_than_its_share_of_25_mb_a_day() {
    const BUDGET: usize = 25_000_000 / (24 * 60);
    let Some((capture, card)) = shared_data("captures/p1/nl_dsmr5_serial_stream.p1").zip(Card::ext4()) else {
        return;
    };
    let (mut mesh, reader) = (Mesh::init(), TcpListener::bind("127.0.0.1:0").unwrap());
    card.give_to(&mesh.agent);
    let address = reader.local_addr().unwrap();
    mesh.agent
        .configure(&format!("batch.interval = '1s'\nsource = [{{ kind = 'p1', address = '{address}' }}]"));
    mesh.start();
    let (mut line, capture) = (reader.accept().unwrap().0, std::fs::read(capture).unwrap());
    let telegrams: Vec<_> = capture.chunk_by(|_, next| *next != b'/').collect();
    let minutes = telegrams.chunks_exact(60).map(|minute| {
        let before = mesh.agent.metric("readings_acknowledged_total");
        line.write_all(&minute.concat()).unwrap();
        until("its batch", || mesh.agent.metric("readings_acknowledged_total") >= before + 59 * 17);
        figure(&mesh.agent, "io", "write_bytes")
    });
    let written: Vec<_> = minutes.collect();
    let each = (written[written.len() - 1] - written[0]) / (written.len() - 1);
    assert!(written.len() > 5 && (4096..BUDGET).contains(&each), "{written:?}");
}

#[test]
fn a_start_with_a_large_backlog_takes_no_more_memory_than_one_with_a_small_one() {
    const BACKLOG: usize = 48 << 20;
    let mut mesh = Mesh::init();
    let labels = heavy_labels();
    mesh.agent.configure(&format!(
        "batch.interval = '1ms'\nsource = [{{ kind = 'file', path = 'meters.csv', labels = {labels} }}]"
    ));
    let mut meters = mesh.meters(100);
    mesh.aggregator.start();
    let [small, large] = [BACKLOG / 16, BACKLOG].map(|bytes| {
        mesh.agent.start();
        until("the backlog", || {
            meters.write(1);
            mesh.agent.metric("spool_bytes") > bytes
        });
        mesh.agent.kill();
        mesh.gateway.start();
        mesh.agent.start();
        until_equal("all readings", meters.written.len(), || mesh.stored());
        let peak = figure(&mesh.agent, "status", "VmHWM") << 10;
        mesh.agent.stop();
        mesh.gateway.stop();
        peak
    });
    assert!(large < small + BACKLOG / 8, "{small} bytes, then {large}");
}

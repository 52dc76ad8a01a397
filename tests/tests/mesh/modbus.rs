//! The agent and the probe against pymodbus.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use serde_json::{Value, json};
use wattmesh_tests::{Mesh, Process, Slaves, Wire, fails, program, succeeds, until, until_equal};

/// Short cycles, with a timeout that a busy machine seldom reaches.
const QUICK: &str = "interval = '1s'\ntimeout = '300ms'\noffline_after = '1ms'\n";

/// Its power is its id, so a reply that is taken for another's shows.
fn sdm120(id: u8) -> Value {
    Slaves::eastron(id, &[(0, 230.1), (6, 0.43), (12, id.into()), (30, 0.98), (70, 49.99), (72, 1234.56)])
}

fn sdm630(id: u8) -> Value {
    Slaves::eastron(
        id,
        &[(0, 230.1), (2, 231.2), (4, 229.9), (12, 100.0), (52, -1500.5), (70, 50.01), (74, 7.7)],
    )
}

fn value(address: u16, kind: &str, value: impl Into<Value>) -> Value {
    json!({ "address": address, "type": kind, "value": value.into() })
}

fn polling(sources: &str) -> Mesh {
    let mut mesh = Mesh::init();
    mesh.agent.configure(sources);
    mesh.start();
    mesh
}

fn flats(slaves: &Slaves, keys: &str, ids: &str) -> Mesh {
    let list = format!("slaves = [{{ id = '{ids}', meter = 'flat-{{id}}', profile = 'sdm120' }}]");
    polling(&format!("{}{keys}{list}", slaves.source()))
}

/// Each different reading, without its time.
fn values(mesh: &Mesh) -> BTreeSet<String> {
    let line = |it: wattmesh_tests::Reading| {
        format!("{} {} {} {}", it.meter, it.channel, f64::from_bits(it.bits), it.unit)
    };
    mesh.query(&[]).into_iter().map(|reading| line(reading).trim_end().into()).collect()
}

fn cycles(mesh: &Mesh) -> usize {
    mesh.agent.metric("modbus_cycles_total")
}

fn wait_for_cycles(mesh: &Mesh, count: usize) {
    let target = cycles(mesh) + count;
    until("cycles", || cycles(mesh) >= target);
}

/// Each `offline` alert's meter, or its meters, and its state.
fn offline(mesh: &Mesh) -> Vec<String> {
    let line =
        |alert: &Value| format!("{} {}", alert.get("meters").unwrap_or(&alert["meter"]), alert["state"]);
    mesh.alerts("offline", &[]).iter().map(|alert| line(alert).replace('"', "")).collect()
}

fn wait_for_offline(mesh: &Mesh, expected: &[&str]) {
    until_equal("the alerts", Vec::from_iter(expected.iter().map(|it| it.to_string())), || offline(mesh));
}

#[test]
fn every_type_order_and_sentinel_is_read_and_an_exception_costs_one_register() {
    for wire in [Wire::Tcp, Wire::RtuOverTcp, Wire::Rtu] {
        let device = |id: u8| {
            let mut values = [
                value(0, "UINT16", 2301),
                value(1, "INT16", -55),
                value(2, "UINT32", 65_535),
                value(4, "INT32", -123_456),
                value(6, "FLOAT32", 49.99),
                value(8, "UINT64", 123_456_789_012_u64),
                value(12, "INT64", -5_000_000_001_i64),
                value(16, "FLOAT64", 0.123_456_789_012),
                value(20, "UINT32", u32::MAX),
            ];
            for value in &mut values {
                (value["low_word_first"], value["low_byte_first"]) =
                    (id.is_multiple_of(2).into(), (id > 2).into());
            }
            json!({ "id": id, "values": values })
        };
        let Some(slaves) = Slaves::running(wire, (1..=4).map(device)) else { return };
        let mut mesh = Mesh::init();
        let profile = "[own]\nfunction = 3\n[own.channels]
            voltage = { address = 0, type = 'u16', scale = 0.1, unit = 'V' }
            temperature = { address = 1, type = 'i16', scale = 0.1, unit = '°C' }
            energy = { address = 2, type = 'u32', scale = 0.1, unit = 'kWh', missing = [0xFFFF_FFFF] }
            power = { address = 4, type = 'i32', unit = 'W' }
            frequency = { address = 6, type = 'f32', unit = 'Hz' }
            heat = { address = 8, type = 'u64', scale = 0.001, unit = 'kWh' }
            balance = { address = 12, type = 'i64', function = 4 }
            power_factor = { address = 16, type = 'f64' }
            energy_export = { address = 20, type = 'u32', scale = 0.1, unit = 'kWh', missing = [0xFFFF_FFFF] }
            absent = { address = 22, type = 'u16' }";
        fs::write(mesh.path("own.toml"), profile).unwrap();
        mesh.agent.configure(&format!(
            "{}{QUICK}profile_file = 'own.toml'\nprofile = 'own'\nmeter = 'm{{id}}'
            slaves = [
              {{ id = 1 }},
              {{ id = 2, word_order = 'low_first' }},
              {{ id = 3, byte_order = 'low_first' }},
              {{ id = 4, word_order = 'low_first', byte_order = 'low_first' }},
            ]",
            slaves.source()
        ));
        mesh.start();
        let each = [
            "voltage 230.1 V",
            "temperature -5.5 °C",
            "energy 6553.5 kWh",
            "power -123456 W",
            "frequency 49.99 Hz",
            "heat 123456789.012 kWh",
            "balance -5000000001",
            "power_factor 0.123456789012",
        ];
        let expected = (1..=4).flat_map(|id| each.map(|line| format!("m{id} {line}"))).collect();
        until_equal(&format!("the values over {wire:?}"), expected, || values(&mesh));
        wait_for_cycles(&mesh, 1);
        assert!(mesh.agent.dropped("readings", "missing") >= 4);
        assert!(mesh.agent.dropped("modbus_requests", "exception") >= 4);
        let complaint =
            "m2 (slave 2): no absent: exception 2 (illegal data address) to a read of holding register 22";
        assert_eq!(mesh.agent.process().log().matches(complaint).count(), 1);
    }
}

fn a_dead_slave_and_a_dead_bus_are_one_alert_each(wire: Wire) {
    let Some(mut slaves) = Slaves::running(wire, (1..=3).map(sdm120)) else { return };
    let mesh = flats(&slaves, "interval = '1500ms'\ntimeout = '400ms'\noffline_after = '1ms'\n", "1-3");
    let powers = |id: u8| mesh.query(&["--meter", &format!("flat-{id}"), "--channel", "power"]).len();
    until("readings", || powers(2) > 0);

    slaves.kill(2);
    let before = powers(3);
    wait_for_offline(&mesh, &["flat-2 firing"]);
    let message = mesh.alerts("offline", &[])[0]["message"].to_string();
    assert!(message.contains(&format!("slave 2 on {} gives no answer", slaves.place())), "{message}");
    assert!(powers(3) > before);
    slaves.revive(2);
    wait_for_offline(&mesh, &["flat-2 resolved"]);

    slaves.stop();
    wait_for_offline(&mesh, &["flat-2 resolved", "[flat-1,flat-2,flat-3] firing"]);
    let before = [1, 2, 3].map(powers);
    slaves.start();
    until("readings again", || (1..=3).zip(before).all(|(id, before)| powers(id) > before));
    wait_for_offline(&mesh, &["flat-2 resolved", "[flat-1,flat-2,flat-3] resolved"]);
}

#[test]
fn a_slave_and_a_server_die_and_return_over_tcp() {
    a_dead_slave_and_a_dead_bus_are_one_alert_each(Wire::Tcp);
}

#[test]
fn a_slave_and_a_server_die_and_return_over_rtu() {
    a_dead_slave_and_a_dead_bus_are_one_alert_each(Wire::Rtu);
}

#[test]
fn a_cut_cable_behind_a_working_gateway_is_one_alert() {
    let Some(slaves) = Slaves::running(Wire::RtuOverTcp, (1..=3).map(sdm120)) else { return };
    (1..=3).for_each(|id| slaves.kill(id));
    let mesh = flats(&slaves, QUICK, "1-3");
    wait_for_offline(&mesh, &["[flat-1,flat-2,flat-3] firing"]);
    wait_for_cycles(&mesh, 4);
    (1..=3).for_each(|id| slaves.revive(id));
    wait_for_offline(&mesh, &["[flat-1,flat-2,flat-3] resolved"]);
}

#[test]
fn a_late_reply_is_never_taken_for_another_slaves() {
    for wire in [Wire::Tcp, Wire::Rtu] {
        let Some(slaves) = Slaves::running(wire, (1..=4).map(sdm120)) else { return };
        // The first one's reply comes while the second's is awaited.
        slaves.delay(1, if wire == Wire::Rtu { 0.75 } else { 0.5 });
        slaves.delay(2, 0.25);
        let mesh = flats(&slaves, "interval = '2s'\ntimeout = '400ms'\n", "1-4");
        wait_for_cycles(&mesh, 4);
        until("an empty spool", || mesh.agent.metric("spool_readings") == 0);
        for meter in ["flat-2", "flat-3", "flat-4"] {
            // One may be on its way, and a busy machine may cost one.
            let readings = mesh.query(&["--meter", meter, "--channel", "power"]).len();
            assert!(readings >= 2, "{meter} has {readings} over {wire:?}");
        }
        let own = [1, 2, 3, 4].map(|id| format!("flat-{id} power {id} W"));
        let powers: Vec<_> = values(&mesh).into_iter().filter(|line| line.contains(" power ")).collect();
        assert!(powers.iter().all(|power| own.contains(power)), "{powers:?}");
        assert!(mesh.agent.dropped("modbus_polls", "no_answer") > 0);
    }
}

#[test]
fn a_bus_that_cannot_fit_its_interval_says_so_and_counts_what_it_misses() {
    let Some(slaves) = Slaves::running(Wire::Tcp, (1..=8).map(sdm120)) else { return };
    (1..=8).for_each(|id| slaves.delay(id, 0.12));
    let mut mesh = flats(&slaves, "interval = '600ms'\ntimeout = '300ms'\n", "1-8");
    mesh.agent.process().wait_for_log("cannot fit its `interval` of 600ms");
    assert!(mesh.agent.dropped("modbus_cycles", "missed") >= 2);
    assert_eq!(mesh.agent.metric("modbus_buses_overloaded"), 1);
}

#[test]
fn one_agent_polls_200_meters_and_a_dead_one_costs_no_cycle() {
    const CYCLES: usize = 6;
    const INTERVAL: i64 = 5000;
    let Some(slaves) = Slaves::running(Wire::Tcp, (1..=200).map(sdm120)) else { return };
    slaves.kill(77);
    let mut mesh = flats(&slaves, "interval = '5s'\ntimeout = '2s'\noffline_after = '1ms'\n", "1-200");
    until("the cycles", || mesh.stored() >= CYCLES * 199 * 7);
    assert!(cycles(&mesh) >= CYCLES);
    assert_eq!(mesh.agent.dropped("modbus_cycles", "missed"), 0);
    assert_eq!(mesh.agent.dropped("modbus_polls", "skipped"), 0);
    wait_for_offline(&mesh, &["flat-77 firing"]);
    mesh.agent.stop();

    let mut by_time = BTreeMap::<i64, Vec<_>>::new();
    for reading in mesh.query(&[]) {
        let time = reading.time.parse::<jiff::Timestamp>().unwrap().as_millisecond();
        by_time.entry(time).or_default().push(reading);
    }
    let first = *by_time.keys().next().unwrap();
    assert_eq!(first % INTERVAL, 0);
    let expected: BTreeSet<_> =
        (1..=200).filter(|&id| id != 77).map(|id| (format!("flat-{id}"), id)).collect();
    for cycle in 0..CYCLES as i64 {
        let readings = &by_time[&(first + cycle * INTERVAL)];
        let powers = readings.iter().filter(|reading| reading.channel == "power");
        let powers = powers.map(|reading| (reading.meter.clone(), f64::from_bits(reading.bits) as i32));
        assert_eq!((readings.len(), &powers.collect()), (199 * 7, &expected), "cycle {cycle}");
    }
}

#[test]
fn buses_run_side_by_side_and_a_dead_one_stalls_no_other() {
    let [Some(tcp), Some(mut rtu)] = [Wire::Tcp, Wire::Rtu].map(|wire| Slaves::running(wire, [sdm630(1)]))
    else {
        return;
    };
    rtu.stop();
    let bus = |slaves: &Slaves, meter| {
        format!(
            "{}interval = '1500ms'\noffline_after = '1ms'\nslaves = [{{ id = 1, meter = '{meter}', profile = 'sdm630' }}]\n",
            slaves.source()
        )
    };
    let mesh = polling(&(bus(&rtu, "cellar") + &bus(&tcp, "roof")));
    wait_for_offline(&mesh, &["[cellar] firing"]);
    until_equal("the roof's channels", 14, || values(&mesh).len());
    assert!(values(&mesh).contains("roof power -1500.5 W"));
    rtu.start();
    until_equal("all channels", 28, || values(&mesh).len());
}

/// What it says, and the settings that it prints.
fn probe(slaves: &Slaves, arguments: &[&str]) -> (String, String) {
    let mut command = program("wattmesh");
    let mut probe =
        Process::spawn(command.args(["probe", &slaves.place(), "--kind", "modbus"]).args(arguments));
    assert!(probe.wait().success());
    (probe.log(), probe.output())
}

#[test]
fn the_probe_finds_slaves_and_their_profiles_and_its_settings_work() {
    for (wire, how) in
        [(Wire::Tcp, "over TCP"), (Wire::RtuOverTcp, "with RTU over TCP"), (Wire::Rtu, "at 9600 8N1")]
    {
        let Some(slaves) = Slaves::running(wire, [sdm120(1), sdm120(2), sdm630(4)]) else { return };
        let (said, settings) = probe(&slaves, &["--slaves", "1-4", "--timeout", "1s"]);
        assert!(said.contains(&format!("Found 3 Modbus slaves {how}")) && said.contains("231.2 V"), "{said}");
        assert!(
            settings.contains(r#"{ id = "1-2", meter = "sdm120-{id}", profile = "sdm120" }"#),
            "{settings}"
        );
        let mesh = polling(&format!("{settings}interval = '2s'"));
        until_equal("all channels", 7 + 7 + 14, || values(&mesh).len());
        assert!(values(&mesh).contains("sdm630-4 voltage_l2 231.2 V"));
    }
}

#[test]
fn the_probe_shows_an_unknown_devices_registers_as_each_type() {
    let mut swapped = value(0x100, "FLOAT32", 239.5);
    swapped["low_word_first"] = true.into();
    let Some(slaves) = Slaves::running(Wire::Tcp, [json!({ "id": 9, "values": [swapped] })]) else { return };
    let (said, _) = probe(&slaves, &["--slaves", "9", "--timeout", "2s"]);
    assert!(said.contains("Slave 9 fits no built-in profile"), "{said}");
    let (said, settings) = probe(&slaves, &["--slaves", "9", "--timeout", "2s", "--register", "0x100"]);
    let rows: Vec<Vec<_>> = said.lines().map(|line| line.split_whitespace().collect()).collect();
    assert!(rows.contains(&vec!["u32", "2147500911", "1131380736"]), "{said}");
    assert!(rows.iter().any(|row| matches!(row[..], ["f32", _, "239.5"])), "{said}");
    let mesh = Mesh::init();
    mesh.agent.configure(&settings);
    succeeds(mesh.agent.command().arg("--check"));
}

#[test]
fn the_probe_gives_up_in_time_and_says_how_to_go_on() {
    let Some(slaves) = Slaves::running(Wire::Rtu, [sdm120(1)]) else { return };
    let arguments = ["probe", &slaves.place(), "--kind", "modbus", "--baud", "2400", "--scan-for", "1s"];
    let error = fails(program("wattmesh").args(arguments));
    assert!(error.contains("no Modbus slave answered in 1s") && error.contains("--baud"), "{error}");
}

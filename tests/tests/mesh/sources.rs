//! What an agent makes of odd lines.

use std::fs;

use wattmesh_tests::{Mesh, Reading};

#[test]
fn a_bad_line_is_counted_and_reported_with_its_file_and_line() {
    let mut mesh = Mesh::init();
    let (mut meters, mut numbers) = (mesh.meters(2), Vec::new());
    mesh.start();
    for line in ["flat-0,yesterday,1.0\n", "flat-0,2024-01-01T00:00:30Z,much\n"] {
        meters.write_text(line);
        numbers.push(1 + meters.written.len() + numbers.len() + 1);
        meters.write(5);
    }
    mesh.assert_stores(&meters.written);
    assert_eq!(mesh.agent.dropped("lines", "bad_line"), numbers.len());
    let log = mesh.agent.process().log();
    for number in numbers {
        assert!(log.contains(&format!("meters.csv:{number}:")), "line {number}");
    }
}

#[test]
fn extreme_values_in_json_lines_arrive_bit_for_bit() {
    let mut mesh = Mesh::init();
    let values =
        [0.1 + 0.2, -0.0, 0.0, 5e-324, f64::MIN_POSITIVE, f64::MAX, f64::MIN, 9_007_199_254_740_992.0];
    let (mut lines, mut expected) = (String::new(), Vec::new());
    for (second, value) in values.into_iter().enumerate() {
        let time = format!("2024-01-01T00:00:0{second}.001Z");
        lines += &format!("{{\"time\": \"{time}\", \"kw\": {value:?}}}\n");
        let [meter, channel, unit, flags] = ["odd", "power", "kW", ""].map(String::from);
        expected.push(Reading { meter, channel, time, bits: value.to_bits(), unit, flags });
    }
    fs::write(mesh.path("odd.jsonl"), lines).unwrap();
    mesh.agent.configure("source = [{ kind = 'file', path = '*.jsonl' }]");
    mesh.start();
    mesh.assert_stores(&expected);
}

use std::fs;
use std::os::unix::fs::symlink;

use tempfile::TempDir;

use super::sysfs::Quantity;
use super::*;

/// A tree laid out like `/sys`: devices under their parents, and links to them in `class`.
struct Tree(TempDir);

impl Tree {
    fn new() -> Tree {
        let tree = Tree(TempDir::new().unwrap());
        fs::create_dir(tree.0.path().join("class")).unwrap();
        tree
    }

    fn add(&self, parent: &str, entry: &str, files: &[(&str, &str)]) {
        let folder = self.0.path().join("devices").join(parent).join(entry);
        fs::create_dir_all(&folder).unwrap();
        files.iter().for_each(|(file, text)| fs::write(folder.join(file), format!("{text}\n")).unwrap());
        if parent != "virtual" && entry.starts_with("hwmon") {
            symlink("..", folder.join("device")).unwrap();
        }
        symlink(&folder, self.0.path().join("class").join(entry)).unwrap();
    }

    fn read(&self, family: Family, keys: &str) -> Vec<String> {
        let settings: Settings = toml::from_str(keys).unwrap();
        let round = Round { root: self.0.path().join("class"), ..settings.round(family).unwrap() };
        let mut lines = Vec::new();
        for (meter, samples) in round.read().unwrap_or_default() {
            match samples {
                Err(error) => lines.push(format!("{meter}: {error}")),
                Ok(samples) => {
                    lines.extend(samples.iter().map(|Sample { channel, unit, value, .. }| match value {
                        Ok(value) => format!("{meter} {channel} {} {unit}", value.unwrap()),
                        Err(error) => format!("{meter} {channel}: {error}"),
                    }))
                }
            }
        }
        lines
    }
}

#[test]
fn hwmon_values_are_scaled_and_a_faulty_one_is_left_out() {
    let (tree, chip) = (Tree::new(), ("name", "ina238"));
    let powers = [("power1_input", "2301000"), ("power1_average", "1"), ("power2_average", "500000")];
    let others = [("in0_input", "12"), ("in1_input", "12050"), ("in1_max", "9"), ("curr1_input", "-191")];
    let more = [
        ("energy1_input", "3600000001"),
        ("temp1_input", "21700"),
        ("temp2_input", "0"),
        ("temp2_fault", "1"),
    ];
    tree.add("1-0040", "hwmon3", &[&[chip][..], &powers, &others, &more].concat());
    let expected = [
        "current -0.191 A",
        "energy 3600.000001 J",
        "voltage_0 0.012 V",
        "voltage 12.05 V",
        "power 2.301 W",
        "power_2 0.5 W",
        "temperature 21.7 °C",
        "temperature_2: the chip reports a fault",
    ];
    assert_eq!(tree.read(Family::Hwmon, ""), expected.map(|line| format!("ina238-1-0040 {line}")));
}

#[test]
fn iio_takes_input_as_it_is_and_else_the_nearest_offset_and_scale() {
    let tree = Tree::new();
    let files = [
        ("name", "adc"),
        ("in_voltage0_raw", "1000"),
        ("in_voltage1_raw", "1000"),
        ("in_voltage1_scale", "2"),
        ("in_voltage0-voltage1_raw", "-8"),
        ("in_voltage-voltage_scale", "0.5"),
        ("in_voltage_scale", "0.805664062"),
        ("in_temp_object_raw", "14750"),
        ("in_temp_offset", "-13657.500000"),
        ("in_temp_scale", "20"),
        ("in_humidityrelative_input", "45100"),
        ("in_humidityrelative_raw", "1"),
        ("in_pressure_input", "101.325000000"),
        ("in_current0_raw", "7"),
        ("in_accel_x_raw", "3"),
        ("out_voltage0_raw", "3"),
    ];
    tree.add("spi0.0", "iio:device0", &files);
    tree.add("spi0.0", "trigger0", &files);
    let expected = [
        "current_0: it has no scale, so its unit is unknown",
        "humidity 45.1 %",
        "pressure 101.325 kPa",
        "temperature_object 21.85 °C",
        "voltage_0_voltage1 -0.004 V",
        "voltage_0 0.805664062 V",
        "voltage_1 2 V",
    ];
    assert_eq!(tree.read(Family::Iio, ""), expected.map(|line| format!("adc-spi0.0 {line}")));
}

#[test]
fn a_sensor_that_is_switched_off_is_neither_a_reading_nor_a_fault() {
    let read = |errno: rustix::io::Errno| {
        let error = anyhow::Error::from(std::io::Error::from(errno)).context("cannot read temp1_input");
        Quantity::new("temp", "temperature", "°C", -3).sample("", Err(error)).value.ok()
    };
    assert_eq!([rustix::io::Errno::NODATA, rustix::io::Errno::IO].map(read), [Some(None), None]);
}

#[test]
fn names_stay_when_devices_are_renumbered() {
    for (family, prefix, file) in
        [(Family::Hwmon, "hwmon", "temp1_input"), (Family::Iio, "iio:device", "in_temp_input")]
    {
        for numbers in [[0, 1, 2, 3], [11, 2, 7, 0]] {
            let (tree, entries) = (Tree::new(), numbers.map(|number| format!("{prefix}{number}")));
            tree.add("1-0048", &entries[0], &[("name", "tmp117"), (file, "1000")]);
            tree.add("1-0049", &entries[1], &[("name", "tmp117"), (file, "2000")]);
            tree.add("1-004a", &entries[2], &[("name", "tmp117"), ("label", "attic"), (file, "3000")]);
            tree.add(
                &format!("0003:1B1C:1C05.{:04X}", numbers[3]),
                &entries[3],
                &[("name", "psu"), (file, "4000")],
            );
            let expected =
                [("attic", 3), ("psu-0003:1B1C:1C05", 4), ("tmp117-1-0048", 1), ("tmp117-1-0049", 2)];
            assert_eq!(
                tree.read(family, ""),
                expected.map(|(name, value)| format!("{name} temperature {value} °C"))
            );
        }
    }
}

#[test]
fn two_devices_never_share_a_meter() {
    let tree = Tree::new();
    tree.add("virtual", "hwmon0", &[("name", "cpu_thermal"), ("temp1_input", "1000")]);
    tree.add("1-0048", "hwmon1", &[("name", "lm75"), ("temp1_input", "2000")]);
    assert_eq!(tree.read(Family::Hwmon, "device = 'cpu_thermal'"), ["cpu_thermal temperature 1 °C"]);
    assert_eq!(tree.read(Family::Hwmon, "device = 'lm75-*'\nmeter = 'room'"), ["room temperature 2 °C"]);
    let [clash] = &tree.read(Family::Hwmon, "meter = 'room'")[..] else { panic!("one line") };
    assert!(clash.contains("choose one with `device`"), "{clash}");
}

#[test]
fn doctor_finds_a_device_by_its_name_which_is_no_folders() {
    let tree = Tree::new();
    tree.add("1-0048", "hwmon1", &[("name", "lm75"), ("temp1_input", "2000")]);
    let is_present = |device| {
        let keys = format!("path = {:?}\ndevice = '{device}'", tree.0.path().join("class"));
        toml::from_str::<Hwmon>(&keys).unwrap().is_present()
    };
    assert_eq!(["lm75-1-0048", "lm75-*", "hwmon1"].map(is_present), [true, true, false].map(Some));
}

#[test]
fn one_wire_takes_only_real_temperatures() {
    for (bytes, check, number, expected) in [
        ("72 01 4b 46 7f ff 0e 10 57", "YES", 23125, " 23.125 °C"),
        ("5e ff 4b 46 7f ff 02 10 b6", "YES", -10125, " -10.125 °C"),
        ("00 00 4b 46 7f ff 10 10 c8", "YES", 0, " 0 °C"),
        ("50 05 4b 46 7f ff 10 10 bd", "YES", 85000, " 85 °C"),
        ("50 05 4b 46 7f ff 0c 10 1c", "YES", 85000, ": it gave its power-on value"),
        ("ff 07 4b 46 7f ff 01 10 2f", "YES", 127_937, ": it has too little power"),
        ("72 01 4b 46 7f ff 0e 10 ff", "NO", 23125, ": its checksum is wrong"),
        ("00 00 00 00 00 00 00 00 00", "YES", 0, ": the data line is held low"),
    ] {
        let (tree, text) =
            (Tree::new(), format!("{bytes} : crc={} {check}\n{bytes} t={number}", &bytes[24..]));
        tree.add("w1_bus_master1", "28-0316a279f3ff", &[("w1_slave", &text)]);
        tree.add("w1_bus_master1", "00-800000000000", &[]);
        let [line] = &tree.read(Family::OneWire, "")[..] else { panic!("one line") };
        assert!(line.starts_with(&format!("28-0316a279f3ff temperature{expected}")), "{line}");
    }
}

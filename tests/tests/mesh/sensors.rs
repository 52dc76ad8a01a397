//! The agent and the probe on a tree that is laid out like `/sys`.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use rustix::fs::{CWD, Mode, mkfifoat};
use wattmesh_tests::{Mesh, fails, until, until_equal};

const THERMOMETER: &str = "bus/w1/devices/28-0316a279f3ff";

fn write(folder: &Path, files: &[(&str, &str)]) {
    fs::create_dir_all(folder).unwrap();
    for (file, text) in files {
        // Whole or not at all, as in sysfs.
        fs::write(folder.join("new"), format!("{text}\n")).unwrap();
        fs::rename(folder.join("new"), folder.join(file)).unwrap();
    }
}

fn set_thermometer(sys: &Path, bytes: &str, millidegrees: i32) {
    write(
        &sys.join(THERMOMETER),
        &[("w1_slave", &format!("{bytes} : crc=00 YES\n{bytes} t={millidegrees}"))],
    );
}

/// A mesh whose agent has what the probe printed, with short cycles.
fn probed() -> Mesh {
    let mesh = Mesh::init();
    let sys = mesh.path("sys");
    let (chip, adc) = (sys.join("devices/1-0040/hwmon/hwmon0"), sys.join("devices/1-0048/iio:device0"));
    write(&chip, &[("name", "ina219"), ("power1_input", "2301000")]);
    symlink("../../../1-0040", chip.join("device")).unwrap();
    write(&adc, &[("name", "ads1015"), ("in_voltage0_raw", "1101"), ("in_voltage_scale", "3.000000")]);
    for (list, device) in [("class/hwmon", chip), ("bus/iio/devices", adc)] {
        write(&sys.join(list), &[]);
        symlink(&device, sys.join(list).join(device.file_name().unwrap())).unwrap();
    }
    set_thermometer(&sys, "72 01 4b 46 7f ff 0e 10 57", 23125);
    let settings = mesh.run(&["probe", "sys"]);
    mesh.agent.configure(
        &settings.replace("[[source]]", "[[source]]\ninterval = '200ms'\noffline_after = '500ms'"),
    );
    mesh
}

fn values(mesh: &Mesh) -> Vec<String> {
    let readings = mesh.query(&[]).into_iter();
    let lines =
        readings.map(|it| format!("{} {} {} {}", it.meter, it.channel, f64::from_bits(it.bits), it.unit));
    BTreeSet::from_iter(lines).into_iter().collect()
}

#[test]
fn sensors_keep_their_names_when_renumbered_and_a_reset_is_an_alert_and_no_reading() {
    let mut mesh = probed();
    let sys = mesh.path("sys");
    mesh.start();
    let expected = [
        "28-0316a279f3ff temperature 23.125 °C",
        "ads1015-1-0048 voltage_0 3.303 V",
        "ina219-1-0040 power 2.301 W",
        "ina219-1-0040 power 2.302 W",
    ]
    .map(String::from);
    until_equal("the values", expected[..3].to_vec(), || values(&mesh));

    fs::rename(sys.join("class/hwmon/hwmon0"), sys.join("class/hwmon/hwmon5")).unwrap();
    write(&sys.join("class/hwmon/hwmon5"), &[("power1_input", "2302000")]);
    set_thermometer(&sys, "50 05 4b 46 7f ff 0c 10 1c", 85000);
    let alerts =
        || mesh.alerts("offline", &[]).into_iter().filter(|alert| alert["meter"] == "28-0316a279f3ff");
    until("the alert", || alerts().any(|alert| alert["message"].to_string().contains("power-on value")));
    set_thermometer(&sys, "72 01 4b 46 7f ff 0e 10 57", 23125);
    until("its end", || alerts().map(|alert| alert["state"].clone()).eq(["resolved"]));
    until_equal("the values", expected.to_vec(), || values(&mesh));
}

#[test]
fn the_probe_takes_a_list_or_one_device_and_refuses_any_other_folder() {
    let mesh = probed();
    for folder in ["sys/class/hwmon", "sys/class/hwmon/hwmon0/"] {
        let list = mesh.path("sys/class/hwmon");
        let expected = format!("[[source]]\nkind = \"hwmon\"\npath = {list:?}\ndevice = \"ina219-1-0040\"\n");
        assert_eq!(mesh.run(&["probe", folder]), expected);
    }
    assert!(fails(&mut mesh.cli(&["probe", "sys/devices"])).contains("no IIO, hwmon or 1-Wire sensor"));
    let missing = fails(&mut mesh.cli(&["probe", "sys/class/hwmon/hwmon9"]));
    assert!(missing.contains("no such port or folder") && !missing.contains("Modbus"), "{missing}");
}

#[test]
fn a_read_that_hangs_stalls_no_other_source() {
    let mut mesh = probed();
    let file = mesh.path("sys").join(THERMOMETER).join("w1_slave");
    fs::remove_file(&file).unwrap();
    mkfifoat(CWD, &file, Mode::RWXU).unwrap();
    mesh.start();
    until("the others' readings", || mesh.stored() >= 20);
    assert_eq!(values(&mesh), ["ads1015-1-0048 voltage_0 3.303 V", "ina219-1-0040 power 2.301 W"]);
}

//! What must hold whatever a sensor's files say. The agent's own tests call this too.

use std::fs;
use std::path::Path;

use wattmesh_agent::live::sensors::Family;

const FILES: [&str; 5] = [
    "28-01/w1_slave",
    "hwmon0/temp1_input",
    "iio:device0/in_temp_raw",
    "iio:device0/in_temp_scale",
    "iio:device0/in_temp_offset",
];

/// The input is the files' contents, with zero bytes between them. Returns how many values they gave.
pub fn check(folder: &Path, input: &[u8]) -> usize {
    let mut contents = input.split(|&byte| byte == 0);
    for file in FILES.map(|file| folder.join(file)) {
        let _ = fs::create_dir(file.with_file_name(""))
            .and_then(|()| fs::write(file.with_file_name("name"), "chip"));
        fs::write(file, contents.next().unwrap_or_default()).expect("a folder that takes files");
    }
    let devices =
        Family::ALL.into_iter().flat_map(|family| family.devices(folder).expect("a list of devices"));
    let samples = devices.flat_map(|device| device.read().expect("a list of files"));
    samples.filter_map(|sample| sample.value.ok()?).inspect(|value| assert!(value.is_finite())).count()
}

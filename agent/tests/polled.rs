//! The fuzz targets' checks of Modbus profiles and sensors, on seeded input.

#[path = "../../fuzz/checks/registers.rs"]
mod registers;
#[path = "../../fuzz/checks/sensors.rs"]
mod sensors;

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

#[test]
fn any_modbus_profile_and_reply_give_finite_values_or_none() {
    let (mut random, mut values) = (Xoshiro256PlusPlus::seed_from_u64(6), 0);
    for _ in 0..1000 {
        let mut pick =
            |choices: &str| Vec::from_iter(choices.split(' ')).choose(&mut random).unwrap().to_string();
        let mut text = format!("[a]\nfunction = 3\nmax_gap = {}\n", pick("0 9 65535"));
        for channel in 0..3 {
            text += &format!(
                "channels.{channel} = {{ address = {}, type = '{}', scale = {}, missing = [{}] }}\n",
                pick("0 1 123 65532 65535"),
                pick("u16 i32 u64 f32 f64"),
                pick("1 0.1 -1e308 1e-300 0.30000000000000004 nan"),
                pick("0 -1 0xFFFF 1e300"),
            );
        }
        values += registers::check(&[text.as_bytes(), &[0], &random.random::<[u8; 16]>()].concat());
    }
    assert!(values > 100, "{values}");
}

#[test]
fn any_text_in_a_sensors_files_gives_a_finite_value_or_an_error() {
    let parts = ["-", ".", "9", "9", "99999999999999999999", "e308", "e-400", "\n", " YES\n0c t=", "é"];
    let (folder, mut random, mut values) =
        (tempfile::tempdir().unwrap(), Xoshiro256PlusPlus::seed_from_u64(6), 0);
    for _ in 0..500 {
        let files = [(); 5].map(|()| {
            (0..random.random_range(0..4)).map(|_| *parts.choose(&mut random).unwrap()).collect::<String>()
        });
        values += sensors::check(folder.path(), files.join("\0").as_bytes());
    }
    assert!(values > 20, "{values}");
}

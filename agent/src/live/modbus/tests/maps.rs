//! From a profile to requests, and from replies to values.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use wattmesh_protocol::SeriesKind;

use crate::live::modbus::profile::{Map, Profile, built_in};
use crate::live::modbus::value::Order;

fn profile(text: &str) -> Profile {
    toml::from_str(&format!("function = 3\n{text}")).unwrap()
}

fn read(channel: &str, words: &[u16]) -> Option<f64> {
    let map = profile(&format!("channels.x = {{ address = 9, {channel} }}")).map(None, None).unwrap();
    map.registers[0].read(map.request(&map.runs[0]), words)
}

fn requests(map: &Map) -> Vec<String> {
    map.runs.iter().map(|run| map.request(run).to_string()).collect()
}

#[test]
fn each_type_is_read_in_each_order() {
    let values: [(&str, &[u16], f64); 8] = [
        ("u16", &[0xFF38], 65336.0),
        ("i16", &[0xFF38], -200.0),
        ("u32", &[0x8001, 0x0203], 2_147_549_699.0),
        ("i32", &[0xFFFE, 0x1DC0], -123_456.0),
        ("u64", &[0x0001, 0x0203, 0x0405, 0x0607], 283_686_952_306_183.0),
        ("i64", &[0xFFFF, 0xFFFF, 0xFFFE, 0x1DC0], -123_456.0),
        ("f32", &[0x4366, 0x199A], 230.1),
        ("f64", &[0x406C, 0xC333, 0x3333, 0x3333], 230.1),
    ];
    for (name, words, value) in values {
        let reversed: Vec<_> = words.iter().rev().copied().collect();
        for (word_order, words) in [("high_first", words), ("low_first", &reversed)] {
            let swapped: Vec<_> = words.iter().map(|word| word.swap_bytes()).collect();
            for (byte_order, words) in [("high_first", words), ("low_first", &swapped)] {
                let channel =
                    format!("type = '{name}', word_order = '{word_order}', byte_order = '{byte_order}'");
                assert_eq!(read(&channel, words), Some(value), "{channel}");
            }
        }
    }
}

#[test]
fn scales_keep_decimals_exact() {
    assert_eq!(read("type = 'u16', scale = 0.1", &[2301]), Some(230.1));
    assert_eq!(read("type = 'i16', scale = -0.001", &[9]), Some(-0.009));
    assert_eq!(read("type = 'f32', scale = 1000", &[0x4366, 0x199A]), Some(230_100.0));
    assert_eq!(
        read("type = 'u64', scale = 0.30000000000000004", &[0xFFFF; 4]),
        Some(5.534_023_222_112_866e18)
    );
}

#[test]
fn sentinels_match_at_the_values_width_and_before_scaling() {
    let energy = "type = 'u32', scale = 0.1, missing = [0xFFFF_FFFF]";
    assert_eq!([read(energy, &[0xFFFF, 0xFFFF]), read(energy, &[0, 0xFFFF])], [None, Some(6553.5)]);
    for (channel, words) in [
        ("type = 'i16', missing = [0x8000]", &[0x8000][..]),
        ("type = 'i16', missing = [-32768]", &[0x8000]),
        ("type = 'i32', word_order = 'low_first', missing = [0x8000_0000]", &[0, 0x8000]),
        ("type = 'u64', missing = [-1]", &[0xFFFF; 4]),
        ("type = 'f32', scale = 2, missing = [230.1]", &[0x4366, 0x199A]),
        ("type = 'f32', missing = [-9999]", &[0xC61C, 0x3C00]),
        ("type = 'f32'", &[0x7FC0, 0]),
        ("type = 'f32'", &[0xFF80, 0]),
        ("type = 'u32'", &[1]),
    ] {
        assert_eq!(read(channel, words), None, "{channel}");
    }
}

#[test]
fn a_channels_order_outranks_the_devices_which_outranks_the_profiles() {
    let profile = profile(
        "type = 'u32'\nword_order = 'low_first'
        channels = { a = { address = 0 }, b = { address = 0, word_order = 'low_first' } }",
    );
    for (device, expected) in [(None, [1, 1]), (Some(Order::HighFirst), [65536, 1])] {
        let map = profile.map(device, None).unwrap();
        let values =
            [0, 1].map(|at| map.registers[at].read(map.request(&map.runs[0]), &[1, 0]).unwrap() as u32);
        assert_eq!(values, expected);
    }
}

#[test]
fn energy_and_volume_are_counters_unless_the_profile_says_otherwise() {
    let kind = |keys| {
        let profile = profile(&format!("channels.x = {{ address = 0, type = 'u16', {keys} }}"));
        profile.map(None, None).unwrap().registers[0].kind
    };
    let kinds = ["unit = 'kWh'", "unit = 'm3'", "unit = 'kW'", "unit = 'Wh', kind = 'amount'"].map(kind);
    assert_eq!(kinds, [SeriesKind::Counter, SeriesKind::Counter, SeriesKind::Gauge, SeriesKind::Amount]);
}

#[test]
fn each_built_in_profile_is_one_request() {
    let profiles = built_in().unwrap();
    assert_eq!(Vec::from_iter(profiles.keys()), ["sdm120", "sdm630"]);
    for profile in profiles.values() {
        assert_eq!(requests(&profile.map(None, None).unwrap()), ["input registers 0 to 75"]);
    }
}

#[test]
fn requests_keep_to_one_function_and_span_no_gap_by_default() {
    let profile = profile(
        "type = 'u32'\n[channels]\na.address = 0\nb.address = 2\nc.address = 5
        d = { address = 7, function = 4 }\ne = { address = 65535, type = 'u16' }",
    );
    let expected = [
        "holding registers 0 to 3",
        "holding registers 5 to 6",
        "holding register 65535",
        "input registers 7 to 8",
    ];
    assert_eq!(requests(&profile.map(None, None).unwrap()), expected);
}

#[test]
fn any_map_is_read_whole_within_its_limit() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(6);
    for _ in 0..100 {
        let (limit, gap) = (random.random_range(4..=125), random.random_range(0..30));
        let addresses: Vec<u16> =
            (0..random.random_range(1..40)).map(|_| random.random_range(0..300)).collect();
        let mut text = format!("max_registers = {limit}\nmax_gap = {gap}\n");
        for (index, address) in addresses.iter().enumerate() {
            text +=
                &format!("channels.{index} = {{ address = {address}, type = 'u{}' }}\n", 16 << (index % 2));
        }
        let map = profile(&text).map(None, None).unwrap();
        let mut values = vec![None; addresses.len()];
        for run in &map.runs {
            let request = map.request(run);
            assert!(request.count <= limit, "{text}");
            // Each register holds its own address.
            let reply = Vec::from_iter(request.address..request.address + request.count);
            for register in &map.registers[run.clone()] {
                values[register.channel.parse::<usize>().unwrap()] = register.read(request, &reply);
            }
        }
        for (index, address) in addresses.into_iter().map(f64::from).enumerate() {
            assert_eq!(values[index], Some([address, address * 65537.0 + 1.0][index % 2]), "{text}");
        }
    }
}

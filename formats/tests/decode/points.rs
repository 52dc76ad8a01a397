//! MQTT messages and line protocol.

#[path = "../../../fuzz/checks/messages.rs"]
mod fuzzed;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use wattmesh_formats::Format;
use wattmesh_formats::points::line_protocol::Rules;
use wattmesh_formats::points::mapping::{Mapping, Meter};
use wattmesh_formats::points::presets::Preset::{self, Shelly, Tasmota, Zigbee2mqtt};
use wattmesh_formats::points::{MAX_PAYLOAD, News, Point};

use crate::{clean, read};

fn shown(point: &Point) -> String {
    let values =
        point.values.iter().map(|of| format!("{}={}{} {:?}", of.channel, of.value, of.unit, of.kind));
    format!("{}: {}", point.meter, values.collect::<Vec<_>>().join(", "))
}

fn told(news: Result<News, String>) -> String {
    match news {
        Ok(News::Readings(point)) => shown(&point),
        Ok(other) => format!("{other:?}"),
        Err(cause) => cause,
    }
}

const MESSAGES: [(Preset, &str, &str, &str); 17] = [
    (
        Tasmota,
        "tele/pow/SENSOR",
        r#"{"ENERGY":{"Total":6.5,"Today":0.5,"Period":9,"Power":null}}"#,
        "pow: energy=6.5kWh Counter, energy_today=0.5kWh Counter",
    ),
    (
        Tasmota,
        "a/b/pow/tele/SENSOR",
        r#"{"ENERGY":{"Power":[8,0]}}"#,
        "pow: power_1=8W Gauge, power_2=0W Gauge",
    ),
    (Tasmota, "tele/pow/LWT", "Offline", r#"Presence { meter: "pow", is_online: false }"#),
    (Shelly, "shellies/plug/relay/0/energy", "90", "plug: energy=1.5Wh Counter"),
    (Shelly, "shellies/em/emeter/1/total", "7.5", "em: energy_2=7.5Wh Counter"),
    (Shelly, "shellies/em/emeter/0/energy", "90", "Nothing"),
    (Shelly, "shellies/plug/relay/0/power", "", "Nothing"),
    (Shelly, "shellies/plug/online", "true", r#"Presence { meter: "plug", is_online: true }"#),
    (
        Shelly,
        "hall/pm/events/rpc",
        r#"{"method":"NotifyStatus","params":{"ts":1700000000.25,"pm1:0":{"aenergy":{"total":10.3},"ret_aenergy":{"total":4.1}}}}"#,
        "hall/pm: energy=6.2Wh Counter, energy_export=4.1Wh Counter",
    ),
    (
        Shelly,
        "pm/events/rpc",
        r#"{"method":"NotifyStatus","params":{"voltmeter:0":{"voltage":3}}}"#,
        "Nothing",
    ),
    (
        Shelly,
        "em/status/em:0",
        r#"{"b_act_power":2,"total_act_power":3,"n_current":null}"#,
        "em: power=3W Gauge, power_l2=2W Gauge",
    ),
    (Zigbee2mqtt, "zigbee2mqtt/hall/plug", r#"{"power":3,"energy":null}"#, "hall/plug: power=3W Gauge"),
    (Zigbee2mqtt, "zigbee2mqtt/door", r#"{"voltage":3000,"battery":90}"#, "Nothing"),
    (Zigbee2mqtt, "zigbee2mqtt/plug/set", r#"{"power":3}"#, "Nothing"),
    (Zigbee2mqtt, "zigbee2mqtt/bridge/info", r#"{"power":3}"#, "Nothing"),
    (Zigbee2mqtt, "zigbee2mqtt/bridge/state", r#"{"state":"offline"}"#, "Bridge { is_online: false }"),
    (
        Zigbee2mqtt,
        "zigbee2mqtt/plug/availability",
        r#"{"state":"online"}"#,
        r#"Presence { meter: "plug", is_online: true }"#,
    ),
];

#[test]
fn presets_read_what_their_devices_publish() {
    for (preset, topic, payload, expected) in MESSAGES {
        assert_eq!(told(preset.read(topic, payload.as_bytes())), expected, "{topic} {payload}");
    }
}

#[test]
fn a_message_past_a_limit_is_refused() {
    let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
    for (payload, cause) in
        [(" ".repeat(MAX_PAYLOAD + 1), "limit"), (nested(17), "nested"), (nested(9000), "broken")]
    {
        assert!(told(Tasmota.read("tele/pow/SENSOR", payload.as_bytes())).contains(cause));
    }
}

#[test]
fn a_mapping_scales_its_fields_and_one_bad_field_costs_no_other() {
    let fields = r#"[{"field": "ac.0.p", "channel": "power", "unit": "W", "scale": 0.5},
        {"field": "e", "channel": "energy", "unit": "kWh"}, {"field": "v", "channel": "voltage"},
        {"field": "gone", "channel": "current"}]"#;
    let mapping = Mapping {
        fields: serde_json::from_str(fields).unwrap(),
        meter: Meter::Field("id".into()),
        time_field: Some("at".into()),
        ..Mapping::default()
    };
    let payload =
        br#"{"id":7,"at":"2026-10-25 02:30:00","ac":[{"p":"10"}],"e":2,"v":"high","gone":"unavailable"}"#;
    let mut complaints = Vec::new();
    let Ok(News::Readings(point)) = mapping.read("any", payload, |cause| complaints.push(cause)) else {
        panic!()
    };
    assert_eq!(shown(&point), "7: power=5W Gauge, energy=2kWh Counter");
    assert_eq!(complaints, [r#"voltage: "high" is not a number"#]);
    let (zone, first, second) = ("Europe/Berlin".parse().ok(), 1_792_888_200_000, 1_792_891_800_000);
    assert_eq!([first, second].map(|now| point.time(zone.as_ref(), now + 5)), [Some(first), Some(second)]);
    assert_eq!(point.time(None, first), None);

    // A bare number has no place for a time, so none is missed.
    let fields = serde_json::from_str(r#"[{"channel": "gas"}]"#).unwrap();
    let bare = Mapping { fields, meter: Meter::Topic, ..mapping };
    assert!(matches!(bare.read("any", b"4.5", |cause| panic!("{cause}")), Ok(News::Readings(_))));
}

const LINES: &str = r#"# a comment
electricity,meter=flat\ 1,host=pi power_w=5i,note="a, \"b\" c",on=t,total_kwh=1.5e1 1451606400000000000
electricity,meter=flat\ 1,phase=L2,unit=V voltage=230u 1451606400000
gas,site=a,floor=2,unit=m³ value=3 1451606400
"#;

#[test]
fn a_file_of_line_protocol_is_recognised_and_named_by_the_rule() {
    let readings: Vec<_> =
        clean(LINES, "").iter().map(|line| line.replace(",2016-01-01T00:00:00Z", "")).collect();
    assert_eq!(
        readings,
        ["flat 1,power,5,W", "flat 1,total,15,kWh", "flat 1,voltage_l2,230,V", "2/a,gas,3,m³"]
    );
}

#[test]
fn a_bad_line_of_line_protocol_is_named_with_its_cause() {
    for (line, cause) in [
        ("m", "no fields"),
        ("m,a= v=1", "value of a tag is empty"),
        ("m v", "has no value"),
        ("m v=1.5i", "not a number"),
        ("m v=NaN", "not a number"),
        ("m v=\"open", "closing quote"),
        ("m v=1 soon", "not a timestamp"),
        ("m v=1 12", "check the precision"),
    ] {
        let outcome = read(format!("{LINES}{line}\nm v=1 1451606400"), "").unwrap();
        let [bad] = &outcome.bad_lines[..] else { panic!("{outcome:?}") };
        assert!(bad.starts_with("line 5") && bad.contains(cause) && outcome.readings.len() == 5, "{bad}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn an_escaped_line_reads_back(meter in r#"[a-zé ,="\\]{1,12}"#, text in r#"[a ,="\\]{0,12}"#, value in -1e300..1e300_f64, second in 100_000_000..4_000_000_000_i64) {
        let escape = |text: &str, signs: &str| -> String {
            text.chars().flat_map(|sign| signs.contains(sign).then_some('\\').into_iter().chain([sign])).collect()
        };
        let line = format!("m,meter={} note=\"{}\",v={value:e} {second}", escape(&meter, " ,=\\"), escape(&text, "\"\\"));
        let point = Rules::default().read(line.as_bytes(), "s".parse().ok()).unwrap().unwrap();
        prop_assert_eq!((&point.meter, point.time(None, 0)), (&meter, Some(second * 1000)));
        prop_assert_eq!(point.values.iter().map(|of| of.value.to_bits()).collect::<Vec<_>>(), [value.to_bits()]);
    }

    #[test]
    fn damaged_messages_and_lines_do_no_harm(edits in prop::collection::vec((any::<prop::sample::Index>(), prop::sample::select(&b" /,=\"\\{}[]:09e-\n\xff"[..])), 0..40)) {
        let messages = MESSAGES.map(|(_, topic, payload, _)| format!("{topic} {payload}\n")).concat();
        for (format, mut input) in [(Format::Mqtt, messages.into_bytes()), (Format::LineProtocol, LINES.into())] {
            edits.iter().for_each(|(place, byte)| *place.get_mut(&mut input) = *byte);
            fuzzed::check(&input);
            crate::fuzzed::check(Some(format), &input);
        }
    }
}

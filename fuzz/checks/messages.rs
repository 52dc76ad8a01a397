//! What must hold for any MQTT message and any line of a request. The formats' own tests call this too.

use wattmesh_formats::points::line_protocol::Rules;
use wattmesh_formats::points::mapping::{Mapping, Meter, numbers};
use wattmesh_formats::points::presets::Preset;
use wattmesh_formats::points::{News, Point, matches};
use wattmesh_protocol::TIME_RANGE;

/// Each line is a topic, a space and a payload. Nothing panics, and a reading is always a number.
pub fn check(input: &[u8]) {
    let fields = r#"[{"channel": "bare"}, {"field": "ENERGY.Power.0", "channel": "power"}, {"field": "power", "channel": "power"}]"#;
    let mapping = Mapping {
        fields: serde_json::from_str(fields).expect("valid fields"),
        meter: Meter::Level(2),
        time_field: Some("Time".into()),
        status_topic: Some("+/+/LWT".into()),
        on_change: true,
    };
    let zone = "Europe/Berlin".parse().ok();
    let is_fit = |point: &Point| {
        point.time(zone.as_ref(), 0);
        point.values.iter().all(|value| value.value.is_finite())
    };
    for line in input.split(|&byte| byte == b'\n') {
        let (topic, payload) = line.split_at(line.iter().position(|&byte| byte == b' ').unwrap_or(0));
        let topic = String::from_utf8_lossy(topic);
        let presets = Preset::ALL.map(|preset| preset.read(&topic, payload));
        for news in presets.into_iter().chain([mapping.read(&topic, payload, drop)]) {
            if let Ok(News::Readings(point)) = news {
                assert!(!point.values.is_empty() && is_fit(&point));
            }
        }
        if let Some((preset, _)) = Preset::recognise(&topic, payload) {
            let filters = preset.topics_around(&topic);
            assert!(filters.iter().any(|filter| matches(filter, &topic)), "{filters:?} miss {topic}");
        }
        numbers(payload);
        for precision in ["ns", "s", "h"] {
            if let Ok(Some(point)) = Rules::default().read(line, precision.parse().ok()) {
                assert!(is_fit(&point) && point.time(None, 0).is_none_or(|time| TIME_RANGE.contains(&time)));
            }
        }
    }
}

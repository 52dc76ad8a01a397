//! The temperature in an MQTT message.

use serde_json::Value;

/// A bare number, or the one at `field` in JSON. It may be in quotes.
pub fn number(payload: &[u8], field: Option<&str>) -> Option<f64> {
    let bare = |text: &str| text.trim().parse().ok();
    let Some(field) = field else { return bare(str::from_utf8(payload).ok()?.trim().trim_matches('"')) };
    let json: Value = serde_json::from_slice(payload).ok()?;
    let value = json.get(field).or_else(|| field.split('.').try_fold(&json, Value::get))?;
    value.as_f64().or_else(|| bare(value.as_str()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_bare_or_in_a_field() {
        for (payload, field, expected) in [
            (" -3.5\n", None, Some(-3.5)),
            (r#"{"temp": 4}"#, Some("temp"), Some(4.0)),
            (r#"{"main": {"temp": "4.5"}}"#, Some("main.temp"), Some(4.5)),
            (r#"{"temp": 4}"#, None, None),
            (r#"{"temp": null}"#, Some("temp"), None),
            ("unavailable", None, None),
        ] {
            assert_eq!(number(payload.as_bytes(), field), expected, "{payload}");
        }
    }
}

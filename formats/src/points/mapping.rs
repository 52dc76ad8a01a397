//! Any JSON or bare number on MQTT, read as the user says.

use serde_json::Value as Json;

use super::{Field, News, Point, at, json, matches, number, presence, time};
use crate::number::is_missing;
use crate::text::quoted;

#[derive(Clone, Debug, Default)]
pub struct Mapping {
    pub fields: Vec<Field>,
    pub meter: Meter,
    pub time_field: Option<String>,
    /// Where devices say that they are online or offline.
    pub status_topic: Option<String>,
    /// The devices send a value only when it changes.
    pub on_change: bool,
}

#[derive(Clone, Debug, Default)]
pub enum Meter {
    #[default]
    Topic,
    /// From 1.
    Level(usize),
    Field(String),
}

impl Mapping {
    pub fn check(&self) -> Result<(), String> {
        self.fields.iter().try_for_each(Field::check)
    }

    /// `complain` hears of each field that is no number. The others are still read.
    pub fn read(
        &self,
        topic: &str,
        payload: &[u8],
        mut complain: impl FnMut(String),
    ) -> Result<News, String> {
        if self.status_topic.as_ref().is_some_and(|filter| matches(filter, topic)) {
            return presence(&self.meter(topic, &json(payload)?)?, payload);
        }
        let is_here = |field: &&Field| field.topic.as_ref().is_none_or(|filter| matches(filter, topic));
        if !self.fields.iter().any(|field| is_here(&field)) {
            return Ok(News::Nothing);
        }
        let (json, mut point) = (json(payload)?, Point::default());
        for field in self.fields.iter().filter(is_here) {
            let found = field.field.as_ref().map_or(&json, |path| at(&json, path));
            match number(found) {
                Some(number) => point.values.push(field.value(number)),
                None if is_absent(found) => {}
                None => complain(format!("{}: {} is not a number", &*field.channel, shown(found))),
            }
        }
        if point.values.is_empty() {
            return Ok(News::Nothing);
        }
        point.meter = self.meter(topic, &json)?;
        if let Some(path) = self.time_field.as_ref().filter(|_| !json.is_number()) {
            let found = at(&json, path);
            point.time = time(found);
            if point.time.is_none() {
                complain(format!("{path}: {} is not a time; using the time of arrival", shown(found)));
            }
        }
        Ok(if self.on_change { point.on_change() } else { point }.into_news())
    }

    fn meter(&self, topic: &str, json: &Json) -> Result<String, String> {
        match &self.meter {
            Meter::Topic => Ok(topic.into()),
            Meter::Level(level) => (topic.split('/').nth(level.wrapping_sub(1)).map(String::from))
                .ok_or_else(|| format!("the topic has no level {level} to name the meter")),
            Meter::Field(path) => match at(json, path) {
                Json::String(name) => Ok(name.clone()),
                Json::Number(number) => Ok(number.to_string()),
                _ => Err(format!("the message has no {path} to name the meter")),
            },
        }
    }
}

fn is_absent(json: &Json) -> bool {
    json.is_null() || json.as_str().is_some_and(|text| is_missing(text.as_bytes()))
}

fn shown(json: &Json) -> String {
    quoted(json.as_str().map_or_else(|| json.to_string(), String::from).as_bytes())
}

/// The first numbers in a message, each with the `field` that would read it.
pub fn numbers(payload: &[u8]) -> Vec<(String, f64)> {
    fn gather(path: String, json: &Json, found: &mut Vec<(String, f64)>) {
        let under = |key: &str| if path.is_empty() { key.into() } else { format!("{path}.{key}") };
        match json {
            _ if found.len() >= 12 || path.contains(char::is_control) => {}
            Json::Object(fields) => fields.iter().for_each(|(key, json)| gather(under(key), json, found)),
            Json::Array(items) => {
                items.iter().zip(0_u32..).for_each(|(json, at)| gather(under(&at.to_string()), json, found))
            }
            _ => found.extend(json.as_f64().map(|number| (path, number))),
        }
    }
    let mut found = Vec::new();
    gather(String::new(), &json(payload).unwrap_or_default(), &mut found);
    found
}

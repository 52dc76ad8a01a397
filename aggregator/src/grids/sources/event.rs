//! What a message says.

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value as Json};
use wattmesh_protocol::{Instant, Millis, TIME_RANGE};
use wattmesh_topology::attribute::IN_SERVICE;
use wattmesh_topology::{Edit, Value};

use super::Message;

const MAX_BYTES: usize = 1 << 20;
/// In seconds this is the year 5138, and in milliseconds 1973.
const LEAST_MILLIS: f64 = 1e11;

/// Its other fields are the sender's own affair.
#[derive(Default, Deserialize)]
struct Switching {
    id: Option<Json>,
    closed: Option<bool>,
    state: Option<String>,
    in_service: Option<bool>,
}

pub fn parse(Message { subject, time, payload, .. }: &Message) -> Result<(Millis, Edit)> {
    ensure!(payload.len() <= MAX_BYTES, "it has {} bytes, and the limit is {MAX_BYTES}", payload.len());
    let text = str::from_utf8(payload).context("it is not UTF-8")?.trim_start_matches('\u{feff}').trim();
    let mut fields = match text.starts_with('{') {
        true => serde_json::from_str(text).context("it is not valid JSON")?,
        false => Map::from_iter([("state".into(), text.trim_matches('"').into())]),
    };
    let told = fields.remove("time").or_else(|| fields.remove("timestamp")).filter(|time| !time.is_null());
    let time = told
        .map(instant)
        .transpose()?
        .or(*time)
        .context("it is retained and has no `time`, so its age is unknown")?;
    ensure!(TIME_RANGE.contains(&time), "its time is not in the years 1900 to 2999");
    if ["put", "delete", "attach"].iter().any(|key| fields.contains_key(*key)) {
        return Ok((time, serde_json::from_value(fields.into())?));
    }

    let Switching { id, closed, state, in_service } = serde_json::from_value(fields.into())?;
    let id = match id {
        Some(Json::String(id)) => id,
        Some(Json::Number(id)) => id.to_string(),
        Some(_) => bail!("its `id` is not a text"),
        None => subject.clone().context("it has no `id`")?,
    };
    let closed = match (closed, state.map(|state| state.to_lowercase()).as_deref()) {
        (Some(true) | None, Some("closed" | "close")) => Some(true),
        (Some(false) | None, Some("open" | "opened")) => Some(false),
        (closed, None) => closed,
        (None, Some(state)) => bail!("its state is {state:?}, and not open or closed"),
        (Some(closed), Some(state)) => bail!("its state is {state:?}, but `closed` is {closed}"),
    };
    ensure!(
        closed.or(in_service).is_some(),
        "it has none of `closed`, `state`, `in_service`, `put`, `delete` and `attach`"
    );
    let edit = closed.into_iter().fold(Edit::default(), |edit, closed| edit.switch(&id, closed));
    Ok((
        time,
        in_service.into_iter().fold(edit, |edit, is_on| edit.set(&id, IN_SERVICE, Some(Value::Flag(is_on)))),
    ))
}

fn instant(time: Json) -> Result<Millis> {
    if let Some(number) = time.as_f64() {
        return Ok(if number < LEAST_MILLIS { number * 1e3 } else { number }.round() as Millis);
    }
    let instant = time.as_str().unwrap_or_default().parse::<Instant>();
    Ok(Timestamp::from(instant.map_err(|cause| anyhow!("its time is {time}; {cause}"))?).as_millisecond())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(payload: impl Into<Vec<u8>>) -> Result<(Millis, Edit), String> {
        let (subject, payload) = (Some("s1".into()), payload.into().into());
        parse(&Message { place: String::new(), subject, time: Some(7), payload })
            .map_err(|error| format!("{error:#}"))
    }

    const GOOD: [(&str, Millis, &str, bool); 5] = [
        ("OPEN\n", 7, "s1", false),
        (r#"{"state": "closed", "operator": "ann", "time": null}"#, 7, "s1", true),
        (r#"{"id": 4, "closed": false, "timestamp": 1800000000.5}"#, 1_800_000_000_500, "4", false),
        (r#"{"id": "a", "closed": true, "time": 1800000000500}"#, 1_800_000_000_500, "a", true),
        (r#"{"put": {"a": {"closed": true}}, "time": "1970-01-01T01:00:01+01:00"}"#, 1000, "a", true),
    ];

    #[test]
    fn each_form_gives_its_edit_or_says_what_is_wrong() {
        for (payload, time, id, is_closed) in GOOD {
            assert_eq!(read(payload), Ok((time, Edit::default().switch(id, is_closed))), "{payload}");
        }
        for (payload, cause) in [
            ("1", "not open or closed"),
            (r#"{"closd": true}"#, "it has none of"),
            (r#"{"closed": true, "state": "open"}"#, "but `closed` is true"),
            (r#"{"closed": true, "time": "noon"}"#, "its time is \"noon\""),
            (r#"{"closed": true, "time": 1e300}"#, "1900 to 2999"),
            (r#"{"delete": ["a"], "atach": {}}"#, "unknown field `atach`"),
        ] {
            assert!(
                read(payload).is_err_and(|error| error.contains(cause)),
                "{payload}: {:?}",
                read(payload)
            );
        }
    }

    #[test]
    fn a_mangled_message_gives_an_error_or_a_time_in_range() {
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut payload = GOOD[random.usize(..GOOD.len())].0.as_bytes().to_vec();
            let at = random.usize(..payload.len());
            payload.splice(at..at + random.usize(..2), random.choice(*b"{}\":,-e9\xff"));
            assert!(read(payload).ok().is_none_or(|(time, _)| TIME_RANGE.contains(&time)), "seed {seed}");
        }
    }
}

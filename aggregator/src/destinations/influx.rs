//! `influx`: line protocol over HTTP, to the write endpoint of version 2 or of version 1.

use std::io::Write;
use std::ops::RangeInclusive;

use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use wattmesh_formats::output::number;
use wattmesh_protocol::{Millis, Reading, Series};

use super::http::{Auth, Endpoint, Url};
use super::{Failure, Load, Shortfall, Sink, Site};

/// What InfluxDB's 64 bits of nanoseconds can hold.
const TIMES: RangeInclusive<Millis> = i64::MIN / 1_000_000..=i64::MAX / 1_000_000;
const IN_A_TAG: &[char] = &[',', '=', ' '];
const IN_A_MEASUREMENT: &[char] = &[',', ' '];
/// Names that a label cannot take.
const TAKEN: [&str; 7] = ["meter", "channel", "unit", "time", "value", "flags", "weight"];

#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub url: Url,
    org: Option<String>,
    bucket: Option<String>,
    database: Option<String>,
    #[serde(default = "default_measurement")]
    measurement: String,
    #[serde(default)]
    auth: Auth,
}

fn default_measurement() -> String {
    "wattmesh".into()
}

pub struct Writer {
    endpoint: Endpoint,
    /// Escaped.
    measurement: String,
}

impl Settings {
    pub fn check(&self) -> Result<()> {
        self.write_url().and(self.measurement()).and(self.auth.check())
    }

    fn write_url(&self) -> Result<Url> {
        let (endpoint, place) = match (&self.bucket, &self.org, &self.database) {
            (Some(bucket), org, None) => ("/api/v2/write", [("bucket", Some(bucket)), ("org", org.as_ref())]),
            (None, None, Some(database)) => ("/write", [("db", Some(database)), ("org", None)]),
            _ => bail!("it needs either `bucket` and `org` (version 2), or `database` (version 1)"),
        };
        self.url.join(endpoint, &(serde_urlencoded::to_string(place)? + "&precision=ms"))
    }

    fn measurement(&self) -> Result<String> {
        let name = &self.measurement;
        let escaped = escape(name, IN_A_MEASUREMENT).unwrap_or_default();
        ensure!(
            !escaped.is_empty() && !name.starts_with(['#', '_']) && !name.contains(char::is_control),
            "`measurement` is one line that neither starts with `#` or `_` nor ends in a backslash"
        );
        Ok(escaped)
    }

    pub fn open(&self, site: &Site) -> Result<Writer> {
        let endpoint = Endpoint::new(self.write_url()?, &self.auth, "Token", site)?;
        Ok(Writer { endpoint, measurement: self.measurement()? })
    }
}

/// `None` for a backslash that would be taken for an escape: servers do not agree on how to write one.
fn escape(text: &str, special: &[char]) -> Option<String> {
    if text.split('\\').skip(1).any(|rest| rest.is_empty() || rest.starts_with(IN_A_TAG)) {
        return None;
    }
    Some(text.chars().flat_map(|c| special.contains(&c).then_some('\\').into_iter().chain([c])).collect())
}

/// The measurement and the tags. A label that cannot be a tag is left out.
fn series_key(measurement: &str, series: &Series) -> Option<String> {
    let tag = |key: &str, value: &str| match value {
        "" => Some(String::new()),
        _ => Some(format!(",{}={}", escape(key, IN_A_TAG)?, escape(value, IN_A_TAG)?)),
    };
    let labels = series.labels.iter().filter(|(key, _)| !key.starts_with('_') && !TAKEN.contains(&&**key));
    let labels: String = labels.filter_map(|(key, value)| tag(key, value)).collect();
    let [channel, meter, unit] =
        [tag("channel", &series.channel)?, tag("meter", &series.meter)?, tag("unit", &series.unit)?];
    Some([measurement, &channel, &meter, &unit, &labels].concat())
}

/// The lines, and how many readings have none.
fn lines(measurement: &str, Load { catalog, readings, .. }: Load<'_>) -> (Vec<u8>, usize) {
    let (mut text, mut unfit) = (Vec::new(), 0);
    for run in readings.chunk_by(|one, next| one.0 == next.0) {
        let key = series_key(measurement, &catalog[run[0].0]);
        for &(_, Reading { time, value, flags, weight }) in run {
            let is_fit = value.is_finite() && weight.is_finite() && TIMES.contains(&time);
            let Some(key) = key.as_ref().filter(|_| is_fit) else {
                unfit += 1;
                continue;
            };
            // Writing to memory cannot fail.
            let _ = write!(text, "{key} value=");
            number(&mut text, value);
            text.extend_from_slice(b",weight=");
            number(&mut text, weight);
            if !flags.is_empty() {
                let _ = write!(text, ",flags=\"{flags}\"");
            }
            let _ = writeln!(text, " {time}");
        }
    }
    (text, unfit)
}

/// How many points InfluxDB says that it left out of a write whose others it kept.
fn dropped_points(explanation: &str) -> Option<usize> {
    let (_, count) = explanation.split_once("partial write")?.1.rsplit_once("dropped=")?;
    count.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok().filter(|count| *count > 0)
}

impl Sink for Writer {
    fn capacity(&self) -> usize {
        5000
    }

    fn send(&mut self, load: Load<'_>) -> Result<Shortfall, Failure> {
        let (text, unfit) = lines(&self.measurement, load);
        let sent =
            if text.is_empty() { Ok(()) } else { self.endpoint.post("text/plain; charset=utf-8", &text) };
        if let Err(Failure::Never(cause)) = &sent
            && let Some(dropped) = dropped_points(cause)
        {
            let refused = Some((dropped.min(load.readings.len() - unfit), cause.clone()));
            return Ok(Shortfall { unfit, refused });
        }
        sent.map(|()| Shortfall { unfit, refused: None })
    }
}

#[cfg(test)]
mod tests {
    use wattmesh_protocol::{Catalog, Flags, SeriesKind};

    use super::*;

    #[test]
    fn only_a_partial_write_with_a_count_spares_the_search_for_what_was_refused() {
        let answers =
            ["partial write: points beyond retention policy dropped=12\"}", "partial write: dropped=0", "no"];
        assert_eq!(answers.map(dropped_points), [Some(12), None, None]);
    }

    #[test]
    fn names_are_escaped_and_what_has_no_line_is_counted() {
        let mut catalog = Catalog::default();
        let labels =
            [("block", "c 1"), ("meter", "other"), ("empty", "")].map(|(k, v)| (k.into(), v.into())).into();
        let awkward = Series { labels, ..Series::new(r"a b,c=d\e", "power", "", SeriesKind::Gauge) };
        let [awkward, unwritable] = [awkward, Series::new("a\\", "power", "kW", SeriesKind::Gauge)]
            .map(|series| catalog.intern(series).unwrap());
        let sound = Reading { time: 5, value: 2.0, flags: Flags::OUTLIER, weight: 1.5 };
        let readings = [
            (awkward, sound),
            (awkward, Reading { value: f64::INFINITY, ..sound }),
            (awkward, Reading { time: TIMES.end() + 1, ..sound }),
            (unwritable, sound),
        ];
        let (text, unfit) = lines("m", Load { catalog: &catalog, readings: &readings, alerts: &[] });
        let expected =
            r#"m,channel=power,meter=a\ b\,c\=d\e,block=c\ 1 value=2,weight=1.5,flags="outlier" 5"#;
        assert_eq!((String::from_utf8(text).unwrap().trim_end(), unfit), (expected, 3));
    }
}

//! Listens to all of a broker's topics for devices that a preset knows.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, anyhow, bail, ensure};
use wattmesh_analytics::wording::counted;
use wattmesh_formats::points::mapping::numbers;
use wattmesh_formats::points::matches;
use wattmesh_formats::points::presets::Preset;
use wattmesh_node::mqtt::{BrokerUrl, Heard, Listener, Mqtt, Publish};
use wattmesh_protocol::{Catalog, Series};

use super::{Found, Probe, quoted, value_line};

const MAX_SERIES: usize = 2000;
const MAX_OTHERS: usize = 10;

#[derive(Default)]
struct Survey {
    /// The filters that each preset's devices need.
    topics: BTreeMap<Preset, BTreeSet<String>>,
    catalog: Catalog,
    /// By series: the last value, and whether it was retained.
    values: BTreeMap<usize, (f64, bool)>,
    /// Topics that no preset knows, with their numbers.
    others: BTreeMap<String, Vec<(String, f64)>>,
}

pub async fn probe(probe: &Probe, url: &str) -> Result<Found> {
    let url: BrokerUrl = url.parse().map_err(|cause: &str| anyhow!(cause))?;
    let (mut listener, mut survey) =
        (Listener::new(&Mqtt::at(url.clone()), &["#".into()], None)?, Survey::default());
    survey.catalog.set_limit(MAX_SERIES);
    let (end, mut is_listening) = (tokio::time::Instant::now() + probe.wait(), false);
    while let Ok(heard) = tokio::time::timeout_at(end, listener.next()).await {
        match heard {
            Heard::Subscribed => {
                eprintln!("Listening to {url} for {}.", probe.wait);
                is_listening = true;
            }
            Heard::Message(message) if !matches("wattmesh/#", &message.topic) => survey.take(&message),
            Heard::Lost(cause) => bail!("{url}: {cause}"),
            _ => {}
        }
        // A timeout never fires while messages keep coming.
        if tokio::time::Instant::now() >= end {
            break;
        }
    }
    ensure!(is_listening, "{url} did not answer");
    ensure!(
        !survey.topics.is_empty() || !survey.others.is_empty(),
        "{url} carried no numbers in {}; Tasmota reports every 5 minutes, so try --wait 5m",
        probe.wait
    );
    Ok(survey.conclude(&url))
}

impl Survey {
    fn take(&mut self, Publish { topic, payload, retain, .. }: &Publish) {
        let Some((preset, point)) = Preset::recognise(topic, payload) else {
            let is_known =
                Preset::ALL.iter().flat_map(|preset| preset.topics()).any(|filter| matches(filter, topic));
            if !is_known
                && !topic.ends_with("/config")
                && !topic.contains(char::is_control)
                && self.others.len() < MAX_OTHERS
            {
                let numbers = numbers(payload);
                self.others.extend((!numbers.is_empty()).then(|| (topic.clone(), numbers)));
            }
            return;
        };
        for value in &point.values {
            if let Ok(series) = self.catalog.intern(point.series(value)) {
                self.values.insert(series.index(), (value.value, *retain));
                self.topics.entry(preset).or_default().extend(preset.topics_around(topic));
            }
        }
    }

    fn conclude(mut self, url: &BrokerUrl) -> Found {
        let mut broker = format!("[[source]]\nkind = \"mqtt\"\nurl = {}\n", quoted(&url.to_string()));
        broker.extend(url.username.iter().map(|name| format!("username = {}\n", quoted(name))));
        broker.extend(url.password.iter().map(|_| "password_file = \"mqtt.password\"\n"));
        let list = |topics: Vec<&str>| topics.into_iter().map(quoted).collect::<Vec<_>>().join(", ");
        let mut tables = Vec::new();
        for (preset, topics) in &self.topics {
            let mut table = format!("{broker}preset = {}\n", quoted(preset.name()));
            if topics.iter().any(|topic| !preset.topics().contains(&&**topic)) {
                table += &format!("topics = [{}]\n", list(topics.iter().map(String::as_str).collect()));
            }
            tables.push(table);
        }
        let series = self.catalog.as_mut_slice();
        let line = |(&index, &(value, is_retained)): (&usize, &(f64, bool))| {
            let Series { meter, channel, unit, .. } = &series[index];
            value_line(meter, channel, value, unit) + if is_retained { " (retained)" } else { "" }
        };
        let mut values: Vec<_> = self.values.iter().map(line).collect();
        values.sort();
        let meters = series.iter().map(|series| &series.meter).collect::<BTreeSet<_>>().len();
        for (topic, numbers) in &self.others {
            let shown = numbers.iter().map(|(field, number)| format!("{field} {number}"));
            values.push(format!(
                "no preset for {topic}: {}",
                shown.collect::<Vec<_>>().join(", ").trim_start()
            ));
        }
        let presets: Vec<_> = self.topics.keys().map(|preset| preset.name()).collect();
        let mut what = format!("{} ({}) on {url}", counted(meters as u64, "device"), presets.join(", "));
        if let Some((topic, numbers)) = self.others.first_key_value().filter(|_| tables.is_empty()) {
            let field = |(field, _): &(String, f64)| match &**field {
                "" => "  { channel = \"value\" },\n".into(),
                _ => format!(
                    "  {{ field = {}, channel = {} }},\n",
                    quoted(field),
                    quoted(&field.replace('.', "_").to_lowercase())
                ),
            };
            let fields: String = numbers.iter().map(field).collect();
            tables.push(format!(
                "{broker}topics = [{}]\n# Give each its `unit`.\nfields = [\n{fields}]\n",
                quoted(topic)
            ));
            what = format!("numbers on {url}, but no device that a preset knows");
        }
        Found { what, values, toml: tables.join("\n") }
    }
}

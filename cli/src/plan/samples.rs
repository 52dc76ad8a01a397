//! `wattmesh plan windows`, `sample` and `estimate`.

use anyhow::Result;
use wattmesh_aggregator::api::samples::{
    Edge, Estimates, EstimatesFilter, ReadingJson, Window, WindowSample,
};
use wattmesh_analytics::estimate::{Estimate, Figure};

use super::OfWindow;
use crate::client::Client;
use crate::table::{Format, print, table};

pub fn windows(client: &Client, name: &str, format: Format) -> Result<()> {
    let windows: Vec<Window> = client.fetch(&format!("plans/{name}/samples"), &())?;
    let row = |Window { start, end, seen, sampled }: &Window| {
        [start.to_string(), end.to_string(), seen.to_string(), sampled.to_string()]
    };
    print(format, &windows, || table(["START", "END", "SEEN", "SAMPLED"], windows.iter().map(row)))
}

pub fn sample(client: &Client, OfWindow { name, window, format }: OfWindow) -> Result<()> {
    let window: String = window.bytes().map(|byte| format!("%{byte:02X}")).collect();
    let sample: WindowSample = client.fetch(&format!("plans/{name}/samples/{window}"), &())?;
    let row = |ReadingJson { meter, channel, time, value, unit, flags, weight }: &ReadingJson<'_>| {
        let value = value.map_or(String::new(), |value| value.to_string());
        [
            meter.to_string(),
            channel.to_string(),
            time.to_string(),
            value,
            unit.to_string(),
            flags.clone(),
            round(*weight),
        ]
    };
    print(format, &sample, || {
        let header = ["METER", "CHANNEL", "TIME", "VALUE", "UNIT", "FLAGS", "WEIGHT"];
        format!("{}\n\n{}", describe(&sample.window), table(header, sample.readings.iter().map(row)))
    })
}

pub fn estimate(client: &Client, name: &str, filter: &EstimatesFilter, format: Format) -> Result<()> {
    let found: Estimates = client.fetch(&format!("plans/{name}/estimates"), filter)?;
    print(format, &found, || {
        let interval = format!("{}% INTERVAL", round(found.confidence * 100.0));
        let header = ["CHANNEL", "UNIT", "SAMPLED", "FIGURE", "ESTIMATE", &interval];
        let mut parts =
            vec![describe(&found.window) + "\n", table(header, found.estimates.iter().flat_map(rows))];
        if found.estimates.iter().any(|estimate| estimate.is_weighted) {
            parts.push("An earlier sampler weighted these readings, so there are no intervals.\n".into());
        } else if found.estimates.iter().any(|estimate| estimate.is_thinned) {
            parts.push("Agents left out some readings; the figures are of those that they sent.\n".into());
        }
        parts.join("\n")
    })
}

fn describe(Window { start, end, seen, sampled }: &Window) -> String {
    let numbered = if matches!(start, Edge::Reading(_)) { "number " } else { "" };
    format!("{sampled} of the {seen} readings from {numbered}{start} up to {end}.")
}

fn rows(estimate: &Estimate) -> impl Iterator<Item = [String; 6]> {
    let Estimate { channel, unit, sampled, mean, quantiles, .. } = estimate;
    let quantiles = quantiles.iter().map(|one| (format!("quantile {}", one.share), one.figure));
    mean.map(|mean| ("mean".into(), mean)).into_iter().chain(quantiles).map(
        move |(name, Figure { value, interval })| {
            let interval =
                interval.map_or("none".into(), |(low, high)| format!("{} to {}", round(low), round(high)));
            [channel.to_string(), unit.to_string(), sampled.to_string(), name, round(value), interval]
        },
    )
}

/// To six figures.
fn round(value: f64) -> String {
    format!("{value:.5e}").parse().unwrap_or(value).to_string()
}

//! Runs each sampler over the excerpt, from the very text that the plan will have, and ranks them.

use std::path::Path;

use anyhow::Result;
use wattmesh_analytics::fidelity::{Loss, Original, aliases};
use wattmesh_analytics::{Pipeline, PlanFile, Report, Supply, Tier};
use wattmesh_protocol::{Columns, Reading};

use super::excerpt::{Excerpt, sort_into};

pub const SEEDS: u64 = 5;
/// Readings that a window keeps of each series. More would hold them back for longer.
const SIZE: usize = 10;

pub struct Sampler {
    pub kind: &'static str,
    /// Lines of TOML.
    pub settings: String,
    pub about: &'static str,
}

pub struct Entry {
    pub sampler: Sampler,
    pub kept: f64,
    pub loss: Loss,
    /// 1 is the average of all, and less is better.
    pub score: f64,
}

pub struct Outcome {
    /// The best first. Empty if no series could be judged.
    pub ranking: Vec<Entry>,
    pub judged: usize,
    /// Series that repeat in step with systematic sampling.
    pub aliased: usize,
}

impl Sampler {
    /// It holds any rate, and no period can fool it.
    pub fn safe(rate: f64) -> Sampler {
        let about = "One reading at random from each short stretch of a series.";
        Sampler { kind: "ksample", settings: format!("rate = {rate}"), about }
    }

    pub fn stage(&self) -> String {
        format!("[[stage]]\nkind = \"{}\"\n{}", self.kind, self.settings)
    }
}

/// The step of a systematic sample, if the rate is one in a whole number.
fn step(rate: f64) -> Option<usize> {
    Some((1.0 / rate).round() as usize).filter(|&every| every > 1 && (every as f64 * rate - 1.0).abs() < 0.02)
}

/// `cluster` is not among them: it drops whole meters, so it keeps no shape.
fn samplers(rate: f64, series: usize) -> Vec<Sampler> {
    let sampler = |kind, settings, about| Sampler { kind, settings, about };
    let window = |size: usize| format!("size = {size}\nwindow = {}", (size as f64 / rate).round());
    let mut samplers = vec![
        Sampler::safe(rate),
        sampler("uc_ksample", format!("rate = {rate}"), "Like ksample, but neighbours can both be kept."),
        sampler("reservoir", window(SIZE), "A uniform sample of each window of a series."),
        sampler("priority", window(SIZE), "A sample of each window that favours values which come back."),
        sampler(
            "hash",
            format!("rate = {rate}\nby = \"reading\""),
            "Each reading is kept or not by its hash.",
        ),
    ];
    let evenly = "Evenly spaced readings. Choose again if the readings gain a period in step with them.";
    samplers.extend(step(rate).map(|every| sampler("systematic", format!("every = {every}"), evenly)));
    if series > 1 {
        let fleet = window((SIZE * series).min(1_000_000));
        samplers.extend([
            sampler(
                "stratified",
                format!("{fleet}\nby = \"series\""),
                "Each series has its part of a window.",
            ),
            sampler("bernoulli", fleet, "One uniform sample of all series in each window."),
        ]);
    }
    samplers
}

pub fn hold(excerpt: &Excerpt, rate: f64, seed: u32) -> Result<Outcome> {
    let series = excerpt.readings.iter().zip(&excerpt.is_counter);
    let originals: Vec<_> =
        series.map(|(readings, &is_counter)| Original::new(readings, is_counter, rate)).collect();
    let judged = originals.iter().flatten().count();
    let is_aliased = |values: &[f64]| step(rate).is_some_and(|every| aliases(values, every));
    let aliased = excerpt.levels().filter(|(_, values)| is_aliased(values)).count();

    let mut ranking = Vec::new();
    for sampler in samplers(rate, originals.len()).into_iter().filter(|_| judged > 0) {
        let (mut losses, mut kept) = (Vec::new(), 0);
        for seed in (u64::from(seed)..).take(SEEDS as usize) {
            for (original, sample) in originals.iter().zip(draw(&sampler, seed, excerpt)?) {
                losses.extend(original.as_ref().map(|original| original.loss(&sample)));
                kept += sample.len();
            }
        }
        let offered = SEEDS as f64 * excerpt.readings.iter().map(Vec::len).sum::<usize>() as f64;
        ranking.push(Entry {
            sampler,
            kept: kept as f64 / offered,
            loss: Loss::average(&losses),
            score: 0.0,
        });
    }
    let usual = Loss::average(&ranking.iter().map(|entry| entry.loss).collect::<Vec<_>>());
    ranking.iter_mut().for_each(|entry| entry.score = entry.loss.relative_to(usual));
    // A few seeds may miss the starts at which it goes wrong.
    let is_unsafe = |entry: &Entry| aliased > 0 && entry.sampler.kind == "systematic";
    ranking.sort_by(|a, b| is_unsafe(a).cmp(&is_unsafe(b)).then(a.score.total_cmp(&b.score)));
    Ok(Outcome { ranking, judged, aliased })
}

/// By series.
fn draw(sampler: &Sampler, seed: u64, excerpt: &Excerpt) -> Result<Vec<Vec<Reading>>> {
    let file: PlanFile = wattmesh_node::config::parse(&sampler.stage(), Path::new(""))?;
    let mut pipeline = Pipeline::new(PlanFile { seed, ..file }.plan(Tier::Stored));
    let (mut catalog, mut columns) = (excerpt.catalog.clone(), Columns::default());
    let mut sample = vec![Vec::new(); catalog.len()];
    for chunk in &excerpt.chunks {
        columns.clone_from(chunk);
        pipeline.transform(&mut catalog, Supply::Recorded, &mut columns, &mut Report::default());
        sort_into(&mut sample, &columns);
    }
    pipeline.flush(&mut catalog, &mut columns, &mut Report::default());
    sort_into(&mut sample, &columns);
    Ok(sample)
}

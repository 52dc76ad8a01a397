//! The ranking and the plan, as text.

use std::io::{Result, Write};
use std::sync::Arc;

use wattmesh_analytics::Noise;
use wattmesh_analytics::wording::counted;

use super::contest::{Entry, Outcome, SEEDS, Sampler};
use super::excerpt::Excerpt;
use crate::table::table;

pub fn ranking(out: &mut impl Write, excerpt: &Excerpt, outcome: &Outcome) -> Result<()> {
    let (Excerpt { files_given, files_read, files_cut, .. }, series) = (excerpt, excerpt.readings.len());
    let readings = counted(excerpt.readings.iter().map(|readings| readings.len() as u64).sum(), "reading");
    write!(
        out,
        "\nLooked at {readings} of {series} series, in {files_read} of {}",
        counted(*files_given as u64, "file")
    )?;
    if *files_cut > 0 {
        write!(out, "; of {} only the start", counted(*files_cut as u64, "file"))?;
    }
    writeln!(out, ".")?;
    if let unjudged @ 1.. = series - outcome.judged {
        writeln!(out, "{unjudged} series could not be judged: constant, or too short for this rate.")?;
    }
    if outcome.ranking.is_empty() {
        return writeln!(
            out,
            "With nothing to rank the samplers by, the plan has one that suits any data.\n"
        );
    }
    let rows = outcome.ranking.iter().zip(1..).map(|(Entry { sampler, kept, loss, score }, rank)| {
        [
            format!("{rank}"),
            sampler.kind.into(),
            format!("{:.1}%", 100.0 * kept),
            format!("{:.4}", loss.mean),
            format!("{:.5}", loss.divergence),
            format!("{:.3}", loss.shape),
            format!("{score:.2}"),
        ]
    });
    write!(out, "\n{}", table(["", "SAMPLER", "KEPT", "MEAN ERROR", "DIVERGENCE", "SHAPE", "SCORE"], rows))?;
    writeln!(
        out,
        "\nLess is better. Each is an average of {SEEDS} seeds; mean error and shape are in standard deviations."
    )?;
    if let aliased @ 1.. = outcome.aliased {
        writeln!(
            out,
            "systematic comes last: in {aliased} series a period aliases with its step, and would bias it."
        )?;
    }
    writeln!(out)
}

pub fn plan(
    out: &mut impl Write,
    outcome: &Outcome,
    fits: &[(Arc<str>, Noise)],
    rate: f64,
    seed: u32,
) -> Result<()> {
    writeln!(out, "# Made by `wattmesh plan suggest --rate {rate}`.\nname = \"suggested\"\nseed = {seed}")?;
    for (channel, Noise { q, r }) in fits {
        let channel = toml::Value::from(&**channel);
        let stage = format!(
            "[[stage]]\nkind = \"kalman\"\nchannel = {channel}\nnoise = \"fixed\"\nq = {q:.3e}\nr = {r:.3e}"
        );
        if r > q {
            writeln!(
                out,
                "\n# Adds a smoothed channel, which is sampled too. Remove it to keep only what was measured."
            )?;
            writeln!(out, "{stage}")?;
        } else {
            writeln!(
                out,
                "\n# This channel's own changes outweigh its noise, so smoothing would do little."
            )?;
            writeln!(out, "# {}", stage.replace('\n', "\n# "))?;
        }
    }
    let safe = Sampler::safe(rate);
    let best = outcome.ranking.first().map_or(&safe, |entry| &entry.sampler);
    writeln!(out, "\n# {}\n{}", best.about, best.stage())?;
    writeln!(
        out,
        "\n# Where `wattmesh plan create` has an aggregator write the result. Nothing else acts on it."
    )?;
    writeln!(out, "[[destination]]\nkind = \"file\"\npath = \"suggested.csv\"")
}

//! `wattmesh plan suggest`: takes an `excerpt` of the files, holds a `contest` of samplers on it, fits the
//! Kalman `noise`, and puts the outcome into `words`.

mod contest;
mod excerpt;
mod noise;
mod words;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;

use self::excerpt::Excerpt;
use crate::detect::sources;
use crate::hints::HintFlags;

#[derive(clap::Args)]
pub struct Suggest {
    /// CSV or JSON lines, or folders of them; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The share of readings to keep
    #[arg(long, default_value_t = 0.1, value_parser = share)]
    rate: f64,
    /// What the samplers draw from
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u32,
    #[command(flatten)]
    hints: HintFlags,
}

fn share(text: &str) -> Result<f64, &'static str> {
    let share = text.parse().ok().filter(|share| (1e-6..1.0).contains(share));
    share.ok_or("expected a share above 0 and below 1, such as 0.1")
}

impl Suggest {
    pub fn run(self) -> Result<()> {
        let excerpt = Excerpt::read(&sources::name(sources::find(&self.files)?, &self.hints.parse()?)?)?;
        let (outcome, fits) = (contest::hold(&excerpt, self.rate, self.seed)?, noise::fit(&excerpt));
        words::ranking(&mut io::stderr(), &excerpt, &outcome)?;
        let mut out = io::stdout().lock();
        words::plan(&mut out, &outcome, &fits, self.rate, self.seed)?;
        Ok(out.flush()?)
    }
}

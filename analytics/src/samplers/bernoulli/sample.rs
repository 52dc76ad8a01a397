//! What `bernoulli` drew from a window that has ended.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Millis, Reading, Series, SeriesId, sort};

use super::Bernoulli;
use super::pool::Pool;
use crate::samplers::settings::Window;

/// A uniform sample of the readings that reached the stage in one window.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub span: Span,
    /// The most entries that it may have.
    pub size: usize,
    pub seen: u64,
    /// Whether an earlier sampler had weighted any that were seen, drawn or not.
    pub is_weighted: bool,
    /// In order of ticket.
    pub entries: Vec<Drawn>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Span {
    Time(Range<Millis>),
    /// Counted from when the stage was last changed.
    Readings(Range<u64>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Drawn {
    pub ticket: u64,
    /// It is `thinned` only if it came to the plan that way.
    pub series: Series,
    /// With the weight that it came with.
    pub reading: Reading,
}

impl Sample {
    /// How many of the readings that were seen each entry stands for.
    pub fn factor(&self) -> f64 {
        self.seen as f64 / self.entries.len() as f64
    }

    pub fn is_whole(&self) -> bool {
        self.entries.len() as u64 == self.seen
    }

    /// With the weights that the stage gives them.
    pub fn readings(&self) -> impl Iterator<Item = (&Series, Reading)> {
        self.entries.iter().map(|drawn| (&drawn.series, drawn.reading.times(self.factor())))
    }

    /// One uniform sample of both, where `later` is of readings that reopened this window in time under the same
    /// plan. `None` for another window, or a sample that has a reading of this one.
    pub fn merged(&self, later: &Sample) -> Option<Sample> {
        let mut entries = [&self.entries[..], &later.entries].concat();
        entries.sort_by_key(|drawn| drawn.ticket);
        let overlaps = entries.windows(2).any(|pair| pair[0].ticket == pair[1].ticket);
        if overlaps || self.span != later.span || matches!(self.span, Span::Readings(_)) {
            return None;
        }
        entries.truncate(self.size.min(later.size));
        Some(Sample {
            span: self.span.clone(),
            size: self.size.min(later.size),
            seen: self.seen + later.seen,
            is_weighted: self.is_weighted || later.is_weighted,
            entries,
        })
    }
}

impl Bernoulli {
    pub(crate) fn sample(&self, window: i64, mut pool: Pool, name: impl Fn(SeriesId) -> Series) -> Sample {
        let span = match self.window {
            Window::Time(length) => Span::Time(window * length..(window + 1) * length),
            Window::Readings(length) => {
                Span::Readings(window as u64 * length..window as u64 * length + pool.seen)
            }
        };
        pool.thin(self.size.get());
        sort::by_key(&mut pool.candidates, |(ticket, _)| *ticket);
        let entries = (pool.candidates.into_iter()).map(|(ticket, entry)| Drawn {
            ticket,
            series: name(entry.series),
            reading: entry.reading,
        });
        Sample {
            span,
            size: self.size.get(),
            seen: pool.seen,
            is_weighted: pool.is_weighted,
            entries: entries.collect(),
        }
    }
}

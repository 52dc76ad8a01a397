//! What comes of some readings, apart from their flags.

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Findings, Millis, SeriesId, sort};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    pub findings: Findings,
    /// Readings flagged as outliers; `findings` has only as many as the rate allows.
    pub outliers: u64,
    /// Readings that `three_day` or `parx` let pass, having nothing to compare them with.
    pub unjudged: u64,
    /// Readings that filters and samplers have left out for good.
    pub left_out: u64,
    /// For the correlator.
    pub votes: Vec<(SeriesId, Vote)>,
    /// Set it to `Some` to learn what the detectors saw and expected.
    pub trace: Option<Trace>,
}

/// How one series stands, so that the correlator can tell how the fleet does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Vote {
    /// It has a known base load on the day that holds this time.
    Present(Millis),
    /// It has been below that base load within a day of the hour that holds this time.
    Low(Millis),
}

impl Vote {
    /// A meter's first vote counts, wherever the readings were cut and whichever series came first.
    pub fn sort(votes: &mut [(SeriesId, Vote)]) {
        sort::by_key(votes, |&(id, Vote::Present(time) | Vote::Low(time))| (time, id));
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trace {
    /// The values that were judged: a gauge's readings, or a counter's rate.
    pub samples: Vec<(SeriesId, Millis, f64)>,
    pub bands: Vec<Band>,
}

/// What a series usually does in the hour that starts at `time`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Band {
    pub series: SeriesId,
    pub time: Millis,
    pub low: f64,
    pub high: f64,
}

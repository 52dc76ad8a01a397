//! The stages that clean, filter and judge readings, and what turns their findings into alerts.
//!
//! A [`Pipeline`] runs a [`Plan`] over each series by itself: `cleaning` makes samples of the readings,
//! `detect` finds problems in them, and `stories` joins the detectors that see the same one. A
//! [`Correlator`] then looks across series. Last, the `chain` of `filters` and `samplers` decides what comes out.
//! Beside it, [`load`] sums a fleet's draw, [`estimate`] and [`fidelity`] judge samples, and [`Densifier`] makes test load.
//!
//! A stage is written once and runs unchanged in an agent, an aggregator and the command line.
//! Nothing here does I/O or reads a clock.
//! Flags, alerts and each series' own samples never depend on how the readings were cut into batches.
//!
//! It may depend on `protocol` alone.

mod analysis;
mod chain;
mod cleaning;
mod correlator;
mod densify;
mod detect;
pub mod estimate;
pub mod fidelity;
mod filters;
mod lane;
pub mod load;
mod pipeline;
mod plan;
mod report;
mod samplers;
mod stories;
pub mod units;
mod weather;
pub mod wording;

pub use analysis::{Analysis, Extent, Outcome};
pub use chain::{Counts, Supply};
pub use cleaning::{Integral, Odometer};
pub use correlator::Correlator;
pub use densify::{Densification, Densifier};
pub use filters::kalman::noise::{Noise, by_likelihood as fit_noise};
pub use pipeline::Pipeline;
pub use plan::{Plan, PlanFile, Selection, Source, Stages, Tier};
pub use report::{Band, Report, Trace, Vote};
pub use weather::Weather;

/// One uniform sample of a fleet whose readings lie at many sites. It begins with [`Pipeline::call`].
pub mod bernoulli {
    pub use crate::samplers::bernoulli::{
        Answer, Call, Drawn, MAX_REPLY_BYTES, Refusal, Reply, Sample, Share, Site, Span,
    };
}

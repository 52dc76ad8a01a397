//! What detectors hand to the correlator, which in a cluster is on another node.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wattmesh_analytics::{Correlator, Vote};
use wattmesh_protocol::{Findings, Millis, SeriesId};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Testimony {
    /// Meters that are new or back, each with its agent.
    pub enlisted: Vec<(Arc<str>, Arc<str>)>,
    pub retired: Vec<Arc<str>>,
    pub findings: Findings,
    /// A series' number only tells it from the others of its meter.
    pub(crate) votes: Vec<(Arc<str>, SeriesId, Vote)>,
    pub(crate) newest: Option<Millis>,
}

impl Testimony {
    /// Adds one about other meters, from the same spool record.
    pub fn join(&mut self, mut other: Testimony) {
        self.enlisted.append(&mut other.enlisted);
        self.retired.append(&mut other.retired);
        self.findings.append(other.findings);
        self.votes.append(&mut other.votes);
        self.newest = self.newest.max(other.newest);
    }

    /// What users should hear of it.
    pub fn judge(self, correlator: &mut Correlator) -> Findings {
        self.enlisted.iter().for_each(|(meter, agent)| correlator.enlist(meter, agent));
        correlator.count(self.votes.iter().map(|(meter, series, vote)| (&**meter, *series, *vote)));
        let alerts = correlator.correlate(self.findings.alerts, self.newest.unwrap_or(Millis::MIN));
        Findings { alerts, ..self.findings }
    }
}

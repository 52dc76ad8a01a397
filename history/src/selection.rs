//! What a scan asks for.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Millis, Series};

/// Which readings are wanted. The default is all.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Selection {
    pub meter: Option<String>,
    pub channel: Option<String>,
    /// The series must have all of these.
    pub labels: Vec<(String, String)>,
    pub times: Range<Millis>,
}

impl Default for Selection {
    fn default() -> Self {
        Selection { meter: None, channel: None, labels: Vec::new(), times: Millis::MIN..Millis::MAX }
    }
}

impl Selection {
    pub fn takes(&self, series: &Series) -> bool {
        let is = |wanted: &Option<String>, name: &str| wanted.as_deref().is_none_or(|wanted| wanted == name);
        is(&self.meter, &series.meter)
            && is(&self.channel, &series.channel)
            && self.labels.iter().all(|label| series.labels.contains(label))
    }
}

//! All that follows from the log. Applying the same records always gives the same state and findings.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wattmesh_protocol::delivery::{Admission, Ledger, Parcel};
use wattmesh_protocol::{Alert, AlertId, Catalog, Findings, Millis, Scope, Series};

use crate::clashes::Clashes;
use crate::episodes::Episodes;
use crate::names::Names;
use crate::record::Record;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct State {
    pub agents: BTreeMap<Arc<str>, Agent>,
    pub catalog: Catalog,
    pub episodes: Episodes,
    clashes: Clashes,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Agent {
    ledger: Ledger,
    pub readings: u64,
    pub last_batch: Millis,
}

impl State {
    pub fn admit(&self, agent: &str, parcel: &Parcel) -> Admission {
        self.agents.get(agent).map_or(&Ledger::default(), |agent| &agent.ledger).admit(parcel)
    }

    /// Takes the log's next record and its series, and returns what users should hear of.
    pub fn apply(&mut self, record: &Record, series: Vec<Series>, names: &Names) -> Findings {
        let (batch, mut news) = (&record.batch, Findings::default());
        let agent = self.agents.entry(record.agent.clone()).or_default();
        agent.ledger.record(batch.key, batch.id);
        agent.readings += u64::from(batch.readings);
        agent.last_batch = record.received;

        for mut series in series {
            let reported = series.meter.clone();
            record.rename(&mut series.meter);
            let owner = names.owner(&reported).unwrap_or(&record.agent);
            if let Some(alert) =
                self.clashes.note(&reported, &series.meter, &record.agent, owner, record.received)
            {
                self.episodes.adopt(alert, &mut news.alerts);
            }
            // Past the catalog's limit, readings are still stored.
            let _ = self.catalog.intern(series);
        }
        for alert in &batch.findings.alerts {
            self.episodes.adopt(renamed(alert.clone(), record), &mut news.alerts);
        }
        news.outliers.clone_from(&batch.findings.outliers);
        news.outliers.iter_mut().for_each(|outlier| record.rename(&mut outlier.meter));
        news
    }
}

/// An alert about a renamed meter needs an id of its own: the other meter may have the same problem.
fn renamed(mut alert: Alert, record: &Record) -> Alert {
    match &mut alert.scope {
        Scope::Many { meters, .. } => meters.iter_mut().for_each(|meter| record.rename(meter)),
        Scope::Meter(meter) => {
            let reported = meter.clone();
            record.rename(meter);
            if *meter != reported {
                alert.id = AlertId::of(&[meter, &alert.id.to_string()], alert.start);
                alert.message = alert.message.replacen(&*reported, meter, 1);
            }
        }
    }
    alert
}

//! One run of outliers, from its first reading to the first normal one.

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Alert, AlertKind, Millis, Scope, Series};

use super::{Band, Sigma};
use crate::wording::{quantity, shows};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Episode {
    alert: Alert,
    series: Series,
    /// The band from before the run. The live one soon widens to take the run in, which is no recovery.
    before: Band,
    side: i8,
    readings: u32,
}

impl Episode {
    pub fn open(series: &Series, before: Band, time: Millis, value: f64) -> Self {
        let side = before.side(value);
        let kind = if side > 0 { AlertKind::Spike } else { AlertKind::Dropout };
        let alert = Alert {
            unit: series.unit.clone(),
            expected: Some(before.mean),
            ..Alert::warning(kind, Scope::Meter(series.meter.clone()), &series.channel, time, String::new())
        };
        let mut episode = Episode { alert, series: series.clone(), before, side, readings: 1 };
        episode.reach(value);
        episode
    }

    pub fn alert(&self) -> &Alert {
        &self.alert
    }

    /// Takes the next reading, unless it is normal again or the run has become the whole window.
    pub fn goes_on(&mut self, settings: &Sigma, now: Band, time: Millis, value: f64) -> bool {
        let is_the_new_normal =
            self.readings >= settings.min_readings && time - self.alert.start >= settings.window.0;
        let goes_on =
            now.side(value) == self.side || (self.before.side(value) == self.side && !is_the_new_normal);
        if goes_on {
            self.readings = self.readings.saturating_add(1);
            if self.alert.value.is_some_and(|extreme| (value - extreme) * f64::from(self.side) > 0.0) {
                self.reach(value);
            }
        }
        goes_on
    }

    pub fn resolve(self, end: Millis) -> Alert {
        self.alert.resolved(end)
    }

    fn reach(&mut self, extreme: f64) {
        let usual = quantity(self.before.mean, &self.series.unit);
        self.alert.value = Some(extreme);
        self.alert.message = format!("{}; it averaged {usual} just before", shows(&self.series, extreme));
    }
}

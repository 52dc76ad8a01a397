//! Keeps what detectors find in back-filled history from those who are paged.

use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Alert, AlertId, SeriesId};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Past {
    /// Series that no agent has reported yet.
    pub unowned: HashSet<SeriesId>,
    /// Series whose latest reading is history.
    pub trained: HashSet<SeriesId>,
    /// Alerts that fire, and that nobody has heard of.
    hushed: HashSet<AlertId>,
}

impl Past {
    /// Removes the alerts that began in the past, until one gets worse in the present.
    pub fn hush(&mut self, alerts: &mut Vec<Alert>, is_past: impl Fn(&Alert) -> bool) {
        alerts.retain(|alert| {
            let is_hushed = if self.hushed.remove(&alert.id) {
                is_past(alert) || !alert.is_firing()
            } else {
                is_past(alert) && alert.revision == 1
            };
            self.hushed.extend((is_hushed && alert.is_firing()).then_some(alert.id));
            !is_hushed
        });
    }
}

#[cfg(test)]
mod tests {
    use wattmesh_protocol::{AlertKind, Scope};

    use super::*;

    fn spike(start: i64) -> Alert {
        Alert::warning(AlertKind::Spike, Scope::Meter("flat".into()), "power", start, String::new())
    }

    #[test]
    fn only_what_was_heard_of_or_gets_worse_in_the_present_passes() {
        let (mut past, worse) = (Past::default(), Alert { revision: 2, ..spike(2) });
        let mut history = vec![spike(0).resolved(1), spike(1), spike(2)];
        past.hush(&mut history, |_| true);
        assert_eq!(history, [spike(0).resolved(1)]);
        let mut present = vec![spike(1).resolved(5), worse.clone(), worse.clone().resolved(6)];
        past.hush(&mut present, |_| false);
        assert_eq!(present, [worse.clone(), worse.resolved(6)]);
    }
}

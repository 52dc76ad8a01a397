//! Hides the silences of a meter whose agent has said that it is offline.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Alert, AlertId, AlertKind, Millis, Scope};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Absences {
    meters: HashMap<Arc<str>, Absence>,
    hidden: HashSet<AlertId>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Absence {
    /// The meter's own alert, and its link's.
    firing: HashSet<AlertId>,
    /// Kept, since a gap may show only in the readings after it.
    back: Millis,
}

impl Absences {
    /// Says whether users should hear of the revision.
    pub fn admit(&mut self, alert: &Alert) -> bool {
        match alert.kind {
            AlertKind::Offline => self.note(alert),
            AlertKind::Silent => return !self.hide(alert),
            _ => {}
        }
        true
    }

    fn note(&mut self, alert: &Alert) {
        let meters = match &alert.scope {
            Scope::Meter(meter) => std::slice::from_ref(meter),
            Scope::Many { meters, .. } => meters,
        };
        for meter in meters {
            let absence = self.meters.entry(meter.clone()).or_default();
            match alert.end {
                None => _ = absence.firing.insert(alert.id),
                Some(end) => {
                    absence.firing.remove(&alert.id);
                    absence.back = absence.back.max(end);
                }
            }
        }
    }

    /// A channel that does not return with its meter is heard of when its alert gets worse.
    fn hide(&mut self, silence: &Alert) -> bool {
        let was_hidden = self.hidden.remove(&silence.id);
        if !silence.is_firing() {
            return was_hidden;
        }
        let is_new = silence.revision == 1;
        let since = if is_new { silence.start } else { silence.revised };
        let absence = self.meters.get(silence.scope.name());
        let is_explained = absence.is_some_and(|absence| !absence.firing.is_empty() || since <= absence.back);
        is_explained && (is_new || was_hidden) && self.hidden.insert(silence.id)
    }
}

#[cfg(test)]
mod tests {
    use wattmesh_protocol::DAY;

    use super::*;

    fn alert(kind: AlertKind, meter: &str, channel: &str, start: Millis) -> Alert {
        Alert::warning(kind, Scope::Meter(meter.into()), channel, start, String::new())
    }

    #[test]
    fn only_silences_that_an_absence_explains_are_hidden() {
        let silent = |meter, channel, start| alert(AlertKind::Silent, meter, channel, start);
        let offline = alert(AlertKind::Offline, "flat", "device", 100);
        let worse = |alert: Alert| Alert { revision: 2, revised: DAY, ..alert };
        let story = [
            (silent("flat", "water", 10), true),
            (offline.clone(), true),
            (silent("flat", "power", 99), false),
            (silent("shop", "power", 99), true),
            (offline.resolved(500), true),
            (silent("flat", "power", 99).resolved(500), false),
            (silent("flat", "water", 10).resolved(500), true),
            (silent("flat", "gas", 300), false),
            (worse(silent("flat", "gas", 300)), true),
            (silent("flat", "power", 501), true),
        ];
        let mut absences = Absences::default();
        story.iter().for_each(|(alert, is_heard)| assert_eq!(absences.admit(alert), *is_heard, "{alert:?}"));
    }
}

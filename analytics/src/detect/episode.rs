//! One problem as one detector sees it, from firing to resolution.

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Alert, AlertId, AlertKind, Millis, Scope, Severity};

use super::Scene;
use crate::cleaning::Sample;
use crate::wording::{length, shows};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Episode {
    /// The next revision, but for its number.
    pub alert: Alert,
    /// What follows the most extreme value in the message, if the message starts with that.
    context: Option<String>,
}

impl Episode {
    /// A warning about `sample` that is yet to [`fire`](Self::fire).
    pub fn new(
        detector: &str,
        kind: AlertKind,
        start: Millis,
        sample: &Sample,
        expected: f64,
        scene: &Scene<'_>,
    ) -> Box<Self> {
        let (meter, channel) = (&scene.series.meter, &scene.series.channel);
        let alert = Alert {
            id: AlertId::of(&[meter, channel, &scene.series.unit, detector, kind.name()], start),
            revision: 0,
            unit: scene.unit(sample),
            value: Some(sample.value).filter(|value| value.is_finite()),
            expected: Some(expected).filter(|value| value.is_finite()),
            raised: sample.time,
            revised: sample.time,
            ..Alert::warning(kind, Scope::Meter(meter.clone()), channel, start, String::new())
        };
        Box::new(Episode { alert, context: None })
    }

    /// Words it as what the series shows, and then `context`.
    pub fn showing(mut self: Box<Self>, context: String, scene: &Scene<'_>) -> Box<Self> {
        self.context = Some(context);
        self.reword(scene);
        self
    }

    pub fn saying(mut self: Box<Self>, message: String) -> Box<Self> {
        self.alert.message = message;
        self
    }

    pub fn fire(mut self: Box<Self>, severity: Severity, scene: &mut Scene<'_>) -> Box<Self> {
        self.alert.severity = severity;
        self.publish(self.alert.raised, scene);
        self
    }

    /// Whether the series is above what was expected.
    pub fn is_high(&self) -> bool {
        match self.alert.kind {
            AlertKind::Spike => true,
            AlertKind::Dropout => false,
            _ => self.alert.value > self.alert.expected,
        }
    }

    /// Keeps the value if it is the most extreme so far.
    pub fn reach(&mut self, value: f64, scene: &Scene<'_>) {
        if self
            .alert
            .value
            .is_some_and(|extreme| if self.is_high() { value > extreme } else { value < extreme })
        {
            self.alert.value = Some(value);
            self.reword(scene);
        }
    }

    pub fn escalate(&mut self, severity: Severity, now: Millis, scene: &mut Scene<'_>) {
        if severity > self.alert.severity {
            if self.alert.severity == Severity::Info {
                self.alert.raised = now;
            }
            self.alert.severity = severity;
            self.publish(now, scene);
        }
    }

    /// `end` is the first normal reading, which may have been known for one only `now`.
    pub fn resolve(mut self: Box<Self>, end: Millis, now: Millis, scene: &mut Scene<'_>) {
        self.alert.end = Some(end.max(self.alert.start));
        self.publish(now, scene);
    }

    /// Resolves it because it has lasted so long, though nothing has recovered.
    pub fn accept(mut self: Box<Self>, now: Millis, scene: &mut Scene<'_>) {
        self.alert.message += &format!(". After {}, this counts as normal", length(now - self.alert.start));
        self.resolve(now, now, scene);
    }

    fn reword(&mut self, scene: &Scene<'_>) {
        if let Some((context, value)) = self.context.as_ref().zip(self.alert.value) {
            self.alert.message = format!("{}; {context}", shows(scene.series, value, &self.alert.unit));
        }
    }

    fn publish(&mut self, now: Millis, scene: &mut Scene<'_>) {
        self.alert.revision += 1;
        self.alert.revised = now.max(self.alert.revised);
        scene.alerts.push(self.alert.clone());
    }
}

//! A run in one line.

use std::collections::HashSet;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use jiff::tz::TimeZone;
use wattmesh_analytics::wording::{counted, length};
use wattmesh_protocol::{Alert, DAY, Millis, Scope, Severity, timestamp};

use super::analysis::Outcome;

/// What the default plan needs before it knows a meter's habits.
const LEARNING: Millis = 7 * DAY;

pub struct Summary {
    pub zone: TimeZone,
    pub span: Range<Millis>,
    pub readings: u64,
    pub meters: u64,
    pub troubled_meters: u64,
    /// The worst first.
    pub severities: [(Severity, u64); 3],
    /// Sentences on why something may have been missed.
    pub caveats: Vec<String>,
}

pub fn meters_of(alert: &Alert) -> &[Arc<str>] {
    match &alert.scope {
        Scope::Meter(meter) => std::slice::from_ref(meter),
        Scope::Many { meters, .. } => meters,
    }
}

impl Summary {
    pub fn of(outcome: &Outcome, zone: TimeZone) -> Summary {
        let spans = outcome.extents.iter().map(|extent| extent.span.clone());
        let distinct = |meters: HashSet<&Arc<str>>| meters.len() as u64;
        let count =
            |severity| outcome.alerts.iter().filter(|alert| alert.severity == severity).count() as u64;
        Summary {
            zone,
            span: spans.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default(),
            readings: outcome.readings,
            meters: distinct(outcome.catalog.iter().map(|(_, series)| &series.meter).collect()),
            troubled_meters: distinct(outcome.alerts.iter().flat_map(meters_of).collect()),
            severities: [Severity::Critical, Severity::Warning, Severity::Info]
                .map(|severity| (severity, count(severity))),
            caveats: caveats(outcome),
        }
    }

    pub fn alerts(&self) -> u64 {
        self.severities.iter().map(|(_, count)| count).sum()
    }

    pub fn time(&self, time: Millis, format: &str) -> String {
        timestamp(time).to_zoned_datetime(self.zone.clone()).strftime(format).to_string()
    }

    /// What was read, such as `96 readings of 1 meter, 2024-01-01 to 2024-01-02`.
    pub fn scope(&self) -> String {
        let [from, to] = [self.span.start, self.span.end].map(|time| self.time(time, "%F"));
        let days = if from == to { from } else { format!("{from} to {to}") };
        format!("{} of {}, {days}", counted(self.readings, "reading"), counted(self.meters, "meter"))
    }
}

fn caveats(outcome: &Outcome) -> Vec<String> {
    let longest = outcome.extents.iter().map(|extent| extent.span.end - extent.span.start).max();
    let too_short = longest.filter(|&longest| longest < LEARNING).map(|longest| {
        format!(
            "They cover {}, too short to learn a meter's habits: that takes a week or more.",
            length(longest)
        )
    });
    let passed = [
        (outcome.misplaced, "repeated a time or came out of order"),
        (outcome.unjudged, "had no threshold or forecast"),
    ];
    let passed = passed.into_iter().filter(|&(count, _)| count > 0);
    let passed =
        passed.map(|(count, why)| format!("{} {why}, and passed unjudged.", counted(count, "reading")));
    too_short.into_iter().chain(passed).collect()
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.readings == 0 {
            return f.write_str("No alerts, since there are no readings.");
        }
        if self.alerts() == 0 {
            f.write_str("No alerts")?;
        } else {
            let present = self.severities.iter().filter(|&&(_, count)| count > 0);
            let parts: Vec<_> =
                present.map(|(severity, count)| format!("{count} {}", severity.name())).collect();
            let (alerts, meters) = (counted(self.alerts(), "alert"), counted(self.troubled_meters, "meter"));
            write!(f, "{alerts} ({}) on {meters},", parts.join(", "))?;
        }
        write!(f, " in {}.", self.scope())?;
        self.caveats.iter().try_for_each(|caveat| write!(f, " {caveat}"))
    }
}

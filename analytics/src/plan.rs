//! A plan: the chain of stages that users write as `[[stage]]` tables.

use serde::{Deserialize, Serialize};
use wattmesh_protocol::Series;
use wildmatch::WildMatch;

use crate::filters::deadband::Deadband;
use crate::filters::range::Range;
use crate::sigma::Sigma;

/// Checked stages in the order that they run: those that flag, detectors, then those that thin.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Vec<Stage>")]
pub struct Plan(Vec<Stage>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stage {
    pub(crate) kind: Kind,
    /// Patterns with `*` and `?` that pick the series. Without them, the stage takes all.
    meter: Option<String>,
    channel: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    Range(Range),
    Deadband(Deadband),
    Sigma(Sigma),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    Flags,
    Detects,
    Thins,
}

impl Kind {
    pub(crate) fn role(&self) -> Role {
        match self {
            Kind::Range(_) => Role::Flags,
            Kind::Sigma(_) => Role::Detects,
            Kind::Deadband(_) => Role::Thins,
        }
    }

    fn check(&self) -> Result<(), &'static str> {
        match self {
            Kind::Range(range) => range.check(),
            Kind::Deadband(deadband) => deadband.check(),
            Kind::Sigma(sigma) => sigma.check(),
        }
    }
}

impl Stage {
    pub(crate) fn takes(&self, series: &Series) -> bool {
        let matches =
            |pattern: &Option<String>, name| pattern.as_ref().is_none_or(|p| WildMatch::new(p).matches(name));
        matches(&self.meter, &series.meter) && matches(&self.channel, &series.channel)
    }
}

impl Plan {
    pub const MAX_STAGES: usize = 1000;

    pub(crate) fn stages(&self) -> &[Stage] {
        &self.0
    }

    /// Whether some readings may not come out.
    pub fn thins(&self) -> bool {
        self.0.iter().any(|stage| stage.kind.role() == Role::Thins)
    }

    /// A plan that names no detector gets the default one, so adding a filter never turns detection off.
    fn complete(mut stages: Vec<Stage>) -> Plan {
        if !stages.iter().any(|stage| stage.kind.role() == Role::Detects) {
            stages.push(Stage { kind: Kind::Sigma(Sigma::default()), meter: None, channel: None });
        }
        stages.sort_by_key(|stage| stage.kind.role());
        Plan(stages)
    }
}

impl Default for Plan {
    fn default() -> Self {
        Plan::complete(Vec::new())
    }
}

impl TryFrom<Vec<Stage>> for Plan {
    type Error = String;

    fn try_from(stages: Vec<Stage>) -> Result<Self, String> {
        let plan = stages.iter().zip(1..).try_for_each(|(stage, number)| {
            stage.kind.check().map_err(|cause| format!("stage {number} is wrong: {cause}"))
        });
        let plan = plan.map(|()| Plan::complete(stages))?;
        if plan.0.len() > Plan::MAX_STAGES {
            return Err(format!("a plan has at most {} stages", Plan::MAX_STAGES));
        }
        Ok(plan)
    }
}

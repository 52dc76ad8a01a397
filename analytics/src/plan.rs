//! A plan: the chain of stages that users write as `[[stage]]` tables.

use serde::{Deserialize, Serialize};
use wattmesh_protocol::Series;
use wildmatch::WildMatch;

use crate::detect::consumption::Consumption;
use crate::detect::limit::Limit;
use crate::detect::parx::Parx;
use crate::detect::sigma::Sigma;
use crate::detect::silence::Silence;
use crate::detect::three_day::ThreeDay;
use crate::filters::deadband::Deadband;
use crate::filters::range::Range;

const MAX_STAGES: usize = 1000;

/// The stages that a user listed, checked.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "Vec<Stage>")]
pub struct Stages(Vec<Stage>);

/// Stages in the order that they run: those that flag, detectors, then those that thin.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan(Vec<Stage>);

/// Where a plan runs. The default detectors are shared out so that each series meets each of them once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tier {
    /// An agent with a gateway.
    Edge,
    /// An aggregator, which takes over what agents found.
    Centre,
    /// An agent with no gateway, or the command line.
    Alone,
}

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
    Consumption(Consumption),
    Silence(Silence),
    Limit(Limit),
    ThreeDay(ThreeDay),
    Parx(Parx),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    Flags,
    /// Raises alerts by a fixed rule, beside whatever detectors there are.
    Guards,
    Detects,
    Thins,
}

impl Kind {
    pub(crate) fn role(&self) -> Role {
        match self {
            Kind::Range(_) => Role::Flags,
            Kind::Limit(_) => Role::Guards,
            Kind::Sigma(_) | Kind::Consumption(_) | Kind::Silence(_) | Kind::ThreeDay(_) | Kind::Parx(_) => {
                Role::Detects
            }
            Kind::Deadband(_) => Role::Thins,
        }
    }

    fn check(&self) -> Result<(), &'static str> {
        match self {
            Kind::Range(range) => range.check(),
            Kind::Deadband(deadband) => deadband.check(),
            Kind::Sigma(sigma) => sigma.check(),
            Kind::Limit(limit) => limit.check(),
            Kind::ThreeDay(three_day) => three_day.check(),
            Kind::Parx(parx) => parx.check(),
            Kind::Consumption(_) | Kind::Silence(_) => Ok(()),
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

impl TryFrom<Vec<Stage>> for Stages {
    type Error = String;

    fn try_from(stages: Vec<Stage>) -> Result<Self, String> {
        if stages.len() > MAX_STAGES {
            return Err(format!("a plan has at most {MAX_STAGES} stages"));
        }
        for (stage, number) in stages.iter().zip(1..) {
            stage.kind.check().map_err(|cause| format!("stage {number} is wrong: {cause}"))?;
        }
        Ok(Stages(stages))
    }
}

impl Plan {
    /// Stages that name no detector get the tier's default ones, so adding a filter never turns detection off.
    pub fn new(Stages(mut stages): Stages, tier: Tier) -> Plan {
        if !stages.iter().any(|stage| stage.kind.role() == Role::Detects) {
            let at_the_edge = [Kind::Sigma(Sigma::default())].into_iter().filter(|_| tier != Tier::Centre);
            let central = [Kind::Consumption(Consumption::default()), Kind::Silence(Silence::default())];
            let defaults = at_the_edge.chain(central.into_iter().filter(|_| tier != Tier::Edge));
            stages.extend(defaults.map(|kind| Stage { kind, meter: None, channel: None }));
        }
        stages.sort_by_key(|stage| stage.kind.role());
        Plan(stages)
    }

    pub(crate) fn stages(&self) -> &[Stage] {
        &self.0
    }

    /// Whether some readings may not come out.
    pub fn thins(&self) -> bool {
        self.0.iter().any(|stage| stage.kind.role() == Role::Thins)
    }
}

//! A plan: which series it takes, and the chain of stages that users write as `[[stage]]` tables.

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Flags, Period, Series, sort};
use wildmatch::WildMatch;

use crate::detect::{
    consumption::Consumption, limit::Limit, parx::Parx, sigma::Sigma, silence::Silence, three_day::ThreeDay,
};
use crate::filters::{bloom::Bloom, deadband::Deadband, kalman::Kalman, query::Query, range::Range};
use crate::samplers::{
    bernoulli::Bernoulli, cluster::Cluster, hash::Hash, ksample::KSample, priority::Priority,
    reservoir::Reservoir, stratified::Stratified, systematic::Systematic, uc_ksample::UcKSample,
};

const MAX_STAGES: usize = 1000;
/// Each call to a site carries the keywords. More would outweigh the readings of a live step.
const MAX_KEYWORDS_AT_SITES: usize = 1000;

/// A plan as users write it. Only an aggregator acts on the parts that have a type parameter.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, bound = "D: Deserialize<'de>, R: Deserialize<'de>, K: Deserialize<'de>")]
pub struct PlanFile<D = IgnoredAny, R = IgnoredAny, K = IgnoredAny> {
    pub name: Option<String>,
    #[serde(default)]
    pub seed: u64,
    /// How long an agent lets a thinned series go without a reading.
    pub heartbeat: Option<Period>,
    #[serde(default = "Source::stored")]
    pub source: Source<K>,
    #[serde(default)]
    pub stage: Stages,
    #[serde(default = "Vec::new")]
    pub destination: Vec<D>,
    /// Where in the stored stream it starts, and what it does when it falls behind.
    pub delivery: Option<R>,
}

/// The `[source]` table.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Source<K> {
    meter: Option<String>,
    channel: Option<String>,
    /// A topic, which an aggregator reads in place of the stored stream.
    pub kafka: Option<K>,
}

impl<K> Source<K> {
    fn stored() -> Self {
        Source { meter: None, channel: None, kafka: None }
    }

    pub fn selection(&self) -> Selection {
        Selection { meter: self.meter.clone(), channel: self.channel.clone() }
    }
}

/// Patterns with `*` and `?` that pick series. Without them it takes all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Selection {
    pub meter: Option<String>,
    pub channel: Option<String>,
}

/// The stages that a user listed, checked.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "Vec<Listed>")]
pub struct Stages(Vec<Listed>);

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Listed {
    kind: Kind,
    meter: Option<String>,
    channel: Option<String>,
}

/// Stages in the order that they run: those that flag, detectors, then the others as they were listed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    stages: Vec<Stage>,
    /// Series outside it do not come out.
    source: Selection,
    pub(crate) seed: u64,
    /// `Some` in an agent, with the user's setting if there is one.
    pub(crate) heartbeat: Option<Option<Period>>,
}

/// Where a plan runs. The default detectors are shared out so that each series meets each of them once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tier {
    /// An agent with a gateway. Series outside the plan's source pass as they are.
    Edge,
    /// An aggregator's detection, which takes over what agents found.
    Centre,
    /// An agent with no gateway, or the command line.
    Alone,
    /// Readings that are stored, and so have been through detection.
    Stored,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stage {
    pub kind: Kind,
    /// The plan's and its own.
    selections: [Selection; 2],
    /// In the user's list, from one. Zero for a default detector.
    pub number: usize,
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
    Query(Query),
    Bloom(Bloom),
    Kalman(Kalman),
    Systematic(Systematic),
    Hash(Hash),
    Reservoir(Reservoir),
    Priority(Priority),
    Ksample(KSample),
    UcKsample(UcKSample),
    Bernoulli(Bernoulli),
    Stratified(Stratified),
    Cluster(Cluster),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    Flags,
    /// Raises alerts by a fixed rule, beside whatever detectors there are.
    Guards,
    Detects,
    /// Changes which readings there are.
    Transforms,
}

impl Kind {
    /// Its name, and what is wrong with its settings.
    fn describe(&self) -> (&'static str, Result<(), &'static str>) {
        match self {
            Kind::Range(stage) => ("range", stage.check()),
            Kind::Limit(stage) => ("limit", stage.check()),
            Kind::Sigma(stage) => ("sigma", stage.check()),
            Kind::Consumption(_) => ("consumption", Ok(())),
            Kind::Silence(_) => ("silence", Ok(())),
            Kind::ThreeDay(stage) => ("three_day", stage.check()),
            Kind::Parx(stage) => ("parx", stage.check()),
            Kind::Deadband(stage) => ("deadband", stage.check()),
            Kind::Query(stage) => ("query", stage.check()),
            Kind::Bloom(stage) => ("bloom", stage.check()),
            Kind::Kalman(stage) => ("kalman", stage.check()),
            Kind::Systematic(stage) => ("systematic", stage.check()),
            Kind::Hash(_) => ("hash", Ok(())),
            Kind::Reservoir(_) => ("reservoir", Ok(())),
            Kind::Priority(_) => ("priority", Ok(())),
            Kind::Ksample(_) => ("ksample", Ok(())),
            Kind::UcKsample(_) => ("uc_ksample", Ok(())),
            Kind::Bernoulli(_) => ("bernoulli", Ok(())),
            Kind::Stratified(stage) => ("stratified", stage.by.check_groups_series()),
            Kind::Cluster(stage) => ("cluster", stage.by.check_groups_series()),
        }
    }

    pub(crate) fn name(&self) -> &'static str {
        self.describe().0
    }

    pub(crate) fn role(&self) -> Role {
        match self {
            Kind::Range(_) => Role::Flags,
            Kind::Limit(_) => Role::Guards,
            Kind::Sigma(_) | Kind::Consumption(_) | Kind::Silence(_) | Kind::ThreeDay(_) | Kind::Parx(_) => {
                Role::Detects
            }
            _ => Role::Transforms,
        }
    }

    pub(crate) fn thins(&self) -> bool {
        self.role() == Role::Transforms && !matches!(self, Kind::Kalman(_))
    }
}

impl Selection {
    pub fn takes(&self, meter: &str, channel: &str) -> bool {
        let matches =
            |pattern: &Option<String>, name| pattern.as_ref().is_none_or(|p| WildMatch::new(p).matches(name));
        matches(&self.meter, meter) && matches(&self.channel, channel)
    }
}

impl Stage {
    pub fn takes(&self, series: &Series) -> bool {
        // The plan's source picks what is read. A derived channel comes of that, whatever its name.
        let origin = series.label(Series::DERIVED_FROM).unwrap_or(&series.channel);
        let [source, own] = &self.selections;
        (source.takes(&series.meter, origin) || source.takes(&series.meter, &series.channel))
            && own.takes(&series.meter, &series.channel)
    }

    pub fn does_the_same(&self, other: &Stage) -> bool {
        self.kind == other.kind && self.selections == other.selections
    }
}

impl TryFrom<Vec<Listed>> for Stages {
    type Error = String;

    fn try_from(stages: Vec<Listed>) -> Result<Self, String> {
        if stages.len() > MAX_STAGES {
            return Err(format!("a plan has at most {MAX_STAGES} stages"));
        }
        for (stage, number) in stages.iter().zip(1..) {
            let (name, check) = stage.kind.describe();
            check.map_err(|cause| format!("stage {number} ({name}) is wrong: {cause}"))?;
        }
        Ok(Stages(stages))
    }
}

impl Stages {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<D, R, K> PlanFile<D, R, K> {
    pub fn of(stage: Stages) -> Self {
        let source = Source::stored();
        PlanFile {
            name: None,
            seed: 0,
            heartbeat: None,
            source,
            stage,
            destination: Vec::new(),
            delivery: None,
        }
    }

    /// For a profile, which may hold stages and nothing that reaches outside the agent.
    pub fn pushed(&self) -> Result<Plan, &'static str> {
        let has_only_stages =
            self.source.kafka.is_none() && self.destination.is_empty() && self.delivery.is_none();
        has_only_stages
            .then(|| self.plan(Tier::Edge))
            .ok_or("a profile has no [source.kafka], [[destination]] or [delivery]")
    }

    /// Stages that name no detector get the tier's default ones, so adding a filter never turns detection off.
    pub fn plan(&self, tier: Tier) -> Plan {
        let listed =
            self.stage.0.iter().cloned().zip(1..).map(|(Listed { kind, meter, channel }, number)| Stage {
                kind,
                selections: [self.source.selection(), Selection { meter, channel }],
                number,
            });
        let mut stages: Vec<Stage> = listed.collect();
        if !stages.iter().any(|stage| stage.kind.role() == Role::Detects) {
            let defaults = [
                (Kind::Sigma(Sigma::default()), Tier::Edge),
                (Kind::Consumption(Consumption::default()), Tier::Centre),
                (Kind::Silence(Silence::default()), Tier::Centre),
            ];
            let mine = defaults.into_iter().filter(|(_, home)| tier == *home || tier == Tier::Alone);
            stages.extend(mine.map(|(kind, _)| Stage { kind, selections: Default::default(), number: 0 }));
        }
        sort::by_key(&mut stages, |stage| stage.kind.role());
        let is_edge = tier == Tier::Edge;
        Plan {
            stages,
            source: if is_edge { Selection::default() } else { self.source.selection() },
            seed: self.seed,
            heartbeat: is_edge.then_some(self.heartbeat),
        }
    }
}

impl Plan {
    pub fn new(stages: Stages, tier: Tier) -> Plan {
        <PlanFile>::of(stages).plan(tier)
    }

    pub(crate) fn stages(&self) -> &[Stage] {
        &self.stages
    }

    pub(crate) fn source(&self) -> Option<&Selection> {
        (self.source != Selection::default()).then_some(&self.source)
    }

    /// All that comes before `bernoulli`, if sites can run that and need send on nothing but offers.
    pub(crate) fn front(&self) -> Option<Plan> {
        let place = self.stages.iter().position(|stage| matches!(stage.kind, Kind::Bernoulli(_)))?;
        let (front, [source, own]) = (&self.stages[..place], &self.stages[place].selections);
        let mut keywords = 0;
        let is_stateless = front.iter().all(|stage| match &stage.kind {
            Kind::Bloom(bloom) => {
                keywords += bloom.keywords();
                keywords <= MAX_KEYWORDS_AT_SITES
            }
            kind => matches!(kind, Kind::Range(_) | Kind::Query(_) | Kind::Hash(_)),
        });
        // These flags come of a series' past, which a site does not keep.
        let needs_past = self.stages.iter().any(
            |stage| matches!(&stage.kind, Kind::Query(query) if query.tests_any(Flags::LATE | Flags::REPEATED)),
        );
        let takes_all = *own == Selection::default() || own == source;
        (is_stateless && !needs_past && takes_all && self.heartbeat.is_none()).then(|| Plan {
            stages: front.to_vec(),
            source: self.source.clone(),
            seed: self.seed,
            heartbeat: None,
        })
    }

    /// Whether it has a `bernoulli`.
    pub fn samples_the_fleet(&self) -> bool {
        self.stages.iter().any(|stage| matches!(stage.kind, Kind::Bernoulli(_)))
    }

    /// Whether a change from the one to the other leaves the first `bernoulli` as it is, with all that feeds it.
    pub fn draws_like(&self, other: &Plan) -> bool {
        let [own, others] = [self, other]
            .map(|plan| plan.stages.iter().filter(|stage| stage.kind.role() == Role::Transforms));
        let mut same = own.zip(others).take_while(|(own, other)| own.does_the_same(other));
        self.seed == other.seed && same.any(|(stage, _)| matches!(stage.kind, Kind::Bernoulli(_)))
    }

    /// Whether other readings may come out than went in.
    pub fn transforms(&self) -> bool {
        self.source().is_some() || self.stages.iter().any(|stage| stage.kind.role() == Role::Transforms)
    }

    /// Whether it decides for itself which readings are outliers.
    pub fn flags_outliers(&self) -> bool {
        self.stages.iter().any(|stage| matches!(stage.kind, Kind::Sigma(_) | Kind::ThreeDay(_)))
    }

    /// Whether it can raise alerts.
    pub fn detects(&self) -> bool {
        self.stages.iter().any(|stage| matches!(stage.kind.role(), Role::Guards | Role::Detects))
    }
}

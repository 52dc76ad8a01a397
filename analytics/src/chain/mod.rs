//! The stages that change which readings there are: filters, samplers and derived channels.

mod each;
mod lifeline;
mod sites;

use rand::SeedableRng;
use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Catalog, Columns, Run, Series, SeriesId};
use xxhash_rust::xxh3::Xxh3;

pub use self::each::{Each, PerSeries};
use self::lifeline::Lifeline;
use crate::filters::{bloom::Bloom, deadband::Deadband, kalman::Kalman, query::Query};
use crate::plan::{Kind, Plan, Stage};
use crate::samplers::{
    Fleet,
    bernoulli::{Bernoulli, Sample},
    cluster::Cluster,
    hash::Hash,
    ksample::KSample,
    priority::Priority,
    reservoir::Reservoir,
    stratified::Stratified,
    systematic::Systematic,
    uc_ksample::UcKSample,
};

/// Named, since `StdRng` may change its output between releases.
pub type Random = rand::rngs::Xoshiro256PlusPlus;

/// One stage with all that it remembers.
pub trait Transform {
    /// Meets a series that it takes. Series come in the order of their numbers.
    fn enlist(&mut self, id: SeriesId, catalog: &mut Catalog, seed: Seed);

    /// Adds to `out` what comes of these runs, each of an enlisted series.
    fn pass(&mut self, runs: &[Run<'_>], supply: Supply, out: &mut Columns);

    /// Gives up what it holds, as if its windows had ended.
    fn flush(&mut self, out: &mut Columns);

    /// Readings that have come in, and that it has neither passed on nor left out yet.
    fn held(&self) -> u64;
}

/// Whether more of the same time may follow later, as when files are read one after another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Supply {
    Live,
    Recorded,
}

/// A stage's source of chance. What it gives depends on names alone, so that a plan draws the same
/// sample wherever it runs and however series are interleaved.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Seed(pub u64);

impl Seed {
    pub fn hash(self, parts: &[&str]) -> u64 {
        let mut hash = Xxh3::with_seed(self.0);
        for part in parts {
            hash.update(part.as_bytes());
            hash.update(&[0]);
        }
        hash.digest()
    }

    pub fn random(self, series: &Series) -> Random {
        Random::seed_from_u64(self.hash(&series.identity()))
    }
}

/// The same for equal values: adding zero turns −0 into 0.
#[inline]
pub fn value_key(value: f64) -> u64 {
    (value + 0.0).to_bits()
}

/// A well-mixed hash of a number.
#[inline]
pub fn mix(number: u64, salt: u64) -> u64 {
    xxhash_rust::xxh3::xxh3_64_with_seed(&number.to_le_bytes(), salt)
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Work {
    Deadband(Each<Deadband>),
    Query(Each<Query>),
    Bloom(Each<Bloom>),
    Kalman(Each<Kalman>),
    Systematic(Each<Systematic>),
    Hash(Each<Hash>),
    Reservoir(Each<Reservoir>),
    Priority(Each<Priority>),
    KSample(Each<KSample>),
    UcKSample(Each<UcKSample>),
    Bernoulli(Fleet<Bernoulli>),
    Stratified(Fleet<Stratified>),
    Cluster(Fleet<Cluster>),
}

impl Work {
    fn new(kind: Kind) -> Option<Work> {
        Some(match kind {
            Kind::Deadband(stage) => Work::Deadband(Each::new(stage)),
            Kind::Query(stage) => Work::Query(Each::new(stage)),
            Kind::Bloom(stage) => Work::Bloom(Each::new(stage)),
            Kind::Kalman(stage) => Work::Kalman(Each::new(stage)),
            Kind::Systematic(stage) => Work::Systematic(Each::new(stage)),
            Kind::Hash(stage) => Work::Hash(Each::new(stage)),
            Kind::Reservoir(stage) => Work::Reservoir(Each::new(stage)),
            Kind::Priority(stage) => Work::Priority(Each::new(stage)),
            Kind::Ksample(stage) => Work::KSample(Each::new(stage)),
            Kind::UcKsample(stage) => Work::UcKSample(Each::new(stage)),
            Kind::Bernoulli(stage) => Work::Bernoulli(Fleet::new(stage)),
            Kind::Stratified(stage) => Work::Stratified(Fleet::new(stage)),
            Kind::Cluster(stage) => Work::Cluster(Fleet::new(stage)),
            _ => return None,
        })
    }

    fn stage(&mut self) -> &mut dyn Transform {
        match self {
            Work::Deadband(stage) => stage,
            Work::Query(stage) => stage,
            Work::Bloom(stage) => stage,
            Work::Kalman(stage) => stage,
            Work::Systematic(stage) => stage,
            Work::Hash(stage) => stage,
            Work::Reservoir(stage) => stage,
            Work::Priority(stage) => stage,
            Work::KSample(stage) => stage,
            Work::UcKSample(stage) => stage,
            Work::Bernoulli(stage) => stage,
            Work::Stratified(stage) => stage,
            Work::Cluster(stage) => stage,
        }
    }
}

/// Readings into and out of one stage, since it was last changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub taken: u64,
    pub passed: u64,
    /// In a window that has not ended.
    pub held: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Link {
    stage: Stage,
    seed: Seed,
    work: Work,
    /// By series.
    takes: Vec<bool>,
    counts: Counts,
}

impl Link {
    /// Replaces `out` with what comes of `input`, and says by how many readings the stage has shrunk the stream.
    fn pass(
        &mut self,
        input: &Columns,
        catalog: &mut Catalog,
        supply: Option<Supply>,
        out: &mut Columns,
    ) -> i64 {
        self.enlist(catalog);
        let stage = self.work.stage();
        out.clear();
        let (mine, others): (Vec<_>, Vec<_>) = input.runs().partition(|run| self.takes[run.series.index()]);
        others.into_iter().for_each(|run| out.push(run));
        stage.pass(&mine, supply.unwrap_or(Supply::Live), out);
        if supply.is_none() {
            stage.flush(out);
        }
        self.count(input.len() as u64, out.len() as u64)
    }

    fn enlist(&mut self, catalog: &mut Catalog) {
        for id in (self.takes.len() as u32..catalog.len() as u32).map(SeriesId) {
            self.takes.push(self.stage.takes(&catalog[id]));
            if self.takes[id.index()] {
                self.work.stage().enlist(id, catalog, self.seed);
            }
        }
    }

    /// Says by how many readings the stage has shrunk the stream.
    fn count(&mut self, came: u64, went: u64) -> i64 {
        let Counts { taken, passed, held } = self.counts;
        self.counts = Counts { taken: taken + came, passed: passed + went, held: self.work.stage().held() };
        (came + held).saturating_sub(went + self.counts.held) as i64
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Chain {
    links: Vec<Link>,
    lifeline: Option<Lifeline>,
    /// By series: whether this chain is the first to thin it.
    marked: Vec<bool>,
    /// Readings that a lifeline sent while a stage still held them. They are not dropped when the stage lets go.
    sent_early: u64,
    pub keeps_samples: bool,
    #[serde(skip)]
    pub samples: Vec<Sample>,
    #[serde(skip)]
    spare: Columns,
}

impl Chain {
    /// Keeps the leading stages that are unchanged. The others give up what they hold into `out`.
    pub fn retune(&mut self, plan: &Plan, catalog: &mut Catalog, out: &mut Columns) -> u64 {
        let links =
            plan.stages().iter().filter_map(|stage| Some((stage.clone(), Work::new(stage.kind.clone())?)));
        let mut links: Vec<Link> = (links.zip(0..))
            .map(|((stage, work), place)| Link {
                stage,
                seed: Seed(mix(place, plan.seed)),
                work,
                takes: Vec::new(),
                counts: Counts::default(),
            })
            .collect();
        let is_same =
            |(old, new): &(&Link, &Link)| old.stage.does_the_same(&new.stage) && old.seed == new.seed;
        let same = self.links.iter().zip(&links).take_while(is_same).count();
        out.clear();
        let dropped = self.run(same, catalog, None, out);
        for (old, new) in self.links.drain(..same).zip(&mut links) {
            *new = Link { stage: new.stage.clone(), ..old };
        }
        self.links = links;
        self.lifeline = plan
            .heartbeat
            .map(|every| self.lifeline.take().unwrap_or_default().every(every.map(|every| every.0)));
        for (series, marked) in catalog.as_mut_slice().iter_mut().zip(self.marked.drain(..)) {
            series.thinned &= !marked;
        }
        dropped
    }

    /// Replaces the readings with what comes out, and says how many were left out for good. With no
    /// `supply`, nothing more will come and all windows end.
    pub fn pass(&mut self, catalog: &mut Catalog, supply: Option<Supply>, columns: &mut Columns) -> u64 {
        self.run(0, catalog, supply, columns)
    }

    fn run(
        &mut self,
        from: usize,
        catalog: &mut Catalog,
        supply: Option<Supply>,
        columns: &mut Columns,
    ) -> u64 {
        if from == self.links.len() {
            return 0;
        }
        self.ask_for_samples();
        let input = self.lifeline.as_ref().map(|_| columns.clone());
        let mut dropped = 0;
        for link in &mut self.links[from..] {
            dropped += link.pass(columns, catalog, supply, &mut self.spare);
            std::mem::swap(columns, &mut self.spare);
        }
        self.mark_thinned(catalog);
        self.collect_samples(catalog);
        if let Some((lifeline, input)) = self.lifeline.as_mut().zip(input) {
            lifeline.add_to(
                columns,
                &input,
                &self.marked,
                self.links.iter().any(|link| link.counts.held > 0),
                &mut self.spare,
            );
            dropped -= self.spare.len() as i64 - columns.len() as i64;
            std::mem::swap(columns, &mut self.spare);
        }
        dropped -= self.sent_early as i64;
        self.sent_early = (-dropped).max(0) as u64;
        dropped.max(0) as u64
    }

    /// The first `bernoulli`, and its place.
    fn bernoulli(&mut self) -> Option<(usize, &mut Fleet<Bernoulli>)> {
        self.links.iter_mut().enumerate().find_map(|(place, link)| match &mut link.work {
            Work::Bernoulli(fleet) => Some((place, fleet)),
            _ => None,
        })
    }

    fn ask_for_samples(&mut self) {
        if self.keeps_samples
            && let Some((_, fleet)) = self.bernoulli()
        {
            fleet.ended.get_or_insert_default();
        }
    }

    fn collect_samples(&mut self, catalog: &Catalog) {
        let Some((_, fleet)) = self.bernoulli() else { return };
        let settings = fleet.settings.clone();
        for (window, pool) in fleet.ended.take().into_iter().flatten() {
            let name = |id| Series { thinned: self.came_thinned(id, &catalog[id]), ..catalog[id].clone() };
            self.samples.push(settings.sample(window, pool, name));
        }
    }

    fn mark_thinned(&mut self, catalog: &mut Catalog) {
        for series in &mut catalog.as_mut_slice()[self.marked.len()..] {
            let thins = self.links.iter().any(|link| link.stage.kind.thins() && link.stage.takes(series));
            self.marked.push(thins && !series.thinned);
            series.thinned |= thins;
        }
    }

    /// Whether readings were left out before they came here.
    pub fn came_thinned(&self, id: SeriesId, series: &Series) -> bool {
        (series.thinned && self.marked.get(id.index()) != Some(&true)) || series.reports_on_change()
    }

    /// By the stage's number in the user's list.
    pub fn counts(&self) -> impl Iterator<Item = (usize, Counts)> {
        self.links.iter().map(|link| (link.stage.number, link.counts))
    }
}

//! Bernoulli sampling across sites that forget, with replies that come late and twice.

use rand::RngExt;
use rand::seq::SliceRandom;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use wattmesh_analytics::bernoulli::{Call, MAX_REPLY_BYTES, Refusal, Reply, Share, Site, Span};
use wattmesh_analytics::{Pipeline, Plan, PlanFile, Tier};
use wattmesh_protocol::{Columns, Flags, HOUR, MINUTE, Millis, Reading, Series, SeriesId};

use crate::rig::{Flow, Input, Output, Random, count, minute, plan, power, random};
use crate::statistics::{includes_evenly, is_uniform};

/// One meter's readings at an offset of a partition's log.
#[derive(Clone)]
struct Batch {
    partition: u32,
    offset: u64,
    series: Series,
    columns: Columns,
}

struct Cluster {
    flow: Flow,
    sites: Vec<Site>,
    /// By partition.
    ends: Vec<u64>,
}

fn over_the_wire<T: Serialize + DeserializeOwned>(message: &T) -> T {
    postcard::from_bytes(&postcard::to_allocvec(message).unwrap()).unwrap()
}

fn bernoulli(size: usize, window: impl Serialize) -> Value {
    json!({"bernoulli": {"size": size, "window": window}})
}

fn at(time: Millis, value: f64) -> Reading {
    Reading { time, value, flags: Flags::empty(), weight: 1.0 }
}

impl Cluster {
    fn new(stages: &[Value], seed: u64, sites: usize) -> Cluster {
        Cluster::of(plan(stages, seed, Tier::Stored), sites)
    }

    fn of(plan: Plan, sites: usize) -> Cluster {
        let mut flow = Flow::new(plan, &Input::default());
        flow.pipeline.keep_samples();
        Cluster { flow, sites: (0..sites).map(|_| Site::default()).collect(), ends: vec![0; sites] }
    }

    fn store(
        &mut self,
        partition: usize,
        series: Series,
        readings: impl IntoIterator<Item = Reading>,
    ) -> Batch {
        let mut columns = Columns::default();
        readings.into_iter().for_each(|reading| columns.add(reading));
        columns.end_run(SeriesId(0));
        self.ends[partition] += 1;
        Batch { partition: partition as u32, offset: self.ends[partition] - 1, series, columns }
    }

    /// A reading of each meter, which lies in the partition that its number gives.
    fn round(&mut self, meters: impl IntoIterator<Item = usize>, time: Millis) -> Vec<Batch> {
        let sites = self.sites.len();
        meters.into_iter().map(|meter| self.store(meter % sites, power(meter), [at(time, 1.0)])).collect()
    }

    fn call(&self) -> Call {
        over_the_wire(&self.flow.pipeline.call().unwrap())
    }

    fn ask(&mut self, call: &Call, batches: &[Batch]) -> Vec<Reply> {
        let reply = |share: Share| {
            let own = batches.iter().filter(|batch| batch.partition == share.partition);
            let mut answer = self.sites[share.partition as usize].answer(call, share.clone());
            for Batch { offset, series, mut columns, .. } in own.cloned() {
                answer.take(offset, vec![series], &mut columns).unwrap();
            }
            over_the_wire(&answer.finish())
        };
        cut(batches).into_iter().map(reply).collect()
    }

    fn gather(&mut self, batches: &[Batch], replies: &[Reply]) -> Result<(), Refusal> {
        let (step, mut out) = (cut(batches), Columns::default());
        let Flow { pipeline, catalog, report, .. } = &mut self.flow;
        let outcome = pipeline.gather(&step, replies, catalog, &mut out, report);
        self.flow.collect(&out);
        outcome
    }

    fn step(&mut self, batches: &[Batch]) {
        let replies = self.ask(&self.call(), batches);
        self.gather(batches, &replies).unwrap();
    }

    fn fetch(&mut self, batches: &[Batch]) {
        for Batch { series, mut columns, .. } in batches.iter().cloned() {
            let id = self.flow.catalog.intern(series).unwrap();
            columns.renumber(|_| id);
            self.flow.take(columns);
        }
    }

    fn state(&self) -> Vec<u8> {
        postcard::to_allocvec(&(&self.flow.pipeline, &self.flow.catalog)).unwrap()
    }

    fn ended(&mut self) -> Vec<(Span, u64)> {
        self.flow.pipeline.take_samples().into_iter().map(|sample| (sample.span, sample.seen)).collect()
    }
}

fn cut(batches: &[Batch]) -> Vec<Share> {
    let mut step: Vec<Share> = Vec::new();
    for &Batch { partition, offset, .. } in batches {
        match step.iter_mut().find(|share| share.partition == partition) {
            Some(share) => share.offsets.end = offset + 1,
            None => step.push(Share { partition, offsets: offset..offset + 1 }),
        }
    }
    step
}

/// The first site has half of the batches, and the last a sixteenth.
const SITE_OF: [usize; 16] = [0, 1, 0, 2, 0, 1, 0, 2, 0, 1, 0, 2, 0, 1, 0, 3];

/// Batches of one to four readings, each of which has its place as its value and its minute.
fn unequal_log(cluster: &mut Cluster, readings: usize) -> Vec<Batch> {
    let (mut log, mut next) = (Vec::new(), 0);
    while next < readings {
        let (site, end) = (SITE_OF[log.len() % 16], readings.min(next + 1 + log.len() * 7 % 11 % 4));
        let places = (next..end).map(|place| at(place as Millis * MINUTE, place as f64));
        log.push(cluster.store(site, power(site), places));
        next = end;
    }
    log
}

/// Takes the log in by steps of any length, while all that may go wrong does.
fn through_trouble(cluster: &mut Cluster, mut log: &[Batch], random: &mut Random) {
    let (mut calls, mut replies) = (Vec::new(), Vec::new());
    while !log.is_empty() {
        calls.push(cluster.call());
        let mut room = cluster.call().room();
        let fits =
            |batch: &&Batch| room.checked_sub(batch.columns.len() as u64).map(|left| room = left).is_some();
        let length = log.iter().take(random.random_range(1..12)).take_while(fits).count();
        let batches = log.split_off(..length.max(1)).unwrap();
        if length == 0 || random.random_bool(0.2) {
            cluster.fetch(batches);
            continue;
        }
        if random.random_bool(0.3) {
            cluster.sites[random.random_range(0..4)] = Site::default();
            cluster.flow.pipeline = over_the_wire(&cluster.flow.pipeline);
        }
        // An old call has stale rounds, and the replies to earlier steps keep coming.
        replies.drain(..replies.len().saturating_sub(6));
        let answers = cluster.ask(&calls[random.random_range(0..calls.len())], batches);
        replies.extend(answers.iter().chain(&answers).cloned());
        replies.shuffle(random);
        if let Err(refusal) = cluster.gather(batches, &replies) {
            assert!(matches!(refusal, Refusal::Unanswered { .. }), "{refusal}");
            cluster.step(batches);
        }
    }
}

fn kept(output: &Output) -> impl Iterator<Item = &Reading> {
    output.values().flatten()
}

#[test]
fn every_reading_is_as_likely_whatever_goes_wrong() {
    for window in [json!(60), json!("1h")] {
        let mut samples = [Vec::new(), Vec::new()];
        for seed in 0..500 {
            // With no lateness to speak of, a window in time could end early and yield a second sample.
            let stage = json!({"bernoulli": {"size": 5, "window": window, "lateness": "2h"}});
            let mut cluster = Cluster::new(&[stage], seed, 4);
            let log = unequal_log(&mut cluster, 120);
            through_trouble(&mut cluster, &log, &mut random(seed));
            let output = cluster.flow.finish();
            assert!(kept(&output).all(|reading| reading.weight == 12.0));
            assert!(output.values().all(|readings| readings.is_sorted_by_key(minute)));
            for (hour, samples) in samples.iter_mut().enumerate() {
                let places = kept(&output).map(minute).filter(|place| place / 60 == hour);
                samples.push(places.map(|place| place % 60).collect());
            }
        }
        assert!(samples.iter().all(|samples| includes_evenly(samples, 60, 5)), "{window}");
    }
}

#[test]
fn a_coordinator_that_ignores_the_sizes_of_sites_fails_the_inclusion_test() {
    let sample = |seed| {
        let mut cluster = Cluster::new(&[bernoulli(5, "1h")], seed, 4);
        let log = unequal_log(&mut cluster, 60);
        let mut offers = Vec::new();
        for partition in 0..4 {
            cluster
                .step(&log.iter().filter(|batch| batch.partition == partition).cloned().collect::<Vec<_>>());
            cluster.flow.flush();
            offers.extend(kept(&std::mem::take(&mut cluster.flow.output)).map(minute));
        }
        offers.shuffle(&mut random(seed));
        offers[..5].to_vec()
    };
    assert!(!includes_evenly(&(0..500).map(sample).collect::<Vec<_>>(), 60, 5));
}

#[test]
fn identical_batches_have_tickets_of_their_own() {
    let winners = |seed| {
        let mut cluster = Cluster::new(&[bernoulli(2, "1h")], seed, 2);
        let log: Vec<_> =
            (0..4).map(|place| cluster.store(place / 2, power(place), [at(0, 1.0); 3])).collect();
        cluster.step(&log);
        cluster.flow.finish().keys().map(|(meter, _)| meter.parse().unwrap()).collect::<Vec<usize>>()
    };
    let pairs =
        (0..1500).map(winners).filter_map(|meters| Some(meters[0] + meters.get(1)? * (meters[1] - 1) / 2));
    assert!(is_uniform(pairs, 6));
}

#[test]
fn the_sample_does_not_depend_on_how_the_log_is_cut() {
    let [whole, in_steps] = [1000, 3].map(|length| {
        let mut cluster = Cluster::new(&[bernoulli(7, "1d")], 1, 4);
        unequal_log(&mut cluster, 500).chunks(length).for_each(|batches| cluster.step(batches));
        cluster.flow.finish()
    });
    assert_eq!((count(&whole), &whole), (7, &in_steps));
}

#[test]
fn a_step_that_is_refused_changes_nothing() {
    let mut cluster = Cluster::new(&[bernoulli(2, 100)], 1, 4);
    let log = unequal_log(&mut cluster, 150);
    let (first, second) = (&log[..20], &log[20..24]);
    let checkpoint = cluster.flow.pipeline.clone();
    let early = cluster.ask(&cluster.call(), first);
    cluster.gather(first, &early).unwrap();
    let (replies, too_many) =
        (cluster.ask(&cluster.call(), second), cluster.ask(&cluster.call(), &log[20..]));
    let before = cluster.state();
    assert!(matches!(cluster.gather(first, &early), Err(Refusal::Taken { .. })));
    assert!(matches!(cluster.gather(second, &early), Err(Refusal::Unanswered { .. })));
    assert!(matches!(cluster.gather(second, &replies[1..]), Err(Refusal::Unanswered { .. })));
    assert!(matches!(cluster.gather(&log[20..], &too_many), Err(Refusal::NoRoom { .. })));
    assert_eq!(cluster.state(), before);

    // These replies left out what a coordinator in an earlier round may need.
    let ahead = std::mem::replace(&mut cluster.flow.pipeline, checkpoint);
    assert!(matches!(cluster.gather(second, &replies), Err(Refusal::Unanswered { .. })));
    cluster.flow.pipeline = ahead;
    cluster.flow.retune(plan(&[bernoulli(2, 100)], 1, Tier::Stored));
    assert!(matches!(cluster.gather(second, &replies), Err(Refusal::Unanswered { .. })));
    cluster.step(second);
}

#[test]
fn sites_give_the_rows_and_counts_of_one_node() {
    let stages = [
        json!({"range": {"max": 400}}),
        json!({"query": {"where": {"value": {"above": 20}}}}),
        json!({"bloom": {"keywords": ["0", "1", "3"]}}),
        json!({"hash": {"rate": 0.5, "by": "time"}}),
        bernoulli(1000, "2h"),
        json!({"systematic": {"every": 2}}),
    ];
    let stages: Vec<_> = stages.iter().map(|kind| json!({"kind": kind})).collect();
    let file: PlanFile = serde_json::from_value(json!({"source": {"meter": "?"}, "stage": stages})).unwrap();
    let [at_sites, central] = [Cluster::step, Cluster::fetch].map(|take| {
        let mut cluster = Cluster::of(file.plan(Tier::Stored), 4);
        let mut log = unequal_log(&mut cluster, 500);
        log.push(cluster.store(1, power("outside"), [at(0, 50.0)]));
        log.chunks(16).for_each(|batches| take(&mut cluster, batches));
        cluster.flow.flush();
        (cluster.flow.pipeline.counts(), cluster.flow.report.left_out, cluster.flow.output)
    });
    assert!(kept(&central.2).any(|reading| reading.flags == Flags::OUT_OF_RANGE && reading.weight == 4.0));
    assert_eq!(at_sites, central);
}

#[test]
fn a_plan_that_sites_cannot_run_has_no_call() {
    let has_call = |stages: &[Value], tier| Pipeline::new(plan(stages, 0, tier)).call().is_some();
    let sampler = || bernoulli(5, "1h");
    assert!(has_call(&[sampler(), json!({"deadband": {"band": 1}})], Tier::Stored));
    assert!(!has_call(&[], Tier::Stored) && !has_call(&[sampler()], Tier::Edge));
    for earlier in [
        json!({"deadband": {"band": 1}}),
        json!({"reservoir": {"size": 1, "window": 5}}),
        json!({"sigma": {}}),
        json!({"query": {"where": {"not": {"flags": {"has": "repeated"}}}}}),
        json!({"bloom": {"keywords": vec!["a"; 1001]}}),
    ] {
        assert!(!has_call(&[earlier.clone(), sampler()], Tier::Stored), "{earlier}");
    }
    let lets_others_by = json!({"stage": [{"kind": sampler(), "channel": "power"}]});
    assert!(
        Pipeline::new(serde_json::from_value::<PlanFile>(lets_others_by).unwrap().plan(Tier::Stored))
            .call()
            .is_none()
    );
}

#[test]
fn a_window_in_time_ends_by_the_fleets_clock() {
    let mut cluster = Cluster::new(&[bernoulli(3, "1h")], 1, 3);
    let step = |cluster: &mut Cluster, meters, time| {
        let batches = cluster.round(meters, time);
        cluster.step(&batches);
        cluster.ended()
    };
    assert_eq!(step(&mut cluster, 0..9, 0), []);
    assert_eq!(step(&mut cluster, 0..9, HOUR + 4 * MINUTE), []);

    // A wrong clock ends nothing, even as the only one that the sites or the coordinator know.
    let wrong = cluster.round([0], 1000 * HOUR);
    cluster.fetch(&wrong);
    for meter in 0..3 {
        cluster.sites[meter] = Site::default();
        assert_eq!(step(&mut cluster, meter..meter + 1, if meter < 2 { 1000 * HOUR } else { HOUR }), []);
    }
    assert_eq!(step(&mut cluster, 2..4, HOUR + 5 * MINUTE), []);
    assert_eq!(step(&mut cluster, 4..5, HOUR + 5 * MINUTE), [(Span::Time(0..HOUR), 9)]);

    let fetched = cluster.round(0..9, 3 * HOUR);
    cluster.fetch(&fetched);
    assert_eq!(cluster.ended(), [(Span::Time(HOUR..2 * HOUR), 13)]);
}

#[test]
fn a_coordinator_that_goes_back_is_not_hurried_by_what_sites_have_seen() {
    let mut cluster = Cluster::new(&[bernoulli(3, "1h")], 1, 1);
    let (first, later) = (cluster.round(0..9, 0), cluster.round(0..9, 5 * HOUR));
    let checkpoint = cluster.flow.pipeline.clone();
    cluster.step(&[first.clone(), later.clone()].concat());
    cluster.flow.pipeline = checkpoint;
    first.chunks(3).chain([&later[..]]).for_each(|batches| cluster.step(batches));
    assert_eq!(cluster.ended(), [(Span::Time(0..HOUR), 9)]);
}

#[test]
fn a_share_with_too_many_windows_says_where_to_cut() {
    let mut cluster = Cluster::new(&[bernoulli(1, "1m")], 1, 1);
    let mut batch =
        |first| cluster.store(0, power(first), (first..first + 10_000).map(|time| at(time * MINUTE, 0.1)));
    let log: Vec<_> = (0..9).map(|number| batch(number * 10_000)).collect();
    let replies = cluster.ask(&cluster.call(), &log);
    let Err(Refusal::TooLarge { partition: 0, offset }) = cluster.gather(&log, &replies) else { panic!() };
    let fitting = &log[..offset as usize];
    let replies = cluster.ask(&cluster.call(), fitting);
    assert!(offset > 4 && postcard::to_allocvec(&replies[0]).unwrap().len() < MAX_REPLY_BYTES);
    cluster.gather(fitting, &replies).unwrap();
}

#[test]
fn a_window_that_is_reopened_merges_into_one_uniform_sample() {
    let merged = |seed| {
        let mut cluster = Cluster::new(&[bernoulli(5, "1h")], seed, 4);
        let log = unequal_log(&mut cluster, 60);
        for batches in [&log[..1], &log[1..18], &log[18..]] {
            cluster.step(batches);
            cluster.flow.flush();
        }
        let parts = cluster.flow.pipeline.take_samples();
        assert_eq!((parts.len(), parts[1].merged(&parts[1])), (3, None));
        let whole = parts.into_iter().reduce(|whole, part| whole.merged(&part).unwrap()).unwrap();
        assert!(whole.readings().all(|(_, reading)| reading.weight == 12.0));
        whole.readings().map(|(_, reading)| minute(&reading)).collect()
    };
    assert!(includes_evenly(&(0..500).map(merged).collect::<Vec<_>>(), 60, 5));
}

/// Offers, and calls with their replies. Each site has a share of every step.
fn messages(sites: usize, readings: usize, step: usize) -> (usize, usize) {
    let mut cluster = Cluster::new(&[bernoulli(100, "1h")], 1, sites);
    let (mut offers, mut others) = (0, 0);
    for first in (0..readings).step_by(step) {
        let length = step.min(readings - first);
        let mut share =
            |site| cluster.store(site, power(site), (site..length).step_by(sites).map(|_| at(0, 1.0)));
        let batches: Vec<_> = (0..sites).map(&mut share).collect();
        let replies = cluster.ask(&cluster.call(), &batches);
        assert!(replies.iter().all(|reply| reply.offers() <= 100));
        offers += replies.iter().map(Reply::offers).sum::<usize>();
        others += 2 * replies.len();
        cluster.gather(&batches, &replies).unwrap();
    }
    let output = cluster.flow.finish();
    assert!(count(&output) == 100 && kept(&output).all(|reading| reading.weight == readings as f64 / 100.0));
    (offers, others)
}

#[test]
fn messages_grow_with_the_logarithm_of_the_readings() {
    for (sites, step) in [(8, 16_384), (3, 16_384), (8, 1_000_000), (3, 1_000_000)] {
        let (offers, others) = messages(sites, 1_000_000, step);
        println!("{sites} sites, steps of {step}: {offers} offers, {others} calls and replies");
        assert!(offers + others < 3 * (sites + 100) * 1_000_000_usize.ilog2() as usize / 2);
    }
}

//! Packing batches, and refusing those that are not what they claim.

use std::collections::BTreeSet;

use wattmesh_protocol::codec::CodecError;
use wattmesh_protocol::delivery::Catalogs;
use wattmesh_protocol::frame::FrameError;
use wattmesh_protocol::{
    Batch, BatchError, Block, Catalog, Columns, Findings, Key, Packer, Scope, Series, SeriesError,
    TIME_RANGE, to_bytes,
};

use crate::samples::{START, outlier, power, push_run, run_of, spike};

fn catalog(meters: &[&str]) -> Catalog {
    meters.iter().map(|meter| power(meter)).collect::<Vec<_>>().into()
}

/// Packs one reading for each of the series.
fn pack(packer: &mut Packer, catalog: &Catalog, series: &[u32]) -> Vec<Batch> {
    let mut columns = Columns::default();
    (0..).zip(series).for_each(|(at, &series)| push_run(&mut columns, series, &[at], &[at as f64]));
    packer.pack(catalog, &columns, Findings::default())
}

fn under<'a>(batches: &'a [Batch], meter: &str) -> &'a Batch {
    batches.iter().find(|batch| batch.key == Key::of(meter)).expect("a batch under the meter's key")
}

#[test]
fn each_key_gets_one_batch_with_each_series_joined_in_order() {
    let meters = ["flat-1", "flat-2", "flat-6"];
    assert_eq!(Key::of("flat-1"), Key::of("flat-6"));
    let batches = pack(&mut Packer::new(0), &catalog(&meters), &[2, 0, 1, 2, 0]);
    assert_eq!((batches.len(), under(&batches, "flat-2").readings), (2, 1));

    let mut columns = Columns::default();
    assert_eq!(
        under(&batches, "flat-1").open("pi", &mut columns),
        Ok(vec![power("flat-1"), power("flat-6")])
    );
    assert_eq!(columns.runs().map(|run| run.times).collect::<Vec<_>>(), [[1, 4], [0, 3]]);
}

#[test]
fn each_key_is_a_stream_without_gaps_even_as_the_catalog_grows() {
    let mut packer = Packer::new(u64::MAX);
    let first = pack(&mut packer, &catalog(&["flat-1"]), &[0]);
    let second = pack(&mut packer, &catalog(&["flat-1", "flat-2"]), &[0, 1]);
    let ids =
        [under(&first, "flat-1"), under(&second, "flat-1"), under(&second, "flat-2")].map(|batch| batch.id);
    assert_eq!(ids.map(|id| id.sequence), [0, 1, 0]);
    assert!(ids[0].stream == ids[1].stream && ids[1].stream != ids[2].stream);
}

#[test]
fn another_start_gives_other_names() {
    let ids = [1, 1 << 40].map(|random| pack(&mut Packer::new(random), &catalog(&["a"]), &[0])[0].id);
    assert_eq!(BTreeSet::from(ids).len(), 2);
}

#[test]
fn findings_travel_under_their_meters_key_even_without_readings() {
    let findings = Findings { alerts: vec![spike("flat-1")], outliers: vec![outlier("flat-2")] };
    let batches = Packer::new(0).pack(&catalog(&[]), &Columns::default(), findings.clone());
    assert_eq!(under(&batches, "flat-1").findings.alerts, findings.alerts);
    assert_eq!(under(&batches, "flat-2").findings.outliers, findings.outliers);
    assert!(batches.iter().all(|batch| batch.open("pi", &mut Columns::default()) == Ok(Vec::new())));
}

#[test]
fn nothing_makes_no_batch() {
    assert_eq!(pack(&mut Packer::new(0), &catalog(&["a"]), &[]), []);
}

#[test]
fn a_left_out_catalog_needs_a_session_that_carried_it() {
    let whole = sound_batch();
    let (mut first, mut second, mut sending) = (whole.clone(), whole.clone(), Catalogs::default());
    sending.shorten(&mut first);
    sending.shorten(&mut second);
    assert!(second.block.catalog.is_empty());

    let mut receiving = Catalogs::default();
    assert_eq!(receiving.restore(&mut second), Err(FrameError::Malformed));
    receiving.restore(&mut first).and_then(|()| receiving.restore(&mut second)).unwrap();
    assert_eq!(second, whole);
}

fn sound_batch() -> Batch {
    let findings = Findings { alerts: vec![spike("flat-1")], outliers: vec![outlier("flat-1")] };
    Packer::new(0).pack(&catalog(&["flat-1"]), &run_of(&[1.0]), findings).remove(0)
}

#[track_caller]
fn assert_refused(reason: impl Into<BatchError>, spoil: impl FnOnce(&mut Batch)) {
    let mut batch = sound_batch();
    assert!(batch.open("pi", &mut Columns::default()).is_ok());
    spoil(&mut batch);
    assert_eq!(batch.open("pi", &mut Columns::default()), Err(reason.into()));
}

fn set_series(batch: &mut Batch, series: &[Series]) {
    batch.block.catalog = to_bytes(&series).into();
}

#[test]
fn a_block_that_disagrees_with_itself_is_refused() {
    assert_refused(BatchError::Inconsistent("malformed catalog"), |batch| batch.block.catalog.truncate(3));
    assert_refused(CodecError("cut short"), |batch| batch.block.columns.truncate(3));
    let mismatch = BatchError::Inconsistent("the catalog does not match the columns");
    assert_refused(mismatch, |batch| set_series(batch, &[]));
    assert_refused(BatchError::Inconsistent("the count of readings is wrong"), |batch| batch.readings += 1);
}

#[test]
fn a_time_outside_the_range_is_refused() {
    for time in [TIME_RANGE.start() - 1, TIME_RANGE.end() + 1, START * 1000] {
        let mut columns = Columns::default();
        push_run(&mut columns, 0, &[time], &[1.0]);
        let block = Block::pack(&catalog(&["flat-1"]), &columns);
        assert_refused(BatchError::Inconsistent("a time is out of range"), |batch| batch.block = block);
    }
}

#[test]
fn anything_under_the_wrong_key_is_refused() {
    assert_refused(BatchError::Inconsistent("the key is out of range"), |batch| batch.key = Key(64));
    let wrong = || BatchError::Inconsistent("a meter is under the wrong key");
    assert_refused(wrong(), |batch| set_series(batch, &[power("flat-2")]));
    assert_refused(wrong(), |batch| batch.findings.alerts.push(spike("flat-2")));
    assert_refused(wrong(), |batch| batch.findings.outliers.push(outlier("flat-2")));
}

#[test]
fn a_series_with_bad_names_is_refused() {
    let labelled = |labels| [Series { labels, ..power("flat-1") }];
    assert_refused(SeriesError::Empty("meter name"), |batch| set_series(batch, &[power("")]));
    let (too_many, broken) = (vec![("a".into(), "b".into()); 17], vec![("a".into(), "\n".into())]);
    assert_refused(SeriesError::TooManyLabels, |batch| set_series(batch, &labelled(too_many)));
    assert_refused(SeriesError::Control("label"), |batch| set_series(batch, &labelled(broken)));
}

#[test]
fn an_alert_about_another_agent_is_refused() {
    let reason = BatchError::Inconsistent("an agent may raise alerts only about itself and its meters");
    let other = Scope::Many { subject: "flat-1".into(), meters: Vec::new() };
    assert_refused(reason, |batch| batch.findings.alerts[0].scope = other);
}

#[test]
fn findings_that_a_broker_would_not_take_are_refused() {
    assert_refused(SeriesError::Empty("channel name"), |batch| batch.findings.alerts[0].channel = "".into());
    assert_refused(SeriesError::Control("unit"), |batch| batch.findings.outliers[0].unit = "\0".into());
    let many = Scope::Many { subject: "pi".into(), meters: vec!["x".repeat(201).into()] };
    assert_refused(SeriesError::TooLong("meter name"), |batch| batch.findings.alerts[0].scope = many);
    for message in ["x".repeat(2001), "a\nb".into()] {
        let reason = BatchError::Inconsistent("an alert's message is too long or holds a control character");
        assert_refused(reason, |batch| batch.findings.alerts[0].message = message);
    }
}

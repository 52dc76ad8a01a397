//! Bytes that are on cards, in logs and on the wire. Every later release has to read them.
//!
//! If a test here fails, the format has changed: undo that, or give the new format a new version.
//! Only the codec's encoder may come to choose other bytes, as long as these still decode.

use wattmesh_protocol::delivery::{Follows, Ledger, Parcel, Receipt, Verdict};
use wattmesh_protocol::fleet::{Application, Profile, Refusal, Transport, Uptake};
use wattmesh_protocol::frame::{Frame, Standing};
use wattmesh_protocol::{
    Acknowledgement, Alert, AlertId, AlertKind, Batch, BatchId, Columns, Findings, Flags, Key, MINUTE,
    Packer, Period, Scope, Series, SeriesKind, Severity, StreamId, codec, to_bytes,
};

use crate::samples::{START, each_second, exactly, outlier, power, push_run, run_of, spike, wire};

const ID: BatchId = BatchId { stream: StreamId(0x0102_0304_0506_0708), sequence: 300 };

#[track_caller]
fn assert_bytes(bytes: &[u8], golden: &str) {
    let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!(hex, golden.replace(char::is_whitespace, ""));
}

#[track_caller]
fn assert_frame(frame: Frame, golden: &str) {
    let mut bytes = wire(&frame);
    assert_bytes(&bytes, golden);
    assert_eq!(Frame::decode(&mut bytes), Ok(Some(frame)));
}

#[track_caller]
fn assert_columns(columns: &Columns, golden: &str) {
    let (mut bytes, mut decoded) = (Vec::new(), Columns::default());
    codec::encode(columns, &mut bytes);
    assert_bytes(&bytes, golden);
    assert_eq!(codec::decode(&bytes, &mut decoded), Ok(()));
    assert_eq!(exactly(&decoded), exactly(columns));
}

#[test]
fn frames_that_steer_an_exchange() {
    assert_frame(Frame::Open, "01 01000000 8def02d2 00");
    assert_frame(Frame::Relay(vec!["pi".into()], Transport::Tcp), "01 06000000 151b3e7a 010102706901");
    assert_frame(Frame::Ready(1), "01 02000000 5111e19d 0202");
    assert_frame(Frame::Published, "01 01000000 b84a613b 06");
    assert_frame(Frame::NoBroker, "01 01000000 2e7a664c 07");
    let standing = Standing { is_behind: true, interval: Period(MINUTE), backlog: 300, dropped: 5 };
    assert_frame(Frame::Standing(standing), "01 08000000 82e24b9a 08 01 02316d ac02 05");
    assert_frame(Frame::Ping, "01 01000000 2957deab 09");
    assert_frame(Frame::Tasks(300), "01 03000000 0dce6a1e 0a ac02");
}

#[test]
fn frames_that_manage_an_agent() {
    assert_frame(Frame::Ahead(Vec::new()), "01 02000000 34cb2da2 0b00");
    assert_frame(Frame::Usage(300), "01 03000000 bfb2e71a 0cac02");
    let (labels, refused) = ([("a".into(), "b".into())].into(), Some(Refusal::new(8, "no")));
    assert_frame(
        Frame::Uptake(Some(Uptake { labels, applied: Some(7), refused })),
        "01 0e000000 a04b3d3c 0d01010161016201070108026e6f",
    );
    assert_frame(
        Frame::Profile(Some(Profile { name: "p".into(), version: 7, text: "t".into() })),
        "01 07000000 4b6c6c1b 0e010170070174",
    );
    let application = Application { name: "pi".into(), secret: [7; 16], key: "k".into() };
    assert_frame(
        Frame::Enrol(application),
        "01 16000000 f22f3ab5 0f02706907070707070707070707070707070707016b",
    );
    assert_frame(
        Frame::Certificate(["a".into(), "b".into(), "c".into()]),
        "01 07000000 60b7f3ab 10016101620163",
    );
    assert_frame(Frame::Refused("no".into()), "01 04000000 680116ec 11026e6f");
}

#[test]
fn parcels() {
    let series = Series { labels: vec![("site".into(), "north".into())], thinned: true, ..power("a") };
    let findings = Findings { alerts: Vec::new(), outliers: vec![outlier("a")] };
    let batch = Packer::new(ID.stream.0).pack(&vec![series].into(), &run_of(&[1.5, 9.5]), findings).remove(0);
    assert_frame(
        Frame::Parcels(vec![Parcel {
            follows: Follows::Batch(ID),
            batch: Batch { roll_call: Some(vec![AlertId(7)]), ..batch },
        }]),
        "01 76000000 dfe32f9b 0301020807060504030201ac022707060504030201001f021a01016105706f776572026b570
         0010473697465056e6f72746801130101010280eeb7c5da68d00f00011ea0010001000001016105706f776572026b5780e
         eb7c5da680000000000002340000000000000f03f000000000000d03f010107",
    );
}

#[test]
fn receipts() {
    let verdicts = [Verdict::Stored, Verdict::Retry, Verdict::Refused("no".into())];
    assert_frame(
        Frame::Receipts(verdicts.map(|verdict| Receipt { id: ID, verdict }).into()),
        "01 26000000 4c19afa2 04030807060504030201ac02000807060504030201ac02010807060504030201ac0202026e6
         f",
    );
}

#[test]
fn findings() {
    let one =
        Alert { unit: "kW".into(), value: Some(9.5), expected: Some(1.0), raised: START + 1, ..spike("a") };
    let scope = Scope::Many { subject: "pi".into(), meters: vec!["a".into(), "b".into()] };
    let many = Alert::warning(AlertKind::SpoolFull, scope, "spool", START, "full".into()).resolved(START + 2);
    let many =
        Alert { acknowledged: Some(Acknowledgement { by: "ann".into(), at: 1 }), is_silenced: true, ..many };
    assert_frame(
        Frame::Findings(Findings { alerts: vec![one, many], outliers: vec![outlier("a")] }),
        "01 b4000000 1b598ded 0502f8c887949e9299f80f01010000016105706f776572026b5701000000000000234001000
         000000000f03f80eeb7c5da6882eeb7c5da6880eeb7c5da6800046869676800008fa08baddab89798c90102010301027
         06902016101620573706f6f6c00000080eeb7c5da6880eeb7c5da6884eeb7c5da680184eeb7c5da680466756c6c01036
         16e6e020101016105706f776572026b5780eeb7c5da680000000000002340000000000000f03f000000000000d03f",
    );
}

#[test]
fn the_numbers_of_variants_and_flags() {
    let alert_kinds = [AlertKind::Spike, AlertKind::Dropout, AlertKind::NameClash, AlertKind::SpoolFull];
    assert_bytes(&to_bytes(&alert_kinds), "00 01 02 03");
    assert_bytes(&to_bytes(&[Severity::Info, Severity::Warning, Severity::Critical]), "00 01 02");
    assert_bytes(&to_bytes(&[SeriesKind::Gauge, SeriesKind::Counter, SeriesKind::Amount]), "00 01 02");
    assert_bytes(&to_bytes(&[Follows::Nothing, Follows::Previous]), "00 01");
    let flags = [Flags::OUTLIER, Flags::OUT_OF_RANGE, Flags::REPEATED, Flags::LATE];
    assert_bytes(&flags.map(|flag| flag.bits()), "01 02 04 08");
    assert_bytes(
        &[Flags::SUSPECT, Flags::HEARTBEAT, Flags::RESTAMPED, Flags::ESTIMATED].map(|flag| flag.bits()),
        "10 20 40 80",
    );
}

#[test]
fn ledger() {
    let mut ledger = Ledger::default();
    let other = BatchId { stream: StreamId(9), sequence: 0 };
    [(7, ID), (7, other), (2, other)].into_iter().for_each(|(key, id)| ledger.record(Key(key), id));
    let bytes = to_bytes(&ledger);
    assert_bytes(&bytes, "02  02 01 0900000000000000 00  07 02 0807060504030201 ac02 0900000000000000 00");
    assert_eq!(postcard::from_bytes(&bytes), Ok(ledger));
}

#[test]
fn hashes() {
    assert_bytes(&["a", "flat-12", "Zähler", &"m".repeat(200)].map(|meter| Key::of(meter).0), "1f380b2a");
    assert_bytes(&["a@b", "_a", &"m".repeat(100)].map(|meter| Key::of(meter).0), "1f1f2a");
    assert_bytes(&AlertId::of(&["flat-12", "power", "spike"], START).0.to_be_bytes(), "de1d5045c9234cd2");
    assert_eq!(spike("flat-12").id, AlertId::of(&["flat-12", "power", "spike"], START));
}

/// One run at time zero for each value, so that all but the first are a tag and an integer.
fn singles(values: &[f64]) -> Columns {
    let mut columns = Columns::default();
    (0..).zip(values).for_each(|(series, &value)| push_run(&mut columns, series, &[0], &[value]));
    columns
}

#[test]
fn each_form_of_value() {
    assert_columns(&singles(&[1.0, 0.1, 0.01, 0.001]), "01 04  20 01 00 02  31 02  32 02  33 02");
    assert_columns(&singles(&[1e-4, 1e-5, 1e-6, 1e-7]), "01 04  28 01 00 02  39 02  3a 02  3b 02");
    assert_columns(&singles(&[1e-8, 1e-9, -1e-12]), "01 03  2c 01 00 02  3d 02  3e 01");
    assert_columns(&singles(&[0.1_f32, 0.01, 0.001].map(f64::from)), "01 03  24 01 00 02  35 02  36 02");
    assert_columns(
        &singles(&[std::f32::consts::PI.into(), std::f64::consts::PI]),
        "0102270100b6bfc884083fb0b4a1c4eafe90898001",
    );
}

#[test]
fn no_runs() {
    assert_columns(&Columns::default(), "01 00");
}

#[test]
fn constant_steady_and_packed_values_on_shared_times() {
    let mut columns = run_of(&[230.0; 20]);
    push_run(&mut columns, 1, &each_second(20), &std::array::from_fn::<_, 20, _>(|at| 5.0 * at as f64));
    push_run(&mut columns, 2, &each_second(20), &std::array::from_fn::<_, 20, _>(|at| (at * at % 7) as f64));
    assert_columns(&columns, "0103201480eeb7c5da68d00f0013cc0310000a001310000003f2c0461ed8c8030301");
}

#[test]
fn corrections() {
    let values = [0.1, 0.2, 0.1 + 0.2, 0.4, f64::from_bits(0x7ff0_0000_0000_0001), 0.6, 0.7, 0.8, -0.0, 0.9];
    assert_columns(
        &run_of(&values),
        "0101410a80eeb7c5da68d00f000902000542084084781203020201ce99b3e6cc99b396800103ffffffffffffffffff01",
    );
}

#[test]
fn times_in_milliseconds_in_seconds_and_at_the_extremes() {
    let mut columns = Columns::default();
    push_run(&mut columns, 0, &[0, 1003, 1998, 3000].map(|time| START + time), &[0.0; 4]);
    push_run(&mut columns, 1, &[1000, 2000, 5000, 6000].map(|time| START + time), &[0.0; 4]);
    push_run(&mut columns, 2, &[0, i64::MIN, i64::MAX, 0], &[0.0; 4]);
    assert_columns(
        &columns,
        "0103200480eeb7c5da68d40f04d200002004d00fd00f832000002004cffdb7c5da680040ffffffffffffffff01000000
         00000000fdffffffffffffff00",
    );
}

#[test]
fn flags() {
    let mut columns = run_of(&[1.0; 12]);
    columns.flags[10..].copy_from_slice(&[Flags::OUTLIER, Flags::from_bits_retain(0xff)]);
    assert_columns(&columns, "0101a00c80eeb7c5da68d00f000b02000000090902f803");
}

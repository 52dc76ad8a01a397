//! Framing: what a reader does with bytes that are split, damaged or hostile.

use bytes::BytesMut;
use wattmesh_protocol::delivery::{Follows, Parcel};
use wattmesh_protocol::frame::{Frame, FrameError, MAX_PAYLOAD, VERSION};
use wattmesh_protocol::{Catalog, Columns, Findings, Key, Packer, to_bytes};

use crate::samples::{outlier, power, run_of, spike, wire};

fn frames() -> [Frame; 4] {
    let findings = Findings { alerts: vec![spike("a")], outliers: vec![outlier("a")] };
    [Frame::Open, Frame::Findings(findings), Frame::Refused("no".into()), Frame::Receipts(Vec::new())]
}

fn header(version: u8, length: usize, checksum: u32) -> BytesMut {
    [version].into_iter().chain((length as u32).to_le_bytes()).chain(checksum.to_le_bytes()).collect()
}

#[test]
fn frames_arrive_whole_however_the_stream_is_split() {
    let stream: Vec<u8> = frames().iter().flat_map(wire).collect();
    for chunk_size in 1..=stream.len() {
        let (mut input, mut received) = (BytesMut::new(), Vec::new());
        for chunk in stream.chunks(chunk_size) {
            input.extend_from_slice(chunk);
            received.extend(std::iter::from_fn(|| Frame::decode(&mut input).unwrap()));
        }
        assert_eq!((received, input.len()), (frames().to_vec(), 0), "chunks of {chunk_size}");
    }
}

#[test]
fn an_oversized_frame_is_refused_from_its_header_alone() {
    assert_eq!(Frame::decode(&mut header(VERSION, MAX_PAYLOAD, 0)), Ok(None));
    let over = MAX_PAYLOAD + 1;
    assert_eq!(Frame::decode(&mut header(VERSION, over, 0)), Err(FrameError::Oversized(over)));
}

#[test]
fn an_oversized_frame_is_not_written() {
    let mut out = BytesMut::new();
    let result = Frame::Refused("x".repeat(MAX_PAYLOAD)).encode(&mut out);
    assert!(matches!(result, Err(FrameError::Oversized(_))) && out.is_empty());
}

#[test]
fn more_parcels_than_keys_are_refused() {
    let findings = Findings { alerts: vec![spike("a")], outliers: Vec::new() };
    let batch = Packer::new(0).pack(&Catalog::default(), &Columns::default(), findings).remove(0);
    let parcels =
        |count| Frame::Parcels(vec![Parcel { follows: Follows::Nothing, batch: batch.clone() }; count]);
    assert_eq!(Frame::decode(&mut wire(&parcels(Key::COUNT))), Ok(Some(parcels(Key::COUNT))));
    assert_eq!(Frame::decode(&mut wire(&parcels(Key::COUNT + 1))), Err(FrameError::Malformed));
}

#[test]
fn another_version_is_refused_by_name() {
    assert_eq!(Frame::decode(&mut header(VERSION + 1, 1, 0)), Err(FrameError::Version(VERSION + 1)));
}

#[test]
fn no_flipped_bit_yields_a_frame() {
    for intact in frames().iter().map(wire) {
        for bit in 0..8 * intact.len() {
            let mut damaged = intact.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(!matches!(Frame::decode(&mut damaged), Ok(Some(_))), "bit {bit} of {intact:?}");
        }
    }
}

#[test]
fn a_right_checksum_does_not_excuse_a_malformed_payload() {
    let (empty, unknown_variant, trailing_byte) = (&[][..], &[99][..], &[0, 0][..]);
    let endless_list = &[3, 0xff, 0xff, 0xff, 0xff, 0x0f][..];
    for payload in [empty, unknown_variant, trailing_byte, endless_list] {
        let mut input = header(VERSION, payload.len(), crc32fast::hash(payload));
        input.extend_from_slice(payload);
        assert_eq!(Frame::decode(&mut input), Err(FrameError::Malformed), "{payload:?}");
    }
}

#[test]
fn the_fuzzers_checks_hold_for_mangled_frames() {
    let findings = Findings { alerts: vec![spike("a")], outliers: vec![outlier("a")] };
    let batch =
        Packer::new(0).pack(&vec![power("a")].into(), &run_of(&[1.5, 2.25, 0.1, f64::NAN, 9.0]), findings);
    let parcels =
        Frame::Parcels(batch.into_iter().map(|batch| Parcel { follows: Follows::Nothing, batch }).collect());
    assert_eq!([&to_bytes(&parcels), &*wire(&parcels)].map(crate::fuzz::check), [5, 5]);
    let (mut random, payloads) = (fastrand::Rng::with_seed(1), frames().into_iter().chain([parcels]));
    for intact in payloads.map(|frame| to_bytes(&frame)) {
        for _ in 0..5000 {
            let mut payload = intact.clone();
            for _ in 0..random.usize(1..4) {
                let place = random.usize(..=payload.len());
                let end = (place + random.usize(..3)).min(payload.len());
                payload.splice(place..end, random.bool().then(|| random.u8(..)));
            }
            crate::fuzz::check(&payload);
        }
    }
}

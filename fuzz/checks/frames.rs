//! What must hold for any bytes on a link. The protocol's own tests call this too.

use bytes::BytesMut;
use wattmesh_protocol::delivery::Catalogs;
use wattmesh_protocol::frame::{Frame, VERSION};
use wattmesh_protocol::{Columns, codec};

/// The input is tried as a stream, and as a payload with a right header. Returns how many readings it gave.
pub fn check(input: &[u8]) -> usize {
    let header = [&[VERSION][..], &(input.len() as u32).to_le_bytes(), &crc32fast::hash(input).to_le_bytes()];
    [input, &[&header.concat(), input].concat()].into_iter().map(receive).sum()
}

/// Does all that a gateway and an aggregator do before they trust a frame.
fn receive(stream: &[u8]) -> usize {
    let (mut stream, mut catalogs) = (BytesMut::from(stream), Catalogs::default());
    let (mut columns, mut readings) = (Columns::default(), 0);
    while let Ok(Some(frame)) = Frame::decode(&mut stream) {
        // A gateway writes it anew. Bytes are compared, since a value may be NaN.
        let relayed = wire(&frame);
        assert_eq!(
            Frame::decode(&mut relayed.clone()).map(|again| again.as_ref().map(wire)),
            Ok(Some(relayed))
        );
        match frame {
            Frame::Findings(findings) => _ = findings.check("agent"),
            Frame::Parcels(parcels) => {
                for mut batch in parcels.into_iter().map(|parcel| parcel.batch) {
                    _ = catalogs.restore(&mut batch);
                    if let Ok(series) = batch.open("agent", &mut columns) {
                        assert!(
                            columns.len() == batch.readings as usize && columns.runs().len() == series.len()
                        );
                        readings += columns.len();
                    }
                    assert!(columns.len() <= codec::MAX_READINGS);
                }
            }
            _ => {}
        }
    }
    readings
}

fn wire(frame: &Frame) -> BytesMut {
    let mut bytes = BytesMut::new();
    frame.encode(&mut bytes).expect("a frame that came in fits");
    bytes
}

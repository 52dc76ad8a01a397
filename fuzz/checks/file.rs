//! What must hold for any whole file. The formats' own tests call this too.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use wattmesh_formats::{Hints, Order, Reader};
use wattmesh_protocol::{Catalog, Millis, Rows};

/// Surveying and unpacking never panic, and sorting changes nothing but the order.
pub fn check(content: &[u8]) {
    let Some(kept) = read(content, Order::File) else { return };
    let sorted = read(content, Order::Time).expect("a file that reads in its own order");
    let mut expected = kept;
    expected.sort_by_key(|&(time, _)| time);
    assert_eq!(sorted, expected);

    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    let packed = gzip.write_all(content).and_then(|()| gzip.finish()).expect("gzip in memory");
    assert!(read(&packed, Order::Time).is_none_or(|readings| readings.is_sorted_by_key(|&(time, _)| time)));
}

fn read(content: &[u8], order: Order) -> Option<Vec<(Millis, f64)>> {
    let mut file = tempfile::NamedTempFile::new().expect("a temporary file");
    file.write_all(content).expect("room for it");
    let hints = Hints { order: Some(order), timezone: "Europe/Berlin".parse().ok(), ..Hints::default() };
    let (mut reader, mut rows) = (Reader::open(&file, &hints).ok()?, Rows::default());
    reader.read(&mut Catalog::default(), &mut rows, usize::MAX, drop).ok()?;
    Some(rows.times.into_iter().zip(rows.values).collect())
}

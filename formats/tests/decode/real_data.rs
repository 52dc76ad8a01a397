//! Public data sets, read from `../shared/data` beside the checkout.

use std::collections::HashSet;
use std::path::Path;

use wattmesh_formats::Reader;
use wattmesh_protocol::{Catalog, MINUTE, Rows};

use crate::hints;

fn read(name: &str, settings: &str) -> Option<(Catalog, Rows)> {
    let path = Path::new("../../shared/data").join(name);
    if !path.exists() {
        assert!(std::env::var("CI").as_deref() != Ok("true"), "{} is missing", path.display());
        eprintln!("skipped: {} is missing", path.display());
        return None;
    }
    let (mut catalog, mut rows) = (Catalog::default(), Rows::default());
    let mut reader = Reader::open(&path, &hints(settings)).expect("a file that opens");
    let mut limit = 0;
    while reader
        .read(&mut catalog, &mut rows, limit, |bad| panic!("{name}: {bad}"))
        .expect("a file that reads")
    {
        limit += 1000;
    }
    assert_eq!(Some(reader.progress()), reader.size());
    Some((catalog, rows))
}

#[test]
fn an_apartment_in_wall_clock_time_keeps_every_row_apart() {
    let Some((catalog, rows)) = read("umass/Apt10_2015.csv", "timezone = 'America/New_York'") else { return };
    assert_eq!(HashSet::<_>::from_iter(&rows.times).len(), 56_683);
    assert_eq!(crate::printed(&catalog, &rows)[0], "Apt10_2015,value,2015-01-01T05:00:00Z,1.942324444,");
}

#[test]
fn month_first_dates_are_found_by_looking_ahead() {
    let Some((_, rows)) = read("london/MAC000002.csv", "") else { return };
    assert_eq!(rows.len(), 17_520);
    assert!(rows.times.windows(2).all(|pair| pair[1] - pair[0] == 30 * MINUTE));
}

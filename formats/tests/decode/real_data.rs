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

#[test]
fn exports_give_their_counts_and_sums() {
    for (name, channel, count, sum) in [
        ("fluvius_nl.csv", "Afname Dag", 547, 18.142),
        ("homewizard_cumulative.csv", "import_t1", 2880, 25_275_866.349),
        ("shelly_em3.csv", "active_energy_a", 57_158, 1_923_176.27),
        ("uci_household.txt", "global_active_power", 12_255, 22_331.868),
    ] {
        let Some((catalog, rows)) = read(&format!("exports/{name}"), "") else { return };
        let of_channel = rows.iter().filter(|(id, ..)| &*catalog[*id].channel == channel);
        let values: Vec<f64> = of_channel.map(|(_, _, value, _)| value).collect();
        assert_eq!(values.len(), count, "{name}");
        assert!((values.iter().sum::<f64>() - sum).abs() < 0.001, "{name}");
    }
}

//! As-of reads against a naive list of versions.

use serde_json::{from_value, json};
use wattmesh_tests::chronicle::{Chronicle, DAYS};

use crate::sketch::Sketch;

#[test]
fn any_order_of_arrival_gives_what_the_order_of_time_does() {
    for seed in 0..60 {
        let (mut chronicle, mut grid) = (Chronicle::new(seed), Sketch::default());
        for step in 1..=40 {
            let (day, version) = chronicle.invent();
            match version.get("vertices") {
                Some(_) => grid.import(day, from_value(version).unwrap()).unwrap(),
                None => grid.edit(day, from_value(version).unwrap()).unwrap(),
            };
            for day in (-1..DAYS).filter(|_| step % 8 == 0) {
                assert_eq!(json!(grid.show(day)), chronicle.show(day), "seed {seed}, step {step}, day {day}");
            }
        }
    }
}

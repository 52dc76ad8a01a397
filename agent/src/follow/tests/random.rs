//! Appends, rotations, truncations and crashes in any order.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use wattmesh_protocol::{Catalog, Rows};

use super::{HEADER, Rig, lines, table};

#[test]
fn every_line_is_given_once_and_in_order() {
    for seed in 0..150 {
        println!("seed {seed}");
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let mut rig = Rig::new(&[if seed % 2 == 0 { "a.csv" } else { "a.csv*" }]);
        rig.write("a.csv", &table(1..=1));
        let mut last = 1;
        // A file can be followed through a change only if one of its readings was seen before it.
        let mut first_in_file = 1;
        for step in 0..40 {
            let is_known = rig.readings.len() >= first_in_file;
            let rotated = format!("a.csv.{step}");
            match random.random_range(0..10) {
                0..3 => {
                    let text = lines(last + 1..=last + random.random_range(1..30));
                    last += text.lines().count() as u32;
                    let (before, after) = text.split_at(random.random_range(0..text.len()));
                    rig.append("a.csv", before);
                    rig.poll(random.random_range(1..40));
                    rig.append("a.csv", after);
                }
                3 if is_known => {
                    rig.rename("a.csv", &rotated);
                    rig.write("a.csv", HEADER);
                    first_in_file = last as usize + 1;
                }
                4 if is_known => {
                    rig.copy("a.csv", &rotated);
                    rig.write("a.csv", if random.random() { HEADER } else { "" });
                    first_in_file = last as usize + 1;
                }
                5 if is_known => {
                    rig.copy("a.csv", ".new");
                    rig.rename(".new", "a.csv");
                    first_in_file = last as usize + 1;
                }
                6 => {
                    // A crash loses what was read and not yet stored.
                    rig.restart();
                    rig.follower.poll(&mut Catalog::default(), &mut Rows::default(), 5, rig.now, |_| {});
                    rig.restart();
                }
                7 => drop(rig.catch_up()),
                _ => drop(rig.poll(random.random_range(1..20))),
            }
        }
        rig.expect("a/power", 1..=last);
    }
}

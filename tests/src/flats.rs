//! Weeks of simulated flats, for the detectors that must first learn what is usual.

use std::f64::consts::TAU;

use jiff::Timestamp;

use crate::meters::noise;

/// 2024-01-01T00:00:00Z, in hours.
const FIRST_HOUR: i64 = 473_352;
const DAYS: i64 = 50;

/// What a fault makes of a reading, if it leaves one.
type Distortion = fn(f64) -> Option<f64>;

/// For each flat: the hour at which its fault starts, and how many it lasts.
const FAULTS: [(i64, i64, Distortion); 6] = [
    (36 * 24 + 3, 1, |kw| Some(kw + 12.0)),
    (37 * 24 + 9, 4, |_| Some(0.0)),
    (38 * 24 + 6, 12, |_| Some(0.9)),
    (39 * 24 + 1, 8, |_| None),
    (40 * 24, 72, |kw| Some(0.6 * kw + 0.8)),
    (44 * 24, 72, |kw| Some(0.5 * kw)),
];

/// The lines of a table of quarter-hours, with a fault of another kind in each flat after five sound weeks.
pub fn faulty_flats() -> Vec<String> {
    let mut lines = vec!["meter,time,kw\n".to_string()];
    for quarter in 0..DAYS * 96 {
        let time = Timestamp::from_second(FIRST_HOUR * 3600 + quarter * 900).unwrap();
        for (flat, (start, hours, distort)) in FAULTS.into_iter().enumerate() {
            let usual = (1.0 - 0.5 * (TAU * quarter as f64 / 96.0).cos()) * (0.9 + noise(lines.len()) / 5.0);
            let kw =
                if (start..start + hours).contains(&(quarter / 4)) { distort(usual) } else { Some(usual) };
            lines.extend(kw.map(|kw| format!("flat-{flat},{time},{kw:.3}\n")));
        }
    }
    lines
}

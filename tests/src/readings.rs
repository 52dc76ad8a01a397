//! Readings as `wattmesh query` and `wattmesh read` print them.

#[derive(Clone, Debug, PartialEq)]
pub struct Reading {
    pub meter: String,
    pub channel: String,
    pub time: String,
    /// The value's, so that equal means identical.
    pub bits: u64,
    pub unit: String,
    /// Empty without `--flags`.
    pub flags: String,
}

/// No name may need quotes.
pub fn readings(csv: &str) -> Vec<Reading> {
    let mut lines = csv.lines();
    assert_eq!(
        lines.next().map(|line| line.trim_end_matches(",flags")),
        Some("meter,channel,time,value,unit")
    );
    let reading = |line: &str| {
        let mut cells = line.split(',');
        let [meter, channel, time, value, unit, flags] =
            std::array::from_fn(|_| cells.next().unwrap_or_default().to_string());
        Reading { meter, channel, time, bits: value.parse::<f64>().unwrap().to_bits(), unit, flags }
    };
    lines.map(reading).collect()
}

/// Each meter's readings must be in the same order; how the meters interleave does not matter.
#[track_caller]
pub fn assert_same(found: &[Reading], expected: &[Reading]) {
    let [found, expected] = [found, expected].map(|readings| {
        let mut by_meter: Vec<_> = readings.iter().collect();
        by_meter.sort_by_key(|reading| &reading.meter);
        by_meter
    });
    let first_difference = found.iter().zip(&expected).find(|(found, expected)| found != expected);
    assert_eq!((found.len(), first_difference), (expected.len(), None));
}

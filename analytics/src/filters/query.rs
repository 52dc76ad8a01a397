//! `query`: keeps the readings that meet a typed AND/OR tree of conditions.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Catalog, Columns, Flags, Instant, Millis, Run, Series, SeriesId};

use crate::chain::{PerSeries, Seed};

const MAX_DEPTH: usize = 16;
const MAX_CONDITIONS: usize = 1000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Query {
    #[serde(rename = "where")]
    condition: Box<Condition>,
}

/// Holds if everything in it holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Condition {
    all: Vec<Condition>,
    any: Option<Vec<Condition>>,
    not: Option<Box<Condition>>,
    meter: Text,
    channel: Text,
    unit: Text,
    labels: BTreeMap<String, Text>,
    time: Times,
    value: Number,
    flags: FlagTest,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "a table such as { is = \"flat-12\" } or { contains = \"flat\" }"
)]
struct Text {
    is: Option<String>,
    is_not: Option<String>,
    contains: Option<String>,
    lacks: Option<String>,
}

/// Both ends count.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "a table such as { from = 2027-01-01, to = 2027-02-01T00:00:00Z }"
)]
struct Times {
    from: Option<Instant>,
    to: Option<Instant>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "a table such as { above = 5 } or { at_least = 0, below = 9 }"
)]
struct Number {
    is: Option<f64>,
    is_not: Option<f64>,
    above: Option<f64>,
    at_least: Option<f64>,
    below: Option<f64>,
    at_most: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table such as { has = \"outlier\" }")]
struct FlagTest {
    has: Option<Flag>,
    lacks: Option<Flag>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
struct Flag(Flags);

impl TryFrom<String> for Flag {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        Flags::from_name(&name.to_uppercase())
            .map(Flag)
            .ok_or_else(|| format!("{name:?} is none of {}", Flags::all()))
    }
}

impl From<Flag> for String {
    fn from(flag: Flag) -> String {
        flag.0.to_string()
    }
}

/// What is left of a condition once its series is known.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Test {
    Settled(bool),
    Time(Millis, Millis),
    /// From the one to the other, both included.
    Value(f64, f64),
    Flag(Flags),
    Not(Box<Test>),
    All(Vec<Test>),
}

impl Test {
    fn not(self) -> Test {
        match self {
            Test::Settled(holds) => Test::Settled(!holds),
            Test::Not(test) => *test,
            test => Test::Not(Box::new(test)),
        }
    }

    fn all(tests: impl IntoIterator<Item = Test>) -> Test {
        let mut open: Vec<Test> = tests.into_iter().filter(|test| *test != Test::Settled(true)).collect();
        match open.len() {
            _ if open.contains(&Test::Settled(false)) => Test::Settled(false),
            0 => Test::Settled(true),
            1 => open.remove(0),
            _ => Test::All(open),
        }
    }

    /// One bit for each of the 64 readings from `from` on. Whole words keep the tree's walk off each reading.
    fn holds(&self, run: &Run<'_>, from: usize) -> u64 {
        fn bits<T: Copy>(column: &[T], test: impl Fn(T) -> bool) -> u64 {
            column
                .iter()
                .take(64)
                .enumerate()
                .fold(0, |bits, (bit, &item)| bits | u64::from(test(item)) << bit)
        }
        match self {
            Test::Settled(holds) => u64::MAX * u64::from(*holds),
            Test::Time(first, last) => bits(&run.times[from..], |time| (*first <= time) & (time <= *last)),
            Test::Value(low, high) => bits(&run.values[from..], |value| (*low <= value) & (value <= *high)),
            Test::Flag(flag) => bits(&run.flags[from..], |flags| flags.contains(*flag)),
            Test::Not(test) => !test.holds(run, from),
            Test::All(tests) => tests.iter().fold(u64::MAX, |bits, test| bits & test.holds(run, from)),
        }
    }
}

impl Text {
    fn holds(&self, text: &str) -> bool {
        let Text { is, is_not, contains, lacks } = self;
        is.as_ref().is_none_or(|is| is == text)
            && is_not.as_ref().is_none_or(|is_not| is_not != text)
            && contains.as_ref().is_none_or(|part| text.contains(part))
            && lacks.as_ref().is_none_or(|part| !text.contains(part))
    }
}

impl Condition {
    fn test(&self, series: &Series) -> Test {
        let Condition { all, any, not, meter, channel, unit, labels, time, value, flags } = self;
        let names = meter.holds(&series.meter) && channel.holds(&series.channel) && unit.holds(&series.unit);
        let labels = labels.iter().all(|(name, text)| text.holds(series.label(name).unwrap_or_default()));
        let millis = |instant: Instant| Timestamp::from(instant).as_millisecond();
        let (least, most) = (f64::NEG_INFINITY, f64::INFINITY);
        let own = [
            Some(Test::Settled(names && labels)),
            time.from.map(|from| Test::Time(millis(from), Millis::MAX)),
            time.to.map(|to| Test::Time(Millis::MIN, millis(to))),
            value.is.map(|is| Test::Value(is, is)),
            value.is_not.map(|is_not| Test::Value(is_not, is_not).not()),
            value.above.map(|low| Test::Value(low.next_up(), most)),
            value.at_least.map(|low| Test::Value(low, most)),
            value.below.map(|high| Test::Value(least, high.next_down())),
            value.at_most.map(|high| Test::Value(least, high)),
            flags.has.map(|flag| Test::Flag(flag.0)),
            flags.lacks.map(|flag| Test::Flag(flag.0).not()),
            not.as_ref().map(|not| not.test(series).not()),
            any.as_ref().map(|any| Test::all(any.iter().map(|one| one.test(series).not())).not()),
        ];
        Test::all(own.into_iter().flatten().chain(all.iter().map(|one| one.test(series))))
    }

    fn parts(&self) -> impl Iterator<Item = &Condition> {
        self.all.iter().chain(self.any.iter().flatten()).chain(self.not.as_deref())
    }

    fn tests_any(&self, flags: Flags) -> bool {
        [self.flags.has, self.flags.lacks].into_iter().flatten().any(|flag| flag.0.intersects(flags))
            || self.parts().any(|part| part.tests_any(flags))
    }

    fn depth(&self) -> usize {
        1 + self.parts().map(Condition::depth).max().unwrap_or(0)
    }

    fn size(&self) -> usize {
        1 + self.parts().map(Condition::size).sum::<usize>()
    }
}

impl Query {
    pub fn tests_any(&self, flags: Flags) -> bool {
        self.condition.tests_any(flags)
    }

    pub fn check(&self) -> Result<(), &'static str> {
        if self.condition.depth() > MAX_DEPTH || self.condition.size() > MAX_CONDITIONS {
            return Err("`where` may have 1000 conditions, 16 deep");
        }
        Ok(())
    }
}

impl PerSeries for Query {
    type Memory = Test;

    fn start(&self, id: SeriesId, catalog: &mut Catalog, _: Seed) -> Test {
        self.condition.test(&catalog[id])
    }

    fn pass(&self, test: &mut Test, run: Run<'_>, out: &mut Columns) {
        if *test == Test::Settled(true) {
            return out.push(run);
        }
        for from in (0..run.times.len()).step_by(64) {
            let mut bits = test.holds(&run, from) & u64::MAX >> (from + 64).saturating_sub(run.times.len());
            while bits != 0 {
                out.add(run.get(from + bits.trailing_zeros() as usize));
                bits &= bits - 1;
            }
        }
    }
}

//! `wattmesh plan suggest`.
#![cfg(test)]

use std::fs;

use jiff::Timestamp;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tempfile::TempDir;
use wattmesh_tests::{Process, Reading, program, readings, succeeds};

struct Suggestion {
    log: String,
    plan: toml::Table,
    /// What `read --plan` makes of the same file.
    kept: Vec<Reading>,
}

impl Suggestion {
    /// For a reading a minute from each of so many meters.
    fn of(header: &str, meters: usize, values: impl Iterator<Item = f64>, flags: &[&str]) -> Suggestion {
        let time = |index| Timestamp::from_second(1_704_067_200 + (index / meters) as i64 * 60).unwrap();
        let lines =
            values.enumerate().map(|(index, value)| format!("m{},{},{value}\n", index % meters, time(index)));
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("a.csv"), format!("meter,time,{header}\n{}", lines.collect::<String>()))
            .unwrap();
        let wattmesh = |arguments: &[&str]| {
            let mut command = program("wattmesh");
            command.current_dir(&folder).args(arguments).args(["a.csv"]);
            command
        };
        let mut suggest = Process::spawn(wattmesh(&["plan", "suggest"]).args(flags));
        assert_eq!(suggest.wait().code(), Some(0));
        fs::write(folder.path().join("plan.toml"), suggest.output()).unwrap();
        let kept = readings(&succeeds(&mut wattmesh(&["read", "--plan=plan.toml"])));
        Suggestion { log: suggest.log(), plan: suggest.output().parse().unwrap(), kept }
    }

    fn ranking(&self) -> Vec<&str> {
        let rows = self.log.lines().skip_while(|line| !line.contains("SAMPLER")).skip(1);
        rows.map_while(|row| row.split_whitespace().nth(1)).collect()
    }

    fn kinds(&self) -> Vec<&str> {
        self.plan["stage"].as_array().unwrap().iter().map(|stage| stage["kind"].as_str().unwrap()).collect()
    }
}

/// Near enough to Gaussian, with variance one.
fn noise(seed: u64) -> impl Iterator<Item = f64> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    std::iter::repeat_with(move || (0..12).map(|_| random.random::<f64>()).sum::<f64>() - 6.0)
}

fn running_sum(steps: impl Iterator<Item = f64>) -> impl Iterator<Item = f64> {
    steps.scan(1000.0, |sum, step| {
        *sum += step;
        Some(*sum)
    })
}

#[test]
fn suggest_ranks_systematic_last_where_a_period_aliases_and_first_on_a_smooth_curve() {
    let wave = |period: f64| (0..5000).map(move |i| (std::f64::consts::TAU * f64::from(i) / period).sin());
    let aliased = Suggestion::of("kw", 1, wave(10.0).zip(noise(1)).map(|(a, b)| 5.0 + a + b / 10.0), &[]);
    assert_eq!(aliased.ranking().last(), Some(&"systematic"));
    assert!(aliased.log.contains("aliases") && aliased.kinds().last() == aliased.ranking().first());

    let smooth = Suggestion::of("kw", 1, wave(701.0), &[]);
    assert_eq!((smooth.kinds(), smooth.kept.len()), (vec!["systematic"], 500));
    assert!(!smooth.log.contains("aliases"));
}

#[test]
fn suggest_recovers_planted_noise() {
    let truth = running_sum(noise(1).map(|step| step * 0.1f64.sqrt()));
    let values = truth.zip(noise(2)).map(|(truth, error)| truth + 2.0 * error);
    let suggestion = Suggestion::of("kw", 1, values.take(10_000), &["--rate=0.3"]);
    let [q, r] = ["q", "r"].map(|key| suggestion.plan["stage"][0][key].as_float().unwrap());
    assert!((0.08..0.125).contains(&q) && (3.8..4.2).contains(&r), "{q} {r}");
    assert!(!suggestion.ranking().contains(&"systematic"));
    assert!((5700..6300).contains(&suggestion.kept.len()), "both channels, at the rate");
}

#[test]
fn suggest_judges_counters_by_their_rate_and_does_not_smooth_them() {
    let totals = running_sum(noise(1).map(f64::abs)).take(6000);
    let suggestion = Suggestion::of("kwh", 3, totals, &["--series-kind=counter"]);
    assert_eq!((suggestion.ranking().len(), suggestion.kinds().len()), (8, 1));
    assert!(!suggestion.log.contains("NaN"));
}

#[test]
fn suggest_gives_a_safe_plan_for_constant_and_tiny_files() {
    for values in [vec![0.1; 500], vec![1.0, 2.0, 4.0], vec![1.0]] {
        let suggestion = Suggestion::of("kw", 1, values.into_iter(), &[]);
        assert_eq!(suggestion.kinds(), ["ksample"]);
        assert!(suggestion.log.contains("1 series could not be judged") && !suggestion.kept.is_empty());
    }
}

//! Ways in which real counters and clocks have gone wrong. None of them may invent or lose energy.

use wattmesh_protocol::{AlertKind, DAY, Flags, HOUR, MINUTE, Millis, SeriesKind};

use crate::meters::{Meter, START, during};
use crate::rig::{Outcome, detect};

const DAYS: i64 = 12;
const AT: Millis = 10 * DAY + 5 * MINUTE;

/// About 1 kW.
fn register(from: f64) -> Meter {
    Meter::new("flat", DAYS, MINUTE, |_, noise| 0.5 + noise).counter(from)
}

fn minutes(count: i64) -> std::ops::Range<Millis> {
    AT..AT + count * MINUTE
}

/// What the rates add up to, in kWh.
fn energy(outcome: &Outcome) -> f64 {
    let add = |(energy, since): (f64, Millis), &(_, time, kw): &(_, Millis, f64)| {
        (energy + kw * (time - since) as f64 / HOUR as f64, time)
    };
    outcome.trace.samples.iter().fold((0.0, START), add).0
}

/// Checks that the meter gives no alert, and the energy of a faultless one to within `kwh`.
#[track_caller]
fn assert_harmless(meter: Meter, kwh: f64) -> Outcome {
    let (outcome, truth) = (detect(&[meter]), energy(&detect(&[register(0.0)])));
    assert_eq!(outcome.alerts(), []);
    assert!(truth > 280.0 && (energy(&outcome) - truth).abs() <= kwh, "{} for {truth}", energy(&outcome));
    outcome
}

#[test]
fn a_zero_after_a_reboot_is_no_reset() {
    let outcome = assert_harmless(register(3.737).change(minutes(4), |_| 0.0).without(minutes(1)), 0.002);
    assert_eq!(outcome.count(Flags::SUSPECT), 3);
}

#[test]
fn a_passing_dip_or_leap_is_no_consumption() {
    assert_harmless(register(5688.566).change(minutes(2), |kwh| kwh - 474.638), 0.002);
    assert_harmless(register(5688.566).change(minutes(1), |_| 4_294_967.295), 0.002);
}

#[test]
fn a_counter_may_wrap_at_any_usual_modulus() {
    for modulus in [838.8608, 65_536.0, 100_000.0, 4_294_967.296] {
        assert_harmless(register(modulus - 250.0).map(|kwh| kwh % modulus), 0.002);
    }
}

#[test]
fn a_wrap_at_an_odd_modulus_costs_at_most_one_reading() {
    assert_harmless(register(500.0).map(|kwh| kwh % 777.0), 0.025);
}

#[test]
fn a_reset_or_a_new_meter_goes_on_from_its_new_base() {
    for (base, kwh) in [(0.0, 0.025), (12.0, 0.025), (900_000.0, 0.025)] {
        let mut before = None;
        assert_harmless(
            register(5000.0).change(AT..DAYS * DAY, |kwh| base + kwh - *before.get_or_insert(kwh)),
            kwh,
        );
    }
}

#[test]
fn a_total_that_restarts_each_midnight_is_quiet() {
    let mut today = register(0.0);
    for day in today.readings.chunks_mut(1440) {
        let midnight = day[0].1;
        day.iter_mut().for_each(|(_, kwh)| *kwh -= midnight);
    }
    assert_harmless(today, 0.025 * DAYS as f64);
}

#[test]
fn what_is_no_number_is_a_gap_and_never_zero() {
    assert_harmless(register(5000.0).change(minutes(3), |_| f64::NAN), 0.002);
}

#[test]
fn energy_used_during_a_gap_is_kept_and_is_no_spike() {
    let outcome = detect(&[register(5000.0).without(minutes(600))]);
    outcome.only(AlertKind::Silent);
    assert!((energy(&outcome) - energy(&detect(&[register(0.0)]))).abs() < 0.002);
    assert!(outcome.trace.samples.iter().all(|(.., kw)| (0.6..1.4).contains(kw)));
}

#[test]
fn a_frozen_counter_that_catches_up_is_one_alert() {
    detect(&[register(5000.0).freeze(minutes(600))]).only(AlertKind::Dropout);
}

#[test]
fn a_counter_that_starts_to_run_backwards_is_a_dropout() {
    let reversed = Meter::new("flat", DAYS, MINUTE, |_, noise| 0.5 + noise).change(AT..DAYS * DAY, |kw| -kw);
    assert!(detect(&[reversed.counter(5000.0)]).only(AlertKind::Dropout).value < Some(-0.9));
}

#[test]
fn an_amount_that_holds_a_whole_gap_is_no_spike() {
    let amounts = Meter::office("office", 30, HOUR).with("energy", "kWh", SeriesKind::Amount);
    detect(&[amounts.change(during(22, 12, 1), |kwh| kwh * 3.0).without(during(22, 10, 2))]).assert_quiet();
}

#[test]
fn repeated_and_late_readings_are_flagged_and_not_counted_twice() {
    let mut meter = register(5000.0);
    let again = meter.readings[14_000..14_200].to_vec();
    meter.readings.splice(15_000..15_000, again);
    meter.readings.swap(16_000, 16_002);
    let outcome = assert_harmless(meter, 0.002);
    assert_eq!((outcome.count(Flags::REPEATED), outcome.count(Flags::LATE)), (200, 2));
}

#[test]
fn a_register_that_a_file_calls_only_kwh_is_recognised() {
    let stopped = Meter::office("office", 30, 15 * MINUTE).change(during(22, 2, 5), |_| 0.0).counter(5000.0);
    detect(&[stopped.with("energy", "kWh", SeriesKind::Amount)]).only(AlertKind::Dropout);
}

#[test]
fn a_sensor_that_reports_on_change_holds_its_last_value() {
    // Two minutes at 2 kW in each hour, with many readings, and then one reading of 0.1 kW.
    let mut plug =
        Meter::new(
            "plug",
            20,
            10_000,
            |time, noise| if time % HOUR < 2 * MINUTE { 2.0 + noise / 100.0 } else { 0.1 },
        );
    plug.readings.retain(|(time, _)| time % HOUR <= 2 * MINUTE);
    plug.readings.iter_mut().for_each(|(time, _)| *time += (*time / 10_000).pow(2) % 9 * 1000);
    let outcome = detect(&[plug]);
    let band = outcome.trace.bands.last().unwrap();
    assert!(band.low > 0.15 && band.high < 0.18, "{band:?}");
    assert!(outcome.warnings().iter().all(|alert| alert.start < DAY), "{:#?}", outcome.warnings());
}

#[test]
fn days_of_23_and_25_hours_are_days_like_any_other() {
    for shift in [-HOUR, HOUR] {
        let mut office = Meter::office("office", 60, 15 * MINUTE);
        let values: Vec<f64> = office.readings.iter().map(|(_, kw)| *kw).collect();
        for (time, kw) in
            office.readings.iter_mut().filter(|(time, _)| (34 * DAY + 2 * HOUR..59 * DAY).contains(time))
        {
            *kw = values[((*time + shift) / (15 * MINUTE)) as usize];
        }
        let outcome = detect(&[office]);
        assert_eq!((outcome.warnings(), outcome.count(Flags::REPEATED | Flags::LATE)), (Vec::new(), 0));
    }
}

#[test]
fn the_repeated_hour_of_a_file_sorted_by_wall_clock_is_no_silence() {
    let mut office = Meter::office("office", 20, 15 * MINUTE);
    let first = ((13 * DAY + 5 * HOUR) / (15 * MINUTE)) as usize;
    office.readings[first..first + 8].sort_by_key(|(time, _)| time % HOUR);
    detect(&[office]).assert_quiet();
}

#[test]
fn a_frozen_clock_loses_no_reading_and_raises_one_alert() {
    let mut office = Meter::office("office", 20, MINUTE);
    let frozen = during(15, 0, 5);
    office
        .readings
        .iter_mut()
        .filter(|(time, _)| frozen.contains(time))
        .for_each(|(time, _)| *time = -9000 * DAY);
    let outcome = detect(&[office]);
    assert_eq!((outcome.flags.len(), outcome.count(Flags::REPEATED)), (20 * 1440, 299));
    outcome.only(AlertKind::Silent);
}

#[test]
fn a_tariffs_register_may_stand_still_where_a_total_may_not() {
    let register = |channel| {
        let office = Meter::office("office", 21, 15 * MINUTE).change(during(17, 8, 10), |_| 0.0);
        detect(&[office.counter(100.0).with(channel, "kWh", SeriesKind::Counter)])
    };
    register("energy").only(AlertKind::Dropout);
    register("energy_t1").assert_quiet();
}

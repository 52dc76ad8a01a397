//! What the default plan finds in one series, and what it leaves alone.

use std::ops::Range;

use serde_json::json;
use wattmesh_analytics::{Report, Tier};
use wattmesh_protocol::{
    AlertKind, DAY, Flags, HOUR, MINUTE, Millis, SECOND, SeriesId, SeriesKind, Severity,
};

use crate::meters::{Meter, START, during};
use crate::rig::{detect, pipeline, run};

type Fault = fn(Meter, Range<Millis>) -> Meter;

/// Each with the kind of its alert, and for how many hours it lasts.
pub const FAULTS: [(AlertKind, i64, Fault); 7] = [
    (AlertKind::Spike, 1, |meter, times| meter.change(times, |kw| kw + 200.0)),
    (AlertKind::Dropout, 30, |meter, times| meter.change(times, |kw| kw * 0.02)),
    (AlertKind::Stuck, 30, Meter::freeze),
    (AlertKind::Silent, 30, Meter::without),
    (AlertKind::Surge, 72, |meter, times| meter.change(times, |kw| kw + 30.0)),
    (AlertKind::LeftOn, 72, |meter, times| meter.change(times, |kw| 90.0 + kw / 10.0)),
    (AlertKind::UnderReading, 72, |meter, times| meter.change(times, |kw| kw * 2.0 / 3.0)),
];

#[test]
fn each_fault_is_one_alert_that_lasts_as_long_as_it_does() {
    for step in [MINUTE, 15 * MINUTE, HOUR] {
        for (kind, hours, fault) in FAULTS {
            let times = during(22, 2, hours);
            let alert = detect(&[fault(Meter::office("office", 30, step), times.clone())]).only(kind);
            assert!(times.contains(&alert.raised), "{step}: {alert:#?}");
            // A third less is plain only in the quietest hours.
            let slack = if kind == AlertKind::UnderReading { 2 * HOUR } else { 0 };
            let is_near = |time: Millis, truth: Millis| (time - truth).abs() <= slack;
            assert!(
                is_near(alert.start, times.start) && is_near(alert.end.unwrap(), times.end),
                "{step}: {alert:#?}"
            );
        }
    }
}

#[test]
fn a_counter_shows_the_same_faults() {
    for (kind, hours, fault) in
        FAULTS.into_iter().filter(|(kind, ..)| !matches!(kind, AlertKind::Silent | AlertKind::Stuck))
    {
        let times = during(22, 2, hours);
        let alert =
            detect(&[fault(Meter::office("office", 30, MINUTE), times.clone()).counter(5000.0)]).only(kind);
        assert!(times.contains(&alert.raised) && &*alert.unit == "kW", "{alert:#?}");
    }
    let stopped = Meter::office("office", 30, MINUTE).change(during(22, 2, 5), |_| 0.0).counter(5000.0);
    detect(&[stopped]).only(AlertKind::Dropout);
}

#[test]
fn one_reading_a_second_is_watched_to_the_second() {
    let blip = 9 * DAY..9 * DAY + SECOND;
    let alert =
        detect(&[Meter::office("office", 10, SECOND).change(blip.clone(), |_| 0.0)]).only(AlertKind::Dropout);
    assert_eq!((alert.start, alert.end), (blip.start, Some(blip.end)));
}

#[test]
fn daily_readings_show_lasting_faults() {
    let office = || Meter::office("office", 90, DAY);
    detect(&[office()]).assert_quiet();
    for (kind, hours, fault) in FAULTS {
        let times = during(63, 0, if hours == 1 { 24 } else { 8 * 24 });
        let alerts = detect(&[fault(office(), times.clone())]).warnings();
        assert!(matches!(&alerts[..], [alert] if times.contains(&alert.raised)), "{kind:?}: {alerts:#?}");
    }
}

#[test]
fn a_kettle_is_an_outlier_and_no_alert() {
    let outcome = detect(&[Meter::home("home", 40, MINUTE)]);
    assert!(outcome.count(Flags::OUTLIER) > 200);
    assert!(
        outcome.warnings().len() <= 1 && outcome.alerts().iter().all(|alert| alert.start < 4 * DAY),
        "{:#?}",
        outcome.alerts()
    );
}

#[test]
fn a_tenfold_spike_on_a_fresh_series_is_an_alert() {
    let fresh =
        Meter::new("flat", 1, MINUTE, |_, noise| 0.2 + 1.6 * noise).change(HOUR..HOUR + MINUTE, |_| 10.0);
    assert_eq!(detect(&[fresh]).only(AlertKind::Spike).value, Some(10.0));
}

#[test]
fn a_building_at_its_weekend_level_is_closed_and_not_faulty() {
    let closed = || {
        Meter::office("office", 60, HOUR)
            .change(during(35, 0, 14 * 24), |kw| if kw > 50.0 { kw * 0.4 } else { kw })
    };
    detect(&[closed()]).assert_quiet();
    detect(&[closed().map(|kw| (kw / 20.0).round() * 20.0)]).assert_quiet();
}

#[test]
fn a_coarse_meter_is_stuck_only_when_that_is_improbable_for_it() {
    let coarse = || Meter::office("office", 50, HOUR).map(|kw| (kw / 5.0).round() * 5.0);
    detect(&[coarse()]).assert_quiet();
    detect(&[coarse().change(during(36, 12, 7 * 24), |_| 45.0)]).only(AlertKind::Stuck);
}

#[test]
fn faults_do_not_train_it_however_long_or_often() {
    let mut meter = Meter::office("office", 130, HOUR).change(during(20, 0, 40 * 24), |_| 1.0);
    for day in (64..120).step_by(4) {
        meter = meter.change(during(day, 3, 1), |_| 1.0);
    }
    let alerts = detect(&[meter]).warnings();
    assert_eq!((alerts[0].end, alerts[0].severity), (Some(60 * DAY), Severity::Critical));
    assert_eq!(alerts.iter().map(|alert| alert.kind).collect::<Vec<_>>(), [AlertKind::Dropout; 15]);
}

#[test]
fn a_deep_weekend_is_routine_whichever_day_the_readings_begin() {
    for (first, step, days_off) in
        (0..7).flat_map(|first| [(first, HOUR, 2), (first, DAY, 2), (first, HOUR, 1)])
    {
        let shape = |time: Millis, noise: f64| if time / DAY % 7 < 7 - days_off { 300.0 } else { 55.0 } * (0.95 + 0.1 * noise);
        let alerts = detect(&[Meter::new("works", 90, step, shape).without(0..first * DAY)]).warnings();
        assert!(alerts.iter().all(|alert| alert.start < (first + 7) * DAY), "{first}, {step}: {alerts:#?}");
    }
}

#[test]
fn a_meter_that_dies_in_its_first_week_is_found() {
    let alert = detect(&[Meter::office("office", 30, HOUR).change(3 * DAY..30 * DAY, |_| 0.0)])
        .only(AlertKind::Dropout);
    assert_eq!((alert.raised, alert.end), (3 * DAY, None));
}

#[test]
fn a_tenth_of_a_working_hour_is_a_dropout() {
    detect(&[Meter::office("office", 30, HOUR).change(during(22, 10, 3), |kw| kw * 0.15)])
        .only(AlertKind::Dropout);
}

#[test]
fn glitches_never_become_routine_or_hide_a_real_spike() {
    let mut meter = Meter::office("office", 40, HOUR).change(during(30, 10, 1), |_| 600.0);
    for day in [0, 15, 17, 19, 21, 23] {
        meter = meter.change(during(day, 10, 1), |_| 65_535.0);
    }
    let starts: Vec<_> = detect(&[meter]).warnings().iter().map(|alert| alert.start / DAY).collect();
    assert_eq!(starts, [15, 17, 19, 21, 23, 30]);
}

#[test]
fn one_time_ahead_of_the_others_is_no_silence_and_blinds_nothing() {
    for ahead in [HOUR, 12 * HOUR, 3000 * DAY] {
        let mut meter = Meter::office("office", 30, MINUTE)
            .change(during(22, 2, 1), |kw| kw + 300.0)
            .freeze(during(26, 0, 5));
        meter.readings[22 * 1440 + 100].0 += ahead + 1;
        let found: Vec<_> =
            detect(&[meter]).warnings().iter().map(|alert| (alert.kind, alert.start)).collect();
        assert_eq!(found, [(AlertKind::Spike, 22 * DAY + 2 * HOUR), (AlertKind::Stuck, 26 * DAY)], "{ahead}");
    }
}

#[test]
fn a_hall_that_is_heated_on_sundays_soon_stops_warning() {
    let is_service = |time: Millis| time / DAY % 7 == 6 && (8..12).contains(&(time % DAY / HOUR));
    let hall = Meter::new(
        "hall",
        120,
        HOUR,
        |time, noise| if is_service(time) { 25.0 } else { 0.2 } * (0.9 + 0.2 * noise),
    );
    let alerts = detect(&[hall]).warnings();
    assert!(alerts.len() <= 2 && alerts.iter().all(|alert| alert.start < 21 * DAY), "{alerts:#?}");
}

#[test]
fn a_freezer_that_thaws_slowly_is_found() {
    let thaw = |time: Millis| ((time - 30 * DAY) as f64 / DAY as f64 * 10.0).clamp(0.0, 40.0);
    let freezer = Meter::new("freezer", 34, 5 * MINUTE, |time, noise| -20.0 + 2.0 * noise + thaw(time));
    let alerts = detect(&[freezer.with("temperature", "°C", SeriesKind::Gauge)]).warnings();
    let [alert] = &alerts[..] else { panic!("{alerts:#?}") };
    assert!(alert.raised < 30 * DAY + 6 * HOUR && alert.end.is_none(), "{alert:#?}");
}

#[test]
fn a_flickering_meter_does_not_flood_its_owner() {
    let mut is_on = true;
    let flicker = |kw| if std::mem::replace(&mut is_on, kw * 100.0 % 1.0 < 0.5) { 0.0 } else { kw };
    let alerts = detect(&[Meter::office("office", 30, MINUTE).change(during(20, 0, 48), flicker)]).warnings();
    assert!(alerts.len() == 2 && alerts[1].end > Some(22 * DAY - HOUR), "{alerts:#?}");
}

#[test]
fn a_lasting_change_becomes_normal_and_is_watched_again() {
    for (factor, by_day) in [(0.5, 41), (2.0, 38), (5.0, 38)] {
        let changed = Meter::office("office", 100, HOUR).change(30 * DAY..100 * DAY, |kw| kw * factor);
        let alerts = detect(&[changed.change(during(90, 3, 1), |_| 0.0)]).warnings();
        let [change @ .., dropout] = &alerts[..] else { panic!("no alerts") };
        assert!(
            (1..=2).contains(&change.len()) && change.iter().all(|alert| alert.end <= Some(by_day * DAY)),
            "{change:#?}"
        );
        assert_eq!((dropout.kind, dropout.start), (AlertKind::Dropout, during(90, 3, 1).start));
    }
}

#[test]
fn a_thermometer_may_cross_zero_but_not_leap_or_freeze() {
    let thermometer = || Meter::thermometer(40, 5 * MINUTE);
    detect(&[thermometer()]).assert_quiet();
    detect(&[thermometer().change(during(30, 0, 2), |_| 85.0)]).only(AlertKind::Spike);
    detect(&[thermometer().change(during(30, 0, 2), |_| -40.0)]).only(AlertKind::Dropout);
    detect(&[thermometer().freeze(during(30, 0, 6))]).only(AlertKind::Stuck);
}

#[test]
fn solar_export_that_stops_is_found_on_its_own_channel_or_net() {
    let (solar, stopped) = (Meter::solar(45, 15 * MINUTE), during(35, 0, 5 * 24));
    let net = |solar: Meter| {
        let mut home = Meter::home("home", 45, 15 * MINUTE).readings.into_iter();
        solar.map(|export| home.next().unwrap().1.min(0.6) - export).with("power", "kW", SeriesKind::Gauge)
    };
    for wire in [|solar| solar, net] {
        assert!(detect(&[wire(solar.clone())]).warnings().iter().all(|alert| alert.start < DAY));
        let alerts = detect(&[wire(solar.clone().change(stopped.clone(), |_| 0.0))]).warnings();
        let later: Vec<_> = alerts.iter().filter(|alert| alert.start >= DAY).collect();
        let [alert] = later[..] else { panic!("{alerts:#?}") };
        assert!(
            alert.kind == AlertKind::ExportStopped
                && alert.raised < 37 * DAY
                && alert.end > Some(stopped.end),
            "{alert:#?}"
        );
    }
}

#[test]
fn a_device_that_sleeps_every_night_is_soon_not_silent() {
    let mut solar = Meter::solar(30, 5 * MINUTE);
    solar.readings.retain(|(_, kw)| *kw > 0.01);
    detect(&[solar.clone()]).assert_quiet();
    let alerts = detect(&[solar.map(|kw| kw + 1.0).with("power", "kW", SeriesKind::Gauge)]).warnings();
    assert!(alerts.iter().all(|alert| alert.start < 4 * DAY), "{alerts:#?}");
}

#[test]
fn a_tariffs_register_is_not_silent_while_another_applies_but_is_once_it_has_stopped() {
    let register = |name, pause: Range<Millis>| {
        let mut meter =
            Meter::office("office", 40, HOUR).with(name, "kWh", SeriesKind::Amount).without(pause);
        meter.readings.retain(|(time, _)| time / DAY % 7 < 5 && time % DAY >= 5 * HOUR);
        let alerts = detect(&[meter]).alerts();
        alerts.iter().filter(|alert| alert.kind == AlertKind::Silent).count()
    };
    assert!(register("energy", 0..0) > 0);
    assert_eq!([0..0, 20 * DAY..32 * DAY].map(|pause| register("Afname Dag", pause)), [0, 1]);
}

#[test]
fn finer_readings_are_no_fault() {
    let mut meter = Meter::new("flat", 40, MINUTE, |time, noise| {
        0.05 + 0.02 * noise + 4.0 * f64::from(time / MINUTE % 15 < 4)
    });
    let coarse = meter.readings[..30 * 1440]
        .chunks(15)
        .map(|quarter| (quarter[0].0, quarter.iter().map(|(_, kw)| kw / 15.0).sum()));
    meter.readings = coarse.chain(meter.readings[30 * 1440..].iter().copied()).collect();
    let warnings = detect(&[meter]).warnings();
    assert!(warnings.len() <= 1, "{warnings:#?}");
}

#[test]
fn a_series_that_was_thinned_never_looks_stuck_or_silent() {
    let mut meter = Meter::office("office", 30, MINUTE).freeze(during(20, 0, 9)).without(during(25, 0, 9));
    meter.series.thinned = true;
    run(pipeline(json!([]), Tier::Centre), &[meter], 5000).assert_quiet();
}

#[test]
fn waiting_for_a_reading_gives_the_alert_that_the_gap_would() {
    let meter = Meter::office("office", 12, MINUTE);
    let mut afterwards = detect(&[meter.clone().without(during(10, 0, 30))]).revisions;
    afterwards.retain(|alert| alert.kind == AlertKind::Silent);
    let (mut live, mut report) = (detect(&[meter.without(10 * DAY..12 * DAY)]), Report::default());
    for waited in [5 * MINUTE, 11 * MINUTE, HOUR, 25 * HOUR, 26 * HOUR] {
        live.pipeline.wait(SeriesId(0), &live.catalog, waited, &mut report);
    }
    assert_eq!(report.findings.alerts, afterwards[..2]);
    assert_eq!(afterwards[0].start, START + 10 * DAY);
}

#[test]
fn a_limit_is_one_alert_beside_the_default_plan() {
    let plan = || pipeline(json!([{"kind": {"limit": {"max": 120}}}]), Tier::Alone);
    let meter = Meter::office("office", 30, MINUTE)
        .change(during(20, 0, 1), |kw| kw + 300.0)
        .freeze(during(25, 0, 5));
    let kinds: Vec<_> =
        run(plan(), &[meter], 5000).warnings().iter().map(|alert| (alert.kind, alert.severity)).collect();
    assert_eq!(kinds, [(AlertKind::Limit, Severity::Critical), (AlertKind::Stuck, Severity::Warning)]);

    let hovering =
        Meter::new("flat", 1, SECOND, |_, noise| 115.0 + 4.0 * noise).change(during(0, 5, 1), |kw| kw + 3.0);
    run(plan(), &[hovering], 5000).only(AlertKind::Limit);
}

#[test]
fn a_quarter_hour_peak_is_judged_by_its_mean() {
    let plan = || {
        pipeline(
            json!([{"kind": {"limit": {"max": 2.5, "over": "15m"}}}, {"kind": {"silence": {}}}]),
            Tier::Alone,
        )
    };
    let flat = || Meter::new("flat", 1, MINUTE, |_, _| 1.0);
    run(plan(), &[flat().change(HOUR..HOUR + 5 * MINUTE, |_| 5.0)], 5000).assert_quiet();
    let alert = run(plan(), &[flat().change(HOUR..HOUR + 10 * MINUTE, |_| 4.0)], 5000).only(AlertKind::Limit);
    assert_eq!((alert.start, alert.value, alert.end), (HOUR, Some(3.0), Some(HOUR + 15 * MINUTE)));
}

#[test]
fn a_raised_base_load_in_a_heat_wave_is_only_news() {
    let meter = Meter::office("office", 40, HOUR).change(during(28, 0, 72), |kw| kw + 20.0);
    for (heat, severity) in [(0.0, Severity::Warning), (10.0, Severity::Info)] {
        let mut pipeline = pipeline(json!([]), Tier::Alone);
        for &(time, _) in &meter.readings {
            pipeline.weather.add(START + time, 17.0 + heat * f64::from(time >= 28 * DAY));
        }
        let alerts = run(pipeline, std::slice::from_ref(&meter), 5000).alerts();
        assert_eq!(alerts.iter().map(|alert| alert.severity).collect::<Vec<_>>(), [severity]);
    }
}

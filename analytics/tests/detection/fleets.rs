//! What the correlator makes of many meters.

use std::ops::Range;

use wattmesh_protocol::{AlertKind, DAY, HOUR, Millis, Scope, SeriesKind, Severity};

use crate::meters::{Meter, during};
use crate::rig::detect;

fn fleet(change: impl Fn(usize, Meter) -> Meter) -> Vec<Meter> {
    (0..10).map(|number| change(number, Meter::office(&format!("office-{number}"), 45, HOUR))).collect()
}

fn halved(meter: Meter, times: Range<Millis>) -> Meter {
    meter.change(times, |kw| kw / 2.0)
}

#[test]
fn a_fleet_that_dips_together_is_on_holiday() {
    let outcome = detect(&fleet(|_, meter| halved(meter, during(28, 0, 5 * 24))));
    outcome.assert_quiet();
    assert_eq!(outcome.alerts().len(), 10);
    detect(&fleet(|number, meter| if number == 0 { halved(meter, during(28, 0, 5 * 24)) } else { meter }))
        .only(AlertKind::UnderReading);
}

#[test]
fn one_reading_from_the_future_does_not_end_a_holiday() {
    let mut meters = fleet(|_, meter| halved(meter, during(28, 0, 5 * 24)).without(during(31, 0, 14 * 24)));
    meters[0].readings.push((400 * DAY, 1.0));
    let outcome = detect(&meters);
    assert!(outcome.alerts().iter().any(|alert| alert.kind == AlertKind::UnderReading));
    assert!(outcome.warnings().iter().all(|alert| alert.kind != AlertKind::UnderReading));
}

#[test]
fn a_meter_that_stays_low_after_the_holiday_is_a_warning_after_all() {
    let outcome = detect(&fleet(|number, meter| {
        halved(meter, during(28, 0, if number == 0 { 9 * 24 } else { 3 * 24 }))
    }));
    let alert = outcome.only(AlertKind::UnderReading);
    assert!((31 * DAY..35 * DAY).contains(&alert.raised) && alert.end == Some(37 * DAY), "{alert:#?}");
    let severities = outcome
        .revisions
        .iter()
        .filter(|revision| revision.id == alert.id)
        .map(|revision| (revision.revision, revision.severity));
    assert_eq!(
        severities.collect::<Vec<_>>(),
        [(1, Severity::Info), (2, Severity::Warning), (3, Severity::Warning)]
    );
}

#[test]
fn meters_that_go_dark_together_are_one_alert() {
    let times = during(30, 9, 8);
    let dark = fleet(|number, meter| if number < 6 { meter.change(times.clone(), |_| 0.0) } else { meter });
    let silent = fleet(|number, meter| if number < 6 { meter.without(times.clone()) } else { meter });
    for (meters, kind) in [(dark, AlertKind::Dropout), (silent, AlertKind::Silent)] {
        let alert = detect(&meters).only(kind);
        assert_eq!((alert.start, alert.end), (times.start, Some(times.end)));
        assert!(
            matches!(alert.scope, Scope::Many { subject, meters } if &*subject == "site" && meters.len() == 6)
        );
    }
}

#[test]
fn a_meter_that_stays_dark_after_an_outage_gets_its_own_alert() {
    let alerts = detect(&fleet(|number, meter| {
        meter.change(during(30, 9, if number == 3 { 20 } else { 4 }), |_| 0.0)
    }))
    .warnings();
    let mut seen: Vec<_> =
        alerts.iter().map(|alert| (&**alert.scope.name(), alert.raised, alert.end)).collect();
    seen.sort();
    let at = |hour| 30 * DAY + hour * HOUR;
    assert_eq!(seen, [("office-3", at(14), Some(at(29))), ("site", at(9), Some(at(13)))]);
}

#[test]
fn one_problem_on_many_channels_of_a_meter_is_one_alert_until_one_of_them_outlasts_it() {
    let dark = |meter, channel, hours| {
        let whole = Meter::office(meter, 40, HOUR).with(channel, "kW", SeriesKind::Gauge);
        whole.change(during(30, 9, hours), |_| 0.0)
    };
    let meters = [
        dark("annex", "lights", 8),
        dark("annex", "power", 8),
        dark("office", "heating", 3),
        dark("office", "lights", 8),
        dark("office", "power", 3),
    ];
    let alerts = detect(&meters).warnings();
    let mut seen: Vec<_> =
        alerts.iter().map(|alert| (&**alert.scope.name(), &*alert.channel, alert.raised)).collect();
    seen.sort();
    let at = |hour| 30 * DAY + hour * HOUR;
    assert_eq!(seen, [("annex", "power", at(9)), ("office", "lights", at(13)), ("office", "power", at(9))]);
}

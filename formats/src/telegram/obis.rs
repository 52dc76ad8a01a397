//! The channels of OBIS codes. Of `A-B:C.D.E`, C is the quantity, D how it is processed and E the tariff.

use wattmesh_protocol::SeriesKind::{self, Counter, Gauge};

use super::Value;

pub const ELECTRICITY: u8 = 1;

/// C, the name of its level, and that of its register.
const QUANTITIES: [(u8, &str, &str); 16] = [
    (1, "power", "energy"),
    (2, "power_export", "energy_export"),
    (3, "reactive_power", "reactive_energy"),
    (4, "reactive_power_export", "reactive_energy_export"),
    (5, "reactive_power_q1", "reactive_energy_q1"),
    (6, "reactive_power_q2", "reactive_energy_q2"),
    (7, "reactive_power_q3", "reactive_energy_q3"),
    (8, "reactive_power_q4", "reactive_energy_q4"),
    (9, "apparent_power", "apparent_energy"),
    (10, "apparent_power_export", "apparent_energy_export"),
    (11, "current", ""),
    (12, "voltage", ""),
    (13, "power_factor", ""),
    (14, "frequency", ""),
    (15, "power_absolute", "energy_absolute"),
    (16, "power_net", "energy_net"),
];

/// `None` for what is no measurement, such as a limit, a log or a serial number.
pub fn channel([a, _, c, d, e]: [u8; 5]) -> Option<(String, SeriesKind)> {
    let named = |name: &str, kind| Some((name.into(), kind));
    match (a, c, d, e) {
        (0, 96, 14, 0) => return named("tariff", Gauge),
        (0, 96, 7, 21) => return named("power_failures", Counter),
        (0, 96, 7, 9) => return named("power_failures_long", Counter),
        (ELECTRICITY, 1, 4, 0) => return named("demand", Gauge),
        (ELECTRICITY, 1, 6, 0) => return named("demand_peak", Gauge),
        (ELECTRICITY, 1..80, ..) => {}
        _ => return None,
    }
    let &(quantity, level, register) = QUANTITIES.iter().find(|(quantity, ..)| *quantity == c % 20)?;
    let phase = ["", "_l1", "_l2", "_l3"][usize::from(c / 20)];
    match (d, e) {
        (7, 0) => Some((format!("{level}{phase}"), Gauge)),
        (8, 0) if !register.is_empty() => Some((format!("{register}{phase}"), Counter)),
        (8, 1..=8) if !register.is_empty() => Some((format!("{register}{phase}_t{e}"), Counter)),
        (32, 0) if quantity == 12 => Some((format!("voltage_sags{phase}"), Counter)),
        (36, 0) if quantity == 12 => Some((format!("voltage_swells{phase}"), Counter)),
        _ => None,
    }
}

/// Every meter has a `power`: its import, or else its net power, or else that with no sign.
pub fn settle_power(values: &mut [Value]) {
    for stand_in in ["power_net", "power_absolute"] {
        for at in 0..values.len() {
            let plain = values[at].channel.strip_prefix(stand_in).map(|phase| format!("power{phase}"));
            if let Some(plain) = plain.filter(|plain| values.iter().all(|value| value.channel != *plain)) {
                values[at].channel = plain;
            }
        }
    }
}

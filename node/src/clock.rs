//! The two clocks that actors pass to pure logic.

use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use wattmesh_protocol::{MINUTE, Millis};

/// UTC, which may jump.
pub fn wall() -> Millis {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as Millis
}

/// Takes the aggregator's time, as a session begins.
pub fn hear(time: Millis) {
    if wall().abs_diff(time) > MINUTE.unsigned_abs() {
        log::warn!("this device's clock is more than a minute from the aggregator's");
    }
}

/// Time since it was first asked for, which never jumps.
pub fn uptime() -> Duration {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed()
}

pub fn steady() -> Millis {
    uptime().as_millis() as Millis
}

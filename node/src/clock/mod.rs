//! The two clocks that actors pass to pure logic.
//!
//! The wall clock is the device's, unless the process [keeps](keep) its own. Only an agent does, and it never
//! sets the device's.

mod keeper;

use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use rustix::time::{ClockId, clock_gettime};
use wattmesh_protocol::{Millis, SECOND};

pub use self::keeper::{Basis, Kept, METER_TOLERANCE, PLAUSIBLE, TOLERANCE, Time};
use self::keeper::{Dials, Keeper};

static KEEPER: Mutex<Option<Keeper>> = Mutex::new(None);

fn dials() -> Dials {
    // Unlike `Instant`, it counts from the boot, and goes on while the device sleeps.
    let since_boot = clock_gettime(ClockId::Boottime);
    Dials {
        device: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as Millis,
        since_boot: since_boot.tv_sec * SECOND + since_boot.tv_nsec as Millis / 1_000_000,
    }
}

fn with_keeper<T>(act: impl FnOnce(&mut Keeper, Dials) -> T) -> Option<T> {
    KEEPER.lock().unwrap_or_else(PoisonError::into_inner).as_mut().map(|keeper| act(keeper, dials()))
}

/// From now on the process doubts the device's clock. It goes on from what it had [`kept`] before its start.
pub fn keep(kept: Kept) {
    *KEEPER.lock().unwrap_or_else(PoisonError::into_inner) = Some(Keeper::new(kept, dials()));
}

/// What to store for the next start.
pub fn kept() -> Option<Kept> {
    with_keeper(Keeper::kept)
}

pub fn now() -> Time {
    with_keeper(Keeper::read).unwrap_or_else(|| dials().believed())
}

/// UTC, which may jump.
pub fn wall() -> Millis {
    now().utc
}

/// Takes the aggregator's time, as a session begins and when that has jumped.
pub fn hear(time: Millis) {
    with_keeper(|keeper, dials| keeper.hear(time, dials));
}

/// Takes the time of a meter whose clock moves and is set by its utility.
pub fn witness(meter: &str, time: Millis) {
    with_keeper(|keeper, dials| keeper.witness(meter, time, dials));
}

/// Whether the wall clock is only a guess, and this time could be the true one.
pub fn is_guess_at(time: Millis) -> bool {
    PLAUSIBLE.contains(&time) && now().basis == Basis::Guess
}

/// The same until the device starts again. Where the kernel does not tell, it is this process's alone.
pub fn boot_id() -> u64 {
    static ID: LazyLock<u64> = LazyLock::new(|| {
        let text = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let last = text.trim().rsplit('-').next().unwrap_or_default();
        u64::from_str_radix(last, 16).unwrap_or_else(|_| crate::random())
    });
    *ID
}

/// Time since it was first asked for, which never jumps.
pub fn uptime() -> Duration {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed()
}

/// By the wall clock, when [`steady`] began. It moves only when that clock is set.
pub fn origin() -> Millis {
    wall() - steady()
}

pub fn steady() -> Millis {
    uptime().as_millis() as Millis
}

//! Waiting for a condition.

use std::fmt::Debug;
use std::time::{Duration, Instant};

/// Only a test that fails waits this long, so it can be generous to a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(90);
const POLL: Duration = Duration::from_millis(20);

#[track_caller]
pub fn until(what: &str, holds: impl FnMut() -> bool) {
    until_equal(what, true, holds);
}

#[track_caller]
pub fn until_equal<T: PartialEq + Debug>(what: &str, expected: T, mut look: impl FnMut() -> T) {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let found = look();
        if found == expected {
            return;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}: {found:?} is not {expected:?}");
        std::thread::sleep(POLL);
    }
}

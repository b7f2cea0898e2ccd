//! The two clocks, in nanoseconds. Samples carry the monotonic one, and users speak the other.

use rustix::time::{ClockId, clock_gettime};

pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1_000 * MILLISECOND;
pub const MINUTE: u64 = 60 * SECOND;
pub const HOUR: u64 = 60 * MINUTE;
/// The wall clock counts as set, not as drifting, when it moves this far against the other.
pub const STEP: u64 = 500 * MILLISECOND;

pub fn monotonic() -> u64 {
    read(ClockId::Monotonic)
}

/// Since the Unix epoch.
pub fn wall() -> u64 {
    read(ClockId::Realtime)
}

/// The monotonic time at which the wall clock, as it is set now, read `wall_time`.
pub fn to_monotonic(wall_time: u64) -> u64 {
    (wall_time + monotonic()).saturating_sub(wall())
}

fn read(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * SECOND + time.tv_nsec as u64
}

//! Clocks, in nanoseconds. Samples carry the monotonic one, and users speak the wall clock.

use std::time::SystemTime;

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
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64
}

/// The monotonic time at which the wall clock, as it is set now, read `wall_time`.
pub fn to_monotonic(wall_time: u64) -> u64 {
    (wall_time + monotonic()).saturating_sub(wall())
}

/// The CPU time of the calling thread.
pub fn of_thread() -> u64 {
    read(ClockId::ThreadCPUTime)
}

/// The CPU time of another process. Zero if it has been reaped.
pub fn of_process(pid: u32) -> u64 {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: both pointers are to live locals.
    unsafe {
        if libc::clock_getcpuclockid(pid as i32, &mut clock) == 0 {
            libc::clock_gettime(clock, &mut time);
        }
    }
    time.tv_sec as u64 * SECOND + time.tv_nsec as u64
}

fn read(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * SECOND + time.tv_nsec as u64
}

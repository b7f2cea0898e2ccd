//! When windows end, and which times they are given.

use std::ops::Range;

use crate::clock::{self, MILLISECOND, SECOND, STEP};

/// Windows end at multiples of this on the wall clock, and whenever a client asks.
pub const WINDOW: u64 = 10 * SECOND;
/// A window that is closed this little late ends on the dot, so that a query from a round time
/// does not get the whole window before it.
const LATE: u64 = 100 * MILLISECOND;

/// The start of the open window, on both clocks.
pub struct WindowClock {
    wall: u64,
    monotonic: u64,
}

impl WindowClock {
    pub fn since(wall: u64) -> Self {
        Self { wall, monotonic: clock::to_monotonic(wall) }
    }

    pub fn is_due(&self) -> bool {
        clock::wall() / WINDOW != self.wall / WINDOW
    }

    /// Ends the open window and gives its times. It starts where the last one ended, unless the
    /// wall clock has been set: it then keeps its true length, and goes by the new time.
    pub fn turn(&mut self, is_asked_for: bool) -> Range<u64> {
        self.turn_at(clock::wall(), clock::monotonic(), is_asked_for)
    }

    fn turn_at(&mut self, now: u64, monotonic: u64, is_asked_for: bool) -> Range<u64> {
        let implied = now.saturating_sub(monotonic.saturating_sub(self.monotonic));
        let start = if implied.abs_diff(self.wall) < STEP { self.wall } else { implied };
        let round = now / WINDOW * WINDOW;
        let end = if !is_asked_for && start < round && now - round < LATE { round } else { now };
        *self = Self { wall: end.max(start + 1), monotonic };
        start..self.wall
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_follow_each_other_and_keep_their_length_when_the_clock_is_set() {
        let mut clock = WindowClock { wall: 1003 * SECOND, monotonic: 0 };
        let mut turn = |wall: u64, monotonic: u64, is_asked_for| {
            let times = clock.turn_at(wall * MILLISECOND, monotonic * MILLISECOND, is_asked_for);
            times.start / MILLISECOND..times.end / MILLISECOND
        };
        assert_eq!(turn(1_010_002, 7_002, false), 1_003_000..1_010_000);
        assert_eq!(turn(1_020_002, 17_002, true), 1_010_000..1_020_002);
        assert_eq!(turn(505_002, 22_002, false), 500_002..505_002);
        assert_eq!(turn(9_006_002, 23_002, false), 9_005_002..9_006_002);
    }
}

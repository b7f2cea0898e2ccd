//! How much history is kept.

use std::ops::Range;

use super::Segment;
use crate::clock::{HOUR, MINUTE};

/// Damage to a file costs no more than this.
const LONGEST_SEGMENT: u64 = 4 * HOUR;
/// A clock that has just been set, as at boot, is not trusted with deleting anything.
const SETTLED_AFTER: u64 = 10 * MINUTE;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retention {
    pub nanoseconds: u64,
    pub bytes: u64,
}

impl Retention {
    /// The oldest segment goes whole, so each must be a small part of all.
    pub(super) fn segment_bytes(&self) -> u64 {
        self.bytes / 8
    }

    /// Segments end at multiples of this.
    pub(super) fn segment_span(&self) -> u64 {
        (self.nanoseconds / 4).clamp(1, LONGEST_SEGMENT)
    }

    /// Those of the segments, given oldest first, that are past a limit. The wall clock has run
    /// evenly during `steady`, which ends now.
    pub(super) fn exceeded_by(
        self,
        segments: &[Segment],
        size: impl Fn(&Segment) -> u64,
        steady: Range<u64>,
    ) -> impl Iterator<Item = &Segment> {
        let trusts_clock = steady.end - steady.start >= SETTLED_AFTER.min(self.nanoseconds);
        // Room is left for the next window, and for the draft of a roll-up.
        let (mut bytes, mut recorded_since) = (self.segment_bytes(), 0);
        segments.iter().rev().filter(move |segment| {
            let times = &segment.stamped;
            let is_old =
                !times.is_empty() && times.end.saturating_add(self.nanoseconds) < steady.end;
            let is_superseded = recorded_since >= self.nanoseconds;
            bytes += size(segment);
            recorded_since += times.end - times.start;
            bytes > self.bytes || is_superseded || (is_old && trusts_clock)
        })
    }
}

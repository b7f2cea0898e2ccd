//! A place in history that stays the same when the clock is set, and across restarts.

use serde::{Deserialize, Serialize};

use super::{History, Segment};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    segment: u64,
    /// These two are as the wall clock read then. The ID of a segment that got no file is reused.
    segment_start: u64,
    pub time: u64,
}

impl Segment {
    pub fn position(&self, time: u64) -> Position {
        Position { segment: self.id, segment_start: self.stamped.start, time: time + self.shift }
    }
}

impl History {
    pub fn end(&self) -> Position {
        self.overlapping(&(0..u64::MAX))
            .last()
            .map(|it| it.position(it.times().end))
            .unwrap_or_default()
    }

    /// The first segment that has anything after a position, and the time from which it has.
    pub fn after(&self, position: Position) -> Option<(Segment, u64)> {
        let mut segments = self.overlapping(&(0..u64::MAX));
        let is_own =
            |it: &Segment| (it.id, it.stamped.start) == (position.segment, position.segment_start);
        let next = match segments.iter().position(is_own) {
            Some(own) if position.time < segments[own].stamped.end => {
                let segment = segments.swap_remove(own);
                let from = position.time.saturating_sub(segment.shift);
                return Some((segment, from));
            }
            Some(own) => own + 1,
            None => segments
                .iter()
                .position(|it| it.id > position.segment || it.stamped.start >= position.time)?,
        };
        segments.into_iter().nth(next).map(|it| (it.times().start, it)).map(|(from, it)| (it, from))
    }
}

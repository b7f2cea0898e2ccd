//! Tells a file that brings its worker down from one that was only being read at the time.

use foldhash::HashMap;
use profiler_common::frame::FileId;

use crate::clock::{self, MINUTE};

/// How a worker failed, with how much that speaks against the file.
#[derive(Clone, Copy)]
pub enum Fate {
    /// It was stopped or killed from outside, or could not start.
    Disturbed = 1,
    /// Other files may have taken the memory that it lacked.
    Crashed = 3,
    TooSlow = 6,
}

/// For each file, its points and when it got the last.
#[derive(Default)]
pub struct Blame(HashMap<FileId, (u8, u64)>);

impl Blame {
    pub fn falls_on(&mut self, file: FileId, fate: Fate) -> bool {
        let now = clock::monotonic();
        self.0.retain(|_, it| now - it.1 < MINUTE);
        let points = self.0.remove(&file).map_or(0, |it| it.0) + fate as u8;
        let is_enough = points >= Fate::TooSlow as u8;
        self.0.extend((!is_enough).then_some((file, (points, now))));
        is_enough
    }
}

//! The list of segments, which the archiver's thread writes and queries read.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::sync::watch;

use super::{Window, placement};
use crate::aggregate::Books;
use crate::runtimes::Report;
use crate::{clock, lock};

/// A window, with what it adds to its segment's series and code.
pub struct Batch {
    pub series: Vec<u8>,
    pub code: Vec<u8>,
    pub window: Window,
}

impl Batch {
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.series.len() + self.code.len() + self.window.bytes()
    }
}

/// Windows that follow each other with no gap and share a dictionary. Dropping a whole segment
/// frees the names that only it used, so nothing has to be collected.
#[derive(Clone, Default)]
pub struct Segment {
    pub(super) id: u64,
    /// The CPU time that one sample stands for, in nanoseconds.
    pub period: u64,
    /// As the wall clock read then.
    pub(super) stamped: Range<u64>,
    /// How much earlier that was by the clock as it is set now.
    pub(super) shift: u64,
    pub(super) file: Option<PathBuf>,
    /// All of a recording and, in a daemon, what the disk has not taken yet.
    pub(super) unwritten: Vec<Arc<Batch>>,
    /// Whether its last windows were given up. Later ones would refer to the names in those.
    pub(super) is_cut: bool,
    pub(super) problem: Option<String>,
}

impl Segment {
    pub fn times(&self) -> Range<u64> {
        self.stamped.start - self.shift..self.stamped.end - self.shift
    }
}

/// The state of the profiler as of one drain.
#[derive(Clone, Default)]
pub struct Totals {
    pub books: Books,
    pub map_bytes: u64,
    pub disk_bytes: u64,
    pub runtimes: Vec<Report>,
    /// Those whose DWARF takes too much memory or time.
    pub files_without_lines: usize,
    /// Why the last window could not be written.
    pub(super) write_failure: Option<String>,
}

#[derive(Default)]
pub(super) struct State {
    /// In the order in which they were written.
    pub segments: Vec<Segment>,
    pub totals: Totals,
}

#[derive(Default)]
pub struct History {
    /// What is measured, if not CPU time, and whether its counts stand for time.
    pub event: std::sync::OnceLock<(String, bool)>,
    state: Mutex<State>,
    /// The times of the latest window.
    pub(super) latest: watch::Sender<Range<u64>>,
}

impl History {
    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub fn totals(&self) -> Totals {
        self.state().totals.clone()
    }

    /// Tells the times of each new window, or of the latest if several have come.
    pub fn follow(&self) -> watch::Receiver<Range<u64>> {
        self.latest.subscribe()
    }

    /// The segments that overlap these times, oldest first.
    pub fn overlapping(&self, times: &Range<u64>) -> Vec<Segment> {
        let segments = &mut self.state().segments;
        let stamped: Vec<_> = segments.iter().map(|it| it.stamped.clone()).collect();
        // Until its first window after a step, the last segment is the one that is ahead.
        let shifts = placement::shifts(&stamped, clock::wall() + clock::STEP);
        segments.iter_mut().zip(shifts).for_each(|(segment, shift)| segment.shift = shift);
        let overlaps = |it: &&Segment| it.times().start < times.end && times.start < it.times().end;
        segments.iter().filter(overlaps).cloned().collect()
    }

    /// Where history begins, if it has anything before `end`.
    pub fn start_before(&self, end: u64) -> Option<u64> {
        self.overlapping(&(0..end)).iter().map(|it| it.times().start).min()
    }

    /// What is wrong with the disk and with each damaged file.
    pub fn problems(&self) -> Vec<String> {
        let State { segments, totals } = &*self.state();
        let damaged = segments.iter().filter_map(|it| it.problem.clone());
        totals.write_failure.clone().into_iter().chain(damaged).collect()
    }

    /// The files that have no known times, so that any query may be missing them.
    pub fn unreadable(&self) -> Vec<String> {
        let state = self.state();
        let timeless = state.segments.iter().filter(|it| it.stamped.is_empty());
        timeless.filter_map(|it| it.problem.clone()).collect()
    }

    pub(super) fn update<T>(&self, id: u64, change: impl FnOnce(&mut Segment) -> T) -> Option<T> {
        self.state().segments.iter_mut().rfind(|it| it.id == id).map(change)
    }

    /// Nothing more is then written to that segment.
    pub(super) fn report_damage(&self, id: u64, problem: String) {
        let is_new = |it: &mut Segment| it.problem.replace(problem.clone()).is_none();
        if self.update(id, is_new) == Some(true) {
            log::warn!("{problem}");
        }
    }
}

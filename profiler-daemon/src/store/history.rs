//! The windows that queries can reach.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::Stacks;
use crate::aggregate::Books;
use crate::lock;
use crate::profile::{Dictionary, Labels};

pub struct Window {
    /// In nanoseconds since the Unix epoch.
    pub times: Range<u64>,
    pub label_sets: Box<[Labels]>,
    pub stacks: Stacks,
}

impl Window {
    fn bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&*self.label_sets) + self.stacks.bytes()
    }
}

/// Windows that share a dictionary. Dropping a whole segment frees the names that only it used,
/// so nothing has to be collected.
#[derive(Clone, Default)]
pub struct Segment {
    pub dictionary: Arc<Mutex<Dictionary>>,
    pub windows: Vec<Arc<Window>>,
    window_bytes: usize,
    dictionary_bytes: usize,
}

impl Segment {
    fn bytes(&self) -> usize {
        self.window_bytes + self.dictionary_bytes
    }
}

/// The state of the profiler as of one drain.
#[derive(Clone, Default)]
pub struct Totals {
    pub books: Books,
    pub started: u64,
    pub history_since: u64,
    pub history_bytes: usize,
    pub map_bytes: u64,
}

pub struct History {
    /// The CPU time that one sample stands for, in nanoseconds.
    pub period: u64,
    budget: usize,
    state: Mutex<(VecDeque<Segment>, Totals)>,
}

impl History {
    pub fn new(period: u64, budget: usize, started: u64) -> Self {
        let totals = Totals { started, history_since: started, ..Totals::default() };
        Self { period, budget, state: Mutex::new(([Segment::default()].into(), totals)) }
    }

    pub fn totals(&self) -> Totals {
        lock(&self.state).1.clone()
    }

    /// The windows that overlap these times, by segment.
    pub fn overlapping(&self, times: &Range<u64>) -> Vec<Segment> {
        let overlaps = |it: &&Arc<Window>| it.times.start < times.end && times.start < it.times.end;
        let narrowed = |segment: &Segment| Segment {
            dictionary: segment.dictionary.clone(),
            windows: segment.windows.iter().filter(overlaps).cloned().collect(),
            ..Segment::default()
        };
        lock(&self.state).0.iter().map(narrowed).collect()
    }

    /// The dictionary for the next window, and whether it is a new one. `index_bytes` is what the
    /// caller holds for the current one.
    pub(super) fn dictionary(&self, index_bytes: usize) -> (Arc<Mutex<Dictionary>>, bool) {
        let segments = &mut lock(&self.state).0;
        let is_full = segments.back().is_none_or(|it| it.bytes() + index_bytes > self.budget / 2);
        if is_full {
            segments.push_back(Segment::default());
        }
        (segments[segments.len() - 1].dictionary.clone(), is_full)
    }

    pub(super) fn append(
        &self,
        window: Window,
        dictionary_bytes: usize,
        books: &Books,
        map_bytes: u64,
    ) {
        let (segments, totals) = &mut *lock(&self.state);
        if let Some(segment) = segments.back_mut().filter(|_| window.stacks.bytes() != 0) {
            segment.dictionary_bytes = dictionary_bytes;
            segment.window_bytes += window.bytes();
            segment.windows.push(Arc::new(window));
        }
        // The newest segment may grow to half the budget, and the one before it always stays.
        let sealed = |segments: &VecDeque<Segment>| {
            segments.iter().rev().skip(1).map(Segment::bytes).sum::<usize>()
        };
        while segments.len() > 2 && sealed(segments) > self.budget / 2 {
            let dropped =
                segments.pop_front().and_then(|it| it.windows.last().map(|it| it.times.end));
            totals.history_since = dropped.unwrap_or(totals.history_since);
        }
        totals.history_bytes = segments.iter().map(Segment::bytes).sum();
        totals.map_bytes = map_bytes;
        totals.books.add(books);
    }
}

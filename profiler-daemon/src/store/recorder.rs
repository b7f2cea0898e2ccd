//! Turns named samples into the windows of a segment. It holds no names and no stacks, only the
//! hashes of recent ones, so its memory does not grow with history.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use foldhash::quality::RandomState;

use super::code::StackWriter;
use super::history::Batch;
use super::keeper::Keeper;
use super::{Entry, History, Retention, Segment, Storage, Window, code, series};
use crate::aggregate::Books;
use crate::clock::{SECOND, STEP};
use crate::memory_limit;
use crate::profile::{DictionaryBuilder, Memo, ROOT, Texts};

/// These bound what a query loads at once.
const MAX_FRAMES: u32 = 2 << 20;
const MAX_SERIES: u32 = 1 << 15;
const MAX_NAME_BYTES: usize = 32 << 20;
/// A new stack is joined to a known one at a multiple of this depth.
const STRIDE: usize = 4;

/// The segment that is being filled.
#[derive(Default)]
struct Open {
    id: u64,
    times: Range<u64>,
    dictionary: DictionaryBuilder,
    name_bytes: usize,
    series: Memo,
    series_before: u32,
    new_series: Texts,
    /// By their hashes: the indexes of stacks, and the last frames of some of their prefixes.
    known: Memo,
    stacks: StackWriter,
}

/// What a recorder is given, and how long it keeps it.
#[derive(Clone, Copy)]
pub struct Pace {
    pub frequency: u32,
    pub cpus: usize,
    /// Whether a count stands for time, and not for an event.
    pub is_timed: bool,
    pub is_exported: bool,
    pub retention: Option<Retention>,
}

/// Some minutes of samples.
fn remembered(frequency: u32, cpus: usize) -> usize {
    (300 * frequency as usize * cpus).min(memory_limit::share(512)).clamp(11_000, 800_000)
}

pub struct Recorder {
    history: Arc<History>,
    keeper: Option<Keeper>,
    /// The time that a count stands for, or one where it stands for an event.
    pub period: u64,
    remembered: usize,
    max_frames: u32,
    /// Whether the next window is from another sampler than the last.
    is_handed_over: bool,
    hasher: RandomState,
    open: Open,
    /// When the wall clock was last set, or the recorder began.
    steady_since: u64,
    window: Range<u64>,
    entries: Vec<Entry>,
    prefix_hashes: Vec<u64>,
}

impl Recorder {
    /// With no storage, everything stays in memory.
    pub fn new(storage: Option<Storage>, frequency: u32, cpus: usize) -> Self {
        let history = Arc::new(History::default());
        let remembered = remembered(frequency, cpus);
        let keeper = storage.map(|it| Keeper::new(it, history.clone(), 256 * remembered));
        let id = history.state().segments.last().map_or(0, |it| it.id);
        Self {
            history,
            keeper,
            period: SECOND / u64::from(frequency),
            remembered,
            max_frames: MAX_FRAMES,
            is_handed_over: false,
            hasher: RandomState::default(),
            open: Open { id, ..Open::default() },
            steady_since: 0,
            window: 0..0,
            entries: Vec::new(),
            prefix_hashes: Vec::new(),
        }
    }

    /// For the windows of a new sampler, which get a new segment.
    pub fn set_pace(&mut self, pace: Pace) {
        self.period = if pace.is_timed { SECOND / u64::from(pace.frequency) } else { 1 };
        self.remembered = remembered(pace.frequency, pace.cpus);
        // Each export decodes all of the open segment.
        self.max_frames =
            if pace.is_exported { MAX_FRAMES.min(8 * self.remembered as u32) } else { MAX_FRAMES };
        self.keeper.iter_mut().zip(pace.retention).for_each(|(keeper, it)| keeper.retention = it);
        self.is_handed_over = true;
    }

    /// For the next windows of the same sampler. A segment has one rate, so they get a new one.
    pub fn set_frequency(&mut self, frequency: u32) {
        (self.period, self.is_handed_over) = (SECOND / u64::from(frequency), true);
    }

    pub fn history(&self) -> &Arc<History> {
        &self.history
    }

    /// How many names it is worth remembering.
    pub fn remembered_names(&self) -> usize {
        self.remembered * 9 / 4
    }

    /// Starts a window. Says whether it has a new dictionary, in which old indexes mean nothing.
    pub fn begin(&mut self, mut times: Range<u64>) -> bool {
        let (open, is_handed_over) = (&mut self.open, std::mem::take(&mut self.is_handed_over));
        // A new sampler starts a moment before the old one ends.
        if (1..STEP).contains(&open.times.end.wrapping_sub(times.start)) {
            times = open.times.end..times.end.max(open.times.end + 1);
        }
        let follows = !open.times.is_empty() && open.times.end == times.start;
        if !follows {
            self.steady_since = times.start;
        }
        let is_large = open.stacks.last_frame()
            > self.max_frames.min(memory_limit::share(128) as u32)
            || open.series_before > MAX_SERIES
            || open.name_bytes > MAX_NAME_BYTES.min(memory_limit::share(8));
        let is_over = |keeper: &mut Keeper| {
            let span = keeper.retention.segment_span();
            open.times.start / span != times.start / span || keeper.has_had_enough(open.id)
        };
        let is_new =
            !follows || is_handed_over || is_large || self.keeper.as_mut().is_some_and(is_over);
        if is_new {
            let (id, stamped) = (open.id + 1, times.start..times.start);
            *open = Open { id, times: stamped.clone(), ..Open::default() };
            let segment = Segment { id, period: self.period, stamped, ..Segment::default() };
            self.history.state().segments.push(segment);
        }
        self.window = times;
        is_new
    }

    pub fn dictionary(&mut self) -> &mut DictionaryBuilder {
        &mut self.open.dictionary
    }

    /// The index of the text of some labels, which must not have `pid`.
    pub fn series(&mut self, labels: &str) -> u32 {
        let Open { series, series_before, new_series, .. } = &mut self.open;
        let add = || *series_before + new_series.push(labels);
        series.get_or_insert_with(self.hasher.hash_one(labels), add)
    }

    /// `locations` are root first.
    pub fn add(
        &mut self,
        series: u32,
        pid: u32,
        locations: impl Iterator<Item = u32> + Clone,
        count: u64,
    ) {
        let Self { open, prefix_hashes: hashes, .. } = self;
        let mut hash = self.hasher.hash_one(());
        hashes.clear();
        hashes.extend(locations.clone().map(|location| {
            hash = profiler_common::mix(hash, location.into());
            hash
        }));
        // A whole stack is remembered under the complement of its hash.
        let stack = open.known.get(!hash).unwrap_or_else(|| {
            let depths = (STRIDE..hashes.len()).step_by(STRIDE);
            let known =
                depths.clone().rev().find_map(|it| Some((it, open.known.get(hashes[it - 1])?)));
            let ((shared, frame), last) = (known.unwrap_or((0, ROOT)), open.stacks.last_frame());
            for depth in depths.skip(shared / STRIDE) {
                open.known.get_or_insert_with(hashes[depth - 1], || last + (depth - shared) as u32);
            }
            let stack =
                open.stacks.add(frame, (hashes.len() - shared) as u32, locations.skip(shared));
            open.known.get_or_insert_with(!hash, || stack)
        });
        self.entries.push(Entry { series, stack, pid, count });
    }

    /// Ends the window, and makes it visible together with its books.
    pub fn commit(&mut self, books: &Books, map_bytes: u64) {
        let (times, names) = (self.window.clone(), self.remembered_names());
        let (open, mut entries) = (&mut self.open, std::mem::take(&mut self.entries));
        open.times.end = times.end;
        let batch = (!entries.is_empty()).then(|| {
            entries.sort_unstable();
            let additions = open.dictionary.take(names);
            let series = std::mem::take(&mut open.new_series);
            let batch = Batch {
                series: series::encode(open.series_before, &series),
                code: code::encode(&additions, &mut open.stacks),
                window: Window::encode(times.clone(), entries.into_iter()),
            };
            open.name_bytes += additions.dictionary.strings.bytes();
            open.series_before += series.count();
            open.known.keep_within(self.remembered);
            Arc::new(batch)
        });

        let mut state = self.history.state();
        if let Some(segment) = state.segments.last_mut() {
            segment.stamped.end = times.end;
            segment.unwritten.extend(batch);
        }
        state.totals.books.add(books);
        state.totals.map_bytes = map_bytes;
        drop(state);
        self.keeper.iter_mut().for_each(Keeper::write);
        self.history.latest.send_replace(times);
    }

    /// Does the slower work that is due, for which no client should have to wait.
    pub fn tidy(&mut self) {
        if let Some(keeper) = &mut self.keeper {
            keeper.tidy(Some(self.open.id), self.steady_since, self.window.end);
        }
    }

    /// Seals the last file. What the disk would not take is counted as lost.
    pub fn finish(self) {
        if let Some(mut keeper) = self.keeper {
            keeper.drop_unwritten_beyond(0);
            keeper.tidy(None, self.steady_since, self.window.end);
        }
    }
}

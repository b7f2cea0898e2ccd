//! The processes whose mappings are in the kernel's cache.

use std::ops;

use foldhash::HashMap;
use profiler_common::cache::{HAS_WALKER, Range};
use profiler_common::frame::{FileId, Frame, Place};
use profiler_common::managed::Walker;

use super::UnwindCache;
use crate::clock::{self, MILLISECOND, SECOND};
use crate::process::{Files, ImageRef, Remap};

/// A process that has not been sampled for this long is taken out, which frees its files.
const IDLE: u64 = 60 * SECOND;
/// Longer than a sample that is in flight can go on using an entry that has been unpublished.
const IN_FLIGHT: u64 = 10 * MILLISECOND;

/// Frames that the kernel may have reported wrongly, as it had not yet heard of a new mapping.
pub struct Stale {
    pub process_key: u64,
    pub frames: ops::Range<Frame>,
    pub times: ops::Range<u64>,
}

struct Process {
    image: ImageRef,
    ranges: Vec<Range>,
    walker: Option<Walker>,
    last_sampled: u64,
    /// Whether code was replaced after it was installed. The loader overlaps mappings before that.
    has_swapped: bool,
}

#[derive(Default)]
pub struct Installed {
    processes: HashMap<u64, Process>,
    pub stale: Vec<Stale>,
}

fn file_of(range: &Range) -> Option<FileId> {
    match Frame(range.start.wrapping_add(range.bias)).place() {
        Place::File(file, _) => Some(file),
        _ => None,
    }
}

impl Installed {
    /// Publishes those of a process's mappings whose files are open, and its runtime's walker.
    pub fn install(
        &mut self,
        image: &ImageRef,
        pid: u32,
        walker: Option<Walker>,
        files: &mut Files,
        cache: &mut UnwindCache,
    ) {
        let state = image.borrow();
        let mappings = state.space.mappings();
        let key = state.process_key;
        let has_swapped = self.processes.get(&key).is_some_and(|it| it.has_swapped);
        // A process that has swapped code may again, and only the daemon knows when.
        let settled = mappings.filter(|mapping| !(has_swapped && state.space.was_reused(mapping)));
        let ranges = settled.filter_map(|mapping| match &mapping.file {
            Some(file) => files.known(file, mapping, pid).map(|id| mapping.range(Some(id))),
            None => Some(mapping.range(None)),
        });
        let ranges: Vec<Range> =
            ranges.take((UnwindCache::MAX_WORDS - Walker::WORDS) / 3).collect();
        let is_current =
            self.processes.get(&key).is_some_and(|it| it.ranges == ranges && it.walker == walker);
        if !(ranges.is_empty() || is_current && cache.contains(key)) {
            cache.share();
            let words =
                [bytemuck::cast_slice(&ranges), bytemuck::cast_slice(walker.as_slice())].concat();
            cache.publish(key, ranges.len() as u64 | walker.map_or(0, |_| HAS_WALKER), &words);
            let last_sampled = clock::monotonic();
            self.processes.insert(
                key,
                Process { image: image.clone(), ranges, walker, last_sampled, has_swapped },
            );
        }
    }

    pub fn note_sample(&mut self, process_key: u64, time: u64) {
        if let Some(process) = self.processes.get_mut(&process_key) {
            process.last_sampled = time;
        }
    }

    /// Takes a process out if the kernel has its old code at these addresses.
    pub fn remap(&mut self, remap: &Remap, cache: &mut UnwindCache) {
        let Some(process) = self.processes.get_mut(&remap.process_key) else { return };
        process.has_swapped = true;
        cache.unpublish(remap.process_key);
        let times = remap.time..clock::monotonic() + IN_FLIGHT;
        self.stale.extend(process.ranges.iter().filter_map(|range| {
            let start = range.start.max(remap.addresses.start);
            let end = (range.start + range.len).min(remap.addresses.end);
            let frames = Frame(start.wrapping_add(range.bias))..Frame(end.wrapping_add(range.bias));
            (start < end).then(|| Stale {
                process_key: remap.process_key,
                frames,
                times: times.clone(),
            })
        }));
    }

    /// Takes out the processes for which `remove` is true, given their files.
    pub fn remove_if(
        &mut self,
        cache: &mut UnwindCache,
        mut remove: impl FnMut(&mut dyn Iterator<Item = FileId>) -> bool,
    ) {
        self.processes.retain(|&key, process| {
            let is_idle = clock::monotonic().saturating_sub(process.last_sampled) > IDLE;
            let goes = remove(&mut process.ranges.iter().filter_map(file_of))
                || is_idle
                || process.image.borrow().has_ended;
            if goes {
                cache.unpublish(key);
            }
            !goes
        });
    }

    /// Every file that the kernel can put in a frame.
    pub fn files(&self) -> impl Iterator<Item = FileId> {
        self.processes.values().flat_map(|process| &process.ranges).filter_map(file_of)
    }
}

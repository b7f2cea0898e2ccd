//! One file's DWARF, through blazesym. This runs in a worker.
//!
//! blazesym keeps all that it has ever parsed, so its resolver is made anew when that has grown, as
//! often as a small allowance of CPU time pays for.

use std::path::PathBuf;

use blazesym::helper::ElfResolver;
use blazesym::symbolize::{FindSymOpts, ResolvedSym, Symbolize};

use crate::clock::{self, MILLISECOND};
use crate::heap;

const KEPT_BYTES: usize = 512 << 10;
/// Measuring the heap walks its free lists. In this time a resolver grows by some 128 KiB.
const MEASURING_INTERVAL: u64 = MILLISECOND / 4;
/// The allowance is this much, and one part in so many of the time since.
const FIRST_ALLOWANCE: u64 = 60 * MILLISECOND;
const ALLOWANCE_PARTS: u64 = 4000;

#[derive(Default)]
struct Reading {
    time: u64,
    cpu_time: u64,
    heap_bytes: usize,
}

impl Reading {
    fn now() -> Self {
        let heap_bytes = heap::bytes_in_use();
        Self { time: clock::monotonic(), cpu_time: clock::of_thread(), heap_bytes }
    }
}

pub struct Dwarf {
    path: PathBuf,
    /// The inner one is `None` if the file cannot be parsed.
    resolver: Option<Option<ElfResolver>>,
    /// What the resolver has grown by.
    bytes: usize,
    last: Reading,
    opened: u64,
    /// CPU time, since on a busy host most of the time goes in waiting for a CPU.
    spent: u64,
}

impl Dwarf {
    pub fn new(path: PathBuf) -> Self {
        let (last, opened) = (Reading::default(), clock::monotonic());
        Self { path, resolver: None, bytes: 0, last, opened, spent: 0 }
    }

    /// Call this before each run of [`Self::describe`], since other files share the heap.
    pub fn begin(&mut self) {
        self.last = Reading::now();
    }

    /// And this after it.
    pub fn measure(&mut self) {
        let before = std::mem::replace(&mut self.last, Reading::now());
        self.bytes += self.last.heap_bytes.saturating_sub(before.heap_bytes);
        self.spent += self.last.cpu_time - before.cpu_time;
    }

    pub fn describe(&mut self, address: u64) -> Option<ResolvedSym<'_>> {
        if clock::monotonic() - self.last.time > MEASURING_INTERVAL {
            self.measure();
        }
        self.shrink(self.last.time);
        let open = || {
            let resolver = ElfResolver::open_with_debug_dirs(&self.path, [""; 0]).ok();
            self.last.heap_bytes = heap::bytes_in_use();
            resolver
        };
        let resolver = self.resolver.get_or_insert_with(open).as_ref()?;
        resolver.find_sym(address, &FindSymOpts::CodeInfoAndInlined).ok()?.ok()
    }

    /// Says whether it has dropped anything.
    pub fn shrink(&mut self, now: u64) -> bool {
        let allowance = FIRST_ALLOWANCE + now.saturating_sub(self.opened) / ALLOWANCE_PARTS;
        let is_due = self.bytes > KEPT_BYTES && self.spent < allowance;
        if is_due {
            (self.resolver, self.bytes) = (None, 0);
        }
        is_due
    }
}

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
/// A look-up that takes longer has most likely parsed a unit.
const PARSING: u64 = MILLISECOND / 4;
/// The allowance is this much, and one part in so many of the time since.
const FIRST_ALLOWANCE: u64 = 60 * MILLISECOND;
const ALLOWANCE_PARTS: u64 = 4000;

pub struct Dwarf {
    path: PathBuf,
    /// The inner one is `None` if the file cannot be parsed.
    resolver: Option<Option<ElfResolver>>,
    /// What the resolver has grown by.
    bytes: usize,
    /// The heap's size when it was last measured.
    heap_bytes: usize,
    opened: u64,
    spent: u64,
}

impl Dwarf {
    pub fn new(path: PathBuf) -> Self {
        Self { path, resolver: None, bytes: 0, heap_bytes: 0, opened: clock::monotonic(), spent: 0 }
    }

    /// Call this before each run of [`Self::describe`], since other files share the heap.
    pub fn begin(&mut self) {
        self.heap_bytes = heap::bytes_in_use();
    }

    pub fn describe(&mut self, address: u64) -> Option<ResolvedSym<'_>> {
        let began = clock::monotonic();
        self.shrink(began);
        let open = || {
            let resolver = ElfResolver::open_with_debug_dirs(&self.path, [""; 0]).ok();
            self.heap_bytes = heap::bytes_in_use();
            resolver
        };
        let resolver = self.resolver.get_or_insert_with(open).as_ref()?;
        let found = resolver.find_sym(address, &FindSymOpts::CodeInfoAndInlined);
        // Measuring the heap walks its free lists, so that is left to look-ups that have parsed.
        if clock::monotonic() - began > PARSING {
            let before = std::mem::replace(&mut self.heap_bytes, heap::bytes_in_use());
            self.bytes += self.heap_bytes.saturating_sub(before);
        }
        self.spent += clock::monotonic() - began;
        found.ok()?.ok()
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

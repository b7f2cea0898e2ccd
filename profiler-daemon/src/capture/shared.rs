//! BPF arrays mapped into the daemon. Unlike a `bpf()` call, this never makes the kernel skip a sample.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::AtomicU64;

use memmap2::{MmapOptions, MmapRaw};

/// Memory that the kernel uses at the same time, so it is only ever seen as atomic words.
pub struct SharedWords(MmapRaw);

impl SharedWords {
    /// The mapping keeps the map alive.
    pub(super) fn map(map: impl AsFd, bytes: usize) -> io::Result<Self> {
        MmapOptions::new().len(bytes).map_raw(map.as_fd().as_raw_fd()).map(Self)
    }

    /// Zeroed memory that no kernel shares, for replaying and benchmarks.
    pub fn private(words: usize) -> io::Result<Self> {
        MmapOptions::new().len(8 * words).map_anon().map(|map| Self(map.into()))
    }
}

impl std::ops::Deref for SharedWords {
    type Target = [AtomicU64];

    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned, this long, and lives as long as `self`.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / 8) }
    }
}

//! The memory that the profiler takes now, in all of its pipelines.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::process::procfs;
use crate::{memory_limit, worker};

static MAP_BYTES: AtomicU64 = AtomicU64::new(0);

/// One pipeline's BPF maps, which count until this is dropped.
#[derive(Default)]
pub(super) struct Maps(u64);

impl Maps {
    pub fn set(&mut self, bytes: u64) {
        let before = std::mem::replace(&mut self.0, bytes);
        MAP_BYTES.fetch_add(bytes.wrapping_sub(before), Ordering::Relaxed);
    }
}

impl Drop for Maps {
    fn drop(&mut self) {
        self.set(0);
    }
}

/// Of this process and its workers.
pub fn anonymous_bytes() -> u64 {
    let pids = worker::running().clone();
    pids.into_iter().chain([std::process::id()]).filter_map(procfs::anonymous_bytes).sum()
}

/// What gives way as memory fills, with the percentage of the limit at which it does.
#[derive(Clone, Copy)]
pub enum Tide {
    /// Below it, sampling takes back what it has given up.
    Low = 60,
    NewCaptures = 70,
    Queries = 80,
    Captures = 85,
    Sampling = 90,
}

/// As a percentage of the limit.
#[derive(Clone, Copy)]
pub struct Fullness(pub(super) u64);

impl Fullness {
    pub fn now() -> Self {
        Self(100 * (anonymous_bytes() + MAP_BYTES.load(Ordering::Relaxed)) / memory_limit::bytes())
    }

    pub fn reaches(self, tide: Tide) -> bool {
        self.0 >= tide as u64
    }
}

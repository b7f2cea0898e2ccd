//! The memory of the unwind cache, which grows a chunk at a time, so a quiet host pays for one.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering, fence};

use profiler_common::cache::{CHUNK_WORDS, Cache, Chunk, MAX_CHUNKS};

use super::{SharedWords, syscall};

const CHUNK_BYTES: u32 = 8 * CHUNK_WORDS;

/// The map of maps through which the kernel finds the chunks.
pub struct ChunkTable {
    table: OwnedFd,
    first: OwnedFd,
}

impl ChunkTable {
    /// Waits until every BPF program that is running now has finished. That takes some
    /// milliseconds and next to no CPU.
    ///
    /// Programs run under RCU, and the kernel ends each update of a map of maps with a grace
    /// period. `membarrier` would do the same, but `nohz_full` kernels refuse it.
    pub fn wait_for_programs(&self) -> io::Result<()> {
        self.put(0, self.first.as_fd())
    }

    fn put(&self, number: usize, chunk: BorrowedFd) -> io::Result<()> {
        fence(Ordering::SeqCst);
        syscall::set(self.table.as_fd(), number as u32, &chunk.as_raw_fd().to_ne_bytes())
    }
}

impl AsFd for ChunkTable {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.table.as_fd()
    }
}

pub struct Chunks {
    table: Option<Arc<ChunkTable>>,
    chunks: Vec<SharedWords>,
    limit: usize,
}

impl Chunks {
    pub(super) const EACH_BYTES: usize = CHUNK_BYTES as usize;

    /// The kernel sees none of it before the first [`ChunkTable::wait_for_programs`].
    pub(super) fn shared(limit: usize) -> io::Result<(Arc<ChunkTable>, Self)> {
        let first = syscall::create_value(CHUNK_BYTES)?;
        let chunks = vec![SharedWords::map(&first, CHUNK_BYTES as usize)?];
        let table = syscall::create_array_of(first.as_fd(), MAX_CHUNKS)?;
        let table = Arc::new(ChunkTable { table, first });
        Ok((
            table.clone(),
            Self { table: Some(table), chunks, limit: limit.min(MAX_CHUNKS as usize) },
        ))
    }

    /// A cache that no kernel shares, for replaying recorded stacks.
    pub fn private(limit: usize) -> io::Result<Self> {
        Ok(Self { table: None, chunks: vec![SharedWords::private(CHUNK_WORDS as usize)?], limit })
    }

    pub fn count(&self) -> usize {
        self.chunks.len()
    }

    pub fn bytes(&self) -> u64 {
        self.count() as u64 * u64::from(CHUNK_BYTES)
    }

    pub fn words(&self, number: usize) -> &[AtomicU64] {
        &self.chunks[number]
    }

    /// Adds a chunk, and says whether there was room for one.
    pub fn grow(&mut self) -> bool {
        let create = || match &self.table {
            None => SharedWords::private(CHUNK_WORDS as usize),
            Some(table) => {
                let chunk = syscall::create_value(CHUNK_BYTES)?;
                table.put(self.chunks.len(), chunk.as_fd())?;
                SharedWords::map(chunk, CHUNK_BYTES as usize)
            }
        };
        let added = (self.chunks.len() < self.limit).then(create).and_then(Result::ok);
        added.map(|chunk| self.chunks.push(chunk)).is_some()
    }

    /// See [`ChunkTable::wait_for_programs`].
    pub fn wait_for_readers(&self) -> io::Result<()> {
        self.table.as_ref().map_or(Ok(()), |table| table.wait_for_programs())
    }
}

impl Cache for Chunks {
    #[inline]
    fn chunk(&self, number: u32) -> Option<impl Chunk> {
        self.chunks.get(number as usize)?.first_chunk().map(Words)
    }
}

struct Words<'a>(&'a [AtomicU64; CHUNK_WORDS as usize]);

impl Chunk for Words<'_> {
    #[inline]
    fn word(&self, index: u32) -> u64 {
        self.0[(index % CHUNK_WORDS) as usize].load(Ordering::Relaxed)
    }
}

//! Writing the unwind cache. `profiler_common::cache` has the layout, and reads it.

use std::sync::atomic::{AtomicU64, Ordering};

use profiler_common::cache::{
    self, BUCKET_WORDS, CHUNK_WORDS, DIRECTORY_WORDS, ENTRY_HEADER_WORDS,
};
use profiler_common::frame::Frame;
use profiler_common::rule::Rule;

use crate::capture::Chunks;

/// Entries are appended. When the last chunk is full, the oldest is emptied and used again.
pub struct UnwindCache {
    chunks: Chunks,
    /// The chunk that is being filled, and how many of its words are taken.
    chunk: usize,
    used: u32,
    is_visible: bool,
}

impl UnwindCache {
    /// The most words that an entry may have.
    pub const MAX_WORDS: usize = (CHUNK_WORDS - ENTRY_HEADER_WORDS) as usize;

    pub fn new(chunks: Chunks) -> Self {
        Self { chunks, chunk: 0, used: DIRECTORY_WORDS, is_visible: false }
    }

    #[inline]
    pub fn rule(&self, frame: Frame) -> Option<Rule> {
        cache::rule(&self.chunks, frame)
    }

    pub fn bytes(&self) -> u64 {
        self.chunks.bytes()
    }

    pub fn contains(&self, key: u64) -> bool {
        cache::find(&self.chunks, key).is_some()
    }

    /// Lets the kernel use the cache. It takes a grace period, so short recordings do without.
    pub fn share(&mut self) {
        self.is_visible = self.is_visible || self.chunks.wait_for_readers().is_ok();
    }

    /// Adds an entry, in place of any with the same key.
    pub fn publish(&mut self, key: u64, count: u64, words: &[u64]) {
        let len = ENTRY_HEADER_WORDS + words.len() as u32;
        while self.used + len > CHUNK_WORDS {
            if words.len() > Self::MAX_WORDS || !self.move_to_next_chunk(len) {
                return;
            }
        }
        let slots = &self.chunks.words(self.chunk)[self.used as usize..];
        for (slot, &word) in slots.iter().zip([key, count].iter().chain(words)) {
            slot.store(word, Ordering::Relaxed);
        }
        let entry = self.chunk as u32 * CHUNK_WORDS + self.used;
        self.used += len;

        let (bucket, mark) = self.bucket(key);
        let holds = |wanted: u64| {
            bucket.iter().find(|way| way.load(Ordering::Relaxed) >> 32 == wanted >> 32)
        };
        let any = &bucket[(entry % BUCKET_WORDS) as usize];
        holds(mark)
            .or_else(|| holds(0))
            .unwrap_or(any)
            .store(mark | u64::from(entry), Ordering::Release);
    }

    /// Hides an entry. Its words stay, for the samples that are reading them.
    pub fn unpublish(&mut self, key: u64) {
        let (bucket, mark) = self.bucket(key);
        for way in bucket.iter().filter(|way| way.load(Ordering::Relaxed) >> 32 == mark >> 32) {
            way.store(0, Ordering::Release);
        }
    }

    fn bucket(&self, key: u64) -> (&[AtomicU64], u64) {
        let (first, mark) = cache::bucket(key);
        (&self.chunks.words(0)[first as usize..][..BUCKET_WORDS as usize], mark)
    }

    /// Says whether it is worth trying again to place `len` words.
    fn move_to_next_chunk(&mut self, len: u32) -> bool {
        if self.chunk + 1 == self.chunks.count() && self.chunks.grow() {
            (self.chunk, self.used) = (self.chunk + 1, 0);
            return true;
        }
        let next = (self.chunk + 1) % self.chunks.count();
        for way in &self.chunks.words(0)[..DIRECTORY_WORDS as usize] {
            if (way.load(Ordering::Relaxed) as u32 / CHUNK_WORDS) as usize == next {
                way.store(0, Ordering::Relaxed);
            }
        }
        if self.chunks.wait_for_readers().is_err() {
            return false;
        }
        (self.chunk, self.used) = (next, if next == 0 { DIRECTORY_WORDS } else { 0 });
        self.chunks.count() > 1 || self.used + len <= CHUNK_WORDS
    }
}

#[cfg(test)]
mod tests {
    use profiler_common::cache::{BLOCK_BYTES, block_key};
    use profiler_common::frame::{FileId, FileOffset};
    use proptest::prelude::*;

    use super::*;
    use crate::unwind::tables::Block;

    fn frame(block: u32, offset: u16) -> Frame {
        Frame::in_file(FileId(1), FileOffset(block * BLOCK_BYTES + u32::from(offset)))
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn each_offset_gets_the_rule_of_the_row_before_it(
            mut rows in prop::collection::btree_map(0..BLOCK_BYTES as u16, 1..40u64, 0..300),
            offsets in prop::collection::vec(0..BLOCK_BYTES as u16, 50),
        ) {
            rows.insert(0, 7);
            let block = Block::encode(rows.iter().map(|(&offset, &rule)| (offset, Rule(rule))));
            let mut cache = UnwindCache::new(Chunks::private(2).unwrap());
            cache.publish(block_key(frame(3, 0)), block.rows.into(), &block.words);
            for offset in offsets.into_iter().chain(rows.keys().copied()) {
                let expected = rows.range(..=offset).next_back().map(|(_, &rule)| Rule(rule));
                prop_assert_eq!(cache.rule(frame(3, offset)), expected);
                prop_assert_eq!(cache.rule(frame(4, offset)), None);
            }
        }
    }

    #[test]
    fn a_full_cache_drops_old_blocks_and_never_mixes_them_up() {
        let mut cache = UnwindCache::new(Chunks::private(3).unwrap());
        for number in 0..2000 {
            let rows = (0..400).map(|row| (row, Rule(u64::from(number) << 16 | u64::from(row))));
            let block = Block::encode(rows);
            cache.publish(block_key(frame(number, 0)), block.rows.into(), &block.words);
        }
        let found: Vec<_> =
            (0..2000).filter_map(|it| Some((it, cache.rule(frame(it, 9))?))).collect();
        assert!(found.iter().all(|&(number, rule)| rule == Rule(u64::from(number) << 16 | 9)));
        assert!((80..140).contains(&found.len()) && found.last().unwrap().0 == 1999, "{found:?}");
    }
}

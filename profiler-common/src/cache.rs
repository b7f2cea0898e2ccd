//! Reading the unwind cache: chunks of words that the daemon writes and both sides search.
//!
//! The first chunk starts with a directory of buckets. A directory word holds the top half of a
//! key's hash and the index of its entry. An entry lies in one chunk, starts with its key and a
//! count, and never changes while it is published. There are two kinds:
//!
//! - a block of rules: `count` rows of 32 bits, each an offset in the block and a rule number,
//!   sorted, and then the block's distinct rules;
//! - a process's mappings: `count` sorted [`Range`]s, and then a [`Walker`] if the count has
//!   [`HAS_WALKER`] set. An executable's entry is such a one with no ranges.

use bytemuck::{Pod, Zeroable};

use crate::frame::Frame;
use crate::managed::{Method, Walker};
use crate::mix;
use crate::rule::Rule;

/// Rules are filled in for this many bytes of a file at a time.
pub const BLOCK_BYTES: u32 = 1 << 14;
pub const BUCKET_WORDS: u32 = 4;
pub const DIRECTORY_WORDS: u32 = 1 << 14;
/// The cache grows by this much, and is reused by as much.
pub const CHUNK_WORDS: u32 = 1 << 15;
pub const MAX_CHUNKS: u32 = 64;
pub const ENTRY_HEADER_WORDS: u32 = 2;
pub const HAS_WALKER: u64 = 1 << 32;
/// Enough for a row at every byte of a block.
pub const MAX_ENTRY_COUNT: u32 = BLOCK_BYTES;

pub trait Cache {
    fn chunk(&self, number: u32) -> Option<impl Chunk>;
}

pub trait Chunk {
    /// The word at `index` modulo [`CHUNK_WORDS`].
    fn word(&self, index: u32) -> u64;
}

/// Executable addresses whose frames are the address plus `bias`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Range {
    pub start: u64,
    pub len: u64,
    pub bias: u64,
}

impl Range {
    const WORDS: u32 = 3;

    #[inline(always)]
    pub const fn frame(&self, address: u64) -> Option<Frame> {
        if address.wrapping_sub(self.start) < self.len {
            Some(Frame(address.wrapping_add(self.bias)))
        } else {
            None
        }
    }
}

/// The key of the block that holds a frame in a file: that of the block's first byte.
#[inline(always)]
pub const fn block_key(frame: Frame) -> u64 {
    frame.0 & !(BLOCK_BYTES as u64 - 1)
}

/// The key of a process's or an executable's entry. The top bit keeps it apart from every block's.
#[inline(always)]
pub const fn process_key(hash: u64) -> u64 {
    hash | 1 << 63
}

/// The first word of a key's bucket, and the mark that its directory word carries.
#[inline(always)]
pub const fn bucket(key: u64) -> (u32, u64) {
    let hash = mix(mix(0, key), 0);
    (hash as u32 & (DIRECTORY_WORDS - BUCKET_WORDS), (hash | 1 << 63) >> 32 << 32)
}

/// A row of a block: from `offset` in the block on, the block's rule number `rule` applies.
pub const fn row(offset: u16, rule: u16) -> u32 {
    (offset as u32) << 16 | rule as u32
}

/// The index of the entry with this key.
#[inline(always)]
pub fn find(cache: &impl Cache, key: u64) -> Option<u32> {
    find_with_count(cache, key).map(|it| it.0)
}

#[inline(always)]
pub fn find_with_count(cache: &impl Cache, key: u64) -> Option<(u32, u64)> {
    let (first, mark) = bucket(key);
    let directory = cache.chunk(0)?;
    let mut ways = (first..first + BUCKET_WORDS).map(|index| directory.word(index));
    let entry = ways.find(|word| word >> 32 << 32 == mark)? as u32;
    let chunk = cache.chunk(entry / CHUNK_WORDS)?;
    (chunk.word(entry) == key).then(|| (entry, chunk.word(entry.wrapping_add(1))))
}

/// The rule for a frame in a file, if its block is in the cache.
#[inline(always)]
pub fn rule(cache: &impl Cache, frame: Frame) -> Option<Rule> {
    let entry = find(cache, block_key(frame))?;
    let chunk = cache.chunk(entry / CHUNK_WORDS)?;
    let count = chunk.word(entry.wrapping_add(1)) as u32;
    let rows = entry.wrapping_add(ENTRY_HEADER_WORDS);
    let row_at =
        |index: u32| chunk.word(rows.wrapping_add(index / 2)) >> (index % 2 * 32) & 0xffff_ffff;
    let target = row((frame.0 % BLOCK_BYTES as u64) as u16, u16::MAX);
    let found = row_at(last_at_or_below(count, target as u64, row_at));
    let rules = rows.wrapping_add(count.wrapping_add(1) / 2);
    Some(Rule(chunk.word(rules.wrapping_add(found as u32 & 0xffff))))
}

/// The only range of the mappings at `entry` that can hold `address`.
#[inline(always)]
pub fn range(cache: &impl Cache, entry: u32, address: u64) -> Option<Range> {
    let chunk = cache.chunk(entry / CHUNK_WORDS)?;
    let count = chunk.word(entry.wrapping_add(1)) as u32;
    let field = |index: u32, field: u32| {
        let first = entry.wrapping_add(ENTRY_HEADER_WORDS + field);
        chunk.word(first.wrapping_add(index.wrapping_mul(Range::WORDS)))
    };
    let index = last_at_or_below(count, address, |index| field(index, 0));
    Some(Range { start: field(index, 0), len: field(index, 1), bias: field(index, 2) })
}

/// Fills `walker` from an entry of mappings.
#[inline(always)]
pub fn walker(cache: &impl Cache, entry: u32, walker: &mut Walker) {
    walker.method = Method::NONE;
    let Some(chunk) = cache.chunk(entry / CHUNK_WORDS) else { return };
    let count = chunk.word(entry.wrapping_add(1));
    if count & HAS_WALKER != 0 {
        let ranges = (count as u32).wrapping_mul(Range::WORDS);
        let first = entry.wrapping_add(ENTRY_HEADER_WORDS).wrapping_add(ranges);
        let words: &mut [u64; Walker::WORDS] = bytemuck::must_cast_mut(walker);
        (0..).zip(words).for_each(|(index, word)| *word = chunk.word(first.wrapping_add(index)));
    }
}

/// A binary search with a bound that the verifier can see. Gives 0 if every key is above.
#[inline(always)]
fn last_at_or_below(count: u32, target: u64, key: impl Fn(u32) -> u64) -> u32 {
    let (mut low, mut size) = (0u32, count);
    for _ in 0..MAX_ENTRY_COUNT.ilog2() {
        if size <= 1 {
            break;
        }
        let half = size / 2;
        // Keys and targets are below 2^63, so the sign compares them. A branch here would
        // double the paths that 5.10's verifier walks at each round.
        let above = (target.wrapping_sub(key(low.wrapping_add(half))) as i64 >> 63) as u32;
        low = low.wrapping_add(half & !opaque(above));
        size -= half;
    }
    low
}

/// Hides where a value came from, so that LLVM cannot turn arithmetic back into a branch.
#[inline(always)]
fn opaque(value: u32) -> u32 {
    if cfg!(target_arch = "bpf") {
        // SAFETY: the reference is valid for a read.
        unsafe { core::ptr::read_volatile(&value) }
    } else {
        value
    }
}

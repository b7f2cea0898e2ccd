//! Emptying the in-flight tables of a retired generation.

use std::mem::offset_of;
use std::sync::atomic::{AtomicU64, Ordering};

use profiler_common::inflight::{Slot, Table, table_index};

pub const TABLE_WORDS: usize = size_of::<Table>() / 8;

/// What all CPUs counted in one generation.
#[derive(Debug, Default)]
pub struct Counts {
    pub runs: u64,
    pub out_of_scope: u64,
    pub ring_full: u64,
    pub nested: u64,
    /// The slots that counted repeats. A key comes once for each CPU that saw it.
    pub repeated: Vec<Slot>,
}

/// Reads and clears every CPU's table. No sample may be in flight in this generation.
pub fn take(tables: &[AtomicU64], generation: u32) -> Counts {
    let take_word = |word: &AtomicU64| {
        let value = word.load(Ordering::Relaxed);
        if value != 0 {
            word.store(0, Ordering::Relaxed);
        }
        value
    };
    let mut counts = Counts::default();
    for cpu in 0..tables.len() / TABLE_WORDS / 2 {
        let first = table_index(cpu as u32, generation) as usize * TABLE_WORDS;
        let table = &tables[first..first + TABLE_WORDS];
        counts.nested += take_word(&table[offset_of!(Table, nested) / 8]);
        let runs = take_word(&table[offset_of!(Table, runs) / 8]);
        if runs == 0 {
            continue;
        }
        counts.runs += runs;
        counts.out_of_scope += take_word(&table[offset_of!(Table, out_of_scope) / 8]);
        counts.ring_full += take_word(&table[offset_of!(Table, ring_full) / 8]);
        for words in table[offset_of!(Table, buckets) / 8..].chunks_exact(2) {
            let slot: Slot = bytemuck::cast([take_word(&words[0]), take_word(&words[1])]);
            if slot.repeats != 0 {
                counts.repeated.push(slot);
            }
        }
    }
    counts
}

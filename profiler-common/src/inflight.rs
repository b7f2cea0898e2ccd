//! The in-flight tables, in which each CPU counts the stacks that it has already sent.

use bytemuck::{Pod, Zeroable};

pub const WAYS: usize = 4;
pub const BUCKETS: usize = 256;
/// Times in a table are nanoseconds shifted by this, about milliseconds, and wrap.
pub const TICK_SHIFT: u32 = 20;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Slot {
    /// Zero in a free slot.
    pub key: u64,
    /// Samples after the first, which its record stands for.
    pub repeats: u32,
    pub last_tick: u32,
}

/// One CPU's counts for one generation. Tables and buckets are whole cache lines.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Table {
    /// Runs of the sampler, each by its weight, as all of these are.
    pub runs: u64,
    /// Runs that found a task which is not selected, or is outside the PID namespace.
    pub out_of_scope: u64,
    /// Samples whose record did not fit in the ring buffer.
    pub ring_full: u64,
    /// Events that found all of their CPU's scratch space in use. They are not among the runs.
    pub nested: u64,
    padding: [u64; 4],
    pub buckets: [[Slot; WAYS]; BUCKETS],
}

#[inline(always)]
pub const fn table_index(cpu: u32, generation: u32) -> u32 {
    cpu.wrapping_mul(2) | generation & 1
}

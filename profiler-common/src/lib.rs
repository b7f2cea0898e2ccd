//! What the eBPF programs and the daemon must agree on: the records that cross the kernel
//! boundary, the layout of the memory that they share, and the unwind step that both run.
//!
//! Nothing here may panic, since the verifier refuses a program that can.
#![no_std]

pub mod arch;
pub mod cache;
pub mod frame;
pub mod inflight;
pub mod managed;
pub mod record;
pub mod rule;
pub mod settings;
pub mod step;

/// Folds `value` into a running hash.
#[inline(always)]
pub const fn mix(hash: u64, value: u64) -> u64 {
    let product = (hash ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ (product >> 32)
}

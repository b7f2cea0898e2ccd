//! Sending samples to the daemon, and deciding when to wake it.

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::generated::bpf_ringbuf_output;
use profiler_common::managed::Method;
use profiler_common::mix;
use profiler_common::record::{Miss, Sample, Tag};

use crate::cgroup::introduce_cgroup;
use crate::copy::copy_stack;
use crate::maps::{FRAME_SLOTS, PROGRAMS_SEEN, RECORDS, SEEN_PROGRAMS, Scratch};
use crate::maps::{control, entry, scratch, setting};
use crate::memory::masked;
use crate::task::Task;

#[inline(always)]
fn ring_used() -> u64 {
    RECORDS.query(BPF_RB_AVAIL_DATA.into())
}

/// The last eighth of the ring is kept for frames alone, which are a hundredth the size.
#[inline(always)]
pub fn room_for_stacks() -> u64 {
    (setting!(ring_bytes) / 8 * 7).saturating_sub(ring_used())
}

/// The daemon comes by on a timer, and is woken early only as the ring gets half full.
#[inline(always)]
pub fn output(record: *mut u8, len: u64, urgent: bool) -> bool {
    let is_filling = ring_used().wrapping_add(len) >= setting!(ring_bytes) / 2;
    let flags = if urgent || is_filling { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
    let ring = (&raw const RECORDS).cast_mut().cast();
    // SAFETY: the verifier checks that the record has `len` bytes.
    unsafe { bpf_ringbuf_output(ring, record.cast(), len, flags.into()) == 0 }
}

#[inline(always)]
fn frame_bytes(scratch: &Scratch) -> u64 {
    let count = scratch.sample.frame_count();
    8 * masked::<{ FRAME_SLOTS as u64 - 1 }>(count)
}

/// Whether the daemon reads the process's memory to finish or name its stacks.
#[inline(always)]
fn needs_live_process(scratch: &Scratch) -> bool {
    scratch.walker.method != Method::NONE && scratch.walker.method != Method::PYTHON
}

/// Functions that are still unnamed when a process exits stay so. This keeps them to those of a
/// small share of its life, however short that is.
#[inline(always)]
fn is_wake_due(now: u64) -> bool {
    const SHARE: u64 = 32;
    const LONGEST_WAIT: u64 = 2_000_000_000;
    const HURRIED_WAIT: u64 = 5_000_000;
    let Some(control) = control() else { return false };
    let longest = if now < control.hurry_until { HURRIED_WAIT } else { LONGEST_WAIT };
    let age = now.wrapping_sub(Task::current().leader().start_time());
    let is_due = now > control.visited_at.wrapping_add((age / SHARE).min(longest));
    if is_due {
        control.visited_at = now;
    }
    is_due
}

/// Sends a stack that the kernel has finished. Gives 0 if the ring is full.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn send_sample(cpu: u32) -> i32 {
    let Some(scratch) = scratch(cpu) else { return 0 };
    if introduce_cgroup(cpu) == 0 {
        return 0;
    }
    let len = size_of::<Sample>() as u64 + frame_bytes(scratch);
    let urgent = needs_live_process(scratch) && is_wake_due(scratch.sample.time);
    output((&raw mut scratch.sample).cast(), len, urgent).into()
}

/// Sends an unfinished stack with what the daemon needs to finish it. Gives 0 if the ring is full.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn send_miss(cpu: u32) -> i32 {
    let Some(scratch) = scratch(cpu) else { return 0 };
    if introduce_cgroup(cpu) == 0 {
        return 0;
    }
    copy_stack(cpu);
    (scratch.miss.tag, scratch.miss.cpu) = (Tag::MISS, cpu);
    scratch.sample.mount_namespace = Task::current().mount_namespace();
    let urgent = scratch.mappings == 0 && is_new_program(cpu) != 0 || needs_live_process(scratch);
    let len = (size_of::<Miss>() + size_of::<Sample>()) as u64 + frame_bytes(scratch);
    output((&raw mut scratch.miss).cast(), len, urgent).into()
}

/// Whether the daemon must hurry to open this process's files, or to read its mappings, before
/// they are gone. That is so once for each executable, and once for each process that is older.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn is_new_program(cpu: u32) -> i32 {
    let (Some(scratch), Some(control)) = (scratch(cpu), control()) else { return 0 };
    let task = Task::current();
    let mark = if task.leader().start_time() < control.known_since {
        scratch.sample.process_key
    } else {
        mix(scratch.sample.program_key, scratch.sample.mount_namespace.into())
    };
    let Some(seen) = entry(&PROGRAMS_SEEN, mark as u32 % SEEN_PROGRAMS) else { return 0 };
    if *seen == mark {
        return 0;
    }
    *seen = mark;
    1
}

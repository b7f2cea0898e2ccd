//! Sending samples to the daemon, and deciding when to wake it.

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::generated::bpf_ringbuf_output;
use profiler_common::arch::{self, RED_ZONE};
use profiler_common::mix;
use profiler_common::record::{MAX_COPY_PIECES, Miss, PIECE_BYTES, Sample, Tag};

use crate::cgroup::introduce_cgroup;
use crate::maps::{PAYLOAD_BYTES, PROGRAMS_SEEN, RECORDS, SEEN_PROGRAMS, Scratch};
use crate::maps::{entry, scratch, setting};
use crate::memory::{at_most, field, read_user};
use crate::task::Task;

/// A miss this near the leaf takes the leaf's stack along, so that the daemon can recover every
/// register should a rule need one.
const REPLAY_BYTES: u64 = 2 * PIECE_BYTES;

#[inline(always)]
fn ring_used() -> u64 {
    RECORDS.query(BPF_RB_AVAIL_DATA.into())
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
    8 * (u64::from(scratch.sample.kernel_frames) + u64::from(scratch.sample.user_frames))
}

/// Sends a stack that the kernel has finished. Gives 0 if the ring is full.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn send_sample(cpu: u32) -> i32 {
    let Some(scratch) = scratch(cpu) else { return 0 };
    if introduce_cgroup(cpu) == 0 {
        return 0;
    }
    let len =
        size_of::<Sample>() as u64 + at_most::<{ PAYLOAD_BYTES as u64 }>(frame_bytes(scratch));
    output((&raw mut scratch.sample).cast(), len, false).into()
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
    scratch.miss.tag = Tag::MISS;
    scratch.sample.mount_namespace = Task::current().mount_namespace();
    let urgent = scratch.mappings == 0 && is_new_program(cpu) != 0;
    let payload = at_most::<{ PAYLOAD_BYTES as u64 }>(frame_bytes(scratch) + scratch.copy_len);
    let len = (size_of::<Miss>() + size_of::<Sample>()) as u64 + payload;
    output((&raw mut scratch.miss).cast(), len, urgent).into()
}

/// Whether the daemon must hurry to open this process's files, or to read its mappings, before
/// they are gone. That is so once for each executable, and once for each process that is older.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn is_new_program(cpu: u32) -> i32 {
    let Some(scratch) = scratch(cpu) else { return 0 };
    let task = Task::current();
    let mark = if task.leader().start_time() < setting!(started) {
        scratch.sample.process_key
    } else {
        mix(task.executable_hash(), scratch.sample.mount_namespace.into())
    };
    let Some(seen) = entry(&PROGRAMS_SEEN, mark as u32 % SEEN_PROGRAMS) else { return 0 };
    if *seen == mark {
        return 0;
    }
    *seen = mark;
    1
}

/// Copies the rest of the stack after the frames, less of it as the ring fills.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn copy_stack(cpu: u32) -> i32 {
    let Some(scratch) = scratch(cpu) else { return 0 };
    let (leaf_sp, sp) = (scratch.miss.registers.0[arch::SP], scratch.miss.cursor.sp);
    let from = if sp.wrapping_sub(leaf_sp) < REPLAY_BYTES { leaf_sp } else { sp };
    let start = from.wrapping_sub(RED_ZONE) & !7;
    (scratch.miss.copy_start, scratch.miss.readable_pieces, scratch.copy_len) = (start, 0, 0);

    // The last eighth of the ring is kept for frames alone, which are a hundredth the size.
    let room = (setting!(ring_bytes) / 8 * 7).saturating_sub(ring_used()) / 2;
    let mut len = (MAX_COPY_PIECES * PIECE_BYTES - start % PIECE_BYTES).min(room & !7);
    // Above the process's first frame lie its arguments and environment, which are secret.
    // Above a thread's first frame lies its control block.
    let process_stack = scratch.miss.cursor.process_stack;
    if start.wrapping_sub(process_stack) < PIECE_BYTES {
        return 0;
    }
    let thread_pointer = field(Task::current().0, setting!(layout.task_thread_pointer));
    for top in [process_stack, thread_pointer] {
        len = len.min(top.wrapping_sub(start) & !7);
    }
    for piece in 0..MAX_COPY_PIECES as u32 {
        if copy_piece(cpu, piece, len) == 0 {
            break;
        }
    }
    0
}

/// Copies one piece of the first `len` bytes. One that cannot be read does not end the copy: a
/// large frame may have pages that were never touched.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn copy_piece(cpu: u32, piece: u32, len: u64) -> i32 {
    let Some(scratch) = scratch(cpu) else { return 0 };
    let skipped = scratch.miss.copy_start % PIECE_BYTES;
    let from = (u64::from(piece) * PIECE_BYTES).saturating_sub(skipped);
    let to = ((u64::from(piece) + 1) * PIECE_BYTES - skipped).min(len);
    if from >= to {
        return 0;
    }
    let address = scratch.miss.copy_start.wrapping_add(from);
    let offset = at_most::<{ PAYLOAD_BYTES as u64 }>(frame_bytes(scratch) + from);
    // SAFETY: the payload has room for one piece past its limit.
    let read = unsafe {
        let target = scratch.payload.as_mut_ptr().cast::<u8>().add(offset as usize);
        read_user(target, at_most::<PIECE_BYTES>(to - from), address)
    };
    if read {
        scratch.miss.readable_pieces |= 1 << (piece % 32);
        scratch.copy_len = to;
    }
    1
}

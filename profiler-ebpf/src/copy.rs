//! Copying the rest of a stack to the daemon.

use profiler_common::arch::{self, RED_ZONE};
use profiler_common::record::{PIECE_BYTES, Piece, Tag};

use crate::maps::{RECORDS, scratch};
use crate::memory::{at_most, read_user};
use crate::send::room_for_stacks;

/// A stack whose top is known and within this many pieces is copied whole.
const MAX_PIECES: u64 = 64;
/// One with a farther top mostly has a giant frame in the middle, as rustc has. Its ends will do.
const FAR_TOP: u64 = 64 << 20;
const INNER_BYTES: u64 = 96 << 10;
const OUTER_BYTES: u64 = 64 << 10;
/// Of any other, such as a fiber's or a goroutine's, this much.
const BLIND_BYTES: u64 = 32 << 10;
/// A miss this near the leaf takes the leaf's stack along, so that the daemon can recover every
/// register should a rule need one.
const REPLAY_BYTES: u64 = 2 * PIECE_BYTES;

/// Sends the stack from the cursor up, less of it as the ring fills.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn copy_stack(cpu: u32) -> i32 {
    let Some(scratch) = scratch(cpu) else { return 0 };
    let miss = &mut scratch.miss;
    let (leaf_sp, sp) = (miss.registers.0[arch::SP], miss.cursor.sp);
    let from = if sp.wrapping_sub(leaf_sp) < REPLAY_BYTES { leaf_sp } else { sp };
    let start = from.wrapping_sub(RED_ZONE) & !7;
    (miss.copy_start, miss.copy_end, miss.copy_pauses, miss.copy_resumes) = (start, start, 0, 0);

    // Above the process's first frame lie its arguments and environment, which are secret.
    // Above a thread's first frame lies its control block.
    if start.wrapping_sub(miss.cursor.process_stack) < PIECE_BYTES || scratch.sample.key != 0 {
        return 0;
    }
    let thread_pointer = scratch.sample.thread_pointer;
    let to_top =
        miss.cursor.process_stack.wrapping_sub(start).min(thread_pointer.wrapping_sub(start));
    if to_top >= FAR_TOP {
        copy_part(cpu, BLIND_BYTES);
    } else if to_top < (MAX_PIECES - 1) * PIECE_BYTES {
        copy_part(cpu, to_top);
    } else {
        copy_part(cpu, INNER_BYTES);
        miss.copy_resumes = start.wrapping_add(to_top - OUTER_BYTES) & !7;
        miss.copy_pauses = core::mem::replace(&mut miss.copy_end, miss.copy_resumes);
        copy_part(cpu, OUTER_BYTES);
    }
    0
}

/// Sends this many bytes from the end of the copy on, if there is room.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn copy_part(cpu: u32, len: u64) -> i32 {
    let Some(scratch) = scratch(cpu) else { return 0 };
    let end = scratch.miss.copy_end.wrapping_add(len.min(room_for_stacks()) & !7);
    for _ in 0..MAX_PIECES {
        if copy_piece(cpu, end) == 0 {
            break;
        }
    }
    0
}

/// Sends the next piece below `end`. One that cannot be read does not end the copy: a large frame
/// may have pages that were never touched.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn copy_piece(cpu: u32, end: u64) -> i32 {
    let Some(scratch) = scratch(cpu) else { return 0 };
    let address = scratch.miss.copy_end;
    let len = (PIECE_BYTES - address % PIECE_BYTES).min(end.wrapping_sub(address));
    if len == 0 {
        return 0;
    }
    let Some(mut reserved) = RECORDS.reserve::<Piece>(0) else { return 0 };
    let piece = reserved.as_mut_ptr();
    // SAFETY: the reservation is a whole piece, and any bytes make a valid one.
    let was_read = unsafe {
        ((*piece).tag, (*piece).cpu, (*piece).time) = (Tag::PIECE, cpu, scratch.sample.time);
        ((*piece).address, (*piece).len) = (address, len);
        read_user((&raw mut (*piece).bytes).cast(), at_most::<PIECE_BYTES>(len), address)
    };
    let quietly = aya_ebpf::bindings::BPF_RB_NO_WAKEUP.into();
    if was_read {
        reserved.submit(quietly)
    } else {
        reserved.discard(quietly)
    }
    scratch.miss.copy_end = address.wrapping_add(len);
    1
}

//! The walk of CPython's own frames.

use profiler_common::managed::python::{Chain, Layout, MAX_FRAMES};
use profiler_common::managed::{Note, NoteKind, Word};

use crate::excerpt::send_excerpt;
use crate::maps::{Scratch, scratch};
use crate::memory::{at_most, masked, read_user, user_word};
use crate::task::Task;
use crate::walk::{append, append_unhashed};

const FRAMES_PER_ROUND: usize = 32;
/// Leaves room for the native frames.
const MAX_WORDS: u16 = 2400;
const FRAME_BYTES: u64 = 128;
const DONE: i32 = 0;
const GO_ON: i32 = 1;
const BROKEN: i32 = 2;

/// The state of the walk.
#[repr(C)]
pub struct Walk {
    chain: Chain,
    /// A copy of its frame, with room for a word at any offset.
    bytes: [u8; FRAME_BYTES as usize + 8],
}

/// Appends a note for each frame of the thread and then, if it runs Python at all, an address of
/// zero.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn walk_python(cpu: u32) -> i32 {
    let Some(scratch) = scratch(cpu) else { return 0 };
    let thread_pointer = Task::current().thread_pointer();
    let Some(chain) = Chain::of(scratch.walker.layout(), thread_pointer, user_word) else {
        return 0;
    };
    scratch.python.chain = chain;
    let mut outcome = GO_ON;
    for _ in 0..MAX_FRAMES / FRAMES_PER_ROUND {
        outcome = python_round(cpu);
        if outcome != GO_ON {
            break;
        }
    }
    if outcome != DONE {
        Note::new(NoteKind::PYTHON, 0, 0, 0).words().into_iter().for_each(|it| append(scratch, it));
    }
    append(scratch, Word::stack_address(0));
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn python_round(cpu: u32) -> i32 {
    for _ in 0..FRAMES_PER_ROUND {
        let outcome = python_step(cpu);
        if outcome != GO_ON {
            return outcome;
        }
    }
    GO_ON
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn python_step(cpu: u32) -> i32 {
    match scratch(cpu) {
        Some(scratch) if scratch.python.chain.frame == 0 => DONE,
        Some(scratch) if scratch.sample.user_frames < MAX_WORDS => {
            step(cpu, scratch).map_or(BROKEN, |()| GO_ON)
        }
        _ => BROKEN,
    }
}

#[inline(always)]
fn step(cpu: u32, scratch: *mut Scratch) -> Option<()> {
    // SAFETY: as in `walk::step`.
    let (layout, Walk { chain, bytes }) =
        unsafe { ((*scratch).walker.layout::<Layout>(), &mut (*scratch).python) };
    // SAFETY: the copy has room for that many bytes.
    unsafe {
        read_user(
            bytes.as_mut_ptr(),
            at_most::<FRAME_BYTES>(layout.frame_bytes.into()),
            chain.frame,
        )
    }
    .then_some(())?;
    // SAFETY: the mask leaves room for a word.
    let field = |offset: u32| unsafe {
        bytes
            .as_ptr()
            .add(masked::<{ FRAME_BYTES - 1 }>(offset.into()) as usize)
            .cast::<u64>()
            .read()
    };
    let (note, anchor) = chain.step(layout, field, user_word)?;
    // SAFETY: the references above are no longer in use.
    let scratch = unsafe { &mut *scratch };
    if note.kind != NoteKind::NONE {
        scratch.note = note;
        note.words().into_iter().for_each(|word| append(scratch, word));
        send_excerpt(cpu);
    }
    if anchor != 0 {
        append_unhashed(scratch, Word::stack_address(anchor));
    }
    Some(())
}

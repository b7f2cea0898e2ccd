//! The walk of CPython's own frames.

use profiler_common::managed::python::{Layout, Slot, is_own};
use profiler_common::managed::{Note, NoteKind, Word};
use profiler_common::mix;

use crate::excerpt::send_excerpt;
use crate::maps::{Scratch, scratch};
use crate::memory::{at_most, masked, read_user, user_word};
use crate::task::Task;
use crate::walk::{append, append_unhashed};

/// A little over Python's default limit of recursion.
const ROUNDS: usize = 33;
const FRAMES_PER_ROUND: usize = 32;
/// Leaves room for the native frames.
const MAX_WORDS: u16 = 2400;
const FRAME_BYTES: u64 = 128;
const DONE: i32 = 0;
const GO_ON: i32 = 1;
const BROKEN: i32 = 2;

/// The state of the walk.
#[repr(C)]
pub struct Chain {
    frame: u64,
    c_frame: u64,
    /// A copy of `frame`, with room for a word at any offset.
    bytes: [u8; FRAME_BYTES as usize + 8],
}

#[inline(always)]
fn field(base: u64, offset: u32) -> Option<u64> {
    user_word(base.wrapping_add(offset.into()))
}

#[inline(always)]
fn state_in(slot: Slot, layout: &Layout, thread_pointer: u64) -> Option<u64> {
    let mut state = user_word(thread_pointer.wrapping_add_signed(slot.offset.into()))?;
    if slot.in_array >= 0 {
        state = field(state, slot.in_array as u32)?;
    }
    (slot.offset != 0 && is_own(field(state, layout.state_thread)?, thread_pointer))
        .then_some(state)
}

#[inline(always)]
fn begin(scratch: &mut Scratch) -> Option<()> {
    let (layout, thread_pointer) =
        (scratch.walker.layout::<Layout>(), Task::current().thread_pointer());
    let state = state_in(layout.slots[0], layout, thread_pointer)
        .or_else(|| state_in(layout.slots[1], layout, thread_pointer))?;
    let chain = &mut scratch.python;
    chain.frame = field(state, layout.state_frame)?;
    if layout.has_c_frames != 0 {
        chain.c_frame = chain.frame;
        chain.frame = field(chain.c_frame, layout.c_frame_current)?;
    }
    Some(())
}

/// Appends a note for each frame of the thread and then, if it runs Python at all, an address of
/// zero.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn walk_python(cpu: u32) -> i32 {
    let Some(scratch) = scratch(cpu) else { return 0 };
    if begin(scratch).is_none() {
        return 0;
    }
    let mut outcome = GO_ON;
    for _ in 0..ROUNDS {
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
        Some(scratch) if scratch.python.frame == 0 => DONE,
        Some(scratch) if scratch.sample.user_frames < MAX_WORDS => {
            step(cpu, scratch).map_or(BROKEN, |()| GO_ON)
        }
        _ => BROKEN,
    }
}

impl Chain {
    #[inline(always)]
    fn word(&self, offset: u32) -> u64 {
        let offset = masked::<{ FRAME_BYTES - 1 }>(offset.into()) as usize;
        // SAFETY: the mask leaves room for a word.
        unsafe { self.bytes.as_ptr().add(offset).cast::<u64>().read() }
    }
}

#[inline(always)]
fn step(cpu: u32, scratch: *mut Scratch) -> Option<()> {
    // SAFETY: as in `walk::step`.
    let (layout, chain) = unsafe { ((*scratch).walker.layout::<Layout>(), &mut (*scratch).python) };
    let (frame, len) = (chain.frame, at_most::<FRAME_BYTES>(layout.frame_bytes.into()));
    // SAFETY: the copy has room for that many bytes.
    unsafe { read_user(chain.bytes.as_mut_ptr(), len, frame) }.then_some(())?;
    chain.frame = chain.word(layout.frame_previous);
    // A byte is read as a part of its aligned word.
    let entry = chain.word(layout.frame_entry & !7) >> (layout.frame_entry % 8 * 8);
    let is_entry = u32::from(entry as u8) >= layout.entry_from;
    let mut anchor = frame;
    if !is_entry || layout.entry_is_marker == 0 {
        let note = note(layout, chain)?;
        // SAFETY: no other reference to these fields is in use.
        unsafe {
            (*scratch).note = note;
            note.words().into_iter().for_each(|word| append(&mut *scratch, word));
        }
        send_excerpt(cpu);
        anchor = chain.c_frame;
        if is_entry {
            chain.c_frame = field(anchor, layout.c_frame_previous)?;
        }
    }
    if is_entry {
        // SAFETY: as above.
        append_unhashed(unsafe { &mut *scratch }, Word::stack_address(anchor));
    }
    Some(())
}

#[inline(always)]
fn note(layout: &Layout, chain: &Chain) -> Option<Note> {
    // From 3.14, the low bits say how the reference is counted.
    let code = chain.word(layout.frame_code) & !3;
    let mut position = chain.word(layout.frame_instruction);
    let copy = if layout.frame_copy == 0 { 0 } else { chain.word(layout.frame_copy) as u32 };
    if copy != 0 {
        let copies = field(code, layout.code_copies)?;
        position = position.wrapping_sub(field(copies, copy.wrapping_add(1).wrapping_mul(8))?);
    } else if layout.code_bytecode != 0 {
        position = position.wrapping_sub(code).wrapping_sub(layout.code_bytecode.into());
    }
    // A freed code object's successor can have all its addresses, but not its name's hash.
    let name = field(code, layout.code_name)?;
    let check = mix(field(name, layout.string_hash)?, field(code, layout.code_file)?);
    Some(Note::new(NoteKind::PYTHON, code, position, mix(check, field(code, layout.code_lines)?)))
}

//! CPython's frames are on its heap, and gone before the daemon could look. So the kernel
//! walks those of a running thread, and sends an excerpt of each code object too.

use bytemuck::{Pod, Zeroable};

use super::{Note, NoteKind};
use crate::mix;

/// A little over Python's default limit of recursion.
pub const MAX_FRAMES: usize = 1056;
pub const MAX_TEXT_BYTES: u64 = 1024;

/// Where a thread keeps a pointer to its state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Slot {
    /// From the thread pointer. Zero is no slot.
    pub offset: i32,
    /// If not negative, the first leads to an array, and this is the offset in that.
    pub in_array: i32,
}

/// Byte offsets in the interpreter's structures, but where it says otherwise.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    /// The first that holds a state is taken.
    pub slots: [Slot; 2],
    /// The version's second number.
    pub minor: u32,
    pub state_thread: u32,
    /// Of the current frame or, if `has_c_frames`, of the innermost `_PyCFrame`.
    pub state_frame: u32,
    pub has_c_frames: u32,
    pub c_frame_current: u32,
    pub c_frame_previous: u32,
    /// How much of a frame is read.
    pub frame_bytes: u32,
    pub frame_previous: u32,
    pub frame_code: u32,
    /// Of a pointer into the bytecode or, if `code_bytecode` is zero, of an index.
    pub frame_instruction: u32,
    /// Of a byte that is at least `entry_from` in the frame with which a native call began.
    pub frame_entry: u32,
    pub entry_from: u32,
    /// Whether such a frame is a mere marker on the native stack.
    pub entry_is_marker: u32,
    /// These two are zero unless each thread runs its own copy of the bytecode.
    pub frame_copy: u32,
    pub code_copies: u32,
    pub code_bytecode: u32,
    pub code_file: u32,
    /// Of the plain name, which is always hashed.
    pub code_name: u32,
    pub code_qualified_name: u32,
    pub code_lines: u32,
    pub code_first_line: u32,
    /// Of strings and bytes alike.
    pub length: u32,
    pub bytes_data: u32,
    pub string_hash: u32,
    pub string_state: u32,
    /// In bits.
    pub string_width: u32,
    pub ascii_data: u32,
    pub wide_data: u32,
}

/// Whether a thread's state has the ID of the thread with this thread pointer. The ID is the
/// address of the C library's control block, which is at or just below that.
#[inline(always)]
pub const fn is_own(thread_id: u64, thread_pointer: u64) -> bool {
    thread_pointer.wrapping_sub(thread_id) < 4096
}

/// The state of a walk.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Chain {
    /// Zero at the end.
    pub frame: u64,
    c_frame: u64,
}

#[inline(always)]
fn at(base: u64, offset: u32) -> u64 {
    base.wrapping_add(offset.into())
}

impl Chain {
    /// Nothing if the thread runs no Python.
    #[inline(always)]
    pub fn of(
        layout: &Layout,
        thread_pointer: u64,
        mut read: impl FnMut(u64) -> Option<u64>,
    ) -> Option<Self> {
        let state = layout.slots.iter().find_map(|slot| {
            let mut state = read(thread_pointer.wrapping_add_signed(slot.offset.into()))?;
            if slot.in_array >= 0 {
                state = read(at(state, slot.in_array as u32))?;
            }
            (slot.offset != 0 && is_own(read(at(state, layout.state_thread))?, thread_pointer))
                .then_some(state)
        })?;
        let first = read(at(state, layout.state_frame))?;
        let frame =
            if layout.has_c_frames != 0 { read(at(first, layout.c_frame_current))? } else { first };
        Some(Self { frame, c_frame: first })
    }

    /// Moves on from the frame whose words `field` gives. Gives its note, unless it is a mere
    /// marker, and an address in the native call that began with it, or else zero.
    #[inline(always)]
    pub fn step(
        &mut self,
        layout: &Layout,
        field: impl Fn(u32) -> u64,
        mut read: impl FnMut(u64) -> Option<u64>,
    ) -> Option<(Note, u64)> {
        let frame = core::mem::replace(&mut self.frame, field(layout.frame_previous));
        let entry = field(layout.frame_entry & !7) >> (layout.frame_entry % 8 * 8);
        let is_entry = u32::from(entry as u8) >= layout.entry_from;
        if is_entry && layout.entry_is_marker != 0 {
            return Some((Note::NONE, frame));
        }
        // From 3.14, the low bits say how the reference is counted.
        let (code, mut position) = (field(layout.frame_code) & !3, field(layout.frame_instruction));
        let copy = if layout.frame_copy == 0 { 0 } else { field(layout.frame_copy) as u32 };
        if copy != 0 {
            let copies = read(at(code, layout.code_copies))?;
            position =
                position.wrapping_sub(read(at(copies, copy.wrapping_add(1).wrapping_mul(8)))?);
        } else if layout.code_bytecode != 0 {
            position = position.wrapping_sub(at(code, layout.code_bytecode));
        }
        // A freed code object's successor can have all its addresses, but not its name's hash.
        let name = read(at(code, layout.code_name))?;
        let check = mix(read(at(name, layout.string_hash))?, read(at(code, layout.code_file))?);
        let note = Note::new(
            NoteKind::PYTHON,
            code,
            position,
            mix(check, read(at(code, layout.code_lines))?),
        );
        let anchor = if is_entry { self.c_frame } else { 0 };
        if is_entry {
            self.c_frame = read(at(anchor, layout.c_frame_previous))?;
        }
        Some((note, anchor))
    }
}

/// Where a `str` has its characters, their bytes in all, and those of each.
#[inline(always)]
pub fn text(
    layout: &Layout,
    string: u64,
    mut read: impl FnMut(u64) -> Option<u64>,
) -> Option<(u64, u64, u64)> {
    const IS_ASCII: u64 = 1 << 4;
    let state = read(at(string, layout.string_state))?.wrapping_shr(layout.string_width);
    let data = if state & IS_ASCII != 0 { layout.ascii_data } else { layout.wide_data };
    Some((at(string, data), read(at(string, layout.length))?.wrapping_mul(state & 7), state & 7))
}

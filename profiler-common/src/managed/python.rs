//! CPython's frames are on its heap, and gone before the daemon could look. So only the kernel
//! walks them, and it sends an excerpt of each code object too.

use bytemuck::{Pod, Zeroable};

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

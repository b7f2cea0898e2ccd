//! Sending what names a Python code object, which may be freed a moment later.

use profiler_common::managed::python::{Layout, MAX_TEXT_BYTES, text};
use profiler_common::mix;
use profiler_common::record::{Excerpt, PIECE_BYTES, Tag};

use crate::maps::{EXCERPTS_SENT, SENT_EXCERPTS, entry, scratch};
use crate::memory::{at_most, read_user, user_word};
use crate::send;

/// What the window has left. That covers a function of some 400 lines.
const MAX_TABLE_BYTES: u64 = 2 * PIECE_BYTES - MAX_TABLE_START;
const MAX_TABLE_START: u64 = size_of::<Excerpt>() as u64 + 2 * MAX_TEXT_BYTES;

#[inline(always)]
fn field(base: u64, offset: u32) -> u64 {
    user_word(base.wrapping_add(offset.into())).unwrap_or(0)
}

/// Sends that of the latest note, once in each generation. The stack's window is not yet in use,
/// so the record is put together there.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn send_excerpt(cpu: u32) -> i32 {
    let Some(scratch) = scratch(cpu) else { return 0 };
    let (key, generation) =
        (Excerpt::key(scratch.sample.process_key, &scratch.note), scratch.sample.generation);
    let (code, mark) = (scratch.note.object, mix(key, generation.into()));
    let Some(sent) = entry(&EXCERPTS_SENT, key as u32 % SENT_EXCERPTS) else { return 0 };
    if *sent == mark {
        return 0;
    }
    let layout = scratch.walker.layout::<Layout>();
    let start = scratch.window.0.as_mut_ptr();
    // SAFETY: the window is aligned and large enough, and any bytes make a valid excerpt.
    let excerpt = unsafe { &mut *start.cast::<Excerpt>() };
    (excerpt.tag, excerpt.generation, excerpt.key) = (Tag::EXCERPT, generation, key);
    (excerpt.first_line, excerpt.minor) =
        (field(code, layout.code_first_line) as u32, layout.minor);

    let mut len = size_of::<Excerpt>() as u64;
    for (part, offset) in [layout.code_qualified_name, layout.code_file].into_iter().enumerate() {
        let copied = copy_string(cpu, field(code, offset), len) as u32;
        excerpt.parts[part] = [copied as u16, (copied >> 16) as u16];
        len += u64::from(copied as u16);
    }
    let (table, len) = (field(code, layout.code_lines), at_most::<MAX_TABLE_START>(len));
    let bytes = at_most::<MAX_TABLE_BYTES>(field(table, layout.length));
    // SAFETY: both bounds together are the window's size.
    let was_read = unsafe {
        read_user(start.add(len as usize), bytes, table.wrapping_add(layout.bytes_data.into()))
    };
    excerpt.parts[2] = [if was_read { bytes as u16 } else { 0 }, 1];
    if send::output(start, len + bytes, false) {
        *sent = mark;
    }
    0
}

/// Copies the characters of a `str` into the window. Gives their bytes, and above those their width.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn copy_string(cpu: u32, string: u64, offset: u64) -> i32 {
    let Some(scratch) = scratch(cpu) else { return 0 };
    let Some((data, len, width)) = text(scratch.walker.layout(), string, user_word) else {
        return 0;
    };
    let len = at_most::<MAX_TEXT_BYTES>(len);
    let offset = at_most::<MAX_TABLE_START>(offset) as usize;
    // SAFETY: the window has room for both bounds together.
    let was_read = unsafe { read_user(scratch.window.0.as_mut_ptr().add(offset), len, data) };
    if was_read { (width << 16 | len) as i32 } else { 0 }
}

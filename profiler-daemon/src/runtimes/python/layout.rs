//! Where each version of CPython keeps what the kernel reads. From 3.13 it says so itself.

use bytemuck::Zeroable;
use profiler_common::managed::python::Layout;

use crate::unwind::tables::Exports;

/// The version as users know it, and the layout or why there is none.
pub fn of(exports: &Exports) -> (String, Result<Layout, String>) {
    let has = |name: &str| exports.symbols.contains_key(name);
    // Before 3.11, what is new in each version tells which it is.
    let (version, minor) = match exports.int("Py_Version").map(i32::to_be_bytes) {
        Some([major, minor, patch, _]) => {
            (format!("{major}.{minor}.{patch}"), if major == 3 { minor } else { 0 })
        }
        None if has("Py_NewRef") => ("3.10".to_owned(), 10),
        None if has("PyCMethod_New") => ("3.9".to_owned(), 9),
        None => ("3.8 or older".to_owned(), 0),
    };
    let layout = match minor {
        9..=12 if has("_Py_ForgetReference") => {
            Err("builds that trace references are not supported")
        }
        9..=12 => Ok(fixed(minor.into())),
        13..=15 => {
            published(exports, minor.into()).ok_or("its _Py_DebugOffsets are not as expected")
        }
        _ => Err("only versions 3.9 to 3.15 are supported"),
    };
    (version, layout.map_err(str::to_owned))
}

fn fixed(minor: u32) -> Layout {
    let objects = Layout {
        minor,
        length: 16,
        bytes_data: 32,
        string_hash: 24,
        string_state: 32,
        string_width: 2,
        ascii_data: 48,
        wide_data: 72,
        ..Layout::zeroed()
    };
    let from_3_11 = Layout {
        state_frame: 56,
        has_c_frames: 1,
        frame_bytes: 72,
        frame_instruction: 56,
        code_file: 112,
        code_name: 120,
        code_qualified_name: 128,
        code_lines: 136,
        ..objects
    };
    match minor {
        9 | 10 => Layout {
            state_thread: 176,
            state_frame: 24,
            frame_bytes: 112,
            frame_previous: 24,
            frame_code: 32,
            frame_instruction: if minor == 9 { 104 } else { 96 },
            entry_from: u32::MAX,
            code_file: 104,
            code_name: 112,
            code_qualified_name: 112,
            code_lines: 120,
            code_first_line: 40,
            ..objects
        },
        11 => Layout {
            state_thread: 152,
            c_frame_current: 8,
            c_frame_previous: 16,
            frame_previous: 48,
            frame_code: 32,
            frame_entry: 68,
            entry_from: 1,
            code_bytecode: 184,
            code_first_line: 72,
            ..from_3_11
        },
        _ => Layout {
            state_thread: 136,
            frame_previous: 8,
            frame_entry: 70,
            entry_from: 3,
            entry_is_marker: 1,
            code_bytecode: 192,
            code_first_line: 68,
            ascii_data: 40,
            wide_data: 56,
            ..from_3_11
        },
    }
}

/// From the `_Py_DebugOffsets` that start `_PyRuntime`, whose own layout changes with each version.
fn published(exports: &Exports, minor: u32) -> Option<Layout> {
    let words =
        exports.symbols.get("_PyRuntime")?.value.strip_prefix(b"xdebugpy")?.as_chunks::<8>().0;
    let at = |index: usize| {
        words
            .get(index - 1)
            .map(|it| u64::from_le_bytes(*it))
            .filter(|it| *it < 1024)
            .map(|it| it as u32)
    };
    // The index of the current frame, of the thread's ID, and of the first field of each object.
    let [current, thread, frame, code, bytes, string] = match minor {
        13 => [23, 24, 29, 35, 65, 68],
        14 => [26, 27, 32, 40, 75, 78],
        _ => [26, 30, 40, 48, 87, 90],
    };
    let has_copies = minor >= 14 && at(2)? != 0;
    let layout = Layout {
        minor,
        state_thread: at(thread)?,
        state_frame: at(current)?,
        frame_bytes: (at(frame + 4)? + 1).next_multiple_of(8),
        frame_previous: at(frame)?,
        frame_code: at(frame + 1)?,
        frame_instruction: at(frame + 2)?,
        frame_entry: at(frame + 4)?,
        entry_from: 3,
        entry_is_marker: 1,
        frame_copy: if has_copies { at(frame + 6)? } else { 0 },
        code_copies: if has_copies { at(code + 9)? } else { 0 },
        code_file: at(code)?,
        code_name: at(code + 1)?,
        code_qualified_name: at(code + 2)?,
        code_lines: at(code + 3)?,
        code_first_line: at(code + 4)?,
        code_bytecode: at(code + 8)?,
        length: at(bytes)?,
        bytes_data: at(bytes + 1)?,
        string_state: at(string)?,
        string_hash: at(string + 1)? + 8,
        string_width: if has_copies { 8 } else { 2 },
        ascii_data: at(string + 2)?,
        wide_data: at(string + 2)? + 16,
        ..Layout::zeroed()
    };
    // A pre-release may have the table in another order.
    (layout.length == at(string + 1)? && layout.code_name == layout.code_file + 8).then_some(layout)
}

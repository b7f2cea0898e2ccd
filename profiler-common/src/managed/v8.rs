//! The step over a frame of V8's on x86-64. Every frame has a frame pointer, but many builtins and
//! all bytecode handlers run on their caller's.

use bytemuck::{Pod, Zeroable};

use super::prologue::{occurs, return_slot, starts_with};
use super::{Code, Note, NoteKind, Target, return_from_frame, return_from_slot};
use crate::mix;
use crate::record::Ending;
use crate::step::Cursor;

/// In words from the frame pointer.
const CONTEXT: i64 = -1;
const FUNCTION: i64 = -2;
pub const BYTECODE: i64 = -4;
const BYTECODE_OFFSET: i64 = -5;
/// How far a builtin with no frame may have pushed its return address up.
const PUSHED_WORDS: u64 = 12;

/// Byte offsets from tagged pointers, and so one less than V8 gives them.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    pub function_shared: u32,
    /// Of 32 bits of flags, and then the function's number in its script.
    pub shared_flags: u32,
    pub shared_script: u32,
    pub script_id: u32,
}

/// What tells a `SharedFunctionInfo` from all others wherever it moves. A builtin has none.
#[inline(always)]
pub fn identity(
    layout: &Layout,
    mut read: impl FnMut(u64) -> Option<u64>,
    shared: u64,
) -> Option<u32> {
    let mut field = |base: u64, offset: u32| read(base.wrapping_add(offset.into()));
    let number = field(shared, layout.shared_flags)? as i64 >> 32;
    if number < 0 {
        return None;
    }
    let script = field(shared, layout.shared_script)?;
    Some(mix(mix(0, field(script, layout.script_id)?), number as u64) as u32)
}

/// The program's function that the frame pointer's frame is of. The collector may be moving it,
/// which leaves all but an object's first word in place, so no type is checked.
#[inline(always)]
fn function(layout: &Layout, cursor: &Cursor, target: &mut impl Target) -> Option<Note> {
    if cursor.fp < cursor.sp.wrapping_add(16) {
        return None;
    }
    let function = target.slot(cursor.fp, FUNCTION).ok()?;
    // Other frames have an even marker in place of a context.
    if target.slot(cursor.fp, CONTEXT).ok()? & function & 1 == 0 {
        return None;
    }
    let shared = target.field(function, layout.function_shared)?;
    let check = identity(layout, |address| target.word(address), shared)?;
    Some(Note::new(NoteKind::COMPILED, shared, 0, check.into()))
}

/// How many words up the return address is, if the interrupted code has no frame just now.
#[inline(always)]
fn unframed(cursor: &Cursor, target: &mut impl Target, code: u64, is_builtin: bool) -> Option<u64> {
    // After its frame has gone, a function compares its count of arguments, and returns.
    let is_leaving = starts_with(code, [0x7f, 0x03, 0xc2])
        || starts_with(code, [0x48, 0x83]) && starts_with(code >> 32, [0x7f, 0x03, 0xc2]);
    let is_prologue = |code| starts_with(code, [0x55, 0x48, 0x89, 0xe5]);
    let slot = match return_slot(code) {
        Some(slot) => return Some(slot),
        None if is_leaving || !is_builtin && occurs::<50>(target, cursor.ip, is_prologue) => 0,
        None => return None,
    };
    let address = target.slot(cursor.sp, 0).ok()?;
    (target.code_at(address) == Code::MANAGED).then_some(slot)
}

/// Moves to the caller. A builtin's frame gets no note, as its file names it.
#[inline(always)]
pub fn step(
    layout: &Layout,
    cursor: &mut Cursor,
    target: &mut impl Target,
    is_builtin: bool,
    note: &mut Note,
) -> Result<(), Ending> {
    if cursor.is_caller == 0 {
        let code = target.word(cursor.ip).unwrap_or(0);
        if !is_builtin {
            *note = Note::new(NoteKind::COMPILED, 0, 0, code);
        }
        if let Some(slot) = unframed(cursor, target, code, is_builtin) {
            return return_from_slot(cursor, target, slot);
        }
    }
    match function(layout, cursor, target) {
        Some(_) if is_builtin && cursor.is_caller == 0 => {
            return_to_own_frame(cursor, target);
            return Ok(());
        }
        Some(function) if is_builtin => {
            let position = target.slot(cursor.fp, BYTECODE_OFFSET)? >> 32;
            *note =
                Note::new(NoteKind::INTERPRETED, function.object, position, function.check.into());
        }
        Some(function) => *note = function,
        None => {}
    }
    return_from_frame(cursor, target)
}

/// Leaves a builtin that runs on a function's frame. With no return address in sight, the builtin
/// is the interpreter itself.
#[inline(always)]
fn return_to_own_frame(cursor: &mut Cursor, target: &mut impl Target) {
    let mut ip = cursor.ip.wrapping_add(1);
    for at in (0..PUSHED_WORDS).map(|slot| cursor.sp.wrapping_add(8 * slot)) {
        let Some(address) = target.read(at).filter(|_| at < cursor.fp) else { break };
        if target.code_at(address) == Code::MANAGED {
            ip = address;
            break;
        }
    }
    (cursor.ip, cursor.is_caller, cursor.came_by_chain) = (ip, 1, 0);
}

//! The part of a walk that is particular to a runtime.

use profiler_common::cache;
use profiler_common::frame::{Frame, Place};
use profiler_common::managed::{Code, Method, Note, NoteKind, Target, Word, hotspot, v8};
use profiler_common::record::{Ending, MAX_USER_WORDS};
use profiler_common::{arch, mix};

use crate::maps::{Cache, Scratch, scratch};
use crate::memory::user_word;
use crate::python::walk_python;
use crate::task::Task;
use crate::walk::{GO_ON, Window, append, append_unhashed};

/// The frame is left to the rules.
pub const BY_RULES: i32 = -1;
/// Code that is reused has new names, which the daemon gives only to a stack that it is sent.
const RESEND_SHIFT: u32 = 28;

/// Fetches the walker of the process or, before its mappings are in the cache, of its executable.
/// Python's frames are walked at once.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn load_walker(cpu: u32) -> i32 {
    let Some(scratch) = scratch(cpu) else { return 0 };
    let mut entry = scratch.mappings;
    if entry == 0 {
        scratch.sample.program_key = Task::current().program_key();
        let Some(found) = cache::find(&Cache, scratch.sample.program_key) else { return 0 };
        entry = found;
    }
    cache::walker(&Cache, entry, &mut scratch.walker);
    if scratch.walker.method == Method::RULES {
        scratch.hash = mix(scratch.hash, scratch.sample.time >> RESEND_SHIFT);
    } else if scratch.walker.method == Method::PYTHON {
        walk_python(cpu);
    }
    0
}

/// Gives [`BY_RULES`], or else what a step does.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn step_in_runtime(cpu: u32, frame: u64) -> i32 {
    let Some(scratch) = scratch(cpu) else { return BY_RULES };
    if usize::from(scratch.sample.user_frames) >= MAX_USER_WORDS {
        return Ending::TOO_DEEP.0.into();
    }
    let (method, cursor) = (scratch.walker.method, &scratch.miss.cursor);
    if method == Method::PYTHON {
        append_unhashed(scratch, Word::stack_address(cursor.sp));
        return BY_RULES;
    }
    let code_cache = scratch.walker.layout::<hotspot::Layout>().code_cache;
    let is_java = method == Method::HOTSPOT && code_cache.contains(cursor.code_address());
    let is_javascript = method == Method::V8 && scratch.walker.owns(Frame(frame));
    if arch::HAS_LINK_REGISTER || !(is_java || is_javascript) {
        return BY_RULES;
    }
    scratch.note = Note::NONE;
    let ending = if is_java { step_in_hotspot(cpu) } else { step_in_v8(cpu, frame) };
    append(scratch, Frame(frame));
    if scratch.note.kind != NoteKind::NONE {
        scratch.note.words().into_iter().for_each(|word| append(scratch, word));
    }
    ending
}

#[inline(always)]
fn outcome(step: Result<(), Ending>) -> i32 {
    step.map_or_else(|ending| ending.0.into(), |()| GO_ON)
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn step_in_hotspot(cpu: u32) -> i32 {
    let Some(scratch) = scratch(cpu) else { return BY_RULES };
    let mut window = Window { cpu, scratch };
    let Scratch { walker, miss, note, .. } = scratch;
    outcome(hotspot::step(walker.layout(), &mut miss.cursor, &mut window, note))
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn step_in_v8(cpu: u32, frame: u64) -> i32 {
    let Some(scratch) = scratch(cpu) else { return BY_RULES };
    let mut window = Window { cpu, scratch };
    let Scratch { walker, miss, note, .. } = scratch;
    let is_builtin = matches!(Frame(frame).place(), Place::File(..));
    outcome(v8::step(walker.layout(), &mut miss.cursor, &mut window, is_builtin, note))
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn code_at(cpu: u32, address: u64) -> i32 {
    let Some(scratch) = scratch(cpu) else { return 0 };
    let frame = cache::range(&Cache, scratch.mappings, address).and_then(|it| it.frame(address));
    Code::of(frame, &scratch.walker).0
}

impl Target for Window {
    #[inline(always)]
    fn word(&mut self, address: u64) -> Option<u64> {
        user_word(address)
    }

    #[inline(always)]
    fn code_at(&mut self, address: u64) -> Code {
        Code(code_at(self.cpu, address))
    }

    #[inline(always)]
    fn register(&self, index: usize) -> u64 {
        // SAFETY: the scratch space is valid.
        unsafe { (*self.scratch).miss.registers.0[index] }
    }
}

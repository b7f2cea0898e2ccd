//! The walk of the user stack from cached rules.

use profiler_common::cache;
use profiler_common::frame::{Frame, Place};
use profiler_common::managed::Method;
use profiler_common::mix;
use profiler_common::record::{Ending, MAX_USER_FRAMES, PIECE_BYTES};
use profiler_common::rule::{Kind, Rule};
use profiler_common::step::Stack;

use crate::managed::{BY_RULES, step_in_runtime};
use crate::maps::{Cache, FRAME_SLOTS, RECENT_RULES, Scratch, scratch};
use crate::memory::{at_most, masked, read_user, touch};

/// Short loops in global functions verify much sooner than one long loop.
const STEPS_PER_ROUND: u64 = 32;
/// Several frames of the usual size, and little waste beside a large one, whose bytes are cold.
const WINDOW_BYTES: u64 = 2048;
const PREFETCHED_RULES: u64 = 48;
pub const GO_ON: i32 = 0;

/// Appends user frames to the sample, from the cursor on.
#[inline(always)]
pub fn walk(cpu: u32) -> Ending {
    prefetch_rules(cpu);
    for _ in 0..MAX_USER_FRAMES as u64 / STEPS_PER_ROUND {
        let ending = walk_round(cpu);
        if ending != GO_ON {
            return Ending(ending as u8);
        }
    }
    Ending::TOO_DEEP
}

/// Touches the rules of the last stack's outer frames, which this one most likely shares. They
/// have left the CPU's caches since, and here their loads overlap, where a walk's wait in turn.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn prefetch_rules(cpu: u32) -> i32 {
    let Some(scratch) = scratch(cpu) else { return 0 };
    let first = scratch.last_depth.saturating_sub(PREFETCHED_RULES);
    for index in 0..PREFETCHED_RULES {
        let frame = scratch.frames
            [masked::<{ FRAME_SLOTS as u64 - 1 }>(first.wrapping_add(index)) as usize];
        touch(&scratch.recent_rules[recent_slot(Frame(frame))].1.0);
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn walk_round(cpu: u32) -> i32 {
    // Unrolled, each call would be one more that the processor has forgotten.
    for _ in 0..at_most::<STEPS_PER_ROUND>(STEPS_PER_ROUND) {
        let ending = walk_step(cpu);
        if ending != GO_ON {
            return ending;
        }
    }
    GO_ON
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn walk_step(cpu: u32) -> i32 {
    match scratch(cpu).ok_or(Ending::UNFINISHED).and_then(|scratch| step(cpu, scratch)) {
        Ok(()) => GO_ON,
        Err(ending) => ending.0.into(),
    }
}

#[inline(always)]
pub fn append(scratch: &mut Scratch, frame: Frame) {
    append_unhashed(scratch, frame);
    scratch.hash = mix(scratch.hash, frame.0);
}

/// For a word that differs between stacks which are the same.
#[inline(always)]
pub fn append_unhashed(scratch: &mut Scratch, frame: Frame) {
    let depth = scratch.sample.frame_count();
    scratch.frames[masked::<{ FRAME_SLOTS as u64 - 1 }>(depth) as usize] = frame.0;
    scratch.sample.user_frames = scratch.sample.user_frames.wrapping_add(1);
}

#[inline(always)]
fn step(cpu: u32, scratch: *mut Scratch) -> Result<(), Ending> {
    // SAFETY: as for `maps::entry`. A reference argument would tell LLVM that no call changes it.
    let (scratch, mut window) = unsafe { (&mut *scratch, Window { cpu, scratch }) };
    let address = scratch.miss.cursor.code_address();
    if scratch.range.frame(address).is_none() {
        find_range(cpu);
    }
    let frame = scratch.range.frame(address).ok_or(Ending::UNFINISHED)?;
    let mut key = frame;
    if scratch.walker.method != Method::NONE {
        match step_in_runtime(cpu, frame.0) {
            BY_RULES if has_inferred_rules(scratch, frame) => key = scratch.walker.rule_key(frame),
            BY_RULES => {}
            GO_ON => return Ok(()),
            ending => return Err(Ending(ending as u8)),
        }
    }
    let recent = &raw const scratch.recent_rules[recent_slot(key)];
    // SAFETY: it points into the scratch space, which `find_rule` writes.
    let rule = unsafe {
        if (*recent).0 != key && find_rule(cpu, key.0) == 0 {
            return Err(Ending::UNFINISHED);
        }
        (*recent).1
    };
    append(scratch, scratch.miss.cursor.reported(frame, rule));
    scratch.miss.cursor.step(rule, &mut window)
}

#[inline(always)]
fn has_inferred_rules(scratch: &Scratch, frame: Frame) -> bool {
    scratch.walker.method == Method::RULES && matches!(frame.place(), Place::Anonymous(_))
}

#[inline(always)]
fn recent_slot(frame: Frame) -> usize {
    masked::<{ RECENT_RULES as u64 - 1 }>(mix(0, frame.0)) as usize
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn find_range(cpu: u32) -> i32 {
    let Some(scratch) = scratch(cpu) else { return 0 };
    let address = scratch.miss.cursor.code_address();
    let Some(range) = cache::range(&Cache, scratch.mappings, address) else { return 0 };
    scratch.range = range;
    1
}

/// Brings a frame's rule into the CPU's recent rules. Gives 0 if the daemon must take over.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn find_rule(cpu: u32, frame: u64) -> i32 {
    let (frame, Some(scratch)) = (Frame(frame), scratch(cpu)) else { return 0 };
    let rule = if matches!(frame.place(), Place::File(..)) || has_inferred_rules(scratch, frame) {
        cache::rule(&Cache, frame)
    } else {
        Some(Rule::of(Kind::UNDESCRIBED))
    };
    // Generated code may get a plain rule later.
    let Some(rule) = rule.filter(|it| it.kind() != Kind::COMPLEX) else { return 0 };
    scratch.recent_rules[recent_slot(frame)] = (frame, rule);
    1
}

/// The stack, read a piece at a time: one bulk copy costs far less than a helper call per word.
pub struct Window {
    pub cpu: u32,
    pub scratch: *mut Scratch,
}

impl Stack for Window {
    #[inline(always)]
    fn read(&mut self, address: u64) -> Option<u64> {
        // SAFETY: the scratch space is valid, and the mask keeps the read inside its window.
        unsafe {
            let (start, len) = ((*self.scratch).window_start, (*self.scratch).window_len);
            if address.wrapping_sub(start) >= len && load_window(self.cpu, address) == 0 {
                return None;
            }
            let offset = masked::<{ PIECE_BYTES - 8 }>(address) as usize;
            Some((&raw const (*self.scratch).window).cast::<u8>().add(offset).cast::<u64>().read())
        }
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn load_window(cpu: u32, address: u64) -> i32 {
    let Some(scratch) = scratch(cpu) else { return 0 };
    let start = address & !63;
    let offset = masked::<{ PIECE_BYTES - 8 }>(start);
    // No frame lies above where the process's stack began.
    let below_top = scratch.miss.cursor.process_stack.wrapping_sub(start).wrapping_add(63) & !63;
    let len = at_most::<PIECE_BYTES>((PIECE_BYTES - offset).min(below_top).min(WINDOW_BYTES));
    // SAFETY: the window has room for any offset and length within a piece.
    let read = unsafe { read_user(scratch.window.0.as_mut_ptr().add(offset as usize), len, start) };
    (scratch.window_start, scratch.window_len) = (start, if read { len } else { 0 });
    read.into()
}

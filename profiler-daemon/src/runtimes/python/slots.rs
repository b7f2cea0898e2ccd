//! Finds where a thread keeps the pointer to its Python state. That depends on the C library and on
//! how the interpreter was linked, but it is the same for every thread of an executable.

use bytemuck::Zeroable;
use profiler_common::managed::python::{Layout, Slot, is_own};

use crate::runtimes::Memory;

/// How far from the thread pointer its control block and its variables reach.
const REACH: i32 = 4096;
const CONTROL_BLOCK_BYTES: i32 = 2400;
/// Those of the first 32 keys of `pthread_getspecific`.
const KEY_BYTES: i32 = 512;
const STATE_INTERPRETER: u32 = 16;

struct Thread<'a> {
    memory: &'a mut Memory,
    pointer: u64,
    layout: &'a Layout,
}

impl Thread<'_> {
    fn pointer_at(&mut self, base: u64, offset: i32) -> Option<u64> {
        let word = self.memory.word(base.wrapping_add_signed(offset.into()), 0u8)?;
        (word % 8 == 0 && (1 << 16..1 << 56).contains(&word)).then_some(word)
    }

    fn holds_state(&mut self, base: u64, offset: i32) -> bool {
        let mut check = || {
            let state = self
                .pointer_at(base, offset)
                .filter(|it| it.abs_diff(self.pointer) > 2 * REACH as u64)?;
            let id = self.memory.word(state, self.layout.state_thread)?;
            let is_own = if cfg!(target_arch = "x86_64") {
                id == self.pointer
            } else {
                is_own(id, self.pointer)
            };
            is_own.then(|| self.pointer_at(state, STATE_INTERPRETER as i32))?
        };
        check().is_some()
    }

    /// In the array of thread-specific values, to which the control block points.
    fn by_key(&mut self) -> Option<Slot> {
        let block = if cfg!(target_arch = "x86_64") {
            8..CONTROL_BLOCK_BYTES
        } else {
            -CONTROL_BLOCK_BYTES..0
        };
        let pointers = block
            .step_by(8)
            .filter_map(|offset| Some((offset, self.pointer_at(self.pointer, offset)?)));
        let pointers: Vec<_> = pointers.collect();
        let mut slots = (0..KEY_BYTES)
            .step_by(8)
            .flat_map(|in_array| pointers.iter().map(move |it| (it, in_array)));
        let (&(offset, _), in_array) =
            slots.find(|&(&(_, array), in_array)| self.holds_state(array, in_array))?;
        Some(Slot { offset, in_array })
    }

    /// The nearest thread-local variables.
    fn by_variables(&mut self) -> Vec<Slot> {
        let side = if cfg!(target_arch = "x86_64") { -1 } else { 1 };
        let offsets = (8..REACH).step_by(8).map(|distance| side * distance);
        let found = offsets.filter(|&offset| self.holds_state(self.pointer, offset));
        found.take(2).map(|offset| Slot { offset, in_array: -1 }).collect()
    }
}

/// Up to 3.14 the state is kept under a key. Then it is in two variables, of which one is empty
/// while the thread runs native code.
pub fn find(memory: &mut Memory, thread_pointer: u64, layout: &Layout) -> Option<[Slot; 2]> {
    let mut thread = Thread { memory, pointer: thread_pointer, layout };
    let slots =
        if layout.minor < 15 { Vec::from_iter(thread.by_key()) } else { thread.by_variables() };
    Some([*slots.first()?, slots.get(1).copied().unwrap_or(Slot::zeroed())])
}

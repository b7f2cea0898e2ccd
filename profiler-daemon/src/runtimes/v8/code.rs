//! The functions at an address of V8's machine code.

use super::functions::Functions;
use super::heap::{FIRST_FIELD, Heap};
use super::positions::{self, Position};
use crate::runtimes::Name;

const ALIGNMENT: u64 = 32;
const MAX_CODE_BYTES: u64 = 1 << 20;
const MAX_INLINED: usize = 64;

/// An address in a `Code` object.
pub struct Code {
    object: u64,
    offset: u32,
}

impl Code {
    /// Looks back for the header of the instructions, whose `Code` points to where they start.
    pub fn around(heap: &mut Heap, address: u64) -> Option<Self> {
        let layout = heap.layout;
        for offset in (address % ALIGNMENT..MAX_CODE_BYTES).step_by(ALIGNMENT as usize) {
            let start = address.checked_sub(offset)?;
            let object = heap.memory.word(start.wrapping_sub(layout.stream_header.into()), 8u8)?;
            if object % 8 == 1
                && object >> 47 == 0
                && heap.memory.word(object, layout.code_start) == Some(start)
            {
                let size: u32 = heap.memory.get(object, layout.code_size)?;
                return (offset < size.into()).then_some(Self { object, offset: offset as u32 });
            }
        }
        None
    }

    /// `shared` is the function that the frame was of, if that is known.
    pub fn name(
        &self,
        heap: &mut Heap,
        functions: &mut Functions,
        shared: Option<u64>,
    ) -> Option<Name> {
        let layout = heap.layout;
        let kind = heap.memory.get::<u32>(self.object, layout.code_flags)? & 15;
        let data = heap.object(self.object, layout.code_data);
        match kind.wrapping_sub(layout.baseline) {
            0 => {
                let shared = shared.filter(|&it| heap.bytecode_of(it) == data)?;
                Some(Name {
                    tier: "[JavaScript baseline]",
                    lines: vec![functions.line(heap, shared, None)?],
                })
            }
            1 => self.optimised(heap, functions, data?, shared, "[JavaScript Maglev]"),
            2 => self.optimised(heap, functions, data?, shared, "[JavaScript TurboFan]"),
            // Nothing else is compiled onto the heap while a program runs.
            _ => shared.is_none().then(|| Name::plain("[JavaScript RegExp]", "RegExp")),
        }
    }

    fn optimised(
        &self,
        heap: &mut Heap,
        functions: &mut Functions,
        data: u64,
        shared: Option<u64>,
        tier: &'static str,
    ) -> Option<Name> {
        let layout = heap.layout;
        let mut outermost = heap.element(data, layout.function)?;
        if layout.is_function_wrapped {
            outermost = heap.object(outermost, FIRST_FIELD)?;
        }
        shared.is_none_or(|it| it == outermost).then_some(())?;
        let table = heap.object(self.object, layout.code_positions).and_then(|it| heap.bytes(it));
        let (mut position, mut lines) =
            (positions::find(&table?, layout.major, self.offset), Vec::new());
        let (literals, inlinings) =
            (heap.element(data, layout.literals)?, heap.element(data, layout.inlinings)?);
        let inlinings = heap.bytes(inlinings)?;
        // Each has the position of its call, and the index of its function or else -1.
        while let Some(index) =
            position.and_then(Position::inlining).filter(|_| lines.len() < MAX_INLINED)
        {
            let [call, function] =
                bytemuck::pod_read_unaligned::<[u64; 2]>(inlinings.chunks_exact(16).nth(index)?);
            let function = if (function as i32) < 0 {
                outermost
            } else {
                heap.element(literals, function as u32)?
            };
            lines.push(functions.line(heap, function, position?.in_script())?);
            position = Some(Position(call));
        }
        lines.push(functions.line(heap, outermost, position.and_then(Position::in_script))?);
        Some(Name { tier, lines })
    }
}

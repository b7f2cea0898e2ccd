//! Reading V8's objects. Each is known by its tagged pointer, which is one more than its address.

use profiler_common::managed::v8;

use super::layout::Layout;
use super::positions;
use crate::runtimes::Memory;

/// The field after an object's map.
pub const FIRST_FIELD: u32 = 7;
/// Where the elements of an array start, and what a string has after its length.
pub const CONTENT: u32 = 15;
const STRING_LEN: u32 = 11;
const MAX_TABLE_BYTES: usize = 1 << 20;
const MAX_NAME_UNITS: u32 = 1024;
/// Bounds the visit to a string that is made of others.
const MAX_STRING_PARTS: usize = 1 << 16;
const BLOCK_UNITS: u32 = 16 << 10;
/// Bits of a string's type.
const ONE_BYTE: u16 = 8;
const UNCACHED: u16 = 16;

pub struct Heap<'a> {
    pub memory: &'a mut Memory,
    pub layout: &'a Layout,
}

impl Heap<'_> {
    /// A field that points to an object, even weakly.
    pub fn object(&mut self, holder: u64, offset: u32) -> Option<u64> {
        self.memory.word(holder, offset).filter(|it| it & 1 == 1).map(|it| it & !2)
    }

    pub fn small_integer(&mut self, holder: u64, offset: u32) -> Option<i32> {
        self.memory.word(holder, offset).filter(|it| *it as u32 == 0).map(|it| (it >> 32) as i32)
    }

    pub fn element(&mut self, array: u64, index: u32) -> Option<u64> {
        (index < self.small_integer(array, FIRST_FIELD)? as u32).then_some(())?;
        self.object(array, index.checked_mul(8)?.checked_add(CONTENT)?)
    }

    pub fn type_of(&mut self, object: u64) -> Option<u16> {
        let map = self.object(object.wrapping_sub(1), 0)?;
        self.memory.get(map, self.layout.map_type)
    }

    pub fn bytes(&mut self, array: u64) -> Option<Vec<u8>> {
        let len = usize::try_from(self.small_integer(array, FIRST_FIELD)?)
            .ok()
            .filter(|it| *it <= MAX_TABLE_BYTES)?;
        self.memory.bytes(array.wrapping_add(CONTENT.into()), len)
    }

    pub fn identity(&mut self, shared: u64) -> Option<u32> {
        v8::identity(&self.layout.frames, |address| self.memory.word(address, 0u8), shared)
    }

    pub fn bytecode_of(&mut self, shared: u64) -> Option<u64> {
        let data = self.object(shared, FIRST_FIELD)?;
        if self.type_of(data)? == self.layout.code {
            self.object(data, self.layout.code_data)
        } else {
            Some(data)
        }
    }

    /// The place in its script of an interpreted frame. V8 works these out only for a function that
    /// has been in a stack trace or has been optimised.
    pub fn position_in_bytecode(&mut self, shared: u64, saved_offset: u32) -> Option<u32> {
        let bytecode = self.bytecode_of(shared)?;
        let table = self.object(bytecode, self.layout.bytecode_positions)?;
        let offset = saved_offset.checked_sub(self.layout.bytecode_data)?;
        positions::find(&self.bytes(table)?, self.layout.major, offset)?.in_script()
    }

    /// Whether a script's source can be read at all.
    pub fn has_text(&mut self, source: u64) -> bool {
        self.type_of(source)
            .is_none_or(|it| it < self.layout.first_non_string && it & UNCACHED == 0)
    }

    /// Hands over the first `at_most` UTF-16 units of a string, in pieces.
    pub fn visit(&mut self, string: u64, at_most: u32, mut take: impl FnMut(&[u16])) -> Option<()> {
        let (mut parts, mut units) = (vec![(string, 0u32, at_most)], Vec::new());
        for _ in 0..MAX_STRING_PARTS {
            let Some((string, start, end)) = parts.pop() else { return Some(()) };
            let kind = self.type_of(string).filter(|it| *it < self.layout.first_non_string)?;
            let end = end.min(self.memory.get(string, STRING_LEN)?);
            let data = match kind & 7 {
                _ if start >= end => continue,
                0 => string.wrapping_add(CONTENT.into()),
                // External.
                2 if kind & UNCACHED == 0 => self.memory.word(string, CONTENT + 8)?,
                // Two others, joined.
                1 => {
                    let (first, second) =
                        (self.object(string, CONTENT)?, self.object(string, CONTENT + 8)?);
                    let len: u32 = self.memory.get(first, STRING_LEN)?;
                    parts.extend([
                        (second, start.saturating_sub(len), end.saturating_sub(len)),
                        (first, start, end),
                    ]);
                    continue;
                }
                // A slice of another, or the same as another.
                3 | 5 => {
                    let shift = if kind & 7 == 3 {
                        self.small_integer(string, CONTENT + 8)? as u32
                    } else {
                        0
                    };
                    parts.push((
                        self.object(string, CONTENT)?,
                        start.checked_add(shift)?,
                        end.checked_add(shift)?,
                    ));
                    continue;
                }
                _ => return None,
            };
            let width = if kind & ONE_BYTE != 0 { 1 } else { 2 };
            for from in (start..end).step_by(BLOCK_UNITS as usize) {
                let mut bytes = vec![0; width * (end - from).min(BLOCK_UNITS) as usize];
                self.memory.read(data.wrapping_add(width as u64 * u64::from(from)), &mut bytes)?;
                units.clear();
                match width {
                    1 => units.extend(bytes.iter().map(|&it| u16::from(it))),
                    _ => units.extend(bytes.as_chunks().0.iter().map(|&it| u16::from_le_bytes(it))),
                }
                take(&units);
            }
        }
        None
    }

    pub fn text(&mut self, string: u64) -> Option<String> {
        let mut units = Vec::new();
        self.visit(string, MAX_NAME_UNITS, |part| units.extend(part))?;
        Some(String::from_utf16_lossy(&units))
    }
}

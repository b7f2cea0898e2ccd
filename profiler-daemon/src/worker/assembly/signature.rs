//! The signatures by which ReadyToRun knows the instances of generic methods.

use super::native_format::Reader;

const HAS_ARGUMENTS: u32 = 0x04;
const IS_SLOT: u32 = 0x08;
const IS_REFERENCE: u32 = 0x10;
const IS_CONSTRAINED: u32 = 0x20;
const HAS_OWNER: u32 = 0x40;
const HAS_MODULE: u32 = 0x80;
const IN_MODULE: u8 = 0x3f;
const MAX_TYPES: usize = 1024;

/// ECMA-335's: highest byte first, whose top bits give the length.
fn number(reader: &mut Reader) -> Option<u32> {
    let len = [1, 2, 4].get(reader.data.get(reader.position)?.leading_ones() as usize)?;
    let value = reader.bytes(*len)?.iter().fold(0, |value, &byte| value << 8 | u32::from(byte));
    Some(value & [0x7f, 0x3fff, 0x1fff_ffff][len / 2])
}

fn skip_types(reader: &mut Reader, mut count: u32) -> Option<()> {
    for _ in 0..MAX_TYPES {
        let Some(rest) = count.checked_sub(1) else { return Some(()) };
        count = rest.checked_add(match reader.bytes(1)?[0] {
            // A pointer, a reference, a vector, or a type as native code sees it.
            0x0f | 0x10 | 0x1d | 0x3d | 0x45 => 1,
            // A named type, or a parameter.
            0x11 | 0x12 | 0x13 | 0x1e | 0x3b => number(reader).map(|_| 0)?,
            // A generic one, with its arguments.
            0x15 => {
                if reader.bytes(1)? == [IN_MODULE] {
                    number(reader).and_then(|_| reader.bytes(1))?;
                }
                number(reader).and_then(|_| number(reader))?
            }
            0x1f | 0x20 | IN_MODULE => number(reader).map(|_| 1)?,
            // Arrays of several dimensions and function pointers, which are not read.
            0x14 | 0x1b => return None,
            _ => 0,
        })?;
    }
    None
}

/// Reads a method's signature, and gives its row if it is of this assembly.
pub fn method(reader: &mut Reader) -> Option<Option<u32>> {
    let flags = number(reader)?;
    if flags & HAS_MODULE != 0 {
        number(reader)?;
    }
    let has_foreign_owner =
        flags & HAS_OWNER != 0 && reader.data.get(reader.position) == Some(&IN_MODULE);
    skip_types(reader, (flags & HAS_OWNER != 0).into())?;
    let row = number(reader)?;
    let arguments = if flags & HAS_ARGUMENTS != 0 { number(reader)? } else { 0 };
    skip_types(reader, arguments + u32::from(flags & IS_CONSTRAINED != 0))?;
    Some((flags & (IS_SLOT | IS_REFERENCE | HAS_MODULE) == 0 && !has_foreign_owner).then_some(row))
}

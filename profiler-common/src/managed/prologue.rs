//! Recognising the x86-64 instructions around which generated code has no frame.

use super::Target;

/// Whether `code`, as a little-endian word, starts with these bytes.
#[inline(always)]
pub fn starts_with<const N: usize>(code: u64, bytes: [u8; N]) -> bool {
    let (mut wanted, mut mask) = (0, 0u64);
    for (index, byte) in bytes.into_iter().enumerate() {
        wanted |= u64::from(byte) << (8 * index);
        mask |= 0xff << (8 * index);
    }
    code & mask == wanted
}

/// How many words up the return address is, at an instruction that makes or ends a plain frame.
#[inline(always)]
pub fn return_slot(code: u64) -> Option<u64> {
    const RET: u8 = 0xc3;
    const RET_AND_POP: u8 = 0xc2;
    const PUSH_RBP: u8 = 0x55;
    // `mov rbp, rsp` has two encodings.
    if starts_with(code, [0x48, 0x89, 0xe5]) || starts_with(code, [0x48, 0x8b, 0xec]) {
        return Some(1);
    }
    matches!(code as u8, RET | RET_AND_POP | PUSH_RBP).then_some(0)
}

/// Whether the instruction before an address could be a direct call, or one through a register.
#[inline(always)]
pub fn follows_call(target: &mut impl Target, address: u64) -> bool {
    let before = target.word(address.wrapping_sub(8)).unwrap_or(0);
    (before >> 24) as u8 == 0xe8 || before >> 48 & 0xf8ff == 0xd0ff
}

/// Whether code that passes `test`, which sees four bytes, starts in the `BYTES` from an address on.
#[inline(always)]
pub fn occurs<const BYTES: u64>(
    target: &mut impl Target,
    from: u64,
    test: impl Fn(u64) -> bool,
) -> bool {
    const STARTS_PER_WORD: u64 = 5;
    (0..BYTES / STARTS_PER_WORD).any(|index| {
        let word = target.word(from.wrapping_add(index * STARTS_PER_WORD)).unwrap_or(0);
        (0..STARTS_PER_WORD).any(|start| test(word >> (8 * start)))
    })
}

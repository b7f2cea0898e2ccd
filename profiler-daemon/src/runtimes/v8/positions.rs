//! V8's tables from offsets in code to places in scripts.

/// A place in a script, and the inlined call that it is in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Position(pub u64);

impl Position {
    pub fn in_script(self) -> Option<u32> {
        let is_external = self.0 & 1 != 0;
        ((self.0 >> 1) as u32 & ((1 << 30) - 1)).checked_sub(1).filter(|_| !is_external)
    }

    pub fn inlining(self) -> Option<usize> {
        usize::from((self.0 >> 31) as u16).checked_sub(1)
    }
}

/// Seven bits to a byte, lowest first.
fn unsigned(bytes: &mut &[u8]) -> Option<u64> {
    let len = bytes.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
    Some(bytes.split_off(..len)?.iter().rfold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
}

/// That of the last entry at or before an offset. Each is a change of the offset, with flags in its
/// low bits, and a signed change of the position.
pub fn find(mut table: &[u8], major: i32, offset: u32) -> Option<Position> {
    let flag_bits = if major >= 14 { 2 } else { 1 };
    let (mut at, mut found) = (0u64, None);
    while let (Some(step), Some(change)) = (unsigned(&mut table), unsigned(&mut table)) {
        at = at.saturating_add(step >> flag_bits);
        if at > offset.into() {
            break;
        }
        let change = change >> 1 ^ (change & 1).wrapping_neg();
        found = Some(Position(found.map_or(0, |it: Position| it.0).wrapping_add(change)));
    }
    found
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn encode(mut value: u64, bytes: &mut Vec<u8>) {
        while value >= 0x80 {
            bytes.push(value as u8 | 0x80);
            value >>= 7;
        }
        bytes.push(value as u8);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn each_offset_has_the_place_of_the_entry_before_it(
            entries in prop::collection::btree_map(0..5000u32, (0..1u32 << 29, 0..99usize, any::<bool>()), 0..30),
            major in 13..15, offset in 0..5100u32,
        ) {
            let (mut table, mut last) = (Vec::new(), (0, 0));
            for (&at, &(place, inlining, flag)) in &entries {
                let position = i64::from(place + 1) << 1 | (inlining as i64) << 31;
                encode(u64::from(at - last.0) << (major - 12) | u64::from(flag), &mut table);
                encode(((position - last.1) << 1 ^ (position - last.1) >> 63) as u64, &mut table);
                last = (at, position);
            }
            let expected = entries.range(..=offset).next_back().map(|(_, it)| (Some(it.0), it.1.checked_sub(1)));
            prop_assert_eq!(find(&table, major, offset).map(|it| (it.in_script(), it.inlining())), expected);
        }
    }
}

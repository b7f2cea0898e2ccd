//! The three formats in which code objects have kept their line numbers.

use profiler_common::managed::Note;

/// The line of the instruction at a frame's position. Zero if the table was cut before it.
pub fn find(table: &[u8], minor: u32, first_line: u32, position: u32) -> u32 {
    // A frame that has not begun is just before its first instruction.
    if position > Note::POSITION_MASK - 2 {
        return first_line;
    }
    let change = match minor {
        9 => Some(in_lnotab(table, position)),
        10 => in_ranges(table, 2 * position),
        _ => in_locations(table, position / 2),
    };
    change.map_or(0, |it| first_line.wrapping_add_signed(it))
}

/// Each pair moves the address on, and changes the line from there.
fn in_lnotab(table: &[u8], position: u32) -> i32 {
    let mut address = 0;
    let passed = table.as_chunks().0.iter().take_while(|&&[bytes, _]| {
        address += u32::from(bytes);
        address <= position
    });
    passed.map(|&[_, change]| i32::from(change as i8)).sum()
}

/// Each pair is a length, and the change of the line for it.
fn in_ranges(table: &[u8], position: u32) -> Option<i32> {
    let (mut end, mut line) = (0, 0);
    table.as_chunks().0.iter().find_map(|&[bytes, change]| {
        end += u32::from(bytes);
        line += if change as i8 == i8::MIN { 0 } else { i32::from(change as i8) };
        (position < end).then_some(line)
    })
}

/// Only the first byte of an entry has its top bit set. It holds a form and a count of code units.
fn in_locations(table: &[u8], unit: u32) -> Option<i32> {
    let (mut end, mut line) = (0, 0i32);
    table.chunk_by(|_, next| next & 0x80 == 0).find_map(|entry| {
        end += u32::from(entry[0] & 7) + 1;
        line = line.wrapping_add(match entry[0] >> 3 & 15 {
            form @ 10..=12 => i32::from(form) - 10,
            13 | 14 => signed(&entry[1..]),
            _ => 0,
        });
        (unit < end).then_some(line)
    })
}

/// Six bits to a byte, lowest first, and the sign in the lowest bit of all.
fn signed(bytes: &[u8]) -> i32 {
    let len = bytes.iter().position(|byte| byte & 0x40 == 0).map_or(0, |last| last + 1);
    let value = bytes[..len].iter().rfold(0u32, |value, byte| value << 6 | u32::from(byte & 0x3f));
    (value >> 1) as i32 * if value & 1 == 0 { 1 } else { -1 }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn location(units: u8, change: i32) -> Vec<u8> {
        let head = |form: u8| 0x80 | form << 3 | (units - 1);
        if (0..3).contains(&change) {
            return vec![head(10 + change as u8), 4, 9];
        }
        let value = change.unsigned_abs() << 1 | u32::from(change < 0);
        vec![head(14), 0x40 | value as u8 & 0x3f, (value >> 6) as u8, 0, 1, 2]
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn each_instruction_has_the_line_of_its_entry(entries in prop::collection::vec((1..=8u8, -120..120i32), 1..30)) {
            let locations: Vec<u8> = entries.iter().flat_map(|&(units, change)| location(units, change)).collect();
            let ranges: Vec<u8> = entries.iter().flat_map(|&(units, change)| [2 * units, change as u8]).collect();
            let lengths_before = [0].into_iter().chain(entries.iter().map(|it| 2 * it.0));
            let lnotab: Vec<u8> = lengths_before.zip(&entries).flat_map(|(bytes, it)| [bytes, it.1 as u8]).collect();
            let (mut unit, mut line) = (0, 5000u32);
            for (units, change) in entries {
                line = line.wrapping_add_signed(change);
                for unit in unit..unit + u32::from(units) {
                    prop_assert_eq!(find(&lnotab, 9, 5000, 2 * unit), line);
                    prop_assert_eq!(find(&ranges, 10, 5000, unit), line);
                    prop_assert_eq!(find(&locations, 11, 5000, 2 * unit), line);
                }
                unit += u32::from(units);
            }
            prop_assert_eq!(find(&locations, 11, 5000, 2 * unit), 0);
        }

        #[test]
        fn a_frame_that_has_not_begun_is_at_the_first_line_of_any_table(table: Vec<u8>, minor in 9..12u32, position in 0..999u32) {
            find(&table, minor, 7, position);
            prop_assert_eq!(find(&table, minor, 7, Note::POSITION_MASK - 1), 7);
        }
    }
}

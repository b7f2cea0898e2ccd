//! A perf map: a line for each function, with its address and size in hexadecimal, and its name.

use std::io::{self, BufRead, Read};

use super::Entry;
use super::code_map::{Function, MAX_NAME_BYTES};

/// A longer line is read in parts, and all but the first are bad lines.
const MAX_LINE_BYTES: u64 = 64 << 10;
/// The rest is left for the next time.
const MAX_BYTES_AT_ONCE: u64 = 256 << 20;

fn number(text: &mut &[u8]) -> Option<u64> {
    *text = text.trim_ascii_start();
    let word =
        str::from_utf8(text.split_off(..text.iter().position(u8::is_ascii_whitespace)?)?).ok()?;
    u64::from_str_radix(word.trim_start_matches("0x").trim_start_matches("0X"), 16).ok()
}

fn parse(line: &[u8], position: u64) -> Option<Entry> {
    let mut rest = line;
    let (start, len) = (number(&mut rest)?, number(&mut rest)?);
    let name = rest.trim_ascii_start();
    let name_len = name.trim_ascii_end().len().min(MAX_NAME_BYTES) as u16;
    let name_at = position + (line.len() - name.len()) as u64;
    (name_len != 0).then_some(Entry::Loaded(
        start,
        Function { end: start.checked_add(len)?, name_at, name_len },
    ))
}

pub fn read(
    reader: &mut impl BufRead,
    mut position: u64,
    take: &mut dyn FnMut(Entry),
) -> io::Result<u64> {
    let (mut line, limit) = (Vec::new(), position + MAX_BYTES_AT_ONCE);
    while position < limit {
        line.clear();
        let len = reader.take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? as u64;
        // The last line may be half written.
        if len < MAX_LINE_BYTES && !line.ends_with(b"\n") {
            break;
        }
        parse(&line, position).into_iter().for_each(&mut *take);
        position += len;
    }
    Ok(position)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn good_lines_are_read_however_they_are_spelled_and_wherever_the_file_pauses(
            lines in prop::collection::vec((0..1u64 << 47, 1..999u64, "[a-z][a-z :é]{0,9}[a-z]", 0..3, "([g-z ]{0,9}\n)?"), 0..9),
            pause: prop::sample::Index,
        ) {
            let spelled = lines.iter().map(|(start, len, name, style, bad)| match style {
                0 => format!("{bad}{start:x} {len:x} {name}\n"),
                1 => format!("{bad}{start:#018x} {len:#x} {name}\r\n"),
                _ => format!("{bad} {start:X}\t{len:X}  {name} \n"),
            });
            let (text, mut found) = (spelled.collect::<String>().into_bytes(), Vec::new());
            let position = read(&mut &text[..pause.index(text.len() + 1)], 0, &mut |it| found.push(it)).unwrap();
            read(&mut &text[position as usize..], position, &mut |it| found.push(it)).unwrap();
            prop_assert_eq!(found.len(), lines.len());
            for (entry, (start, len, name, ..)) in found.iter().zip(&lines) {
                let Entry::Loaded(at, function) = entry else { unreachable!() };
                let found_name = &text[function.name_at as usize..][..function.name_len.into()];
                prop_assert_eq!((at, function.end, found_name), (start, start + len, name.as_bytes()));
            }
        }
    }
}

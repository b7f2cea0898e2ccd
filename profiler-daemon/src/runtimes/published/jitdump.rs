//! A jitdump: a header, and then records that each start with their kind and length.

use std::io::{self, BufRead, Read};

use super::Entry;
use super::code_map::{Function, MAX_NAME_BYTES};

const MAGIC: u32 = 0x4a69_5444;
const LOAD: u32 = 0;
const MOVE: u32 = 1;
const HEAD_BYTES: usize = 16;
/// Of a load, before its name.
const FIXED_BYTES: usize = 56;
/// The rest is left for the next time.
const MAX_BYTES_AT_ONCE: u64 = 1 << 30;

fn parse(kind: u32, record: &[u8], position: u64) -> Option<Entry> {
    let (fixed, rest) = record.split_first_chunk::<FIXED_BYTES>()?;
    let [.., start, len_or_target, _] = bytemuck::cast::<_, [u64; 7]>(*fixed);
    match kind {
        LOAD => {
            let name_len = memchr::memchr(0, rest).unwrap_or(rest.len()) as u16;
            let function = Function {
                end: start.checked_add(len_or_target)?,
                name_at: position + FIXED_BYTES as u64,
                name_len,
            };
            (name_len != 0).then_some(Entry::Loaded(start, function))
        }
        MOVE => Some(Entry::Moved { from: start, to: len_or_target }),
        _ => None,
    }
}

pub fn read(
    reader: &mut impl BufRead,
    mut position: u64,
    take: &mut dyn FnMut(Entry),
) -> io::Result<u64> {
    let (mut record, limit) = (Vec::new(), position + MAX_BYTES_AT_ONCE);
    while position < limit {
        record.clear();
        reader.take(HEAD_BYTES as u64).read_to_end(&mut record)?;
        let Some(&head) = record.first_chunk::<HEAD_BYTES>() else { break };
        let (kind, len) = match bytemuck::cast::<_, [u32; 4]>(head) {
            [MAGIC, _, len, _] if position == 0 => (MAGIC, len),
            [kind, len, ..] if position != 0 => (kind, len),
            _ => break,
        };
        // Nothing says where the next record is after one with a wrong length.
        let Some(rest) = u64::from(len).checked_sub(HEAD_BYTES as u64) else { break };
        let mut body = reader.take(rest);
        (&mut body)
            .take((FIXED_BYTES + MAX_NAME_BYTES - HEAD_BYTES) as u64)
            .read_to_end(&mut record)?;
        io::copy(&mut body, &mut io::sink())?;
        // The last record may be half written.
        if body.limit() != 0 {
            break;
        }
        parse(kind, &record, position).into_iter().for_each(&mut *take);
        position += u64::from(len);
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
        fn records_are_read_wherever_the_file_pauses(
            records in prop::collection::vec((0..4u32, 0..1u64 << 47, 1..2000u64, "[a-z]{1,9}"), 0..9),
            pause: prop::sample::Index,
        ) {
            let mut file: Vec<u8> = bytemuck::cast_slice(&[MAGIC, 1, 40, 0, 0, 0, 0, 0, 0, 0]).to_vec();
            let (mut expected, mut found) = (Vec::new(), Vec::new());
            for (kind, start, len, name) in records {
                let function = Function { end: start + len, name_at: file.len() as u64 + 56, name_len: name.len() as u16 };
                expected.extend([Entry::Loaded(start, function), Entry::Moved { from: start, to: len }].into_iter().nth(kind as usize));
                let total = 57 + name.len() as u64 + len;
                file.extend(bytemuck::cast_slice(&[total << 32 | u64::from(kind), 0, 0, start, start, len, 0]));
                file.extend(name.bytes().chain([0]).chain((0..len).map(|_| 0xcc)));
            }
            let position = read(&mut &file[..pause.index(file.len())], 0, &mut |it| found.push(it)).unwrap();
            let end = read(&mut &file[position as usize..], position, &mut |it| found.push(it)).unwrap();
            prop_assert_eq!((found, end), (expected, file.len() as u64));
        }
    }
}

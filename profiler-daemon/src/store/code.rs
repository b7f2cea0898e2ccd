//! The chunks in which a segment's dictionary and its tree of stacks grow.
//!
//! A chunk is a count of strings, each with a flag that marks a mangled symbol, and then as one run
//! of bytes: how many strings, binaries, locations and frames come before it; binaries; locations
//! with their lines; and runs of frames, of which each calls the next.

use std::borrow::Cow;

use super::bytes::{Cursor, Put};
use crate::profile::{
    Additions, Base, BinaryInfo, Dictionary, Frame, Line, Location, LocationKind, Stacks, StringId,
};
use crate::symbols::demangle;

/// In the order of their stored numbers.
const KINDS: [LocationKind; 4] =
    [LocationKind::Native, LocationKind::Kernel, LocationKind::Jit, LocationKind::Marker];

/// Empty if there is nothing new. `first_frame` is the index of the first of `frames`.
pub fn encode(additions: &Additions, first_frame: u32, frames: &[Frame]) -> Vec<u8> {
    let Additions { base, dictionary, symbols } = additions;
    let (mut out, mut rest) = (Vec::new(), Vec::new());
    if base.after(dictionary) == *base && frames.is_empty() {
        return out;
    }
    out.number(dictionary.strings.count());
    let mut symbols = symbols.iter().peekable();
    for (id, text) in (base.strings..).zip(dictionary.strings.iter()) {
        out.number(symbols.next_if(|it| it.0 == id).is_some());
        out.bytes(text.as_bytes());
    }

    rest.numbers([base.strings, base.binaries, base.locations, first_frame]);
    rest.number(dictionary.binaries.len() as u64);
    for binary in &dictionary.binaries {
        rest.numbers([binary.path.0, binary.build_id.0]);
    }
    rest.number(dictionary.location_count());
    let [mut offset, mut function, mut file] = [0; 3];
    for (location, lines) in dictionary.locations() {
        rest.number(KINDS.iter().take_while(|&&kind| kind != location.kind).count() as u64);
        rest.number(location.binary);
        rest.delta(&mut offset, location.offset);
        rest.number(lines.len() as u64);
        for line in lines {
            rest.delta(&mut function, line.function.0);
            rest.delta(&mut file, line.file.0);
            rest.number(line.line);
        }
    }
    let (mut index, mut frames) = (first_frame, frames);
    while let [first, later @ ..] = frames {
        let len = 1 + (index..).zip(later).take_while(|(at, it)| it.caller == *at).count();
        rest.number(index - first.caller);
        rest.number(len as u64);
        rest.numbers(frames[..len].iter().map(|frame| frame.location));
        (index, frames) = (index + len as u32, &frames[len..]);
    }
    out.bytes(&rest);
    out
}

fn next_string<'a>(cursor: &mut Cursor<'a>) -> Option<Cow<'a, str>> {
    let (is_symbol, text) = (cursor.number()? != 0, cursor.text()?);
    Some(if is_symbol { demangle::function_name(text) } else { text.into() })
}

/// Appends one chunk to `out`, with its symbols demangled.
pub fn demangle_into(chunk: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let mut cursor = Cursor(chunk);
    let count = cursor.number()?;
    out.number(count);
    for _ in 0..count {
        out.number(false);
        out.bytes(next_string(&mut cursor)?.as_bytes());
    }
    out.extend_from_slice(cursor.0);
    Some(())
}

/// Appends any number of chunks. On failure, all that it has added is still sound.
pub fn decode(chunks: &[u8], dictionary: &mut Dictionary, stacks: &mut Stacks) -> Option<()> {
    let mut cursor = Cursor(chunks);
    while !cursor.0.is_empty() {
        let base = Base::default().after(dictionary);
        for _ in 0..cursor.number()? {
            dictionary.strings.push(&next_string(&mut cursor)?);
        }
        let mut rest = Cursor(cursor.bytes()?);
        // After a missing chunk, every index would mean something else.
        for expected in [base.strings, base.binaries, base.locations, stacks.count()] {
            (rest.number()? == expected).then_some(())?;
        }
        decode_places(&mut rest, dictionary)?;
        decode_frames(rest, dictionary.location_count(), stacks)?;
    }
    Some(())
}

fn decode_places(cursor: &mut Cursor, dictionary: &mut Dictionary) -> Option<()> {
    for _ in 0..cursor.number()? {
        let mut string = || cursor.number().filter(|&id| id < dictionary.strings.count());
        let info = BinaryInfo { path: StringId(string()?), build_id: StringId(string()?) };
        dictionary.binaries.push(info);
    }
    let ([mut offset, mut function, mut file], mut lines) = ([0; 3], Vec::new());
    for _ in 0..cursor.number()? {
        let (kind, binary) = (*KINDS.get(cursor.number()? as usize)?, cursor.number()?);
        let location = Location { kind, binary, offset: cursor.delta(&mut offset)? };
        lines.clear();
        for _ in 0..cursor.number()? {
            lines.push(Line {
                function: StringId(cursor.delta(&mut function)?),
                file: StringId(cursor.delta(&mut file)?),
                line: cursor.number()?,
            });
        }
        dictionary.admits(location, &lines).then(|| dictionary.add_location(location, &lines))?;
    }
    Some(())
}

fn decode_frames(mut cursor: Cursor, locations: u32, stacks: &mut Stacks) -> Option<()> {
    while !cursor.0.is_empty() {
        let mut caller = stacks.count().checked_sub(cursor.number().filter(|&it| it != 0)?)?;
        for _ in 0..cursor.number()? {
            let location = cursor.number().filter(|&it| it < locations)?;
            stacks.0.push(Frame { caller, location });
            caller = stacks.count() - 1;
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::profile::{DictionaryBuilder, ROOT, StacksBuilder};

    type Place = (usize, u32, Vec<(String, u32)>);

    fn place() -> impl Strategy<Value = Place> {
        (0..4usize, any::<u32>(), prop::collection::vec(("[a-c\u{e9}]{0,2}", any::<u32>()), 1..3))
    }

    /// One chunk for each stack, with the stack's index.
    fn chunks(all: &[Vec<Place>]) -> Vec<(Vec<u8>, u32)> {
        let (mut builder, mut tree) = (DictionaryBuilder::default(), StacksBuilder::default());
        let chunk = |stack: &Vec<Place>| {
            let first = tree.stacks.count();
            let id = stack.iter().fold(ROOT, |at, (kind, offset, lines)| {
                let mut line = |(name, line): &(String, u32)| Line {
                    function: builder.symbol(&format!("{name}f.cold")),
                    file: builder.string(name),
                    line: *line,
                };
                let lines: Vec<Line> = lines.iter().map(&mut line).collect();
                let binary = builder.binary(&kind.to_string(), "");
                let location = Location { kind: KINDS[*kind], binary, offset: *offset };
                tree.push(at, builder.location(location, &lines))
            });
            (encode(&builder.take(5), first, &tree.stacks.0[first as usize..]), id)
        };
        all.iter().map(chunk).collect()
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn stacks_round_trip_whether_demangled_early_or_late(
            all in prop::collection::vec(prop::collection::vec(place(), 0..4), 1..6), early: bool
        ) {
            let (mut dictionary, mut stacks) = Default::default();
            for ((chunk, id), expected) in chunks(&all).into_iter().zip(&all) {
                let mut plain = Vec::new();
                let chunk = if early && demangle_into(&chunk, &mut plain).is_some() { plain } else { chunk };
                prop_assert!(decode(&chunk, &mut dictionary, &mut stacks).is_some());
                let found: Vec<u32> = stacks.locations(id).collect();
                prop_assert_eq!(found.len(), expected.len());
                for (index, (kind, offset, names)) in found.into_iter().rev().zip(expected) {
                    let (location, lines) = dictionary.location(index);
                    let path = &dictionary.strings[dictionary.binaries[location.binary as usize].path];
                    prop_assert_eq!((location.kind, location.offset, path), (KINDS[*kind], *offset, &*kind.to_string()));
                    let read = lines.iter().map(|it| (dictionary.strings[it.function].to_owned(), &dictionary.strings[it.file], it.line));
                    prop_assert!(read.eq(names.iter().map(|(name, line)| (name.clone() + "f", &**name, *line))));
                }
            }
        }

        #[test]
        fn a_changed_byte_never_leaves_a_dangling_index(
            all in prop::collection::vec(prop::collection::vec(place(), 1..4), 1..4), at: prop::sample::Index, byte: u8
        ) {
            let mut bytes: Vec<u8> = chunks(&all).into_iter().flat_map(|it| it.0).collect();
            *at.get_mut(&mut bytes) = byte;
            let (mut dictionary, mut stacks) = Default::default();
            decode(&bytes, &mut dictionary, &mut stacks);
            for location in (0..stacks.count()).flat_map(|stack| stacks.locations(stack)) {
                let (location, lines) = dictionary.location(location);
                prop_assert!(dictionary.admits(location, lines));
            }
        }
    }

    #[test]
    fn a_missing_chunk_is_noticed() {
        let stack = |name: &str| vec![(0, 0, vec![(name.to_owned(), 1)])];
        let chunks = chunks(&[stack("a"), stack("b"), stack("c")]);
        let (mut dictionary, mut stacks) = Default::default();
        assert!(decode(&chunks[0].0, &mut dictionary, &mut stacks).is_some());
        assert!(decode(&chunks[2].0, &mut dictionary, &mut stacks).is_none());
    }
}

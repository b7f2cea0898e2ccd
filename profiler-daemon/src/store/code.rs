//! The chunks in which a segment's dictionary and its tree of stacks grow.
//!
//! A chunk is a count of strings, each with a flag that marks a mangled symbol, and then as one run
//! of bytes: how many strings, binaries, locations, frames and stacks come before it; binaries;
//! locations with their lines; and stacks. Each of those is an earlier frame, by its distance, and
//! the locations of the new frames that go on top of it.

use std::borrow::Cow;

use super::bytes::{Cursor, Put};
use crate::profile::{
    Additions, Base, BinaryInfo, Dictionary, Frame, Line, Location, LocationKind, Stacks, StringId,
};
use crate::symbols::demangle;

/// In the order of their stored numbers.
const KINDS: [LocationKind; 4] =
    [LocationKind::Native, LocationKind::Kernel, LocationKind::Jit, LocationKind::Marker];

/// A segment's dictionary and stacks.
#[derive(Default)]
pub struct Code {
    pub dictionary: Dictionary,
    pub tree: Stacks,
    /// The last frame of each stack. Windows go by these indexes, which are far denser.
    pub stacks: Vec<u32>,
}

/// Stacks, encoded as they are added.
#[derive(Default)]
pub struct StackWriter {
    /// Of frames, without the root, and of stacks: those that were taken, and all.
    before: [u32; 2],
    counts: [u32; 2],
    bytes: Vec<u8>,
}

impl StackWriter {
    /// The index of the last frame.
    pub fn last_frame(&self) -> u32 {
        self.counts[0]
    }

    /// Gives the index of a stack that has `len` new frames on top of `frame`.
    pub fn add(&mut self, frame: u32, len: u32, locations: impl Iterator<Item = u32>) -> u32 {
        self.bytes.numbers([self.last_frame() - frame, len]);
        self.bytes.numbers(locations.take(len as usize));
        self.counts = [self.counts[0] + len, self.counts[1] + 1];
        self.counts[1] - 1
    }
}

/// Takes the new stacks. Empty if there is nothing new.
pub fn encode(additions: &Additions, stacks: &mut StackWriter) -> Vec<u8> {
    let Additions { base, dictionary, symbols } = additions;
    let (mut out, mut rest) = (Vec::new(), Vec::new());
    if base.after(dictionary) == *base && stacks.bytes.is_empty() {
        return out;
    }
    out.number(dictionary.strings.count());
    let mut symbols = symbols.iter().peekable();
    for (id, text) in (base.strings..).zip(dictionary.strings.iter()) {
        out.number(symbols.next_if(|it| it.0 == id).is_some());
        out.bytes(text.as_bytes());
    }

    rest.numbers([base.strings, base.binaries, base.locations]);
    rest.numbers(std::mem::replace(&mut stacks.before, stacks.counts));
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
    rest.extend(std::mem::take(&mut stacks.bytes));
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
pub fn decode(chunks: &[u8], code: &mut Code) -> Option<()> {
    let Code { dictionary, tree, stacks } = code;
    let mut cursor = Cursor(chunks);
    while !cursor.0.is_empty() {
        let base = Base::default().after(dictionary);
        for _ in 0..cursor.number()? {
            dictionary.strings.push(&next_string(&mut cursor)?);
        }
        let mut rest = Cursor(cursor.bytes()?);
        // After a missing chunk, every index would mean something else.
        let (frames, stack_count) = (tree.count() - 1, stacks.len() as u32);
        for expected in [base.strings, base.binaries, base.locations, frames, stack_count] {
            (rest.number()? == expected).then_some(())?;
        }
        decode_places(&mut rest, dictionary)?;
        decode_stacks(rest, dictionary.location_count(), tree, stacks)?;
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

fn decode_stacks(
    mut cursor: Cursor,
    locations: u32,
    tree: &mut Stacks,
    stacks: &mut Vec<u32>,
) -> Option<()> {
    while !cursor.0.is_empty() {
        let mut caller = (tree.count() - 1).checked_sub(cursor.number()?)?;
        for _ in 0..cursor.number()? {
            let location = cursor.number().filter(|&it| it < locations)?;
            tree.0.push(Frame { caller, location });
            caller = tree.count() - 1;
        }
        stacks.push(caller);
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::profile::{DictionaryBuilder, ROOT};

    type Place = (usize, u32, Vec<(String, u32)>);

    fn place() -> impl Strategy<Value = Place> {
        (0..4usize, any::<u32>(), prop::collection::vec(("[a-c\u{e9}]{0,2}", any::<u32>()), 1..3))
    }

    /// One chunk for each stack, with the stack's index.
    fn chunks(all: &[Vec<Place>]) -> Vec<(Vec<u8>, u32)> {
        let (mut builder, mut tree) = (DictionaryBuilder::default(), StackWriter::default());
        let chunk = |stack: &Vec<Place>| {
            let locations = stack.iter().map(|(kind, offset, lines)| {
                let mut line = |(name, line): &(String, u32)| Line {
                    function: builder.symbol(&format!("{name}f.cold")),
                    file: builder.string(name),
                    line: *line,
                };
                let lines: Vec<Line> = lines.iter().map(&mut line).collect();
                let binary = builder.binary(&kind.to_string(), "");
                let location = Location { kind: KINDS[*kind], binary, offset: *offset };
                builder.location(location, &lines)
            });
            let id = tree.add(ROOT, stack.len() as u32, locations);
            (encode(&builder.take(5), &mut tree), id)
        };
        all.iter().map(chunk).collect()
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn stacks_round_trip_whether_demangled_early_or_late(
            all in prop::collection::vec(prop::collection::vec(place(), 0..4), 1..6), early: bool
        ) {
            let mut code = Code::default();
            for ((chunk, id), expected) in chunks(&all).into_iter().zip(&all) {
                let mut plain = Vec::new();
                let chunk = if early && demangle_into(&chunk, &mut plain).is_some() { plain } else { chunk };
                prop_assert!(decode(&chunk, &mut code).is_some());
                let (dictionary, found) = (&code.dictionary, Vec::from_iter(code.tree.locations(code.stacks[id as usize])));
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
            let mut code = Code::default();
            decode(&bytes, &mut code);
            let dictionary = &code.dictionary;
            for location in code.stacks.iter().flat_map(|&stack| code.tree.locations(stack)) {
                let (location, lines) = dictionary.location(location);
                prop_assert!(dictionary.admits(location, lines));
            }
        }
    }

    #[test]
    fn a_missing_chunk_is_noticed() {
        let stack = |name: &str| vec![(0, 0, vec![(name.to_owned(), 1)])];
        let chunks = chunks(&[stack("a"), stack("b"), stack("c")]);
        let mut code = Code::default();
        assert!(decode(&chunks[0].0, &mut code).is_some());
        assert!(decode(&chunks[2].0, &mut code).is_none());
    }
}

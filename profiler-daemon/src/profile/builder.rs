//! Builds a dictionary without repeats. It goes by 64-bit hashes, so the entries themselves can be
//! taken away as it grows.

use std::hash::BuildHasher;

use foldhash::quality::RandomState;

use super::{BinaryInfo, Dictionary, Line, Location, Memo, StringId};

/// How many entries of each kind come before those of a dictionary.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Base {
    pub strings: u32,
    pub binaries: u32,
    pub locations: u32,
}

impl Base {
    pub fn after(self, dictionary: &Dictionary) -> Self {
        Self {
            strings: self.strings + dictionary.strings.count(),
            binaries: self.binaries + dictionary.binaries.len() as u32,
            locations: self.locations + dictionary.location_count(),
        }
    }
}

/// The entries that were added since the last were taken.
#[derive(Default)]
pub struct Additions {
    pub base: Base,
    pub dictionary: Dictionary,
    /// The strings that are symbols as the linker spells them, in order.
    pub symbols: Vec<StringId>,
}

pub struct DictionaryBuilder {
    new: Additions,
    known: Memo,
    hasher: RandomState,
}

impl Default for DictionaryBuilder {
    fn default() -> Self {
        let mut new = Additions::default();
        new.dictionary.strings.push("");
        new.dictionary.binaries.push(BinaryInfo::default());
        Self { new, known: Memo::default(), hasher: RandomState::default() }
    }
}

impl DictionaryBuilder {
    pub fn string(&mut self, text: &str) -> StringId {
        self.text(text, false)
    }

    pub fn symbol(&mut self, text: &str) -> StringId {
        self.text(text, true)
    }

    fn text(&mut self, text: &str, is_symbol: bool) -> StringId {
        if text.is_empty() {
            return StringId::default();
        }
        let key = self.hasher.hash_one((u8::from(is_symbol), text));
        StringId(self.known.get_or_insert_with(key, || {
            let id = self.new.base.strings + self.new.dictionary.strings.push(text);
            self.new.symbols.extend(is_symbol.then_some(StringId(id)));
            id
        }))
    }

    pub fn binary(&mut self, path: &str, build_id: &str) -> u32 {
        let info = BinaryInfo { path: self.string(path), build_id: self.string(build_id) };
        if info == BinaryInfo::default() {
            return 0;
        }
        self.known.get_or_insert_with(self.hasher.hash_one((2u8, info)), || {
            self.new.dictionary.binaries.push(info);
            self.new.base.after(&self.new.dictionary).binaries - 1
        })
    }

    /// For a location that the caller knows to be new, and will remember itself.
    pub fn add_location(&mut self, location: Location, lines: &[Line]) -> u32 {
        self.new.dictionary.add_location(location, lines);
        self.counts().locations - 1
    }

    pub fn location(&mut self, location: Location, lines: &[Line]) -> u32 {
        self.known.get_or_insert_with(self.hasher.hash_one((3u8, location, lines)), || {
            self.new.dictionary.add_location(location, lines);
            self.new.base.after(&self.new.dictionary).locations - 1
        })
    }

    /// A location that has only a name.
    pub fn named(&mut self, location: Location, name: &str) -> u32 {
        let function = self.string(name);
        self.location(location, &[Line { function, ..Line::default() }])
    }

    pub fn counts(&self) -> Base {
        self.new.base.after(&self.new.dictionary)
    }

    /// What has not been taken.
    pub fn dictionary(&self) -> &Dictionary {
        &self.new.dictionary
    }

    /// If it knows more than `remembered` entries it forgets them, and may then add them again.
    pub fn take(&mut self, remembered: usize) -> Additions {
        self.known.keep_within(remembered);
        let next = Additions { base: self.counts(), ..Additions::default() };
        std::mem::replace(&mut self.new, next)
    }

    pub fn finish(self) -> Dictionary {
        self.new.dictionary
    }
}

/// Carries locations from a dictionary into a builder, each once.
pub struct LocationCopier<'a> {
    source: &'a Dictionary,
    /// One more than what each has become, or zero.
    locations: Vec<u32>,
    binaries: Vec<u32>,
    strings: Vec<u32>,
    lines: Vec<Line>,
}

fn once(slot: &mut u32, make: impl FnOnce() -> u32) -> u32 {
    if *slot == 0 {
        *slot = make() + 1;
    }
    *slot - 1
}

impl<'a> LocationCopier<'a> {
    pub fn from(source: &'a Dictionary) -> Self {
        Self {
            source,
            locations: vec![0; source.location_count() as usize],
            binaries: vec![0; source.binaries.len()],
            strings: vec![0; source.strings.count() as usize],
            lines: Vec::new(),
        }
    }

    #[inline]
    pub fn location(&mut self, index: u32, target: &mut DictionaryBuilder) -> u32 {
        let Self { source, locations, binaries, strings, lines } = self;
        once(&mut locations[index as usize], || {
            let (location, own_lines) = source.location(index);
            let binary = once(&mut binaries[location.binary as usize], || {
                let info = source.binaries[location.binary as usize];
                target.binary(&source.strings[info.path], &source.strings[info.build_id])
            });
            let mut string = |id: StringId| {
                StringId(once(&mut strings[id.0 as usize], || target.string(&source.strings[id]).0))
            };
            lines.clear();
            lines.extend(own_lines.iter().map(|it| Line {
                function: string(it.function),
                file: string(it.file),
                line: it.line,
            }));
            target.location(Location { binary, ..location }, lines)
        })
    }
}

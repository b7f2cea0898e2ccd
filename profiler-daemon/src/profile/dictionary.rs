//! The named places in code that stacks refer to by index.

use super::{StringId, Texts};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct BinaryInfo {
    pub path: StringId,
    pub build_id: StringId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LocationKind {
    Native,
    Kernel,
    Jit,
    /// No code: why a stack was cut, or why a sample was lost.
    Marker,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    pub kind: LocationKind,
    /// Zero is no binary.
    pub binary: u32,
    /// In its file or, in the kernel, in its function.
    pub offset: u32,
}

impl Location {
    /// One with no binary.
    pub const fn bare(kind: LocationKind) -> Self {
        Self { kind, binary: 0, offset: 0 }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Line {
    pub function: StringId,
    pub file: StringId,
    pub line: u32,
}

/// The first string and the first binary are empty. An entry may appear twice.
#[derive(Clone, Default)]
pub struct Dictionary {
    pub strings: Texts,
    pub binaries: Vec<BinaryInfo>,
    /// Each with the end of its lines.
    locations: Vec<(Location, u32)>,
    lines: Vec<Line>,
}

impl Dictionary {
    /// `lines` are at least one, innermost first: all but the last are inlined.
    pub fn add_location(&mut self, location: Location, lines: &[Line]) {
        self.lines.extend_from_slice(lines);
        self.locations.push((location, self.lines.len() as u32));
    }

    /// Gives the index of a new location that stands for no code.
    pub fn add_marker(&mut self, text: &str) -> u32 {
        let line = Line { function: StringId(self.strings.push(text)), ..Line::default() };
        self.add_location(Location::bare(LocationKind::Marker), &[line]);
        self.location_count() - 1
    }

    pub fn location_count(&self) -> u32 {
        self.locations.len() as u32
    }

    #[inline]
    pub fn location(&self, index: u32) -> (Location, &[Line]) {
        let start = index.checked_sub(1).map_or(0, |before| self.locations[before as usize].1);
        let (location, end) = self.locations[index as usize];
        (location, &self.lines[start as usize..end as usize])
    }

    pub fn locations(&self) -> impl Iterator<Item = (Location, &[Line])> {
        (0..self.location_count()).map(|index| self.location(index))
    }

    /// Whether a location would refer only to entries that are there.
    pub fn admits(&self, location: Location, lines: &[Line]) -> bool {
        let is_known = |line: &Line| line.function.max(line.file).0 < self.strings.count();
        (location.binary as usize) < self.binaries.len()
            && !lines.is_empty()
            && lines.iter().all(is_known)
    }
}

//! The named places in code that stacks refer to by index.

use foldhash::fast::RandomState;
use indexmap::IndexSet;

use super::{StringId, Strings};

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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Line {
    pub function: StringId,
    pub file: StringId,
    pub line: u32,
}

pub struct Dictionary {
    pub strings: Strings,
    pub binaries: IndexSet<BinaryInfo, RandomState>,
    /// Each with the end of its lines.
    locations: Vec<(Location, u32)>,
    lines: Vec<Line>,
}

impl Default for Dictionary {
    fn default() -> Self {
        let binaries = [BinaryInfo::default()].into_iter().collect();
        Self { strings: Strings::default(), binaries, locations: Vec::new(), lines: Vec::new() }
    }
}

impl Dictionary {
    pub fn add_binary(&mut self, path: &str, build_id: &str) -> u32 {
        let info =
            BinaryInfo { path: self.strings.intern(path), build_id: self.strings.intern(build_id) };
        self.binaries.insert_full(info).0 as u32
    }

    /// `lines` are innermost first: all but the last are inlined.
    pub fn add_location(
        &mut self,
        location: Location,
        lines: impl IntoIterator<Item = Line>,
    ) -> u32 {
        self.lines.extend(lines);
        self.locations.push((location, self.lines.len() as u32));
        self.locations.len() as u32 - 1
    }

    /// Adds a location that has only a name.
    pub fn add_named(&mut self, location: Location, name: &str) -> u32 {
        let function = self.strings.intern(name);
        self.add_location(location, [Line { function, ..Line::default() }])
    }

    pub fn location_count(&self) -> usize {
        self.locations.len()
    }

    pub fn location(&self, index: u32) -> (Location, &[Line]) {
        let start = index.checked_sub(1).map_or(0, |before| self.locations[before as usize].1);
        let (location, end) = self.locations[index as usize];
        (location, &self.lines[start as usize..end as usize])
    }

    pub fn locations(&self) -> impl Iterator<Item = (Location, &[Line])> {
        (0..self.locations.len() as u32).map(|index| self.location(index))
    }

    pub fn bytes(&self) -> usize {
        self.strings.bytes() + size_of_val(&*self.locations) + size_of_val(&*self.lines)
    }
}

//! The executable mappings of a process, with enough of their past to place a late sample.

use std::cell::RefCell;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;

use profiler_common::cache::Range;
use profiler_common::frame::{FileId, FileOffset, Frame};

use super::files::Resolution;
use crate::capture::sideband::Inode;

/// JIT compilers map code in many small pieces. Those this near each other are kept as one.
const ANONYMOUS_GAP: u64 = 64 << 10;
/// Past this many mappings, neighbours are joined however far apart they are.
const CROWDED: usize = 512;
/// Real programs have a tenth of this. Code in further ones is unknown.
pub const MAX_MAPPINGS: usize = 8192;
/// A bound on the past of a process that remaps code without pause.
const MAX_REPLACED: usize = 4096;

/// How the names start of the libraries that are never unloaded.
const PERMANENT: [&[u8]; 6] = [b"libc.so", b"libc-", b"ld-", b"libpthread", b"libm.so", b"[vdso]"];

/// A file as mappings name it. One is shared by all the processes that map it.
pub struct MappedFile {
    pub inode: Inode,
    pub path: Box<Path>,
    pub(super) resolution: RefCell<Resolution>,
}

impl MappedFile {
    /// The last part of its path.
    pub fn name(&self) -> &[u8] {
        self.path.as_os_str().as_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default()
    }

    /// The one that it had when it was last opened.
    pub fn id(&self) -> Option<FileId> {
        self.resolution.borrow().id()
    }
}

#[derive(Clone)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    /// When it was made. If it was read from `/proc`, since when it is believed.
    pub time: u64,
    /// The file offset of `start`. That of `end` fits in 32 bits too.
    pub offset: u32,
    pub file: Option<Rc<MappedFile>>,
}

impl Mapping {
    /// Its addresses as frames, in `file` or else anonymous.
    pub fn range(&self, file: Option<FileId>) -> Range {
        let first = match file {
            Some(file) => Frame::in_file(file, FileOffset(self.offset)),
            None => Frame::anonymous(self.start),
        };
        Range {
            start: self.start,
            len: self.end - self.start,
            bias: first.0.wrapping_sub(self.start),
        }
    }

    /// Whether its process could put another library in its place, and this one back.
    pub(super) fn may_be_swapped(&self, executable: Option<&MappedFile>) -> bool {
        self.file.as_deref().is_some_and(|file| {
            executable.is_none_or(|it| it.path != file.path)
                && !PERMANENT.iter().any(|it| file.name().starts_with(it))
        })
    }

    fn contains(&self, address: u64) -> bool {
        (self.start..self.end).contains(&address)
    }

    /// Whether both give every address that they share the same meaning.
    fn agrees_with(&self, other: &Self) -> bool {
        let base = |it: &Self| it.start.wrapping_sub(it.offset.into());
        match (&self.file, &other.file) {
            (Some(own), Some(theirs)) => Rc::ptr_eq(own, theirs) && base(self) == base(other),
            (own, theirs) => own.is_none() && theirs.is_none(),
        }
    }

    fn part(&self, start: u64, end: u64) -> Self {
        let (start, end) = (start.max(self.start), end.min(self.end));
        let offset = self.offset.wrapping_add(start.wrapping_sub(self.start) as u32);
        Self { start, end, offset, ..self.clone() }
    }
}

#[derive(Clone, Default)]
pub struct AddressSpace {
    /// Disjoint, and highest first, since the kernel hands out addresses downwards.
    current: Vec<Mapping>,
    /// Each with the time at which another took its place, oldest first.
    replaced: Vec<(Mapping, u64)>,
}

impl AddressSpace {
    /// Lowest first.
    pub fn mappings(&self) -> impl DoubleEndedIterator<Item = &Mapping> {
        self.current.iter().rev()
    }

    /// The mapping that held `address` at `time`.
    pub fn find(&self, address: u64, time: u64) -> Option<&Mapping> {
        let current = self.current.get(self.current.partition_point(|it| it.start > address));
        current.filter(|it| it.contains(address) && it.time <= time).or_else(|| {
            let held = |(it, until): &&(Mapping, u64)| {
                it.contains(address) && (it.time..*until).contains(&time)
            };
            self.replaced.iter().find(held).map(|(mapping, _)| mapping)
        })
    }

    /// Whether the addresses of `mapping` have lately held other code.
    pub fn was_reused(&self, mapping: &Mapping) -> bool {
        let overlaps = |old: &Mapping| old.start < mapping.end && mapping.start < old.end;
        self.replaced.iter().any(|(old, _)| overlaps(old) && !old.agrees_with(mapping))
    }

    /// Adds a mapping, and says whether it took the place of different code.
    pub fn insert(&mut self, mut new: Mapping) -> bool {
        let first = self.current.partition_point(|it| it.start >= new.end);
        let last = self.current.partition_point(|it| it.end > new.start);
        let overlapped = &self.current[first..last];
        if let [old] = overlapped
            && old.agrees_with(&new)
            && (old.start <= new.start && new.end <= old.end)
        {
            return false;
        }
        let mut replaces = false;
        for old in overlapped {
            replaces |= !old.agrees_with(&new);
            self.replaced.push((old.part(new.start, new.end), new.time));
        }
        self.replaced.drain(..self.replaced.len().saturating_sub(MAX_REPLACED));
        let above = overlapped.first().map(|old| old.part(new.end, u64::MAX));
        let below = overlapped.last().map(|old| old.part(0, new.start));
        let is_full = self.current.len() >= MAX_MAPPINGS;
        let [above, below] = [above, below].map(|it| it.filter(|it| it.start < it.end && !is_full));
        if overlapped.is_empty()
            && (new.file.is_none() && self.extend_neighbour(first, &mut new) || is_full)
        {
            return false;
        }
        self.current.splice(first..last, above.into_iter().chain([new]).chain(below));
        replaces
    }

    /// Takes the anonymous mapping that starts at `copy` for the file's code from `original` on.
    pub fn note_copy(&mut self, copy: u64, original: u64) -> Option<()> {
        let Mapping { file, offset, end, .. } =
            self.find(original, u64::MAX)?.part(original, u64::MAX);
        let mapping = self.current.iter_mut().find(|it| it.start == copy && it.file.is_none())?;
        mapping.end = mapping.end.min(copy + (end - original));
        (mapping.file, mapping.offset) = (file, offset);
        Some(())
    }

    /// Joins anonymous code that would go in at `index` to an anonymous neighbour.
    fn extend_neighbour(&mut self, index: usize, new: &mut Mapping) -> bool {
        let reach = if self.current.len() < CROWDED { ANONYMOUS_GAP } else { u64::MAX };
        let neighbours = self.current.iter_mut().take(index + 1).skip(index.saturating_sub(1));
        for old in neighbours.filter(|it| it.file.is_none()) {
            if old.start.max(new.start) - old.end.min(new.end) <= reach {
                (old.start, old.end) = (old.start.min(new.start), old.end.max(new.end));
                return true;
            }
        }
        false
    }

    /// Adds a mapping that is older than those known, wherever none of them lies.
    pub fn fill(&mut self, older: &Mapping) {
        let first = self.current.partition_point(|it| it.start >= older.end);
        let last = self.current.partition_point(|it| it.end > older.start);
        let mut holes = Vec::new();
        let mut end = older.end;
        for known in &self.current[first..last] {
            holes.push(older.part(known.end, end));
            end = known.start;
        }
        holes.push(older.part(0, end));
        for hole in holes.into_iter().filter(|hole| hole.start < hole.end) {
            self.insert(hole);
        }
    }

    /// Forgets what was replaced before `time`, and says whether any past is left.
    pub fn forget_before(&mut self, time: u64) -> bool {
        self.replaced.retain(|(_, until)| *until >= time);
        self.replaced.shrink_to_fit();
        self.has_past()
    }

    /// Roughly, and as if no other process had its files.
    pub fn bytes(&self) -> usize {
        let paths =
            self.current.iter().filter_map(|it| Some(it.file.as_ref()?.path.as_os_str().len()));
        size_of_val(&*self.current) + size_of_val(&*self.replaced) + paths.sum::<usize>()
    }

    pub fn has_past(&self) -> bool {
        !self.replaced.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn file(number: u64) -> Option<Rc<MappedFile>> {
        let inode = Inode { major: 0, minor: 0, number, generation: 0 };
        Some(Rc::new(MappedFile {
            inode,
            path: Path::new("/f").into(),
            resolution: RefCell::default(),
        }))
    }

    fn meaning(mapping: &Mapping, address: u64) -> (u64, u64) {
        (
            mapping.file.as_ref().unwrap().inode.number,
            address - mapping.start + u64::from(mapping.offset),
        )
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn every_address_at_every_time_has_the_meaning_of_the_last_mapping_over_it(
            made in prop::collection::vec((0..24u64, 1..10u64, 0..3usize, 0..3u32), 1..12)
        ) {
            let files = [file(0), file(1), file(2)];
            let history: Vec<Mapping> = (1..).zip(made).map(|(time, (start, len, file, offset))| {
                Mapping { start, end: start + len, time, offset, file: files[file].clone() }
            }).collect();
            let mut space = AddressSpace::default();
            history.iter().for_each(|mapping| { space.insert(mapping.clone()); });
            for (address, time) in (0..36).flat_map(|address| (0..13).map(move |time| (address, time))) {
                let expected = history.iter().rfind(|it| it.contains(address) && it.time <= time);
                let found = space.find(address, time);
                prop_assert_eq!(found.map(|it| meaning(it, address)), expected.map(|it| meaning(it, address)));
            }
        }
    }

    #[test]
    fn many_anonymous_mappings_take_little_room() {
        let mut space = AddressSpace::default();
        for start in (0..60_000u64).map(|index| index << 20) {
            space.insert(Mapping { start, end: start + 4096, time: 1, offset: 0, file: None });
        }
        assert_eq!(space.mappings().count(), CROWDED);
        assert!(space.find(59_999 << 20, 1).is_some());
    }
}

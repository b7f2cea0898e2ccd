//! Turns frames into named locations, each distinct frame once.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::sync::Mutex;

use foldhash::{HashMap, HashSet};
use profiler_common::frame::{FileId, Frame, Place};

use super::debug_files::{self, DebugSources};
use super::names::{Answer, Description, Named, Names, Question};
use crate::capture::{KernelNames, KernelSymbol};
use crate::clock::SECOND;
use crate::lock;
use crate::process::{Binaries, Binary, open};
use crate::profile::{Dictionary, Line, Location, LocationKind, StringId};
use crate::worker::{Client, Failure};

/// For one question. The first about a file with a gigabyte of DWARF takes seconds.
const DEADLINE: u64 = 15 * SECOND;
const OFFSETS_PER_QUESTION: usize = 1024;
const UNNAMED: u32 = u32::MAX;

pub struct Namer {
    worker: Client<Names>,
    kernel: KernelNames,
    sources: DebugSources,
    /// The IDs of the files that the worker has been introduced to.
    build_ids: HashMap<FileId, String>,
    /// Files on which a worker has failed: once, so they go without DWARF, or twice.
    without_dwarf: HashSet<FileId>,
    unreadable: HashSet<FileId>,
    /// The rest holds indexes into the current dictionary.
    locations: HashMap<Frame, u32>,
    /// Those in modules and BPF programs, whose addresses may be reused, go by their names.
    movable: HashMap<(Location, StringId), u32>,
}

impl Namer {
    pub fn new(program: PathBuf, kernel: KernelNames, sources: DebugSources) -> Self {
        Self {
            worker: Client::new(program, DEADLINE, None),
            kernel,
            sources,
            build_ids: HashMap::default(),
            without_dwarf: HashSet::default(),
            unreadable: HashSet::default(),
            locations: HashMap::default(),
            movable: HashMap::default(),
        }
    }

    /// Forgets the dictionary that it has been filling.
    pub fn start_over(&mut self) {
        (self.locations, self.movable) = Default::default();
    }

    pub fn bytes(&self) -> usize {
        self.locations.capacity() * size_of::<(Frame, u32)>()
    }

    /// Lets go of every file that is no longer among `binaries`.
    pub fn retain(&mut self, binaries: &Binaries) {
        self.worker.forget(|file| !binaries.contains_key(&file));
        self.build_ids.retain(|file, _| binaries.contains_key(file));
        self.without_dwarf.retain(|file| binaries.contains_key(file));
        self.unreadable.retain(|file| binaries.contains_key(file));
    }

    /// The location of each frame. New ones are added to the dictionary, which is locked only for
    /// that and never while a worker runs.
    pub fn locate(
        &mut self,
        frames: &[Frame],
        binaries: &Binaries,
        dictionary: &Mutex<Dictionary>,
    ) -> Vec<u32> {
        // Anonymous code has no names, and its addresses differ from run to run.
        let key = |frame: Frame| match frame.place() {
            Place::Anonymous(_) => Frame::anonymous(0),
            _ => frame,
        };
        let mut new = HashSet::default();
        let known = frames.iter().map(|&frame| {
            self.locations.get(&key(frame)).copied().unwrap_or_else(|| {
                new.insert(key(frame));
                UNNAMED
            })
        });
        let mut located: Vec<u32> = known.collect();
        let mut new: Vec<Frame> = new.into_iter().collect();
        new.sort_unstable();

        let mut movable = Vec::new();
        for group in new.chunk_by(|a, b| a.0 >> 32 == b.0 >> 32) {
            match group[0].place() {
                Place::File(file, _) => {
                    self.name_in_file(group, binaries.get(&file).map(AsRef::as_ref), dictionary)
                }
                Place::Kernel(_) => self.name_in_kernel(group, &mut movable, dictionary),
                Place::Anonymous(_) => {
                    let location = Location { kind: LocationKind::Jit, binary: 0, offset: 0 };
                    self.locations
                        .insert(group[0], lock(dictionary).add_named(location, "[anonymous code]"));
                }
            }
        }
        for (location, &frame) in located.iter_mut().zip(frames).filter(|(it, _)| **it == UNNAMED) {
            *location = self.locations[&key(frame)];
        }
        movable.iter().for_each(|frame| _ = self.locations.remove(frame));
        located
    }

    fn name_in_kernel(
        &mut self,
        frames: &[Frame],
        movable: &mut Vec<Frame>,
        dictionary: &Mutex<Dictionary>,
    ) {
        let dictionary = &mut *lock(dictionary);
        let mut rest = frames.iter();
        let mut add = |symbol: Option<KernelSymbol>| {
            let Some(&frame) = rest.next() else { return };
            let symbol = symbol.unwrap_or(KernelSymbol {
                name: "[unknown]",
                offset: 0,
                module: Some("unknown"),
            });
            let binary =
                dictionary.add_binary(&format!("[{}]", symbol.module.unwrap_or("kernel")), "");
            let location = Location { kind: LocationKind::Kernel, binary, offset: symbol.offset };
            let index = if symbol.module.is_some() || symbol.name.starts_with("bpf_") {
                movable.push(frame);
                let key = (location, dictionary.strings.intern(symbol.name));
                *self
                    .movable
                    .entry(key)
                    .or_insert_with(|| dictionary.add_named(location, symbol.name))
            } else {
                dictionary.add_named(location, symbol.name)
            };
            self.locations.insert(frame, index);
        };
        if let Err(error) = self.kernel.resolve(bytemuck::cast_slice(frames), &mut add) {
            log::warn!("cannot name kernel frames: {error}");
            frames.iter().for_each(|_| add(None));
        }
    }

    fn name_in_file(
        &mut self,
        frames: &[Frame],
        binary: Option<&Binary>,
        dictionary: &Mutex<Dictionary>,
    ) {
        let path = binary.map_or("[unknown]".into(), |it| it.path.to_string_lossy());
        let file_name = path.rsplit('/').next().unwrap_or_default();
        for frames in frames.chunks(OFFSETS_PER_QUESTION) {
            let offsets: Vec<u32> = frames.iter().map(|frame| frame.0 as u32).collect();
            let named = binary.and_then(|it| self.ask_for_names(it, &offsets)).unwrap_or_default();
            let build_id =
                binary.and_then(|it| self.build_ids.get(&it.id)).map_or("", String::as_str);

            let dictionary = &mut *lock(dictionary);
            let binary = dictionary.add_binary(&path, build_id);
            let mut intern = |text: &str| match text.starts_with("+0x") {
                true => dictionary.strings.intern(&format!("{file_name}{text}")),
                false => dictionary.strings.intern(text),
            };
            let strings: Vec<StringId> = named.strings.iter().map(|text| intern(text)).collect();
            let string = |index: u32| strings.get(index as usize).copied().unwrap_or_default();
            let mut lines = &named.lines[..];
            for (index, (&frame, offset)) in frames.iter().zip(offsets).enumerate() {
                let location = Location { kind: LocationKind::Native, binary, offset };
                let count = named.counts.get(index).copied().unwrap_or(0);
                let added = match lines.split_off(..usize::from(count)).filter(|it| !it.is_empty())
                {
                    Some(own) => {
                        let line = |&[function, file, line]: &[u32; 3]| Line {
                            function: string(function),
                            file: string(file),
                            line,
                        };
                        dictionary.add_location(location, own.iter().map(line))
                    }
                    None => dictionary.add_named(location, &format!("{file_name}+{offset:#x}")),
                };
                self.locations.insert(frame, added);
            }
        }
    }

    fn ask_for_names(&mut self, binary: &Binary, offsets: &[u32]) -> Option<Named> {
        while binary.content.is_some() && !self.unreadable.contains(&binary.id) {
            let introduced =
                if self.worker.has_file(binary.id) { Ok(()) } else { self.introduce(binary) };
            match introduced
                .and_then(|()| self.worker.call(binary, Question::Name(offsets.to_vec()), &[]))
            {
                Ok(Some(Answer::Named(named))) => return Some(named),
                Ok(_) => return None,
                // The worker may have run out of memory on DWARF, where symbols alone would do.
                Err(Failure(file))
                    if self.build_ids.contains_key(&file) && self.without_dwarf.insert(file) => {}
                Err(Failure(file)) => {
                    log::warn!("gave up reading the symbols of {:?}", binary.path);
                    self.unreadable.insert(file);
                }
            }
        }
        None
    }

    /// Hands the worker a file, and whatever debug information there is for it.
    fn introduce(&mut self, binary: &Binary) -> Result<(), Failure> {
        let mut tell = |question, attached: &[BorrowedFd]| {
            Ok(match self.worker.call(binary, question, attached)? {
                Some(Answer::Description(description)) => description,
                _ => Description::default(),
            })
        };
        let mut description = tell(Question::Describe, &[])?;
        self.build_ids.insert(binary.id, description.id.clone());
        let local = if description.has_debug_info {
            Vec::new()
        } else {
            debug_files::local(binary, &description)
        };
        for file in local {
            if !description.has_debug_info {
                description = tell(Question::UseDebugFile, &[file.as_fd()])?;
            }
        }
        if !description.has_debug_info
            && let Some(file) = self.sources.download(&description)
        {
            description = tell(Question::UseDebugFile, &[file.as_fd()])?;
        }
        if self.without_dwarf.contains(&binary.id) {
            return tell(Question::SkipDwarf, &[]).map(drop);
        }
        if description.has_debug_info
            && let Some(package) = debug_files::package(binary)
        {
            tell(Question::UsePackage, &[package.as_fd()])?;
        }
        if description.is_compressed
            && let Ok(scratch) = open::scratch_file()
        {
            tell(Question::Inflate, &[scratch.as_fd()])?;
        }
        Ok(())
    }
}

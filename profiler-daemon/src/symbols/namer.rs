//! Turns frames into named locations, each distinct frame once.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;

use foldhash::{HashMap, HashSet};
use profiler_common::frame::{FileId, Frame, Place};
use profiler_common::managed::Word;

use super::debug_files::{self, DebugSources};
use super::names::{Answer, Description, Named, Names, Question};
use crate::capture::{KernelNames, KernelSymbol};
use crate::clock::SECOND;
use crate::memory_limit;
use crate::process::{Binaries, Binary, open};
use crate::profile::{DictionaryBuilder, Line, Location, LocationKind, Memo, StringId};
use crate::worker::{Client, Failure};

/// For one question. The first about a file with a gigabyte of DWARF takes seconds.
pub(super) const DEADLINE: u64 = 15 * SECOND;
const OFFSETS_PER_QUESTION: usize = 1024;
const UNNAMED: u32 = u32::MAX;
/// In place of the location of a frame that is only the way into the profiler.
pub const HIDDEN: u32 = u32::MAX - 1;
/// How their names start. The kernel leaves the scheduler's out of `/proc/PID/stack` too.
const TRACING: [&str; 11] = [
    "bpf_prog_",
    "bpf_trace_run",
    "__bpf_trace_",
    "__traceiter_",
    "__trace_set_",
    "trace_call_bpf",
    "kprobe_",
    "ftrace_",
    "finish_task_switch",
    "__schedule",
    "schedule",
];

pub struct Namer {
    worker: Client<Names>,
    kernel: KernelNames,
    sources: DebugSources,
    pub hides_tracing: bool,
    /// Whether to do without DWARF that would first have to be inflated, as distributions' is.
    pub is_hurried: bool,
    skips_lines: bool,
    /// How many more bytes of names and lines the current window may bring in full.
    room: usize,
    /// The IDs of the files that the worker has been introduced to.
    build_ids: HashMap<FileId, String>,
    /// Files that have brought a worker down: once, so they go without DWARF, or twice.
    without_dwarf: HashSet<FileId>,
    unreadable: HashSet<FileId>,
    /// By frame, indexes into the current dictionary.
    locations: Memo,
}

impl Namer {
    pub fn new(program: PathBuf, kernel: KernelNames, sources: DebugSources) -> Self {
        Self {
            worker: Client::new(program, DEADLINE, None),
            kernel,
            sources,
            hides_tracing: false,
            is_hurried: false,
            skips_lines: false,
            room: 0,
            build_ids: HashMap::default(),
            without_dwarf: HashSet::default(),
            unreadable: HashSet::default(),
            locations: Memo::default(),
        }
    }

    /// Forgets its locations if they are more than this. Zero starts over, for a new dictionary.
    pub fn remember_at_most(&mut self, locations: usize) {
        self.locations.keep_within(locations);
    }

    /// Starts over, with a new worker and no locations.
    pub fn evict(&mut self, skips_lines: bool) {
        self.worker.evict();
        (self.locations, self.skips_lines) = (Memo::default(), skips_lines);
    }

    pub fn worker_time(&self) -> u64 {
        self.worker.cpu_time()
    }

    /// How many files have DWARF that a worker could not get through.
    pub fn files_without_lines(&self) -> usize {
        self.without_dwarf.len()
    }

    /// Lets go of every file that is no longer among `binaries`.
    pub fn retain(&mut self, binaries: &Binaries) {
        self.worker.forget(|file| !binaries.contains_key(&file));
        self.build_ids.retain(|file, _| binaries.contains_key(file));
        self.without_dwarf.retain(|file| binaries.contains_key(file));
        self.unreadable.retain(|file| binaries.contains_key(file));
    }

    /// The location of each frame. New ones are added to the dictionary. `named` are those of the
    /// frames of runtimes.
    pub fn locate(
        &mut self,
        frames: &[Frame],
        named: &[u32],
        binaries: &Binaries,
        dictionary: &mut DictionaryBuilder,
    ) -> Vec<u32> {
        // Anonymous code has no names, and its addresses differ from run to run.
        let key = |frame: Frame| match frame.place() {
            Place::Anonymous(_) => Frame::anonymous(0),
            _ => frame,
        };
        let mut new = HashSet::default();
        let known = frames.iter().map(|&frame| {
            if let Word::Named(number) = Word::of(frame) {
                return named[number as usize];
            }
            self.locations.get(key(frame).0).unwrap_or_else(|| {
                new.insert(key(frame));
                UNNAMED
            })
        });
        let mut located: Vec<u32> = known.collect();
        let mut new: Vec<Frame> = new.into_iter().collect();
        new.sort_unstable();

        let mut movable = Vec::new();
        self.room = memory_limit::share(8);
        for group in new.chunk_by(|a, b| a.0 >> 32 == b.0 >> 32) {
            match group[0].place() {
                Place::File(file, _) => {
                    self.name_in_file(group, binaries.get(&file).map(AsRef::as_ref), dictionary)
                }
                Place::Kernel(_) => self.name_in_kernel(group, &mut movable, dictionary),
                Place::Anonymous(_) | Place::Runtime => {
                    let add =
                        || dictionary.named(Location::bare(LocationKind::Jit), "[anonymous code]");
                    self.locations.get_or_insert_with(group[0].0, add);
                }
            }
        }
        for (location, &frame) in located.iter_mut().zip(frames).filter(|(it, _)| **it == UNNAMED) {
            *location = self.locations.get(key(frame).0).expect("each new frame has been named");
        }
        movable.iter().for_each(|frame| self.locations.remove(frame.0));
        located
    }

    fn name_in_kernel(
        &mut self,
        frames: &[Frame],
        movable: &mut Vec<Frame>,
        dictionary: &mut DictionaryBuilder,
    ) {
        let mut rest = frames.iter();
        let mut add = |symbol: Option<KernelSymbol>| {
            let Some(&frame) = rest.next() else { return };
            let symbol = symbol.unwrap_or(KernelSymbol {
                name: "[unknown]",
                offset: 0,
                module: Some("unknown"),
            });
            let binary = dictionary.binary(&format!("[{}]", symbol.module.unwrap_or("kernel")), "");
            let location = Location { kind: LocationKind::Kernel, binary, offset: symbol.offset };
            let line = [Line { function: dictionary.symbol(symbol.name), ..Line::default() }];
            // Addresses in modules and BPF programs may be reused, so those go by their names.
            let index =
                if self.hides_tracing && TRACING.iter().any(|it| symbol.name.starts_with(it)) {
                    HIDDEN
                } else if symbol.module.is_some() || symbol.name.starts_with("bpf_") {
                    movable.push(frame);
                    dictionary.location(location, &line)
                } else {
                    dictionary.add_location(location, &line)
                };
            self.locations.get_or_insert_with(frame.0, || index);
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
        dictionary: &mut DictionaryBuilder,
    ) {
        let path = binary.map_or("[unknown]".into(), |it| it.path.to_string_lossy());
        let file_name = path.rsplit('/').next().unwrap_or_default();
        for frames in frames.chunks(OFFSETS_PER_QUESTION) {
            let offsets: Vec<u32> = frames.iter().map(|frame| frame.0 as u32).collect();
            let named = binary.and_then(|it| self.ask_for_names(it, &offsets)).unwrap_or_default();
            let build_id =
                binary.and_then(|it| self.build_ids.get(&it.id)).map_or("", String::as_str);

            // As .NET's other tiers have it, the assembly stands for the source file.
            let (kind, binary, assembly) = if named.is_ready_to_run {
                let assembly = dictionary.string(file_name.trim_end_matches(".dll"));
                (LocationKind::Jit, dictionary.binary("[.NET ReadyToRun]", ""), Some(assembly))
            } else {
                (LocationKind::Native, dictionary.binary(&path, build_id), None)
            };
            let mut strings: Vec<Option<StringId>> = vec![None; named.strings.len()];
            let (mut rest, mut lines) = (&named.lines[..], Vec::new());
            for (index, (&frame, offset)) in frames.iter().zip(offsets).enumerate() {
                let mut string = |index: u32, is_function: bool| {
                    let Some(text) = named.strings.get(index as usize) else { return StringId(0) };
                    *strings[index as usize].get_or_insert_with(|| match is_function {
                        true if text.starts_with("+0x") => {
                            dictionary.string(&format!("{file_name}{text}"))
                        }
                        true => dictionary.symbol(text),
                        false => dictionary.string(text),
                    })
                };
                let count = named.counts.get(index).copied().unwrap_or(0);
                let own = rest.split_off(..usize::from(count)).unwrap_or_default();
                lines.clear();
                lines.extend(own.iter().map(|&[function, file, line]| Line {
                    function: string(function, true),
                    file: assembly.unwrap_or_else(|| string(file, false)),
                    line,
                }));
                if lines.is_empty() {
                    let function = dictionary.string(&format!("{file_name}+{offset:#x}"));
                    lines.push(Line { function, ..Line::default() });
                }
                let location = Location { kind, binary, offset };
                self.locations
                    .get_or_insert_with(frame.0, || dictionary.add_location(location, &lines));
            }
        }
    }

    fn ask_for_names(&mut self, binary: &Binary, offsets: &[u32]) -> Option<Named> {
        while binary.content.is_some() && !self.unreadable.contains(&binary.id) {
            let introduced =
                if self.worker.has_file(binary.id) { Ok(()) } else { self.introduce(binary) };
            match introduced.and_then(|()| {
                self.worker.call(binary, Question::Name(offsets.to_vec(), self.room), &[])
            }) {
                Ok(Some(Answer::Named(named))) => {
                    let bytes = named.strings.iter().map(String::len).sum::<usize>();
                    self.room = self.room.saturating_sub(bytes + size_of_val(&*named.lines));
                    return Some(named);
                }
                Ok(_) => return None,
                Err(Failure { is_to_blame: false, .. }) => {}
                // The worker may have run out of memory on DWARF, where symbols alone would do.
                Err(Failure { file, .. })
                    if self.build_ids.contains_key(&file) && self.without_dwarf.insert(file) => {}
                Err(Failure { file, .. }) => {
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
        if description.is_bomb {
            self.without_dwarf.insert(binary.id);
        }
        if self.skips_lines
            || self.without_dwarf.contains(&binary.id)
            || self.is_hurried && description.inflated_bytes.is_some()
        {
            return tell(Question::SkipDwarf, &[]).map(drop);
        }
        if description.has_debug_info
            && let Some(package) = debug_files::package(binary)
        {
            tell(Question::UsePackage, &[package.as_fd()])?;
        }
        if let Some(scratch) = description.inflated_bytes.and_then(open::scratch_file) {
            tell(Question::Inflate, &[scratch.as_fd()])?;
        }
        Ok(())
    }
}

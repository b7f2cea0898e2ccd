//! Names the frames of one file. This runs in a worker.

use std::ffi::CStr;
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};

use blazesym::symbolize::{CodeInfo, ResolvedSym};
use profiler_common::frame::FileOffset;
use serde::{Deserialize, Serialize};

use super::dwarf::Dwarf;
use super::inflate;
use super::sites::{self, Sites, Sought};
use super::symtab::SymbolTable;
use crate::profile::Strings;
use crate::unwind::tables::cfi::Cfi;
use crate::unwind::tables::go::GoTable;
use crate::worker::assembly::Assembly;
use crate::worker::elf::{Elf, ElfAddress, MAX_NAME_BYTES};
use crate::worker::{self, Service};

/// Names are cut to this once an answer has used up its room.
const SHORT_NAME_BYTES: usize = 128;
const MAX_UNDESCRIBED_FUNCTION: u64 = 64;
/// A file with no build ID is hashed by its size and this much of each end.
const HASHED_BYTES: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
pub enum Question {
    Describe,
    /// Take the attached file for debug information, if it belongs to this build.
    UseDebugFile,
    /// Take the attached file for the `.dwp` package of split DWARF.
    UsePackage,
    /// Inflate the DWARF into the attached scratch file.
    Inflate,
    /// Go by symbols alone.
    SkipDwarf,
    /// Ascending file offsets, and the bytes after which names are cut short and inlined calls
    /// left out. A small file can give each of its bytes a giant name.
    Name(Vec<u32>, usize),
    Find(Sought),
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Description(Description),
    Named(Named),
    Sites(Sites),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Description {
    /// In hexadecimal: the build ID, or else a hash of the content.
    pub id: String,
    pub has_build_id: bool,
    pub debug_link: Option<Vec<u8>>,
    /// In the file itself, or in a debug file that has been taken.
    pub has_debug_info: bool,
    /// If its DWARF is compressed.
    pub inflated_bytes: Option<u64>,
    /// Whether that is more than any real DWARF inflates to.
    pub is_bomb: bool,
}

/// For each offset, a count of lines in `counts`, and that many `lines`.
#[derive(Default, Serialize, Deserialize)]
pub struct Named {
    pub is_ready_to_run: bool,
    pub strings: Vec<String>,
    pub counts: Vec<u16>,
    /// Function, source file and line, innermost first. The first two are indexes of strings.
    /// A function's name that starts with `+0x` follows that of the file.
    pub lines: Vec<[u32; 3]>,
}

pub struct Names {
    elf: Elf,
    cfi: Cfi,
    go: Option<GoTable>,
    assembly: Option<Assembly>,
    /// Where DWARF is read from: the file itself, a debug file, or an inflated copy.
    dwarf_file: OwnedFd,
    debug: Option<Elf>,
    package: Option<OwnedFd>,
    /// Built at the first name, when the debug file is settled.
    tables: Option<(SymbolTable, Option<Dwarf>)>,
}

impl Service for Names {
    const NAME: &'static str = "names";
    type Question = Question;
    type Answer = Answer;

    fn open(file: &OwnedFd) -> Option<Self> {
        let elf = Elf::open(file)?;
        // The sandbox allows `dup`, and not the `fcntl` of `try_clone`.
        let dwarf_file = rustix::io::dup(file).ok()?;
        let (cfi, go, assembly) =
            (Cfi::new(&elf), GoTable::find(&elf), Assembly::parse(elf.data()));
        Some(Self { elf, cfi, go, assembly, dwarf_file, debug: None, package: None, tables: None })
    }

    fn shrink(&mut self, now: u64) -> bool {
        self.tables.as_mut().and_then(|it| it.1.as_mut()).is_some_and(|it| it.shrink(now))
    }

    fn answer(&mut self, question: Question, mut attached: Vec<OwnedFd>) -> Answer {
        match (question, attached.pop()) {
            (Question::Name(offsets, room), _) => {
                return Answer::Named(self.name_all(&offsets, room));
            }
            (Question::Find(sought), _) => {
                return Answer::Sites(sites::find(&self.elf, self.symbol_file(), &sought));
            }
            (Question::UseDebugFile, Some(file)) => {
                if let Some(debug) = Elf::open(&file).filter(|debug| self.is_own(debug)) {
                    (self.debug, self.dwarf_file) = (Some(debug), file);
                }
            }
            (Question::SkipDwarf, _) => {
                self.tables = Some((SymbolTable::new(self.symbol_file()), None))
            }
            (Question::UsePackage, package) => self.package = package,
            (Question::Inflate, Some(scratch)) => {
                let scratch = File::from(scratch);
                if inflate::write(self.richest(), &scratch).is_ok() {
                    self.dwarf_file = scratch.into();
                }
            }
            _ => {}
        }
        Answer::Description(self.describe())
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Names {
    fn richest(&self) -> &Elf {
        self.debug.as_ref().unwrap_or(&self.elf)
    }

    /// The name of the debug file, and its checksum.
    fn debug_link(&self) -> Option<(Vec<u8>, u32)> {
        let link = self.elf.content(self.elf.section(".gnu_debuglink")?)?;
        let name = CStr::from_bytes_until_nul(&link).ok()?.to_bytes();
        Some((name.to_vec(), u32::from_le_bytes(*link.last_chunk()?)))
    }

    fn is_own(&self, debug: &Elf) -> bool {
        if let Some(id) = self.elf.build_id() {
            return debug.build_id() == Some(id);
        }
        let mut checksum = flate2::Crc::new();
        checksum.update(debug.data());
        self.debug_link().is_some_and(|(_, expected)| expected == checksum.sum())
    }

    fn describe(&self) -> Description {
        let hash = || {
            let (data, mut hasher) = (self.elf.data(), xxhash_rust::xxh3::Xxh3::new());
            let end = data.len().min(HASHED_BYTES);
            [&data.len().to_le_bytes(), &data[..end], &data[data.len() - end..]]
                .iter()
                .for_each(|it| hasher.update(it));
            hex(&hasher.digest128().to_be_bytes())
        };
        // Go's own table says all that its DWARF would.
        let inflated_bytes = inflate::inflated_bytes(self.richest()).filter(|_| self.go.is_none());
        Description {
            id: self.elf.build_id().map_or_else(hash, hex),
            has_build_id: self.elf.build_id().is_some(),
            debug_link: self.debug_link().map(|(name, _)| name),
            has_debug_info: self.debug.is_some() || self.elf.section(".debug_info").is_some(),
            inflated_bytes,
            is_bomb: inflated_bytes.is_some_and(|it| inflate::is_bomb(self.richest(), it)),
        }
    }

    fn name_all(&mut self, offsets: &[u32], room: usize) -> Named {
        let (symbols, mut dwarf) = self.tables.take().unwrap_or_else(|| {
            let has = |name| self.richest().section(name).is_some();
            let is_useful = self.go.is_none() && (has(".debug_info") || has(".gnu_debugdata"));
            let path =
                worker::path_of(self.dwarf_file.as_fd(), self.package.as_ref().map(AsFd::as_fd));
            (SymbolTable::new(self.symbol_file()), is_useful.then(|| Dwarf::new(path)))
        });
        dwarf.iter_mut().for_each(Dwarf::begin);
        let mut out = Output::default();
        for &offset in offsets {
            let before = out.named.lines.len();
            out.is_full = out.strings.bytes() + size_of_val(&*out.named.lines) > room;
            match self.elf.address_of(FileOffset(offset)) {
                Some(address) => self.name(address, (&symbols, dwarf.as_mut()), &mut out),
                None => {
                    let method =
                        self.assembly.as_ref().and_then(|it| it.method_at(self.elf.data(), offset));
                    let (start, name) = method.unwrap_or((offset, None));
                    out.push(name.unwrap_or_else(|| format!("+{start:#x}")).as_bytes(), b"", 0);
                }
            }
            // The outermost are kept.
            let kept = if out.is_full { 1 } else { u16::MAX.into() };
            out.named.lines.drain(before..out.named.lines.len().saturating_sub(kept).max(before));
            out.named.counts.push((out.named.lines.len() - before) as u16);
        }
        dwarf.iter_mut().for_each(Dwarf::measure);
        self.tables = Some((symbols, dwarf));
        let strings = out.strings.iter().map(str::to_owned).collect();
        Named { is_ready_to_run: self.assembly.is_some(), strings, ..out.named }
    }

    fn symbol_file(&self) -> &Elf {
        self.debug.as_ref().filter(|it| it.section(".symtab").is_some()).unwrap_or(&self.elf)
    }

    fn name(
        &self,
        address: ElfAddress,
        (symbols, dwarf): (&SymbolTable, Option<&mut Dwarf>),
        out: &mut Output,
    ) {
        if let Some(lines) = self.go.as_ref().and_then(|go| go.lines(&self.elf, address.0)) {
            return lines.iter().for_each(|it| out.push(it.function, it.file, it.line));
        }
        // Where the function starts at the earliest, by the unwind tables.
        let earliest = || match self.cfi.function_at(&self.elf, address) {
            Some(function) => function.start,
            None => self.cfi.gap_start(&self.elf, address).max(self.elf.section_start(address)),
        };
        // A label with no size must not lend its name to the functions that follow it.
        let symbol = symbols
            .find(self.symbol_file(), address)
            .filter(|it| it.size != 0 || it.address >= earliest());
        let described = dwarf.and_then(|it| it.describe(address.0));
        let described = described.filter(|it| it.size.is_some() || symbol.is_some());
        let name = symbol.map(|it| it.name).or(described.as_ref().map(|it| it.name.as_bytes()));
        let unnamed;
        let name = match name
            .filter(|it| !it.is_empty())
            .or_else(|| self.jumper_to(earliest(), symbols))
        {
            Some(name) => name,
            None => {
                // A long stretch with no unwind entries holds many functions, which must not merge.
                let is_bounded = address.0.wrapping_sub(earliest()) < MAX_UNDESCRIBED_FUNCTION
                    || self.cfi.function_at(&self.elf, address).is_some();
                unnamed = format!("+{:#x}", if is_bounded { earliest() } else { address.0 });
                unnamed.as_bytes()
            }
        };
        match described {
            Some(described) => out.push_described(name, &described),
            None => out.push(name, b"", 0),
        }
    }

    /// The vDSO exports functions that only jump to their unnamed bodies.
    fn jumper_to(&self, body: u64, symbols: &SymbolTable) -> Option<&[u8]> {
        let mut exported =
            symbols.all(&self.elf).take(if self.elf.data().len() <= 64 << 10 { 64 } else { 0 });
        let jumper = exported.find(|symbol| {
            let code = self
                .elf
                .bytes_from(symbol.address)
                .get(..symbol.size.min(10) as usize)
                .unwrap_or_default();
            let target = |(_, jump): (&[u8], &[u8; 5])| {
                let [0xe9, distance @ ..] = *jump else { return None };
                Some(
                    (symbol.address + symbol.size)
                        .wrapping_add_signed(i32::from_le_bytes(distance).into()),
                )
            };
            symbol.name.starts_with(b"__vdso_")
                && code.split_last_chunk().and_then(target) == Some(body)
        })?;
        symbols.find(&self.elf, ElfAddress(jumper.address)).map(|it| it.name)
    }
}

#[derive(Default)]
struct Output {
    named: Named,
    strings: Strings,
    is_full: bool,
}

impl Output {
    fn push(&mut self, function: &[u8], file: &[u8], line: u32) {
        let longest = if self.is_full { SHORT_NAME_BYTES } else { MAX_NAME_BYTES };
        let mut intern = |text: &[u8]| {
            self.strings.intern(&String::from_utf8_lossy(&text[..text.len().min(longest)])).0
        };
        self.named.lines.push([intern(function), intern(file), line]);
    }

    /// blazesym lists inlined calls from the outside in, each with its own place in the source.
    fn push_described(&mut self, name: &[u8], symbol: &ResolvedSym) {
        let inlined = symbol.inlined.iter().rev().filter(|it| !it.name.is_empty());
        let inlined = inlined.map(|it| (it.name.as_bytes(), it.code_info.as_ref()));
        for (function, place) in inlined.chain([(name, symbol.code_info.as_deref())]) {
            let file = place.map(CodeInfo::to_path).unwrap_or_default();
            self.push(
                function,
                file.as_os_str().as_encoded_bytes(),
                place.and_then(|it| it.line).unwrap_or(0),
            );
        }
    }
}

//! Records a stopped thread's registers and stack, and replays them through the unwinder. It needs
//! no privileges, as the thread is one's own child.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

use bytemuck::Zeroable;
use profiler_common::arch::{self, Registers};
use profiler_common::cache::{Range, block_key};
use profiler_common::frame::{FileId, FileOffset, Frame, Place};
use profiler_common::record::{Ending, Miss, PIECE_BYTES, Piece};
use profiler_common::rule::Rule;
use profiler_common::step::Cursor;
use profiler_daemon::capture::{Chunks, address_mask};
use profiler_daemon::process::{self, procfs, vdso};
use profiler_daemon::unwind::tables::Tables;
use profiler_daemon::unwind::{FullRule, Lookup, Progress, Source, StackCopy, UnwindCache, Walk};
use profiler_daemon::worker::Service;

const MAX_STACK: u64 = 8 << 20;

pub struct Snapshot {
    miss: Miss,
    pieces: Vec<Piece>,
    /// With the file's offset at the start, and its path, which is empty for anonymous code.
    mappings: Vec<(std::ops::Range<u64>, u64, String)>,
}

fn registers(task: u32) -> Option<Registers> {
    // The kernel's user_regs_struct starts as its pt_regs does.
    let mut words = [0u64; 64];
    let mut buffer =
        libc::iovec { iov_base: words.as_mut_ptr().cast(), iov_len: size_of_val(&words) };
    // SAFETY: the only pointer is to `buffer`, which describes `words`.
    let read = unsafe {
        if libc::ptrace(libc::PTRACE_SEIZE, task, 0usize, 0usize) != 0 {
            return None;
        }
        libc::ptrace(libc::PTRACE_INTERRUPT, task, 0usize, 0usize);
        libc::waitpid(task as i32, std::ptr::null_mut(), libc::__WALL);
        let read =
            libc::ptrace(libc::PTRACE_GETREGSET, task, libc::NT_PRSTATUS as usize, &raw mut buffer);
        libc::ptrace(libc::PTRACE_DETACH, task, 0usize, 0usize);
        read
    };
    (read == 0).then(|| Registers(*words.first_chunk().unwrap()))
}

impl Snapshot {
    /// The thread's process must have been stopped with `SIGSTOP`.
    pub fn take(task: u32) -> Option<Self> {
        let (registers, process_stack) = (registers(task)?, procfs::stat_field(task, 28)?);
        let memory = File::open(format!("/proc/{task}/mem")).ok()?;
        let maps = process::Snapshot::read(task, process_stack)?;
        let sp = registers.0[arch::SP];
        let start = (sp - arch::RED_ZONE) / PIECE_BYTES * PIECE_BYTES;
        let end = start + MAX_STACK;
        let pieces = (start..end).step_by(PIECE_BYTES as usize).filter_map(|address| {
            let mut piece = Piece { address, len: PIECE_BYTES, ..Piece::zeroed() };
            memory.read_exact_at(&mut piece.bytes, address).ok().map(|()| piece)
        });
        let mappings = maps.mappings().filter(|it| it.1).map(|(it, _)| {
            let is_file = it.inode.number != 0 || it.path == b"[vdso]";
            (
                it.start..it.start + it.len,
                it.offset,
                if is_file { String::from_utf8_lossy(it.path).into() } else { String::new() },
            )
        });
        let cursor = Cursor::new(&registers, process_stack, address_mask());
        let miss = Miss { copy_start: start, copy_end: end, cursor, registers, ..Miss::zeroed() };
        Some(Self { miss, pieces: pieces.collect(), mappings: mappings.collect() })
    }

    /// An address as a file and an offset.
    pub fn describe(&self, address: u64) -> String {
        let Some((addresses, offset, path)) =
            self.mappings.iter().find(|it| it.0.contains(&address))
        else {
            return format!("unmapped:{address:#x}");
        };
        format!(
            "{}+{:#x}",
            path.rsplit('/').next().unwrap_or_default(),
            address - addresses.start + offset
        )
    }
}

/// Keeps the rules of the files that it has met.
pub struct Replayer {
    cache: UnwindCache,
    ids: HashMap<String, FileId>,
    tables: Vec<Tables>,
    mappings: Vec<(std::ops::Range<u64>, u64, String)>,
    full_rule: Option<FullRule>,
    /// Those that the last walk went through.
    ranges: Vec<Range>,
}

impl Default for Replayer {
    fn default() -> Self {
        let cache = UnwindCache::new(Chunks::private(8).unwrap());
        Self {
            cache,
            ids: HashMap::new(),
            tables: vec![],
            mappings: vec![],
            full_rule: None,
            ranges: vec![],
        }
    }
}

impl Replayer {
    /// The run-time address of each frame, leaf first. A caller's is inside its call.
    pub fn walk(&mut self, snapshot: &Snapshot) -> (Vec<u64>, Ending) {
        (self.mappings, self.ranges) = (snapshot.mappings.clone(), Vec::new());
        let mut walk = Walk { miss: snapshot.miss, frames: Vec::new(), kernel_frames: 0 };
        let pieces: Vec<&Piece> = snapshot.pieces.iter().collect();
        let Progress::Done(ending) =
            walk.advance(self, &mut StackCopy::new(&snapshot.miss, &pieces))
        else {
            panic!("nothing is ever pending here");
        };
        let address = |frame: &Frame| {
            let mut addresses =
                self.ranges.iter().map(|range| (range, frame.0.wrapping_sub(range.bias)));
            addresses
                .find(|(range, address)| address.wrapping_sub(range.start) <= range.len)
                .unwrap()
                .1
        };
        (walk.frames.iter().map(address).collect(), ending)
    }

    fn tables_of(&self, frame: Frame) -> (&Tables, u32) {
        let Place::File(file, offset) = frame.place() else { panic!("{frame:?} is in no file") };
        (&self.tables[file.0 as usize - 1], offset.0)
    }
}

fn open(path: &str) -> File {
    if path != "[vdso]" {
        return File::open(path).unwrap();
    }
    let copy = tempfile::tempfile().unwrap();
    copy.write_all_at(vdso().unwrap(), 0).unwrap();
    copy
}

impl Source for Replayer {
    fn range(&mut self, address: u64, _: bool) -> Lookup<Range> {
        let Some((addresses, offset, path)) =
            self.mappings.iter().find(|it| it.0.contains(&address))
        else {
            return Lookup::Fails(Ending::UNKNOWN_CODE);
        };
        let first = if path.is_empty() {
            Frame::anonymous(addresses.start)
        } else {
            let id = self.ids.entry(path.clone()).or_insert_with(|| {
                self.tables.push(Tables::open(&open(path).into()).unwrap());
                FileId(self.tables.len() as u32)
            });
            Frame::in_file(*id, FileOffset(*offset as u32))
        };
        let (start, len) = (addresses.start, addresses.end - addresses.start);
        self.ranges.push(Range { start, len, bias: first.0.wrapping_sub(start) });
        Lookup::Found(self.ranges[self.ranges.len() - 1])
    }

    fn rule(&mut self, frame: Frame) -> Lookup<Rule> {
        if self.cache.rule(frame).is_none() {
            let (tables, first) = self.tables_of(Frame(block_key(frame)));
            let block = tables.block(first);
            self.cache.publish(block_key(frame), block.rows.into(), &block.words);
        }
        Lookup::Found(self.cache.rule(frame).unwrap())
    }

    fn full_rule(&mut self, frame: Frame) -> Lookup<&FullRule> {
        let (tables, offset) = self.tables_of(frame);
        self.full_rule = tables.full_rule(offset);
        self.full_rule.as_ref().map_or(Lookup::Fails(Ending::UNSUPPORTED_RULE), Lookup::Found)
    }
}

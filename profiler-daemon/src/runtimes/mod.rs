//! Frames of interpreted and generated code. Each runtime is a [`Runtime`], and a line in
//! [`KINDS`].

mod attached;
mod dotnet;
#[cfg(test)]
mod fuzzing;
mod hotspot;
mod job;
mod memory;
mod names;
mod published;
mod python;
mod registry;
mod splice;
mod v8;

use std::ops::Range;
use std::path::PathBuf;

use profiler_common::cache;
use profiler_common::frame::{FileId, FileOffset, Frame};
use profiler_common::managed::{Note, Walker};
use profiler_common::record::Ending;
use profiler_common::step::Cursor;

pub use self::attached::{Attached, Report};
use self::job::LateTarget;
pub use self::job::Segment;
pub use self::memory::Memory;
use self::names::{Line, Name, Sighting};
pub use self::names::{Named, Names};
pub use self::registry::Runtimes;
use crate::process::Requester;
use crate::unwind::tables::{Block, Exports, Sought};

const KINDS: [&Kind; 4] = [&hotspot::KIND, &v8::KIND, &dotnet::KIND, &python::KIND];

/// How a runtime is recognised.
struct Kind {
    /// Of its language, as users read it.
    name: &'static str,
    /// How the name of its library starts. A process's executable is always looked at.
    library: &'static str,
    /// One that only it exports.
    symbol: &'static str,
    /// How the names start of the other exports that it needs.
    exports: &'static [&'static str],
    /// Whether its frames are on the native stack. If not, the kernel alone reads them, and one
    /// walker serves every process of an executable.
    generates_code: bool,
    open: fn(&Library) -> Opened,
}

/// A runtime's file, as one process has mapped it.
pub struct Library<'a> {
    pub exports: &'a Exports,
    pub file: FileId,
    /// The address of position zero.
    pub base: u64,
}

struct Opened {
    /// Empty if only the process can tell.
    version: String,
    /// The native frames that stand for frames of the runtime.
    own_code: Vec<Range<Frame>>,
    /// Or why it is not supported.
    runtime: Result<Box<dyn Runtime>, String>,
}

/// Words as the kernel would give them, and the names of their notes.
type SleeperFrames = (Vec<Frame>, Vec<(Note, Name)>);

/// One process's runtime. Its methods run on a thread of their own, where they may block.
trait Runtime: Send {
    /// Learns from the process what a walk must know.
    fn attach(&mut self, process: &Subject, memory: &mut Memory) -> Result<Walker, Refusal>;

    /// Moves to the caller of a frame that the walker owns, for a walk that the kernel gave up.
    fn step(
        &mut self,
        _frame: Frame,
        _cursor: &mut Cursor,
        _target: &mut LateTarget,
        _note: &mut Note,
    ) -> Result<(), Ending> {
        Err(Ending::NO_UNWIND_INFO)
    }

    fn name(&mut self, _sighting: &Sighting, _memory: &mut Memory) -> Option<Name> {
        None
    }

    /// Where the process has copied code of the runtime's file to, and from where.
    fn find_copy(&self, _mappings: &[cache::Range], _memory: &mut Memory) -> Option<(u64, u64)> {
        None
    }

    /// For one whose frames are not on the native stack: those of a thread that is off its CPU, as
    /// the kernel would give them, with their names.
    fn walk_sleeper(
        &mut self,
        _: &Walker,
        _thread_pointer: u64,
        _: &mut Memory,
    ) -> Option<SleeperFrames> {
        None
    }

    /// Comes before each batch of steps and names.
    fn refresh(&mut self) {}

    /// Comes after each batch.
    fn take_news(&mut self) -> News {
        News::default()
    }
}

/// Why there is no walker.
enum Refusal {
    /// It may be starting. If that goes on, this is what users are told.
    NotYet(&'static str),
    /// What users are told. It is tried again later, and less and less often.
    Problem(String),
}

impl Refusal {
    const NOT_FOUND: Self = Self::NotYet("its state is not where it should be");
}

#[derive(Default)]
struct News {
    version: Option<String>,
    walker: Option<Walker>,
    copy: Option<(u64, u64)>,
    /// For the kernel's cache, each with its key.
    rules: Vec<(Frame, Block)>,
}

/// A process, as its latest sample found it.
#[derive(Clone)]
struct Subject {
    ids: Requester,
    uid: u32,
    thread_pointer: u64,
    /// On the monotonic clock. Zero if it is older than the daemon.
    born: u64,
    /// The file that it has mapped for a profiler to see.
    jitdump: Option<PathBuf>,
}

impl Library<'_> {
    fn frames(&self, positions: &Range<u64>) -> Range<Frame> {
        let frame = |position: u64| Frame::in_file(self.file, FileOffset(position as u32));
        frame(positions.start)..frame(positions.end)
    }
}

/// What the worker looks for in a file.
pub fn sought() -> Vec<Sought> {
    let starts = |kind: &Kind| kind.exports.iter().map(|&it| it.to_owned()).collect();
    KINDS.iter().map(|kind| (kind.symbol.to_owned(), starts(kind))).collect()
}

/// Whether a library of this name is worth a look.
pub fn may_hold_runtime(file_name: &[u8]) -> bool {
    KINDS.iter().any(|kind| file_name.starts_with(kind.library.as_bytes()))
}

/// For a runtime whose frames are known only for x86-64.
fn require_x86_64() -> Result<(), String> {
    cfg!(target_arch = "x86_64").then_some(()).ok_or("it is supported only on x86-64".to_owned())
}

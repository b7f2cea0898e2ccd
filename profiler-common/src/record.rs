//! The records of the ring buffer. Each starts with a [`Tag`].
//!
//! - A finished stack: a [`Sample`], the kernel frames, then the user frames, leaf first.
//! - A miss: a [`Miss`], then the same three parts.
//! - Before a miss, the copy of its stack: each [`Piece`] that could be read.
//! - A cgroup at first sight: a [`Cgroup`], then the names on its path, leaf first, each ending
//!   in a zero byte.
//! - A thread that is off its CPU: a [`Miss`] and a [`Sample`], with no frames and no pieces.
//! - A Python code object at first sight: an [`Excerpt`], then its three parts.
//!
//! In a runtime's process the user frames are [`Word`](crate::managed::Word)s. A frame may be
//! followed by its note. Python's notes come before all the user frames.

use bytemuck::{Pod, Zeroable};

use crate::arch::Registers;
use crate::managed::Note;
use crate::mix;
use crate::step::Cursor;

/// The kernel's default `perf_event_max_stack`.
pub const MAX_KERNEL_FRAMES: usize = 127;
pub const MAX_USER_FRAMES: usize = 1536;
/// With a runtime's notes.
pub const MAX_USER_WORDS: usize = 3960;
/// Stacks are read in pieces of this size, which never straddle a page.
pub const PIECE_BYTES: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Tag(u32);

impl Tag {
    pub const SAMPLE: Self = Self(1);
    pub const MISS: Self = Self(2);
    pub const CGROUP: Self = Self(3);
    pub const PIECE: Self = Self(4);
    pub const EXCERPT: Self = Self(5);
    pub const THREAD: Self = Self(6);
}

/// What a thread was doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct State(pub u32);

impl State {
    pub const RUNNING: Self = Self(0);
    pub const SLEEP: Self = Self(1);
    pub const DISK: Self = Self(2);
    pub const QUEUED: Self = Self(3);

    pub const fn name(self) -> &'static str {
        match self {
            Self::RUNNING => "running",
            Self::SLEEP => "sleep",
            Self::DISK => "disk wait",
            _ => "run queue",
        }
    }
}

/// Why a walk stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Ending(pub u8);

impl Ending {
    /// It reached the start of the thread, or there is no user stack.
    pub const WHOLE: Self = Self(1);
    /// The kernel lacks a mapping or a rule, and the daemon must go on.
    pub const UNFINISHED: Self = Self(2);
    pub const TOO_DEEP: Self = Self(3);
    pub const NO_UNWIND_INFO: Self = Self(4);
    pub const STACK_UNREADABLE: Self = Self(5);
    pub const BAD_FRAME: Self = Self(6);
    pub const FILE_UNREADABLE: Self = Self(7);
    pub const NOT_64_BIT: Self = Self(8);
    pub const BEYOND_COPY: Self = Self(9);
    pub const UNKNOWN_CODE: Self = Self(10);
    pub const CODE_REPLACED: Self = Self(11);
    pub const UNSUPPORTED_RULE: Self = Self(12);
    pub const OVERLOADED: Self = Self(13);
    pub const TIMED_OUT: Self = Self(14);
    pub const WOKE_UP: Self = Self(15);

    /// What users are told of a stack that is not whole.
    pub const fn truncation(self) -> Option<&'static str> {
        Some(match self {
            Self::WHOLE => return None,
            Self::TOO_DEEP => "too deep",
            Self::NO_UNWIND_INFO => "no unwind information",
            Self::STACK_UNREADABLE => "stack unreadable",
            Self::BAD_FRAME => "bad frame",
            Self::FILE_UNREADABLE => "file unreadable",
            Self::NOT_64_BIT => "32-bit process",
            Self::BEYOND_COPY => "beyond the stack copy",
            Self::UNKNOWN_CODE => "unknown code",
            Self::CODE_REPLACED => "code replaced",
            Self::UNSUPPORTED_RULE => "unsupported rule",
            Self::TIMED_OUT => "timed out",
            Self::WOKE_UP => "woke up",
            _ => "overloaded",
        })
    }
}

/// A task's name, padded with zeros.
pub type Comm = [u8; 16];

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Sample {
    pub tag: Tag,
    pub generation: u32,
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    pub time: u64,
    /// Under which the in-flight tables count repeats. Zero in a miss with a copy of its stack.
    pub key: u64,
    /// The cache key of this process's mappings, from its PID, start time and exec generation.
    pub process_key: u64,
    /// The cache key of its executable's walker. Zero if the process has its mappings there.
    pub program_key: u64,
    pub thread_pointer: u64,
    pub cgroup: u64,
    /// As the daemon's PID namespace sees them.
    pub pid: u32,
    pub tid: u32,
    pub uid: u32,
    pub mount_namespace: u32,
    /// How many samples it counts as.
    pub weight: u32,
    pub state: State,
    pub process_name: Comm,
    pub thread_name: Comm,
    pub kernel_frames: u16,
    pub user_frames: u16,
    /// How many of the steps followed the frame pointer.
    pub chain_steps: u16,
    pub ending: Ending,
    /// 1 if the sample counts only should its cgroup be selected.
    pub needs_selected_cgroup: u8,
}

impl Sample {
    #[inline(always)]
    pub const fn frame_count(&self) -> u64 {
        self.kernel_frames as u64 + self.user_frames as u64
    }
}

/// What the daemon needs to finish a walk.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Miss {
    pub tag: Tag,
    /// For a thread that is off its CPU, how often it has been given one.
    pub cpu: u32,
    /// The addresses that the kernel tried to copy.
    pub copy_start: u64,
    pub copy_end: u64,
    /// Those between that it left out.
    pub copy_pauses: u64,
    pub copy_resumes: u64,
    /// The first frame that the record lacks.
    pub cursor: Cursor,
    /// As the sample found them.
    pub registers: Registers,
}

/// Part of a stack. Each is a record of its own, so that it is copied only once, straight into the
/// ring buffer, whose reservations must have a fixed size.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Piece {
    pub tag: Tag,
    /// With `time`, this says which miss it belongs to.
    pub cpu: u32,
    pub time: u64,
    pub address: u64,
    pub len: u64,
    pub bytes: [u8; PIECE_BYTES as usize],
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Cgroup {
    pub tag: Tag,
    pub generation: u32,
    pub id: u64,
}

/// What names a Python code object. It is sent once in each generation.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Excerpt {
    pub tag: Tag,
    pub generation: u32,
    /// [`Self::key`].
    pub key: u64,
    pub first_line: u32,
    /// The version's second number.
    pub minor: u32,
    /// Of its name, its file and its table of lines: the bytes, and those of one character.
    pub parts: [[u16; 2]; 3],
    pub padding: u32,
}

impl Excerpt {
    #[inline(always)]
    pub const fn key(process_key: u64, note: &Note) -> u64 {
        mix(mix(process_key, note.object), note.check as u64)
    }
}

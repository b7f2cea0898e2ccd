//! Stacks with frames of a runtime: what the daemon tells the kernel of one, and the steps over
//! its frames, which run in BPF and in the daemon.

pub mod hotspot;
mod note;
mod prologue;
pub mod python;
pub mod v8;

use bytemuck::{Pod, Zeroable};
pub use note::{Note, NoteKind, Word};

use crate::cache::BLOCK_BYTES;
use crate::frame::{Frame, Place};
use crate::record::Ending;
use crate::step::{Cursor, Stack};

const LAYOUT_WORDS: usize = 27;

/// How a runtime's frames are found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Method(u64);

impl Method {
    pub const NONE: Self = Self(0);
    /// The daemon has yet to say, and needs the process alive for that.
    pub const AWAITED: Self = Self(1);
    pub const PYTHON: Self = Self(2);
    pub const HOTSPOT: Self = Self(3);
    pub const V8: Self = Self(4);
    /// By ordinary rules, which the daemon infers from the generated code.
    pub const RULES: Self = Self(5);
}

/// All that a walk must know of one runtime in one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Walker {
    /// The frames in a file that are walked as generated code is.
    pub code_start: u64,
    pub code_len: u64,
    /// Keeps the rules of its generated code apart from every other process's.
    pub salt: u64,
    layout: [u64; LAYOUT_WORDS],
    pub method: Method,
}

/// What lies at an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code(pub i32);

impl Code {
    pub const NONE: Self = Self(0);
    pub const NATIVE: Self = Self(1);
    /// Code that the walker owns.
    pub const MANAGED: Self = Self(2);

    #[inline(always)]
    pub fn of(frame: Option<Frame>, walker: &Walker) -> Self {
        frame.map_or(Self::NONE, |it| if walker.owns(it) { Self::MANAGED } else { Self::NATIVE })
    }
}

/// A walked process.
pub trait Target: Stack {
    /// At any address and alignment, as the memory is now.
    fn word(&mut self, address: u64) -> Option<u64>;
    fn code_at(&mut self, address: u64) -> Code;
    /// As the sample found it.
    fn register(&self, index: usize) -> u64;

    #[inline(always)]
    fn field(&mut self, base: u64, offset: u32) -> Option<u64> {
        self.word(base.wrapping_add(offset.into()))
    }

    /// The word this many above an address of the stack.
    #[inline(always)]
    fn slot(&mut self, base: u64, index: i64) -> Result<u64, Ending> {
        self.read(base.wrapping_add_signed(8 * index)).ok_or(Ending::STACK_UNREADABLE)
    }
}

impl Walker {
    pub const WORDS: usize = size_of::<Self>() / 8;

    pub fn new<L: Pod>(method: Method, layout: L) -> Self {
        let mut walker = Self { method, ..Self::zeroed() };
        bytemuck::bytes_of_mut(&mut walker.layout)[..size_of::<L>()]
            .copy_from_slice(bytemuck::bytes_of(&layout));
        walker
    }

    #[inline(always)]
    pub fn layout<L: Pod>(&self) -> &L {
        const { assert!(size_of::<L>() <= 8 * LAYOUT_WORDS && align_of::<L>() <= 8) };
        // SAFETY: it fits, is aligned, and any bytes make a valid one.
        unsafe { &*self.layout.as_ptr().cast() }
    }

    /// Whether a frame is in code that no file's tables describe, but the runtime does.
    #[inline(always)]
    pub fn owns(&self, frame: Frame) -> bool {
        matches!(frame.place(), Place::Anonymous(_))
            || frame.0.wrapping_sub(self.code_start) < self.code_len
    }

    /// What the cache knows an anonymous frame's rule by. It keeps its place in its block.
    #[inline(always)]
    pub const fn rule_key(&self, frame: Frame) -> Frame {
        Frame(frame.0 ^ self.salt & ((1 << 61) - BLOCK_BYTES as u64))
    }
}

/// Moves to the caller whose return address is this many words up the stack.
#[inline(always)]
fn return_from_slot(
    cursor: &mut Cursor,
    target: &mut impl Target,
    slot: u64,
) -> Result<(), Ending> {
    let at = cursor.sp.wrapping_add(8 * slot);
    cursor.land(target.slot(at, 0)?, at.wrapping_add(8), cursor.fp)
}

/// Moves to the caller of the frame that the frame pointer heads.
#[inline(always)]
fn return_from_frame(cursor: &mut Cursor, target: &mut impl Target) -> Result<(), Ending> {
    if cursor.fp < cursor.sp {
        return Err(Ending::BAD_FRAME);
    }
    let (fp, ip) = (target.slot(cursor.fp, 0)?, target.slot(cursor.fp, 1)?);
    land_in_code(cursor, ip, cursor.fp.wrapping_add(16), fp)
}

/// Native code has called every frame of a runtime, so none ends a stack.
#[inline(always)]
fn land_in_code(cursor: &mut Cursor, ip: u64, sp: u64, fp: u64) -> Result<(), Ending> {
    if ip == 0 || sp <= cursor.sp {
        return Err(Ending::BAD_FRAME);
    }
    cursor.land(ip, sp, fp)
}

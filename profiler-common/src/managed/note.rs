//! The words among a sample's frames that are no frames, but say more of one.

use crate::frame::Frame;

const KIND_SHIFT: u32 = 57;
const PAYLOAD: u64 = (1 << KIND_SHIFT) - 1;
const DETAIL: u8 = 0;
const STACK_ADDRESS: u8 = 1;
const NAMED: u8 = 2;

/// What a note's object is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NoteKind(u8);

impl NoteKind {
    pub const NONE: Self = Self(0);
    /// A function, with the position in its bytecode.
    pub const INTERPRETED: Self = Self(3);
    /// A function or its machine code.
    pub const COMPILED: Self = Self(4);
    /// Generated code that is no function of the program's.
    pub const STUB: Self = Self(5);
    /// As `INTERPRETED`, and the kernel has sent an excerpt of it.
    pub const PYTHON: Self = Self(6);
}

/// What a walk has read of a runtime's frame. It is two words among a sample's frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Note {
    pub kind: NoteKind,
    /// An address in the process. Zero if it could not be read.
    pub object: u64,
    /// Only the bits of [`Self::POSITION_MASK`] are kept.
    pub position: u32,
    /// Tells the object from others that have had its address.
    pub check: u32,
}

/// One of these words, decoded.
pub enum Word {
    Frame(Frame),
    /// A note, which lacks what [`Note::with_detail`] takes from the next word.
    Note(Note),
    Detail,
    /// The stack pointer of the native frame that follows, or a variable of the native frame that
    /// runs the notes before it.
    StackAddress(u64),
    /// The daemon's number for a frame of a runtime.
    Named(u32),
}

#[inline(always)]
const fn word(kind: u8, payload: u64) -> Frame {
    Frame(Frame::RUNTIME | (kind as u64) << KIND_SHIFT | payload & PAYLOAD)
}

impl Note {
    pub const NONE: Self = Self::new(NoteKind::NONE, 0, 0, 0);
    pub const POSITION_MASK: u32 = (1 << 25) - 1;

    #[inline(always)]
    pub const fn new(kind: NoteKind, object: u64, position: u64, check: u64) -> Self {
        Self { kind, object, position: position as u32 & Self::POSITION_MASK, check: check as u32 }
    }

    #[inline(always)]
    pub const fn words(&self) -> [Frame; 2] {
        let detail = (self.position as u64) << 32 | self.check as u64;
        [word(self.kind.0, self.object), word(DETAIL, detail)]
    }

    pub const fn with_detail(self, detail: Frame) -> Self {
        Self::new(self.kind, self.object, detail.0 >> 32, detail.0)
    }
}

impl Word {
    #[inline(always)]
    pub const fn stack_address(address: u64) -> Frame {
        word(STACK_ADDRESS, address)
    }

    pub const fn named(number: u32) -> Frame {
        word(NAMED, number as u64)
    }

    pub const fn of(frame: Frame) -> Self {
        let payload = frame.0 & PAYLOAD;
        match (frame.0 >> KIND_SHIFT) as u8 & 0xf {
            _ if frame.0 >> 61 != Frame::RUNTIME >> 61 => Self::Frame(frame),
            DETAIL => Self::Detail,
            STACK_ADDRESS => Self::StackAddress(payload),
            NAMED => Self::Named(payload as u32),
            kind => Self::Note(Note::new(NoteKind(kind), payload, 0, 0)),
        }
    }
}

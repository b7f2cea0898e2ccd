//! A place in code that means the same in every process.

use bytemuck::{Pod, Zeroable};

/// The daemon's number for one version of one file. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId(pub u32);

impl FileId {
    /// IDs end here, as the bits above mark the frames that are in no file.
    pub const LIMIT: u32 = 1 << 30;
}

/// A byte position in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileOffset(pub u32);

/// A [`Place`] in one word. A caller's frame lies inside its call instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Frame(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    File(FileId, FileOffset),
    /// A run-time address in code that no file backs.
    Anonymous(u64),
    Kernel(u64),
    /// A [`Word`](crate::managed::Word) about a runtime's frame.
    Runtime,
}

impl Frame {
    const KERNEL: u64 = 1 << 63;
    const ANONYMOUS: u64 = 1 << 62;
    pub(crate) const RUNTIME: u64 = 3 << 61;

    #[inline(always)]
    pub const fn in_file(file: FileId, offset: FileOffset) -> Self {
        Self((file.0 as u64) << 32 | offset.0 as u64)
    }

    #[inline(always)]
    pub const fn anonymous(address: u64) -> Self {
        Self(Self::ANONYMOUS | address)
    }

    #[inline(always)]
    pub const fn place(self) -> Place {
        if self.0 & Self::KERNEL != 0 {
            Place::Kernel(self.0)
        } else if self.0 & Self::ANONYMOUS == 0 {
            Place::File(FileId((self.0 >> 32) as u32), FileOffset(self.0 as u32))
        } else if self.0 < Self::RUNTIME {
            Place::Anonymous(self.0 & !Self::ANONYMOUS)
        } else {
            Place::Runtime
        }
    }
}

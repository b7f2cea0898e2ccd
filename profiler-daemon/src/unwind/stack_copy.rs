//! Reading the copy of a stack.

use std::ops::Range;

use profiler_common::record::{Ending, Miss, Piece};
use profiler_common::step::Stack;

pub struct StackCopy<'a> {
    /// Lowest first, with holes where the stack could not be read.
    pieces: &'a [&'a Piece],
    addresses: Range<u64>,
    left_out: Range<u64>,
    /// The piece of the last read, which the next is mostly in too.
    current: usize,
    /// Whether a read has failed for lying outside the copy.
    was_too_short: bool,
}

impl<'a> StackCopy<'a> {
    pub fn new(miss: &Miss, pieces: &'a [&'a Piece]) -> Self {
        Self {
            pieces,
            addresses: miss.copy_start..miss.copy_end,
            left_out: miss.copy_pauses..miss.copy_resumes,
            current: 0,
            was_too_short: false,
        }
    }

    /// Tells a stack that could not be read from one that was not copied.
    pub fn explain(&self, ending: Ending) -> Ending {
        if ending == Ending::STACK_UNREADABLE && self.was_too_short {
            Ending::BEYOND_COPY
        } else {
            ending
        }
    }

    fn read_current(&self, address: u64) -> Option<u64> {
        let piece = self.pieces.get(self.current)?;
        let bytes =
            piece.bytes.get(address.wrapping_sub(piece.address) as usize..piece.len as usize)?;
        bytes.first_chunk().map(|word| u64::from_ne_bytes(*word))
    }
}

impl Stack for StackCopy<'_> {
    #[inline]
    fn read(&mut self, address: u64) -> Option<u64> {
        self.read_current(address).or_else(|| {
            self.was_too_short |=
                !self.addresses.contains(&address) || self.left_out.contains(&address);
            self.current =
                self.pieces.partition_point(|it| it.address <= address).checked_sub(1)?;
            self.read_current(address)
        })
    }
}

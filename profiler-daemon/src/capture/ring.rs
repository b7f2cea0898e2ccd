//! The consumer of the BPF ring buffer. Unlike aya's, it lends a whole batch at once, so that a
//! stack is walked where the kernel put it, and it reads to an exact position, as a drain needs.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use aya::maps::MapData;
use aya_obj::generated::{BPF_RINGBUF_BUSY_BIT, BPF_RINGBUF_DISCARD_BIT, BPF_RINGBUF_HDR_SZ};
use memmap2::{MmapOptions, MmapRaw};
use profiler_common::record::Piece;

use super::SharedWords;
use super::records::{self, Record};

pub struct Ring {
    map: MapData,
    consumer: SharedWords,
    /// A page with the producer's position, and then the data twice over, so no record wraps.
    producer: MmapRaw,
    bytes: usize,
    unclaimed: Vec<Piece>,
}

impl Ring {
    pub(super) fn map(map: MapData, bytes: usize) -> io::Result<Self> {
        let page = rustix::param::page_size();
        let consumer = SharedWords::map(map.fd(), page)?;
        let producer = MmapOptions::new()
            .offset(page as u64)
            .len(page + 2 * bytes)
            .map_raw_read_only(map.fd().as_fd().as_raw_fd())?;
        Ok(Self { map, consumer, producer, bytes, unclaimed: Vec::new() })
    }

    /// Hands over every record that has been begun by now.
    pub fn read(&mut self, take: impl FnMut(Record)) {
        // SAFETY: the mapping starts with this word and ends with the data.
        let (end, data) = unsafe {
            let end = &*self.producer.as_ptr().cast::<AtomicU64>();
            (
                end.load(Ordering::Acquire),
                self.producer.as_ptr().add(self.producer.len() - 2 * self.bytes),
            )
        };
        let mut position = self.consumer[0].load(Ordering::Relaxed);
        let next = || {
            while position < end {
                // SAFETY: a header starts here. The kernel leaves a finished record alone until
                // the consumer's position has passed it, which is after `records::read` returns.
                unsafe {
                    let start = data.add(position as usize % self.bytes);
                    let header = (*start.cast::<AtomicU32>()).load(Ordering::Acquire);
                    // Its writer has interrupts off, so this is a matter of microseconds.
                    if header & BPF_RINGBUF_BUSY_BIT != 0 {
                        std::hint::spin_loop();
                        continue;
                    }
                    let len = header & !BPF_RINGBUF_DISCARD_BIT;
                    position += u64::from((BPF_RINGBUF_HDR_SZ + len).next_multiple_of(8));
                    if header == len {
                        return Some(std::slice::from_raw_parts(
                            start.add(BPF_RINGBUF_HDR_SZ as usize),
                            len as usize,
                        ));
                    }
                }
            }
            None
        };
        records::read(std::iter::from_fn(next), &mut self.unclaimed, take);
        self.consumer[0].store(end, Ordering::Release);
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.map.fd().as_fd()
    }
}

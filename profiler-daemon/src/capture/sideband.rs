//! perf's side-band records, from all CPUs in order of time.

use std::ffi::CStr;

use perf_event_open_sys::bindings as abi;

use super::perf::SidebandRing;
use crate::clock;

const HEADER_BYTES: usize = 8;
/// Each record ends with its time.
const TIME_BYTES: usize = 8;

/// An inode as the kernel reports it in a mapping. `stat` may give another device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Inode {
    pub major: u32,
    pub minor: u32,
    pub number: u64,
    /// Zero when it comes from `/proc`.
    pub generation: u64,
}

/// A new executable mapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mmap<'a> {
    pub start: u64,
    pub len: u64,
    pub offset: u64,
    pub inode: Inode,
    pub path: &'a [u8],
}

#[derive(Debug, PartialEq, Eq)]
pub enum Event<'a> {
    Fork {
        pid: u32,
        parent: u32,
    },
    Exec {
        pid: u32,
    },
    /// The main thread has gone, or the process ran a setuid program.
    Exit {
        pid: u32,
    },
    Mmap {
        pid: u32,
        mmap: Mmap<'a>,
    },
    /// Records may be missing from this time until the present.
    Gap,
}

#[derive(Default)]
pub struct Merger {
    batch: Vec<u8>,
    /// Times, with positions in `batch`; `None` is a gap.
    order: Vec<(u64, Option<u32>)>,
}

impl Merger {
    /// Notes that a CPU's records have been missing.
    pub(super) fn add_gap(&mut self) {
        self.order.push((clock::monotonic(), None));
    }

    /// Hands over every event up to now, and returns that time. Later ones stay in their rings,
    /// as another CPU's earlier records could still be on their way.
    pub(super) fn read<'a>(
        &mut self,
        rings: impl Iterator<Item = &'a mut SidebandRing>,
        mut apply: impl FnMut(u64, Event),
    ) -> u64 {
        let horizon = clock::monotonic();
        self.batch.clear();
        for ring in rings {
            let (base, mut last_time) = (self.batch.len(), horizon);
            let was_full = ring.read(&mut self.batch, |bytes| {
                let mut used = 0;
                while let Some((record, time)) = first_record(&bytes[used..])
                    && time <= horizon
                {
                    self.order.push((time, Some((base + used) as u32)));
                    (used, last_time) = (used + record.len(), time);
                }
                used
            });
            // The kernel's own notice of loss comes too late, with its next record.
            self.order.extend(was_full.then_some((last_time + 1, None)));
        }
        self.order.sort();
        for (time, position) in self.order.drain(..) {
            let event = match position {
                Some(at) => first_record(&self.batch[at as usize..]).and_then(|it| parse(it.0)),
                None => Some(Event::Gap),
            };
            if let Some(event) = event {
                apply(time, event);
            }
        }
        horizon
    }
}

fn first_record(bytes: &[u8]) -> Option<(&[u8], u64)> {
    let size = usize::from(number::<u16>(bytes, 6)?);
    let record = bytes.get(..size).filter(|_| size >= HEADER_BYTES + TIME_BYTES)?;
    Some((record, number(record, size - TIME_BYTES)?))
}

fn number<T: bytemuck::Pod>(bytes: &[u8], at: usize) -> Option<T> {
    bytes.get(at..at + size_of::<T>()).map(bytemuck::pod_read_unaligned)
}

/// `None` for what does not concern us: threads, renames, and processes outside the namespace.
fn parse(record: &[u8]) -> Option<Event<'_>> {
    let (kind, flags): (u32, u16) = (number(record, 0)?, number(record, 4)?);
    let pid = number::<u32>(record, 8).filter(|&pid| pid as i32 > 0)?;
    match kind {
        abi::PERF_RECORD_FORK | abi::PERF_RECORD_EXIT if number::<u32>(record, 16)? != pid => None,
        abi::PERF_RECORD_FORK => Some(Event::Fork { pid, parent: number(record, 12)? }),
        abi::PERF_RECORD_EXIT => Some(Event::Exit { pid }),
        abi::PERF_RECORD_COMM if u32::from(flags) & abi::PERF_RECORD_MISC_COMM_EXEC != 0 => {
            Some(Event::Exec { pid })
        }
        abi::PERF_RECORD_MMAP2 => {
            let [start, len, offset] = number(record, 16)?;
            let ([major, minor], [number, generation]) = (number(record, 40)?, number(record, 48)?);
            let inode = Inode { major, minor, number, generation };
            let path = CStr::from_bytes_until_nul(record.get(72..)?).ok()?.to_bytes();
            Some(Event::Mmap { pid, mmap: Mmap { start, len, offset, inode, path } })
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn fuzzing_records() {
        let fork = [abi::PERF_RECORD_FORK, 32 << 16, 7, 1, 7, 1, 0, 0];
        let mut mmap = [0; 22];
        mmap[..3].copy_from_slice(&[abi::PERF_RECORD_MMAP2, 88 << 16, 7]);
        let seeds = [bytemuck::bytes_of(&fork), bytemuck::cast_slice(&mmap)];
        crate::fuzzing::check("side-band", &seeds, |mut input| {
            let mut tracker = crate::process::Tracker::new(crate::process::Waker::new().unwrap());
            while let Some((record, time)) = first_record(input) {
                assert!(input.starts_with(record));
                parse(record).into_iter().for_each(|event| tracker.apply(time >> 2, event));
                input = &input[record.len()..];
            }
            tracker.forget_before(u64::MAX);
            input.is_empty()
        });
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn an_mmap_record_round_trips_and_its_prefixes_are_refused(
            pid in 1..4_000_000u32, words: [u64; 5], device: [u32; 2], path in "[^\0]{0,40}", time: u64,
        ) {
            let mut record = bytemuck::bytes_of(&[abi::PERF_RECORD_MMAP2, 0, pid, pid]).to_vec();
            record.extend(bytemuck::cast_slice(&words[..3]));
            record.extend(bytemuck::cast_slice(&device));
            record.extend(bytemuck::cast_slice(&[words[3], words[4], 0]));
            record.extend(path.as_bytes());
            record.resize((record.len() + 1).next_multiple_of(8), 0);
            record.extend(time.to_ne_bytes());
            let size = record.len() as u16;
            record[6..8].copy_from_slice(&size.to_ne_bytes());

            let inode = Inode { major: device[0], minor: device[1], number: words[3], generation: words[4] };
            let mmap = Mmap { start: words[0], len: words[1], offset: words[2], inode, path: path.as_bytes() };
            prop_assert_eq!(first_record(&record), Some((&record[..], time)));
            prop_assert_eq!(parse(&record), Some(Event::Mmap { pid, mmap }));
            for len in 0..record.len() {
                prop_assert_eq!(first_record(&record[..len]), None);
            }
        }
    }
}

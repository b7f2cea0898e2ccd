//! The two perf events of each CPU: the clock that runs the sampler, and the side-band's.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::{self as abi, perf_event_attr, perf_event_mmap_page};
use perf_event_open_sys::{ioctls, perf_event_open};

use super::PerfEvent;
use crate::clock;

/// Holds a tenth of a second of the fastest fork-and-exec loop.
const SIDEBAND_BYTES: usize = 256 << 10;
/// More than the largest record, which holds a path.
const FULL_MARGIN: usize = 8 << 10;

/// For one process or all, on one CPU or all.
pub(super) fn open(
    mut attr: perf_event_attr,
    pid: Option<u32>,
    cpu: Option<u32>,
) -> io::Result<OwnedFd> {
    let [pid, cpu] = [pid, cpu].map(|it| it.map_or(-1, |it| it as i32));
    attr.size = size_of::<perf_event_attr>() as u32;
    let flags = abi::PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: `attr` is valid, and a result that is not negative is a new descriptor.
    unsafe {
        match perf_event_open(&mut attr, pid, cpu, -1, flags) {
            ..0 => Err(io::Error::last_os_error()),
            fd => Ok(OwnedFd::from_raw_fd(fd)),
        }
    }
}

/// A disabled clock that ticks while the CPU is not idle.
pub fn open_clock(cpu: u32, frequency: u32) -> io::Result<OwnedFd> {
    let mut attr = perf_event_attr {
        type_: abi::PERF_TYPE_SOFTWARE,
        config: abi::PERF_COUNT_SW_CPU_CLOCK.into(),
        ..Default::default()
    };
    attr.__bindgen_anon_1.sample_period = clock::SECOND / u64::from(frequency);
    attr.set_exclude_idle(1);
    attr.set_disabled(1);
    open(attr, None, Some(cpu))
}

/// A disabled event. With no CPU, it is of this thread.
pub(super) fn open_counter(cpu: Option<u32>, event: &PerfEvent) -> io::Result<OwnedFd> {
    let mut attr =
        perf_event_attr { type_: event.kind, config: event.config.into(), ..Default::default() };
    attr.__bindgen_anon_1.sample_period = event.period;
    attr.set_disabled(1);
    open(attr, cpu.is_none().then_some(0), cpu)
}

/// A refusal for want of privileges says nothing of the machine.
pub fn is_supported(event: &PerfEvent) -> bool {
    open_counter(None, event).err().is_none_or(|it| it.kind() == io::ErrorKind::PermissionDenied)
}

/// Runs `program` at each of an event's samples from now on.
pub(super) fn start(event: BorrowedFd, program: BorrowedFd) -> io::Result<()> {
    let event = event.as_raw_fd();
    // SAFETY: both descriptors are open, and neither request takes a pointer.
    let started = unsafe {
        ioctls::SET_BPF(event, program.as_raw_fd() as u32) == 0 && ioctls::ENABLE(event, 0) == 0
    };
    if started { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// One CPU's stream of fork, exec, mmap and exit records.
pub struct SidebandRing {
    event: OwnedFd,
    map: MmapRaw,
    opened: u64,
}

impl SidebandRing {
    /// Records of mappings slow every `mmap` on the host, and only stacks need them.
    pub fn open(cpu: u32, has_mappings: bool) -> io::Result<Self> {
        let mut attr = perf_event_attr {
            type_: abi::PERF_TYPE_SOFTWARE,
            config: abi::PERF_COUNT_SW_DUMMY.into(),
            sample_type: abi::PERF_SAMPLE_TIME.into(),
            read_format: abi::PERF_FORMAT_TOTAL_TIME_RUNNING.into(),
            clockid: libc::CLOCK_MONOTONIC,
            ..Default::default()
        };
        attr.__bindgen_anon_2.wakeup_watermark = SIDEBAND_BYTES as u32 / 2;
        attr.set_watermark(1);
        attr.set_use_clockid(1);
        attr.set_sample_id_all(1);
        attr.set_mmap(has_mappings.into());
        attr.set_mmap2(has_mappings.into());
        attr.set_comm(1);
        attr.set_comm_exec(1);
        attr.set_task(1);
        let event = open(attr, None, Some(cpu))?;
        let opened = clock::monotonic();
        let len = rustix::param::page_size() + SIDEBAND_BYTES;
        Ok(Self { map: MmapOptions::new().len(len).map_raw(event.as_raw_fd())?, event, opened })
    }

    /// Whether its CPU has been offline, which stops an event for good.
    pub fn has_stopped(&mut self) -> bool {
        let (now, mut values) = (clock::monotonic(), [0u64; 2]);
        let read = rustix::io::read(&self.event, bytemuck::bytes_of_mut(&mut values));
        let opened = now.saturating_sub(values[1]);
        // The two clocks drift apart, so compare with the last reading, not the first.
        let slipped = opened.saturating_sub(std::mem::replace(&mut self.opened, opened));
        read.is_err() || slipped > 50 * clock::MILLISECOND
    }

    /// Appends the unread bytes to `batch`. `consume` gets them, and says how many it has used. The
    /// others are read again next time. Says whether the ring has been full.
    pub fn read(&mut self, batch: &mut Vec<u8>, consume: impl FnOnce(&[u8]) -> usize) -> bool {
        let page = self.map.as_mut_ptr().cast::<perf_event_mmap_page>();
        // SAFETY: the mapping starts with this structure, whose two positions are aligned words.
        let [head, tail] = unsafe {
            [&raw mut (*page).data_head, &raw mut (*page).data_tail]
                .map(|at| AtomicU64::from_ptr(at))
        };
        let from = tail.load(Ordering::Relaxed);
        let len = (head.load(Ordering::Acquire) - from) as usize;
        if len == 0 {
            return false;
        }
        let (start, before) = (from as usize % SIDEBAND_BYTES, batch.len());
        let unwrapped = len.min(SIDEBAND_BYTES - start);
        for (at, len) in [(start, unwrapped), (0, len - unwrapped)] {
            // SAFETY: the data ends the mapping, and the kernel does not write unread bytes.
            batch.extend_from_slice(unsafe {
                let data = self.map.as_ptr().add(self.map.len() - SIDEBAND_BYTES);
                std::slice::from_raw_parts(data.add(at), len)
            });
        }
        let used = consume(&batch[before..]);
        tail.store(from + used as u64, Ordering::SeqCst);
        // It may have filled up only while it was being read.
        (head.load(Ordering::SeqCst) - from) as usize > SIDEBAND_BYTES - FULL_MARGIN
    }
}

impl AsFd for SidebandRing {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}

//! What makes a sample be taken.

use std::ffi::CString;

use perf_event_open_sys::bindings as abi;
use profiler_common::settings::ALLOCATION_BYTES;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Trigger {
    #[default]
    Clock,
    /// A thread's return to a CPU.
    Waits,
    ClockAndWaits,
    /// The clock, and one look at the threads that are not running.
    Threads,
    Allocations,
    Perf(PerfEvent),
    RawTracepoint(CString),
    /// By its ID in tracefs.
    Tracepoint(u64),
    Uprobes,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PerfEvent {
    pub name: &'static str,
    pub(super) kind: u32,
    pub(super) config: u32,
    /// How many events a sample stands for.
    pub(super) period: u64,
}

const fn software(name: &'static str, config: u32) -> PerfEvent {
    PerfEvent { name, kind: abi::PERF_TYPE_SOFTWARE, config, period: 1 }
}

/// The processor cannot be interrupted at each, so these are sampled.
const fn hardware(name: &'static str, config: u32, period: u64) -> PerfEvent {
    PerfEvent { name, kind: abi::PERF_TYPE_HARDWARE, config, period }
}

pub const PERF_EVENTS: [PerfEvent; 9] = [
    software("page-faults", abi::PERF_COUNT_SW_PAGE_FAULTS),
    software("minor-faults", abi::PERF_COUNT_SW_PAGE_FAULTS_MIN),
    software("major-faults", abi::PERF_COUNT_SW_PAGE_FAULTS_MAJ),
    software("context-switches", abi::PERF_COUNT_SW_CONTEXT_SWITCHES),
    software("cpu-migrations", abi::PERF_COUNT_SW_CPU_MIGRATIONS),
    hardware("cycles", abi::PERF_COUNT_HW_CPU_CYCLES, 3_000_017),
    hardware("instructions", abi::PERF_COUNT_HW_INSTRUCTIONS, 3_000_017),
    hardware("cache-misses", abi::PERF_COUNT_HW_CACHE_MISSES, 10_007),
    hardware("branch-misses", abi::PERF_COUNT_HW_BRANCH_MISSES, 10_007),
];

impl Trigger {
    pub fn has_waits(&self) -> bool {
        matches!(self, Self::Waits | Self::ClockAndWaits | Self::Threads)
    }

    /// How many events or bytes a sample stands for. None if it stands for time.
    pub fn scale(&self) -> Option<u64> {
        match self {
            Self::Allocations => Some(ALLOCATION_BYTES),
            Self::Perf(event) => Some(event.period),
            Self::RawTracepoint(_) | Self::Tracepoint(_) | Self::Uprobes => Some(1),
            _ => None,
        }
    }
}

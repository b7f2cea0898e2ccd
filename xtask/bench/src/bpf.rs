//! The run time of BPF programs and the size of BPF maps, as the kernel counts them.

use std::collections::HashSet;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::{fs, io, iter};

use anyhow::{Context, Result};

use crate::process::proc_field;

const ENABLE_STATS: u32 = 32;
const PERF_EVENT_PROGRAM: u64 = 7;
const PROGRAMS: Kind = Kind { next_id: 11, open_by_id: 13 };
const MAPS: Kind = Kind { next_id: 12, open_by_id: 14 };

#[derive(Clone, Copy, Default)]
pub struct RunTime {
    pub all_s: f64,
    /// Of the programs on perf events alone.
    pub sampler_s: f64,
    pub sampler_runs: u64,
}

/// Accounts for every program and map that appears after it was made. Going by a profiler's
/// descriptors would miss the maps that it holds only through other maps.
pub struct Ledger {
    old_programs: HashSet<u32>,
    old_maps: HashSet<u32>,
    /// The kernel times programs for as long as this is open.
    _timing: OwnedFd,
}

impl Ledger {
    pub fn open() -> Result<Self> {
        Ok(Self {
            _timing: open(ENABLE_STATS, 0).context("cannot enable BPF statistics")?,
            old_programs: PROGRAMS.ids().collect(),
            old_maps: MAPS.ids().collect(),
        })
    }

    pub fn run_time(&self) -> RunTime {
        let mut total = RunTime::default();
        for info in PROGRAMS.describe_new(&self.old_programs) {
            let field = |name| proc_field(&info, name).unwrap_or(0);
            let seconds = field("run_time_ns") as f64 / 1e9;
            total.all_s += seconds;
            if field("prog_type") == PERF_EVENT_PROGRAM {
                total.sampler_s += seconds;
                total.sampler_runs += field("run_cnt");
            }
        }
        total
    }

    pub fn map_bytes(&self) -> u64 {
        MAPS.describe_new(&self.old_maps).filter_map(|info| proc_field(&info, "memlock")).sum()
    }
}

/// The `bpf()` commands that list and open one kind of object.
#[derive(Clone, Copy)]
struct Kind {
    next_id: u32,
    open_by_id: u32,
}

impl Kind {
    fn ids(self) -> impl Iterator<Item = u32> {
        let after = move |id: &u32| {
            let mut attr = [*id, 0];
            bpf(self.next_id, &mut attr).ok().map(|_| attr[1])
        };
        iter::successors(after(&0), after)
    }

    fn describe_new(self, old: &HashSet<u32>) -> impl Iterator<Item = String> {
        self.ids().filter(|id| !old.contains(id)).filter_map(move |id| {
            let object = open(self.open_by_id, id).ok()?;
            fs::read_to_string(format!("/proc/self/fdinfo/{}", object.as_raw_fd())).ok()
        })
    }
}

fn open(command: u32, argument: u32) -> io::Result<OwnedFd> {
    let fd = bpf(command, &mut [argument, 0])?;
    // SAFETY: the commands passed here return a new descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

fn bpf(command: u32, attr: &mut [u32; 2]) -> io::Result<i32> {
    // SAFETY: the commands used here touch only the first two words of their attributes.
    let result =
        unsafe { libc::syscall(libc::SYS_bpf, command, attr.as_mut_ptr(), size_of_val(attr)) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as i32) }
}

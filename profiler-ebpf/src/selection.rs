//! Which tasks are profiled.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use profiler_common::record::Sample;
use profiler_common::settings::{Control, MAX_SELECTED_NAMES, REJECTED_CGROUPS};

use crate::maps::{SELECTED_PIDS, SETTINGS, control, entry, setting};
use crate::memory::{add_atomically, masked};
use crate::task::Task;

/// Whether the user chose targets at all.
#[inline(always)]
pub fn is_active() -> bool {
    u64::from(setting!(selects_pids) | setting!(selects_cgroups)) | setting!(selected_name_count)
        != 0
}

/// Whether to go on with an identified sample. A cgroup passes until the daemon has rejected it.
#[inline(always)]
pub fn admits(sample: &mut Sample, control: &Control) -> bool {
    sample.needs_selected_cgroup = 0;
    if !is_active() || has_selected_pid(sample.pid) || has_selected_name(sample) {
        return true;
    }
    sample.needs_selected_cgroup = 1;
    let slot = masked::<{ REJECTED_CGROUPS as u64 - 1 }>(sample.cgroup) as usize;
    setting!(selects_cgroups) != 0 && control.rejected_cgroups[slot] != sample.cgroup
}

#[inline(always)]
fn has_selected_pid(pid: u32) -> bool {
    setting!(selects_pids) != 0
        && SELECTED_PIDS.get(pid / 64).is_some_and(|word| word >> (pid % 64) & 1 != 0)
}

#[inline(always)]
fn has_selected_name(sample: &Sample) -> bool {
    // SAFETY: both names are 16 bytes at multiples of 8, and the index is inside the array.
    let name = unsafe { (&raw const sample.process_name).cast::<[u64; 2]>().read() };
    (0..MAX_SELECTED_NAMES).take(setting!(selected_name_count) as usize).any(|index| {
        // SAFETY: as above.
        unsafe {
            let words = (&raw const (*SETTINGS.as_ptr()).selected_names[index]).cast::<u64>();
            words.read_volatile() == name[0] && words.add(1).read_volatile() == name[1]
        }
    })
}

/// Hands a parent's selection down to its child. This also clears the mark of a reused PID.
#[raw_tracepoint(tracepoint = "sched_process_fork")]
pub fn follow_fork(context: RawTracePointContext) -> u32 {
    let (parent, child) = (Task(context.arg(0)), Task(context.arg(1)));
    let Some(control) = control() else { return 0 };
    let Some(pid) = child.visible_id(control) else { return 0 };
    let Some(word) = entry(&SELECTED_PIDS, pid / 64) else { return 0 };
    let inherited = parent.leader().visible_id(control).is_some_and(has_selected_pid);
    let change = u64::from(inherited).wrapping_sub(*word >> (pid % 64) & 1) << (pid % 64);
    // Adding is enough, since nothing else changes this PID's bit meanwhile.
    add_atomically(word, change);
    0
}

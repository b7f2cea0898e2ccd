//! A task's cgroup. Its path is read here because a short-lived process takes its `/proc` entry
//! with it, and because a cgroup namespace hides part of the path from the daemon.

use aya_ebpf::helpers::generated::bpf_probe_read_kernel_str;
use profiler_common::mix;
use profiler_common::record::{Cgroup, Tag};

use crate::maps::{CGROUP_PATH_BYTES, MAX_NAME_BYTES, SENT_CGROUPS, scratch, setting};
use crate::memory::{at_most, field, masked};
use crate::send;
use crate::task::Task;

const MAX_DEPTH: u32 = 16;
/// Node IDs are unique only within one hierarchy.
const VERSION_1: u64 = 1 << 63;

/// The ID and the `kernfs_node` of the task's cgroup: that of version 2, or where that is the
/// root, that of version 1's pids controller.
#[inline(always)]
pub fn of(task: Task) -> (u64, u64) {
    if setting!(layout.css_set_unified) == 0 {
        return (VERSION_1, 0);
    }
    let set = field::<u64>(task.0, setting!(layout.task_cgroups));
    let node_of = |cgroup: u64| field::<u64>(cgroup, setting!(layout.cgroup_node));
    let id_of = |node: u64| field::<u64>(node, setting!(layout.node_id));
    let unified = node_of(field(set, setting!(layout.css_set_unified)));
    if setting!(layout.css_set_pids) == u32::MAX || parent(unified) != 0 {
        return (id_of(unified), unified);
    }
    let state = field(set, setting!(layout.css_set_pids));
    let node = node_of(field(state, setting!(layout.css_cgroup)));
    (id_of(node) | VERSION_1, node)
}

#[inline(always)]
fn parent(node: u64) -> u64 {
    field(node, setting!(layout.node_parent))
}

/// Sends the path of the sample's cgroup, once in each generation. Gives 0 if the ring is full.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn introduce_cgroup(cpu: u32) -> i32 {
    let Some(scratch) = scratch(cpu) else { return 0 };
    let (id, generation) = (scratch.sample.cgroup, scratch.sample.generation);
    let mark = mix(mix(0, id), generation.into());
    let slot = masked::<{ SENT_CGROUPS as u64 - 1 }>(id) as usize;
    if scratch.sent_cgroups[slot] == mark {
        return 1;
    }
    scratch.cgroup = Cgroup { tag: Tag::CGROUP, generation, id };
    scratch.cgroup_path_len = 0;
    let mut node = of(Task(scratch.task)).1;
    for _ in 0..MAX_DEPTH {
        let above = parent(node);
        if above == 0 || append_name(cpu, field(node, setting!(layout.node_name))) == 0 {
            break;
        }
        node = above;
    }
    let len = at_most::<{ CGROUP_PATH_BYTES as u64 }>(scratch.cgroup_path_len);
    // The daemon's verdict on a cgroup should come soon.
    let wake = scratch.sample.needs_selected_cgroup != 0;
    if !send::output((&raw mut scratch.cgroup).cast(), size_of::<Cgroup>() as u64 + len, wake) {
        return 0;
    }
    scratch.sent_cgroups[masked::<{ SENT_CGROUPS as u64 - 1 }>(id) as usize] = mark;
    1
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn append_name(cpu: u32, name: u64) -> i32 {
    let Some(scratch) = scratch(cpu) else { return 0 };
    let len = at_most::<{ CGROUP_PATH_BYTES as u64 }>(scratch.cgroup_path_len);
    // SAFETY: the buffer has room for one name past its limit.
    let added = unsafe {
        let target = scratch.cgroup_path.as_mut_ptr().add(len as usize);
        bpf_probe_read_kernel_str(target.cast(), MAX_NAME_BYTES as u32, name as _)
    };
    scratch.cgroup_path_len = len.wrapping_add(added.max(0) as u64);
    (added > 0).into()
}

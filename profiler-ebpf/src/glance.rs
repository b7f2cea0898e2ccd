//! What every sample needs of its task. All of it has left the CPU's caches since the last sample,
//! so it is read in one go, and the loads overlap.

use aya_ebpf::helpers::generated;
use profiler_common::cache::process_key;
use profiler_common::mix;

use crate::maps::{Scratch, setting};
use crate::memory::field;
use crate::task::Task;

pub trait Reader {
    /// The value at `offset` in a kernel structure, or zero.
    fn field<T: Copy + Default>(base: u64, offset: u32) -> T;
}

/// For any address, at a call of a helper each.
pub struct Probing;
/// For pointers whose types the verifier knows. It needs Linux 5.11.
struct Direct;

impl Reader for Probing {
    #[inline(always)]
    fn field<T: Copy + Default>(base: u64, offset: u32) -> T {
        field(base, offset)
    }
}

impl Reader for Direct {
    #[inline(always)]
    fn field<T: Copy + Default>(base: u64, offset: u32) -> T {
        let address = base.wrapping_add(offset.into()) as *const T;
        // SAFETY: the verifier checks the field against the kernel's types, and a fault gives zero.
        if base == 0 { T::default() } else { unsafe { address.read_volatile() } }
    }
}

#[inline(always)]
pub fn at_current(scratch: &mut Scratch) {
    if setting!(has_typed_tasks) != 0 {
        // SAFETY: the helper has no preconditions. A kernel that lacks it drops this branch.
        at::<Direct>(unsafe { generated::bpf_get_current_task_btf() } as u64, scratch);
    } else {
        at::<Probing>(Task::current().0, scratch);
    }
}

/// Leaves `process_stack` zero if the task has no user stack.
#[inline(always)]
pub fn at<R: Reader>(task: u64, scratch: &mut Scratch) {
    let (sample, execve_bit) = (&mut scratch.sample, setting!(layout.task_in_execve));
    scratch.task = task;
    scratch.kernel_stack = R::field(task, setting!(layout.task_stack));
    scratch.cgroups = R::field(task, setting!(layout.task_cgroups));
    let name = [0, 8].map(|at| R::field::<u64>(task, setting!(layout.task_comm).wrapping_add(at)));
    sample.thread_name = bytemuck::must_cast(name);
    let credentials = R::field(task, setting!(layout.task_credentials));
    sample.uid = R::field(credentials, setting!(layout.credentials_user));

    // During exec the registers and the address space belong to different programs.
    let is_in_execve = R::field::<u8>(task, execve_bit / 8) >> (execve_bit % 8) & 1 != 0;
    let memory = R::field(task, setting!(layout.task_mm));
    let process_stack = R::field(memory, setting!(layout.mm_start_stack));
    scratch.miss.cursor.process_stack = if is_in_execve { 0 } else { process_stack };

    // These name an address space, through PID reuse and exec.
    let id: u32 = R::field(task, setting!(layout.task_group_id));
    let exec_id = R::field(task, setting!(layout.task_exec_id));
    let leader = R::field(task, setting!(layout.task_leader));
    let started = R::field(leader, setting!(layout.task_start_time));
    sample.process_key = process_key(mix(mix(mix(setting!(seed), id.into()), started), exec_id));
}

//! Reports threads that are off their CPUs, when the daemon asks. Their memory cannot be read from
//! here, so the daemon copies their stacks itself.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use profiler_common::arch;
use profiler_common::record::{Ending, Miss, Sample, State, Tag};
use profiler_common::settings::THREAD_BATCH;
use profiler_common::step::Cursor;

use crate::cgroup::introduce_cgroup;
use crate::events::{exclusively, rounded};
use crate::glance::{self, Probing};
use crate::maps::{control, scratch, setting};
use crate::memory::{field, masked, read_kernel};
use crate::sampler::{generation, identify};
use crate::send::output;
use crate::task::Task;
use crate::waits::{length, now, wait_of};

/// With 64 slots to a node, these hold every PID.
const TREE_LEVELS: usize = 4;

#[raw_tracepoint]
pub fn report_threads(_: RawTracePointContext) -> u32 {
    exclusively(
        0,
        #[inline(always)]
        |cpu| (0..THREAD_BATCH as u32).for_each(|index| _ = report_thread(cpu, index)),
    );
    0
}

/// Looks an ID up in the radix tree of the daemon's PID namespace.
#[inline(always)]
fn find(id: u32, namespace: u64) -> Option<Task> {
    const IS_NODE: u64 = 2;
    let mut entry: u64 = field(namespace, setting!(layout.namespace_ids));
    for _ in 0..TREE_LEVELS {
        if entry & 3 == IS_NODE {
            let node = entry.wrapping_sub(IS_NODE);
            let slot = id.wrapping_shr(field::<u8>(node, 0).into()) % 64;
            entry = field(node, setting!(layout.node_slots).wrapping_add(8 * slot));
        }
    }
    let link = Some(field::<u64>(entry, setting!(layout.pid_tasks))).filter(|it| *it != 0)?;
    Some(Task(link.wrapping_sub(setting!(layout.task_pid_links).into())))
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn report_thread(cpu: u32, index: u32) -> i32 {
    report(cpu, index);
    0
}

#[inline(always)]
fn report(cpu: u32, index: u32) -> Option<()> {
    let (scratch, control) = (scratch(cpu)?, control()?);
    let id =
        control.wanted_threads[masked::<{ THREAD_BATCH as u64 - 1 }>(index.into()) as usize] as u32;
    let task = find(Some(id).filter(|it| *it != 0)?, control.pid_namespace)?;
    let field32 = |offset| field::<u32>(task.0, offset);
    let is_off = field32(setting!(layout.task_on_cpu)) as u8 == 0
        && field32(setting!(layout.task_exit_state)) == 0;
    glance::at::<Probing>(task.0, scratch);
    (is_off && identify(cpu) != 0 && scratch.sample.tid == id).then_some(())?;

    // With no period, each thread is reported once, however long it has waited.
    let wait = if setting!(period) == 0 {
        None
    } else {
        Some(wait_of(task, field32(setting!(layout.task_id)))?)
    };
    let sample = &mut scratch.sample;
    sample.time = now();
    sample.weight =
        wait.as_ref().map_or(1, |it| rounded(length(it, sample.time), setting!(period)) as u32);
    (sample.weight != 0).then_some(())?;
    sample.state = match field32(setting!(layout.task_state)) {
        0 => State::QUEUED,
        _ if task.waits_for_disk() => State::DISK,
        _ => State::SLEEP,
    };
    (sample.tag, sample.generation, sample.ending) =
        (Tag::SAMPLE, generation(), Ending::UNFINISHED);
    (sample.kernel_frames, sample.user_frames, sample.chain_steps, sample.key) = (0, 0, 0, 0);
    (sample.thread_pointer, sample.mount_namespace) =
        (task.thread_pointer(), task.mount_namespace());
    sample.program_key = 0;

    let miss = &mut scratch.miss;
    read_kernel(&mut miss.registers, scratch.kernel_stack.wrapping_add(control.registers_offset));
    if miss.cursor.process_stack == 0 || miss.registers.0[arch::IP] == 0 {
        sample.ending = Ending::WHOLE;
    }
    miss.cursor = Cursor::new(&miss.registers, miss.cursor.process_stack, setting!(address_mask));
    (miss.tag, miss.cpu) = (Tag::THREAD, task.arrivals());
    let len = (size_of::<Miss>() + size_of::<Sample>()) as u64;
    // With no room, the wait is left for the next time.
    (introduce_cgroup(cpu) != 0 && output((&raw mut scratch.miss).cast(), len, false))
        .then_some(())?;
    wait?.since = scratch.sample.time;
    None
}

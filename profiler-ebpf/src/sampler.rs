//! The program that runs at each tick of a CPU's clock.

use aya_ebpf::bindings::bpf_perf_event_data;
use aya_ebpf::helpers::{bpf_get_current_uid_gid, generated};
use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use profiler_common::inflight::{BUCKETS, Slot, TICK_SHIFT, Table, table_index};
use profiler_common::managed::Method;
use profiler_common::record::{Ending, MAX_KERNEL_FRAMES, Tag};
use profiler_common::step::Cursor;
use profiler_common::{arch, cache, mix};

use crate::managed::load_walker;
use crate::maps::{Cache, FRAME_SLOTS, TABLES, control, entry, scratch, setting};
use crate::memory::{field, masked, read_kernel};
use crate::python::walk_python;
use crate::send::{send_miss, send_sample};
use crate::task::Task;
use crate::{cgroup, selection, walk};

#[perf_event]
pub fn sample(context: PerfEventContext) -> u32 {
    take(context.ctx);
    0
}

#[inline(always)]
fn take(context: *mut bpf_perf_event_data) -> Option<()> {
    // SAFETY: the helper has no preconditions.
    let cpu = unsafe { generated::bpf_get_smp_processor_id() };
    let scratch = scratch(cpu)?;
    // SAFETY: the field is valid. It is read once, so that the whole sample is of one generation.
    let generation = unsafe { (&raw const control()?.generation).read_volatile() };
    let table = entry(&TABLES, table_index(cpu, generation))?;
    table.runs += 1;
    scratch.sample.generation = generation;

    if begin(cpu) == 0 {
        table.out_of_scope += 1;
        return None;
    }
    // SAFETY: the context starts with the interrupted registers.
    if (unsafe { context.cast::<i64>().add(arch::IP).read() }) < 0 {
        let (frames, size) = (scratch.frames.as_mut_ptr().cast(), 8 * MAX_KERNEL_FRAMES as u32);
        // SAFETY: there is room for these frames.
        let len = unsafe { generated::bpf_get_stack(context.cast(), frames, size, 0) };
        scratch.sample.kernel_frames = (len.max(0) as u64 / 8) as u16;
        hash_kernel_frames(cpu);
    }
    walk_user_stack(cpu);
    if count_or_send(cpu) == 0 {
        table.ring_full += 1;
    }
    None
}

/// Starts a sample of the current task. Gives 0 if it is out of scope.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn begin(cpu: u32) -> i32 {
    let Some(scratch) = scratch(cpu) else { return 0 };
    let task = Task::current();
    let sample = &mut scratch.sample;
    sample.process_key = task.process_key();
    (sample.pid, sample.kernel_frames, sample.user_frames) = (0, 0, 0);
    scratch.mappings = cache::find(&Cache, sample.process_key).unwrap_or(0).into();
    // The daemon installs mappings only for processes that it can see.
    if (scratch.mappings == 0 || selection::is_active()) && identify(cpu) == 0 {
        return 0;
    }
    sample.uid = bpf_get_current_uid_gid() as u32;
    // SAFETY: the first helper has no preconditions, and the name is 16 bytes at a multiple of 8.
    let name = unsafe {
        sample.time = generated::bpf_ktime_get_ns();
        generated::bpf_get_current_comm(sample.thread_name.as_mut_ptr().cast(), 16);
        (&raw const sample.thread_name).cast::<[u64; 2]>().read()
    };
    let labels = mix(mix(sample.process_key, cgroup::membership(task)), sample.uid.into());
    scratch.hash = mix(mix(labels, name[0]), name[1]);
    1
}

/// Fills in the labels that a repeat does not need. Gives 0 if the task is out of scope.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn identify(cpu: u32) -> i32 {
    let (Some(scratch), Some(control)) = (scratch(cpu), control()) else { return 0 };
    let task = Task::current();
    let leader = task.leader();
    let Some(pid) = leader.visible_id(control) else { return 0 };
    let sample = &mut scratch.sample;
    sample.pid = pid;
    sample.tid = if task.0 == leader.0 { pid } else { task.visible_id(control).unwrap_or(pid) };
    sample.cgroup = cgroup::of(task).0;
    let name = leader.0.wrapping_add(setting!(layout.task_comm).into());
    // Older kernels leave the tail of the previous name after the zero that ends this one.
    sample.process_name = [0; 16];
    let target = sample.process_name.as_mut_ptr().cast();
    // SAFETY: the name has room for 16 bytes, and the helper checks the source.
    unsafe { generated::bpf_probe_read_kernel_str(target, 16, name as _) };
    selection::admits(sample, control).into()
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hash_kernel_frames(cpu: u32) -> i32 {
    let Some(scratch) = scratch(cpu) else { return 0 };
    for index in (0..MAX_KERNEL_FRAMES as u64).take(scratch.sample.kernel_frames.into()) {
        let frame = scratch.frames[masked::<{ FRAME_SLOTS as u64 - 1 }>(index) as usize];
        scratch.hash = mix(scratch.hash, frame);
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn walk_user_stack(cpu: u32) -> i32 {
    let (Some(scratch), Some(control)) = (scratch(cpu), control()) else { return 0 };
    (scratch.sample.ending, scratch.sample.chain_steps) = (Ending::WHOLE, 0);
    (scratch.walker.method, scratch.sample.program_key) = (Method::NONE, 0);
    let task = Task::current();
    let memory = task.memory();
    // During exec the registers and the address space belong to different programs.
    if memory == 0 || task.in_execve() {
        return 0;
    }
    let miss = &mut scratch.miss;
    read_kernel(&mut miss.registers, task.kernel_stack().wrapping_add(control.registers_offset));
    // Kernel threads that borrow an address space, and io_uring's workers, never ran user code.
    if miss.registers.0[arch::IP] == 0 {
        return 0;
    }
    let process_stack = field(memory, setting!(layout.mm_start_stack));
    miss.cursor = Cursor::new(&miss.registers, process_stack, setting!(address_mask));
    load_walker(cpu);
    if scratch.walker.method == Method::PYTHON {
        walk_python(cpu);
    }
    (scratch.range.len, scratch.window_len) = (0, 0);
    let ending = if scratch.mappings == 0 { Ending::UNFINISHED } else { walk::walk(cpu) };
    scratch.sample.ending = ending;
    scratch.last_depth = scratch.sample.frame_count();
    scratch.sample.chain_steps = scratch.miss.cursor.chain_steps as u16;
    0
}

/// Gives 0 if the sample was lost.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn count_or_send(cpu: u32) -> i32 {
    let Some(scratch) = scratch(cpu) else { return 0 };
    let Some(table) = entry(&TABLES, table_index(cpu, scratch.sample.generation)) else { return 0 };
    let key = mix(scratch.hash, scratch.sample.ending.0.into()) | 1 << 63;
    let last_tick = (scratch.sample.time >> TICK_SHIFT) as u32;
    let finished = scratch.sample.ending != Ending::UNFINISHED;
    if finished && let Some(slot) = slot_with(table, key, key) {
        (slot.repeats, slot.last_tick) = (slot.repeats + 1, last_tick);
        return 1;
    }

    if scratch.sample.pid == 0 {
        identify(cpu);
    }
    (scratch.sample.tag, scratch.sample.thread_pointer) =
        (Tag::SAMPLE, Task::current().thread_pointer());
    if !finished {
        scratch.sample.key = 0;
        return send_miss(cpu);
    }
    scratch.sample.key = key;
    if send_sample(cpu) == 0 {
        return 0;
    }
    // With its bucket full, the stack is sent again next time.
    if let Some(slot) = slot_with(table, key, 0) {
        *slot = Slot { key, repeats: 0, last_tick };
    }
    1
}

/// The slot that holds `wanted` in the bucket of `key`.
#[inline(always)]
fn slot_with(table: &mut Table, key: u64, wanted: u64) -> Option<&mut Slot> {
    let bucket = &mut table.buckets[masked::<{ BUCKETS as u64 - 1 }>(key) as usize];
    bucket.iter_mut().find(|slot| slot.key == wanted)
}

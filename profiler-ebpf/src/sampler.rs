//! Taking a sample, as at each tick of a CPU's clock.

use core::ffi::c_void;

use aya_ebpf::helpers::generated;
use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use profiler_common::cache::HAS_WALKER;
use profiler_common::inflight::{BUCKETS, Slot, TICK_SHIFT, Table, WAYS, table_index};
use profiler_common::managed::Method;
use profiler_common::record::{Ending, MAX_KERNEL_FRAMES, State, Tag};
use profiler_common::step::Cursor;
use profiler_common::{arch, cache, mix};

use crate::managed::load_walker;
use crate::maps::{Cache, FRAME_SLOTS, TABLES, control, entry, scratch, setting};
use crate::memory::{masked, read_kernel, touch};
use crate::send::{room_for_stacks, send_miss, send_sample};
use crate::task::Task;
use crate::{cgroup, glance, selection, walk};

/// The record, and the frames of a usual stack.
const WARMED_LINES: usize = 12;

#[perf_event]
pub fn sample(context: PerfEventContext) -> u32 {
    at_tick::<true>(context)
}

/// Leaves every walk to the daemon, and so is far sooner verified.
#[perf_event]
pub fn sample_unwalked(context: PerfEventContext) -> u32 {
    at_tick::<false>(context)
}

#[inline(always)]
fn at_tick<const WALKS: bool>(context: PerfEventContext) -> u32 {
    // SAFETY: the helper has no preconditions, and the context starts with the interrupted registers.
    let (cpu, ip) = unsafe {
        (generated::bpf_get_smp_processor_id(), context.ctx.cast::<i64>().add(arch::IP).read())
    };
    take::<WALKS>(context.ctx.cast(), cpu, 1, State::RUNNING, ip < 0);
    0
}

#[inline(always)]
pub fn generation() -> u32 {
    // SAFETY: the field is valid.
    control().map_or(0, |it| unsafe { (&raw const it.generation).read_volatile() })
}

/// Samples the current task. `cpu` says which scratch space and tables to use.
#[inline(always)]
pub fn take<const WALKS: bool>(
    context: *mut c_void,
    cpu: u32,
    weight: u32,
    state: State,
    is_in_kernel: bool,
) {
    // It is read once, so that the whole sample is of one generation.
    let generation = generation();
    let (Some(scratch), Some(table)) = (scratch(cpu), entry(&TABLES, table_index(cpu, generation)))
    else {
        return;
    };
    // They have left the CPU's caches, and the last sample's bucket is the likeliest.
    let record = (&raw const scratch.miss).cast::<u64>();
    (0..WARMED_LINES).for_each(|line| touch(record.wrapping_add(8 * line)));
    touch(&bucket_of(table, scratch.last_key)[0].key);
    table.runs += u64::from(weight);
    (scratch.sample.generation, scratch.sample.weight, scratch.sample.state) =
        (generation, weight, state);
    scratch.last_key = 0;
    if begin(cpu) == 0 {
        table.out_of_scope += u64::from(weight);
        return;
    }
    if is_in_kernel && setting!(skips_stacks) == 0 {
        let (frames, size) = (scratch.frames.as_mut_ptr().cast(), 8 * MAX_KERNEL_FRAMES as u32);
        // SAFETY: there is room for these frames.
        let len = unsafe { generated::bpf_get_stack(context, frames, size, 0) };
        scratch.sample.kernel_frames = (len.max(0) as u64 / 8) as u16;
        hash_kernel_frames(cpu);
    }
    if find_user_stack(cpu) != 0 && WALKS {
        walk_user_stack(cpu);
    }
    if count_or_send(cpu) == 0 {
        table.ring_full += u64::from(weight);
    }
}

/// Starts a sample of the current task. Gives 0 if it is out of scope.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn begin(cpu: u32) -> i32 {
    let Some(scratch) = scratch(cpu) else { return 0 };
    glance::at_current(scratch);
    let sample = &mut scratch.sample;
    (sample.pid, sample.kernel_frames, sample.user_frames) = (0, 0, 0);
    let (entry, count) =
        cache::find_with_count(&Cache, sample.process_key).unwrap_or((0, HAS_WALKER));
    (scratch.mappings, scratch.may_have_walker) = (entry, (count & HAS_WALKER != 0).into());
    // The daemon installs mappings only for processes that it can see.
    if (entry == 0 || selection::is_active()) && identify(cpu) == 0 {
        return 0;
    }
    // SAFETY: the helper has no preconditions, and the references are valid. The verifier allows
    // arithmetic on a pointer only once it has been through memory.
    let (cgroups, name) = unsafe {
        sample.time = generated::bpf_ktime_get_ns();
        (
            (&raw const scratch.cgroups).read_volatile(),
            (&raw const sample.thread_name).cast::<[u64; 2]>().read(),
        )
    };
    let labels = mix(
        mix(sample.process_key, cgroups),
        u64::from(sample.state.0) << 32 | u64::from(sample.uid),
    );
    scratch.hash = mix(mix(labels, name[0]), name[1]);
    1
}

/// Fills in the labels that a repeat does not need. Gives 0 if the task is out of scope.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn identify(cpu: u32) -> i32 {
    let (Some(scratch), Some(control)) = (scratch(cpu), control()) else { return 0 };
    let task = Task(scratch.task);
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

/// Gives 0 unless there is one, and the cache has its mappings.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn find_user_stack(cpu: u32) -> i32 {
    let (Some(scratch), Some(control)) = (scratch(cpu), control()) else { return 0 };
    (scratch.sample.ending, scratch.sample.chain_steps) = (Ending::WHOLE, 0);
    (scratch.walker.method, scratch.sample.program_key) = (Method::NONE, 0);
    let miss = &mut scratch.miss;
    let process_stack = miss.cursor.process_stack;
    if process_stack == 0 || setting!(skips_stacks) != 0 {
        return 0;
    }
    read_kernel(&mut miss.registers, scratch.kernel_stack.wrapping_add(control.registers_offset));
    // Kernel threads that borrow an address space, and io_uring's workers, never ran user code.
    if miss.registers.0[arch::IP] == 0 {
        return 0;
    }
    miss.cursor = Cursor::new(&miss.registers, process_stack, setting!(address_mask));
    if scratch.may_have_walker != 0 {
        load_walker(cpu);
    }
    scratch.sample.ending = Ending::UNFINISHED;
    (scratch.mappings != 0).into()
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn walk_user_stack(cpu: u32) -> i32 {
    let Some(scratch) = scratch(cpu) else { return 0 };
    (scratch.range.len, scratch.window_len) = (0, 0);
    scratch.sample.ending = walk::walk(cpu);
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
    let mut key = mix(scratch.hash, scratch.sample.ending.0.into());
    let is_miss = scratch.sample.ending == Ending::UNFINISHED;
    // With no copy of their stacks, misses at one place end alike, and so can be counted too.
    let is_countable = !is_miss || room_for_stacks() == 0;
    if is_miss {
        key = mix(
            mix(key, scratch.miss.cursor.ip),
            if arch::HAS_LINK_REGISTER { scratch.miss.cursor.link } else { 0 },
        );
    }
    key |= 1 << 63;
    scratch.last_key = key;
    let last_tick = (scratch.sample.time >> TICK_SHIFT) as u32;
    if is_countable && let Some(slot) = slot_with(table, key, key) {
        (slot.repeats, slot.last_tick) =
            (slot.repeats.wrapping_add(scratch.sample.weight), last_tick);
        return 1;
    }

    if scratch.sample.pid == 0 {
        identify(cpu);
    }
    (scratch.sample.tag, scratch.sample.thread_pointer) =
        (Tag::SAMPLE, Task::current().thread_pointer());
    scratch.sample.key = if is_countable { key } else { 0 };
    if (if is_miss { send_miss(cpu) } else { send_sample(cpu) }) == 0 {
        return 0;
    }
    // With its bucket full, the stack is sent again next time.
    if is_countable
        && setting!(sends_all) == 0
        && let Some(slot) = slot_with(table, key, 0)
    {
        *slot = Slot { key, repeats: 0, last_tick };
    }
    1
}

/// The slot that holds `wanted` in the bucket of `key`.
#[inline(always)]
pub fn slot_with(table: &mut Table, key: u64, wanted: u64) -> Option<&mut Slot> {
    bucket_of(table, key).iter_mut().find(|slot| slot.key == wanted)
}

#[inline(always)]
fn bucket_of(table: &mut Table, key: u64) -> &mut [Slot; WAYS] {
    &mut table.buckets[masked::<{ BUCKETS as u64 - 1 }>(key) as usize]
}

//! The programs that run at an event in the current task: a probe, a tracepoint or an allocation.

use core::ffi::c_void;

use aya_ebpf::helpers::generated;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use profiler_common::arch::ARGUMENTS;
use profiler_common::inflight::table_index;
use profiler_common::mix;
use profiler_common::record::State;
use profiler_common::settings::{ALLOCATION_BYTES, LEVELS};

use crate::maps::{Scratch, TABLES, control, entry, scratch, setting};
use crate::memory::{add_atomically, field};
use crate::sampler::{self, generation, slot_with};
use crate::task::Task;

/// glibc passes smaller alignments on to `malloc`.
const MALLOC_ALIGNMENT: u64 = 16;

/// Runs `work` with scratch space and tables of its own, since an event can interrupt another, or
/// be preempted. The first of each CPU's are its clock's.
#[inline(always)]
pub fn exclusively(weight: u32, work: impl FnOnce(u32)) {
    // SAFETY: the helper has no preconditions.
    let first = unsafe { generated::bpf_get_smp_processor_id() };
    let cpu = claim(first) as u32;
    if cpu != 0 {
        work(cpu);
        scratch(cpu).into_iter().for_each(release);
    } else if let Some(table) = entry(&TABLES, table_index(first, generation())) {
        add_atomically(&mut table.nested, weight.into());
    }
}

#[inline(always)]
fn release(scratch: &mut Scratch) {
    add_atomically(&mut scratch.claims, u64::MAX);
}

/// Gives 0 if all are busy.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn claim(first: u32) -> i32 {
    for cpu in (1..LEVELS).map(|level| first.wrapping_add(level.wrapping_mul(setting!(cpus)))) {
        let Some(scratch) = scratch(cpu) else { break };
        add_atomically(&mut scratch.claims, 1);
        if scratch.claims == 1 {
            return cpu as i32;
        }
        release(scratch);
    }
    0
}

/// How many multiples of `unit` an amount counts as: at random, and on average exactly.
#[inline(always)]
pub fn rounded(amount: u64, unit: u64) -> u64 {
    // SAFETY: the helper has no preconditions.
    let random = u64::from(unsafe { generated::bpf_get_prandom_u32() });
    let offset = (((unit >> 16) * random) >> 16) + (((unit & 0xffff) * random) >> 32);
    amount.saturating_add(offset).checked_div(unit).unwrap_or(0)
}

#[inline(always)]
fn is_counting() -> bool {
    control().is_some_and(|it| it.counting_since != u64::MAX)
}

/// It touches its context only through helpers, so it is loaded as any type of program.
#[raw_tracepoint]
pub fn count(context: RawTracePointContext) -> u32 {
    let context = aya_ebpf::EbpfContext::as_ptr(&context);
    if is_counting() {
        exclusively(
            1,
            #[inline(always)]
            |cpu| {
                if setting!(skips_stacks) == 0 || count_again(cpu) == 0 {
                    sampler::take::<true>(context, cpu, 1, State::RUNNING, true);
                }
            },
        );
    }
    0
}

/// Counts an event of the same task as the last, which takes no more than its ID. Gives 0 otherwise.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn count_again(cpu: u32) -> i32 {
    let generation = generation();
    let (Some(scratch), Some(table)) = (scratch(cpu), entry(&TABLES, table_index(cpu, generation)))
    else {
        return 0;
    };
    let exec_id = field(Task::current().0, setting!(layout.task_exec_id));
    let id =
        mix(mix(mix(0, aya_ebpf::helpers::bpf_get_current_pid_tgid()), exec_id), generation.into());
    if core::mem::replace(&mut scratch.last_task, id) != id {
        return 0;
    }
    let key = scratch.last_key;
    if key == 0 {
        table.out_of_scope += 1;
    } else {
        let Some(slot) = slot_with(table, key, key) else { return 0 };
        slot.repeats += 1;
    }
    table.runs += 1;
    1
}

#[inline(always)]
fn allocation(context: RawTracePointContext, bytes: impl FnOnce([u64; 3]) -> u64) -> u32 {
    let context: *mut c_void = aya_ebpf::EbpfContext::as_ptr(&context);
    // SAFETY: a uprobe's context is the registers.
    let arguments = ARGUMENTS.map(|index| unsafe { context.cast::<u64>().add(index).read() });
    // More than this is a request that will fail.
    let weight = rounded(bytes(arguments), ALLOCATION_BYTES);
    if (1..1 << 26).contains(&weight) && is_counting() {
        exclusively(
            weight as u32,
            #[inline(always)]
            |cpu| sampler::take::<true>(context, cpu, weight as u32, State::RUNNING, false),
        );
    }
    0
}

#[raw_tracepoint]
pub fn malloc(context: RawTracePointContext) -> u32 {
    allocation(context, |[bytes, ..]| bytes)
}

#[raw_tracepoint]
pub fn calloc(context: RawTracePointContext) -> u32 {
    allocation(context, |[count, bytes, _]| count.wrapping_mul(bytes))
}

/// With no old block, it calls `malloc`.
#[raw_tracepoint]
pub fn realloc(context: RawTracePointContext) -> u32 {
    allocation(context, |[old, bytes, _]| if old == 0 { 0 } else { bytes })
}

#[raw_tracepoint]
pub fn aligned_alloc(context: RawTracePointContext) -> u32 {
    allocation(
        context,
        |[alignment, bytes, _]| if alignment > MALLOC_ALIGNMENT { bytes } else { 0 },
    )
}

#[raw_tracepoint]
pub fn posix_memalign(context: RawTracePointContext) -> u32 {
    allocation(
        context,
        |[_, alignment, bytes]| if alignment > MALLOC_ALIGNMENT { bytes } else { 0 },
    )
}

//! Time off the CPU. A thread's stack is taken as it comes back, when the length of its wait is
//! known, so most short waits cost no walk.

use aya_ebpf::helpers::generated;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use profiler_common::record::State;

use crate::events::{exclusively, rounded};
use crate::maps::{WAITS, control, scratch, setting};
use crate::memory::field;
use crate::sampler;
use crate::task::Task;

/// Past this many walks on one CPU in some 17 ms, samples are made to weigh twice as much.
const WALKS_PER_SPAN: u32 = 64;
const SPAN_SHIFT: u32 = 24;
const MAX_DOUBLINGS: u32 = 16;

/// As a thread last left its CPU.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Wait {
    /// Zero while it runs.
    pub since: u64,
    /// The kernel's sum of its waits for a CPU.
    pub queued: u64,
}

#[repr(C)]
pub struct Budget {
    span: u64,
    walks: u32,
    doublings: u32,
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { generated::bpf_ktime_get_ns() }
}

/// The entry of a thread that has none yet: it has been off its CPU from the start.
#[inline(always)]
pub fn wait_of(task: Task, id: u32) -> Option<&'static mut Wait> {
    let found = WAITS.get_ptr_mut(id).or_else(|| {
        WAITS
            .insert(id, Wait { since: task.start_time().max(1), queued: task.queued_time() }, 0)
            .ok()?;
        WAITS.get_ptr_mut(id)
    });
    // SAFETY: the kernel reuses a deleted entry, but does not free it.
    found.map(|it| unsafe { &mut *it })
}

/// How long it has waited while the profiler was counting.
#[inline(always)]
pub fn length(wait: &Wait, now: u64) -> u64 {
    let since = control().map_or(u64::MAX, |it| it.counting_since);
    if wait.since == 0 { 0 } else { now.saturating_sub(wait.since.max(since)) }
}

#[raw_tracepoint(tracepoint = "sched_switch")]
pub fn switch_out(_: RawTracePointContext) -> u32 {
    let (task, id) = (Task::current(), aya_ebpf::helpers::bpf_get_current_pid_tgid() as u32);
    if field::<u32>(task.0, setting!(layout.task_exit_state)) != 0 {
        let _ = WAITS.remove(id);
    } else if id != 0
        && let Some(wait) = wait_of(task, id)
    {
        *wait = Wait { since: now(), queued: task.queued_time() };
    }
    0
}

#[inline(always)]
fn switch_in(context: RawTracePointContext) -> Option<()> {
    let (task, id) = (Task::current(), aya_ebpf::helpers::bpf_get_current_pid_tgid() as u32);
    let (wait, now) = (wait_of(task, Some(id).filter(|it| *it != 0)?)?, now());
    let length = length(wait, now);
    wait.since = 0;
    let weight =
        Some(rounded(length, setting!(period)).min(u32::MAX.into())).filter(|it| *it != 0)?;
    // One walk stands for the whole wait, so a wait of two parts is sent twice.
    let queued = task.queued_time().wrapping_sub(wait.queued).min(length);
    let queued = rounded(weight.wrapping_mul(queued >> 8), length >> 8).min(weight);
    let blocked = if task.waits_for_disk() { State::DISK } else { State::SLEEP };
    let context = aya_ebpf::EbpfContext::as_ptr(&context);
    exclusively(
        weight as u32,
        #[inline(always)]
        |cpu| {
            for (weight, state) in [(weight - queued, blocked), (queued, State::QUEUED)] {
                let weight = within_budget(cpu, weight) as u32;
                if weight != 0 {
                    sampler::take::<true>(context, cpu, weight, state, true);
                }
            }
        },
    );
    None
}

/// Thins samples out as they become many, and makes the others weigh as much more.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn within_budget(cpu: u32, weight: u64) -> i32 {
    let Some(scratch) = scratch(cpu).filter(|_| weight != 0) else { return 0 };
    let (budget, span) = (&mut scratch.budget, now() >> SPAN_SHIFT);
    if core::mem::replace(&mut budget.span, span) != span {
        budget.doublings =
            budget.doublings.saturating_sub((budget.walks < WALKS_PER_SPAN / 4).into());
        budget.walks = 0;
    }
    // Of the sample before, since only those that are selected are walked.
    budget.walks += u32::from(core::mem::take(&mut scratch.last_key) != 0);
    if budget.walks > WALKS_PER_SPAN {
        (budget.doublings, budget.walks) =
            ((budget.doublings + 1).min(MAX_DOUBLINGS), WALKS_PER_SPAN / 2);
    }
    rounded(weight, 1u64.wrapping_shl(budget.doublings)).wrapping_shl(budget.doublings) as i32
}

/// From Linux 6.16. It also runs where the scheduler has kept the same task.
#[raw_tracepoint(tracepoint = "sched_exit_tp")]
pub fn schedule_exit(context: RawTracePointContext) -> u32 {
    if context.arg::<u64>(0) as u8 != 0 {
        switch_in(context);
    }
    0
}

/// As a kprobe, on older kernels.
#[raw_tracepoint]
pub fn finish_switch(context: RawTracePointContext) -> u32 {
    switch_in(context);
    0
}

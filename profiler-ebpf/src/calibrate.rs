//! Runs once, inside a system call of the daemon, to learn what BTF does not say.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use aya_log_ebpf::debug;
use profiler_common::arch::FOURTH_SYSCALL_ARGUMENT;
use profiler_common::settings::CALIBRATION_MARK;

use crate::maps::{control, setting};
use crate::memory::field;
use crate::task::{Task, upid};

#[raw_tracepoint]
pub fn calibrate(context: RawTracePointContext) -> u32 {
    let Some(control) = control() else { return 0 };
    let task = Task::current();
    let (level, pid) = task.pid_level();
    control.pid_level = level;
    control.pid_namespace = upid(pid, level)[1];

    // The user registers top the kernel stack, whose size and padding depend on the build.
    let stack = task.kernel_stack();
    let offsets = (0..8u32).map(|it| {
        (1u32 << (14 + it / 2)).wrapping_sub(it % 2 * 16 + setting!(layout.pt_regs_size))
    });
    for offset in offsets.rev() {
        let argument = offset.wrapping_add(8 * FOURTH_SYSCALL_ARGUMENT as u32);
        if field::<u64>(stack, argument) == CALIBRATION_MARK {
            control.registers_offset = offset.into();
        }
    }
    debug!(
        &context,
        "user registers at {}, PID namespace at depth {}", control.registers_offset, level
    );
    0
}

//! What the programs read of a `task_struct`.

use aya_ebpf::helpers::generated;
use profiler_common::cache::process_key;
use profiler_common::mix;
use profiler_common::settings::Control;

use crate::maps::setting;
use crate::memory::field;

/// A `struct upid` is a number, padded, and then its namespace.
const UPID_BYTES: u32 = 16;

#[derive(Clone, Copy)]
pub struct Task(pub u64);

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper has no preconditions.
        Self(unsafe { generated::bpf_get_current_task() })
    }

    #[inline(always)]
    pub fn leader(self) -> Self {
        Self(field(self.0, setting!(layout.task_leader)))
    }

    #[inline(always)]
    pub fn start_time(self) -> u64 {
        field(self.0, setting!(layout.task_start_time))
    }

    /// The address of its `mm_struct`, or zero.
    #[inline(always)]
    pub fn memory(self) -> u64 {
        field(self.0, setting!(layout.task_mm))
    }

    #[inline(always)]
    pub fn waits_for_disk(self) -> bool {
        let bit = setting!(layout.task_in_iowait);
        field::<u8>(self.0, bit / 8) >> (bit % 8) & 1 != 0
    }

    /// How long it has waited for a CPU in all.
    #[inline(always)]
    pub fn queued_time(self) -> u64 {
        field(self.0, setting!(layout.task_queued_time))
    }

    /// How often it has been given a CPU.
    #[inline(always)]
    pub fn arrivals(self) -> u32 {
        field(self.0, setting!(layout.task_arrivals))
    }

    #[inline(always)]
    pub fn kernel_stack(self) -> u64 {
        field(self.0, setting!(layout.task_stack))
    }

    /// The depth of its PID namespace, and the address of its `struct pid`.
    #[inline(always)]
    pub fn pid_level(self) -> (u32, u64) {
        let pid = field(self.0, setting!(layout.task_pid));
        (field(pid, setting!(layout.pid_level)), pid)
    }

    /// Its ID in the daemon's PID namespace, if it can be seen from there.
    #[inline(always)]
    pub fn visible_id(self, control: &Control) -> Option<u32> {
        let (level, pid) = self.pid_level();
        let [number, namespace] = upid(pid, control.pid_level);
        (level >= control.pid_level && namespace == control.pid_namespace).then_some(number as u32)
    }

    #[inline(always)]
    pub fn mount_namespace(self) -> u32 {
        let namespaces = field(self.0, setting!(layout.task_nsproxy));
        field(field(namespaces, setting!(layout.nsproxy_mounts)), setting!(layout.mounts_number))
    }

    #[inline(always)]
    pub fn thread_pointer(self) -> u64 {
        field(self.0, setting!(layout.task_thread_pointer))
    }

    /// Tells the file that it runs from other files, even one that reused the inode number.
    #[inline(always)]
    pub fn program_key(self) -> u64 {
        let file = field(self.memory(), setting!(layout.mm_exe_file));
        let inode = field(file, setting!(layout.file_inode));
        let generation: u32 = field(inode, setting!(layout.inode_generation));
        let number = mix(setting!(seed), field(inode, setting!(layout.inode_number)));
        process_key(mix(mix(number, generation.into()), field(inode, setting!(layout.inode_size))))
    }
}

/// The number and the namespace of a `struct pid` at one depth.
#[inline(always)]
pub fn upid(pid: u64, level: u32) -> [u64; 2] {
    field(pid, setting!(layout.pid_numbers).wrapping_add(level.wrapping_mul(UPID_BYTES)))
}

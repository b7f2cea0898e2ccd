//! What the daemon tells the eBPF programs.

use bytemuck::{Pod, Zeroable};

use crate::record::Comm;

pub const MAX_SELECTED_NAMES: usize = 8;
pub const REJECTED_CGROUPS: usize = 1024;
pub const LEVELS: u32 = 4;
pub const THREAD_BATCH: usize = 64;
/// What one sample of allocations stands for.
pub const ALLOCATION_BYTES: u64 = 16 << 10;
/// How many kernel addresses one run of the naming program takes.
pub const KERNEL_NAME_BATCH: u32 = 64;
/// Passed as an unused system call argument, for calibration to find among the saved registers.
pub const CALIBRATION_MARK: u64 = 0x696e_666c_6967_6874;

/// A kernel address, and the place for the kernel's line about it. Zero is no address.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct KernelName {
    pub address: u64,
    pub line: [u8; 600],
}

/// Byte offsets in the running kernel's structures, from its BTF.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct KernelLayout {
    pub task_stack: u32,
    pub task_mm: u32,
    pub task_leader: u32,
    pub task_pid: u32,
    pub task_start_time: u32,
    pub task_exec_id: u32,
    pub task_group_id: u32,
    pub task_comm: u32,
    pub task_credentials: u32,
    pub credentials_user: u32,
    pub task_nsproxy: u32,
    pub task_cgroups: u32,
    pub task_thread_pointer: u32,
    /// In bits.
    pub task_in_execve: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub mm_start_stack: u32,
    pub mm_exe_file: u32,
    pub file_inode: u32,
    pub inode_number: u32,
    pub inode_generation: u32,
    pub inode_size: u32,
    pub nsproxy_mounts: u32,
    pub mounts_number: u32,
    /// Zero in a kernel without cgroups.
    pub css_set_unified: u32,
    /// `u32::MAX` in a kernel without the pids controller. It is zero where that is the first.
    pub css_set_pids: u32,
    pub css_cgroup: u32,
    pub cgroup_node: u32,
    pub node_parent: u32,
    pub node_name: u32,
    pub node_id: u32,
    pub pt_regs_size: u32,
    /// These are for threads that are off their CPUs, and zero if they are not needed.
    pub task_id: u32,
    pub task_state: u32,
    pub task_exit_state: u32,
    pub task_on_cpu: u32,
    pub task_arrivals: u32,
    pub task_queued_time: u32,
    /// In bits.
    pub task_in_iowait: u32,
    pub task_pid_links: u32,
    pub pid_tasks: u32,
    pub namespace_ids: u32,
    pub node_slots: u32,
    pub padding: u32,
}

/// Fixed at load time, so that the verifier drops the code of features that are off.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Settings {
    pub layout: KernelLayout,
    /// Makes stack keys unpredictable.
    pub seed: u64,
    pub address_mask: u64,
    pub ring_bytes: u64,
    /// The time that one sample stands for. Zero in a dump of threads.
    pub period: u64,
    /// How many are possible. Each level of scratch spaces and pairs of tables has as many.
    pub cpus: u32,
    pub skips_stacks: u32,
    /// Whether each sample is sent, and none counted as a repeat.
    pub sends_all: u32,
    /// Whether the kernel gives the current task as a pointer that can be followed directly.
    pub has_typed_tasks: u32,
    pub selects_pids: u32,
    pub selects_cgroups: u32,
    pub selected_name_count: u64,
    pub selected_names: [Comm; MAX_SELECTED_NAMES],
}

/// Shared memory that changes seldom.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Control {
    /// Written by the daemon. Its low bit picks the in-flight table.
    pub generation: u32,
    /// The next three are found by the calibration program.
    pub pid_level: u32,
    pub pid_namespace: u64,
    /// Where a task's user registers are, from the start of its kernel stack.
    pub registers_offset: u64,
    /// Older processes may be unknown to the daemon, which must then read `/proc` at once.
    pub known_since: u64,
    /// When the daemon last came by, or was called for the sake of a runtime.
    pub visited_at: u64,
    /// Until then some runtime's functions die so young that their names cannot wait.
    pub hurry_until: u64,
    /// Events and waits before this do not count. `u64::MAX` in a pause.
    pub counting_since: u64,
    /// The threads to report, by their IDs. Zero is none.
    pub wanted_threads: [u64; THREAD_BATCH],
    /// Cgroups that are not selected, each at its ID modulo the length.
    pub rejected_cgroups: [u64; REJECTED_CGROUPS],
}

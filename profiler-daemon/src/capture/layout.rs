//! Where the running kernel keeps what the eBPF programs read. Rust has no CO-RE to do this.

use std::fs::File;

use anyhow::{Context, Result};
use profiler_common::settings::KernelLayout;

use super::btf::Btf;

pub const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";
const THREAD_POINTER: &str =
    if cfg!(target_arch = "x86_64") { "thread.fsbase" } else { "thread.uw.tp_value" };

/// Every name that is looked up below. Nothing else of the kernel's 6 MB of types is kept.
const NAMES: &str = "task_struct stack mm group_leader thread_pid start_time self_exec_id comm \
    nsproxy cgroups thread thread_struct fsbase uw tp_value in_execve pid level numbers mm_struct \
    start_stack exe_file file f_inode inode i_ino i_generation i_size mnt_ns mnt_namespace ns ns_common \
    inum css_set dfl_cgrp subsys cgroup_subsys_id pids_cgrp_id cgroup_subsys_state cgroup kn \
    kernfs_node __parent parent name id pt_regs bpf_func_id BPF_FUNC_snprintf \
    bpf_iter_bpf_map_elem tgid __state state exit_state on_cpu sched_info pcount run_delay in_iowait \
    real_cred cred uid pid_links tasks pid_namespace idr idr_rt xarray xa_head xa_node slots \
    BPF_FUNC_get_current_task_btf";

pub struct Kernel {
    pub layout: KernelLayout,
    pub has_typed_tasks: bool,
    /// In a kernel without `bpf_snprintf`, the BTF ID of the iterator over a map's elements.
    pub naming_iterator: Option<u32>,
}

/// `has_waits` if threads are followed off their CPUs, which not every kernel allows.
pub fn read(has_waits: bool) -> Result<Kernel> {
    let btf = File::open(BTF_PATH)
        .and_then(|file| Btf::read(file, NAMES))
        .with_context(|| format!("cannot read {BTF_PATH}"))?;
    let bits = |structure: &str, member: &str| {
        // A name that was not kept would look like a member that this kernel lacks.
        debug_assert!(
            member.split('.').chain([structure]).all(|it| NAMES.split(' ').any(|name| name == it))
        );
        btf.bit_offset(structure, member)
            .with_context(|| format!("this kernel's `struct {structure}` has no `{member}`"))
    };
    let at = |structure: &str, member: &str| bits(structure, member).map(|bits| bits / 8);
    let optional = |structure: &str, member: &str| at(structure, member).unwrap_or(0);
    let waiting =
        |structure: &str, member: &str| if has_waits { at(structure, member) } else { Ok(0) };
    let pids_controller = btf.enumerator("cgroup_subsys_id", "pids_cgrp_id");
    let layout = KernelLayout {
        task_stack: at("task_struct", "stack")?,
        task_mm: at("task_struct", "mm")?,
        task_leader: at("task_struct", "group_leader")?,
        task_pid: at("task_struct", "thread_pid")?,
        task_start_time: at("task_struct", "start_time")?,
        task_exec_id: at("task_struct", "self_exec_id")?,
        task_comm: at("task_struct", "comm")?,
        task_nsproxy: at("task_struct", "nsproxy")?,
        task_cgroups: optional("task_struct", "cgroups"),
        task_thread_pointer: at("task_struct", THREAD_POINTER)?,
        task_in_execve: bits("task_struct", "in_execve")?,
        pid_level: at("pid", "level")?,
        pid_numbers: at("pid", "numbers")?,
        mm_start_stack: at("mm_struct", "start_stack")?,
        mm_exe_file: at("mm_struct", "exe_file")?,
        file_inode: at("file", "f_inode")?,
        inode_number: at("inode", "i_ino")?,
        inode_generation: at("inode", "i_generation")?,
        inode_size: at("inode", "i_size")?,
        nsproxy_mounts: at("nsproxy", "mnt_ns")?,
        mounts_number: at("mnt_namespace", "ns.inum")?,
        css_set_unified: optional("css_set", "dfl_cgrp"),
        css_set_pids: pids_controller
            .map_or(u32::MAX, |index| optional("css_set", "subsys") + 8 * index),
        css_cgroup: optional("cgroup_subsys_state", "cgroup"),
        cgroup_node: optional("cgroup", "kn"),
        // Renamed in 6.15.
        node_parent: at("kernfs_node", "__parent").or_else(|_| at("kernfs_node", "parent"))?,
        node_name: at("kernfs_node", "name")?,
        node_id: at("kernfs_node", "id")?,
        pt_regs_size: btf.size_of("pt_regs").context("this kernel has no `struct pt_regs`")?,
        task_id: waiting("task_struct", "pid")?,
        task_group_id: at("task_struct", "tgid")?,
        // Renamed in 5.14.
        task_state: waiting("task_struct", "__state")
            .or_else(|_| waiting("task_struct", "state"))?,
        task_exit_state: waiting("task_struct", "exit_state")?,
        task_on_cpu: waiting("task_struct", "on_cpu")?,
        task_arrivals: waiting("task_struct", "sched_info.pcount")?,
        task_queued_time: waiting("task_struct", "sched_info.run_delay")?,
        task_in_iowait: bits("task_struct", "in_iowait")?,
        task_credentials: at("task_struct", "real_cred")?,
        task_pid_links: waiting("task_struct", "pid_links")?,
        credentials_user: at("cred", "uid")?,
        pid_tasks: waiting("pid", "tasks")?,
        namespace_ids: waiting("pid_namespace", "idr.idr_rt.xa_head")?,
        node_slots: waiting("xa_node", "slots")?,
        padding: 0,
    };
    let naming_iterator = match btf.enumerator("bpf_func_id", "BPF_FUNC_snprintf") {
        Some(_) => None,
        None => Some(btf.function_id("bpf_iter_bpf_map_elem").context("no BPF iterators")?),
    };
    let has_typed_tasks = btf.enumerator("bpf_func_id", "BPF_FUNC_get_current_task_btf").is_some();
    Ok(Kernel { layout, has_typed_tasks, naming_iterator })
}

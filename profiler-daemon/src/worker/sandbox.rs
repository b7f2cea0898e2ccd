//! Takes from a worker everything but its descriptors and some memory.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_int, c_long, c_void};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::path::PathBuf;

use anyhow::Result;
use rustix::process::{self, DumpableBehavior, Gid, Resource, Rlimit, Uid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};
use seccompiler::{BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition};
use seccompiler::{SeccompFilter, SeccompRule};

const NOBODY: u32 = 65534;
const HANDED: &str = "/handed/";

const ALLOWED: &[c_long] = &[
    libc::SYS_recvmsg,
    libc::SYS_recvfrom,
    libc::SYS_sendmsg,
    libc::SYS_sendto,
    libc::SYS_read,
    libc::SYS_write,
    libc::SYS_close,
    libc::SYS_dup,
    libc::SYS_fstat,
    libc::SYS_brk,
    libc::SYS_mmap,
    libc::SYS_mremap,
    libc::SYS_munmap,
    libc::SYS_madvise,
    libc::SYS_futex,
    libc::SYS_getrandom,
    libc::SYS_clock_gettime,
    libc::SYS_sigaltstack,
    libc::SYS_rt_sigreturn,
    libc::SYS_exit_group,
];

/// A path that opens this descriptor inside the sandbox, for a library that takes only paths.
/// `/proc/self/fd` would not do, as it checks permissions that the worker no longer has.
///
/// With `.dwp` added, the path opens `package`.
pub fn path_of(file: BorrowedFd, package: Option<BorrowedFd>) -> PathBuf {
    format!("{HANDED}{}+{}", file.as_raw_fd(), package.map_or(-1, |it| it.as_raw_fd())).into()
}

fn descriptor_at(path: &CStr) -> Option<c_int> {
    let (file, package) = path.to_str().ok()?.strip_prefix(HANDED)?.split_once('+')?;
    package.strip_suffix(".dwp").unwrap_or(file).parse().ok()
}

/// Mapped files do not count as heap.
pub fn enter(heap_bytes: u64) -> Result<()> {
    process::setrlimit(
        Resource::Data,
        Rlimit { current: Some(heap_bytes), maximum: Some(heap_bytes) },
    )?;
    // Where memory runs out all the same, the kernel should take a worker, which is replaced.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    if thread::capabilities(None)?.effective.contains(CapabilitySet::SETUID | CapabilitySet::SETGID)
    {
        let (user, group) = (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY));
        thread::set_thread_groups(&[])?;
        thread::set_thread_res_gid(group, group, group)?;
        thread::set_thread_res_uid(user, user, user)?;
    }
    let none = CapabilitySet::empty();
    thread::set_capabilities(
        None,
        CapabilitySets { effective: none, permitted: none, inheritable: none },
    )?;
    // It holds other users' files, so no process of the same user may look into it.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    // SAFETY: the action is complete, and its handler is safe to run in a signal.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (refuse as *const () as usize, libc::SA_SIGINFO);
        libc::sigaction(libc::SIGSYS, &action, std::ptr::null_mut());
        // A service manager signals all of a service's processes, and the daemon needs it to the end.
        libc::signal(libc::SIGTERM, libc::SIG_IGN);
        // Rust's handlers could not remove themselves in here, and a crash would repeat for ever.
        libc::signal(libc::SIGSEGV, libc::SIG_DFL);
        libc::signal(libc::SIGBUS, libc::SIG_DFL);
    }

    let mut rules: BTreeMap<_, _> = ALLOWED.iter().map(|&call| (call, Vec::new())).collect();
    let of_descriptor = libc::AT_EMPTY_PATH as u64;
    for (call, flags) in [(libc::SYS_statx, 2), (libc::SYS_newfstatat, 3)] {
        let has_flag = SeccompCmpOp::MaskedEq(of_descriptor);
        let condition =
            SeccompCondition::new(flags, SeccompCmpArgLen::Dword, has_flag, of_descriptor)?;
        rules.insert(call, vec![SeccompRule::new(vec![condition])?]);
    }
    let architecture = std::env::consts::ARCH.try_into()?;
    let filter =
        SeccompFilter::new(rules, SeccompAction::Trap, SeccompAction::Allow, architecture)?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}

/// Stands in for each system call that is not allowed. No file exists but those of [`path_of`].
extern "C" fn refuse(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes the interrupted context, and `openat`'s caller a valid path.
    unsafe {
        let machine = &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext;
        #[cfg(target_arch = "x86_64")]
        let (call, path, result) = {
            let registers = &mut machine.gregs;
            let (call, path) =
                (registers[libc::REG_RAX as usize], registers[libc::REG_RSI as usize]);
            (call, path, &mut registers[libc::REG_RAX as usize])
        };
        #[cfg(target_arch = "aarch64")]
        let (call, path, result) =
            (machine.regs[8] as c_long, machine.regs[1], &mut machine.regs[0]);
        let path = (call == libc::SYS_openat).then(|| CStr::from_ptr(path as _));
        let handed = path.and_then(descriptor_at);
        *result =
            handed.map(|file| libc::dup(file)).filter(|&file| file >= 0).unwrap_or(-libc::ENOENT)
                as _;
    }
}

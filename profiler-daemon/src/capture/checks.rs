//! What the host must offer, and what to do where it does not.

use std::io;

use anyhow::{Result, anyhow};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities};

use super::{Capture, Options, Targets, cpus, layout, perf};

const OLDEST_KERNEL: Version = [5, 10, 0];
/// From 5.19, hardened usercopy took a lock that a sample can interrupt. Commit d319f344561d
/// fixed that in 6.4 and 6.1.36.
const DEADLOCKING_KERNELS: [std::ops::Range<Version>; 2] =
    [[5, 19, 0]..[6, 1, 36], [6, 2, 0]..[6, 4, 0]];
const MAX_RATE: &str = "/proc/sys/kernel/perf_event_max_sample_rate";
const VERIFIER_LIMIT: u32 = 1_000_000;

type Version = [u32; 3];

/// One line of `inflight doctor`.
pub struct Check {
    pub name: &'static str,
    /// What was found, or the cause of the failure and its cure.
    pub outcome: Result<String>,
    /// Whether the profiler works, though less well, without it.
    pub optional: bool,
}

/// Runs every check. Those that need privileges run only if there are some.
pub fn all(frequency: u32) -> Vec<Check> {
    let required = |name, outcome| Check { name, outcome, optional: false };
    let mut checks: Vec<Check> =
        prerequisites(frequency).map(|(name, outcome)| required(name, outcome)).into();
    if checks.iter().all(|check| check.outcome.is_ok()) {
        checks.push(required("perf events", perf_events(frequency).map_err(with_cure)));
        checks.push(required("BPF programs", programs(frequency).map_err(with_cure)));
    }
    checks.push(Check { name: "file access", outcome: file_access(), optional: true });
    checks
}

/// The checks that are cheap enough for every start.
pub(super) fn require_supported(frequency: u32) -> Result<()> {
    prerequisites(frequency).into_iter().try_for_each(|(_, outcome)| outcome.map(drop))
}

fn prerequisites(frequency: u32) -> [(&'static str, Result<String>); 6] {
    // Before 5.11, BPF maps count as locked memory. A refusal shows later, with its cure.
    let _ = setrlimit(Resource::Memlock, Rlimit { current: None, maximum: None });
    let uname = rustix::system::uname();
    let (release, build) = (uname.release().to_string_lossy(), uname.version().to_string_lossy());
    [
        ("kernel", kernel(&release, &build)),
        ("BTF", btf()),
        ("privileges", privileges()),
        ("lockdown", lockdown()),
        ("/proc", proc_filesystem()),
        ("sample rate", rate(frequency)),
    ]
}

fn problem(cause: impl AsRef<str>, cure: impl AsRef<str>) -> anyhow::Error {
    anyhow!("{}\n  To fix it: {}.", cause.as_ref(), cure.as_ref())
}

/// Adds a cure to an error from a system call that the kernel refused.
pub(super) fn with_cure(error: anyhow::Error) -> anyhow::Error {
    let code = error.chain().find_map(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error());
    let cure = match code {
        Some(libc::EPERM) if maps_are_limited() => {
            "raise the limit on locked memory (ulimit -l unlimited). In a container, also allow \
             bpf and perf_event_open in its seccomp profile, and do not use a user namespace"
        }
        Some(libc::EPERM | libc::EACCES) if !format!("{error}").contains("processed ") => {
            "run as root outside any user namespace, and allow bpf and perf_event_open in seccomp \
             and SELinux. With kernel.perf_event_paranoid above 2, CAP_SYS_ADMIN is needed too"
        }
        Some(libc::ENOSYS) => "use a kernel with CONFIG_BPF_SYSCALL and CONFIG_PERF_EVENTS",
        Some(libc::EMFILE) => "raise the limit on open files (ulimit -n)",
        Some(libc::ENOMEM) => "free some memory, or raise the cgroup's limit",
        _ => "please report this, with the output of `uname -a`",
    };
    problem(format!("{error:#}"), cure)
}

fn maps_are_limited() -> bool {
    let version = parse_version(&rustix::system::uname().release().to_string_lossy());
    version < [5, 11, 0] && getrlimit(Resource::Memlock).current.is_some()
}

fn parse_version(text: &str) -> Version {
    let mut numbers =
        text.split(|c: char| !c.is_ascii_digit()).map(|part| part.parse().unwrap_or(0));
    std::array::from_fn(|_| numbers.next().unwrap_or(0))
}

fn kernel(release: &str, build: &str) -> Result<String> {
    // Debian calls every 6.1 kernel 6.1.0-N, and gives the true version in the build string.
    let version = parse_version(build.split_once(" Debian ").map_or(release, |(_, rest)| rest));
    if version < OLDEST_KERNEL {
        return Err(problem(format!("Linux {release} is too old"), "use Linux 5.10 or later"));
    }
    if DEADLOCKING_KERNELS.iter().any(|range| range.contains(&version)) {
        return Err(problem(
            format!("Linux {release} can deadlock when BPF reads a process's memory"),
            "use Linux 6.1.36 or a later 6.1, or 6.4 or later",
        ));
    }
    Ok(format!("Linux {release}"))
}

fn btf() -> Result<String> {
    std::fs::File::open(layout::BTF_PATH).map(|_| layout::BTF_PATH.to_owned()).map_err(|error| {
        problem(
            format!("cannot read the kernel's type information at {}: {error}", layout::BTF_PATH),
            "use a kernel built with CONFIG_DEBUG_INFO_BTF; in a container, mount /sys",
        )
    })
}

fn missing(wanted: CapabilitySet) -> Result<String> {
    let lacking = wanted - capabilities(None)?.effective;
    Ok(lacking.iter_names().map(|(name, _)| format!("CAP_{name}")).collect::<Vec<_>>().join(", "))
}

fn privileges() -> Result<String> {
    let lacking = missing(CapabilitySet::BPF | CapabilitySet::PERFMON)?;
    if lacking.is_empty() || missing(CapabilitySet::SYS_ADMIN)?.is_empty() {
        return Ok("may load BPF programs and open perf events".to_owned());
    }
    Err(problem(format!("this process lacks {lacking}"), "run it with sudo, or grant that"))
}

/// Whether other users' programs can be opened, to be unwound and named.
pub fn file_access() -> Result<String> {
    let lacking = missing(CapabilitySet::SYS_PTRACE | CapabilitySet::DAC_READ_SEARCH)?;
    if lacking.is_empty() {
        return Ok("may read every process's programs".to_owned());
    }
    Err(problem(
        format!("without {lacking}, stacks of other users' processes may be cut short"),
        "run with sudo, or grant that",
    ))
}

fn lockdown() -> Result<String> {
    let modes = std::fs::read_to_string("/sys/kernel/security/lockdown").unwrap_or_default();
    if modes.contains("[confidentiality]") {
        return Err(problem(
            "the kernel is locked down for confidentiality, so BPF cannot read its memory",
            "boot with lockdown=integrity",
        ));
    }
    Ok("BPF may read kernel memory".to_owned())
}

fn proc_filesystem() -> Result<String> {
    let own = std::fs::read_link("/proc/self").unwrap_or_default();
    if own.as_os_str() == std::process::id().to_string().as_str() {
        return Ok("shows this PID namespace".to_owned());
    }
    Err(problem(
        "/proc is missing, or shows another PID namespace",
        "mount one for this namespace, as `unshare --mount-proc` does",
    ))
}

fn rate(frequency: u32) -> Result<String> {
    let limit = std::fs::read_to_string(MAX_RATE).map_err(|error| {
        with_cure(anyhow!(io::Error::from_raw_os_error(libc::ENOSYS)).context(error))
    })?;
    let limit: u32 = limit.trim().parse()?;
    if frequency > limit {
        return Err(problem(
            format!("{frequency} Hz is above the kernel's limit of {limit} Hz"),
            format!("choose a lower rate with -F, or raise {MAX_RATE}"),
        ));
    }
    Ok(format!("up to {limit} Hz"))
}

fn perf_events(frequency: u32) -> Result<String> {
    let online = cpus::online()?;
    for &cpu in &online {
        perf::open_clock(cpu, frequency)
            .map_err(|error| anyhow!(error).context(format!("cannot open CPU {cpu}'s clock")))?;
    }
    Ok(format!("open on {} CPUs", online.len()))
}

fn programs(frequency: u32) -> Result<String> {
    let targets = Targets { by_pid: true, by_cgroup: true, names: vec![[1; 16]] };
    let verified = Capture::load_unchecked(&Options { frequency, targets, ..Options::default() })?
        .verified_instructions;
    Ok(format!("load; the verifier walks {verified} of its {VERIFIER_LIMIT} instructions"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_are_judged_by_their_true_version() {
        let debian = |version| format!("#1 SMP PREEMPT_DYNAMIC Debian {version}-1 (2024-02-01)");
        assert!(
            kernel("6.1.0-9-amd64", &debian("6.1.27"))
                .unwrap_err()
                .to_string()
                .contains("deadlock")
        );
        assert!(kernel("6.1.0-37-amd64", &debian("6.1.140")).is_ok());
        assert!(
            kernel("5.4.0-150-generic", "#167-Ubuntu").unwrap_err().to_string().contains("too old")
        );
        assert!(kernel("5.19.0-46-generic", "#47-Ubuntu").is_err());
        assert!(kernel("5.15.0-91-generic", "#101-Ubuntu").is_ok());
        assert!(kernel("6.8.0", "#1").is_ok());
    }
}

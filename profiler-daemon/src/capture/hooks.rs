//! The programs that run elsewhere than at a CPU's own perf event, and attaching them.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result, bail};
use perf_event_open_sys::bindings::{PERF_TYPE_TRACEPOINT, perf_event_attr};

use super::loader::Loader;
use super::syscall::{self, ProgramKind};
use super::{Trigger, cpus, perf, tracepoints};

const SOURCES: &str = "/sys/bus/event_source/devices";
/// Each is also the name of its program.
pub const ALLOCATORS: [&str; 5] =
    ["malloc", "calloc", "realloc", "aligned_alloc", "posix_memalign"];

/// A place in a file.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub struct Site {
    pub offset: u64,
    /// Of the counter by which a USDT probe learns that it is wanted. Zero if it has none.
    pub semaphore: u64,
}

/// Dropping it detaches them.
#[derive(Default)]
pub struct Hooks {
    links: Vec<OwnedFd>,
    /// For uprobes: the one that counts, or one for each of [`ALLOCATORS`].
    programs: Vec<OwnedFd>,
}

fn source_type(name: &str) -> Result<u32> {
    let text = std::fs::read_to_string(format!("{SOURCES}/{name}/type"));
    text.ok()
        .and_then(|it| it.trim().parse().ok())
        .with_context(|| format!("this kernel has no {name}s"))
}

pub fn has_uprobes() -> bool {
    source_type("uprobe").is_ok()
}

pub fn can_see_waits() -> bool {
    source_type("kprobe").is_ok() || tracepoints::raw().iter().any(|it| it == "sched_exit_tp")
}

fn probe(
    source: u32,
    name: &CString,
    site: Site,
    pid: Option<u32>,
    program: BorrowedFd,
) -> io::Result<OwnedFd> {
    let mut attr =
        perf_event_attr { type_: source, config: site.semaphore << 32, ..Default::default() };
    (attr.__bindgen_anon_3.config1, attr.__bindgen_anon_4.config2) =
        (name.as_ptr() as u64, site.offset);
    attach(attr, pid, program)
}

/// `pid` is none for all processes. A program then runs on every CPU, whichever the event is of.
fn attach(attr: perf_event_attr, pid: Option<u32>, program: BorrowedFd) -> io::Result<OwnedFd> {
    let cpu = cpus::online().ok().and_then(|it| it.first().copied()).filter(|_| pid.is_none());
    let event = perf::open(attr, pid, cpu)?;
    perf::start(event.as_fd(), program).map(|()| event)
}

impl Hooks {
    pub(super) fn load(loader: &mut Loader, trigger: &Trigger) -> Result<Self> {
        let mut hooks = Self::default();
        match trigger {
            Trigger::Waits | Trigger::ClockAndWaits => {
                // In this order, no thread comes back from a wait that was never seen to begin.
                hooks.trace(loader, "switch_out", &c"sched_switch".into())?;
                hooks
                    .trace(loader, "schedule_exit", &c"sched_exit_tp".into())
                    .or_else(|_| hooks.probe_switches(loader))?;
            }
            Trigger::RawTracepoint(name) => hooks.trace(loader, "count", name)?,
            Trigger::Tracepoint(id) => {
                let program = loader.program("count", ProgramKind::Tracepoint)?;
                let attr = perf_event_attr {
                    type_: PERF_TYPE_TRACEPOINT,
                    config: *id,
                    ..Default::default()
                };
                hooks.links.push(
                    attach(attr, None, program.as_fd())
                        .context("cannot attach to the tracepoint")?,
                );
            }
            Trigger::Uprobes => hooks.programs.push(loader.program("count", ProgramKind::Probe)?),
            Trigger::Allocations => {
                hooks.programs = ALLOCATORS
                    .iter()
                    .map(|it| loader.program(it, ProgramKind::Probe))
                    .collect::<Result<_>>()?;
            }
            Trigger::Clock | Trigger::Threads | Trigger::Perf(_) => {}
        }
        Ok(hooks)
    }

    fn trace(&mut self, loader: &mut Loader, program: &str, tracepoint: &CString) -> Result<()> {
        let program = loader.program(program, ProgramKind::RawTracepoint)?;
        let link = syscall::attach_raw_tracepoint(program.as_fd(), tracepoint);
        self.links
            .push(link.with_context(|| format!("cannot attach to the tracepoint {tracepoint:?}"))?);
        Ok(())
    }

    fn probe_switches(&mut self, loader: &mut Loader) -> Result<()> {
        let source =
            source_type("kprobe").context("time off the CPU takes Linux 6.16, or else kprobes")?;
        let program = loader.program("finish_switch", ProgramKind::Probe)?;
        let attach = |name: &std::ffi::CStr| {
            probe(source, &name.into(), Site { offset: 0, semaphore: 0 }, None, program.as_fd())
        };
        let Ok(link) =
            attach(c"finish_task_switch").or_else(|_| attach(c"finish_task_switch.isra.0"))
        else {
            bail!("cannot attach to the kernel's finish_task_switch");
        };
        self.links.push(link);
        Ok(())
    }

    /// Runs one of the programs at a site, in one process or in all, until the result is dropped.
    pub fn uprobe(
        &self,
        program: usize,
        file: BorrowedFd,
        site: Site,
        pid: Option<u32>,
    ) -> Result<OwnedFd> {
        let path = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
        Ok(probe(source_type("uprobe")?, &path, site, pid, self.programs[program].as_fd())?)
    }
}

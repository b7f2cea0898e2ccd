//! Setting the sampler up, and the daemon's handle on it.

use std::ffi::CStr;
use std::hash::{BuildHasher, RandomState};
use std::mem::offset_of;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result, ensure};
use profiler_common::record::Comm;
use profiler_common::settings::{
    Control, LEVELS, MAX_SELECTED_NAMES, REJECTED_CGROUPS, Settings, THREAD_BATCH,
};
use rustix::event::epoll;

use super::chunks::{ChunkTable, Chunks};
use super::cpus::{self, Cpus};
use super::hooks::Hooks;
use super::loader::Loader;
use super::sideband::Event;
use super::syscall::{self, ProgramKind};
use super::tables::{self, Counts, TABLE_WORDS};
use super::{KernelNames, Ring, SharedWords, Trigger, checks, layout};
use crate::{clock, memory_limit};

/// The kernel's `PID_MAX_LIMIT`, in words of the bitmap.
const PID_WORDS: u32 = (4 << 20) / 64;
/// On the whole host, whose waits are timed.
const MAX_THREADS: u32 = 1 << 16;
const FORK_TRACEPOINT: &CStr = c"sched_process_fork";

/// What the kernel lets through. With nothing set, that is everything; otherwise any one will do.
#[derive(Clone, Debug, Default)]
pub struct Targets {
    /// The processes given to [`SelectedPids::add`], and those that they start.
    pub by_pid: bool,
    /// The cgroups that have not been given to [`Sampler::reject_cgroup`].
    pub by_cgroup: bool,
    pub names: Vec<Comm>,
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub frequency: u32,
    pub trigger: Trigger,
    pub skips_stacks: bool,
    /// Whether each sample is needed by itself.
    pub sends_all: bool,
    pub targets: Targets,
}

/// The parts of a loaded sampler, each for the stage that uses it.
pub struct Capture {
    pub sampler: Sampler,
    pub hooks: Hooks,
    pub records: Ring,
    pub ring_bytes: usize,
    /// How many are online.
    pub cpus: usize,
    pub unwind_cache: Chunks,
    pub kernel_names: KernelNames,
    pub selected_pids: SelectedPids,
    /// Of every map but the unwind cache.
    pub map_bytes: u64,
    /// Readable when the ring buffer or a side-band ring is filling up.
    pub poller: Arc<OwnedFd>,
    pub verified_instructions: u32,
}

#[derive(Clone)]
pub struct SelectedPids(Arc<SharedWords>);

impl SelectedPids {
    pub fn contains(&self, pid: u32) -> bool {
        self.0
            .get(pid as usize / 64)
            .is_some_and(|word| word.load(Ordering::Relaxed) >> (pid % 64) & 1 != 0)
    }

    /// Selects a process and all that it starts from now on. Safe to call between fork and exec.
    pub fn add(&self, pid: u32) {
        if let Some(word) = self.0.get(pid as usize / 64) {
            word.fetch_or(1 << (pid % 64), Ordering::SeqCst);
        }
    }
}

pub struct Sampler {
    cpus: Cpus,
    control: SharedWords,
    tables: SharedWords,
    chunk_table: Arc<ChunkTable>,
    generation: u32,
    /// Whether programs run at anything but the CPUs' own events.
    has_hooks: bool,
    poller: Arc<OwnedFd>,
    thread_reporter: Option<OwnedFd>,
    /// A dump needs no clock unless a thread is running.
    clock_loader: Option<Loader>,
    _fork_link: Option<OwnedFd>,
}

impl Capture {
    /// Loads the programs. Nothing is sampled before [`Sampler::start`].
    pub fn load(options: &Options) -> Result<Self> {
        checks::require_supported(options.frequency)?;
        Self::load_unchecked(options).map_err(checks::with_cure)
    }

    pub(super) fn load_unchecked(options: &Options) -> Result<Self> {
        let kernel = layout::read(options.trigger.has_waits())?;
        let (possible, online) = (cpus::possible()?, cpus::online()?.len());
        let (trigger, is_clock) = (&options.trigger, options.trigger == Trigger::Clock);
        let ring_bytes = ring_bytes(options, online);
        let settings = settings(&kernel, options, ring_bytes, possible)?;
        let possible = possible * if is_clock { 1 } else { LEVELS };
        let (chunk_table, unwind_cache) =
            Chunks::shared((16 + 2 * online).min(memory_limit::share(8) / Chunks::EACH_BYTES))?;
        let pid_words = if options.targets.by_pid { PID_WORDS } else { 1 };
        let logs = log::log_enabled!(log::Level::Debug);
        let sizes = [
            ("RECORDS", ring_bytes as u32),
            ("TABLES", 2 * possible),
            ("SCRATCH", possible),
            ("SELECTED_PIDS", pid_words),
            (
                "WAITS",
                if trigger.has_waits() && *trigger != Trigger::Threads { MAX_THREADS } else { 1 },
            ),
            ("AYA_LOGS", rustix::param::page_size() as u32),
        ];
        let mut loader = Loader::new(&settings, &sizes, chunk_table.as_fd(), logs)?;
        let calibrate = loader.program("calibrate", ProgramKind::RawTracepoint)?;
        let event = if let Trigger::Perf(event) = trigger { Some(*event) } else { None };
        let per_cpu = match trigger {
            Trigger::Clock | Trigger::ClockAndWaits => Some("sample"),
            _ => event.map(|_| "count"),
        };
        let per_cpu = per_cpu.map(|it| loader.program(it, ProgramKind::PerfEvent)).transpose()?;
        let thread_reporter = (trigger.has_waits())
            .then(|| loader.program("report_threads", ProgramKind::RawTracepoint))
            .transpose()?;
        let follow_fork = (options.targets.by_pid)
            .then(|| loader.program("follow_fork", ProgramKind::RawTracepoint))
            .transpose()?;

        let kernel_names = KernelNames::load(&mut loader, kernel.naming_iterator)?;
        let control = SharedWords::map(loader.map("CONTROL").fd(), size_of::<Control>())?;
        control[offset_of!(Control, counting_since) / 8].store(u64::MAX, Ordering::Relaxed);
        run_calibration(&calibrate, &control, logs)?;
        let hooks = Hooks::load(&mut loader, trigger)?;
        let share = |name, words: usize| SharedWords::map(loader.map(name).fd(), 8 * words);
        let fork_link = follow_fork
            .map(|program| syscall::attach_raw_tracepoint(program.as_fd(), FORK_TRACEPOINT))
            .transpose()
            .context("cannot attach to the fork tracepoint")?;
        let poller = Arc::new(epoll::create(epoll::CreateFlags::CLOEXEC)?);
        let mut sampler = Sampler {
            cpus: Cpus::new(per_cpu, options, event),
            control,
            tables: share("TABLES", 2 * possible as usize * TABLE_WORDS)?,
            chunk_table,
            generation: 0,
            has_hooks: !matches!(trigger, Trigger::Clock | Trigger::Threads),
            poller: poller.clone(),
            thread_reporter,
            clock_loader: None,
            _fork_link: fork_link,
        };
        sampler.set_known_since(clock::monotonic());
        let selected_pids = SelectedPids(Arc::new(share("SELECTED_PIDS", pid_words as usize)?));
        let records = Ring::map(loader.take_map("RECORDS"), ring_bytes)?;
        epoll::add(&poller, &records, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
        let (verified_instructions, map_bytes) = (loader.most_verified, loader.map_bytes);
        sampler.clock_loader = (*trigger == Trigger::Threads).then_some(loader);
        Ok(Self {
            sampler,
            hooks,
            records,
            ring_bytes,
            cpus: online,
            unwind_cache,
            kernel_names,
            selected_pids,
            poller,
            map_bytes,
            verified_instructions,
        })
    }
}

fn ring_bytes(options: &Options, cpus: usize) -> usize {
    // Half of it holds a tenth of a second of large misses, which allows for a late wake-up.
    let for_clock = options.frequency as usize * cpus * (4 << 10);
    let wanted = match options.trigger {
        Trigger::Clock => for_clock,
        Trigger::Threads => cpus * (256 << 10),
        _ if options.skips_stacks => 0,
        // Events have no rate, and may all come at once.
        _ => for_clock.max(8 << 20),
    };
    wanted.min(memory_limit::share(16)).next_power_of_two().clamp(512 << 10, 32 << 20)
}

fn settings(
    kernel: &layout::Kernel,
    options: &Options,
    ring_bytes: usize,
    cpus: u32,
) -> Result<Settings> {
    let targets = &options.targets;
    let mut selected_names = [Comm::default(); MAX_SELECTED_NAMES];
    selected_names
        .get_mut(..targets.names.len())
        .with_context(|| format!("at most {MAX_SELECTED_NAMES} process names can be selected"))?
        .copy_from_slice(&targets.names);
    Ok(Settings {
        layout: kernel.layout,
        has_typed_tasks: kernel.has_typed_tasks.into(),
        seed: RandomState::new().hash_one(0),
        address_mask: address_mask(),
        ring_bytes: ring_bytes as u64,
        period: if options.trigger == Trigger::Threads {
            0
        } else {
            clock::SECOND / u64::from(options.frequency)
        },
        cpus,
        skips_stacks: options.skips_stacks.into(),
        sends_all: options.sends_all.into(),
        selects_pids: targets.by_pid.into(),
        selects_cgroups: targets.by_cgroup.into(),
        selected_name_count: targets.names.len() as u64,
        selected_names,
    })
}

/// The bits of a user address. Stacks lie in the top half of those that programs get by default.
pub fn address_mask() -> u64 {
    let on_stack = 0u8;
    u64::MAX >> (std::hint::black_box(&raw const on_stack) as u64).leading_zeros()
}

fn run_calibration(program: &OwnedFd, control: &SharedWords, logs: bool) -> Result<()> {
    syscall::run_once(program.as_fd()).context("cannot run the calibration program")?;
    if logs
        && let Ok(mut logger) =
            aya_log::EbpfLogger::init_from_id(syscall::program_id(program.as_fd())?)
    {
        logger.flush();
    }
    let offset = control[offset_of!(Control, registers_offset) / 8].load(Ordering::Relaxed);
    ensure!(offset != 0, "cannot find where this kernel saves user registers");
    Ok(())
}

impl Sampler {
    /// Starts sampling on every CPU that is online and not yet covered.
    pub fn cover_cpus(&mut self) -> Result<()> {
        self.cpus.refresh(self.poller.as_fd()).map_err(checks::with_cure)
    }

    /// Ends sampling. What is in flight is counted by the next [`Self::retire_generation`].
    pub fn stop(&mut self) {
        self.cpus.stop_clocks();
        self.count_from(u64::MAX);
    }

    /// For the next [`Self::start`].
    pub fn set_frequency(&mut self, frequency: u32) {
        self.cpus.frequency = frequency;
    }

    /// Starts sampling, or takes it up again.
    pub fn start(&mut self) -> Result<()> {
        if let Some(mut loader) = self.clock_loader.take() {
            self.cpus.program = Some(loader.program("sample_unwalked", ProgramKind::PerfEvent)?);
        }
        self.cover_cpus().map(|()| self.count_from(clock::monotonic()))
    }

    fn count_from(&self, time: u64) {
        self.control[offset_of!(Control, counting_since) / 8].store(time, Ordering::SeqCst);
    }

    /// Has the kernel send a record of each of these threads that is selected and off its CPU, for
    /// the time that it has been waiting. They are at most [`THREAD_BATCH`].
    pub fn report_threads(&self, threads: &[u32]) -> Result<()> {
        let wanted = &self.control[offset_of!(Control, wanted_threads) / 8..][..THREAD_BATCH];
        let ids = threads.iter().copied().chain(std::iter::repeat(0));
        wanted.iter().zip(ids).for_each(|(slot, id)| slot.store(id.into(), Ordering::Relaxed));
        Ok(self.thread_reporter.iter().try_for_each(|it| syscall::run_once(it.as_fd()))?)
    }

    /// Hands over the side-band events up to now, and returns that time.
    pub fn read_sideband(&mut self, apply: impl FnMut(u64, Event)) -> u64 {
        self.cpus.read_sideband(apply)
    }

    /// Moves all CPUs to the next generation and returns the counts of the one before. Every
    /// record of that one is then in the ring buffer.
    pub fn retire_generation(&mut self) -> Result<Counts> {
        let retired = self.generation;
        self.generation = retired.wrapping_add(1);
        // The generation is the low half of its word.
        let change = u64::from(retired ^ self.generation);
        self.control[offset_of!(Control, generation) / 8].fetch_xor(change, Ordering::SeqCst);
        // Closing a clock interrupts its CPU, and so outlasts a sample there.
        if self.has_hooks || self.cpus.has_clocks() {
            self.chunk_table.wait_for_programs().context("cannot wait for samples in flight")?;
        }
        Ok(tables::take(&self.tables, retired))
    }

    /// Has the kernel call at the first miss of each process that is older than this.
    pub fn set_known_since(&self, time: u64) {
        self.control[offset_of!(Control, known_since) / 8].fetch_max(time, Ordering::Relaxed);
    }

    pub fn note_visit(&self, time: u64, hurry_until: u64) {
        self.control[offset_of!(Control, hurry_until) / 8].store(hurry_until, Ordering::Relaxed);
        self.control[offset_of!(Control, visited_at) / 8].store(time, Ordering::Relaxed);
    }

    /// Has the kernel drop this cgroup's samples, unless they are selected in another way.
    pub fn reject_cgroup(&self, id: u64) {
        let slot = offset_of!(Control, rejected_cgroups) / 8 + id as usize % REJECTED_CGROUPS;
        self.control[slot].store(id, Ordering::Relaxed);
    }
}

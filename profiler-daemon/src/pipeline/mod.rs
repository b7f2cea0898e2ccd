//! The running profiler, which `record` and `daemon` share.
//!
//! One thread drains the kernel and never waits for anything else. A second names and stores the
//! windows that the first has closed.

mod collector;
mod finisher;
mod handoff;
mod probe;
mod window_clock;

use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use anyhow::{Result, anyhow};
use profiler_common::record::Comm;
use tokio::sync::{oneshot, watch};

use self::collector::{Collector, Command};
use crate::aggregate::CgroupSelection;
use crate::capture::{self, Capture, SelectedPids, Targets};
use crate::clock;
use crate::process::{Waker, procfs};
use crate::store::{Archiver, History, Recorder, Storage};
use crate::symbols::{DebugSources, Namer};

/// What to profile: everything if nothing is set, and otherwise whatever any part names.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// With their descendants.
    pub pids: Vec<u32>,
    /// Whether more will come through [`Pipeline::selected_pids`].
    pub later_pids: bool,
    pub names: Vec<Comm>,
    pub cgroups: CgroupSelection,
}

#[derive(Debug)]
pub struct Config {
    pub frequency: u32,
    pub selection: Selection,
    /// With none, history stays in memory.
    pub storage: Option<Storage>,
    pub debug_sources: DebugSources,
    /// The `inflight` binary, which is also the workers'.
    pub program: PathBuf,
}

/// Reaches a running pipeline from any thread.
#[derive(Clone)]
pub struct Handle {
    commands: mpsc::Sender<Command>,
    waker: Waker,
    /// Closed when the collector ends.
    alive: watch::Receiver<()>,
    pub history: Arc<History>,
    pub frequency: u32,
    /// On the wall clock.
    pub started: u64,
}

impl Handle {
    /// Resolves when every sample up to now is in the history. Fails if sampling has ended.
    pub fn flush(&self) -> oneshot::Receiver<()> {
        let (stored, receiver) = oneshot::channel();
        self.send(Command::Flush(stored));
        receiver
    }

    /// Resolves if sampling ends, as it does by itself only on an error.
    pub async fn ended(&self) {
        let _ = self.alive.clone().changed().await;
    }

    fn send(&self, command: Command) {
        if self.commands.send(command).is_ok() {
            self.waker.wake();
        }
    }
}

pub struct Pipeline {
    pub handle: Handle,
    pub selected_pids: SelectedPids,
    collector: JoinHandle<Result<()>>,
    archiver: JoinHandle<()>,
}

impl Pipeline {
    /// Sampling has begun when this returns.
    pub fn start(config: Config) -> Result<Self> {
        let Config { frequency, selection, storage, debug_sources, program } = config;
        let by_pid = selection.later_pids || !selection.pids.is_empty();
        let targets =
            Targets { by_pid, by_cgroup: !selection.cgroups.is_empty(), names: selection.names };
        let Capture {
            mut sampler,
            records,
            ring_bytes,
            cpus,
            unwind_cache,
            kernel_names,
            selected_pids,
            map_bytes,
            poller,
            ..
        } = Capture::load(&capture::Options { frequency, targets })?;
        select_with_descendants(selection.pids, &selected_pids);
        let started = clock::wall();
        sampler.cover_cpus()?;

        let recorder = Recorder::new(storage, frequency, cpus);
        let history = recorder.history().clone();
        let (windows, closed) = handoff::channel(ring_bytes);
        let archiver =
            Archiver::new(Namer::new(program.clone(), kernel_names, debug_sources), recorder);
        let archiver = spawn("inflight-names", move || closed.feed(archiver))?;

        let (waker, (commands, inbox), (is_alive, alive)) =
            (Waker::new()?, mpsc::channel(), watch::channel(()));
        let parts = collector::Parts {
            sampler,
            records,
            ring_bytes,
            unwind_cache,
            map_bytes,
            poller,
            waker: waker.clone(),
            commands: inbox,
            windows,
            cgroups: selection.cgroups,
            program,
            frequency,
            started,
        };
        let collector = spawn("inflight-drain", move || {
            let _is_alive = is_alive;
            Collector::new(parts)?.run()
        })?;
        let handle = Handle { commands, waker, alive, history, frequency, started };
        Ok(Self { handle, selected_pids, collector, archiver })
    }

    /// Ends sampling, and returns when every sample is in the history.
    pub fn stop(self) -> Result<Arc<History>> {
        self.handle.send(Command::Stop);
        let collected = self.collector.join().map_err(|_| anyhow!("the collector panicked"));
        self.archiver.join().map_err(|_| anyhow!("the archiver panicked"))?;
        collected?.map(|()| self.handle.history)
    }
}

fn spawn<T: Send + 'static>(
    name: &str,
    run: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    Ok(std::thread::Builder::new().name(name.into()).spawn(run)?)
}

/// The kernel follows forks from the moment that a PID is selected, so look until none is new.
fn select_with_descendants(mut new: Vec<u32>, selected: &SelectedPids) {
    let mut all = foldhash::HashSet::default();
    while !new.is_empty() {
        new.iter().for_each(|&pid| selected.add(pid));
        all.extend(new);
        let is_new_child = |pid: &u32| {
            !all.contains(pid) && procfs::parent(*pid).is_some_and(|it| all.contains(&it))
        };
        new = procfs::all_pids().filter(is_new_child).collect();
    }
}

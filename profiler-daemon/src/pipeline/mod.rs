//! The running profiler, which `record` and `daemon` share.
//!
//! One thread drains the kernel and never waits for anything else. A second names and stores the
//! windows that the first has closed.

mod collector;
mod config;
pub mod event;
mod finisher;
pub mod footprint;
mod governor;
mod handle;
mod handoff;
mod loaded;
mod probe;
mod selection;
mod sleepers;
mod uprobes;
mod window_clock;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::JoinHandle;

use anyhow::{Result, anyhow};

use self::collector::{Collector, Command};
pub use self::config::{Config, MAX_FREQUENCY};
pub use self::event::Event;
pub use self::handle::Handle;
use self::loaded::Attached;
pub use self::loaded::Loaded;
pub use self::selection::Selection;
pub use self::uprobes::Keeper;
use crate::capture::SelectedPids;
use crate::store::{Archiver, Directory, History, Recorder, Storage, Timeline};
use crate::{clock, lock};

pub struct Pipeline {
    pub handle: Handle,
    pub selected_pids: SelectedPids,
    attached: Attached,
    /// It ends after the collector's, and gives that one's outcome too.
    archiver: Option<JoinHandle<(Result<()>, Archiver)>>,
}

/// All that a pipeline has gathered.
pub struct Gathered {
    pub history: Arc<History>,
    /// If there is one, it has the samples, and history has none.
    pub timeline: Option<Timeline>,
}

/// A panic ends the whole process.
fn joined<T>(thread: JoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

impl Loaded {
    /// With no directory, history stays in memory.
    pub fn start(mut self, directory: Option<Directory>, is_paused: bool) -> Result<Pipeline> {
        let started = self.begin(is_paused)?;
        let storage = directory
            .zip(self.pace.retention)
            .map(|(directory, retention)| Storage { directory, retention });
        let recorder = Recorder::new(storage, self.pace.frequency, self.pace.cpus);
        let handle =
            Handle { shared: Arc::default(), history: recorder.history().clone(), started };
        handle.shared.is_paused.store(is_paused, Ordering::Relaxed);
        self.event.take().into_iter().for_each(|it| _ = handle.history.event.set(it));
        self.run(handle, started, || recorder)
    }

    fn begin(&mut self, is_paused: bool) -> Result<u64> {
        let started = clock::wall();
        if !is_paused && !self.collector.looking.once {
            self.collector.sampler.start()?;
        }
        Ok(started)
    }

    fn run(
        self,
        handle: Handle,
        started: u64,
        recorder: impl FnOnce() -> Recorder + Send + 'static,
    ) -> Result<Pipeline> {
        let Self {
            collector, commands, closed, namer, keeping, pace, selected_pids, attached, ..
        } = self;
        let shared = handle.shared.clone();
        *lock(&shared.collector) = Some((commands, collector.waker.clone()));
        *lock(&shared.restraint) = None;
        shared.frequency.store(pace.frequency, Ordering::Relaxed);
        shared.heartbeat.store(clock::monotonic(), Ordering::Relaxed);
        let is_paused = handle.is_paused();
        let collector = spawn("inflight-drain", move || {
            let outcome =
                Collector::new(collector, started, is_paused).and_then(|it| it.run(&shared));
            outcome.inspect_err(|_| _ = shared.has_failed.send_replace(true))
        })?;
        let archiver = spawn("inflight-names", move || {
            let mut archiver = Archiver::new(namer, recorder(), keeping);
            archiver.recorder.set_pace(pace);
            closed.feed(&mut archiver, pace.frequency);
            (joined(collector), archiver)
        })?;
        Ok(Pipeline { handle, selected_pids, attached, archiver: Some(archiver) })
    }
}

impl Pipeline {
    /// Sampling has begun when this returns.
    pub fn start(config: Config) -> Result<Self> {
        Loaded::new(config)?.start(None, false)
    }

    /// Goes on in the same history with other settings. The new sampler starts before the old stops.
    pub fn replace(&mut self, mut loaded: Loaded) -> Result<()> {
        let started = loaded.begin(self.handle.is_paused())?;
        self.handle.send(Command::Stop);
        let old = self.archiver.take().ok_or_else(|| anyhow!("sampling has ended"))?;
        *self = loaded.run(self.handle.clone(), started, || joined(old).1.recorder)?;
        Ok(())
    }

    /// Those that can be attached to a process only once it is there.
    pub fn probes_of_targets(&self) -> Option<Keeper> {
        match &self.attached {
            Attached::Uprobes(keeper) if keeper.is_by_process => Some(keeper.clone()),
            _ => None,
        }
    }

    /// Ends sampling, and returns when every sample is in the history.
    pub fn stop(self) -> Result<Gathered> {
        self.handle.send(Command::Stop);
        let (collected, archiver) =
            joined(self.archiver.ok_or_else(|| anyhow!("sampling has ended"))?);
        archiver.recorder.finish();
        collected.map(|()| Gathered {
            history: self.handle.history,
            timeline: archiver.keeping.timeline,
        })
    }
}

fn spawn<T: Send + 'static>(
    name: &str,
    run: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    Ok(std::thread::Builder::new().name(name.into()).spawn(run)?)
}

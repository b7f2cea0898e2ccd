//! The running profiler, which `record` and `daemon` share.
//!
//! One thread drains the kernel and never waits for anything else. A second names and stores the
//! windows that the first has closed.

mod collector;
mod config;
pub mod event;
mod finisher;
mod handoff;
mod probe;
mod selection;
mod sleepers;
mod uprobes;
mod window_clock;

use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use anyhow::{Result, anyhow};
use tokio::sync::{oneshot, watch};

use self::collector::{Collector, Command, Looking};
pub use self::config::{Config, MAX_FREQUENCY};
pub use self::event::Event;
pub use self::selection::Selection;
pub use self::uprobes::Keeper;
use self::uprobes::Uprobes;
use crate::capture::{self, Capture, SelectedPids, Targets, Trigger, hooks::Hooks};
use crate::process::Waker;
use crate::store::{Archiver, History, Keeping, Recorder, Timeline};
use crate::symbols::{Finder, Namer};
use crate::{clock, heap};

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

    /// Resolves when sampling has stopped and all is in the history, or has been taken up again.
    pub fn set_paused(&self, is_paused: bool) -> oneshot::Receiver<()> {
        let (done, receiver) = oneshot::channel();
        self.send(if is_paused { Command::Pause(done) } else { Command::Resume(done) });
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
    archiver: JoinHandle<Option<Timeline>>,
    /// One or the other keeps the programs attached.
    _hooks: Option<Hooks>,
    uprobes: Option<Keeper>,
}

/// All that a pipeline has gathered.
pub struct Gathered {
    pub history: Arc<History>,
    /// If there is one, it has the samples, and history has none.
    pub timeline: Option<Timeline>,
}

impl Pipeline {
    /// Sampling has begun when this returns.
    pub fn start(config: Config) -> Result<Self> {
        let Config {
            frequency,
            event,
            skips_stacks,
            keeps_timeline,
            selection,
            storage,
            debug_sources,
            program,
        } = config;
        let Event { name, trigger, place } = event;
        let by_pid_alone = selection.has_pids() && !selection.has_others();
        let targets = Targets {
            by_pid: selection.has_pids(),
            by_cgroup: !selection.cgroups.is_empty(),
            names: selection.names.clone(),
        };
        let Capture {
            mut sampler,
            hooks,
            records,
            ring_bytes,
            cpus,
            unwind_cache,
            kernel_names,
            selected_pids,
            map_bytes,
            poller,
            ..
        } = Capture::load(&capture::Options {
            frequency,
            trigger: trigger.clone(),
            skips_stacks,
            sends_all: keeps_timeline,
            targets,
        })?;
        heap::release_free_memory();
        let once = trigger == Trigger::Threads;
        selection.select_pids(&selected_pids, !once);
        let finder = Finder::new(program.clone());
        let (_hooks, uprobes) = match place {
            Some(place) => (None, Some(Uprobes::counter(hooks, finder, place).keep()?)),
            None if trigger == Trigger::Allocations => {
                (None, Some(Uprobes::allocators(hooks, finder, selected_pids.clone()).keep()?))
            }
            None => (Some(hooks), None),
        };
        let started = clock::wall();
        if !once {
            sampler.start()?;
        }

        let looking = Looking {
            once,
            at_end: trigger.has_waits(),
            at_each_window: trigger.has_waits() && storage.is_some(),
            pids: by_pid_alone.then(|| selected_pids.clone()),
            at_lifetimes: keeps_timeline,
        };
        let mut recorder = Recorder::new(storage, frequency, cpus);
        let history = recorder.history().clone();
        if trigger != Trigger::Clock {
            recorder.period = trigger.scale().map_or(recorder.period, |_| 1);
            history.event.get_or_init(|| (name.clone(), trigger.scale().is_none()));
        }
        let keeping = Keeping {
            scale: trigger.scale(),
            shows_states: trigger.has_waits(),
            stand_in: skips_stacks.then(|| format!("[{name}]")),
            timeline: keeps_timeline.then(Timeline::default),
        };
        let mut namer = Namer::new(program.clone(), kernel_names, debug_sources);
        namer.is_hurried = once;
        namer.hides_tracing = trigger != Trigger::Clock;
        let (windows, closed) = handoff::channel(ring_bytes);
        let archiver = Archiver::new(namer, recorder, keeping);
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
            has_bursts: trigger.scale().is_some() && !skips_stacks,
            looking,
        };
        let collector = spawn("inflight-drain", move || {
            let _is_alive = is_alive;
            Collector::new(parts)?.run()
        })?;
        let handle = Handle { commands, waker, alive, history, frequency, started };
        Ok(Self { handle, selected_pids, collector, archiver, _hooks, uprobes })
    }

    /// Those that can be attached to a process only once it is there.
    pub fn probes_of_targets(&self) -> Option<Keeper> {
        self.uprobes.clone().filter(|it| it.is_by_process)
    }

    /// Ends sampling, and returns when every sample is in the history.
    pub fn stop(self) -> Result<Gathered> {
        self.handle.send(Command::Stop);
        let collected = self.collector.join().map_err(|_| anyhow!("the collector panicked"));
        let timeline = self.archiver.join().map_err(|_| anyhow!("the archiver panicked"))?;
        collected?.map(|()| Gathered { history: self.handle.history, timeline })
    }
}

fn spawn<T: Send + 'static>(
    name: &str,
    run: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    Ok(std::thread::Builder::new().name(name.into()).spawn(run)?)
}

//! All of a pipeline that can fail to be set up, before anything is sampled.

use std::sync::mpsc;

use anyhow::Result;

use super::collector::{Command, Looking, Parts};
use super::governor::Governor;
use super::uprobes::{Keeper, Uprobes};
use super::{Config, Event, handoff};
use crate::capture::hooks::Hooks;
use crate::capture::{self, Capture, SelectedPids, Targets, Trigger};
use crate::process::Waker;
use crate::store::{Keeping, Pace, Timeline};
use crate::symbols::{Finder, Namer};
use crate::{clock, heap};

/// Keeps the programs attached.
pub(super) enum Attached {
    Hooks(#[expect(dead_code, reason = "held until dropped")] Hooks),
    Uprobes(Keeper),
}

pub struct Loaded {
    pub(super) collector: Parts,
    pub(super) commands: mpsc::Sender<Command>,
    pub(super) closed: handoff::Receiver,
    pub(super) namer: Namer,
    pub(super) keeping: Keeping,
    pub(super) pace: Pace,
    /// What is measured, if not CPU time, and whether its counts stand for time.
    pub(super) event: Option<(String, bool)>,
    pub(super) selected_pids: SelectedPids,
    pub(super) attached: Attached,
}

impl Loaded {
    pub fn new(config: Config) -> Result<Self> {
        let Config {
            frequency, skips_stacks, keeps_timeline, selection, retention, program, ..
        } = config;
        let Event { name, trigger, place } = config.event;
        let targets = Targets {
            by_pid: selection.has_pids(),
            by_cgroup: !selection.cgroups.is_empty(),
            names: selection.names.clone(),
        };
        let options = capture::Options {
            frequency,
            trigger: trigger.clone(),
            skips_stacks,
            sends_all: keeps_timeline,
            targets,
        };
        let Capture {
            sampler,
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
        } = Capture::load(&options)?;
        heap::release_free_memory();
        let once = trigger == Trigger::Threads;
        selection.select_pids(&selected_pids, !once);
        let finder = Finder::new(program.clone());
        let attached = match place {
            Some(place) => Attached::Uprobes(Uprobes::counter(hooks, finder, place).keep()?),
            None if trigger == Trigger::Allocations => {
                Attached::Uprobes(Uprobes::allocators(hooks, finder, selected_pids.clone()).keep()?)
            }
            None => Attached::Hooks(hooks),
        };

        let looking = Looking {
            once,
            at_end: trigger.has_waits(),
            at_each_window: trigger.has_waits() && retention.is_some(),
            pids: (selection.has_pids() && !selection.has_others()).then(|| selected_pids.clone()),
            at_lifetimes: keeps_timeline,
        };
        let keeping = Keeping {
            scale: trigger.scale(),
            shows_states: trigger.has_waits(),
            stand_in: skips_stacks.then(|| format!("[{name}]")),
            timeline: keeps_timeline.then(Timeline::default),
            pods: config.pods,
        };
        let mut namer = Namer::new(program.clone(), kernel_names, config.debug_sources);
        (namer.is_hurried, namer.hides_tracing) = (once, trigger != Trigger::Clock);
        let ((windows, closed), (commands, inbox)) =
            (handoff::channel(ring_bytes), mpsc::channel());
        let cpu_limit = config.cpu_limit.filter(|_| trigger == Trigger::Clock);
        let collector = Parts {
            sampler,
            records,
            ring_bytes,
            unwind_cache,
            map_bytes,
            poller,
            waker: Waker::new()?,
            commands: inbox,
            windows,
            cgroups: selection.cgroups,
            program,
            frequency,
            has_bursts: trigger.scale().is_some() && !skips_stacks,
            looking,
            governor: retention.map(|_| Governor::new(cpu_limit, frequency, clock::monotonic())),
        };
        let is_timed = trigger.scale().is_none();
        let pace = Pace { frequency, cpus, is_timed, is_exported: config.is_exported, retention };
        let event = (trigger != Trigger::Clock).then_some((name, is_timed));
        Ok(Self {
            collector,
            commands,
            closed,
            namer,
            keeping,
            pace,
            event,
            selected_pids,
            attached,
        })
    }
}

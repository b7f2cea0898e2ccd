//! The thread that empties the kernel's buffers and closes a window at each drain.

mod budget;
mod threads;

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::Result;
use profiler_common::record::{Ending, Sample};
use rustix::event::{Timespec, epoll};
use tokio::sync::oneshot;

use super::finisher::{Finished, Finisher};
use super::footprint::Maps;
use super::governor::{Governor, Restraint};
use super::handle::Shared;
use super::handoff;
use super::sleepers::{Sleeper, Sleepers};
use super::window_clock::{WINDOW, WindowClock};
use crate::aggregate::{CgroupSelection, OpenWindow};
use crate::capture::records::Record;
use crate::capture::sideband::Event;
use crate::capture::tables::Counts;
use crate::capture::{Chunks, Ring, Sampler, SelectedPids};
use crate::clock::{self, MILLISECOND, SECOND};
use crate::memory_limit;
use crate::process::Waker;
use crate::process::cgroup::CgroupPath;
use crate::profile::Mark;
use crate::unwind::UnwindCache;

/// The collector comes by after this many ticks of a CPU's clock, within the limits below.
const TICKS_PER_VISIT: u64 = 100;
const VISITS: Range<u64> = 10 * MILLISECOND..SECOND;

pub enum Command {
    Flush(oneshot::Sender<()>),
    /// With a reply when all before it is stored.
    Pause(oneshot::Sender<()>),
    Resume(oneshot::Sender<()>),
    Stop,
}

/// What the collector's thread takes with it.
pub struct Parts {
    pub sampler: Sampler,
    pub records: Ring,
    pub ring_bytes: usize,
    pub unwind_cache: Chunks,
    pub map_bytes: u64,
    pub poller: Arc<OwnedFd>,
    pub waker: Waker,
    pub commands: mpsc::Receiver<Command>,
    pub windows: handoff::Sender,
    pub cgroups: CgroupSelection,
    pub program: PathBuf,
    pub frequency: u32,
    pub has_bursts: bool,
    pub looking: Looking,
    /// Only for a pipeline that runs all the time.
    pub governor: Option<Governor>,
}

/// What is gathered beside the samples.
#[derive(Default)]
pub struct Looking {
    /// Whether threads that are still waiting are looked at in the end, and at each window.
    pub at_end: bool,
    pub at_each_window: bool,
    /// Whether all threads are looked at, and nothing more is done.
    pub once: bool,
    /// If no others can be selected.
    pub pids: Option<SelectedPids>,
    pub at_lifetimes: bool,
}

/// A generation that the kernel has left, whose window closes when its misses are finished.
struct Drained {
    times: Range<u64>,
    counts: Counts,
    waiters: Vec<oneshot::Sender<()>>,
    /// On the monotonic clock.
    ended: u64,
    restraint: Restraint,
}

/// The windows of the drained generations, oldest first, and then that of the current one.
struct Windows {
    oldest: u32,
    open: VecDeque<OpenWindow>,
}

impl Windows {
    fn of(&mut self, generation: u32) -> &mut OpenWindow {
        &mut self.open[generation.wrapping_sub(self.oldest) as usize]
    }

    fn add_finished(&mut self, Finished { sample, frames, image, runtimes }: Finished) {
        self.of(sample.generation).add(sample, frames, runtimes, || image.clone());
    }
}

fn mark_of(time: u64, event: &Event) -> Option<Mark> {
    let (name, pid) = match *event {
        Event::Fork { pid, .. } => ("process start", pid),
        Event::Exec { pid } => ("exec", pid),
        Event::Exit { pid } => ("process exit", pid),
        _ => return None,
    };
    Some(Mark { name: name.to_owned(), times: time..time, pid })
}

pub struct Collector {
    sampler: Sampler,
    records: Ring,
    ring_bytes: usize,
    map_bytes: u64,
    maps: Maps,
    poller: Arc<OwnedFd>,
    waker: Waker,
    commands: mpsc::Receiver<Command>,
    closed: handoff::Sender,
    cgroups: CgroupSelection,
    finisher: Finisher,
    windows: Windows,
    drained: VecDeque<Drained>,
    clock: WindowClock,
    visit_interval: u64,
    governor: Option<Governor>,
    cpu_at_review: u64,
    restraint: Restraint,
    /// On a quiet host, wake-ups are the whole bill, so it comes by only when called.
    is_quiet: bool,
    is_paused: bool,
    looking: Looking,
    sleepers: Sleepers,
    dumped: foldhash::HashMap<u32, bool>,
}

impl Collector {
    pub fn new(parts: Parts, started: u64, is_paused: bool) -> Result<Self> {
        let Parts {
            sampler, records, ring_bytes, map_bytes, poller, waker, commands, cgroups, ..
        } = parts;
        epoll::add(
            &poller,
            &waker,
            epoll::EventData::new_u64(0),
            epoll::EventFlags::IN | epoll::EventFlags::ET,
        )?;
        let cache = UnwindCache::new(parts.unwind_cache);
        let sleepers = Sleepers::new(waker.clone());
        let max_waiting_bytes = (8 * ring_bytes).min(memory_limit::share(4));
        let mut finisher =
            Finisher::new(cache, parts.program, poller.clone(), waker.clone(), max_waiting_bytes);
        let mut maps = Maps::default();
        maps.set(map_bytes);
        if parts.has_bursts {
            finisher.expect_bursts();
        }
        Ok(Self {
            sampler,
            records,
            ring_bytes,
            map_bytes,
            maps,
            poller,
            waker,
            commands,
            closed: parts.windows,
            cgroups,
            finisher,
            windows: Windows { oldest: 0, open: [OpenWindow::default()].into() },
            drained: VecDeque::new(),
            clock: WindowClock::since(started),
            governor: parts.governor,
            cpu_at_review: 0,
            restraint: Restraint::none(parts.frequency),
            is_quiet: false,
            is_paused,
            looking: parts.looking,
            sleepers,
            dumped: Default::default(),
            visit_interval: (TICKS_PER_VISIT * SECOND / u64::from(parts.frequency))
                .clamp(VISITS.start, VISITS.end),
        })
    }

    pub(super) fn run(mut self, shared: &Shared) -> Result<()> {
        if self.looking.once {
            self.dump()?;
        }
        loop {
            shared.heartbeat.store(clock::monotonic(), Ordering::Relaxed);
            let (mut waiters, mut stops) = (Vec::new(), false);
            while let Ok(command) = self.commands.try_recv() {
                match command {
                    Command::Flush(waiter) => waiters.push(waiter),
                    Command::Pause(waiter) if self.is_paused => waiters.push(waiter),
                    Command::Pause(waiter) => self.pause(vec![waiter])?,
                    Command::Resume(waiter) => self.resume().map(|()| _ = waiter.send(()))?,
                    Command::Stop => stops = true,
                }
            }
            if stops {
                return self.finish(waiters);
            }
            let is_due = self.clock.is_due() && !self.is_paused;
            let is_large =
                self.windows.open.back().is_some_and(|it| it.bytes() > self.ring_bytes / 2);
            let is_crowded = self.finisher.files.is_crowded() && self.drained.is_empty();
            let drains = is_due || is_large || is_crowded || !waiters.is_empty();
            if self.is_paused {
                self.take_records();
                self.after_last_window(waiters);
            } else if drains {
                if self.looking.at_each_window && (is_due || !waiters.is_empty()) {
                    self.look_at(&self.selected_threads())?;
                }
                self.drain(waiters)?;
            } else {
                self.is_quiet = false;
                self.take_records();
            }
            if is_due && let Err(error) = self.sampler.cover_cpus() {
                log::warn!("{error:#}");
            }
            self.move_on();
            self.keep_to_budget(drains, shared)?;
            let interval = if self.is_quiet { WINDOW } else { self.visit_interval };
            self.sleep(interval.min(WINDOW - clock::wall() % WINDOW))?;
        }
    }

    fn finish(mut self, waiters: Vec<oneshot::Sender<()>>) -> Result<()> {
        if self.is_paused {
            self.after_last_window(waiters);
        } else {
            self.pause(waiters)?;
        }
        self.close_windows()
    }

    fn close_windows(&mut self) -> Result<()> {
        loop {
            self.move_on();
            if self.drained.is_empty() {
                return Ok(());
            }
            self.sleep(self.visit_interval)?;
            self.take_records();
        }
    }

    fn pause(&mut self, waiters: Vec<oneshot::Sender<()>>) -> Result<()> {
        if self.looking.at_end {
            self.look_at(&self.selected_threads())?;
        }
        self.sampler.stop();
        self.is_paused = true;
        self.drain(waiters)
    }

    /// The next window does not follow the last, so history has a gap.
    fn resume(&mut self) -> Result<()> {
        if !self.looking.once && std::mem::take(&mut self.is_paused) {
            self.clock = WindowClock::since(clock::wall());
            self.sampler.start()?;
        }
        Ok(())
    }

    fn after_last_window(&mut self, waiters: Vec<oneshot::Sender<()>>) {
        match self.drained.back_mut() {
            Some(last) => last.waiters.extend(waiters),
            None => waiters.into_iter().for_each(|it| _ = it.send(())),
        }
    }

    fn sleep(&self, at_most: u64) -> Result<()> {
        let until_due = self
            .finisher
            .due(!self.drained.is_empty())
            .into_iter()
            .chain(self.sleepers.due())
            .min()
            .map(|due| due.saturating_sub(clock::monotonic()));
        let timeout =
            Timespec::try_from(Duration::from_nanos(at_most.min(until_due.unwrap_or(u64::MAX))))?;
        match epoll::wait(&self.poller, &mut [MaybeUninit::uninit(); 16], Some(&timeout)) {
            Ok(_) | Err(rustix::io::Errno::INTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    fn drain(&mut self, waiters: Vec<oneshot::Sender<()>>) -> Result<()> {
        // Make room for what arrives during the wait.
        self.take_records();
        self.windows.open.push_back(OpenWindow::default());
        let times = self.clock.turn(!waiters.is_empty());
        let counts = self.sampler.retire_generation()?;
        let ended = clock::monotonic();
        self.take_records();
        // Under a tenth of one CPU, over a window long enough to tell.
        let seconds = (times.end - times.start) / SECOND;
        self.is_quiet = 10 * (counts.runs.saturating_sub(counts.out_of_scope))
            < seconds * u64::from(self.restraint.frequency);
        self.drained.push_back(Drained {
            times,
            counts,
            waiters,
            ended,
            restraint: self.restraint,
        });
        self.finisher.turn_over(ended);
        Ok(())
    }

    /// Reads the ring buffer as far as it is filled now.
    fn take_records(&mut self) {
        let Self { sampler, records, finisher, windows, cgroups, sleepers, looking, .. } = self;
        let mut marks = Vec::new();
        let mut catch_up = |sampler: &mut Sampler, finisher: &mut Finisher| {
            let horizon = sampler.read_sideband(|time, event| {
                marks.extend(looking.at_lifetimes.then(|| mark_of(time, &event)).flatten());
                finisher.tracker.apply(time, event);
            });
            finisher.follow_remaps();
            horizon
        };
        let began = catch_up(sampler, finisher);
        let mut horizon = began;
        sampler.note_visit(began, finisher.runtimes.hurry_until);
        records.read(|record| {
            if let Record::Thread(sample, _) = record {
                windows.of(sample.generation).sleepers += u64::from(sample.weight);
            }
            let mut is_selected = |sample: &Sample| {
                if sample.time > horizon {
                    horizon = catch_up(sampler, finisher);
                }
                let window = windows.of(sample.generation);
                let is_selected = sample.needs_selected_cgroup == 0
                    || window
                        .cgroups
                        .get(&sample.cgroup)
                        .is_some_and(|path| cgroups.includes(path));
                if !is_selected {
                    sampler.reject_cgroup(sample.cgroup);
                    window.add_unselected(sample);
                }
                is_selected
            };
            match record {
                Record::Sample(sample, frames) if is_selected(sample) => {
                    let Finisher { tracker, runtimes, .. } = finisher;
                    windows
                        .of(sample.generation)
                        .add(sample, frames, runtimes, || tracker.image_of(sample));
                }
                Record::Miss(sample, frames, miss, stack) if is_selected(sample) => {
                    finisher
                        .take((sample, frames), (miss, stack), &mut |it| windows.add_finished(it));
                }
                Record::Thread(sample, miss) if is_selected(sample) => sleepers.add(sample, miss),
                Record::Cgroup(cgroup, names) => {
                    let path = Arc::new(CgroupPath::from_names(names));
                    windows.of(cgroup.generation).cgroups.insert(cgroup.id, path);
                }
                Record::Excerpt(excerpt, parts) => {
                    windows.of(excerpt.generation).names.add_excerpt(excerpt, parts);
                }
                _ => {}
            }
        });
        sleepers.start();
        windows.open.back_mut().into_iter().for_each(|it| it.marks.append(&mut marks));
        finisher.tracker.forget_before(began);
        if let Some(time) = finisher.tracker.forget_sleepers(began) {
            sampler.set_known_since(time);
        }
    }

    /// Moves waiting misses on, and closes the windows that have none left.
    fn move_on(&mut self) {
        let Self { finisher, windows, sleepers, .. } = self;
        for Sleeper { mut sample, miss, stack, kernel_functions } in sleepers.finished() {
            let window = windows.of(sample.generation);
            let frames: Vec<_> =
                kernel_functions.iter().map(|it| window.names.kernel_frame(it)).collect();
            sample.kernel_frames = frames.len() as u16;
            if sample.ending == Ending::UNFINISHED {
                finisher.take((&sample, &frames), (&miss, &Vec::from_iter(&stack)), &mut |it| {
                    windows.add_finished(it)
                });
            } else {
                window.add(&sample, &frames, &mut finisher.runtimes, || {
                    finisher.tracker.image_of(&sample)
                });
            }
        }
        finisher.make_progress(&mut |it| windows.add_finished(it));
        while !finisher.waits_for(windows.oldest)
            && !sleepers.waits_for(windows.oldest)
            && let Some(Drained { times, counts, waiters, ended, restraint }) =
                self.drained.pop_front()
            && let Some(window) = windows.open.pop_front()
        {
            windows.oldest = windows.oldest.wrapping_add(1);
            window.processes().for_each(|key| finisher.installed.note_sample(key, ended));
            let window = window.close(
                times,
                counts,
                &finisher.installed.stale,
                finisher.files.binaries().clone(),
                finisher.runtimes.reports(),
            );
            finisher.installed.stale.retain(|stale| stale.times.end > ended.saturating_sub(SECOND));
            if self.looking.once {
                self.dumped.extend(threads::dumped(&window));
            }
            let map_bytes = self.map_bytes + finisher.cache_bytes();
            self.maps.set(map_bytes);
            self.closed.send(handoff::Item { window, map_bytes, restraint, waiters });
            finisher.release_files(windows.oldest, ended);
        }
    }
}

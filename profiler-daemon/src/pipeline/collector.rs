//! The thread that empties the kernel's buffers and closes a window at each drain.

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::Result;
use profiler_common::record::Sample;
use rustix::event::{Timespec, epoll};
use tokio::sync::oneshot;

use super::finisher::{Finished, Finisher};
use super::handoff;
use super::window_clock::{WINDOW, WindowClock};
use crate::aggregate::{CgroupSelection, OpenWindow};
use crate::capture::records::Record;
use crate::capture::tables::Counts;
use crate::capture::{Chunks, Ring, Sampler};
use crate::clock::{self, MILLISECOND, SECOND};
use crate::process::Waker;
use crate::process::cgroup::CgroupPath;
use crate::unwind::UnwindCache;

/// The collector comes by after this many ticks of a CPU's clock, within the limits below.
const TICKS_PER_VISIT: u64 = 100;
const VISITS: Range<u64> = 10 * MILLISECOND..SECOND;

pub enum Command {
    Flush(oneshot::Sender<()>),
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
    pub started: u64,
}

/// A generation that the kernel has left, whose window closes when its misses are finished.
struct Drained {
    times: Range<u64>,
    counts: Counts,
    waiters: Vec<oneshot::Sender<()>>,
    /// On the monotonic clock.
    ended: u64,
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

pub struct Collector {
    sampler: Sampler,
    records: Ring,
    ring_bytes: usize,
    map_bytes: u64,
    poller: Arc<OwnedFd>,
    commands: mpsc::Receiver<Command>,
    closed: handoff::Sender,
    cgroups: CgroupSelection,
    finisher: Finisher,
    windows: Windows,
    drained: VecDeque<Drained>,
    clock: WindowClock,
    visit_interval: u64,
    frequency: u32,
    /// On a quiet host, wake-ups are the whole bill, so it comes by only when called.
    is_quiet: bool,
}

impl Collector {
    pub fn new(parts: Parts) -> Result<Self> {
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
        let finisher = Finisher::new(cache, parts.program, poller.clone(), waker, 8 * ring_bytes);
        Ok(Self {
            sampler,
            records,
            ring_bytes,
            map_bytes,
            poller,
            commands,
            closed: parts.windows,
            cgroups,
            finisher,
            windows: Windows { oldest: 0, open: [OpenWindow::default()].into() },
            drained: VecDeque::new(),
            clock: WindowClock::since(parts.started),
            frequency: parts.frequency,
            is_quiet: false,
            visit_interval: (TICKS_PER_VISIT * SECOND / u64::from(parts.frequency))
                .clamp(VISITS.start, VISITS.end),
        })
    }

    pub fn run(mut self) -> Result<()> {
        loop {
            let (mut waiters, mut stops) = (Vec::new(), false);
            for command in self.commands.try_iter() {
                match command {
                    Command::Flush(waiter) => waiters.push(waiter),
                    Command::Stop => stops = true,
                }
            }
            if stops {
                return self.finish(waiters);
            }
            let is_due = self.clock.is_due();
            let is_large =
                self.windows.open.back().is_some_and(|it| it.bytes() > self.ring_bytes / 2);
            let is_crowded = self.finisher.files.is_crowded() && self.drained.is_empty();
            if is_due || is_large || is_crowded || !waiters.is_empty() {
                self.drain(waiters)?;
            } else {
                self.is_quiet = false;
                self.take_records();
            }
            if is_due && let Err(error) = self.sampler.cover_cpus() {
                log::warn!("{error:#}");
            }
            self.move_on();
            let interval = if self.is_quiet { WINDOW } else { self.visit_interval };
            self.sleep(interval.min(WINDOW - clock::wall() % WINDOW))?;
        }
    }

    fn finish(mut self, waiters: Vec<oneshot::Sender<()>>) -> Result<()> {
        self.sampler.stop();
        self.drain(waiters)?;
        loop {
            self.move_on();
            if self.drained.is_empty() {
                return Ok(());
            }
            self.sleep(self.visit_interval)?;
            self.take_records();
        }
    }

    fn sleep(&self, at_most: u64) -> Result<()> {
        let until_due = self
            .finisher
            .due(!self.drained.is_empty())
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
        self.is_quiet =
            10 * (counts.runs - counts.out_of_scope) < seconds * u64::from(self.frequency);
        self.drained.push_back(Drained { times, counts, waiters, ended });
        self.finisher.turn_over(ended);
        Ok(())
    }

    /// Reads the ring buffer as far as it is filled now.
    fn take_records(&mut self) {
        let Self { sampler, records, finisher, windows, cgroups, .. } = self;
        let catch_up = |sampler: &mut Sampler, finisher: &mut Finisher| {
            let horizon = sampler.read_sideband(|time, event| finisher.tracker.apply(time, event));
            finisher.follow_remaps();
            horizon
        };
        let began = catch_up(sampler, finisher);
        let mut horizon = began;
        sampler.note_visit(began, finisher.runtimes.hurry_until);
        records.read(|record| {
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
        finisher.tracker.forget_before(began);
        if let Some(time) = finisher.tracker.forget_sleepers(began) {
            sampler.set_known_since(time);
        }
    }

    /// Moves waiting misses on, and closes the windows that have none left.
    fn move_on(&mut self) {
        let Self { finisher, windows, .. } = self;
        finisher.make_progress(&mut |it| windows.add_finished(it));
        while !finisher.waits_for(windows.oldest)
            && let Some(Drained { times, counts, waiters, ended }) = self.drained.pop_front()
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
            self.closed.send(window, self.map_bytes + finisher.cache_bytes(), waiters);
            finisher.release_files(windows.oldest, ended);
        }
    }
}

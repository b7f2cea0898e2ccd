//! Looking at threads that no event will report, because they go on waiting.

use std::time::Duration;

use anyhow::Result;
use profiler_common::record::{Ending, State};
use profiler_common::settings::THREAD_BATCH;

use super::Collector;
use crate::aggregate::RawWindow;
use crate::process::procfs;

/// A thread can leave its CPU between the look and the clock, or wake up during the look.
const ROUNDS: usize = 8;
/// Some ticks of the fastest clock.
const CLOCK_TIME: Duration = Duration::from_micros(300);

/// The threads that a window has stacks of, and whether each was running.
pub fn dumped(window: &RawWindow) -> impl Iterator<Item = (u32, bool)> {
    let still = window.samples.iter().filter(|it| it.ending != Ending::WOKE_UP);
    still.map(|it| (it.tid, window.identities[it.identity as usize].state == State::RUNNING))
}

impl Collector {
    pub(super) fn selected_threads(&self) -> Vec<u32> {
        let is_selected = |pid: &u32| self.looking.pids.as_ref().is_none_or(|it| it.contains(*pid));
        procfs::all_pids().filter(is_selected).flat_map(procfs::threads).collect()
    }

    /// Gives how many of them were off their CPUs.
    pub(super) fn look_at(&mut self, threads: &[u32]) -> Result<u64> {
        let reported = |it: &Self| it.windows.open.back().map_or(0, |it| it.sleepers);
        let before = reported(self);
        for batch in threads.chunks(THREAD_BATCH) {
            self.sampler.report_threads(batch)?;
            self.take_records();
        }
        Ok(reported(self) - before)
    }

    /// Gets a stack of each thread, and leaves sampling paused.
    pub(super) fn dump(&mut self) -> Result<()> {
        let mut wanted = self.selected_threads();
        self.is_paused = true;
        for round in 0..ROUNDS {
            if self.look_at(&wanted)? < wanted.len() as u64 {
                self.sampler.start()?;
                std::thread::sleep(CLOCK_TIME);
                self.sampler.stop();
            }
            self.drain(Vec::new())?;
            self.close_windows()?;
            // The kernel can walk Python's frames only from the second round on.
            if round == 0 && self.finisher.runtimes.any_has_own_stack() {
                self.dumped.retain(|_, was_running| !*was_running);
            }
            wanted.retain(|it| !self.dumped.contains_key(it) && procfs::process_of(*it).is_some());
            if wanted.is_empty() {
                break;
            }
        }
        Ok(())
    }
}

//! Filling in from `/proc` the mappings that the side-band has not told.

use std::rc::Rc;

use profiler_common::record::Sample;

use super::{Image, ImageRef, Tracker};
use crate::capture::sideband::Mmap;
use crate::clock::{self, SECOND};
use crate::process::Snapshot;

/// The least time between two readings of one process's entry.
const REREAD_INTERVAL: u64 = 5 * SECOND;

impl Tracker {
    /// Starts to read an image's mappings from `/proc`, unless that was done lately.
    pub fn load(&mut self, image: &ImageRef, sample: &Sample, process_stack: u64) {
        let (now, mut state) = (clock::monotonic(), image.borrow_mut());
        if state.is_loading || (state.loaded_at != 0 && now - state.loaded_at < REREAD_INTERVAL) {
            return;
        }
        self.last_ticket += 1;
        // A child that has gone had its parent's mappings.
        let (ticket, tasks) = (self.last_ticket, [sample.tid, sample.pid, state.parent]);
        let tasks =
            tasks.into_iter().skip(if state.has_ended && !state.is_cut_off { 2 } else { 0 });
        state.loaded_at = now;
        state.is_loading = self.jobs.start(move |report| {
            let read = |task| Snapshot::read(task, process_stack).map(|it| (task, it));
            report((ticket, tasks.into_iter().find_map(read)));
        });
        if state.is_loading {
            self.loading.insert(ticket, image.clone());
        }
    }

    /// Takes in what has been read from `/proc`, and says whether there was anything.
    pub fn receive(&mut self) -> bool {
        let mut any = false;
        let mut finished = std::mem::take(&mut self.early);
        finished.extend(std::iter::from_fn(|| self.jobs.finished()));
        for (ticket, snapshot) in finished {
            // It may show a library that has only just taken the place of the sampled one.
            if snapshot.as_ref().is_some_and(|it| it.1.time > self.applied_until) {
                self.early.push((ticket, snapshot));
                continue;
            }
            let Some(image) = self.loading.remove(&ticket) else { continue };
            any = true;
            image.borrow_mut().is_loading = false;
            let Some((task, snapshot)) = snapshot else { continue };
            self.fill(&mut image.borrow_mut(), &snapshot);
            // The parent's later children then start complete.
            if task == image.borrow().parent && snapshot.time > self.complete_since {
                let parent = self.latest(task).clone();
                if parent.borrow().is_partial {
                    self.fill(&mut parent.borrow_mut(), &snapshot);
                }
            }
        }
        any
    }

    fn fill(&mut self, image: &mut Image, snapshot: &Snapshot) {
        let all: Vec<(Mmap, bool)> = snapshot.mappings().collect();
        for (index, &(mut mmap, _)) in all.iter().enumerate().rev().filter(|(_, it)| it.1) {
            // Anonymous code right between two parts of the executable is its text, moved.
            let is_executable =
                |at: usize| all.get(at).filter(|it| it.0.path == snapshot.executable);
            if let (Some((below, _)), Some(_)) =
                (is_executable(index.wrapping_sub(1)), is_executable(index + 1))
                && (mmap.inode.number == 0 || mmap.path.starts_with(b"/anon_hugepage"))
            {
                let offset = below.offset + (mmap.start - below.start);
                mmap = Mmap { start: mmap.start, len: mmap.len, offset, ..*below };
            }
            let Some(mut mapping) = self.mapping(&mmap, 0) else { continue };
            if mmap.path == snapshot.executable {
                image.executable.clone_from(&mapping.file);
            } else if mapping.may_be_swapped(None) {
                // While records were lost, another may have been in its place.
                mapping.time = self.complete_since;
            }
            Rc::make_mut(&mut image.space).fill(&mapping);
        }
        (image.is_partial, image.has_no_runtime) = (false, false);
    }
}

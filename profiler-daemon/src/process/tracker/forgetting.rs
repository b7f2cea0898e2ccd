//! Letting go of processes and mappings that no sample needs.

use std::rc::Rc;

use rustix::process::{Pid, test_kill_process};

use super::{ImageRef, SLEEPERS, Tracker};
use crate::clock::{self, SECOND};

/// How long replaced mappings are remembered, which is also how long their addresses stay out of
/// the kernel's tables.
const PAST: u64 = 5 * SECOND;
/// A sample can still be on its way for this long after its process has gone.
const IN_FLIGHT: u64 = 20 * clock::MILLISECOND;
/// Mappings that take more are worth evicting.
const HEAVY_BYTES: usize = 256 << 10;

impl Tracker {
    /// Forgets what no sample can need, given that all from before `time` have been placed.
    pub fn forget_before(&mut self, time: u64) {
        self.applied_until = time;
        let (time, now) = (time.saturating_sub(IN_FLIGHT), clock::monotonic());
        for (pid, _) in self.successions.extract_if(.., |(_, at)| *at < time) {
            let mut image = self.images.get(&pid).cloned();
            while let Some(current) = image {
                let mut current = current.borrow_mut();
                image = if current.born < time {
                    current.previous.take()
                } else {
                    current.previous.clone()
                };
            }
        }
        self.with_past.retain(|pid| {
            let Some(image) = self.images.get(pid) else { return false };
            Rc::make_mut(&mut image.borrow_mut().space).forget_before(time.saturating_sub(PAST))
        });
        self.exits.retain(|pid, at| {
            let Some(image) = self.images.get(pid).cloned() else { return false };
            let mut image = image.borrow_mut();
            if *at >= time {
                return true;
            }
            // One of which nothing is known is as good as absent.
            if image.has_ended
                || (image.is_partial && image.process_key == 0 && image.previous.is_none())
            {
                self.images.remove(pid);
                return false;
            }
            // An exit record may be of the main thread alone, so ask. What has gone by now may
            // have samples that are not placed yet, so it stays for one more round.
            let error = Pid::from_raw(*pid as i32).and_then(|pid| test_kill_process(pid).err());
            image.has_ended = error == Some(rustix::io::Errno::SRCH);
            *at = if image.has_ended { now } else { now + PAST };
            true
        });
    }

    /// Of many processes that have had no sample, forgets the older ones, which `/proc` can tell of
    /// as it does of those from before the start. Gives a time by which they had all begun.
    pub fn forget_sleepers(&mut self, now: u64) -> Option<u64> {
        let live = self.images.len().saturating_sub(self.exits.len());
        self.crowd = self.crowd.min(live + SLEEPERS);
        (live > self.crowd).then_some(())?;
        let birth = |image: &ImageRef| {
            let image = image.borrow();
            let is_sleeper = image.process_key == 0 && image.previous.is_none();
            (is_sleeper && image.born + IN_FLIGHT < now).then_some(image.born)
        };
        let living = self.images.iter().filter(|it| !self.exits.contains_key(it.0));
        let mut births: Vec<u64> = living.filter_map(|it| birth(it.1)).collect();
        let surplus = births.len().checked_sub(SLEEPERS + 1);
        let last = surplus.map(|index| *births.select_nth_unstable(index).1);
        let is_kept = |pid: &u32, image: &mut ImageRef| {
            birth(image).zip(last).is_none_or(|(born, last)| born > last)
                || self.exits.contains_key(pid)
        };
        self.images.retain(is_kept);
        self.crowd = self.images.len().saturating_sub(self.exits.len()) + SLEEPERS / 4;
        last.map(|it| it + 1)
    }

    /// Forgets the mappings of the processes that have very many.
    pub fn evict(&mut self, now: u64) {
        self.lose_track(now, |it| it.space.bytes() > HEAVY_BYTES);
    }

    /// Forgets the files that no process maps.
    pub fn forget_unmapped_files(&mut self) {
        // Those in use keep their entry, or each short process would open them anew.
        self.files
            .retain(|file| Rc::strong_count(file) > 1 || file.resolution.borrow_mut().was_used());
    }
}

//! Reading what the pipeline costs, and carrying out what the governor makes of that.

use std::sync::atomic::Ordering;

use anyhow::Result;

use super::Collector;
use crate::clock::{self, MILLISECOND, SECOND};
use crate::pipeline::footprint::Fullness;
use crate::pipeline::governor::{Reading, Restraint};
use crate::pipeline::handle::Shared;
use crate::{heap, lock};

/// Time for a step to take effect.
const SHORTEST_REVIEW: u64 = SECOND;
/// Memory grows only with work, so between drains there is a review only after this much.
const WORTH_A_REVIEW: u64 = 30 * MILLISECOND;

impl Collector {
    pub(super) fn keep_to_budget(&mut self, has_drained: bool, shared: &Shared) -> Result<()> {
        let (time, before) = (clock::monotonic(), self.restraint);
        let Some(governor) =
            self.governor.as_mut().filter(|it| time >= it.read_at() + SHORTEST_REVIEW)
        else {
            return Ok(());
        };
        let own = clock::of_thread() + self.waker.time_of_jobs();
        if self.is_paused || !has_drained && own < self.cpu_at_review + WORTH_A_REVIEW {
            return Ok(());
        }
        self.cpu_at_review = own;
        let cpu_time = own + self.finisher.worker_time() + self.closed.cpu_time();
        governor.review(Reading { time, cpu_time, memory: Fullness::now() });
        let (after, problem) = (governor.restraint(), governor.problem());
        if std::mem::replace(&mut *lock(&shared.restraint), problem.clone()) != problem {
            log::warn!("{}", problem.as_deref().unwrap_or("sampling is within its limits again"));
        }

        if after.evictions != before.evictions {
            self.finisher.evict(time);
            heap::release_free_memory();
        }
        self.restraint = Restraint { frequency: before.frequency, ..after };
        if after.frequency != before.frequency {
            // No window may have samples of both rates.
            self.sampler.stop();
            self.drain(Vec::new())?;
            self.restraint = after;
            self.sampler.set_frequency(after.frequency);
            self.sampler.start()?;
            shared.frequency.store(after.frequency, Ordering::Relaxed);
        } else if after != before {
            self.drain(Vec::new())?;
        }
        self.move_on();
        Ok(())
    }
}

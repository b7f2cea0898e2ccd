//! Decides what sampling gives up to stay within its limits, and when it takes that back.

use super::footprint::{Fullness, Tide};
use crate::clock::SECOND;

/// CPU time that was not used can be spent later, as on a giant file, up to this long's worth.
const SAVED_FOR: u64 = 60 * SECOND;
/// A step is taken back after this long with room for it.
const CALM: u64 = 30 * SECOND;
/// A lower rate takes this long to show in memory.
const SETTLING: u64 = 10 * SECOND;
/// The steps. Each further one halves the rate.
const EVICTED: u32 = 1;
const WITHOUT_LINES: u32 = 2;

/// What the stages after the collector must know of the current step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Restraint {
    pub frequency: u32,
    pub skips_lines: bool,
    /// Caches are dropped whenever this changes.
    pub evictions: u32,
}

impl Restraint {
    pub fn none(frequency: u32) -> Self {
        Self { frequency, skips_lines: false, evictions: 0 }
    }
}

pub struct Reading {
    pub time: u64,
    /// All that the pipeline has used.
    pub cpu_time: u64,
    pub memory: Fullness,
}

pub struct Governor {
    /// In CPUs.
    cpu_limit: f64,
    full_frequency: u32,
    last_step: u32,
    step: u32,
    evictions: u32,
    evicted_at: u64,
    /// The setting that has caused the latest step.
    cause: &'static str,
    /// In nanoseconds of CPU time. Below zero it is a debt.
    saved: f64,
    calm_since: u64,
    read_at: u64,
    cpu_time: u64,
}

impl Governor {
    /// With no limit on CPU time, the rate is not lowered either.
    pub fn new(cpu_limit: Option<f64>, frequency: u32, now: u64) -> Self {
        let halvings = cpu_limit.map_or(0, |_| frequency.ilog2());
        let cpu_limit = cpu_limit.unwrap_or(f64::from(u32::MAX));
        Self {
            cpu_limit,
            full_frequency: frequency,
            last_step: WITHOUT_LINES + halvings,
            step: 0,
            evictions: 0,
            evicted_at: 0,
            cause: "",
            saved: cpu_limit * SAVED_FOR as f64,
            calm_since: now,
            read_at: now,
            cpu_time: 0,
        }
    }

    pub fn read_at(&self) -> u64 {
        self.read_at
    }

    /// Takes at most one step, either way.
    pub fn review(&mut self, Reading { time, cpu_time, memory }: Reading) {
        let allowed = self.cpu_limit * (time - std::mem::replace(&mut self.read_at, time)) as f64;
        let spent = cpu_time.saturating_sub(std::mem::replace(&mut self.cpu_time, cpu_time)) as f64;
        let most = self.cpu_limit * SAVED_FOR as f64;
        self.saved = (self.saved + allowed - spent).clamp(-most, most);
        if memory.reaches(Tide::Sampling) {
            if self.step < WITHOUT_LINES || time - self.evicted_at >= SETTLING {
                (self.step, self.cause) = (self.step + 1, "memory_limit");
                (self.evictions, self.evicted_at) = (self.evictions + 1, time);
            }
        } else if self.saved < 0.0 && spent > allowed {
            // To evict would only cost more.
            (self.step, self.cause) = (self.step.max(EVICTED) + 1, "cpu_limit");
        }
        self.step = self.step.min(self.last_step);
        if memory.reaches(Tide::Low) || self.saved < 0.0 || spent > allowed / 2.0 {
            self.calm_since = time;
        } else if time - self.calm_since >= CALM {
            (self.step, self.calm_since) = (self.step.saturating_sub(1), time);
        }
    }

    pub fn restraint(&self) -> Restraint {
        Restraint {
            frequency: self.full_frequency >> self.step.saturating_sub(WITHOUT_LINES),
            skips_lines: self.step >= WITHOUT_LINES,
            evictions: self.evictions,
        }
    }

    /// For users.
    pub fn problem(&self) -> Option<String> {
        let (lines, full) = ("lines and inlined calls are left out", self.full_frequency);
        let given_up = match self.step {
            0 => return None,
            EVICTED if self.cause == "cpu_limit" => return None,
            EVICTED => "caches have been evicted".to_owned(),
            WITHOUT_LINES => lines.to_owned(),
            _ => format!("{lines}, and the rate is {} Hz, not {full}", self.restraint().frequency),
        };
        Some(format!("to stay within {}, {given_up}", self.cause))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A review each 10 s, of a pipeline whose cost in CPUs follows its rate.
    fn run(governor: &mut Governor, reviews: usize, memory: u64, cost_per_hz: f64) -> Restraint {
        for _ in 0..reviews {
            let spent = cost_per_hz * f64::from(governor.restraint().frequency) * 1e10;
            governor.review(Reading {
                time: governor.read_at + 10 * SECOND,
                cpu_time: governor.cpu_time + spent as u64,
                memory: Fullness(memory),
            });
        }
        governor.restraint()
    }

    #[test]
    fn memory_takes_caches_then_lines_then_the_rate_and_all_comes_back() {
        let governor = &mut Governor::new(Some(0.1), 19, 0);
        let steps = [1, 1, 1, 50].map(|reviews| run(governor, reviews, 95, 0.0));
        assert_eq!(
            steps.map(|it| (it.evictions, it.skips_lines, it.frequency)),
            [(1, false, 19), (2, true, 19), (3, true, 9), (53, true, 1)]
        );
        assert_eq!(run(governor, 100, 75, 0.0).frequency, 1);
        assert_eq!(run(governor, 3, 20, 0.0).frequency, 2);
        assert_eq!(run(governor, 15, 20, 0.0).frequency, 19);
        assert_eq!(governor.problem(), None);
    }

    #[test]
    fn a_burst_of_work_costs_nothing_and_a_lasting_excess_lowers_the_rate_to_fit() {
        let governor = &mut Governor::new(Some(0.1), 100, 0);
        assert!(!run(governor, 1, 20, 0.005).skips_lines && governor.problem().is_none());
        let settled = run(governor, 1000, 20, 0.003);
        assert_eq!(settled, Restraint { frequency: 25, skips_lines: true, evictions: 0 });
        assert!(governor.cpu_time < (0.1 * governor.read_at as f64) as u64);
    }

    #[test]
    fn exact_counts_keep_their_rate() {
        assert_eq!(run(&mut Governor::new(None, 19, 0), 9, 95, 1.0).frequency, 19);
    }
}

//! The plain data model of a profile.

mod builder;
mod dictionary;
mod labels;
mod memo;
mod stacks;
mod strings;
mod walk;

use std::ops::Range;

pub use builder::{Additions, Base, DictionaryBuilder, LocationCopier};
pub use dictionary::{BinaryInfo, Dictionary, Line, Location, LocationKind};
pub use labels::{Labels, key};
pub use memo::Memo;
pub use stacks::{Frame, ROOT, Stacks, StacksBuilder, Transplant};
pub use strings::{StringId, Strings, Texts};
pub use walk::Visit;

#[derive(Default)]
pub struct Profile {
    pub dictionary: Dictionary,
    pub stacks: Stacks,
    /// Each is the text of some [`Labels`].
    pub label_sets: Texts,
    pub samples: Vec<Sample>,
    /// In a timeline, one for each sample.
    pub moments: Vec<Moment>,
    pub marks: Vec<Mark>,
    pub coverage: Coverage,
    /// The labels whose values are the outermost frames in folded stacks and flame graphs.
    pub roots: Vec<String>,
}

#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub label_set: u32,
    pub stack: u32,
    pub weight: Weight,
}

#[derive(Clone, Copy, Debug)]
pub struct Moment {
    /// In nanoseconds since the Unix epoch. A wait ends then.
    pub time: u64,
    pub pid: u32,
    pub tid: u32,
}

/// A named instant or span.
#[derive(Clone, Debug)]
pub struct Mark {
    pub name: String,
    pub times: Range<u64>,
    /// Zero for one of the whole host's.
    pub pid: u32,
}

/// Ordered by time, and by samples where a file gives no time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Weight {
    pub nanoseconds: u64,
    pub samples: u64,
}

/// When and how the samples were taken, in nanoseconds. A file may leave any of it zero.
#[derive(Clone, Debug, Default)]
pub struct Coverage {
    /// Since the Unix epoch.
    pub times: Range<u64>,
    /// How much of that the profiler was running.
    pub duration: u64,
    /// The CPU time that one sample stands for; the least, if the rate has changed.
    pub period: u64,
    /// What was measured. Empty for CPU time.
    pub event: String,
    /// What had to be left out, and why.
    pub warnings: Vec<String>,
}

impl Profile {
    pub fn labels(&self, label_set: u32) -> Labels<'_> {
        Labels(self.label_sets.get(label_set))
    }

    pub fn total(&self) -> Weight {
        self.samples.iter().map(|sample| sample.weight).sum()
    }
}

impl Weight {
    pub fn of(samples: u64, period: u64) -> Self {
        Self { samples, nanoseconds: samples.saturating_mul(period) }
    }

    /// Its time or, if it has none, its samples.
    pub fn value(self) -> u64 {
        if self.nanoseconds == 0 { self.samples } else { self.nanoseconds }
    }
}

impl std::ops::AddAssign for Weight {
    fn add_assign(&mut self, other: Self) {
        self.samples = self.samples.saturating_add(other.samples);
        self.nanoseconds = self.nanoseconds.saturating_add(other.nanoseconds);
    }
}

impl std::ops::Sub for Weight {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        let samples = self.samples.saturating_sub(other.samples);
        Self { samples, nanoseconds: self.nanoseconds.saturating_sub(other.nanoseconds) }
    }
}

impl std::iter::Sum for Weight {
    fn sum<I: Iterator<Item = Self>>(weights: I) -> Self {
        let mut sum = Self::default();
        weights.for_each(|weight| sum += weight);
        sum
    }
}

impl Coverage {
    /// Takes in a stretch of time that does not overlap those before it.
    pub fn add(&mut self, times: Range<u64>, duration: u64, period: u64) {
        if self.times.is_empty() {
            (self.times, self.period) = (times, period);
        } else {
            self.times = self.times.start.min(times.start)..self.times.end.max(times.end);
            self.period = self.period.min(period);
        }
        self.duration += duration;
    }

    /// A weight as a count of samples at one rate, for formats that have only counts.
    pub fn count(&self, weight: Weight) -> u64 {
        let rounded = weight.nanoseconds.saturating_add(self.period / 2).checked_div(self.period);
        rounded.unwrap_or(weight.samples)
    }
}

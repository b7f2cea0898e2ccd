//! The plain data model of a profile.

mod dictionary;
mod labels;
mod strings;

pub use dictionary::{BinaryInfo, Dictionary, Line, Location, LocationKind};
pub use labels::{Label, Labels};
pub use strings::{StringId, Strings};

#[derive(Default)]
pub struct Profile {
    pub dictionary: Dictionary,
    pub label_sets: Vec<Labels>,
    pub samples: Vec<Sample>,
    /// The stacks of all samples, end to end: indexes of locations, root first.
    pub frames: Vec<u32>,
    /// In nanoseconds since the Unix epoch.
    pub times: std::ops::Range<u64>,
    /// The CPU time that one sample stands for, in nanoseconds.
    pub period: u64,
}

#[derive(Clone)]
pub struct Sample {
    pub label_set: u32,
    pub count: u64,
    frames: std::ops::Range<u32>,
}

impl Profile {
    pub fn add_sample(&mut self, label_set: u32, stack: &[u32], count: u64) {
        let start = self.frames.len() as u32;
        self.frames.extend_from_slice(stack);
        self.samples.push(Sample { label_set, count, frames: start..self.frames.len() as u32 });
    }

    /// Root first.
    pub fn stack(&self, sample: &Sample) -> &[u32] {
        &self.frames[sample.frames.start as usize..sample.frames.end as usize]
    }

    pub fn labels(&self, sample: &Sample) -> &Labels {
        &self.label_sets[sample.label_set as usize]
    }

    pub fn total(&self) -> u64 {
        self.samples.iter().map(|sample| sample.count).sum()
    }
}

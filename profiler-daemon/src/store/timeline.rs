//! Keeps each sample by itself, with its time and its thread, in place of history's sums.

use crate::profile::{
    DictionaryBuilder, Mark, Moment, Profile, ROOT, Sample, StacksBuilder, Strings, Weight, key,
};

/// Some 200 MiB.
const MAX_SAMPLES: usize = 4 << 20;

#[derive(Default)]
pub struct Timeline {
    pub dictionary: DictionaryBuilder,
    pub label_sets: Strings,
    pub marks: Vec<Mark>,
    stacks: StacksBuilder,
    samples: Vec<Sample>,
    moments: Vec<Moment>,
}

impl Timeline {
    pub fn is_full(&self) -> bool {
        self.samples.len() >= MAX_SAMPLES
    }

    /// `locations` are root first.
    pub fn add(
        &mut self,
        label_set: u32,
        moment: Moment,
        locations: impl Iterator<Item = u32>,
        weight: Weight,
    ) {
        let stack = locations.fold(ROOT, |caller, location| self.stacks.push(caller, location));
        self.samples.push(Sample { label_set, stack, weight });
        self.moments.push(moment);
    }

    /// It lacks its coverage.
    pub fn finish(self) -> Profile {
        let Self { dictionary, label_sets, mut marks, stacks, samples, moments } = self;
        let sampled: foldhash::HashSet<u32> = moments.iter().map(|it| it.pid).collect();
        marks.retain(|it| sampled.contains(&it.pid));
        let (dictionary, label_sets, roots) =
            (dictionary.finish(), label_sets.into_texts(), vec![key::PROCESS.to_owned()]);
        Profile {
            dictionary,
            stacks: stacks.stacks,
            label_sets,
            samples,
            moments,
            marks,
            roots,
            ..Profile::default()
        }
    }
}

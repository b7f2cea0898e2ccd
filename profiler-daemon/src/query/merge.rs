//! Merges windows into one profile.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use indexmap::IndexSet;

use crate::lock;
use crate::profile::{Dictionary, Label, Labels, Line, Location, Profile, StringId};
use crate::store::{History, Window};
use crate::symbols::demangle;

const UNSEEN: u32 = u32::MAX;

#[derive(Clone, Debug)]
pub struct Query {
    /// In nanoseconds since the Unix epoch. A window that overlaps them counts whole.
    pub times: Range<u64>,
    pub labels: Vec<(Label, String)>,
}

impl Query {
    pub const EVERYTHING: Self = Self { times: 0..u64::MAX, labels: Vec::new() };
}

#[derive(Default)]
struct Builder {
    profile: Profile,
    label_sets: IndexSet<Labels, RandomState>,
    /// Indexes of the profile's samples.
    samples: HashTable<u32>,
    hasher: RandomState,
}

/// What a segment's indexes have become in the profile.
#[derive(Default)]
struct Translation {
    locations: Vec<u32>,
    functions: Vec<u32>,
}

pub fn merge(history: &History, query: &Query) -> Profile {
    let mut builder = Builder::default();
    let mut times: Option<Range<u64>> = None;
    for segment in history.overlapping(&query.times) {
        let mut translation = Translation::default();
        for window in &segment.windows {
            builder.add_window(window, query, &lock(&segment.dictionary), &mut translation);
            let so_far = times.unwrap_or(window.times.clone());
            times = Some(so_far.start.min(window.times.start)..so_far.end.max(window.times.end));
        }
    }
    let label_sets = builder.label_sets.into_iter().collect();
    Profile {
        label_sets,
        times: times.unwrap_or_default(),
        period: history.period,
        ..builder.profile
    }
}

impl Builder {
    fn add_window(
        &mut self,
        window: &Window,
        query: &Query,
        source: &Dictionary,
        translation: &mut Translation,
    ) {
        translation.locations.resize(source.location_count(), UNSEEN);
        translation.functions.resize(source.strings.count(), UNSEEN);
        let label_sets = window.label_sets.iter().map(|labels| {
            let matches =
                query.labels.iter().all(|(label, value)| source.strings[labels[*label]] == **value);
            matches.then(|| {
                let strings = &mut self.profile.dictionary.strings;
                let labels =
                    Labels::from_fn(|label| strings.intern(&source.strings[labels[label]]));
                self.label_sets.insert_full(labels).0 as u32
            })
        });
        let label_sets: Vec<Option<u32>> = label_sets.collect();
        let (mut reader, mut translated) = (window.stacks.reader(), Vec::new());
        while let Some((stack, label_set, count)) = reader.next_sample() {
            let Some(label_set) = label_sets[label_set as usize] else { continue };
            translated.clear();
            translated.extend(
                stack
                    .iter()
                    .map(|&it| translation.location(it, source, &mut self.profile.dictionary)),
            );
            self.add_sample(label_set, &translated, count);
        }
    }

    fn add_sample(&mut self, label_set: u32, stack: &[u32], count: u64) {
        let Self { profile, samples, hasher, .. } = self;
        let key = |&index: &u32| {
            let sample = &profile.samples[index as usize];
            (sample.label_set, profile.stack(sample))
        };
        let hash = hasher.hash_one((label_set, stack));
        let next = profile.samples.len() as u32;
        let index = *samples
            .entry(hash, |it| key(it) == (label_set, stack), |it| hasher.hash_one(key(it)))
            .or_insert(next)
            .get();
        match profile.samples.get_mut(index as usize) {
            Some(sample) => sample.count += count,
            None => profile.add_sample(label_set, stack, count),
        }
    }
}

impl Translation {
    #[inline]
    fn location(&mut self, index: u32, source: &Dictionary, target: &mut Dictionary) -> u32 {
        if self.locations[index as usize] == UNSEEN {
            self.locations[index as usize] = self.copy_location(index, source, target);
        }
        self.locations[index as usize]
    }

    fn copy_location(&mut self, index: u32, source: &Dictionary, target: &mut Dictionary) -> u32 {
        let (location, lines) = source.location(index);
        let info = source.binaries[location.binary as usize];
        let binary = target.add_binary(&source.strings[info.path], &source.strings[info.build_id]);
        let lines = lines.iter().map(|line| {
            let function = &mut self.functions[line.function.0 as usize];
            if *function == UNSEEN {
                *function = target
                    .strings
                    .intern(&demangle::function_name(&source.strings[line.function]))
                    .0;
            }
            Line {
                function: StringId(*function),
                file: target.strings.intern(&source.strings[line.file]),
                ..*line
            }
        });
        let lines: Vec<Line> = lines.collect();
        target.add_location(Location { binary, ..location }, lines)
    }
}

//! Merges a selection into one profile, within a bound on its size.

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use inflight_proto::v1::QueryRequest;

use super::source::{Cancel, Part, Scan, Source};
use super::{Error, MAX_ROWS, Result, Selection};
use crate::pipeline::Gathered;
use crate::profile::{
    DictionaryBuilder, Frame, LocationCopier, Profile, ROOT, Sample, StacksBuilder, Strings,
    Weight, key,
};

const MAX_FRAMES: u32 = 3_000_000;
const NEEDED: u32 = u32::MAX;
const RARE: &str = "[rare calls]";

#[derive(Default)]
struct Merged {
    dictionary: DictionaryBuilder,
    stacks: StacksBuilder,
    label_sets: Strings,
    /// By label set and stack.
    weights: IndexMap<(u32, u32), Weight, RandomState>,
}

impl Merged {
    fn add(&mut self, part: &Part) {
        let Self { dictionary, stacks, label_sets, weights } = self;
        // Each pass reads in order, which is quicker than following each stack.
        let frames = &part.stacks.0;
        let mut placed_frames = vec![ROOT; frames.len()];
        let mut placed_locations = vec![0; part.dictionary.location_count() as usize];
        part.samples.iter().for_each(|it| placed_frames[it.stack as usize] = NEEDED);
        for (index, frame) in frames.iter().enumerate().skip(1).rev() {
            if placed_frames[index] == NEEDED {
                placed_frames[frame.caller as usize] = NEEDED;
                placed_locations[frame.location as usize] = NEEDED;
            }
        }
        let mut copier = LocationCopier::from(part.dictionary);
        for (index, placed) in (0..).zip(&mut placed_locations).filter(|it| *it.1 == NEEDED) {
            *placed = copier.location(index, dictionary);
        }
        placed_frames[ROOT as usize] = ROOT;
        for (index, frame) in frames.iter().enumerate() {
            if placed_frames[index] == NEEDED {
                let caller = placed_frames[frame.caller as usize];
                placed_frames[index] =
                    stacks.push(caller, placed_locations[frame.location as usize]);
            }
        }
        let mut copied_sets = vec![None; part.label_sets.count() as usize];
        weights.reserve(part.samples.len().saturating_sub(weights.len()));
        for sample in part.samples {
            let stack = placed_frames[sample.stack as usize];
            let label_set = *copied_sets[sample.label_set as usize]
                .get_or_insert_with(|| label_sets.intern(part.label_sets.get(sample.label_set)).0);
            *weights.entry((label_set, stack)).or_default() += sample.weight;
        }
    }

    fn finish(self) -> Profile {
        let sample = |((label_set, stack), weight)| Sample { label_set, stack, weight };
        Profile {
            dictionary: self.dictionary.finish(),
            stacks: self.stacks.stacks,
            label_sets: self.label_sets.into_texts(),
            samples: self.weights.into_iter().map(sample).collect(),
            ..Profile::default()
        }
    }

    /// Keeps fewer than this many of the heaviest frames. Each may get one more, for what it lost.
    fn thin(&mut self, frames: u32) {
        let mut profile = std::mem::take(self).finish();
        let Profile { dictionary, stacks, samples, .. } = &mut profile;
        let mut totals = vec![0u64; stacks.0.len()];
        for sample in samples.iter() {
            let total = &mut totals[sample.stack as usize];
            *total = total.saturating_add(sample.weight.value());
        }
        for index in (1..totals.len()).rev() {
            let caller = stacks.0[index].caller as usize;
            totals[caller] = totals[caller].saturating_add(totals[index]);
        }
        let too_light = *totals.clone().select_nth_unstable_by(frames as usize, |a, b| b.cmp(a)).1;

        let rare = dictionary.add_marker(RARE);
        let is_kept = |index: u32| index == ROOT || totals[index as usize] > too_light;
        for index in (1..stacks.count()).filter(|&index| !is_kept(index)) {
            // A light frame is as its caller, if that is light too.
            let caller = stacks.0[index as usize].caller;
            let first = Frame { caller, location: rare };
            stacks.0[index as usize] =
                if is_kept(caller) { first } else { stacks.0[caller as usize] };
        }
        self.add(&(&profile).into());
    }
}

/// The labels whose values come before the stacks of a profile with this grouping.
pub fn roots(group_by: &[String]) -> Vec<String> {
    if group_by.is_empty() { vec![key::PROCESS.to_owned()] } else { group_by.to_vec() }
}

pub fn merge(source: &dyn Source, request: &QueryRequest, cancel: &Cancel) -> Result<Profile> {
    let selection = &Selection::new(&request.selection)?;
    let group_by = Some(&request.group_by[..]).filter(|it| !it.is_empty());
    let max_frames =
        Some(request.max_frames).filter(|&it| it != 0).unwrap_or(MAX_FRAMES).min(MAX_FRAMES);
    let (mut merged, mut is_thinned) = (Merged::default(), false);
    let mut keep_within = |merged: &mut Merged, frames: u32| {
        if merged.stacks.stacks.count() > frames {
            merged.thin(frames / 2);
            is_thinned = true;
        }
    };
    let mut coverage =
        source.scan(&Scan { selection, group_by, stacks: true, cancel }, &mut |part| {
            merged.add(&part);
            keep_within(&mut merged, MAX_FRAMES);
            if merged.weights.len() > MAX_ROWS { Err(Error::TooLarge) } else { Ok(()) }
        })?;
    keep_within(&mut merged, max_frames);
    if is_thinned {
        coverage
            .warnings
            .push(format!("the rarest calls of this large profile are merged as {RARE}"));
    }
    let has_roots = group_by.is_some() || !source.has_named_roots();
    let roots = if has_roots { roots(&request.group_by) } else { Vec::new() };
    Ok(Profile { coverage, roots, ..merged.finish() })
}

/// All of a recording, with every label, however large.
pub fn everything(source: &dyn Source) -> Result<Profile> {
    let (selection, keys) = (&Selection::new(&None)?, key::ALL.map(String::from));
    let scan = Scan { selection, group_by: Some(&keys), stacks: true, cancel: &Cancel::default() };
    let mut merged = Merged::default();
    let coverage = source.scan(&scan, &mut |part| {
        merged.add(&part);
        Ok(())
    })?;
    Ok(Profile { coverage, roots: roots(&[]), ..merged.finish() })
}

/// All that a pipeline has recorded.
pub fn gathered(Gathered { history, timeline }: Gathered) -> Result<Profile> {
    let merged = everything(&*history)?;
    Ok(match timeline {
        Some(timeline) => Profile { coverage: merged.coverage, ..timeline.finish() },
        None => merged,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{folded, profile_of, stacks};

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn merging_parts_gives_the_profile_of_all_their_stacks(first in stacks(), second in stacks()) {
            let parts = vec![profile_of(&first), profile_of(&second)];
            let merged = merge(&parts, &QueryRequest::default(), &Cancel::default()).unwrap();
            prop_assert_eq!(folded(&merged), folded(&profile_of(&[first, second].concat())));
        }

        #[test]
        fn thinning_keeps_every_sample_under_its_true_callers(stacks in stacks(), max_frames in 1..20u32) {
            let request = QueryRequest { max_frames, ..Default::default() };
            let thin = merge(&vec![profile_of(&stacks)], &request, &Cancel::default()).unwrap();
            prop_assert!(thin.stacks.count() <= max_frames.max(2));
            let lines = folded(&thin);
            for kept in lines.keys().map(|it| it.trim_end_matches(RARE)).chain([""]) {
                let before: u64 = stacks.iter().filter(|it| it.0.starts_with(kept)).map(|it| it.1).sum();
                prop_assert_eq!(lines.iter().filter(|it| it.0.starts_with(kept)).map(|it| it.1).sum::<u64>(), before);
            }
        }
    }
}

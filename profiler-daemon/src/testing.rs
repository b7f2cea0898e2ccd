//! Shared by the unit tests.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::formats::FOLDED;
use crate::profile::{
    DictionaryBuilder, Location, LocationKind, Profile, ROOT, Sample, StacksBuilder, Weight,
};

/// The same cases on every run.
pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Folded stacks of few functions, so that they share frames and recurse, with their counts.
pub fn stacks() -> impl Strategy<Value = Vec<(String, u64)>> {
    prop::collection::vec(("[a-d](;[a-d]){0,5}", 1..100u64), 0..20)
}

/// A profile of these folded stacks, with no labels.
pub fn profile_of(stacks: &[(impl AsRef<str>, u64)]) -> Profile {
    let (mut dictionary, mut tree) = (DictionaryBuilder::default(), StacksBuilder::default());
    let mut profile = Profile::default();
    let label_set = profile.label_sets.push("");
    for (stack, count) in stacks {
        let stack = stack.as_ref().split(';').fold(ROOT, |caller, name| {
            tree.push(caller, dictionary.named(Location::bare(LocationKind::Native), name))
        });
        profile.samples.push(Sample { label_set, stack, weight: Weight::of(*count, 0) });
    }
    Profile { dictionary: dictionary.finish(), stacks: tree.stacks, ..profile }
}

pub fn written(profile: &Profile, format: crate::formats::Format) -> Vec<u8> {
    let mut out = Vec::new();
    (format.write)(profile, None, &mut out).unwrap();
    out
}

pub fn folded(profile: &Profile) -> BTreeMap<String, u64> {
    let text = String::from_utf8(written(profile, FOLDED)).unwrap();
    let lines = text.lines().map(|line| line.rsplit_once(' ').unwrap());
    lines.map(|(stack, count)| (stack.to_owned(), count.parse().unwrap())).collect()
}

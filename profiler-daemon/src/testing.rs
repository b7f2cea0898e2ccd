//! Shared by the unit tests.

use proptest::test_runner::{Config, RngSeed};

use crate::profile::{Labels, Location, LocationKind, Profile};

/// The same cases on every run.
pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// A profile with one stack.
pub fn profile_of(process: &str, functions: &[&str], count: u64) -> Profile {
    let mut profile = Profile::default();
    let name = profile.dictionary.strings.intern(process);
    profile.label_sets.push(Labels::from_fn(|_| name));
    let location = Location { kind: LocationKind::Native, binary: 0, offset: 0 };
    let stack: Vec<u32> =
        functions.iter().map(|it| profile.dictionary.add_named(location, it)).collect();
    profile.add_sample(0, &stack, count);
    profile
}

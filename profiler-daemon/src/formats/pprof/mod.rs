//! Google's pprof format: gzipped protobuf.

mod messages;
mod read;
mod unpack;
mod write;

pub use read::read;
pub use write::write;

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::read;
    use crate::formats::PPROF;
    use crate::profile::{Labels, Weight};
    use crate::testing::{folded, profile_of, stacks, written};

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn a_profile_round_trips_and_a_cut_file_is_refused(
            stacks in stacks(), period in 1..1u64 << 30, tenant in "[^\0]{1,8}", cut: prop::sample::Index
        ) {
            let mut profile = profile_of(&stacks);
            let label_set = profile.label_sets.push(&Labels::join([("tenant", &*tenant)]));
            for sample in &mut profile.samples {
                (sample.label_set, sample.weight) = (label_set, Weight::of(sample.weight.samples, period));
            }
            profile.coverage.add(5..9, 4, period);
            let bytes = written(&profile, PPROF);
            let copy = read(&mut &bytes[..]).unwrap();
            prop_assert_eq!((folded(&copy), copy.total()), (folded(&profile), profile.total()));
            prop_assert_eq!((&copy.coverage.times, copy.coverage.period), (&(5..9), period));
            prop_assert!(copy.samples.iter().all(|it| copy.labels(it.label_set).get("tenant") == tenant));
            prop_assert!(read(&mut &bytes[..cut.index(bytes.len())]).is_err());
        }
    }
}

//! The encoding of a window's samples. Stacks are sorted, and each keeps only what it does not
//! share with the one before, which for a compiler's is about a fifth.

use prost::encoding::{decode_varint, encode_varint};

/// For each sample, as varints: frames shared, frames that follow, those, label set, count.
#[derive(Default)]
pub struct Stacks(Box<[u8]>);

impl Stacks {
    /// Each sample is a stack, root first, a label set and a count. Equal ones are merged.
    pub fn encode(mut samples: Vec<(&[u32], u32, u64)>) -> Self {
        samples.sort_unstable();
        let (mut bytes, mut previous) = (Vec::new(), &[][..]);
        for equal in samples.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
            let (stack, label_set, _) = equal[0];
            let shared = stack.iter().zip(previous).take_while(|(a, b)| a == b).count();
            let lengths = [shared as u64, (stack.len() - shared) as u64];
            let own = stack[shared..].iter().chain([&label_set]).map(|&it| u64::from(it));
            let count = equal.iter().map(|it| it.2).sum();
            lengths
                .into_iter()
                .chain(own)
                .chain([count])
                .for_each(|it| encode_varint(it, &mut bytes));
            previous = stack;
        }
        Self(bytes.into())
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
    }

    pub fn reader(&self) -> StacksReader<'_> {
        StacksReader { bytes: &self.0, stack: Vec::new() }
    }
}

pub struct StacksReader<'a> {
    bytes: &'a [u8],
    stack: Vec<u32>,
}

impl StacksReader<'_> {
    pub fn next_sample(&mut self) -> Option<(&[u32], u32, u64)> {
        let mut number = || decode_varint(&mut self.bytes).ok();
        self.stack.truncate(number()? as usize);
        for _ in 0..number()? {
            self.stack.push(number()? as u32);
        }
        Some((&self.stack, number()? as u32, number()?))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn samples_round_trip_with_equal_ones_merged(
            samples in prop::collection::vec((prop::collection::vec(prop_oneof![0..3u32, any::<u32>()], 0..5), 0..3u32, 1..1u64 << 40), 0..40)
        ) {
            let mut expected = BTreeMap::new();
            samples.iter().for_each(|(stack, labels, count)| *expected.entry((stack.clone(), *labels)).or_insert(0) += count);
            let stacks = Stacks::encode(samples.iter().map(|(stack, labels, count)| (&stack[..], *labels, *count)).collect());
            let (mut reader, mut read) = (stacks.reader(), Vec::new());
            while let Some((stack, labels, count)) = reader.next_sample() {
                read.push(((stack.to_vec(), labels), count));
            }
            prop_assert_eq!(read, Vec::from_iter(expected));
        }
    }
}

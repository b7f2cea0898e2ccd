//! Cuts a window into requests that every receiver takes.

use foldhash::HashSet;
use indexmap::IndexMap;

use crate::profile::{Labels, Profile, Sample, key};

/// Half of what gRPC servers and Pyroscope take by default.
const MAX_BYTES: usize = 2 << 20;
const MAX_SAMPLES: usize = 8000;

/// Samples whose labels differ only in their threads.
pub struct Series {
    /// The text of some [`Labels`].
    pub labels: String,
    pub samples: Vec<Sample>,
}

impl Series {
    /// What a backend lists it under.
    pub fn service(&self) -> &str {
        let labels = Labels(&self.labels);
        let unit =
            labels.get(key::UNIT).strip_suffix(".service").filter(|it| !it.starts_with("user@"));
        let names = [
            labels.get(key::WORKLOAD),
            labels.get(key::CONTAINER_NAME),
            unit.unwrap_or_default(),
            labels.get(key::PROCESS),
        ];
        names.into_iter().find(|it| !it.is_empty()).unwrap_or("unknown")
    }
}

/// The same window always gives the same batches.
pub fn of(window: &Profile) -> Vec<Vec<Series>> {
    let mut by_labels = IndexMap::<String, Vec<Sample>>::new();
    for samples in window.samples.chunk_by(|a, b| a.label_set == b.label_set) {
        let labels = window.labels(samples[0].label_set).iter().filter(|it| it.0 != key::THREAD);
        by_labels.entry(Labels::join(labels)).or_default().extend(samples);
    }
    let (mut batches, mut batch, mut bytes, mut count) = (Vec::new(), Vec::new(), 0, 0);
    for (labels, samples) in by_labels {
        let (mut known, mut first) = (HashSet::default(), 0);
        bytes += 1024 + 2 * labels.len();
        for (index, sample) in samples.iter().enumerate() {
            for location in window.stacks.locations(sample.stack) {
                bytes +=
                    4 + if known.insert(location) { size_of_location(window, location) } else { 0 };
            }
            (bytes, count) = (bytes + 64, count + 1);
            let is_full = bytes > MAX_BYTES || count == MAX_SAMPLES;
            if is_full || index + 1 == samples.len() {
                batch.push(Series {
                    labels: labels.clone(),
                    samples: samples[first..=index].to_vec(),
                });
            }
            if is_full {
                batches.push(std::mem::take(&mut batch));
                (bytes, count, first) = (0, 0, index + 1);
                known.clear();
            }
        }
    }
    batches.extend((!batch.is_empty()).then_some(batch));
    batches
}

fn size_of_location(window: &Profile, location: u32) -> usize {
    let strings = &window.dictionary.strings;
    let lines = window.dictionary.location(location).1.iter();
    64 + lines.map(|it| 48 + strings[it.function].len() + strings[it.file].len()).sum::<usize>()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::profile_of;

    #[test]
    fn every_sample_is_in_one_request_of_a_size_that_is_taken() {
        for (count, name_bytes) in [(20_000, 1), (300, 30_000)] {
            let stacks: Vec<_> = (0..count)
                .map(|it| (format!("p;main;{}{it}", "f".repeat(name_bytes)), 3))
                .collect();
            let window = profile_of(&stacks);
            let batches = of(&window);
            assert!(batches.len() > 2);
            assert_eq!(
                batches
                    .iter()
                    .flatten()
                    .flat_map(|it| &it.samples)
                    .map(|it| it.weight.samples)
                    .sum::<u64>(),
                3 * count
            );
            assert!(
                batches
                    .iter()
                    .all(|it| super::super::otlp::encode(&window, it, &[]).len() < 4 << 20)
            );
        }
    }
}

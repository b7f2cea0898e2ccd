//! FlameGraph's folded stacks: one line for each, with its frames from the root and its count.

use std::io::{self, Write};

use foldhash::HashMap;

use super::printable;
use crate::profile::{Label, LocationKind, Profile, Sample, StringId, Strings};

/// Frames as they are written, and each location as such frames.
struct Vocabulary {
    words: Strings,
    /// By location, a range of `spelled`, outermost function first.
    locations: Vec<std::ops::Range<u32>>,
    spelled: Vec<StringId>,
    /// By label set.
    processes: Vec<StringId>,
}

fn word(text: &str, suffix: &str) -> String {
    let mut word = printable(text).replace(';', ":") + suffix;
    // Readers take a last frame that ends in a space and a number for a second count.
    if let Some((head, number)) = word.rsplit_once(' ')
        && number.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
    {
        word = format!("{head}_{number}");
    }
    word
}

impl Vocabulary {
    fn new(profile: &Profile) -> Self {
        let strings = &profile.dictionary.strings;
        let (mut words, mut known) = (Strings::default(), HashMap::default());
        let mut spelled = Vec::new();
        let locations = profile.dictionary.locations().map(|(location, lines)| {
            let start = spelled.len() as u32;
            spelled.extend(lines.iter().rev().enumerate().map(|(depth, line)| {
                let suffix = match location.kind {
                    _ if depth != 0 => "_[i]",
                    LocationKind::Kernel => "_[k]",
                    LocationKind::Jit => "_[j]",
                    LocationKind::Native | LocationKind::Marker => "",
                };
                *known
                    .entry((line.function, suffix))
                    .or_insert_with(|| words.intern(&word(&strings[line.function], suffix)))
            }));
            start..spelled.len() as u32
        });
        let locations = locations.collect();
        let processes = profile.label_sets.iter().map(|labels| {
            // Readers trim lines, and skip those that start with a number sign and a space.
            let name = strings[labels[Label::Process]].trim().replace("# ", "#_");
            words.intern(&word(if name.is_empty() { "[unnamed]" } else { &name }, ""))
        });
        Self { processes: processes.collect(), words, locations, spelled }
    }

    fn line<'a>(
        &'a self,
        profile: &'a Profile,
        sample: &Sample,
    ) -> impl Iterator<Item = StringId> + use<'a> {
        let frames = profile.stack(sample).iter().flat_map(|&location| {
            let range = &self.locations[location as usize];
            &self.spelled[range.start as usize..range.end as usize]
        });
        [self.processes[sample.label_set as usize]].into_iter().chain(frames.copied())
    }
}

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let vocabulary = Vocabulary::new(profile);
    let line = |sample: &Sample| vocabulary.line(profile, sample);
    // Samples that differ only in addresses or labels make one line. A hash brings them together.
    let hash =
        |sample| line(sample).fold(0, |hash, word| profiler_common::mix(hash, word.0.into()));
    let mut samples: Vec<(u64, &Sample)> =
        profile.samples.iter().map(|it| (hash(it), it)).collect();
    samples.sort_unstable_by_key(|it| it.0);
    let mut text = String::new();
    for equal in samples.chunk_by(|a, b| a.0 == b.0 && line(a.1).eq(line(b.1))) {
        text.clear();
        text.extend(line(equal[0].1).flat_map(|word| [";", &vocabulary.words[word]]).skip(1));
        writeln!(out, "{text} {}", equal.iter().map(|it| it.1.count).sum::<u64>())?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::profile_of;

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn any_names_keep_their_line_its_depth_and_its_count(process: String, function: String, count in 1..u64::MAX) {
            let mut out = Vec::new();
            write(&profile_of(&process, &["main", &function], count), &mut out).unwrap();
            let text = String::from_utf8(out).unwrap();
            let (stack, written) = text.strip_suffix('\n').unwrap().rsplit_once(' ').unwrap();
            prop_assert_eq!(written.parse(), Ok(count));
            prop_assert_eq!(stack.split(';').count(), 3);
            prop_assert!(!stack.contains(char::is_control));
        }
    }
}

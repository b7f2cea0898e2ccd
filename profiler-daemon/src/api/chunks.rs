//! A profile as a stream of messages, and back.

use anyhow::{Context, Result, ensure};
use inflight_proto::v1::{self, QueryResponse};
use prost::Message;

use super::{nanoseconds, timestamp};
use crate::profile::{Labels, Line, Location, LocationKind, Profile, StringId};

/// Clients refuse messages over 4 MiB by default.
const CHUNK_BYTES: usize = 256 << 10;
const KINDS: [(LocationKind, v1::LocationKind); 4] = [
    (LocationKind::Native, v1::LocationKind::Native),
    (LocationKind::Kernel, v1::LocationKind::Kernel),
    (LocationKind::Jit, v1::LocationKind::Jit),
    (LocationKind::Marker, v1::LocationKind::Marker),
];

struct Splitter<F> {
    chunk: QueryResponse,
    bytes: usize,
    send: F,
}

impl<F: FnMut(QueryResponse) -> Option<()>> Splitter<F> {
    fn push<T: Message>(
        &mut self,
        list: fn(&mut QueryResponse) -> &mut Vec<T>,
        item: T,
    ) -> Option<()> {
        self.bytes += item.encoded_len() + 4;
        list(&mut self.chunk).push(item);
        if self.bytes < CHUNK_BYTES {
            return Some(());
        }
        self.bytes = 0;
        (self.send)(std::mem::take(&mut self.chunk))
    }
}

/// Stops early if `send` gives `None`.
pub fn split(profile: &Profile, send: impl FnMut(QueryResponse) -> Option<()>) -> Option<()> {
    let header = v1::ProfileHeader {
        start: Some(timestamp(profile.times.start)),
        end: Some(timestamp(profile.times.end)),
        period: std::time::Duration::from_nanos(profile.period).try_into().ok(),
    };
    let mut out = Splitter {
        chunk: QueryResponse { header: Some(header), ..Default::default() },
        bytes: 0,
        send,
    };
    let dictionary = &profile.dictionary;
    for text in dictionary.strings.iter() {
        out.push(|it| &mut it.strings, text.to_owned())?;
    }
    for binary in &dictionary.binaries {
        out.push(
            |it| &mut it.binaries,
            v1::Binary { path: binary.path.0, build_id: binary.build_id.0 },
        )?;
    }
    for (Location { kind, binary, offset }, lines) in dictionary.locations() {
        let lines = lines.iter().map(|it| v1::Line {
            function: it.function.0,
            file: it.file.0,
            line: it.line,
        });
        let kind = KINDS.iter().find(|it| it.0 == kind)?.1.into();
        out.push(
            |it| &mut it.locations,
            v1::Location { kind, binary, offset, lines: lines.collect() },
        )?;
    }
    for labels in &profile.label_sets {
        let labels = labels
            .iter()
            .map(|(label, value)| (label.key().to_owned(), dictionary.strings[value].to_owned()));
        out.push(|it| &mut it.label_sets, v1::LabelSet { labels: labels.collect() })?;
    }
    for sample in &profile.samples {
        let locations = profile.stack(sample).to_vec();
        out.push(
            |it| &mut it.samples,
            v1::Sample { label_set: sample.label_set, locations, count: sample.count },
        )?;
    }
    (out.send)(out.chunk)
}

/// Appends a chunk to the profile that the chunks before it have made.
pub fn join(profile: &mut Profile, chunk: QueryResponse) -> Result<()> {
    const DANGLING: &str = "the reply refers to an entry that it does not have";
    if let Some(header) = chunk.header {
        let start = header.start.map_or(0, nanoseconds);
        profile.times = start..header.end.map_or(0, nanoseconds).max(start);
        profile.period =
            std::time::Duration::try_from(header.period.unwrap_or_default())?.as_nanos() as u64;
    }
    let dictionary = &mut profile.dictionary;
    chunk.strings.iter().for_each(|text| _ = dictionary.strings.intern(text));
    let count = dictionary.strings.count();
    let string =
        |index: u32| Some(StringId(index)).filter(|_| (index as usize) < count).context(DANGLING);
    for binary in chunk.binaries {
        let (path, build_id) = (string(binary.path)?, string(binary.build_id)?);
        dictionary.binaries.insert(crate::profile::BinaryInfo { path, build_id });
    }
    for location in chunk.locations {
        ensure!((location.binary as usize) < dictionary.binaries.len(), DANGLING);
        let kind =
            KINDS.iter().find(|it| it.1 == location.kind()).map_or(LocationKind::Native, |it| it.0);
        let line = |it: &v1::Line| {
            Ok(Line { function: string(it.function)?, file: string(it.file)?, line: it.line })
        };
        let lines = location.lines.iter().map(line).collect::<Result<Vec<_>>>()?;
        dictionary.add_location(
            Location { kind, binary: location.binary, offset: location.offset },
            lines,
        );
    }
    for v1::LabelSet { labels } in chunk.label_sets {
        let value = |label: crate::profile::Label| {
            labels.get(label.key()).and_then(|it| dictionary.strings.find(it))
        };
        profile.label_sets.push(Labels::from_fn(|label| value(label).unwrap_or_default()));
    }
    for sample in chunk.samples {
        let is_known = |&index: &u32| (index as usize) < profile.dictionary.location_count();
        ensure!(
            (sample.label_set as usize) < profile.label_sets.len()
                && sample.locations.iter().all(is_known),
            DANGLING
        );
        profile.add_sample(sample.label_set, &sample.locations, sample.count);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::FOLDED;
    use crate::testing::profile_of;

    #[test]
    fn a_large_profile_crosses_in_small_chunks_and_arrives_the_same() {
        let names: Vec<String> = (0..20_000).map(|it| format!("{it:0>300}")).collect();
        let profile =
            profile_of("program", &names.iter().map(String::as_str).collect::<Vec<_>>(), 3);
        let (mut joined, mut sizes) = (Profile::default(), Vec::new());
        split(&profile, |chunk| {
            sizes.push(chunk.encoded_len());
            join(&mut joined, chunk).ok()
        })
        .unwrap();
        assert!(sizes.len() > 10 && sizes.iter().all(|&size| size < 1 << 20), "{sizes:?}");
        let [before, after] = [profile, joined].map(|profile| {
            let mut out = Vec::new();
            (FOLDED.write)(&profile, &mut out).unwrap();
            out
        });
        assert!(before == after);
    }
}

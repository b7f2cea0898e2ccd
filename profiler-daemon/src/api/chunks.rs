//! A profile as a stream of messages, and back.

use anyhow::{Result, ensure};
use inflight_proto::v1::{self, ProfileChunk};
use tokio::sync::mpsc;
use tokio::time::{Duration, timeout};
use tonic::Status;

use crate::profile::{
    BinaryInfo, Frame, Labels, Line, Location, LocationKind, Moment, Profile, Sample, StringId,
};

/// Clients refuse messages over 4 MiB by default.
const CHUNK_BYTES: usize = 256 << 10;
/// A client that reads nothing for this long loses its query.
const STALLED: Duration = Duration::from_secs(30);
const KINDS: [(LocationKind, v1::LocationKind); 4] = [
    (LocationKind::Native, v1::LocationKind::Native),
    (LocationKind::Kernel, v1::LocationKind::Kernel),
    (LocationKind::Jit, v1::LocationKind::Jit),
    (LocationKind::Marker, v1::LocationKind::Marker),
];

struct Splitter<F> {
    chunk: ProfileChunk,
    bytes: usize,
    send: F,
}

impl<F: FnMut(ProfileChunk) -> Option<()>> Splitter<F> {
    /// The chunk that has room for about this many more bytes.
    #[inline]
    fn room(&mut self, bytes: usize) -> Option<&mut ProfileChunk> {
        if self.bytes >= CHUNK_BYTES {
            self.bytes = 0;
            (self.send)(std::mem::take(&mut self.chunk))?;
        }
        self.bytes += bytes;
        Some(&mut self.chunk)
    }
}

/// Stops early if `send` gives `None`.
pub fn split(profile: &Profile, send: impl FnMut(ProfileChunk) -> Option<()>) -> Option<()> {
    let chunk = ProfileChunk { coverage: profile.coverage.clone().into(), ..Default::default() };
    let (mut out, dictionary) = (Splitter { chunk, bytes: 0, send }, &profile.dictionary);
    for text in dictionary.strings.iter() {
        out.room(text.len() + 3)?.strings.push(text.to_owned());
    }
    for BinaryInfo { path, build_id } in &dictionary.binaries {
        out.room(10)?.binaries.push(v1::Binary { path: path.0, build_id: build_id.0 });
    }
    for (Location { kind, binary, offset }, lines) in dictionary.locations() {
        let line = |it: &Line| v1::Line { function: it.function.0, file: it.file.0, line: it.line };
        let (kind, lines) =
            (KINDS.iter().find(|it| it.0 == kind)?.1.into(), lines.iter().map(line));
        let room = out.room(12 + 12 * lines.len())?;
        room.locations.push(v1::Location { kind, binary, offset, lines: lines.collect() });
    }
    for (index, frame) in (0..).zip(&profile.stacks.0).skip(1) {
        let room = out.room(4)?;
        room.frame_callers.push(index - frame.caller);
        room.frame_locations.push(frame.location);
    }
    for text in profile.label_sets.iter() {
        let labels = Labels(text).iter().map(|(key, value)| (key.to_owned(), value.to_owned()));
        out.room(text.len() + 30)?.label_sets.push(v1::LabelSet { labels: labels.collect() });
    }
    for &Sample { label_set, stack, weight } in &profile.samples {
        out.room(20)?.samples.push(v1::Sample { label_set, frame: stack, weight: weight.into() });
    }
    for &Moment { time, pid, tid } in &profile.moments {
        out.room(20)?.moments.push(v1::Moment { time, pid, tid });
    }
    for mark in &profile.marks {
        out.room(mark.name.len() + 40)?.markers.push(mark.clone().into());
    }
    (out.send)(ProfileChunk { is_last: true, ..out.chunk })
}

/// Sends a profile to a client, from a thread that may block.
pub fn send<T: Send + 'static>(
    profile: &Profile,
    sender: mpsc::Sender<Result<T, Status>>,
    wrap: impl Fn(Option<ProfileChunk>) -> T,
) {
    let runtime = tokio::runtime::Handle::current();
    let send = |chunk| {
        runtime.block_on(async {
            timeout(STALLED, sender.send(Ok(wrap(Some(chunk))))).await.ok()?.ok()
        })
    };
    if split(profile, send).is_none() {
        runtime.spawn(async move {
            sender.send(Err(Status::aborted("the client stopped reading"))).await.is_ok()
        });
    }
}

/// Appends a chunk to the profile that the chunks before it have made.
pub fn join(profile: &mut Profile, chunk: ProfileChunk) -> Result<()> {
    const DANGLING: &str = "the reply refers to an entry that it does not have";
    let Profile { dictionary, stacks, label_sets, samples, moments, marks, coverage, .. } = profile;
    moments.extend(chunk.moments.iter().map(|&v1::Moment { time, pid, tid }| Moment {
        time,
        pid,
        tid,
    }));
    marks.extend(chunk.markers.into_iter().map(Into::into));
    if chunk.coverage.is_some() {
        *coverage = chunk.coverage.into();
    }
    chunk.strings.iter().for_each(|text| _ = dictionary.strings.push(text));
    for v1::Binary { path, build_id } in chunk.binaries {
        ensure!(path.max(build_id) < dictionary.strings.count(), DANGLING);
        dictionary.binaries.push(BinaryInfo { path: StringId(path), build_id: StringId(build_id) });
    }
    let mut lines = Vec::new();
    for sent in chunk.locations {
        let kind =
            KINDS.iter().find(|it| it.1 == sent.kind()).map_or(LocationKind::Native, |it| it.0);
        let location = Location { kind, binary: sent.binary, offset: sent.offset };
        lines.clear();
        lines.extend(sent.lines.iter().map(|it| Line {
            function: StringId(it.function),
            file: StringId(it.file),
            line: it.line,
        }));
        ensure!(dictionary.admits(location, &lines), DANGLING);
        dictionary.add_location(location, &lines);
    }
    for (distance, location) in chunk.frame_callers.into_iter().zip(chunk.frame_locations) {
        ensure!(
            (1..=stacks.count()).contains(&distance) && location < dictionary.location_count(),
            DANGLING
        );
        stacks.0.push(Frame { caller: stacks.count() - distance, location });
    }
    for v1::LabelSet { labels } in chunk.label_sets {
        label_sets.push(&Labels::join(labels.iter().map(|(key, value)| (&**key, &**value))));
    }
    for v1::Sample { label_set, frame, weight } in chunk.samples {
        ensure!(label_set < label_sets.count() && frame < stacks.count(), DANGLING);
        samples.push(Sample { label_set, stack: frame, weight: weight.into() });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;
    use crate::testing::{folded, profile_of};

    #[test]
    fn a_large_profile_crosses_in_small_chunks_and_arrives_the_same() {
        let stacks: Vec<_> =
            (1..20_000).map(|it| (format!("main;{};{it:0>300}", it % 7), it)).collect();
        let (profile, mut joined, mut sizes) =
            (profile_of(&stacks), Profile::default(), Vec::new());
        split(&profile, |chunk| {
            sizes.push(chunk.encoded_len());
            join(&mut joined, chunk).ok()
        })
        .unwrap();
        assert!(sizes.len() > 10 && sizes.iter().all(|&size| size < 1 << 20), "{sizes:?}");
        assert!(folded(&joined) == folded(&profile));
    }
}

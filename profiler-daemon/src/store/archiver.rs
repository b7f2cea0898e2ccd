//! Names each window and records it.

use foldhash::HashMap;

use super::Recorder;
use crate::aggregate::{Identity, RawWindow};
use crate::process::comm_text;
use crate::profile::{Labels, Location, LocationKind, key};
use crate::symbols::Namer;

const MARKER: Location = Location::bare(LocationKind::Marker);

pub struct Archiver {
    namer: Namer,
    pub recorder: Recorder,
    users: HashMap<u32, String>,
}

impl Archiver {
    pub fn new(namer: Namer, recorder: Recorder) -> Self {
        Self { namer, recorder, users: HashMap::default() }
    }

    pub fn store(&mut self, raw: RawWindow, map_bytes: u64) {
        let RawWindow { times, identities, samples, frames, named, runtimes, binaries, mut books } =
            raw;
        if self.recorder.begin(times) {
            self.namer.remember_at_most(0);
            self.users.clear();
        }
        let named: Vec<u32> =
            named.iter().map(|it| it.locate(self.recorder.dictionary())).collect();
        let located = self.namer.locate(&frames, &named, &binaries, self.recorder.dictionary());
        drop(frames);
        self.namer.retain(&binaries);
        self.namer.remember_at_most(self.recorder.remembered_names());

        let series: Vec<u32> = identities.iter().map(|it| self.series_of(it)).collect();
        let recorder = &mut self.recorder;
        for sample in samples {
            let mark =
                |reason| recorder.dictionary().named(MARKER, &format!("[truncated: {reason}]"));
            let mark = sample.ending.truncation().map(mark);
            let stack = &located[sample.frames.start as usize..sample.frames.end as usize];
            let (identity, stack) = (sample.identity as usize, stack.iter().rev().copied());
            let pid = identities[identity].pid;
            recorder.add(series[identity], pid, mark.into_iter().chain(stack), sample.count);
            books.reported += sample.count;
        }
        for (loss, &count) in &books.lost {
            let series = recorder.series(Labels::LOST.0);
            let mark = recorder.dictionary().named(MARKER, &format!("[lost: {}]", loss.reason()));
            recorder.add(series, 0, [mark].into_iter(), count);
        }
        recorder.history().state().totals.runtimes = runtimes;
        recorder.commit(&books, map_bytes);
    }

    fn series_of(&mut self, identity: &Identity) -> u32 {
        let executable = identity.executable.as_deref().map(|it| it.to_string_lossy());
        let user = self.users.entry(identity.uid).or_insert_with(|| user_name(identity.uid));
        let cgroup = identity.cgroup.as_deref();
        self.recorder.series(&Labels::join([
            (key::PROCESS, &*comm_text(&identity.process_name)),
            (key::EXECUTABLE, &executable.unwrap_or_default()),
            (key::THREAD, &comm_text(&identity.thread_name)),
            (key::USER, user),
            (key::CONTAINER, cgroup.and_then(|it| it.container()).unwrap_or_default()),
            (key::UNIT, cgroup.and_then(|it| it.units().last()).unwrap_or_default()),
        ]))
    }
}

fn user_name(uid: u32) -> String {
    uzers::get_user_by_uid(uid)
        .map_or_else(|| uid.to_string(), |it| it.name().to_string_lossy().into_owned())
}

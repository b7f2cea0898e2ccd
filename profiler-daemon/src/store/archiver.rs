//! Names each window and records it.

use std::sync::Arc;

use foldhash::HashMap;

use super::{Recorder, Timeline};
use crate::aggregate::{Identity, Loss, Pods, RawWindow};
use crate::clock;
use crate::process::comm_text;
use crate::profile::{
    DictionaryBuilder, Labels, Location, LocationKind, Mark, Moment, Weight, key,
};
use crate::symbols::{HIDDEN, Namer};

const MARKER: Location = Location::bare(LocationKind::Marker);

/// What samples stand for, and how they are kept.
#[derive(Default)]
pub struct Keeping {
    /// How many events or bytes each is. None for time.
    pub scale: Option<u64>,
    pub shows_states: bool,
    /// The one frame of a sample that has no stack.
    pub stand_in: Option<String>,
    pub timeline: Option<Timeline>,
    pub pods: Arc<Pods>,
}

pub struct Archiver {
    pub namer: Namer,
    pub recorder: Recorder,
    pub keeping: Keeping,
    users: HashMap<u32, String>,
}

impl Archiver {
    pub fn new(namer: Namer, recorder: Recorder, keeping: Keeping) -> Self {
        Self { namer, recorder, keeping, users: HashMap::default() }
    }

    pub fn store(&mut self, mut raw: RawWindow, map_bytes: u64) {
        if self.keeping.timeline.as_ref().is_some_and(Timeline::is_full) {
            raw.abandon(Loss::TimelineFull);
        }
        let (pods, cgroups) =
            (&self.keeping.pods, raw.identities.iter().map(|it| it.cgroup.as_deref()));
        pods.wait_for(cgroups.clone().flatten());
        let of_pods: Vec<_> = cgroups.map(|it| pods.labels(it)).collect();
        raw.exclude(|identity| of_pods[identity as usize].is_none());
        let RawWindow {
            times,
            identities,
            samples,
            frames,
            named,
            runtimes,
            marks,
            binaries,
            mut books,
        } = raw;
        let end = times.end;
        if self.recorder.begin(times) && self.keeping.timeline.is_none() {
            self.namer.remember_at_most(0);
            self.users.clear();
        }
        let names = dictionary(&mut self.keeping, &mut self.recorder);
        let named: Vec<u32> = named.iter().map(|it| it.locate(names)).collect();
        let located = self.namer.locate(&frames, &named, &binaries, names);
        drop(frames);
        self.namer.retain(&binaries);
        self.namer.remember_at_most(self.recorder.remembered_names());

        let series: Vec<u32> = identities
            .iter()
            .zip(of_pods)
            .map(|(it, more)| more.map_or(0, |more| self.series_of(it, &more)))
            .collect();
        let to_wall = clock::wall().wrapping_sub(clock::monotonic());
        for sample in samples {
            let identity = &identities[sample.identity as usize];
            let marks = [
                sample.ending.truncation().map(|reason| format!("[truncated: {reason}]")),
                self.keeping.shows_states.then(|| format!("[{}]", identity.state.name())),
                self.keeping.stand_in.clone(),
            ];
            let marks = marks.map(|it| {
                Some(dictionary(&mut self.keeping, &mut self.recorder).named(MARKER, &it?))
            });
            let stack = &located[sample.frames.start as usize..sample.frames.end as usize];
            let stack = marks
                .into_iter()
                .flatten()
                .chain(stack.iter().rev().copied().filter(|&it| it != HIDDEN));
            let moment = Moment {
                time: sample.time.wrapping_add(to_wall),
                pid: identity.pid,
                tid: sample.tid,
            };
            self.add(series[sample.identity as usize], moment, stack, sample.count);
            books.reported += sample.count;
        }
        for (loss, &count) in &books.lost {
            let series = self.series(Labels::LOST.0);
            let mark = dictionary(&mut self.keeping, &mut self.recorder)
                .named(MARKER, &format!("[lost: {}]", loss.reason()));
            self.add(series, Moment { time: end, pid: 0, tid: 0 }, [mark].into_iter(), count);
        }
        if let Some(timeline) = &mut self.keeping.timeline {
            let on_wall = |time: u64| time.wrapping_add(to_wall);
            timeline.marks.extend(
                marks
                    .into_iter()
                    .map(|it| Mark { times: on_wall(it.times.start)..on_wall(it.times.end), ..it }),
            );
        }
        let mut state = self.recorder.history().state();
        state.totals.runtimes = runtimes;
        state.totals.files_without_lines = self.namer.files_without_lines();
        drop(state);
        self.recorder.commit(&books, map_bytes);
    }

    fn add(
        &mut self,
        series: u32,
        moment: Moment,
        stack: impl Iterator<Item = u32> + Clone,
        count: u64,
    ) {
        let count = count.saturating_mul(self.keeping.scale.unwrap_or(1));
        let period = if self.keeping.scale.is_some() { 0 } else { self.recorder.period };
        match &mut self.keeping.timeline {
            Some(timeline) => timeline.add(series, moment, stack, Weight::of(count, period)),
            None => self.recorder.add(series, moment.pid, stack, count),
        }
    }

    fn series(&mut self, labels: &str) -> u32 {
        match &mut self.keeping.timeline {
            Some(timeline) => timeline.label_sets.intern(labels).0,
            None => self.recorder.series(labels),
        }
    }

    fn series_of(&mut self, identity: &Identity, more_labels: &str) -> u32 {
        let executable = identity.executable.as_deref().map(|it| it.to_string_lossy());
        let user = self.users.entry(identity.uid).or_insert_with(|| user_name(identity.uid));
        let cgroup = identity.cgroup.as_deref();
        // History keeps PIDs beside its series.
        let pid = self.keeping.timeline.as_ref().map(|_| identity.pid.to_string());
        let labels = Labels::join([
            (key::PROCESS, &*comm_text(&identity.process_name)),
            (key::EXECUTABLE, &executable.unwrap_or_default()),
            (key::PID, &pid.unwrap_or_default()),
            (key::THREAD, &comm_text(&identity.thread_name)),
            (key::USER, user),
            (key::CONTAINER, cgroup.and_then(|it| it.container()).unwrap_or_default()),
            (key::UNIT, cgroup.and_then(|it| it.units().last()).unwrap_or_default()),
            (key::STATE, if self.keeping.shows_states { identity.state.name() } else { "" }),
        ]);
        self.series(&(labels + more_labels))
    }
}

fn dictionary<'a>(
    keeping: &'a mut Keeping,
    recorder: &'a mut Recorder,
) -> &'a mut DictionaryBuilder {
    keeping.timeline.as_mut().map_or(recorder.dictionary(), |it| &mut it.dictionary)
}

fn user_name(uid: u32) -> String {
    uzers::get_user_by_uid(uid)
        .map_or_else(|| uid.to_string(), |it| it.name().to_string_lossy().into_owned())
}

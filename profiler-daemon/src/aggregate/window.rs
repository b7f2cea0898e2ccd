//! The samples of one generation, before they have names.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use itertools::Itertools;
use profiler_common::frame::{Frame, Place};
use profiler_common::inflight::{Slot, TICK_SHIFT};
use profiler_common::managed::Word;
use profiler_common::record::{Comm, Ending, Sample, State};

use super::{Books, Loss};
use crate::capture::tables::Counts;
use crate::process::cgroup::CgroupPath;
use crate::process::{Binaries, ImageRef};
use crate::profile::Mark;
use crate::runtimes::{Named, Names, Report, Runtimes};
use crate::unwind::Stale;

/// Who was running.
pub struct Identity {
    pub pid: u32,
    pub uid: u32,
    pub state: State,
    pub process_name: Comm,
    pub thread_name: Comm,
    pub executable: Option<PathBuf>,
    pub cgroup: Option<Arc<CgroupPath>>,
}

#[derive(PartialEq, Eq, Hash)]
struct IdentityKey {
    process_key: u64,
    cgroup: u64,
    pid: u32,
    uid: u32,
    state: State,
    process_name: Comm,
    thread_name: Comm,
}

#[derive(Clone)]
pub struct RawSample {
    pub identity: u32,
    /// Kernel frames and then user frames, leaf first.
    pub frames: Range<u32>,
    pub ending: Ending,
    pub count: u64,
    /// Zero if the daemon finished the walk from a copy of the stack.
    key: u64,
    pub time: u64,
    pub tid: u32,
    kernel_frames: u16,
    /// How many of the frames the kernel found, its own included.
    walked_in_kernel: u16,
    chain_steps: u16,
}

pub struct RawWindow {
    /// In nanoseconds since the Unix epoch.
    pub times: Range<u64>,
    pub identities: Vec<Identity>,
    pub samples: Vec<RawSample>,
    pub frames: Vec<Frame>,
    /// The frames of runtimes, by their numbers.
    pub named: Vec<Named>,
    pub runtimes: Vec<Report>,
    /// On the monotonic clock.
    pub marks: Vec<Mark>,
    pub binaries: Binaries,
    /// Complete but for `reported`.
    pub books: Books,
}

/// Adding a sample appends its frames and nothing more: no name is looked up, and nothing is
/// allocated but as the arrays grow.
#[derive(Default)]
pub struct OpenWindow {
    identities: IndexMap<IdentityKey, ImageRef, RandomState>,
    samples: Vec<RawSample>,
    frames: Vec<Frame>,
    pub cgroups: HashMap<u64, Arc<CgroupPath>>,
    pub names: Names,
    pub marks: Vec<Mark>,
    /// The weight of threads that were off their CPUs, which the kernel's tables do not count.
    pub sleepers: u64,
    /// How many samples the kernel let through that were not selected after all, by key.
    unselected: HashMap<u64, u64>,
}

impl OpenWindow {
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.frames) + size_of_val(&*self.samples) + self.names.bytes()
    }

    /// `sample` is as the kernel sent it, but for its ending and its steps. `image` is called at
    /// the first sample of each identity.
    pub fn add(
        &mut self,
        sample: &Sample,
        words: &[Frame],
        runtimes: &mut Runtimes,
        image: impl FnOnce() -> ImageRef,
    ) {
        let Sample { process_key, cgroup, pid, uid, state, process_name, thread_name, .. } =
            *sample;
        let entry = self.identities.entry(IdentityKey {
            process_key,
            cgroup,
            pid,
            uid,
            state,
            process_name,
            thread_name,
        });
        let identity = entry.index() as u32;
        let image = entry.or_insert_with(image);
        let frames = runtimes.merge(sample, words, image, &mut self.names);

        let start = self.frames.len();
        self.frames.extend_from_slice(frames);
        // The kernel gives return addresses, and a call can be its function's last instruction.
        let callers = self.frames[start..].iter_mut().take(sample.kernel_frames.into()).skip(1);
        for frame in callers.filter(|it| it.place() != Place::Runtime) {
            frame.0 = frame.0.wrapping_sub(1) | 1 << 63;
        }
        let Sample { ending, key, time, tid, kernel_frames, chain_steps, .. } = *sample;
        let frames = start as u32..self.frames.len() as u32;
        let walked_in_kernel = kernel_frames + sample.user_frames;
        self.samples.push(RawSample {
            identity,
            frames,
            ending,
            count: sample.weight.into(),
            tid,
            key,
            time,
            kernel_frames,
            walked_in_kernel,
            chain_steps,
        });
    }

    pub fn add_unselected(&mut self, sample: &Sample) {
        *self.unselected.entry(sample.key).or_default() += u64::from(sample.weight);
    }

    /// The processes that were sampled, by their keys.
    pub fn processes(&self) -> impl Iterator<Item = u64> {
        self.identities.keys().map(|it| it.process_key)
    }

    /// Adds the kernel's counts. `stale` are the frames that the kernel may have got wrong.
    pub fn close(
        mut self,
        times: Range<u64>,
        counts: Counts,
        stale: &[Stale],
        binaries: Binaries,
        runtimes: Vec<Report>,
    ) -> RawWindow {
        let mut repeats: HashMap<u64, Vec<Slot>> = HashMap::default();
        counts.repeated.iter().for_each(|&slot| repeats.entry(slot.key).or_default().push(slot));
        let unselected_repeats =
            self.unselected.keys().filter_map(|key| repeats.remove(key)).flatten();
        let unselected = unselected_repeats.map(|slot| u64::from(slot.repeats)).sum::<u64>();
        let out_of_scope = counts.out_of_scope + unselected + self.unselected.values().sum::<u64>();
        let mut books = Books {
            taken: counts.runs + counts.nested + self.sleepers - out_of_scope,
            out_of_scope,
            ..Books::default()
        };
        books.lose(Loss::RingFull, counts.ring_full);
        books.lose(Loss::Nested, counts.nested);

        let stale = stale.iter().into_group_map_by(|it| it.process_key);
        for index in 0..self.samples.len() {
            let first = self.samples[index].clone();
            let process = self.identities.get_index(first.identity as usize);
            let stale =
                process.and_then(|it| stale.get(&it.0.process_key)).map_or(&[][..], |it| it);
            for slot in repeats.remove(&first.key).unwrap_or_default() {
                let ticks = slot.last_tick.wrapping_sub((first.time >> TICK_SHIFT) as u32) as i32;
                let last = first.time + ((ticks.max(0) as u64 + 1) << TICK_SHIFT);
                let mut repeated = RawSample { count: slot.repeats.into(), ..first.clone() };
                self.cut_if_stale(&mut repeated, last, stale);
                self.samples.push(repeated);
            }
            let mut first = first;
            let time = first.time;
            self.cut_if_stale(&mut first, time, stale);
            self.samples[index] = first;
        }
        self.samples.iter().for_each(|sample| sample.enter_in(&mut books));

        let identities = self.identities.iter().map(|(key, image)| Identity {
            pid: key.pid,
            uid: key.uid,
            state: key.state,
            process_name: key.process_name,
            thread_name: key.thread_name,
            executable: image.borrow().executable.as_ref().map(|file| file.path.to_path_buf()),
            cgroup: self.cgroups.get(&key.cgroup).cloned(),
        });
        let identities = identities.collect();
        let Self { samples, frames, names, marks, .. } = self;
        RawWindow {
            times,
            identities,
            samples,
            frames,
            named: names.named,
            runtimes,
            marks,
            binaries,
            books,
        }
    }

    /// Cuts a stack, seen from its own time until `last`, below a frame in code that was replaced.
    fn cut_if_stale(&self, sample: &mut RawSample, last: u64, stale: &[&Stale]) {
        let overlapping =
            stale.iter().filter(|it| it.times.start <= last && sample.time < it.times.end);
        for stale in overlapping {
            let frames = &self.frames[sample.frames.start as usize..sample.frames.end as usize];
            if let Some(depth) = frames
                .iter()
                .take(sample.walked_in_kernel.into())
                .position(|it| stale.frames.contains(it))
            {
                (sample.frames.end, sample.ending) =
                    (sample.frames.start + depth as u32, Ending::CODE_REPLACED);
            }
        }
    }
}

impl RawSample {
    fn enter_in(&self, books: &mut Books) {
        *if self.key == 0 {
            &mut books.finished_in_daemon
        } else {
            &mut books.finished_in_kernel
        } += self.count;
        let user_frames = self.frames.len().saturating_sub(self.kernel_frames.into()) as u64;
        let by_chain = user_frames.min(self.chain_steps.into());
        books.frames_by_chain += by_chain * self.count;
        books.frames_by_table += (user_frames - by_chain) * self.count;
        if self.ending != Ending::WHOLE {
            *books.truncated.entry(self.ending).or_default() += self.count;
        }
    }
}

impl RawWindow {
    /// Takes out all that is of these identities, which were out of scope after all.
    pub fn exclude(&mut self, is_excluded: impl Fn(u32) -> bool) {
        if !self.samples.iter().any(|it| is_excluded(it.identity)) {
            return;
        }
        let (frames, named) = (std::mem::take(&mut self.frames), std::mem::take(&mut self.named));
        let Books { taken, out_of_scope, lost, .. } = std::mem::take(&mut self.books);
        self.books = Books { taken, out_of_scope, lost, ..Books::default() };
        let mut numbers = HashMap::default();
        for mut sample in std::mem::take(&mut self.samples) {
            if is_excluded(sample.identity) {
                self.books.taken -= sample.count;
                self.books.out_of_scope += sample.count;
                let pid = self.identities[sample.identity as usize].pid;
                self.runtimes.retain(|it| it.pid != pid);
                continue;
            }
            let start = self.frames.len() as u32;
            for &frame in &frames[sample.frames.start as usize..sample.frames.end as usize] {
                self.frames.push(match Word::of(frame) {
                    Word::Named(old) => *numbers.entry(old).or_insert_with(|| {
                        self.named.push(named[old as usize].clone());
                        Word::named(self.named.len() as u32 - 1)
                    }),
                    _ => frame,
                });
            }
            sample.frames = start..self.frames.len() as u32;
            sample.enter_in(&mut self.books);
            self.samples.push(sample);
        }
    }

    /// Gives up its samples, and counts them as lost.
    pub fn abandon(&mut self, loss: Loss) {
        let count = std::mem::take(&mut self.samples).iter().map(|sample| sample.count).sum();
        (self.frames, self.identities, self.named) = Default::default();
        let Books { taken, out_of_scope, lost, .. } = std::mem::take(&mut self.books);
        self.books = Books { taken, out_of_scope, lost, ..Books::default() };
        self.books.lose(loss, count);
    }
}

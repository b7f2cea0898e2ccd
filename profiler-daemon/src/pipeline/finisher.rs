//! Takes misses to their end. One that lacks a file or a rule waits in a bounded queue.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use bytemuck::Zeroable;
use foldhash::HashMap;
use profiler_common::cache::Range;
use profiler_common::frame::Frame;
use profiler_common::record::{Ending, Miss, Piece, Sample, Tag};
use profiler_common::rule::Rule;

use super::probe::probe;
use crate::clock::{self, MILLISECOND, SECOND};
use crate::process::{Files, ImageRef, Requester, Tracker, Waker};
use crate::runtimes::{self, Runtimes, Segment};
use crate::unwind::{
    self, FullRule, Installed, Lookup, Progress, Rules, Source, StackCopy, UnwindCache, Walk,
};

/// Long enough for a miss to outlast a worker that is stuck on someone else's file.
const PATIENCE: u64 = unwind::DEADLINE + 2 * SECOND;
/// How often waiting misses are tried again with no news, to find what has timed out.
const RETRY: u64 = 200 * MILLISECOND;
/// At a process's first miss this many of its files are opened, in case it is about to go.
const OPENED_EAGERLY: usize = 16;
/// A younger process will most likely be gone before its mappings would be of use.
const WORTH_INSTALLING: u64 = 100 * MILLISECOND;

/// A stack whose walk has ended. The sample has its final ending and count of steps.
pub struct Finished<'a> {
    pub sample: &'a Sample,
    pub frames: &'a [Frame],
    pub image: &'a ImageRef,
    pub runtimes: &'a mut Runtimes,
}

struct Waiting {
    sample: Sample,
    walk: Walk,
    stack: Arc<[Piece]>,
    image: ImageRef,
    /// Of the segment that the process's runtime is walking.
    ticket: Option<u64>,
    deadline: u64,
}

pub struct Finisher {
    pub tracker: Tracker,
    pub files: Files,
    pub installed: Installed,
    pub runtimes: Runtimes,
    worth_installing: u64,
    rules: Rules,
    last_ticket: u64,
    /// Reused, so that a miss which need not wait allocates nothing.
    walk: Walk,
    waiting: Vec<Waiting>,
    next_retry: u64,
    waiting_bytes: usize,
    max_waiting_bytes: usize,
    /// The processes that have missed since mappings were last installed, with their PIDs.
    missed: HashMap<u64, (ImageRef, u32)>,
}

/// The mappings and rules of one sample's process, at its time.
struct Context<'a> {
    sample: &'a Sample,
    process_stack: u64,
    image: &'a ImageRef,
    tracker: &'a mut Tracker,
    files: &'a mut Files,
    rules: &'a mut Rules,
    runtimes: &'a mut Runtimes,
    has_runtime: bool,
}

impl Source for Context<'_> {
    fn range(&mut self, address: u64, is_sure: bool) -> Lookup<Range> {
        let image = self.image.borrow();
        if let Some(mapping) = image.space.find(address, self.sample.time) {
            let Some(file) = &mapping.file else { return Lookup::Found(mapping.range(None)) };
            let id = self.files.want(file, mapping, self.sample.pid);
            return id.map_or(Lookup::Pending, |id| Lookup::Found(mapping.range(Some(id))));
        }
        // Even a process that was followed from its start may have moved code with `mremap`.
        if is_sure || image.is_partial {
            drop(image);
            self.tracker.load(self.image, self.sample, self.process_stack);
        }
        if self.image.borrow().is_loading {
            Lookup::Pending
        } else {
            Lookup::Fails(Ending::UNKNOWN_CODE)
        }
    }

    #[inline]
    fn rule(&mut self, frame: Frame) -> Lookup<Rule> {
        self.rules.rule(frame)
    }

    fn full_rule(&mut self, frame: Frame) -> Lookup<&FullRule> {
        self.rules.full_rule(frame)
    }

    #[inline]
    fn is_managed(&self, frame: Frame) -> bool {
        self.has_runtime
            && self.runtimes.of(self.sample.process_key).is_some_and(|it| it.steps(frame))
    }
}

fn advance(
    sample: &Sample,
    image: &ImageRef,
    (tracker, files, rules, runtimes): (&mut Tracker, &mut Files, &mut Rules, &mut Runtimes),
    walk: &mut Walk,
    stack: &[&Piece],
) -> Progress {
    let process_stack = walk.miss.cursor.process_stack;
    if image.borrow().is_partial {
        tracker.load(image, sample, process_stack);
    }
    let is_probed = !image.borrow().is_loading && probe(sample, image, files, rules, runtimes);
    let has_own_stack = runtimes.of(sample.process_key).map(|it| it.has_own_stack());
    let has_runtime = has_own_stack.is_some();
    if has_runtime {
        runtimes.publish_program(sample, &mut rules.cache);
    }
    let progress = match is_probed {
        true if walk.miss.tag == Tag::THREAD && has_own_stack == Some(true) => Progress::InRuntime,
        true => {
            walk.miss.tag = Tag::MISS;
            let mut context = Context {
                sample,
                process_stack,
                image,
                tracker,
                files,
                rules,
                runtimes,
                has_runtime,
            };
            walk.advance(&mut context, &mut StackCopy::new(&walk.miss, stack))
        }
        false => Progress::Waiting,
    };
    if matches!(progress, Progress::Waiting) {
        let image = image.borrow();
        if files.has_queued() {
            for mapping in image.space.mappings().take(OPENED_EAGERLY) {
                mapping.file.iter().for_each(|file| _ = files.want(file, mapping, sample.pid));
            }
        }
        let Sample { pid, tid, mount_namespace, .. } = *sample;
        files.open_queued(Requester { pid, tid, parent: image.parent, mount_namespace });
    }
    progress
}

fn report(
    mut sample: Sample,
    walk: &Walk,
    image: &ImageRef,
    ending: Ending,
    runtimes: &mut Runtimes,
    done: &mut impl FnMut(Finished),
) {
    sample.ending = ending;
    sample.chain_steps = walk.miss.cursor.chain_steps as u16;
    done(Finished { sample: &sample, frames: &walk.frames, image, runtimes });
}

impl Waiting {
    fn hand_over(&mut self, runtimes: &mut Runtimes, last_ticket: &mut u64) {
        *last_ticket += 1;
        self.ticket = Some(*last_ticket);
        let is_sleeper = std::mem::replace(&mut self.walk.miss.tag, Tag::MISS) == Tag::THREAD;
        let thread_pointer = is_sleeper.then_some(self.sample.thread_pointer);
        let (miss, stack) = (self.walk.miss, self.stack.clone());
        let segment = Segment {
            ticket: *last_ticket,
            miss,
            stack,
            frames: Vec::new(),
            ending: None,
            thread_pointer,
        };
        runtimes.walk(self.sample.process_key, segment);
    }

    /// Takes in its segment. Gives nothing if the walk can go on.
    fn take_back(&mut self, runtimes: &mut Runtimes) -> Option<Progress> {
        let Some(segment) = runtimes.walked.remove(&self.ticket?) else {
            return Some(Progress::Waiting);
        };
        (self.ticket, self.walk.miss) = (None, segment.miss);
        self.walk.frames.extend(segment.frames);
        segment.ending.map(Progress::Done)
    }
}

impl Finisher {
    /// `program` runs the worker, whose answers make `poller` readable.
    pub fn new(
        cache: UnwindCache,
        program: PathBuf,
        poller: Arc<OwnedFd>,
        waker: Waker,
        max_waiting_bytes: usize,
    ) -> Self {
        Self {
            tracker: Tracker::new(waker.clone()),
            files: Files::new(waker.clone()),
            runtimes: Runtimes::new(waker),
            worth_installing: WORTH_INSTALLING,
            last_ticket: 0,
            installed: Installed::default(),
            rules: Rules::new(cache, program, poller, runtimes::sought()),
            walk: Walk { miss: Miss::zeroed(), frames: Vec::new(), kernel_frames: 0 },
            waiting: Vec::new(),
            next_retry: 0,
            waiting_bytes: 0,
            max_waiting_bytes,
            missed: HashMap::default(),
        }
    }

    /// For samples that may come by the thousand in a process's first millisecond.
    pub fn expect_bursts(&mut self) {
        self.worth_installing = 0;
        self.rules.cache.share();
    }

    /// Finishes a miss now, or later in [`Self::make_progress`]. Either way `done` gets it once.
    pub fn take(
        &mut self,
        (sample, frames): (&Sample, &[Frame]),
        (miss, stack): (&Miss, &[&Piece]),
        done: &mut impl FnMut(Finished),
    ) {
        let image = self.tracker.bind(sample);
        if miss.tag == Tag::MISS
            && !miss.registers.is_32_bit()
            && image.borrow().age_at(sample.time) > self.worth_installing
        {
            self.missed.entry(sample.process_key).or_insert_with(|| (image.clone(), sample.pid));
        }
        let walk = &mut self.walk;
        (walk.miss, walk.kernel_frames) = (*miss, sample.kernel_frames.into());
        frames.clone_into(&mut walk.frames);
        let Self { tracker, files, rules, runtimes, .. } = self;
        match advance(sample, &image, (tracker, files, rules, runtimes), walk, stack) {
            Progress::Done(ending) => report(*sample, walk, &image, ending, runtimes, done),
            _ if self.waiting_bytes > self.max_waiting_bytes && miss.tag == Tag::MISS => {
                report(*sample, walk, &image, Ending::OVERLOADED, runtimes, done);
            }
            progress => {
                if self.waiting.is_empty() {
                    self.next_retry = clock::monotonic() + RETRY;
                }
                self.waiting_bytes += stack.len() * size_of::<Piece>() + size_of::<Waiting>();
                let (walk, deadline) = (walk.clone(), clock::monotonic() + PATIENCE);
                let stack = stack.iter().map(|&&piece| piece).collect();
                let mut waiting =
                    Waiting { sample: *sample, walk, stack, image, ticket: None, deadline };
                if matches!(progress, Progress::InRuntime) {
                    waiting.hand_over(runtimes, &mut self.last_ticket);
                }
                self.waiting.push(waiting);
            }
        }
    }

    /// Takes in files and rules that have arrived, moves waiting walks on, and asks for more.
    pub fn make_progress(&mut self, done: &mut impl FnMut(Finished)) {
        let mut has_news = self.tracker.receive() | self.files.receive();
        has_news |= self.rules.receive(self.files.binaries());
        has_news |= self.runtimes.receive(&mut self.rules.cache);
        self.missed
            .extend(self.runtimes.changed.drain(..).map(|(key, image, pid)| (key, (image, pid))));
        has_news |= !self.waiting.is_empty() && self.next_retry <= clock::monotonic();
        loop {
            if has_news {
                self.retry_waiting(done);
            }
            has_news = self.rules.ask(self.files.binaries());
            if !has_news {
                break;
            }
        }
        self.runtimes.start_jobs();
        // A walk that is with its runtime needs no file, and one may always be.
        if self.waiting.iter().all(|it| it.ticket.is_some()) {
            self.install_mappings();
        }
    }

    fn retry_waiting(&mut self, done: &mut impl FnMut(Finished)) {
        let now = clock::monotonic();
        self.next_retry = now + RETRY;
        let Self { tracker, files, rules, runtimes, .. } = self;
        self.waiting.retain_mut(|waiting| {
            let progress = waiting.take_back(runtimes).unwrap_or_else(|| {
                let Waiting { sample, walk, stack, image, .. } = waiting;
                advance(
                    sample,
                    image,
                    (tracker, files, rules, runtimes),
                    walk,
                    &Vec::from_iter(&**stack),
                )
            });
            let ending = match progress {
                Progress::Done(ending) => ending,
                _ if waiting.deadline <= now => Ending::TIMED_OUT,
                Progress::Waiting => return true,
                Progress::InRuntime => {
                    waiting.hand_over(runtimes, &mut self.last_ticket);
                    return true;
                }
            };
            self.waiting_bytes -= size_of_val(&*waiting.stack) + size_of::<Waiting>();
            report(waiting.sample, &waiting.walk, &waiting.image, ending, runtimes, done);
            false
        });
        runtimes.walked.clear();
        self.waiting.shrink_to(2 * self.waiting.len() + 16);
    }

    /// Gives the kernel the mappings of the processes that have missed and are still running.
    fn install_mappings(&mut self) {
        for (key, (image, pid)) in self.missed.drain() {
            let process = self.runtimes.of(key);
            if process.is_some_and(|it| it.is_starting()) {
                self.rules.cache.unpublish(key);
            } else if !image.borrow().has_ended {
                let walker = process.and_then(|it| it.walker_for_kernel());
                self.installed.install(&image, pid, walker, &mut self.files, &mut self.rules.cache);
            }
        }
    }

    /// Withdraws from the kernel what the latest side-band records have made wrong.
    pub fn follow_remaps(&mut self) {
        for remap in self.tracker.remaps.drain(..) {
            self.installed.remap(&remap, &mut self.rules.cache);
        }
        if std::mem::take(&mut self.tracker.lost_track) {
            self.installed.remove_if(&mut self.rules.cache, |_| true);
        }
    }

    /// Frees what can be had again.
    pub fn evict(&mut self, now: u64) {
        self.rules.evict();
        self.tracker.evict(now);
        self.follow_remaps();
    }

    pub fn worker_time(&self) -> u64 {
        self.rules.worker_time()
    }

    pub fn cache_bytes(&self) -> u64 {
        self.rules.cache.bytes()
    }

    /// Whether a miss of this generation is still unfinished, or a name still to come.
    pub fn waits_for(&self, generation: u32) -> bool {
        self.waiting.iter().any(|it| it.sample.generation == generation)
            || self.runtimes.waits_for(generation)
    }

    /// When to look again if nothing has arrived.
    pub fn due(&self, is_closing_window: bool) -> Option<u64> {
        self.waiting
            .first()
            .map(|_| self.next_retry)
            .into_iter()
            .chain(self.rules.due())
            .chain(self.runtimes.due(is_closing_window))
            .min()
    }

    /// Does the upkeep that is due at the end of each generation.
    pub fn turn_over(&mut self, now: u64) {
        self.installed.files().for_each(|file| _ = self.files.touch(file));
        let (rewritten, crowded) = (self.files.turn_over(now), self.files.is_crowded());
        let uses_rewritten =
            |mut files: &mut dyn Iterator<Item = _>| (&mut files).any(|it| rewritten.contains(&it));
        self.installed.remove_if(&mut self.rules.cache, |files| crowded || uses_rewritten(files));
        self.tracker.forget_unmapped_files();
        self.runtimes.turn_over();
    }

    /// Closes the files that no generation from `oldest_open` on needs.
    pub fn release_files(&mut self, oldest_open: u32, now: u64) {
        self.files.release_idle(oldest_open, now);
        self.rules.retain(self.files.binaries());
        self.runtimes.release(oldest_open, now);
    }
}

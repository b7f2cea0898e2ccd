//! One process with a runtime: how far attaching to it has got, and the work that waits for it.

use std::ops::Range;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use profiler_common::frame::{FileId, Frame, Place};
use profiler_common::managed::{Method, Note, Walker};
use profiler_common::record::{Comm, Sample};

use super::job::{Job, Segment};
use super::names::Promise;
use super::{Kind, Name, News, Opened, Refusal, Runtime, Sighting, Subject};
use crate::clock::{self, MILLISECOND, SECOND};
use crate::process::{ImageRef, MappedFile, Requester, comm_text};

/// Each wait before another try is twice the last, between these.
const RETRIES: Range<u64> = MILLISECOND..30 * SECOND;
/// A runtime that has not started after this many tries is only linked in.
const TRIES_TO_START: u32 = 12;
/// Or after this many since it has run code of its own.
const TRIES_WITH_FRAMES: u32 = 3;
/// A job that takes longer waits for a disk or for the process's own file system.
const STALLED: u64 = 2 * SECOND;
/// How many names are remembered before the older half is dropped.
const REMEMBERED: usize = 4096;

/// What `status` says of a process.
#[derive(Clone, Debug)]
pub struct Report {
    pub pid: u32,
    pub process: String,
    /// With its version.
    pub runtime: String,
    /// Why its stacks lack the runtime's frames.
    pub problem: Option<String>,
}

pub struct Attached {
    pub(super) kind: &'static Kind,
    pub(super) version: String,
    /// None for a JIT compiler that is known only by its code.
    pub(super) file: Option<FileId>,
    pub(super) own_code: Vec<Range<Frame>>,
    pub(super) image: ImageRef,
    pub(super) walker: Option<Walker>,
    pub(super) program_key: u64,
    /// Its latest sample's.
    pub(super) generation: u32,
    pub(super) sampled_at: u64,
    process_key: u64,
    subject: Subject,
    name: Comm,
    /// Absent while a job has it, and if it is not supported.
    runtime: Option<Box<dyn Runtime>>,
    /// When the running job began, and the oldest generation that waits for it.
    running: Option<(u64, Option<u32>)>,
    /// Whether that job was found to have stalled.
    is_stalled: bool,
    problem: Option<String>,
    is_degraded: bool,
    tries: u32,
    tries_with_frames: u32,
    next_try: u64,
    wants_attach: bool,
    pub(super) segments: Vec<Segment>,
    requests: Vec<(Sighting, Promise)>,
    requested_in: Option<u32>,
    /// Asked for once more as their window ends, since a JIT compiler may buffer its map.
    unnamed: Vec<(Sighting, Promise)>,
    /// Asked for a second time in this window, as a collector may have been at work.
    retried: HashSet<Sighting>,
    /// The recent names, and those before them.
    names: [HashMap<Sighting, Promise>; 2],
    /// Changes whenever remembered names may have become wrong.
    pub(super) epoch: u64,
    /// Of the frames of its sleeping threads.
    pub(super) sleeping: HashMap<Note, Name>,
}

impl Attached {
    pub(super) fn new(
        (kind, opened): (&'static Kind, Opened),
        file: Option<FileId>,
        image: &ImageRef,
        sample: &Sample,
    ) -> Self {
        let Sample { pid, tid, mount_namespace, uid, thread_pointer, .. } = *sample;
        let (parent, born) = (image.borrow().parent, image.borrow().born());
        let ids = Requester { pid, tid, parent, mount_namespace };
        let problem = opened.runtime.as_ref().err().cloned();
        Self {
            kind,
            version: opened.version,
            file,
            own_code: opened.own_code,
            image: image.clone(),
            walker: None,
            program_key: sample.program_key,
            generation: sample.generation,
            sampled_at: sample.time,
            process_key: sample.process_key,
            subject: Subject { ids, uid, thread_pointer, born, jitdump: None },
            name: sample.process_name,
            runtime: opened.runtime.ok(),
            running: None,
            next_try: if problem.is_some() { u64::MAX } else { 0 },
            problem,
            is_stalled: false,
            is_degraded: false,
            tries: 0,
            tries_with_frames: 0,
            wants_attach: false,
            segments: Vec::new(),
            requests: Vec::new(),
            requested_in: None,
            unnamed: Vec::new(),
            retried: HashSet::default(),
            names: Default::default(),
            sleeping: HashMap::default(),
            epoch: sample.process_key,
        }
    }

    pub(super) fn walker(&self) -> Option<&Walker> {
        self.walker.as_ref().filter(|_| !self.is_stalled)
    }

    /// What the kernel is told. A runtime that may yet start has it call the daemon early.
    pub fn walker_for_kernel(&self) -> Option<Walker> {
        let may_start = self.file.is_some() && self.next_try != u64::MAX;
        self.walker.or(may_start.then(|| Walker::new(Method::AWAITED, ())))
    }

    /// Whether the kernel should leave its stacks to the daemon for now.
    pub fn is_starting(&self) -> bool {
        self.walker.is_none() && self.problem.is_none() && !self.is_stalled
    }

    /// Whether there is any use in asking for a step or a name.
    pub(super) fn can_answer(&self) -> bool {
        self.walker().is_some() || self.is_starting() || self.wants_attach
    }

    /// Whether a frame stands for one or more of the runtime's.
    pub(super) fn owns(&self, frame: Frame) -> bool {
        self.own_code.iter().any(|it| it.contains(&frame))
            || self.kind.generates_code && matches!(frame.place(), Place::Anonymous(_))
    }

    /// Whether a walk must hand this frame over, as a [`Segment`].
    pub fn steps(&self, frame: Frame) -> bool {
        self.kind.generates_code
            && self.owns(frame)
            && (self.walker().is_some() || self.is_starting())
    }

    /// Whether a sleeping thread's frames must be asked for, before its native ones are walked.
    pub fn has_own_stack(&self) -> bool {
        !self.kind.generates_code && self.can_answer()
    }

    pub(super) fn walk(&mut self, segment: Segment) {
        self.segments.push(segment);
    }

    /// `lacks_frames` if the sample should have had frames of the runtime's, and has none.
    pub(super) fn note_sample(&mut self, sample: &Sample, lacks_frames: bool) {
        (self.generation, self.sampled_at) = (sample.generation, sample.time);
        (self.name, self.subject.uid) = (sample.process_name, sample.uid);
        self.is_degraded |= lacks_frames;
        if (lacks_frames || self.is_starting())
            && sample.time >= self.next_try
            && self.running.is_none()
        {
            (self.wants_attach, self.subject.thread_pointer) = (true, sample.thread_pointer);
        }
    }

    /// The promise of a name, which is asked for unless it is known.
    pub(super) fn request(&mut self, sighting: Sighting, generation: u32) -> Promise {
        let [recent, older] = &mut self.names;
        if recent.len() >= REMEMBERED {
            *older = std::mem::take(recent);
        }
        let promise =
            recent.entry(sighting).or_insert_with(|| older.remove(&sighting).unwrap_or_default());
        if promise.get().is_none() {
            self.requests.push((sighting, promise.clone()));
            self.requested_in = oldest(self.requested_in, Some(generation));
        }
        promise.clone()
    }

    pub(super) fn end_generation(&mut self, generation: u32) {
        self.retried = HashSet::default();
        if self.generation != generation || self.sleeping.len() > 4 * REMEMBERED {
            self.sleeping.clear();
        }
        if !self.unnamed.is_empty() {
            self.requests.append(&mut self.unnamed);
            self.requested_in = oldest(self.requested_in, Some(generation));
        }
    }

    pub(super) fn waits_for(&self, generation: u32) -> bool {
        let oldest = oldest(self.requested_in, self.running.and_then(|it| it.1));
        oldest.is_some_and(|it| generation.wrapping_sub(it) as i32 >= 0) && !self.is_stalled
    }

    pub(super) fn runs(&self, job: &Job) -> bool {
        self.running.is_some_and(|(since, _)| since == job.began)
    }

    /// Gives what may hold files open.
    pub(super) fn end(self) -> Option<Box<dyn Runtime>> {
        self.runtime.filter(|_| self.walker.is_some_and(|it| it.method == Method::RULES))
    }

    pub(super) fn is_busy(&self) -> bool {
        self.running.is_some() || !self.segments.is_empty() || !self.requests.is_empty()
    }

    /// When to look for the running job, if it is awaited. One that only names wakes nobody.
    pub(super) fn due(&self, is_closing_window: bool) -> Option<u64> {
        let (since, _) = self.running.filter(|_| is_closing_window || !self.segments.is_empty())?;
        let now = clock::monotonic();
        (!self.is_stalled).then(|| now + (now - since) / 2 + MILLISECOND / 4)
    }

    pub(super) fn take_job(&mut self) -> Option<Job> {
        self.is_stalled =
            self.running.is_some_and(|(since, _)| clock::monotonic() - since > STALLED);
        let has_work = self.wants_attach || !self.segments.is_empty() || !self.requests.is_empty();
        let runtime = self.runtime.take_if(|_| has_work)?;
        let began = clock::monotonic();
        self.running = Some((began, self.requested_in.take()));
        // A map of generated code can name an address anew at any time.
        if self.walker.is_none_or(|it| it.method == Method::RULES) {
            (self.names, self.epoch) = (Default::default(), self.epoch.wrapping_add(1));
        }
        let image = self.image.borrow();
        let id =
            |file: &MappedFile| self.file.filter(|_| file.id() == self.file).unwrap_or(FileId(0));
        let ranges =
            image.space.mappings().map(|it| it.range(it.file.as_deref().map(id))).collect();
        let is_jitdump = |name: &[u8]| name.starts_with(b"jit-") && name.ends_with(b".dump");
        if self.walker.is_none() {
            let mut files = image.space.mappings().filter_map(|it| it.file.as_ref());
            self.subject.jitdump =
                files.find(|it| is_jitdump(it.name())).map(|it| it.path.to_path_buf());
        }
        let attaches = std::mem::take(&mut self.wants_attach);
        Some(Job {
            process_key: self.process_key,
            began,
            runtime,
            subject: self.subject.clone(),
            walker: self.walker.filter(|_| !attaches),
            refusal: None,
            ranges,
            segments: std::mem::take(&mut self.segments),
            requests: std::mem::take(&mut self.requests),
            news: News::default(),
            names: Vec::new(),
        })
    }

    /// Says whether the kernel must be told of a change.
    pub(super) fn end_job(&mut self, job: Job, current_generation: u32) -> bool {
        let before = (self.walker, self.is_starting());
        let asked_in = self.running.take().and_then(|it| it.1);
        (self.runtime, self.is_stalled) = (Some(job.runtime), false);
        self.walker = job.news.walker.or(job.walker).or(self.walker);
        self.sleeping.extend(job.names);
        self.version = job.news.version.unwrap_or(std::mem::take(&mut self.version));
        if self.walker.is_some_and(|it| it.method == Method::RULES)
            && asked_in == Some(current_generation)
        {
            self.unnamed.extend_from_slice(&job.requests);
        }
        for request in &job.requests {
            if request.0.note.object != 0 && asked_in.is_some() && self.retried.insert(request.0) {
                self.requests.push(request.clone());
                self.requested_in = oldest(self.requested_in, asked_in);
            }
        }
        if before.0.is_none() || !self.kind.generates_code {
            self.next_try =
                clock::monotonic() + (RETRIES.start << self.tries.min(20)).min(RETRIES.end);
            self.tries += 1;
            self.tries_with_frames += u32::from(!job.requests.is_empty());
            let has_had_time = self.file.is_none()
                || self.tries >= TRIES_TO_START
                || self.tries_with_frames >= TRIES_WITH_FRAMES;
            self.problem = match job.refusal {
                Some(Refusal::Problem(problem)) => Some(problem),
                Some(Refusal::NotYet(problem)) if has_had_time => Some(problem.to_owned()),
                _ => None,
            };
        }
        let note_copy = |(copy, original)| {
            Rc::make_mut(&mut self.image.borrow_mut().space).note_copy(copy, original)
        };
        job.news.copy.and_then(note_copy).is_some() || before != (self.walker, self.is_starting())
    }

    pub(super) fn report(&self) -> Option<Report> {
        let stall =
            self.is_stalled.then(|| "a read of its memory or files has not returned".to_owned());
        let problem = stall.or(self.problem.clone().filter(|_| self.is_degraded));
        let runtime = format!("{} {}", self.kind.name, self.version).trim_end().to_owned();
        // Few programs that generate code publish a map, and those that do not are no problem.
        let is_worth_telling = self.walker.is_some()
            || problem.is_some() && (self.file.is_some() || self.tells_of_map());
        is_worth_telling.then_some(Report {
            pid: self.subject.ids.pid,
            process: comm_text(&self.name).into(),
            runtime,
            problem,
        })
    }

    fn tells_of_map(&self) -> bool {
        self.problem.as_deref() != Some(super::published::NO_MAP)
    }
}

/// Of two generations, whose numbers wrap.
fn oldest(one: Option<u32>, other: Option<u32>) -> Option<u32> {
    one.into_iter().chain(other).reduce(|a, b| if b.wrapping_sub(a) as i32 >= 0 { a } else { b })
}

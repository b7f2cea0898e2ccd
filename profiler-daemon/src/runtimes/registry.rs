//! The processes that have a runtime, and the merging of their frames.

use std::collections::VecDeque;

use foldhash::HashMap;
use profiler_common::cache::HAS_WALKER;
use profiler_common::frame::{Frame, Place};
use profiler_common::managed::{Method, NoteKind, Walker};
use profiler_common::record::{Ending, Excerpt, Sample};

use super::job::{Job, Segment};
use super::names::{Named, Nameless, Names, Promise};
use super::splice::{Part, Splicer};
use super::{Attached, KINDS, Library, Report, Sighting, published, python};
use crate::clock::SECOND;
use crate::process::{Binaries, ImageRef, Jobs, Waker};
use crate::unwind::UnwindCache;

/// Longer than a process stays in the kernel's cache unsampled.
const IDLE: u64 = 120 * SECOND;
/// How long names are read at once, after some were gone by the time they were read.
const HURRY: u64 = 20 * SECOND;
const KEPT_THREADS: usize = 4;
const MAX_PROGRAMS: usize = 256;
const REMEMBERED_PROBLEMS: usize = 16;

pub struct Runtimes {
    pub hurry_until: u64,
    /// By process key.
    processes: HashMap<u64, Attached>,
    /// By program key: the version, and the walker that all its processes share.
    programs: HashMap<u64, (String, Walker)>,
    jobs: Jobs<Job>,
    /// The segments that are done, by ticket.
    pub walked: HashMap<u64, Segment>,
    /// Those whose entry in the kernel's cache is out of date.
    pub changed: Vec<(u64, ImageRef, u32)>,
    /// Of processes that have gone, oldest first.
    past_problems: VecDeque<Report>,
    generation: u32,
    splicer: Splicer,
    merged: Vec<Frame>,
}

impl Runtimes {
    pub fn new(waker: Waker) -> Self {
        Self {
            hurry_until: 0,
            processes: HashMap::default(),
            programs: HashMap::default(),
            jobs: Jobs::new(waker, KEPT_THREADS),
            walked: HashMap::default(),
            changed: Vec::new(),
            past_problems: VecDeque::new(),
            generation: 0,
            splicer: Splicer::default(),
            merged: Vec::new(),
        }
    }

    #[inline]
    pub fn of(&self, process_key: u64) -> Option<&Attached> {
        self.processes.get(&process_key)
    }

    pub fn any_has_own_stack(&self) -> bool {
        self.processes.values().any(Attached::has_own_stack)
    }

    /// It turns up in `walked`.
    pub fn walk(&mut self, process_key: u64, segment: Segment) {
        self.processes
            .get_mut(&process_key)
            .into_iter()
            .zip([segment])
            .for_each(|(it, segment)| it.walk(segment));
    }

    /// Whether the process's runtime is known, by a file that still has the same ID.
    pub fn knows(&self, process_key: u64, binaries: &Binaries) -> bool {
        let file = self.processes.get(&process_key).and_then(|it| it.file);
        file.is_some_and(|it| binaries.contains_key(&it))
    }

    pub fn add(&mut self, library: &Library, image: &ImageRef, sample: &Sample) {
        let Some(&kind) = KINDS.get(library.exports.found) else { return };
        let mut process =
            Attached::new((kind, (kind.open)(library)), Some(library.file), image, sample);
        let shared = self.programs.get(&sample.program_key).filter(|it| it.0 == process.version);
        process.walker = shared.map(|it| it.1);
        if let Some(mut replaced) = self.processes.remove(&sample.process_key) {
            process.segments = std::mem::take(&mut replaced.segments);
            process_is_gone(&self.jobs, vec![replaced]);
        }
        self.processes.insert(sample.process_key, process);
    }

    /// Tells the kernel what to do with a process that has no entry of its own yet.
    pub fn publish_program(&mut self, sample: &Sample, cache: &mut UnwindCache) {
        let Some(process) = self.processes.get(&sample.process_key).filter(|it| it.file.is_some())
        else {
            return;
        };
        if sample.program_key != 0 && process.can_answer() && !cache.contains(sample.program_key) {
            let awaited = Walker::new(Method::AWAITED, ());
            let walker = self.programs.get(&sample.program_key).map_or(awaited, |it| it.1);
            publish(cache, sample.program_key, &walker);
        }
    }

    /// The frames of a stack whose walk has ended, with a number among `names` for those of a runtime.
    #[inline]
    pub fn merge<'a>(
        &'a mut self,
        sample: &Sample,
        frames: &'a [Frame],
        image: &ImageRef,
        names: &mut Names,
    ) -> &'a [Frame] {
        let (kernel, user) = frames.split_at(usize::from(sample.kernel_frames).min(frames.len()));
        let is_in_files =
            matches!(Frame(user.iter().fold(0, |all, it| all | it.0)).place(), Place::File(..));
        if user.is_empty() || is_in_files && !self.processes.contains_key(&sample.process_key) {
            return frames;
        }
        if user.iter().any(|it| matches!(it.place(), Place::Anonymous(_))) {
            let new = || Attached::new(published::open(), None, image, sample);
            self.processes.entry(sample.process_key).or_insert_with(new);
        }
        kernel.clone_into(&mut self.merged);
        self.merge_user(sample, user, names);
        &self.merged
    }

    fn merge_user(&mut self, sample: &Sample, words: &[Frame], names: &mut Names) {
        let mut process = self.processes.get_mut(&sample.process_key);
        let own_code = process.as_ref().map_or(&[][..], |it| &it.own_code);
        self.splicer.splice(words, own_code, sample.ending == Ending::WHOLE);
        let mut missing = None;
        if let Some(process) = &mut process {
            let is_served = match process.kind.generates_code {
                true => process.walker().is_some() || process.is_starting(),
                false => words[0].place() == Place::Runtime,
            };
            let lacks_frames = !is_served && words.iter().any(|&it| process.owns(it));
            process.note_sample(sample, lacks_frames);
            missing = (lacks_frames && process.file.is_some()).then_some(process.kind.name);
        }
        for &part in &self.splicer.parts {
            let frame = match (part, &mut process) {
                (Part::Interpreted(note), process) => {
                    let key = Excerpt::key(sample.process_key, &note);
                    names.frame(Sighting::new(0, note).hash(key), |names| {
                        let name =
                            names.excerpt(key).and_then(|it| python::name(it, note.position));
                        let name = name.or_else(|| process.as_ref()?.sleeping.get(&note).cloned());
                        let promise =
                            name.map_or_else(Promise::default, |it| Promise::new(it.into()));
                        Named { promise, otherwise: Nameless::Unreadable(python::KIND.name) }
                    })
                }
                (Part::Native(frame, note), Some(process)) if process.kind.generates_code => {
                    let address =
                        if let Place::Anonymous(address) = frame.place() { address } else { 0 };
                    let has_note = note.kind != NoteKind::NONE;
                    let sighting = Sighting::new(address, note);
                    let otherwise = if has_note {
                        Nameless::Unreadable(process.kind.name)
                    } else {
                        Nameless::Anonymous
                    };
                    if (has_note || address != 0) && process.can_answer() {
                        names.frame(sighting.hash(process.epoch), |_| Named {
                            promise: process.request(sighting, sample.generation),
                            otherwise,
                        })
                    } else {
                        frame
                    }
                }
                (Part::Native(frame, _), _) => frame,
            };
            let is_hidden = matches!(part, Part::Interpreted(_)) && names.is_hidden(frame);
            self.merged.extend((!is_hidden).then_some(frame));
        }
        if let Some(name) = missing {
            let marker = |_: &Names| Named {
                promise: Promise::default(),
                otherwise: Nameless::Missing(name),
            };
            self.merged.push(names.frame(sample.process_key, marker));
        }
    }

    /// Starts a job for each process that has work and none running.
    pub fn start_jobs(&mut self) {
        for process in self.processes.values_mut() {
            // If it cannot start, the process counts as stalled.
            match process.take_job() {
                Some(job) if job.only_names() => self.jobs.start_quietly(move || job.run()),
                Some(job) => self.jobs.start(move |report| report(job.run())),
                None => continue,
            };
        }
    }

    /// Takes in the jobs that are done, and says whether any walk can go on.
    pub fn receive(&mut self, cache: &mut UnwindCache) -> bool {
        let mut any = false;
        while let Some(mut job) = self.jobs.finished() {
            any |= !job.segments.is_empty();
            if job.came_too_late() {
                self.hurry_until = job.began + HURRY;
            }
            self.walked.extend(job.segments.drain(..).map(|it| (it.ticket, it)));
            for (key, block) in job.news.rules.drain(..) {
                cache.publish(key.0, block.rows.into(), &block.words);
            }
            let (key, pid) = (job.process_key, job.subject.ids.pid);
            let Some(process) = self.processes.get_mut(&key).filter(|it| it.runs(&job)) else {
                continue;
            };
            if !process.end_job(job, self.generation) {
                continue;
            }
            self.changed.push((key, process.image.clone(), pid));
            if let Some(walker) =
                process.walker.filter(|_| !process.kind.generates_code && process.program_key != 0)
            {
                if self.programs.len() >= MAX_PROGRAMS {
                    self.programs.clear();
                }
                self.programs.insert(process.program_key, (process.version.clone(), walker));
                publish(cache, process.program_key, &walker);
            }
        }
        any
    }

    /// Whether names of this generation are still to come.
    pub fn waits_for(&self, generation: u32) -> bool {
        self.processes.values().any(|it| it.waits_for(generation))
    }

    pub fn due(&self, is_closing_window: bool) -> Option<u64> {
        self.processes.values().filter_map(|it| it.due(is_closing_window)).min()
    }

    pub fn turn_over(&mut self) {
        self.processes.values_mut().for_each(|it| it.end_generation(self.generation));
        self.generation = self.generation.wrapping_add(1);
    }

    /// Forgets the processes that no generation from `oldest_open` on has samples of, and that have
    /// ended or long been idle.
    pub fn release(&mut self, oldest_open: u32, now: u64) {
        let is_over = |_: &u64, it: &mut Attached| {
            let is_gone = it.image.borrow().has_ended || now.saturating_sub(it.sampled_at) > IDLE;
            is_gone && oldest_open.wrapping_sub(it.generation) as i32 > 0 && !it.is_busy()
        };
        let gone: Vec<Attached> = self.processes.extract_if(is_over).map(|it| it.1).collect();
        self.past_problems
            .extend(gone.iter().filter_map(Attached::report).filter(|it| it.problem.is_some()));
        self.past_problems.drain(..self.past_problems.len().saturating_sub(REMEMBERED_PROBLEMS));
        process_is_gone(&self.jobs, gone);
    }

    pub fn reports(&self) -> Vec<Report> {
        let is_told = |it: &&Attached| {
            !it.image.borrow().has_ended || it.report().is_some_and(|it| it.problem.is_some())
        };
        let current = self.processes.values().filter(is_told).filter_map(Attached::report);
        let mut reports: Vec<Report> = self.past_problems.iter().cloned().chain(current).collect();
        reports.sort_by_key(|it| it.pid);
        reports
    }
}

fn publish(cache: &mut UnwindCache, program_key: u64, walker: &Walker) {
    cache.share();
    cache.publish(program_key, HAS_WALKER, bytemuck::cast_slice(std::slice::from_ref(walker)));
}

/// Closing a process's files may block.
fn process_is_gone(jobs: &Jobs<Job>, gone: Vec<Attached>) {
    let runtimes: Vec<_> = gone.into_iter().filter_map(Attached::end).collect();
    if !runtimes.is_empty() {
        jobs.start(move |_| drop(runtimes));
    }
}

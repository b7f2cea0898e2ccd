//! A batch of work on one process's memory, done where blocking holds up nothing else.

use std::sync::Arc;

use profiler_common::cache::Range;
use profiler_common::frame::Frame;
use profiler_common::managed::{Code, Note, NoteKind, Target, Walker};
use profiler_common::record::{Ending, MAX_USER_WORDS, Miss, Piece};
use profiler_common::rule::{Kind, Rule};
use profiler_common::step::Stack;

use super::names::Promise;
use super::{Memory, Name, News, Refusal, Runtime, Sighting, Subject};
use crate::unwind::StackCopy;

/// The part of a walk that leads over a runtime's frames to the next native one.
pub struct Segment {
    pub ticket: u64,
    /// Its cursor moves on.
    pub miss: Miss,
    pub stack: Arc<[Piece]>,
    /// Those that it has passed, with their notes.
    pub frames: Vec<Frame>,
    pub ending: Option<Ending>,
    /// If it is not of the stack, but of the interpreter's own frames of this sleeping thread.
    pub thread_pointer: Option<u64>,
}

pub(super) struct Job {
    pub process_key: u64,
    pub began: u64,
    pub runtime: Box<dyn Runtime>,
    pub subject: Subject,
    /// With none, it attaches first.
    pub walker: Option<Walker>,
    pub refusal: Option<Refusal>,
    /// Its mappings, lowest first. Only those of the runtime's file have their true ID.
    pub ranges: Vec<Range>,
    pub segments: Vec<Segment>,
    /// Those that get a name are taken out.
    pub requests: Vec<(Sighting, Promise)>,
    pub news: News,
    /// Of sleeping threads' frames.
    pub names: Vec<(Note, Name)>,
}

/// A stack as it was, in a process as it is now.
pub(super) struct LateTarget<'a> {
    pub memory: &'a mut Memory,
    stack: StackCopy<'a>,
    miss: &'a Miss,
    ranges: &'a [Range],
    walker: Option<&'a Walker>,
}

impl LateTarget<'_> {
    fn frame(&self, address: u64) -> Option<Frame> {
        let index = self.ranges.partition_point(|it| it.start <= address).checked_sub(1)?;
        self.ranges[index].frame(address)
    }
}

impl Stack for LateTarget<'_> {
    fn read(&mut self, address: u64) -> Option<u64> {
        self.stack.read(address)
    }
}

impl Target for LateTarget<'_> {
    fn word(&mut self, address: u64) -> Option<u64> {
        self.memory.word(address, 0u8)
    }

    fn code_at(&mut self, address: u64) -> Code {
        self.walker.map_or(Code::NONE, |walker| Code::of(self.frame(address), walker))
    }

    fn register(&self, index: usize) -> u64 {
        self.miss.registers.0[index]
    }
}

impl Job {
    pub fn only_names(&self) -> bool {
        self.walker.is_some() && self.segments.is_empty()
    }

    /// Whether the process no longer had functions that its samples point to.
    pub fn came_too_late(&self) -> bool {
        self.requests.iter().any(|(sighting, _)| sighting.note.object != 0)
    }

    pub fn run(mut self) -> Self {
        let mut memory = Memory::of(self.subject.ids.pid);
        if self.walker.is_none() {
            // Not every thread runs the interpreter.
            let mut pointers = self.segments.iter().filter_map(|it| it.thread_pointer);
            let mut attach = |thread_pointer| {
                self.runtime
                    .attach(&Subject { thread_pointer, ..self.subject.clone() }, &mut memory)
            };
            let first = attach(self.subject.thread_pointer);
            match first.or_else(|refusal| pointers.find_map(|it| attach(it).ok()).ok_or(refusal)) {
                Ok(walker) => self.walker = Some(walker),
                Err(_) if memory.is_denied => {
                    let why = "its memory cannot be read, which takes CAP_SYS_PTRACE";
                    self.refusal = Some(Refusal::Problem(why.to_owned()));
                }
                Err(refusal) => self.refusal = Some(refusal),
            }
        }
        let copy = self.runtime.find_copy(&self.ranges, &mut memory);
        copy.and_then(|(copy, original)| self.note_copy(copy, original));
        self.runtime.refresh();
        let mut segments = std::mem::take(&mut self.segments);
        for segment in &mut segments {
            segment.ending = self.walk(segment, &mut memory).err();
            segment.stack = Arc::default();
        }
        self.requests.retain(|(sighting, promise)| {
            if promise.get().is_none()
                && self.walker.is_some()
                && let Some(name) = self.runtime.name(sighting, &mut memory).or_else(|| {
                    // A collector may have moved something between two reads.
                    memory.forget();
                    self.runtime.name(sighting, &mut memory)
                })
            {
                promise.get_or_init(|| name);
            }
            promise.get().is_none()
        });
        Self { segments, news: News { copy, ..self.runtime.take_news() }, ..self }
    }

    /// The process's own mappings learn of it only after this job's walks.
    fn note_copy(&mut self, copy: u64, original: u64) -> Option<()> {
        let frame = self.ranges.iter().find_map(|it| it.frame(original))?;
        self.ranges.iter_mut().find(|it| it.start == copy)?.bias = frame.0.wrapping_sub(copy);
        Some(())
    }

    fn walk(&mut self, segment: &mut Segment, memory: &mut Memory) -> Result<(), Ending> {
        if let Some(pointer) = segment.thread_pointer {
            let walked = self.walker.and_then(|it| self.runtime.walk_sleeper(&it, pointer, memory));
            let (words, names) = walked.unwrap_or_default();
            segment.frames = words;
            self.names.extend(names);
            return Ok(());
        }
        let (pieces, miss): (Vec<&Piece>, _) = (segment.stack.iter().collect(), segment.miss);
        let (stack, walker) = (StackCopy::new(&miss, &pieces), self.walker.as_ref());
        let mut target = LateTarget { memory, stack, miss: &miss, ranges: &self.ranges, walker };
        let cursor = &mut segment.miss.cursor;
        while let Some(frame) = target.frame(cursor.code_address())
            && walker.is_none_or(|it| it.owns(frame))
        {
            if segment.frames.len() >= MAX_USER_WORDS {
                return Err(Ending::TOO_DEEP);
            }
            let mut note = Note::NONE;
            let outcome = match walker {
                Some(_) => self.runtime.step(frame, cursor, &mut target, &mut note),
                None => cursor.step(Rule::of(Kind::UNDESCRIBED), &mut target),
            };
            segment.frames.push(frame);
            segment.frames.extend(note.words().into_iter().filter(|_| note.kind != NoteKind::NONE));
            outcome.map_err(|ending| target.stack.explain(ending))?;
            // With no walker, only the first frame is known to be the runtime's.
            if walker.is_none() {
                break;
            }
        }
        // The process has mapped other code there since.
        if segment.frames.is_empty() { Err(Ending::CODE_REPLACED) } else { Ok(()) }
    }
}

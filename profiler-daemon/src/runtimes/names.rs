//! The frames of runtimes in one window, and their names, which may come from another thread.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use profiler_common::frame::Frame;
use profiler_common::managed::{Note, NoteKind, Word};
use profiler_common::mix;
use profiler_common::record::Excerpt;

use crate::profile::{self, DictionaryBuilder, Location, LocationKind};

const KERNEL: &str = "[kernel]";

/// A frame that wants a name.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Sighting {
    /// Of its code. Zero where the note says all.
    pub address: u64,
    pub note: Note,
}

#[derive(Clone)]
pub(super) struct Line {
    pub function: Arc<str>,
    pub file: Arc<str>,
    pub line: u32,
}

#[derive(Clone)]
pub(super) struct Name {
    /// The runtime, and how it ran the code. It stands where a native frame has its file.
    pub tier: &'static str,
    /// Innermost first.
    pub lines: Vec<Line>,
}

pub(super) type Promise = Arc<OnceLock<Name>>;

/// What a frame is called that has no name.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Nameless {
    Anonymous,
    /// These two have the runtime's name.
    Unreadable(&'static str),
    Missing(&'static str),
}

#[derive(Clone)]
pub struct Named {
    pub(super) promise: Promise,
    pub(super) otherwise: Nameless,
}

#[derive(Default)]
pub struct Names {
    /// By the number in a [`Word::Named`].
    pub named: Vec<Named>,
    numbers: HashMap<u64, u32>,
    excerpts: HashMap<u64, (Excerpt, Range<usize>)>,
    excerpt_bytes: Vec<u8>,
}

impl Sighting {
    pub fn new(address: u64, note: Note) -> Self {
        Self { address: if note.kind == NoteKind::INTERPRETED { 0 } else { address }, note }
    }

    pub fn hash(&self, seed: u64) -> u64 {
        let [object, detail] = self.note.words();
        [seed, self.address, object.0, detail.0].into_iter().fold(0, mix)
    }
}

impl Name {
    /// One with no source.
    pub fn plain(tier: &'static str, function: &str) -> Self {
        Self {
            tier,
            lines: vec![Line { function: function.into(), file: Arc::default(), line: 0 }],
        }
    }
}

impl Line {
    /// What a function with no name of its own is called, so that those of two places differ.
    pub fn placed(function: &str, file: &str, line: Option<u32>) -> Arc<str> {
        let file = file.rsplit('/').next().unwrap_or_default();
        match line {
            _ if file.is_empty() => function.into(),
            Some(line) => format!("{function} ({file}:{line})").into(),
            None => format!("{function} ({file})").into(),
        }
    }
}

impl Names {
    pub fn bytes(&self) -> usize {
        self.excerpt_bytes.len() + 128 * self.named.len()
    }

    pub fn add_excerpt(&mut self, excerpt: &Excerpt, bytes: &[u8]) {
        self.excerpts.entry(excerpt.key).or_insert_with(|| {
            self.excerpt_bytes.extend(bytes);
            (*excerpt, self.excerpt_bytes.len() - bytes.len()..self.excerpt_bytes.len())
        });
    }

    pub(super) fn excerpt(&self, key: u64) -> Option<(&Excerpt, &[u8])> {
        self.excerpts.get(&key).map(|(excerpt, span)| (excerpt, &self.excerpt_bytes[span.clone()]))
    }

    pub(super) fn frame(&mut self, key: u64, new: impl FnOnce(&Self) -> Named) -> Frame {
        let number = self.numbers.get(&key).copied().unwrap_or_else(|| {
            self.named.push(new(self));
            *self.numbers.entry(key).or_insert(self.named.len() as u32 - 1)
        });
        Word::named(number)
    }

    /// For a frame of the kernel's that is known only by its name.
    pub fn kernel_frame(&mut self, function: &str) -> Frame {
        let key = xxhash_rust::xxh3::xxh3_64(function.as_bytes());
        self.frame(key, |_| Named {
            promise: Promise::new(Name::plain(KERNEL, function).into()),
            otherwise: Nameless::Anonymous,
        })
    }

    pub(super) fn is_hidden(&self, frame: Frame) -> bool {
        let Word::Named(number) = Word::of(frame) else { return false };
        self.named[number as usize].promise.get().is_some_and(|it| it.lines.is_empty())
    }
}

impl Named {
    /// Its index in the dictionary.
    pub fn locate(&self, dictionary: &mut DictionaryBuilder) -> u32 {
        let Some(Name { tier, lines }) = self.promise.get().filter(|it| !it.lines.is_empty())
        else {
            let (kind, name) = match self.otherwise {
                Nameless::Anonymous => (LocationKind::Jit, "[anonymous code]".to_owned()),
                Nameless::Unreadable(name) => {
                    (LocationKind::Marker, format!("[unreadable {name} frame]"))
                }
                Nameless::Missing(name) => (LocationKind::Marker, format!("[no {name} frames]")),
            };
            return dictionary.named(Location::bare(kind), &name);
        };
        let line = |it: &Line| profile::Line {
            function: dictionary.string(&it.function),
            file: dictionary.string(&it.file),
            line: it.line,
        };
        let lines: Vec<_> = lines.iter().map(line).collect();
        let binary = dictionary.binary(tier, "");
        let kind = if *tier == KERNEL { LocationKind::Kernel } else { LocationKind::Jit };
        dictionary.location(Location { kind, binary, offset: 0 }, &lines)
    }
}

//! Gives each mapped file an ID, and holds it open for as long as its frames may need names.

use std::collections::VecDeque;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use profiler_common::frame::FileId;
use rustix::process::{Resource, getrlimit};

use super::binary::Content;
use super::jobs::{Jobs, Waker};
use super::open::{self, Opened, Wanted};
use super::{Binaries, Binary, MappedFile, Mapping, Root, Stamp};
use crate::clock::{self, SECOND};

/// An unused file is closed after this long, so that its file system can be unmounted.
const IDLE: u64 = 5 * SECOND;
/// Nobody unmounts the root, and opening a large library again costs milliseconds.
const IDLE_ON_ROOT: u64 = 300 * SECOND;
/// A file that takes longer to open is on a stalled file system. Its samples stop waiting for it.
const STALLED: u64 = 2 * SECOND;
const MAX_OPEN: u64 = 4096;
const REMEMBERED_FAILURES: usize = 64;

/// The sampled process on whose behalf a file is opened.
#[derive(Clone, Copy)]
pub struct Requester {
    pub pid: u32,
    pub tid: u32,
    pub parent: u32,
    pub mount_namespace: u32,
}

/// What is known of the content behind a [`MappedFile`].
#[derive(Default)]
pub(super) struct Resolution {
    /// The binary, and the times between which a mapping is sure to show it.
    opened: Option<(FileId, std::ops::RangeInclusive<u64>)>,
    opening_since: Option<u64>,
    /// The process and time of mappings whose file could not be found.
    failures: VecDeque<(u32, u64)>,
    /// What their frames are in: a binary with a path and no content.
    placeholder: Option<FileId>,
    is_used: bool,
}

impl Resolution {
    pub fn id(&self) -> Option<FileId> {
        self.opened.as_ref().map(|it| it.0)
    }

    /// Whether a sample has needed the file since the last call.
    pub fn was_used(&mut self) -> bool {
        std::mem::take(&mut self.is_used)
    }
}

struct Entry {
    /// The latest generation, and the time of its end, in which a sample may have used it.
    used: (u32, u64),
    idle_limit: u64,
}

struct Outcome {
    ticket: u64,
    opened: Option<Opened>,
    root: Root,
}

pub struct Files {
    binaries: Binaries,
    entries: HashMap<FileId, Entry>,
    by_stamp: HashMap<Stamp, FileId>,
    last_id: u32,
    generation: u32,
    jobs: Jobs<Outcome>,
    opening: HashMap<u64, (Rc<MappedFile>, (u32, u64))>,
    last_ticket: u64,
    queued: Vec<(u64, Wanted)>,
    root_device: Option<u64>,
    max_open: usize,
}

impl Files {
    pub fn new(waker: Waker) -> Self {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self {
            binaries: Binaries::default(),
            entries: HashMap::default(),
            by_stamp: HashMap::default(),
            last_id: 0,
            generation: 0,
            jobs: Jobs::new(waker, 0),
            opening: HashMap::default(),
            last_ticket: 0,
            queued: Vec::new(),
            root_device: rustix::fs::stat("/").ok().map(|status| status.st_dev),
            // Each may come with its root, and closing takes two generations.
            max_open: (descriptors / 8).min(MAX_OPEN) as usize,
        }
    }

    pub fn binaries(&self) -> &Binaries {
        &self.binaries
    }

    /// Whether so many files are open that generations should turn over sooner.
    pub fn is_crowded(&self) -> bool {
        self.entries.len() > self.max_open
    }

    /// The ID of a mapping's file, if it is known without opening anything.
    pub fn known(&mut self, file: &MappedFile, mapping: &Mapping, pid: u32) -> Option<FileId> {
        let mut resolution = file.resolution.borrow_mut();
        resolution.is_used = true;
        if let Some((id, times)) = &mut resolution.opened
            && let Some(binary) = self.binaries.get(id)
        {
            if mapping.time > *times.end() && binary.is_intact() {
                *times = *times.start()..=clock::monotonic();
            }
            if times.contains(&mapping.time) {
                return Some(self.touch(*id));
            }
        }
        let is_stalled =
            resolution.opening_since.is_some_and(|it| clock::monotonic() - it > STALLED);
        if !is_stalled && !resolution.failures.contains(&(pid, mapping.time)) {
            return None;
        }
        let kept = resolution.placeholder.filter(|id| self.binaries.contains_key(id));
        let id = kept.unwrap_or_else(|| self.add(file, None, Root::Gone));
        resolution.placeholder = Some(id);
        Some(self.touch(id))
    }

    /// As [`Self::known`], and otherwise queues the file for [`Self::open_queued`].
    pub fn want(&mut self, file: &Rc<MappedFile>, mapping: &Mapping, pid: u32) -> Option<FileId> {
        let id = self.known(file, mapping, pid);
        if id.is_none() && file.resolution.borrow().opening_since.is_none() {
            file.resolution.borrow_mut().opening_since = Some(clock::monotonic());
            self.last_ticket += 1;
            self.opening.insert(self.last_ticket, (file.clone(), (pid, mapping.time)));
            let wanted = Wanted {
                inode: file.inode,
                path: file.path.to_path_buf(),
                addresses: (mapping.start, mapping.end),
                mapped_at: mapping.time,
            };
            self.queued.push((self.last_ticket, wanted));
        }
        id
    }

    pub fn has_queued(&self) -> bool {
        !self.queued.is_empty()
    }

    /// Starts to open what has been queued for one process.
    pub fn open_queued(&mut self, requester: Requester) {
        // One job for each file system, since any of them may be stalled.
        while let Some((_, first)) = self.queued.first() {
            let device = |it: &Wanted| (it.inode.major, it.inode.minor);
            let shared = device(first);
            let together = self.queued.extract_if(.., |(_, it)| device(it) == shared).collect();
            self.open(together, requester);
        }
    }

    fn open(&mut self, queued: Vec<(u64, Wanted)>, requester: Requester) {
        let tickets: Vec<u64> = queued.iter().map(|(ticket, _)| *ticket).collect();
        let started = self.jobs.start(move |report| {
            let root = open::root_of(&requester).map(Arc::new);
            let kept = match &root {
                Some(root) if open::is_own_root(root.as_fd()) => Root::Ours,
                Some(root) => Root::Other(root.clone()),
                None => Root::Gone,
            };
            for (ticket, wanted) in queued {
                let opened = open::mapped_file(&wanted, &requester, root.as_ref().map(AsFd::as_fd));
                report(Outcome { ticket, opened, root: kept.clone() });
            }
        });
        for ticket in tickets.into_iter().filter(|_| !started) {
            self.accept(Outcome { ticket, opened: None, root: Root::Gone });
        }
    }

    /// Takes in the files that have been opened, and says whether there were any.
    pub fn receive(&mut self) -> bool {
        let mut any = false;
        while let Some(outcome) = self.jobs.finished() {
            self.accept(outcome);
            any = true;
        }
        any
    }

    fn accept(&mut self, outcome: Outcome) {
        let Some((file, mapping)) = self.opening.remove(&outcome.ticket) else { return };
        let mut resolution = file.resolution.borrow_mut();
        resolution.opening_since = None;
        let Some(Opened { content, unchanged_since }) = outcome.opened else {
            log::debug!("cannot open {:?} of process {}", file.path, mapping.0);
            resolution.failures.truncate(REMEMBERED_FAILURES);
            return resolution.failures.push_front(mapping);
        };
        let id = match self.by_stamp.get(&content.stamp) {
            Some(&id) => self.touch(id),
            None => self.add(&file, Some(content), outcome.root),
        };
        resolution.opened = Some((id, unchanged_since..=clock::monotonic()));
    }

    fn add(&mut self, file: &MappedFile, content: Option<Content>, root: Root) -> FileId {
        self.last_id += 1;
        assert!(self.last_id < FileId::LIMIT, "a billion files have been opened");
        let id = FileId(self.last_id);
        let mut idle_limit = IDLE;
        if let Some(Content { stamp, .. }) = &content {
            self.by_stamp.insert(*stamp, id);
            if Some(stamp.device) == self.root_device || file.inode.number == 0 {
                idle_limit = IDLE_ON_ROOT;
            }
        }
        self.entries.insert(id, Entry { used: (self.generation, 0), idle_limit });
        let binary = Binary { id, path: file.path.clone(), content, root };
        Arc::make_mut(&mut self.binaries).insert(id, Arc::new(binary));
        id
    }

    /// Notes that this generation's samples may have frames in a file.
    pub fn touch(&mut self, id: FileId) -> FileId {
        if let Some(entry) = self.entries.get_mut(&id) {
            entry.used.0 = self.generation;
        }
        id
    }

    /// Starts the next generation, and gives the files that have been rewritten in place.
    pub fn turn_over(&mut self, now: u64) -> Vec<FileId> {
        for entry in self.entries.values_mut().filter(|it| it.used.0 == self.generation) {
            entry.used.1 = now;
        }
        self.generation = self.generation.wrapping_add(1);
        let rewritten = |id: &FileId| !self.binaries[id].is_intact();
        self.by_stamp.extract_if(|_, id| rewritten(id)).map(|(_, id)| id).collect()
    }

    /// Closes idle files that no generation from `oldest_open` on can use.
    pub fn release_idle(&mut self, oldest_open: u32, now: u64) {
        let crowded = self.is_crowded();
        let is_idle = |_: &FileId, entry: &mut Entry| {
            // A sample that is in flight as a process is uninstalled lands a generation later.
            oldest_open.wrapping_sub(entry.used.0) as i32 > 1
                && (crowded || now - entry.used.1 > entry.idle_limit)
        };
        let released: Vec<FileId> = self.entries.extract_if(is_idle).map(|(id, _)| id).collect();
        if !released.is_empty() {
            self.by_stamp.retain(|_, id| self.entries.contains_key(id));
            let binaries = Arc::make_mut(&mut self.binaries);
            let closed: Vec<_> = released.iter().filter_map(|id| binaries.remove(id)).collect();
            // The last close of a deleted file waits for the disk.
            self.jobs.start(move |_| drop(closed));
        }
    }
}

//! Follows processes through fork, exec and exit, and remembers them until their samples are in.

mod forgetting;
mod loading;

use std::cell::RefCell;
use std::ffi::OsStr;
use std::hash::BuildHasher;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use itertools::Itertools;
use profiler_common::record::Sample;

use super::jobs::{Jobs, Waker};
use super::{AddressSpace, MappedFile, Mapping, Snapshot, open, procfs};
use crate::capture::sideband::{Event, Mmap};
use crate::clock;

/// How many processes are followed before their first sample.
const SLEEPERS: usize = 1024;

pub type ImageRef = Rc<RefCell<Image>>;

/// A process from its fork or exec until its next exec or its exit.
#[derive(Default)]
pub struct Image {
    pub space: Rc<AddressSpace>,
    pub executable: Option<Rc<MappedFile>>,
    pub parent: u32,
    /// As the kernel side knows it. Zero before its first sample.
    pub process_key: u64,
    pub has_ended: bool,
    /// Whether its mappings are being read from `/proc`.
    pub is_loading: bool,
    /// Whether it may have mappings that the side-band did not report.
    pub is_partial: bool,
    /// Whether its files have been searched for a runtime in vain, and no other was mapped since.
    pub has_no_runtime: bool,
    /// Whether it has ended only in that records were lost, and its process may go on.
    is_cut_off: bool,
    born: u64,
    loaded_at: u64,
    /// The image that had its PID before.
    previous: Option<ImageRef>,
}

impl Image {
    /// Zero unless the side-band has told all of its life.
    pub fn born(&self) -> u64 {
        if self.loaded_at == 0 { self.born } else { 0 }
    }

    pub fn age_at(&self, time: u64) -> u64 {
        time.saturating_sub(self.born)
    }
}

/// Other code now lies at these addresses of a sampled process.
pub struct Remap {
    pub process_key: u64,
    pub addresses: std::ops::Range<u64>,
    pub time: u64,
}

pub struct Tracker {
    images: HashMap<u32, ImageRef>,
    files: HashTable<Rc<MappedFile>>,
    hasher: RandomState,
    /// Processes with something to forget, once the samples from before that time are in.
    exits: HashMap<u32, u64>,
    successions: Vec<(u32, u64)>,
    with_past: Vec<u32>,
    jobs: Jobs<(u64, Option<(u32, Snapshot)>)>,
    loading: HashMap<u64, ImageRef>,
    /// Each waits until the side-band records up to its time have been applied.
    early: Vec<(u64, Option<(u32, Snapshot)>)>,
    applied_until: u64,
    /// The end of the latest loss of records.
    complete_since: u64,
    last_ticket: u64,
    /// With more live images than this, it is time to look for sleepers.
    crowd: usize,
    pub remaps: Vec<Remap>,
    /// Set when side-band records were lost, and so every mapping is in doubt.
    pub lost_track: bool,
}

/// The kernel backs shared and huge anonymous memory with files of the first two names. .NET and
/// Erlang write their code through a second mapping.
fn holds_generated_code(path: &[u8]) -> bool {
    matches!(path, b"/dev/zero" | b"/anon_hugepage" | b"/memfd:doublemapper" | b"/memfd:vmem")
}

impl Tracker {
    pub fn new(waker: Waker) -> Self {
        Self {
            images: HashMap::default(),
            files: HashTable::new(),
            hasher: RandomState::default(),
            exits: HashMap::default(),
            successions: Vec::new(),
            with_past: Vec::new(),
            jobs: Jobs::new(waker, 0),
            loading: HashMap::default(),
            early: Vec::new(),
            applied_until: 0,
            complete_since: 0,
            last_ticket: 0,
            crowd: SLEEPERS,
            remaps: Vec::new(),
            lost_track: false,
        }
    }

    pub fn apply(&mut self, time: u64, event: Event) {
        match event {
            // What undid it may be among the records that another CPU has lost.
            Event::Fork { .. } | Event::Exec { .. } | Event::Mmap { .. }
                if time < self.complete_since => {}
            Event::Fork { pid, parent } => {
                let mut child = Image { parent, is_partial: true, ..Image::default() };
                if let Some(parent) = self.images.get(&parent).map(|it| it.borrow()) {
                    (child.space, child.executable) =
                        (parent.space.clone(), parent.executable.clone());
                    child.is_partial = parent.is_partial;
                }
                self.with_past.extend(child.space.has_past().then_some(pid));
                self.succeed(pid, time, child);
            }
            Event::Exec { pid } => {
                let parent = self.images.get(&pid).map_or(0, |it| it.borrow().parent);
                self.succeed(pid, time, Image { parent, ..Image::default() });
            }
            Event::Exit { pid } => _ = self.exits.insert(pid, time),
            Event::Mmap { pid, mmap } => self.map(pid, time, &mmap),
            Event::Gap => {
                log::debug!("side-band records were lost");
                self.complete_since = clock::monotonic();
                self.lose_track(time, |_| true);
            }
        }
    }

    /// Has these processes start over, with what `/proc` says at their next sample.
    fn lose_track(&mut self, time: u64, is_chosen: impl Fn(&Image) -> bool) {
        let chosen = self.images.iter().filter(|it| is_chosen(&it.1.borrow()));
        for (pid, old) in chosen.map(|(&pid, image)| (pid, image.clone())).collect::<Vec<_>>() {
            let mut state = old.borrow_mut();
            state.is_cut_off = !state.has_ended;
            let Image { process_key, space, executable, .. } = &*state;
            let doubtful = space
                .mappings()
                .filter(|it| *process_key != 0 && it.may_be_swapped(executable.as_deref()));
            let addresses = doubtful
                .map(|it| it.start..it.end)
                .coalesce(|a, b| if a.end == b.start { Ok(a.start..b.end) } else { Err((a, b)) });
            self.remaps.extend(addresses.map(|addresses| Remap {
                process_key: *process_key,
                addresses,
                time,
            }));
            drop(state);
            self.succeed(pid, time, Image { is_partial: true, ..Image::default() });
            self.exits.insert(pid, time);
            self.lost_track = true;
        }
    }

    fn succeed(&mut self, pid: u32, time: u64, image: Image) -> ImageRef {
        let image = Rc::new(RefCell::new(Image { born: time, ..image }));
        if let Some(previous) = self.images.insert(pid, image.clone()) {
            previous.borrow_mut().has_ended = true;
            image.borrow_mut().previous = Some(previous);
            self.successions.push((pid, time));
        }
        image
    }

    fn latest(&mut self, pid: u32) -> &ImageRef {
        let unknown = || Rc::new(RefCell::new(Image { is_partial: true, ..Image::default() }));
        self.images.entry(pid).or_insert_with(unknown)
    }

    fn map(&mut self, pid: u32, time: u64, mmap: &Mmap) {
        let Some(mapping) = self.mapping(mmap, time) else { return };
        let image = self.latest(pid).clone();
        let image = &mut *image.borrow_mut();
        if image.executable.is_none() && !image.is_partial {
            image.executable.clone_from(&mapping.file);
        }
        // A program that copies its own text onto huge pages still runs the same code.
        let covered = image.space.find(mapping.start, time).and_then(|it| it.file.as_ref());
        if mapping.file.is_none()
            && covered.zip(image.executable.as_ref()).is_some_and(|(a, b)| Rc::ptr_eq(a, b))
        {
            return;
        }
        image.has_no_runtime &= mapping.file.is_none();
        let (addresses, had_past) = (mapping.start..mapping.end, image.space.has_past());
        if Rc::make_mut(&mut image.space).insert(mapping) && image.process_key != 0 {
            self.remaps.push(Remap { process_key: image.process_key, addresses, time });
        }
        if !had_past && image.space.has_past() {
            self.with_past.push(pid);
        }
    }

    fn mapping(&mut self, mmap: &Mmap, time: u64) -> Option<Mapping> {
        let end = mmap.start.checked_add(mmap.len).filter(|end| end >> 57 == 0 && mmap.len != 0)?;
        let path = procfs::undecorated(mmap.path);
        let is_vdso = path == open::VDSO.as_bytes();
        let is_file = mmap.inode.number != 0 && !holds_generated_code(path);
        let offset = if is_vdso { 0 } else { mmap.offset };
        let fits = offset.saturating_add(mmap.len) <= u32::MAX.into();
        let file = ((is_file || is_vdso) && fits).then(|| self.intern(mmap, path));
        Some(Mapping { start: mmap.start, end, time, offset: offset as u32, file })
    }

    fn intern(&mut self, mmap: &Mmap, path: &[u8]) -> Rc<MappedFile> {
        let (inode, hasher) = (mmap.inode, &self.hasher);
        let same =
            |it: &Rc<MappedFile>| it.inode == inode && it.path.as_os_str().as_bytes() == path;
        let entry = self.files.entry(hasher.hash_one(inode), same, |it| hasher.hash_one(it.inode));
        let new = || {
            let path = Path::new(OsStr::from_bytes(path)).into();
            Rc::new(MappedFile { inode, path, resolution: RefCell::default() })
        };
        entry.or_insert_with(new).get().clone()
    }

    /// The image that a sample was taken in.
    pub fn image_of(&mut self, sample: &Sample) -> ImageRef {
        let mut image = self.latest(sample.pid).clone();
        while image.borrow().born > sample.time {
            let previous = image.borrow().previous.clone();
            let ended = Image { is_partial: true, has_ended: true, ..Image::default() };
            image = previous.unwrap_or_else(|| Rc::new(RefCell::new(ended)));
        }
        image
    }

    /// As [`Self::image_of`], for a sample with a user stack, which must not get another
    /// program's mappings even if the record of an exec was missed.
    pub fn bind(&mut self, sample: &Sample) -> ImageRef {
        let mut image = self.image_of(sample);
        if ![0, sample.process_key].contains(&image.borrow().process_key) {
            let unknown = Image { is_partial: true, ..Image::default() };
            image = if image.borrow().has_ended {
                Rc::new(RefCell::new(unknown))
            } else {
                self.succeed(sample.pid, sample.time, unknown)
            };
        }
        image.borrow_mut().process_key = sample.process_key;
        image
    }
}

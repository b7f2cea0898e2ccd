//! One opened version of a file of code.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;

use profiler_common::frame::FileId;
use rustix::fs::{AtFlags, Statx, StatxFlags, makedev, statx};
use serde::{Deserialize, Serialize};

/// The binaries that are open, shared with the stage that names frames.
pub type Binaries = Arc<foldhash::HashMap<FileId, Arc<Binary>>>;

pub struct Binary {
    pub id: FileId,
    /// As its process saw it.
    pub path: Box<Path>,
    /// Absent if the file could not be opened.
    pub content: Option<Content>,
    pub root: Root,
}

/// The root directory of a process, in which the paths that it gives are looked up.
#[derive(Clone)]
pub enum Root {
    Ours,
    Other(Arc<OwnedFd>),
    /// No process has its mounts any more, so its paths lead nowhere.
    Gone,
}

pub struct Content {
    /// The file, or a copy of it.
    pub readable: OwnedFd,
    /// The file itself where that is a copy, held so that closing it cannot block.
    pub(super) original: Option<OwnedFd>,
    pub(super) stamp: Stamp,
}

impl Content {
    fn is_intact(&self) -> bool {
        Stamp::of(self.original.as_ref().unwrap_or(&self.readable).as_fd()) == Some(self.stamp)
    }

    /// The stamp that `readable` has for as long as it holds this version.
    pub fn readable_stamp(&self) -> Option<Stamp> {
        if self.original.is_some() { Stamp::of(self.readable.as_fd()) } else { Some(self.stamp) }
    }
}

/// Tells a version of a file's content from every other, while the file is held open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    pub device: u64,
    pub inode: u64,
    size: u64,
    modified: (i64, u32),
}

impl Stamp {
    /// Answers from the kernel's cache, so a stalled file system does not block it.
    pub fn of(file: BorrowedFd) -> Option<Self> {
        cached_status(file).map(|status| Self::from(&status))
    }
}

impl From<&Statx> for Stamp {
    fn from(status: &Statx) -> Self {
        Self {
            device: makedev(status.stx_dev_major, status.stx_dev_minor),
            inode: status.stx_ino,
            size: status.stx_size,
            modified: (status.stx_mtime.tv_sec, status.stx_mtime.tv_nsec),
        }
    }
}

pub(super) fn cached_status(file: BorrowedFd) -> Option<Statx> {
    statx(file, c"", AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC, StatxFlags::BASIC_STATS).ok()
}

impl Binary {
    /// One that a user has named. It may block.
    pub fn open(id: FileId, path: &Path) -> Option<Self> {
        let (content, _) = super::open::open_located(super::open::locate(path)?)?;
        Some(Self { id, path: path.into(), content: Some(content), root: Root::Ours })
    }

    /// Whether it was opened and has not been written to since.
    pub fn is_intact(&self) -> bool {
        self.content.as_ref().is_some_and(Content::is_intact)
    }
}

//! Finding and opening a target's files. Every function here may block.
//!
//! Paths come from untrusted processes. They are resolved inside the process's root, and a file
//! is opened for reading only once it is known to be a regular one.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{
    self, AtFlags, FileType, MemfdFlags, Mode, OFlags, ResolveFlags, Statx, StatxFlags,
};

use super::binary::{Content, Root, Stamp, cached_status};
use super::files::Requester;
use super::{procfs, snapshot};
use crate::capture::sideband::Inode;
use crate::clock;

pub const VDSO: &str = "[vdso]";
/// File systems on which `stat` gives another device than a mapping does.
const OVERLAYFS: u32 = 0x794c_7630;
const BTRFS: u32 = 0x9123_683e;
const FUSE: u32 = 0x6573_5546;
const MAX_COPY_BYTES: u64 = 1 << 30;
/// On disk as a rule, unlike `/tmp`.
const SCRATCH_FOLDER: &str = "/var/tmp";
/// Or a tenth of its file system, if that is less.
const LEFT_FREE: u64 = 1 << 30;

/// The file behind one mapping.
pub(super) struct Wanted {
    pub inode: Inode,
    pub path: PathBuf,
    pub addresses: (u64, u64),
    pub mapped_at: u64,
}

pub(super) struct Opened {
    pub content: Content,
    /// Its content is what any mapping made since this time would show.
    pub unchanged_since: u64,
}

pub(super) fn locate(path: impl rustix::path::Arg) -> Option<OwnedFd> {
    fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()
}

fn locate_in(root: BorrowedFd, path: &Path, flags: OFlags) -> Option<OwnedFd> {
    let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
    fs::openat2(root, path, flags | OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), resolve).ok()
}

/// An unlinked file for bytes that should be page cache and not heap, if the disk has room to spare.
pub fn scratch_file(bytes: u64) -> Option<File> {
    let disk = fs::statvfs(SCRATCH_FOLDER).ok()?;
    let left = (disk.f_bavail * disk.f_frsize).checked_sub(bytes)?;
    (left >= LEFT_FREE.min(disk.f_blocks / 10 * disk.f_frsize)).then_some(())?;
    tempfile::tempfile_in(SCRATCH_FOLDER).ok()
}

fn file_system(located: &OwnedFd) -> u32 {
    fs::fstatfs(located).map_or(0, |it| it.f_type as u32)
}

fn reopen(located: &OwnedFd) -> Option<(OwnedFd, Statx)> {
    let status = cached_status(located.as_fd())?;
    if FileType::from_raw_mode(status.stx_mode.into()) != FileType::RegularFile {
        return None;
    }
    // Not blocking, or another process's lease could hold the call for 45 s.
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    let file =
        fs::open(format!("/proc/self/fd/{}", located.as_raw_fd()), flags, Mode::empty()).ok()?;
    Some((file, status))
}

pub(super) fn open_located(located: OwnedFd) -> Option<(Content, Statx)> {
    let (file, status) = reopen(&located)?;
    let mut content = Content { readable: file, original: None, stamp: Stamp::from(&status) };
    // Its server can stall every read and close, in workers too, so only this thread touches it.
    if file_system(&located) == FUSE {
        let mut copy =
            scratch_file(status.stx_size).filter(|_| status.stx_size <= MAX_COPY_BYTES)?;
        io::copy(&mut File::from(content.readable).take(status.stx_size), &mut copy).ok()?;
        (content.readable, content.original) = (copy.into(), Some(located));
    }
    Some((content, status))
}

/// Opens a regular file, as a process with this root directory would.
pub fn regular_file(root: &Root, path: &Path) -> Option<OwnedFd> {
    let located = match root {
        Root::Ours => locate_in(locate("/")?.as_fd(), path, OFlags::empty()),
        Root::Other(root) => locate_in(root.as_fd(), path, OFlags::empty()),
        Root::Gone => None,
    };
    open_located(located?).map(|(content, _)| content.readable)
}

/// Opens a regular file that is still being written, for a thread that may block on it. A link
/// could lead to one that its maker may not read, so none is followed.
pub fn growing_file(root: BorrowedFd, path: &Path) -> Option<OwnedFd> {
    reopen(&locate_in(root, path, OFlags::NOFOLLOW)?).map(|(file, _)| file)
}

/// The root directory of the process or, if it has gone, of one that shares its mounts.
pub fn root_of(requester: &Requester) -> Option<OwnedFd> {
    let shares_mounts = |pid: &u32| {
        let namespace = std::fs::metadata(format!("/proc/{pid}/ns/mnt"));
        namespace.is_ok_and(|it| it.ino() == u64::from(requester.mount_namespace))
    };
    let likely = [requester.tid, requester.pid, requester.parent, std::process::id()];
    let everyone = std::iter::once_with(procfs::all_pids).flatten();
    let mut members = likely.into_iter().chain(everyone).filter(shares_mounts);
    members.find_map(|pid| locate(format!("/proc/{pid}/root")))
}

/// The same directory in another mount namespace is another root.
pub(super) fn is_own_root(root: BorrowedFd) -> bool {
    let identity = |directory: BorrowedFd| {
        let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
        let status = fs::statx(directory, c"", flags, StatxFlags::INO | StatxFlags::MNT_ID);
        status.map(|it| (it.stx_mnt_id, it.stx_ino))
    };
    locate("/").is_some_and(|own| identity(own.as_fd()) == identity(root))
}

pub(super) fn mapped_file(
    wanted: &Wanted,
    requester: &Requester,
    root: Option<BorrowedFd>,
) -> Option<Opened> {
    if wanted.path == Path::new(VDSO) {
        return vdso(wanted);
    }
    let (start, end) = wanted.addresses;
    let through_process = [requester.tid, requester.pid].into_iter().flat_map(|task| {
        [format!("/proc/{task}/map_files/{start:x}-{end:x}"), format!("/proc/{task}/exe")]
    });
    if let Some(opened) = through_process.filter_map(locate).find_map(|it| verified(wanted, it)) {
        return Some(Opened {
            unchanged_since: opened.unchanged_since.min(wanted.mapped_at),
            ..opened
        });
    }
    // A container that has gone may have run one of the host's files. Only the very same will do.
    let on_host = || {
        let located = locate_in(locate("/")?.as_fd(), &wanted.path, OFlags::empty())?;
        is_on_device(wanted, &cached_status(located.as_fd())?).then_some(located)
    };
    let in_root = root.and_then(|it| locate_in(it, &wanted.path, OFlags::empty()));
    let by_path = in_root.into_iter().chain(std::iter::once_with(on_host).flatten());
    // Inode numbers are reused, so a file that is newer than the mapping is another file. One
    // from `/proc` has no time, but its process has just been seen holding the inode.
    by_path
        .filter_map(|located| verified(wanted, located))
        .find(|opened| wanted.mapped_at == 0 || opened.unchanged_since <= wanted.mapped_at)
        .map(|it| Opened { unchanged_since: it.unchanged_since.min(wanted.mapped_at), ..it })
}

fn is_on_device(wanted: &Wanted, status: &Statx) -> bool {
    (status.stx_dev_major, status.stx_dev_minor) == (wanted.inode.major, wanted.inode.minor)
}

fn verified(wanted: &Wanted, located: OwnedFd) -> Option<Opened> {
    let status = cached_status(located.as_fd())?;
    let is_layered = || matches!(file_system(&located), OVERLAYFS | BTRFS);
    if status.stx_ino != wanted.inode.number || !(is_on_device(wanted, &status) || is_layered()) {
        return None;
    }
    let (content, status) = open_located(located)?;
    let changed = (status.stx_ctime.tv_sec as u64).saturating_mul(clock::SECOND);
    let changed = changed.min(u64::MAX / 2) + u64::from(status.stx_ctime.tv_nsec);
    Some(Opened { content, unchanged_since: clock::to_monotonic(changed) })
}

fn vdso(wanted: &Wanted) -> Option<Opened> {
    // A 32-bit process has another one.
    u32::try_from(wanted.addresses.0).err()?;
    let mut file = File::from(fs::memfd_create("vdso", MemfdFlags::CLOEXEC).ok()?);
    file.write_all(snapshot::vdso()?).ok()?;
    let content =
        Content { stamp: Stamp::of(file.as_fd())?, readable: file.into(), original: None };
    Some(Opened { content, unchanged_since: 0 })
}

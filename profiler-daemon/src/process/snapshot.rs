//! One address space as `/proc` tells it, for a process that the side-band records do not cover.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;

use super::address_space::MAX_MAPPINGS;
use super::procfs;
use crate::capture::sideband::{Inode, Mmap};
use crate::clock;

const MAX_PATH_BYTES: usize = 1 << 20;

struct Line {
    /// Without its path.
    mmap: Mmap<'static>,
    path: Range<usize>,
    is_code: bool,
}

#[derive(Default)]
pub struct Snapshot {
    lines: Vec<Line>,
    paths: Vec<u8>,
    pub executable: Vec<u8>,
    /// When it was complete.
    pub time: u64,
}

impl Snapshot {
    /// Reads a task's mappings, if its stack began at `process_stack`. That is random for each
    /// exec and kept by fork, so it tells whether this is the address space that was sampled.
    pub fn read(task: u32, process_stack: u64) -> Option<Self> {
        let executable = fs::read_link(format!("/proc/{task}/exe")).ok()?;
        let snapshot = Self::of(&task.to_string(), executable.into_os_string().into_vec())?;
        (procfs::stat_field(task, 28)? == process_stack).then_some(snapshot)
    }

    fn of(task: &str, executable: Vec<u8>) -> Option<Self> {
        let mut maps = BufReader::new(File::open(format!("/proc/{task}/maps")).ok()?);
        let (mut snapshot, mut line) = (Self { executable, ..Self::default() }, Vec::new());
        while maps.read_until(b'\n', &mut line).ok()? != 0 {
            if let Some((mmap, is_code)) = line.strip_suffix(b"\n").and_then(parse_line) {
                snapshot.add(mmap, is_code);
            }
            line.clear();
        }
        Some(Self { time: clock::monotonic(), ..snapshot })
    }

    /// A process may have any number of mappings, so runs of alike ones are cut down.
    fn add(&mut self, mmap: Mmap, is_code: bool) {
        let (count, is_needed) = (self.lines.len(), is_code || mmap.path == self.executable);
        let mut path = self.paths.len()..self.paths.len() + mmap.path.len();
        if let Some(last) = self.lines.last_mut() {
            let last_path = &self.paths[last.path.clone()];
            let is_alike = (last.mmap.inode, last_path) == (mmap.inode, mmap.path);
            let follows = last.mmap.start + last.mmap.len == mmap.start;
            if is_alike && follows && is_code && last.is_code && mmap.inode.number == 0 {
                return last.mmap.len += mmap.len;
            }
            // One of the others is kept, to tell which of the needed ones are neighbours.
            if !is_needed && !last.is_code && last_path != self.executable
                || count >= MAX_MAPPINGS / if is_alike { 2 } else { 1 }
            {
                return;
            }
            path = if is_alike { last.path.clone() } else { path };
        }
        if !is_needed {
            path = 0..0;
        } else if path.end > MAX_PATH_BYTES {
            return;
        } else if path.end > self.paths.len() {
            self.paths.extend(mmap.path);
        }
        let Mmap { start, len, offset, inode, .. } = mmap;
        self.lines.push(Line {
            mmap: Mmap { start, len, offset, inode, path: &[] },
            path,
            is_code,
        });
    }

    /// Lowest first, with whether it is executable. Of those that are neither that nor of the
    /// executable's file, only the first of each run is there, and has no path.
    pub fn mappings(&self) -> impl Iterator<Item = (Mmap<'_>, bool)> {
        self.lines
            .iter()
            .map(|it| (Mmap { path: &self.paths[it.path.clone()], ..it.mmap }, it.is_code))
    }
}

/// The daemon's own vDSO, which is that of every 64-bit process.
pub fn vdso() -> Option<&'static [u8]> {
    let own = Snapshot::of("self", b"/".into())?;
    let (vdso, _) = own.mappings().find(|(mmap, _)| mmap.path == b"[vdso]")?;
    // SAFETY: the kernel keeps these bytes mapped, readable and unchanged.
    Some(unsafe { std::slice::from_raw_parts(vdso.start as *const u8, vdso.len as usize) })
}

fn parse_line(line: &[u8]) -> Option<(Mmap<'_>, bool)> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut next = || str::from_utf8(fields.next()?).ok();
    let hex = |text: &str| u64::from_str_radix(text, 16).ok();
    let ((start, end), permissions) = (next()?.split_once('-')?, next()?);
    let (offset, (major, minor)) = (hex(next()?)?, next()?.split_once(':')?);
    let (major, minor, number) = (hex(major)? as u32, hex(minor)? as u32, next()?.parse().ok()?);
    let (start, path) = (hex(start)?, fields.next().unwrap_or_default().trim_ascii_start());
    let inode = Inode { major, minor, number, generation: 0 };
    let mmap = Mmap { start, len: hex(end)?.checked_sub(start)?, offset, inode, path };
    Some((mmap, permissions.contains('x')))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn a_line_of_maps_round_trips(
            start in 0..1u64 << 47, len in 1..1u64 << 30, offset: u64, major in 0..4096u32,
            minor: u32, number: u64, path in "(/[^\n]{0,30})?", executable: bool,
        ) {
            let (end, mode) = (start + len, if executable { "r-xp" } else { "rw-s" });
            let line = format!("{start:x}-{end:x} {mode} {offset:08x} {major:02x}:{minor:02x} {number}    {path}");
            let inode = Inode { major, minor, number, generation: 0 };
            let expected = Mmap { start, len, offset, inode, path: path.as_bytes() };
            prop_assert_eq!(parse_line(line.as_bytes()), Some((expected, executable)));
        }
    }
}

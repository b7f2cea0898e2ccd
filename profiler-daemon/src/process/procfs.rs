//! What `/proc` says of processes that the side-band records do not cover.

use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use crate::capture::sideband::{Inode, Mmap};

const DELETED: &[u8] = b" (deleted)";

/// The state of one address space.
pub struct Snapshot {
    maps: Vec<u8>,
    pub executable: Vec<u8>,
}

impl Snapshot {
    /// Reads a task's mappings, if its stack began at `process_stack`. That is random for each
    /// exec and kept by fork, so it tells whether this is the address space that was sampled.
    pub fn read(task: u32, process_stack: u64) -> Option<Self> {
        let executable = fs::read_link(format!("/proc/{task}/exe")).ok()?;
        let maps = fs::read(format!("/proc/{task}/maps")).ok()?;
        (stat_field(task, 28)? == process_stack)
            .then(|| Self { maps, executable: executable.into_os_string().into_vec() })
    }

    /// Every mapping, with whether it is executable.
    pub fn mappings(&self) -> impl Iterator<Item = (Mmap<'_>, bool)> {
        self.maps.split(|&byte| byte == b'\n').filter_map(parse_line)
    }
}

/// The daemon's own vDSO, which is that of every 64-bit process.
pub fn vdso() -> Option<&'static [u8]> {
    let own = Snapshot { maps: fs::read("/proc/self/maps").ok()?, executable: Vec::new() };
    let (vdso, _) = own.mappings().find(|(mmap, _)| mmap.path == b"[vdso]")?;
    // SAFETY: the kernel keeps these bytes mapped, readable and unchanged.
    Some(unsafe { std::slice::from_raw_parts(vdso.start as *const u8, vdso.len as usize) })
}

/// A path as the kernel shows it, less the mark of a deleted file.
pub fn undecorated(path: &[u8]) -> &[u8] {
    path.strip_suffix(DELETED).unwrap_or(path)
}

pub fn all_pids() -> impl Iterator<Item = u32> {
    numbers_in("/proc".to_owned())
}

pub fn threads(pid: u32) -> impl Iterator<Item = u32> {
    numbers_in(format!("/proc/{pid}/task"))
}

fn numbers_in(folder: String) -> impl Iterator<Item = u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub fn parent(pid: u32) -> Option<u32> {
    stat_field(pid, 4).map(|parent| parent as u32)
}

/// Resident memory that no file backs.
pub fn anonymous_bytes(pid: u32) -> Option<u64> {
    status_field(pid, "RssAnon").map(|kibibytes| kibibytes << 10)
}

/// The process that a thread belongs to.
pub fn process_of(task: u32) -> Option<u32> {
    status_field(task, "Tgid").map(|pid| pid as u32)
}

/// The PID by which a process knows itself.
pub fn innermost_pid(pid: u32) -> Option<u32> {
    status_field(pid, "NSpid").map(|pid| pid as u32)
}

pub fn age(pid: u32) -> Option<Duration> {
    let started =
        Duration::from_secs(stat_field(pid, 22)?) / rustix::param::clock_ticks_per_second() as u32;
    Duration::try_from(clock_gettime(ClockId::Boottime)).ok()?.checked_sub(started)
}

/// The last number on a line.
fn status_field(task: u32, name: &str) -> Option<u64> {
    let status = fs::read(format!("/proc/{task}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    value.split_whitespace().rev().find_map(|word| word.parse().ok())
}

/// A number from `/proc/PID/stat`, counted as in proc(5).
pub fn stat_field(task: u32, number: usize) -> Option<u64> {
    let stat = fs::read(format!("/proc/{task}/stat")).ok()?;
    // The name is the second field, and may hold any byte.
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    str::from_utf8(after_name).ok()?.split_whitespace().nth(number - 3)?.parse().ok()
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

//! What `/proc` says of processes.

use std::fs;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

const DELETED: &[u8] = b" (deleted)";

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
    let pages = fs::read_to_string(format!("/proc/{pid}/statm")).ok()?;
    let mut pages = pages.split(' ').skip(1).map(|it| it.parse::<u64>().ok());
    let (resident, shared) = (pages.next()??, pages.next()??);
    Some(resident.saturating_sub(shared) * rustix::param::page_size() as u64)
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

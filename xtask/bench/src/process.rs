//! Starting, stopping and accounting for child processes.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{fs, mem};

use anyhow::{Context, Result, ensure};

/// A program's path, made to survive a change of directory. A bare name is left to `PATH`.
pub fn anchored(program: &Path) -> Result<PathBuf> {
    if program.components().count() == 1 {
        return Ok(program.to_owned());
    }
    program.canonicalize().with_context(|| format!("cannot find {}", program.display()))
}

/// Runs a command to its end, and returns what it printed.
pub fn run(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed ({}): {errors}", output.status);
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// A child whose CPU time is wanted, which `std::process::Child` does not give.
#[derive(Clone, Copy)]
pub struct Process(libc::pid_t);

pub struct Exit {
    pub status: ExitStatus,
    /// Its own, and that of the descendants it waited for.
    pub cpu_s: f64,
}

/// What a process and its descendants have used so far, and hold now.
#[derive(Default)]
pub struct Usage {
    pub cpu_s: f64,
    /// Anonymous and shared memory. Pages of files are left out: the kernel can drop them.
    pub private_bytes: u64,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let child = command.stdin(Stdio::null()).spawn();
        Ok(Self(child.with_context(|| format!("cannot run {command:?}"))?.id() as libc::pid_t))
    }

    pub fn pid(self) -> libc::pid_t {
        self.0
    }

    pub fn stop(self) -> Result<()> {
        self.interrupt();
        let deadline = Instant::now() + Duration::from_secs(30);
        while self.try_reap()?.is_none() {
            ensure!(Instant::now() < deadline, "process {} did not stop", self.0);
            std::thread::sleep(Duration::from_millis(2));
        }
        Ok(())
    }

    pub fn interrupt(self) {
        // SAFETY: takes no pointers. The child has not been reaped, so the PID is still its own.
        unsafe { libc::kill(self.0, libc::SIGINT) };
    }

    pub fn try_reap(self) -> Result<Option<Exit>> {
        let mut status = 0;
        // SAFETY: `rusage` is plain integers.
        let mut usage: libc::rusage = unsafe { mem::zeroed() };
        // SAFETY: both pointers are to live locals.
        let reaped = unsafe { libc::wait4(self.0, &mut status, libc::WNOHANG, &mut usage) };
        ensure!(reaped >= 0, "wait4: {}", io::Error::last_os_error());
        let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
        let cpu_s = seconds(usage.ru_utime) + seconds(usage.ru_stime);
        Ok((reaped > 0).then(|| Exit { status: ExitStatus::from_raw(status), cpu_s }))
    }

    pub fn usage(self) -> Usage {
        // A process may exit between any two reads; its parent then accounts for it.
        let mut total = self.own_usage().unwrap_or_default();
        for child in self.children().into_iter().map(Self::usage) {
            total.cpu_s += child.cpu_s;
            total.private_bytes += child.private_bytes;
        }
        total
    }

    fn own_usage(self) -> Option<Usage> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0)).ok()?;
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.0)).ok()?;
        let kib = |name| proc_field(&status, name).unwrap_or(0);
        // SAFETY: takes no pointers.
        let ticks_per_s = unsafe { libc::sysconf(libc::_SC_CLK_TCK) };
        Some(Usage {
            cpu_s: self.cpu_clock_s()? + reaped_ticks(&stat)? as f64 / ticks_per_s as f64,
            private_bytes: (kib("RssAnon") + kib("RssShmem")) << 10,
        })
    }

    /// Exact, where the ticks in /proc are far too coarse for a quiet profiler.
    fn cpu_clock_s(self) -> Option<f64> {
        let mut clock = 0;
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: both pointers are to live locals.
        let read = unsafe {
            libc::clock_getcpuclockid(self.0, &mut clock) == 0
                && libc::clock_gettime(clock, &mut time) == 0
        };
        read.then(|| time.tv_sec as f64 + time.tv_nsec as f64 / 1e9)
    }

    fn children(self) -> Vec<Self> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.0)).into_iter().flatten();
        let lists: String = threads
            .filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("children")).ok())
            .collect();
        lists.split_whitespace().filter_map(|pid| pid.parse().ok()).map(Self).collect()
    }
}

/// The number on a `name: 123` line of a file in /proc.
pub fn proc_field(text: &str, name: &str) -> Option<u64> {
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    value.split_whitespace().next()?.parse().ok()
}

/// `cutime` plus `cstime`. The name before them may hold spaces and parentheses.
fn reaped_ticks(stat: &str) -> Option<u64> {
    let fields = stat.rsplit_once(')')?.1.split_whitespace();
    fields.skip(13).take(2).map(|ticks| ticks.parse::<u64>().ok()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_found_by_its_whole_name() {
        let text = "RssAnonymous:\t1 kB\nRssAnon:\t  24 kB\n";
        assert_eq!(proc_field(text, "RssAnon"), Some(24));
        assert_eq!(proc_field(text, "Rss"), None);
    }

    #[test]
    fn reaped_time_is_read_past_an_odd_name() {
        assert_eq!(reaped_ticks("7 (a) b) S 1 7 7 0 -1 0 5 6 0 0 100 200 30 4 20 0"), Some(34));
    }
}

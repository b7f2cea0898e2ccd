//! Tight loops of the system calls that a profiler's hooks could slow.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{mem, ptr, thread};

use anyhow::{Context, Result, anyhow, ensure};

const TRUE: &str = "/bin/true";
const PAGE: usize = 4096;

/// Runs for a time, and returns the seconds that one turn took.
type Loop = fn(Duration) -> Result<f64>;

pub const LOOPS: [(&str, Loop); 4] = [
    ("fork and exec", fork_and_exec),
    ("mmap of data", map_data),
    // Only an executable mapping makes the kernel write a side-band record.
    ("mmap of code", map_code),
    ("pipe ping-pong", ping_pong),
];

pub fn time_all(each: Duration) -> Result<Vec<f64>> {
    on_one_cpu(move || LOOPS.iter().map(|(_, run)| run(each)).collect())
}

pub fn time_ping_pong(time: Duration) -> Result<f64> {
    on_one_cpu(move || ping_pong(time))
}

/// A thread of its own keeps the pinning from later children.
fn on_one_cpu<T: Send + 'static>(run: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let pinned = thread::spawn(move || pin_to_last_cpu().and_then(|()| run()));
    pinned.join().map_err(|_| anyhow!("a loop panicked"))?
}

fn pin_to_last_cpu() -> Result<()> {
    // SAFETY: a CPU set is plain integers, each call gets its size, and every index is inside it.
    let failed = unsafe {
        let mut set: libc::cpu_set_t = mem::zeroed();
        libc::sched_getaffinity(0, size_of_val(&set), &mut set);
        let last = (0..libc::CPU_SETSIZE as usize).rfind(|&cpu| libc::CPU_ISSET(cpu, &set));
        libc::CPU_ZERO(&mut set);
        libc::CPU_SET(last.context("cannot list the CPUs")?, &mut set);
        libc::sched_setaffinity(0, size_of_val(&set), &set)
    };
    ensure!(failed == 0, "cannot pin to a CPU: {}", io::Error::last_os_error());
    Ok(())
}

fn repeat(time: Duration, mut turn: impl FnMut() -> Result<()>) -> Result<f64> {
    turn()?;
    let (start, mut turns) = (Instant::now(), 0);
    while start.elapsed() < time {
        turn()?;
        turns += 1;
    }
    Ok(start.elapsed().as_secs_f64() / f64::from(turns))
}

fn fork_and_exec(time: Duration) -> Result<f64> {
    let mut command = Command::new(TRUE);
    // SAFETY: the hook does nothing. Having one makes the library fork rather than vfork.
    unsafe { command.pre_exec(|| Ok(())) };
    repeat(time, || Ok(command.status().map(drop)?))
}

fn map_and_unmap(protection: i32, flags: i32, fd: i32) -> Result<()> {
    // SAFETY: the kernel picks a free address, and the mapping is readable until it is removed.
    unsafe {
        let page = libc::mmap(ptr::null_mut(), PAGE, protection, libc::MAP_PRIVATE | flags, fd, 0);
        ensure!(page != libc::MAP_FAILED, "mmap: {}", io::Error::last_os_error());
        page.cast::<u8>().read_volatile();
        libc::munmap(page, PAGE);
    }
    Ok(())
}

fn map_data(time: Duration) -> Result<f64> {
    repeat(time, || map_and_unmap(libc::PROT_READ | libc::PROT_WRITE, libc::MAP_ANONYMOUS, -1))
}

fn map_code(time: Duration) -> Result<f64> {
    let file = File::open(TRUE)?;
    repeat(time, || map_and_unmap(libc::PROT_READ | libc::PROT_EXEC, 0, file.as_raw_fd()))
}

fn ping_pong(time: Duration) -> Result<f64> {
    let mut echo = Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (mut ping, mut pong) = echo.stdin.take().zip(echo.stdout.take()).context("no pipes")?;
    let seconds = repeat(time, move || {
        ping.write_all(&[0])?;
        Ok(pong.read_exact(&mut [0])?)
    });
    echo.wait()?;
    seconds
}

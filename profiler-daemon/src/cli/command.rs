//! The command that `record` runs.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};

use rustix::process::{self, Pid, Resource, Rlimit, Signal};
use tokio::process::{Child, Command};

use super::invoker::Invoker;
use super::signals::Signals;
use crate::pipeline::Pipeline;

/// The limits that the profiler raises for itself, as the command should find them.
pub struct Limits([(Resource, Rlimit); 2]);

impl Limits {
    pub fn current() -> Self {
        Self([Resource::Nofile, Resource::Memlock].map(|it| (it, process::getrlimit(it))))
    }
}

/// Starts it selected from before its exec, and under `sudo` as the invoking user.
pub fn start(words: &[OsString], pipelines: &[&Pipeline], limits: Limits) -> io::Result<Child> {
    let invoker = Invoker::find();
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).envs(invoker.iter().flat_map(|it| it.environment.clone()));
    let selected: Vec<_> = pipelines.iter().map(|it| it.selected_pids.clone()).collect();
    let keepers: Vec<_> = pipelines.iter().filter_map(|it| it.probes_of_targets()).collect();
    let mut handshake = None;
    if !keepers.is_empty() {
        let (mut ours, theirs) = UnixStream::pair()?;
        handshake = Some(theirs);
        std::thread::spawn(move || {
            ours.read_exact(&mut [0])?;
            keepers.iter().for_each(|it| it.attach_now());
            ours.write_all(&[0])
        });
    }
    let prepare = move || {
        limits.0.iter().try_for_each(|&(resource, limit)| process::setrlimit(resource, limit))?;
        invoker.as_ref().map_or(Ok(()), Invoker::assume)?;
        selected.iter().for_each(|it| it.add(std::process::id()));
        handshake
            .iter_mut()
            .try_for_each(|it| it.write_all(&[0]).and_then(|()| it.read_exact(&mut [0])))
    };
    // SAFETY: `prepare` makes only system calls and atomic writes.
    unsafe { command.pre_exec(prepare) }.spawn()
}

/// What a shell exits with when it cannot start a command.
pub fn failure_code(error: &io::Error) -> ExitCode {
    ExitCode::from(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
}

/// Passes a signal on, unless the terminal has sent it to the command too.
pub fn forward(child: &Child, signal: Signal) {
    let terminal = std::fs::File::open("/dev/tty").ok();
    let foreground = terminal.and_then(|it| rustix::termios::tcgetpgrp(it).ok());
    let from_terminal = signal == Signal::INT && foreground == Some(process::getpgrp());
    if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id as i32)).filter(|_| !from_terminal)
    {
        // It may have just exited.
        let _ = process::kill_process(pid, signal);
    }
}

/// Waits for it to exit. Another signal kills it.
pub async fn wait(child: &mut Child, signals: &mut Signals) -> io::Result<ExitStatus> {
    tokio::select! {
        status = child.wait() => status,
        _ = signals.next() => {
            child.start_kill()?;
            child.wait().await
        }
    }
}

pub fn exit_code(status: ExitStatus) -> ExitCode {
    ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
}

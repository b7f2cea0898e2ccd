//! `inflight record`.

use std::ffi::OsString;
use std::future::pending;
use std::io::{IsTerminal, Write, stderr};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open};
use tokio::io::unix::AsyncFd;
use tokio::process::Child;

use super::backend::Backend;
use super::command::{self, Limits};
use super::output::{Output, Outputs};
use super::sampling::{self, Sampling};
use super::signals::Signals;
use super::status::degraded_text;
use super::top;
use crate::pipeline::{Handle, Selection};
use crate::query;
use crate::runtimes::Report;

const DEFAULT_OUTPUT: &str = "inflight.svg";
const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);
const CLEAR_LINE: &str = "\r\x1b[K";

#[derive(Args)]
#[command(after_help = "With no -o, prints the top functions and writes inflight.svg.")]
pub struct Record {
    /// Stop after this long, such as 30s or 5m [default: at the target's exit, or Ctrl-C]
    #[arg(short, long, value_parser = query::time::duration)]
    duration: Option<Duration>,
    #[command(flatten)]
    outputs: Outputs,
    /// A command to run and profile, with its descendants
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    sampling: Sampling,
}

/// Why a recording ended.
#[derive(PartialEq)]
enum End {
    TimeUp,
    Signal(Signal),
    TargetGone,
}

impl Record {
    pub async fn run(mut self) -> Result<ExitCode> {
        let prints_top = self.outputs.files.is_empty();
        if prints_top {
            self.outputs.files.extend(Output::parse(DEFAULT_OUTPUT));
        }
        self.outputs.check()?;
        let selection =
            Selection { later_pids: !self.command.is_empty(), ..self.sampling.selection()? };
        let by_pid_alone = selection.names.is_empty() && selection.cgroups.is_empty();
        let has_target = !by_pid_alone || selection.later_pids || !selection.pids.is_empty();
        let watched = if by_pid_alone { selection.pids.clone() } else { Vec::new() };

        let (mut signals, limits) = (Signals::catch()?, Limits::current());
        let pipeline = self.sampling.start(selection, if has_target { 997 } else { 97 }, None)?;
        let mut child = None;
        if let Some(program) = self.command.first() {
            match command::start(&self.command, pipeline.selected_pids.clone(), limits) {
                Ok(started) => child = Some(started),
                Err(error) => {
                    log::error!("cannot run {program:?}: {error}");
                    return pipeline.stop().map(|_| command::failure_code(&error));
                }
            }
        }
        let end = tokio::select! {
            () = sleep_for(self.duration) => End::TimeUp,
            signal = signals.next() => End::Signal(signal),
            () = target_exit(child.as_mut(), &watched) => End::TargetGone,
            () = pipeline.handle.ended() => End::TimeUp,
            () = show_progress(&pipeline.handle, self.duration) => End::TimeUp,
        };
        if stderr().is_terminal() {
            let _ = write!(stderr(), "{CLEAR_LINE}");
        }

        let history = pipeline.handle.history.clone();
        let stopped = pipeline.stop().map(drop);
        if let Some(child) = &child {
            command::forward(
                child,
                if let End::Signal(signal) = end { signal } else { Signal::TERM },
            );
        }
        let totals = history.totals();
        log::info!("{}", sampling::summary(&totals.books));
        for Report { pid, process, runtime, problem } in &totals.runtimes {
            problem
                .iter()
                .for_each(|it| log::warn!("{}", degraded_text(*pid, process, runtime, it)));
        }
        let profile = query::everything(&*history)?;
        drop(history);
        let written = self.outputs.write(&profile, None);
        let printed = if prints_top {
            top::print_summary(Backend::File(vec![profile]), None).await
        } else {
            Ok(())
        };

        let mut code = ExitCode::SUCCESS;
        if let Some(child) = &mut child {
            let status = command::wait(child, &mut signals).await?;
            // That we ended it when its time was up is not its failure.
            let obeyed =
                status.signal().or(status.code().map(|it| it - 128)) == Some(libc::SIGTERM);
            if !(end == End::TimeUp && obeyed) {
                code = command::exit_code(status);
            }
        }
        stopped.and(written).and(printed).map(|()| code)
    }
}

async fn sleep_for(duration: Option<Duration>) {
    match duration {
        Some(duration) => tokio::time::sleep(duration).await,
        None => pending().await,
    }
}

/// Resolves when the command has exited or, with none, all of `pids` have. With neither, never.
async fn target_exit(child: Option<&mut Child>, pids: &[u32]) {
    if let Some(child) = child {
        return drop(child.wait().await);
    }
    if pids.is_empty() {
        return pending().await;
    }
    let open = |&pid: &u32| {
        let process = pidfd_open(Pid::from_raw(pid as i32)?, PidfdFlags::empty()).ok()?;
        // SAFETY: an `OwnedFd` stays open, and the same, for as long as it is registered.
        unsafe { AsyncFd::register(process) }.ok()
    };
    for process in pids.iter().filter_map(open).collect::<Vec<_>>() {
        let _ = process.readable().await;
    }
}

/// Never resolves.
async fn show_progress(pipeline: &Handle, duration: Option<Duration>) {
    let started = Instant::now();
    let limit =
        duration.map_or(", Ctrl-C to stop".to_owned(), |it| format!(" of {}s", it.as_secs_f64()));
    while stderr().is_terminal() {
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        let _ = pipeline.flush().await;
        let (books, seconds) = (pipeline.history.totals().books, started.elapsed().as_secs());
        let (taken, lost) = (books.taken, books.total_lost());
        // The cursor goes back, so that the command's own output overwrites the line.
        let _ = write!(
            stderr(),
            "{CLEAR_LINE}recording: {taken} samples, {lost} lost, {seconds}s{limit}\r"
        );
    }
    pending().await
}

//! Running one or more measurements to their end, here or in the daemon.

use std::ffi::OsString;
use std::future::pending;
use std::io::{IsTerminal, Write, stderr};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Args;
use inflight_proto::v1::CaptureRequest;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open};
use tokio::io::unix::AsyncFd;
use tokio::process::Child;

use super::command::{self, Limits};
use super::sampling::{self, Sampling};
use super::signals::Signals;
use super::status::degraded_text;
use super::{Socket, print};
use crate::api::client::{Capture, Client};
use crate::pipeline::{Handle, Pipeline, Selection};
use crate::profile::Profile;
use crate::query;
use crate::runtimes::Report;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);
const CLEAR_LINE: &str = "\r\x1b[K";

/// Where the work is done.
#[derive(Args)]
pub struct Place {
    /// Have the running daemon do it, in place of this process
    #[arg(long)]
    daemon: bool,
    #[command(flatten)]
    socket: Socket,
}

#[derive(Args)]
pub struct Recording {
    /// Stop after this long, such as 30s or 5m [default: at the target's exit, or Ctrl-C]
    #[arg(short, long, value_parser = query::time::duration)]
    pub duration: Option<Duration>,
    #[command(flatten)]
    pub place: Place,
    #[command(flatten)]
    pub sampling: Sampling,
}

/// Why a recording ended.
#[derive(PartialEq)]
enum End {
    TimeUp,
    Signal(Signal),
    TargetGone,
}

enum Running {
    Here(Pipeline),
    InDaemon(Box<Capture>),
}

impl Running {
    fn here(&self) -> Option<&Pipeline> {
        if let Self::Here(pipeline) = self { Some(pipeline) } else { None }
    }

    /// Resolves if it ends by itself.
    async fn ended(&self) {
        match self {
            Self::Here(pipeline) => pipeline.handle.ended().await,
            Self::InDaemon(capture) => capture.ended().await,
        }
    }

    async fn finish(self, is_quiet: bool) -> Result<Profile> {
        let gathered = match self {
            Self::Here(pipeline) => pipeline.stop()?,
            Self::InDaemon(capture) => {
                return capture.finish().await.inspect(|it| print::warn(&it.coverage.warnings));
            }
        };
        let totals = gathered.history.totals();
        if !is_quiet || totals.books.total_lost() != 0 {
            log::info!("{}", sampling::summary(&totals.books));
        }
        for Report { pid, process, runtime, problem } in &totals.runtimes {
            problem
                .iter()
                .for_each(|it| log::warn!("{}", degraded_text(*pid, process, runtime, it)));
        }
        Ok(query::gathered(gathered)?)
    }
}

impl Recording {
    /// `requests` lack their rate and targets. `report` gets a profile for each. The exit code is
    /// the command's.
    pub async fn run(
        &self,
        requests: Vec<CaptureRequest>,
        words: &[OsString],
        is_quiet: bool,
        report: impl AsyncFnOnce(Vec<Profile>) -> Result<()>,
    ) -> Result<ExitCode> {
        ensure!(
            words.is_empty() || !self.place.daemon,
            "the daemon runs no commands; start it yourself, and pass --pid"
        );
        let selection = Selection::new(&self.sampling.targets())?;
        let watched = if selection.has_others() { Vec::new() } else { selection.pids };
        let (mut signals, limits, mut running) = (Signals::catch()?, Limits::current(), Vec::new());
        for request in requests.into_iter().map(|it| self.sampling.complete(it)) {
            running.push(if self.place.daemon {
                let request = CaptureRequest {
                    duration: self.duration.and_then(|it| it.try_into().ok()),
                    ..request
                };
                Running::InDaemon(
                    Client::connect(&self.place.socket.path).await?.capture(request).await?.into(),
                )
            } else {
                Running::Here(self.sampling.start(&request, words.first().map(Path::new))?)
            });
        }
        let (pipelines, mut child): (Vec<&Pipeline>, _) =
            (running.iter().filter_map(Running::here).collect(), None);
        if let Some(program) = words.first() {
            match command::start(words, &pipelines, limits) {
                Ok(started) => child = Some(started),
                Err(error) => {
                    log::error!("cannot run {program:?}: {error}");
                    return Ok(command::failure_code(&error));
                }
            }
        }
        let first = pipelines.first().map(|it| it.handle.clone());
        let end = tokio::select! {
            () = sleep_for(self.duration) => End::TimeUp,
            signal = signals.next() => End::Signal(signal),
            () = target_exit(child.as_mut(), &watched) => End::TargetGone,
            () = async { match running.first() { Some(it) => it.ended().await, None => pending().await } } => End::TimeUp,
            () = show_progress(first.as_ref().filter(|_| !is_quiet), self.duration) => End::TimeUp,
        };
        if stderr().is_terminal() && !is_quiet {
            let _ = write!(stderr(), "{CLEAR_LINE}");
        }

        // They all stop at once, and before the command hears of it.
        for paused in pipelines.iter().map(|it| it.handle.set_paused(true)).collect::<Vec<_>>() {
            let _ = paused.await;
        }
        drop(first);
        if let Some(child) = &child {
            command::forward(
                child,
                if let End::Signal(signal) = end { signal } else { Signal::TERM },
            );
        }
        let mut profiles = Vec::new();
        for one in running {
            profiles.push(one.finish(is_quiet).await);
        }
        let reported = async { report(profiles.into_iter().collect::<Result<_>>()?).await }.await;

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
        reported.map(|()| code)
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
async fn show_progress(pipeline: Option<&Handle>, duration: Option<Duration>) {
    let started = Instant::now();
    let limit =
        duration.map_or(", Ctrl-C to stop".to_owned(), |it| format!(" of {}s", it.as_secs_f64()));
    while let Some(pipeline) = pipeline.filter(|_| stderr().is_terminal()) {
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

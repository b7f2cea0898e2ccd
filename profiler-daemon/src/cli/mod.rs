//! The command line.

mod backend;
mod callers;
mod command;
mod count;
mod daemon;
mod diff;
mod doctor;
mod dump;
mod invoker;
mod labels;
mod live;
mod manual;
mod mark;
mod output;
mod print;
mod query;
mod record;
mod recording;
mod sampling;
mod selecting;
mod signals;
mod status;
mod timeline;
mod top;
mod ui;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, CommandFactory, Parser, Subcommand};

use crate::api::client::Client;
use crate::symbols::Names;
use crate::unwind::tables::Tables;
use crate::worker::{self, Service};

/// A system-wide continuous profiler for Linux
#[derive(Parser)]
#[command(name = "inflight", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Profile a command, some processes or the whole system, with no daemon
    Record(record::Record),
    /// Count calls of functions, probes and other events exactly
    Count(count::Count),
    /// Show the state and the stack of every thread of a process
    Dump(dump::Dump),
    /// Profile all the time, keep history, and serve it over gRPC
    Daemon(daemon::Daemon),
    /// Save a profile from the daemon, or convert a file
    Query(query::Query),
    /// Rank functions, lines, binaries or label values by their CPU
    Top(top::Top),
    /// Show the callers and the callees of a function
    Callers(callers::Callers),
    /// Show what got slower between two ranges, label sets or files
    Diff(diff::Diff),
    /// Show CPU over time
    Timeline(timeline::Timeline),
    /// List the labels, or the values of one
    Labels(labels::Labels),
    /// Watch processes and their hottest functions in the terminal
    Live(live::Live),
    /// Explore history in a browser
    Ui(ui::Ui),
    /// Name an instant or a span in history, or list those names
    Mark(mark::Mark),
    /// Stop all of the daemon's sampling
    Pause(Socket),
    /// Take the daemon's sampling up again
    Resume(Socket),
    /// Show the daemon's counters and cost
    Status(status::Status),
    /// Fail unless the daemon is sampling, as a probe of its health
    Health(Socket),
    /// Check that this machine can be profiled
    Doctor,
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
    /// Print the manual page, for man -l -
    Man,
}

#[derive(Args)]
struct Socket {
    /// The daemon's Unix socket
    #[arg(long = "socket", value_name = "PATH", env = "INFLIGHT_SOCKET", default_value = crate::api::socket::DEFAULT_PATH)]
    path: PathBuf,
}

pub fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        // As in `inflight query | head`.
        if error
            .downcast_ref::<io::Error>()
            .is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe)
        {
            return ExitCode::SUCCESS;
        }
        eprintln!("inflight: {error:#}");
        ExitCode::FAILURE
    })
}

fn run() -> Result<ExitCode> {
    // Workers are not for users to start, and need no parser.
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_some_and(|it| it == "worker") {
        let serve = match arguments.next() {
            Some(name) if name == Tables::NAME => {
                Some(worker::serve::<Tables> as fn(u64) -> Result<()>)
            }
            Some(name) if name == Names::NAME => Some(worker::serve::<Names> as _),
            _ => None,
        };
        let heap_bytes = arguments.next().and_then(|it| it.to_str()?.parse().ok());
        if let Some((serve, heap_bytes)) = serve.zip(heap_bytes) {
            return serve(heap_bytes).map(|()| ExitCode::SUCCESS);
        }
    }
    let command = Cli::parse().command;
    let is_in_journal =
        matches!(command, Command::Daemon(_)) && std::env::var_os("JOURNAL_STREAM").is_some();
    env_logger::Builder::from_env(
        env_logger::Env::new().filter_or("INFLIGHT_LOG", "profiler_daemon=info"),
    )
    .format(move |out, record| match is_in_journal {
        true => {
            writeln!(out, "<{}>{}", [3, 4, 6, 7, 7][record.level() as usize - 1], record.args())
        }
        false => writeln!(out, "inflight: {}", record.args()),
    })
    .init();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        match command {
            Command::Record(record) => return record.run().await,
            Command::Count(count) => return count.run().await,
            Command::Dump(dump) => return dump.run().await,
            Command::Mark(mark) => mark.run().await?,
            Command::Pause(socket) => Client::connect(&socket.path).await?.pause().await?,
            Command::Resume(socket) => Client::connect(&socket.path).await?.resume().await?,
            Command::Health(socket) => Client::connect(&socket.path).await?.check_health().await?,
            Command::Doctor => return doctor::run(),
            Command::Daemon(daemon) => daemon.run().await?,
            Command::Query(query) => query.run().await?,
            Command::Top(top) => top.run().await?,
            Command::Callers(callers) => callers.run().await?,
            Command::Diff(diff) => diff.run().await?,
            Command::Timeline(timeline) => timeline.run().await?,
            Command::Labels(labels) => labels.run().await?,
            Command::Live(live) => live.run().await?,
            Command::Ui(ui) => ui.run().await?,
            Command::Completions { shell } => manual::completions(Cli::command(), shell)?,
            Command::Man => manual::page(Cli::command())?,
            Command::Status(status) => status.run().await?,
        }
        Ok(ExitCode::SUCCESS)
    });
    // A query whose client has stalled must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

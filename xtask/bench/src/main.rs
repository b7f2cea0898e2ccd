//! Measures inflight from outside, beside its peers, on the same workloads in one sitting.

mod bpf;
mod daemon;
mod generated_history;
mod meter;
mod namespace;
mod process;
mod profilers;
mod report;
mod scenarios;
mod stacks;
mod stats;
mod syscall_loops;
mod table;
mod workload;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, Subcommand};

use scenarios::{cost, events, history, sleepers, slowdown, soak, startup, stress};

/// Measures inflight beside its peers. Needs root, and no other BPF program being loaded.
#[derive(Parser)]
struct Cli {
    /// The binary to measure
    #[arg(long, global = true, value_name = "PATH", default_value = "inflight")]
    inflight: PathBuf,
    #[command(subcommand)]
    scenario: Option<Scenario>,
    #[command(flatten, next_help_heading = "Options of `cost`, the default command")]
    cost: cost::Options,
}

#[derive(Subcommand)]
enum Scenario {
    /// CPU, memory and coverage of each profiler on each workload
    Cost(cost::Options),
    /// Print the tables of `cost` from the runs that its --json saved
    Report { file: PathBuf },
    /// Time to the first sample, and to record a command that does nothing
    Startup(startup::Options),
    /// How much the daemon slows loops of system calls
    Slowdown(slowdown::Options),
    /// Samples lost at a very high rate
    Stress(stress::Options),
    /// The daemon's cost as the number of sleeping processes grows
    Sleepers(sleepers::Options),
    /// The daemon's memory, minute by minute, under the `build` workload
    Soak(soak::Options),
    /// Queries, disk and flame graphs, on a day of a busy 64-CPU host
    History(history::Options),
    /// Waits, counters, allocations and dumps, beside bpftrace and eu-stack
    Events(events::Options),
    #[command(hide = true)]
    Inside { job: String },
}

fn main() -> Result<()> {
    let cli = Cli::parse();
    let inflight = process::anchored(&cli.inflight)?;
    match cli.scenario.unwrap_or(Scenario::Cost(cli.cost)) {
        Scenario::Cost(options) => cost::main(&inflight, &options),
        Scenario::Report { file } => report::print_file(&file),
        Scenario::Startup(options) => startup::main(inflight, &options),
        Scenario::Slowdown(options) => slowdown::main(inflight, &options),
        Scenario::Stress(options) => stress::main(&inflight, &options),
        Scenario::Sleepers(options) => sleepers::main(&inflight, &options),
        Scenario::Soak(options) => soak::main(inflight, &options),
        Scenario::History(options) => history::main(inflight, options),
        Scenario::Events(options) => events::main(inflight, &options),
        Scenario::Inside { job } => namespace::serve(&job, scenarios::dispatch),
    }
}

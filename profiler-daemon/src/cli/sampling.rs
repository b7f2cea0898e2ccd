//! The options that the commands that sample share, and starting the pipeline from them.

use std::path::Path;

use anyhow::Result;
use clap::{Args, value_parser};
use inflight_proto::v1::{CaptureRequest, Targets};
use rustix::process::{
    DumpableBehavior, Resource, Rlimit, getrlimit, set_dumpable_behavior, setrlimit,
};

use crate::aggregate::Books;
use crate::capture::checks;
use crate::heap;
use crate::pipeline::{Config, MAX_FREQUENCY, Pipeline};
use crate::symbols::DebugSources;

const TARGETS: &str = "Targets (each may be repeated; with none, everything)";

#[derive(Args, Clone, Default, PartialEq)]
pub struct Sampling {
    /// Samples a second on each busy CPU [default: 19 for daemon, 97 for record, 997 for record with a target]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = value_parser!(u32).range(1..=i64::from(MAX_FREQUENCY)))]
    pub frequency: Option<u32>,
    /// Fetch missing debug files from this debuginfod server (needs debuginfod-find)
    #[arg(long, value_name = "URL")]
    pub debuginfod: Option<String>,
    /// A process and its descendants
    #[arg(short, long = "pid", value_name = "PID", value_delimiter = ',', help_heading = TARGETS)]
    pids: Vec<u32>,
    /// Processes with this name
    #[arg(long = "process", value_name = "NAME", help_heading = TARGETS)]
    pub names: Vec<String>,
    /// A cgroup and those below it, such as /system.slice
    #[arg(long = "cgroup", value_name = "PATH", help_heading = TARGETS)]
    pub cgroups: Vec<String>,
    /// A systemd unit
    #[arg(long = "unit", value_name = "UNIT", help_heading = TARGETS)]
    pub units: Vec<String>,
    /// A container, by its ID or the start of it
    #[arg(long = "container", value_name = "ID", help_heading = TARGETS)]
    pub containers: Vec<String>,
}

impl Sampling {
    pub fn of_process(pid: u32, frequency: u32) -> Self {
        Self { frequency: Some(frequency), pids: vec![pid], ..Self::default() }
    }

    pub fn targets(&self) -> Targets {
        let Self { pids, names: processes, cgroups, units, containers, .. } = self.clone();
        Targets { pids, processes, cgroups, units, containers }
    }

    pub fn debug_sources(&self) -> DebugSources {
        DebugSources { debuginfod: self.debuginfod.clone() }
    }

    /// Gives a request these targets and, if one was chosen, this rate.
    pub fn complete(&self, request: CaptureRequest) -> CaptureRequest {
        CaptureRequest {
            frequency: self.frequency.unwrap_or(request.frequency),
            targets: Some(self.targets()),
            ..request
        }
    }

    pub fn start(&self, request: &CaptureRequest, command: Option<&Path>) -> Result<Pipeline> {
        prepare_process()?;
        Pipeline::start(Config::new(request, command, self.debug_sources())?)
            .inspect(|_| warn_of_file_access())
    }
}

pub fn prepare_process() -> Result<()> {
    // Copies of users' stacks must not end up in a core file.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    heap::keep_small();
    Ok(())
}

pub fn warn_of_file_access() {
    if let Err(problem) = checks::file_access() {
        log::warn!("{problem}");
    }
}

/// One line on what became of the samples.
pub fn summary(books: &Books) -> String {
    let truncated: u64 = books.truncated.values().sum();
    format!(
        "{} samples taken, {} reported, {truncated} of them truncated, {} lost",
        books.taken,
        books.reported,
        books.total_lost()
    )
}

//! The options that `record` and `daemon` share, and starting the pipeline from them.

use anyhow::{Context, Result};
use clap::{Args, value_parser};
use profiler_common::record::Comm;
use rustix::process::{
    DumpableBehavior, Resource, Rlimit, getrlimit, set_dumpable_behavior, setrlimit,
};

use crate::aggregate::{Books, CgroupSelection};
use crate::capture::checks;
use crate::heap;
use crate::pipeline::{Config, Pipeline, Selection};
use crate::process::procfs;
use crate::store::Storage;
use crate::symbols::DebugSources;

const TARGETS: &str = "Targets (each may be repeated; with none, everything)";

#[derive(Args)]
pub struct Sampling {
    /// Samples a second on each busy CPU [default: 19 for daemon, 97 for record, 997 for record with a target]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = value_parser!(u32).range(1..=10_000))]
    pub frequency: Option<u32>,
    /// Fetch missing debug files from this debuginfod server (needs debuginfod-find)
    #[arg(long, value_name = "URL")]
    debuginfod: Option<String>,
    /// A process and its descendants
    #[arg(short, long = "pid", value_name = "PID", value_delimiter = ',', help_heading = TARGETS)]
    pids: Vec<u32>,
    /// Processes with this name
    #[arg(long = "process", value_name = "NAME", help_heading = TARGETS)]
    names: Vec<String>,
    /// A cgroup and those below it, such as /system.slice
    #[arg(long = "cgroup", value_name = "PATH", help_heading = TARGETS)]
    cgroups: Vec<String>,
    /// A systemd unit
    #[arg(long = "unit", value_name = "UNIT", help_heading = TARGETS)]
    units: Vec<String>,
    /// A container, by its ID or the start of it
    #[arg(long = "container", value_name = "ID", value_parser = container_id, help_heading = TARGETS)]
    containers: Vec<String>,
}

fn container_id(text: &str) -> Result<String, &'static str> {
    // Kubernetes shows IDs as in containerd://ID.
    let id = text.trim().rsplit('/').next().unwrap_or_default().to_lowercase();
    let is_id = !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    if is_id { Ok(id) } else { Err("give the container's hexadecimal ID, not its name") }
}

/// The kernel keeps the first 15 bytes of a name.
fn comm(name: &str) -> Comm {
    let mut comm = Comm::default();
    comm[..15].iter_mut().zip(name.bytes()).for_each(|(to, from)| *to = from);
    comm
}

/// A cgroup may be given by its path under the usual mount point.
fn cgroup_path(path: &str) -> String {
    let mounts = ["/sys/fs/cgroup/unified", "/sys/fs/cgroup/pids", "/sys/fs/cgroup"];
    let relative = mounts
        .iter()
        .find_map(|mount| std::path::Path::new(path).strip_prefix(mount).ok()?.to_str());
    relative.unwrap_or(path).to_owned()
}

impl Sampling {
    pub fn selection(&self) -> Result<Selection> {
        let process = |&task: &u32| {
            procfs::process_of(task).with_context(|| format!("there is no process {task}"))
        };
        let cgroups = CgroupSelection {
            paths: self.cgroups.iter().map(|path| cgroup_path(path)).collect(),
            units: self.units.clone(),
            containers: self.containers.clone(),
        };
        let (pids, names) =
            (self.pids.iter().map(process), self.names.iter().map(|name| comm(name)));
        Ok(Selection {
            pids: pids.collect::<Result<_>>()?,
            later_pids: false,
            names: names.collect(),
            cgroups,
        })
    }

    pub fn start(
        &self,
        selection: Selection,
        default_frequency: u32,
        storage: Option<Storage>,
    ) -> Result<Pipeline> {
        // Copies of users' stacks must not end up in a core file.
        set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        let files = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
        heap::keep_small();
        let pipeline = Pipeline::start(Config {
            frequency: self.frequency.unwrap_or(default_frequency),
            selection,
            storage,
            debug_sources: DebugSources { debuginfod: self.debuginfod.clone() },
            program: "/proc/self/exe".into(),
        })?;
        if let Err(problem) = checks::file_access() {
            log::warn!("{problem}");
        }
        Ok(pipeline)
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

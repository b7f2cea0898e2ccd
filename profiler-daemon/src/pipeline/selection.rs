//! What to profile, from how users name it.

use anyhow::{Context, Result, ensure};
use inflight_proto::v1::Targets;
use profiler_common::record::Comm;

use crate::aggregate::CgroupSelection;
use crate::capture::SelectedPids;
use crate::process::procfs;

/// Everything if nothing is set, and otherwise whatever any part names.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// With their descendants.
    pub pids: Vec<u32>,
    /// Whether more will come through [`super::Pipeline::selected_pids`].
    pub later_pids: bool,
    pub names: Vec<Comm>,
    pub cgroups: CgroupSelection,
}

fn container_id(text: &str) -> Result<String> {
    // Kubernetes shows IDs as in containerd://ID.
    let id = text.trim().rsplit('/').next().unwrap_or_default().to_lowercase();
    let is_id = !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    ensure!(is_id, "{text:?} is no container's hexadecimal ID; a name will not do");
    Ok(id)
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

fn process(task: u32) -> Result<u32> {
    procfs::process_of(task).with_context(|| {
        let distance = |pid: &u32| {
            (strsim::damerau_levenshtein(&pid.to_string(), &task.to_string()), pid.abs_diff(task))
        };
        let others =
            procfs::all_pids().filter(|it| *it != std::process::id() && distance(it).0 <= 1);
        let near = itertools::Itertools::k_smallest_by_key(others, 3, distance).map(|pid| {
            let name = std::fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
            format!("{pid} ({})", name.trim_end().escape_debug())
        });
        format!(
            "there is no process {task}{}",
            super::event::did_you_mean(&near.collect::<Vec<_>>())
        )
    })
}

impl Selection {
    pub fn new(targets: &Targets) -> Result<Self> {
        let cgroups = CgroupSelection {
            paths: targets.cgroups.iter().map(|path| cgroup_path(path)).collect(),
            units: targets.units.clone(),
            containers: targets
                .containers
                .iter()
                .map(|it| container_id(it))
                .collect::<Result<_>>()?,
        };
        Ok(Self {
            pids: targets.pids.iter().copied().map(process).collect::<Result<_>>()?,
            later_pids: false,
            names: targets.processes.iter().map(|name| comm(name)).collect(),
            cgroups,
        })
    }

    pub fn has_pids(&self) -> bool {
        self.later_pids || !self.pids.is_empty()
    }

    pub fn has_others(&self) -> bool {
        !self.names.is_empty() || !self.cgroups.is_empty()
    }

    /// The kernel follows forks from the moment that a PID is selected, so look until none is new.
    pub(super) fn select_pids(&self, selected: &SelectedPids, with_descendants: bool) {
        let (mut all, mut new) = (foldhash::HashSet::default(), self.pids.clone());
        while !new.is_empty() {
            new.iter().for_each(|&pid| selected.add(pid));
            all.extend(new);
            let is_new_child = |pid: &u32| {
                !all.contains(pid) && procfs::parent(*pid).is_some_and(|it| all.contains(&it))
            };
            new =
                procfs::all_pids().take_while(|_| with_descendants).filter(is_new_child).collect();
        }
    }
}

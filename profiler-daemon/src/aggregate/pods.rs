//! What is known of this node's Kubernetes pods, by which samples are labelled.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use crate::lock;
use crate::process::cgroup::CgroupPath;
use crate::profile::{Labels, key};

/// Longer than a window can wait to be named.
const KEPT_WHEN_GONE: Duration = Duration::from_secs(300);
/// The kubelet reports a container about a second after it has started.
const PATIENCE: Duration = Duration::from_millis(1500);
const MAX_AWAITED: usize = 4096;
const MAX_CONTAINERS: usize = 256;

#[derive(Debug, Default)]
pub struct Pod {
    /// The text of some [`Labels`].
    pub labels: String,
    /// IDs and names, oldest first.
    pub containers: Vec<(String, String)>,
    pub is_opted_out: bool,
}

#[derive(Debug, Default)]
struct Table {
    /// None outside Kubernetes.
    node: Option<String>,
    /// By UID, each with the time at which it went.
    pods: HashMap<String, (Pod, Option<Instant>)>,
    /// Containers that have been waited for. A pod's sandbox is never reported.
    awaited: HashSet<String>,
    problem: Option<String>,
}

#[derive(Debug, Default)]
pub struct Pods {
    table: Mutex<Table>,
    changed: Condvar,
}

impl Table {
    fn find(&self, cgroup: &CgroupPath) -> (Option<&Pod>, Option<&str>) {
        let pod = cgroup.pod().and_then(|uid| Some(&self.pods.get(&uid)?.0));
        let mut containers = pod.into_iter().flat_map(|it| &it.containers);
        (pod, containers.find(|it| Some(&*it.0) == cgroup.container()).map(|it| &*it.1))
    }
}

impl Pods {
    fn change(&self, change: impl FnOnce(&mut Table)) {
        let table = &mut *lock(&self.table);
        change(table);
        table.pods.retain(|_, it| it.1.is_none_or(|it| it.elapsed() < KEPT_WHEN_GONE));
        self.changed.notify_all();
    }

    pub fn set_node(&self, node: Option<String>) {
        self.change(|it| (it.node, it.problem) = (node, None));
    }

    pub fn set_problem(&self, problem: Option<String>) {
        self.change(|it| it.problem = problem);
    }

    pub fn problem(&self) -> Option<String> {
        lock(&self.table).problem.clone()
    }

    pub fn put(&self, uid: String, mut pod: Pod, is_gone: bool) {
        self.change(|table| {
            // A container that was restarted is no longer listed.
            let mut older = table.pods.remove(&uid).map(|it| it.0.containers).unwrap_or_default();
            older.retain(|it| !pod.containers.contains(it));
            pod.containers.splice(..0, older.drain(older.len().saturating_sub(MAX_CONTAINERS)..));
            table.pods.insert(uid, (pod, is_gone.then(Instant::now)));
        });
    }

    /// For before all that are left are put again.
    pub fn mark_all_gone(&self) {
        self.change(|table| {
            table.pods.values_mut().for_each(|it| _ = it.1.get_or_insert_with(Instant::now))
        });
    }

    /// Gives the watch a moment to learn of those containers that are new.
    pub fn wait_for<'a>(&self, cgroups: impl Iterator<Item = &'a CgroupPath>) {
        let mut table = lock(&self.table);
        if table.node.is_none() {
            return;
        }
        if table.awaited.len() > MAX_AWAITED {
            table.awaited.clear();
        }
        let is_new = |it: &&CgroupPath| {
            it.pod().and(it.container()).is_some_and(|id| table.awaited.insert(id.to_owned()))
        };
        let new: Vec<_> = cgroups.filter(is_new).collect();
        let lacks_any = |table: &mut Table| {
            table.problem.is_none() && new.iter().any(|it| table.find(it).1.is_none())
        };
        drop(
            self.changed
                .wait_timeout_while(table, PATIENCE, lacks_any)
                .unwrap_or_else(PoisonError::into_inner),
        );
    }

    /// The text of a task's further [`Labels`]. None if its pod has opted out.
    pub fn labels(&self, cgroup: Option<&CgroupPath>) -> Option<String> {
        let table = lock(&self.table);
        let Some(node) = &table.node else { return Some(String::new()) };
        let (pod, container) = cgroup.map(|it| table.find(it)).unwrap_or_default();
        let own = Labels::join([
            (key::NODE, &**node),
            (key::CONTAINER_NAME, container.unwrap_or_default()),
        ]);
        pod.is_none_or(|it| !it.is_opted_out).then(|| own + pod.map_or("", |it| &it.labels))
    }
}

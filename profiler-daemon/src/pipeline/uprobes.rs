//! Keeps uprobes on the right files, as those are rebuilt and as targets start other processes.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;

use super::event::{self, did_you_mean};
use crate::capture::hooks::{ALLOCATORS, Hooks};
use crate::capture::{SelectedPids, Site};
use crate::process::{Binary, Snapshot, Stamp, procfs};
use crate::symbols::{Finder, Sought, nearest};

const REBUILD_CHECK: Duration = Duration::from_secs(1);
const PROCESS_CHECK: Duration = Duration::from_millis(10);
/// Of a file that has been rebuilt, since processes may still run the older ones.
const KEPT_VERSIONS: usize = 4;

pub struct Uprobes {
    hooks: Hooks,
    finder: Finder,
    work: Work,
}

enum Work {
    /// In all processes, so that no call is missed.
    Counter { path: PathBuf, sought: Sought, versions: Vec<(Option<Stamp>, Vec<OwnedFd>)> },
    /// Only in the targets, as the C library is everybody's.
    Allocators {
        pids: SelectedPids,
        processes: HashMap<u32, HashMap<Stamp, Vec<OwnedFd>>>,
        files: HashMap<Stamp, Vec<(usize, Site)>>,
    },
}

/// They stay attached for as long as one of these is held.
#[derive(Clone)]
pub struct Keeper {
    requests: mpsc::Sender<mpsc::Sender<()>>,
    pub(super) is_by_process: bool,
}

impl Keeper {
    pub fn attach_now(&self) {
        // The sender is dropped when a round is over.
        let (sender, done) = mpsc::channel();
        let _ = self.requests.send(sender).map(|()| done.recv());
    }
}

fn stamp_of(binary: &Binary) -> Option<Stamp> {
    binary.content.as_ref()?.readable_stamp()
}

impl Uprobes {
    pub fn counter(hooks: Hooks, finder: Finder, (path, sought): (PathBuf, Sought)) -> Self {
        Self { hooks, finder, work: Work::Counter { path, sought, versions: Vec::new() } }
    }

    pub fn allocators(hooks: Hooks, finder: Finder, pids: SelectedPids) -> Self {
        Self {
            hooks,
            finder,
            work: Work::Allocators {
                pids,
                processes: HashMap::default(),
                files: HashMap::default(),
            },
        }
    }

    fn attach(&mut self) -> Result<()> {
        let Self { hooks, finder, work } = self;
        match work {
            Work::Counter { path, sought, versions } => {
                let binary =
                    finder.open(path).with_context(|| format!("cannot read {}", path.display()))?;
                if versions.last().is_some_and(|it| it.0 == stamp_of(&binary)) {
                    return Ok(());
                }
                // One that was written over has lost its code, and may have other code at its sites.
                versions.retain(|it| {
                    it.0.zip(stamp_of(&binary)).is_some_and(|(old, new)| old.inode != new.inode)
                });
                versions.drain(..versions.len().saturating_sub(KEPT_VERSIONS));
                versions.push((stamp_of(&binary), Vec::new()));
                let sites = finder.find(&binary, sought);
                let (Sought::Function(name) | Sought::Usdt(name)) = &*sought;
                let what =
                    if matches!(sought, Sought::Usdt(_)) { "USDT probe" } else { "function" };
                ensure!(
                    !sites.found.is_empty(),
                    "{} has no {what} {name:?}{}",
                    path.display(),
                    did_you_mean(&nearest(name, sites.near.into_iter().chain(event::names())))
                );
                let file = binary.content.as_ref().context("it has gone")?.readable.as_fd();
                let links = sites.found.iter().map(|&site| hooks.uprobe(0, file, site, None));
                let last = versions.len() - 1;
                versions[last].1 = links
                    .collect::<Result<_>>()
                    .with_context(|| format!("cannot attach to {name:?}"))?;
            }
            Work::Allocators { pids, processes, files } => {
                let live: Vec<u32> = procfs::all_pids().filter(|&it| pids.contains(it)).collect();
                processes.retain(|pid, _| live.contains(pid));
                for pid in live {
                    let attached = processes.entry(pid).or_default();
                    for path in allocator_files(pid) {
                        let Some(binary) = finder.open(&path) else { continue };
                        let (Some(stamp), Some(content)) = (stamp_of(&binary), &binary.content)
                        else {
                            continue;
                        };
                        let sites = files.entry(stamp).or_insert_with(|| {
                            let found =
                                ALLOCATORS.iter().enumerate().flat_map(|(program, &name)| {
                                    finder
                                        .find(&binary, &Sought::Function(name.to_owned()))
                                        .found
                                        .into_iter()
                                        .map(move |it| (program, it))
                                });
                            found.collect()
                        });
                        let attach = |&(program, site): &(usize, Site)| {
                            hooks.uprobe(program, content.readable.as_fd(), site, Some(pid)).ok()
                        };
                        attached
                            .entry(stamp)
                            .or_insert_with(|| sites.iter().filter_map(attach).collect());
                    }
                }
            }
        }
        Ok(())
    }

    /// Attaches now, and goes on doing so on a thread until the result is dropped.
    pub fn keep(mut self) -> Result<Keeper> {
        self.attach()?;
        let is_by_process = matches!(self.work, Work::Allocators { .. });
        let interval = if is_by_process { PROCESS_CHECK } else { REBUILD_CHECK };
        let (keeper, requests) = mpsc::channel();
        super::spawn("inflight-probes", move || {
            loop {
                let request = requests.recv_timeout(interval);
                if request.as_ref().is_err_and(|it| *it == mpsc::RecvTimeoutError::Disconnected) {
                    return;
                }
                if let Err(error) = self.attach() {
                    log::debug!("{error:#}");
                }
            }
        })?;
        Ok(Keeper { requests: keeper, is_by_process })
    }
}

/// A process's executable and C library, and any library that is known to replace its `malloc`.
fn allocator_files(pid: u32) -> Vec<PathBuf> {
    const LIBRARIES: [&str; 6] =
        ["libc.so", "libc-", "ld-musl", "libjemalloc", "libtcmalloc", "libmimalloc"];
    let Some(snapshot) = procfs::stat_field(pid, 28).and_then(|it| Snapshot::read(pid, it)) else {
        return Vec::new();
    };
    let is_wanted = |path: &[u8]| {
        let name = Path::new(std::ffi::OsStr::from_bytes(path)).file_name().unwrap_or_default();
        path == snapshot.executable
            || LIBRARIES.iter().any(|it| name.as_bytes().starts_with(it.as_bytes()))
    };
    let code = snapshot.mappings().filter(|(mmap, is_code)| *is_code && is_wanted(mmap.path));
    code.map(|(it, _)| {
        format!("/proc/{pid}/map_files/{:x}-{:x}", it.start, it.start + it.len).into()
    })
    .collect()
}

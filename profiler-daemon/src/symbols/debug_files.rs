//! Finding the separate debug information of a binary.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use super::names::Description;
use crate::process::{Binary, Root, open};

const DEBUG_ROOT: &str = "/usr/lib/debug";
/// After this, a file system counts as stalled.
const OPEN_DEADLINE: Duration = Duration::from_secs(2);
const DOWNLOAD_SECONDS: &str = "20";

#[derive(Clone, Debug, Default)]
pub struct DebugSources {
    /// debuginfod servers, parted by spaces. None is asked unless this is set.
    pub debuginfod: Option<String>,
}

/// A path in a container's root, or in the host's.
type Candidate = (Root, PathBuf);

/// The local files that may hold its debug information, best first.
pub fn local(binary: &Binary, description: &Description) -> Vec<OwnedFd> {
    let mut paths = Vec::new();
    // The description comes from a worker, and so from the file: it must not steer the path.
    if let Some((first, rest)) = build_id(description).and_then(|id| id.split_at_checked(2)) {
        paths.push(Path::new(DEBUG_ROOT).join(format!(".build-id/{first}/{rest}.debug")));
    }
    let on_host = paths.iter().filter(|_| !matches!(binary.root, Root::Ours));
    let on_host: Vec<Candidate> = on_host.map(|path| (Root::Ours, path.clone())).collect();
    if let Some(link) = description.debug_link.as_deref().filter(|link| !link.contains(&b'/'))
        && let Some(folder) = binary.path.parent()
    {
        let mirrored = Path::new(DEBUG_ROOT).join(folder.strip_prefix("/").unwrap_or(folder));
        let folders = [folder, &folder.join(".debug"), &mirrored];
        paths.extend(
            folders
                .map(|it| it.join(OsStr::from_bytes(link)))
                .into_iter()
                .filter(|it| **it != *binary.path),
        );
    }
    open_all(paths.into_iter().map(|path| (binary.root.clone(), path)).chain(on_host).collect())
}

/// The package of its split DWARF.
pub fn package(binary: &Binary) -> Option<OwnedFd> {
    open_all(vec![(binary.root.clone(), binary.path.with_added_extension("dwp"))]).pop()
}

fn build_id(description: &Description) -> Option<&str> {
    let is_sound =
        description.has_build_id && description.id.bytes().all(|it| it.is_ascii_hexdigit());
    is_sound.then_some(&description.id)
}

fn open_all(candidates: Vec<Candidate>) -> Vec<OwnedFd> {
    let (sender, opened) = mpsc::channel();
    let open = move || {
        for (root, path) in candidates {
            if let Some(file) = open::regular_file(&root, &path) {
                let _ = sender.send(file);
            }
        }
    };
    let _ = std::thread::Builder::new().name("inflight-open".into()).spawn(open);
    std::iter::from_fn(|| opened.recv_timeout(OPEN_DEADLINE).ok()).collect()
}

impl DebugSources {
    /// Fetches a debug file with elfutils' client, which keeps a cache and remembers misses.
    pub fn download(&self, description: &Description) -> Option<OwnedFd> {
        let found = Command::new("debuginfod-find")
            .env("DEBUGINFOD_URLS", self.debuginfod.as_ref()?)
            .envs(["DEBUGINFOD_TIMEOUT", "DEBUGINFOD_MAXTIME"].map(|name| (name, DOWNLOAD_SECONDS)))
            .args(["debuginfo", build_id(description)?])
            .stdin(Stdio::null())
            .output()
            .inspect_err(|error| log::warn!("cannot run debuginfod-find: {error}"))
            .ok()
            .filter(|output| output.status.success())?;
        open::regular_file(&Root::Ours, Path::new(OsStr::from_bytes(found.stdout.trim_ascii_end())))
    }
}

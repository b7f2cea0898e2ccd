//! Finding the file in which a process publishes its code.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::{Format, jitdump, perf_map};
use crate::clock;
use crate::process::{open, procfs};
use crate::runtimes::Subject;

/// File times are coarse.
const SLACK: Duration = Duration::from_millis(50);

fn check(file: &File, path: &Path, process: &Subject) -> Result<(), String> {
    let status = file.metadata().map_err(|error| format!("{}: {error}", path.display()))?;
    // It may have been root when it began the file, but must not have a secret read for it.
    let is_public_of_root = status.uid() == 0 && status.mode() & libc::S_IROTH != 0;
    if status.uid() != process.uid && !is_public_of_root {
        return Err(format!("{} is another user's", path.display()));
    }
    let since_born = (process.born != 0)
        .then(|| Duration::from_nanos(clock::monotonic().saturating_sub(process.born)));
    let age = since_born.or_else(|| procfs::age(process.ids.pid)).unwrap_or_default();
    let unchanged_for =
        status.modified().ok().and_then(|it| SystemTime::now().duration_since(it).ok());
    if unchanged_for.is_some_and(|it| it > age + SLACK) {
        return Err(format!("{} is an earlier process's", path.display()));
    }
    Ok(())
}

/// A map comes first, since it is far smaller, and .NET 10 stops writing its jitdump.
pub fn source(process: &Subject) -> Result<Option<(File, Format)>, String> {
    let Some(root) = open::root_of(&process.ids) else { return Ok(None) };
    let own_pid = procfs::innermost_pid(process.ids.pid).unwrap_or(process.ids.pid);
    let sources: [(Option<PathBuf>, Format); 2] = [
        (Some(format!("/tmp/perf-{own_pid}.map").into()), |reader, position, take| {
            perf_map::read(reader, position, take)
        }),
        (process.jitdump.clone(), |reader, position, take| jitdump::read(reader, position, take)),
    ];
    let found = sources.into_iter().filter_map(|(path, format)| {
        let file = File::from(open::growing_file(root.as_fd(), path.as_ref()?)?);
        Some(check(&file, &path?, process).map(|()| (file, format)))
    });
    found.reduce(Result::or).transpose()
}

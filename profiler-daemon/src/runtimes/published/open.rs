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
    if ![0, process.uid].contains(&status.uid()) {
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

/// A jitdump comes first, since it has all that the map of the same process has.
pub fn source(process: &Subject) -> Result<Option<(File, Format)>, String> {
    let Some(root) = open::root_of(&process.ids) else { return Ok(None) };
    let own_pid = procfs::innermost_pid(process.ids.pid).unwrap_or(process.ids.pid);
    let sources: [(Option<PathBuf>, Format); 2] = [
        (process.jitdump.clone(), |reader, position, take| jitdump::read(reader, position, take)),
        (Some(format!("/tmp/perf-{own_pid}.map").into()), |reader, position, take| {
            perf_map::read(reader, position, take)
        }),
    ];
    for (path, format) in sources {
        if let Some(path) = path
            && let Some(file) = open::growing_file(root.as_fd(), &path).map(File::from)
        {
            return check(&file, &path, process).map(|()| Some((file, format)));
        }
    }
    Ok(None)
}

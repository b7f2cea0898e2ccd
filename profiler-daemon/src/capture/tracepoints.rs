//! The kernel's tracepoints, by name.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::fs::{Mode, OFlags};
use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags};

use super::layout::BTF_PATH;

/// Those of the kernel proper, which has a type for each. They need no tracefs.
pub fn raw() -> Vec<String> {
    let strings = File::open(BTF_PATH).into_iter().flat_map(|it| BufReader::new(it).split(0));
    strings
        .map_while(Result::ok)
        .filter_map(|it| String::from_utf8(it.strip_prefix(b"btf_trace_")?.to_vec()).ok())
        .collect()
}

/// Has those of system calls and of modules too.
pub struct Tracefs(OwnedFd);

impl Tracefs {
    /// The usual mount, or else one that is attached nowhere.
    pub fn open() -> Option<Self> {
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        let usual = rustix::fs::open("/sys/kernel/tracing/events", flags, Mode::empty());
        let own = |_| {
            let context = mount::fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC)?;
            mount::fsconfig_create(&context)?;
            let root =
                mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?;
            rustix::fs::openat(root, "events", flags, Mode::empty())
        };
        usual.or_else(own).ok().map(Self)
    }

    fn path(&self, below: &str) -> String {
        format!("/proc/self/fd/{}/{below}", self.0.as_raw_fd())
    }

    fn folders(&self, below: &str) -> impl Iterator<Item = String> + use<> {
        let entries = fs::read_dir(self.path(below)).into_iter().flatten().flatten();
        let folders = entries.filter(|it| it.file_type().is_ok_and(|it| it.is_dir()));
        folders.filter_map(|it| it.file_name().into_string().ok())
    }

    /// Each as `group:name`.
    pub fn names(&self) -> Vec<String> {
        self.folders("")
            .flat_map(|group| self.folders(&group).map(move |name| format!("{group}:{name}")))
            .collect()
    }

    pub fn id(&self, name: &str) -> Option<u64> {
        let folder = Some(name).filter(|it| !it.contains(['/', '.']))?.replace(':', "/");
        fs::read_to_string(self.path(&format!("{folder}/id"))).ok()?.trim().parse().ok()
    }
}

pub fn all() -> Vec<String> {
    let mut names = Tracefs::open().map_or_else(raw, |it| it.names());
    names.sort_unstable();
    names
}

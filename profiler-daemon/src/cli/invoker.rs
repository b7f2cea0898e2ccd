//! The user who ran `sudo`.

use std::io;

use rustix::process::{Gid, Uid, geteuid};
use rustix::thread;
use uzers::os::unix::UserExt;

#[derive(Clone)]
pub struct Invoker {
    user: Uid,
    group: Gid,
    groups: Vec<Gid>,
    /// The variables that `sudo` has set to root's.
    pub environment: Vec<(&'static str, std::ffi::OsString)>,
}

impl Invoker {
    pub fn find() -> Option<Self> {
        let id = |name| std::env::var(name).ok()?.parse::<u32>().ok().filter(|&id| id != u32::MAX);
        let (user, group) = (id("SUDO_UID").filter(|_| geteuid().is_root())?, id("SUDO_GID")?);
        let account = uzers::get_user_by_uid(user);
        let groups = account
            .as_ref()
            .and_then(|it| uzers::get_user_groups(it.name(), group))
            .unwrap_or_default();
        let environment = account.iter().flat_map(|it| {
            [
                ("USER", it.name().into()),
                ("LOGNAME", it.name().into()),
                ("HOME", it.home_dir().into()),
            ]
        });
        Some(Self {
            user: Uid::from_raw(user),
            group: Gid::from_raw(group),
            groups: groups.iter().map(|it| Gid::from_raw(it.gid())).collect(),
            environment: environment.collect(),
        })
    }

    /// Makes the calling thread this user's for good. Safe to call between fork and exec.
    pub fn assume(&self) -> io::Result<()> {
        thread::set_thread_groups(&self.groups)?;
        thread::set_thread_res_gid(self.group, self.group, self.group)?;
        Ok(thread::set_thread_res_uid(self.user, self.user, self.user)?)
    }

    pub fn give(&self, file: &std::fs::File) -> io::Result<()> {
        Ok(rustix::fs::fchown(file, Some(self.user), Some(self.group))?)
    }
}

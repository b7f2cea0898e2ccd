//! Which cgroups the user has chosen.

use crate::process::cgroup::CgroupPath;

#[derive(Clone, Debug, Default)]
pub struct CgroupSelection {
    /// Each with the cgroups below it.
    pub paths: Vec<String>,
    pub units: Vec<String>,
    /// IDs or their first digits, in lower case.
    pub containers: Vec<String>,
}

impl CgroupSelection {
    pub fn is_empty(&self) -> bool {
        self.paths.is_empty() && self.units.is_empty() && self.containers.is_empty()
    }

    pub fn includes(&self, cgroup: &CgroupPath) -> bool {
        let is_unit = |unit: &str| {
            self.units.iter().any(|it| it == unit || unit.strip_suffix(".service") == Some(it))
        };
        self.paths.iter().any(|path| cgroup.is_within(path))
            || cgroup.units().any(is_unit)
            || cgroup
                .container()
                .is_some_and(|id| self.containers.iter().any(|it| id.starts_with(it)))
    }
}

//! How much memory the profiler may take. Whatever can grow is bounded by a share of this.

use std::path::Path;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

/// That of `record` and the like, which have no setting for it.
static WANTED: AtomicU64 = AtomicU64::new(2 << 30);

/// The rest is for page cache, and for what the kernel charges.
static OF_CGROUP: LazyLock<u64> = LazyLock::new(|| {
    let memberships = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    cgroup_limit(&memberships, Path::new("/sys/fs/cgroup")).unwrap_or(u64::MAX) / 4 * 3
});

pub fn set(bytes: u64) {
    WANTED.store(bytes, Ordering::Relaxed);
}

pub fn bytes() -> u64 {
    WANTED.load(Ordering::Relaxed).min(*OF_CGROUP)
}

/// One part in so many.
pub fn share(parts: u64) -> usize {
    (bytes() / parts) as usize
}

/// The lowest on the way up, in either version of cgroups.
fn cgroup_limit(memberships: &str, mounts: &Path) -> Option<u64> {
    let of_line = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        let names: &[&str] = match controllers {
            "" => &["memory.max", "memory.high"],
            "memory" => &["memory.limit_in_bytes"],
            _ => return None,
        };
        let files = itertools::iproduct!(Path::new(path).ancestors(), names)
            .map(|(cgroup, name)| mounts.join(controllers).join(cgroup).join(name));
        files.filter_map(|it| std::fs::read_to_string(it).ok()?.trim().parse().ok()).min()
    };
    memberships.lines().filter_map(of_line).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_above_a_cgroup_counts() {
        let mounts = tempfile::tempdir().unwrap();
        for (file, value) in [
            ("a/memory.max", "900\n"),
            ("a/b/memory.max", "max\n"),
            ("a/b/c/memory.high", "800\n"),
            ("memory/memory.limit_in_bytes", "700\n"),
        ] {
            let path = mounts.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, value).unwrap();
        }
        let found = ["0::/\n", "0::/a/b\n", "0::/a/b/c\n", "4:memory:/outside\n1:cpu:/a\n0::/\n"]
            .map(|it| cgroup_limit(it, mounts.path()));
        assert_eq!(found, [None, Some(900), Some(800), Some(700)]);
    }
}

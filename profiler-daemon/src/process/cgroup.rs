//! What a cgroup's path says about the processes in it.

const UNIT_SUFFIXES: [&str; 5] = [".service", ".scope", ".socket", ".mount", ".swap"];
const CONTAINER_ID_DIGITS: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CgroupPath(String);

impl CgroupPath {
    /// From names that run from the leaf up, each ending in a zero byte.
    pub fn from_names(names: &[u8]) -> Self {
        let names = String::from_utf8_lossy(names);
        Self(names.split_terminator('\0').rev().flat_map(|name| ["/", name]).collect())
    }

    /// Whether it is the cgroup `ancestor`, or lies below it.
    pub fn is_within(&self, ancestor: &str) -> bool {
        let mut own = self.names();
        ancestor.split('/').filter(|name| !name.is_empty()).all(|name| own.next() == Some(name))
    }

    /// The systemd units that it lies in, outermost first.
    pub fn units(&self) -> impl Iterator<Item = &str> {
        self.names().filter(|name| UNIT_SUFFIXES.iter().any(|suffix| name.ends_with(suffix)))
    }

    /// The innermost container's ID. Runtimes write it bare, or as in `docker-ID.scope`.
    pub fn container(&self) -> Option<&str> {
        // The monitor of a container has the ID in its name, and is not part of it.
        let names = self.names().rev().filter(|name| !name.contains("conmon"));
        names.flat_map(|name| name.split(['-', '.', ':'])).find(|word| {
            word.len() == CONTAINER_ID_DIGITS && word.bytes().all(|byte| byte.is_ascii_hexdigit())
        })
    }

    /// The UID of its Kubernetes pod, which the kubelet writes as `podUID` or `…-podUID.slice`.
    pub fn pod(&self) -> Option<String> {
        let names = self.names().skip_while(|name| !name.contains("kubepods"));
        let mut uids = names.filter_map(|name| name.split(['.', ':']).next()?.rsplit_once("pod"));
        uids.find(|it| it.1.len() >= 32).map(|it| it.1.replace('_', "-"))
    }

    fn names(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.0.split('/').filter(|name| !name.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(text: &str) -> CgroupPath {
        let names: String = text.rsplit('/').flat_map(|name| [name, "\0"]).collect();
        CgroupPath::from_names(names.as_bytes())
    }

    #[test]
    fn a_pod_is_found_under_each_cgroup_driver() {
        let uid = "0b7c1c2e-8d3f-4a55-9c61-2f1e0d9a7b44";
        let slice = format!("kubepods-burstable-pod{}.slice", uid.replace('-', "_"));
        for text in [
            format!("kubepods/besteffort/pod{uid}/x"),
            format!("kubepods.slice/kubepods-burstable.slice/{slice}/crio-x.scope"),
            format!("system.slice/containerd.service/{slice}:cri-containerd:x"),
        ] {
            assert_eq!(path(&text).pod().as_deref(), Some(uid));
        }
        assert_eq!(path(&format!("user.slice/pod{uid}")).pod(), None);
    }

    #[test]
    fn containers_are_found_in_each_runtimes_spelling() {
        let id = "0123456789abcdef".repeat(4);
        for spelling in [
            format!("docker/{id}"),
            format!("system.slice/docker-{id}.scope"),
            format!("machine.slice/libpod-{id}.scope/container"),
            format!("kubepods.slice/kubepods-pod1_2.slice/cri-containerd-{id}.scope"),
            format!("system.slice/containerd.service/kubepods-pod1.slice:cri-containerd:{id}"),
            format!("docker/{}/kubepods/pod1/{id}", "f".repeat(64)),
        ] {
            assert_eq!(path(&spelling).container(), Some(&*id), "{spelling}");
        }
        assert_eq!(path(&format!("machine.slice/libpod-conmon-{id}.scope")).container(), None);
    }

    #[test]
    fn units_and_ancestors_go_by_whole_names() {
        let cgroup = path("user.slice/user@0.service/app.slice/web.service/worker");
        assert_eq!(cgroup.units().collect::<Vec<_>>(), ["user@0.service", "web.service"]);
        assert!(cgroup.is_within("/user.slice/") && cgroup.is_within("/"));
        assert!(!cgroup.is_within("/user"));
    }
}

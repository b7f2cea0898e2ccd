//! Installs the packages on whole Debian systems under QEMU, and uses them there.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use xshell::cmd;

use crate::workspace::Workspace;
use crate::{apt, chart, dist, mirror, root, runtimes, vm};

const TIMEOUT: Duration = Duration::from_secs(1500);
const COMMON: &str = "linux-image-cloud-amd64,systemd-sysv,procps,strace";
const CLUSTER: &str = "containerd,containernetworking-plugins,etcd-server,iproute2,openssl";
const KUBERNETES: [&str; 5] =
    ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kubectl"];
/// A name, a suite and a script.
const CHECKS: [(&str, &str, &str); 3] = [
    ("debian-11", "bullseye", include_str!("systemd.sh")),
    ("debian-13", "trixie", include_str!("systemd.sh")),
    ("kubernetes", "trixie", include_str!("kubernetes.sh")),
];
const UNIT: &str = "[Service]\nExecStart=/bin/sh -c 'mount /dev/vdb /mnt && cd /mnt && bash -eu -o pipefail check.sh; \
    echo guest exit status: $?; sleep 1; systemctl poweroff -ff'\nStandardOutput=tty\nStandardError=tty\n";

#[derive(clap::Args)]
pub struct Options {
    /// Only these of debian-11, debian-13 and kubernetes
    #[arg(value_name = "NAME")]
    names: Vec<String>,
}

/// A folder with a disk, and the kernel and the initrd that boot it.
fn system(ws: &Workspace, suite: &str) -> Result<PathBuf> {
    let folder = ws.cache.join(format!("system-{suite}"));
    if !folder.join("disk").exists() {
        let address = mirror::address(&ws.sh)?;
        let packages =
            if suite == "trixie" { format!("{COMMON},{CLUSTER}") } else { COMMON.to_owned() };
        ws.sh.write_file(folder.join("check.service"), UNIT)?;
        let script = "rm -rf tree; mmdebstrap --variant=minbase --include=$1 $2 tree $3
            cp check.service tree/etc/systemd/system; cp tree/boot/vmlinuz-* vmlinuz; cp tree/boot/initrd.img-* initrd
            mkfs.ext4 -q -d tree draft 4G; chmod a+rw vmlinuz initrd draft; mv draft disk; rm -rf tree";
        let _cwd = ws.sh.push_dir(&folder);
        root::command(&ws.sh, "sh")?
            .args(["-ec", script, "sh", &packages, suite, &address])
            .run()?;
    }
    Ok(folder)
}

fn add_kubernetes(ws: &Workspace, payload: &Path) -> Result<()> {
    let [_, bin] =
        runtimes::install(ws, "kubernetes-server=1.34 kubernetes-node kubernetes-client")?;
    cmd!(ws.sh, "gcc -static -o {payload}/waiter -include unistd.h -x c -")
        .stdin("int main(void) { pause(); }")
        .run()?;
    let (programs, helm) = (KUBERNETES.map(|it| bin.join(it)), chart::helm(ws)?);
    Ok(cmd!(ws.sh, "cp -r {programs...} {helm} deploy/kubernetes {payload}").run()?)
}

pub fn run(ws: &Workspace, options: &Options) -> Result<()> {
    apt::install_missing(&ws.sh, &["e2fsprogs", "mmdebstrap", "qemu-system-x86"])?;
    let chosen = CHECKS
        .iter()
        .filter(|it| options.names.is_empty() || options.names.iter().any(|name| name == it.0));
    let chosen = chosen.map(|it| Ok((it, system(ws, it.1)?))).collect::<Result<Vec<_>>>()?;
    ensure!(!chosen.is_empty(), "there is no check of that name");
    let packages = dist::run(ws)?;
    for ((name, _, script), system) in chosen {
        let scratch = tempfile::tempdir_in(&ws.target)?;
        let (payload, disk) = (scratch.path().join("payload"), scratch.path().join("disk"));
        cmd!(ws.sh, "cp -r {packages} {payload}").run()?;
        cmd!(ws.sh, "gcc -O2 -static -o {payload}/brief profiler-daemon/tests/fixtures/brief.c -DWORK=brief_work").run()?;
        ws.sh.write_file(payload.join("check.sh"), [include_str!("common.sh"), script].concat())?;
        if *name == "kubernetes" {
            add_kubernetes(ws, &payload)?;
        }
        cmd!(ws.sh, "mkfs.ext4 -q -d {payload} {disk} 2G").run()?;
        ensure!(vm::boot_system(ws, &system, &disk, TIMEOUT)? == 0, "{name} failed");
    }
    Ok(())
}

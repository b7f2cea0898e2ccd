//! The kernels that guests boot. All are Debian's, and have BTF.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::cmd;

use crate::arch::Arch::{self, Aarch64, X86_64};
use crate::mirror::Mirror;
use crate::workspace::Workspace;

pub const KERNELS: &[Kernel] = &[
    Kernel { name: "5.10", arch: X86_64, suite: "bullseye", flavour: "cloud-amd64" },
    Kernel { name: "6.1", arch: X86_64, suite: "bookworm", flavour: "cloud-amd64" },
    Kernel { name: "6.12", arch: X86_64, suite: "trixie", flavour: "cloud-amd64" },
    Kernel { name: "6.12-arm64", arch: Aarch64, suite: "trixie", flavour: "cloud-arm64" },
    Kernel { name: "6.12-arm64-16k", arch: Aarch64, suite: "trixie", flavour: "arm64-16k" },
];

pub struct Kernel {
    pub name: &'static str,
    pub arch: Arch,
    suite: &'static str,
    flavour: &'static str,
}

/// What a guest takes from Debian.
pub struct System {
    pub image: PathBuf,
    /// The RAM disk driver, for a test of modules.
    pub module: PathBuf,
    pub busybox: PathBuf,
}

impl Kernel {
    pub fn named(name: &str) -> Result<&'static Self> {
        KERNELS
            .iter()
            .find(|kernel| kernel.name == name)
            .with_context(|| format!("no kernel {name}"))
    }

    /// Downloads the suite's current build once. Delete its folder to move to a newer one.
    /// A kernel in `own` takes the place of Debian's.
    pub fn fetch(&self, ws: &Workspace, own: Option<&Path>) -> Result<System> {
        let kernels = ws.sh.create_dir(ws.cache.join("kernels"))?;
        let dir = kernels.join(self.name);
        if !dir.join("brd.ko").exists() {
            // The folder appears whole or not at all, so an interrupted download is not cached.
            let partial = tempfile::tempdir_in(&kernels)?;
            let mirror = Mirror::open(ws, self.suite, self.arch)?;
            let package = mirror.first_dependency(&format!("linux-image-{}", self.flavour))?;
            mirror.extract(&package, "./boot/vmlinuz-*", &partial.path().join("vmlinuz"))?;
            mirror.extract("busybox-static", "*/bin/busybox", &partial.path().join("busybox"))?;
            let (packed, module) = (partial.path().join("packed"), partial.path().join("brd.ko"));
            mirror.extract(&package, "*/brd.ko*", &packed)?;
            fs::write(
                module,
                cmd!(ws.sh, "xz --decompress --force --stdout {packed}").output()?.stdout,
            )?;
            ws.sh.remove_path(&dir)?;
            fs::rename(partial.path(), &dir)?;
        }
        let kernel = own.map_or(Ok(dir.clone()), std::path::absolute)?;
        Ok(System {
            image: kernel.join("vmlinuz"),
            module: kernel.join("brd.ko"),
            busybox: dir.join("busybox"),
        })
    }
}

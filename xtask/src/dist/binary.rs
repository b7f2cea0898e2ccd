//! Builds against an old C library, so that the binary runs on older systems than this one.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use xshell::cmd;

use crate::arch::Arch;
use crate::mirror::Mirror;
use crate::workspace::Workspace;
use crate::{bpf, cargo};

const SUITE: &str = "bullseye";
pub const GLIBC: &str = "2.31";

fn sysroot(ws: &Workspace, arch: Arch) -> Result<PathBuf> {
    let root = ws.cache.join(format!("sysroot-{SUITE}-{arch}"));
    if !root.join("complete").exists() {
        let mirror = Mirror::open(ws, SUITE, arch)?;
        ["libc6", "libc6-dev", "libgcc-s1", "linux-libc-dev"]
            .iter()
            .try_for_each(|it| mirror.unpack(it, &root))?;
        let triplet = arch.gnu_triplet();
        cmd!(ws.sh, "cp {root}/lib/{triplet}/libgcc_s.so.1 {root}/usr/lib/{triplet}/libgcc_s.so")
            .run()?;
        // An absolute link would lead to this machine's library.
        for link in cmd!(ws.sh, "find {root} -lname '/*'").read()?.lines() {
            let target = std::fs::read_link(link)?;
            cmd!(ws.sh, "ln --symbolic --force {root}{target} {link}").quiet().run()?;
        }
        ws.sh.write_file(root.join("complete"), "")?;
    }
    Ok(root)
}

pub fn build(ws: &Workspace, arch: Arch) -> Result<PathBuf> {
    let (root, target) = (sysroot(ws, arch)?, arch.rust_target());
    let libraries = root.join("usr/lib").join(arch.gnu_triplet());
    let in_root = [format!("--sysroot={}", root.display()), format!("-B{}", libraries.display())];
    let mut flags = in_root.clone().map(|it| format!("-Clink-arg={it}")).to_vec();
    flags.push(format!("-Lnative={}", libraries.display()));
    flags.extend(
        bpf::path_remappings(ws)?
            .iter()
            .map(|(from, to)| format!("--remap-path-prefix={}={to}", from.display())),
    );
    // With a target named, build scripts get none of these flags.
    let build =
        cmd!(ws.sh, "cargo build --release --locked --package profiler-daemon --target {target}")
            .arg("--target-dir")
            .arg(ws.target.join("portable"))
            .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
            .env(format!("CFLAGS_{}", target.replace('-', "_")), in_root.join(" "));
    let [binary] = cargo::executables(build, ["inflight"])?;
    let minor = |version: &str| version.split('.').nth(1)?.parse::<u32>().ok();
    let needs = cmd!(ws.sh, "objdump --private-headers {binary}").read()?;
    let newest = needs.split_whitespace().filter_map(|it| minor(it.strip_prefix("GLIBC_")?)).max();
    ensure!(newest <= minor(GLIBC), "the binary needs a newer glibc than {GLIBC}");
    Ok(binary)
}

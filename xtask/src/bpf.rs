//! Builds the BPF objects. They are committed, so that users need only stable Rust, and the same
//! source must give the same bytes on any machine, so that CI can tell when they are stale.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Cmd, cmd};

use crate::arch::Arch;
use crate::cargo;
use crate::workspace::Workspace;

const RUST_VERSION: &str = "1.95.0";
pub const LINKER_VERSION: &str = "0.13.0";

#[derive(clap::Args)]
pub struct Options {
    /// Write nothing, and fail if a committed object is stale
    #[arg(long)]
    pub check: bool,
    /// Build for this architecture only
    #[arg(long)]
    pub arch: Option<Arch>,
}

pub fn run(ws: &Workspace, options: &Options) -> Result<()> {
    check_toolchain(ws)?;
    for arch in options.arch.map_or(Arch::ALL.to_vec(), |arch| vec![arch]) {
        let object = build(ws, arch)?;
        let name = format!("profiler-daemon/bpf/{arch}.o");
        // Touching an unchanged object would rebuild the daemon.
        if fs::read(ws.root.join(&name)).is_ok_and(|committed| committed == object) {
            eprintln!("{name} is up to date");
            continue;
        }
        ensure!(!options.check, "{name} is stale: run `cargo xtask bpf` and commit the result");
        ws.sh.write_file(&name, &object)?;
        eprintln!("wrote {name} ({} bytes)", object.len());
    }
    Ok(())
}

/// `cargo SUBCOMMAND` on profiler-ebpf, for the BPF target and a kernel of `arch`.
pub fn cargo_command<'a>(ws: &'a Workspace, subcommand: &str, arch: Arch) -> Result<Cmd<'a>> {
    let mut flags = vec![
        format!("--cfg=bpf_target_arch=\"{arch}\""),
        "--check-cfg=cfg(bpf_target_arch, values(any()))".into(),
        "-Clink-arg=--btf".into(),
    ];
    for (from, to) in path_remappings(ws)? {
        flags.push(format!("--remap-path-prefix={}={to}", from.display()));
    }
    // The flags differ by architecture, so in one folder each build would undo the other.
    let target_dir = ws.target.join(format!("bpf-{arch}"));
    Ok(cmd!(ws.sh, "cargo {subcommand} --locked --package profiler-ebpf --profile bpf")
        .args(["--target", "bpfel-unknown-none", "-Zbuild-std=core", "--target-dir"])
        .arg(target_dir)
        // The target has no prebuilt `core`, and building it is not yet stable.
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_INCREMENTAL", "0")
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")))
}

pub fn has_linker(ws: &Workspace) -> bool {
    let version = cmd!(ws.sh, "bpf-linker --version").read();
    version.is_ok_and(|version| version == format!("bpf-linker {LINKER_VERSION}"))
}

/// The folder that the `rust-src` component fills.
fn rust_source(ws: &Workspace) -> Result<PathBuf> {
    Ok(PathBuf::from(cmd!(ws.sh, "rustc --print sysroot").read()?).join("lib/rustlib/src/rust"))
}

fn check_toolchain(ws: &Workspace) -> Result<()> {
    let rustc = cmd!(ws.sh, "rustc --version").read()?;
    ensure!(
        rustc.split(' ').nth(1) == Some(RUST_VERSION),
        "the BPF objects are made by Rust {RUST_VERSION}, and {rustc} would give other bytes: run \
         `rustup toolchain install {RUST_VERSION}`, then use `cargo +{RUST_VERSION} xtask`"
    );
    ensure!(
        has_linker(ws) && rust_source(ws)?.exists(),
        "the BPF objects need bpf-linker {LINKER_VERSION} and rust-src: run `cargo xtask setup`"
    );
    Ok(())
}

fn build(ws: &Workspace, arch: Arch) -> Result<Vec<u8>> {
    let [linked] = cargo::executables(cargo_command(ws, "build", arch)?, ["profiler-ebpf"])?;
    // DWARF is needed only to derive .BTF and .BTF.ext, which stay.
    let stripped = linked.with_extension("o");
    cmd!(ws.sh, "llvm-objcopy-22 --strip-debug {linked} {stripped}").quiet().run()?;
    Ok(ws.sh.read_binary_file(stripped)?)
}

/// Every folder that holds source, and what the object calls it. The last match wins.
///
/// LLVM copies a source line into BTF if it can open the file under its new name. Our own files
/// stay reachable from the workspace root, so that the verifier's log quotes them; no others do.
pub fn path_remappings(ws: &Workspace) -> Result<Vec<(PathBuf, &'static str)>> {
    let metadata = "metadata --locked --format-version 1 --filter-platform bpfel-unknown-none";
    let metadata = ws.sh.cmd("cargo").args(metadata.split(' ')).read()?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    let mut registries = BTreeSet::new();
    for package in metadata["packages"].as_array().context("cargo reported no packages")? {
        if !package["source"].is_null() {
            let manifest = cargo::path(package, "manifest_path")?;
            registries.extend(manifest.ancestors().nth(2).map(PathBuf::from));
        }
    }
    let mut remappings =
        vec![(ws.root.clone(), "."), (ws.target.clone(), "<target>"), (rust_source(ws)?, "<rust>")];
    remappings.extend(registries.into_iter().map(|dir| (dir, "<crates>")));
    Ok(remappings)
}

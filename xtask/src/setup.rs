//! Installs what a Debian 12 machine lacks for building the BPF objects, linting and testing.

use std::path::PathBuf;

use anyhow::Result;
use xshell::cmd;

use crate::arch::Arch;
use crate::mirror::Mirror;
use crate::workspace::Workspace;
use crate::{apt, bpf, runtimes};

const PACKAGES: &[&str] = &[
    "bindfs",
    "bpftool",
    "busybox-static",
    "chromium",
    "clang-22",
    "clang-format-22",
    "clang-tidy-22",
    "cpio",
    "curl",
    "debuginfod",
    "elfutils",
    "erlang-base",
    "g++",
    "g++-aarch64-linux-gnu",
    "gcc",
    "gcc-aarch64-linux-gnu",
    "groff-base",
    "iproute2",
    "libc6-dbg",
    "libc6-dev-arm64-cross",
    "libpolly-22-dev",
    "libpython3.11",
    "lld-22",
    "llvm-22",
    "llvm-22-dev",
    "musl-tools",
    "openjdk-17-jdk-headless",
    "openssl",
    "python3-numpy",
    "python3-pip",
    "qemu-system-arm",
    "qemu-system-x86",
    "runc",
    "shellcheck",
    "tmux",
    "xz-utils",
];

const RUST_COMPONENTS: &[&str] = &["clippy", "rust-src", "rustfmt"];

const CONDA_TOOLS: &str = "buf=1.66 grpcurl=1.9";
const PPROF_VERSION: &str = "v0.0.0-20261118010117-084b33a85f63";

const WHEELS: [&str; 2] = ["ruff==0.17.8", "wasmtime==51.0.0"];

pub fn run(ws: &Workspace) -> Result<()> {
    apt::install_missing(&ws.sh, PACKAGES)?;
    rust_components(ws)?;
    if !bpf::has_linker(ws) {
        bpf_linker(ws)?;
    }
    if cmd!(ws.sh, "npm --version").read().is_err() {
        apt::install_missing(&ws.sh, &["npm"])?;
    }
    cmd!(ws.sh, "npm ci --ignore-scripts --no-audit --no-fund").run()?;
    prebuilt_tools(ws)?;
    pprof(ws).map(drop)
}

/// The linters, clients and runtimes that Debian lacks, or that the tests would not find on `PATH`.
fn prebuilt_tools(ws: &Workspace) -> Result<()> {
    let wheels = ws.cache.join("wheels").join(WHEELS.join("-"));
    if !wheels.join("bin/ruff").exists() {
        cmd!(ws.sh, "/usr/bin/python3 -m pip install --quiet --target {wheels} {WHEELS...}")
            .run()?;
    }
    let wasmtime =
        wheels.join(format!("wasmtime/linux-{}/_libwasmtime.so", std::env::consts::ARCH));
    cmd!(ws.sh, "chmod +x {wasmtime}").quiet().run()?;
    let [dotnet, _] = runtimes::install(ws, runtimes::DOTNET)?;
    let [_, conda] = runtimes::install(ws, CONDA_TOOLS)?;
    for (name, target) in [
        ("buf", conda.join("buf")),
        ("dotnet", dotnet.join("dotnet")),
        ("grpcurl", conda.join("grpcurl")),
        ("libwasmtime.so", wasmtime),
        ("python", "/usr/bin/python3".into()),
        ("ruff", wheels.join("bin/ruff")),
    ] {
        let link = ws.sh.create_dir(&ws.tools)?.join(name);
        cmd!(ws.sh, "ln --symbolic --force {target} {link}").quiet().run()?;
    }
    Ok(())
}

fn rust_components(ws: &Workspace) -> Result<()> {
    let installed = cmd!(ws.sh, "rustup component list --installed").read()?;
    let libraries = Arch::ALL.map(|arch| format!("rust-std-{}", arch.rust_target()));
    for component in RUST_COMPONENTS.iter().copied().chain(libraries.iter().map(String::as_str)) {
        if !installed.lines().any(|line| line.starts_with(component)) {
            cmd!(ws.sh, "rustup component add {component}").run()?;
        }
    }
    Ok(())
}

fn bpf_linker(ws: &Workspace) -> Result<()> {
    let (version, cache) = (bpf::LINKER_VERSION, &ws.cache);
    cmd!(ws.sh, "cargo install bpf-linker --locked --force --version {version} --root {cache}")
        .args(["--no-default-features", "--features", "llvm-22"])
        // Its build script finds LLVM through llvm-config.
        .env("PATH", format!("/usr/lib/llvm-22/bin:{}", ws.sh.var("PATH")?))
        .run()?;
    Ok(())
}

/// Debian 12's Go is too old for pprof. Debian 13's can fetch whichever it asks for.
fn go(ws: &Workspace) -> Result<()> {
    let root = ws.sh.create_dir(ws.cache.join("go"))?;
    let mirror = Mirror::open(ws, "trixie", Arch::host()?)?;
    mirror.unpack("golang-1.24-go", &root)?;
    mirror.unpack("golang-1.24-src", &root)?;
    let tools = ws.sh.create_dir(&ws.tools)?;
    let bin = root.join("usr/lib/go-1.24/bin");
    cmd!(ws.sh, "ln --symbolic --force {bin}/gofmt {bin}/go {tools}").run()?;
    Ok(())
}

pub fn pprof(ws: &Workspace) -> Result<PathBuf> {
    if cmd!(ws.sh, "go version").read().is_err() {
        go(ws)?;
    }
    let program = ws.tools.join("pprof");
    let is_wanted = |line: &str| line.starts_with("\tmod\t") && line.contains(PPROF_VERSION);
    if !program.exists() || !cmd!(ws.sh, "go version -m {program}").read()?.lines().any(is_wanted) {
        cmd!(ws.sh, "go install github.com/google/pprof@{PPROF_VERSION}")
            .env("GOBIN", &ws.tools)
            .env("GOTOOLCHAIN", "auto")
            .run()?;
    }
    Ok(program)
}

//! Builds a release binary, and hands the terminal over to it as root.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::workspace::Workspace;
use crate::{apt, cargo, root, setup};

const BENCH_PACKAGES: &[&str] = &[
    "bpftool",
    "bpftrace",
    "chromium",
    "clang-22",
    "elfutils",
    "libc6-dbg",
    "linux-perf",
    "postgresql",
];

#[derive(clap::Args)]
pub struct Arguments {
    /// Passed on as they are
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<OsString>,
}

pub fn inflight(ws: &Workspace, Arguments { mut args }: Arguments) -> Result<()> {
    if args.is_empty() {
        args = ["record", "-d", "10s"].map(OsString::from).into();
    }
    exec_as_root(&build_release(ws, "profiler-daemon", "inflight")?, args)
}

pub fn bench(ws: &Workspace, Arguments { mut args }: Arguments) -> Result<()> {
    apt::install_missing(&ws.sh, BENCH_PACKAGES)?;
    if args.first().is_some_and(|it| it == "history") {
        args.extend(["--pprof".into(), setup::pprof(ws)?.into()]);
    }
    // Built apart, so that the benchmark's features do not leak into the binary that it measures.
    let inflight = build_release(ws, "profiler-daemon", "inflight")?;
    let bench = build_release(ws, "inflight-bench", "inflight-bench")?;
    exec_as_root(&bench, [vec!["--inflight".into(), inflight.into()], args].concat())
}

fn build_release(ws: &Workspace, package: &str, bin: &str) -> Result<PathBuf> {
    let build = cmd!(ws.sh, "cargo build --release --locked --package {package} --bin {bin}");
    let [executable] = cargo::executables(build, [bin])?;
    Ok(executable)
}

/// Replaces this process, so that signals and the exit status are the program's own.
fn exec_as_root(program: &Path, args: Vec<OsString>) -> Result<()> {
    // A fresh shell, since relative paths in `args` start from the user's folder.
    let sh = Shell::new()?;
    let mut command = Command::from(root::command(&sh, program)?.args(args));
    Err(command.exec()).with_context(|| format!("cannot run {}", command.get_program().display()))
}

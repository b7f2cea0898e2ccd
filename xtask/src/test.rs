//! Everything that CI checks.

use std::process::Command;

use anyhow::Result;
use xshell::{Cmd, cmd};

use crate::workspace::Workspace;
use crate::{bpf, cargo, lint, root, setup, vm};

/// `cargo xtask vm` has the rest.
const KERNELS: &[&str] = &["5.10"];

pub fn run(ws: &Workspace) -> Result<()> {
    // Setting up mostly waits for downloads, and the build needs none of them.
    let build = cmd!(ws.sh, "cargo test --locked --no-run --quiet").args(cargo::HOST_PACKAGES);
    let mut building = Command::from(build).spawn()?;
    let set_up = setup::run(ws);
    building.wait()?;
    set_up?;
    lint::run(ws)?;
    bpf::run(ws, &bpf::Options { check: true, arch: None })?;
    as_root(ws, &[])?.args(["--skip", "guest::"]).run()?;
    vm::run(ws, &vm::Options::tests_on(KERNELS, &cargo::HOST_PACKAGES))
}

pub fn chaos(ws: &Workspace, minutes: u32) -> Result<()> {
    let test = as_root(ws, &["--test", "kernel"])?.args(["--nocapture", "chaos::"]);
    Ok(test.env("INFLIGHT_CHAOS_MINUTES", minutes.to_string()).run()?)
}

/// `cargo test` of these targets, to which the tests' own arguments can be added.
pub fn as_root<'a>(ws: &'a Workspace, targets: &[&str]) -> Result<Cmd<'a>> {
    let mut test =
        cmd!(ws.sh, "cargo test --locked --no-fail-fast {targets...}").args(cargo::HOST_PACKAGES);
    let sudo = root::prefix(&ws.sh)?;
    if !sudo.is_empty() {
        // An array of JSON strings is TOML too, and keeps a PATH with spaces in one piece.
        let runner = format!("target.'cfg(unix)'.runner={}", serde_json::to_string(&sudo)?);
        test = test.args(["--config", &runner]);
    }
    // One at a time, since the tests measure shares of CPU time.
    Ok(test.args(["--", "--test-threads=1"]))
}

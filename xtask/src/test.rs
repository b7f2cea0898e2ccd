//! Everything that CI checks.

use anyhow::Result;
use xshell::{Cmd, cmd};

use crate::workspace::Workspace;
use crate::{bpf, cargo, lint, root, setup, vm};

/// `cargo xtask vm` has the rest.
const KERNELS: &[&str] = &["5.10"];

pub fn run(ws: &Workspace) -> Result<()> {
    setup::run(ws)?;
    lint::run(ws)?;
    bpf::run(ws, &bpf::Options { check: true, arch: None })?;
    as_root(ws, &[])?.args(["--skip", "guest::"]).run()?;
    vm::run(ws, &vm::Options::tests_on(KERNELS, &cargo::HOST_PACKAGES))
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

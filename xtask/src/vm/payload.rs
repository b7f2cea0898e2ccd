//! Builds what a guest is to run.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, cmd};

use crate::arch::Arch;
use crate::cargo;
use crate::workspace::Workspace;

const GUEST_FIXTURES: &str = "/fixtures";

pub struct Payload {
    /// They keep their paths in the guest, since the tests have that of `inflight` compiled in.
    pub programs: Vec<PathBuf>,
    /// Folders on the host, and where each goes in the guest.
    pub folders: Vec<(PathBuf, &'static str)>,
    pub script: String,
}

impl Payload {
    pub fn command(ws: &Workspace, arch: Arch, command: &str) -> Result<Self> {
        let inflight = cargo::executable(build(ws, arch).args(["--bin", "inflight"]), "inflight")?;
        let bin = inflight.parent().context("inflight is in no folder")?;
        let script = format!("PATH={}:$PATH\n{command}\n", quote(&bin.to_string_lossy()));
        Ok(Self { programs: vec![inflight], folders: Vec::new(), script })
    }

    pub fn tests(ws: &Workspace, arch: Arch, filters: &[String], scratch: &Path) -> Result<Self> {
        let build_tests = || build(ws, arch).args(["--test", "kernel"]);
        let tests = cargo::executable(build_tests(), "kernel")?;
        let inflight = cargo::executable(build_tests().arg("--quiet"), "inflight")?;
        let fixtures = ws.sh.create_dir(scratch.join("fixtures"))?;
        build_fixtures(ws, arch, &fixtures)?;

        let script = format!(
            "INFLIGHT_GUEST=1 INFLIGHT_FIXTURES={GUEST_FIXTURES} exec {} \
             --test-threads=1 --nocapture --include-ignored --color=never {}\n",
            quote(&tests.to_string_lossy()),
            filters.iter().map(|filter| quote(filter)).collect::<Vec<_>>().join(" "),
        );
        Ok(Self {
            programs: vec![tests, inflight],
            folders: vec![(fixtures, GUEST_FIXTURES)],
            script,
        })
    }
}

fn build(ws: &Workspace, arch: Arch) -> Cmd<'_> {
    let build = cmd!(ws.sh, "cargo build --locked --package profiler-daemon");
    // Naming the host's target would build everything again in another folder.
    if arch.is_host() {
        return build;
    }
    let target = arch.rust_target();
    let linker = format!("target.{target}.linker='{}-gcc'", arch.gnu_triplet());
    build.args(["--target", &target, "--config", &linker])
}

/// A guest has no compiler, so the host's test binary builds the fixtures for it.
fn build_fixtures(ws: &Workspace, arch: Arch, dir: &Path) -> Result<()> {
    cmd!(ws.sh, "cargo test --locked --package profiler-daemon --test kernel")
        .args(["--", "--exact", "fixtures::every_guest_fixture_builds"])
        .env("INFLIGHT_FIXTURES", dir)
        .env("INFLIGHT_FIXTURE_ARCH", arch.to_string())
        .run()?;
    ensure!(!ws.sh.read_dir(dir)?.is_empty(), "the tests built no fixture for {arch}");
    Ok(())
}

fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

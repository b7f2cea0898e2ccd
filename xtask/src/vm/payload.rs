//! Builds what a guest is to run.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, cmd};

use crate::arch::Arch;
use crate::cargo;
use crate::mirror::Mirror;
use crate::workspace::Workspace;

const GUEST_FIXTURES: &str = "/fixtures";
const GUEST_PYTHON: &str = "/python";

pub struct Payload {
    /// They keep their paths in the guest, since the tests have that of `inflight` compiled in.
    pub programs: Vec<PathBuf>,
    /// Folders on the host, and where each goes in the guest.
    pub folders: Vec<(PathBuf, &'static str)>,
    pub script: String,
}

pub struct Builder<'a> {
    pub ws: &'a Workspace,
    pub arch: Arch,
    pub packages: &'a [&'a str],
}

impl Builder<'_> {
    pub fn command(&self, command: &str) -> Result<Payload> {
        let [inflight] =
            cargo::executables(self.build().args(["--bin", "inflight"]), ["inflight"])?;
        let bin = inflight.parent().context("inflight is in no folder")?;
        let script = format!("PATH={}:$PATH\n{command}\n", quote(&bin.to_string_lossy()));
        Ok(Payload { programs: vec![inflight], folders: Vec::new(), script })
    }

    pub fn tests(&self, filters: &[String], scratch: &Path) -> Result<Payload> {
        let build = self.build().args(["--test", "kernel"]);
        let [tests, inflight] = cargo::executables(build, ["kernel", "inflight"])?;
        let fixtures = self.ws.sh.create_dir(scratch.join("fixtures"))?;
        self.build_fixtures(&fixtures)?;

        let script = format!(
            "PATH=$PATH:{GUEST_PYTHON}/usr/bin INFLIGHT_GUEST=1 INFLIGHT_FIXTURES={GUEST_FIXTURES} exec {} \
             --test-threads=1 --nocapture --include-ignored --color=never {}\n",
            quote(&tests.to_string_lossy()),
            filters.iter().map(|filter| quote(filter)).collect::<Vec<_>>().join(" "),
        );
        let folders = vec![(fixtures, GUEST_FIXTURES), (self.python()?, GUEST_PYTHON)];
        Ok(Payload { programs: vec![tests, inflight], folders, script })
    }

    fn build(&self) -> Cmd<'_> {
        let build = cmd!(self.ws.sh, "cargo build --locked").args(self.packages);
        // Naming the host's target would build everything again in another folder.
        if self.arch.is_host() {
            return build;
        }
        let target = self.arch.rust_target();
        let linker = format!("target.{target}.linker='{}-gcc'", self.arch.gnu_triplet());
        build.args(["--target", &target, "--config", &linker])
    }

    /// Debian 12's interpreter, with the libraries that a guest lacks in its `lib`.
    fn python(&self) -> Result<PathBuf> {
        let root = self.ws.cache.join(format!("guest-python-{}", self.arch));
        if !root.join("usr/bin/python3.11").exists() {
            let mirror = Mirror::open(self.ws, "bookworm", self.arch)?;
            for package in ["zlib1g", "libexpat1", "libpython3.11-minimal", "python3.11-minimal"] {
                mirror.unpack(package, &root)?;
            }
        }
        Ok(root)
    }

    /// A guest has no compiler, so the host's test binary builds the fixtures for it.
    fn build_fixtures(&self, dir: &Path) -> Result<()> {
        cmd!(self.ws.sh, "cargo test --locked --test kernel")
            .args(self.packages)
            .args(["--", "--exact", "fixtures::every_guest_fixture_builds"])
            .env("INFLIGHT_FIXTURES", dir)
            .env("INFLIGHT_FIXTURE_ARCH", self.arch.to_string())
            .run()?;
        ensure!(!self.ws.sh.read_dir(dir)?.is_empty(), "the tests built no fixture");
        Ok(())
    }
}

fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}
